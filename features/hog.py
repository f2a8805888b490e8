"""HOG features (Dalal and Triggs, 2005) of a box and its context, warped to a square window.

Visual words describe a box's content. HOG describes the layout of its edges, and so how well it is localized.
Each of 7 × 7 cells holds

    8 signed and 4 unsigned orientation bins, normalized by the local gradient energy,
    its opponent colour, relative to the mean colour of the box, and
    the norm of that difference, or an indicator value if the cell is outside the image.

The log size and the mean colour of the box follow the cells.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from ..imaging.boxes import compute_box_extents
from ..runtime.arrays import BoolArray, Float32Array, Float64Array, UInt8Array
from ..runtime.cache.store import compute_digest
from .image_context import ImageContext
from .sift.planes import BIN_COUNT, CHANNEL_WEIGHTS, HistogramPlanes, Sampling

# A cache version only: increment it when the features change. Model files store the HOG stage's `version`
# (detector/stages) instead. A change that alters a saved model's features also needs a new stage version,
# and a migration.
HOG_CACHE_VERSION = 1

_GRID_SIZE = 7  # cells per side
_CELL_SIZE = 4  # pixels per side
_CELLS_PER_BOX_SIDE = 5
_WINDOW_SIZE = (_GRID_SIZE + 2) * _CELL_SIZE  # cell i is centred on pixel `(i + 1) × _CELL_SIZE`
_WINDOW_CENTRE = (_GRID_SIZE + 1) * _CELL_SIZE // 2
_RGB_TO_OPPONENT = np.array(
    [CHANNEL_WEIGHTS[name] for name in ("intensity", "red-green", "yellow-blue")], np.float32
)
_GRADIENT_NOISE_FLOOR, _CONTRAST_NOISE_FLOOR = 1.0, 10.0  # in grey levels
_COLOUR_GAIN, _SIZE_GAIN, _MEAN_COLOUR_GAIN = 0.3, 1.5, 0.02
_OUT_OF_BOUNDS_VALUE = 0.5
_CELL_DIM = BIN_COUNT + BIN_COUNT // 2 + 4
FEATURE_DIM = _GRID_SIZE * _GRID_SIZE * _CELL_DIM + 5


@dataclass(frozen=True)
class HOGExtractor:
    """Extracts HOG and colour features. It implements `Extractor`, and has no fitted parameters."""

    @property
    def digest(self) -> str:
        return compute_digest(("hog", HOG_CACHE_VERSION))

    def compute_feature_maps(self, image_context: ImageContext) -> list[UInt8Array]:
        """Return the image's Gaussian pyramid, which prevents aliasing when a box is downsampled."""
        return image_context.memoize(self.digest, _build_gaussian_pyramid)

    def extract_features(
        self, feature_maps: list[UInt8Array], boxes: Float64Array, flip: bool = False
    ) -> Float32Array:
        """Compute the feature vector of each box.

        Parameters
        ----------
        feature_maps : list of ndarray of shape (height, width, 3), uint8
            The result of `compute_feature_maps`.
        boxes : ndarray of shape (N, 4), float64
            `x0, y0, x1, y1` in the image's pixels.
        flip : bool
            Flip each window horizontally.

        Returns
        -------
        ndarray of shape (N, FEATURE_DIM), float32
        """
        features = np.empty((len(boxes), FEATURE_DIM), np.float32)
        if len(boxes) == 0:
            return features
        box_sizes = compute_box_extents(boxes)[:, :2]
        centres = boxes[:, :2] + box_sizes / 2
        strides = box_sizes / (_CELLS_PER_BOX_SIDE * _CELL_SIZE) * [-1 if flip else 1, 1]
        windows = _warp_windows(feature_maps, centres, strides)
        valid_mask = _compute_valid_cell_mask(feature_maps[0].shape, centres, strides)
        colours, mean_colours = _compute_colour_features(windows)
        colour_norms = np.sqrt(np.einsum("nyxc,nyxc->nyx", colours, colours))[..., None]
        cell_features = np.concatenate(
            [*_compute_gradient_histograms(windows), colours, colour_norms], axis=3
        )
        cell_features = cell_features * valid_mask[..., None]
        cell_features[~valid_mask, -1] = _OUT_OF_BOUNDS_VALUE
        features[:, :-5] = cell_features.reshape(len(boxes), -1)
        features[:, -5:-3] = _SIZE_GAIN * np.log(box_sizes)
        features[:, -3:] = _MEAN_COLOUR_GAIN * mean_colours
        return features


