"""Running work on a plan, and trying again on another route or device if that one fails."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from gpupca.backends import DeviceMemoryError, get_backend
from gpupca.backends.base import device_failure
from gpupca.engine.executors.cluster import Cluster
from gpupca.engine.passes.reader import PassCounter, Reader
from gpupca.engine.planning import Plan, Route
from gpupca.engine.solvers.goal import PrecisionLostError, StalledError
from gpupca.errors import AccuracyError, GpupcaError, MemoryBudgetError
from gpupca.options.fit import Options
from gpupca.options.progress import Progress, ProgressCallback
from gpupca.sources import Source

_Result = TypeVar("_Result")


def attempt(
    work: Callable[[Reader, Route], _Result],
    source: Source,
    plan: Plan,
    options: Options,
    counter: PassCounter,
    cluster: Cluster | None,
) -> tuple[_Result, Plan]:
    """The result of `work`, and the plan on which it succeeded."""
    if plan.device == "cpu":
        return _on_one_device(work, source, plan, counter, cluster)
    callback = counter.callback = counter.callback and _Watched(counter.callback)
    try:
        return _on_one_device(work, source, plan, counter, cluster)
    except Exception as failure:
        if callback is not None and callback.has_raised:
            raise
        if options.device != "auto":
            if isinstance(failure, GpupcaError):
                raise
            raise device_failure(plan.device, failure) from failure
        # A faulty GPU can cause any error, even one that blames the data. The CPU will tell.
        plan = plan.after_gpu_failure(failure, options.memory_bytes)
    return _on_one_device(work, source, plan, counter, cluster)


def _on_one_device(
    work: Callable[[Reader, Route], _Result],
    source: Source,
    plan: Plan,
    counter: PassCounter,
    cluster: Cluster | None,
) -> tuple[_Result, Plan]:
    backend = get_backend(plan.device)
    while True:
        route = plan.route
        reader = Reader(
            source, backend, route.precision, route.workers, route.limit_bytes, counter, 1, cluster
        )
        try:
            with backend.active(), np.errstate(all="ignore"):
                return work(reader, route), plan
        except (PrecisionLostError, StalledError) as setback:
            plan = _next_plan(plan, setback)
        except DeviceMemoryError as shortage:
            try:
                plan = plan.smaller()
            except MemoryBudgetError:
                raise shortage from None


def _next_plan(plan: Plan, setback: Exception) -> Plan:
    try:
        if isinstance(setback, PrecisionLostError):
            return plan.in_float64(str(setback))
        return plan.exact(str(setback))
    except MemoryBudgetError as error:
        raise AccuracyError(
            f"The {plan.solver} solver cannot reach tol={plan.problem.tol:g}: {setback}. Keep "
            f"fewer components, give a larger tol, or make room for a route that can. {error}"
        ) from None


class _Watched:
    """A user's callback may raise to stop a fit, which must not pass for a failure of the GPU."""

    def __init__(self, callback: ProgressCallback) -> None:
        self._callback = callback
        self.has_raised = False

    def __call__(self, event: Progress) -> None:
        self.has_raised = True
        self._callback(event)
        self.has_raised = False
