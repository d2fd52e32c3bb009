"""Taking data as scikit-learn does, without its extra pass over the values."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.utils.validation import check_array, validate_data

from gpupca.dataset import Dataset
from gpupca.errors import InputError
from gpupca.options.fit import Options
from gpupca.support.arrays import (
    FLOAT32,
    FLOAT64,
    LARGE_INTEGER,
    Array,
    DType,
    is_instance,
    is_sparse,
)

_FIX = "Put an imputer before PCA, or use gpupca.fit with missing='drop' or missing='mean'"


def features(estimator: Any, data: Any, reset: bool, least_rows: int = 1) -> Array:
    """`data` as a matrix. Its width and column names are recorded (`reset`) or checked."""
    known = vars(estimator)
    unnamed = type(data) is np.ndarray and "feature_names_in_" not in known
    values = matrix(data, least_rows)
    # scikit-learn's own bookkeeping takes longer than a small transform.
    if unnamed and reset:
        estimator.n_features_in_ = values.shape[1]
    elif not (unnamed and values.shape[1] == known["n_features_in_"]):
        with _as_input_error():
            named = data if hasattr(data, "columns") else values
            validate_data(estimator, named, reset=reset, skip_check_array=True)
    return values


def is_empty(data: Any) -> bool:
    """Whether it is a table with columns but no rows, as a filter can leave a batch."""
    shape: tuple[Any, ...] = getattr(data, "shape", ())
    return len(shape) == 2 and isinstance(shape[0], int) and shape[0] == 0


def matrix(data: Any, least_rows: int = 1) -> Array:
    """What the engine reads in place is left alone; scikit-learn converts or refuses the rest."""
    values = data
    if is_instance(data, "pandas", "DataFrame"):
        # With a bool or nullable column, to_numpy would make a Python object of every cell.
        dtypes = set(data.dtypes)
        mixed = len(dtypes) > 1 and any(dtype.kind == "b" for dtype in dtypes)
        if not mixed and all(isinstance(dtype, np.dtype) for dtype in dtypes):
            values = data.to_numpy(np.longdouble if _would_round(data, dtypes) else None)
    elif is_instance(data, "dask.array", "Array") and np.isnan(data.size):
        # The number of components and the noise variance depend on the number of rows.
        values = data.copy().compute_chunk_sizes()
    in_place = (
        isinstance(values, np.ndarray)
        or is_sparse(values)
        or is_instance(values, "cupy", "ndarray")
        or is_instance(values, "dask.array", "Array")
    )
    if in_place and values.ndim == 2 and values.dtype.kind in "biuf" and 0 not in values.shape:
        return values
    with _as_input_error():
        return check_array(
            data,
            accept_sparse=True,
            dtype=[FLOAT64, FLOAT32],
            ensure_all_finite=False,
            ensure_min_samples=least_rows,
        )


def _would_round(frame: Any, dtypes: set[Any]) -> bool:
    """Whether the frame's common dtype is float64, which cannot hold some of its integers."""
    wide = [dtype for dtype in dtypes if dtype.kind in "iu" and dtype.itemsize == 8]
    if not wide or len(dtypes) == 1 or any(dtype.kind not in "iuf" for dtype in dtypes):
        return False
    return bool(np.abs(frame.select_dtypes(wide).to_numpy(FLOAT64)).max(initial=0) >= LARGE_INTEGER)


def result_dtype(values: Array) -> DType:
    """scikit-learn keeps float32, and turns everything else into float64."""
    return FLOAT32 if values.dtype == FLOAT32 else FLOAT64


@contextmanager
def explained(values: Array, weights: Any = None) -> Iterator[None]:
    """Refuse a missing value with advice that suits the estimator, which has no `missing=`."""
    try:
        yield
    except InputError:
        Dataset.open(values, Options(weights=weights)).refuse_missing(_FIX)
        raise


@contextmanager
def _as_input_error() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from None
