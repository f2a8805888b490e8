"""The frames that a model trains on: full images, or tiles if the objects are too small for those."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from ...datasets import Sample
from ...detector.tile_layout import TileLayout, compute_spectrum
from ...imaging.boxes import clip_boxes, compute_box_areas
from ...runtime.arrays import Float64Array, Int64Array, IntArray, UInt8Array
from ...runtime.parallel.workers import Workers
from .training_set import TrainingSet

_MIN_VISIBLE_FRACTION = 0.8  # an object that a tile truncates to less is neither a positive nor a negative
_MAX_SPECTRUM_IMAGES = 60
_MIN_SPECTRUM_STD = 0.1


class Frames(NamedTuple):
    """The `samples` to train on, each one's source image index, and its `(x, y)` origin in that image."""

    samples: Sequence[Sample]
    source_indices: IntArray
    origins: IntArray


@dataclass(frozen=True, eq=False)
class _TileSample(Sample):
    """The box `tile` of the image `source`."""

    source: Sample = field(kw_only=True)
    tile: Int64Array = field(kw_only=True)

    def read(self, min_side: int | None = None) -> UInt8Array:
        x0, y0, x1, y1 = self.tile
        return _read_source(self.source)[y0:y1, x0:x1].copy()

    def compute_digest(self) -> str:
        return f"{_compute_source_digest(self.source)}-{self.tile.tolist()}"


# Tiles are visited in order, so each image is decoded and hashed once per pass.
@lru_cache(maxsize=2)
def _read_source(sample: Sample) -> UInt8Array:
    return sample.read()


@lru_cache(maxsize=2)
def _compute_source_digest(sample: Sample) -> str:
    return sample.compute_digest()


def cut_frames(samples: Sequence[Sample], layout: TileLayout) -> Frames:
    """Return `samples` unchanged, or their tiles if `layout.is_trained_on_tiles`. No image is read."""
    if not layout.is_trained_on_tiles:
        return Frames(samples, np.arange(len(samples)), np.zeros((len(samples), 2), int))
    tiles_by_image = [layout.compute_tiles(sample.shape) for sample in samples]
    return Frames(
        [
            _crop_sample(sample, tile)
            for sample, tiles in zip(samples, tiles_by_image, strict=True)
            for tile in tiles
        ],
        np.repeat(np.arange(len(samples)), [len(tiles) for tiles in tiles_by_image]),
        np.vstack(tiles_by_image)[:, :2],
    )


def fit_spectrum(layout: TileLayout, training_set: TrainingSet, workers: Workers) -> TileLayout:
    """Return `layout` with the training images' spectrum statistics. No later step reads their pixels."""
    image_indices = range(0, len(training_set), -(-len(training_set) // _MAX_SPECTRUM_IMAGES))
    spectra = np.array(
        list(workers.map(partial(_compute_image_spectrum, training_set), image_indices, "measuring spectra"))
    )
    _read_source.cache_clear()
    mean, std = spectra.mean(axis=0), np.hypot(spectra.std(axis=0), _MIN_SPECTRUM_STD)
    return replace(
        layout, spectrum_mean=tuple(mean.round(4).tolist()), spectrum_std=tuple(std.round(4).tolist())
    )


def _compute_image_spectrum(training_set: TrainingSet, image_index: int) -> Float64Array:
    return compute_spectrum(training_set.get_image_context(image_index).get_pixels())


def _crop_sample(sample: Sample, tile: Int64Array) -> _TileSample:
    tile_shape = int(tile[3] - tile[1]), int(tile[2] - tile[0])
    boxes = clip_boxes(sample.boxes - np.tile(tile[:2], 2), tile_shape)
    visible_fractions = compute_box_areas(boxes) / np.maximum(compute_box_areas(sample.boxes), 1e-9)
    # An object larger than half a tile may be truncated in every tile, and must still be a positive.
    is_small = (boxes[:, 2:] - boxes[:, :2]).max(axis=1) < max(tile_shape) / 2
    is_difficult = sample.difficult | ((visible_fractions < _MIN_VISIBLE_FRACTION) & is_small)
    is_visible = visible_fractions > 0
    return _TileSample(
        sample.id,
        sample.path,
        boxes[is_visible],
        sample.labels[is_visible],
        is_difficult[is_visible],
        tile_shape,
        source=sample,
        tile=tile,
    )
