"""What a GPU offers, worked out from its own description. None of these speeds was measured."""

from dataclasses import replace
from typing import NamedTuple

from gpupca.backends.base import device_dtype, device_failure
from gpupca.backends.discovery import get_gpu
from gpupca.engine.planning.duration import fetch_seconds
from gpupca.engine.planning.machine import USABLE_SHARE, Machine, cpu_machine
from gpupca.engine.planning.problem import Problem
from gpupca.errors import GpupcaError
from gpupca.support.threads import blas_limit


class _Family(NamedTuple):
    lanes: int
    """float32 multiply-adds a cycle on one multiprocessor."""
    float64_share: float
    """The speed of a float64 matrix product, relative to float32."""
    bus: float
    """Bytes a second from ordinary host memory."""


# By compute capability: P100, V100, T4, A100, H100 and H200, B200.
_FAMILIES = {
    60: _Family(64, 1 / 2, 8e9),
    70: _Family(64, 1 / 2, 8e9),
    75: _Family(64, 1 / 32, 8e9),
    80: _Family(64, 1, 16e9),
    90: _Family(128, 1, 25e9),
    100: _Family(128, 1 / 2, 25e9),
}
_GRAPHICS_CARD = _Family(128, 1 / 64, 12e9)
# Of the peak rates, for products and for sweeps through memory.
_EFFICIENCY = 0.7


def this_gpu(device: str, memory: int | None) -> Machine:
    """Raises DeviceError if the GPU does not work."""
    backend = get_gpu(device)
    try:
        with backend.active():
            free = int(USABLE_SHARE * backend.free_memory())
    except GpupcaError:
        raise
    except Exception as error:
        raise device_failure(backend.name, error) from error
    card = backend.card
    family = _FAMILIES.get(card.capability, _GRAPHICS_CARD)
    flops = _EFFICIENCY * 2 * family.lanes * card.multiprocessors * card.clock
    bandwidth = _EFFICIENCY * card.bandwidth
    return Machine(
        device=backend.name,
        budget=min(free, memory or free),
        threads=1,
        block_bytes=backend.block_bytes,
        densify_above=backend.densify_above,
        float32_flops=flops,
        float64_flops=flops * family.float64_share,
        sparse_flops=bandwidth / 2,
        bandwidth=bandwidth,
        # Reduction to tridiagonal form is bound by memory, and the rest by float64 products.
        eigh_seconds=4 / bandwidth + 6 / (flops * family.float64_share),
        bus=family.bus,
        step_seconds=1.5e-3,
        scatter_speedup=2.0 if card.has_fast_tensor_cores else 1.0,
        # Three in transit, a shifted copy, its float16 halves, the products of its chains, and the
        # squares that check it.
        spare_blocks=7,
        spare_matrices=4,
        eigh_sizes=backend.eigh_sizes,
        host_eigh_seconds=cpu_machine(blas_limit.threads(), 0).eigh_seconds,
    )


class Residence(NamedTuple):
    """The same problem once its data has been uploaded, and what that costs."""

    problem: Problem
    machine: Machine
    memory: int
    seconds: float


def residence(problem: Problem, machine: Machine) -> Residence | None:
    """None where the data cannot be uploaded once and kept."""
    if machine.device in ("cpu", problem.data_device) or problem.clustered:
        return None
    if problem.stored is None and problem.rows_known:
        size = problem.entries * device_dtype(problem.dtype).itemsize
    elif problem.stored is not None and problem.in_memory:
        # Prepared entries are kept, and they may be in float64.
        size = 12 * problem.stored + 12 * problem.n_rows
    else:
        return None
    if size >= machine.budget:
        return None
    # Sparse blocks are kept as they were first cut, which rules out samples and columns.
    sliceable = problem.stored is None
    uploaded = replace(
        problem, data_device=machine.device, sliceable=sliceable, in_memory=True, costly=False
    )
    left = replace(machine, budget=machine.budget - size)
    return Residence(uploaded, left, size, fetch_seconds(problem, machine))
