"""The NumPy backend."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np

from gpupca.backends import small_kernels
from gpupca.backends.base import STACK_ROWS, Backend, BlockT, Shifter, stacks
from gpupca.support.arrays import FLOAT64, Array, DType, Floats, is_on_gpu, is_sparse, to_host
from gpupca.support.threads import blas_limit

# NumPy's inner loop runs along a row, so short rows are laid end to end up to this length.
_LONG_ROW = 2048
_TILE_VALUES = 1 << 17
# Below this size, SciPy's partial solver saves less than waking its own thread pool costs.
_PARTIAL_EIGH_SIZE = 1400
# At these sizes BLAS would wake its threads for no gain, and they would then slow the next pass.
_LONE_EIGH_SIZES = range(65, 400)
# Multiply-adds that repay starting a thread.
_THREAD_PRODUCT = 20_000_000


class CpuBackend(Backend):
    name = "cpu"
    block_bytes = 2 << 20
    densify_above = 0.04

    @property
    def xp(self) -> Any:
        return np

    def upload(self, array: Array, dtype: DType | None = None) -> Array:
        array = to_host(array)
        return array if dtype is None else array.astype(dtype, copy=False)

    def stream(self, blocks: Iterable[Any]) -> Iterator[BlockT]:
        for block in blocks:
            yield block._replace(values=block.values.get()) if is_on_gpu(block.values) else block

    def shifter(self, precision: DType, writable: bool) -> Shifter:
        return _BufferedShifter(precision, writable)

    def matmul(self, left: Array, right: Array) -> Array:
        if is_sparse(left):
            return left @ right
        threads = min(blas_limit.idle_threads(), left.size * right.shape[1] // _THREAD_PRODUCT)
        if threads > 1:
            return _shared_matmul(left, right, threads)
        if small_kernels.suits_stacking(left, right) and blas_limit.favours_small_kernels():
            return small_kernels.stacked_matmul(left, right)
        return left @ right

    def scatter(self, block: Array) -> Array:
        if small_kernels.suits_strips(block) and blas_limit.favours_small_kernels():
            return small_kernels.striped_scatter(block)
        return block.T @ block  # NumPy sees the symmetry and calls syrk.

    def column_sums(self, block: Array, weights: Array = None) -> Array:
        sums = np.zeros(block.shape[1])
        for rows, columns, tile in _tiles(block, copy=block.dtype != FLOAT64):
            sums[columns] += _sums(tile, None if weights is None else weights[rows])
        return sums

    def column_moments(self, block: Array, weights: Array = None) -> tuple[Array, Array]:
        sums, squares = np.zeros((2, block.shape[1]))
        for rows, columns, tile in _tiles(block, copy=True):
            sums[columns] += _sums(tile, None if weights is None else weights[rows])
            squares[columns] += _sums(np.square(tile, out=tile), None)
        return sums, squares

    def eigh(self, matrix: Array, count: int) -> tuple[Floats, Array]:
        size = len(matrix)
        if size >= _PARTIAL_EIGH_SIZE and count <= size // 8:
            import scipy.linalg

            values, vectors = scipy.linalg.eigh(
                matrix.T, subset_by_index=(size - count, size - 1), check_finite=False
            )
            # The partial solver can come up short when the cut falls among tied values.
            if len(values) == count:
                return values[::-1], vectors.T[::-1]
        with blas_limit.single_threaded() if size in _LONE_EIGH_SIZES else nullcontext():
            values, vectors = np.linalg.eigh(matrix)
        return values[::-1], vectors.T[::-1]


def _shared_matmul(left: Array, right: Array, threads: int) -> Array:
    """Cut a product with a short `left` along the longer side of `right`."""
    from concurrent.futures import ThreadPoolExecutor

    length = max(right.shape)
    cuts = [slice(length * i // threads, length * (i + 1) // threads) for i in range(threads)]
    with ThreadPoolExecutor(threads, "gpupca") as pool:
        if len(right) == length:
            return sum(pool.map(lambda cut: left[:, cut] @ right[cut], cuts))
        result = np.empty((len(left), length), np.result_type(left, right))
        list(pool.map(lambda cut: np.matmul(left, right[:, cut], out=result[:, cut]), cuts))
        return result


def _tiles(block: Array, copy: bool) -> Iterator[tuple[slice, slice, Array]]:
    """Pieces of a block that stay in the cache. A copy is in float64, and lasts until the next."""
    rows, width = block.shape
    by_column = abs(block.strides[0]) < abs(block.strides[1])
    fitting = STACK_ROWS * max(1, _TILE_VALUES // width // STACK_ROWS)
    height = max(1, min(rows, STACK_ROWS**2, rows if by_column else fitting))
    breadth = min(width, _TILE_VALUES // height)
    buffer = np.empty((height, breadth) if copy else 0, order="F" if by_column else "C")
    for left, top in itertools.product(range(0, width, breadth), range(0, rows, height)):
        place = np.s_[top : top + height, left : left + breadth]
        tile = block[place]
        if copy:
            tile, given = buffer[: len(tile), : tile.shape[1]], tile
            np.copyto(tile, given)
        yield *place, tile


def _sums(tile: Array, weights: Array) -> Array:
    """In two short chains: in one long one, a heavy row would swallow all that follow it."""
    rows, width = tile.shape
    if rows <= 2 * STACK_ROWS:
        return (np.ones(rows) if weights is None else weights) @ tile
    whole = rows - rows % STACK_ROWS
    if weights is None and tile.flags.c_contiguous:
        # One long product is quicker than many short ones.
        parts = np.ones(STACK_ROWS) @ tile[:whole].reshape(STACK_ROWS, -1)
    else:
        weights = np.ones(rows) if weights is None else weights.astype(FLOAT64, copy=False)
        parts = weights[:whole].reshape(-1, 1, STACK_ROWS) @ stacks(tile)[0]
    sums = np.ones(whole // STACK_ROWS) @ parts.reshape(-1, width)
    if whole < rows:
        sums += _sums(tile[whole:], None if weights is None else weights[whole:])
    return sums


class _BufferedShifter:
    """Casts and subtracts in one sweep, into a buffer that stays in the cache."""

    def __init__(self, precision: DType, writable: bool) -> None:
        self._precision = precision
        self._writable = writable
        self._buffer = np.empty(0, precision)
        self._tiled_from: Array = None
        self._tiled: Array = None

    def __call__(self, block: Array, shift: Array | None) -> Array:
        if shift is None and not self._writable and self._suits_blas(block):
            return block
        if self._buffer.size < block.size:
            self._buffer = np.empty(block.size, self._precision)
        by_column = abs(block.strides[0]) < abs(block.strides[1])
        result = self._buffer[: block.size].reshape(block.shape, order="F" if by_column else "C")
        if shift is None:
            np.copyto(result, block)
        elif block.dtype != self._precision:
            # Two plain sweeps beat one that casts as it subtracts.
            np.copyto(result, block)
            self._subtract(result, shift, result)
        else:
            self._subtract(block, shift, result)
        return result

    def _suits_blas(self, block: Array) -> bool:
        inner, outer = sorted(block.strides)
        return bool(
            block.dtype == self._precision
            and block.flags.aligned
            and inner == block.itemsize
            and outer % inner == 0
            and outer >= inner * block.shape[block.strides.index(inner)]
        )

    def _subtract(self, block: Array, shift: Array, result: Array) -> None:
        rows, columns = block.shape
        fold = 1 << (_LONG_ROW // columns).bit_length() >> 1
        if fold < 2 or rows < 4 * fold or rows % fold or not block.flags.c_contiguous:
            np.subtract(block, shift, out=result)
            return
        if self._tiled_from is not shift:
            self._tiled_from, self._tiled = shift, np.tile(shift, fold)
        long = (-1, fold * columns)
        np.subtract(block.reshape(long), self._tiled, out=result.reshape(long))
