"""Learn what is normal, and flag new rows by Hotelling's T2 and by SPE.

gpupca monitor normal.csv --check today.csv -o alarms.xlsx
gpupca monitor normal.csv --reference more_normal.csv --save plant.npz
gpupca monitor today.csv --model plant.npz
"""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from numbers import Real
from typing import Annotated, Any, Unpack

import numpy as np

from gpupca.analysis.opening import ComponentCount, open_dataset
from gpupca.analysis.registry import DEFAULT_SHARE, Option, analysis, with_fit_options
from gpupca.analysis.result import Result, Shown, Tables, describe_model, records
from gpupca.analysis.statistics import distances
from gpupca.analysis.statistics.distances import Contributions
from gpupca.analysis.statistics.limits import reference_limit, spe_limit, t2_limit
from gpupca.dataset import Dataset, decompose, fit_widely
from gpupca.errors import InputError, MemoryBudgetError, OptionError
from gpupca.model import NEWEST_VERSION, Model
from gpupca.options.fit import FitOptions, RunOptions, run_options_of
from gpupca.outputs import PERCENT, LongTable, Table
from gpupca.sources import Block
from gpupca.storage.archive import read_archive, write_archive
from gpupca.storage.spool import Batch, Spool
from gpupca.support.arrays import Array, Floats

FORMAT = "gpupca monitor"

# Where the components span all the variation, SPE below this share of it is only rounding.
_ROUNDING_SPE = 1e-9
_ROWS_PER_COLUMN = 5
_LIMIT_ERROR = 1e-3
_QUICK_VALUES = 1 << 20
_FIRST_ALARMS, _MAIN_CAUSES = 20, 10
_LEADING = ("statistic", "value", "leading variable", "its share")


