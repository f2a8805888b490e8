"""An SVM stage's predictions for the flip test."""

from functools import partial
from typing import Any

import numpy as np

from ...detector.stages import AnyStage
from ...runtime.arrays import Array, Float32Array
from ..context import TrainingContext
from ..data.flip_test import PROBES_PER_CLASS, FlipPredictions
from ..data.training_set import TrainingSet
from .backend import SVMBackend, load_example_image
from .examples import ExampleRole
from .solving import fit_class_svms


def predict_flipped_probes(
    context: TrainingContext, backend: SVMBackend[Any], examples: Array
) -> FlipPredictions:
    """Fit one-vs-rest SVMs to the first positives of each class, and classify their flipped images.

    Parameters
    ----------
    context : TrainingContext
    backend : SVMBackend
    examples : array of `EXAMPLE_DTYPE`
        None is flipped.

    Returns
    -------
    FlipPredictions
        A prediction is reliable if its margin is positive.
    """
    class_indices = np.arange(len(context.training_set.classes))
    positives = examples[examples["role"] == ExampleRole.POSITIVE]
    probes = np.concatenate(
        [
            positives[positives["class_index"] == class_index][:PROBES_PER_CLASS]
            for class_index in class_indices
        ]
    )
    one_vs_rest_examples, svm_indices = (
        np.tile(probes, len(class_indices)),
        np.repeat(class_indices, len(probes)),
    )
    one_vs_rest_examples["role"][one_vs_rest_examples["class_index"] != svm_indices] = (
        ExampleRole.HARD_NEGATIVE
    )
    one_vs_rest_examples["class_index"] = svm_indices
    stage = fit_class_svms(
        context._replace(folds=()), backend, one_vs_rest_examples, "fitting flip test SVMs"
    ).stage
    probes["is_flipped"] = True
    score_probe = partial(_score_examples, context.training_set, stage)
    margins = np.vstack(list(context.workers.map(score_probe, probes[:, None], "scoring flipped objects")))
    return FlipPredictions(probes["class_index"], margins.argmax(axis=1), margins.max(axis=1) > 0)


def _score_examples(training_set: TrainingSet, stage: AnyStage, examples: Array) -> Float32Array:
    return stage.score(*load_example_image(training_set, examples)).margins
