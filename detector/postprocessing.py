"""From candidates to detections: box regression, NMS with voting, and score calibration."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..imaging.boxes import as_boxes
from ..imaging.detections import Detections
from ..runtime.arrays import Float64Array, FloatArray
from .candidates import Candidates
from .logistic import compute_log_odds, compute_logits, sigmoid
from .nms import apply_nms_with_voting, compute_neighbour_features, get_class_ranges
from .stages import AnyStage

# The features that NMS adds for calibration.
LOG_VOTE_TOTAL, CONTAINMENT, NEIGHBOUR_SUPPORT = "log_vote_total", "containment", "neighbour_support"

_VOTE_EXPONENT = 1.5  # on the probability of a box that votes repeatedly; one that votes once uses its odds
_FRACTION_FEATURE_SCALE = 4  # scales a feature from 0 to 1 to the range of the others


@dataclass(frozen=True, eq=False)
class PostProcessor:
    """The steps after the cascade, in order: `regress_boxes`, `apply_nms` and `calibrate_scores`.

    Attributes
    ----------
    nms_iou, vote_iou : float
        The IoU above which a box is suppressed, and above which it votes.
    uses_voting : bool
        Whether NMS averages boxes and adds its features.
    votes_once : bool
        Whether a box votes for one detection only. This also adds the `NEIGHBOUR_SUPPORT` feature.
    uses_regressed_boxes : bool
    ranking_weights : float64 (classes, candidate features + 1)
        Logistic models of localisation quality, which order the candidates for NMS.
    calibration_weights : float64 (classes, features after NMS + 1)
        Logistic models of the probability that a detection is a true positive.
    platt_scaling : float64 (classes, 2) or None
        The slope and bias that recalibrate the log-odds after an out-of-distribution penalty.
    suppresses_voters : bool
        Whether `votes_once` is strict. Models of format 2 were calibrated without it: there, a voter that NMS
        does not suppress votes again.
    """

    nms_iou: float
    vote_iou: float
    uses_voting: bool
    votes_once: bool
    uses_regressed_boxes: bool
    ranking_weights: Float64Array
    calibration_weights: Float64Array
    platt_scaling: Float64Array | None = None
    suppresses_voters: bool = True

    def regress_boxes(self, candidates: Candidates) -> Candidates:
        """Apply the last stage's box regression, if cross-validation enabled it."""
        return (
            replace(candidates, boxes=candidates.regressed_boxes) if self.uses_regressed_boxes else candidates
        )

    def apply_nms(self, candidates: Candidates) -> Candidates:
        """Return the candidates that survive per-class NMS, sorted by class and then by rank."""
        logits = compute_logits(self.ranking_weights, candidates)
        order = np.lexsort((-logits, candidates.class_indices))
        boxes, class_indices, logits = (
            as_boxes(candidates.boxes[order]),
            candidates.class_indices[order],
            logits[order],
        )
        suppresses_voters = self.votes_once and self.suppresses_voters
        # A box that `nms_iou` treats as a separate object must not be suppressed by voting.
        vote_iou = max(self.vote_iou, self.nms_iou) if suppresses_voters else self.vote_iou
        is_kept, voted_boxes, vote_totals = apply_nms_with_voting(
            boxes,
            get_class_ranges(class_indices),
            logits if self.votes_once else -_VOTE_EXPONENT * np.logaddexp(0, -logits),
            float(self.nms_iou),
            float(vote_iou) if self.uses_voting else np.inf,
            self.votes_once,
            suppresses_voters,
        )
        voted_boxes, class_indices = voted_boxes[is_kept], class_indices[is_kept]
        kept_candidates = Candidates(
            voted_boxes,
            voted_boxes,
            class_indices,
            candidates.features[order[is_kept]],
            candidates.feature_names,
        )
        if not self.uses_voting:
            return kept_candidates
        containment, support = compute_neighbour_features(
            voted_boxes if self.votes_once else boxes[is_kept],
            get_class_ranges(class_indices),
            sigmoid(logits[is_kept]),
        )
        feature_columns = {
            LOG_VOTE_TOTAL: np.log(vote_totals[is_kept]),
            CONTAINMENT: _FRACTION_FEATURE_SCALE * containment,
        }
        if self.votes_once:
            feature_columns[NEIGHBOUR_SUPPORT] = _FRACTION_FEATURE_SCALE * support
        return kept_candidates.add_features(feature_columns)

    def calibrate_scores(self, candidates: Candidates, stages: Sequence[AnyStage]) -> FloatArray:
        """Return the in-distribution probability that each result of `apply_nms` is a true positive."""
        scores = sigmoid(compute_logits(self.calibration_weights, candidates))
        scores = scores * compute_score_multipliers(candidates, stages)
        if self.platt_scaling is None:
            return scores
        slopes, biases = self.platt_scaling[candidates.class_indices].T
        return sigmoid(slopes * compute_log_odds(scores) + biases)


def compute_score_multipliers(candidates: Candidates, stages: Sequence[AnyStage]) -> FloatArray:
    """Return the product of the stages' out-of-distribution penalties for each candidate, at most 1."""
    multipliers = np.ones(len(candidates))
    for stage in stages:
        multipliers *= stage.compute_score_multipliers(candidates.get_feature(stage.kind))
    return multipliers


def build_detections(candidates: Candidates, scores: FloatArray, classes: tuple[str, ...]) -> Detections:
    """Return `candidates` as labelled detections, in descending order of `scores`."""
    order = np.argsort(-scores, kind="stable")
    labels = np.array(classes)[candidates.class_indices[order]]
    return Detections(candidates.boxes[order], scores[order], labels, classes=classes)
