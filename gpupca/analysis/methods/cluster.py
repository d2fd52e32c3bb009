"""Group the rows by k-means on their scores, and describe each group.

gpupca cluster customers.tsv -k 5 --clusters 3 -o clusters.xlsx
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Annotated, Any, NamedTuple, Unpack

import numpy as np

from gpupca.analysis.opening import ComponentCount, open_dataset
from gpupca.analysis.registry import DEFAULT_SHARE, Option, analysis
from gpupca.analysis.result import Result, Shown, Tables, describe_model
from gpupca.analysis.statistics.k_means import FEWEST_ROWS, Points, find_centers, nearest
from gpupca.dataset import Dataset, draw_sample
from gpupca.errors import OptionError
from gpupca.model import Model
from gpupca.options.fit import FitOptions, is_whole
from gpupca.outputs import DECIMALS, PERCENT, LongTable, Table, matrix_table
from gpupca.sources import Block
from gpupca.storage.spool import Batch, Spool
from gpupca.support.arrays import Array, Floats, entries_of, to_dense, with_entries
from gpupca.support.extras import needs_extra

_MOST_SAMPLE_ROWS = 1 << 20
# Drawing the sample and k-means keep a few copies of it.
_SAMPLE_COPIES = 16


@dataclass(frozen=True, eq=False)
class Clusters(Result):
    """Clusters are numbered from 1, the largest first."""

    sizes: Array
    """Rows in each cluster, or the sum of their weights."""
    centers: Floats
    """A row of scores for each cluster."""
    profiles: Floats
    """A row for each cluster: the mean of each variable's values, in its own units."""
    silhouette: float | None
    """From -1 to 1, on up to 1,000 rows; None for one cluster. Below 0.25, they overlap."""
    model: Model
    _dataset: Dataset = field(repr=False)
    _assigned: Spool = field(repr=False)
    """Ids, the place of each row's centre from 1, and its scores unless they are very many."""
    _numbers: Array = field(repr=False)
    """Of the clusters, by those places."""

    @property
    def n_clusters(self) -> int:
        return len(self.centers)

    @property
    def id_name(self) -> str:
        return self._dataset.id_name

    @cached_property
    def ids(self) -> Array:
        return self._assigned.column(0)

    @cached_property
    def labels(self) -> Array:
        """Each row's cluster, or 0 if it has a missing value."""
        return self._numbers[self._assigned.column(1)]

    @cached_property
    def scores(self) -> Floats:
        """Of every row. If they were too many to keep, this reads the data again."""
        return np.concatenate([scores for *_, scores in self._rows()])

    def label_batches(self) -> Iterator[Array]:
        """`labels` in flat memory."""
        return (self._numbers[batch[1]] for batch in self._assigned)

    def json_parts(self) -> dict[str, Any]:
        return describe_model(self.model) | {
            "n_clusters": self.n_clusters,
            "sizes": self.sizes.tolist(),
            "centers": self.centers.tolist(),
            "profiles": self.profiles.tolist(),
            "silhouette": self.silhouette,
            "ids": self._assigned.lists(0),
            "labels": (labels.tolist() for labels in self.label_batches()),
            "notes": list(self.notes),
        }

    def printout(self) -> Iterator[Shown]:
        yield from self._titled("Variance", "Clusters", "Profiles")
        if self.silhouette is not None:
            yield f"Silhouette: {self.silhouette:.2f}"

    def _tables(self) -> Tables:
        model, names = self.model, self.model.component_names
        numbers = np.arange(1, self.n_clusters + 1)
        return {
            "Scores": LongTable(
                [self.id_name, *names, "cluster"],
                lambda: ((ids, *scores.T, labels) for ids, labels, scores in self._rows()),
                dict.fromkeys(names, DECIMALS),
                n_rows=len(self._assigned),
            ),
            "Profiles": matrix_table(
                "variable",
                self._dataset.variables,
                [f"cluster {number}" for number in numbers],
                self.profiles.T,
                None,
            ),
            "Clusters": Table(
                ["cluster", "size", "share", *names],
                [numbers, self.sizes, self.sizes / self.sizes.sum(), *self.centers.T],
                {"share": PERCENT} | dict.fromkeys(names, DECIMALS),
            ),
            "Variance": model.variance_table(),
        }

    def _rows(self) -> Iterator[Batch]:
        """Ids, clusters and scores."""
        if len(next(iter(self._assigned))) == 3:
            for ids, places, scores in self._assigned:
                yield ids, self._numbers[places], scores
            return
        centers = self.centers[self._numbers[1:] - 1]
        for block in _scores(self._dataset, self.model, "scores"):
            scores = block.values
            labels = self._numbers[_places(scores, centers)]
            yield block.ids_or_positions(len(scores)), labels, scores


