"""The moments of each fold of a cross-validation, all from one read.

Row i belongs to fold i mod the number of folds. A task need not know where its rows begin: it
counts from 0, and the merge turns its folds by the number of rows that came before.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple, TypeAlias

import numpy as np

from gpupca.backends import CPU, Backend
from gpupca.engine.passes.moments import Moments, MomentSum, merge_moments, rough_centre
from gpupca.engine.passes.prepare import RowPreparation, kept_rows, with_entries
from gpupca.engine.passes.reader import Reader
from gpupca.engine.passes.rounding import Rounding
from gpupca.engine.passes.scatter import scatter_slack
from gpupca.sources import Block
from gpupca.support.arrays import Array, DType, Floats, is_sparse, to_host

Folds: TypeAlias = list[Moments | None]
"""None for a fold without rows."""


class Joint(NamedTuple):
    """Some rows of the predictors and the target, which comes last."""

    rows: int
    weight: float
    mean: Floats
    scatter: Floats
    rounding: Rounding


class _Dealt(NamedTuple):
    folds: Folds
    rows: int
    """All that were read, also those that do not count."""


@dataclass(frozen=True)
class FoldPass:
    """Rows without a target never count.

    With a `stand_in` for missing values, the moments are those of the rows with it filled in, side
    by side with marks of where. The moments under any other filling follow from them.
    """

    n_folds: int
    target: int
    drop_missing: bool
    stand_in: Floats | None

    def run(self, reader: Reader) -> Folds:
        length = reader.blocking().dense_length(scatter=True)
        task = partial(self._task, reader.precision, length)
        return reader.reduce("covariance", task, _merge, scatter=True, shares=self.n_folds).folds

    def fill(self, moments: Moments) -> Floats | None:
        """Each column's mean over the values that these rows have."""
        if self.stand_in is None:
            return None
        filled, absent = np.split(moments.shift + moments.offset, 2)
        # Below one row's share, there are no values to average.
        present = np.where(1 - absent > 4 * moments.rounding.of_sums, 1 - absent, np.inf)
        return self.stand_in + (filled - self.stand_in) / present

    def joint(self, moments: Moments, fill: Floats | None) -> Joint:
        mean, scatter, rounding = moments.shift + moments.offset, moments.scatter, moments.rounding
        if fill is not None and self.stand_in is not None:
            width, step = len(fill), fill - self.stand_in
            mean = mean[:width] + step * mean[width:]
            scatter = scatter[:width] + step[:, None] * scatter[width:]
            scatter = scatter[:, :width] + step * scatter[:, width:]
            lengths, probes = np.sqrt(rounding.magnitude), rounding.probes
            rounding = replace(
                rounding,
                magnitude=np.square(lengths[:width] + np.abs(step) * lengths[width:]),
                probes=None if probes is None else probes[:width] + step[:, None] * probes[width:],
            )
        order = np.append(np.delete(np.arange(len(mean)), self.target), self.target)
        rounding = rounding.scaled(order, np.ones(len(order)))
        return Joint(
            moments.rows, moments.weight, mean[order], scatter[np.ix_(order, order)], rounding
        )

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
        folds: Folds = [None] * self.n_folds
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


def merged(folds: Folds) -> Moments | None:
    """All the rows of these folds, which are left as they are."""
    present = [fold for fold in folds if fold is not None]
    if not present:
        return None
    first: Moments | None = replace(present[0], scatter=present[0].scatter.copy())
    return reduce(partial(merge_moments, CPU), present[1:], first)


def complements(folds: Folds, outside: Moments | None = None) -> Iterator[Moments | None]:
    """For each fold, all the others. Halving keeps the merges from growing with the square."""
    if len(folds) == 1:
        yield outside
        return
    left, right = folds[: len(folds) // 2], folds[len(folds) // 2 :]
    yield from complements(left, merged([outside, *right]))
    yield from complements(right, merged([outside, *left]))


def column_of(values: Array, position: int) -> Array:
    return values[:, [position]].toarray()[:, 0] if is_sparse(values) else values[:, position]


def _merge(left: _Dealt, right: _Dealt) -> _Dealt:
    turn = -left.rows % len(right.folds)
    folds = [
        merge_moments(CPU, one, other) if one else merged([other])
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
