"""Mapping rows through a matrix: data to scores, and scores back to data."""

from collections.abc import Callable, Generator, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from gpupca.backends import Backend
from gpupca.engine.executors.work import computing
from gpupca.engine.passes.moments import NotFiniteError
from gpupca.engine.passes.prepare import Preparer
from gpupca.engine.passes.reader import Reader
from gpupca.sources import Block
from gpupca.sources.stamp import unchanged
from gpupca.support.arrays import Array, DType, Floats, to_host

_LONG_ROW = 1024
# BLAS's threads spin for a tenth of a second after any call, and halve the speed of ours. So ours
# take over only for work that lasts longer, which is about this many values in and out.
_OWN_THREADS_VALUES = 1 << 27
# BLAS's threads like long blocks, but one that is copied should stay in the shared cache.
_UNCOPIED_BYTES = 32 << 20
_COPIED_BYTES = 6_000_000

Then: TypeAlias = Callable[[Block, Array], Any]
"""Takes a block and its mapped rows, both on the host, and gives what replaces the latter."""


@dataclass(frozen=True)
class Projection:
    """`(rows - shift) @ matrix + bias`."""

    precision: DType
    """Of the result. The product is taken in the precision of `matrix`."""
    matrix: Array
    bias: Floats
    shift: Floats | None = None
    fill: Floats | None = None
    allow_missing: bool = False
    """Whether a row with a missing value gives NaN, in place of an error."""
    finish: Callable[[Array], None] | None = None
    """Changes the mapped rows in place."""

    def on(self, backend: Backend) -> Callable[..., Array]:
        """The function that maps one block, into `out` if given. It belongs to one thread."""
        # Nothing checks these rows afterwards, so no kernel of our own may compute them.
        backend = backend.plain
        xp = backend.xp
        matrix = backend.upload(self.matrix)
        prepare = Preparer(backend, matrix.dtype, self.shift, self.fill)
        bias = backend.upload(self.bias, matrix.dtype)
        direct = backend.name == "cpu" and matrix.dtype == self.precision

        def project(values: Array, out: Array = None) -> Array:
            prepared = backend.upload(prepare(values))
            if direct and isinstance(prepared, np.ndarray):
                result = _affine(prepared, matrix, bias, out)
            elif direct:
                result = _add_to_rows(prepared @ matrix, bias, out)
            else:
                product = backend.matmul(prepared, matrix)
                result = xp.add(product, bias, out=product if out is None else out)
                result = result.astype(self.precision, copy=False)
            if self.finish is not None:
                self.finish(result)
            # A missing value spoils its whole row, so one column tells.
            complete = xp.isfinite(result[:, 0])
            if not complete.all():
                if not self.allow_missing:
                    raise NotFiniteError
                result[~complete] = np.nan
            return result

        return project


def _affine(rows: Array, matrix: Array, bias: Array, out: Array) -> Array:
    inner, width = matrix.shape
    if 2 * inner >= min(width, len(rows)):
        return _add_to_rows(np.matmul(rows, matrix, out=out), bias)
    # A column of ones adds the bias within the product, and saves a sweep over a wide result.
    extended = np.ones((len(rows), inner + 1), matrix.dtype)
    extended[:, :inner] = rows
    return np.matmul(extended, np.concatenate([matrix, bias[None]]), out=out)


def _add_to_rows(rows: Array, bias: Array, out: Array = None) -> Array:
    """In place, or into `out`. NumPy loops along a row, so short ones are laid end to end."""
    out, fold = rows if out is None else out, _LONG_ROW // len(bias)
    whole = 0
    if fold > 1 and len(rows) > 8 * fold and rows.flags.c_contiguous:
        whole, long = len(rows) - len(rows) % fold, (-1, fold * len(bias))
        np.add(rows[:whole].reshape(long), np.tile(bias, fold), out=out[:whole].reshape(long))
    np.add(rows[whole:], bias, out=out[whole:])
    return out


def projection_pass(reader: Reader, projection: Projection) -> Array:
    """All mapped rows in one array: on the reader's device if the source is in memory."""
    source, width = reader.source, projection.matrix.shape[1]
    if not source.rows_known:
        pieces = [block.values for block in projected_blocks(reader, projection)]
        return np.concatenate([np.empty((0, width), projection.precision), *pieces])
    if source.in_memory:
        return _project_in_memory(reader, projection)
    result = np.empty((source.n_rows, width), projection.precision)
    for values, start, *_ in projected_blocks(reader, projection):
        result[start : start + len(values)] = values
    return result


def _project_in_memory(reader: Reader, projection: Projection) -> Array:
    source, backend, width = reader.source, reader.backend, projection.matrix.shape[1]
    length, whole = reader.blocking().length(), None
    as_stored = projection.shift is None and projection.fill is None
    if source.stored is not None:
        # A product needs neither CSR nor sorted entries, but shifting and filling do.
        whole = source.unconverted() if as_stored else None
        if as_stored and reader.workers == 1 and source.stored < _UNCOPIED_BYTES // 8:
            length = max(length, source.n_rows)
    elif backend.name == "cpu" and source.n_rows * (source.n_columns + width) < _OWN_THREADS_VALUES:
        reader = reader if reader.workers == 1 else replace(reader, workers=1)
        as_stored &= source.dtype == projection.matrix.dtype and not source.copies_blocks
        size = min(_UNCOPIED_BYTES if as_stored else _COPIED_BYTES, reader.limit_bytes)
        length = max(length, size // (source.n_columns * reader.precision.itemsize))
    if whole is None and reader.workers == 1 and 0 < source.n_rows <= length and source.sliceable:
        whole = next(source.split(1)[0].blocks(length)).values
    if whole is None:
        result = backend.xp.empty((source.n_rows, width), projection.precision)
        reader.visit("projection", partial(_task, projection, result), length)
        return result
    # Even an empty check would slow the transform of one row by a sixth.
    with unchanged(source.stamps) if source.stamps else nullcontext(), computing(backend):
        result = projection.on(backend)(whole)
    reader.counter.passes += 1
    reader.counter.finish("projection")
    return result


def _task(projection: Projection, result: Array, blocks: Iterator[Block], backend: Backend) -> None:
    project = projection.on(backend)
    for values, start, *_ in blocks:
        project(values, result[start : start + values.shape[0]])


def projected_blocks(
    reader: Reader, projection: Projection, then: Then | None = None, stage: str = "projection"
) -> Generator[Block]:
    """The mapped rows on the host, in order, with the weights and ids that the blocks have."""
    return reader.map_blocks(stage, partial(_step, projection, then), projection.matrix.shape[1])


def _step(projection: Projection, then: Then | None, backend: Backend) -> Callable[[Block], Block]:
    project = projection.on(backend)

    def apply(block: Block) -> Block:
        result = to_host(project(block.values))
        if then is not None:
            result = then(block._replace(values=to_host(block.values)), result)
        return block._replace(values=result)

    return apply
