"""What a device offers: memory, threads and rough speeds.

Only ratios of these speeds decide anything, and a choice between close routes costs little.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

from gpupca.backends import CPU
from gpupca.engine.planning.problem import Problem
from gpupca.support.arrays import FLOAT32, DType
from gpupca.support.host_memory import free_host_memory
from gpupca.support.threads import blas_limit

# The rest is left for the user's own work and for what the estimates miss.
USABLE_SHARE = 0.8
# For small work, asking the system what is free would take a good part of the time.
SMALL_BUDGET = 256 << 20


@dataclass(frozen=True)
class Machine:
    device: str
    budget: int
    threads: int
    block_bytes: int
    densify_above: float
    float32_flops: float
    float64_flops: float
    sparse_flops: float
    bandwidth: float
    """Bytes a second through one sweep of an array."""
    eigh_seconds: float
    """For a full decomposition, per cube of the size."""
    bus: float = 8e9
    """Bytes a second between the host and a GPU."""
    step_seconds: float = 3e-4
    """The fixed cost of a pass."""
    scatter_speedup: float = 1.0
    """What tensor cores gain on a float32 covariance or Gram matrix."""
    spare_blocks: int = 0
    """Buffers as large as a dense block that the backend itself may hold."""
    spare_matrices: int = 0
    """The same for float64 matrices as large as the one being formed."""
    eigh_sizes: range = range(1 << 62)
    """The sizes that the device decomposes itself. The host takes the others."""
    host_eigh_seconds: float = 0.0

    def decomposition_seconds(self, size: int) -> float:
        rate = self.eigh_seconds if size in self.eigh_sizes else self.host_eigh_seconds
        return rate * size**2 * (size + 500)

    def flops(self, precision: DType) -> float:
        return self.float32_flops if precision == FLOAT32 else self.float64_flops


@lru_cache(maxsize=16)
def cpu_machine(threads: int, budget: int) -> Machine:
    return Machine(
        device="cpu",
        budget=budget,
        threads=threads,
        block_bytes=CPU.block_bytes,
        densify_above=CPU.densify_above,
        float32_flops=200e9 * threads,
        float64_flops=90e9 * threads,
        sparse_flops=16e9 * threads,
        bandwidth=min(18e9 * threads, 150e9),
        eigh_seconds=0.85e-10 / math.sqrt(min(threads, 16)),
    )


def this_cpu(memory: int | None, problem: Problem) -> Machine:
    if memory is None:
        memory = SMALL_BUDGET if problem.is_small else int(USABLE_SHARE * free_host_memory())
    return cpu_machine(1 if problem.is_trivial else blas_limit.threads(), memory)
