from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.storage.output_directory import INDEX_NAME, OutputDirectory

NAMES = st.sets(st.sampled_from(["a", "b", "x/a", "x/y/b"]), min_size=1)


def write_outputs(directory, names, text):
    with OutputDirectory(directory).replace_outputs() as staging_directory:
        for name in names:
            (staging_directory / name).parent.mkdir(parents=True, exist_ok=True)
            (staging_directory / name).write_text(text)


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and path.name != INDEX_NAME)
    return {path.relative_to(directory).as_posix(): path.read_text() for path in paths}


@given(NAMES, NAMES, NAMES, st.integers(0, 6))
def test_replace_outputs_recovers_from_interruption_at_any_rename(first, second, third, rename_count):
    replace = Path.replace
    remaining = iter(range(rename_count))

    def interrupt_replace(source, target):
        if next(remaining, None) is None:
            raise KeyboardInterrupt
        return replace(source, target)

    with TemporaryDirectory() as name:
        directory = Path(name)
        write_outputs(directory, first, "first")
        (directory / "notes").write_text("user")
        with patch.object(Path, "replace", interrupt_replace), suppress(KeyboardInterrupt):
            write_outputs(directory, second, "second")
        write_outputs(directory, third, "third")
        assert read_files(directory) == dict.fromkeys(third, "third") | {"notes": "user"}


def test_replace_outputs_keeps_file_edited_during_run(tmp_path):
    write_outputs(tmp_path, ["a"], "first")
    with pytest.raises(InputError, match="changed since"), OutputDirectory(tmp_path).replace_outputs() as staging:
        (staging / "a").write_text("second")
        (tmp_path / "a").write_text("user")
    assert read_files(tmp_path) == {"a": "user"}


def test_validate_targets_rejects_links_and_files_in_place_of_directories(tmp_path):
    (tmp_path / "a").symlink_to("missing")
    (tmp_path / "x").touch()
    with pytest.raises(InputError, match=r"(?s)2 of your files.*a: ovd did not write.*x: a file"):
        OutputDirectory(tmp_path).validate_targets(["a", "x/a", "x/b"])
