"""Stages that penalize out-of-distribution boxes, for classes present in nearly every training image.

A classifier trained only on its own dataset's backgrounds gives many false positives on other scenes. A
linear score therefore locates each box between generic photographs, at 0, and most of the class's objects,
at 1 or more. The margin is that score minus 1, clipped at 0, so an in-distribution box gets no bonus.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from ...features.extractors import WordFrequencyExtractor
from ...features.image_context import Extractor
from ...features.network.pooling import PatchExtractor
from ...runtime.arrays import Array, Float32Array, FloatArray
from .network import deserialize_patch_extractor, serialize_patch_extractor
from .stage import Stage, StageState
from .words import deserialize_vocabulary, serialize_vocabulary

_MIN_MARGIN = -2
_PENALTY_PER_MARGIN = 0.8
# Takes a high-confidence detection below the threshold, but keeps it ranked above low-score detections.
_MIN_SCORE_MULTIPLIER = 0.35


class OutOfDistributionScorer(NamedTuple):
    """`weights` `(D, C)` and `biases` `(C,)`. A class without a penalty has zero weights and a bias of 1."""

    weights: Float32Array
    biases: Float32Array

    def score(self, features: Float32Array) -> Float32Array:
        # Not BLAS, whose rounding depends on the batch's shape.
        scores = np.einsum("nk,kc->nc", features, self.weights)
        return np.asarray(np.clip(scores + self.biases - 1, _MIN_MARGIN, 0))

    def to_arrays(self) -> dict[str, Array]:
        return {"weights": self.weights, "biases": self.biases}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> OutOfDistributionScorer:
        return cls(arrays["weights"], arrays["biases"])


class OutOfDistributionStage[ExtractorType: Extractor[Any, Any]](
    Stage[ExtractorType, OutOfDistributionScorer]
):
    """A stage whose negative margins reduce the calibrated scores. See `Stage` for the methods."""

    batch_size = 256

    def compute_score_multipliers(self, margins: FloatArray) -> FloatArray:
        """Apply a fixed penalty: the training set has no out-of-distribution images to fit one on."""
        return np.clip(1 + _PENALTY_PER_MARGIN * margins, _MIN_SCORE_MULTIPLIER, 1)


class WordOutOfDistributionStage(OutOfDistributionStage[WordFrequencyExtractor]):
    """The out-of-distribution score of a box's visual word frequencies."""

    kind = "word-typicality"
    version = 1

    def get_state(self) -> StageState:
        settings, groups = serialize_vocabulary(self.extractor.vocabulary)
        return StageState(settings, {**groups, "word_typicality": self.scorer.to_arrays()})

    @classmethod
    def from_state(cls, state: StageState) -> Self:
        scorer = OutOfDistributionScorer.from_arrays(state.groups["word_typicality"])
        return cls(WordFrequencyExtractor(deserialize_vocabulary(state)), scorer)


class PatchOutOfDistributionStage(OutOfDistributionStage[PatchExtractor]):
    """The out-of-distribution score of a box's pooled backbone features."""

    kind = "patch-typicality"
    version = 1

    def get_state(self) -> StageState:
        settings, groups = serialize_patch_extractor(self.extractor)
        return StageState(settings, {**groups, "patch_typicality": self.scorer.to_arrays()})

    @classmethod
    def from_state(cls, state: StageState) -> Self:
        scorer = OutOfDistributionScorer.from_arrays(state.groups["patch_typicality"])
        return cls(deserialize_patch_extractor(state), scorer)
