"""DINOv2 (Oquab et al., 2023) as an ONNX graph, built from the upstream weights.

It is a vision transformer: each 14 × 14 patch becomes a token, and each of twelve blocks applies residual
self-attention and a residual two-layer MLP. Only this module requires the `onnx` package.

One approximation: the blocks' matrix products are quantized, to 8-bit activations and 7-bit weights. With
8-bit weights, an x86 CPU without VNNI would saturate its 16-bit partial sums.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from ...runtime.arrays import Array, Float32Array

_BLOCK_COUNT = 12
_HEAD_COUNT = 6
_LAYER_NORM_EPSILON = 1e-6
_MAX_QUANTIZED_WEIGHT = 63
_CONTRIB_DOMAIN = "com.microsoft"  # ONNX Runtime's fused operators


def build_graph(weights: Mapping[str, Float32Array], quantized: bool = True) -> bytes:
    """Build the serialized ONNX model.

    Parameters
    ----------
    weights : mapping of str to ndarray, float32
        The upstream state dict.
    quantized : bool
        Use int8 matrix products in the transformer blocks.

    Returns
    -------
    bytes
        A model from `patches` (1, N, 588) and `offsets` (1, N, 384) to tokens (1, N, 384). A patch is ordered
        by channel, row and column. Its offset, the projection bias plus the position embedding, is added
        after projection. The class token is an all-zero patch whose offset is its embedding.
    """
    builder = _GraphBuilder(weights, quantized)
    projection = weights["embeddings.patch_embeddings.projection.weight"]
    embeddings = builder.add_node("MatMul", "patches", projection.reshape(len(projection), -1).T)
    tokens = builder.add_node("Add", embeddings, "offsets")
    for block_index in range(_BLOCK_COUNT):
        prefix = f"encoder.layer.{block_index}"
        normalized_tokens = builder.add_layer_norm(tokens, f"{prefix}.norm1")
        qkv = [
            builder.add_linear(normalized_tokens, f"{prefix}.attention.attention.{projection_name}")
            for projection_name in ("query", "key", "value")
        ]
        attention = builder.add_node(
            "MultiHeadAttention", *qkv, num_heads=_HEAD_COUNT, domain=_CONTRIB_DOMAIN
        )
        residual = builder.add_linear(
            attention, f"{prefix}.attention.output.dense", f"{prefix}.layer_scale1.lambda1"
        )
        tokens = builder.add_node("Add", tokens, residual)
        hidden_states = builder.add_linear(
            builder.add_layer_norm(tokens, f"{prefix}.norm2"), f"{prefix}.mlp.fc1"
        )
        hidden_states = builder.add_node("Gelu", hidden_states, domain=_CONTRIB_DOMAIN)
        residual = builder.add_linear(hidden_states, f"{prefix}.mlp.fc2", f"{prefix}.layer_scale2.lambda1")
        tokens = builder.add_node("Add", tokens, residual)
    return builder.serialize_model(builder.add_layer_norm(tokens, "layernorm"))


class _GraphBuilder:
    """Collects nodes in topological order. Each `add_*` method returns the name of its output tensor."""

    def __init__(self, weights: Mapping[str, Float32Array], quantized: bool) -> None:
        self.weights, self.quantized = weights, quantized
        self.nodes: list[Any] = []
        self.initializers: list[Any] = []

    def add_node(self, operator: str, *inputs: str | Array, **attributes: Any) -> str:
        input_names = [
            operand if isinstance(operand, str) else self._add_initializer(operand) for operand in inputs
        ]
        output_name = f"result {len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, input_names, [output_name], **attributes))
        return output_name

    def add_layer_norm(self, tokens: str, layer_name: str) -> str:
        weight, bias = self.weights[f"{layer_name}.weight"], self.weights[f"{layer_name}.bias"]
        return self.add_node("LayerNormalization", tokens, weight, bias, epsilon=_LAYER_NORM_EPSILON)

    def add_linear(self, tokens: str, layer_name: str, layer_scale_name: str | None = None) -> str:
        """Add a linear layer, with the subsequent LayerScale folded into its weight and bias."""
        layer_scale = self.weights[layer_scale_name] if layer_scale_name else np.float32(1)
        weight = self.weights[f"{layer_name}.weight"].T * layer_scale
        bias = self.weights[f"{layer_name}.bias"] * layer_scale
        if not self.quantized:
            return self.add_node("Add", self.add_node("MatMul", tokens, weight), bias)
        scales = np.maximum(np.abs(weight).max(axis=0), 1e-30) / np.float32(_MAX_QUANTIZED_WEIGHT)
        quantized_weight = np.rint(weight / scales).astype(np.int8)
        return self.add_node(
            "DynamicQuantizeMatMul", tokens, quantized_weight, scales, "", bias, domain=_CONTRIB_DOMAIN
        )

    def serialize_model(self, output_name: str) -> bytes:
        patches, offsets, tokens = (
            helper.make_tensor_value_info(tensor_name, TensorProto.FLOAT, [1, "N", f"{tensor_name} width"])
            for tensor_name in ("patches", "offsets", output_name)
        )
        graph = helper.make_graph(self.nodes, "dinov2", [patches, offsets], [tokens], self.initializers)
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid(_CONTRIB_DOMAIN, 1)]
        return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString())

    def _add_initializer(self, array: Array) -> str:
        tensor_name = f"constant {len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.ascontiguousarray(array), tensor_name))
        return tensor_name
