"""Box refinement by gradient ascent on a stage's margin.

The margin is evaluated with each side one step inward and one step outward, and the side moves along that
central difference. This is less sensitive to noise than taking the best of the eight perturbed boxes.
"""

import numpy as np

from ..features.image_context import ImageContext
from ..imaging.boxes import apply_nms, clip_boxes, compute_box_extents
from .stages import AnyStage, StageOutput

_REFINED_FRACTION = 0.04  # of the proposals
_MIN_REFINEMENT_MARGIN = -0.7  # below it, a better fit would not make the box a detection
_NMS_IOU = 0.5
_STEP_FRACTION = 0.12  # of a box's width or height
_STEPS_PER_MARGIN = 2
_PERTURBATIONS = np.vstack([np.eye(4), -np.eye(4)])


def refine_top_boxes(stage: AnyStage, image_context: ImageContext, output: StageOutput) -> StageOutput:
    """Return `output` with its highest-scoring boxes refined and scored again."""
    max_margins, class_indices = output.margins.max(axis=1), output.margins.argmax(axis=1)
    top_indices = apply_nms(output.boxes, max_margins, _NMS_IOU, int(_REFINED_FRACTION * len(max_margins)))
    top_indices = top_indices[max_margins[top_indices] > _MIN_REFINEMENT_MARGIN]
    boxes = output.boxes[top_indices]
    step_sizes = _STEP_FRACTION * compute_box_extents(boxes)
    perturbed_boxes = (boxes[:, None] + _PERTURBATIONS * step_sizes[:, None]).reshape(-1, 4)
    margins = stage.score_pairs(
        image_context,
        perturbed_boxes,
        np.arange(len(perturbed_boxes)),
        class_indices[top_indices].repeat(len(_PERTURBATIONS)),
    ).margins
    forward_margins, backward_margins = margins.reshape(-1, 2, 4).transpose(1, 0, 2)
    deltas = np.clip((forward_margins - backward_margins) * _STEPS_PER_MARGIN, -1, 1) * step_sizes
    refined_output = StageOutput(output.boxes.copy(), output.margins.copy())
    refined_output.boxes[top_indices], refined_output.margins[top_indices] = stage.score(
        image_context, clip_boxes(boxes + deltas, image_context.shape)
    )
    return refined_output
