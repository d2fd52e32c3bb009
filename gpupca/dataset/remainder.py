"""A fit that also resolves the variance which it leaves out."""

from dataclasses import replace

import numpy as np

from gpupca.dataset.dataset import Dataset
from gpupca.engine.solvers import Solution
from gpupca.engine.solvers.operators import CovarianceOperator
from gpupca.model import Model
from gpupca.model.fitting import Fit
from gpupca.summary import RootSummary
from gpupca.support.arrays import FLOAT64, to_host

# A tighter tolerance than this can fail where a fit of all the components does not.
_TIGHTEST_TOL = 1e-10
# The share of the total that the rounding of float64 components can seem to leave out.
_LEFT_BY_ROUNDING = 1e-22
_PROBES = 8


def fit_with_remainder(dataset: Dataset) -> tuple[Model, RootSummary | None]:
    """The model, which may have more components than were asked for, and a summary if it has all.

    What is left is the total less the kept variances, so it takes over all their errors. Where the
    components hold nearly everything, that calls for a tighter fit, or for all of them.
    """
    wanted, passes, seconds = dataset.options.tol, 0, 0.0
    while True:
        model, solution = dataset.solve()
        passes, seconds = passes + model.diagnostics.passes, seconds + model.diagnostics.seconds
        left = 1 - solution.shares.sum()
        error = solution.errors.sum() + solution.columns.error
        is_whole = model.n_components >= solution.columns.rank or not solution.shares[-1]
        if not is_whole and left <= error and model.diagnostics.precision == "float64":
            is_whole, passes = _nothing_is_left(dataset, solution), passes + 1
        if is_whole or error <= wanted * (left - error):
            diagnostics = replace(model.diagnostics, passes=passes, seconds=seconds)
            fit = Fit(replace(model, diagnostics=diagnostics), solution)
            return fit.model, RootSummary.of(fit) if is_whole else None
        # If what is left is lost altogether, a fit in float64 will show its size.
        tol = min(wanted * left / 4 if left > 2 * error else _TIGHTEST_TOL, dataset.options.tol / 4)
        if tol >= _TIGHTEST_TOL:
            dataset = dataset.with_options(tol=tol)
        else:
            dataset = dataset.with_options(n_components=None, tol=wanted)


def _nothing_is_left(dataset: Dataset, solution: Solution) -> bool:
    """One pass: whether random directions apart from the components are all flat."""
    reader, columns = dataset.reader(precision=FLOAT64), solution.columns
    preparation = replace(columns.preparation, precision=FLOAT64)
    components = solution.components[:, columns.live]
    probes = np.random.default_rng(0).standard_normal((_PROBES, len(columns.live)))
    for _ in range(2):
        probes -= probes @ components.T @ components
    with reader.backend.active():
        operator = CovarianceOperator(reader, replace(columns, preparation=preparation), True)
        images = to_host(operator.times(reader.backend.upload(probes), plain=True))
    left = np.vecdot(probes, images).mean()
    return bool(left <= max(operator.zero_level(probes).mean(), _LEFT_BY_ROUNDING))
