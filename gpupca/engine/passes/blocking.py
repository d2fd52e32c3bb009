"""How many rows make a block. The planner prices the same lengths that the reader uses."""

from dataclasses import dataclass

# Each block of a symmetric product ends with sweeps over the whole d x d result.
_SCATTER_ROWS = 4096
# A product with a few vectors reads its block twice, the second time from the cache.
_PRODUCT_ROWS = 256
# SciPy's set-up, and adding up results as wide as the data, need long blocks to pay off.
_SPARSE_ENTRIES = 1 << 21
_SPARSE_ROWS = 1 << 15
SPARSE_ENTRY_BYTES = 40
"""Peak bytes per stored entry while a sparse block is cast, shifted and summed."""


@dataclass(frozen=True)
class Blocking:
    width: int
    """Values in a row, or in a column when the blocks are columns."""
    itemsize: int
    density: float | None
    """None for dense data."""
    ideal_bytes: int
    limit_bytes: int

    def length(self, scatter: bool = False, shares: int = 1) -> int:
        """Rows in a block as it is read."""
        if self.density is None:
            return self.dense_length(scatter, shares)
        entries = min(
            max(_SPARSE_ENTRIES, self.ideal_bytes // 8), self.limit_bytes // SPARSE_ENTRY_BYTES
        )
        rows = int(entries / max(1.0, self.density * self.width))
        longest = max(_SPARSE_ROWS, self.width, self.ideal_bytes >> 12)
        return max(1, min(rows, longest, self.limit_bytes // 256))

    def dense_length(self, scatter: bool = False, shares: int = 1) -> int:
        """Rows in a dense block, or in a piece of a sparse one that is made dense."""
        row_bytes = self.width * self.itemsize
        least = shares * (_SCATTER_ROWS if scatter else _PRODUCT_ROWS)
        rows = min(max(least, self.ideal_bytes // row_bytes), self.limit_bytes // row_bytes)
        return 1 << max(0, rows.bit_length() - 1)
