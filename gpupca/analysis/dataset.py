"""The data of one analysis: its columns settled once, and the options for every read of it."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NoReturn, TypeVar

import numpy as np

from gpupca.analysis.labels import usual_columns
from gpupca.analysis.wording import constant_notes, variable_names, variables_of
from gpupca.api import fit
from gpupca.engine.passes.reader import PassCounter, Reader
from gpupca.engine.planning import check_count, check_width
from gpupca.engine.solvers import attempt
from gpupca.engine.solvers.goal import Goal
from gpupca.engine.staging import staged
from gpupca.errors import InputError, MemoryBudgetError, OptionError
from gpupca.model import Model
from gpupca.model.transform import RunOptions
from gpupca.options.fit import Options, Solver, is_whole
from gpupca.options.progress import Progress, ProgressCallback
from gpupca.sources import Source, as_source, choose, find_columns
from gpupca.sources.origins import files_behind
from gpupca.support.arrays import Floats, Positions
from gpupca.support.host_memory import free_host_memory

DEFAULT_SHARE = 0.85

# Up to these sizes, all the components cost little more than a few.
_WHOLE_SPECTRUM = 1000
_WHOLE_VALUES = 1 << 23
_ROUNDING = 1e-12

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Dataset:
    whole: Source
    """With all the columns of the input."""
    source: Source
    """The variables alone, with the weights."""
    positions: Positions
    """Of the variables in `whole`."""
    options: Options
    notes: tuple[str, ...]
    input_paths: tuple[str, ...]
    """The files behind the data, which no result may be saved over."""
    target: int | None = None
    """The position in `whole` of a column to be explained. It is never among the variables."""

    @property
    def variables(self) -> tuple[str, ...]:
        return variable_names(self.source.names, self.positions.tolist(), len(self.positions))

    @property
    def target_name(self) -> str | None:
        names, place = self.whole.names, self.target
        return None if place is None else variable_names(names and [names[place]], [place], 1)[0]

    @property
    def means(self) -> RunOptions:
        options = self.options
        return RunOptions(memory=options.memory, client=options.client, progress=options.progress)

    @property
    def budget(self) -> int:
        return self.options.memory_bytes or free_host_memory() // 2

    def fit(self, **changes: Any) -> Model:
        model = fit(self.whole, **vars(self.options) | changes)
        if model.total_variance == 0:
            refuse_constant()
        return replace(model, input_paths=self.input_paths)

    def fit_widely(self, always: bool = False) -> tuple[Model, Model]:
        """The model asked for, and one with all components where they are cheap, or `always`."""
        rows, width = self.source.n_rows, self.source.n_columns
        cheap = width <= _WHOLE_SPECTRUM or (
            rows <= _WHOLE_SPECTRUM and rows * width <= _WHOLE_VALUES
        )
        if always or (cheap and self.options.solver != "randomized"):
            with suppress(*(() if always else (MemoryBudgetError,))):
                wider = self.fit(n_components=None)
                shares = wider.explained_variance_ratio
                return head(wider, kept_count(shares, self.options, width)), wider
        model = self.fit()
        return model, model

    def notes_on(self, model: Model) -> tuple[str, ...]:
        constant = constant_notes(variables_of(model), model.column_variance)
        return (*self.notes, *constant, *self.missing_notes(model.n_samples))

    def missing_notes(self, n_samples: float) -> tuple[str, ...]:
        source = self.source
        dropped = source.n_rows - n_samples if source.rows_known and not source.weighted else 0
        return (f"{dropped:,.0f} row(s) with a missing value are left out.",) if dropped else ()

    def with_target(self) -> tuple[Source, int]:
        """The variables and the target together, and the target's place among them."""
        assert self.target is not None
        # In the input's order, so that reading all of its columns takes no copy.
        place = int(np.count_nonzero(self.positions < self.target))
        columns = _unless_all(np.insert(self.positions, place, self.target), self.whole)
        return choose(self.whole, columns, self.options.weights).source, place

    def read(
        self, source: Source, work: Callable[[Reader], _Result], full: bool = True, **changes: Any
    ) -> _Result:
        """Run passes that are planned and retried as a fit's: one of the covariance, if `full`."""
        solver: Solver = "covariance" if full else "randomized"
        options = replace(self.options, n_components=1, solver=solver, **changes)
        with staged(source, options) as (staged_source, plan, counter, cluster):
            return attempt(
                lambda reader, _: work(reader), staged_source, plan, options, counter, cluster
            )[0]


