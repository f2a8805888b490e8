"""Training of the MLP head on a pretrained backbone's features.

An ensemble of four small heads is trained on one stream of examples, and the stage is their average. As many
heads as calibration needs each hold out one fold, so calibration requires no extra training. Features are
pooled from cached patches a few images at a time, so memory does not grow with the dataset.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ...datasets import Sample
from ...detector.stages.box_coder import DELTA_COUNT, concatenate_outputs
from ...detector.stages.network import MLPHead, NetworkStage
from ...features.network.backbone import EMBEDDING_DIM
from ...features.network.pooling import (
    CENTRE_OFFSET,
    FEATURE_DIM,
    PatchExtractor,
    drop_components,
    flip_features,
    get_patch_map,
)
from ...runtime.arrays import Float32Array, FloatArray, IntArray
from ...runtime.cache.store import CacheEntry, compute_digest
from ...runtime.parallel.threads import map_threads
from ...runtime.parallel.workers import Workers
from ..config import Recipe
from ..context import FOLD_COUNT, FittedStage, ResourceEstimate, TrainingContext
from ..data.copy_paste import add_copy_paste_samples
from ..data.flip_test import PROBES_PER_CLASS, FlipPredictions, find_flip_invariant_classes
from ..data.training_set import TrainingSet
from ..svm.examples import EXAMPLE_DTYPE
from .head_examples import ExampleSampler, compute_proposal_errors
from .mlp import MLPTrainer
from .targets import Targets

_PATCH_SIZE = 500 / 32  # in working pixels, so that a 500-pixel image enters the backbone at 448
_MAX_PCA_IMAGES = 200
_PCA_PATCHES_PER_IMAGE = 256
_MIN_HELD_OUT_FOLDS = 2  # for any dataset size: optional stages are evaluated on them
_DROPOUT_RATE = 0.5
_HIDDEN_DIM = 128
_MIN_EPOCHS = 8
_MIN_TOTAL_EXAMPLES = 60_000  # over all epochs, so that a small dataset gets more epochs
_EXAMPLES_PER_IMAGE = 64
_EXAMPLES_PER_OBJECT = 8
_SHUFFLE_BUFFER_SIZE = 8192  # examples
_MINING_START_FRACTION = 0.4  # of the training run


def fit_stage(context: TrainingContext, previous_stage: FittedStage | None) -> FittedStage:
    """Fit the PCA of the patch embeddings, and the ensemble of heads.

    Parameters
    ----------
    context : TrainingContext
    previous_stage : FittedStage or None
        Unused.

    Returns
    -------
    FittedStage
        Its head is already quantized, so saving the model changes no score.
    """
    fold_count = max(_MIN_HELD_OUT_FOLDS, len(context.get_calibration_folds()))
    context = add_copy_paste_samples(context)
    training_set, extractor, folds = context.training_set, _fit_extractor(context), context.folds[:fold_count]
    held_out_indices = [*folds, *[np.empty(0, int)] * (FOLD_COUNT - len(folds))]
    cache_key = compute_digest((extractor.digest, held_out_indices, context.seed, context.recipe.mirror))
    arrays = training_set.get_or_compute(
        "heads", cache_key, lambda: _EnsembleTrainer(context, extractor, held_out_indices).fit_heads()
    )
    stacked_parameters = (
        arrays["hidden_weights"],
        arrays["hidden_biases"],
        arrays["weights"],
        arrays["biases"],
    )
    heads = [MLPHead(*parameters) for parameters in zip(*stacked_parameters, strict=True)]
    average_head = _average_heads(training_set, heads, held_out_indices)
    stage = NetworkStage(extractor, MLPHead.from_quantized(average_head.quantize_weights()))
    fold_stages = [NetworkStage(extractor, head) for head in heads[: len(folds)]]
    return FittedStage(stage, fold_stages, cache_key, np.empty(0, EXAMPLE_DTYPE))


def estimate_resources(recipe: Recipe, samples: Sequence[Sample], pixel_count: float) -> ResourceEstimate:
    """Estimate the size of the cached patches and of the shuffle buffer."""
    patch_count = pixel_count / _PATCH_SIZE**2
    return ResourceEstimate(patch_count * EMBEDDING_DIM, 3 * 4 * FEATURE_DIM * _SHUFFLE_BUFFER_SIZE)


def _fit_extractor(context: TrainingContext) -> PatchExtractor:
    image_count = len(context.training_set)
    sample_embeddings = partial(_sample_embeddings, context.training_set, -(-image_count // _MAX_PCA_IMAGES))
    embeddings = list(context.workers.map(sample_embeddings, range(image_count), "extracting features"))
    return PatchExtractor.fit(_PATCH_SIZE, embeddings)


def _sample_embeddings(training_set: TrainingSet, image_stride: int, image_index: int) -> Float32Array:
    """Cache an image's proposals and patches. Return a sample of embeddings every `image_stride` images."""
    image_context = training_set.get_image_context(image_index)
    training_set.get_proposals(image_index, image_context)
    embeddings = get_patch_map(image_context, _PATCH_SIZE).dequantize_embeddings().reshape(-1, EMBEDDING_DIM)
    sample_count = 0 if image_index % image_stride else _PCA_PATCHES_PER_IMAGE
    return embeddings[np.random.default_rng(image_index).permutation(len(embeddings))[:sample_count]]


