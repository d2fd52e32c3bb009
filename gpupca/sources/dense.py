"""NumPy arrays, masked arrays, nested lists and CuPy arrays."""

import reprlib

import numpy as np

from gpupca.errors import InputError
from gpupca.sources.base import SliceableSource, matrix_shape
from gpupca.support.arrays import (
    Array,
    Positions,
    is_instance,
    is_on_gpu,
    is_sparse,
    working_precision,
)


class DenseSource(SliceableSource):
    def __init__(self, array: Array) -> None:
        self.n_rows, self.n_columns = matrix_shape(array.shape)
        self.dtype = array.dtype
        self._array = array
        self._masked = is_instance(array, "numpy.ma", "MaskedArray")
        self.copies_blocks = self._masked
        self.rounds_integers = self._masked and self.dtype.kind in "iu"
        if is_on_gpu(array):
            self.device = f"cuda:{array.device.id}"

    def read_stored(self, rows: slice, columns: slice | Positions) -> Array:
        values = self._array[rows][:, columns]
        if self._masked:
            return values.astype(working_precision(self.dtype)).filled(np.nan)
        return values


def array_source(data: object) -> SliceableSource:
    """A dense or sparse matrix in memory."""
    if not is_sparse(data):
        return DenseSource(as_array(data))
    from gpupca.sources.sparse import SparseSource

    return SparseSource(to_scipy(data))


def to_scipy(matrix: Array) -> Array:
    """A sparse matrix of CuPy or of the `sparse` package as SciPy's; anything else as it is."""
    if any(is_instance(matrix, "cupyx.scipy.sparse", name) for name in ("spmatrix", "sparray")):
        return matrix.get()
    return matrix.to_scipy_sparse() if is_instance(matrix, "sparse", "SparseArray") else matrix


def as_array(data: object) -> Array:
    """View an array as it is, and convert lists and arrays of Python objects."""
    if is_on_gpu(data) or is_instance(data, "numpy.ma", "MaskedArray"):
        return data
    try:
        array = np.asarray(data)
        if array.ndim == 0:
            raise TypeError("it has no rows")
        return array.astype(np.float64) if array.dtype == object else array
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"Cannot read {reprlib.repr(data)} as a table of numbers: {error}. Give an array, a "
            "sparse matrix, a data frame, or a list of rows of equal length."
        ) from error
