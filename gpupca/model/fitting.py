"""From a source to a model: stage, solve, and record how. No other code builds one from data."""

import time
from typing import NamedTuple

from gpupca.engine.solvers import Solution, solve
from gpupca.engine.staging import staged
from gpupca.model.model import Diagnostics, Model
from gpupca.model.recipe import Features, Recipe
from gpupca.options.fit import Options
from gpupca.sources import Source


class Fit(NamedTuple):
    model: Model
    solution: Solution


def fit_source(
    source: Source,
    features: Features,
    options: Options,
    notes: tuple[str, ...] = (),
    input_paths: tuple[str, ...] = (),
    whole: bool = False,
) -> Fit:
    """`source` has the features, with their weights. A `whole` solution keeps its scatter."""
    started = time.perf_counter()
    with staged(source, options) as (staged_source, plan, counter, cluster):
        solution, used = solve(staged_source, plan, options, counter, cluster, whole)
    columns = solution.columns
    fill = columns.preparation.fill
    model = Model(
        components=solution.components,
        explained_variance=solution.shares * columns.total_variance,
        total_variance=columns.total_variance,
        n_samples=as_count(columns.moments.weight),
        recipe=Recipe(
            features, options.missing, fill, columns.mean, columns.scale, columns.variance
        ),
        centered=columns.centred,
        scaled=columns.scaled,
        whiten=bool(options.whiten),
        input_paths=input_paths,
        diagnostics=Diagnostics(
            solver=used.solver,
            device=used.device,
            precision=used.precision,
            passes=counter.passes,
            error=solution.error,
            seconds=time.perf_counter() - started,
            reason=used.reason,
            notes=notes,
        ),
    )
    return Fit(model, solution)


def as_count(weight: float) -> int | float:
    return int(weight) if float(weight).is_integer() else weight
