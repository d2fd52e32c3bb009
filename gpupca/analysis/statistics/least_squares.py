"""Regression on the first 1, 2, ... components, by two routes that give the same result.

From summaries, one read serves all folds. Through fits, any width or conditioning is served.
In both, a fold's means, scales, fillings and components come from its training rows alone.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gpupca.dataset import WIDEST_MATRIX, Dataset, kept_count
from gpupca.errors import InputError
from gpupca.options.fit import LOOSEST_TOL, TIGHTEST_TOL, Options
from gpupca.sources import Block
from gpupca.summary import Folds, Summary, UnresolvedError
from gpupca.support.arrays import (
    FLOAT32,
    Array,
    Floats,
    Positions,
    column_of,
    epsilon,
    is_sparse,
    row_of_entries,
    working_precision,
)

MOST_TRIED = 100
"""The most components that cross-validation tries when it goes through fits."""

_NARROW = 256
_STRIP_COLUMNS = 4096
# Rounding may make up this share of a sum of squared errors.
_ERROR_ROUNDING = 1e-2


class Path(NamedTuple):
    """The models with 1, 2, ... components that one set of rows gives."""

    mean: Floats
    variance: Floats
    steps: Floats
    """What each component adds to the coefficients, in the original units: a row for each."""
    shares: Floats
    """Of the predictors' total variance, for each component."""
    explained: Floats
    """Of the target's variance, for each component."""
    target_mean: float
    target_variance: float
    n_samples: float


class Solved(NamedTuple):
    path: Path
    n_components: int
    errors: Floats | None
    """Mean squared errors on held-out rows with 0, 1, ... components."""


def solve(dataset: Dataset, joint: Dataset, target: int, name: str, n_folds: int) -> Solved:
    """`joint` has the predictors with the target at `target`. With one fold, k is given."""
    options, width, solved = dataset.options, joint.features.count, None
    narrow = width <= max(_NARROW, min(WIDEST_MATRIX, joint.source.n_rows))
    if narrow and options.solver in ("auto", "covariance"):
        in_float64 = options.missing == "mean" or (n_folds > 1 and _nearly_singular(joint, target))
        work = partial(_from_summaries, dataset, name, n_folds)
        tol = TIGHTEST_TOL if in_float64 else options.tol
        solved = joint.cross_validate(n_folds, target, work, tol)
    return solved or _from_fits(dataset, joint, target, name, n_folds)


def _nearly_singular(joint: Dataset, target: int) -> bool:
    """Whether the first rows show that a read in float32 could not resolve every component."""
    if working_precision(joint.source.dtype) != FLOAT32:
        return False
    rows = np.delete(joint.first_rows(), target, axis=1)
    rows = rows[np.isfinite(rows).all(axis=1)]
    if len(rows) <= rows.shape[1]:
        return False
    rows = (rows - rows.mean(axis=0))[:, np.ptp(rows, axis=0) > 0]
    rows /= np.linalg.norm(rows, axis=0)
    least = np.linalg.eigvalsh(rows.T @ rows).min(initial=1.0)
    return bool(least * joint.options.tol < 2 * epsilon(FLOAT32))


def _from_summaries(dataset: Dataset, name: str, n_folds: int, folds: Folds) -> Solved:
    options, whole = dataset.options, folds.whole
    path, resolved = _path(options, whole)
    _check_varies(name, path.variance, path.target_variance)
    if n_folds == 1:
        spectrum = np.zeros(min(whole.rows, len(path.mean)))
        spectrum[: len(path.shares)] = path.shares
        count = kept_count(dataset, spectrum)
        short = options.share is not None and path.shares.sum() < options.share - 1e-12
        if not resolved and (short or count > len(path.shares)):
            raise UnresolvedError
        return Solved(path, count, None)

    # In float64, what is unresolved is mostly flat, as with dummy variables. A fit can tell.
    if not resolved and (folds.in_float32 or _rank(dataset) > len(path.steps)):
        raise UnresolvedError
    sums = []
    for training, held_out in folds.splits():
        if training is None:
            raise _too_few_rows()
        trained, _ = _path(options, training)
        sums.append(held_out.squares_along(_residuals(trained), training.mean))
    sums_of_all = _pooled(sums, len(path.steps))
    least = float(sums_of_all.min())
    noise = whole.rounding_along(_residuals(path)[sums_of_all.argmin()], least)
    if folds.in_float32 and noise > _ERROR_ROUNDING * least:
        raise UnresolvedError
    return Solved(path, _best(sums_of_all, noise), sums_of_all / whole.n_samples)


