"""Visualizing the levels of a hierarchy."""

import numpy as np

from ..imaging.io.images import ImageLike, as_image, resize_image
from ..runtime.arrays import UInt8Array
from ..runtime.errors import SeldetError
from .hierarchy import Hierarchy

_PANEL_SPACING = 4


def draw_merging(image: ImageLike, hierarchy: Hierarchy, panels: int = 5) -> UInt8Array:
    """Draw cuts of a hierarchy side by side, from the initial regions to the last two.

    Each region is filled with its mean colour, and its boundary is black.

    Parameters
    ----------
    image : path, bytes, PIL image or (height, width, 3) uint8 array
        The image that `hierarchy` was built from.
    hierarchy : Hierarchy
    panels : int
        Number of cuts; at least 1.

    Returns
    -------
    (rows, columns, 3) uint8 array
        RGB. Each panel has the shape of `hierarchy.labels`.
    """
    if panels < 1:
        raise SeldetError(f"panels must be at least 1, got {panels}")
    pixels = resize_image(as_image(image), hierarchy.labels.shape).reshape(-1, 3)
    colour_sums = np.column_stack([np.bincount(hierarchy.labels.ravel(), channel) for channel in pixels.T])
    mean_colours = np.rint(hierarchy.sum_over_subtrees(colour_sums) / hierarchy.sizes[:, None]).astype(
        np.uint8
    )
    padded_panels = []
    for region_count in np.geomspace(hierarchy.leaf_count, 2, panels):
        labels = hierarchy.cut(round(region_count))
        panel = mean_colours[labels]
        panel[:, 1:][labels[:, 1:] != labels[:, :-1]] = panel[1:][labels[1:] != labels[:-1]] = 0
        padded_panels.append(np.pad(panel, [(0, 0), (0, _PANEL_SPACING), (0, 0)], constant_values=255))
    return np.hstack(padded_panels)[:, :-_PANEL_SPACING]
