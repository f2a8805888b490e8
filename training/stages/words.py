"""Training of the paper's stage: codebooks, initial examples, then rounds of hard-negative mining."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ...datasets import Sample
from ...detector.stages import WordStage
from ...detector.stages.tables import ScoreTables
from ...features import Histograms
from ...features.bag_of_words.histograms import LEVEL_COUNT
from ...features.extractors import PyramidExtractor
from ...runtime.arrays import Array
from ...runtime.cache.store import CacheEntry
from ..config import Recipe
from ..context import FittedStage, ResourceEstimate, TrainingContext
from ..data.flip_test import find_flip_invariant_classes
from ..svm.backend import SVMBackend
from ..svm.examples import add_flipped_positives, mine_hard_negatives, sample_initial_examples
from ..svm.flip_predictions import predict_flipped_probes
from ..svm.intersection import IntersectionSVM
from ..svm.solving import fit_class_svms
from .vocabulary import estimate_descriptor_count, fit_vocabulary

_CACHE_BYTES_PER_WORD = 1.0
_BYTES_PER_EXAMPLE = 150_000
_OVERALLOCATION_FACTOR = 1.5  # for histograms that exceed their estimate; untouched pages use no memory


def fit_stage(context: TrainingContext, previous_stage: FittedStage | None) -> FittedStage:
    """Fit the vocabulary, and one intersection-kernel SVM per class.

    Parameters
    ----------
    context : TrainingContext
    previous_stage : FittedStage or None
        Unused.

    Returns
    -------
    FittedStage
    """
    training_set, recipe, workers = context.training_set, context.recipe, context.workers
    image_indices = range(len(training_set))
    extractor = PyramidExtractor(fit_vocabulary(context), recipe.build_pyramids())
    backend = HistogramBackend(training_set, extractor)
    sample_image = partial(sample_initial_examples, training_set, recipe, extractor, context.seed)
    examples = np.concatenate(list(workers.map(sample_image, image_indices, "extracting features")))
    if recipe.mirror:
        predict_probes = partial(predict_flipped_probes, context, backend, examples)
        flip_invariant_classes = find_flip_invariant_classes(training_set.classes, predict_probes)
        examples = add_flipped_positives(examples, flip_invariant_classes)
    fit_count = recipe.rounds + 1
    for round_number in range(1, fit_count):
        progress_label = f"fitting SVMs {round_number}/{fit_count}"
        fitted_stage = fit_class_svms(context._replace(folds=()), backend, examples, progress_label)
        if context.on_round:
            context.on_round(fitted_stage.stage.scorer)
        mine_image = partial(mine_hard_negatives, training_set, recipe, fitted_stage.stage, fitted_stage.key)
        progress_label = f"mining hard negatives {round_number}/{recipe.rounds}"
        examples = np.concatenate(
            [fitted_stage.examples, *workers.map(mine_image, image_indices, progress_label)]
        )
    return fit_class_svms(context, backend, examples, f"fitting SVMs {fit_count}/{fit_count}")


def estimate_resources(recipe: Recipe, samples: Sequence[Sample], pixel_count: float) -> ResourceEstimate:
    """Estimate the cache size of word maps and score tables, and the memory of histograms and tables."""
    class_count = len(recipe.classes)
    cell_count = sum(pyramid.cell_count for pyramid in recipe.build_pyramids())
    table_bytes = class_count * recipe.words * LEVEL_COUNT * cell_count
    initial_example_count = sum(len(sample.boxes) for sample in samples) * (recipe.near_misses or 100)
    example_count = initial_example_count + len(samples) * class_count * recipe.rounds * recipe.mined
    descriptor_count = estimate_descriptor_count(recipe, pixel_count)
    word_map_bytes = _CACHE_BYTES_PER_WORD * len(recipe.descriptors) * descriptor_count
    return ResourceEstimate(
        word_map_bytes + table_bytes / 2 * (recipe.rounds + 6),
        min(recipe.memory * 1e9, example_count * _BYTES_PER_EXAMPLE) + 7 * table_bytes,
    )


class HistogramBackend(SVMBackend[PyramidExtractor]):
    """Intersection-kernel SVMs on sparse histograms."""

    solver_type = IntersectionSVM

    def extract_class_features(
        self, class_examples: list[Array], estimated_bytes: list[float], job_count: int
    ) -> list[Histograms]:
        encoder = self.extractor.encoder
        cell_count = len(encoder.cell_weights)
        class_codes = [
            np.empty(int(_OVERALLOCATION_FACTOR * byte_count / 2), np.uint16)
            for byte_count in estimated_bytes
        ]
        class_starts = [np.zeros(len(examples) * cell_count + 1, np.int64) for examples in class_examples]
        for histograms, copy_ranges in self.iterate_image_features(class_examples, job_count):
            for output_index, destination, source in copy_ranges:
                codes, starts = class_codes[output_index], class_starts[output_index]
                source_starts = histograms.offsets[source.start * cell_count : source.stop * cell_count + 1]
                output_starts = starts[destination.start * cell_count : destination.stop * cell_count + 1]
                output_starts[:] = source_starts - source_starts[0] + output_starts[0]
                start, stop = output_starts[0], output_starts[-1]
                if stop > len(codes):
                    codes.resize(stop + stop // 8, refcheck=False)
                codes[start:stop] = histograms.codes[source_starts[0] : source_starts[-1]]
        return [
            Histograms(codes[: starts[-1]], starts, encoder.cell_weights, encoder.words)
            for codes, starts in zip(class_codes, class_starts, strict=True)
        ]

    def count_bytes(self, features: Histograms) -> int:
        return features.codes.nbytes + features.offsets.nbytes

    def export_parameters(self, svm: IntersectionSVM) -> CacheEntry:
        tables = ScoreTables.from_exact(svm.table_, svm.intercept_)
        return {"slopes": tables.slopes, "scales": tables.scales, "biases": tables.biases}

    def build_stage(self, class_parameters: Sequence[CacheEntry]) -> WordStage:
        class_tables = [ScoreTables.from_arrays(parameters) for parameters in class_parameters]
        return WordStage(self.extractor, ScoreTables.concatenate(class_tables))
