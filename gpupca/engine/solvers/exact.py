"""The exact solvers: form the covariance or the Gram matrix, and decompose it."""

import math

import numpy as np

from gpupca.backends import Backend
from gpupca.engine.passes.rounding import Rounding
from gpupca.engine.planning.krylov_sizes import MATRIX_WIDTH, matrix_patience
from gpupca.engine.solvers.certify import certified
from gpupca.engine.solvers.finish import orthonormal
from gpupca.engine.solvers.goal import Goal, PrecisionLostError, Spectrum, StalledError
from gpupca.engine.solvers.iteration import Iteration
from gpupca.engine.solvers.operators import Formed, Operator
from gpupca.engine.solvers.refinement import refine
from gpupca.options.fit import TIGHTEST_TOL
from gpupca.support.arrays import FLOAT32, FLOAT64, epsilon, to_host


def solve_exactly(operator: Operator, goal: Goal) -> Spectrum:
    formed = operator.form()
    return _certain(_leading(operator, formed, goal), operator, formed, goal)


def solve_wholly(operator: Operator, goal: Goal) -> tuple[Spectrum, Spectrum]:
    """The same, and every pair as far as the matrix resolves it."""
    formed = operator.form()
    whole = decompose(operator.backend, formed, operator.size)
    return _certain(whole, operator, formed, goal), whole


def _certain(spectrum: Spectrum, operator: Operator, formed: Formed, goal: Goal) -> Spectrum:
    result = certified(spectrum, operator, goal)
    if result is not None:
        return result
    if operator.reader.precision == FLOAT32:
        raise PrecisionLostError("the smallest variances kept are lost in float32's rounding")
    if len(spectrum.values) < operator.size:
        spectrum = decompose(operator.backend, formed, operator.size)
        if (result := certified(spectrum, operator, goal)) is not None:
            return result
    refined = refine(spectrum, operator, formed.rounding.magnitude, goal)
    return refined._replace(vectors=orthonormal(refined.vectors))


def _leading(operator: Operator, formed: Formed, goal: Goal) -> Spectrum:
    """The pairs that the goal wants: by iteration if they are few of many, else directly."""
    patience = matrix_patience(operator.size, goal.count if goal.share is None else 1)
    if patience and operator.size > operator.backend.direct_eigh_size:
        iteration = Iteration(
            lambda vectors: vectors @ formed.matrix,
            operator.size,
            operator.backend.plain,
            FLOAT64,
            np.random.default_rng(0),
            patience,
            most_rows=operator.size // 2,
            step_rows=round(3 * operator.size**0.55),
        )
        # Far below the matrix's own rounding, so that the result is as good as a direct one.
        tol = max(TIGHTEST_TOL / 4, epsilon(operator.reader.precision) / 500)
        try:
            found, next_ceiling = iteration.run(Goal(goal.count, goal.share, tol), MATRIX_WIDTH)
        except StalledError:
            pass
        else:
            found = found._replace(vectors=to_host(found.vectors))
            return _with_rounding(found, next_ceiling, formed.rounding)
    # One more pair shows the gap below those that are kept.
    return decompose(operator.backend, formed, min(goal.count + 1, operator.size))


def decompose(backend: Backend, formed: Formed, count: int) -> Spectrum:
    """This many pairs, and those that follow if they come for nothing."""
    values, vectors = backend.eigh(formed.matrix, count)
    vectors = np.ascontiguousarray(to_host(vectors))
    return _with_rounding(
        Spectrum(values, np.zeros(len(values)), vectors), values[-1], formed.rounding
    )


def _with_rounding(spectrum: Spectrum, next_ceiling: float, rounding: Rounding) -> Spectrum:
    """Add what rounding in the matrix and in its decomposition does to each value."""
    values, errors, vectors = spectrum
    size = vectors.shape[1]
    added = rounding.along(vectors, values)
    if len(values) < size:
        # Rounding may have pushed a larger value down among those that were not found.
        ceiling = min(next_ceiling, values[-1] + errors[-1])
        added = np.maximum(added, ceiling + rounding.beyond(vectors, ceiling) - values)
    decomposition = (2 + math.sqrt(size)) * epsilon(FLOAT64) * values[0]
    return Spectrum(values, errors + added + decomposition, vectors)
