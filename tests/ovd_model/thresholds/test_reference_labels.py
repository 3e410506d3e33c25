import numpy as np

from ovd_model.data.exhaustive_annotations import ExhaustiveAnnotationMask
from ovd_model.data.training_set import BoxSet, TrainingSet
from ovd_model.thresholds.reference_labels import ReferenceLabels


def create_boxes(image_indices, labels):
    return BoxSet(np.array(image_indices), np.zeros((len(labels), 4), np.float32), np.array(labels))


def test_reference_labels_use_the_first_available_source_of_each_class():
    """Class 0 has ground truth, 1 confident dense labels, 2 pseudo-boxes, and 3 nothing."""
    group_masks = np.array([[True] * 5, [False, True, True, True, False], [False] * 5])
    dataset = TrainingSet(
        [None] * 4,
        create_boxes([0, 1], [0, 0]),
        dense=create_boxes([0, 1, 1, 2, 2], [(1, 0.9), (1, 0.1), (0, 1), (2, 0.1), (3, 0.1)]),
        pseudo=create_boxes([0, 1, 2, 2], [0, 1, 1, 2]),
        exhaustive_mask=ExhaustiveAnnotationMask(np.array([0, 1, 1, 2]), group_masks),
    )
    labels = ReferenceLabels.from_dataset(dataset, 4)
    assert [labels.boxes[index][1].tolist() for index in range(4)] == [[0, 1], [], [2], []]
    evaluated_classes = [np.flatnonzero(labels.find_evaluated_classes(index)).tolist() for index in range(4)]
    assert evaluated_classes == [[0, 1], [1], [1, 2], []]
    assert labels.find_evaluated_images().tolist() == [0, 1, 2]
