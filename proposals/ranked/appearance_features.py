"""Appearance features of a box: colour, edges and objectness, inside it and along its sides.

Every feature derives from means over rectangles, read from one integral image whose 32 channels are processed
as two SIMD vectors. Each side of a box has four parallel strips, two outside the box and two inside.
"""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from ...imaging.colour import convert_colour
from ...imaging.io.images import limit_shape, resize_image
from ...runtime.arrays import Float32Array, Int32Array, Int64Array, UInt8Array, UInt32Array
from ...runtime.jit import simd
from ...runtime.jit.aligned import aligned_empty
from ...runtime.jit.kernels import inlined, kernel
from ..histograms import compute_gradient
from ..pool import RegionPool
from ..rescaling import compute_resampling_indices, rescale_integer_boxes
from ..segmentation import Index, smooth_planes

MAP_COUNT = 8  # feature maps per side orientation
_UNIQUE_MAP_COUNT = MAP_COUNT + 4  # the last four maps are the same for both orientations
_STRIP_COUNT = 4
_COLOUR_COUNT = 16
_LANE_COUNT = 16  # one vector holds the maps of both orientations, or all colours
_COLOUR_OFFSET = 2 * MAP_COUNT
_CHANNEL_COUNT = _COLOUR_OFFSET + _COLOUR_COUNT
_MAX_SIDE = 1024
# Distances from a side to the ends of its near and far strips, as fractions of the box's width or height.
_NEAR_STRIP_FRACTION, _FAR_STRIP_FRACTION = 0.08, 0.25


class AppearanceFeatures(NamedTuple):
    """The appearance features of N boxes.

    Attributes
    ----------
    map_means : (12, N) float32 array
        Mean of each feature map over the box.
    strip_contrasts : (4 × MAP_COUNT, 4, N) float32 array
        For each side, each strip's map means minus the box's, outermost strip first.
    colour_similarities : (6, 4, N) float32 array
        For each side, colour histogram intersections: of each strip with the box, of the two far strips, and
        of the two near strips.
    """

    map_means: Float32Array
    strip_contrasts: Float32Array
    colour_similarities: Float32Array


