import pytest

from ovd.pipeline.config import presets, reader
from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.storage import shards
from ovd.pipeline.storage.resolution import Resolution, resolve_patch_count, resolve_tile_size


@pytest.fixture
def load_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load_changed_settings(tile_size, patches):
        layout.PARAMS.write_text(presets.render_preset("quick", {"tile_size": tile_size, "batches.patches": patches}))
        return reader.load_settings(layout.PARAMS)

    return load_changed_settings


def test_resolve_tile_size_reads_manifest_only_for_auto(load_settings):
    assert resolve_tile_size(load_settings(None, "auto")) is None
    settings = load_settings(500, 100)
    assert (resolve_patch_count(settings), resolve_tile_size(settings)) == (100, 500)

    settings = load_settings("auto", "auto")
    with pytest.raises(InputError, match="dvc repro ingest"):
        resolve_tile_size(settings)
    shards.write_table(layout.MANIFEST / "resolution", [Resolution(576, 768).to_table()], {})
    assert (resolve_patch_count(settings), resolve_tile_size(settings)) == (576, 768)