@analysis(fixed=(), rows_of="data")
def cluster(
    data: Any,
    n_clusters: Annotated[
        int | None,
        Option(
            "How many. Default: the number from 2 to 8 with the best silhouette.", alias="clusters"
        ),
    ] = None,
    n_components: ComponentCount = DEFAULT_SHARE,
    **options: Unpack[FitOptions],
) -> Clusters:
    """Group the rows by k-means on their scores, in three reads of the data.

    Without `n_clusters`, the number from 2 to 8 with the best silhouette is taken.
    """
    if n_clusters is not None and not (is_whole(n_clusters) and n_clusters >= 1):
        raise OptionError(f"n_clusters={n_clusters!r} is not allowed. Give a whole number from 1.")
    with needs_extra("sklearn", "Clustering"):
        import sklearn.cluster  # noqa: F401
    dataset = open_dataset(data, n_components, options)
    return clusters_of(dataset, dataset.fit(), n_clusters)


def clusters_of(dataset: Dataset, model: Model, n_clusters: int | None) -> Clusters:
    """`model` is a fit of `dataset`."""
    centers, silhouette, are_few = _centers(dataset, model, n_clusters)
    count, notes = len(centers), dataset.notes_on(model.column_variance, model.n_samples)
    if n_clusters is None:
        notes += (f"{count} clusters have the best silhouette among 2 to 8.",)

    assigned, totals = _assign(dataset, model, centers, keep_scores=are_few)
    sizes = totals.weights if dataset.source.weighted else totals.weights.astype(np.int64)
    order = np.lexsort((totals.first_rows, -sizes))
    numbers = np.zeros(count + 1, np.int32)
    numbers[order + 1] = np.arange(1, count + 1)
    with np.errstate(invalid="ignore"):
        profiles = totals.sums / totals.present
    return Clusters(
        sizes=sizes[order],
        centers=centers[order],
        profiles=profiles[order],
        silhouette=silhouette,
        model=model,
        _dataset=dataset,
        _assigned=assigned,
        _numbers=numbers,
        notes=notes,
        input_paths=dataset.input_paths,
    )


def _centers(
    dataset: Dataset, model: Model, n_clusters: int | None
) -> tuple[Floats, float | None, bool]:
    """The centres of as many rows as memory allows, their silhouette, and whether that is all."""
    rng = np.random.default_rng(dataset.options.random_state)
    room = dataset.budget // (_SAMPLE_COPIES * 8 * (model.n_components + 4))
    most = max(FEWEST_ROWS, min(_MOST_SAMPLE_ROWS, room))
    sample = draw_sample(_scores(dataset.without_ids(), model, "scores"), most, rng)
    points = Points(sample.values, sample.weights, dataset.source.weighted)
    return *find_centers(points, n_clusters, rng), sample.n_read <= most


def _scores(dataset: Dataset, model: Model, stage: str, then: Any = None) -> Iterator[Block]:
    return dataset.scores(stage, model.recipe, model.transformer.matrix(), then=then)


def _places(scores: Floats, centers: Floats) -> Array:
    """Of each row's nearest centre, from 1; 0 for a row without scores."""
    return np.where(np.isnan(scores[:, 0]), 0, nearest(scores, centers) + 1).astype(np.int32)


class _Totals(NamedTuple):
    """A row for each cluster."""

    weights: Floats
    sums: Floats
    present: Floats
    """The weight of the values that `sums` holds."""
    first_rows: Floats


def _assign(
    dataset: Dataset, model: Model, centers: Floats, keep_scores: bool
) -> tuple[Spool, _Totals]:
    """One pass: each row's centre, and the sums over each cluster."""
    count, assigned = len(centers), dataset.spool()
    shape = (count, model.n_features)
    totals = _Totals(np.zeros(count), np.zeros(shape), np.zeros(shape), np.full(count, np.inf))
    for block in _scores(dataset, model, "clusters", partial(_assign_block, centers, keep_scores)):
        part, places, *scores = block.values
        for total, addition in zip(totals[:-1], part, strict=False):
            total += addition
        np.minimum(totals.first_rows, block.start + part.first_rows, out=totals.first_rows)
        assigned.append(block.ids_or_positions(len(places)), places, *scores)
    return assigned, totals


def _assign_block(centers: Floats, keep_scores: bool, block: Block, scores: Floats) -> Any:
    from scipy.sparse import csc_array

    values, count, places = block.values, len(centers), _places(scores, centers)
    scored, members_of = places > 0, (places - 1).clip(0)
    weights = scored * (1.0 if block.weights is None else block.weights)
    rows = np.arange(len(scores) + 1)
    members = csc_array((weights, members_of, rows), shape=(count, len(scores)))
    sizes = np.bincount(members_of, weights, count).astype(np.float64)
    sums, present = to_dense(members @ values), sizes[:, None]
    if not np.isfinite(sums).all():
        absent = ~np.isfinite(entries_of(values))
        filled = with_entries(values, np.where(absent, 0, entries_of(values)))
        holes = with_entries(values, absent.astype(np.float64))
        sums, present = to_dense(members @ filled), present - to_dense(members @ holes)
    first_rows = np.full(count, np.inf)
    np.minimum.at(first_rows, members_of[scored], rows[:-1][scored].astype(np.float64))
    return _Totals(sizes, sums, present, first_rows), places, *[scores] * keep_scores
