"""Array types and the precision rule that every layer shares."""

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
