"""Several files as one source: their rows in order, and their columns aligned by name."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpupca.errors import InputError
from gpupca.sources.base import Axis, Part, RowError, Source
from gpupca.sources.columns import find_columns
from gpupca.sources.parts import Joined, paced
from gpupca.support.arrays import Positions

_COUNTING_ROWS = 4096


class Member(NamedTuple):
    label: str
    source: Source


class JoinedSource(Source):
    """It has every column that any file has, so a file that lacks a chosen one is named."""

    in_memory = False

    def __init__(self, members: Sequence[Member], paths: Sequence[str] = ()) -> None:
        _check_alike(members)
        self._members = members
        sources = [member.source for member in members]
        first = sources[0]
        self._alike = all(source.names == first.names for source in sources)
        every_name = (name for source in sources for name in source.names or ())
        self.names = first.names if self._alike else tuple(dict.fromkeys(every_name))
        self.n_columns = first.n_columns if self.names is None else len(self.names)
        self.n_rows = sum(source.n_rows for source in sources)
        self.dtype = np.result_type(*{source.dtype for source in sources})
        self.rounds_integers = any(
            source.rounds_integers or source.dtype.kind != self.dtype.kind for source in sources
        )
        self.stored = None if first.stored is None else sum(each.stored or 0 for each in sources)
        self.rows_known = all(source.rows_known for source in sources)
        self.portable = all(source.portable for source in sources)
        self.costly = any(source.costly for source in sources)
        self.part_bytes = max(source.part_bytes for source in sources)
        self.setup_bytes = sum(source.setup_bytes for source in sources)
        self.paths = (*paths, *(path for source in sources for path in source.paths))
        self.stamps = tuple(stamp for source in sources for stamp in source.stamps)
        self.notes = tuple(dict.fromkeys(note for source in sources for note in source.notes))
        self.usual_notes, self.left_out = first.usual_notes, first.left_out
        if all(first.id_name in (each.id_name, *(each.names or ())) for each in sources):
            self.id_name = first.id_name

    def usual_columns(self) -> Positions | None:
        """What any file takes for data, so that text in another file is not passed over."""
        first = self._members[0].source
        places = {name: position for position, name in enumerate(self.names or ())}
        usual = np.zeros(self.n_columns, bool)
        for _, source in self._members:
            own = source.usual_columns()
            own = np.arange(source.n_columns) if own is None else own
            names = source.names or ()
            usual[own if self._alike else [places[names[position]] for position in own]] = True
        if first.id_name is not None and first.id_name in places:
            usual[(self.names or ()).index(first.id_name)] = False
        return None if usual.all() else np.flatnonzero(usual)

    def select(self, positions: Positions) -> "JoinedSource":
        members = [
            Member(member.label, member.source.select(self._positions_in(member, positions)))
            for member in self._members
        ]
        return self._with(members)

    def with_ids(self, column: str | None = None) -> Source:
        if column is None and self.id_name is None:
            return self
        members = []
        for label, source in self._members:
            wanted = self.id_name if column is None and source.id_name != self.id_name else column
            members.append(Member(label, source.with_ids(wanted)))
        labelled = self._with(members)
        labelled.id_name = members[0].source.id_name
        return labelled

    def check_numeric(self) -> None:
        for _, source in self._aligned:
            source.check_numeric()

    def split(self, count: int, axis: Axis = "rows") -> Sequence[Part]:
        total, offset = max(1, self.n_rows), 0
        sizes = None if self.stored is None else (self.stored, self.n_rows)
        groups: dict[int, list[tuple[Part, int]]] = {}
        for _, source in self._aligned:
            parts = source.split(max(1, round(count * source.n_rows / total)))
            for index, part in enumerate(parts):
                middle = offset + source.n_rows * (index + 0.5) / len(parts)
                group = groups.setdefault(min(count - 1, int(count * middle / total)), [])
                group.append((paced(part, source, sizes), offset))
            offset += source.n_rows
        return [
            Joined(members, 0, offsets if self.rows_known else None, self.dtype)
            for members, offsets in (zip(*group, strict=True) for group in groups.values())
        ]

    def column_label(self, position: int) -> str:
        return self._aligned[0].source.column_label(position)

    def row_label(self, position: int) -> str:
        for label, source in self._aligned[:-1]:
            rows = source.n_rows if source.rows_known else _count_rows(source, position + 1)
            if position < rows:
                return f"{source.row_label(position)} of {label}"
            position -= rows
        label, source = self._aligned[-1]
        return f"{source.row_label(position)} of {label}"

    @cached_property
    def _aligned(self) -> Sequence[Member]:
        return self._members if self._alike else self.select(np.arange(self.n_columns))._members

    def _with(self, members: Sequence[Member]) -> "JoinedSource":
        changed = JoinedSource(members)
        changed.paths, changed.portable, changed.id_name = self.paths, self.portable, self.id_name
        return changed

    def _positions_in(self, member: Member, positions: Positions) -> Positions:
        if self._alike:
            return positions
        wanted = [(self.names or ())[position] for position in positions]
        present = set(member.source.names or ())
        for name in (name for name in wanted if name not in present):
            holder = next(label for label, each in self._members if name in (each.names or ()))
            raise InputError(
                f"{member.label} has no column {name!r}, which {holder} has. Give files with the "
                "same columns, or choose the shared ones with columns=."
            )
        return find_columns(member.source, wanted)


def _check_alike(members: Sequence[Member]) -> None:
    first_label, first = members[0]
    for label, source in members[1:]:
        if (source.names is None) != (first.names is None):
            named, bare = (label, first_label) if first.names is None else (first_label, label)
            raise InputError(
                f"{named} names its columns, but {bare} does not, so they cannot be aligned. "
                "Give every file a header, or none."
            )
        if source.names is None and source.n_columns != first.n_columns:
            raise InputError(
                f"{label} has {source.n_columns} columns, but {first_label} has "
                f"{first.n_columns}. Give files with the same columns."
            )
        if (source.stored is None) != (first.stored is None):
            raise InputError(
                f"One of {first_label} and {label} is sparse and the other dense. "
                "Save them in the same way."
            )


def _count_rows(source: Source, enough: int) -> int:
    """Only an error's message needs this, so the first faulty row lies in a file that raises."""
    rows = 0
    try:
        for block in (block for part in source.split(1) for block in part.blocks(_COUNTING_ROWS)):
            rows += block.values.shape[0]
            if rows >= enough:
                break
    except RowError:
        return enough
    return rows
