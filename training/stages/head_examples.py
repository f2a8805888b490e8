"""Training examples of the network's head: boxes that are resampled from each image in every epoch."""

from dataclasses import dataclass

import numpy as np

from ...detector.logistic import sigmoid
from ...detector.stages.box_coder import flip_deltas
from ...detector.stages.network import NetworkStage
from ...evaluation import MATCH_IOU
from ...features.network.pooling import PatchExtractor, flip_features
from ...imaging.boxes import compute_iou_matrix
from ...runtime.arrays import Float32Array, Float64Array, FloatArray, IntArray
from ..data.training_set import TrainingSet
from .targets import Targets, assign_targets, jitter_boxes

_JITTER_STDS = np.repeat([0.04, 0.1, 0.2], 3)  # of each object's copies, as fractions of its size
_BACKGROUND_IOU_THRESHOLD = 0.1
_STRATUM_FRACTIONS = np.array([0.33, 0.37, 0.3])  # of foreground, partially overlapping and background boxes
# The weight that is added for hard negatives, in full once an image's errors sum to `_SATURATION_ERROR`.
_HARD_NEGATIVE_WEIGHT = 1.5
_SATURATION_ERROR = 3


@dataclass(frozen=True, eq=False)
class ExampleSampler:
    """Samples boxes from training images, and computes their features and targets.

    Attributes
    ----------
    training_set : TrainingSet
    extractor : PatchExtractor
    flip_invariant_classes : int array or None
        Half of an image's examples are flipped if all its objects are of these classes. None disables flips.
    """

    training_set: TrainingSet
    extractor: PatchExtractor
    flip_invariant_classes: IntArray | None

    def sample_examples(
        self, image_index: int, example_count: int, errors: FloatArray | None, rng: np.random.Generator
    ) -> tuple[Float32Array, Targets]:
        """Sample from one image's proposals and jittered objects.

        Parameters
        ----------
        image_index, example_count : int
        errors : float array or None
            From `compute_proposal_errors`. A larger error increases a proposal's probability.
        rng : numpy.random.Generator

        Returns
        -------
        features : (example_count, D) float32 array
        targets : Targets
        """
        ground_truth = self.training_set.ground_truth[image_index]
        image_context = self.training_set.get_image_context(image_index)
        proposals = self.training_set.get_proposals(image_index, image_context)
        object_boxes = ground_truth.boxes[ground_truth.is_positive]
        repeated_boxes = np.tile(object_boxes, (len(_JITTER_STDS), 1))
        stds = np.repeat(_JITTER_STDS, len(object_boxes))
        boxes = np.vstack([proposals, jitter_boxes(repeated_boxes, stds, image_context.shape, rng)])
        errors = np.zeros(len(proposals)) if errors is None else errors
        probabilities = _compute_sampling_probabilities(boxes, object_boxes, errors)
        boxes = boxes[rng.choice(len(boxes), example_count, example_count > len(boxes), probabilities)]
        features = self.extractor.extract_features(self.extractor.compute_feature_maps(image_context), boxes)
        targets = assign_targets(ground_truth, boxes, len(self.training_set.classes))
        flip_invariant_classes = self.flip_invariant_classes
        if flip_invariant_classes is not None and ground_truth.has_only_classes(flip_invariant_classes):
            flip_features(features[::2])
            flip_deltas(targets.delta_targets[::2])
        return features, targets


def compute_proposal_errors(training_set: TrainingSet, stage: NetworkStage, image_index: int) -> FloatArray:
    """Return each proposal's largest excess of predicted probability over target, for mining."""
    image_context = training_set.get_image_context(image_index)
    proposals = training_set.get_proposals(image_index, image_context)
    probabilities = sigmoid(stage.predict(image_context, proposals).margins * stage.logits_per_margin)
    targets = assign_targets(training_set.ground_truth[image_index], proposals, len(training_set.classes))
    errors = (probabilities - targets.class_targets) * targets.class_mask
    return np.asarray(errors.max(axis=1).clip(0), np.float16)


def _compute_sampling_probabilities(
    boxes: Float64Array, object_boxes: Float64Array, errors: FloatArray
) -> Float64Array:
    """Give each IoU stratum its fraction, divided equally among objects regardless of their box counts."""
    ious = np.pad(compute_iou_matrix(boxes, object_boxes), [(0, 0), (0, 1)])
    max_ious = ious.max(axis=1)
    is_negative, is_background = max_ious < MATCH_IOU, max_ious < _BACKGROUND_IOU_THRESHOLD
    strata = is_negative.astype(int) + is_background
    group_indices = np.where(is_background, 0, ious.argmax(axis=1)) * len(_STRATUM_FRACTIONS) + strata
    weights = 1 / np.bincount(group_indices)[group_indices]
    weights *= _STRATUM_FRACTIONS[strata] / np.bincount(strata, weights)[strata]
    negative_errors = np.pad(errors.astype(float), (0, len(boxes) - len(errors))) * is_negative
    weights += _HARD_NEGATIVE_WEIGHT * negative_errors / max(negative_errors.sum(), _SATURATION_ERROR)
    return np.asarray(weights / weights.sum())
