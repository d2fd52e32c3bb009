"""Sparse times dense, straight through cuSPARSE.

CuPy's `@` keeps both dense matrices column-major, which cuSPARSE's manual calls the slower layout:
each stored entry then touches one cache line for every vector, instead of one in all.
"""

from contextlib import ExitStack

import cupy
import numpy as np
from cupy_backends.cuda.libs import cusparse

from gpupca.backends.cuda.blas import ONE, TYPES, ZERO
from gpupca.support.arrays import Array

# CUSPARSE_SPMM_CSR_ALG2, the algorithm for row-major matrices. CuPy has no name for it.
_ROW_MAJOR_ALGORITHM = 6


def spmm(left: Array, right: Array) -> Array:
    """`left @ right`, in one precision. `left` is CSR or CSC, with 32-bit indices."""
    out = cupy.zeros((left.shape[0], right.shape[1]), right.dtype)
    if not (left.nnz and out.size):
        return out
    right, kind = cupy.ascontiguousarray(right), TYPES[right.dtype]
    # The arrays of a CSC matrix are those of its transpose in CSR.
    transposed = left.format == "csc"
    with ExitStack() as descriptors:
        sparse = cusparse.createCsr(
            *(left.shape[::-1] if transposed else left.shape),
            left.nnz,
            *(part.data.ptr for part in (left.indptr, left.indices, left.data)),
            cusparse.CUSPARSE_INDEX_32I,
            cusparse.CUSPARSE_INDEX_32I,
            cusparse.CUSPARSE_INDEX_BASE_ZERO,
            kind,
        )
        descriptors.callback(cusparse.destroySpMat, sparse)

        def dense(array: Array) -> object:
            rows, columns = array.shape
            descriptor = cusparse.createDnMat(
                rows, columns, columns, array.data.ptr, kind, cusparse.CUSPARSE_ORDER_ROW
            )
            descriptors.callback(cusparse.destroyDnMat, descriptor)
            return descriptor

        as_it_is = cusparse.CUSPARSE_OPERATION_NON_TRANSPOSE
        arguments = (
            cupy.cuda.device.get_cusparse_handle(),
            cusparse.CUSPARSE_OPERATION_TRANSPOSE if transposed else as_it_is,
            as_it_is,
            ONE[out.dtype].ctypes.data,
            sparse,
            dense(right),
            ZERO.ctypes.data,
            dense(out),
            kind,
            _ROW_MAJOR_ALGORITHM,
        )
        workspace = cupy.empty(max(1, cusparse.spMM_bufferSize(*arguments)), np.uint8)
        cusparse.spMM(*arguments, workspace.data.ptr)
    return out
