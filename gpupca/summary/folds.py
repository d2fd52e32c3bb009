"""A summary of each fold of a cross-validation, all from one read.

Row i belongs to fold i mod the number of folds. A task need not know where its rows begin: it
counts from 0, and the merge turns its folds by the number of rows that came before.
"""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from gpupca.backends import CPU, Backend
from gpupca.engine.passes.missing import present_means, refuse_missing
from gpupca.engine.passes.moments import (
    LEAST_WEIGHT,
    Moments,
    MomentSum,
    NotFiniteError,
    merge_moments,
    rough_centre,
)
from gpupca.engine.passes.prepare import RowPreparation, kept_rows
from gpupca.engine.passes.reader import Reader
from gpupca.engine.passes.rounding import SAFE_SQUARES
from gpupca.engine.passes.scatter import scatter_slack
from gpupca.errors import MemoryBudgetError
from gpupca.options.fit import Options
from gpupca.sources import Block
from gpupca.summary.scatter import Summary
from gpupca.support.arrays import (
    FLOAT32,
    LARGE_INTEGER,
    Array,
    DType,
    Floats,
    column_of,
    epsilon,
    is_sparse,
    to_host,
    with_entries,
    working_precision,
)


class UnresolvedError(Exception):
    """A summary is too coarse for a number that matters."""


class Folds:
    """In every summary that it gives, the target is the last column.

    Rows without a target never count. A missing value is filled in from training rows alone.
    """

    def __init__(
        self, reader: Reader, n_folds: int, target: int, options: Options, budget: int
    ) -> None:
        """One read, and one before it for `missing="mean"`."""
        filling = options.missing == "mean"
        width = reader.source.n_columns * (1 + filling)
        matrices = 8 * width**2 * (n_folds * (len(reader.groups()) + 1) + 12)
        room = (budget - matrices) // reader.workers - reader.source.part_bytes
        limit = room // (4 * (1 + filling))
        if limit < 64 * 8 * width:
            raise MemoryBudgetError("The folds do not fit the memory budget.")
        reader = replace(reader, limit_bytes=min(reader.limit_bytes, limit))
        self.in_float32 = reader.precision == FLOAT32
        self._target, self._stand_in = target, present_means(reader) if filling else None
        read = _FoldPass(n_folds, target, options.missing == "drop", self._stand_in)
        try:
            self._folds = [Summary(fold) for fold in read.run(reader) if fold is not None]
        except NotFiniteError:
            if options.missing == "error":
                refuse_missing(reader)
            raise UnresolvedError from None
        if not self._folds:
            raise UnresolvedError
        whole = reduce(add, self._folds)
        _check_resolved(whole.moments, reader, options)
        self.whole = self._finished(whole, self._fill(whole))

    def splits(self) -> Iterator[tuple[Summary | None, Summary]]:
        """The training rows, unless they are too few, and the held-out rows of each fold."""
        for held_out, training in zip(self._folds, _complements(self._folds), strict=True):
            if training is None or training.n_samples < LEAST_WEIGHT:
                yield None, held_out
            else:
                fill = self._fill(training)
                yield self._finished(training, fill), self._finished(held_out, fill)

    def _fill(self, marked: Summary) -> Floats | None:
        """Each column's mean over the values that these rows have."""
        if self._stand_in is None:
            return None
        filled, absent = np.split(marked.mean, 2)
        # Below one row's share, there are no values to average.
        present = np.where(1 - absent > 4 * marked.moments.rounding.of_sums, 1 - absent, np.inf)
        return self._stand_in + (filled - self._stand_in) / present

    def _finished(self, summary: Summary, fill: Floats | None) -> Summary:
        if fill is not None and self._stand_in is not None:
            summary = Summary(_refilled(summary.moments, fill - self._stand_in), fill)
        others = np.delete(np.arange(len(summary.mean)), self._target)
        return summary.select(np.append(others, self._target))


def _check_resolved(whole: Moments, reader: Reader, options: Options) -> None:
    """Leave to a fit, which can read again, whatever one read cannot settle."""
    if whole.weight < LEAST_WEIGHT:
        raise UnresolvedError
    magnitude, centred = whole.rounding.magnitude, whole.squares
    squares = magnitude[(magnitude > 0) | (whole.offset != 0)] / whole.weight
    low, high = SAFE_SQUARES[reader.precision]
    # A heavy row can leave the shift so far from the mean that centring cancels a variance.
    cancelled = whole.rounding.of_diagonal(centred) > options.tol / 2 * centred
    # A fit tells a rare event from the rounding of a constant, and keeps large integers exact.
    mean = np.abs(whole.shift + whole.offset)
    rounding = epsilon(working_precision(reader.source.dtype)) * mean
    faint = options.scale and ((centred > 0) & (centred <= whole.weight * rounding**2)).any()
    in_range = ((low < squares) & (squares < high)).all() and mean.max() < LARGE_INTEGER
    if faint or cancelled.any() or not in_range:
        raise UnresolvedError


