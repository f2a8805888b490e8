"""Exhaustive search: a multi-scale grid of sliding windows."""

from dataclasses import dataclass

import numpy as np

from ...runtime.arrays import Float64Array


@dataclass(frozen=True)
class WindowGrid:
    """Parameters of the sliding-window grid.

    Attributes
    ----------
    min_size : float
        Square root of the smallest window's area, in pixels.
    sizes_per_octave : int
        Number of window sizes per doubling of the size.
    aspect_ratios : tuple of float
        Width divided by height.
    relative_stride : float
        Maximum distance between adjacent windows, as a fraction of the window's width and height.
    """

    min_size: float
    sizes_per_octave: int
    aspect_ratios: tuple[float, ...]
    relative_stride: float


DEFAULT_GRID = WindowGrid(
    min_size=45, sizes_per_octave=2, aspect_ratios=(0.5, 0.71, 1, 1.41, 2, 2.83), relative_stride=0.25
)


def generate_sliding_windows(image_shape: tuple[int, ...], grid: WindowGrid = DEFAULT_GRID) -> Float64Array:
    """Generate windows of each size and aspect ratio that span the image from edge to edge.

    Parameters
    ----------
    image_shape : tuple of int
        Starts with the height and the width.
    grid : WindowGrid

    Returns
    -------
    (N, 4) ndarray of float64
        Unique boxes, in lexicographic order.

    Examples
    --------
    >>> generate_sliding_windows((40, 60), WindowGrid(40, 1, (1,), 0.25)).tolist()
    [[0.0, 0.0, 40.0, 40.0], [0.0, 0.0, 60.0, 40.0], [10.0, 0.0, 50.0, 40.0], [20.0, 0.0, 60.0, 40.0]]
    """
    image_size = np.array([image_shape[1], image_shape[0]])
    max_octave = max(0, np.log2(image_size.max() / grid.min_size))
    octaves = np.arange(0, max_octave + 0.5, 1 / grid.sizes_per_octave)
    windows = []
    for size in grid.min_size * 2**octaves:
        for aspect_ratio in grid.aspect_ratios:
            window_size = np.minimum(np.rint(size * np.sqrt([aspect_ratio, 1 / aspect_ratio])), image_size)
            max_offsets = image_size - window_size
            position_counts = np.ceil(max_offsets / (grid.relative_stride * window_size)).astype(int) + 1
            x_offsets, y_offsets = (
                np.linspace(0, max_offset, position_count).round()
                for max_offset, position_count in zip(max_offsets, position_counts, strict=True)
            )
            origins = np.dstack(np.meshgrid(x_offsets, y_offsets)).reshape(-1, 2)
            windows.append(np.hstack([origins, origins + window_size]))
    return np.unique(np.vstack(windows), axis=0)
