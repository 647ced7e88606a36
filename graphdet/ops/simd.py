"""SIMD vectors for Numba, which the processor handles in one instruction.

Numba vectorizes a loop over channels by itself, but at each pass it first tests the length and whether the arrays
overlap. On short rows of channels, that costs more than the arithmetic. Nothing here checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import models, register_model

LANES = 8
# The features for which Numba compiles, and by which it keys its cache. The environment may override the host's.
CPU_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
WIDE_LANES = 16 if "+avx512f" in CPU_FEATURES else LANES  # float32 numbers in the widest register
_FASTMATH_FLAGS = ("contract",)  # lets a product and a sum become one instruction


class Vector(types.Type):
    """Numba's type for `lanes` numbers in a register."""

    def __init__(self, dtype: types.Float, lanes: int) -> None:
        super().__init__(f"Vector({dtype}, {lanes})")
        self.dtype = dtype
        self.lanes = lanes


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


# Each function receives the types of its arguments, and returns its signature and a function that emits LLVM code.
# Callers leave out the first argument.
intrinsic: Callable[[Callable], Callable] = extending.intrinsic


def _define_constructors(lanes: int) -> tuple[Callable, Callable]:
    """Define `load` and `broadcast` for vectors of that many `lanes`."""

    def load(typing: Any, array: Any, start: Any) -> tuple:
        """Load `array[start : start + lanes]` from a flat, contiguous array."""
        vector = Vector(array.dtype, lanes)

        def emit(context: Any, builder: Any, signature: Any, values: tuple) -> Any:
            return builder.load(_get_address(context, builder, array, values[0], values[1], vector), align=1)

        return vector(array, types.intp), emit

    def broadcast(typing: Any, number: Any) -> tuple:
        """Return a vector with `number` in every lane."""
        return Vector(number, lanes)(number), lambda context, builder, _, values: _emit_splat(builder, values[0], lanes)

    return intrinsic(load), intrinsic(broadcast)


load, broadcast = _define_constructors(LANES)
load_wide, broadcast_wide = _define_constructors(WIDE_LANES)


@intrinsic
def store(typing: Any, array: Any, start: Any, vector: Any) -> tuple:
    """Store `vector` in a flat, contiguous `array`, from index `start`."""

    def emit(context: Any, builder: Any, signature: Any, values: tuple) -> None:
        builder.store(values[2], _get_address(context, builder, array, values[0], values[1], vector), align=1)

    return types.void(array, types.intp, Vector(array.dtype, vector.lanes)), emit


def _define_operator(function: Callable, instruction: str) -> None:
    """Make a binary operator work lane by lane on a vector and another, or on a number and a vector."""

    @intrinsic
    def apply(typing: Any, first: Any, second: Any) -> tuple:
        def emit(context: Any, builder: Any, signature: Any, values: tuple) -> Any:
            left = values[0] if first == second else _emit_splat(builder, values[0], second.lanes)
            return getattr(builder, instruction)(left, values[1], flags=_FASTMATH_FLAGS)

        return second(second if first == second else second.dtype, second), emit

    @extending.overload(function)
    def select_implementation(first, second):  # type: ignore[no-untyped-def]  # Numba compares the two signatures
        return (lambda first, second: apply(first, second)) if isinstance(second, Vector) else None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")


@intrinsic
def relu(typing: Any, vector: Any) -> tuple:
    """Replace the negative lanes of `vector` by zero. NaN stays NaN."""

    def emit(context: Any, builder: Any, signature: Any, values: tuple) -> Any:
        zeros = values[0].type(None)
        return builder.select(builder.fcmp_ordered("<", values[0], zeros), zeros, values[0])

    return vector(vector), emit


@intrinsic
def add_matrix_product(typing: Any, sums: Any, left: Any, left_start: Any, right: Any, right_start: Any) -> tuple:
    """Return `sums + left @ right`, fully unrolled, so that the tuple of vectors `sums` stays in registers.

    `left` holds a (len(sums), lanes) matrix from index `left_start`, and `right` a (lanes, lanes) one.
    """
    vector = sums.dtype

    def emit(context: Any, builder: Any, signature: Any, values: tuple) -> Any:
        totals = cgutils.unpack_tuple(builder, values[0])
        numbers = _emit_opaque_copy(builder, _get_address(context, builder, left, values[1], values[2], vector.dtype))
        right_rows = _get_address(context, builder, right, values[3], values[4], vector)
        for lane in range(vector.lanes):
            right_row = builder.load(cgutils.gep(builder, right_rows, lane), align=1)
            for row, total in enumerate(totals):
                number = builder.load(cgutils.gep(builder, numbers, row * vector.lanes + lane))
                product = builder.fmul(_emit_splat(builder, number, vector.lanes), right_row, flags=_FASTMATH_FLAGS)
                totals[row] = builder.fadd(product, total, flags=_FASTMATH_FLAGS)
        return context.make_tuple(builder, sums, totals)

    return sums(sums, left, types.intp, right, types.intp), emit


@intrinsic
def sum_lanes(typing: Any, vector: Any) -> tuple:
    """Return the sum of a vector of `LANES` numbers."""

    def emit(context: Any, builder: Any, signature: Any, values: tuple) -> Any:
        sums = values[0]
        for distance in (4, 2, 1):
            partners = ir.VectorType(ir.IntType(32), LANES)([lane ^ distance for lane in range(LANES)])
            sums = builder.fadd(sums, builder.shuffle_vector(sums, sums, partners))
        return builder.extract_element(sums, ir.IntType(32)(0))

    return vector.dtype(vector), emit


@intrinsic
def prefetch(typing: Any, array: Any, start: Any) -> tuple:
    """Have the processor begin to fetch `array[start]` into its cache, without waiting for it."""

    def emit(context: Any, builder: Any, signature: Any, values: tuple) -> None:
        integer = ir.IntType(32)
        address = _get_address(context, builder, array, values[0], values[1], types.uint8)
        function_type = ir.FunctionType(ir.VoidType(), [address.type, integer, integer, integer])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], function_type)
        for_reading, into_l2_cache, data_cache = integer(0), integer(2), integer(1)
        builder.call(function, [address, for_reading, into_l2_cache, data_cache])

    return types.void(array, types.intp), emit


def _get_address(context: Any, builder: Any, array_type: Any, array: Any, index: Any, pointee: Any) -> Any:
    first = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(first, [index]), context.get_value_type(pointee).as_pointer())


def _emit_splat(builder: Any, number: Any, lanes: int) -> Any:
    vector = builder.insert_element(ir.VectorType(number.type, lanes)(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), lanes)(None))


def _emit_opaque_copy(builder: Any, pointer: Any) -> Any:
    """Keep LLVM from splitting `pointer` into a base and an index, with which x86 multiply-adds take twice as long."""
    return builder.asm(ir.FunctionType(pointer.type, [pointer.type]), "", "=r,0", [pointer], side_effect=False)
