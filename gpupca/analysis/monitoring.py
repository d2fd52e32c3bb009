"""Statistical process monitoring: which new rows depart from normal data, and in what."""

import itertools
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from typing import Any, NamedTuple, Unpack

import numpy as np

from gpupca.analysis.covariance import decompose
from gpupca.analysis.dataset import DEFAULT_SHARE, Dataset, head, open_dataset
from gpupca.analysis.labels import labelled
from gpupca.analysis.limits import reference_limit, spe_limit, t2_limit
from gpupca.analysis.rows import Splitter, gather, id_header, ids_or_positions, mapped_blocks
from gpupca.analysis.wording import PERCENT, model_summary, records, variables_of, variance_table
from gpupca.errors import InputError, MemoryBudgetError, OptionError
from gpupca.model import Model
from gpupca.model.transform import RunOptions
from gpupca.outputs import Table
from gpupca.sources import Block, Source, as_source, choose
from gpupca.sources.origins import files_behind
from gpupca.storage.archive import read_archive, write_archive
from gpupca.support.arrays import Array, DType, Floats, Positions

FORMAT = "gpupca monitor"
FORMAT_VERSION = 1

# Where the components span all the variation, SPE below this share of it is only rounding.
_ROUNDING_SPE = 1e-9
_ROWS_PER_COLUMN = 5
_LIMIT_ERROR = 1e-3
_QUICK_VALUES = 1 << 20
_FIRST_ALARMS, _MAIN_CAUSES = 20, 10


class Contributions(NamedTuple):
    """A row for each row and a column for each variable. Each row adds up to its statistic."""

    t2: Floats
    spe: Floats