@dataclass(frozen=True, eq=False)
class Monitor(Result):
    """A model of normal data with frozen limits. Checking rows never changes it."""

    model: Model
    t2_limit: float
    spe_limit: float
    false_alarm_rate: float
    """Of each of the two statistics."""
    method: str
    """How the limits were set: "reference" or "textbook"."""

    @property
    def variables(self) -> tuple[str, ...]:
        return self.model.recipe.features.variables

    def check(self, data: Any, **run: Unpack[RunOptions]) -> "Check":
        """T² and SPE of each row, in one read. Named columns are matched by name."""
        dataset = Dataset.matching(self.model.recipe.features, data, **run)
        rows, counts = dataset.spool(), np.zeros(3, np.int64)
        for block in _split(dataset, self.model, distances.statistics):
            t2, spe = block.values
            rows.append(block.ids_or_positions(len(t2)), t2, spe)
            counts += [*map(np.count_nonzero, (*self.exceeded(t2, spe), np.isnan(t2)))]
        *alarms, skipped = counts.tolist()
        note = f"{skipped:,} row(s) have a missing value, and so could not be checked."
        inputs = (*self.input_paths, *dataset.input_paths)
        return Check(
            replace(self, model=replace(self.model, input_paths=inputs), input_paths=inputs),
            (alarms[0], alarms[1]),
            len(rows) - skipped,
            dataset,
            rows,
            notes=(note,) if skipped else (),
            input_paths=inputs,
        )

    apply = check

    def contributions(self, data: Any, **run: Unpack[RunOptions]) -> Contributions:
        """Each variable's part in T² and in SPE, for every row of `data`."""
        dataset = Dataset.matching(self.model.recipe.features, data, **run).without_ids()
        pieces = [Contributions(*np.empty((2, 0, self.model.n_features)))]
        for block in _split(dataset, self.model, distances.contributions):
            pieces += block.values
        return Contributions(*map(np.concatenate, zip(*pieces, strict=True)))

    def exceeded(self, t2: Array, spe: Array) -> tuple[Array, Array]:
        return t2 > np.float64(self.t2_limit), spe > np.float64(self.spe_limit)

    def json_parts(self) -> dict[str, Any]:
        return describe_model(self.model) | self._settings()

    def printout(self) -> Iterator[Shown]:
        return self._titled("Variance", "Limits")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the monitor to exactly `path`, whole or not at all. `load_monitor` reads it."""
        (header, arrays), version = self.model.to_parts(), self.model.recipe.features.version
        header = self._settings() | {"model": header}
        write_archive(path, FORMAT, version, header, arrays, self.input_paths)

    def _tables(self) -> Tables:
        rates = [self.false_alarm_rate] * 2
        return {
            "Limits": Table(
                ["statistic", "limit", "set by", "false-alarm rate"],
                [["T2", "SPE"], [self.t2_limit, self.spe_limit], [self.method] * 2, rates],
                {"false-alarm rate": PERCENT},
            ),
            "Variance": self.model.variance_table(),
        }

    def _settings(self) -> dict[str, Any]:
        names = ("t2_limit", "spe_limit", "false_alarm_rate", "method")
        return {name: getattr(self, name) for name in names} | {"notes": list(self.notes)}


@dataclass(frozen=True, eq=False)
class Check(Result):
    """Some rows against the limits. One with a missing value, if dropped, has NaN and no alarm."""

    monitor: Monitor
    n_alarms: tuple[int, int]
    """Of T² and of SPE."""
    n_checked: int
    _dataset: Dataset = field(repr=False)
    _rows: Spool = field(repr=False)
    """Ids, T² and SPE."""

    @property
    def id_name(self) -> str:
        return self._dataset.id_name

    @cached_property
    def ids(self) -> Array:
        return self._rows.column(0)

    @cached_property
    def t2(self) -> Array:
        return self._rows.column(1)

    @cached_property
    def spe(self) -> Array:
        return self._rows.column(2)

    @property
    def t2_alarm(self) -> Array:
        return self.monitor.exceeded(self.t2, self.spe)[0]

    @property
    def spe_alarm(self) -> Array:
        return self.monitor.exceeded(self.t2, self.spe)[1]

    @property
    def alarm(self) -> Array:
        return self.t2_alarm | self.spe_alarm

    def overview(self) -> dict[str, Table]:
        """The first alarms, and the variables with the largest mean share of all, in one read."""
        variables, first = self.monitor.variables, list[tuple[Any, ...]]()
        totals = {name: np.zeros(len(variables)) for name in ("T2", "SPE")}
        for *leading, parts in self._explained():
            first += zip(*(column[: _FIRST_ALARMS - len(first)] for column in leading), strict=True)
            shares = parts / parts.sum(axis=1, keepdims=True)
            for name, total in totals.items():
                total += (leading[1] == name) @ shares
        order = np.argsort(-(totals["T2"] + totals["SPE"]), kind="stable")[:_MAIN_CAUSES]
        means = [total[order] / (total.sum() or 1.0) for total in totals.values()]
        header = ["share of T2 alarms", "share of SPE alarms"]
        names = [variables[place] for place in order]
        columns = list(zip(*first, strict=True)) or [()] * (1 + len(_LEADING))
        tables = {
            "First alarms": Table([self.id_name, *_LEADING], columns, {"its share": PERCENT}),
            "Main causes": Table(
                ["variable", *header], [names, *means], dict.fromkeys(header, PERCENT)
            ),
        }
        return {title: replace(table, inputs=self.input_paths) for title, table in tables.items()}

    def json_parts(self) -> dict[str, Any]:
        keys = ["id", "statistic", "value", "leading", "leading_share", "contributions"]
        return self.monitor.json_parts() | {
            "ids": self._rows.lists(0),
            "t2": self._rows.lists(1),
            "spe": self._rows.lists(2),
            "n_t2_alarms": self.n_alarms[0],
            "n_spe_alarms": self.n_alarms[1],
            "alarms": records(LongTable(keys, self._explained)),
            "notes": list(dict.fromkeys([*self.monitor.notes, *self.notes])),
        }

    def printout(self) -> Iterator[Shown]:
        yield from self.overview().items() if any(self.n_alarms) else ()
        yield from self._titled("Limits")

    def reusable(self) -> Monitor:
        return self.monitor

    def _tables(self) -> Tables:
        monitor, counts = self.monitor, np.array(self.n_alarms)
        limits, variance = monitor.tables().values()
        return {
            "Statistics": LongTable(
                [self.id_name, "T2", "SPE", "T2 alarm", "SPE alarm"],
                lambda: ((*batch, *monitor.exceeded(*batch[1:])) for batch in self._rows),
                n_rows=len(self._rows),
            ),
            "Contributions": LongTable(
                [self.id_name, *_LEADING, *monitor.variables],
                lambda: ((*leading, *parts.T) for *leading, parts in self._explained()),
                {"its share": PERCENT},
                has_ids=False,
                n_rows=sum(self.n_alarms),
            ),
            "Limits": Table(
                [*limits.header, "alarms", "of rows"],
                [*limits.columns, counts, counts / max(1, self.n_checked)],
                {**limits.formats, "of rows": PERCENT},
            ),
            "Variance": variance,
        }

    def _explained(self) -> Iterator[Batch]:
        """Each alarm's id, the `_LEADING` columns and its contributions. This is another read."""
        monitor = self.monitor
        variables = np.array(monitor.variables, dtype=object)
        work = partial(distances.alarms, np.array([monitor.t2_limit, monitor.spe_limit]))
        for block in _split(self._dataset, monitor.model, work) if any(self.n_alarms) else ():
            for rows, names, values, parts in block.values:
                ids = block.ids_at(rows)
                leading, share = variables[parts.argmax(axis=1)], parts.max(1) / parts.sum(1)
                yield ids, names, values, leading, share, parts


