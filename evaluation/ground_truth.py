"""The ground-truth objects of many images, as flat arrays."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from ..datasets.samples import Sample
from ..imaging.boxes import compute_box_areas
from ..runtime.arrays import BoolArray, Float64Array, IntArray


class GroundTruthObjects(NamedTuple):
    """M objects, sorted by `image_indices`. `boxes` has shape (M, 4), and the other arrays (M,)."""

    image_indices: IntArray
    boxes: Float64Array
    areas: Float64Array
    is_difficult: BoolArray
    is_crowd: BoolArray

    @classmethod
    def from_samples(cls, samples: Sequence[Sample]) -> Self:
        """Concatenate the objects of `samples`. An area that is not annotated defaults to the box area."""
        areas = [
            compute_box_areas(sample.boxes) if sample.areas is None else sample.areas for sample in samples
        ]
        crowd_masks = [
            np.zeros_like(sample.difficult) if sample.crowd is None else sample.crowd for sample in samples
        ]
        return cls(
            np.repeat(np.arange(len(samples)), [len(sample.boxes) for sample in samples]),
            np.concatenate([sample.boxes for sample in samples], dtype=float),
            np.concatenate(areas),
            np.concatenate([sample.difficult for sample in samples]),
            np.concatenate(crowd_masks),
        )

    def select_subset(self, mask: BoolArray) -> Self:
        """Return the objects for which `mask` is true."""
        return type(self)(
            self.image_indices[mask],
            self.boxes[mask],
            self.areas[mask],
            self.is_difficult[mask],
            self.is_crowd[mask],
        )