@dataclass(frozen=True, eq=False)
class Monitor:
    """A model of normal data with frozen limits. Checking rows never changes it."""

    model: Model
    t2_limit: float
    spe_limit: float
    false_alarm_rate: float
    """Of each of the two statistics."""
    method: str
    """How the limits were set: "reference" or "textbook"."""
    notes: tuple[str, ...]

    @property
    def variables(self) -> tuple[str, ...]:
        return variables_of(self.model)

    def check(self, data: Any, **run: Unpack[RunOptions]) -> "Check":
        """T² and SPE of each row, in one read. Named columns are matched by name."""
        source = self.model.features(labelled(data))
        values, _, ids = gather(self._blocks(source, _Judge.statistics, **run), 2)
        ids = ids_or_positions(ids, len(values))
        return Check(ids, id_header(source), values[:, 0], values[:, 1], self, source, run)

    def contributions(self, data: Any, **run: Unpack[RunOptions]) -> Contributions:
        """Each variable's part in T² and in SPE, for every row of `data`."""
        blocks = self._blocks(self.model.features(data), _Judge.contributions, **run)
        return Contributions(*np.hsplit(gather(blocks, 2 * self.model.n_features).values, 2))

    def tables(self) -> dict[str, Table]:
        rates, model = [self.false_alarm_rate] * 2, self.model
        return {
            "Limits": Table(
                ["statistic", "limit", "set by", "false-alarm rate"],
                [["T2", "SPE"], [self.t2_limit, self.spe_limit], [self.method] * 2, rates],
                {"false-alarm rate": PERCENT},
            ),
            "Variance": variance_table(model.explained_variance, model.total_variance),
        }

    def to_dict(self) -> dict[str, Any]:
        return model_summary(self.model) | self._settings()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the monitor to exactly `path`, whole or not at all. `load_monitor` reads it."""
        header, arrays = self.model.to_parts()
        header = self._settings() | {"model": header}
        write_archive(path, FORMAT, FORMAT_VERSION, header, arrays, self.model.input_paths)

    def _settings(self) -> dict[str, Any]:
        return {
            "t2_limit": self.t2_limit,
            "spe_limit": self.spe_limit,
            "false_alarm_rate": self.false_alarm_rate,
            "method": self.method,
            "notes": list(self.notes),
        }

    def _blocks(
        self, source: Source, work: Callable[["_Judge", Block], Any], **run: Unpack[RunOptions]
    ) -> Iterator[Block]:
        precision = Splitter.precision_for(self.model, source)
        make = partial(_Judge.doing, work, self, precision, source.stored is not None)
        return mapped_blocks(source, "monitoring", make, **run)


@dataclass(frozen=True, eq=False)
class Check:
    """The verdict on some rows. A row that is dropped for a missing value has NaN, and no alarm."""

    ids: Array
    id_name: str
    t2: Array
    spe: Array
    monitor: Monitor
    _source: Source = field(repr=False)
    _means: RunOptions = field(repr=False)

    @property
    def t2_alarm(self) -> Array:
        return self.t2 > np.float64(self.monitor.t2_limit)

    @property
    def spe_alarm(self) -> Array:
        return self.spe > np.float64(self.monitor.spe_limit)

    @property
    def alarm(self) -> Array:
        return self.t2_alarm | self.spe_alarm

    @property
    def notes(self) -> tuple[str, ...]:
        skipped = int(np.isnan(self.t2).sum())
        note = f"{skipped:,} row(s) have a missing value, and so could not be checked."
        return (note,) if skipped else ()

    def explanations(self) -> Iterator["Alarms"]:
        """The alarms block by block, with their contributions. This reads the data again."""
        if not self.alarm.any():
            return
        for block in self.monitor._blocks(self._source, _Judge.alarms, **self._means):
            for rows, is_spe, parts in block.values:
                rows = rows + block.start
                values = np.where(is_spe, self.spe[rows], self.t2[rows])
                yield Alarms(rows, np.where(is_spe, "SPE", "T2"), values, parts)

    def tables(self) -> dict[str, Any]:
        """The tables of alarms and of their contributions are iterators of blocks."""
        checked = max(1, int(np.count_nonzero(~np.isnan(self.t2))))
        counts = np.array([self.t2_alarm.sum(), self.spe_alarm.sum()])
        limits, variance = self.monitor.tables().values()
        return {
            "Statistics": Table(
                [self.id_name, "T2", "SPE", "T2 alarm", "SPE alarm"],
                [self.ids, self.t2, self.spe, self.t2_alarm, self.spe_alarm],
                has_ids=True,
            ),
            "Contributions": self._contribution_tables(),
            "Limits": Table(
                [*limits.header, "alarms", "of rows"],
                [*limits.columns, counts, counts / checked],
                {**limits.formats, "of rows": PERCENT},
            ),
            "Variance": variance,
        }

    def overview(self) -> dict[str, Table]:
        """The first alarms, and the variables with the largest mean share of all, in one read."""
        variables = self.monitor.variables
        totals = {name: np.zeros(len(variables)) for name in ("T2", "SPE")}
        first = Alarms.none(len(variables))
        for alarms in self.explanations():
            first = first.followed_by(alarms, _FIRST_ALARMS - len(first.rows))
            shares = alarms.shares
            for name, total in totals.items():
                total += (alarms.statistics == name) @ shares
        order = np.argsort(-(totals["T2"] + totals["SPE"]), kind="stable")[:_MAIN_CAUSES]
        means = [total[order] / (total.sum() or 1.0) for total in totals.values()]
        header = ["share of T2 alarms", "share of SPE alarms"]
        names = [variables[place] for place in order]
        causes = Table(["variable", *header], [names, *means], dict.fromkeys(header, PERCENT))
        return {"First alarms": self._leading_table(first), "Main causes": causes}

    def to_dict(self) -> dict[str, Any]:
        keys = ["id", "statistic", "value", "leading", "leading_share"]
        alarms = []
        for block in self.explanations():
            leading = records(self._leading_table(block), keys)
            for record, parts in zip(leading, block.contributions.tolist(), strict=True):
                alarms.append(record | {"contributions": parts})
        return self.monitor.to_dict() | {
            "ids": self.ids.tolist(),
            "t2": self.t2.tolist(),
            "spe": self.spe.tolist(),
            "n_t2_alarms": int(self.t2_alarm.sum()),
            "n_spe_alarms": int(self.spe_alarm.sum()),
            "alarms": alarms,
            "notes": [*self.monitor.notes, *self.notes],
        }

    def _leading_table(self, alarms: "Alarms") -> Table:
        names = np.array(self.monitor.variables, dtype=object)[alarms.contributions.argmax(axis=1)]
        return Table(
            [self.id_name, "statistic", "value", "leading variable", "its share"],
            [self.ids[alarms.rows], alarms.statistics, alarms.values, names, alarms.shares.max(1)],
            {"its share": PERCENT},
        )

    def _contribution_tables(self) -> Iterator[Table]:
        variables = self.monitor.variables
        # An empty block gives the table its header even when there are no alarms.
        for alarms in itertools.chain([Alarms.none(len(variables))], self.explanations()):
            table = self._leading_table(alarms)
            columns = [*table.columns, *alarms.contributions.T]
            yield Table([*table.header, *variables], columns, table.formats)


class Alarms(NamedTuple):
    """An entry for each statistic that is above its limit, so a row may have two."""

    rows: Positions
    statistics: Array
    """The name of each: T2 or SPE."""
    values: Floats
    contributions: Floats
    """A column for each variable. Each row adds up to its value."""

    @classmethod
    def none(cls, n_variables: int) -> "Alarms":
        return cls(np.empty(0, np.intp), np.empty(0, str), np.empty(0), np.empty((0, n_variables)))

    def followed_by(self, later: "Alarms", count: int) -> "Alarms":
        pairs: Iterator[tuple[Array, Array]] = zip(self, later, strict=True)
        return Alarms(*(np.concatenate([own, more[:count]]) for own, more in pairs))

    @property
    def shares(self) -> Floats:
        return np.asarray(self.contributions / self.contributions.sum(axis=1, keepdims=True))


class _Judge:
    """What one task does with its blocks."""

    def __init__(self, monitor: Monitor, precision: DType, sparse: bool) -> None:
        model = self._model = monitor.model
        self._split = Splitter(model, precision, sparse, allow_missing=model.missing == "drop")
        self._inverse = (1 / model.explained_variance).astype(precision)
        self._limits = np.array([monitor.t2_limit, monitor.spe_limit])

    @classmethod
    def doing(
        cls, work: Callable[["_Judge", Block], Any], *settings: Any
    ) -> Callable[[Block], Any]:
        return partial(work, cls(*settings))

    def statistics(self, block: Block) -> Array:
        scores, spe = self._split(block.values)
        return np.column_stack([np.square(scores) @ self._inverse, spe])

    def contributions(self, block: Block) -> Floats:
        self._split(block.values)  # It refuses a missing value, unless the model allows one.
        pieces = self._split.scaled_pieces(block.values, np.arange(block.values.shape[0]))
        none = np.empty((0, 2 * self._model.n_features))
        return np.concatenate([none, *(np.hstack(self._parts(scaled)) for _, scaled in pieces)])

    def alarms(self, block: Block) -> list[tuple[Positions, Array, Floats]]:
        above = self.statistics(block) > self._limits
        found = []
        for rows, scaled in self._split.scaled_pieces(block.values, np.flatnonzero(above.any(1))):
            which, is_spe = np.nonzero(above[rows])
            found.append((rows[which], is_spe, np.stack(self._parts(scaled))[is_spe, which]))
        return found

    def _parts(self, scaled: Floats) -> Contributions:
        """Both statistics are a vector's squared length, so its squared entries add up to them."""
        model = self._model
        scores, rest = self._split.split_exactly(scaled)
        whitened = (scores / np.sqrt(model.explained_variance)) @ model.components
        return Contributions(np.square(whitened), np.square(rest))


