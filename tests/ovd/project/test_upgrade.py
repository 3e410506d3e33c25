import shutil
from pathlib import Path

import pyarrow as pa
import pytest

from ovd.pipeline.cache.versions import OUTPUT_VERSIONS
from ovd.pipeline.config import dvc_file, editing, presets, reader
from ovd.pipeline.runtime import layout
from ovd.pipeline.storage import shards, tables
from ovd.project import project_files
from tests.commands import run_ovd
from tests.project import ROOT

INGEST_KEYS_OF_0_4_0 = (
    "train_corrections",
    "unannotated",
    "include",
    "exclude",
    "background",
    "unfinished",
    "split_seed",
)


def write_0_3_0_settings(preset, changes):
    document = editing.load_document(presets.render_preset(preset, changes))
    del document["propose"]["keep_above"]
    for key in INGEST_KEYS_OF_0_4_0:
        del document["ingest"][key]
    layout.PARAMS.write_text(editing.format_document(document))


def read_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and ".git" not in path.parts}


def test_upgrade_keeps_user_settings_comments_and_stages(monkeypatch):
    run_ovd("init project --preset coco-ocovd")
    monkeypatch.chdir("project")
    before = read_files()
    assert "up to date" in run_ovd("upgrade") and read_files() == before

    document = editing.load_document(presets.render_preset("coco-ocovd", {"beta1": 0.7}))
    dvc_document = editing.load_document(Path("dvc.yaml"))
    del document["tag"], document["ingest"]["unlisted"], dvc_document["stages"]["tag"]["params"]
    del dvc_document["stages"]["relabel"]
    dvc_document["stages"]["train_final"]["deps"].remove("data/relabeled")
    dvc_document["stages"] |= {"user_stage": {"cmd": "true"}}
    dvc_document["stages"]["ingest"]["frozen"] = True
    dvc_document["stages"]["propose"] |= {
        "cmd": "OVD_WORKERS=1 python -m stages propose",
        "deps": ["notes.txt", "code/propose"],
        "outs": [{"data/proposals": {"push": False}}],
    }
    layout.PARAMS.write_text(f"# my note\n{editing.format_document(document)}")
    Path("dvc.yaml").write_text(editing.format_document(dvc_document))
    assert "New setting: tag.mining = oc-ovd" in run_ovd("upgrade")
    settings = reader.load_settings(layout.PARAMS)
    assert (settings.beta1, settings.ingest.unlisted) == (0.7, False)
    assert "# my note" in layout.PARAMS.read_text() and "# of captions" in layout.PARAMS.read_text()
    stages = reader.parse_settings(Path("dvc.yaml"))["stages"]
    assert stages["user_stage"] and stages["ingest"]["frozen"] and "tag" in stages["tag"]["params"]
    assert stages["relabel"]["outs"] == ["data/relabeled"] and "data/relabeled" in stages["train_final"]["deps"]
    assert stages["propose"]["cmd"] == "OVD_WORKERS=1 python -m ovd.stages propose"
    assert {"notes.txt", "data/tags"} <= set(stages["propose"]["deps"])
    assert stages["propose"]["outs"] == [{"data/proposals": {"push": False}}]


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0", "0.3.0"])
def test_upgrade_completes_settings_of_every_release(release):
    shutil.copy(ROOT / f"tests/golden/params_{release}.yaml", layout.PARAMS)
    before = reader.parse_settings(layout.PARAMS)
    run_ovd("upgrade")
    settings = reader.load_settings(layout.PARAMS)
    assert (settings.optimiser, settings.ingest.split_seed, settings.propose.keep_above) == ("sgd", 0, None)
    assert before["train_final"].items() <= reader.parse_settings(layout.PARAMS)["train_final"].items()
    assert "null for none\n\nembed_regions:" in layout.PARAMS.read_text()
    assert "up to date" in run_ovd("upgrade")


def test_upgrade_keeps_recipe_of_0_4_0():
    shutil.copy(ROOT / "tests/golden/params_0.4.0.yaml", layout.PARAMS)
    run_ovd("upgrade")
    assert reader.load_settings(layout.PARAMS) == reader.load_settings(layout.PRESETS / "demo.yaml")


@pytest.mark.parametrize("preset", presets.NAMES)
def test_upgrade_trains_on_corrections_only_outside_paper_presets(preset):
    write_0_3_0_settings(preset, {})
    run_ovd("upgrade")
    ingest = reader.load_settings(layout.PARAMS).ingest
    assert ingest.train_corrections == (preset in ("demo", "quick"))
    assert ingest.unannotated == ingest.include == ingest.exclude == ingest.background == ingest.unfinished == []


def test_upgrade_lists_novel_classes_without_boxes_as_unannotated():
    write_0_3_0_settings("quick", {"ingest.novel": ["Cat", "red panda", "couch", "dog"]})
    for name, labels in {"held_out_boxes": ["cat", "sofa"], "train_boxes": ["dog"]}.items():
        shards.write_table(layout.MANIFEST / name, [pa.table({"label": labels})], {})
    shards.write_table(layout.MANIFEST / "synonyms", [pa.table([["sofa"], ["couch"]], schema=tables.SYNONYMS)], {})
    run_ovd("upgrade")
    assert reader.load_settings(layout.PARAMS).ingest.unannotated == ["red panda"]


def test_teacher_stage_code_follows_output_version_and_not_source(monkeypatch):
    def find_changed_stages():
        return {path.name for path, text in project_files.build_code_files().items() if text != before[path]}

    before = project_files.build_code_files()
    with monkeypatch.context() as patch:
        patch.setattr(dvc_file, "compute_sha256", lambda path: "an edited docstring")
        assert "ingest" in find_changed_stages()
        assert not find_changed_stages() & {"propose", "embed_regions", "embed_text"}
    monkeypatch.setitem(OUTPUT_VERSIONS, "decoding", OUTPUT_VERSIONS["decoding"] + 1)
    assert find_changed_stages() == {"propose", "embed_regions"}
