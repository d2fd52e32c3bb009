"""Copying host arrays to the GPU while it computes."""

import itertools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import cupy
import cupyx
import numpy as np

from gpupca.backends.base import device_dtype
from gpupca.errors import DeviceError
from gpupca.support.arrays import Array, DType

# A power of two, because CuPy rounds pinned buffers up to one.
STAGING_BYTES = 64 << 20
# One thread fills a buffer far more slowly than the bus drains it.
FILL_THREADS = min(8, os.cpu_count() or 1)
_BYTES_PER_THREAD = 2 << 20


class Upload(NamedTuple):
    array: Array
    arrived: Any
    """The event that ends the copy."""
    compare: Callable[[], None]

    def wait(self) -> Array:
        """The array, for work that the current stream takes from now on. The host goes on."""
        cupy.cuda.get_current_stream().wait_event(self.arrived)
        self.compare()
        return self.array


@dataclass
class _Slot:
    """One of the two places from which a copy may be under way."""

    buffer: Array = None
    copying: Array = None
    """What the copy reads. CuPy keeps no reference to it."""
    drained: Any = None


class Uploader:
    """While one pinned buffer crosses the bus on a side stream, threads fill the other."""

    def __init__(self) -> None:
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._slots = itertools.cycle([_Slot(), _Slot()])
        self._threads = ThreadPoolExecutor(FILL_THREADS, "gpupca-upload")
        # Copies may run ahead of their reader, and their targets must outlive them.
        self._targets: list[Array] = []
        self._mismatches = cupy.zeros(())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._threads.shutdown()
        self._stream.synchronize()
        self._targets.clear()
        mismatches, self._mismatches = self._mismatches, None
        if failure is None and float(mismatches):
            raise DeviceError(
                "Data was changed on its way to the GPU. Run `gpupca doctor`, or use device='cpu'."
            )

    def start(self, array: Array) -> Upload:
        """Begin to copy a dense array, keeping its dtype and the way that it lies."""
        by_column = array.ndim == 2 and abs(array.strides[0]) < abs(array.strides[1])
        lines = array.T if by_column else array
        target = cupy.empty(lines.shape, device_dtype(array.dtype))
        self._targets = [*self._targets[-1:], target]
        # The pool may have handed out memory that queued work still reads.
        self._stream.wait_event(cupy.cuda.get_current_stream().record())
        if lines.size:
            direct = lines.dtype == target.dtype and lines.flags.c_contiguous and _is_pinned(lines)
            step = len(lines) if direct else max(1, STAGING_BYTES * len(lines) // target.nbytes)
            for first in range(0, len(lines), step):
                self._copy(lines[first : first + step], target[first : first + step], direct)
        arrived = self._stream.record()
        # While the last piece crosses the bus.
        compare = partial(self._compare, self._host_checksums(lines, target.dtype), target)
        return Upload(target.T if by_column else target, arrived, compare)

    def _host_checksums(self, lines: Array, dtype: DType) -> Array:
        def of(piece: Array) -> Array:
            return _checksums(piece.astype(dtype, copy=False))

        pieces = min(len(lines), lines.nbytes // _BYTES_PER_THREAD)
        if pieces < 2:
            return of(lines)
        sums = list(self._threads.map(of, np.array_split(lines, pieces)))
        return np.concatenate(sums) if lines.ndim == 2 else np.sum(sums, 0, sums[0].dtype)

    def _compare(self, expected: Array, target: Array) -> None:
        self._mismatches += (_checksums(target) != cupy.asarray(expected)).sum()

    def _copy(self, piece: Array, target: Array, direct: bool) -> None:
        slot = next(self._slots)
        if slot.drained is not None:
            slot.drained.synchronize()
        if direct:
            slot.copying = piece
        else:
            if slot.buffer is None or slot.buffer.nbytes < target.nbytes:
                slot.buffer = cupyx.empty_pinned((target.nbytes,), np.uint8)
            slot.copying = slot.buffer[: target.nbytes].view(target.dtype).reshape(target.shape)
            self._fill(slot.copying, piece)
        target.set(slot.copying, stream=self._stream)
        slot.drained = self._stream.record()

    def _fill(self, buffer: Array, piece: Array) -> None:
        count = min(FILL_THREADS, buffer.nbytes // _BYTES_PER_THREAD, len(piece))
        if count < 2:
            np.copyto(buffer, piece)
        else:
            shares = (np.array_split(array, count) for array in (buffer, piece))
            list(self._threads.map(np.copyto, *shares))


def _checksums(lines: Array) -> Array:
    """The sum of the bits of each line, as integers that wrap. NumPy and CuPy agree exactly."""
    bits = lines.view(f"u{lines.itemsize}")
    return bits.sum(axis=-1, dtype=f"u{max(4, lines.itemsize)}", keepdims=lines.ndim == 1)


def _is_pinned(array: Array) -> bool:
    runtime = cupy.cuda.runtime
    return bool(runtime.pointerGetAttributes(array.ctypes.data).type == runtime.memoryTypeHost)