@with_fit_options()
def monitor(
    data: Any,
    n_components: float | None = DEFAULT_SHARE,
    *,
    reference: Any = None,
    false_alarm_rate: float = 0.01,
    **options: Unpack[FitOptions],
) -> Monitor:
    """Model the normal rows in `data`, and set the limits that new rows are checked against.

    With a `reference`, a second set of normal rows, each limit is exceeded by the share
    `false_alarm_rate` of them. Without, the limits come from the textbook formulas.
    """
    if not (isinstance(false_alarm_rate, Real) and 0 < false_alarm_rate < 0.5):
        raise OptionError(
            f"false_alarm_rate={false_alarm_rate!r} is not allowed. Give the share of normal rows "
            "that may raise an alarm, between 0 and 0.5: 0.01 for 99% limits."
        )
    rate = float(false_alarm_rate)
    dataset = open_dataset(data, n_components, options)
    model, rest = _fit_with_rest(dataset) if reference is None else (dataset.fit(), np.zeros(0))
    notes = dataset.notes_on(model.column_variance, model.n_samples)
    if (count := int(np.count_nonzero(model.explained_variance))) < model.n_components:
        model = model.truncated(count)
        notes += (f"Only {count:,} component(s) vary, so no more are used.",)
    if not model.column_variance.all():
        notes += ("A move in a constant column adds its square, in its own units, to SPE.",)
    if reference is None:
        limits = _textbook_limits(model, rest, rate)
        if model.n_samples < _ROWS_PER_COLUMN * np.count_nonzero(model.column_variance):
            notes += (
                "With so few rows for each column, the textbook SPE limit gives too many false "
                "alarms. Set the limits from a second set of normal rows with reference=.",
            )
    else:
        run = run_options_of(vars(dataset.options))
        normal = Dataset.matching(dataset.features, reference, **run)
        limits = _reference_limits(normal.without_ids(), model, dataset.options.weights, rate)
        model = replace(model, input_paths=(*model.input_paths, *normal.input_paths))
    spans_all = model.explained_variance_ratio.sum() > 1 - 1e-6 and not rest.any()
    least_spe = _ROUNDING_SPE * model.total_variance * spans_all
    method = "textbook" if reference is None else "reference"
    t2, spe = limits[0], max(limits[1], least_spe)
    return Monitor(model, t2, spe, rate, method, notes=notes, input_paths=model.input_paths)


