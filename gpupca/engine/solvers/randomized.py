"""The randomized solver: block Krylov iteration on the data itself."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from gpupca.engine.planning import Route
from gpupca.engine.solvers.audit import AuditedProducts
from gpupca.engine.solvers.certify import certified
from gpupca.engine.solvers.finish import orthonormal
from gpupca.engine.solvers.forecast import refuse_if_flat
from gpupca.engine.solvers.goal import Goal, PrecisionLostError, Spectrum, StalledError
from gpupca.engine.solvers.iteration import Iteration
from gpupca.engine.solvers.operators import Operator
from gpupca.support.arrays import FLOAT32, FLOAT64, to_host
from gpupca.support.threads import blas_limit


def solve_by_iteration(
    operator: Operator, goal: Goal, route: Route, seed: int | None, exhaustive: bool
) -> Spectrum:
    audit = None if operator.backend.is_trusted else AuditedProducts(operator)
    iteration = Iteration(
        audit or operator.times,
        operator.size,
        operator.backend,
        route.precision,
        np.random.default_rng(seed),
        route.patience,
        route.most_rows,
        route.step_rows,
        exhaustive,
    )
    room = operator.scale_rounding + (0.0 if audit is None else goal.tol / 4)
    leaves_room = replace(goal, tol=goal.tol - min(room, goal.tol / 2))
    with blas_limit.between_passes() if route.workers > 1 else nullcontext():
        refuse_if_flat(iteration, operator, goal, route)
        values, errors, vectors = iteration.run(leaves_room, route.width).spectrum
        spectrum = Spectrum(values, errors, orthonormal(to_host(vectors).astype(FLOAT64)))
    if audit is not None:
        spectrum = audit.checked(spectrum, goal.tol)
    result = certified(spectrum, operator, goal)
    if result is not None:
        return result
    fault = f"the smallest variances kept are lost in {route.precision}'s rounding"
    raise PrecisionLostError(fault) if route.precision == FLOAT32 else StalledError(fault)
