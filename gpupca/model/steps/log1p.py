"""Replace each value x by log(1 + x), as is usual for counts."""

from gpupca.support.arrays import Array, array_library, entries_of

KEEPS_ZEROS = True


def apply(rows: Array) -> None:
    entries = entries_of(rows)
    array_library(entries).log1p(entries, out=entries)


def undo(rows: Array) -> None:
    array_library(rows).expm1(rows, out=rows)
