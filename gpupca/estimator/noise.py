"""A fit that also resolves the variance which it leaves out, for `noise_variance_`."""

from dataclasses import replace
from typing import Any

from gpupca.api import fit_in_detail
from gpupca.model import Model
from gpupca.options import Options

# A tighter tolerance than this can fail where a fit of all the components does not.
_TIGHTEST_TOL = 1e-10


def fit_with_noise(data: Any, options: Options) -> Model:
    """The model may have more components than were asked for.

    What is left is the total less the kept variances, so it takes over all their errors. Where the
    components hold nearly everything, that calls for a tighter fit, or for all the components.
    """
    wanted = options.tol
    while True:
        model, solution = fit_in_detail(data, options)
        left = 1 - solution.shares.sum()
        error = solution.errors.sum() + solution.columns.error
        is_whole = model.n_components >= solution.columns.rank or not solution.shares[-1]
        if is_whole or error <= wanted * (left - error):
            return model
        # If what is left is lost altogether, a fit in float64 will show its size.
        tol = wanted * left / 4 if left > 2 * error else _TIGHTEST_TOL
        tol = min(tol, options.tol / 4)
        options = (
            replace(options, tol=tol)
            if tol >= _TIGHTEST_TOL
            else replace(options, n_components=None, tol=wanted)
        )
