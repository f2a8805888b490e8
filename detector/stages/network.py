"""The network stage: an MLP head that predicts class logits and box deltas from pooled backbone features."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from ...features.image_context import ImageContext
from ...features.network import backbone
from ...features.network.pooling import (
    CELL_COMPONENT_COUNT,
    CELL_EDGES,
    CENTRE_EDGES,
    CENTRE_GAIN,
    CENTRE_OFFSET,
    GRID_SIZE,
    PatchExtractor,
)
from ...runtime.arrays import Array, Float32Array, Float64Array
from ...runtime.errors import SeldetError
from .stage import BoxRegressionStage, StageOutput, StageState, resize_attribution_map

_SECOND_PASS_FRACTION = 0.35
_MIN_SECOND_PASS_COUNT = 50


class MLPHead(NamedTuple):
    """An MLP with one hidden ReLU layer, whose outputs are class logits and box deltas.

    Attributes
    ----------
    hidden_weights : (D, H) float32 array
    hidden_biases : (H,) float32 array
    weights : (H, output_count) float32 array
    biases : (output_count,) float32 array
    """

    hidden_weights: Float32Array
    hidden_biases: Float32Array
    weights: Float32Array
    biases: Float32Array

    def score(self, features: Float32Array) -> Float32Array:
        return self.compute_outputs(self.compute_activations(features))

    def compute_activations(self, features: Float32Array) -> Float32Array:
        """Return the hidden layer's `(N, H)` activations."""
        return np.asarray(np.maximum(features @ self.hidden_weights + self.hidden_biases, 0))

    def compute_outputs(self, activations: Float32Array) -> Float32Array:
        """Apply the output layer to the hidden `activations`."""
        return np.asarray(activations @ self.weights + self.biases)

    def quantize_weights(self) -> dict[str, Array]:
        """Return the arrays of a model file. The hidden weights, which dominate its size, become int8."""
        max_magnitudes = np.maximum(np.abs(self.hidden_weights).max(axis=0), 1e-30)
        scales = 2 ** np.ceil(np.log2(max_magnitudes / 127))
        return {
            "hidden_codes": np.rint(self.hidden_weights / scales).astype(np.int8),
            "hidden_steps": scales,
            "hidden_biases": self.hidden_biases,
            "weights": self.weights,
            "biases": self.biases,
        }

    @classmethod
    def from_quantized(cls, arrays: Mapping[str, Array]) -> MLPHead:
        """Dequantize the result of `quantize_weights`."""
        hidden_weights = arrays["hidden_codes"] * arrays["hidden_steps"]
        return cls(hidden_weights, arrays["hidden_biases"], arrays["weights"], arrays["biases"])


class NetworkStage(BoxRegressionStage[PatchExtractor, MLPHead]):
    """An MLP head on a pretrained backbone. See `Stage` for the methods."""

    kind = "network"
    version = 1
    batch_size = 256
    logits_per_margin = 3.0

    @classmethod
    def load_dependencies(cls) -> None:
        backbone.get_backbone()

    def score(self, image_context: ImageContext, boxes: Float64Array) -> StageOutput:
        """Run a second pass on the top regressed boxes, because margins refer to boxes before regression."""
        boxes, margins = self.predict(image_context, boxes)
        top_count = max(_MIN_SECOND_PASS_COUNT, round(_SECOND_PASS_FRACTION * len(boxes)))
        top_indices = np.argsort(-margins.max(axis=1), kind="stable")[:top_count]
        boxes[top_indices], margins[top_indices] = self.predict(image_context, boxes[top_indices])
        return StageOutput(boxes, margins)

    def compute_attribution(
        self, image_context: ImageContext, box: Float64Array, class_index: int
    ) -> Float32Array:
        """Use gradient × input: with the active hidden units fixed, the margin is linear in the patches."""
        head, feature_maps = self.scorer, self.extractor.compute_feature_maps(image_context)
        is_active = head.compute_activations(self.extractor.extract_features(feature_maps, box[None]))[0] > 0
        gradient = head.hidden_weights @ (head.weights[:, class_index] * is_active) / self.logits_per_margin
        components = self.extractor.compute_components(image_context)
        row_count, column_count, channel_count = components.shape
        cell_gradient = gradient[:CENTRE_OFFSET].reshape(GRID_SIZE, GRID_SIZE, CELL_COMPONENT_COUNT)
        centre_gradient = CENTRE_GAIN * gradient[CENTRE_OFFSET:][:channel_count].reshape(1, 1, channel_count)
        x0, y0, x1, y1 = box * np.tile(feature_maps.patches_per_pixel, 2)
        attribution = np.zeros((row_count, column_count))
        for edges, pooled_gradient in (CELL_EDGES, cell_gradient), (CENTRE_EDGES, centre_gradient):
            row_weights = _compute_pooling_weights(y0 + edges * (y1 - y0), row_count)
            column_weights = _compute_pooling_weights(x0 + edges * (x1 - x0), column_count)
            pooled_components = components[..., : pooled_gradient.shape[2]]
            attribution += np.einsum(
                "iy,jx,ijc,yxc->yx",
                row_weights,
                column_weights,
                pooled_gradient,
                pooled_components,
                optimize=True,
            )
        return resize_attribution_map(attribution.astype(np.float32), image_context.shape)

    def get_state(self) -> StageState:
        settings, groups = serialize_patch_extractor(self.extractor)
        return StageState(settings, {**groups, "head": self.scorer.quantize_weights()})

    @classmethod
    def from_state(cls, state: StageState) -> Self:
        return cls(deserialize_patch_extractor(state), MLPHead.from_quantized(state.groups["head"]))


def serialize_patch_extractor(extractor: PatchExtractor) -> StageState:
    """Return the part of a stage's state that describes `extractor` and identifies its backbone."""
    settings = {"backbone": backbone.MODEL_ID, "sha256": backbone.SHA256, "patch": extractor.patch_size}
    return StageState(settings, {"components": {"mean": extractor.mean, "axes": extractor.axes}})


def deserialize_patch_extractor(state: StageState) -> PatchExtractor:
    """Invert `serialize_patch_extractor`. Raise `SeldetError` if the backbone's checksum differs."""
    settings, pca_arrays = state.settings, state.groups["components"]
    if settings["sha256"] != backbone.SHA256:
        raise SeldetError(
            f"the model requires a different backbone: {settings['backbone']}, SHA-256 {settings['sha256']}"
        )
    return PatchExtractor(settings["patch"], pca_arrays["mean"], pca_arrays["axes"])


def _compute_pooling_weights(edges: Float64Array, patch_count: int) -> Float64Array:
    """Return the fraction of each cell between `edges` that each patch covers, along one axis."""
    intersections = np.diff(np.clip(edges[:, None] - np.arange(patch_count), 0, 1), axis=0)
    return np.asarray(intersections / np.maximum(np.diff(edges), 1e-9)[:, None])
