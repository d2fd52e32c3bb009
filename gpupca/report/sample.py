"""The rows that the plots show, drawn in one read with memory that does not grow with the data."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpupca.sources import Block
from gpupca.support.arrays import Array, Floats, Positions

# Browsers draw this many points at once, without a GPU.
MOST_POINTS = 5000


@dataclass(frozen=True, eq=False)
class Sample:
    positions: Positions
    """Of the rows in the data, rising."""
    scores: Floats
    labels: list[str]
    n_rows: int
    """All the rows that count: with a weight above 0, and not left out for a missing value."""
    n_read: int

    @property
    def is_whole(self) -> bool:
        return len(self.positions) == self.n_rows


def draw_sample(blocks: Iterable[Block]) -> Sample:
    """Every row gets a random key and the lowest keys stay, whatever the sizes of the blocks."""
    rng, n_rows, n_read, bar = np.random.default_rng(0), 0, 0, 1.0
    kept: list[Array] = []
    for scores, start, weights, ids in blocks:
        keys, complete = rng.random(len(scores)), np.isfinite(scores[:, 0])
        if weights is not None:
            complete &= weights > 0
        n_rows, n_read = n_rows + int(complete.sum()), n_read + len(scores)
        rows = np.flatnonzero(complete & (keys < bar))
        rows = rows[np.argsort(keys[rows])[:MOST_POINTS]]
        names = np.full(len(rows), None) if ids is None else as_objects(ids[rows])
        new = [keys[rows], start + rows, scores[rows], names]
        joined = [np.concatenate(pair) for pair in zip(kept, new, strict=True)] if kept else new
        lowest = np.argsort(joined[0], kind="stable")[:MOST_POINTS]
        kept = [field[lowest] for field in joined]
        if len(lowest) == MOST_POINTS:
            bar = kept[0][-1]
    _, positions, scores, names = (field[np.argsort(kept[1])] for field in kept)
    labels = [
        f"row {position}" if is_empty(name) else str(name)
        for position, name in zip(positions, names, strict=True)
    ]
    return Sample(positions, scores.astype(np.float64), labels, n_rows, n_read)


def as_objects(values: Array) -> Array:
    # As objects, nanosecond dates would turn into integers.
    dates = values.dtype.kind == "M"
    return (np.datetime_as_string(values, "auto") if dates else values).astype(object)


def is_empty(value: Any) -> bool:
    return value is None or str(value).strip() in ("", "nan", "NaT", "<NA>")
