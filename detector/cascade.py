"""The cascade: the first stage scores every proposal, and the later stages only the top candidates."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ..features.image_context import ImageContext
from ..imaging.boxes import apply_nms, as_boxes, compute_box_areas
from ..runtime.arrays import Array, Float32Array, Float64Array, FloatArray, IntArray
from .candidates import Candidates
from .refinement import refine_top_boxes
from .stages import AnyStage, StageOutput

_MIN_CANDIDATES_PER_CLASS = 6
_CANDIDATES_PER_PROPOSAL = 0.25
_PRE_NMS_BOXES_PER_CANDIDATE = 8
_MIN_RESCORING_IOU = 0.7  # keeps near-duplicates for later stages to choose from, and for box voting


class CandidatePairs(NamedTuple):
    """For each candidate, the index of its box in a `StageOutput`, and of its class."""

    box_indices: IntArray
    class_indices: IntArray


@dataclass(frozen=True, eq=False)
class Cascade:
    """Turns proposals into `Candidates`.

    Attributes
    ----------
    stages : tuple of Stage
    candidate_iou : float
        The NMS threshold of candidate selection.
    has_context_features : bool
        Whether candidates have geometry and context features besides their margins.
    refinement_count : int
        Iterations of `refine_top_boxes` after the first stage.
    """

    stages: tuple[AnyStage, ...]
    candidate_iou: float
    has_context_features: bool
    refinement_count: int = 0

    @classmethod
    def from_stages(
        cls, stages: Iterable[AnyStage], nms_iou: float, has_context_features: bool, refinement_count: int = 0
    ) -> Self:
        """Build the cascade for a post-processor whose NMS threshold is `nms_iou`."""
        stages = tuple(stages)
        is_rescored = has_context_features or len(stages) > 1
        candidate_iou = max(nms_iou, _MIN_RESCORING_IOU) if is_rescored else nms_iou
        return cls(stages, candidate_iou, has_context_features, refinement_count)

    def score_proposals(self, image_context: ImageContext, proposals: Array) -> StageOutput:
        """Return the first stage's margins for every class and each of the ranked `proposals` `(N, 4)`."""
        return self.stages[0].score(image_context, as_boxes(proposals))

    def find_candidates(self, image_context: ImageContext, output: StageOutput) -> Candidates:
        """Run the three steps below on the result of `score_proposals`, without proposal expansion."""
        output = self.refine_boxes(image_context, output)
        return self.score_candidates(
            image_context, output, self.select_top_candidates(output, len(output.boxes))
        )

    def refine_boxes(self, image_context: ImageContext, output: StageOutput) -> StageOutput:
        for _ in range(self.refinement_count):
            output = refine_top_boxes(self.stages[0], image_context, output)
        return output

    def select_top_candidates(self, output: StageOutput, proposal_budget: int) -> CandidatePairs:
        """Select the pairs that survive per-class NMS: a few of every class, and the rest by margin."""
        boxes, margins = output
        if len(boxes) == 0:
            return CandidatePairs(np.empty(0, int), np.empty(0, int))
        max_count = max(
            round(_CANDIDATES_PER_PROPOSAL * proposal_budget),
            2 * _MIN_CANDIDATES_PER_CLASS * margins.shape[1],
        )
        min_margins = np.minimum(
            _find_kth_largest(margins.ravel(), _PRE_NMS_BOXES_PER_CANDIDATE * max_count),
            _find_kth_largest(margins, _PRE_NMS_BOXES_PER_CANDIDATE * _MIN_CANDIDATES_PER_CLASS),
        )
        indices_by_class = []
        for class_margins, min_margin in zip(margins.T, min_margins, strict=True):
            indices = np.flatnonzero(class_margins >= min_margin)
            indices_by_class.append(
                indices[apply_nms(boxes[indices], class_margins[indices], self.candidate_iou, max_count)]
            )
        box_indices = np.concatenate(indices_by_class)
        class_indices = np.repeat(
            np.arange(len(indices_by_class)), [len(kept_indices) for kept_indices in indices_by_class]
        )
        ranks_in_class = np.arange(len(box_indices)) - np.searchsorted(class_indices, class_indices)
        priorities = np.where(
            ranks_in_class < _MIN_CANDIDATES_PER_CLASS, np.inf, margins[box_indices, class_indices]
        )
        selected_indices = np.sort(np.argsort(-priorities, kind="stable")[:max_count])
        return CandidatePairs(box_indices[selected_indices], class_indices[selected_indices])

    def score_candidates(
        self,
        image_context: ImageContext,
        output: StageOutput,
        pairs: CandidatePairs,
        proposal_multiplier: int = 1,
    ) -> Candidates:
        """Score `pairs` of the first stage's `output` with the later stages, and gather their features."""
        boxes = regressed_boxes = output.boxes[pairs.box_indices]
        feature_columns: dict[str, FloatArray] = {self.stages[0].kind: output.margins[pairs]}
        for stage in self.stages[1:]:
            regressed_boxes, feature_columns[stage.kind] = stage.score_pairs(
                image_context, output.boxes, *pairs
            )
        if self.has_context_features:
            feature_columns |= _compute_context_features(
                output, pairs, image_context.shape, proposal_multiplier
            )
        features = np.column_stack(list(feature_columns.values())).astype(np.float32)
        return Candidates(boxes, regressed_boxes, pairs.class_indices, features, tuple(feature_columns))


def _find_kth_largest(margins: Float32Array, k: int) -> Float32Array:
    index = max(0, len(margins) - k)
    return np.asarray(np.partition(margins, index, axis=0)[index])


def _compute_context_features(
    output: StageOutput, pairs: CandidatePairs, shape: tuple[int, int], proposal_multiplier: int
) -> dict[str, FloatArray]:
    """Return the features that do not describe a candidate's appearance. Each spans a few units."""
    boxes, margins = output
    class_mask = pairs.class_indices[:, None] == np.arange(margins.shape[1])
    # Exclude the candidate's class: its maximum would promote the top box of an image without such an object.
    image_margins = np.where(class_mask, 0, margins.max(axis=0, initial=-1) + 1)
    return {
        "proposal_rank": np.log1p(pairs.box_indices / proposal_multiplier) / 2,
        "max_other_class_margin": np.where(class_mask, -1, margins[pairs.box_indices]).max(axis=1),
        **_compute_geometry_features(boxes[pairs.box_indices], shape),
        **{f"image_margin_{class_index}": column for class_index, column in enumerate(image_margins.T)},
    }


def _compute_geometry_features(boxes: Float64Array, shape: tuple[int, int]) -> dict[str, FloatArray]:
    """Return size, aspect ratio and height in the image, and their squares for a preferred middle value."""
    box_sides = np.maximum(boxes[:, 2:] - boxes[:, :2], 1)
    columns = {
        "log_size": np.log(np.maximum(compute_box_areas(boxes), 1) / (shape[0] * shape[1])) / 2 + 1,
        "log_aspect_ratio": np.log(box_sides[:, 0] / box_sides[:, 1]),
        "centre_y": (boxes[:, 1] + boxes[:, 3]) / shape[0] - 1,
    }
    return columns | {f"{feature_name}_squared": column**2 for feature_name, column in columns.items()}
