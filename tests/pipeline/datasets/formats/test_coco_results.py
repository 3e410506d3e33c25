import json

from msgspec import Raw

from ovd.pipeline.datasets.formats import coco_results
from ovd.pipeline.datasets.formats.coco_results import Provenance, Result, read_results, write_results


def test_write_results_round_trips_in_several_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(coco_results, "WRITE_BATCH_SIZE", 2)
    mask = {"size": [2, 2], "counts": "04"}
    results = [Result(index, 1, 0.5, (0, 0, 2, 2), category_name="zèbre") for index in range(4)]
    results.append(Result("a", 1, 0.25, (0, 0, 2, 2), Raw(json.dumps(mask))))
    provenance = Provenance({}, ["a.jpg"], {"zèbre": "base"})
    write_results(path := tmp_path / "results.json", results, provenance)
    assert read_results(path) == results and results[0].ovd == provenance
    expected = {"image_id": "a", "category_id": 1, "score": 0.25, "bbox": [0, 0, 2, 2], "segmentation": mask}
    assert json.loads(path.read_text(encoding="ascii"))[-1] == expected
