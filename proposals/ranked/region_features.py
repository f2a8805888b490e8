"""Features of a region that need only its hierarchy: shape, boundary contrast and lifetime."""

from collections.abc import Mapping

import numpy as np

from ...runtime.arrays import Array, Float32Array, Int32Array, Int64Array
from ..hierarchy import Hierarchy
from ..pool import RegionPool, find_first_occurrences

_DUPLICATE_GRID_STEPS = (2, 8, 24)


def compute_geometry_features(boxes: Int32Array, image_shape: tuple[int, ...]) -> dict[str, Float32Array]:
    """Compute the size, aspect ratio and position of each box. All are invariant to a horizontal flip."""
    image_sides = np.array([[image_shape[1]], [image_shape[0]]] * 2, np.float32)
    x0, y0, x1, y1 = np.ascontiguousarray(boxes.T, np.float32) / image_sides
    widths, heights = x1 - x0, y1 - y0
    min_margins, max_margins = np.minimum(x0, 1 - x1), np.maximum(x0, 1 - x1)
    return {
        "width": widths,
        "height": heights,
        "area": widths * heights,
        "aspect_ratio": widths * image_shape[1] / (heights * image_shape[0]),
        "min_horizontal_margin": min_margins,
        "max_horizontal_margin": max_margins,
        "horizontal_centre_offset": max_margins - min_margins,
        "top": y0,
        "bottom": y1,
        "vertical_centre": y0 + y1,
    }


def stack_features(features: Mapping[str, Array]) -> Float32Array:
    """Stack `(N,)` features and `(K, N)` feature groups. Fitted trees depend on the order, not the names."""
    return np.vstack(list(features.values()), dtype=np.float32)


def compute_region_features(pool: RegionPool, image_shape: tuple[int, ...]) -> Float32Array:
    """Compute the input of the region scorer.

    Parameters
    ----------
    pool : RegionPool
    image_shape : tuple of int
        Shape of the image that the pool was built from.

    Returns
    -------
    (features, nodes) float32 array
    """
    hierarchies = pool.hierarchies
    sizes = np.concatenate([hierarchy.sizes for hierarchy in hierarchies]).astype(np.float32)
    perimeters, strengths = np.concatenate([hierarchy.boundary_statistics for hierarchy in hierarchies]).T
    x0, y0, x1, y1 = np.concatenate([hierarchy.boxes for hierarchy in hierarchies]).T
    widths, heights = x1 - x0, y1 - y0
    node_counts = np.array([len(hierarchy) for hierarchy in hierarchies])[pool.hierarchy_indices]
    similarities = np.concatenate([_get_merge_similarities(hierarchy) for hierarchy in hierarchies])
    hierarchy_offsets = np.arange(len(sizes)) - pool.node_indices
    parents = np.concatenate([hierarchy.parents for hierarchy in hierarchies]) + hierarchy_offsets

    # A node's seam is the border between its children. Their boundaries exceed its own by twice the seam.
    seam_lengths = np.bincount(parents, perimeters) - perimeters
    seam_contrasts = (np.bincount(parents, strengths) - strengths) / np.maximum(seam_lengths, 1)
    seam_contrasts[seam_lengths <= 0] = 0
    contrasts = strengths / np.maximum(perimeters, 1)
    box_areas, positions = widths * heights, node_counts - pool.node_indices
    fill_ratios = sizes / box_areas
    features = {
        "hierarchy_index": pool.hierarchy_indices,
        "fill_ratio": fill_ratios,
        "parent_fill_ratio": fill_ratios[parents],
        "perimeter_to_box_ratio": perimeters / (widths + heights),
        "perimeter_to_size_ratio": perimeters / np.sqrt(sizes),
        "contrast": contrasts,
        "contrast_minus_parent": contrasts - contrasts[parents],
        "contrast_minus_seam": contrasts - seam_contrasts,
        "sibling_contrast": seam_contrasts[parents],
        "sibling_contrast_minus_seam": seam_contrasts[parents] - seam_contrasts,
        "seam_to_size_ratio": seam_lengths / np.sqrt(sizes),
        "sibling_border_to_perimeter_ratio": seam_lengths[parents] / np.maximum(perimeters, 1),
        "position": positions,
        "parent_position_ratio": positions[parents] / positions,
        "similarity": similarities,
        "similarity_minus_parent": similarities - similarities[parents],
        "parent_size_fraction": sizes / sizes[parents],
        "parent_box_fraction": box_areas / box_areas[parents],
        "grandparent_box_fraction": box_areas / box_areas[parents[parents]],
        "child_imbalance": np.bincount(parents, sizes * sizes) / sizes**2,
        **{f"duplicate_count_{step}": _count_duplicates(pool.boxes, step) for step in _DUPLICATE_GRID_STEPS},
    }
    return stack_features(features | compute_geometry_features(pool.boxes, image_shape))


def _get_merge_similarities(hierarchy: Hierarchy) -> Float32Array:
    """Return the similarity of each node's children, and 1 for a leaf."""
    return np.concatenate([np.ones(hierarchy.leaf_count, np.float32), hierarchy.similarities])


def _count_duplicates(boxes: Int32Array, grid_step: int) -> Int64Array:
    """For each box, count the boxes that round to the same multiples of `grid_step`, including itself."""
    first_indices = find_first_occurrences(boxes, grid_step)
    return np.asarray(np.bincount(first_indices)[first_indices])
