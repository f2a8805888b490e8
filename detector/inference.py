"""Inference on one view: a full image or a tile. `tiling.py` wraps it for large-area images."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from ..features.image_context import ImageContext
from ..imaging.detections import Detections, ScoredBoxes
from ..proposals import Search
from .cascade import Cascade
from .postprocessing import PostProcessor, build_detections
from .resizing import View, WorkingSize

# Double the proposal count when proposals per detection fall below this value.
_MIN_PROPOSALS_PER_DETECTION = 40
_MIN_DETECTION_GROWTH = 1.05  # stop doubling when the detection count grows by a smaller factor
_PROPOSAL_MULTIPLIERS = (2, 4, 8, 16, 32)


@dataclass(frozen=True, eq=False)
class Pipeline:
    """The components of `detect_in_view`.

    `thresholds` maps each of `classes` to its default score threshold. If `expands_proposals`, a crowded view
    gets more than `search.max_boxes` proposals.
    """

    classes: tuple[str, ...]
    working_size: WorkingSize
    search: Search
    expands_proposals: bool
    cascade: Cascade
    post_processor: PostProcessor
    thresholds: Mapping[str, float]


def detect_in_view(
    pipeline: Pipeline, view: View, thresholds: Mapping[str, float], jobs: int
) -> tuple[ScoredBoxes, Detections]:
    """Detect objects in one view.

    Parameters
    ----------
    pipeline : Pipeline
    view : View
        The image region to search, and its scale.
    thresholds : mapping of str to float
        The minimum score to return for each class.
    jobs : int
        Thread count. The result does not depend on it.

    Returns
    -------
    proposals : ScoredBoxes
    detections : Detections
        Both in descending score order, with float64 `(N, 4)` boxes in image coordinates.
    """
    cascade, post_processor, previous_count = pipeline.cascade, pipeline.post_processor, 0
    image_context = ImageContext.from_pixels(view.resized_pixels, jobs)
    for proposals, proposal_budget, multiplier in _generate_proposals(pipeline, image_context):
        first_stage_output = cascade.score_proposals(image_context, proposals.boxes)
        first_stage_output = cascade.refine_boxes(image_context, first_stage_output)
        pairs = cascade.select_top_candidates(first_stage_output, proposal_budget)
        candidates = cascade.score_candidates(image_context, first_stage_output, pairs, multiplier)
        candidates = post_processor.regress_boxes(candidates)
        candidates = post_processor.apply_nms(candidates)
        scores = post_processor.calibrate_scores(candidates, cascade.stages)
        detections = build_detections(candidates, scores, pipeline.classes)

        detection_count = len(detections.filter_by_score(pipeline.thresholds))
        is_crowded = (pipeline.search.max_boxes or 0) * multiplier < (
            detection_count * _MIN_PROPOSALS_PER_DETECTION
        )
        if not is_crowded or detection_count < _MIN_DETECTION_GROWTH * previous_count:
            break
        previous_count = detection_count
    detections = detections.filter_by_score(thresholds)
    return (
        ScoredBoxes(view.map_to_image_coordinates(proposals.boxes), proposals.scores),
        replace(detections, boxes=view.map_to_image_coordinates(detections.boxes)),
    )


def _generate_proposals(
    pipeline: Pipeline, image_context: ImageContext
) -> Iterator[tuple[ScoredBoxes, int, int]]:
    """Yield proposals, their budget and its multiple of `search.max_boxes`; then lazily twice as many.

    The ranker's list may be shorter than the budget, which still determines the candidate count.
    """
    search, pixels = pipeline.search, image_context.get_pixels()
    proposals = search.run(pixels, image_context.jobs)
    yield proposals, len(proposals), 1
    if pipeline.expands_proposals and search.max_boxes:
        proposals = replace(search, max_boxes=None).run(pixels, image_context.jobs)
        for multiplier in _PROPOSAL_MULTIPLIERS:
            yield proposals[: search.max_boxes * multiplier], search.max_boxes * multiplier, multiplier
