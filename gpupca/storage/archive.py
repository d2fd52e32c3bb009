"""The container of stored models: an `.npz` of plain arrays and one versioned JSON header."""

import json
import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from gpupca.errors import ModelFileError
from gpupca.storage.atomic import atomic_path
from gpupca.support.arrays import Array, Floats

_HEADER = "header"
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    LookupError,
    MemoryError,
    RuntimeError,
    TypeError,
    ValueError,
)


def write_archive(
    path: str | os.PathLike[str],
    kind: str,
    version: int,
    header: Mapping[str, Any],
    arrays: Mapping[str, Array],
    inputs: Iterable[str] = (),
) -> None:
    """`inputs` are files that must not be replaced."""
    text = json.dumps({"format": kind, "version": version, **header}, allow_nan=False)
    members: dict[str, Any] = {_HEADER: np.frombuffer(text.encode(), np.uint8), **arrays}
    with atomic_path(path, inputs) as draft, draft.open("wb") as file:
        np.savez(file, **members)


def stored_array(
    arrays: Mapping[str, Array], name: str, *shape: int | None, kind: str = "f"
) -> Array:
    """An array of this shape, where None is any length but 0. Raises ValueError for damage."""
    array = np.asarray(arrays[name])
    fits = array.ndim == len(shape) and all(
        length > 0 if wanted is None else length == wanted
        for length, wanted in zip(array.shape, shape, strict=True)
    )
    if not (fits and array.dtype.kind == kind and np.isfinite(array).all()):
        raise ValueError(f"{name} has the wrong type or shape, or values that are not finite")
    return array


def stored_floats(arrays: Mapping[str, Array], name: str, *shape: int | None) -> Floats:
    floats: Floats = stored_array(arrays, name, *shape)
    return floats.astype(np.float64, casting="equiv", copy=False)


@contextmanager
def read_archive(
    path: str | os.PathLike[str], kind: str, newest_version: int
) -> Iterator[tuple[dict[str, Any], Mapping[str, Array]]]:
    """Yield the header and the arrays. A missing or ill-formed item in the block means damage."""
    try:
        file = Path(path).expanduser().open("rb")
    except OSError as error:
        raise ModelFileError(
            f"Cannot open the model {path}: {error.strerror}. Check the path."
        ) from error
    try:
        with file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            header = dict(json.loads(arrays[_HEADER].tobytes()))
            if header["format"] != kind:
                raise ModelFileError(
                    f"{path} holds a {header['format']}, but a {kind} is needed here."
                )
            if header["version"] > newest_version:
                raise ModelFileError(
                    f"{path} has format version {header['version']}, but this gpupca reads up to "
                    f"version {newest_version}. Upgrade gpupca to open it."
                )
            yield header, arrays
    except _DAMAGE as error:
        raise ModelFileError(
            f"{path} is damaged or is not a {kind} ({error}). "
            "Restore it from a copy, or fit and save again."
        ) from error
