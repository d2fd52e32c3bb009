"""Passes outside a fit, and readying a source for them: counting its rows, or copying it."""

import operator
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any

from gpupca.backends import CPU, Backend, get_backend
from gpupca.engine.executors.cluster import find_cluster
from gpupca.engine.passes.reader import PassCounter, Reader
from gpupca.options.fit import Options
from gpupca.options.progress import ProgressCallback
from gpupca.sources import Block, Source
from gpupca.sources.parts import FixedSource
from gpupca.sources.spill import SpillSource, spill_bytes
from gpupca.sources.weighted import WeightedSource
from gpupca.storage.scratch import scratch_folder
from gpupca.support.arrays import DType, working_precision
from gpupca.support.threads import blas_limit

_LARGEST_BLOCK = 128 << 20
_SMALLEST_BLOCK = 16 << 10
# Below twice this, threads of our own cost more than BLAS's.
_VALUES_PER_THREAD = 1 << 22
# A thread holds a block with its temporaries, and the results that wait for their turn.
_BLOCKS_PER_THREAD = 8
# A worker keeps each part of its copy in one piece.
_LARGEST_HELD_PART = 1 << 30


def scan(
    source: Source,
    *,
    memory: int | str | None = None,
    client: Any = None,
    progress: ProgressCallback | bool | None = None,
    precision: DType | None = None,
    width: int = 0,
) -> Reader:
    """A reader for passes with small summaries, or with `width` results for each row.

    The work is done where the rows are: a copy to a GPU would take longer.
    """
    given = memory is not None or progress is not None
    budget = Options(memory=memory, progress=progress).memory_bytes if given else None
    cluster = find_cluster(client, source)
    if budget is not None and cluster is None and 2 * source.part_bytes > budget:
        source = source.via_scratch()
    # SciPy multiplies on one thread, and each stored entry meets every column of the result.
    sparse_work = (source.stored or 0) * (4 + width // 2)
    entries = source.n_rows * source.n_columns if source.stored is None else sparse_work
    wanted = (entries * (32 if source.costly else 1) + source.n_rows * width) // _VALUES_PER_THREAD
    workers = min(wanted, blas_limit.threads()) if wanted > 1 and source.device == "cpu" else 1
    backend = get_backend(source.device)
    limit = max(_LARGEST_BLOCK, backend.block_bytes)
    if budget is not None:
        # The caller's last block may keep a whole part alive while the threads read on.
        budget -= min(source.part_bytes, budget // 2)
        workers = max(1, min(workers, budget // (source.part_bytes + (16 << 20))))
        share = (budget // workers - source.part_bytes) // _BLOCKS_PER_THREAD
        # Where the parts leave no room, tiny blocks would cost much time and save little.
        limit = min(limit, max(_SMALLEST_BLOCK, share, budget // 64))
    return Reader(
        source,
        backend,
        working_precision(source.dtype) if precision is None else precision,
        workers,
        limit,
        PassCounter.of(progress),
        cluster=cluster,
    )


def needs_counting(source: Source) -> bool:
    """Weights from an array can be matched only to rows whose positions are known."""
    return isinstance(source, WeightedSource) and not source.rows_known


def counted(reader: Reader) -> Reader:
    """The same reader, after a pass that counts the rows if its weights need that."""
    source = reader.source
    if not (isinstance(source, WeightedSource) and needs_counting(source)):
        return reader
    inner = _count(replace(reader, source=source.inner))
    return replace(reader, source=WeightedSource(inner, source.weights))


@contextmanager
def copied(reader: Reader, sliceable: bool = False) -> Iterator[Reader]:
    """Read the source once, and give a reader of a binary copy of its values and weights.

    A cluster's workers keep the copy themselves, since they may share no disk with this process,
    unless it must be `sliceable`.
    """
    source = reader.source
    if isinstance(source, WeightedSource):
        with copied(replace(reader, source=source.inner), sliceable) as inner:
            yield replace(inner, source=WeightedSource(inner.source, source.weights))
        return
    size, reader = spill_bytes(source), replace(reader, backend=CPU)
    with ExitStack() as cleanup:
        spread = reader.cluster is not None and not sliceable
        if spread and size <= _LARGEST_HELD_PART * len(reader.groups()):
            held = FixedSource(source, [[part] for part in cleanup.enter_context(reader.held())])
            held.costly, held.part_bytes = False, 0
            yield replace(
                reader, source=_count(replace(reader, source=held, counter=PassCounter()))
            )
            return
        with (
            scratch_folder(size, "A temporary copy of the data") as folder,
            closing(reader.blocks("copying")) as blocks,
        ):
            spill = SpillSource(source, blocks, folder, cleanup)
        yield replace(reader, source=spill, cluster=None)


def _count(reader: Reader) -> Source:
    counts = reader.reduce("counting", _count_rows, operator.add)
    return FixedSource(reader.source, reader.groups(), counts)


def _count_rows(blocks: Iterator[Block], _: Backend) -> list[int]:
    return [sum(block.values.shape[0] for block in blocks)]