@dataclass(frozen=True, eq=False)
class IntegralImage:
    """The integral image of an image's feature maps, at half resolution.

    Attributes
    ----------
    sums : (rows + 1, columns + 1, 32) int32 array
        The channels are 8 maps for vertical sides, 8 maps for horizontal sides, and 16 colour counts.
    image_shape : tuple of int
        Shape of the image at full resolution.
    """

    sums: Int32Array
    image_shape: tuple[int, ...]

    @classmethod
    def from_image(cls, image: UInt8Array, pool: RegionPool, region_scores: Float32Array) -> IntegralImage:
        """Compute and integrate the feature maps of an image.

        Parameters
        ----------
        image : (height, width, 3) uint8 array
            RGB.
        pool : RegionPool
        region_scores : (nodes,) float32 array
            The region scorer's output for `pool`, which gives the objectness maps.

        Returns
        -------
        IntegralImage
        """
        map_shape = limit_shape(image.shape, min(_MAX_SIDE, (max(image.shape[:2]) + 1) // 2))
        lab = smooth_planes(convert_colour(resize_image(image, map_shape), "lab"))
        gradients = np.abs([compute_gradient(plane) for plane in lab]).sum(axis=0)
        dx, dy = (_normalize_to_uint8(gradient.reshape(map_shape)) for gradient in gradients)
        x0, y0, x1, y1 = pool.boxes.T
        size_weighted_scores = region_scores * np.sqrt((x1 - x0) * (y1 - y0))
        score_maps = _compute_score_maps(
            pool, np.array([size_weighted_scores, region_scores], np.float32), map_shape
        )
        (weighted_objectness, weighted_dx, weighted_dy), (objectness, objectness_dx, objectness_dy) = (
            map(_normalize_to_uint8, planes) for planes in score_maps
        )
        chroma = _normalize_to_uint8(np.abs(lab[1:] - 128).sum(axis=0))
        isotropic_maps = [weighted_objectness, objectness, lab[0].astype(np.uint8), chroma]
        vertical_side_maps = [dx, dy, weighted_dx, objectness_dx, *isotropic_maps]
        horizontal_side_maps = [dy, dx, weighted_dy, objectness_dy, *isotropic_maps]
        feature_maps = np.asarray(cv2.merge(vertical_side_maps + horizontal_side_maps), np.uint8)
        sums = aligned_empty((map_shape[0] + 1, map_shape[1] + 1, _CHANNEL_COUNT), np.int32)
        sums[0] = sums[:, 0] = 0
        _integrate_channels(feature_maps, _quantize_lab(lab), np.eye(_COLOUR_COUNT, dtype=np.int32), sums)
        return cls(sums, image.shape)

    def extract_features(self, boxes: Int32Array) -> AppearanceFeatures:
        """Extract the appearance features of boxes.

        Parameters
        ----------
        boxes : (N, 4) int32 array
            In full-resolution coordinates.

        Returns
        -------
        AppearanceFeatures
        """
        map_shape = self.sums.shape[0] - 1, self.sums.shape[1] - 1
        features = AppearanceFeatures(
            np.empty((_UNIQUE_MAP_COUNT, len(boxes)), np.float32),
            np.empty((_STRIP_COUNT * MAP_COUNT, 4, len(boxes)), np.float32),
            np.empty((_STRIP_COUNT + 2, 4, len(boxes)), np.float32),
        )
        map_buffer, histograms = aligned_empty((2, _STRIP_COUNT, _LANE_COUNT), np.float32)
        scaled_boxes = rescale_integer_boxes(boxes, self.image_shape, map_shape)
        _extract_box_features(self.sums, scaled_boxes, map_buffer, histograms, features)
        return features


def _normalize_to_uint8(feature_map: Float32Array) -> UInt8Array:
    """Map non-negative values to uint8 by x / (x + mean), which maps their mean to mid-range."""
    return np.asarray(255 * feature_map / (feature_map + (feature_map.mean() + 1e-12))).astype(np.uint8)


def _quantize_lab(lab: Float32Array) -> UInt8Array:
    """Quantize each pixel to one of 16 colours, with thresholds relative to the image's channel means."""
    centred_lightness = lab[0] - lab[0].mean()
    bit_planes = [
        centred_lightness > 0,
        np.abs(centred_lightness) > 0.7 * centred_lightness.std(),
        *(plane > plane.mean() for plane in lab[1:]),
    ]
    return np.asarray(sum(plane.view(np.uint8) * np.uint8(1 << bit) for bit, plane in enumerate(bit_planes)))


def _compute_score_maps(pool: RegionPool, scores: Float32Array, shape: tuple[int, int]) -> Float32Array:
    """Compute `(K, 3, *shape)` maps from `(K, nodes)` scores.

    Each hierarchy gives a pixel the summed score of the nodes that contain it. The three maps are that value,
    its |dx| and its |dy|, each summed over the hierarchies.
    """
    score_maps = np.zeros((len(scores), 3, *shape), np.float32)
    row_buffers = np.empty((2, shape[1]), np.float32)
    resampling_indices = {
        label_shape: compute_resampling_indices(label_shape, shape)
        for label_shape in {hierarchy.labels.shape for hierarchy in pool.hierarchies}
    }
    start = 0
    for hierarchy in pool.hierarchies:
        rows, columns = resampling_indices[hierarchy.labels.shape]
        hierarchy_scores = scores[:, start : start + len(hierarchy)].copy()
        for node_scores, maps in zip(hierarchy_scores, score_maps, strict=True):
            _accumulate_score_maps(
                hierarchy.labels, hierarchy.parents, node_scores, rows, columns, row_buffers, maps
            )
        start += len(hierarchy)
    return score_maps


@kernel
def _accumulate_score_maps(
    labels: UInt32Array,
    parents: Int64Array,
    scores: Float32Array,
    rows: UInt32Array,
    columns: UInt32Array,
    row_buffers: Float32Array,
    maps: Float32Array,
) -> None:
    for node in range(len(scores) - 2, -1, -1):
        scores[node] += scores[parents[node]]
    for y in range(len(rows)):
        current_row, previous_row = y & 1, max(0, y - 1) & 1
        for x in range(len(columns)):
            row_buffers[current_row, x] = scores[labels[rows[y], columns[x]]]
        for x in range(len(columns)):
            maps[0, y, x] += row_buffers[current_row, x]
            maps[2, y, x] += abs(row_buffers[current_row, x] - row_buffers[previous_row, x])
        for x in range(len(columns) - 1):
            maps[1, y, x + 1] += abs(row_buffers[current_row, x + 1] - row_buffers[current_row, x])


@kernel
def _integrate_channels(
    feature_maps: UInt8Array, colour_indices: UInt8Array, one_hot: Int32Array, sums: Int32Array
) -> None:
    height, width = colour_indices.shape
    stride = (width + 1) * _CHANNEL_COUNT
    for y in range(height):
        map_sums, colour_counts = simd.splat(np.int32(0), _LANE_COUNT), simd.splat(np.int32(0), _LANE_COUNT)
        for x in range(width):
            map_values = simd.load(feature_maps, (y * width + x) * 2 * MAP_COUNT, _LANE_COUNT)
            map_sums = map_sums + simd.convert(map_values, np.int32)
            colour_vector = simd.load(one_hot, colour_indices[y, x] * _COLOUR_COUNT, _LANE_COUNT)
            colour_counts = colour_counts + colour_vector
            offset = y * stride + (x + 1) * _CHANNEL_COUNT  # in the previous row
            simd.store(sums, offset + stride, simd.load(sums, offset, _LANE_COUNT) + map_sums)
            offset += _COLOUR_OFFSET
            simd.store(sums, offset + stride, simd.load(sums, offset, _LANE_COUNT) + colour_counts)


@inlined
def _compute_means(
    sums: Int32Array, x0: Index, y0: Index, x1: Index, y1: Index, first_channel: int
) -> simd.SimdVector:
    """Compute the means of 16 channels over a rectangle."""
    top = y0 * sums.shape[1] * _CHANNEL_COUNT + first_channel
    bottom = y1 * sums.shape[1] * _CHANNEL_COUNT + first_channel
    left, right = x0 * _CHANNEL_COUNT, x1 * _CHANNEL_COUNT
    bottom_sums = simd.load(sums, bottom + right, _LANE_COUNT) - simd.load(sums, bottom + left, _LANE_COUNT)
    top_sums = simd.load(sums, top + right, _LANE_COUNT) - simd.load(sums, top + left, _LANE_COUNT)
    return simd.convert(bottom_sums - top_sums, np.float32) * np.float32(1 / max((x1 - x0) * (y1 - y0), 1))


@inlined
def _compute_strip_offset(boundary_index: int, extent: int) -> int:
    """Compute the inward offset from a side to strip boundary 0 to 4. Boundary 2 is the side itself."""
    near_distance = max(1, int(_NEAR_STRIP_FRACTION * extent + 0.5))
    far_distance = max(near_distance + 1, int(_FAR_STRIP_FRACTION * extent + 0.5))
    distance = 0 if boundary_index == 2 else near_distance if boundary_index & 1 else far_distance
    return distance if boundary_index > 2 else -distance


@inlined
def _compute_strip_range(
    boxes: Int32Array, box_index: int, side: int, strip_index: int, max_coordinate: int
) -> tuple[int, int]:
    """Compute a strip's start and stop perpendicular to its side, clipped to 0 to `max_coordinate`."""
    axis, inward_sign = side & 1, 1 - (side & 2)
    coordinate, extent = boxes[box_index, side], boxes[box_index, axis + 2] - boxes[box_index, axis]
    outer_bound = coordinate + inward_sign * _compute_strip_offset(strip_index, extent)
    inner_bound = coordinate + inward_sign * _compute_strip_offset(strip_index + 1, extent)
    outer_bound = min(max(outer_bound, 0), max_coordinate)
    inner_bound = min(max(inner_bound, 0), max_coordinate)
    return min(outer_bound, inner_bound), max(outer_bound, inner_bound)


@inlined
def _intersect_histograms(histograms: Float32Array, row: int, other_histogram: simd.SimdVector) -> np.float32:
    histogram = simd.load(histograms, row * _COLOUR_COUNT, _LANE_COUNT)
    return np.float32(simd.reduce_sum(simd.minimum(histogram, other_histogram)))


@kernel
def _extract_box_features(
    sums: Int32Array,
    boxes: Int32Array,
    map_buffer: Float32Array,
    histograms: Float32Array,
    features: AppearanceFeatures,
) -> None:
    """Fill `features`. `map_buffer` and `histograms` are scratch space, one row per strip of a side."""
    height, width = sums.shape[0] - 1, sums.shape[1] - 1
    map_means, strip_contrasts, similarities = features
    for i in range(len(boxes)):
        x0, y0 = np.int64(boxes[i, 0]), np.int64(boxes[i, 1])
        x1, y1 = np.int64(boxes[i, 2]), np.int64(boxes[i, 3])
        box_means = _compute_means(sums, x0, y0, x1, y1, 0)
        box_histogram = _compute_means(sums, x0, y0, x1, y1, _COLOUR_OFFSET)
        simd.store(map_buffer, 0, box_means)
        for channel in range(_UNIQUE_MAP_COUNT):
            map_means[channel, i] = map_buffer[0, channel]
        for side in range(4):
            is_horizontal = side & 1
            max_coordinate = height if is_horizontal else width
            for strip_index in range(_STRIP_COUNT):
                start, stop = _compute_strip_range(boxes, i, side, strip_index, max_coordinate)
                left, top, right, bottom = (x0, start, x1, stop) if is_horizontal else (start, y0, stop, y1)
                strip_means = _compute_means(sums, left, top, right, bottom, 0)
                simd.store(map_buffer, strip_index * _LANE_COUNT, strip_means - box_means)
                strip_histogram = _compute_means(sums, left, top, right, bottom, _COLOUR_OFFSET)
                simd.store(histograms, strip_index * _LANE_COUNT, strip_histogram)
            for strip_index in range(_STRIP_COUNT):
                for map_index in range(MAP_COUNT):
                    contrast = map_buffer[strip_index, is_horizontal * MAP_COUNT + map_index]
                    strip_contrasts[strip_index * MAP_COUNT + map_index, side, i] = contrast
                similarity = _intersect_histograms(histograms, strip_index, box_histogram)
                similarities[strip_index, side, i] = similarity
            for outer_index in range(2):
                inner_index = _STRIP_COUNT - 1 - outer_index
                inner_histogram = simd.load(histograms, inner_index * _LANE_COUNT, _LANE_COUNT)
                similarity = _intersect_histograms(histograms, outer_index, inner_histogram)
                similarities[_STRIP_COUNT + outer_index, side, i] = similarity
