"""`.npz` archives of dense arrays, or of one SciPy sparse matrix.

Members are read from start to end, so that their checksums are verified.
"""

import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import IO

from gpupca.errors import InputError, OptionError
from gpupca.options.reading import ReadOptions
from gpupca.sources.base import Source, matrix_shape
from gpupca.sources.files.dense_matrix import DenseMatrix
from gpupca.sources.files.keys import choose_key, is_matrix
from gpupca.sources.files.matrix import MatrixSource, StoredMatrix
from gpupca.sources.files.npy import describe
from gpupca.sources.files.stored import StoredArray
from gpupca.sources.locations.location import Location
from gpupca.support.arrays import Array

_KIND = "a .npz file"


def open_npz(location: Location, options: ReadOptions) -> Source:
    with location.reading(_KIND):
        arrays = _members(location)
        if {"format", "shape", "data"} <= arrays.keys() and arrays["format"].dtype.kind in "SU":
            if options.key is not None:
                raise OptionError(f"{location.label} holds one sparse matrix. Leave key out.")
            return MatrixSource(_sparse(location, arrays), options)
    if options.key is None and {"header", "components"} <= arrays.keys():
        raise InputError(
            f"{location.label} is a saved model, not data. Open it with gpupca.load, or give "
            "the data's file here."
        )
    shapes = {name: array.shape for name, array in arrays.items()}
    matrices = [name for name, array in arrays.items() if is_matrix(array.shape, array.dtype)]
    name = choose_key(location.label, options.key, shapes, matrices)
    return MatrixSource(DenseMatrix(arrays[name]), options)


def _members(location: Location) -> dict[str, StoredArray]:
    arrays = {}
    with location.open() as file, zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            if member.filename.endswith(".npy"):
                now = partial(archive.open, member)
                later = partial(_open_member, location, member.filename)
                array = describe(location, _KIND, later, member.file_size, True, now)
                packed = member.compress_type != zipfile.ZIP_STORED
                arrays[member.filename.removesuffix(".npy")] = replace(array, compressed=packed)
    return arrays


@contextmanager
def _open_member(location: Location, name: str) -> Iterator[IO[bytes]]:
    with location.open() as file, zipfile.ZipFile(file) as archive, archive.open(name) as member:
        yield member


def _sparse(location: Location, arrays: dict[str, StoredArray]) -> StoredMatrix:
    from gpupca.sources.files import sparse_matrix

    layout = str(arrays["format"].read_all().astype(str)[0])
    shape, data = matrix_shape(arrays["shape"].read_all().tolist()), arrays["data"]
    if layout in ("csr", "csc"):
        three = sparse_matrix.Compressed(arrays["indptr"], arrays["indices"], data)
        return sparse_matrix.from_compressed(three, shape, by_rows=layout == "csr")
    if layout != "coo" or not {"row", "col"} <= arrays.keys():
        raise InputError(
            f"{location.label} holds a sparse matrix in {layout.upper()} form, which cannot be "
            "read by rows. Save it with scipy.sparse.save_npz(path, matrix.tocsr())."
        )
    three_arrays = arrays["row"], arrays["col"], data
    if len(data.shape) != 1 or any(array.shape != data.shape for array in three_arrays):
        raise ValueError("its rows, columns and values differ in number")
    entries = partial(_entries, three_arrays, sparse_matrix.BATCH_ENTRIES)
    buffers = 3 * location.buffer_bytes
    return sparse_matrix.Regrouped(location, shape, data.dtype, data.shape[0], entries, buffers)


def _entries(arrays: tuple[StoredArray, ...], batch: int) -> Iterator[tuple[Array, Array, Array]]:
    with ExitStack() as stack:
        rows, columns, values = (stack.enter_context(array.opened()) for array in arrays)
        for start in range(0, arrays[0].shape[0], batch):
            stretch = slice(start, start + batch)
            yield rows[stretch], columns[stretch], values[stretch]
