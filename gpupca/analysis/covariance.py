"""The covariance of the variables: whole, in one read, or a few columns at a time."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from gpupca.analysis.dataset import Dataset, refuse_constant
from gpupca.api import fit_in_detail
from gpupca.engine.passes.missing import present_means
from gpupca.engine.passes.prepare import RowPreparation, choose_shift
from gpupca.engine.passes.product import Products
from gpupca.engine.passes.reader import Reader
from gpupca.engine.passes.scan import counted, scan
from gpupca.engine.solvers.columns import Covariance, read_columns
from gpupca.errors import MemoryBudgetError
from gpupca.model import Model
from gpupca.sources import Source
from gpupca.support.arrays import FLOAT64, Floats, Positions, to_host

WIDEST_MATRIX = 2000
"""With more columns, an analysis does without the whole covariance if it can."""

CovarianceRows: TypeAlias = Callable[[Positions], Floats]
"""Gives the covariances of some variables (rows) with all of them (columns)."""


class Summary(NamedTuple):
    n_samples: float
    mean: Floats
    variance: Floats
    """Exactly 0 for a constant column."""
    fill: Floats | None
    covariance: Covariance | None = None


class Decomposition(NamedTuple):
    model: Model
    """With the components that were asked for."""
    covariance: Covariance
    rest: Floats
    """The variances of the others. Unlike the model's, the smallest may be lost in rounding."""
    rest_error: float
    """The most that their sum is off."""


def decompose(dataset: Dataset) -> Decomposition | None:
    """A fit that keeps its covariance, or None if the covariance is not the way to the result."""
    options = dataset.options
    if dataset.source.n_columns > WIDEST_MATRIX or options.solver not in ("auto", "covariance"):
        return None
    try:
        model, solution = fit_in_detail(
            dataset.whole, replace(options, solver="covariance"), in_whole=True
        )
    except MemoryBudgetError:
        return None
    if solution.whole is None:
        refuse_constant()
    model = replace(model, input_paths=dataset.input_paths)
    covariance, shares, errors = solution.whole
    rest, total = slice(model.n_components, solution.columns.rank), model.total_variance
    return Decomposition(
        model, covariance, shares[rest].clip(0) * total, errors[rest].sum() * total
    )


def summarise(dataset: Dataset, source: Source, full: bool) -> Summary:
    """One read, and one before it for `missing="mean"`. Only a `full` one gives the covariance."""
    options = dataset.options

    def read(reader: Reader) -> Summary:
        fill = present_means(reader) if options.missing == "mean" else None
        columns = read_columns(reader, options, fill, full)
        if not len(columns.live):
            refuse_constant()
        weight = columns.moments.weight
        covariance = columns.covariance(options.tol) if full else None
        n_samples = int(weight) if float(weight).is_integer() else weight
        return Summary(n_samples, columns.mean, columns.variance, fill, covariance)

    return dataset.read(source, read, full)


def covariance_rows(dataset: Dataset, source: Source, summary: Summary) -> CovarianceRows:
    """For data too wide for the whole matrix. Each call is a read."""
    sparse, varies = source.stored is not None, summary.variance > 0
    shift = choose_shift(summary.mean, np.sqrt(summary.variance), FLOAT64, 8.0, sparse)
    preparation = RowPreparation(FLOAT64, dataset.options.missing == "drop", summary.fill, shift)
    reader = counted(scan(source, precision=FLOAT64, **dataset.means))
    offset = summary.mean - (0.0 if shift is None else shift)
    products = Products(reader, preparation, "rows", offset)

    def read(positions: Positions) -> Floats:
        picks = np.zeros((len(positions), source.n_columns))
        picks[np.arange(len(positions)), positions] = varies[positions]
        with reader.backend.active():
            rows: Floats = to_host(products.normal_product(reader.backend.upload(picks)))
        return rows * (varies / (summary.n_samples - 1))

    return read