def _rank(dataset: Dataset) -> int:
    return int(np.count_nonzero(dataset.fit(n_components=None, tol=LOOSEST_TOL).explained_variance))


def _path(options: Options, joint: Summary) -> tuple[Path, bool]:
    """The path over the components that stand clear of rounding, and whether that is all."""
    variance, live = joint.variance, np.flatnonzero(joint.variance[:-1])
    squares, shares, directions, is_all = joint.eigenpairs(live, options.scale, options.tol)
    links = directions @ joint.scatter[live, -1]
    steps = np.zeros((len(squares), len(variance) - 1))
    steps[:, live] = directions * (links / squares)[:, None]
    path = Path(
        mean=joint.mean[:-1],
        variance=variance[:-1],
        steps=steps,
        shares=shares,
        explained=np.square(links)
        / (squares * (joint.scatter[-1, -1] if variance[-1] else np.inf)),
        target_mean=float(joint.mean[-1]),
        target_variance=float(variance[-1]),
        n_samples=joint.n_samples,
    )
    return path, is_all


def _residuals(path: Path) -> Floats:
    """With 0, 1, ... components, as combinations of the predictors and the target."""
    residuals = np.zeros((len(path.steps) + 1, len(path.mean) + 1))
    residuals[1:, :-1] = -path.steps.cumsum(axis=0)
    residuals[:, -1] = 1
    return residuals


def _pooled(sums: list[Floats], most: int) -> Floats:
    """A fold whose training rows have fewer components uses all that they have."""
    count = min(most, max(map(len, sums)) - 1) + 1
    return np.asarray(sum(each[np.minimum(np.arange(count), len(each) - 1)] for each in sums))


def _best(errors: Floats, noise: float) -> int:
    """The fewest components, from 1, whose error is as low as any."""
    if len(errors) < 2:
        raise _too_few_rows()
    return 1 + int(np.argmax(errors[1:] <= errors[1:].min() + noise))


def _check_varies(name: str, variance: Floats, target_variance: float) -> None:
    Dataset.check_varies(variance)
    if target_variance == 0:
        raise InputError(
            f"The target {name!r} is constant, so there is nothing to "
            "predict. Choose another target."
        )


def _too_few_rows() -> InputError:
    return InputError(
        "There are too few rows to cross-validate. Give the number of components with "
        "n_components=."
    )


def _from_fits(dataset: Dataset, joint: Dataset, target: int, name: str, n_folds: int) -> Solved:
    options = dataset.options
    describe = partial(_describe, target, options.missing == "mean")
    described = [
        block.values for block in _between_fits(joint.without_ids()).map("target", describe)
    ]
    y, usable, weights = np.concatenate([np.empty((0, 3)), *described]).T
    folds = np.arange(len(y)) % n_folds
    if options.missing == "error" and weights[usable == 0].any():
        joint.refuse_missing()
    weights, y = weights * usable, np.where(usable, y, 0.0)
    if np.count_nonzero(weights) < 2:
        raise InputError(
            f"The data has {np.count_nonzero(weights)} usable row(s), but a regression needs at "
            "least 2. Give more rows, or leave out the emptiest columns."
        )
    with dataset.rereadable() as predictors:

        def most(weights: Floats, columns: Dataset) -> int:
            return min(MOST_TRIED, columns.features.count, int(np.count_nonzero(weights)) - 1)

        if n_folds == 1:
            dataset.check_count(int(np.count_nonzero(weights)))
            trained = _Trained(predictors, y, weights, options.n_components)
            _check_varies(name, trained.variance, trained.target_variance)
            return Solved(trained.path(), trained.n_components, None)
        # The components of wide data are large, so only one set of them is held at a time.
        first = _Trained(predictors, y, weights, 1)
        _check_varies(name, first.variance, first.target_variance)
        live = predictors.select(np.flatnonzero(first.variance))
        sums = []
        for number in np.unique(folds[weights > 0]):
            held_out, training = weights * (folds == number), weights * (folds != number)
            if training.sum() <= 1 or most(training, live) < 1:
                raise _too_few_rows()
            count = most(training, live)
            sums.append(_Trained(live, y, training, count).squared_errors(held_out))
        path = _Trained(predictors, y, weights, most(weights, predictors)).path()
    errors = _pooled(sums, len(path.steps)) / weights.sum()
    return Solved(path, _best(errors, 1e-12 * errors.min() + 1e-24 * errors[0]), errors)


