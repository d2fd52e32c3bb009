"""A summary in square-root form: at most d rows stand for all the rows seen so far.

It keeps the digits that a scatter matrix loses, and suits batches with more columns than rows.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from gpupca.engine.passes.moments import LEAST_WEIGHT
from gpupca.engine.passes.prepare import less
from gpupca.errors import AccuracyError, InputError
from gpupca.model import Features, Model
from gpupca.model.fitting import Fit, as_count, fit_source
from gpupca.options.fit import TIGHTEST_TOL, Options
from gpupca.sources import Block, Source, as_source
from gpupca.support.arrays import Floats, to_dense, to_host

# Every merge adds its own error. A much smaller share of `tol` cannot always be kept on collinear
# columns, whose rounding leaves variances that are tiny but not zero.
_SHARE_OF_TOL = 0.1
# Each merge decomposes a d x d matrix, which a block of several d rows pays for.
_ROWS_PER_COLUMN = 32
_MOST_BLOCK_VALUES = 1 << 24
_MOST_PADDED = 1000
_BLOCK_VALUES = 1 << 17


@dataclass(frozen=True, eq=False)
class RootSummary:
    rows: int
    weight: float
    origin: Floats
    offset: Floats
    """The mean is `origin + offset`, kept apart so that a large mean costs no digits."""
    merged: Model | None = None
    """Every component. Only its components and singular values are those of the rows seen."""
    merges: int = 0

    @classmethod
    def empty(cls, n_columns: int) -> "RootSummary":
        return cls(0, 0.0, np.zeros(n_columns), np.zeros(n_columns))

    @classmethod
    def of(cls, fit: Fit) -> "RootSummary":
        """Of the rows behind a fit that holds every component."""
        whole, moments = fit.model, fit.solution.columns.moments
        return cls(moments.rows, whole.n_samples, moments.shift, moments.offset, whole, 1)

    def extended(self, source: Source, tol: float) -> "RootSummary":
        width = source.n_columns
        length = max(width, min(_ROWS_PER_COLUMN * width, _MOST_BLOCK_VALUES // width))
        summary = self if self.rows else replace(self, origin=_heavy_early_row(source))
        for values, _, weights, *_ in _dense_blocks(source, summary.origin, length):
            if weights is None:
                summary = summary._with_rows(values, None, tol)
            elif weights.any():
                summary = summary._with_rows(values[weights > 0], weights[weights > 0], tol)
        return summary

    def model(self) -> Model | None:
        """The model with every component, or None until there is more than one row."""
        merged = self.merged
        if merged is None or self.weight < LEAST_WEIGHT:
            return None
        mean, rescale = self.origin + self.offset, (merged.n_samples - 1) / (self.weight - 1)
        return replace(
            merged,
            explained_variance=merged.explained_variance * rescale,
            total_variance=merged.total_variance * rescale,
            recipe=replace(merged.recipe, mean=mean, variance=merged.column_variance * rescale),
            n_samples=as_count(self.weight),
            centered=True,
        )

    def _with_rows(self, values: Floats, weights: Floats | None, tol: float) -> "RootSummary":
        """The update of Chan, Golub and LeVeque, on a square root of the scatter matrix.

        The origin has been subtracted from `values`.
        """
        origin = self.origin
        added = len(values) if weights is None else float(weights.sum())
        rows, weight = self.rows + len(values), self.weight + added
        # About the heaviest row first, whose distance from the mean could be lost in rounding.
        base = values[0 if weights is None else weights.argmax()].copy()
        values -= base
        mean = (np.ones(len(values)) if weights is None else weights) @ values / added
        step = (base - self.offset) + mean
        # Left this far off centre, the rows also carry the scatter between the two means.
        values -= mean - math.sqrt(self.weight / weight) * step
        if weights is not None:
            values *= np.sqrt(weights)[:, None]
        count = component_count(rows, weight, len(origin))
        stack = [values]
        if self.merged is not None:
            stack.append(self.merged.singular_values[:, None] * self.merged.components)
        stack.append(np.zeros((max(0, max(2, count) - sum(map(len, stack))), len(origin))))
        merged = self._merged(np.vstack(stack), count, tol)
        offset = self.offset + step * (added / weight)
        return RootSummary(rows, weight, origin, offset, merged, self.merges + 1)

    def _merged(self, stack: Floats, count: int, tol: float) -> Model:
        """The errors of the merges add up, so each is allowed less than the one before."""
        most = _SHARE_OF_TOL * min(tol, Options.tol)
        try:
            model = _uncentred_fit(stack, count, most / (self.merges + 1))
        except AccuracyError:
            model = _uncentred_fit(stack, count, most)
        if self.merged is None:
            return model
        error = model.diagnostics.error + self.merged.diagnostics.error
        return replace(model, diagnostics=replace(model.diagnostics, error=error))


def _uncentred_fit(rows: Floats, count: int, tol: float) -> Model:
    options, width = Options(count, center=False, tol=max(tol, TIGHTEST_TOL)), rows.shape[1]
    return fit_source(as_source(rows), Features(width, None, None, width), options).model


def _dense_blocks(source: Source, origin: Floats, least_rows: int = 1) -> Iterator[Block]:
    """The rows less `origin`, in order, as finite float64 copies that may be overwritten."""
    length = max(least_rows, _BLOCK_VALUES // source.n_columns)
    for part in source.split(1):
        for block in part.blocks(length):
            values = less(to_host(to_dense(block.values)), origin)
            if block.weights is not None:
                values[block.weights == 0] = 0
            if not np.isfinite(values).all():
                raise InputError("The data has a missing value or an infinity.")
            yield block._replace(values=values)


def _heavy_early_row(source: Source) -> Floats:
    for values, _, weights, *_ in _dense_blocks(source, np.zeros(source.n_columns)):
        if weights is None or weights.any():
            return np.array(values[0 if weights is None else weights.argmax()])
    return np.zeros(source.n_columns)


def component_count(rows: int, weight: float, n_columns: int) -> int:
    """How many components "all" means: as many as if each row were repeated by its weight.

    Those beyond the number of rows have no variance, so only a modest number is made up.
    """
    return min(n_columns, max(rows, min(int(weight), _MOST_PADDED)))
