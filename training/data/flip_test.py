"""The flip test: which classes allow horizontal flip augmentation. A "b" does not, as it flips to a "d".

A stage classifies the flipped images of some training objects, the probes. A class fails the test if most of
its probes are assigned to one other class.
"""

import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...runtime.arrays import BoolArray, IntArray

PROBES_PER_CLASS = 30
_MIN_CONFUSION_FRACTION = 0.6

logger = logging.getLogger("seldet")


class FlipPredictions(NamedTuple):
    """A stage's predictions for P probes.

    Attributes
    ----------
    true_labels : (P,) int array
        The class index of each probe.
    predicted_labels : (P,) int array
        The class index predicted for each flipped probe.
    is_reliable : (P,) bool array
        Whether each prediction is used. Any other probe counts as keeping its class.
    """

    true_labels: IntArray
    predicted_labels: IntArray
    is_reliable: BoolArray


def find_flip_invariant_classes(
    class_names: Sequence[str], predict_flipped_probes: Callable[[], FlipPredictions]
) -> IntArray:
    """Run the flip test, and log the classes that fail it.

    Parameters
    ----------
    class_names : sequence of str
    predict_flipped_probes : callable
        Returns the stage's predictions. Not called if there is only one class.

    Returns
    -------
    class_indices : int array
        The classes whose objects keep their class when flipped, in ascending order.
    """
    is_invariant = np.ones(len(class_names), bool)
    if len(class_names) == 1:
        return np.flatnonzero(is_invariant)
    true_labels, predicted_labels, is_reliable = predict_flipped_probes()
    flipped_labels = np.where(is_reliable, predicted_labels, true_labels)
    for class_index in np.unique(true_labels).tolist():
        votes = np.bincount(flipped_labels[true_labels == class_index])
        majority_index = int(votes.argmax())
        if majority_index != class_index and votes.max() >= _MIN_CONFUSION_FRACTION * votes.sum():
            is_invariant[class_index] = False
            logger.info(
                "disabled horizontal flip for class %s: its flipped objects are classified as %s",
                class_names[class_index],
                class_names[majority_index],
            )
    return np.flatnonzero(is_invariant)