class _EnsembleTrainer:
    """Trains one head per entry of `held_out_indices`, on all images but those.

    `image_schedule` concatenates the image orders of all epochs. Each of `chunks` is a range of indices into
    it, whose examples fill the shuffle buffer once.
    """

    def __init__(
        self, context: TrainingContext, extractor: PatchExtractor, held_out_indices: Sequence[IntArray]
    ) -> None:
        training_set, rng = context.training_set, np.random.default_rng(context.seed)
        class_count = len(training_set.classes)
        self.context, self.held_out_indices = context, held_out_indices
        flip_invariant_classes = None
        if context.recipe.mirror:
            predict_probes = partial(_predict_flipped_probes, training_set, extractor)
            flip_invariant_classes = find_flip_invariant_classes(training_set.classes, predict_probes)
        self.sampler = ExampleSampler(training_set, extractor, flip_invariant_classes)
        self.head_trainers = [
            MLPTrainer(
                FEATURE_DIM,
                _HIDDEN_DIM,
                class_count,
                head_rng,
                partial(drop_components, _DROPOUT_RATE, head_rng),
            )
            for head_rng in rng.spawn(FOLD_COUNT)
        ]
        self.proposal_errors: dict[int, FloatArray] = {}

        object_counts = np.array(
            [ground_truth.is_positive.sum() for ground_truth in training_set.ground_truth]
        )
        self.example_counts = np.minimum(
            _EXAMPLES_PER_IMAGE + _EXAMPLES_PER_OBJECT * object_counts, _SHUFFLE_BUFFER_SIZE // 4
        )
        epoch_size = self.example_counts.sum()
        epoch_count = max(_MIN_EPOCHS, -(-_MIN_TOTAL_EXAMPLES // epoch_size))
        self.image_schedule = np.concatenate([rng.permutation(len(training_set)) for _ in range(epoch_count)])
        chunk_count = -(-epoch_count * epoch_size // _SHUFFLE_BUFFER_SIZE)
        self.chunks = np.array_split(np.arange(len(self.image_schedule)), chunk_count)

        capacity = max(self.example_counts[self.image_schedule[chunk]].sum() for chunk in self.chunks)
        self.feature_buffer = np.empty((capacity, FEATURE_DIM), np.float32)
        self.target_buffer = Targets(
            class_targets=np.empty((capacity, class_count), np.float32),
            class_mask=np.empty((capacity, class_count), bool),
            delta_targets=np.empty((capacity, DELTA_COUNT), np.float32),
            regression_mask=np.empty(capacity, bool),
        )

    def fit_heads(self) -> CacheEntry:
        """Train, mine hard negatives, and train again. Return the heads' stacked parameters."""
        serial_workers = Workers(1, progress=self.context.workers.progress)
        mining_start = round(_MINING_START_FRACTION * len(self.chunks))
        list(serial_workers.map(self._train_chunk, range(mining_start), "training heads 1/2"))
        self._mine_hard_negatives()
        list(
            serial_workers.map(self._train_chunk, range(mining_start, len(self.chunks)), "training heads 2/2")
        )
        heads = [trainer.head for trainer in self.head_trainers]
        return {
            "hidden_weights": np.stack([head.hidden_weights for head in heads]),
            "hidden_biases": np.stack([head.hidden_biases for head in heads]),
            "weights": np.stack([head.weights for head in heads]),
            "biases": np.stack([head.biases for head in heads]),
        }

    def _mine_hard_negatives(self) -> None:
        # A head's errors on its held-out fold are representative of those on new images.
        for fold, trainer in zip(self.context.folds, self.head_trainers, strict=False):
            stage = NetworkStage(self.sampler.extractor, trainer.head)
            compute_errors = partial(compute_proposal_errors, self.context.training_set, stage)
            errors = self.context.workers.map(compute_errors, fold, "mining hard negatives")
            self.proposal_errors.update(zip(fold, errors, strict=True))

    def _train_chunk(self, chunk_index: int) -> None:
        schedule_indices = self.chunks[chunk_index]
        image_indices = self.image_schedule[schedule_indices]
        example_counts = self.example_counts[image_indices]
        example_image_indices, buffer_stops = (
            np.repeat(image_indices, example_counts),
            np.cumsum(example_counts),
        )
        progress_range = chunk_index / len(self.chunks), (chunk_index + 1) / len(self.chunks)

        def fill_buffer(i: int) -> None:
            rng = np.random.default_rng([self.context.seed, schedule_indices[i]])
            errors = self.proposal_errors.get(image_indices[i])
            features, targets = self.sampler.sample_examples(image_indices[i], example_counts[i], errors, rng)
            for buffer, array in zip(
                (self.feature_buffer, *self.target_buffer), (features, *targets), strict=True
            ):
                buffer[buffer_stops[i] - len(array) : buffer_stops[i]] = array

        def train_head(head_index: int) -> None:
            example_indices = np.flatnonzero(
                ~np.isin(example_image_indices, self.held_out_indices[head_index])
            )
            trainer = self.head_trainers[head_index]
            trainer.partial_fit(self.feature_buffer, self.target_buffer, example_indices, *progress_range)

        map_threads(fill_buffer, range(len(image_indices)), self.context.workers.jobs)
        map_threads(train_head, range(FOLD_COUNT), self.context.workers.jobs)


def _predict_flipped_probes(training_set: TrainingSet, extractor: PatchExtractor) -> FlipPredictions:
    """Classify flipped probes by nearest neighbour. Only probes that are correct unflipped are reliable."""
    probe_counts = np.zeros(len(training_set.classes), int)
    image_features, image_labels = [], []
    for image_index, ground_truth in enumerate(training_set.ground_truth):
        is_candidate = ground_truth.is_positive & (
            probe_counts[ground_truth.class_indices] < PROBES_PER_CLASS
        )
        object_indices = np.flatnonzero(is_candidate)[:PROBES_PER_CLASS]
        if len(object_indices):
            feature_maps = extractor.compute_feature_maps(training_set.get_image_context(image_index))
            image_features.append(
                extractor.extract_features(feature_maps, ground_truth.boxes[object_indices])
            )
            image_labels.append(ground_truth.class_indices[object_indices])
            np.add.at(probe_counts, image_labels[-1], 1)
    features, labels = np.vstack(image_features), np.concatenate(image_labels)
    cell_features = features[:, :CENTRE_OFFSET]
    reference_features = cell_features / (np.linalg.norm(cell_features, axis=1, keepdims=True) + 1e-9)

    def predict_labels(query_features: Float32Array) -> IntArray:
        similarities = query_features[:, :CENTRE_OFFSET] @ reference_features.T
        np.fill_diagonal(similarities, -np.inf)
        return np.asarray(labels[similarities.argmax(axis=1)])

    is_reliable = predict_labels(features) == labels
    flip_features(features)
    return FlipPredictions(labels, predict_labels(features), is_reliable)


def _average_heads(
    training_set: TrainingSet, heads: Sequence[MLPHead], held_out_indices: Sequence[IntArray]
) -> MLPHead:
    """Merge `heads` into one wide head that outputs their average.

    A head is excluded from the average for classes absent from its training folds.
    """
    class_indices = np.arange(len(training_set.classes))
    image_has_class = np.array(
        [
            np.isin(class_indices, ground_truth.class_indices[ground_truth.is_positive])
            for ground_truth in training_set.ground_truth
        ]
    )
    head_has_class = np.array(
        [np.delete(image_has_class, indices, axis=0).any(axis=0) for indices in held_out_indices]
    )
    head_has_deltas = np.tile(head_has_class.any(axis=1, keepdims=True), DELTA_COUNT)
    ensemble_weights = concatenate_outputs(head_has_class, head_has_deltas).astype(np.float32)
    ensemble_weights[:, ~ensemble_weights.any(axis=0)] = 1
    ensemble_weights /= ensemble_weights.sum(axis=0)
    return MLPHead(
        np.hstack([head.hidden_weights for head in heads]),
        np.concatenate([head.hidden_biases for head in heads]),
        np.vstack([head.weights * weights for head, weights in zip(heads, ensemble_weights, strict=True)]),
        (np.array([head.biases for head in heads]) * ensemble_weights).sum(axis=0),
    )
