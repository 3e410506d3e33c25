import pytest

from ovd.pipeline.datasets import tagging
from ovd.pipeline.runtime.errors import InputError
from tests.coco_dataset import list_rows, read_dataset, run_ingest, write_files, write_images


def test_tagging_directory_that_is_named_after_class_tags_its_images(tmp_path):
    write_images(
        tmp_path,
        "train/Cats/2024/a.jpg",
        "train/red_panda/b.jpg",
        "train/week 3/c.jpg",
        "train/train/d.jpg",
        "train/e.jpg",
    )
    assert list_rows(run_ingest(tmp_path, ["cat", "red panda", "train"])[0], "tags") == [
        ("train/Cats/2024/a.jpg", "cat"),
        ("train/red_panda/b.jpg", "red panda"),
        ("train/train/d.jpg", "train"),
    ]


@pytest.mark.parametrize(
    ("directories", "table_text", "classes"),
    [
        (["cat", "red_panda"], "", ["cat", "red panda"]),
        (["bus", "car", "train"], "", ["bus", "car", "train"]),
        (["train/cat/indoor", "train/dog/outdoor"], "", ["cat", "dog"]),
        (["week1", "week2"], "", []),
        (["holiday", "train"], "", []),
        (["cat", "dog"], "file,tags\ncat/a.jpg,Fox;foxes;owl;7", ["Fox", "owl"]),
    ],
)
def test_tagging_without_novel_names_tags_or_directories_give_classes(tmp_path, directories, table_text, classes):
    write_files(write_images(tmp_path, *(f"{directory}/a.jpg" for directory in directories)), {"tags.csv": table_text})
    assert tagging.list_implied_classes(read_dataset(tmp_path)) == classes


def test_tagging_captions_leave_directories_tags_and_typo_of_directory_is_rejected(tmp_path):
    write_files(
        write_images(tmp_path, "cat/a.jpg", "umbrella/b.jpg"), {"metadata.csv": "file_name,text\ncat/a.jpg,asleep"}
    )
    assert len(run_ingest(tmp_path, ["cat", "umbrella"])[0]["tags"]) == 2
    with pytest.raises(InputError, match="Did you mean 'umbrella'"):
        run_ingest(tmp_path, ["cat", "umbrela"])
