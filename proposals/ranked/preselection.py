"""The top-scoring boxes of a pool, and their features for box regression and scoring.

Sides are in coordinate order: left, top, right, bottom. The last axis of every feature array indexes boxes.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...runtime.arrays import Array, Float32Array, Int32Array, Int64Array, UInt8Array
from ..pool import RegionPool, find_unique_boxes
from .appearance_features import MAP_COUNT, AppearanceFeatures, IntegralImage
from .region_features import compute_geometry_features, stack_features
from .voting import VOTE_EPSILON, VoterIndex

INWARD_SIGNS = np.array([[1], [1], [-1], [-1]], np.float32)
_LEFT, _TOP, _RIGHT, _BOTTOM = range(4)
_SIDE_TYPES = np.array([[0], [1], [0], [2]])  # left and right are equivalent under a horizontal flip
_NEAR_STRIP_ROWS = slice(MAP_COUNT, 3 * MAP_COUNT)
_SIZE_PENALTY_EXPONENT = 2
_DEDUPLICATION_GRID_STEP = 3
_BASE_PRESELECTION_COUNT = 4500
_PIXELS_PER_BOX = 56  # the count grows with the area of a large image
_MAX_PRESELECTION_COUNT = 12000  # voting and diversity re-ranking are quadratic in the count


class BoxMeasurements(NamedTuple):
    """The measurements of N boxes from which both side features and box features are built."""

    boxes: Int32Array  # (N, 4)
    box_level_features: Float32Array  # (features, N): those that are not specific to a side
    appearance: AppearanceFeatures
    vote_offsets: Float32Array  # (2, 4, N): `Votes.mean_offsets`


@dataclass(frozen=True, eq=False)
class Preselection:
    """The top-scoring unique boxes of a pool, best first.

    Attributes
    ----------
    pool_indices : (N,) int64 array
    boxes : (N, 4) int32 array
    scores : (N,) float32 array
        Region scores.
    integral_image : IntegralImage
    voter_index : VoterIndex
        The top-scoring boxes before deduplication.
    """

    pool_indices: Int64Array
    boxes: Int32Array
    scores: Float32Array
    integral_image: IntegralImage
    voter_index: VoterIndex

    @classmethod
    def from_pool(
        cls,
        image: UInt8Array,
        pool: RegionPool,
        region_scores: Float32Array,
        min_side: int,
        object_size: float | None = None,
    ) -> Preselection:
        """Select the boxes of `pool` with the highest `region_scores` × `compute_size_weights`."""
        max_count = compute_max_preselection_count(image.shape)
        candidate_indices = pool.filter_by_size(min_side)
        priorities = (region_scores * compute_size_weights(pool.boxes, object_size))[candidate_indices]
        # Positive floats order as their bit patterns do, and an integer sort is several times as fast as
        # an argsort.
        sort_keys = -priorities.view(np.int32).astype(np.int64) << 32 | candidate_indices
        sorted_indices = np.sort(sort_keys) & 0xFFFFFFFF
        boxes, scores = pool.boxes.take(sorted_indices, axis=0), region_scores[sorted_indices]
        unique_indices = find_unique_boxes(boxes, _DEDUPLICATION_GRID_STEP)[:max_count]
        return cls(
            sorted_indices[unique_indices],
            boxes[unique_indices],
            scores[unique_indices],
            IntegralImage.from_image(image, pool, region_scores),
            VoterIndex.from_boxes(boxes[:max_count], scores[:max_count]),
        )

    def measure_boxes(self, boxes: Int32Array) -> BoxMeasurements:
        """Measure `boxes`, which are the preselected boxes before or after box regression."""
        votes = self.voter_index.compute_votes(boxes)
        features = {
            "region_score": self.scores,
            "regression_distance": (np.abs(boxes - self.boxes).T / compute_delta_scales(boxes)).sum(axis=0),
            "vote_totals": votes.totals,
            "vote_total_ratio": votes.totals[0] / (votes.totals[1] + VOTE_EPSILON),
            **compute_geometry_features(boxes, self.integral_image.image_shape),
        }
        appearance = self.integral_image.extract_features(boxes)
        return BoxMeasurements(boxes, stack_features(features), appearance, votes.mean_offsets)

    def compute_side_features(self, measurements: BoxMeasurements) -> Float32Array:
        """Compute `(features, 4, N)` features, each relative to its side, so one model serves all four."""
        height, width = self.integral_image.image_shape[:2]
        delta_scales = compute_delta_scales(measurements.boxes)
        margins = (measurements.boxes.T - np.array([[0], [0], [width], [height]])) * INWARD_SIGNS
        features: dict[str, Array] = {
            "strip_contrasts": measurements.appearance.strip_contrasts,
            "colour_similarities": measurements.appearance.colour_similarities,
            "vote_offsets": measurements.vote_offsets,
            "side_type": _SIDE_TYPES[np.newaxis],
            "margin_to_box_ratio": (margins / delta_scales)[np.newaxis],
            "margin_to_image_ratio": (margins / [[width], [height], [width], [height]])[np.newaxis],
            "aspect_ratio": (delta_scales / delta_scales[::-1])[np.newaxis],
            "opposite_vote_offsets": measurements.vote_offsets[:, [_RIGHT, _BOTTOM, _LEFT, _TOP]],
            "box_level_features": measurements.box_level_features[:, np.newaxis],
        }
        feature_groups = [
            np.broadcast_to(group, (len(group), *delta_scales.shape)) for group in features.values()
        ]
        return np.concatenate(feature_groups, dtype=np.float32)

    def apply_deltas(self, deltas: Float32Array, min_side: int) -> Int32Array:
        """Apply `(4, N)` inward deltas. A box that would get a side below `min_side` is left unchanged."""
        height, width = self.integral_image.image_shape[:2]
        offsets = deltas * INWARD_SIGNS * compute_delta_scales(self.boxes)
        coordinates = np.rint(self.boxes.T + offsets).clip(0, [[width], [height]] * 2)
        is_too_small = compute_delta_scales(coordinates.T).min(axis=0) < max(1, min_side)
        return np.ascontiguousarray(np.where(is_too_small, self.boxes.T, coordinates).T, np.int32)


def compute_max_preselection_count(image_shape: tuple[int, ...]) -> int:
    """Compute the maximum number of boxes that are preselected in an image of `image_shape`."""
    pixel_count = image_shape[0] * image_shape[1]
    return min(max(_BASE_PRESELECTION_COUNT, pixel_count // _PIXELS_PER_BOX), _MAX_PRESELECTION_COUNT)


def compute_box_features(measurements: BoxMeasurements) -> Float32Array:
    """Compute the `(features, N)` input of the box scorer: box-level features and pooled side features."""
    map_means, strip_contrasts, colour_similarities = measurements.appearance
    vote_offsets, near_contrasts = measurements.vote_offsets, strip_contrasts[_NEAR_STRIP_ROWS]
    features = {
        "box_level_features": measurements.box_level_features,
        "map_means": map_means,
        "strip_contrast_sums": strip_contrasts.sum(axis=1),
        "colour_similarity_sums": colour_similarities.sum(axis=1),
        "vote_offset_sums": vote_offsets.sum(axis=1),
        "min_near_contrasts": near_contrasts.min(axis=1),
        "max_colour_similarities": colour_similarities.max(axis=1),
        "max_vote_offsets": vote_offsets.max(axis=1),
        "min_vote_offsets": vote_offsets.min(axis=1),
        "top_minus_bottom_contrasts": near_contrasts[:, _TOP] - near_contrasts[:, _BOTTOM],
    }
    return stack_features(features)


def compute_delta_scales(boxes: Array) -> Float32Array:
    """Compute the `(4, N)` unit of each side's delta: width, height, width, height."""
    x0, y0, x1, y1 = boxes.T
    return np.array([x1 - x0, y1 - y0] * 2, np.float32)


def compute_size_weights(boxes: Int32Array, object_size: float | None) -> Float32Array:
    """Compute `(N,)` score multipliers that penalize boxes with an area above `object_size` squared."""
    if object_size is None:
        return np.ones(len(boxes), np.float32)
    areas = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
    weights = np.minimum(1, object_size**2 / np.maximum(areas, 1)) ** _SIZE_PENALTY_EXPONENT
    return np.asarray(weights, np.float32)
