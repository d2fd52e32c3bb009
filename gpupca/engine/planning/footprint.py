"""The most memory that a set-up takes beyond its input."""

from gpupca.engine.passes.blocking import SPARSE_ENTRY_BYTES
from gpupca.engine.planning.setup import Setup
from gpupca.sources import Axis

_OVERHEAD_BYTES = 256 << 10
# Sums are taken from a float64 copy of this much of a block.
_TILE_BYTES = 1 << 20
_BYTES_TO_FIND_MISSING = {"error": 1, "drop": 2, "mean": 28}


def peak_bytes(setup: Setup) -> int:
    problem, workers = setup.problem, setup.workers
    sample = 4 << 20 if problem.n_columns > 1024 else 4096 * problem.n_columns
    first_pass = workers * (_block_bytes(setup, "rows") + sample)
    solving = _iterative_bytes(setup) if setup.width else _exact_bytes(setup)
    vectors = column_bytes(problem.n_columns, workers)
    if setup.axis == "columns" or (problem.weighted and problem.in_memory):
        vectors += 32 * problem.n_rows
    held = problem.setup_bytes + workers * problem.part_bytes + _OVERHEAD_BYTES
    # The allocator keeps freed blocks of rows, and blocks of columns do not come from among them.
    passes = max(first_pass, solving) if setup.axis == "rows" else first_pass + solving
    return passes + vectors + held


def column_bytes(n_columns: int, workers: int = 1) -> int:
    """What the means, variances and scales take, on any route."""
    return (160 + 80 * workers) * n_columns


def basis_row_bytes(setup: Setup) -> int:
    """What each further row of a Krylov basis takes, with the component that it may become."""
    return 3 * setup.size * setup.precision.itemsize + 16 * setup.problem.n_columns


def _exact_bytes(setup: Setup) -> int:
    size, itemsize, sparse = setup.size, setup.precision.itemsize, setup.problem.density is not None
    matrix = 8 * size**2
    each = matrix * (1 + setup.machine.spare_matrices) + size**2 * (32 if sparse else itemsize)
    each += _block_bytes(setup, setup.axis, scatter=True)
    # Probing a product takes a quarter of its block, and a strip of the matrix.
    each += min(setup.blocking().dense_length(scatter=True), setup.extent) * size * itemsize // 4
    each += min(matrix, _TILE_BYTES)
    if sparse:
        each += 2 * min(setup.blocking().dense_length(scatter=True), setup.extent) * size * itemsize
    # The matrix, LAPACK's copy of it, its workspace of twice that, and the vectors.
    decomposing = 6 * matrix
    finishing = 2 * matrix + _result_bytes(setup, setup.problem.count)
    if setup.axis == "columns":
        finishing += setup.workers * _block_bytes(setup, "columns")
    return max(setup.workers * each, decomposing, finishing)


def _iterative_bytes(setup: Setup) -> int:
    problem, size, width, rows = setup.problem, setup.size, setup.width, setup.basis_rows
    itemsize = setup.precision.itemsize
    lines = min(setup.blocking().length(), setup.extent)
    each = _block_bytes(setup, setup.axis) + width * (size * (8 + itemsize) + 16 * lines)
    basis = rows * size * itemsize * (2 if problem.share is None else 3) + 48 * rows**2
    stepping = setup.workers * each + 48 * width * size
    return basis + max(stepping, _result_bytes(setup, problem.likely_count))


def _block_bytes(setup: Setup, axis: Axis, scatter: bool = False) -> int:
    """What one worker holds of the data at a time."""
    problem, blocking = setup.problem, setup.blocking(axis)
    lines = min(blocking.length(scatter), problem.n_rows if axis == "rows" else problem.n_columns)
    cells = lines * blocking.width
    if problem.density is not None:
        return int(cells * problem.density * SPARSE_ENTRY_BYTES) + 64 * lines
    copies = problem.copies_blocks + (problem.weighted or problem.missing == "drop")
    cell_bytes = (
        blocking.itemsize * (1 + problem.weighted) + _BYTES_TO_FIND_MISSING[problem.missing]
    )
    cell_bytes += 3 * copies * max(problem.dtype.itemsize, 4)
    cell_bytes += setup.machine.spare_blocks * blocking.itemsize
    return cells * cell_bytes + min(8 * cells, _TILE_BYTES) + 32 * lines


def _result_bytes(setup: Setup, count: int) -> int:
    """The components, and one working copy."""
    return 20 * count * setup.problem.n_columns + 40 * count**2
