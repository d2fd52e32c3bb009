"""A source with its columns and options settled, and every way of reading it."""

from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NoReturn, TypeVar, Unpack

import numpy as np

from gpupca.backends import Backend
from gpupca.dataset.target import with_target_values
from gpupca.engine.passes.missing import FIT_FIXES, present_means, refuse_missing
from gpupca.engine.passes.moments import NotFiniteError
from gpupca.engine.passes.projection import Then, projected_blocks
from gpupca.engine.passes.reader import Reader
from gpupca.engine.passes.scan import copied, counted, scan
from gpupca.engine.planning import Plan, check_count, check_width
from gpupca.engine.solvers import attempt, large_integers
from gpupca.engine.solvers.columns import read_columns
from gpupca.engine.solvers.goal import PrecisionLostError
from gpupca.engine.staging import plan_for, staged
from gpupca.errors import AccuracyError, InputError, MemoryBudgetError
from gpupca.model import Features, Model, Recipe, Splitter
from gpupca.model.fitting import Fit, fit_source
from gpupca.model.steps import with_steps
from gpupca.model.transform import explain_failure
from gpupca.options.fit import Options, RunOptions, Solver, run_options_of
from gpupca.options.signatures import check_keywords
from gpupca.sources import Block, Source, as_source, choose, find_column
from gpupca.sources.origins import files_behind
from gpupca.sources.roles import Kind
from gpupca.sources.weighted import WeightedSource
from gpupca.storage.spool import Spool
from gpupca.summary import CovarianceRows, Folds, Summary, UnresolvedError
from gpupca.summary.wide import covariance_rows
from gpupca.support.arrays import (
    FLOAT32,
    FLOAT64,
    Floats,
    Positions,
    to_dense,
    to_host,
    working_precision,
)
from gpupca.support.host_memory import free_host_memory
from gpupca.support.wording import listed, variable_name

_FIRST_VALUES = 1 << 19
# Results for each row may keep this share of the budget. Sorting them takes a few times as much.
_SPOOL_SHARE = 1 / 8
# Scores are float64. What the data's own precision leaves to spare lets most go without a shift.
_SCORE_SLACK = {FLOAT32: 1e6, FLOAT64: 32.0}

_Result = TypeVar("_Result")


