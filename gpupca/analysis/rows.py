"""Passes that give a result for each row: a linear score, or scores with what they leave out."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Unpack

import numpy as np

from gpupca.backends import CPU, Backend
from gpupca.engine.passes.missing import refuse_missing
from gpupca.engine.passes.moments import NotFiniteError
from gpupca.engine.passes.prepare import Preparer, choose_shift, with_entries
from gpupca.engine.passes.projection import Projection
from gpupca.engine.passes.scan import counted, scan
from gpupca.errors import InputError
from gpupca.model import Model
from gpupca.model.transform import RunOptions
from gpupca.sources import Block, Source
from gpupca.support.arrays import (
    FLOAT32,
    FLOAT64,
    Array,
    DType,
    Floats,
    epsilon,
    is_sparse,
    to_dense,
    to_host,
    working_precision,
)

_FIX = "Fill it in, or make the model with missing='drop' (no result for the row) or missing='mean'"
# A difference of two sums of squares is taken if it keeps this many digits, else worked out anew.
_DIGITS_KEPT = {FLOAT32: 1e4, FLOAT64: 1e9}
_DENSE_VALUES = 1 << 18
_SAMPLE_VALUES = 1 << 19
# Beyond these, squares or their factors come too near the ends of float32's range.
_FLOAT32_SIZES = (1e-12, 1e12)


class Rows(NamedTuple):
    values: Array
    """A row of results for each row of the data. NaN marks a row with a missing value."""
    weights: Floats | None
    ids: Array
    """None if the rows have none."""


def mapped_blocks(
    source: Source,
    stage: str,
    make: Callable[[], Callable[[Block], Any]],
    **run: Unpack[RunOptions],
) -> Iterator[Block]:
    """Apply a function to each block on the host, in order. Each task calls `make` for its own."""
    reader = counted(scan(source.with_ids(), **run))
    try:
        for start, block in reader.map(stage, partial(_step, make)):
            yield block._replace(start=start)
    except NotFiniteError:
        refuse_missing(reader, _FIX)
        raise InputError("The data has values too large to compute with. Rescale it.") from None


def _step(make: Callable[[], Callable[[Block], Any]], _: Backend) -> Callable[[Block], Block]:
    function = make()

    def apply(block: Block) -> Block:
        return block._replace(values=function(block._replace(values=to_host(block.values))))

    return apply


def gather(blocks: Iterable[Block], width: int) -> Rows:
    """Join blocks of `width` results for each row."""
    pieces = [block for block in blocks if len(block.values)]
    if not pieces:
        return Rows(np.empty((0, width)), None, None)
    values, _, weights, ids = zip(*pieces, strict=True)
    return Rows(
        *(None if each[0] is None else np.concatenate(each) for each in (values, weights, ids))
    )


def first_rows(source: Source) -> Floats:
    """Up to one block, dense: enough to judge its columns by."""
    with closing(counted(replace(scan(source), workers=1)).blocks("checking")) as blocks:
        for values, *_ in blocks:
            if values.shape[0]:
                rows = values[: 1 + _SAMPLE_VALUES // source.n_columns]
                return np.asarray(to_dense(rows), np.float64)
    return np.empty((0, source.n_columns))


def id_header(source: Source) -> str:
    """Rows without ids go by their position from 0."""
    return "row" if source.id_name is None else source.id_name or "id"


def ids_or_positions(ids: Array, count: int, start: int = 0) -> Array:
    return np.arange(start, start + count) if ids is None else ids


@dataclass(frozen=True)
class Linear:
    """`(rows - mean) @ matrix + constant`, in float64 whatever the data's precision."""

    mean: Floats
    deviation: Floats
    matrix: Floats
    fill: Floats | None
    allow_missing: bool
    constant: float = 0.0

    def projection(self, source: Source) -> Projection:
        # What float64 has to spare lets most data go without a shift.
        slack = 1e6 if working_precision(source.dtype) == FLOAT32 else 32.0
        counted_mean = self.mean * self.matrix.any(axis=1)
        shift = choose_shift(
            counted_mean, self.deviation, FLOAT64, slack, source.stored is not None
        )
        bias = ((0.0 if shift is None else shift) - self.mean) @ self.matrix + self.constant
        return Projection(FLOAT64, self.matrix, bias, shift, self.fill, self.allow_missing)

    def blocks(self, source: Source, stage: str, **run: Unpack[RunOptions]) -> Iterator[Block]:
        return mapped_blocks(source, stage, partial(_projector, self.projection(source)), **run)


