"""k-means on the scores, with each cluster described in the original units."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from gpupca.analysis.dataset import DEFAULT_SHARE, Dataset, open_dataset
from gpupca.analysis.rows import (
    Linear,
    gather,
    id_header,
    ids_or_positions,
    linear_map,
    mapped_blocks,
)
from gpupca.analysis.wording import (
    DECIMALS,
    PERCENT,
    matrix_table,
    model_summary,
    variables_of,
    variance_table,
)
from gpupca.backends import CPU
from gpupca.engine.passes.prepare import with_entries
from gpupca.engine.passes.projection import Projection
from gpupca.errors import InputError, OptionError
from gpupca.model import Model
from gpupca.options.fit import is_whole
from gpupca.outputs import Table
from gpupca.sources import Block, as_source
from gpupca.support.arrays import Array, Floats, is_sparse, to_dense
from gpupca.support.extras import needs_extra
from gpupca.support.threads import blas_limit

_MINI_BATCH_ROWS = 50_000
# Drawing each batch takes scikit-learn a sweep over all the rows that it is given.
_MOST_BATCHED_ROWS = 100_000
_MOST_SAMPLE_ROWS = 1 << 20
# k-means keeps a few copies of its input.
_SAMPLE_COPIES = 8
_CHOICES = range(2, 9)
_CHOOSING_ROWS = 10_000
_SILHOUETTE_ROWS = 1000
_STARTS, _CHOOSING_STARTS = 10, 3
_POLISHING_STEPS = 50


@dataclass(frozen=True, eq=False)
class Clusters:
    """Clusters are numbered from 1, the largest first."""

    labels: Array
    """Each row's cluster, or 0 if it has a missing value."""
    ids: Array
    id_name: str
    sizes: Array
    """Rows in each cluster, or the sum of their weights."""
    centers: Floats
    """A row of scores for each cluster."""
    profiles: Floats
    """A row for each cluster: the mean of each variable's values, in its own units."""
    silhouette: float | None
    """From -1 to 1, on up to 1,000 rows; None for one cluster. Below 0.25, they overlap."""
    model: Model
    notes: tuple[str, ...]
    _dataset: Dataset = field(repr=False)
    _held_scores: Floats | None = field(repr=False)

    @property
    def n_clusters(self) -> int:
        return len(self.centers)

    @cached_property
    def scores(self) -> Floats:
        """Of every row. If they were too many to keep, this reads the data again."""
        if self._held_scores is not None:
            return self._held_scores
        return np.asarray(gather(_score_blocks(self._dataset, self.model), 0).values)

    def row_tables(self) -> Iterator[Table]:
        """Scores and labels block by block, in flat memory."""
        if self._held_scores is not None:
            yield self._row_table(self._held_scores, 0)
            return
        for block in _score_blocks(self._dataset, self.model):
            yield self._row_table(block.values, block.start)

    def tables(self, rows: bool = True) -> dict[str, Table]:
        """Without `rows`, the table of scores and labels is left out."""
        model, names = self.model, self.model.component_names
        numbers = np.arange(1, self.n_clusters + 1)
        return ({"Scores": self._row_table(self.scores, 0)} if rows else {}) | {
            "Profiles": matrix_table(
                "variable",
                variables_of(model),
                [f"cluster {number}" for number in numbers],
                self.profiles.T,
                None,
            ),
            "Clusters": Table(
                ["cluster", "size", "share", *names],
                [numbers, self.sizes, self.sizes / self.sizes.sum(), *self.centers.T],
                {"share": PERCENT} | dict.fromkeys(names, DECIMALS),
            ),
            "Variance": variance_table(model.explained_variance, model.total_variance),
        }

    def to_dict(self) -> dict[str, Any]:
        return model_summary(self.model) | {
            "n_clusters": self.n_clusters,
            "sizes": self.sizes.tolist(),
            "centers": self.centers.tolist(),
            "profiles": self.profiles.tolist(),
            "silhouette": self.silhouette,
            "ids": self.ids.tolist(),
            "labels": self.labels.tolist(),
            "notes": list(self.notes),
        }

    def _row_table(self, scores: Floats, start: int) -> Table:
        rows, names = slice(start, start + len(scores)), self.model.component_names
        return Table(
            [self.id_name, *names, "cluster"],
            [self.ids[rows], *scores.T, self.labels[rows]],
            dict.fromkeys(names, DECIMALS),
            has_ids=True,
        )


