"""Results with a value for each row: in memory while they are small, and on disk beyond."""

import io
import pickle
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import IO, Any, TypeAlias

import numpy as np

from gpupca.storage.scratch import scratch_folder
from gpupca.support.arrays import Array

Batch: TypeAlias = tuple[Array, ...]
"""Consecutive rows, as arrays of the same length."""

_ALWAYS_HELD_BYTES = 256 << 10
_BATCH_ROWS = 1 << 17
_FEWEST_ROWS = 64
_PURPOSE = "Keeping a result for each row"


class Spool:
    """Fill it, then read it any number of times."""

    def __init__(self, room: Callable[[], int]) -> None:
        """`room` gives the bytes that may stay in memory. A small spool never asks."""
        self._find_room = room
        self._items: list[Batch | int] = []
        """A batch, or where it starts in the file."""
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()
        self._bytes = self._rows = 0

    def __len__(self) -> int:
        return self._rows

    def append(self, *columns: Array) -> None:
        if not len(columns[0]):
            return
        self._rows += len(columns[0])
        self._bytes += sum(map(_size, columns))
        if self._bytes <= _ALWAYS_HELD_BYTES or self._bytes <= self._room:
            self._items.append(columns)
            return
        with scratch_folder(0, _PURPOSE) as folder:
            if self._file is None:
                # With no name, it cannot outlive the process, and nobody else can change it.
                self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            self._items.append(self._file.seek(0, io.SEEK_END))
            pickle.dump(columns, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()

    def __iter__(self) -> Iterator[Batch]:
        """In batches of one length, which suits writing them."""
        small = self._bytes <= _ALWAYS_HELD_BYTES
        return self._batches(_BATCH_ROWS if small else min(_BATCH_ROWS, self._held_rows // 4))

    def column(self, position: int) -> Array:
        """All of it, in memory."""
        pieces = [self._read(item)[position] for item in self._items]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces or [np.empty(0, np.intp)])

    def lists(self, position: int) -> Iterator[list[Any]]:
        """A column as plain values, a batch at a time."""
        return (batch[position].tolist() for batch in self)

    def sorted_by(self, key: Callable[[Batch], Array]) -> Iterator[Batch]:
        """New batches with the rows by rising, finite key. Equal keys come in any order."""
        if self._file is None:
            for batch in self._batches(self._rows):
                yield from _sorted(batch, key, self._rows)
            return
        # Sorted runs are cut into pieces, and the pieces are read in the order of their first keys.
        # Whatever lies below the next of those keys is then complete.
        n_runs = -(-self._rows // self._held_rows)
        length = max(_FEWEST_ROWS, self._held_rows // n_runs // 2)
        pieces, first_keys = Spool(int), []
        for run in self._batches(self._held_rows):
            for piece in _sorted(run, key, length):
                pieces.append(*piece)
                first_keys.append(key(piece)[0])
        order, waiting = np.argsort(first_keys, kind="stable"), list[Batch]()
        for start in range(0, len(order), n_runs):
            read = [pieces._read(pieces._items[at]) for at in order[start : start + n_runs]]
            [pool] = _sorted(_joined([*waiting, *read]), key, self._rows)
            done = len(pool[0])
            if start + n_runs < len(order):
                done = int(key(pool).searchsorted(first_keys[order[start + n_runs]], "right"))
            waiting = [tuple(column[done:] for column in pool)]
            yield tuple(column[:done] for column in pool)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self._find_room, list(self))

    @cached_property
    def _room(self) -> int:
        return max(_ALWAYS_HELD_BYTES, self._find_room())

    @property
    def _held_rows(self) -> int:
        return max(_FEWEST_ROWS, self._room * self._rows // self._bytes)

    def _read(self, item: Batch | int) -> Batch:
        if not isinstance(item, int):
            return item
        assert self._file is not None
        with self._lock:
            self._file.seek(item)
            batch: Batch = pickle.load(self._file)
        return batch

    def _batches(self, length: int) -> Iterator[Batch]:
        waiting: list[Batch] = []
        held = 0
        for batch in map(self._read, self._items):
            waiting.append(batch)
            if (held := held + len(batch[0])) >= length:
                pieces, held = list(_cut(_joined(waiting), length)), held % length
                waiting = [pieces.pop()] if held else []
                yield from pieces
        if waiting:
            yield _joined(waiting)


def _restored(room: Callable[[], int], batches: Iterable[Batch]) -> Spool:
    spool = Spool(room)
    for batch in batches:
        spool.append(*batch)
    return spool


def _size(column: Array) -> int:
    """Objects count twice, since the memory of those that are freed is seldom given back."""
    return int(
        column.nbytes + 2 * sum(map(sys.getsizeof, column if column.dtype == object else ()))
    )


def _joined(batches: list[Batch]) -> Batch:
    return (
        batches[0] if len(batches) == 1 else tuple(map(np.concatenate, zip(*batches, strict=True)))
    )


def _cut(batch: Batch, length: int) -> Iterator[Batch]:
    for start in range(0, len(batch[0]), length):
        yield tuple(column[start : start + length] for column in batch)


def _sorted(batch: Batch, key: Callable[[Batch], Array], length: int) -> Iterator[Batch]:
    """In pieces, which spares a second copy of the whole."""
    for [order] in _cut((_order(key(batch)),), length):
        yield tuple(column.take(order, axis=0) for column in batch)


def _order(keys: Array) -> Array:
    """`numpy.argsort`, which takes six times as long as `sort` on millions of floats.

    So each position rides through `sort` in the last bits of its key. That leaves them so nearly in
    order that a merging `argsort` has little to do.
    """
    if keys.dtype != np.float64:
        return np.argsort(keys)
    mask = (1 << len(keys).bit_length()) - 1
    order = keys.view(np.int64) & ~mask
    order |= np.arange(len(keys))
    order.view(np.float64).sort()
    order &= mask
    return order.take(np.argsort(keys.take(order), kind="stable"))