def monitor(
    data: Any,
    n_components: float | None = DEFAULT_SHARE,
    *,
    reference: Any = None,
    false_alarm_rate: float = 0.01,
    **options: Any,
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
    dataset = open_dataset(data, n_components, options, fixed=("center", "whiten"))
    model, rest = _fit_with_rest(dataset) if reference is None else (dataset.fit(), np.zeros(0))
    notes = dataset.notes_on(model)
    if (count := int(np.count_nonzero(model.explained_variance))) < model.n_components:
        model = head(model, count)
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
        whole = as_source(reference)
        limits = _reference_limits(dataset, model, whole, rate)
        inputs = (*model.input_paths, *whole.paths, *files_behind(reference))
        model = replace(model, input_paths=inputs)
    spans_all = model.explained_variance_ratio.sum() > 1 - 1e-6 and not rest.any()
    least_spe = _ROUNDING_SPE * model.total_variance * spans_all
    method = "textbook" if reference is None else "reference"
    return Monitor(model, limits[0], max(limits[1], least_spe), rate, method, notes)


def load_monitor(path: str | os.PathLike[str]) -> Monitor:
    """Read a monitor written by `Monitor.save`. No code in the file is ever run."""
    with read_archive(path, FORMAT, FORMAT_VERSION) as (header, arrays):
        model = Model.from_parts(header["model"], arrays)
        t2, spe, rate = (
            float(header[key]) for key in ("t2_limit", "spe_limit", "false_alarm_rate")
        )
        if not (0 <= t2 < np.inf and 0 <= spe < np.inf and model.explained_variance.all()):
            raise ValueError("its parts contradict each other")
        return Monitor(model, t2, spe, rate, str(header["method"]), tuple(header["notes"]))


def _fit_with_rest(dataset: Dataset) -> tuple[Model, Floats]:
    """The model, and the variances that it leaves out.

    Those count only through sums, so resolving the smallest would seldom repay a second read.
    """
    source = dataset.source
    found = decompose(dataset) if source.n_rows * source.n_columns > _QUICK_VALUES else None
    if found is not None and found.rest_error <= _LIMIT_ERROR * found.rest.sum():
        return found.model, found.rest
    try:
        model, wider = dataset.fit_widely(always=True)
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
    dataset: Dataset, model: Model, whole: Source, rate: float
) -> tuple[float, float]:
    """The reference's rows are weighted if it has the column of weights too."""
    column = dataset.options.weights
    source = model.features(whole)
    if isinstance(column, str) and column in (whole.names or ()):
        source = choose(whole, source.names, column).source
    unlimited = Monitor(model, np.inf, np.inf, rate, "", ())
    values, weights, _ = gather(unlimited._blocks(source, _Judge.statistics, **dataset.means), 2)
    usable = ~np.isnan(values[:, 0])
    if not usable.all():
        values, weights = values[usable], None if weights is None else weights[usable]
    t2, spe = (reference_limit(column, weights, rate) for column in values.T)
    return t2, spe