def cluster(
    data: Any,
    n_clusters: int | None = None,
    n_components: float | None = DEFAULT_SHARE,
    *,
    model: Model | None = None,
    **options: Any,
) -> Clusters:
    """Group the rows by k-means on their scores, in three reads of the data.

    Without `n_clusters`, the number from 2 to 8 with the best silhouette is taken. A `model` that
    was fitted on the data saves the first read.
    """
    if n_clusters is not None and not (is_whole(n_clusters) and n_clusters >= 1):
        raise OptionError(f"n_clusters={n_clusters!r} is not allowed. Give a whole number from 1.")
    with needs_extra("sklearn", "Clustering"):
        import sklearn.cluster  # noqa: F401
    if model is None:
        dataset = open_dataset(data, n_components, options)
        model = dataset.fit()
    else:
        data = as_source(data)
        dataset = open_dataset(data, None, options | {"columns": _columns_for(model, data)})
    rng = np.random.default_rng(dataset.options.random_state)
    scores, weights, complete = _sample(dataset, model, rng)
    usable = ~np.isnan(scores[:, 0]) & (weights > 0)
    sample = _Sample(scores[usable], weights[usable], dataset.source.weighted)
    notes = dataset.notes_on(model)
    # The steps are so short that threads gain nothing, and on a busy machine they lose tenfold.
    with blas_limit.single_threaded(), threadpool_limits(1, "openmp"):
        judge = _Silhouette(sample.reduced(_SILHOUETTE_ROWS, rng).scores)
        if n_clusters is None:
            n_clusters = _best_count(sample.reduced(_CHOOSING_ROWS, rng), judge, rng)
            notes += (f"{n_clusters} clusters have the best silhouette among 2 to {_CHOICES[-1]}.",)
        centers = _k_means(sample, n_clusters, rng)
        silhouette = judge(centers)

    labels, ids, totals = _assign(dataset, model, centers)
    sizes = totals.weights if dataset.source.weighted else totals.weights.astype(np.int64)
    order = np.lexsort((totals.first_rows, -sizes))
    numbers = np.zeros(n_clusters + 1, np.int32)
    numbers[order + 1] = np.arange(1, n_clusters + 1)
    with np.errstate(invalid="ignore"):
        profiles = totals.sums / totals.present
    return Clusters(
        labels=numbers[labels],
        ids=ids_or_positions(ids, len(labels)),
        id_name=id_header(dataset.source),
        sizes=sizes[order],
        centers=centers[order],
        profiles=profiles[order],
        silhouette=silhouette,
        model=model,
        notes=notes,
        _dataset=dataset,
        _held_scores=scores if complete else None,
    )


def _columns_for(model: Model, source: Any) -> Any:
    model.features(source)
    if model.feature_names is not None and source.names is not None:
        return None if source.names == model.feature_names else model.feature_names
    return model.columns if source.n_columns == model.n_input_columns else None


def _scoring(model: Model) -> Linear:
    spread = np.sqrt(model.explained_variance) if model.whiten else np.ones(model.n_components)
    return linear_map(model, model.components / np.where(spread > 0, spread, np.inf)[:, None])


def _score_blocks(dataset: Dataset, model: Model) -> Iterator[Block]:
    return _scoring(model).blocks(dataset.source, "scores", **dataset.means)


class _Sample(NamedTuple):
    scores: Floats
    weights: Floats
    weighted: bool

    def reduced(self, most: int, rng: np.random.Generator) -> "_Sample":
        """At most `most` rows, all of the same weight."""
        count, total = len(self.weights), self.weights.sum()
        if not self.weighted:
            rows = np.arange(count) if count <= most else rng.choice(count, most, replace=False)
        else:
            # Even steps along the weights repeat each row as often as its weight, if they can.
            steps = min(most, max(count, round(total)))
            rows = self.weights.cumsum().searchsorted((np.arange(steps) + 0.5) * total / steps)
        return _Sample(self.scores[rows], np.ones(len(rows)), False)


def _sample(
    dataset: Dataset, model: Model, rng: np.random.Generator
) -> tuple[Floats, Floats, bool]:
    """The scores and weights of as many rows as memory allows, and whether that is all of them."""
    room = dataset.budget // (_SAMPLE_COPIES * 8 * (model.n_components + 2))
    most, chance, held = max(_SILHOUETTE_ROWS, min(_MOST_SAMPLE_ROWS, room)), 1.0, 0
    pieces: list[Floats] = []
    for scores, _, weights, _ in _score_blocks(dataset, model):
        weights = np.ones(len(scores)) if weights is None else weights
        lots = rng.random(len(scores))
        drawn = lots < chance
        pieces.append(np.column_stack([scores[drawn], weights[drawn], lots[drawn]]))
        held += len(pieces[-1])
        # The number of rows may be unknown, so the sample is thinned whenever it is full.
        while held > most:
            chance /= 2
            pieces = [piece[piece[:, -1] < chance] for piece in pieces]
            held = sum(map(len, pieces))
    joined = np.concatenate(pieces)
    return joined[:, :-2], joined[:, -2], chance == 1


def _count_distinct(scores: Floats) -> int:
    """Rows that differ by more than rounding."""
    mixed = scores @ np.random.default_rng(0).standard_normal(scores.shape[1])
    gaps = np.diff(np.sort(mixed))
    return 1 + int(np.count_nonzero(gaps > 1e-9 * mixed.std()))


