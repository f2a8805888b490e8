"""Logistic regression with a Gaussian prior, for the post-processor's weights."""

import numpy as np
from scipy.optimize import minimize

from ..detector.candidates import Candidates
from ..detector.logistic import sigmoid
from ..runtime.arrays import BoolArray, Float64Array, FloatArray

_PRIOR_MARGIN_WEIGHT = (
    3.0  # without data, a first-stage margin of 0 means a probability of 0.5, and 1 of 0.95
)
_SHARED_PENALTY = 1.0
_CLASS_PENALTY = 10.0  # keeps a class with few examples near the shared model
_IDENTITY_SCALING = np.array([1.0, 0.0])


def fit_class_models(
    candidates: Candidates, targets: FloatArray, class_count: int, non_negative_feature: str | None = None
) -> Float64Array:
    """Return `(class_count, features + 1)` weights, bias last, shrunk toward a model of all classes.

    `targets` run from 0 to 1, and NaN excludes a candidate. The weight of `non_negative_feature`, if the
    candidates have it, is constrained to be at least 0.
    """
    has_target = ~np.isnan(targets)
    features = np.column_stack([candidates.features[has_target], np.ones(has_target.sum())])
    class_indices, targets = candidates.class_indices[has_target], targets[has_target]
    is_unconstrained = np.array(
        [feature_name != non_negative_feature for feature_name in (*candidates.feature_names, "bias")]
    )

    def fit_subset(rows: BoolArray | slice, prior: Float64Array, penalty: float) -> Float64Array:
        weights = _fit_logistic(features[rows], targets[rows], prior, penalty)
        if (weights[~is_unconstrained] < 0).any():
            weights = _fit_logistic(features[rows] * is_unconstrained, targets[rows], prior, penalty)
            weights *= is_unconstrained
        return weights

    margin_prior = _PRIOR_MARGIN_WEIGHT * (np.arange(features.shape[1]) == 0)
    shared_weights = fit_subset(slice(None), margin_prior, _SHARED_PENALTY)
    return np.array(
        [
            fit_subset(class_indices == class_index, shared_weights, _CLASS_PENALTY)
            for class_index in range(class_count)
        ]
    )


def fit_platt_scaling(log_odds: FloatArray, targets: FloatArray) -> Float64Array:
    """Return a slope and a bias for `log_odds`, shrunk toward the identity."""
    features = np.column_stack([log_odds, np.ones(len(log_odds))]).astype(np.float64)
    return _fit_logistic(features, targets, _IDENTITY_SCALING, _CLASS_PENALTY)


def _fit_logistic(
    features: Float64Array, targets: FloatArray, prior: Float64Array, penalty: float
) -> Float64Array:
    """Minimise cross-entropy + `penalty` / 2 × |weights − `prior`|²."""

    def compute_loss_and_gradient(weights: Float64Array) -> tuple[float, Float64Array]:
        logits, deviation = features @ weights, weights - prior
        loss = (np.logaddexp(0, logits) - targets * logits).sum() + penalty / 2 * deviation @ deviation
        return float(loss), features.T @ (sigmoid(logits) - targets) + penalty * deviation

    def compute_hessian(weights: Float64Array) -> Float64Array:
        probabilities = sigmoid(features @ weights)
        weighted_features = features * (probabilities * (1 - probabilities))[:, None]
        return np.asarray(features.T @ weighted_features + penalty * np.eye(len(prior)))

    solution = minimize(
        compute_loss_and_gradient, prior, jac=True, hess=compute_hessian, method="trust-exact", tol=1e-2
    )
    return np.asarray(solution.x)
