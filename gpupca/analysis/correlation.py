"""Reduction by correlation: graded pairs, redundant columns, and closeness to a target."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple, Unpack

import numpy as np

from gpupca.analysis.opening import open_dataset
from gpupca.analysis.registry import with_fit_options
from gpupca.analysis.result import Result, Shown, Tables, records
from gpupca.dataset import WIDEST_MATRIX, Dataset
from gpupca.errors import InputError, MemoryBudgetError, OptionError
from gpupca.options.fit import FitOptions
from gpupca.outputs import DECIMALS, Table, matrix_table
from gpupca.summary import Summary
from gpupca.support.arrays import Array, Floats, Positions

GRADES = ("negligible", "low", "medium", "high")
_GRADE_EDGES = (0.2, 0.4, 0.7)
_MOST_PAIRS = 100_000
# A correlation of exactly 0.7 must not lose its grade to rounding.
_DECIMALS = 12


class Redundant(NamedTuple):
    variable: str
    stand_in: str | None
    """The kept variable that it follows most closely; None for a constant column."""
    r: float


@dataclass(frozen=True, eq=False)
class Correlations(Result):
    """Pearson's r. It is NaN for a constant column."""

    variables: tuple[str, ...]
    matrix: Floats | None
    """None if only the target's correlations were asked for, and the data is very wide."""
    target: str | None
    with_target: Floats | None
    """In the order of `variables`."""
    selected: tuple[str, ...]
    """The columns that vary and are not redundant; with a target, the closest to it first."""
    positions: Positions
    """Of the selected columns in the input."""
    dropped: tuple[Redundant, ...]
    threshold: float | None
    n_samples: float
    prints_pairs: bool = True

    def pairs(self) -> Table:
        """Pairs of variables with r and its grade, the strongest first; 100,000 at most."""
        first, second, values, _ = self._pairs
        names = np.array(self.variables, dtype=object)
        columns = [names[first], names[second], values, grades(values)]
        return Table(["first", "second", "r", "grade"], columns, {"r": DECIMALS})

    @property
    def grade_counts(self) -> dict[str, int]:
        """How many of all the pairs have each grade."""
        return dict(zip(GRADES[::-1], self._pairs[-1][::-1].tolist(), strict=True))

    def printout(self) -> Iterator[Shown]:
        return self._titled(
            *["Grades", "Pairs"] * self.prints_pairs, "Target", "Dropped", "Selected"
        )

    def _tables(self) -> Tables:
        tables: Tables = {}
        if self.threshold is not None:
            tables["Selected"] = Table(["variable"], [self.selected])
            columns = list(zip(*self.dropped, strict=True)) or [(), (), ()]
            tables["Dropped"] = Table(["variable", "stand-in", "r"], columns, {"r": DECIMALS})
        if self.with_target is not None:
            order = _strongest_first(self.with_target)
            values = self.with_target[order]
            tables["Target"] = Table(
                ["variable", "r", "grade"],
                [[self.variables[place] for place in order], values, grades(values)],
                {"r": DECIMALS},
            )
        if self.matrix is not None:
            tables["Pairs"] = self.pairs()
            counts = self.grade_counts
            tables["Grades"] = Table(["grade", "pairs"], [list(counts), list(counts.values())])
            tables["Matrix"] = matrix_table("variable", self.variables, self.variables, self.matrix)
        return tables

    def json_parts(self) -> dict[str, Any]:
        tables = self._tables()
        result = {
            "n_samples": self.n_samples,
            "feature_names": list(self.variables),
            "selected": list(self.selected),
            "positions": self.positions.tolist(),
            "threshold": self.threshold,
            "dropped": [item._asdict() for item in self.dropped],
        }
        if self.with_target is not None:
            result |= {"target": self.target, "with_target": records(tables["Target"])}
        if self.matrix is not None:
            result |= {
                "grade_counts": self.grade_counts,
                "pairs": records(tables["Pairs"]),
                "matrix": self.matrix.tolist(),
            }
        return result | {"notes": list(self.notes)}

    @cached_property
    def _pairs(self) -> tuple[Positions, Positions, Floats, Positions]:
        """Row by row, since a list of all the pairs would be several times the matrix."""
        if self.matrix is None:
            raise OptionError("Pairs need the whole matrix. Leave out target=, or give threshold=.")
        size, flat = len(self.matrix), self.matrix.ravel()
        counts, least = np.zeros(len(GRADES), np.intp), -1.0
        cells, held = [np.empty(0, np.intp)], 0
        for row in range(size):
            strengths = np.abs(self.matrix[row, row + 1 :])
            counts += np.bincount(_levels(strengths[strengths >= 0]), minlength=len(GRADES))
            cells.append(row * size + row + 1 + np.flatnonzero(strengths > least))
            held += len(cells[-1])
            if held > 2 * _MOST_PAIRS or row == size - 1:
                joined = np.concatenate(cells)
                cells = [joined[_strongest_first(flat[joined])[:_MOST_PAIRS]]]
                held = len(cells[0])
                least = abs(flat[cells[0][-1]]) if held == _MOST_PAIRS else least
        return cells[0] // size, cells[0] % size, flat[cells[0]], counts


