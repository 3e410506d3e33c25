import json
from pathlib import Path

from ovd.pipeline.images.decoding import ImageInfo
from ovd.pipeline.imports.results import CLASS_AGNOSTIC_BOX_COUNT, Results


def test_results_proposals_keeps_every_box_of_a_class(tmp_path):
    rows = [
        {"image_id": 1, "category_id": 7, "bbox": [10 * index, 0, 8, 8], "score": 1 - index / 200}
        for index in range(150)
    ]
    (tmp_path / "results.json").write_text(json.dumps(rows))
    results = Results(tmp_path / "results.json", {"1": "a.jpg"}, {7: "cell"})
    objects, cells = results.proposals(ImageInfo(Path(), "a.jpg", "hash", 1500, 10, True))
    assert (len(objects.array), len(cells.array)) == (CLASS_AGNOSTIC_BOX_COUNT, 150)
