"""Fits that give more than the components which were asked for."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from gpupca.dataset.dataset import Dataset
from gpupca.engine.solvers.goal import Goal
from gpupca.errors import MemoryBudgetError
from gpupca.model import Model
from gpupca.summary import Summary
from gpupca.support.arrays import Floats

WIDEST_MATRIX = 2000
"""With more columns, an analysis does without the whole covariance if it can."""

# Up to these sizes, all the components cost little more than a few.
_WHOLE_SPECTRUM = 1000
_WHOLE_VALUES = 1 << 23
_ROUNDING = 1e-12


class Decomposition(NamedTuple):
    model: Model
    """With the components that were asked for."""
    summary: Summary
    rest: Floats
    """The variances of the others. Unlike the model's, the smallest may be lost in rounding."""
    rest_error: float
    """The most that their sum is off."""


def decompose(dataset: Dataset) -> Decomposition | None:
    """A fit that keeps its summary, or None if the covariance is not the way to the result."""
    suits = dataset.options.solver in ("auto", "covariance")
    if dataset.source.n_columns > WIDEST_MATRIX or not suits:
        return None
    try:
        model, solution = dataset.solve(whole=True, solver="covariance")
    except MemoryBudgetError:
        return None
    dataset.check_varies(model.column_variance)
    assert solution.whole is not None
    scatter, error, shares, errors = solution.whole
    summary = Summary.of_columns(solution.columns, scatter, error)
    rest, total = slice(model.n_components, solution.columns.rank), model.total_variance
    return Decomposition(model, summary, shares[rest].clip(0) * total, errors[rest].sum() * total)


def fit_widely(dataset: Dataset, always: bool = False) -> tuple[Model, Model]:
    """The model asked for, and one with all components where they are cheap, or `always`."""
    rows, width = dataset.source.n_rows, dataset.source.n_columns
    cheap = width <= _WHOLE_SPECTRUM or (rows <= _WHOLE_SPECTRUM and rows * width <= _WHOLE_VALUES)
    if always or (cheap and dataset.options.solver != "randomized"):
        with suppress(*(() if always else (MemoryBudgetError,))):
            wider = dataset.fit(n_components=None)
            return wider.truncated(kept_count(dataset, wider.explained_variance_ratio)), wider
    model = dataset.fit()
    return model, model


def kept_count(dataset: Dataset, shares: Floats) -> int:
    """How many components `n_components` means, from the shares of all of them."""
    options, count = dataset.options, dataset.check_count(len(shares))
    if options.share is not None:
        count = max(1, int(np.count_nonzero(shares > 0)))
    errors = np.full(len(shares), _ROUNDING)
    return Goal(count, options.share, options.tol).wanted(shares, errors) or count