def _build_gaussian_pyramid(image_context: ImageContext) -> list[UInt8Array]:
    octaves = [image_context.get_pixels()]
    while max(octaves[-1].shape[:2]) > _WINDOW_SIZE:
        octaves.append(np.asarray(cv2.pyrDown(octaves[-1]), np.uint8))
    return octaves


def _warp_windows(octaves: list[UInt8Array], centres: Float64Array, strides: Float64Array) -> UInt8Array:
    """Resample a square window around each of `centres`, with `strides` image pixels per window pixel."""
    levels = np.clip(np.rint(np.log2(np.abs(strides)).mean(axis=1)), 0, len(octaves) - 1).astype(int)
    transforms = np.dstack([strides[:, :, None] * np.eye(2), centres - 0.5 - _WINDOW_CENTRE * strides])
    transforms = transforms / 2.0 ** levels[:, None, None]
    window_shape = _WINDOW_SIZE, _WINDOW_SIZE
    windows = np.empty((len(centres), *window_shape, 3), np.uint8)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    for window, transform, level in zip(windows, transforms, levels, strict=True):
        cv2.warpAffine(octaves[level], transform, window_shape, window, flags, cv2.BORDER_REPLICATE)
    return windows


def _compute_valid_cell_mask(
    image_shape: tuple[int, ...], centres: Float64Array, strides: Float64Array
) -> BoolArray:
    """Return the (N, 7, 7) mask of cells whose centre is inside the image."""
    cell_offsets = np.arange(_GRID_SIZE) - _GRID_SIZE // 2
    cell_centres = centres[:, :, None] + strides[:, :, None] * _CELL_SIZE * cell_offsets
    x_mask, y_mask = (
        (cell_centres[:, axis] > 0) & (cell_centres[:, axis] < image_shape[1 - axis]) for axis in (0, 1)
    )
    return np.asarray(y_mask[:, :, None] & x_mask[:, None])


def _compute_gradient_histograms(windows: UInt8Array) -> tuple[Float32Array, Float32Array]:
    """Return the signed (N, 7, 7, 8) and unsigned (N, 7, 7, 4) orientation histograms."""
    # The windows are pooled as one vertically stacked image. No cell's support crosses a window boundary.
    stacked_windows = windows.reshape(-1, _WINDOW_SIZE, 3)
    planes = HistogramPlanes(stacked_windows, ["intensity"], Sampling(_CELL_SIZE, _CELL_SIZE, 0), root=False)
    row_count = planes.grid_shape[0]
    lattice = planes.pool_histograms(range(row_count))[0, :row_count, 0]  # point j is at pixel 4 j − 4
    histograms = lattice.reshape(len(windows), _GRID_SIZE + 2, -1, BIN_COUNT)[:, 2:, 2 : _GRID_SIZE + 2]
    energies = np.einsum("nyxb->nyx", histograms)
    padded = np.pad(energies, [(0, 0), (1, 1), (1, 1)], "edge")
    local_energies = cv2.blur(padded.reshape(-1, _GRID_SIZE + 2), (3, 3)).reshape(padded.shape)[:, 1:-1, 1:-1]
    normalizers = local_energies + energies.mean(axis=(1, 2), keepdims=True) / 2 + _GRADIENT_NOISE_FLOOR
    signed = histograms / normalizers[..., None]
    return np.sqrt(signed), np.sqrt(signed[..., : BIN_COUNT // 2] + signed[..., BIN_COUNT // 2 :])


def _compute_colour_features(windows: UInt8Array) -> tuple[Float32Array, Float32Array]:
    """Return the mean-subtracted, contrast-normalized cell colours (N, 7, 7, 3) and the box means (N, 3)."""
    crop = slice(_CELL_SIZE // 2, _CELL_SIZE // 2 + _GRID_SIZE * _CELL_SIZE)
    stacked_crops = windows[:, crop, crop].reshape(-1, _GRID_SIZE * _CELL_SIZE, 3)
    rgb_means = cv2.resize(
        stacked_crops, (_GRID_SIZE, _GRID_SIZE * len(windows)), interpolation=cv2.INTER_AREA
    )
    opponent_means = np.asarray(cv2.transform(rgb_means.astype(np.float32), _RGB_TO_OPPONENT), np.float32)
    colours = opponent_means.reshape(-1, _GRID_SIZE, _GRID_SIZE, 3)
    mean_colours = colours[:, 1:-1, 1:-1].mean(axis=(1, 2))
    colours -= mean_colours[:, None, None]
    contrasts = np.sqrt(np.einsum("nyxc,nyxc->n", colours, colours)) / _GRID_SIZE + _CONTRAST_NOISE_FLOOR
    return np.asarray(colours * (_COLOUR_GAIN / contrasts)[:, None, None, None], np.float32), mean_colours
