"""Matrix products straight through cuBLAS.

CuPy's `@` copies strided operands, cannot add float16 products in float32, and takes its
precision from a process-wide switch. Here the operands' types alone decide it.
"""

import cupy
import numpy as np

# Only this form of the import finds CUDA libraries that pip installed.
from cupy_backends.cuda.libs import cublas

from gpupca.support.arrays import FLOAT32, FLOAT64, Array

TYPES = {
    np.dtype(np.float16): cupy.cuda.runtime.CUDA_R_16F,
    FLOAT32: cupy.cuda.runtime.CUDA_R_32F,
    FLOAT64: cupy.cuda.runtime.CUDA_R_64F,
}
_COMPUTE_TYPES = {FLOAT32: cublas.CUBLAS_COMPUTE_32F, FLOAT64: cublas.CUBLAS_COMPUTE_64F}
# CUDA's libraries take their factors by address. Zero has the same bits in either precision.
ONE = {precision: np.ones(1, precision) for precision in _COMPUTE_TYPES}
ZERO = np.zeros(1)


def gemm(left: Array, right: Array, out: Array) -> Array:
    """`out[...] = left @ right`, for matrices or stacks of them. `out` has contiguous rows."""
    # cuBLAS is column-major, so it sees each array transposed, and takes `right` first.
    (right, first_op, first_ld), (left, second_op, second_ld) = _operand(right), _operand(left)
    rows, columns = out.shape[-2:]
    stacked = out.ndim == 3

    def describe(array: Array, leading: int) -> tuple[int, ...]:
        matrix = (array.data.ptr, TYPES[array.dtype], leading)
        return (*matrix, array.strides[0] // array.itemsize) if stacked else matrix

    (cublas.gemmStridedBatchedEx if stacked else cublas.gemmEx)(
        cupy.cuda.get_cublas_handle(),
        first_op,
        second_op,
        columns,
        rows,
        left.shape[-1],
        ONE[out.dtype].ctypes.data,
        *describe(right, first_ld),
        *describe(left, second_ld),
        ZERO.ctypes.data,
        *describe(out, _operand(out)[2]),
        *([len(out)] if stacked else []),
        _COMPUTE_TYPES[out.dtype],
        cublas.CUBLAS_GEMM_DEFAULT,
    )
    return out


def _operand(array: Array) -> tuple[Array, int, int]:
    """The array, copied only if cuBLAS cannot address it, its operation and leading dimension."""
    rows, columns = array.shape[-2:]
    down, across = (stride // array.itemsize for stride in array.strides[-2:])
    for operation, lines, length, between, within in (
        (cublas.CUBLAS_OP_N, rows, columns, down, across),
        (cublas.CUBLAS_OP_T, columns, rows, across, down),
    ):
        leading = between if lines > 1 else length
        if (within == 1 or length == 1) and length <= leading < 2**31:
            return array, operation, leading
    return cupy.ascontiguousarray(array), cublas.CUBLAS_OP_N, columns
