"""Assigning the training samples to cross-validation folds: by group, or by region if groups are too few."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...datasets import Sample
from ...imaging.boxes import are_centred_in, clip_boxes, compute_box_areas
from ...runtime.arrays import Float64Array, IntArray
from ..context import FOLD_COUNT
from .tiling import Frames
from .training_set import get_positive_mask

_UNBOUNDED = np.array([-np.inf, -np.inf, np.inf, np.inf])


class FoldAssignment(NamedTuple):
    """The `samples` to train on, and the sample indices of each of the `folds`.

    `unit_indices` gives each sample's group or region. Samples of one unit are correlated, so they share a
    fold and are resampled together. `source_indices` gives each sample's source image.
    """

    samples: Sequence[Sample]
    folds: list[IntArray]
    unit_indices: IntArray
    source_indices: IntArray


def assign_folds(
    images: Sequence[Sample], groups: IntArray, frames: Frames, classes: Sequence[str], seed: int
) -> FoldAssignment:
    """Assign `frames`, which were cut from `images`, to folds. Near-duplicates have the same `groups` entry.

    If fewer than `FOLD_COUNT` groups have objects, each is split into regions with equal object counts. A
    frame then gives one sample for each region, in which the objects of the other regions are ignored.
    """
    object_counts = np.array([get_positive_mask(image, classes).sum() for image in images])
    frame_groups = groups[frames.source_indices]
    if len(np.unique(groups[object_counts > 0])) >= FOLD_COUNT:
        return FoldAssignment(
            frames.samples, assign_group_folds(frame_groups, seed), frame_groups, frames.source_indices
        )

    region_entries: list[tuple[Sample, int, int]] = []
    unit_index = 0
    # Units take folds in rotation, so the groups with objects come first to land in distinct folds.
    for group in np.argsort(-np.bincount(groups, object_counts), kind="stable"):
        reference_image = images[int(np.where(groups == group, object_counts, -1).argmax())]
        boxes = reference_image.boxes[get_positive_mask(reference_image, classes)] / np.tile(
            reference_image.shape[::-1], 2
        )
        for region in _split_region(_UNBOUNDED, (boxes[:, :2] + boxes[:, 2:]) / 2, FOLD_COUNT):
            for frame_index in np.flatnonzero(frame_groups == group).tolist():
                source_index, frame = int(frames.source_indices[frame_index]), frames.samples[frame_index]
                frame_region = region * np.tile(images[source_index].shape[::-1], 2) - np.tile(
                    frames.origins[frame_index], 2
                )
                if compute_box_areas(clip_boxes([frame_region], frame.shape))[0] > 0:
                    region_entries.append(
                        (_restrict_to_region(frame, frame_region), unit_index, source_index)
                    )
            unit_index += 1
    samples, unit_indices, source_indices = zip(*region_entries, strict=True)
    return FoldAssignment(
        samples,
        _list_folds(np.array(unit_indices) % FOLD_COUNT),
        np.array(unit_indices),
        np.array(source_indices),
    )


def assign_group_folds(groups: IntArray, seed: int) -> list[IntArray]:
    """Return the sample indices of up to `FOLD_COUNT` random folds, such that each group lies in one fold."""
    return _list_folds(np.random.default_rng(seed).permutation(int(groups.max()) + 1)[groups] % FOLD_COUNT)


def _list_folds(fold_indices: IntArray) -> list[IntArray]:
    return [np.flatnonzero(fold_indices == fold_index) for fold_index in np.unique(fold_indices)]


def _split_region(region: Float64Array, centres: Float64Array, max_count: int) -> list[Float64Array]:
    """Split `region` into at most `max_count` cells of a k-d tree over the object `centres` `(N, 2)`."""
    if max_count == 1 or len(np.unique(centres, axis=0)) < 2:
        return [region]
    axis = int(np.ptp(centres, axis=0).argmax())
    coordinates = np.unique(centres[:, axis])
    boundary = coordinates[len(coordinates) // 2 - 1 :][:2].mean()
    lower_region, upper_region, is_lower = region.copy(), region.copy(), centres[:, axis] < boundary
    lower_region[axis + 2] = upper_region[axis] = boundary
    return [
        *_split_region(lower_region, centres[is_lower], max_count // 2),
        *_split_region(upper_region, centres[~is_lower], max_count // 2),
    ]


def _restrict_to_region(frame: Sample, region: Float64Array) -> Sample:
    if np.isinf(region).all():
        return frame
    return replace(frame, difficult=frame.difficult | ~are_centred_in(frame.boxes, region), region=region)
