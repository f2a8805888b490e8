"""An evaluation's true positives, false positives and false negatives, grouped by image."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from ...runtime.arrays import Float64Array
from ..matching import Outcome
from ..results import Evaluation


class Prediction(NamedTuple):
    """A detection that reaches its class's score threshold."""

    score: float
    label: str
    box: Float64Array
    is_true_positive: bool


class ImageMatches(NamedTuple):
    """One image's predictions, in descending score order, and the indices of its unmatched objects."""

    predictions: list[Prediction]
    false_negative_indices: list[int]

    @property
    def error_count(self) -> int:
        false_positive_count = sum(not prediction.is_true_positive for prediction in self.predictions)
        return false_positive_count + len(self.false_negative_indices)


def group_matches_by_image(evaluation: Evaluation) -> dict[int, ImageMatches]:
    """Map the index of each image that has a prediction or a false negative to its matches."""
    matches_by_image: dict[int, ImageMatches] = defaultdict(lambda: ImageMatches([], []))
    for class_name, class_result in (evaluation.classes | evaluation.absent_classes).items():
        for row in np.flatnonzero(class_result.is_predicted_positive):
            is_true_positive = class_result.outcomes[row] == Outcome.TRUE_POSITIVE
            prediction = Prediction(
                class_result.scores[row], class_name, class_result.boxes[row], is_true_positive
            )
            matches_by_image[int(class_result.image_indices[row])].predictions.append(prediction)
        for image_index, object_index in class_result.false_negatives.tolist():
            matches_by_image[image_index].false_negative_indices.append(object_index)
    for matches in matches_by_image.values():
        matches.predictions.sort(key=lambda prediction: -prediction.score)
    return dict(matches_by_image)
