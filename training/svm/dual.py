"""Dual coordinate descent for an SVM, with any kernel whose decision function is cheap to update.

The problem is: minimize `½ Σᵢⱼ αᵢ αⱼ yᵢ yⱼ K(xᵢ, xⱼ) − Σᵢ αᵢ`, with `0 ≤ αᵢ ≤ Cᵢ` and `Σᵢ αᵢ yᵢ = 0`. A step
scores one example and then updates its α. Neither needs a kernel matrix if the kernel expansion
`Σᵢ αᵢ yᵢ K(xᵢ, ·)` is maintained as weights or as a table. The equality constraint is enforced by an
augmented Lagrangian, whose multiplier is the bias.
"""

import logging
from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin

from ...runtime.arrays import Array, Float64Array, Int64Array
from ...runtime.errors import SeldetError
from ...runtime.jit.kernels import inlined

_CONSTRAINT_PENALTY = 0.05  # on `Σ αᵢ yᵢ`, relative to the kernel's diagonal
_MAX_EPOCHS = 1000
_MAX_BIAS_SAMPLES = 50

logger = logging.getLogger("seldet")


class SolverState(NamedTuple):
    """Per example: y, C, K(x, x), α and the last gradient. `bias` has one element, so that it is mutable."""

    signs: Float64Array
    upper_bounds: Float64Array
    kernel_diagonal: Float64Array
    alphas: Float64Array
    gradients: Float64Array
    bias: Float64Array
    penalty: float


