"""Minibatch training of an MLP head with AdamW (Loshchilov and Hutter, 2019).

The loss is each class's binary cross-entropy against a soft target, plus a Huber loss on the box deltas.
"""

from collections.abc import Callable

import numpy as np

from ...detector.logistic import sigmoid
from ...detector.stages.box_coder import DELTA_COUNT, concatenate_outputs, split_outputs
from ...detector.stages.network import MLPHead
from ...runtime.arrays import Float32Array, IntArray
from ...runtime.jit.kernels import kernel
from .targets import Targets

_BATCH_SIZE = 128
_LEARNING_RATE = 2e-3
_WEIGHT_DECAY = 0.1
_WARMUP_FRACTION = 0.05
_HUBER_DELTA = 0.25
_INITIAL_LOGIT = -4.0  # most boxes are negatives for a given class
_BETA1, _BETA2 = 0.9, 0.99


class MLPTrainer:
    """A randomly initialized head, and its optimizer state.

    Parameters
    ----------
    input_dim, hidden_dim, class_count : int
    rng : numpy.random.Generator
        For the initial weights and the order of the examples.
    apply_dropout : callable
        Modifies each batch of features in place.

    Attributes
    ----------
    head : MLPHead
        Updated in place.
    """

    def __init__(
        self,
        input_dim: int,
        hidden_dim: int,
        class_count: int,
        rng: np.random.Generator,
        apply_dropout: Callable[[Float32Array], None],
    ) -> None:
        def initialize_weights(fan_in: int, fan_out: int, gain: float) -> Float32Array:
            return rng.standard_normal((fan_in, fan_out), np.float32) * np.float32(gain / np.sqrt(fan_in))

        biases = concatenate_outputs(
            np.full(class_count, _INITIAL_LOGIT, np.float32), np.zeros(DELTA_COUNT, np.float32)
        )
        self.head = MLPHead(
            initialize_weights(input_dim, hidden_dim, 0.5),
            np.zeros(hidden_dim, np.float32),
            initialize_weights(hidden_dim, len(biases), 0.1),
            biases,
        )
        self._moments = [np.zeros((2, parameters.size), np.float32) for parameters in self.head]
        self._rng, self._apply_dropout, self._step_count = rng, apply_dropout, 0

    def partial_fit(
        self,
        features: Float32Array,
        targets: Targets,
        indices: IntArray,
        start_progress: float,
        end_progress: float,
    ) -> None:
        """Make one shuffled pass over some examples.

        Parameters
        ----------
        features : (N, input_dim) float32 array
        targets : Targets
        indices : int array
            The examples to use.
        start_progress, end_progress : float
            The pass's interval in the learning rate schedule: linear warmup from 0, and linear decay to 1.
        """
        batch_count = -(-len(indices) // _BATCH_SIZE)
        if batch_count == 0:
            return
        for batch_index, batch_indices in enumerate(
            np.array_split(self._rng.permutation(indices), batch_count)
        ):
            progress = start_progress + (end_progress - start_progress) * (batch_index + 0.5) / batch_count
            learning_rate = _LEARNING_RATE * min(progress / _WARMUP_FRACTION, 1 - progress)
            batch_features, batch_targets = (
                features[batch_indices],
                Targets(*(array[batch_indices] for array in targets)),
            )
            self._apply_dropout(batch_features)
            self._apply_gradients(self._compute_gradients(batch_features, batch_targets), learning_rate)

    def _compute_gradients(self, features: Float32Array, targets: Targets) -> MLPHead:
        activations = self.head.compute_activations(features)
        logits, deltas = split_outputs(self.head.compute_outputs(activations))
        batch_size = np.float32(len(features))
        logit_gradients = (sigmoid(logits) - targets.class_targets) * (targets.class_mask / batch_size)
        delta_gradients = np.clip((deltas - targets.delta_targets) / _HUBER_DELTA, -1, 1)
        delta_gradients *= targets.regression_mask[:, None] / batch_size
        output_gradients = concatenate_outputs(logit_gradients, delta_gradients)
        hidden_gradients = (output_gradients @ self.head.weights.T) * (activations > 0)
        return MLPHead(
            features.T @ hidden_gradients,
            hidden_gradients.sum(axis=0),
            activations.T @ output_gradients,
            output_gradients.sum(axis=0),
        )

    def _apply_gradients(self, gradients: MLPHead, learning_rate: float) -> None:
        self._step_count += 1
        step_size = learning_rate * np.sqrt(1 - _BETA2**self._step_count) / (1 - _BETA1**self._step_count)
        for parameters, gradient, moments in zip(self.head, gradients, self._moments, strict=True):
            decay_factor = 1 - learning_rate * _WEIGHT_DECAY * (parameters.ndim == 2)  # biases do not decay
            _apply_adamw_update(
                parameters.reshape(-1),
                gradient.reshape(-1),
                moments[0],
                moments[1],
                np.float32(step_size),
                np.float32(decay_factor),
            )


@kernel
def _apply_adamw_update(
    parameters: Float32Array,
    gradients: Float32Array,
    first_moments: Float32Array,
    second_moments: Float32Array,
    step_size: np.float32,
    decay_factor: np.float32,
) -> None:
    gradient_offset = np.float32(1e-15)  # keeps an inactive unit's moments from decaying to slow subnormals
    for i in range(len(parameters)):
        gradient = gradients[i] + gradient_offset
        first_moments[i] += np.float32(1 - _BETA1) * (gradient - first_moments[i])
        second_moments[i] += np.float32(1 - _BETA2) * (gradient * gradient - second_moments[i])
        update = step_size * first_moments[i] / (np.sqrt(second_moments[i]) + np.float32(1e-8))
        parameters[i] = parameters[i] * decay_factor - update
