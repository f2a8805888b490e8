"""Training of the Fisher vector stage, from the vocabulary and examples of the preceding word stage."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ...datasets import Sample
from ...detector.stages import FisherStage
from ...detector.stages.linear import LinearScorer
from ...features import FisherEncoder, WordMaps
from ...features.bag_of_words.word_maps import POINT_STRIDE
from ...features.extractors import FisherExtractor, Vocabulary
from ...runtime.arrays import Array, Int8Array
from ...runtime.cache.store import CacheEntry
from ..config import Recipe
from ..context import FittedStage, ResourceEstimate, TrainingContext
from ..data.training_set import TrainingSet
from ..svm.backend import SVMBackend
from ..svm.examples import select_rescoring_examples
from ..svm.linear import LinearSVM
from ..svm.solving import fit_class_svms
from .vocabulary import estimate_descriptor_count, sample_codebook_images

_MIXTURE_PIXEL_COUNT = 6e6  # in the images that the Gaussian mixture is fitted on
_MIN_MIXTURE_IMAGES = 4
_CACHE_BYTES_PER_POINT = 22
_CACHE_BYTES_PER_CLASS = 2e6


def fit_stage(context: TrainingContext, previous_stage: FittedStage | None) -> FittedStage:
    """Fit the Gaussian mixture, and one linear SVM per class.

    Parameters
    ----------
    context : TrainingContext
    previous_stage : FittedStage
        The word stage.

    Returns
    -------
    FittedStage
    """
    assert previous_stage is not None  # the recipe is validated
    training_set, vocabulary = context.training_set, previous_stage.stage.extractor.vocabulary
    image_count = max(_MIN_MIXTURE_IMAGES, round(_MIXTURE_PIXEL_COUNT / training_set.working_size.side**2))
    image_indices = sample_codebook_images(context)[:image_count]
    compute_word_maps = partial(_compute_word_maps, training_set, vocabulary)
    word_maps = list(context.workers.map(compute_word_maps, image_indices, "fitting Gaussian mixture"))
    encoder = FisherEncoder.fit(next(iter(vocabulary.codebooks.values())), word_maps)
    backend = FisherBackend(training_set, FisherExtractor(vocabulary, encoder))
    examples = select_rescoring_examples(training_set, previous_stage.examples, context.seed)
    return fit_class_svms(context, backend, examples, "fitting Fisher vector SVMs")


def estimate_resources(recipe: Recipe, samples: Sequence[Sample], pixel_count: float) -> ResourceEstimate:
    """Estimate the cache size. The features reuse the memory that the word stage has released."""
    point_bytes = estimate_descriptor_count(recipe, pixel_count) * _CACHE_BYTES_PER_POINT / POINT_STRIDE
    return ResourceEstimate(point_bytes + len(recipe.classes) * _CACHE_BYTES_PER_CLASS, 0)


def _compute_word_maps(training_set: TrainingSet, vocabulary: Vocabulary, image_index: int) -> WordMaps:
    return vocabulary.compute_feature_maps(training_set.get_image_context(image_index), with_points=True)


class FisherBackend(SVMBackend[FisherExtractor]):
    """Linear SVMs on int8 Fisher vectors."""

    solver_type = LinearSVM

    def extract_class_features(
        self, class_examples: list[Array], estimated_bytes: list[float], job_count: int
    ) -> list[Int8Array]:
        feature_dim = self.extractor.encoder.feature_dim
        class_vectors = [np.empty((len(examples), feature_dim), np.int8) for examples in class_examples]
        for image_vectors, copy_ranges in self.iterate_image_features(class_examples, job_count):
            for output_index, destination, source in copy_ranges:
                class_vectors[output_index][destination] = image_vectors[source]
        return class_vectors

    def count_bytes(self, features: Int8Array) -> int:
        return features.nbytes

    def export_parameters(self, svm: LinearSVM) -> CacheEntry:
        return {"weights": svm.coef_, "biases": np.array([svm.intercept_])}

    def build_stage(self, class_parameters: Sequence[CacheEntry]) -> FisherStage:
        weights = np.vstack([parameters["weights"] for parameters in class_parameters])
        biases = np.concatenate([parameters["biases"] for parameters in class_parameters])
        return FisherStage(self.extractor, LinearScorer(weights, biases))