def linear_map(model: Model, directions: Floats) -> Linear:
    """Scores along rows in the model's scaled space, for data that the fit has checked."""
    matrix = np.divide(directions.T, model.scale[:, None], order="C")
    return Linear(model.mean, np.sqrt(model.column_variance), matrix, model.fill, True)


def _projector(projection: Projection) -> Callable[[Block], Array]:
    project = projection.on(CPU)
    return lambda block: project(block.values)


class Splitter:
    """Splits rows into their scores and the squared distance that remains. One to a thread."""

    def __init__(self, model: Model, precision: DType, sparse: bool, allow_missing: bool) -> None:
        self._model, self._precision, self._allow_missing = model, precision, allow_missing
        shift = choose_shift(model.mean, np.sqrt(model.column_variance), precision, 0.5, sparse)
        self._prepare = Preparer(CPU, precision, shift, model.fill, True)
        offset = (model.mean - (0.0 if shift is None else shift)) / model.scale
        # The last column gives the cross term of |row - offset|².
        directions = np.vstack([model.components, offset])
        self._matrix = (directions / model.scale).T.astype(precision, order="C")
        self._bias = (directions @ offset * np.append(np.ones(model.n_components), 0.5)).astype(
            precision
        )
        self._offset_square = float(offset @ offset)
        self._factors = (model.scale**-2.0).astype(precision)
        self._ones = np.ones(model.n_components, precision)

    @staticmethod
    def precision_for(model: Model, source: Source) -> DType:
        sizes = np.append(model.scale, np.sqrt(model.column_variance.max()))
        narrow = (
            source.stored is None
            and source.n_rows * source.n_columns > _DENSE_VALUES
            and _FLOAT32_SIZES[0] < sizes.min() <= sizes.max() < _FLOAT32_SIZES[1]
        )
        return working_precision(source.dtype) if narrow else FLOAT64

    def __call__(self, values: Array) -> tuple[Array, Array]:
        prepared = self._prepare(values)
        product = CPU.matmul(prepared, self._matrix)
        product -= self._bias
        scores, lengths = product[:, :-1], self._squared_lengths(prepared)
        residual = lengths - 2 * product[:, -1] - np.square(scores) @ self._ones
        least = _DIGITS_KEPT[self._precision] * epsilon(self._precision)
        doubtful = np.flatnonzero(~(residual > least * (lengths + self._offset_square)))
        for rows, scaled in self.scaled_pieces(values, doubtful):
            complete = np.isfinite(scaled).all(axis=1)
            if not (self._allow_missing or complete.all()):
                raise NotFiniteError
            scaled[~complete] = np.nan
            scores[rows], rest = self.split_exactly(scaled)
            residual[rows] = np.vecdot(rest, rest)
        return scores, residual

    def scaled_pieces(self, values: Array, rows: Array) -> Iterator[tuple[Array, Floats]]:
        """Some rows of a block, centred and scaled in float64, a few at a time."""
        model = self._model
        length = max(1, _DENSE_VALUES // model.n_features)
        for start in range(0, len(rows), length):
            chosen = rows[start : start + length]
            piece = to_dense(values[chosen])
            if model.fill is not None:
                piece = np.where(np.isfinite(piece), piece, model.fill)
            scaled = piece - model.mean
            scaled /= model.scale
            yield chosen, scaled

    def split_exactly(self, scaled: Floats) -> tuple[Floats, Floats]:
        """The scores, and what is left in each column."""
        components = self._model.components
        scores = scaled @ components.T
        if len(components) == scaled.shape[1]:
            return scores, scaled * 0.0
        return scores, scaled - scores @ components

    def _squared_lengths(self, prepared: Array) -> Array:
        """This overwrites a dense block, which is the preparer's own buffer."""
        if is_sparse(prepared):
            return with_entries(prepared, np.square(prepared.data)) @ self._factors
        return np.square(prepared, out=prepared) @ self._factors
