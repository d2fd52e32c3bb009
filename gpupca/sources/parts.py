"""Parts that are made from other parts, or from the results of Dask tasks."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any, TypeAlias

from gpupca.sources.base import Axis, Block, DerivedSource, Part, RowError, Source
from gpupca.support.arrays import FLOAT64, DType, Positions, take_columns

Change: TypeAlias = Callable[[Block], Block]


@dataclass(frozen=True, eq=False)
class Deferred:
    """A part that exists once Dask has computed `keys`. A source's parts share one graph."""

    graph: Mapping[Any, Any]
    keys: tuple[Any, ...]
    build: Callable[[list[Any]], Part]

    def blocks(self, length: int) -> Iterator[Block]:
        """Compute this part alone. A pass runs the whole graph, so that no task is repeated."""
        from dask.base import get_scheduler
        from dask.threaded import get

        results = (get_scheduler() or get)(self.graph, list(self.keys))
        return self.build(list(results)).blocks(length)


def is_deferred(parts: Sequence[Part]) -> bool:
    """A source's parts are all deferred, or none is."""
    return bool(parts) and isinstance(parts[0], Deferred)


def changed(part: Part, change: Change) -> Part:
    """`part` with `change` applied to each of its blocks."""
    if isinstance(part, Deferred):
        return replace(part, build=partial(_build_changed, part.build, change))
    return _Changed(part, change)


def _build_changed(build: Callable[[list[Any]], Part], change: Change, results: list[Any]) -> Part:
    return _Changed(build(results), change)


@dataclass(frozen=True)
class _Changed:
    part: Part
    change: Change

    def blocks(self, length: int) -> Iterator[Block]:
        return map(self.change, self.part.blocks(length))


def paced(part: Part, own: Source, whole: tuple[int, int] | None) -> Part:
    """A part of `own`, in shorter blocks if its rows have more entries than the plan expects.

    `whole` has the entries and the rows from which the lengths of blocks are chosen.
    """
    return (
        part
        if whole is None or not own.stored
        else _Paced(part, own.stored / max(1, own.n_rows), whole)
    )


@dataclass(frozen=True)
class _Paced:
    part: Part
    row_entries: float
    whole: tuple[int, int]

    def blocks(self, length: int) -> Iterator[Block]:
        from gpupca.sources.sparse import entry_limit

        fitting = int(entry_limit(length, *self.whole) / self.row_entries)
        return self.part.blocks(max(1, min(length, fitting)))


class ChangedSource(DerivedSource):
    """A source with `change` applied to each block of rows, which gives float64."""

    def __init__(self, source: Source, change: Change) -> None:
        super().__init__(source)
        self._change = change
        self.rounds_integers |= self.dtype.kind in "iu"
        self.dtype, self.sliceable, self.copies_blocks = FLOAT64, False, True

    def split(self, count: int, axis: Axis = "rows") -> Sequence[Part]:
        return [changed(part, self._change) for part in self.inner.split(count)]

    def select(self, positions: Positions) -> Source:
        # A change may depend on every column of a row.
        return ChangedSource(self, partial(_take, positions))._selected(positions)

    def with_ids(self, column: str | None = None) -> Source:
        labelled = copy.copy(self)
        labelled.inner = self.inner.with_ids(column)
        labelled.id_name = labelled.inner.id_name
        return labelled


class FixedSource(DerivedSource):
    """A source's rows as these parts, with `counts[i]` rows in `groups[i]` if they are known."""

    def __init__(
        self, source: Source, groups: Sequence[Sequence[Part]], counts: Sequence[int] | None = None
    ) -> None:
        super().__init__(source)
        self.sliceable, self.rows_known = False, counts is not None
        starts = [0] * len(groups) if counts is None else list(accumulate(counts, initial=0))
        self._parts = [_from_row(*pair) for pair in zip(starts, groups, strict=False)]
        if counts is not None:
            self.n_rows, self.rows_guessed = sum(counts), False

    def split(self, count: int, axis: Axis = "rows") -> Sequence[Part]:
        return self._parts

    def via_scratch(self) -> Source:
        return self

    def select(self, positions: Positions) -> Source:
        chosen = self._selected(positions)
        chosen._parts = [changed(part, partial(_take, positions)) for part in self._parts]
        return chosen


def _take(positions: Positions, block: Block) -> Block:
    return block._replace(values=take_columns(block.values, positions))


def _from_row(start: int, parts: Sequence[Part]) -> Part:
    if parts and isinstance(parts[0], Deferred):
        return replace(parts[0], build=partial(_build_joined, parts[0].build, start))
    return Joined(parts, start)


def _build_joined(build: Callable[[list[Any]], Part], start: int, results: list[Any]) -> Part:
    return Joined([build(results)], start)


@dataclass(frozen=True)
class Joined:
    """Parts end to end, with their rows numbered from `start`."""

    parts: Sequence[Part]
    start: int = 0
    offsets: Sequence[int] | None = None
    """In place of `start`: what to add to the numbers that each part gives its rows."""
    dtype: DType | None = None

    def blocks(self, length: int) -> Iterator[Block]:
        position = self.start
        for number, part in enumerate(self.parts):
            shift = position if self.offsets is None else self.offsets[number]
            try:
                for index, block in enumerate(part.blocks(length)):
                    if index == 0 and self.offsets is None:
                        shift -= block.start
                    values = block.values
                    values = values if self.dtype is None else values.astype(self.dtype, copy=False)
                    yield block._replace(values=values, start=shift + block.start)
                    position += values.shape[0]
            except RowError as error:
                raise RowError(shift + error.position, error.before, error.after) from error
