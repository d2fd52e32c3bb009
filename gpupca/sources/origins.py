"""The files behind an array or a Dask collection, which must be neither replaced nor changed."""

import glob
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpupca.sources.stamp import FileStamp, FolderStamp, OpenFileStamp, Stamp
from gpupca.support.arrays import is_instance


class _Origin(NamedTuple):
    path: str
    stamp: Callable[[str, str], Stamp] | None
    """None for a file that the user has open for writing, and may be adding results to."""


def files_behind(data: Any) -> Iterator[str]:
    """Memory maps, Zarr, HDF5, and Dask's own readers. What a user's task opens is not seen."""
    return (origin.path for origin in _origins(data))


def stamps_behind(data: Any) -> tuple[Stamp, ...]:
    return tuple(stamp(path, path) for path, stamp in dict.fromkeys(_origins(data)) if stamp)


def _origins(data: Any) -> Iterator[_Origin]:
    if data is None or isinstance(data, list | tuple):
        return
    if isinstance(data, np.memmap):
        yield from _local(data.filename, OpenFileStamp if data.mode in ("r", "c") else None)
    if isinstance(data, np.ndarray):
        yield from _origins(data.base)
    elif is_instance(data, "zarr", "Array"):
        # Dask opens even a local store through fsspec.
        root = getattr(data.store, "root", getattr(data.store, "path", None))
        yield from _local(root, FolderStamp, data.path)
    elif is_instance(data, "h5py", "Dataset"):
        yield from _local(data.file.filename, OpenFileStamp if data.file.mode == "r" else None)
    elif is_instance(data, "fsspec.core", "OpenFile"):
        yield from _local(data.path, FileStamp)
    elif is_instance(data, "dask.array", "Array"):
        for layer in data.dask.layers.values():
            if layer.is_materialized():
                yield from _behind_any(layer.values())
    elif is_instance(data, "dask.dataframe", "DataFrame"):
        for step in data.expr.walk():
            yield from _behind_any(step.operands)
            if type(step).__name__.startswith("ReadParquet"):
                for path in np.atleast_1d(step.operand("path")):
                    yield from _parquet_parts(str(path))
    elif is_instance(data, "dask.task_spec", "Task"):
        yield from _behind_any(data.args)
    elif is_instance(data, "dask.task_spec", "DataNode"):
        yield from _behind_any([data.value])


def _behind_any(items: Iterable[Any]) -> Iterator[_Origin]:
    for item in items:
        if isinstance(item, list | tuple):
            yield from _behind_any(item)
        elif not isinstance(item, str | float | int):
            yield from _origins(item)


def _parquet_parts(path: str) -> Iterator[_Origin]:
    """Each file on its own, because a part that is added later is never read."""
    if Path(path).is_dir():
        yield _Origin(path, None)
        found = map(str, Path(path).rglob("[!._]*"))
    else:
        found = map(str, [path] if Path(path).exists() else glob.iglob(path))  # noqa: PTH207
    yield from (_Origin(file, FileStamp) for file in found if Path(file).is_file())


def _local(
    path: Any, stamp: Callable[[str, str], Stamp] | None, inside: str = ""
) -> Iterator[_Origin]:
    if isinstance(path, str | os.PathLike) and Path(path).exists():
        yield _Origin(str(Path(path, inside)), stamp)
