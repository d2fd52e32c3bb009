"""Fitting batch by batch, exactly: at most d rows stand for all the rows seen so far."""

import math
from dataclasses import dataclass, replace

import numpy as np

from gpupca.api import fit
from gpupca.engine.passes.moments import LEAST_WEIGHT, Moments
from gpupca.errors import AccuracyError
from gpupca.estimator.inputs import dense_blocks
from gpupca.model import Model
from gpupca.options.fit import TIGHTEST_TOL, Options
from gpupca.sources import Source
from gpupca.support.arrays import Floats

# Every merge adds its own error. A much smaller share of `tol` cannot always be kept on collinear
# columns, whose rounding leaves variances that are tiny but not zero.
_SHARE_OF_TOL = 0.1
# Each merge decomposes a d x d matrix, which a block of several d rows pays for.
_ROWS_PER_COLUMN = 32
_MOST_BLOCK_VALUES = 1 << 24
_MOST_PADDED = 1000


@dataclass(frozen=True, eq=False)
class Summary:
    rows: int
    weight: float
    origin: Floats
    offset: Floats
    """The mean is `origin + offset`, kept apart so that a large mean costs no digits."""
    merged: Model | None = None
    """Every component. Only its components and singular values are those of the rows seen."""
    merges: int = 0

    @classmethod
    def empty(cls, n_columns: int) -> "Summary":
        return cls(0, 0.0, np.zeros(n_columns), np.zeros(n_columns))

    @classmethod
    def of(cls, whole: Model, moments: Moments) -> "Summary":
        """Of the rows behind a model that holds every component."""
        return cls(moments.rows, whole.n_samples, moments.shift, moments.offset, whole, 1)

    def extended(self, source: Source, tol: float) -> "Summary":
        width = source.n_columns
        length = max(width, min(_ROWS_PER_COLUMN * width, _MOST_BLOCK_VALUES // width))
        summary = self if self.rows else replace(self, origin=_heavy_early_row(source))
        for values, _, weights, *_ in dense_blocks(source, summary.origin, length):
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
        rescale = (merged.n_samples - 1) / (self.weight - 1)
        return replace(
            merged,
            explained_variance=merged.explained_variance * rescale,
            column_variance=merged.column_variance * rescale,
            total_variance=merged.total_variance * rescale,
            mean=self.origin + self.offset,
            n_samples=int(self.weight) if float(self.weight).is_integer() else self.weight,
            centered=True,
        )

    def _with_rows(self, values: Floats, weights: Floats | None, tol: float) -> "Summary":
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
        return Summary(rows, weight, origin, offset, merged, self.merges + 1)

    def _merged(self, stack: Floats, count: int, tol: float) -> Model:
        """The errors of the merges add up, so each is allowed less than the one before."""
        most = _SHARE_OF_TOL * min(tol, Options.tol)
        try:
            less = max(most / (self.merges + 1), TIGHTEST_TOL)
            model = fit(stack, count, center=False, tol=less)
        except AccuracyError:
            model = fit(stack, count, center=False, tol=max(most, TIGHTEST_TOL))
        if self.merged is None:
            return model
        error = model.diagnostics.error + self.merged.diagnostics.error
        return replace(model, diagnostics=replace(model.diagnostics, error=error))


def _heavy_early_row(source: Source) -> Floats:
    for values, _, weights, *_ in dense_blocks(source, np.zeros(source.n_columns)):
        if weights is None or weights.any():
            return np.array(values[0 if weights is None else weights.argmax()])
    return np.zeros(source.n_columns)


def component_count(rows: int, weight: float, n_columns: int) -> int:
    """How many components "all" means: as many as if each row were repeated by its weight.

    Those beyond the number of rows have no variance, so only a modest number is made up.
    """
    return min(n_columns, max(rows, min(int(weight), _MOST_PADDED)))
