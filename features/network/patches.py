"""The backbone's patch embeddings for an image of any size.

Attention is quadratic in the patch count, so a large image is processed in overlapping windows. Each patch
takes its embedding from the window in which it is most central.
"""

from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from ...imaging.io.images import resize_image
from ...runtime.arrays import Float32Array, Int8Array, UInt8Array
from ...runtime.parallel.threads import map_threads
from .backbone import EMBEDDING_DIM, PATCH_SIZE, get_backbone

_WINDOW_SIZE = 37  # patches per side, as in the backbone's pretraining
_WINDOW_OVERLAP = 4


class PatchMap(NamedTuple):
    """Patch embeddings, quantized per channel: `embeddings = codes × scales + offsets`.

    Parameters
    ----------
    codes : ndarray of shape (rows, columns, 384), int8
    scales, offsets : ndarray of shape (384,), float32
    """

    codes: Int8Array
    scales: Float32Array
    offsets: Float32Array

    def dequantize_embeddings(self) -> Float32Array:
        """Return the dequantized (rows, columns, 384) embeddings."""
        return np.asarray(self.codes * self.scales + self.offsets)


def compute_patch_map(image: UInt8Array, patch_size: float, jobs: int | None = 1) -> PatchMap:
    """Run the backbone on an image.

    Parameters
    ----------
    image : ndarray of shape (height, width, 3), uint8
        RGB image.
    patch_size : float
        The image is resized so that the side of a patch covers about this many of its pixels.
    jobs : int or None
        Number of threads; None uses all cores.

    Returns
    -------
    PatchMap
    """
    row_count, column_count = (max(1, round(side / patch_size)) for side in image.shape[:2])
    pixels, backbone = (
        resize_image(image, (row_count * PATCH_SIZE, column_count * PATCH_SIZE)),
        get_backbone(),
    )
    embeddings = np.empty((row_count, column_count, EMBEDDING_DIM), np.float32)

    def embed_window(window: tuple[tuple[slice, slice], ...]) -> None:
        patch_slices, valid_slices = zip(*window, strict=True)
        pixel_slices = tuple(slice(PATCH_SIZE * span.start, PATCH_SIZE * span.stop) for span in patch_slices)
        embeddings[patch_slices][valid_slices] = backbone.compute_embeddings(pixels[pixel_slices])[
            valid_slices
        ]

    map_threads(embed_window, product(_split_axis(row_count), _split_axis(column_count)), jobs)
    minima, maxima = embeddings.min(axis=(0, 1)), embeddings.max(axis=(0, 1))
    scales, offsets = np.maximum(maxima - minima, 1e-6) / np.float32(254), (minima + maxima) / 2
    return PatchMap(np.rint((embeddings - offsets) / scales).astype(np.int8), scales, offsets)


def _split_axis(patch_count: int) -> list[tuple[slice, slice]]:
    """Return each window's slice of one axis, and the slice of that window whose output is used."""
    window_count = max(1, -(-(patch_count - _WINDOW_OVERLAP) // (_WINDOW_SIZE - _WINDOW_OVERLAP)))
    edges = np.linspace(0, patch_count, window_count + 1).round().astype(int).tolist()
    windows = []
    for valid_start, valid_end in pairwise(edges):
        start = max(0, valid_start - _WINDOW_OVERLAP // 2)
        end = min(patch_count, valid_end + _WINDOW_OVERLAP // 2)
        windows.append((slice(start, end), slice(valid_start - start, valid_end - start)))
    return windows
