"""Refusing a row of text whose parsing would exhaust the memory, before it is parsed."""

import io
import re
from itertools import islice

from gpupca.errors import InputError
from gpupca.support.sizes import format_size

# Room for 1.6 million numbers with all their digits, or for the genotypes of a large SNP array.
LONGEST_ROW = 32_000_000
MOST_CELLS = 3_000_000

_FIX = "store so wide a matrix as .npy or Zarr"


def check_length(held: bytes | bytearray, fresh: bytes, label: str) -> None:
    """Refuse the line that starts in `held` and goes on in `fresh`, if it is too long."""
    if len(held) + len(fresh) > LONGEST_ROW:
        start = max(held.rfind(b"\n"), held.rfind(b"\r")) + 1
        ends = [end for end in (fresh.find(b"\n"), fresh.find(b"\r")) if end >= 0]
        if len(held) - start + min(ends, default=len(fresh)) > LONGEST_ROW:
            raise row_too_long(label)


def check_cells(text: bytes, marks: str, label: str) -> None:
    """Refuse a line that any of `marks` would divide into too many cells."""
    lines = io.BytesIO(text) if len(text) > MOST_CELLS else ()
    for line in (line for line in lines if len(line) > MOST_CELLS):
        for mark in (mark.encode() for mark in marks):
            gaps = re.finditer(b" +" if mark == b" " else re.escape(mark), line)
            if line.count(mark) >= MOST_CELLS and any(islice(gaps, MOST_CELLS - 1, None)):
                raise InputError(
                    f"{label} has a row of over {MOST_CELLS:,} cells. Check that its lines end "
                    f"where its rows do, or {_FIX}."
                )


def row_too_long(label: str) -> InputError:
    return InputError(
        f"{label} has a row of over {format_size(LONGEST_ROW)}, or a quote that is never closed. "
        f"Fix the quote, or {_FIX}."
    )
