"""Keeping the data on the GPU, so that only the first of several passes crosses the bus."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from gpupca.backends import Backend
from gpupca.backends.base import device_dtype
from gpupca.engine.passes.prepare import Prepared
from gpupca.engine.passes.reader import Reader
from gpupca.engine.passes.scatter import Preparation
from gpupca.sources import Axis, Block, Part, Source
from gpupca.sources.base import DerivedSource
from gpupca.sources.dense import DenseSource
from gpupca.sources.weighted import WeightedSource
from gpupca.support.arrays import Array, Floats, Positions

# Longer blocks would leave the bus idle while the first is filled, and add to the memory.
_UPLOAD_BLOCK_BYTES = 64 << 20


def uploaded(reader: Reader) -> Reader:
    """Run one pass that copies a dense source to the device, and read from the copy afterwards."""
    source = reader.source
    whole = reader.backend.xp.empty((source.n_rows, source.n_columns), device_dtype(source.dtype))
    in_steps = replace(reader, limit_bytes=min(reader.limit_bytes, _UPLOAD_BLOCK_BYTES))
    weights = in_steps.reduce("upload", partial(_copy_task, whole), operator.add)
    copy: Source = DenseSource(whole)
    if weights:
        copy = WeightedSource(copy, np.concatenate(weights))
    return replace(reader, source=_Copy(copy, source))


def _copy_task(whole: Array, blocks: Iterator[Block], backend: Backend) -> list[Floats]:
    all_weights = []
    for values, start, weights, *_ in blocks:
        whole[start : start + len(values)] = values
        if weights is not None:
            all_weights.append(weights)
    return all_weights


class _Copy(DerivedSource):
    """Reads the copy, while messages still name the rows and columns of the original."""

    def __init__(self, copy: Source, original: Source) -> None:
        super().__init__(copy)
        self._copy, self.inner = copy, original

    def split(self, count: int, axis: Axis = "rows") -> Sequence[Part]:
        return self._copy.split(count, axis)

    def select(self, positions: Positions) -> Source:
        return _Copy(self._copy.select(positions), self.inner.select(positions))


class Kept:
    """A preparation that keeps the blocks of its first pass, and then reads nothing more.

    Sparse blocks are prepared on the host, so it is the result that is worth keeping. Every pass
    must be a single task over the same blocks.
    """

    def __init__(self, preparation: Preparation) -> None:
        self._preparation = preparation
        self._blocks: list[Prepared] | None = None

    def __call__(self, blocks: Iterable[Block], backend: Backend) -> Iterator[Prepared]:
        if self._blocks is None:
            self._blocks = [
                prepared._replace(values=backend.upload(prepared.values))
                for prepared in self._preparation(blocks, backend)
            ]
        return iter(self._blocks)
