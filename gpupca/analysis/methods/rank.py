"""Rank the rows, best first, by a weighted sum of their component scores.

gpupca rank companies.xlsx
gpupca rank cities.csv --lower-is-better rent --lower-is-better crime -o ranking.xlsx
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any, Unpack

import numpy as np

from gpupca.analysis.opening import ComponentCount, open_dataset
from gpupca.analysis.registry import DEFAULT_SHARE, Option, analysis
from gpupca.analysis.result import Result, Shown, Tables, describe_model, records
from gpupca.dataset import Dataset, fit_widely
from gpupca.errors import OptionError
from gpupca.model import Model, fix_signs
from gpupca.options.fit import FitOptions
from gpupca.outputs import DECIMALS, LongTable, Table, matrix_table
from gpupca.sources import as_list, find_column
from gpupca.storage.spool import Batch, Spool
from gpupca.support.arrays import Array, Floats, Positions
from gpupca.support.wording import listed

# Scores this close, in deviations of the score, differ only by rounding.
_TIED_SCORES = 1e-12
_TIED_VARIANCES = 1e-9
_ZERO_SUM = {"float32": 1e-5, "float64": 1e-9}
_SMALL_TABLE = 1 << 16


@dataclass(frozen=True, eq=False)
class Ranking(Result):
    """`ids`, `rows`, `scores` and `ranks` run from the best row to the worst."""

    id_name: str
    weights: Floats
    """What a step of one deviation in its better direction adds, for each indicator."""
    lower_is_better: tuple[str, ...]
    components: Floats
    """k x d, turned, of the indicators after any flip."""
    model: Model
    _ranked: Spool = field(repr=False)
    """Scores, ranks, rows and, if there are any, ids."""
    _unranked: Spool = field(repr=False)

    @property
    def variables(self) -> tuple[str, ...]:
        return self.model.recipe.features.variables

    @cached_property
    def scores(self) -> Floats:
        return np.asarray(self._ranked.column(0))

    @cached_property
    def ranks(self) -> Positions:
        """From 1. Tied rows share the best of their places, and keep the data's order."""
        return np.asarray(self._ranked.column(1))

    @cached_property
    def rows(self) -> Positions:
        """Positions in the data."""
        return np.asarray(self._ranked.column(2))

    @cached_property
    def ids(self) -> Array:
        return self._ranked.column(-1)

    @cached_property
    def unranked(self) -> Array:
        """The ids of rows with a missing value."""
        return self._unranked.column(0)

    def json_parts(self) -> dict[str, Any]:
        tables = self._tables()
        return describe_model(self.model) | {
            "weights": records(tables["Weights"], ["indicator", "better", "weight"]),
            "ranking": records(tables["Ranking"], ["id", "score", "rank"]),
            "unranked": self._unranked.lists(0),
            "notes": list(self.notes),
        }

    def printout(self) -> Iterator[Shown]:
        return self._titled("Variance", "Weights", "Ranking", "Unranked")

    def _tables(self) -> Tables:
        model, variables = self.model, self.variables
        lower = set(self.lower_is_better)
        better = ["lower" if name in lower else "higher" for name in variables]
        tables: Tables = {
            "Ranking": LongTable(
                [self.id_name, "score", "rank"],
                lambda: ((batch[-1], *batch[:2]) for batch in self._ranked),
                {"score": DECIMALS},
                n_rows=len(self._ranked),
            ),
            "Weights": Table(
                ["indicator", "better", "net weight"],
                [variables, better, self.weights],
                {"net weight": DECIMALS},
            ),
            "Variance": model.variance_table(),
            "Coefficients": matrix_table(
                "indicator", variables, model.component_names, self.components.T
            ),
        }
        if len(self._unranked):
            tables["Unranked"] = LongTable([self.id_name], self._unranked.__iter__)
        return tables


@analysis(rows_of="data")
def rank(
    data: Any,
    n_components: ComponentCount = DEFAULT_SHARE,
    *,
    lower_is_better: Annotated[
        str | int | Iterable[str | int],
        Option("An indicator, such as a cost, to flip first. Repeat it for more.", "columns"),
    ] = (),
    unweighted: Annotated[
        bool, Option("Add the scores as they are, not by share of variance.")
    ] = False,
    **options: Unpack[FitOptions],
) -> Ranking:
    """Rank the rows, best first, in two reads of the data.

    Each kept component is turned so that its coefficients sum to a positive number. The scores are
    added up, weighted by share of the total variance unless `unweighted`. The indicators in
    `lower_is_better` are flipped first.
    """
    dataset = open_dataset(data, n_components, options)
    signs = _signs(dataset, lower_is_better)
    model = _fit(dataset)
    components = _turned(model, signs)
    shares = model.explained_variance_ratio
    mix = (shares > 0).astype(np.float64) if unweighted else shares
    weights = mix @ components * (model.column_variance > 0)

    scored, unranked = _scored(dataset, model, weights * signs)
    deviation = float(np.sqrt(np.square(mix) @ model.explained_variance))

    variables, notes = dataset.variables, dataset.notes_on(model.column_variance, model.n_samples)
    if against := [variables[place] for place in np.flatnonzero(weights < -1e-9)]:
        notes += (
            f"A better value counts against a row for {listed(against)}: the net weight is "
            "negative. Check which way each indicator points, or keep fewer components.",
        )
    return Ranking(
        id_name=dataset.id_name,
        weights=weights,
        lower_is_better=tuple(variables[place] for place in np.flatnonzero(signs < 0)),
        components=components,
        model=model,
        _ranked=_ranked(dataset, scored, len(scored) + len(unranked), _TIED_SCORES * deviation),
        _unranked=unranked,
        notes=notes,
        input_paths=dataset.input_paths,
    )


