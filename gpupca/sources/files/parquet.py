"""A Parquet file, as a table whose pieces are its row groups."""

import json
import uuid
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from gpupca.errors import InputError, OptionError
from gpupca.options.reading import ReadOptions
from gpupca.outputs.cells import arrow_numbers
from gpupca.sources.arrow import index_columns, index_header
from gpupca.sources.base import Source
from gpupca.sources.locations.location import Location
from gpupca.sources.roles import SAMPLE_ROWS
from gpupca.sources.tables.arrow import open_arrow
from gpupca.support.arrays import Floats

_KIND = "a Parquet file"
_WIDE_TYPES = {pa.int32(), pa.uint32(), pa.int64(), pa.uint64(), pa.float64()}
# Not powers of two: columns so far apart would share the same few lines of the cache.
_BATCH_BYTES = 20_000_000
_BATCH_ROWS = (1000, 100_000)
_BUFFER_BYTES = 64 << 10
# A column being read holds its dictionary and a page, as stored and decoded.
_COLUMN_BYTES = 3 << 20


@dataclass(frozen=True)
class _File:
    location: Location = field(compare=False)
    token: uuid.UUID = field(default_factory=uuid.uuid4)
    """Names this opening of the file, in every process."""


@lru_cache(maxsize=4)
def _footer(file: _File) -> Any:
    """It grows with the file, so it is neither sent with a part nor parsed for each."""
    with file.location.open() as stream:
        return pyarrow.parquet.read_metadata(stream)


@dataclass(frozen=True)
class _RowGroup:
    file: _File
    names: tuple[str, ...]
    index: int
    start: int
    cell_bytes: int
    threaded: bool
    """Whether Arrow's threads decode it, for want of row groups to keep ours busy."""
    numbering: range | None
    """The whole file's values of the last of `names`, if that column is not stored."""

    def batches(
        self, positions: Sequence[int], length: int | None = None
    ) -> Generator[Any, None, None]:
        location, names = self.file.location, [self.names[position] for position in positions]
        length = length or _batch_rows(len(names) * self.cell_bytes, self.threaded)
        with location.reading(_KIND), _open_stream(location) as stream:
            footer = _footer(self.file)
            reader = pyarrow.parquet.ParquetFile(
                stream,
                metadata=footer,
                # Otherwise a row group, which may take gigabytes, is read whole.
                buffer_size=_BUFFER_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
            )
            rows, declared = 0, footer.row_group(self.index).num_rows
            length = min(length, declared)
            numbering = self.numbering if self.names[-1] in names else None
            stored = [name for name in names if numbering is None or name != self.names[-1]]
            for batch in reader.iter_batches(length, [self.index], stored, self.threaded):
                if numbering is not None:
                    ids = numbering[self.start + rows :][: batch.num_rows]
                    batch = batch.append_column(
                        self.names[-1], arrow_numbers(np.arange(ids.start, ids.stop, ids.step))
                    )
                rows += batch.num_rows
                yield batch if batch.schema.names == names else batch.select(names)
            if rows != declared:
                raise ValueError("a row group has other rows than it declares")


