"""A Zarr array. Column names are in its attributes, and row ids in the array `ids` inside it."""

import json
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from gpupca.errors import OutputError
from gpupca.options.policy import PathText
from gpupca.outputs.cells import as_texts
from gpupca.outputs.rows import Layout, Sink
from gpupca.storage.atomic import atomic_folder
from gpupca.support.arrays import Array
from gpupca.support.extras import needs_extra

with needs_extra("zarr", "Writing Zarr"):
    import zarr

_FORMAT_VERSION = 1


def is_replaceable(folder: Path) -> bool:
    """True for an empty folder, and for an earlier output with nothing added to it."""
    if not folder.is_dir():
        return False
    entries = {entry.name for entry in folder.iterdir()}
    try:
        return not entries or (
            entries <= {"zarr.json", "c", "ids"}
            and "gpupca" in json.loads((folder / "zarr.json").read_bytes())["attributes"]
        )
    except (OSError, LookupError, TypeError, ValueError):
        return False


@contextmanager
def open_matrix(path: PathText, layout: Layout, inputs: Sequence[PathText]) -> Iterator[Sink]:
    names = None if layout.names is None else list(layout.names)
    about = {"version": _FORMAT_VERSION, "columns": names, "id_name": layout.id_name}
    arrays: dict[Path, Any] = {}

    def append(folder: Path, batch: Array, attributes: dict[str, Any]) -> None:
        is_text = batch.dtype == object
        if folder not in arrays:
            arrays[folder] = zarr.create_array(
                zarr.storage.LocalStore(folder),
                shape=(0, *batch.shape[1:]),
                chunks=(max(1, len(batch)), *batch.shape[1:]),
                dtype=str if is_text else batch.dtype,
                attributes=attributes,
                zarr_format=3,
                # A chunk that is absent would be read as zeros with no error.
                config={"write_empty_chunks": True},
            )
        arrays[folder].append(batch)

    def write(draft: Path, values: Array, ids: Array) -> None:
        append(draft, values, {"gpupca": about})
        if ids is not None:
            append(draft / "ids", _as_stored(ids, arrays.get(draft / "ids")), {})

    # Zarr goes on writing after Ctrl-C, which would bring a removed draft back. Leaving the pool
    # waits for the write that is under way.
    with atomic_folder(path, inputs, is_replaceable) as draft, ThreadPoolExecutor(1) as pool:
        # It would not wait for a thread that Ctrl-C caught while it started.
        pool.submit(int).result()
        yield lambda values, ids: pool.submit(write, draft, values, ids).result()


def _as_stored(ids: Array, earlier: Any) -> Array:
    """Whole numbers stay numbers, and all else becomes text."""
    were_whole = earlier is not None and earlier.dtype.kind in "iu"
    if ids.dtype.kind in "iu" and (earlier is None or were_whole):
        return ids if ids.dtype == np.uint64 else ids.astype(np.int64)
    if were_whole:
        raise OutputError(
            "The row ids change from numbers to text along the rows, which Zarr cannot hold. "
            "Write a .csv file instead."
        )
    return np.array([text or "" for text in as_texts(ids)], object)
