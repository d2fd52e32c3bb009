"""How large a Krylov iteration is, and how long it usually runs.

Counts of steps depend on the spectrum alone, so they hold on any machine.
"""

import math

MATRIX_WIDTH = 16
"""The block width for a matrix that has been formed."""
FLAT_EXTRA_STEPS = 14
"""How many more steps a flat spectrum takes."""


def cold_steps(count: int, width: int) -> float:
    """Steps from a random start when variance i is about 1 / i."""
    return 4 + 2.4 * count / width


def forecast_steps(count: int, width: int) -> int:
    """Steps on a sample, which give a first look at the spectrum."""
    return math.ceil(2.5 + 1.5 * count / width)


def basis_capacity(count: int, width: int) -> int:
    """Rows enough that a usual run needs no restart."""
    return width * math.ceil(cold_steps(count, width) + 5)


def matrix_patience(size: int, count: int) -> int:
    """Steps that iteration on a formed matrix deserves before `eigh` takes over; 0 for none."""
    patience = size // 50
    return patience if patience >= 1.25 * cold_steps(count, MATRIX_WIDTH) and size >= 500 else 0
