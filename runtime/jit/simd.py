"""Portable SIMD vectors for Numba kernels, for loops that LLVM does not auto-vectorize.

`load(array, offset, 16)` returns a 16-lane vector that is held in registers. Vectors support `+`, `-`, `*`,
`/`, `&`, `|`, `<<`, `==` and `>` with a vector of the same type, or with a scalar as the right operand. The
lane count is any compile-time constant. LLVM splits a vector into the target's registers, so one kernel
serves AVX-512, AVX2 and NEON.

Offsets are flat indices into a C-contiguous array, and are not bounds-checked. These functions can be called
only from kernels, which omit the `typing_context` argument.
"""

import operator
from collections.abc import Callable
from typing import Any, cast

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

type SimdVector = Any  # annotates a vector in kernels; it has no Python representation
type BinaryEmitter = Callable[[Any, Any, Any, Any], Any]  # builder, dtype, left, right -> LLVM value

GATHER_TABLE_SIZE = 64  # the length of the lookup table that `gather` reads
# The number of 32-bit accumulators that fit in registers beside a loop's operands, without spilling.
MAX_REGISTER_ACCUMULATORS = 256 if binding.get_host_cpu_features().get("avx512bw") else 64

_INT32 = ir.IntType(32)
# CPU feature, intrinsic and input lane count. LLVM does not derive PMADDWD from the portable `dot_pairs`.
_PMADDWD_INTRINSICS = [
    ("avx512bw", "llvm.x86.avx512.pmaddw.d.512", 32),
    ("avx2", "llvm.x86.avx2.pmadd.wd", 16),
]


class VectorType(types.Type):  # type: ignore[misc]
    """The Numba type of a vector of `lane_count` elements of `dtype`."""

    def __init__(self, dtype: Any, lane_count: int) -> None:
        self.dtype, self.lane_count = dtype, lane_count
        super().__init__(name=f"Vector({dtype} x {lane_count})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, model_manager: Any, vector_type: VectorType) -> None:
        element_type = model_manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(model_manager, vector_type, ir.VectorType(element_type, vector_type.lane_count))


def _define_intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Register `definition`, which maps argument types to a signature and a code generator."""
    return cast(Callable[..., Any], intrinsic(prefer_literal=True)(definition))


def _emit_shuffle(builder: Any, left: Any, right: Any, lane_indices: Any) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(_INT32, len(lane_indices))(list(lane_indices)))


def _split_vector(builder: Any, vector: Any, lane_count: int) -> list[Any]:
    return [
        _emit_shuffle(builder, vector, vector, range(offset, offset + lane_count))
        for offset in range(0, vector.type.count, lane_count)
    ]


def _concatenate_vectors(builder: Any, vectors: list[Any]) -> Any:
    while len(vectors) > 1:
        lane_indices = range(2 * vectors[0].type.count)
        vectors = [
            _emit_shuffle(builder, vectors[i], vectors[i + 1], lane_indices)
            for i in range(0, len(vectors), 2)
        ]
    return vectors[0]


def _has_cpu_feature(context: Any, feature: str) -> bool:
    return f"+{feature}" in context.codegen().magic_tuple()[2].split(",")


def _emit_call(builder: Any, name: str, return_type: Any, *args: Any) -> Any:
    function_type = ir.FunctionType(return_type, [argument.type for argument in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), args)


def _emit_broadcast(
    context: Any, builder: Any, operand: Any, operand_type: Any, vector_type: VectorType
) -> Any:
    if isinstance(operand_type, VectorType):
        return operand
    undefined_vector = context.get_value_type(vector_type)(ir.Undefined)
    scalar = context.cast(builder, operand, operand_type, vector_type.dtype)
    vector = builder.insert_element(undefined_vector, scalar, _INT32(0))
    return _emit_shuffle(builder, vector, undefined_vector, [0] * vector_type.lane_count)


def _emit_pointer(context: Any, builder: Any, signature: Any, args: Any, vector_type: VectorType) -> Any:
    """Emit a vector pointer to the flat offset `args[1]` of the array `args[0]`."""
    base_pointer = context.make_array(signature.args[0])(context, builder, args[0]).data
    offset = context.cast(builder, args[1], signature.args[1], types.intp)
    pointer_type = context.get_value_type(vector_type).as_pointer()
    return builder.bitcast(builder.gep(base_pointer, [offset]), pointer_type)


@_define_intrinsic
def load(typing_context: Any, array: Any, offset: Any, lane_count: Any) -> Any:
    """Return `array.flat[offset : offset + lane_count]` as a vector."""
    if not isinstance(lane_count, types.IntegerLiteral) or array.layout != "C":
        return None
    vector_type = VectorType(array.dtype, lane_count.literal_value)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_emit_pointer(context, builder, signature, args, vector_type), align=1)

    return vector_type(array, offset, lane_count), codegen


@_define_intrinsic
def store(typing_context: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Assign `array.flat[offset : offset + lane_count] = vector`."""
    if vector.dtype != array.dtype or array.layout != "C":
        return None

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _emit_pointer(context, builder, signature, args, vector), align=1)

    return types.void(array, offset, vector), codegen


