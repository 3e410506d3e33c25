import json

import pytest
from PIL import Image

from ovd.pipeline.runtime.errors import InputError
from tests.coco_dataset import make_instances, make_noise_image, run_ingest, write_dataset


def test_inspection_every_unusable_image_is_named_at_once(tmp_path):
    write_dataset(tmp_path, make_instances(["cut.jpg", "empty.jpg", "gone.jpg", "resized.jpg", "fine.jpg"]))
    cut = tmp_path / "train/cut.jpg"
    cut.write_bytes(cut.read_bytes()[:-500])
    (tmp_path / "train/empty.jpg").write_bytes(b"")
    (tmp_path / "train/gone.jpg").unlink()
    make_noise_image(0, (32, 24)).save(tmp_path / "train/resized.jpg")
    (tmp_path / "val/a.jpg").write_text("<html>")
    with pytest.raises(InputError) as refusal:
        run_ingest(tmp_path)
    for problem in ("cut.jpg: image file is truncated", "empty.jpg: empty", "gone.jpg: missing", "a.jpg: not an image"):
        assert problem in str(refusal.value)
    assert "resized.jpg: labelled at 64×48, but the file is 32×24" in str(refusal.value)


@pytest.mark.parametrize(
    ("stored", "orientation", "upright"), [((48, 64), 6, True), ((64, 48), 6, False), ((64, 48), 3, True)]
)
def test_inspection_rotation_applies_unless_labels_fit_only_stored_pixels(tmp_path, stored, orientation, upright):
    exif = Image.Exif()
    exif[0x0112] = orientation
    make_noise_image(0, stored).save(write_dataset(tmp_path) / "train/a.jpg", exif=exif)
    row = run_ingest(tmp_path)[0]["train_images"][0]
    assert (row["width"], row["height"], row["upright"]) == (64, 48, upright)


def test_inspection_image_past_limit_on_pixels_is_rejected_undecoded(tmp_path):
    (write_dataset(tmp_path) / "train/a.jpg").write_bytes(b"P5 20000 9000 255 ")
    with pytest.raises(InputError, match=r"a.jpg: .*180000000 pixels.* limit"):
        run_ingest(tmp_path)


def test_inspection_stored_size_with_upright_boxes_is_read_upright(tmp_path):
    document = make_instances(["a.jpg", "b.jpg"])
    document["annotations"][0]["bbox"] = [4, 40, 20, 20]  # below the stored height of 48
    write_dataset(tmp_path, document)
    exif = Image.Exif()
    exif[0x0112] = 6
    for seed, name in enumerate(("a", "b")):
        make_noise_image(seed).save(tmp_path / f"train/{name}.jpg", exif=exif)
    document["annotations"].pop()
    (tmp_path / "annotations/instances_train.json").write_text(json.dumps(document))
    tables, summary = run_ingest(tmp_path)
    assert [(row["width"], row["height"], row["upright"]) for row in tables["train_images"]] == [(48, 64, True)] * 2
    assert not summary["boxes_clipped"]


def test_inspection_unreadable_unlabeled_image_is_named_and_ignored(tmp_path):
    (write_dataset(tmp_path) / "train/cut.jpg").write_bytes(b"")
    _, summary = run_ingest(tmp_path)
    assert summary["train_images"] == 2 and "train/cut.jpg: empty" in summary["warnings"]
