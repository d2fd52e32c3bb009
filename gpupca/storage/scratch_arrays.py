"""Setting arrays aside while data that is stored in an awkward order is turned into rows."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from gpupca.storage.scratch import scratch_folder
from gpupca.support.arrays import Array, DType

_IN_MEMORY_BYTES = 16 << 20
_PURPOSE = "Turning data that is not stored by rows"


class ScratchArrays:
    def __init__(self, file: Any) -> None:
        self._file = file
        self._items: list[tuple[int, tuple[int, ...], DType]] = []

    def put(self, array: Array) -> int:
        """Returns the number by which to get it."""
        self._items.append((self._file.seek(0, io.SEEK_END), array.shape[1:], array.dtype))
        with scratch_folder(0, _PURPOSE):
            self._file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            self._file.flush()
        return len(self._items) - 1

    def get(self, number: int, start: int, stop: int) -> Array:
        """A stretch along the first axis."""
        offset, shape, dtype = self._items[number]
        values = np.empty((int(stop) - int(start), *shape), dtype)
        if values.size:
            self._file.seek(offset + int(start) * values[:1].nbytes)
            self._file.readinto(values.reshape(-1).view(np.uint8).data)
        return values


class Strips:
    """Strips of columns in a scratch file, read as rows across all of them."""

    def __init__(self, scratch: ScratchArrays) -> None:
        self._scratch = scratch
        self._numbers: dict[int, int] = {}

    def add(self, place: int, strip: Array) -> None:
        """Strips may come in any order. They lie in that of their places."""
        self._numbers[place] = self._scratch.put(strip)

    def __getitem__(self, rows: slice) -> Array:
        numbers = (self._numbers[place] for place in sorted(self._numbers))
        return np.hstack([self._scratch.get(number, rows.start, rows.stop) for number in numbers])


@contextmanager
def open_scratch_arrays(size: int) -> Iterator[ScratchArrays]:
    """For about `size` bytes. Its file has no name, so not even a kill leaves it behind."""
    if size <= _IN_MEMORY_BYTES:
        yield ScratchArrays(io.BytesIO())
        return
    with scratch_folder(size, _PURPOSE) as folder:
        file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (a fault in reading is not ours)
    with file:
        yield ScratchArrays(file)