def open_dataset(
    data: Any,
    n_components: float | None,
    given: Mapping[str, Any],
    *,
    fixed: Sequence[str] = (),
    target: str | int | None = None,
    keep_years: bool = False,
) -> Dataset:
    """Settle the columns. The options in `fixed` must keep their defaults."""
    options = Options(n_components, **{"scale": True, **given})
    for name in fixed:
        if getattr(options, name) != getattr(Options, name):
            raise OptionError(f"{name}={given[name]!r} does not suit this analysis. Leave it out.")
    whole = as_source(data)
    if options.columns is None:
        check_width(whole.n_columns, options.memory_bytes)
    target_column = None if target is None else find_column(whole, target, "target")
    spoken_for = [] if target_column is None else [target_column]
    notes = whole.notes
    if options.columns is None:
        if isinstance(options.weights, str):
            spoken_for += find_columns(whole, [options.weights]).tolist()
        whole, positions, more = usual_columns(
            whole, data, np.array(spoken_for, np.intp), keep_years
        )
        notes += more
    else:
        chosen = choose(whole, options.columns, None).positions
        assert chosen is not None
        positions = chosen[~np.isin(chosen, spoken_for)]
        if len(positions) < len(chosen):
            notes += (
                f"Column {target!r} is among those chosen, but is not used to explain itself.",
            )
    if not len(positions):
        raise InputError(" ".join(["The data has no columns of numbers left to analyse.", *notes]))
    callback = PassCounter.of(options.progress).callback
    options = replace(
        options, columns=_unless_all(positions, whole), progress=callback and _Numbered(callback)
    )
    source, _, more = choose(whole, options.columns, options.weights)
    notes, inputs = tuple(dict.fromkeys(notes + more)), (*whole.paths, *files_behind(data))
    return Dataset(whole, source, positions, options, notes, inputs, target_column)


def find_column(source: Source, column: object, option: str) -> int:
    """A column's position from its name, its position, or the name x3 if it has none."""
    if isinstance(column, str):
        number = source.names is None and re.fullmatch(r"x(0|[1-9][0-9]{0,17})", column)
        if number and int(number[1]) < source.n_columns:
            return int(number[1])
        return int(find_columns(source, [column])[0])
    if not (isinstance(column, int | np.integer) and is_whole(column)) or not (
        -source.n_columns <= column < source.n_columns
    ):
        raise OptionError(
            f"{option}={column!r} is not allowed. Give a column's name, or its position from 0 to "
            f"{source.n_columns - 1}."
        )
    return int(column) % source.n_columns


def kept_count(shares: Floats, options: Options, n_columns: int) -> int:
    """How many components `n_components` means, from the shares of all of them."""
    count = check_count(options, len(shares), n_columns)
    if options.share is not None:
        count = max(1, int(np.count_nonzero(shares > 0)))
    errors = np.full(len(shares), _ROUNDING)
    return Goal(count, options.share, options.tol).wanted(shares, errors) or count


def head(model: Model, count: int) -> Model:
    """The same model with its first `count` components."""
    return replace(
        model,
        components=model.components[:count].copy(),
        explained_variance=model.explained_variance[:count].copy(),
    )


def refuse_constant() -> NoReturn:
    raise InputError("Every column is constant, so there is nothing to analyse. Check the data.")


def _unless_all(positions: Positions, whole: Source) -> list[int] | None:
    count = len(positions)
    everything = count == whole.n_columns and np.array_equal(positions, np.arange(count))
    return None if everything and whole.usual_columns() is None else positions.tolist()


class _Numbered:
    """Numbers the passes of an analysis on from one fit or read to the next."""

    def __init__(self, callback: ProgressCallback) -> None:
        self._callback = callback
        self._finished = 0

    def __call__(self, event: Progress) -> None:
        self._callback(replace(event, pass_number=self._finished + 1))
        self._finished += event.fraction == 1
