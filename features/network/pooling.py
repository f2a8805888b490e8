"""RoI pooling of the backbone's patch embeddings: one feature vector per box.

Embeddings are standardized and projected onto their principal axes. Each component is divided by the fourth
root of its variance, which is partial whitening. A box's feature vector then holds

    the mean of the first 96 components in each of 6 × 6 cells, whose outer ring is context around the box,
    the mean of all components over the centre of the box,
    each cell's cosine similarity to that mean, which locates the object's boundary, and
    the size and aspect ratio of the box.

Means are interpolated bilinearly from an integral image, so a box may be smaller than a patch. Outside the
image, all components are zero.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ...runtime.arrays import Float32Array, Float64Array
from ...runtime.cache.store import CacheEntry, compute_digest
from ...runtime.jit.kernels import inlined, kernel
from ...runtime.jit.simd import SimdVector, load, reduce_sum, store
from ..image_context import ImageContext
from .backbone import EMBEDDING_DIM, SHA256
from .patches import PatchMap, compute_patch_map

# A cache version only: increment it when patch embeddings or pooled features change. Model files store each
# stage's `version` (detector/stages) instead. A change that alters a saved model's features also needs a new
# version of every stage that uses them, and a migration.
NETWORK_CACHE_VERSION = 1

CELL_EDGES = np.array([-0.35, 0, 0.15, 0.5, 0.85, 1, 1.35])  # as fractions of the box's side
CENTRE_EDGES = np.array([0.1, 0.9])
GRID_SIZE = len(CELL_EDGES) - 1
CELL_COMPONENT_COUNT = 96
CENTRE_OFFSET = GRID_SIZE * GRID_SIZE * CELL_COMPONENT_COUNT
_COSINE_OFFSET = CENTRE_OFFSET + EMBEDDING_DIM
_GEOMETRY_OFFSET = _COSINE_OFFSET + GRID_SIZE * GRID_SIZE
FEATURE_DIM = _GEOMETRY_OFFSET + 4
# The cell means are most of the dimensions, so the other features are scaled up to balance them.
CENTRE_GAIN, _COSINE_GAIN, _GEOMETRY_GAIN = 2.0, 9.0, 3.0
_REFERENCE_BOX_SIZE = 6  # in patches
_LANE_COUNT = 32


class IntegralMap(NamedTuple):
    """The integral image of the principal components.

    Parameters
    ----------
    integral_image : ndarray of shape (rows + 1, columns + 1, 384), float32
    patches_per_pixel : ndarray of shape (2,), float64
        The scale from image to patch coordinates, along x and y.
    """

    integral_image: Float32Array
    patches_per_pixel: Float64Array


def get_patch_map(image_context: ImageContext, patch_size: float) -> PatchMap:
    """Return the image's patch embeddings. They do not depend on training, so all models share the cache."""

    def compute_cache_entries(context: ImageContext) -> dict[str, CacheEntry]:
        codes, scales, offsets = compute_patch_map(context.get_pixels(), patch_size, context.jobs)
        return {"patches": {"codes": codes, "steps": scales, "centres": offsets}}

    cache_key = compute_digest((NETWORK_CACHE_VERSION, SHA256, patch_size))
    entry = image_context.get_or_compute("patches", cache_key, compute_cache_entries)
    return PatchMap(codes=entry["codes"], scales=entry["steps"], offsets=entry["centres"])