class DualSVM(ClassifierMixin, BaseEstimator, ABC):  # type: ignore[misc]
    """The base class of binary SVMs. A subclass maintains the kernel expansion.

    Parameters
    ----------
    C : float
        The cost of a margin violation.
    tolerance : float
        Fitting stops when no example violates the optimality conditions by more than this.
    seed : int
        Determines the order of the coordinate updates.

    Attributes
    ----------
    classes_ : array
        The sorted labels. The last is the positive class.
    dual_coef_ : (N,) float64 array
        The α of every training example.
    intercept_ : float
    converged_ : bool
        Whether `tolerance` was reached.
    """

    def __init__(self, C: float = 1.0, tolerance: float = 0.05, seed: int = 0) -> None:
        self.C = C
        self.tolerance = tolerance
        self.seed = seed

    def fit(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, warm_start: ArrayLike = 0.0
    ) -> Self:
        """Fit the SVM.

        Parameters
        ----------
        X : (N, D) features
            In a form that the subclass accepts.
        y : (N,) array_like
            At most two distinct labels, of which the greater is positive.
        sample_weight : (N,) array_like, optional
            Multiplies each example's `C`.
        warm_start : float or (N,) array_like
            The initial αs.

        Returns
        -------
        self
        """
        if not self.C > 0:
            raise SeldetError(f"C must be positive, got {self.C}")
        features = self._validate_features(X)
        signs = self._encode_labels(np.asarray(y), features.shape[0])
        sample_weights = np.asarray(1 if sample_weight is None else sample_weight, np.float64)
        upper_bounds = np.broadcast_to(self.C * sample_weights, signs.shape).copy()
        alphas = np.minimum(np.asarray(warm_start, np.float64), upper_bounds)
        kernel_diagonal = self._initialize_expansion(features, alphas * signs)
        free_indices = np.flatnonzero((alphas > 0) & (alphas < upper_bounds))[:_MAX_BIAS_SAMPLES]
        residuals = signs[free_indices] - self._evaluate_expansion(features, free_indices)
        bias = np.array([residuals.sum() / max(1, len(free_indices))])
        penalty = _CONSTRAINT_PENALTY * self._estimate_kernel_scale(features, kernel_diagonal)
        state = SolverState(signs, upper_bounds, kernel_diagonal, alphas, np.zeros(len(signs)), bias, penalty)
        self.converged_ = self._solve_dual(features, state)
        if not self.converged_:
            logger.warning("the SVM did not converge in %d epochs; try a C below %g", _MAX_EPOCHS, self.C)
        self.dual_coef_, self.intercept_ = alphas, float(bias[0])
        return self

    def decision_function(self, X: Any) -> Float64Array:
        """Compute margins.

        Parameters
        ----------
        X : (N, D) features

        Returns
        -------
        margins : (N,) float64 array
            Above 0 for the positive class.
        """
        features = self._validate_features(X)
        return self._evaluate_expansion(features, np.arange(features.shape[0])) + self.intercept_

    def predict(self, X: Any) -> Array:
        """Predict labels.

        Parameters
        ----------
        X : (N, D) features

        Returns
        -------
        labels : (N,) array
            Elements of `classes_`.
        """
        return np.asarray(self.classes_[np.where(self.decision_function(X) > 0, -1, 0)])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _encode_labels(self, labels: Array, example_count: int) -> Float64Array:
        """Set `classes_`, and return each example's sign. A single numeric class is positive if above 0."""
        if labels.shape != (example_count,):
            raise SeldetError(f"y must have shape ({example_count},), got {labels.shape}")
        self.classes_ = np.unique(labels)
        if len(self.classes_) > 2:
            raise SeldetError(
                f"y must have at most two classes, got {len(self.classes_)}; use OneVsRestClassifier"
            )
        is_single_numeric_class = len(self.classes_) < 2 and labels.dtype.kind in "biuf"
        return np.where(labels > 0 if is_single_numeric_class else labels == self.classes_[-1], 1.0, -1.0)

    def _solve_dual(self, features: Any, state: SolverState) -> bool:
        """Run epochs until convergence or `_MAX_EPOCHS`, and return whether the solver converged."""
        signs, upper_bounds, _, alphas, gradients, bias, penalty = state
        rng = np.random.default_rng(self.seed)
        all_indices = active_indices = np.flatnonzero(upper_bounds > 0)
        for _ in range(_MAX_EPOCHS):
            previous_alphas = alphas.copy()
            self._run_epoch(features, rng.permutation(active_indices), state)
            max_violation = np.abs(gradients[alphas != previous_alphas]).max(initial=0)
            bias_update = penalty * (alphas * signs).sum()
            if max_violation > self.tolerance:
                # Shrinking: skip examples whose gradient holds them at a bound, until the others converge.
                bound_gradients = np.where(
                    alphas == 0, gradients, np.where(alphas == upper_bounds, -gradients, 0)
                )
                active_indices = active_indices[bound_gradients[active_indices] <= max_violation / 4]
            elif len(active_indices) < len(all_indices):
                active_indices = all_indices
            elif abs(bias_update) <= self.tolerance:
                return True
            bias += bias_update
        return False

    def _validate_features(self, features: Any) -> Any:
        """Convert `features` to the form that the other methods take, which has a `shape`."""
        return features

    def _estimate_kernel_scale(self, features: Any, kernel_diagonal: Float64Array) -> float:
        """Return the typical K(x, x)."""
        return 1.0

    @abstractmethod
    def _initialize_expansion(self, features: Any, coefficients: Float64Array) -> Float64Array:
        """Set the kernel expansion to `Σᵢ coefficientsᵢ K(xᵢ, ·)`, and return each `K(xᵢ, xᵢ)`."""

    @abstractmethod
    def _evaluate_expansion(self, features: Any, indices: Int64Array) -> Float64Array:
        """Return the kernel expansion's values at `features[indices]`."""

    @abstractmethod
    def _run_epoch(self, features: Any, indices: Int64Array, state: SolverState) -> None:
        """Call `update_alpha` for each of `indices` in order, and add each update to the kernel expansion."""


@inlined
def update_alpha(state: SolverState, example_index: int, score: float) -> float:
    """Optimize one example's α, given the kernel expansion's `score` for it. Return the change in `α y`."""
    signs, upper_bounds, kernel_diagonal, alphas, gradients, bias, penalty = state
    i = example_index
    gradients[i] = signs[i] * (score + bias[0]) - 1
    unclipped_alpha = alphas[i] - gradients[i] / (kernel_diagonal[i] + penalty)
    alpha = min(max(unclipped_alpha, 0.0), upper_bounds[i])
    coefficient_delta = (alpha - alphas[i]) * signs[i]
    alphas[i] = alpha
    bias[0] += penalty * coefficient_delta
    return float(coefficient_delta)