def grades(values: Floats) -> Array:
    """high from |r| = 0.7, medium from 0.4, low from 0.2, else negligible; None for NaN."""
    names = np.array([*GRADES, None], dtype=object)
    return names[np.where(np.isnan(values), len(GRADES), _levels(np.abs(values)))]


@with_fit_options()
def correlate(
    data: Any,
    *,
    threshold: float | None = None,
    target: str | int | None = None,
    **options: Unpack[FitOptions],
) -> Correlations:
    """The correlation matrix, in one read of the data.

    With `threshold`, a column is dropped if its |r| with one that is kept is above that. Earlier
    columns are kept first; with a `target`, those that are closest to it.
    """
    if threshold is not None and not (isinstance(threshold, Real) and 0 < threshold < 1):
        raise OptionError(
            f"threshold={threshold!r} is not allowed. Give a size of correlation between 0 and 1, "
            "such as 0.9."
        )
    dataset = open_dataset(data, None, options, target)
    variables = dataset.variables
    matrix: Floats | None
    with_target = name = None
    if dataset.target is None:
        summary = _whole_summary(dataset)
        matrix, variance = _as_correlations(summary), summary.variance
    else:
        (joint, place), name = dataset.with_target(), dataset.name_of(dataset.target)
        summary, whole, row = _with_target(joint, place, name, threshold is not None)
        others = np.delete(np.arange(joint.features.count), place)
        matrix = None if whole is None else whole[np.ix_(others, others)]
        with_target, variance = row[others], summary.variance[others]
    order = np.arange(len(variables)) if with_target is None else _strongest_first(with_target)
    kept, dropped = _reduce(variables, matrix, order[variance[order] > 0], threshold)
    constant = [
        Redundant(variables[place], None, np.nan) for place in np.flatnonzero(variance == 0)
    ]
    notes = dataset.notes_on(variance, summary.n_samples)
    live = int(np.count_nonzero(variance))
    if matrix is not None and live * (live - 1) // 2 > _MOST_PAIRS:
        notes += (f"The list of pairs has only the {_MOST_PAIRS:,} strongest.",)
    return Correlations(
        variables=variables,
        matrix=matrix,
        target=name,
        with_target=with_target,
        selected=tuple(variables[place] for place in kept),
        positions=dataset.positions[kept],
        dropped=(*dropped, *constant),
        threshold=None if threshold is None else float(threshold),
        n_samples=summary.n_samples,
        notes=notes,
        input_paths=dataset.input_paths,
    )


def _whole_summary(dataset: Dataset) -> Summary:
    try:
        return dataset.summary()
    except MemoryBudgetError as error:
        raise MemoryBudgetError(
            f"The correlation matrix of {dataset.features.count:,} columns does not fit the memory "
            "budget. Raise memory=, choose fewer with columns=, or only order them by a target=."
        ) from error


def _with_target(
    joint: Dataset, place: int, name: str, needs_matrix: bool
) -> tuple[Summary, Floats | None, Floats]:
    """The summary, the whole matrix if it is needed or cheap, and the target's row of it."""
    whole = None
    if needs_matrix or joint.features.count <= WIDEST_MATRIX:
        with suppress(*(() if needs_matrix else (MemoryBudgetError,))):
            whole = _whole_summary(joint)
    summary = whole or joint.summary(scatter=False)
    variance = summary.variance
    if variance[place] == 0:
        raise InputError(
            f"The target {name!r} is constant, so nothing is correlated with it. "
            "Choose another target."
        )
    if whole is not None:
        matrix = _as_correlations(whole)
        return summary, matrix, matrix[place]
    read = joint.covariance_rows(summary.mean, variance, summary.fill, summary.n_samples)
    return summary, None, _divided(read(np.array([place])), variance[[place]], variance)[0]


def _as_correlations(summary: Summary) -> Floats:
    matrix = _divided(summary.covariance(), summary.variance, summary.variance)
    np.fill_diagonal(matrix, np.where(summary.variance > 0, 1.0, np.nan))
    return matrix


def _divided(covariances: Floats, row_variance: Floats, column_variance: Floats) -> Floats:
    """In place."""
    with np.errstate(invalid="ignore"):
        covariances /= np.sqrt(row_variance)[:, None]
        covariances /= np.sqrt(column_variance)
    return covariances.clip(-1, 1, out=covariances).round(_DECIMALS, out=covariances)


def _levels(strengths: Floats) -> Positions:
    return np.searchsorted(_GRADE_EDGES, strengths, "right")


def _strongest_first(values: Floats) -> Positions:
    return np.argsort(-np.abs(values), kind="stable")


def _reduce(
    variables: tuple[str, ...], matrix: Floats | None, order: Positions, threshold: float | None
) -> tuple[Positions, list[Redundant]]:
    """Only a kept column can stand in for another, so no chain of drops loses information."""
    if matrix is None or threshold is None:
        return order, []
    kept = np.zeros(len(variables), bool)
    for place in order:
        kept[place] = not (np.abs(matrix[place, kept]) > threshold).any()
    dropped = []
    for place in order[~kept[order]]:
        nearest = int(np.argmax(np.where(kept, np.abs(matrix[place]), -1)))
        dropped.append(
            Redundant(variables[place], variables[nearest], float(matrix[place, nearest]))
        )
    return order[kept[order]], dropped