@dataclass(frozen=True, eq=False)
class PatchExtractor:
    """Extracts RoI-pooled backbone features. It implements `Extractor`; create one with `fit`.

    Parameters
    ----------
    patch_size : float
        Approximate side of a patch, in image pixels.
    mean : ndarray of shape (384,), float32
    axes : ndarray of shape (384, 384), float32
        A patch's components are `(embedding − mean) @ axes`.
    """

    patch_size: float
    mean: Float32Array
    axes: Float32Array

    @classmethod
    def fit(cls, patch_size: float, samples: Sequence[Float32Array]) -> Self:
        """Fit the partially whitened PCA.

        Parameters
        ----------
        patch_size : float
            Approximate side of a patch, in image pixels.
        samples : sequence of ndarray of shape (N, 384), float32
            Patch embeddings.

        Returns
        -------
        PatchExtractor
        """
        embeddings = np.vstack(samples)
        mean, std = embeddings.mean(axis=0), embeddings.std(axis=0) + 1e-3
        z_scores = (embeddings - mean) / std
        variances, axes = np.linalg.eigh((z_scores.T @ z_scores).astype(np.float64) / len(embeddings))
        whitening_scales = (np.maximum(variances[::-1], 0) + 1e-2) ** -0.25
        whitening_scales /= np.sqrt(np.mean(whitening_scales[:CELL_COMPONENT_COUNT] ** -2))
        return cls(patch_size, mean, (axes[:, ::-1] * whitening_scales / std[:, None]).astype(np.float32))

    @cached_property
    def digest(self) -> str:
        return compute_digest((NETWORK_CACHE_VERSION, SHA256, self))

    def compute_components(self, image_context: ImageContext) -> Float32Array:
        """Return the (rows, columns, 384) principal components of the image's patches."""
        embeddings = get_patch_map(image_context, self.patch_size).dequantize_embeddings()
        components = (embeddings - self.mean).reshape(-1, EMBEDDING_DIM) @ self.axes
        return np.asarray(components.reshape(embeddings.shape))

    def compute_feature_maps(self, image_context: ImageContext) -> IntegralMap:
        """Return the memoized integral image of the components."""
        return image_context.memoize(self.digest, self._compute_integral_map)

    def extract_features(self, feature_maps: IntegralMap, boxes: Float64Array) -> Float32Array:
        """Pool the feature vector of each box.

        Parameters
        ----------
        feature_maps : IntegralMap
            The result of `compute_feature_maps`.
        boxes : ndarray of shape (N, 4), float64
            `x0, y0, x1, y1` in the image's pixels.

        Returns
        -------
        ndarray of shape (N, FEATURE_DIM), float32
        """
        origins = boxes[:, :2] * feature_maps.patches_per_pixel
        sizes = np.maximum(boxes[:, 2:] - boxes[:, :2], 1) * feature_maps.patches_per_pixel
        features = np.empty((len(boxes), FEATURE_DIM), np.float32)
        _pool_boxes(feature_maps.integral_image, origins, sizes, features)
        aspect_ratios, inverse_min_sides = sizes[:, 0] / sizes[:, 1], 1 / sizes.min(axis=1).clip(0.5)
        geometry = np.column_stack(
            [np.log(sizes / _REFERENCE_BOX_SIZE), np.log(aspect_ratios), inverse_min_sides]
        )
        features[:, _GEOMETRY_OFFSET:] = _GEOMETRY_GAIN * geometry
        return features

    def _compute_integral_map(self, image_context: ImageContext) -> IntegralMap:
        components = self.compute_components(image_context)
        row_count, column_count = components.shape[:2]
        integral_image = np.zeros((row_count + 1, column_count + 1, EMBEDDING_DIM), np.float32)
        _compute_integral_image(components, integral_image)
        height, width = image_context.shape
        return IntegralMap(integral_image, np.array([column_count / width, row_count / height]))


def drop_components(dropout_rate: float, rng: np.random.Generator, features: Float32Array) -> None:
    """Apply channel dropout in place. A box's cells share one mask, because neighbours are correlated."""
    keep_mask = rng.random((len(features), 1, CELL_COMPONENT_COUNT)) >= dropout_rate
    # Splitting an axis always returns a view.
    cell_means = features[:, :CENTRE_OFFSET].reshape(len(features), -1, CELL_COMPONENT_COUNT)
    cell_means *= keep_mask / np.float32(1 - dropout_rate)


def flip_features(features: Float32Array) -> None:
    """Flip the cells of `features` horizontally in place, which approximates flipping the image."""
    for block in features[:, :CENTRE_OFFSET], features[:, _COSINE_OFFSET:_GEOMETRY_OFFSET]:
        block[:] = block.reshape(len(features), GRID_SIZE, GRID_SIZE, -1)[:, :, ::-1].reshape(block.shape)


@kernel
def _compute_integral_image(components: Float32Array, out: Float32Array) -> None:
    row_count, column_count, _ = components.shape
    row_stride = (column_count + 1) * EMBEDDING_DIM
    for y in range(row_count):
        for x in range(column_count):
            for channel in range(0, EMBEDDING_DIM, _LANE_COUNT):
                offset = y * row_stride + x * EMBEDDING_DIM + channel
                prefix_sums = (
                    load(out, offset + EMBEDDING_DIM, _LANE_COUNT)
                    + load(out, offset + row_stride, _LANE_COUNT)
                    - load(out, offset, _LANE_COUNT)
                )
                patch_components = load(
                    components, (y * column_count + x) * EMBEDDING_DIM + channel, _LANE_COUNT
                )
                store(out, offset + row_stride + EMBEDDING_DIM, prefix_sums + patch_components)


