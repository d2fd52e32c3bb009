"""A GPU through nothing but CuPy's own operations, against which gpupca's kernels are checked."""

import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import cupy
import cupyx.scipy.sparse
import numpy as np

from gpupca.backends.base import (
    Backend,
    BlockT,
    DeviceMemoryError,
    Shifter,
    device_dtype,
    device_failure,
    stacks,
)
from gpupca.backends.cpu import CpuBackend
from gpupca.backends.cuda import eigen
from gpupca.backends.cuda.card import Card
from gpupca.backends.cuda.shifted import Shifted, subtract
from gpupca.backends.cuda.transfer import Upload, Uploader
from gpupca.support.arrays import (
    FLOAT32,
    FLOAT64,
    Array,
    DType,
    Floats,
    is_on_gpu,
    is_sparse,
    working_precision,
)

# `cupy.asarray` pins a buffer for the whole array, fills it on one thread, and keeps it.
_SMALL_UPLOAD_BYTES = 4 << 20
# Python takes about as long over a block as the fastest cards take to read a quarter of this.
_LARGEST_BLOCK = 1 << 30
# cudaErrorMemoryAllocation, and the ALLOC_FAILED of cuBLAS, cuSOLVER and cuSPARSE.
_NO_MEMORY = {"CUDARuntimeError": 2, "CUBLASError": 3, "CUSOLVERError": 2, "CuSparseError": 2}


