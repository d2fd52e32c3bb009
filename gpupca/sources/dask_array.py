"""Dask arrays: any chunking, unknown sizes, and dense, masked, sparse or CuPy chunks."""

import copy
import math
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

import dask.array
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef

from gpupca.errors import InputError
from gpupca.sources.base import ALL, Axis, Part, SliceableSource, Source, matrix_shape
from gpupca.sources.collection import (
    ChunkMap,
    ChunkSource,
    CollectionSource,
    check_dtype,
    guess_rows,
)
from gpupca.sources.dense import array_source, to_scipy
from gpupca.sources.parts import Deferred, Joined, paced
from gpupca.support.arrays import (
    Array,
    DType,
    Positions,
    is_instance,
    is_on_gpu,
    is_sparse,
    to_dense,
    to_host,
    working_precision,
)

# Smaller chunks share a task, whose summary would otherwise cost more than they do.
_TASK_BYTES = 8 << 20
_STRIP_BYTES = 32 << 20
_GUESSED_DENSITY = 0.01
_GUESSED_ROW_ENTRIES = 200


class DaskArraySource(CollectionSource):
    """Reads bands: the chunks that lie side by side."""

    def __init__(self, array: Any) -> None:
        if array.ndim != 2:
            matrix_shape(array.shape)
        if math.isnan(array.shape[1]):
            array = array.copy().compute_chunk_sizes()
        self._array = array
        self.n_columns, self.dtype = int(array.shape[1]), array.dtype
        self._via_scratch = False
        self.rows_known = not math.isnan(array.shape[0])
        self.rows_guessed = not self.rows_known
        guess = guess_rows(array.numblocks[0], self.n_columns)
        self.n_rows = int(array.shape[0]) if self.rows_known else guess
        self.copies_blocks = isinstance(array._meta, np.ma.MaskedArray)
        if self.copies_blocks:
            # A masked cell is read as NaN.
            self.rounds_integers = self.dtype.kind in "iu"
            self.dtype = working_precision(self.dtype)
        self._row_bytes = self.n_columns * self.dtype.itemsize
        if is_sparse(array._meta):
            entries = math.ceil(min(_GUESSED_DENSITY * self.n_columns, _GUESSED_ROW_ENTRIES))
            self.stored, self._row_bytes = self.n_rows * entries, entries * 12
        elif is_on_gpu(array._meta):
            self.device = f"cuda:{array._meta.device.id}"
        if self.rows_known and self.stored is None:
            copies = (not _is_computed(array)) + (array.numblocks[1] > 1)
            self.part_bytes = copies * max(array.chunks[0]) * self._row_bytes
        sizes = None if self.stored is None else (self.stored, self.n_rows)
        self._opener = _BandOpener(array.numblocks[1], self.n_columns, self.dtype, sizes)

    def via_scratch(self) -> "DaskArraySource":
        heights, widths = self._array.chunks
        if self._via_scratch or not self.part_bytes or len(widths) == 1 or self.device != "cpu":
            return self
        twin = copy.copy(self)
        twin._via_scratch, twin.portable, twin.costly, twin.copies_blocks = True, False, True, True
        # A chunk, its copy on the way to the file, and the strips of a row that is wider.
        twin.part_bytes = 2 * max(max(heights) * max(widths) * self.dtype.itemsize, self._row_bytes)
        return twin if twin.part_bytes < self.part_bytes else self

    def select(self, positions: Positions) -> "DaskArraySource":
        chosen = self._selected(positions)
        chosen._opener = replace(self._opener, positions=chosen.positions)
        return chosen

    def split(self, count: int, axis: Axis = "rows") -> Sequence[Part]:
        starts, heights = self._starts(), self._array.chunks[0]
        if self._via_scratch:
            return [self._scratch_band(number, start or 0) for number, start in enumerate(starts)]
        graph, keys = self._graph
        return [
            Deferred(
                graph,
                tuple(key for band in keys[first:stop] for key in band),
                partial(self._opener.join, starts[first] or 0, heights[first:stop]),
            )
            for first, stop in self._runs(count)
        ]

    def lazily(self, each: ChunkMap) -> Any:
        array, name = self._array, f"gpupca-{uuid.uuid4().hex}"
        layer = {}
        for number, (band, start) in enumerate(
            zip(array.__dask_keys__(), self._starts(), strict=True)
        ):
            height = array.chunks[0][number]
            apply = partial(self._opener.apply, each.function, number, start, height)
            layer[name, number, 0] = Task((name, number, 0), apply, *map(TaskRef, band))
        like = array._meta if self.device != "cpu" else np.empty(0)
        return dask.array.Array(
            HighLevelGraph.from_collections(name, layer, [array]),
            name,
            (array.chunks[0], (each.width,)),
            meta=like.astype(each.dtype).reshape(0, 0),
        )

    @cached_property
    def _graph(self) -> tuple[dict[Any, Any], list[list[Any]]]:
        chunks = self._array.to_delayed()
        return dict(chunks[0, 0].dask), [[chunk.key for chunk in band] for band in chunks]

    def _scratch_band(self, number: int, start: int) -> Part:
        from gpupca.sources.dask_band import ScratchBand

        heights, widths = self._array.chunks

        def values_of(place: int, chunk: Array) -> Array:
            source = _opened(chunk, heights[number], widths[place], self.dtype)
            return to_host(to_dense(source.read(ALL, ALL)))

        return ScratchBand(self._array, number, start, self._opener.positions, values_of)

    def _starts(self) -> list[int | None]:
        heights = self._array.chunks[0]
        if not self.rows_known:
            return [None] * len(heights)
        return list(accumulate(heights[:-1], initial=0))

    def _runs(self, count: int) -> list[tuple[int, int]]:
        """Stretches of bands, each for one task. A band of unknown height stands alone."""
        most_rows = min(_TASK_BYTES / max(1, self._row_bytes), self.n_rows / count)
        runs: list[tuple[int, int]] = []
        rows = math.inf
        for band, height in enumerate(self._array.chunks[0]):
            rows += height
            if rows <= most_rows:
                runs[-1] = runs[-1][0], band + 1
            else:
                runs.append((band, band + 1))
                rows = height
        return runs


