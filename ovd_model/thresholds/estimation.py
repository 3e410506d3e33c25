"""Runs a trained model on a sample of its training images, and returns each class's threshold."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from ovd.pipeline.images.decoding import ImageInfo
from ovd.pipeline.runtime import distributed, layout
from ovd.pipeline.runtime.memory import translate_out_of_memory
from ovd.pipeline.runtime.progress import track_progress
from ovd_model.core.config import ModelConfig
from ovd_model.core.detector import Detector
from ovd_model.data.training_set import TrainingSet
from ovd_model.inference.prediction import DetectorOutput, predict_images
from ovd_model.thresholds.best_f1 import MIN_THRESHOLD, choose_class_thresholds
from ovd_model.thresholds.image_sample import select_images
from ovd_model.thresholds.matching import match_detections
from ovd_model.thresholds.reference_labels import ReferenceLabels


def estimate_thresholds(
    detector: Detector, config: ModelConfig, dataset: TrainingSet, *, max_images: int, title: str
) -> dict[str, float]:
    """Return score thresholds by class name. Each rank runs a subset of the images, and all return the same result.

    Args:
        detector: the trained detector, in evaluation mode.
        config: its input size and its classes, which the labels of `dataset` index.
        dataset: the training images with their ground truth and pseudo-labels.
        max_images: the maximum number of images to run; 0 returns no threshold.
        title: the label of the progress display.
    """
    class_names = list(config.classes)
    labels = ReferenceLabels.from_dataset(dataset, len(class_names))
    sample = select_images(labels.boxes, labels.find_evaluated_images(), max_images)
    if not sample:
        return {}
    local_indices = [sample[index] for index in distributed.get_local_indices(len(sample))]
    index_by_image = {dataset.images[index]: index for index in local_indices}
    local_results = []
    with translate_out_of_memory("Lower model.rpn_test, or set threshold_images to 0."):
        outputs = _run_detector(detector, config, list(index_by_image))
        for image, output in track_progress(outputs, title=title, total=len(local_indices), unit="images"):
            image_index = index_by_image[image]
            is_evaluated = torch.from_numpy(labels.find_evaluated_classes(image_index))
            detections = output.detections[is_evaluated[output.detections.class_indices]]
            is_match = match_detections(detections, *labels.boxes[image_index])
            local_results.append((detections.scores.numpy(), is_match, detections.class_indices.numpy()))
    results = [result for rank_results in distributed.all_gather_object(local_results) for result in rank_results]
    scores, is_match, class_indices = map(np.concatenate, zip(*results, strict=True))

    sample_counts = Counter(labels.boxes.labels[np.isin(labels.boxes.image_indices, sample)].tolist())
    object_counts = {index: sample_counts[index] for index in np.unique(labels.boxes.labels).tolist()}
    thresholds = choose_class_thresholds(scores, is_match, class_indices, object_counts)
    return {class_names[index]: threshold for index, threshold in thresholds.items()}


def _run_detector(
    detector: Detector, config: ModelConfig, images: Sequence[ImageInfo]
) -> Iterator[tuple[ImageInfo, DetectorOutput]]:
    return predict_images(
        detector,
        images,
        resizer=config.test_size,
        score_threshold=MIN_THRESHOLD,
        max_detections=layout.MAX_DETECTIONS,
        tile_size=config.tile_size,
    )