@dataclass(frozen=True, eq=False)
class Dataset:
    whole: Source
    """With all the columns of the input."""
    source: Source
    """The features alone, after their steps, with the weights."""
    features: Features
    options: Options
    notes: tuple[str, ...]
    """On how the data is read, and which columns are left out."""
    input_paths: tuple[str, ...]
    """The files behind the data, which no result may be saved over."""
    target: int | None = None
    """The position in `whole` of a column that is kept apart from the features."""
    reads_ids: bool = True
    """Whether ordered reads give the rows' ids, which can cost more than their numbers."""

    @classmethod
    def open(
        cls,
        data: Any,
        options: Options,
        target: str | int | None = None,
        also: Collection[Kind] = (),
    ) -> "Dataset":
        """Data to learn from. Labels of the kinds in `also`, such as years, are analysed too."""
        whole = as_source(data)
        if options.columns is None:
            check_width(whole.n_columns, options.memory_bytes)
        whole = whole.with_roles()
        place = None if target is None else find_column(whole, target, "target")
        source, positions, notes = choose(whole, options.columns, options.weights, place, also)
        chosen = None if positions is None else tuple(positions.tolist())
        inputs = (*whole.paths, *files_behind(data), *files_behind(options.weights))
        steps = tuple(options.steps)
        features = Features(source.n_columns, source.names, chosen, whole.n_columns, steps)
        return cls(whole, with_steps(source, steps), features, options, notes, inputs, place)

    @classmethod
    def matching(cls, features: Features, data: Any, **run: Unpack[RunOptions]) -> "Dataset":
        """New rows for what has been learned. Named columns are matched by name."""
        check_keywords("The call", run, RunOptions.__annotations__)
        whole = as_source(data).with_roles()
        inputs = (*whole.paths, *files_behind(data))
        return cls(whole, features.of(whole), features, Options(**run), whole.notes, inputs)

    @property
    def variables(self) -> tuple[str, ...]:
        return self.features.variables

    @cached_property
    def positions(self) -> Positions:
        """Of the features in `whole`."""
        return np.array(self.features.positions or range(self.features.count), np.intp)

    @property
    def id_name(self) -> str:
        """Rows without ids go by their position from 0."""
        return "row" if self.source.id_name is None else self.source.id_name or "id"

    @property
    def budget(self) -> int:
        return _budget(self.options.memory_bytes)

    def name_of(self, position: int) -> str:
        """Of a column of `whole`."""
        names = self.whole.names
        return variable_name(names[position] if names else None, position)

    def notes_on(self, variance: Floats, n_samples: float) -> tuple[str, ...]:
        """`notes`, and what reading the data has shown of its columns and rows."""
        source, notes = self.source, self.notes
        if steps := self.features.steps:
            notes += (
                f"Means, coefficients and formulas are those of the rows after {listed(steps)}.",
            )
        if constant := [self.variables[place] for place in np.flatnonzero(variance == 0).tolist()]:
            notes += (f"Constant, and so of no weight: {listed(constant)}.",)
        if source.rows_known and not source.weighted and (dropped := source.n_rows - n_samples):
            notes += (f"{dropped:,.0f} row(s) with a missing value are left out.",)
        return notes

    def with_options(self, **changes: Any) -> "Dataset":
        """Other options for reading and solving. The columns, steps and weights stay."""
        return replace(self, options=replace(self.options, **changes))

    def without_ids(self) -> "Dataset":
        return replace(self, reads_ids=False)

    def with_weights(self, weights: Any) -> "Dataset":
        """Rows without weights can be given a number each, or one of the input's columns."""
        if isinstance(weights, str):
            weighted = choose(self.whole, self.features.names, weights).source
            return replace(self, source=with_steps(weighted, self.features.steps))
        return replace(self, source=WeightedSource(self.source, weights))

    def with_target(self, values: Floats | None = None) -> tuple["Dataset", int]:
        """The features and the target, a column or these `values`, and the target's place."""
        count, steps = self.features.count, self.features.steps
        if values is not None:
            source, place = with_target_values(self.source, values), count
        else:
            assert self.target is not None
            # In the input's order, so that reading all of its columns takes no copy.
            place = count if steps else int(np.count_nonzero(self.positions < self.target))
            columns = np.insert(self.positions, place, self.target)
            everything = np.array_equal(columns, range(self.whole.n_columns))
            unchosen = everything and self.whole.usual_columns() is None
            weights = self.options.weights
            wanted = None if unchosen and not isinstance(weights, str) else columns.tolist()
            source = with_steps(choose(self.whole, wanted, weights).source, steps, spare_last=True)
        return self._of(source), place

    def select(self, positions: Positions) -> "Dataset":
        """Some of the features."""
        is_all = len(positions) == self.features.count
        return self if is_all else self._of(self.source.select(positions))

    @contextmanager
    def rereadable(self) -> Iterator["Dataset"]:
        """The features without weights, from a temporary copy if the input is costly to read."""
        source = with_steps(self.whole.select(self.positions), self.features.steps)
        plain = replace(self, source=source)
        if not source.costly:
            yield plain
            return
        with copied(plain.reader()) as reader:
            yield replace(self, source=reader.source)

    def plan(self) -> Plan:
        return plan_for(self.source, self.options)

    def solve(self, whole: bool = False, **changes: Any) -> Fit:
        """A fit with these changes to the options, and the solution behind it."""
        options = replace(self.options, **changes) if changes else self.options
        return fit_source(self.source, self.features, options, self.notes, self.input_paths, whole)

    def fit(self, **changes: Any) -> Model:
        """For an analysis, which has nothing to say of constant data."""
        model = self.solve(**changes).model
        self.check_varies(model.column_variance)
        return model

    def summary(self, scatter: bool = True) -> Summary:
        """One read, and one before it for `missing="mean"`. Without `scatter`, only variances."""
        options = self.options

        def read(reader: Reader) -> Summary:
            fill = present_means(reader) if options.missing == "mean" else None
            columns = read_columns(reader, options, fill, scatter)
            self.check_varies(columns.variance)
            error = columns.correlation_error(options.tol) if scatter else 0.0
            return Summary.of_columns(columns, columns.moments.scatter, error)

        return self._attempt(read, "covariance" if scatter else "randomized", options.tol)

    def cross_validate(
        self, n_folds: int, target: int, work: Callable[[Folds], _Result], tol: float
    ) -> _Result | None:
        """Run `work` on the summaries of the folds, which are read as a fit within `tol` would be.

        If it raises `UnresolvedError`, it is run again in float64. None means that even those
        summaries cannot give the result, or do not fit the budget.
        """

        def read(reader: Reader) -> _Result | None:
            try:
                return work(Folds(reader, n_folds, target, self.options, self.budget))
            except UnresolvedError:
                if reader.precision == FLOAT32:
                    raise PrecisionLostError("the folds are lost in float32's rounding") from None
                return None

        try:
            return self._attempt(read, "covariance", tol)
        except (AccuracyError, MemoryBudgetError):
            return None

    def covariance_rows(
        self, mean: Floats, variance: Floats, fill: Floats | None, n_samples: float
    ) -> CovarianceRows:
        """For data too wide for the whole matrix, once a first read has described its columns."""
        reader, dropping = counted(self.reader(precision=FLOAT64)), self.options.missing == "drop"
        return covariance_rows(reader, mean, variance, fill, n_samples, dropping)

    def map(self, stage: str, work: Callable[[Block], Any]) -> Generator[Block]:
        """One read, in row order: the blocks with `work(block)` for values, and with ids.

        `work` runs on the host, on several threads at once, or on a cluster's workers.
        """
        return self._ordered(lambda reader: reader.map_blocks(stage, partial(_on_host, work)))

    def scores(
        self,
        stage: str,
        recipe: Recipe,
        matrix: Floats,
        constant: float = 0.0,
        then: Then | None = None,
    ) -> Generator[Block]:
        """`map` for `(rows - mean) @ matrix + constant` in float64, or `then(block, that)`."""
        slack = _SCORE_SLACK[working_precision(self.source.dtype)]
        projection = recipe.projection(matrix, self.source, FLOAT64, constant, slack)
        # A row of weight 0 may lack values that no fit has looked at.
        if self.source.weighted:
            projection = replace(projection, allow_missing=True)
        read = partial(projected_blocks, projection=projection, then=then, stage=stage)
        return self._ordered(read, recipe.fill is not None, matrix.shape[1])

    def split(
        self,
        stage: str,
        recipe: Recipe,
        components: Floats,
        work: Callable[[Splitter, Block], Any],
        in_float64: bool = False,
    ) -> Generator[Block]:
        """`map` for `work(splitter, block)`, which can have scores and residuals from it."""
        source = self.source
        if source.weighted:
            recipe = replace(recipe, missing="drop")
        precision = FLOAT64 if in_float64 else Splitter.precision_for(recipe, source)
        make = partial(Splitter, recipe, components, precision, source.stored is not None)
        step = partial(_splitting, make, work)
        return self._ordered(lambda reader: reader.map_blocks(stage, step), recipe.fill is not None)

    def first_rows(self) -> Floats:
        """Up to one block, dense. It may guide a choice of route, but never a result."""
        reader = counted(replace(scan(self.source), workers=1))
        with closing(reader.blocks("checking")) as blocks:
            for values, *_ in blocks:
                if values.shape[0]:
                    rows = values[: 1 + _FIRST_VALUES // self.source.n_columns]
                    return np.asarray(to_dense(rows), np.float64)
        return np.empty((0, self.source.n_columns))

    def spool(self) -> Spool:
        """A place for a result with a value for each row, which keeps within the budget."""
        return Spool(partial(_spool_room, self.options.memory_bytes))

    def reader(self, **settings: Any) -> Reader:
        return scan(self.source, **run_options_of(vars(self.options)), **settings)

    def check_count(self, n_rows: int) -> int:
        """How many components `n_components` asks for at most, if so many rows can give them."""
        return check_count(self.options, n_rows, self.features.count)

    @staticmethod
    def check_varies(variance: Floats) -> None:
        if not variance.any():
            raise InputError(
                "Every column is constant, so there is nothing to analyse. Check the data."
            )

    def refuse_missing(self, fix: str = FIT_FIXES) -> None:
        """Raise for the first missing value in a row that counts, if there is one."""
        refuse_missing(counted(self.reader()), fix)

    def refuse_large_means(self, recipe: Recipe) -> NoReturn:
        """For a result that the rounding of a stored mean would spoil."""
        spread = np.sqrt(np.where(recipe.variance > 0, recipe.variance, np.inf))
        large_integers.refuse(self.source, recipe.mean, np.abs(recipe.mean) / spread)

    def _of(self, source: Source) -> "Dataset":
        """Columns that are no longer those of the input, and so cannot be matched to new rows."""
        count = source.n_columns
        return replace(self, source=source, features=Features(count, source.names, None, count))

    def _attempt(self, work: Callable[[Reader], _Result], solver: Solver, tol: float) -> _Result:
        """Run passes that are planned and retried as those of a fit by `solver` are."""
        options = replace(self.options, n_components=1, solver=solver, tol=tol)
        with staged(self.source, options) as (source, plan, counter, cluster):
            outcome = attempt(lambda read, _: work(read), source, plan, options, counter, cluster)
        return outcome[0]

    def _ordered(
        self, read: Callable[[Reader], Generator[Block]], fills: bool = False, width: int = 0
    ) -> Generator[Block]:
        source = self.source.with_ids() if self.reads_ids else self.source
        reader = counted(replace(self, source=source).reader(width=width))
        try:
            with closing(read(reader)) as blocks:
                yield from blocks
        except NotFiniteError:
            explain_failure(reader, fills)


def _budget(memory: int | None) -> int:
    return memory or free_host_memory() // 2


def _spool_room(memory: int | None) -> int:
    return int(_budget(memory) * _SPOOL_SHARE)


def _on_host(work: Callable[[Block], Any], _: Backend) -> Callable[[Block], Block]:
    return lambda block: block._replace(values=work(block._replace(values=to_host(block.values))))


def _splitting(
    make: Callable[[], Splitter], work: Callable[[Splitter, Block], Any], backend: Backend
) -> Callable[[Block], Block]:
    return _on_host(partial(work, make()), backend)