class StoredArraySource(DaskArraySource):
    """A Zarr array or an HDF5 dataset that the user has opened."""

    lazy = False

    def __init__(self, stored: Any) -> None:
        n_rows, n_columns = matrix_shape(stored.shape)
        step = stored.chunks[0] if stored.chunks else 1
        rows = step * max(1, _TASK_BYTES // max(1, step * n_columns * stored.dtype.itemsize))
        # A band that is too large can be read in strips of whole chunks.
        height, grain = max(1, min(rows, n_rows)), stored.chunks[1] if stored.chunks else n_columns
        strip = grain * max(1, _STRIP_BYTES // max(1, height * grain * stored.dtype.itemsize))
        bands = (min(rows, n_rows) or -1, min(strip, n_columns) or -1)
        super().__init__(dask.array.from_array(stored, bands, name=False))
        self.portable = not is_instance(stored, "h5py", "Dataset")


@dataclass(frozen=True)
class _BandOpener:
    width: int
    """Chunks in a band."""
    n_columns: int
    dtype: DType
    sizes: tuple[int, int] | None
    """The entries that a sparse array is guessed to have, and its rows."""
    positions: Positions | None = None

    def join(self, start: int, heights: Sequence[float], chunks: list[Array]) -> Part:
        bands = [chunks[first : first + self.width] for first in range(0, len(chunks), self.width)]
        sources = [self._open(*pair) for pair in zip(bands, heights, strict=True)]
        return Joined([paced(each.split(1)[0], each, self.sizes) for each in sources], start)

    def apply(
        self,
        function: Callable[[Source], Any],
        number: int,
        start: int | None,
        height: float,
        *band: Array,
    ) -> Any:
        return function(ChunkSource(self._open(band, height), number, start))

    def _open(self, band: Sequence[Array], height: float) -> Source:
        values = band[0] if len(band) == 1 else _side_by_side(band)
        source = _opened(values, height, self.n_columns, self.dtype)
        return source if self.positions is None else source.select(self.positions)


def _opened(values: Array, height: float, width: int, dtype: DType) -> SliceableSource:
    """Hold computed values to what the array declares. `height` is NaN if it is unknown."""
    source = array_source(values)
    source.check_numeric()
    for what, declared, found in (
        ("columns", width, source.n_columns),
        ("rows", height, source.n_rows),
    ):
        if declared != found and not math.isnan(declared):
            raise InputError(
                f"The Dask array declares {declared} {what}, but its chunks have {found}. Give "
                "map_blocks the true chunks=, or call compute_chunk_sizes()."
            )
    check_dtype(source, dtype)
    return source if np.can_cast(source.dtype, dtype) else array_source(values.astype(dtype))


def _side_by_side(chunks: Sequence[Array]) -> Array:
    if any(map(is_sparse, chunks)):
        import scipy.sparse

        pieces = [scipy.sparse.csr_array(to_scipy(chunk)) for chunk in chunks]
        return scipy.sparse.hstack(pieces, format="csr")
    masked = any(isinstance(chunk, np.ma.MaskedArray) for chunk in chunks)
    return (np.ma.concatenate if masked else np.concatenate)(chunks, axis=1)


def _is_computed(array: Any) -> bool:
    """Whether the chunks exist already, here or on a cluster, and so take no more memory."""
    first = array.__dask_graph__()[array.name, 0, 0]
    return isinstance(first, DataNode | TaskRef) or hasattr(first, "shape")