@inlined
def _interpolate_integral(integral_image: Float32Array, x: float, y: float, channel: int) -> SimdVector:
    """Sample `_LANE_COUNT` channels of `integral_image` bilinearly at (x, y), clamped to the image."""
    row_count, column_count = integral_image.shape[0] - 1, integral_image.shape[1] - 1
    x, y = min(max(x, 0.0), column_count), min(max(y, 0.0), row_count)
    left, top = min(int(x), column_count - 1), min(int(y), row_count - 1)
    offset = (top * (column_count + 1) + left) * EMBEDDING_DIM + channel
    row_stride = (column_count + 1) * EMBEDDING_DIM
    top_sums, bottom_sums = (
        load(integral_image, offset, _LANE_COUNT),
        load(integral_image, offset + row_stride, _LANE_COUNT),
    )
    top_sums = top_sums + (load(integral_image, offset + EMBEDDING_DIM, _LANE_COUNT) - top_sums) * (x - left)
    bottom_sums = bottom_sums + (
        load(integral_image, offset + row_stride + EMBEDDING_DIM, _LANE_COUNT) - bottom_sums
    ) * (x - left)
    return top_sums + (bottom_sums - top_sums) * (y - top)


@kernel
def _pool_boxes(
    integral_image: Float32Array, origins: Float64Array, sizes: Float64Array, out: Float32Array
) -> None:
    """Write the cell means, centre means and cosine similarities of each box to its row of `out`."""
    corner_sums = np.empty((GRID_SIZE + 1, GRID_SIZE + 1, CELL_COMPONENT_COUNT), np.float32)
    row_stride = (GRID_SIZE + 1) * CELL_COMPONENT_COUNT
    for box_index in range(len(out)):
        x, y = origins[box_index, 0], origins[box_index, 1]
        width, height, features = sizes[box_index, 0], sizes[box_index, 1], out[box_index]
        x0, x1 = x + CENTRE_EDGES[0] * width, x + CENTRE_EDGES[1] * width
        y0, y1 = y + CENTRE_EDGES[0] * height, y + CENTRE_EDGES[1] * height
        for channel in range(0, EMBEDDING_DIM, _LANE_COUNT):
            right_sums = _interpolate_integral(integral_image, x1, y1, channel)
            right_sums = right_sums - _interpolate_integral(integral_image, x1, y0, channel)
            left_sums = _interpolate_integral(integral_image, x0, y1, channel)
            left_sums = left_sums - _interpolate_integral(integral_image, x0, y0, channel)
            store(
                features,
                CENTRE_OFFSET + channel,
                (right_sums - left_sums) * (CENTRE_GAIN / ((x1 - x0) * (y1 - y0))),
            )
        for i in range(GRID_SIZE + 1):
            for j in range(GRID_SIZE + 1):
                for channel in range(0, CELL_COMPONENT_COUNT, _LANE_COUNT):
                    corner_sum = _interpolate_integral(
                        integral_image, x + CELL_EDGES[j] * width, y + CELL_EDGES[i] * height, channel
                    )
                    store(corner_sums, i * row_stride + j * CELL_COMPONENT_COUNT + channel, corner_sum)
        for cell_index in range(GRID_SIZE * GRID_SIZE):
            i, j = divmod(cell_index, GRID_SIZE)
            inverse_area = 1 / (
                (CELL_EDGES[j + 1] - CELL_EDGES[j]) * width * (CELL_EDGES[i + 1] - CELL_EDGES[i]) * height
            )
            dot_product = cell_squared_norm = centre_squared_norm = 1e-6
            for channel in range(0, CELL_COMPONENT_COUNT, _LANE_COUNT):
                offset = i * row_stride + j * CELL_COMPONENT_COUNT + channel
                bottom_right = load(corner_sums, offset + row_stride + CELL_COMPONENT_COUNT, _LANE_COUNT)
                top_right = load(corner_sums, offset + CELL_COMPONENT_COUNT, _LANE_COUNT)
                bottom_left = load(corner_sums, offset + row_stride, _LANE_COUNT)
                top_left = load(corner_sums, offset, _LANE_COUNT)
                cell_mean = ((bottom_right - top_right) - (bottom_left - top_left)) * inverse_area
                store(features, cell_index * CELL_COMPONENT_COUNT + channel, cell_mean)
                centre_mean = load(features, CENTRE_OFFSET + channel, _LANE_COUNT)
                dot_product += reduce_sum(cell_mean * centre_mean)
                cell_squared_norm += reduce_sum(cell_mean * cell_mean)
                centre_squared_norm += reduce_sum(centre_mean * centre_mean)
            features[_COSINE_OFFSET + cell_index] = (
                _COSINE_GAIN * dot_product / np.sqrt((cell_squared_norm + 1) * centre_squared_norm)
            )