def _refilled(marked: Moments, step: Floats) -> Moments:
    """The moments of the values alone, with `step` added where they are marked as missing."""
    width, rounding = len(step), marked.rounding

    def folded(halves: Array) -> Array:
        return halves[:width] + (step * halves[width:].T).T

    lengths = np.sqrt(rounding.magnitude)
    return replace(
        marked,
        shift=folded(marked.shift),
        offset=folded(marked.offset),
        scatter=folded(folded(marked.scatter).T),
        rounding=replace(
            rounding,
            magnitude=np.square(lengths[:width] + np.abs(step) * lengths[width:]),
            probes=None if rounding.probes is None else folded(rounding.probes),
        ),
    )


def _complements(folds: list[Summary], *outside: Summary) -> Iterator[Summary | None]:
    """For each fold, all the others. Halving keeps the merges from growing with the square."""
    if len(folds) == 1:
        yield outside[0] if outside else None
        return
    left, right = folds[: len(folds) // 2], folds[len(folds) // 2 :]
    yield from _complements(left, reduce(add, [*outside, *right]))
    yield from _complements(right, reduce(add, [*outside, *left]))


class _Dealt(NamedTuple):
    folds: list[Moments | None]
    rows: int
    """All that were read, also those that do not count."""


@dataclass(frozen=True)
class _FoldPass:
    """With a `stand_in` for missing values, the moments are those of the rows with it filled in,
    side by side with marks of where. The moments under any other filling follow from them.
    """

    n_folds: int
    target: int
    drop_missing: bool
    stand_in: Floats | None

    def run(self, reader: Reader) -> list[Moments | None]:
        length = reader.blocking().dense_length(scatter=True)
        task = partial(self._task, reader.precision, length)
        return reader.reduce("covariance", task, _merge, scatter=True, shares=self.n_folds).folds

    def _task(
        self, precision: DType, length: int, blocks: Iterator[Block], backend: Backend
    ) -> _Dealt:
        sums: dict[int, MomentSum] = {}
        prepare, rows = None, 0
        for block in blocks:
            for fold, kept in self._dealt(block, rows, backend):
                if prepare is None:
                    slack = scatter_slack(precision)
                    shift = rough_centre(kept.values, RowPreparation(precision), slack)
                    preparation = RowPreparation(precision, shift=shift)
                    prepare = preparation.on(backend, kept.weights is not None)
                if fold not in sums:
                    sums[fold] = MomentSum(backend, kept.values.shape[1], True, length, shift)
                sums[fold].add(prepare(kept), kept.weights)
            rows += block.values.shape[0]
        folds: list[Moments | None] = [None] * self.n_folds
        for fold, total in sums.items():
            moments = total.moments()
            folds[fold] = replace(moments, scatter=to_host(moments.scatter))
        return _Dealt(folds, rows)

    def _dealt(self, block: Block, start: int, backend: Backend) -> Iterator[tuple[int, Block]]:
        """Each fold's number, with those of its rows that count."""
        values, weights = block.values, block.weights
        if self.stand_in is not None:
            values = to_host(values)
            weights = np.isfinite(column_of(values, self.target)) * (
                1.0 if weights is None else weights
            )
            values = _with_marks(values, self.stand_in)
            values = values if is_sparse(values) else backend.upload(values)
        for first in range(min(self.n_folds, values.shape[0])):
            rows = slice(first, None, self.n_folds)
            piece = Block(values[rows], 0, None if weights is None else weights[rows])
            for kept in kept_rows([piece], backend, self.drop_missing):
                yield (start + first) % self.n_folds, kept


def _merge(left: _Dealt, right: _Dealt) -> _Dealt:
    turn = -left.rows % len(right.folds)
    folds = [
        merge_moments(CPU, one, other) if one else copy.deepcopy(other)
        for one, other in zip(left.folds, right.folds[turn:] + right.folds[:turn], strict=True)
    ]
    return _Dealt(folds, left.rows + right.rows)


def _with_marks(values: Array, stand_in: Floats) -> Array:
    if not is_sparse(values):
        absent = ~np.isfinite(values)
        return np.hstack([np.where(absent, stand_in, values), absent])
    from scipy.sparse import hstack

    absent = ~np.isfinite(values.data)
    filled = with_entries(values, np.where(absent, stand_in[values.indices], values.data))
    both = hstack([filled, with_entries(values, absent.astype(np.float64))], format="csr")
    both.eliminate_zeros()
    return both
