"""A random sample of rows, drawn in one read with memory that does not grow with the data."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gpupca.sources import Block
from gpupca.support.arrays import Array, Floats, Positions


@dataclass(frozen=True, eq=False)
class Sample:
    positions: Positions
    """Of the rows in the data, rising."""
    values: Floats
    weights: Floats
    ids: Array
    """A row without an id has its position."""
    n_rows: int
    """All the rows that count: with a weight above 0, and not left out for a missing value."""
    n_read: int

    @property
    def is_whole(self) -> bool:
        return len(self.positions) == self.n_rows


def draw_sample(blocks: Iterable[Block], most: int, rng: np.random.Generator) -> Sample:
    """Every row gets a random key and the lowest keys stay, whatever the sizes of the blocks."""
    n_rows, n_read, held, bar = 0, 0, 0, 1.0
    pieces: list[list[Array]] = []
    for block in blocks:
        values, length = block.values, len(block.values)
        weights = np.ones(length) if block.weights is None else block.weights
        keys, counts = rng.random(length), np.isfinite(values[:, 0]) & (weights > 0)
        n_rows, n_read = n_rows + int(counts.sum()), n_read + length
        rows = np.flatnonzero(counts & (keys < bar))
        ids = block.ids_at(rows)
        pieces.append([keys[rows], block.start + rows, values[rows], weights[rows], ids])
        if (held := held + len(rows)) > 2 * most:
            pieces, held = [_lowest(pieces, most)], most
            bar = pieces[0][0].max()
    _, positions, values, weights, ids = _lowest(pieces, most)
    return Sample(positions, values, weights, ids, n_rows, n_read)


def _lowest(pieces: list[list[Array]], most: int) -> list[Array]:
    fields = [np.concatenate(field) for field in zip(*pieces, strict=True)]
    if len(keys := fields[0]) <= most:
        return fields
    kept = np.sort(np.argpartition(keys, most)[:most])
    return [field[kept] for field in fields]
