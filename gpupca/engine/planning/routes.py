"""Every way to solve a problem on a machine, with its time and memory."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from gpupca.engine.planning.duration import flat_spectrum_seconds, step_seconds, total_seconds
from gpupca.engine.planning.footprint import basis_row_bytes, peak_bytes
from gpupca.engine.planning.gpu import residence
from gpupca.engine.planning.machine import Machine
from gpupca.engine.planning.problem import Problem
from gpupca.engine.planning.setup import Setup
from gpupca.sources import Axis
from gpupca.support.arrays import DType

_LARGEST_BLOCK = 128 << 20
_SMALLEST_BLOCK = 16 << 10
# Below this much work for each, starting threads costs more than they save.
_SECONDS_PER_THREAD = 1.5e-3
# From this width, BLAS threads a dense product well itself.
_BLAS_THREADED_SIZE = 256
# A file's threads are Dask's, which takes a while to import.
_SECONDS_PER_DASK_THREAD = 0.03
_WIDTHS = (8, 16, 32, 64, 128)
_SAMPLE_STRIDES = (32, 16, 8)
_SAMPLE_LINES_PER_COMPONENT = 16
_MOST_STEPS = 400

_AXES: dict[str, tuple[Axis, ...]] = {
    "covariance": ("rows",),
    "gram": ("columns",),
    "randomized": ("rows", "columns"),
}


@dataclass(frozen=True)
class Route:
    solver: str
    axis: Axis
    """Whether blocks are rows (the d x d side) or columns (the n x n side)."""
    precision: DType
    workers: int
    limit_bytes: int
    block_length: int
    passes: int
    seconds: float
    memory: int
    flat_seconds: float = 0.0
    """What an exact solver takes on a flat spectrum."""
    resident: bool = False
    """Whether the data is uploaded to the GPU once, and kept there."""
    # The rest concerns the randomized solver; `Setup` and `Iteration` describe it.
    width: int = 0
    sample_stride: int = 1
    step_seconds: float = 0.0
    patience: int = _MOST_STEPS
    most_rows: int = 0
    step_rows: int = 0


def routes(problem: Problem, machine: Machine, precision: DType, solver: str) -> Iterator[Route]:
    """The variants of `solver` and, where they take several passes, the same after one upload."""
    yield from _variants(problem, machine, precision, solver)
    kept = residence(problem, machine)
    dense = problem.stored is None
    if kept is not None and (dense or solver == "randomized"):
        for route in _variants(kept.problem, kept.machine, precision, solver):
            if route.passes > 1:
                yield replace(
                    route,
                    resident=True,
                    passes=route.passes + dense,
                    seconds=route.seconds + kept.seconds,
                    flat_seconds=route.flat_seconds + kept.seconds,
                    memory=route.memory + kept.memory,
                )


def _variants(problem: Problem, machine: Machine, precision: DType, solver: str) -> Iterator[Route]:
    """For each variant of `solver`, the fastest set-up that fits the budget, else the smallest."""
    for axis in _AXES[solver]:
        if axis == "columns" and not problem.sliceable:
            continue
        is_there = problem.data_device == machine.device
        limit = max(_LARGEST_BLOCK, machine.block_bytes * is_there)
        exact = Setup(problem, machine, precision, axis, machine.threads, limit)
        variants = _iterations(exact) if solver == "randomized" else [exact]
        yield from (_priced(_fitted(setup)) for setup in variants)


def _iterations(setup: Setup) -> list[Setup]:
    problem, count = setup.problem, setup.problem.likely_count
    widths = {min(width, setup.size) for width in _WIDTHS if count / 24 <= width <= 16 + 2 * count}
    least_sample = max(256, _SAMPLE_LINES_PER_COMPONENT * count)
    strides = [stride for stride in _SAMPLE_STRIDES if setup.extent // stride >= least_sample]
    can_sample = problem.sliceable and not problem.costly and setup.size >= 4 * count + 256
    # With few lines to a sample, or sparse ones, a forecast is nearly all orthogonalisation.
    is_worth = problem.entries >= 2000 * setup.size
    stride = strides[0] if strides and can_sample and is_worth else 1
    return [
        replace(setup, width=width, sample_stride=stride)
        for width in sorted(widths) or _WIDTHS[-1:]
    ]


def _fitted(setup: Setup) -> Setup:
    """Drop workers that would not pay, then shrink blocks and workers until the set-up fits."""
    problem, machine = setup.problem, setup.machine
    if setup.workers > 1:
        seconds = total_seconds(setup) * setup.workers
        if problem.in_memory:
            useful = int(seconds / setup.passes / _least_thread_seconds(setup))
        else:
            useful = int(seconds / _SECONDS_PER_DASK_THREAD)
        # Each worker of an exact solver has its own matrix, which few lines do not repay.
        if not (setup.width or problem.costly) and setup.extent < 2 * setup.workers * setup.size:
            useful = 1
        setup = replace(setup, workers=max(1, min(setup.workers, useful)))
    while peak_bytes(setup) > machine.budget:
        if setup.limit_bytes > (machine.block_bytes if setup.workers > 1 else _SMALLEST_BLOCK):
            setup = replace(setup, limit_bytes=setup.limit_bytes // 2)
        elif setup.workers > 1:
            setup = replace(setup, workers=setup.workers // 2)
        else:
            break
    return setup


def _least_thread_seconds(setup: Setup) -> float:
    """BLAS's threads spin for a while after the caller's last product, and halve the speed of ours.

    So where they work well, they are left the brief passes: above all the symmetric products.
    """
    if setup.size < _BLAS_THREADED_SIZE or setup.problem.stored is not None:
        return _SECONDS_PER_THREAD
    return _SECONDS_PER_THREAD * (2 if setup.width else 25)


def _priced(setup: Setup) -> Route:
    route = Route(
        setup.solver,
        setup.axis,
        setup.precision,
        setup.workers,
        setup.limit_bytes,
        min(setup.blocking().length(scatter=not setup.width), setup.extent),
        setup.passes,
        total_seconds(setup),
        peak_bytes(setup),
    )
    if not setup.width:
        return replace(route, flat_seconds=flat_spectrum_seconds(setup))
    step, spare = step_seconds(setup), max(0, setup.machine.budget - route.memory)
    return replace(
        route,
        width=setup.width,
        sample_stride=setup.sample_stride,
        step_seconds=step,
        most_rows=setup.basis_rows + spare // basis_row_bytes(setup),
        step_rows=max(32, int((step / 8 / setup.machine.eigh_seconds) ** (1 / 3))),
    )
