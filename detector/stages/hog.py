"""The HOG stage: class margins and box deltas by kernel ridge regression on HOG features.

An output is `bias + Σ weight × exp(−gamma × |features − landmark|²)`. The Nyström landmarks are the features
of a sample of the training boxes.
"""

from typing import NamedTuple, Self

import numpy as np

from ...features.hog import HOGExtractor
from ...runtime.arrays import Array, Float32Array
from .stage import BoxRegressionStage, StageState


class NystromLandmarks(NamedTuple):
    """The landmarks' `features` `(L, D)`, their `squared_norms` `(L,)`, and the RBF kernel's `gamma`."""

    features: Float32Array
    squared_norms: Float32Array
    gamma: np.float32

    @classmethod
    def from_features(cls, features: Float32Array, gamma: float) -> NystromLandmarks:
        features = features.astype(np.float16).astype(np.float32)  # the precision of a model file
        return cls(features, np.einsum("nk,nk->n", features, features), np.float32(gamma))

    def compute_kernel(self, features: Float32Array) -> Float32Array:
        """Return the `(N, L)` RBF kernel between `features` `(N, D)` and the landmarks."""
        exponents = 2 * features @ self.features.T
        exponents -= self.squared_norms
        exponents -= np.einsum("nk,nk->n", features, features)[:, None]
        exponents *= self.gamma
        return np.asarray(np.exp(exponents, out=exponents))


class KernelRidgeModel(NamedTuple):
    """`weights` `(L, output_count)` and `biases`, whose outputs are class margins and box deltas."""

    landmarks: NystromLandmarks
    weights: Float32Array
    biases: Float32Array

    def score(self, features: Float32Array) -> Float32Array:
        return np.asarray(self.landmarks.compute_kernel(features) @ self.weights + self.biases)


class HOGStage(BoxRegressionStage[HOGExtractor, KernelRidgeModel]):
    """Kernel ridge regression on HOG features. See `Stage` for the methods."""

    kind = "templates"
    version = 1
    batch_size = 256

    def get_state(self) -> StageState:
        landmarks, weights, biases = self.scorer
        arrays: dict[str, Array] = {
            "exemplars": landmarks.features.astype(np.float16),
            "weights": weights,
            "biases": biases,
        }
        return StageState({"sharpness": float(landmarks.gamma)}, {"templates": arrays})

    @classmethod
    def from_state(cls, state: StageState) -> Self:
        arrays = state.groups["templates"]
        landmarks = NystromLandmarks.from_features(arrays["exemplars"], state.settings["sharpness"])
        return cls(HOGExtractor(), KernelRidgeModel(landmarks, arrays["weights"], arrays["biases"]))
