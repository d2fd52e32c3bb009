"""Regression on the first 1, 2, ... components, by two routes that give the same result.

From moments, one read serves all folds. Through fits, data of any width or conditioning is served.
In both, a fold's means, scales, fillings and components come from its training rows alone.
"""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpupca.analysis.covariance import WIDEST_MATRIX
from gpupca.analysis.dataset import Dataset, kept_count, refuse_constant
from gpupca.analysis.folds import FoldPass, Folds, Joint, column_of, complements, merged
from gpupca.analysis.rows import Linear, first_rows, gather, mapped_blocks
from gpupca.api import fit
from gpupca.engine.passes.missing import present_means, refuse_missing
from gpupca.engine.passes.moments import LEAST_WEIGHT, NotFiniteError
from gpupca.engine.passes.prepare import row_of_entries
from gpupca.engine.passes.reader import Reader
from gpupca.engine.passes.rounding import SAFE_SQUARES
from gpupca.engine.passes.scan import copied, counted, scan
from gpupca.engine.planning import check_count
from gpupca.engine.solvers.large_integers import LARGE, refuse
from gpupca.errors import InputError, MemoryBudgetError
from gpupca.model.transform import RunOptions
from gpupca.options.fit import LOOSEST_TOL, TIGHTEST_TOL, Options
from gpupca.sources import Block, Source
from gpupca.support.arrays import (
    FLOAT32,
    Array,
    DType,
    Floats,
    Positions,
    epsilon,
    is_sparse,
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
    fill: Floats | None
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


class _UnresolvedError(Exception):
    """The moments are too coarse for a component or an error that matters."""


def solve(dataset: Dataset, source: Source, target: int, n_folds: int) -> Solved:
    """`source` has the predictors with the target at `target`. With one fold, k is given."""
    options, width = dataset.options, source.n_columns
    narrow = width <= max(_NARROW, min(WIDEST_MATRIX, source.n_rows))
    if narrow and options.solver in ("auto", "covariance"):
        with suppress(MemoryBudgetError):
            needs_float64 = n_folds > 1 and _nearly_singular(source, target, options)
            for tol in (options.tol, TIGHTEST_TOL)[needs_float64:]:
                try:
                    return _from_moments(dataset, source, target, n_folds, tol)
                except _UnresolvedError as error:
                    if error.args != (FLOAT32,):
                        break
    return _from_fits(dataset, source, target, n_folds)


def _nearly_singular(source: Source, target: int, options: Options) -> bool:
    """Whether the first rows show that a read in float32 could not resolve every component."""
    if working_precision(source.dtype) != FLOAT32:
        return False
    rows = np.delete(first_rows(source), target, axis=1)
    rows = rows[np.isfinite(rows).all(axis=1)]
    if len(rows) <= rows.shape[1]:
        return False
    rows = (rows - rows.mean(axis=0))[:, np.ptp(rows, axis=0) > 0]
    rows /= np.linalg.norm(rows, axis=0)
    least = np.linalg.eigvalsh(rows.T @ rows).min(initial=1.0)
    return bool(least * options.tol < 2 * epsilon(FLOAT32))


def _read_folds(
    dataset: Dataset, target: int, n_folds: int, reader: Reader
) -> tuple[FoldPass, Folds, DType]:
    """There are no folds if their sums overflow."""
    missing = dataset.options.missing
    filling = missing == "mean"
    width = reader.source.n_columns * (1 + filling)
    matrices = 8 * width**2 * (n_folds * (len(reader.groups()) + 1) + 12)
    room = (dataset.budget - matrices) // reader.workers - reader.source.part_bytes
    limit = room // (4 * (1 + filling))
    if limit < 64 * 8 * width:
        raise MemoryBudgetError
    reader = replace(reader, limit_bytes=min(reader.limit_bytes, limit))
    read = FoldPass(n_folds, target, missing == "drop", present_means(reader) if filling else None)
    try:
        return read, read.run(reader), reader.precision
    except NotFiniteError:
        if missing == "error":
            refuse_missing(reader)
        return read, [], reader.precision


def _from_moments(
    dataset: Dataset, source: Source, target: int, n_folds: int, tol: float
) -> Solved:
    options = dataset.options
    read, folds, precision = dataset.read(
        source,
        partial(_read_folds, dataset, target, n_folds),
        tol=TIGHTEST_TOL if options.missing == "mean" else tol,
    )
    if not folds:
        raise _UnresolvedError(precision)
    whole = merged(folds)
    if whole is None or whole.weight < LEAST_WEIGHT:
        raise _UnresolvedError
    magnitude = whole.rounding.magnitude
    squares = magnitude[(magnitude > 0) | (whole.offset != 0)] / whole.weight
    low, high = SAFE_SQUARES[precision]
    in_range = ((low < squares) & (squares < high)).all()
    # A heavy row can leave the shift so far from the mean that centring cancels a variance.
    errors = whole.rounding.of_diagonal(whole.squares)
    if not (in_range and (errors <= options.tol / 2 * whole.squares).all()):
        raise _UnresolvedError(precision)

    # A fit tells a rare event from the rounding of a constant, and keeps large integers exact.
    mean = np.abs(whole.shift + whole.offset)
    faint = whole.squares <= whole.weight * np.square(
        epsilon(working_precision(source.dtype)) * mean
    )
    if (options.scale and (faint & (whole.squares > 0)).any()) or mean.max() >= LARGE:
        raise _UnresolvedError

    narrow = precision == FLOAT32
    path_of = partial(_path, options)
    fill = read.fill(whole)
    everything = read.joint(whole, fill)
    path, resolved = path_of(everything, fill)
    _check_varies(dataset, path.variance, path.target_variance)
    if n_folds == 1:
        spectrum = np.zeros(min(whole.rows, len(path.mean)))
        spectrum[: len(path.shares)] = path.shares
        count = kept_count(spectrum, options, len(path.mean))
        short = options.share is not None and path.shares.sum() < options.share - 1e-12
        if not resolved and (short or count > len(path.shares)):
            raise _UnresolvedError(precision)
        return Solved(path, count, None)

    # In float64, what is unresolved is mostly flat, as with dummy variables. A fit can tell.
    if not resolved and (narrow or _rank(dataset) > len(path.steps)):
        raise _UnresolvedError(precision)
    sums = []
    for held_out, training in zip(folds, complements(folds), strict=True):
        if held_out is not None:
            if training is None or training.weight < LEAST_WEIGHT:
                raise _too_few_rows()
            trained_fill = read.fill(training)
            trained, _ = path_of(read.joint(training, trained_fill), trained_fill)
            sums.append(_squared_errors(trained, read.joint(held_out, trained_fill)))
    errors = _pooled(sums, len(path.steps)) / whole.weight
    best = _residuals(path)[[errors.argmin()]]
    noise = float(everything.rounding.along(best, whole.weight * errors.min())[0]) / whole.weight
    if narrow and noise > _ERROR_ROUNDING * errors.min():
        raise _UnresolvedError(precision)
    return Solved(path, _best(errors, noise), errors)


def _rank(dataset: Dataset) -> int:
    return int(np.count_nonzero(dataset.fit(n_components=None, tol=LOOSEST_TOL).explained_variance))


def _path(options: Options, joint: Joint, fill: Floats | None) -> tuple[Path, bool]:
    """The path over the components that stand clear of rounding, and whether that is all."""
    degrees, squares = joint.weight - 1, joint.scatter.diagonal()
    varies = squares > joint.rounding.of_diagonal(squares)
    variance = squares * varies / degrees
    live = np.flatnonzero(varies[:-1])
    divisor = np.sqrt(squares[live]) if options.scale else np.ones(len(live))
    matrix = joint.scatter[np.ix_(live, live)] / divisor / divisor[:, None]
    values, vectors = np.linalg.eigh(matrix)
    rank = min(len(live), joint.rows - 1)
    values, vectors = values[::-1], vectors.T[::-1]
    errors = joint.rounding.scaled(live, 1 / divisor).along(vectors, values) + 2.0**-50 * values[:1]
    # Rounding may also have pushed a larger value down the list.
    ceilings = np.maximum.accumulate((values + errors)[::-1])[::-1]
    clear = (ceilings <= (1 + options.tol) * values)[:rank]
    count = int(np.logical_and.accumulate(clear).sum())
    values, directions = values[:count], vectors[:count] / divisor
    links = directions @ joint.scatter[live, -1]
    steps = np.zeros((count, len(squares) - 1))
    steps[:, live] = directions * (links / values)[:, None]
    path = Path(
        mean=joint.mean[:-1],
        variance=variance[:-1],
        fill=None if fill is None else joint.mean[:-1],
        steps=steps,
        shares=values / matrix.trace(),
        explained=np.square(links) / (values * (squares[-1] if varies[-1] else np.inf)),
        target_mean=float(joint.mean[-1]),
        target_variance=float(variance[-1]),
        n_samples=joint.weight,
    )
    return path, count == rank


def _residuals(path: Path) -> Floats:
    """With 0, 1, ... components, as combinations of the predictors and the target."""
    residuals = np.zeros((len(path.steps) + 1, len(path.mean) + 1))
    residuals[1:, :-1] = -path.steps.cumsum(axis=0)
    residuals[:, -1] = 1
    return residuals


def _squared_errors(path: Path, held_out: Joint) -> Floats:
    """Their sum with 0, 1, ... components."""
    residuals = _residuals(path)
    bias = residuals @ (held_out.mean - np.append(path.mean, path.target_mean))
    spread = np.vecdot(residuals @ held_out.scatter, residuals).clip(0)
    return np.asarray(spread + held_out.weight * np.square(bias))


def _pooled(sums: list[Floats], most: int) -> Floats:
    """A fold whose training rows have fewer components uses all that they have."""
    count = min(most, max(map(len, sums)) - 1) + 1
    return np.asarray(sum(each[np.minimum(np.arange(count), len(each) - 1)] for each in sums))


def _best(errors: Floats, noise: float) -> int:
    """The fewest components, from 1, whose error is as low as any."""
    if len(errors) < 2:
        raise _too_few_rows()
    return 1 + int(np.argmax(errors[1:] <= errors[1:].min() + noise))


def _check_varies(dataset: Dataset, variance: Floats, target_variance: float) -> None:
    if not variance.any():
        refuse_constant()
    if target_variance == 0:
        raise InputError(
            f"The target {dataset.target_name or 'array'!r} is constant, so there is nothing to "
            "predict. Choose another target."
        )


def _too_few_rows() -> InputError:
    return InputError(
        "There are too few rows to cross-validate. Give the number of components with "
        "n_components=."
    )


def _from_fits(dataset: Dataset, source: Source, target: int, n_folds: int) -> Solved:
    options = dataset.options
    reader = counted(scan(source, **dataset.means))
    describe = partial(_describer, target, options.missing == "mean")
    rows = gather(mapped_blocks(source, "target", describe, **_between_fits(dataset)), 2)
    (y, usable), weights = rows.values.T, rows.weights
    folds = np.arange(len(y)) % n_folds
    weights = np.ones(len(y)) if weights is None else weights
    if options.missing == "error" and weights[usable == 0].any():
        refuse_missing(reader)
    weights, y = weights * usable, np.where(usable, y, 0.0)
    if np.count_nonzero(weights) < 2:
        raise InputError(
            f"The data has {np.count_nonzero(weights)} usable row(s), but a regression needs at "
            "least 2. Give more rows, or leave out the emptiest columns."
        )
    with ExitStack() as cleanup:
        predictors = dataset.whole.select(dataset.positions)
        if predictors.costly:
            predictors = cleanup.enter_context(copied(scan(predictors, **dataset.means))).source

        def most(weights: Floats, columns: Source) -> int:
            return min(MOST_TRIED, columns.n_columns, int(np.count_nonzero(weights)) - 1)

        if n_folds == 1:
            check_count(options, int(np.count_nonzero(weights)), predictors.n_columns)
            trained = _Trained(dataset, predictors, y, weights, options.n_components)
            _check_varies(dataset, trained.variance, trained.target_variance)
            return Solved(trained.path(), trained.n_components, None)
        # The components of wide data are large, so only one set of them is held at a time.
        first = _Trained(dataset, predictors, y, weights, 1)
        _check_varies(dataset, first.variance, first.target_variance)
        live = predictors
        if not first.variance.all():
            live = predictors.select(np.flatnonzero(first.variance))
        sums = []
        for number in np.unique(folds[weights > 0]):
            held_out, training = weights * (folds == number), weights * (folds != number)
            if training.sum() <= 1 or most(training, live) < 1:
                raise _too_few_rows()
            count = most(training, live)
            sums.append(_Trained(dataset, live, y, training, count).squared_errors(held_out))
        path = _Trained(dataset, predictors, y, weights, most(weights, predictors)).path()
    errors = _pooled(sums, len(path.steps)) / weights.sum()
    return Solved(path, _best(errors, 1e-12 * errors.min() + 1e-24 * errors[0]), errors)


def _between_fits(dataset: Dataset, held: int = 0) -> RunOptions:
    """The options of a pass with short blocks, since the allocator keeps them after it ends."""
    means, part = dataset.means, dataset.whole.part_bytes
    if dataset.options.memory is not None:
        means["memory"] = part + max(1, (dataset.budget - held - part) // 4)
    return means


def _describer(target: int, filling: bool) -> "partial[Array]":
    return partial(_describe, target, filling)


def _describe(target: int, filling: bool, block: Block) -> Array:
    """Each row's target, and whether it has the values that it needs."""
    values = block.values
    y = column_of(values, target).astype(np.float64)
    usable = np.isfinite(y)
    if not filling and is_sparse(values):
        usable[row_of_entries(values, np.flatnonzero(~np.isfinite(values.data)))] = False
    elif not filling:
        usable = np.isfinite(values).all(axis=1)
    return np.column_stack([y, usable])


class _Trained:
    """A fit, and least squares on its scores, which iteration leaves slightly correlated."""

    def __init__(
        self, dataset: Dataset, predictors: Source, y: Floats, weights: Floats, count: float | None
    ) -> None:
        changes: dict[str, Any] = {"n_components": count, "weights": weights, "columns": None}
        model = fit(predictors, **vars(dataset.options) | changes)
        self.n_components, self.variance = model.n_components, model.column_variance
        self._n_samples, self._predictors = model.n_samples, predictors
        rank = int(np.count_nonzero(model.explained_variance))
        self._shares = model.explained_variance_ratio[:rank]
        # The model goes no further, so its largest array is put to use in place of a copy.
        model.components.flags.writeable = True
        directions = model.components[:rank]
        directions *= (self.variance > 0) / model.scale
        directions /= model.singular_values[:rank, None]
        self._scoring = Linear(model.mean, np.sqrt(self.variance), directions.T, model.fill, True)
        self._means = _between_fits(dataset, directions.nbytes)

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
        if sums @ sums > dataset.options.tol / 2 * weights.sum():
            sizes = np.abs(model.mean) / np.sqrt(np.where(self.variance > 0, self.variance, np.inf))
            refuse(predictors, model.mean, sizes)
        unmix = np.linalg.inv(np.linalg.cholesky(gram))
        self._slopes = unmix @ links
        self._steps = self._slopes[:, None] * unmix
        """What each component adds to the coefficients of the scores."""

    def path(self) -> Path:
        """This overwrites the directions, so it must come last."""
        steps = self._scoring.matrix.T
        for start in range(0, steps.shape[1], _STRIP_COLUMNS):
            strip = steps[:, start : start + _STRIP_COLUMNS]
            strip[:] = self._steps @ strip
        return Path(
            mean=self._scoring.mean,
            variance=self.variance,
            fill=self._scoring.fill,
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
            for scores, start, *_ in self._scoring.blocks(self._predictors, stage, **self._means):
                counted_rows = np.flatnonzero(weights[start : start + len(scores)])
                yield scores[counted_rows], start + counted_rows
