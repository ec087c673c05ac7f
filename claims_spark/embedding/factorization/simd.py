"""A SIMD vector of 16 floats for Numba kernels, which LLVM maps onto the CPU's vector registers.

Numba vectorizes only long loops, and BLAS is slow on matrices as small as the solver's. The `solver` benchmark in
benchmarks/embedding_kernels.py measures the gain.

`make_zero_vector`, `load`, `store` and `multiply_add` are intrinsics, callable only from a kernel. Numba runs each
while it compiles, with a typing context and the *types* of the arguments. It gets back a signature and a function
that emits the LLVM instructions. Callers do not pass the typing context. No index is checked.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing.templates import Signature
from numba.extending import intrinsic as numba_intrinsic
from numba.extending import models, register_model
from numpy.typing import NDArray

from claims_spark.common.jit import jit_kernel

# The declared types of Numba's decorator keep the first parameter, which callers do not pass.
intrinsic: Callable[[Callable[..., Any]], Any] = numba_intrinsic

# An intrinsic's signature and code generator.
IntrinsicDefinition = tuple[Signature, Callable[..., Any]]

SIMD_WIDTH = 16
_FLOAT_BYTES = 4
_LLVM_VECTOR = ir.VectorType(ir.FloatType(), SIMD_WIDTH)


class _SimdVectorType(types.Type):
    """The Numba type of a vector of SIMD_WIDTH floats."""


@register_model(_SimdVectorType)
class _SimdVectorModel(models.PrimitiveModel):
    """The data model that represents `_SimdVectorType` as one LLVM vector."""

    def __init__(self, manager: Any, numba_type: _SimdVectorType) -> None:
        super().__init__(manager, numba_type, _LLVM_VECTOR)


_SIMD_VECTOR_TYPE = _SimdVectorType("SimdVector")


def _get_vector_pointer(
    context: BaseContext, builder: ir.IRBuilder, matrix_type: Any, matrix: ir.Value, indices: Sequence[ir.Value]
) -> ir.Value:
    """Return a pointer to the SIMD_WIDTH floats of `matrix` that start at `indices`."""
    array = context.make_array(matrix_type)(context, builder, matrix)
    first_float = cgutils.get_item_pointer(context, builder, matrix_type, array, indices)
    return builder.bitcast(first_float, _LLVM_VECTOR.as_pointer())


def _broadcast(builder: ir.IRBuilder, scalar: ir.Value) -> ir.Value:
    """Return a vector with `scalar` in every lane."""
    index_type = ir.IntType(32)
    in_first_lane = builder.insert_element(_LLVM_VECTOR(None), scalar, index_type(0))
    # To llvmlite a constant of None is all zeros, so this mask picks lane 0 for every lane.
    mask = ir.VectorType(index_type, SIMD_WIDTH)(None)
    return builder.shuffle_vector(in_first_lane, in_first_lane, mask)


@intrinsic
def make_zero_vector(typing_context: Any) -> IntrinsicDefinition:

    return _SIMD_VECTOR_TYPE(), lambda context, builder, signature, arguments: _LLVM_VECTOR(None)


@intrinsic
def load(typing_context: Any, matrix: Any, row: Any, column: Any) -> IntrinsicDefinition:
    """Return `matrix[row, column : column + SIMD_WIDTH]`."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Any) -> ir.Value:
        matrix_value, *indices = arguments
        pointer = _get_vector_pointer(context, builder, matrix, matrix_value, indices)
        return builder.load(pointer, align=_FLOAT_BYTES)

    return _SIMD_VECTOR_TYPE(matrix, types.intp, types.intp), emit


@intrinsic
def store(typing_context: Any, matrix: Any, row: Any, column: Any, simd_vector: Any) -> IntrinsicDefinition:
    """Set `matrix[row, column : column + SIMD_WIDTH]` to `simd_vector`."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Any) -> None:
        matrix_value, *indices, vector_value = arguments
        pointer = _get_vector_pointer(context, builder, matrix, matrix_value, indices)
        builder.store(vector_value, pointer, align=_FLOAT_BYTES)

    return types.void(matrix, types.intp, types.intp, _SIMD_VECTOR_TYPE), emit


@intrinsic
def multiply_add(typing_context: Any, total: Any, scale: Any, simd_vector: Any) -> IntrinsicDefinition:
    """Return `total + scale * simd_vector`, where `scale` is a scalar."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Any) -> ir.Value:
        total_value, scale_value, vector_value = arguments
        scales = _broadcast(builder, scale_value)
        # The flag lets LLVM fuse the two operations into one instruction.
        product = builder.fmul(scales, vector_value, flags=["contract"])
        return builder.fadd(total_value, product, flags=["contract"])

    return _SIMD_VECTOR_TYPE(_SIMD_VECTOR_TYPE, types.float32, _SIMD_VECTOR_TYPE), emit


@jit_kernel
def allocate_aligned(row_count: int, column_count: int) -> NDArray[np.float32]:
    """Return a zero matrix whose width is rounded up to a multiple of SIMD_WIDTH.

    Every row starts on a cache line, so no `load` or `store` at a multiple of SIMD_WIDTH straddles two.
    """
    width = (column_count + SIMD_WIDTH - 1) // SIMD_WIDTH * SIMD_WIDTH
    # The extra floats leave room to move the start up to the next cache line.
    memory = np.zeros(row_count * width + SIMD_WIDTH, np.float32)
    address_in_floats = np.int64(memory.ctypes.data // _FLOAT_BYTES)
    start = -address_in_floats % SIMD_WIDTH
    return memory[start : start + row_count * width].reshape(row_count, width)
