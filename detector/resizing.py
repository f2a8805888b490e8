"""Resizing an image, or a region of it, to the working size, and mapping boxes between the two."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ..imaging.boxes import clip_boxes, rescale_boxes
from ..imaging.io.images import resize_image
from ..runtime.arrays import Array, Float64Array, Int64Array, UInt8Array


@dataclass(frozen=True)
class WorkingSize:
    """Images are resized to a longer side of `side` pixels, but upscaled by at most `zoom`."""

    side: int
    zoom: float

    def compute_scale(self, shape: tuple[int, ...]) -> float:
        return min(self.zoom, self.side / max(shape[:2]))

    def compute_shape(self, shape: tuple[int, ...]) -> tuple[int, int]:
        return _scale_shape(shape, self.compute_scale(shape))

    def resize(self, image: UInt8Array) -> UInt8Array:
        return resize_image(image, self.compute_shape(image.shape))


@dataclass(frozen=True, eq=False)
class View:
    """The `region` `(x0, y0, x1, y1)` of `image`, at `scale` working pixels per image pixel."""

    image: UInt8Array
    region: Int64Array
    scale: float

    @classmethod
    def from_full_image(cls, image: UInt8Array, working_size: WorkingSize) -> Self:
        region = np.array([0, 0, image.shape[1], image.shape[0]])
        return cls(image, region, working_size.compute_scale(image.shape))

    @property
    def slices(self) -> tuple[slice, slice]:
        """The region's rows and columns."""
        x0, y0, x1, y1 = self.region
        return slice(y0, y1), slice(x0, x1)

    @property
    def region_shape(self) -> tuple[int, ...]:
        return self.image[self.slices].shape

    @property
    def working_shape(self) -> tuple[int, int]:
        return _scale_shape(self.region_shape, self.scale)

    @cached_property
    def resized_pixels(self) -> UInt8Array:
        return resize_image(np.ascontiguousarray(self.image[self.slices]), self.working_shape)

    def map_to_image_coordinates(self, boxes: Array) -> Float64Array:
        region_boxes = clip_boxes(
            rescale_boxes(boxes, self.working_shape, self.region_shape), self.region_shape
        )
        return np.asarray(region_boxes + np.tile(self.region[:2], 2))

    def map_to_working_coordinates(self, boxes: Array) -> Float64Array:
        return rescale_boxes(boxes - np.tile(self.region[:2], 2), self.region_shape, self.working_shape)


def _scale_shape(shape: tuple[int, ...], scale: float) -> tuple[int, int]:
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))
