"""A COCO results file: any detector's boxes or masks with their scores."""

from collections.abc import Iterable
from itertools import batched
from json import dumps, loads
from pathlib import Path
from typing import Any

from msgspec import Raw, Struct, ValidationError, json

from ovd.pipeline.datasets.label_files import parse_json, read_bytes
from ovd.pipeline.images.masks import compute_bounds
from ovd.pipeline.runtime.errors import InputError

MAX_BYTES = 8 * 1024**3
NO_SEGMENTATION = Raw()  # omitted when written
WRITE_BATCH_SIZE = 10_000  # entries; a file for LVIS holds millions


class Provenance(Struct):
    """What the evaluate stage scored its results on. COCO's API ignores this field of the first entry."""

    settings: dict[str, Any]  # those of params.yaml that decide the validation set, by dotted key
    images: list[str]  # every validation image, relative to the data directory
    roles: dict[str, str]  # by class name


class Result(Struct, gc=False, omit_defaults=True):
    image_id: int | str
    category_id: int | str
    score: float
    bbox: tuple[float, ...] | None = None
    segmentation: Raw = NO_SEGMENTATION
    file_name: str | None = None
    category_name: str | None = None
    ovd: Provenance | None = None

    @property
    def box(self) -> tuple[float, ...]:
        """(x, y, width, height)."""
        return self.bbox or compute_bounds(bytes(self.segmentation))


class _PredictedBox(Struct, gc=False):
    label: str
    score: float
    box: tuple[float, float, float, float]  # x1, y1, x2, y2
    mask: Raw = NO_SEGMENTATION


class _PredictedImage(Struct, gc=False):
    image: str
    detections: list[_PredictedBox]


class ResultsFile:
    """A sequence of `Result`. Entries are parsed on access, because a file for LVIS holds millions."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._records = parse_json(path, read_bytes(path, MAX_BYTES), list[Raw])
        self._decoder = json.Decoder(Result, strict=False)

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, index: int) -> Result:
        try:
            result = self._decoder.decode(self._records[index])
        except ValidationError:
            result = parse_json(f"{self.path}: [{index}]", bytes(self._records[index]), Result)  # names the cause
        if len(result.bbox) != 4 if result.bbox else bytes(result.segmentation)[:1] != b"{":
            raise InputError(
                f"{self.path}: [{index}] has neither a bbox of four numbers nor a run-length segmentation."
            )
        return result

    def convert_predict_output(self) -> list[Result] | None:
        """Return the detections as results if `ovd predict` wrote this file, and otherwise None."""
        if not self._records or "detections" not in parse_json(f"{self.path}: [0]", bytes(self._records[0]), dict):
            return None
        results = []
        for index, record in enumerate(self._records):
            image = parse_json(f"{self.path}: [{index}]", bytes(record), _PredictedImage)
            for detection in image.detections:
                x1, y1, x2, y2 = detection.box
                box = (x1, y1, x2 - x1, y2 - y1)
                label = detection.label
                results.append(Result(image.image, label, detection.score, box, detection.mask, image.image, label))
        return results


def read_results(path: Path) -> list[Result]:
    """Return every entry of the results file at `path`."""
    results = ResultsFile(path)
    return [results[index] for index in range(len(results))]


def write_results(path: Path, results: Iterable[Result], provenance: Provenance) -> None:
    """Write `results` to `path`, with `provenance` in the first entry."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(b"[")
        for index, batch in enumerate(batched(results, WRITE_BATCH_SIZE)):
            if index == 0:
                batch[0].ovd = provenance
            else:
                file.write(b",")
            file.write(_escape_non_ascii(json.encode(batch)[1:-1]))
        file.write(b"]\n")


def _escape_non_ascii(document: bytes) -> bytes:
    """COCO's API opens the file in the locale's encoding."""
    return document if document.isascii() else dumps(loads(b"[%s]" % document))[1:-1].encode()
