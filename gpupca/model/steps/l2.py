"""Divide each row by the length of the values that it has. A row of zeros stays as it is."""

import numpy as np

from gpupca.support.arrays import Array, array_library, entries_of, is_sparse, with_entries

KEEPS_ZEROS = True


def apply(rows: Array) -> None:
    entries = entries_of(rows)
    xp = array_library(entries)
    squares = with_entries(rows, xp.square(xp.where(xp.isfinite(entries), entries, 0.0)))
    lengths = xp.sqrt(squares.sum(axis=1))
    # Dividing by a length that overflowed would give zeros, and hide it.
    lengths = xp.where(xp.isfinite(lengths), xp.where(lengths > 0, lengths, 1.0), np.nan)
    entries /= np.repeat(lengths, np.diff(rows.indptr)) if is_sparse(rows) else lengths[:, None]
