"""Box voting across hierarchies: the total score of the boxes near a box, and their mean offset from it.

Let d² be the sum of the four squared coordinate differences, each divided by the box's width or height. A
voter within radius r has weight score × (1 − d²/r²)². Votes are computed for a small and a large radius.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...runtime.arrays import Array, Float32Array, Int32Array, Int64Array
from ...runtime.jit import simd
from ...runtime.jit.kernels import inlined, kernel

VOTING_RADII = np.array([0.15, 0.4], np.float32)
VOTE_EPSILON = np.float32(1e-6)  # added to a total before dividing by it
_LANE_COUNT = 16
_WIDTH_BINS_PER_OCTAVE = 3


class Votes(NamedTuple):
    """The votes for N boxes, at each of the two radii."""

    totals: Float32Array  # (2, N): the sum of the weights
    mean_offsets: Float32Array  # (2, 4, N): per side, the weighted mean inward offset over the box's extent


@dataclass(frozen=True, eq=False)
class VoterIndex:
    """A spatial index of scored boxes, sorted by width bin and then by x0.

    Within a width bin, the voters that can be near a box are a contiguous range.

    Attributes
    ----------
    voters : (5, voters + padding) float32 array
        Rows x0, y0, x1, y1 and score. The padding has score 0.
    start_indices : (width bins, max x0 + 2) int64 array
        `start_indices[b, x]` is the index of the first voter in bin b with x0 ≥ x.
    """

    voters: Float32Array
    start_indices: Int64Array

    @classmethod
    def from_boxes(cls, boxes: Int32Array, scores: Float32Array) -> VoterIndex:
        """Index `(N, 4)` boxes with `(N,)` scores."""
        width_bins = _compute_width_bins(boxes[:, 2] - boxes[:, 0])
        shape = width_bins.max() + 1, boxes[:, 0].max() + 2
        keys = width_bins * shape[1] + boxes[:, 0]
        order = np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")  # a radix sort
        voters = np.zeros((5, len(boxes) + _LANE_COUNT), np.float32)
        voters[:4, : len(boxes)], voters[4, : len(boxes)] = boxes.take(order, axis=0).T, scores[order]
        return cls(voters, np.bincount(keys + 1, minlength=shape[0] * shape[1]).cumsum().reshape(shape))

    def compute_votes(self, boxes: Int32Array) -> Votes:
        """Compute the votes for boxes.

        Parameters
        ----------
        boxes : (N, 4) int32 array

        Returns
        -------
        Votes
        """
        widths, float_boxes = boxes[:, 2] - boxes[:, 0], np.ascontiguousarray(boxes, np.float32)
        max_bin, max_x0 = np.subtract(self.start_indices.shape, 1)
        vote_sums = np.empty((len(VOTING_RADII), 5, len(boxes)), np.float32)
        for radius, radius_sums in zip(VOTING_RADII, vote_sums, strict=True):
            offset_ranges = np.outer([-radius, radius], widths)
            bin_ranges = np.minimum(_compute_width_bins(widths + 2**0.5 * offset_ranges), max_bin)
            x0_ranges = np.ceil(boxes[:, 0] + offset_ranges).astype(np.int64).clip(0, max_x0)
            _accumulate_votes(
                self.voters, self.start_indices, float_boxes, bin_ranges, x0_ranges, radius, radius_sums
            )
        mean_offsets = (
            vote_sums[:, :4] * VOTING_RADII[:, np.newaxis, np.newaxis] / (vote_sums[:, 4:] + VOTE_EPSILON)
        )
        return Votes(vote_sums[:, 4], mean_offsets)


def _compute_width_bins(widths: Array) -> Int64Array:
    return np.asarray(_WIDTH_BINS_PER_OCTAVE * np.log2(np.maximum(widths, 1), dtype=np.float32), np.int64)


@inlined
def _compute_offsets(
    voters: Float32Array, side: int, start: int, coordinate: np.float32, scale: np.float32
) -> simd.SimdVector:
    return (simd.load(voters, side * voters.shape[1] + start, _LANE_COUNT) - coordinate) * scale


@kernel
def _accumulate_votes(
    voters: Float32Array,
    start_indices: Int64Array,
    boxes: Float32Array,
    bin_ranges: Int64Array,
    x0_ranges: Int64Array,
    radius: np.float32,
    sums: Float32Array,
) -> None:
    """Write each box's four weighted offset sums and its total weight to the `(5, N)` array `sums`."""
    zero, one = simd.splat(np.float32(0), _LANE_COUNT), simd.splat(np.float32(1), _LANE_COUNT)
    for i in range(len(boxes)):
        x0, y0, x1, y1 = boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3]
        x_scale, y_scale = np.float32(1) / (radius * (x1 - x0)), np.float32(1) / (radius * (y1 - y0))
        left_sum = top_sum = right_sum = bottom_sum = weight_sum = zero
        start = 0  # a vector may extend into the next bin, whose first voters must not be counted twice
        for width_bin in range(bin_ranges[0, i], bin_ranges[1, i] + 1):
            start = max(start, start_indices[width_bin, x0_ranges[0, i]])
            while start < start_indices[width_bin, x0_ranges[1, i]]:
                dx0 = _compute_offsets(voters, 0, start, x0, x_scale)
                dy0 = _compute_offsets(voters, 1, start, y0, y_scale)
                dx1 = _compute_offsets(voters, 2, start, x1, x_scale)
                dy1 = _compute_offsets(voters, 3, start, y1, y_scale)
                proximity = simd.maximum(one - dx0 * dx0 - dy0 * dy0 - dx1 * dx1 - dy1 * dy1, zero)
                weights = proximity * proximity * simd.load(voters, 4 * voters.shape[1] + start, _LANE_COUNT)
                left_sum, top_sum = left_sum + weights * dx0, top_sum + weights * dy0
                right_sum, bottom_sum = right_sum - weights * dx1, bottom_sum - weights * dy1
                weight_sum = weight_sum + weights
                start += _LANE_COUNT
        sums[0, i], sums[1, i] = simd.reduce_sum(left_sum), simd.reduce_sum(top_sum)
        sums[2, i], sums[3, i] = simd.reduce_sum(right_sum), simd.reduce_sum(bottom_sum)
        sums[4, i] = simd.reduce_sum(weight_sum)