def open_parquet(location: Location, options: ReadOptions) -> Source:
    if options.skip_rows:
        raise OptionError(f"skip_rows is for text and Excel, but {location.label} is Parquet.")
    file = _File(location)
    with location.reading(_KIND):
        footer = _footer(file)
        schema = footer.schema.to_arrow_schema()
        groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
        schema = schema.with_metadata(footer.metadata or {})
        indexes = index_columns(schema)
        index, levels, numbering = next(iter(indexes), None), indexes[1:], None
        if named := _named_range(schema, footer.num_rows):
            index, numbering = named
            schema = schema.append(pa.field(index, pa.int64()))
        names = tuple(name for name in schema.names if name not in levels)
        _check(location, footer, groups, names)
        starts = [0, *accumulate(group.num_rows for group in groups)]
        # One column of another type is likely to hold the ids.
        narrow = sum(kind == pa.float32() for kind in schema.types) >= len(names) - 1
        cell_bytes, few = 4 if narrow else 8, location.is_local and len(groups) < 2 * pa.cpu_count()
        threaded = few and starts[-1] * len(names) * cell_bytes > _BATCH_BYTES
        pieces = [
            _RowGroup(file, names, number, starts[number], cell_bytes, threaded, numbering)
            for number, group in enumerate(groups)
            if group.num_rows
        ]
        schema = pa.schema([schema.field(name) for name in names])
        samples = _samples(schema, next((group for group in groups if group.num_rows), None))
    if index is not None and not index_header(index):
        place, index = names.index(index), ""
        schema = schema.set(place, schema.field(place).with_name(index))
    source = open_arrow(
        schema,
        samples,
        partial(_top, pieces, schema),
        pieces,
        options,
        label=location.label,
        n_rows=starts[-1],
        index=index,
    )
    largest = max((group.total_byte_size for group in groups), default=0)
    row_bytes = len(names) * cell_bytes
    batch = min(starts[-1], _batch_rows(row_bytes, threaded)) * row_bytes
    held = min(2 * largest, _COLUMN_BYTES * footer.num_columns)
    source.part_bytes = held + 3 * batch + location.buffer_bytes
    source.paths, source.costly = location.paths, not location.is_local
    if levels:
        source.notes += (f"Left out the further levels of the index: {', '.join(levels)}.",)
    return source


def _open_stream(location: Location) -> Any:
    """Arrow reads its own files with no help from Python, and so on several threads."""
    return pa.OSFile(location.path) if location.is_local else location.open()


def _batch_rows(row_bytes: int, threaded: bool) -> int:
    """Arrow's threads wait for each other after every batch, so theirs are twice as long."""
    fewest, most = _BATCH_ROWS
    return (1 + threaded) * min(most, max(fewest, _BATCH_BYTES // max(1, row_bytes)))


def _named_range(schema: Any, n_rows: int) -> tuple[str, range] | None:
    """pandas stores an index of evenly spaced whole numbers, such as ids from 1, as its bounds."""
    match json.loads((schema.metadata or {}).get(b"pandas", "{}")).get("index_columns"):
        case [{"name": str(name), "start": start, "stop": stop, "step": step}]:
            numbering = range(start, stop, step)
            # Other tools filter the rows, and keep the metadata as it was.
            if len(numbering) == n_rows and name not in schema.names:
                return name, numbering
    return None


def _check(location: Location, footer: Any, groups: list[Any], names: tuple[str, ...]) -> None:
    if len(set(names)) < len(names):
        raise InputError(f"{location.label} has columns of the same name. Give them distinct ones.")
    if location.policy is not None:
        declared = sum(group.total_byte_size for group in groups)
        cells = sum(group.num_rows for group in groups) * footer.num_columns
        location.check_size(max(declared, 4 * cells))


def _samples(schema: Any, group: Any) -> Floats:
    """From the statistics, since reading one value of a column costs a whole page."""
    samples = dict.fromkeys(schema.names, 0.0)
    # Narrower types cannot hold a date.
    wide = {field.name for field in schema if field.type in _WIDE_TYPES}
    for column in map(group.column, range(group.num_columns)) if group and wide else ():
        if column.path_in_schema in wide and (statistics := column.statistics) is not None:
            samples[column.path_in_schema] = statistics.max if statistics.has_min_max else np.nan
    return np.array(list(samples.values()), np.float64)


def _top(pieces: Sequence[_RowGroup], schema: Any, positions: list[int]) -> Sequence[Any]:
    if not pieces:
        return [pa.nulls(0, schema.field(position).type) for position in positions]
    with closing(pieces[0].batches(positions, SAMPLE_ROWS)) as batches:
        return list(next(batches).columns)
