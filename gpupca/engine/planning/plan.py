"""Choosing among devices and routes, and saying why."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache

from gpupca.backends.discovery import (
    NO_CUPY,
    describe_failure,
    has_compiled_kernels,
    has_cupy,
    probe_gpu,
)
from gpupca.engine.executors.cluster import find_cluster
from gpupca.engine.planning.footprint import column_bytes
from gpupca.engine.planning.gpu import this_gpu
from gpupca.engine.planning.machine import SMALL_BUDGET, Machine, this_cpu
from gpupca.engine.planning.problem import Problem
from gpupca.engine.planning.routes import Route, routes
from gpupca.engine.planning.setup import is_narrow
from gpupca.errors import MemoryBudgetError, OptionError
from gpupca.options.fit import Options
from gpupca.sources import Source
from gpupca.support.arrays import FLOAT64, DType
from gpupca.support.host_memory import free_host_memory
from gpupca.support.sizes import format_size

_EXACT = ("covariance", "gram")
# Iteration's time is a guess about the spectrum, and it is the less exact, so it must clearly win.
_ITERATION_HANDICAP = 1.1
# The most that a fit may be slowed to spare it a second try in float64.
_FLOAT64_INSURANCE = 1.25
_FEWEST_STEPS = 10
# Loading CuPy and CUDA takes about this long, and so does a fit that is worth moving.
_GPU_START_SECONDS = 2.0
_GPU_WORTH_SECONDS = 0.02
# The first fit on a machine also compiles about 30 kernels.
_GPU_COMPILE_SECONDS = 5.0

_METHODS = {
    "covariance": "the {columns:,} x {columns:,} covariance matrix",
    "gram": "the {rows:,} x {rows:,} Gram matrix",
    "randomized": "block Krylov iteration",
}


@dataclass(frozen=True, repr=False)
class Plan:
    """How a fit will run. Print it for a summary."""

    problem: Problem
    machine: Machine
    route: Route
    solver_reason: str
    device_reason: str

    @property
    def solver(self) -> str:
        return self.route.solver

    @property
    def device(self) -> str:
        return self.machine.device

    @property
    def precision(self) -> str:
        return "float64" if self.route.precision == FLOAT64 else "float32"

    @property
    def passes(self) -> int:
        """Reads of the data. For the randomized solver, the usual number."""
        return self.route.passes

    @property
    def memory(self) -> int:
        """Peak bytes beyond the input, even if the data calls for a change of route."""
        plans = [self]
        with suppress(MemoryBudgetError):
            plans.append(self.in_float64(""))
        for iterating in [plan for plan in plans if plan.solver not in _EXACT]:
            with suppress(MemoryBudgetError):
                plans.append(iterating.exact(""))
        return max(plan.route.memory for plan in plans)

    @property
    def budget(self) -> int:
        return self.machine.budget

    @property
    def block_size(self) -> int:
        """Rows in a block, or columns where the solver reads columns."""
        return self.route.block_length

    @property
    def reason(self) -> str:
        return f"{self.solver_reason}; {self.device_reason}"

    def to_dict(self) -> dict[str, object]:
        """The plan as plain values, ready for JSON."""
        names = (
            "solver",
            "device",
            "precision",
            "passes",
            "memory",
            "budget",
            "block_size",
            "reason",
        )
        sizes = {"n_samples": self.problem.n_rows, "n_features": self.problem.n_columns}
        return sizes | {name: getattr(self, name) for name in names}

    def in_float64(self, cause: str) -> "Plan":
        solvers = (
            (self.solver,)
            if self.problem.solver != "auto" or self.solver in _EXACT
            else (*_EXACT, self.solver)
        )
        route = _fastest(self.problem, self.machine, FLOAT64, solvers)
        return replace(
            self,
            route=route,
            solver_reason=f"{self.solver_reason}; redone in float64 because {cause}",
        )

    def exact(self, cause: str) -> "Plan":
        route = _fastest(self.problem, self.machine, self.route.precision, _EXACT)
        reason = f"{self.solver_reason}; changed to {route.solver} because {cause}"
        return replace(self, route=route, solver_reason=reason)

    def smaller(self) -> "Plan":
        """A plan for half the memory, after the device has run out of it."""
        machine = replace(self.machine, budget=self.route.memory // 2)
        solvers = (*_EXACT, "randomized") if self.problem.solver == "auto" else (self.solver,)
        route = _fastest(self.problem, machine, self.route.precision, solvers)
        reason = f"{self.solver_reason}; redone in half the memory because {self.device} ran out"
        return replace(self, machine=machine, route=route, solver_reason=reason)

    def after_gpu_failure(self, failure: Exception, memory: int | None) -> "Plan":
        return _instead_of_gpu(self.problem, memory, failure)

    def __repr__(self) -> str:
        problem, route = self.problem, self.route
        kind = "dense" if problem.stored is None else f"sparse ({problem.stored:,} entries)"
        share = problem.share
        kept = (
            f"{problem.count:,} components"
            if share is None
            else f"{100 * share:g}% of the variance"
        )
        usual, most = format_size(route.memory), format_size(self.memory)
        memory = usual if usual == most else f"{usual} ({most} if the data forces another route)"
        return "\n".join(
            [
                f"PCA of {'about ' * (not problem.rows_known)}{problem.n_rows:,} x "
                f"{problem.n_columns:,} {problem.dtype}, {kind}, keeping {kept}",
                f"  solver  {self.solver} in {self.precision}: {self.solver_reason}",
                f"  device  {self.device}: {self.device_reason}",
                f"  blocks  {self.block_size:,} {route.axis} each, on {route.workers} worker(s)",
                f"  passes  {'about ' * (self.solver == 'randomized')}{self.passes}",
                f"  memory  {memory} of a budget of {format_size(self.budget)}",
            ]
        )


def make_plan(source: Source, options: Options) -> Plan:
    problem, memory = Problem.of(source, options), options.memory_bytes
    if options.device == "cpu":
        return plan_on(problem, this_cpu(memory, problem), "it was asked for")
    if options.device != "auto":
        by_data = options.device == "cuda" and source.device != "cpu"
        return plan_on(
            problem,
            this_gpu(source.device if by_data else options.device, memory),
            "it was asked for",
        )
    try:
        if source.device != "cpu":
            return plan_on(problem, this_gpu(source.device, memory), "the data is there")
    except Exception as failure:
        return _instead_of_gpu(problem, memory, failure)
    on_cpu = plan_on(problem, this_cpu(memory, problem), NO_CUPY)
    if not has_cupy():
        return on_cpu
    try:
        plan = _gpu_if_faster(on_cpu, memory)
        cluster = None if plan.device == "cpu" else find_cluster(options.client, source)
        if cluster is not None and not cluster.has_gpus():
            return replace(on_cpu, device_reason="not every worker of the cluster has a GPU")
    except Exception as failure:
        return _instead_of_gpu(problem, memory, failure)
    return plan


def check_width(n_columns: int, memory: int | None) -> None:
    """Refuse data whose columns are too many for any route, before anything lists them."""
    needed = column_bytes(n_columns)
    if needed > SMALL_BUDGET and needed > (budget := memory or free_host_memory()):
        raise MemoryBudgetError(
            f"The means and variances of {n_columns:,} columns need {format_size(needed)}, but the "
            f"budget is {format_size(budget)}. Raise memory=, or choose fewer with columns=."
        )


def _instead_of_gpu(problem: Problem, memory: int | None, failure: Exception) -> Plan:
    is_too_large = type(failure) is MemoryBudgetError
    reason = (
        "the work does not fit the GPU's memory"
        if is_too_large
        else f"the GPU failed ({describe_failure(failure)})"
    )
    return plan_on(problem, this_cpu(memory, problem), reason)


def _gpu_if_faster(on_cpu: Plan, memory: int | None) -> Plan:
    if not _repays_start(on_cpu.route.seconds - _GPU_WORTH_SECONDS):
        return replace(on_cpu, device_reason="the work is too small to gain from a GPU")
    gpu = probe_gpu(0)
    if isinstance(gpu, str):
        return replace(on_cpu, device_reason=gpu)
    on_gpu = plan_on(on_cpu.problem, this_gpu(gpu.name, memory), "it is faster than the CPU")
    if on_gpu.route.seconds < on_cpu.route.seconds:
        return on_gpu
    return replace(
        on_cpu, device_reason="copying the data to the GPU would cost more than it saves"
    )


def _repays_start(seconds: float) -> bool:
    if probe_gpu.cache_info().currsize:
        return seconds >= 0
    if seconds < _GPU_START_SECONDS:
        return False
    return seconds >= _GPU_START_SECONDS + _GPU_COMPILE_SECONDS or has_compiled_kernels()


@lru_cache(maxsize=64)
def plan_on(problem: Problem, machine: Machine, device_reason: str) -> Plan:
    """A pure function of sizes and speeds."""
    if problem.solver == "gram" and not problem.sliceable:
        raise OptionError(
            "solver='gram' reads blocks of columns, which this source cannot give. "
            "Use solver='auto', or load the data into an array."
        )
    solvers: tuple[str, ...] = (*_EXACT, "randomized")
    if problem.solver != "auto":
        solvers = (problem.solver,)
    elif problem.is_trivial and machine.budget >= 64 << 20:
        solvers = (
            "gram"
            if problem.sliceable and problem.n_columns > max(64, 2 * problem.n_rows)
            else "covariance",
        )
    route = _fastest(problem, machine, problem.precision, solvers)
    route = _in_safer_precision(route, problem, machine)
    method = _METHODS[route.solver].format(rows=problem.n_rows, columns=problem.n_columns)
    reason = (
        f"{method} is the fastest route that fits"
        if problem.solver == "auto"
        else "it was asked for"
    )
    return Plan(problem, machine, route, reason, device_reason)


def _in_safer_precision(route: Route, problem: Problem, machine: Machine) -> Route:
    """Small variances are often lost in float32, so start in float64 where it costs little more."""
    keeps_small = problem.share is None and 2 * problem.count > min(
        problem.n_rows, problem.n_columns
    )
    if route.precision == FLOAT64 or route.solver not in _EXACT:
        return route
    narrow = is_narrow(problem.n_columns if route.axis == "rows" else problem.n_rows, machine)
    if not (keeps_small or narrow):
        return route
    limit = math.inf if narrow else route.seconds * _FLOAT64_INSURANCE
    for wider in routes(problem, machine, FLOAT64, route.solver):
        if wider.seconds <= limit and wider.memory <= machine.budget:
            return wider
    return route


def _fastest(
    problem: Problem, machine: Machine, precision: DType, solvers: tuple[str, ...]
) -> Route:
    every = [route for solver in solvers for route in routes(problem, machine, precision, solver)]
    fitting = [route for route in every if route.memory <= machine.budget]
    if not fitting:
        least = min(every, key=lambda route: route.memory)
        if problem.part_bytes > machine.budget / 2:
            raise MemoryBudgetError(
                f"Reading one chunk of the data takes {format_size(problem.part_bytes)}, and the "
                f"whole fit {format_size(least.memory)}, but the budget on {machine.device} is "
                f"{format_size(machine.budget)}. Raise memory=, or use smaller chunks of rows."
            )
        other = ", use solver='auto'" if problem.solver == least.solver else ""
        raise MemoryBudgetError(
            f"The {least.solver} solver needs {format_size(least.memory)} for this "
            f"{problem.n_rows:,} x {problem.n_columns:,} data, but the budget on "
            f"{machine.device} is {format_size(machine.budget)}. Raise memory={other}, or keep "
            "fewer components or columns."
        )
    best = min(
        fitting,
        key=lambda route: route.seconds * (1 if route.solver in _EXACT else _ITERATION_HANDICAP),
    )
    exact_seconds = [route.flat_seconds for route in fitting if route.solver in _EXACT]
    if best.solver in _EXACT or not exact_seconds:
        return best
    patience = min(best.patience, int(min(exact_seconds) / best.step_seconds))
    if problem.share is not None:
        # Steps were priced for a few components. A basis near the whole size makes them dearer.
        short_side = min(problem.n_rows, problem.n_columns)
        patience = min(patience, max(_FEWEST_STEPS, short_side // (3 * best.width)))
    return replace(best, patience=patience)
