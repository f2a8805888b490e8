"""The confusion matrix of the detections that reach their score thresholds."""

from collections import Counter

import numpy as np

from ...imaging.boxes import compute_iou_matrix
from ..results import Evaluation
from .image_matches import group_matches_by_image

# (true class, predicted class) to count. None is the background: no object, or no detection.
type ConfusionMatrix = Counter[tuple[str | None, str | None]]


def compute_confusion_matrix(evaluation: Evaluation) -> ConfusionMatrix:
    """Count the pairs of true class and predicted class.

    Each object and each detection is counted once. A false positive is paired with the false negative of
    another class that has the highest IoU, if that IoU reaches the evaluation's IoU threshold.

    Parameters
    ----------
    evaluation : Evaluation

    Returns
    -------
    ConfusionMatrix
    """
    matrix: ConfusionMatrix = Counter()
    for image_index, (predictions, false_negative_indices) in group_matches_by_image(evaluation).items():
        sample = evaluation.samples[image_index]
        labels, boxes = sample.labels[false_negative_indices], sample.boxes[false_negative_indices]
        is_unpaired = np.ones(len(labels), bool)
        for prediction in predictions:
            true_label = prediction.label if prediction.is_true_positive else None
            if not prediction.is_true_positive and false_negative_indices:
                is_eligible = is_unpaired & (labels != prediction.label)
                ious = compute_iou_matrix([prediction.box], boxes)[0] * is_eligible
                best_index = ious.argmax()
                if ious[best_index] >= evaluation.overlap:
                    true_label = str(labels[best_index])
                    is_unpaired[best_index] = False
            matrix[true_label, prediction.label] += 1
        matrix.update((label, None) for label in labels[is_unpaired].tolist())
    return matrix


def select_most_confused_classes(matrix: ConfusionMatrix, max_class_count: int) -> list[str]:
    """Return the classes with the most inter-class errors, sorted by name."""
    error_counts: Counter[str] = Counter()
    for label_pair, count in matrix.items():
        is_inter_class_error = all(label_pair) and label_pair[0] != label_pair[1]
        for class_name in filter(None, label_pair):
            error_counts[class_name] += count * is_inter_class_error
    return sorted(class_name for class_name, _ in error_counts.most_common(max_class_count))
