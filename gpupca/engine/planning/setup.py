"""One way to run a problem on a machine, before it is priced."""

import math
from dataclasses import dataclass

from gpupca.engine.passes.blocking import Blocking
from gpupca.engine.planning import krylov_sizes as krylov
from gpupca.engine.planning.machine import Machine
from gpupca.engine.planning.problem import Problem
from gpupca.sources import Axis
from gpupca.support.arrays import DType

_NARROW_SIZE = 64


def is_narrow(size: int, machine: Machine) -> bool:
    """Whether a product this wide costs no more in float64 than with its rounding measured."""
    return machine.device == "cpu" and size <= _NARROW_SIZE


@dataclass(frozen=True)
class Setup:
    """The data as `extent` lines of `size` values: rows, or columns taken as rows."""

    problem: Problem
    machine: Machine
    precision: DType
    axis: Axis
    workers: int
    limit_bytes: int
    width: int = 0
    """Vectors in a Krylov block; 0 for an exact solver."""
    sample_stride: int = 1
    """Above 1, a first look at the spectrum is taken on this fraction of the lines."""

    @property
    def extent(self) -> int:
        return self.problem.n_rows if self.axis == "rows" else self.problem.n_columns

    @property
    def size(self) -> int:
        return self.problem.n_columns if self.axis == "rows" else self.problem.n_rows

    @property
    def is_narrow(self) -> bool:
        return is_narrow(self.size, self.machine)

    @property
    def solver(self) -> str:
        return "randomized" if self.width else "covariance" if self.axis == "rows" else "gram"

    @property
    def steps(self) -> float:
        """Krylov steps on all the data, for a usual spectrum."""
        problem = self.problem
        steps = krylov.cold_steps(problem.likely_count, self.width)
        steps *= max(1.0, math.sqrt(math.log10(problem.tol) / -4))
        # On a GPU, one more product checks the others.
        return min(steps, math.ceil(self.size / self.width)) + (self.machine.device != "cpu")

    @property
    def basis_rows(self) -> int:
        return min(self.size, krylov.basis_capacity(self.problem.likely_count, self.width))

    @property
    def passes(self) -> int:
        problem = self.problem
        passes = 1 + (problem.missing == "mean") + (math.ceil(self.steps) if self.width else 0)
        if self.axis == "columns":
            passes += 1 + (not self.width) + (problem.weighted or problem.missing == "drop")
        return passes

    def blocking(self, axis: Axis | None = None) -> Blocking:
        problem = self.problem
        return Blocking(
            problem.n_columns if (axis or self.axis) == "rows" else problem.n_rows,
            self.precision.itemsize,
            problem.density,
            self.machine.block_bytes,
            self.limit_bytes,
        )