@_define_intrinsic
def splat(typing_context: Any, value: Any, lane_count: Any) -> Any:
    """Broadcast the scalar `value` to a vector of the same dtype."""
    if not isinstance(lane_count, types.IntegerLiteral):
        return None
    vector_type = VectorType(types.unliteral(value), lane_count.literal_value)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _emit_broadcast(context, builder, args[0], value, vector_type)

    return vector_type(value, lane_count), codegen


@_define_intrinsic
def convert(typing_context: Any, vector: Any, dtype: Any) -> Any:
    """Return `vector.astype(dtype)`. The values must be in the range of `dtype`."""
    source_dtype, result_type = vector.dtype, VectorType(dtype.dtype, vector.lane_count)
    if source_dtype == result_type.dtype:
        instruction = "bitcast"
    elif isinstance(source_dtype, types.Float):
        instruction = "fptosi" if result_type.dtype.signed else "fptoui"
    elif isinstance(result_type.dtype, types.Float):
        instruction = "sitofp" if source_dtype.signed else "uitofp"
    elif result_type.dtype.bitwidth < source_dtype.bitwidth:
        instruction = "trunc"
    else:
        instruction = "sext" if source_dtype.signed else "zext"

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(args[0], context.get_value_type(result_type))

    return result_type(vector, dtype), codegen


def _make_arithmetic_emitter(integer_instruction: str, float_instruction: str = "") -> BinaryEmitter:
    def emit_arithmetic(builder: Any, dtype: Any, left: Any, right: Any) -> Any:
        if isinstance(dtype, types.Float):
            return getattr(builder, float_instruction)(left, right, flags=["contract"])
        return getattr(builder, integer_instruction)(left, right)

    return emit_arithmetic


def _make_comparison_emitter(predicate: str) -> BinaryEmitter:
    def emit_comparison(builder: Any, dtype: Any, left: Any, right: Any) -> Any:
        if isinstance(dtype, types.Float):
            return builder.fcmp_ordered(predicate, left, right)
        return (builder.icmp_signed if dtype.signed else builder.icmp_unsigned)(predicate, left, right)

    return emit_comparison


def _make_select_emitter(predicate: str) -> BinaryEmitter:
    def emit_select(builder: Any, dtype: Any, left: Any, right: Any) -> Any:
        return builder.select(_make_comparison_emitter(predicate)(builder, dtype, left, right), left, right)

    return emit_select


def _register_elementwise(function: Any, emitter: BinaryEmitter, result_dtype: Any = None) -> None:
    """Overload `function(vector, vector or scalar)`. `result_dtype` defaults to the vector's dtype."""

    def infer_type(left: Any, right: Any) -> VectorType | None:
        if isinstance(left, VectorType) and (right == left or isinstance(right, types.Number)):
            return VectorType(result_dtype or left.dtype, left.lane_count)
        return None

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left_type, right_type = signature.args
        right = _emit_broadcast(context, builder, args[1], right_type, left_type)
        return emitter(builder, left_type.dtype, args[0], right)

    type_callable(function)(lambda context: infer_type)
    lower_builtin(function, VectorType, types.Any)(codegen)


def _define_reduction(emitter: BinaryEmitter) -> Callable[..., Any]:
    """Define a tree reduction over a power-of-two lane count, whose rounding is the same on every target."""

    def reduce_vector(typing_context: Any, vector: Any) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            reduced_vector = args[0]
            while half_lane_count := reduced_vector.type.count // 2:
                reduced_vector = emitter(
                    builder, vector.dtype, *_split_vector(builder, reduced_vector, half_lane_count)
                )
            return builder.extract_element(reduced_vector, _INT32(0))

        return vector.dtype(vector), codegen

    return _define_intrinsic(reduce_vector)


def minimum(left: SimdVector, right: SimdVector) -> SimdVector:
    """Return the element-wise minimum."""


def maximum(left: SimdVector, right: SimdVector) -> SimdVector:
    """Return the element-wise maximum."""


_register_elementwise(operator.add, _make_arithmetic_emitter("add", "fadd"))
_register_elementwise(operator.sub, _make_arithmetic_emitter("sub", "fsub"))
_register_elementwise(operator.mul, _make_arithmetic_emitter("mul", "fmul"))
_register_elementwise(operator.truediv, _make_arithmetic_emitter("", "fdiv"))
_register_elementwise(operator.and_, _make_arithmetic_emitter("and_"))
_register_elementwise(operator.or_, _make_arithmetic_emitter("or_"))
_register_elementwise(operator.lshift, _make_arithmetic_emitter("shl"))
_register_elementwise(operator.eq, _make_comparison_emitter("=="), types.boolean)
_register_elementwise(operator.gt, _make_comparison_emitter(">"), types.boolean)
_register_elementwise(minimum, _make_select_emitter("<"))
_register_elementwise(maximum, _make_select_emitter(">"))
reduce_sum = _define_reduction(_make_arithmetic_emitter("add", "fadd"))
reduce_min = _define_reduction(_make_select_emitter("<"))


