"""Merging the detections of the full image and of its tiles, so that each object is reported once."""

from collections.abc import Sequence
from dataclasses import fields, replace

import numpy as np

from ..imaging.boxes import compute_ioa, compute_iou
from ..imaging.detections import Detections, ScoredBoxes
from ..runtime.arrays import BoolArray, Float64Array, Int64Array, IntArray
from ..runtime.jit.kernels import kernel

_INWARD_SIGNS = np.array([1, 1, -1, -1])
_EDGE_FRACTION = 0.02  # of a tile: a box this near an inner edge may be truncated by it
_MIN_FRAGMENT_IOA = 0.7  # intersection over the smaller area, above which one box is part of the other
# The fraction of the tile overlap that must lie between a box's centre and the tile's edge. Below 0.5, both
# tiles keep an object on the midline, rather than each leaving it to the other.
_MIN_CENTRE_DEPTH = 0.35


def merge_tile_detections(
    tile_detections: Sequence[Detections],
    tiles: Int64Array,
    tile_overlap: tuple[int, int],
    image_shape: tuple[int, ...],
    nms_iou: float,
    full_image_detections: Detections,
    allow_nested: bool = False,
) -> Detections:
    """Merge the detections of `tiles` `(N, 4)` of an image of `image_shape`, all in the image's pixels.

    Every one of `full_image_detections` is kept, and suppresses its duplicates and fragments in the tiles.
    With `allow_nested`, a box inside it that no tile edge truncates is a separate object. Among tiles, the
    higher score wins.
    """
    source_detections, may_be_fragment = (
        [full_image_detections],
        [np.full(len(full_image_detections), not allow_nested)],
    )
    for tile, detections in zip(tiles, tile_detections, strict=True):
        is_inner_edge = tile != [0, 0, image_shape[1], image_shape[0]]
        edge_gaps = (detections.boxes - tile) * _INWARD_SIGNS
        box_sides = np.tile(detections.boxes[:, 2:] - detections.boxes[:, :2], 2)
        is_truncated = is_inner_edge & (edge_gaps < _EDGE_FRACTION * np.tile(tile[2:] - tile[:2], 2))
        min_depths = np.where(is_truncated, 0.5, _MIN_CENTRE_DEPTH) * np.tile(tile_overlap[::-1], 2)
        is_kept = ~(is_inner_edge & (edge_gaps + box_sides / 2 < min_depths)).any(axis=1)
        source_detections.append(detections[is_kept])
        may_be_fragment.append(is_truncated[is_kept].any(axis=1))
    all_detections = concatenate_boxes(source_detections)
    source_indices = np.repeat(
        np.arange(len(source_detections)), [len(source) for source in source_detections]
    )
    ranks = np.lexsort((-all_detections.scores, source_indices > 0)).argsort()
    class_indices, order = (
        np.unique(all_detections.labels, return_inverse=True)[1],
        np.argsort(all_detections.boxes[:, 0]),
    )
    is_partial = np.concatenate(may_be_fragment)[order]
    is_duplicate = _find_duplicates(
        all_detections.boxes[order],
        class_indices[order],
        source_indices[order],
        ranks[order],
        is_partial,
        float(nms_iou),
    )
    return sort_by_score(all_detections[np.sort(order[~is_duplicate])])


@kernel
def _find_duplicates(
    boxes: Float64Array,
    class_indices: IntArray,
    source_indices: IntArray,
    ranks: IntArray,
    may_be_fragment: BoolArray,
    nms_iou: float,
) -> BoolArray:
    """Flag each box that shows the same object as a better-ranked box from another source.

    `boxes` are sorted by `x0`, so a sweep visits only the pairs that overlap in x.
    """
    is_duplicate = np.zeros(len(boxes), np.bool_)
    for i in range(len(boxes)):
        for j in range(i + 1, len(boxes)):
            if boxes[j, 0] >= boxes[i, 2]:
                break
            if class_indices[i] != class_indices[j] or source_indices[i] == source_indices[j]:
                continue
            is_nested = (
                max(compute_ioa(boxes, i, boxes, j), compute_ioa(boxes, j, boxes, i)) > _MIN_FRAGMENT_IOA
            )
            is_fragment = is_nested and (may_be_fragment[i] or may_be_fragment[j])
            if is_fragment or compute_iou(boxes, i, boxes, j) > nms_iou:
                is_duplicate[i if ranks[i] > ranks[j] else j] = True
    return is_duplicate


def concatenate_boxes[Boxes: ScoredBoxes](parts: Sequence[Boxes]) -> Boxes:
    field_names = [column.name for column in fields(parts[0]) if not column.kw_only]
    return replace(
        parts[0], **{name: np.concatenate([getattr(part, name) for part in parts]) for name in field_names}
    )


def sort_by_score[Boxes: ScoredBoxes](boxes: Boxes) -> Boxes:
    return boxes[np.argsort(-boxes.scores, kind="stable")]
