"""A summary that holds the scatter matrix itself, with a bound on its rounding."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpupca.backends import CPU
from gpupca.engine.passes.moments import Moments, merge_moments
from gpupca.engine.solvers.certify import certain_count
from gpupca.engine.solvers.columns import Columns
from gpupca.engine.solvers.exact import decompose
from gpupca.engine.solvers.operators import Formed
from gpupca.model.fitting import as_count
from gpupca.support.arrays import Floats, Positions, to_host


class Eigenpairs(NamedTuple):
    """Those that stand clear of rounding, largest first."""

    squares: Floats
    """The sum of the squared scores along each."""
    shares: Floats
    directions: Floats
    """What centred rows are multiplied by for their scores: a row for each, in original units."""
    is_all: bool


@dataclass(frozen=True, eq=False)
class Summary:
    moments: Moments
    """On the host. The scatter may be only its diagonal."""
    fill: Floats | None = None
    """What missing values were replaced by."""
    varies: Positions | None = None
    """The columns that vary, if a fit's own checks have told."""
    correlation_error: float = 0.0

    @classmethod
    def of_columns(cls, columns: Columns, scatter: Floats, error: float = 0.0) -> "Summary":
        moments = replace(columns.moments, scatter=to_host(scatter))
        return cls(moments, columns.preparation.fill, columns.live, error)

    @property
    def rows(self) -> int:
        return self.moments.rows

    @property
    def n_samples(self) -> int | float:
        """The sum of the rows' weights."""
        return as_count(self.moments.weight)

    @property
    def mean(self) -> Floats:
        return self.moments.shift + self.moments.offset

    @property
    def scatter(self) -> Floats:
        """Weighted sums of products about the mean."""
        return np.asarray(self.moments.scatter)

    @cached_property
    def variance(self) -> Floats:
        """Exactly 0 for a constant column."""
        squares, varies = self.moments.squares, self.varies
        if varies is None:
            varies = np.flatnonzero(squares > self.moments.rounding.of_diagonal(squares))
        variance = np.zeros(len(squares))
        variance[varies] = squares[varies] / (self.moments.weight - 1)
        return variance

    def __add__(self, other: "Summary") -> "Summary":
        """Of the rows of both, which stay as they are."""
        own = replace(self.moments, scatter=self.scatter.copy())
        moments = merge_moments(CPU, own, other.moments)
        assert moments is not None
        return Summary(moments, self.fill)

    def covariance(self) -> Floats:
        """A new matrix, exactly 0 for a constant column."""
        matrix, constant = self.scatter / (self.moments.weight - 1), self.variance == 0
        matrix[constant] = matrix[:, constant] = 0
        return matrix

    def select(self, columns: Positions) -> "Summary":
        moments = self.moments
        chosen = replace(
            moments,
            shift=moments.shift[columns],
            offset=moments.offset[columns],
            scatter=self.scatter[np.ix_(columns, columns)],
            rounding=moments.rounding.scaled(columns, np.ones(len(columns))),
        )
        return Summary(chosen, None if self.fill is None else self.fill[columns])

    def eigenpairs(self, columns: Positions, scale: bool, tol: float) -> Eigenpairs:
        """Of these columns, all of which vary. Each variance is within `tol`."""
        if not len(columns):
            return Eigenpairs(np.zeros(0), np.zeros(0), np.zeros((0, 0)), True)
        factor = self.moments.squares[columns] ** -0.5 if scale else np.ones(len(columns))
        matrix = self.scatter[np.ix_(columns, columns)] * factor * factor[:, None]
        formed = Formed(matrix, self.moments.rounding.scaled(columns, factor))
        whole, rank = decompose(CPU, formed, len(columns)), min(len(columns), self.rows - 1)
        values, _, vectors = whole.head(min(rank, certain_count(whole, tol)))
        return Eigenpairs(values, values / matrix.trace(), vectors * factor, len(values) == rank)

    def squares_along(self, vectors: Floats, centre: Floats) -> Floats:
        """The weighted sum of `((rows - centre) @ vector) ** 2`, for each row of `vectors`."""
        spread = np.vecdot(vectors @ self.scatter, vectors).clip(0)
        return np.asarray(spread + self.moments.weight * np.square(vectors @ (self.mean - centre)))

    def rounding_along(self, vector: Floats, squares: float) -> float:
        """The most that such a sum is off, where it came to `squares`."""
        return float(self.moments.rounding.along(vector[None], np.array([squares]))[0])