@_define_intrinsic
def where(typing_context: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    """Return `np.where(mask, if_true, if_false)` for a boolean vector and two vectors of one type."""
    if if_true != if_false or mask != VectorType(types.boolean, if_true.lane_count):
        return None

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(*args)

    return if_true(mask, if_true, if_false), codegen


@_define_intrinsic
def multiply_add(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    """Return `a * b + c` for float32 vectors. In a sum of two products, this fixes which one is fused."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _emit_call(builder, f"llvm.fmuladd.v{a.lane_count}f32", args[0].type, *args)

    return (a(a, b, c), codegen) if a == b == c and a.dtype == types.float32 else None


@_define_intrinsic
def sqrt(typing_context: Any, vector: Any) -> Any:
    """Return the element-wise square root of a float32 vector."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _emit_call(builder, f"llvm.sqrt.v{vector.lane_count}f32", args[0].type, args[0])

    return (vector(vector), codegen) if vector.dtype == types.float32 else None


@_define_intrinsic
def gather(typing_context: Any, array: Any, offset: Any, indices: Any) -> Any:
    """Return `array.flat[offset : offset + GATHER_TABLE_SIZE][indices]`.

    `array` is float32, and `indices` is an int32 vector of 16, 32, 64... lanes.
    """
    if array.dtype != types.float32 or array.layout != "C" or indices.dtype != types.int32:
        return None
    result_type = VectorType(types.float32, indices.lane_count)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        table_pointer = _emit_pointer(
            context, builder, signature, args, VectorType(types.float32, GATHER_TABLE_SIZE)
        )
        if _has_cpu_feature(context, "avx512f"):  # the table fills four registers; one permute reads two
            table0, table1, table2, table3 = _split_vector(builder, builder.load(table_pointer, align=1), 16)
            intrinsic_name, chunks = "llvm.x86.avx512.vpermi2var.ps.512", []
            for chunk_indices in _split_vector(builder, args[2], 16):
                low_values = _emit_call(builder, intrinsic_name, table0.type, table0, chunk_indices, table1)
                high_values = _emit_call(builder, intrinsic_name, table0.type, table2, chunk_indices, table3)
                is_low = builder.icmp_signed("<", chunk_indices, chunk_indices.type([32] * 16))
                chunks.append(builder.select(is_low, low_values, high_values))
            return _concatenate_vectors(builder, chunks)
        element_pointer = builder.bitcast(table_pointer, ir.FloatType().as_pointer())
        gathered_vector = context.get_value_type(result_type)(ir.Undefined)
        for lane_index in map(_INT32, range(result_type.lane_count)):
            element = builder.load(
                builder.gep(element_pointer, [builder.extract_element(args[2], lane_index)])
            )
            gathered_vector = builder.insert_element(gathered_vector, element, lane_index)
        return gathered_vector

    return result_type(array, offset, indices), codegen


@_define_intrinsic
def dot_pairs(typing_context: Any, vector: Any, pair: Any) -> Any:
    """Return `vector[0::2] * pair[0] + vector[1::2] * pair[1]` as int32.

    Both are int16 vectors: `vector` of 32, 64, 128... lanes, and `pair` of two.
    """
    if vector.dtype != types.int16 or pair != VectorType(types.int16, 2):
        return None
    lane_count = vector.lane_count

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = args[0], _emit_shuffle(builder, args[1], args[1], [0, 1] * (lane_count // 2))
        for feature, intrinsic_name, chunk_size in _PMADDWD_INTRINSICS:
            if _has_cpu_feature(context, feature):
                chunk_type = ir.VectorType(_INT32, chunk_size // 2)
                left_chunks = _split_vector(builder, left, chunk_size)
                right_chunks = _split_vector(builder, right, chunk_size)
                chunks = [
                    _emit_call(builder, intrinsic_name, chunk_type, *operands)
                    for operands in zip(left_chunks, right_chunks, strict=True)
                ]
                return _concatenate_vectors(builder, chunks)
        widened_type = ir.VectorType(_INT32, lane_count)
        products = builder.mul(builder.sext(left, widened_type), builder.sext(right, widened_type))
        even_products, odd_products = (
            _emit_shuffle(builder, products, products, range(i, lane_count, 2)) for i in (0, 1)
        )
        return builder.add(even_products, odd_products)

    return VectorType(types.int32, lane_count // 2)(vector, pair), codegen
