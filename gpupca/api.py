"""The front door: open the source, plan, solve, finish."""

import inspect
import os
import time
from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from gpupca.engine.planning import Plan
from gpupca.engine.solvers import Solution, solve
from gpupca.engine.staging import plan_for, staged
from gpupca.model import Diagnostics, Model, load_model
from gpupca.options.fit import Options
from gpupca.options.reading import ReadOptions
from gpupca.sources import Source, as_source, choose
from gpupca.sources.origins import files_behind

_Params = ParamSpec("_Params")
_Options = TypeVar("_Options")
_Result = TypeVar("_Result")


def _with_parameters_of(
    options_type: Callable[_Params, _Options],
) -> Callable[[Callable[[Any, _Options], _Result]], Callable[Concatenate[Any, _Params], _Result]]:
    """Turn f(data, options) into f(data, n_components, *, center, ...), for `help` too."""

    def decorate(
        function: Callable[[Any, _Options], _Result],
    ) -> Callable[Concatenate[Any, _Params], _Result]:
        own = inspect.signature(function)
        data = next(iter(own.parameters.values()))
        signature = own.replace(
            parameters=[data, *inspect.signature(options_type).parameters.values()]
        )

        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> _Result:
            if not args:
                args = (signature.bind(**kwargs).arguments[data.name],)
                del kwargs[data.name]
            return function(args[0], options_type(*args[1:], **kwargs))

        vars(call)["__signature__"] = signature
        return call

    return decorate


@_with_parameters_of(Options)
def fit(data: Any, options: Options) -> Model:
    """Find the principal components of `data`, whose rows are observations.

    `n_components` is a count, a share of the variance such as 0.9, or None for all.
    `gpupca.Options` describes the other options. Every variance returned is within `tol` of the
    true one; where that cannot be had, a `GpupcaError` says what to change.
    """
    return fit_in_detail(data, options)[0]


def fit_in_detail(data: Any, options: Options, in_whole: bool = False) -> tuple[Model, Solution]:
    """The model, and the solution behind it, which holds the covariance too if `in_whole`."""
    started = time.perf_counter()
    whole = as_source(data)
    input_paths = (*whole.paths, *files_behind(data))
    source, positions, notes = choose(whole, options.columns, options.weights)
    with staged(source, options) as stage:
        solution, used = solve(
            stage.source, stage.plan, options, stage.counter, stage.cluster, in_whole
        )
    columns = solution.columns
    weight = columns.moments.weight
    model = Model(
        components=solution.components,
        explained_variance=solution.shares * columns.total_variance,
        mean=columns.mean,
        scale=columns.scale,
        column_variance=columns.variance,
        fill=columns.preparation.fill,
        total_variance=columns.total_variance,
        n_samples=int(weight) if float(weight).is_integer() else weight,
        feature_names=source.names,
        centered=columns.centred,
        scaled=columns.scaled,
        whiten=bool(options.whiten),
        missing=options.missing,
        columns=None if positions is None else tuple(positions.tolist()),
        n_input_columns=whole.n_columns,
        input_paths=input_paths,
        diagnostics=Diagnostics(
            solver=used.solver,
            device=used.device,
            precision=used.precision,
            passes=stage.counter.passes,
            error=solution.error,
            seconds=time.perf_counter() - started,
            reason=used.reason,
            notes=notes,
        ),
    )
    return model, solution


@_with_parameters_of(Options)
def plan(data: Any, options: Options) -> Plan:
    """What `fit` would do with the same arguments, without doing it. Print the result."""
    return plan_for(choose(as_source(data), options.columns, options.weights).source, options)


@_with_parameters_of(ReadOptions)
def open(ref: Any, options: ReadOptions) -> Source:
    """Prepare to read a path, URL or glob, or a list of them, with more than its name.

    The result is accepted wherever data is. `gpupca.ReadOptions` describes the options.
    """
    from gpupca.sources.files import open_source

    return open_source(ref, options)


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model written by `Model.save`. No code in the file is ever run."""
    return load_model(path)
