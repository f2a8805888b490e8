"""Tiled inference: `detect_in_view` on the full image and, for a large-area image, on its tiles."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..imaging.detections import Detections, ScoredBoxes
from ..runtime.arrays import Int64Array, UInt8Array
from ..runtime.parallel.threads import map_threads
from .inference import Pipeline, detect_in_view
from .resizing import View
from .tile_layout import TileLayout
from .tile_merging import concatenate_boxes, merge_tile_detections, sort_by_score

_MAX_SAMPLED_TILES, _MAX_PROBED_TILES = 9, 4
_SIGNIFICANT_DISTANCE = 1  # in standard deviations of the training spectra
_MAX_TRAINING_DISTANCE = 2.5  # a spectrum distance that a training image could have


class _ScaleEvidence(NamedTuple):
    """Spectrum distances from the training images, and sampled `tile_views` in ascending order of theirs."""

    full_image_distance: float
    tile_distance: float
    tile_views: list[View]

    @property
    def favours_tiles(self) -> bool:
        return self.tile_distance + _SIGNIFICANT_DISTANCE < self.full_image_distance


def detect_in_image(
    pipeline: Pipeline,
    layout: TileLayout,
    image: UInt8Array,
    thresholds: Mapping[str, float],
    jobs: int,
    use_tiles: bool | None,
) -> tuple[ScoredBoxes, Detections]:
    """Return the proposals and detections of `image`, as `detect_in_view` does for one view.

    If `use_tiles` is None, the image's size and spectrum decide. Tiles add to the full image's detections,
    and never remove one that passes the pipeline's default threshold.
    """
    full_view = View.from_full_image(image, pipeline.working_size)
    if not (layout.applies_to(image.shape) if use_tiles is None else use_tiles):
        return detect_in_view(pipeline, full_view, thresholds, jobs)
    if layout.is_trained_on_tiles:  # the full image is at a scale that the model has never seen
        return _detect_in_tiles(pipeline, layout, image, thresholds, jobs)

    min_thresholds = {
        class_name: min(threshold, pipeline.thresholds[class_name])
        for class_name, threshold in thresholds.items()
    }
    proposals, detections = detect_in_view(pipeline, full_view, min_thresholds, jobs)
    confident_detections = detections.filter_by_score(pipeline.thresholds)
    evidence = None if layout.max_untiled_side is None else _compare_scales(pipeline, layout, full_view)
    if use_tiles or (
        evidence and _is_large_area_image(pipeline, layout, evidence, confident_detections, jobs)
    ):
        allow_nested = evidence is not None and evidence.favours_tiles
        tile_proposals, detections = _detect_in_tiles(
            pipeline, layout, image, thresholds, jobs, confident_detections, allow_nested
        )
        proposals = sort_by_score(concatenate_boxes([proposals, tile_proposals]))
    return proposals, detections.filter_by_score(thresholds)


def sample_tiles(tiles: Int64Array, max_count: int) -> Int64Array:
    """Return up to `max_count` distinct tiles, by golden-ratio steps: even ones may stay in a column."""
    return tiles.take(np.unique(((np.arange(max_count) * 0.618 + 0.5) % 1 * len(tiles)).astype(int)), axis=0)


def _detect_in_tiles(
    pipeline: Pipeline,
    layout: TileLayout,
    image: UInt8Array,
    thresholds: Mapping[str, float],
    jobs: int,
    full_image_detections: Detections | None = None,
    allow_nested: bool = False,
) -> tuple[ScoredBoxes, Detections]:
    tiles = layout.compute_tiles(image.shape)

    def detect_in_tile(tile: Int64Array) -> tuple[ScoredBoxes, Detections]:
        view = layout.create_view(image, tile, pipeline.working_size)
        return detect_in_view(pipeline, view, thresholds, max(1, jobs // len(tiles)))

    proposals, detections = zip(*map_threads(detect_in_tile, tiles, jobs), strict=True)
    merged_detections = merge_tile_detections(
        detections,
        tiles,
        layout.overlap,
        image.shape,
        pipeline.post_processor.nms_iou,
        detections[0][:0] if full_image_detections is None else full_image_detections,
        allow_nested,
    )
    return sort_by_score(concatenate_boxes(proposals)), replace(merged_detections, tiles=len(tiles))


def _compare_scales(pipeline: Pipeline, layout: TileLayout, full_view: View) -> _ScaleEvidence:
    tiles = sample_tiles(layout.compute_tiles(full_view.image.shape), _MAX_SAMPLED_TILES)
    views = [layout.create_view(full_view.image, tile, pipeline.working_size) for tile in tiles]
    distances = [layout.compute_spectrum_distance(view) for view in views]
    sorted_views = [views[index] for index in np.argsort(distances)]
    return _ScaleEvidence(
        layout.compute_spectrum_distance(full_view), float(np.median(distances)), sorted_views
    )


def _is_large_area_image(
    pipeline: Pipeline,
    layout: TileLayout,
    evidence: _ScaleEvidence,
    full_image_detections: Detections,
    jobs: int,
) -> bool:
    """Return whether the image shows a larger area than a training image, not the same in more pixels."""
    if evidence.tile_distance > max(evidence.full_image_distance, _MAX_TRAINING_DISTANCE):
        return False
    if evidence.favours_tiles:
        return True
    # The spectra are inconclusive, so a tile must add an object that outscores those of the full image.
    max_score = full_image_detections.scores.max(initial=0)
    min_score = max_score + evidence.tile_distance - evidence.full_image_distance
    if min_score >= 1:
        return False
    nms_iou = pipeline.post_processor.nms_iou
    for view in evidence.tile_views[:_MAX_PROBED_TILES]:
        _, detections = detect_in_view(pipeline, view, pipeline.thresholds, jobs)
        merged_detections = merge_tile_detections(
            [detections], view.region[None], layout.overlap, view.image.shape, nms_iou, full_image_detections
        )
        if (merged_detections.scores > min_score).sum() > (full_image_detections.scores > min_score).sum():
            return True
    return False
