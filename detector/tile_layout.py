"""Where an image's tiles lie, and the scale statistics that indicate whether it needs them."""

from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np

from ..runtime.arrays import Float64Array, Int64Array, UInt8Array
from .resizing import View, WorkingSize

_OCTAVE_COUNT = 4
_NOISE_FLOOR = 0.1  # grey levels, added to each octave's contrast


@dataclass(frozen=True)
class TileLayout:
    """A model's tile geometry, in image pixels.

    Attributes
    ----------
    shape, overlap : (rows, columns)
        The shape of a training image, and the minimum overlap of adjacent tiles.
    max_untiled_side : int or None
        An image with a longer side may be a large-area image. None disables automatic tiling.
    is_trained_on_tiles : bool
        If so, every such image is tiled.
    spectrum_mean, spectrum_std : tuple of float
        The statistics of `compute_spectrum` over the training images.
    """

    shape: tuple[int, int]
    overlap: tuple[int, int]
    max_untiled_side: int | None = None
    is_trained_on_tiles: bool = False
    spectrum_mean: tuple[float, ...] = ()
    spectrum_std: tuple[float, ...] = ()

    def applies_to(self, image_shape: tuple[int, ...]) -> bool:
        """Return whether an image is large enough for automatic tiling."""
        return self.max_untiled_side is not None and max(image_shape[:2]) > self.max_untiled_side

    def compute_tiles(self, image_shape: tuple[int, ...]) -> Int64Array:
        """Return the boxes `(N, 4)` of an image's tiles in row-major order, evenly spaced edge to edge."""
        axis_spans = []
        for image_length, max_tile_length, overlap in zip(
            image_shape[:2], self.shape, self.overlap, strict=True
        ):
            tile_length = min(max_tile_length, image_length)
            tile_count = 1 + -(-(image_length - tile_length) // max(1, tile_length - overlap))
            tile_starts = np.linspace(0, image_length - tile_length, tile_count).round()
            axis_spans.append([(start, start + tile_length) for start in tile_starts])
        return np.array([(x0, y0, x1, y1) for (y0, y1), (x0, x1) in product(*axis_spans)], np.int64)

    def create_view(self, image: UInt8Array, tile: Int64Array, working_size: WorkingSize) -> View:
        """Return the view of `tile` at the scale of a training image."""
        return View(image, tile, working_size.compute_scale(self.shape))

    def compute_spectrum_distance(self, view: View) -> float:
        """Return the RMS z-score of a view's spectrum under the training images' statistics."""
        z_scores = (compute_spectrum(view.resized_pixels) - self.spectrum_mean) / self.spectrum_std
        return float(np.sqrt(np.mean(z_scores**2)))


def compute_spectrum(image: UInt8Array) -> Float64Array:
    """Return the log contrast of the finest Laplacian octave, then its differences to each coarser octave.

    It indicates the scale of a scene: upscaling empties the fine octaves, and downscaling fills them.
    """
    level, contrasts = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32), []
    for _ in range(_OCTAVE_COUNT):
        coarser_level = np.asarray(cv2.pyrDown(level), np.float32)
        laplacian = level - cv2.pyrUp(coarser_level, dstsize=level.shape[::-1])
        contrasts.append(np.abs(laplacian).mean() + _NOISE_FLOOR)
        level = coarser_level
    return np.asarray(np.diff(np.log(contrasts), prepend=0), np.float64)