def load_monitor(path: str | os.PathLike[str]) -> Monitor:
    """Read a monitor written by `Monitor.save`. No code in the file is ever run."""
    with read_archive(path, FORMAT, NEWEST_VERSION) as (header, arrays):
        model = Model.from_parts(header["model"], arrays)
        t2, spe, rate = (
            float(header[key]) for key in ("t2_limit", "spe_limit", "false_alarm_rate")
        )
        if not (0 <= t2 < np.inf and 0 <= spe < np.inf and model.explained_variance.all()):
            raise ValueError("its parts contradict each other")
        method, notes = str(header["method"]), tuple(header["notes"])
        return Monitor(model, t2, spe, rate, method, notes=notes, input_paths=())


@analysis(load=load_monitor, rows_of="check")
def monitor_and_check(
    data: Any,
    n_components: ComponentCount = DEFAULT_SHARE,
    *,
    check: Annotated[Any, Option("New rows to check against the normal ones.", "data")] = None,
    reference: Annotated[
        Any,
        Option(
            "A second set of normal rows, which sets the limits. Default: the textbook formulas.",
            "data",
        ),
    ] = None,
    false_alarm_rate: Annotated[
        float, Option("The share of normal rows that may exceed each limit.")
    ] = 0.01,
    **options: Unpack[FitOptions],
) -> Result:
    limits = monitor(
        data, n_components, reference=reference, false_alarm_rate=false_alarm_rate, **options
    )
    if check is None:
        return limits
    checked = limits.check(check, **run_options_of(options))
    return replace(checked, notes=(*limits.notes, *checked.notes))


def _fit_with_rest(dataset: Dataset) -> tuple[Model, Floats]:
    """The model, and the variances that it leaves out.

    Those count only through sums, so resolving the smallest would seldom repay a second read.
    """
    source = dataset.source
    found = decompose(dataset) if source.n_rows * source.n_columns > _QUICK_VALUES else None
    if found is not None and found.rest_error <= _LIMIT_ERROR * found.rest.sum():
        return found.model, found.rest
    try:
        model, wider = fit_widely(dataset, always=True)
    except MemoryBudgetError as error:
        raise MemoryBudgetError(
            f"The textbook SPE limit takes all the components. {error} Or set the limits from a "
            "second set of normal rows with reference=."
        ) from None
    return model, wider.explained_variance[model.n_components :]


def _textbook_limits(model: Model, rest: Floats, rate: float) -> tuple[float, float]:
    count = model.n_components
    if model.n_samples <= count:
        raise InputError(
            f"The textbook T² limit takes more rows than components, but {model.n_samples:g} rows "
            f"have {count} components. Give more rows, or keep fewer components."
        )
    return t2_limit(count, model.n_samples, rate), spe_limit(rest, rate)


def _reference_limits(
    normal: Dataset, model: Model, weights: Any, rate: float
) -> tuple[float, float]:
    """The reference's rows are weighted if it has the column of weights too."""
    if isinstance(weights, str) and weights in (normal.whole.names or ()):
        normal = normal.with_weights(weights)
    pieces = [np.empty((3, 0))]
    for block in _split(normal, model, distances.statistics):
        t2, spe = block.values
        rows = np.stack([t2, spe, np.ones(len(t2)) if block.weights is None else block.weights])
        pieces.append(rows[:, ~np.isnan(t2)])
    t2, spe, counts = np.concatenate(pieces, axis=1)
    limit = partial(reference_limit, weights=counts if normal.source.weighted else None, rate=rate)
    return limit(t2), limit(spe)


def _split(dataset: Dataset, model: Model, work: Callable[..., Any]) -> Iterator[Block]:
    variances = model.explained_variance
    return dataset.split("monitoring", model.recipe, model.components, partial(work, variances))
