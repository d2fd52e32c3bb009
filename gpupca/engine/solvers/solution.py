"""From a source and its plan to components, by whichever solver the route names."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpupca.engine.executors.cluster import Cluster
from gpupca.engine.passes.missing import present_means
from gpupca.engine.passes.reader import PassCounter, Reader
from gpupca.engine.passes.resident import uploaded
from gpupca.engine.planning import Plan, Route, check_count
from gpupca.engine.solvers import large_integers
from gpupca.engine.solvers.attempts import attempt
from gpupca.engine.solvers.columns import Columns, read_columns
from gpupca.engine.solvers.exact import solve_exactly, solve_wholly
from gpupca.engine.solvers.finish import completed, fix_signs
from gpupca.engine.solvers.goal import Goal, Spectrum
from gpupca.engine.solvers.operators import CovarianceOperator, GramOperator, Operator
from gpupca.engine.solvers.randomized import solve_by_iteration
from gpupca.options.fit import Options
from gpupca.sources import Source
from gpupca.support.arrays import DType, Floats, to_host


class Whole(NamedTuple):
    """What the covariance solver knows beyond the kept components."""

    scatter: Floats
    """On the host, as it was formed."""
    correlation_error: float
    shares: Floats
    """Of every component. The smallest may be lost in rounding."""
    errors: Floats


@dataclass(frozen=True)
class Solution:
    components: Floats
    shares: Floats
    """Of the total variance, for each component."""
    errors: Floats
    """The most that each share is off."""
    columns: Columns
    whole: Whole | None

    @property
    def error(self) -> float:
        """The largest relative error among the variances."""
        varies = self.shares > 0
        return float((self.errors[varies] / self.shares[varies]).max(initial=0.0))


def solve(
    source: Source,
    plan: Plan,
    options: Options,
    counter: PassCounter,
    cluster: Cluster | None,
    whole: bool = False,
) -> tuple[Solution, Plan]:
    """The solution, and the plan that gave it. Only the covariance solver gives a `whole` one."""
    fills: dict[tuple[str, DType], Floats] = {}

    def follow(reader: Reader, route: Route) -> Solution:
        if route.resident and source.stored is None:
            reader = uploaded(reader)
        key = reader.backend.name, route.precision
        if options.missing == "mean" and key not in fills:
            fills[key] = present_means(reader)
        columns = read_columns(reader, options, fills.get(key), full=route.solver == "covariance")
        return _solution(route, reader, columns, options, whole)

    return attempt(follow, source, plan, options, counter, cluster)


def _solution(
    route: Route, reader: Reader, columns: Columns, options: Options, whole: bool
) -> Solution:
    rows, n_columns = columns.moments.rows, reader.source.n_columns
    count = check_count(options, rows, n_columns)
    found, values, errors = np.zeros((0, len(columns.live))), np.zeros(0), np.zeros(0)
    everything = None
    if columns.rank:
        operator = _operator(route, reader, columns)
        if route.resident and reader.source.stored is not None:
            operator.keep_blocks()
        goal = Goal(min(count, columns.rank), options.share, _tolerance(options, columns))
        if route.solver == "randomized":
            # Directions added past the rank are flat only if the others are exact.
            exhaustive = options.share is None and count > columns.rank
            spectrum = solve_by_iteration(operator, goal, route, options.random_state, exhaustive)
        elif whole:
            error = columns.correlation_error(options.tol)
            scatter = np.array(to_host(columns.moments.scatter))
            spectrum, rough = solve_wholly(operator, goal)
            everything = Whole(scatter, error, rough.values, rough.errors)
        else:
            spectrum = solve_exactly(operator, goal)
        values, errors, vectors = _above_zero(spectrum)
        found = operator.components(vectors) if len(values) else found
    if options.share is not None:
        count = max(1, len(values))
    components = completed(found, columns.live, n_columns, count)
    fix_signs(components)
    zeros = np.zeros(count - len(values))
    shares, errors = np.concatenate([values, zeros]), np.concatenate([errors, zeros])
    if (moved := columns.reading_errors) is not None:
        column_shares = columns.variance / np.square(columns.scale) / columns.total_variance
        errors += large_integers.share_errors(moved, column_shares, components, shares)
        if (errors > options.tol * shares).any():
            large_integers.refuse(reader.source, columns.mean, moved)
    return Solution(components, shares, errors, columns, everything)


def _operator(route: Route, reader: Reader, columns: Columns) -> Operator:
    iterating = route.solver == "randomized"
    if route.axis == "rows":
        return CovarianceOperator(reader, columns, iterating)
    return GramOperator(reader, columns, iterating)


def _tolerance(options: Options, columns: Columns) -> float:
    """The shares also take over the error of the total variance, so there must be room for it.

    A share close to 1 is decided by the little that is left, so that must be resolved.
    """
    share, tol = options.share, options.tol - columns.error * (not columns.scaled)
    return tol if share is None else min(tol, max(1e-12, (1 - share) / 100))


def _above_zero(spectrum: Spectrum) -> Spectrum:
    kept = spectrum.values > 0
    return spectrum if kept.all() else Spectrum(*(field[kept] for field in spectrum))
