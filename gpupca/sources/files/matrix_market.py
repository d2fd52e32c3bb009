"""Matrix Market files, in batches of lines.

SciPy reads the header. Its parser of entries takes only whole files, and reads 1,5 as 1.
"""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.csv
import scipy.io

from gpupca.errors import InputError
from gpupca.options.reading import ReadOptions
from gpupca.sources.base import Source
from gpupca.sources.files.dense_matrix import DenseMatrix
from gpupca.sources.files.matrix import MatrixSource
from gpupca.sources.files.sparse_matrix import Entries, Regrouped
from gpupca.sources.files.stored import StoredArray
from gpupca.sources.locations.location import Location
from gpupca.support.arrays import Array, DType

_KIND = "a Matrix Market file"
_BATCH_BYTES = 8 << 20
_LONGEST_LINE = 1 << 20
_VALUES = np.dtype(np.float64)
_INDICES = np.dtype(np.int64)


def open_matrix_market(location: Location, options: ReadOptions) -> Source:
    with location.reading(_KIND), location.open_decompressed() as stream:
        header = io.BytesIO(_read_header(stream))
        rows, columns, count, layout, field, symmetry = scipy.io.mminfo(header)
    if field == "complex":
        raise InputError(
            f"{location.label} holds complex numbers, but PCA needs real ones. Give the real and "
            "imaginary parts as separate columns."
        )
    mirror = {"general": 0, "skew-symmetric": -1}.get(symmetry, 1)
    shape = rows, columns
    if layout == "array":
        count = rows * (rows + mirror) // 2 if mirror else rows * columns
        opener = _File(location, shape, count, mirror, (_VALUES,)).dense
        array = StoredArray(location, _KIND, shape, _VALUES, opener, shape, compressed=True)
        return MatrixSource(DenseMatrix(array), options)
    fields = (_INDICES, _INDICES) if field == "pattern" else (_INDICES, _INDICES, _VALUES)
    entries = _File(location, shape, count, mirror, fields).entries
    buffers = 8 * min(_BATCH_BYTES, 32 * count) + location.buffer_bytes
    stored = 2 * count if mirror else count
    return MatrixSource(Regrouped(location, shape, _VALUES, stored, entries, buffers), options)


@dataclass(frozen=True)
class _File:
    location: Location
    shape: tuple[int, int]
    n_lines: int
    mirror: int
    """1 or -1 if only one triangle is listed, and the other is that times it; otherwise 0."""
    fields: tuple[DType, ...]

    def entries(self) -> Iterator[Entries]:
        for rows, columns, *rest in self._batches():
            rows, columns, values = rows - 1, columns - 1, rest[0] if rest else np.ones(len(rows))
            yield rows, columns, values
            if self.mirror:
                off = rows != columns
                yield columns[off], rows[off], self.mirror * values[off]

    @contextmanager
    def dense(self) -> Iterator[Array]:
        values = np.concatenate([np.empty(0), *(batch[0] for batch in self._batches())])
        if not self.mirror:
            yield values.reshape(self.shape, order="F")
            return
        matrix, upper = np.zeros(self.shape), np.triu_indices(self.shape[0], int(self.mirror < 0))
        matrix[upper], matrix.T[upper] = self.mirror * values, values
        yield matrix

    def _batches(self) -> Iterator[list[Array]]:
        found = 0
        with self.location.reading(_KIND), self.location.open_decompressed() as stream:
            _read_header(stream)
            while text := stream.read(_BATCH_BYTES) + stream.readline(_LONGEST_LINE):
                if not text.isspace():
                    columns = _parse(text, self.fields)
                    found += len(columns[0])
                    if found > self.n_lines:
                        raise ValueError(f"it has more than the {self.n_lines:,} entries declared")
                    yield columns
            if found < self.n_lines:
                raise ValueError(f"it declares {self.n_lines:,} entries, but has {found:,}")


def _read_header(stream: IO[bytes]) -> bytes:
    """The banner and the line of sizes."""
    banner = stream.readline(_LONGEST_LINE).removeprefix(b"\xef\xbb\xbf")
    if banner.lower().lstrip(b"% ").startswith(b"matrixmarket"):
        while line := stream.readline(_LONGEST_LINE):
            if line.strip() and not line.lstrip().startswith(b"%"):
                return banner.strip() + b"\n" + line.strip() + b"\n"
    raise ValueError("it does not start with %%MatrixMarket and a line of sizes")


def _parse(text: bytes, fields: tuple[DType, ...]) -> list[Array]:
    """Arrow is the faster by far, but needs single spaces between the numbers."""
    dtype = np.dtype([("", field) for field in fields])
    types = {f"f{place}": pa.from_numpy_dtype(field) for place, field in enumerate(fields)}
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text),
            pyarrow.csv.ReadOptions(column_names=list(types)),
            pyarrow.csv.ParseOptions(delimiter=" ", quote_char=False),
            pyarrow.csv.ConvertOptions(column_types=types, null_values=[]),
        )
        return [np.from_dlpack(column.combine_chunks()) for column in table.columns]
    except pa.ArrowInvalid:
        pass
    try:
        records = np.loadtxt(io.BytesIO(text), dtype, comments=None, ndmin=1)
    except ValueError as error:
        # Its row number counts from the start of the batch.
        raise ValueError(re.sub(r" at row \d+.*", "", str(error))) from None
    return [records[name] for name in types]