def _between_fits(dataset: Dataset, held: int = 0) -> Dataset:
    """For a pass with short blocks, since the allocator keeps them after it ends."""
    if dataset.options.memory is None:
        return dataset
    part = dataset.whole.part_bytes
    return dataset.with_options(memory=part + max(1, (dataset.budget - held - part) // 4))


def _describe(target: int, filling: bool, block: Block) -> Array:
    """Each row's target, whether it has the values that it needs, and its weight."""
    values = block.values
    y = column_of(values, target)
    usable = np.isfinite(y)
    if not filling and is_sparse(values):
        usable[row_of_entries(values, np.flatnonzero(~np.isfinite(values.data)))] = False
    elif not filling:
        usable = np.isfinite(values).all(axis=1)
    return np.column_stack([y, usable, np.ones(len(y)) if block.weights is None else block.weights])


class _Trained:
    """A fit, and least squares on its scores, which iteration leaves slightly correlated."""

    def __init__(
        self, predictors: Dataset, y: Floats, weights: Floats, count: float | None
    ) -> None:
        model = predictors.with_weights(weights).solve(n_components=count).model
        self.n_components, self.variance = model.n_components, model.column_variance
        self._n_samples = model.n_samples
        rank = int(np.count_nonzero(model.explained_variance))
        self._shares = model.explained_variance_ratio[:rank]
        # The model goes no further, so its largest array is put to use in place of a copy.
        model.components.flags.writeable = True
        directions = model.components[:rank]
        directions *= (self.variance > 0) / model.scale
        directions /= model.singular_values[:rank, None]
        # Rows that are not in use may lack values.
        self._recipe, self._directions = replace(model.recipe, missing="drop"), directions
        self._predictors = _between_fits(predictors.without_ids(), directions.nbytes)

        first = y[weights > 0][0]
        self._target_mean = float(first + np.average(y - first, weights=weights))
        self._centred = y - self._target_mean
        self._squares = float(weights @ np.square(self._centred))
        self.target_variance = self._squares / (weights.sum() - 1)
        gram, (links, sums) = np.zeros((rank, rank)), np.zeros((2, rank))
        for scores, rows in self._scores(weights, "scores"):
            gram += (scores.T * weights[rows]) @ scores
            links += (weights[rows] * self._centred[rows]) @ scores
            sums += weights[rows] @ scores
        # The scores are off centre by the rounding of the stored means.
        if sums @ sums > predictors.options.tol / 2 * weights.sum():
            predictors.refuse_large_means(model.recipe)
        unmix = np.linalg.inv(np.linalg.cholesky(gram))
        self._slopes = unmix @ links
        self._steps = self._slopes[:, None] * unmix
        """What each component adds to the coefficients of the scores."""

    def path(self) -> Path:
        """This overwrites the directions, so it must come last."""
        steps = self._directions
        for start in range(0, steps.shape[1], _STRIP_COLUMNS):
            strip = steps[:, start : start + _STRIP_COLUMNS]
            strip[:] = self._steps @ strip
        return Path(
            mean=self._recipe.mean,
            variance=self.variance,
            steps=steps,
            shares=self._shares,
            explained=np.square(self._slopes) / (self._squares or np.inf),
            target_mean=self._target_mean,
            target_variance=self.target_variance,
            n_samples=self._n_samples,
        )

    def squared_errors(self, weights: Floats) -> Floats:
        """Their weighted sum with 0, 1, ... components."""
        sums, coefficients = np.zeros(len(self._steps)), self._steps.cumsum(axis=0)
        for scores, rows in self._scores(weights, "validation"):
            sums += weights[rows] @ np.square(scores @ coefficients.T - self._centred[rows, None])
        return np.append(weights @ np.square(self._centred), sums)

    def _scores(self, weights: Floats, stage: str) -> Iterator[tuple[Floats, Positions]]:
        """Of the rows that have a weight, with their positions."""
        if len(self._shares):
            for scores, start, *_ in self._predictors.scores(
                stage, self._recipe, self._directions.T
            ):
                counted_rows = np.flatnonzero(weights[start : start + len(scores)])
                yield scores[counted_rows], start + counted_rows
