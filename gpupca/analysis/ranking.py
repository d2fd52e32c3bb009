"""Ranking rows by a composite of their component scores."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from gpupca.analysis.dataset import DEFAULT_SHARE, Dataset, find_column, head, open_dataset
from gpupca.analysis.rows import gather, id_header, linear_map
from gpupca.analysis.wording import (
    DECIMALS,
    listed,
    matrix_table,
    model_summary,
    records,
    variables_of,
    variance_table,
)
from gpupca.engine.solvers.finish import fix_signs
from gpupca.errors import OptionError
from gpupca.model import Model
from gpupca.outputs import Table
from gpupca.support.arrays import Array, Floats, Positions

# Scores this close, in deviations of the score, differ only by rounding.
_TIED_SCORES = 1e-12
_TIED_VARIANCES = 1e-9
_ZERO_SUM = {"float32": 1e-5, "float64": 1e-9}
_SMALL_TABLE = 1 << 16


@dataclass(frozen=True, eq=False)
class Ranking:
    """`ids`, `rows`, `scores` and `ranks` run from the best row to the worst."""

    ids: Array
    rows: Positions
    """Positions in the data."""
    scores: Floats
    ranks: Positions
    """From 1. Tied rows share the best of their places, and keep the data's order."""
    unranked: Array
    """The ids of rows with a missing value."""
    id_name: str
    weights: Floats
    """What a step of one deviation in its better direction adds, for each indicator."""
    lower_is_better: tuple[str, ...]
    components: Floats
    """k x d, turned, of the indicators after any flip."""
    model: Model
    notes: tuple[str, ...]

    @property
    def variables(self) -> tuple[str, ...]:
        return variables_of(self.model)

    def tables(self) -> dict[str, Table]:
        model, variables = self.model, self.variables
        lower = set(self.lower_is_better)
        better = ["lower" if name in lower else "higher" for name in variables]
        tables = {
            "Ranking": Table(
                [self.id_name, "score", "rank"],
                [self.ids, self.scores, self.ranks],
                {"score": DECIMALS},
                has_ids=True,
            ),
            "Weights": Table(
                ["indicator", "better", "net weight"],
                [variables, better, self.weights],
                {"net weight": DECIMALS},
            ),
            "Variance": variance_table(model.explained_variance, model.total_variance),
            "Coefficients": matrix_table(
                "indicator", variables, model.component_names, self.components.T
            ),
        }
        if len(self.unranked):
            tables["Unranked"] = Table([self.id_name], [self.unranked])
        return tables

    def to_dict(self) -> dict[str, Any]:
        tables = self.tables()
        return model_summary(self.model) | {
            "weights": records(tables["Weights"], ["indicator", "better", "weight"]),
            "ranking": records(tables["Ranking"], ["id", "score", "rank"]),
            "unranked": self.unranked.tolist(),
            "notes": list(self.notes),
        }


def rank(
    data: Any,
    n_components: float | None = DEFAULT_SHARE,
    *,
    lower_is_better: str | int | Iterable[str | int] = (),
    unweighted: bool = False,
    **options: Any,
) -> Ranking:
    """Rank the rows, best first, in two reads of the data.

    Each kept component is turned so that its coefficients sum to a positive number. The scores are
    added up, weighted by share of the total variance unless `unweighted`. The indicators in
    `lower_is_better` are flipped first.
    """
    dataset = open_dataset(data, n_components, options, fixed=("center", "whiten"))
    signs = _signs(dataset, lower_is_better)
    model = _fit(dataset)
    components = _turned(model, signs)
    shares = model.explained_variance_ratio
    mix = (shares > 0).astype(np.float64) if unweighted else shares
    weights = mix @ components * (model.column_variance > 0)

    scoring = linear_map(model, (weights * signs)[None])
    values, _, ids = gather(scoring.blocks(dataset.source, "scores", **dataset.means), 1)
    deviation = float(np.sqrt(np.square(mix) @ model.explained_variance))
    rows, scores, ranks, missing = _ordered(values[:, 0], _TIED_SCORES * deviation)

    variables, notes = dataset.variables, dataset.notes_on(model)
    if against := [variables[place] for place in np.flatnonzero(weights < -1e-9)]:
        notes += (
            f"A better value counts against a row for {listed(against)}: the net weight is "
            "negative. Check which way each indicator points, or keep fewer components.",
        )
    return Ranking(
        ids=rows if ids is None else ids[rows],
        rows=rows,
        scores=scores,
        ranks=ranks,
        unranked=missing if ids is None else ids[missing],
        id_name=id_header(dataset.source),
        weights=weights,
        lower_is_better=tuple(variables[place] for place in np.flatnonzero(signs < 0)),
        components=components,
        model=model,
        notes=notes,
    )


def _signs(dataset: Dataset, lower_is_better: str | int | Iterable[str | int]) -> Floats:
    single = isinstance(lower_is_better, str) or not isinstance(lower_is_better, Iterable)
    signs = np.ones(len(dataset.positions))
    for column in [lower_is_better] if single else lower_is_better:  # type: ignore[union-attr]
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
    model, wider = dataset.fit_widely()
    least = model.explained_variance[-1] * (1 - _TIED_VARIANCES)
    return head(wider, int(np.count_nonzero(wider.explained_variance >= least)))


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


def _ordered(scores: Floats, tie: float) -> tuple[Positions, Floats, Positions, Positions]:
    """Rows, scores and ranks from best to worst, and the rows with no score."""
    missing = np.flatnonzero(np.isnan(scores))
    scores[missing] = 0
    ranks = np.arange(len(scores))
    rows, scores, close = _falling(scores, ranks, missing, tie)
    ranks = ranks[: len(rows)]
    ranks += 1
    followers = close[1:][scores[close[:-1]] - scores[close[1:]] <= tie]
    if len(followers):
        ranks[followers] = 0
        ranks[close] = np.maximum.accumulate(ranks[close])
        scores[followers] = scores[ranks[followers] - 1]
        # A stable sort of all the rows would take several times as long.
        tied = np.sort(np.append(followers, followers[ranks[followers] == followers] - 1))
        keys = np.sort(ranks[tied] * (len(rows) + len(missing)) + rows[tied])
        rows[tied] = keys % (len(rows) + len(missing))
    return rows, scores, ranks, missing


def _falling(
    scores: Floats, numbers: Positions, missing: Positions, tie: float
) -> tuple[Positions, Floats, Positions]:
    """Rows and scores in falling order, and the places of all that may be within `tie` of another.

    `argsort` takes five times as long as `sort`, so each row's number rides in the last bits of its
    score. The few scores that this could put out of order are sorted again. Fresh memory costs as
    much as the sort, so `scores` is overwritten.
    """
    mask = (1 << len(scores).bit_length()) - 1
    rows = scores.view(np.int64) & ~mask
    rows |= numbers
    keys = rows.view(np.float64)
    keys *= -1
    keys[missing] = np.inf
    keys.sort()
    rows &= mask
    rows = rows[: len(rows) - len(missing)]
    gaps, scores = scores[: len(rows) - 1], scores.take(rows)
    blur = 2.0**-51 * mask * max(scores[0], -scores[-1])
    near = np.subtract(scores[:-1], scores[1:], out=gaps) <= tie + blur
    close = np.flatnonzero(np.append(near, False) | np.append(False, near))
    order = close[np.argsort(-scores[close])]
    rows[close], scores[close] = rows[order], scores[order]
    return rows, scores, close
