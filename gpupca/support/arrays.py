"""Array types, the precision rule, and treating dense and sparse blocks alike."""

import copy
import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = Any
"""A NumPy or CuPy array or, for a block of data, also a sparse matrix."""

Floats: TypeAlias = NDArray[np.float64]
Positions: TypeAlias = NDArray[np.intp]
DType: TypeAlias = np.dtype[Any]

FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
LARGE_INTEGER = 2.0**52
"""From about here, float64 cannot hold every integer."""


def working_precision(dtype: DType) -> DType:
    """float32 where it holds every value of `dtype` exactly, otherwise float64."""
    return FLOAT32 if dtype.itemsize <= (4 if dtype.kind == "f" else 2) else FLOAT64


def epsilon(precision: DType) -> float:
    return 2.0**-23 if precision == FLOAT32 else 2.0**-52


def is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance` with no import: a value's library is always loaded already."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_sparse(block: object) -> bool:
    """True for SciPy's and CuPy's sparse matrices."""
    return hasattr(block, "tocsr")


def is_on_gpu(array: object) -> bool:
    return is_instance(array, "cupy", "ndarray")


def to_host(array: Array) -> Array:
    return array.get() if is_on_gpu(array) else array


def to_dense(block: Array) -> Array:
    return block.toarray() if is_sparse(block) else block


def array_library(array: Array) -> Any:
    """NumPy, or CuPy for an array on a GPU."""
    return sys.modules["cupy"] if is_on_gpu(array) else np


def entries_of(block: Array) -> Array:
    """A dense block itself, or the stored entries of a sparse one."""
    return block.data if is_sparse(block) else block


def with_entries(block: Array, entries: Array) -> Array:
    """Undo `entries_of`. A sparse result shares the pattern of `block`."""
    if not is_sparse(block):
        return entries
    result = copy.copy(block)
    result.data = entries
    return result


def row_of_entries(matrix: Array, entries: Array) -> Array:
    return np.searchsorted(matrix.indptr, entries, side="right") - 1


def take_columns(block: Array, positions: Positions | None) -> Array:
    """None stands for all of them."""
    if positions is None:
        return block
    if is_sparse(block):
        chosen = block[:, positions]
        chosen.sort_indices()
        return chosen
    # Plain indexing would give Fortran order, slowly.
    in_rows = isinstance(block, np.ndarray) and block.flags.c_contiguous
    return block.take(positions, axis=1) if in_rows else block[:, positions]


def column_of(block: Array, position: int) -> Floats:
    """A float64 copy on the host."""
    return np.array(to_host(to_dense(block[:, position : position + 1]))[:, 0], FLOAT64)


def with_column(block: Array, column: Floats) -> Array:
    """A copy on the host with one more column at the end."""
    if not is_sparse(block):
        return np.column_stack([to_host(block), column])
    from scipy.sparse import csr_array, hstack

    return hstack([block, csr_array(column[:, None])], format="csr")
