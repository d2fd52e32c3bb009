"""Every kind of input, presented as blocks of rows."""

import os
from importlib import import_module
from typing import Any

import numpy as np

from gpupca.errors import InputError
from gpupca.sources.base import Axis, Block, Part, RowError, Source
from gpupca.sources.choice import as_list, choose, match_columns
from gpupca.sources.columns import find_column, find_columns
from gpupca.sources.dense import array_source
from gpupca.sources.origins import stamps_behind
from gpupca.sources.stamp import check
from gpupca.support.arrays import is_instance, is_on_gpu, is_sparse

__all__ = [
    "Axis",
    "Block",
    "Part",
    "RowError",
    "Source",
    "as_list",
    "as_source",
    "choose",
    "find_column",
    "find_columns",
    "is_reference",
    "match_columns",
]


# Each kind's module and class, and the module and class of its source.
_KINDS = (
    ("pandas", "DataFrame", "frame", "FrameSource"),
    ("dask.array", "Array", "dask_array", "DaskArraySource"),
    ("dask.dataframe", "DataFrame", "dask_frame", "DaskFrameSource"),
    ("zarr", "Array", "dask_array", "StoredArraySource"),
    ("h5py", "Dataset", "dask_array", "StoredArraySource"),
    ("polars", "DataFrame", "arrow", "PolarsSource"),
    ("pyarrow", "Table", "arrow", "ArrowSource"),
    ("pyarrow", "RecordBatch", "arrow", "ArrowSource"),
)
_ONE_ARRAY = "Give one of its arrays, or its path with gpupca.open(path, key=...)"
_REFUSED = (
    ("polars", "LazyFrame", "Call collect(), or give its file"),
    ("anndata", "AnnData", "Give its .X, or the path of its file, which keeps names and ids"),
    ("io", "IOBase", "Give the file's path"),
    ("collections.abc", "Iterator", "Give an array, a data frame, or a list of rows or of paths"),
    ("builtins", "dict", "Make a data frame of it"),
    ("collections.abc", "Mapping", _ONE_ARRAY),
    ("zarr", "Group", _ONE_ARRAY),
)


def as_source(data: Any) -> Source:
    """Wrap `data` without reading or copying it. Only the library that it needs is imported."""
    if isinstance(data, Source):
        # This only saves a pass, at whose end the slower stamps are checked too.
        check([stamp for stamp in data.stamps if stamp.quick])
        return data
    source = _wrapped(data)
    source.stamps += stamps_behind(data)
    return source


def _wrapped(data: Any) -> Source:
    if isinstance(data, np.ndarray) or is_on_gpu(data) or is_sparse(data):
        return array_source(data)
    for library, kind, module, name in _KINDS:
        if is_instance(data, library, kind):
            source: Source = getattr(import_module(f"{__name__}.{module}"), name)(data)
            return source
    if is_instance(data, "xarray", "DataArray"):
        # NumPy would load the whole of one that Dask holds.
        return as_source(data.data)
    if is_reference(data):
        from gpupca.options.reading import ReadOptions
        from gpupca.sources.files import open_source

        return open_source(data, ReadOptions())
    for library, kind, fix in _REFUSED:
        if is_instance(data, library, kind):
            raise InputError(f"Cannot read this {type(data).__name__} as data. {fix}.")
    if hasattr(data, "__dlpack__"):
        from gpupca.sources.tensor import TensorSource

        return TensorSource(data)
    return array_source(data)


def is_reference(data: object) -> bool:
    """Whether it is a path, a URL or a pattern, or a list of them."""
    first = data[0] if isinstance(data, list | tuple) and data else data
    return isinstance(first, str | os.PathLike)
