import shutil

from hypothesis import given
from hypothesis import strategies as st

from ovd.pipeline.vocabulary import ov_coco
from tests.coco_dataset import make_instances, run_ingest, write_dataset

NON_BASE_BOX = st.fixed_dictionaries(
    {
        "image_id": st.integers(1, 3),
        "category_id": st.sampled_from([2, 3]),
        "bbox": st.lists(st.integers(-20, 90), min_size=4, max_size=4),
        "iscrowd": st.booleans(),
    }
)


@given(boxes=st.lists(NON_BASE_BOX, max_size=6))
def test_manifest_non_base_training_boxes_reach_only_held_out_table(tmp_path_factory, boxes):
    def tables_with(extra):
        train = make_instances(["a.jpg", "b.jpg", "c.jpg"])
        train["categories"].append({"id": 3, "name": "kite", "supercategory": "cat"})
        train["annotations"] = [*extra, train["annotations"][0]]
        tables, _ = run_ingest(
            write_dataset(tmp_path_factory.mktemp("data"), train), unscored=["kite"], background=["."]
        )
        del tables["held_out_boxes"], tables["held_out_unboxed"]
        return tables

    assert tables_with(boxes) == tables_with([])


def test_manifest_boxes_are_clipped_or_dropped_and_counted(tmp_path):
    train = make_instances()
    boxes = [[-5, 10, 100, 20], [70, 0, 10, 10], [5, 5, 0, 0], [5, 5, 20, 1]]
    train["annotations"] = [{"image_id": 1, "category_id": 1, "bbox": box} for box in boxes]
    tables, summary = run_ingest(write_dataset(tmp_path, train))
    assert [row["box"] for row in tables["train_boxes"]] == [[0, 10, 64, 30]]
    assert (summary["boxes_clipped"], summary["boxes_dropped"]) == (1, 3)


def test_manifest_validation_drops_unscored_boxes_and_keeps_their_images(tmp_path):
    tables, summary = run_ingest(write_dataset(tmp_path), novel=["cat"], unscored=["horse"])
    assert [(row["image"], row["label"]) for row in tables["val_boxes"]] == [("val/a.jpg", "cat")]
    assert (summary["val_images"], summary["val_background_images"]) == (2, 1)


def test_manifest_image_in_both_splits_is_not_trained_on(tmp_path):
    shutil.copy(write_dataset(tmp_path) / "val/b.jpg", tmp_path / "train/a.jpg")
    tables, summary = run_ingest(tmp_path)
    assert {row["image"] for name in ("train_images", "train_boxes") for row in tables[name]} == {"train/b.jpg"}
    assert (summary["captions"], summary["train_images_also_in_val"]) == (0, 1)


def test_manifest_real_coco_files(real_data):
    tables, summary = run_ingest(real_data / "coco-mini", novel=ov_coco.NOVEL, unscored=ov_coco.UNSCORED)
    assert [row["role"] for row in tables["classes"]].count("base") == 48
    assert (summary["classes"], summary["train_images"], summary["captions"]) == (80, 2119, 10597)
    assert {row["label"] for row in tables["train_boxes"]} == set(ov_coco.BASE)