class PlainCudaBackend(Backend):
    # Always: cuSPARSE's product of two sparse matrices can return zeros without an error.
    densify_above = 1e-12
    # A step of iteration waits for the GPU several times, which takes longer than its product.
    direct_eigh_size = 2500
    eigh_sizes = eigen.SIZES

    def __init__(self, index: int) -> None:
        self.index = index
        self.name = f"cuda:{index}"
        self.card = Card.read(index)
        self.block_bytes = min(_LARGEST_BLOCK, 1 << (self.card.memory // 64).bit_length() - 1)

    @property
    def xp(self) -> Any:
        return cupy

    @contextmanager
    def active(self) -> Iterator[None]:
        try:
            with cupy.cuda.Device(self.index):
                # A fit's threads hand arrays to each other, so all use the one stream they share.
                cupy.cuda.get_current_stream().synchronize()
                with cupy.cuda.Stream.null as shared:
                    yield
                    # A kernel's fault shows only when something waits for it.
                    shared.synchronize()
        except Exception as error:
            kind = type(error)
            if _is_out_of_memory(error):
                # A retry needs the device memory that the frames of the failed calls still hold.
                traceback.clear_frames(error.__traceback__)
                raise DeviceMemoryError(
                    f"{self.name} ran out of memory ({error}). Free some of its memory, or use "
                    "device='cpu'."
                ) from error
            if not kind.__module__.startswith("cupy"):
                raise
            raise device_failure(self.name, error) from error

    def free_memory(self) -> int:
        """Counting what CuPy's pool has cached, and keeping within the pool's limit."""
        pool = cupy.get_default_memory_pool()
        if cupy.cuda.get_allocator() != pool.malloc:
            # Another allocator, such as RMM's, can use nothing that this pool has cached.
            pool.free_all_blocks()
            return int(cupy.cuda.runtime.memGetInfo()[0])
        free = cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
        return int(min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free)

    def upload(self, array: Array, dtype: DType | None = None) -> Array:
        if isinstance(array, Shifted):
            array = array.array
        if is_sparse(array):
            return self._upload_sparse(array, dtype or working_precision(array.dtype))
        if not is_on_gpu(array):
            if array.nbytes > _SMALL_UPLOAD_BYTES:
                with Uploader() as uploader:
                    array = uploader.start(array).wait()
            else:
                array = np.asarray(array, dtype or device_dtype(array.dtype))
        return cupy.asarray(array, dtype=dtype)

    def _upload_sparse(self, matrix: Array, dtype: DType) -> Array:
        if is_on_gpu(matrix.data) and matrix.dtype == dtype:
            return matrix
        if matrix.format == "csc":
            return self._upload_sparse(matrix.T, dtype).T
        # Blocks are short enough for 32-bit indices, which cuSPARSE handles everywhere.
        index = np.dtype(np.int32)
        parts = (matrix.data, dtype), (matrix.indices, index), (matrix.indptr, index)
        uploaded = tuple(self.upload(*part) for part in parts)
        result = cupyx.scipy.sparse.csr_array(uploaded, shape=matrix.shape)
        # Sources give sorted blocks with no duplicates. CuPy would check, and wait for the answer.
        result.has_canonical_format = True
        return result

    def stream(self, blocks: Iterable[Any]) -> Iterator[BlockT]:
        with Uploader() as uploader:
            # One block ahead, so that the bus stays busy even if the reader waits for the GPU.
            waiting: list[tuple[Any, Upload]] = []
            for block in blocks:
                on_host = not (is_sparse(block.values) or is_on_gpu(block.values))
                started = [(block, uploader.start(block.values))] if on_host else []
                for earlier, upload in waiting:
                    yield earlier._replace(values=upload.wait())
                waiting = started
                if is_sparse(block.values):
                    yield block
                elif not on_host:
                    yield block._replace(values=cupy.asarray(block.values))
            for last, upload in waiting:
                yield last._replace(values=upload.wait())

    def densified(self, matrix: Array) -> Array:
        # CuPy's `toarray` would copy the matrix, sort it again and wait for that.
        rows, width = matrix.shape
        places = np.repeat(np.arange(0, rows * width, width), np.diff(matrix.indptr))
        dense = cupy.zeros(rows * width, matrix.dtype)
        dense[self.upload(places + matrix.indices)] = self.upload(matrix.data)
        return dense.reshape(rows, width)

    def shifter(self, precision: DType, writable: bool) -> Shifter:
        def shifted(block: Array, shift: Array | None) -> Array:
            if shift is None and block.dtype == precision and not writable:
                return block
            return subtract(block, shift, precision)

        return shifted

    def matmul(self, left: Array, right: Array) -> Array:
        precision = np.result_type(left.dtype, right.dtype)
        left, right = self.upload(left, precision), self.upload(right, precision)
        if precision == FLOAT32 and not is_sparse(left) and left.ndim == right.ndim == 2:
            # CUPY_TF32 lowers the precision of a product of matrices, but not that of stacks.
            return (left[None] @ right[None])[0]
        return left @ right

    def scatter(self, block: Array) -> Array:
        return self.matmul(block.T, block)

    def column_sums(self, block: Array, weights: Array = None) -> Array:
        block = self.upload(block)
        total = cupy.zeros(block.shape[1])
        # In two stages, since one long sum down each column would leave most of a GPU idle.
        for stack in stacks(block if weights is None else block * weights[:, None]):
            total += cupy.ones(len(stack)) @ stack.sum(axis=1, dtype=FLOAT64)
        return total

    def column_moments(self, block: Array, weights: Array = None) -> tuple[Array, Array]:
        block = self.upload(block)
        return self.column_sums(block, weights), self.column_sums(cupy.square(block))

    def eigh(self, matrix: Array, count: int) -> tuple[Floats, Array]:
        if len(matrix) in self.eigh_sizes:
            return eigen.checked_eigh(matrix, self.name)
        values, vectors = CpuBackend().eigh(matrix.get(), count)
        return values, self.upload(vectors)


def _is_out_of_memory(error: Exception) -> bool:
    kind = type(error)
    # Importing cuDF or cuML swaps in RMM's allocator, which raises Python's own MemoryError.
    if isinstance(error, MemoryError):
        return not kind.__module__.startswith("numpy")
    return _NO_MEMORY.get(kind.__name__, -1) == getattr(error, "status", None)
