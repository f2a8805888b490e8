"""Per-class logistic models on candidate features."""

import numpy as np

from ..runtime.arrays import Float64Array, FloatArray
from .candidates import Candidates


def compute_logits(parameters: Float64Array, candidates: Candidates) -> Float64Array:
    """Apply `parameters` `(classes, features + 1)`, with the bias last, to each candidate's features."""
    candidate_parameters = parameters[candidates.class_indices]
    weights, biases = candidate_parameters[:, :-1], candidate_parameters[:, -1]
    return np.asarray(np.einsum("nk,nk->n", weights, candidates.features) + biases)


def sigmoid(logits: FloatArray) -> FloatArray:
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))


def compute_log_odds(probabilities: FloatArray) -> FloatArray:
    """Invert `sigmoid`, with a finite result at 0 and 1."""
    clipped_probabilities = np.clip(probabilities, np.finfo(float).tiny, 1 - np.finfo(float).eps)
    return np.asarray(np.log(clipped_probabilities) - np.log1p(-clipped_probabilities))