def _signs(dataset: Dataset, lower_is_better: str | int | Iterable[str | int]) -> Floats:
    signs = np.ones(len(dataset.positions))
    for column in as_list(lower_is_better):
        flipped = dataset.positions == find_column(dataset.whole, column, "lower_is_better")
        if not flipped.any():
            raise OptionError(
                f"lower_is_better has {column!r}, which is not among the indicators: "
                f"{listed(dataset.variables)}. Name one of those, or add it with columns=."
            )
        signs[flipped] = -1
    return signs


def _fit(dataset: Dataset) -> Model:
    """A share never parts components of equal variance, since either is as good as the other.

    Only small, designed tables have exact ties, so only those are searched for one.
    """
    source = dataset.source
    if dataset.options.share is None or source.n_rows * source.n_columns > _SMALL_TABLE:
        return dataset.fit()
    model, wider = fit_widely(dataset)
    least = model.explained_variance[-1] * (1 - _TIED_VARIANCES)
    return wider.truncated(int(np.count_nonzero(wider.explained_variance >= least)))


def _turned(model: Model, signs: Floats) -> Floats:
    """Flipping a column only flips its coefficients, so that takes no fit of its own."""
    components, variances = model.components * signs, model.explained_variance
    zero = _ZERO_SUM[model.diagnostics.precision] * np.sqrt(model.n_features)
    fix_signs(components)
    components *= np.where(components.sum(axis=1) < -zero, -1, 1)[:, None]
    # Any axes would do within a tie. Those with equal sums favour no indicator.
    edges = np.flatnonzero(variances[1:] < variances[:-1] * (1 - _TIED_VARIANCES)) + 1
    for start, stop in pairwise([0, *edges, len(variances)]):
        tied = components[start:stop]
        sums = tied.sum(axis=1)
        mirror = sums - np.linalg.norm(sums) / np.sqrt(len(sums))
        if len(tied) > 1 and (length := np.linalg.norm(mirror)) > zero:
            tied -= 2 * np.outer(mirror, mirror @ tied) / length**2
    return components


def _scored(dataset: Dataset, model: Model, direction: Floats) -> tuple[Spool, Spool]:
    """Negated scores, which sort best first, rows and any ids; and the ids of the others."""
    scored, unranked = dataset.spool(), dataset.spool()
    for block in dataset.scores("scores", model.recipe, model.recipe.matrix(-direction[None])):
        scores = block.values[:, 0]
        columns = [scores, np.arange(block.start, block.start + len(scores))]
        columns += [] if block.ids is None else [block.ids]
        if (missing := np.isnan(scores)).any():
            unranked.append(columns[-1][missing])
            columns = [column[~missing] for column in columns]
        scored.append(*columns)
    return scored, unranked


def _ranked(dataset: Dataset, scored: Spool, n_rows: int, tie: float) -> Spool:
    """A row within `tie` of the one above it takes over its score and its rank."""

    def by_rank_and_row(batch: Batch) -> Array:
        return batch[1] * n_rows + batch[2]

    ranked, in_order = dataset.spool(), True
    above, leader, last_key = np.inf, (np.nan, 0), -1
    for scores, *labels in scored.sorted_by(lambda batch: batch[0]):
        np.subtract(0.0, scores, out=scores)
        ranks = np.arange(len(ranked) + 1, len(ranked) + 1 + len(scores))
        follows = np.append(above - scores[0] <= tie, scores[:-1] - scores[1:] <= tie)
        above = scores[-1]
        tied = np.flatnonzero(follows | np.append(follows[1:], False))
        # -1 stands for the leader of a tie that began in an earlier batch.
        leaders = np.maximum.accumulate(np.where(follows[tied], -1, tied))
        scores[tied] = np.where(leaders < 0, leader[0], scores[leaders])
        ranks[tied] = np.where(leaders < 0, leader[1], ranks[leaders])
        order = tied[np.argsort(by_rank_and_row((scores, ranks[tied], labels[0][tied])))]
        for column in labels:
            column[tied] = column[order]
        first_key, key = by_rank_and_row((scores, ranks[[0, -1]], labels[0][[0, -1]]))
        in_order, leader, last_key = in_order and first_key > last_key, (scores[-1], ranks[-1]), key
        ranked.append(scores, ranks, *labels)
    if in_order:
        return ranked
    reordered = dataset.spool()
    for batch in ranked.sorted_by(by_rank_and_row):
        reordered.append(*batch)
    return reordered
