"""Centres of clusters by scikit-learn's k-means, and choosing their number."""

from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from gpupca.errors import InputError, OptionError
from gpupca.support.arrays import Array, Floats
from gpupca.support.threads import blas_limit

FEWEST_ROWS = 1000
"""The silhouette is taken on so many."""

_MINI_BATCH_ROWS = 50_000
# Drawing each batch takes scikit-learn a sweep over all the rows that it is given.
_MOST_BATCHED_ROWS = 100_000
_CHOICES = range(2, 9)
_CHOOSING_ROWS = 10_000
_STARTS, _CHOOSING_STARTS = 10, 3
_POLISHING_STEPS = 50


class Points(NamedTuple):
    scores: Floats
    weights: Floats
    weighted: bool

    def reduced(self, most: int, rng: np.random.Generator) -> "Points":
        """At most `most` rows, all of the same weight."""
        count, total = len(self.weights), self.weights.sum()
        if not self.weighted:
            rows = np.arange(count) if count <= most else rng.choice(count, most, replace=False)
        else:
            # Even steps along the weights repeat each row as often as its weight, if they can.
            steps = min(most, max(count, round(total)))
            rows = self.weights.cumsum().searchsorted((np.arange(steps) + 0.5) * total / steps)
        return Points(self.scores[rows], np.ones(len(rows)), False)


def find_centers(
    points: Points, count: int | None, rng: np.random.Generator
) -> tuple[Floats, float | None]:
    """The centres and their silhouette. Without a `count`, the best one from 2 to 8 is taken."""
    # The steps are so short that threads gain nothing, and on a busy machine they lose tenfold.
    with blas_limit.single_threaded(), threadpool_limits(1, "openmp"):
        judge = _Silhouette(points.reduced(FEWEST_ROWS, rng).scores)
        count = count or _best_count(points.reduced(_CHOOSING_ROWS, rng), judge, rng)
        centers = _k_means(points, count, rng)
        return centers, judge(centers)


def _count_distinct(scores: Floats) -> int:
    """Rows that differ by more than rounding."""
    mixed = scores @ np.random.default_rng(0).standard_normal(scores.shape[1])
    gaps = np.diff(np.sort(mixed))
    return 1 + int(np.count_nonzero(gaps > 1e-9 * mixed.std()))


def _k_means(sample: Points, count: int, rng: np.random.Generator, starts: int = _STARTS) -> Floats:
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


def _best_count(sample: Points, silhouette: "_Silhouette", rng: np.random.Generator) -> int:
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

        labels = nearest(self._scores, centers)
        if not 1 < len(np.unique(labels)) < len(labels):
            return None
        return float(silhouette_score(self._distances, labels, metric="precomputed"))


def nearest(scores: Floats, centers: Floats) -> Array:
    return (scores @ centers.T - np.vecdot(centers, centers) / 2).argmax(axis=1)
