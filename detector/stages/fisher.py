"""The Fisher vector stage, which rescores the top candidates with one linear SVM per class."""

from typing import Self

import numpy as np

from ...features import FisherEncoder
from ...features.extractors import FisherExtractor
from ...features.image_context import ImageContext
from ...runtime.arrays import Array, Float64Array, Int8Array, IntArray
from .linear import LinearScorer
from .stage import Stage, StageOutput, StageState
from .words import deserialize_vocabulary, serialize_vocabulary


class FisherStage(Stage[FisherExtractor, LinearScorer]):
    """Linear SVMs on int8 Fisher vectors. See `Stage` for the methods."""

    kind = "fisher"
    version = 1
    batch_size = 32

    def score_pairs(
        self, image_context: ImageContext, boxes: Float64Array, box_indices: IntArray, class_indices: IntArray
    ) -> StageOutput:
        """Compute only the requested dot products, because Fisher vectors are high-dimensional."""
        margins = np.empty(len(box_indices), np.float32)
        unique_indices = np.unique(box_indices)

        def score_batch(batch_slice: slice, vectors: Int8Array) -> None:
            batch_indices = unique_indices[batch_slice]
            pair_indices = np.flatnonzero(np.isin(box_indices, batch_indices))
            vector_indices = batch_indices.searchsorted(box_indices[pair_indices])
            margins[pair_indices] = self.scorer.score_pairs(
                vectors, vector_indices, class_indices[pair_indices]
            )

        self.process_batches(image_context, boxes[unique_indices], score_batch)
        return StageOutput(boxes[box_indices], margins)

    def get_state(self) -> StageState:
        settings, groups = serialize_vocabulary(self.extractor.vocabulary)
        encoder = self.extractor.encoder
        mixture_arrays: dict[str, Array] = {
            "branch_of_word": encoder.branch_indices,
            "means": encoder.means,
            "spreads": encoder.stds,
            "shares": encoder.priors,
        }
        scorer_arrays: dict[str, Array] = {"weights": self.scorer.weights, "biases": self.scorer.biases}
        return StageState(settings, {**groups, "fisher": mixture_arrays, "second_stage": scorer_arrays})

    @classmethod
    def from_state(cls, state: StageState) -> Self:
        mixture_arrays, scorer_arrays = state.groups["fisher"], state.groups["second_stage"]
        encoder = FisherEncoder(
            mixture_arrays["branch_of_word"],
            mixture_arrays["means"],
            mixture_arrays["spreads"],
            mixture_arrays["shares"],
        )
        scorer = LinearScorer(scorer_arrays["weights"], scorer_arrays["biases"])
        return cls(FisherExtractor(deserialize_vocabulary(state), encoder), scorer)