def _k_means(
    sample: _Sample, count: int, rng: np.random.Generator, starts: int = _STARTS
) -> Floats:
    from sklearn.cluster import KMeans, MiniBatchKMeans

    if (distinct := _count_distinct(sample.scores)) < count:
        raise OptionError(
            f"n_clusters={count} is more than the {distinct:,} different rows that the scores "
            "have. Ask for fewer clusters."
        )
    settings = {"n_init": starts, "random_state": int(rng.integers(1 << 31))}
    if len(sample.scores) <= _MINI_BATCH_ROWS:
        method = KMeans(count, tol=1e-7, **settings)
    else:
        if len(sample.scores) > _MOST_BATCHED_ROWS:
            sample = sample.reduced(_MOST_BATCHED_ROWS, rng)
        # By default it would move the centre of a small cluster into a large one.
        rough = MiniBatchKMeans(
            count,
            batch_size=4096,
            init_size=max(_MINI_BATCH_ROWS, 3 * count),
            reassignment_ratio=0,
            compute_labels=False,
            **settings,
        ).fit(sample.scores, sample_weight=sample.weights)
        # Mini-batches stop a little short of the optimum.
        method = KMeans(count, init=rough.cluster_centers_, n_init=1, max_iter=_POLISHING_STEPS)
    return np.asarray(method.fit(sample.scores, sample_weight=sample.weights).cluster_centers_)


def _best_count(sample: _Sample, silhouette: "_Silhouette", rng: np.random.Generator) -> int:
    most = min(_count_distinct(sample.scores), _CHOICES[-1], len(sample.scores) - 1)
    if most < _CHOICES[0]:
        raise InputError("There are too few rows to choose a number of clusters. Give n_clusters=.")
    return max(
        range(_CHOICES[0], most + 1),
        key=lambda count: silhouette(_k_means(sample, count, rng, _CHOOSING_STARTS)) or -1.0,
    )


class _Silhouette:
    """Judges sets of centres on the same rows, whose distances are worked out once."""

    def __init__(self, scores: Floats) -> None:
        from sklearn.metrics import euclidean_distances

        self._scores, self._distances = scores, euclidean_distances(scores)

    def __call__(self, centers: Floats) -> float | None:
        from sklearn.metrics import silhouette_score

        labels = _nearest(self._scores, centers)
        if not 1 < len(np.unique(labels)) < len(labels):
            return None
        return float(silhouette_score(self._distances, labels, metric="precomputed"))


def _nearest(scores: Floats, centers: Floats) -> Array:
    return (scores @ centers.T - np.vecdot(centers, centers) / 2).argmax(axis=1)


class _Totals(NamedTuple):
    """A row for each cluster."""

    weights: Floats
    sums: Floats
    present: Floats
    """The weight of the values that `sums` holds."""
    first_rows: Floats


def _assign(dataset: Dataset, model: Model, centers: Floats) -> tuple[Array, Array, _Totals]:
    """One pass: each row's cluster from 1, its id, and the sums over each cluster."""
    source, count = dataset.source, len(centers)
    make = partial(_assigner, _scoring(model).projection(source), centers)
    shape = (count, source.n_columns)
    totals = _Totals(np.zeros(count), np.zeros(shape), np.zeros(shape), np.full(count, np.inf))
    pieces = []
    for block in mapped_blocks(source, "clusters", make, **dataset.means):
        labels, part = block.values
        for total, addition in zip(totals[:-1], part, strict=False):
            total += addition
        np.minimum(totals.first_rows, block.start + part.first_rows, out=totals.first_rows)
        pieces.append(block._replace(values=labels, weights=None))
    labels, _, ids = gather(pieces, 0)
    return labels, ids, totals


def _assigner(projection: Projection, centers: Floats) -> Callable[[Block], tuple[Array, _Totals]]:
    from scipy.sparse import csc_array

    project, count = projection.on(CPU), len(centers)

    def assign(block: Block) -> tuple[Array, _Totals]:
        values, scores = block.values, project(block.values)
        nearest, scored = _nearest(scores, centers), ~np.isnan(scores[:, 0])
        weights = scored * (1.0 if block.weights is None else block.weights)
        rows = np.arange(len(scores) + 1)
        members = csc_array((weights, nearest, rows), shape=(count, len(scores)))
        sizes = np.bincount(nearest, weights, count).astype(np.float64)
        sums, present = to_dense(members @ values), sizes[:, None]
        if not np.isfinite(sums).all():
            entries = values.data if is_sparse(values) else values
            absent = ~np.isfinite(entries)
            filled, holes = np.where(absent, 0, entries), absent.astype(np.float64)
            if is_sparse(values):
                filled, holes = with_entries(values, filled), with_entries(values, holes)
            sums, present = to_dense(members @ filled), present - to_dense(members @ holes)
        first_rows = np.full(count, np.inf)
        np.minimum.at(first_rows, nearest[scored], rows[:-1][scored].astype(np.float64))
        labels = np.where(scored, nearest + 1, 0).astype(np.int32)
        return labels, _Totals(sizes, sums, present, first_rows)

    return assign
