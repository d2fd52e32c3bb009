"""Holding a spectrum to the promise: each value is within `tol`, or provably as good as zero."""

import numpy as np
from numpy.typing import NDArray

from gpupca.engine.solvers.goal import Goal, Spectrum
from gpupca.engine.solvers.operators import Operator

# No value above this share of the total can be as good as zero, which spares most fits the test.
_SURELY_ABOVE_ZERO = 1e-6


def certified(spectrum: Spectrum, operator: Operator, goal: Goal) -> Spectrum | None:
    """The pairs to report, with flat directions set to zero, or None if any is in doubt."""
    errors = spectrum.errors + operator.scale_rounding * np.abs(spectrum.values)
    count = goal.wanted(spectrum.values, errors) or len(errors)
    dropped = Spectrum(spectrum.values[count:], errors[count:], spectrum.vectors[count:])
    spectrum = Spectrum(spectrum.values, errors, spectrum.vectors).head(count)
    # A value that is left out may truly be larger than one that is kept.
    ceilings = dropped.values + dropped.errors
    if len(ceilings) and ceilings.max() > (spectrum.values + spectrum.errors).min():
        rival = ceilings[~is_zero(dropped, operator)].max(initial=0.0)
        spectrum = spectrum._replace(errors=np.maximum(spectrum.errors, rival - spectrum.values))
    zero = is_zero(spectrum, operator)
    if zero.any() and not (len(errors) == operator.size and is_zero(dropped, operator).all()):
        # A zero says that no later value counts either, whatever its direction.
        zero &= spectrum.values + spectrum.errors <= operator.least_zero_level
        zero = np.logical_and.accumulate(zero[::-1])[::-1]
    if not (zero | (spectrum.errors <= goal.tol * spectrum.values)).all():
        return None
    # A view would keep the vectors that are left out alive in the model.
    vectors = spectrum.vectors.copy() if len(ceilings) else spectrum.vectors
    return Spectrum(spectrum.values * ~zero, spectrum.errors * ~zero, vectors)


def certain_count(whole: Spectrum, tol: float) -> int:
    """How many of the leading values, out of all that there are, are within `tol`."""
    # Rounding may also have pushed a larger value down the list.
    ceilings = np.maximum.accumulate((whole.values + whole.errors)[::-1])[::-1]
    return int(np.logical_and.accumulate(ceilings <= (1 + tol) * whole.values).sum())


def is_zero(spectrum: Spectrum, operator: Operator) -> NDArray[np.bool_]:
    ceiling = np.maximum(spectrum.values, 0.0) + spectrum.errors
    zero: NDArray[np.bool_] = ceiling <= _SURELY_ABOVE_ZERO
    if zero.any():
        zero[zero] = ceiling[zero] <= operator.zero_level(spectrum.vectors[zero])
    # The level depends on the direction, but a zero above another value would break the order.
    return np.logical_and.accumulate(zero[::-1])[::-1]
