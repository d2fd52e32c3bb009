"""Reading the rows of Dask chunks that lie side by side and do not fit in memory together."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import dask

from gpupca.sources.base import Block
from gpupca.storage.scratch_arrays import Strips, open_scratch_arrays
from gpupca.support.arrays import Array, Positions


@dataclass(frozen=True)
class ScratchBand:
    """Computes one chunk at a time, and sets it aside in a temporary file."""

    array: Any
    number: int
    start: int
    positions: Positions | None
    values_of: Callable[[int, Array], Array]
    """Takes a chunk's place in the band and the chunk, and gives a plain NumPy array."""

    def blocks(self, length: int) -> Iterator[Block]:
        band = self.array.blocks[self.number]
        with open_scratch_arrays(band.nbytes) as scratch:
            strips = Strips(scratch)

            def put(place: int, chunk: Array) -> None:
                strips.add(place, self.values_of(place, chunk))

            chunks = enumerate(band.to_delayed().flat)
            dask.compute(*(dask.delayed(put)(*each) for each in chunks), scheduler="sync")
            for first in range(0, band.shape[0], length):
                values = strips[first : min(first + length, band.shape[0])]
                chosen = values if self.positions is None else values.take(self.positions, axis=1)
                yield Block(chosen, self.start + first)
