"""How long a set-up takes. Only the ratios between set-ups matter."""

import math

from gpupca.engine.planning import krylov_sizes as krylov
from gpupca.engine.planning.machine import Machine
from gpupca.engine.planning.problem import Problem
from gpupca.engine.planning.setup import Setup
from gpupca.support.arrays import FLOAT32

# Bytes a second from a binary file, and values a second that one thread parses from text.
_FILE_RATE = 2e9
_PARSE_RATE = 5e7
# A general product runs this much faster than a symmetric one, flop for flop.
_PRODUCT_GAIN = 1.3
# A symmetric product of this many columns runs at half speed.
_HALF_SPEED_COLUMNS = 30
# The decompositions of a growing basis cost as much as this many of the last.
_RITZ_CHECKS = 2
# Measuring the rounding of a symmetric product takes as long as this many sweeps of its rows.
_CHECK_SWEEPS = 4
# The pass that finds the variances alone.
_VARIANCE_SWEEPS = 4


def total_seconds(setup: Setup) -> float:
    return _iterative_seconds(setup) if setup.width else _exact_seconds(setup, flat=False)


def flat_spectrum_seconds(setup: Setup) -> float:
    """Of an exact solver, when its own iteration on the formed matrix is slow too."""
    return _exact_seconds(setup, flat=True)


def step_seconds(setup: Setup) -> float:
    return _product_seconds(setup, setup.width) + _orthogonalising_seconds(setup)


def fetch_seconds(problem: Problem, machine: Machine) -> float:
    """To bring the data to the device once, from wherever it is."""
    size = problem.entries * problem.dtype.itemsize
    seconds = 0.0 if problem.data_device == machine.device else size / machine.bus
    if problem.costly:
        return seconds + problem.entries / (_PARSE_RATE * machine.threads)
    return seconds + (0.0 if problem.in_memory else size / (_FILE_RATE * machine.threads))


def _exact_seconds(setup: Setup, flat: bool) -> float:
    problem, machine, size = setup.problem, setup.machine, setup.size
    share = 1.0 if problem.density is None else (problem.density / machine.densify_above) ** 2
    products = setup.extent * size * (size + _HALF_SPEED_COLUMNS) * min(1.0, share)
    blocks = math.ceil(setup.extent / setup.blocking().dense_length(scatter=True))
    if share < 1:
        blocks = 4 * math.ceil(setup.extent / setup.blocking().length())
    sweep = 24 * size**2 / machine.bandwidth
    if setup.precision == FLOAT32 and size >= 256:
        products /= machine.scatter_speedup
    seconds = _read_seconds(setup, sweeps=2) + products / machine.flops(setup.precision)
    seconds += (blocks + 4) * sweep
    is_probed = machine.device != "cpu" or (setup.precision == FLOAT32 and not setup.is_narrow)
    if share >= 1 and is_probed:
        seconds += (
            _CHECK_SWEEPS * setup.extent * size * setup.precision.itemsize / machine.bandwidth
        )

    decomposition = machine.decomposition_seconds(size)
    if problem.share is None and krylov.matrix_patience(size, problem.count):
        steps = (4 if flat else 1.5) * krylov.cold_steps(problem.count, krylov.MATRIX_WIDTH)
        decomposition = min(decomposition, steps * (sweep + 3 * machine.step_seconds))
    return seconds + decomposition + _column_side_seconds(setup)


def _iterative_seconds(setup: Setup) -> float:
    seconds = setup.steps * step_seconds(setup) + _read_seconds(setup, sweeps=_VARIANCE_SWEEPS)
    if setup.sample_stride > 1:
        step = _product_seconds(setup, setup.width) / setup.sample_stride
        step += _orthogonalising_seconds(setup)
        seconds += step * krylov.forecast_steps(setup.problem.likely_count, setup.width)
    ritz = _RITZ_CHECKS * setup.machine.decomposition_seconds(setup.basis_rows)
    return seconds + ritz + _column_side_seconds(setup)


def _product_seconds(setup: Setup, width: int) -> float:
    """A pass that multiplies by the data and by its transpose."""
    problem, machine = setup.problem, setup.machine
    if problem.density is None:
        flops = _PRODUCT_GAIN * machine.flops(setup.precision)
    else:
        flops, width = machine.sparse_flops * 4 / setup.precision.itemsize, width + 4
    return _read_seconds(setup, sweeps=1.2) + 4 * problem.entries * width / flops


def _orthogonalising_seconds(setup: Setup) -> float:
    machine = setup.machine
    for_each = 4 * setup.basis_rows / machine.flops(setup.precision) + 400 / machine.bandwidth
    return setup.size * setup.width * for_each + 3 * machine.step_seconds


def _read_seconds(setup: Setup, sweeps: float = 1.0) -> float:
    """One read of the data, which goes over each block this many times."""
    problem, machine = setup.problem, setup.machine
    entry_bytes = max(problem.dtype.itemsize, setup.precision.itemsize)
    entry_bytes += 4 * (problem.density is not None)
    # Blocks that must be copied, cast, weighted or filled are swept again.
    prepared = problem.copies_blocks or problem.weighted or problem.missing != "error"
    sweeps *= 2 if prepared or problem.dtype != setup.precision else 1
    seconds = sweeps * problem.entries * entry_bytes / machine.bandwidth
    seconds += fetch_seconds(problem, machine)
    if problem.density is not None and setup.axis == "columns":
        # Cutting columns out of CSR scans every entry, once for each block.
        seconds *= 12 + problem.entries / 5e5
    return seconds


def _column_side_seconds(setup: Setup) -> float:
    """The pass that turns eigenvectors of the n x n side into components."""
    if setup.axis == "rows":
        return 0.0
    return _read_seconds(setup) + _product_seconds(setup, setup.problem.likely_count // 2)
