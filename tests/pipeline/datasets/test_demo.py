from ovd.pipeline.datasets import demo
from ovd.pipeline.tagging.captions import NaturalMiner, PapersMiner
from tests.coco_dataset import read_dataset


def test_demo_scenes_are_repeatable_and_their_captions_name_some_of_their_objects(tmp_path):
    for directory in ("first", "second"):
        demo.draw_dataset(tmp_path / directory, train_scenes=60, val_scenes=2)
    miner = PapersMiner(dict.fromkeys(demo.EMOJI, ()))
    named = []
    annotated, _, captioned = read_dataset(tmp_path / "first").sources
    for image, duplicate in zip(annotated.images, captioned.images, strict=True):
        labels = miner.find_labels(duplicate.captions)
        assert labels == NaturalMiner(dict.fromkeys(demo.EMOJI, ())).find_labels(duplicate.captions)
        assert set(labels) <= {box.label for box in image.boxes}
        named += [box.label in labels for box in image.boxes]
        assert (tmp_path / "first" / image.path).read_bytes() == (tmp_path / "second" / image.path).read_bytes()
    assert 0.2 < sum(named) / len(named) < 0.4
