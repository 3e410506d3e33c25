"""A trained model, ready to detect any classes in any images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from ovd.pipeline.images import decoding
from ovd.pipeline.images.detection import Detection
from ovd.pipeline.images.tiling import override_tile_size
from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.hardware import select_detector_hardware
from ovd_model.core.score_thresholds import pack_thresholds, resolve_class_thresholds
from ovd_model.inference.prediction import LazyImage, convert_to_records, predict_images
from ovd_model.inference.vocabulary import Classes, replace_vocabulary
from ovd_model.serialization.loading import load_detector
from ovd_model.serialization.model_directory import read_model


class Predictor:
    """Detects objects with a trained model.

    Args:
        model: the model's directory.
        classes: names that replace the model's classes, as a list, or as a mapping from each to its synonyms.
        min_score: detections must score above this, from 0 to 1. By default, above their class's threshold.
        limit: the maximum number of detections in an image, among those above their threshold.
        clip_file: the CLIP weights, which new classes need if the model was trained with a local file.
        tile_size: the side in pixels of the tiles of larger images; None for the model's, and 0 for whole images.
    """

    def __init__(
        self,
        model: str | Path = layout.MODELS / "final",
        classes: Classes | None = None,
        *,
        min_score: float | None = None,
        limit: int = layout.MAX_DETECTIONS,
        clip_file: Path | None = None,
        tile_size: int | None = None,
    ) -> None:
        saved_model = replace_vocabulary(read_model(Path(model)), classes, clip_file)
        self.classes = list(saved_model.config.classes)
        self.min_score = min_score
        self.limit = limit
        self.tile_size = override_tile_size(saved_model.config.tile_size, tile_size)
        self._config = saved_model.config
        self._detector = load_detector(saved_model, select_detector_hardware())
        self._resizer = saved_model.config.test_size

    @property
    def thresholds(self) -> dict[str, float]:
        """A copy of the score that a detection must exceed, by class name."""
        return resolve_class_thresholds(self._config, self.min_score)

    def __call__(self, image: str | Path | Image.Image) -> list[Detection]:
        """Return the detections by descending score, with boxes in pixels after the EXIF orientation is applied."""
        if isinstance(image, Image.Image):
            pixels = decoding.convert_to_rgb(decoding.apply_exif_orientation(image))
        else:
            pixels = decoding.decode(Path(image))
        [(_, detections)] = self.predict_images([_DecodedImage(pixels, *pixels.size)])
        return detections

    def predict_images[T: LazyImage](self, images: Sequence[T]) -> Iterator[tuple[T, list[Detection]]]:
        """Yield each of `images` with its detections, whose boxes are in pixels of that image before resizing.

        Images are batched by shape, so their order changes.
        """
        threshold = pack_thresholds(self.thresholds, self._detector.device)
        outputs = predict_images(
            self._detector,
            images,
            resizer=self._resizer,
            score_threshold=threshold,
            max_detections=self.limit,
            tile_size=self.tile_size,
        )
        return ((image, convert_to_records(output.detections, image, self.classes)) for image, output in outputs)


@dataclass(frozen=True)
class _DecodedImage:
    image: Image.Image
    width: int
    height: int

    def open(self) -> Image.Image:
        return self.image
