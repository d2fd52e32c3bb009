"""Writing a matrix block by block, with its column names and row ids."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

from gpupca.options.policy import PathText
from gpupca.outputs.formats import TABLE_FORMATS, check_output, check_size, writer_module
from gpupca.outputs.tables import Table, open_tables

Sink: TypeAlias = Callable[[Any, Any], None]
"""Takes a batch of rows and their ids. All batches but the last have the same length."""

# A batch is a Zarr chunk or a Parquet row group.
_BATCH_BYTES = 16 << 20
_BATCH_ROWS = 1 << 17


class Layout(NamedTuple):
    n_columns: int
    dtype: Any
    names: Sequence[str] | None
    id_name: str | None


class RowWriter:
    """Gathers blocks of any length into batches of one length."""

    def __init__(self, sink: Sink, layout: Layout) -> None:
        import numpy as np

        row_bytes = max(1, layout.n_columns * np.dtype(layout.dtype).itemsize)
        length = min(_BATCH_ROWS, max(1, _BATCH_BYTES // row_bytes))
        self.n_rows = 0
        """Rows taken so far."""
        self._sink = sink
        self._has_ids = layout.id_name is not None
        self._batch = np.empty((length, layout.n_columns), layout.dtype)
        self._filled = 0
        self._ids: list[Any] = []

    def write(self, values: Any, ids: Any = None) -> None:
        """Add rows from a 2-D NumPy array, which may be reused afterwards."""
        import numpy as np

        if values.shape[1:] != self._batch.shape[1:]:
            raise ValueError(f"Got shape {values.shape} for {self._batch.shape[1]} columns.")
        if self._has_ids and (ids is None or len(ids) != len(values)):
            raise ValueError("With an id_name, every row needs an id.")
        done = 0
        while done < len(values):
            count = min(len(values) - done, len(self._batch) - self._filled)
            self._batch[self._filled : self._filled + count] = values[done : done + count]
            if self._has_ids:
                piece = ids[done : done + count]
                self._ids.append(np.array(piece, object if isinstance(piece, list) else None))
            done += count
            self._filled += count
            self.n_rows += count
            if self._filled == len(self._batch):
                self._flush()

    def finish(self) -> None:
        if self._filled or not self.n_rows:
            self._flush()

    def _flush(self) -> None:
        import numpy as np

        if len({piece.dtype.kind for piece in self._ids}) > 1:
            self._ids = [piece.astype(object) for piece in self._ids]
        ids = np.concatenate(self._ids or [np.empty(0, object)]) if self._has_ids else None
        self._sink(self._batch[: self._filled], ids)
        self._filled, self._ids = 0, []


@contextmanager
def open_rows(
    path: PathText,
    n_columns: int,
    dtype: Any,
    *,
    names: Sequence[str] | None = None,
    id_name: str | None = None,
    n_rows: int | None = None,
    inputs: Iterable[PathText] = (),
) -> Iterator[RowWriter]:
    """Write a matrix in the format of `path`'s extension. It appears when the block succeeds.

    `n_rows`, if it is known, lets a format that cannot hold so many refuse at once.
    A `.npy` file holds the numbers alone.
    """
    inputs = tuple(inputs)
    suffix = check_output(path, inputs)
    layout = Layout(n_columns, dtype, names, id_name)
    if n_rows is not None:
        check_size(path, n_rows, n_columns + (id_name is not None))
    open_sink = _open_as_table if suffix in TABLE_FORMATS else writer_module(suffix).open_matrix
    with open_sink(path, layout, inputs) as sink:
        writer = RowWriter(sink, layout)
        yield writer
        writer.finish()


@contextmanager
def _open_as_table(path: PathText, layout: Layout, inputs: Sequence[PathText]) -> Iterator[Sink]:
    names = layout.names or [f"x{position}" for position in range(layout.n_columns)]
    header = list(names) if layout.id_name is None else [layout.id_name, *names]
    with open_tables(path, ["Data"], inputs) as (_, [append]):

        def sink(values: Any, ids: Any) -> None:
            columns = list(values.T) if ids is None else [ids, *values.T]
            append(Table(header, columns, has_ids=ids is not None))

        yield sink
