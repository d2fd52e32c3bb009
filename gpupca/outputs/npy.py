"""`.npy` files whose number of rows is known only at the end."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from gpupca.options.policy import PathText
from gpupca.outputs.rows import Layout, Sink
from gpupca.storage.atomic import atomic_path
from gpupca.support.arrays import Array


@contextmanager
def open_matrix(path: PathText, layout: Layout, inputs: Sequence[PathText]) -> Iterator[Sink]:
    n_rows = 0
    with atomic_path(path, inputs) as draft, draft.open("wb") as file:

        def write_header() -> None:
            # NumPy pads a header so that the first axis can grow without moving the data.
            description = np.lib.format.dtype_to_descr(np.dtype(layout.dtype))
            shape = (n_rows, int(layout.n_columns))
            header = {"descr": description, "fortran_order": False, "shape": shape}
            file.seek(0)
            np.lib.format.write_array_header_1_0(file, header)

        def sink(values: Array, ids: Array) -> None:
            nonlocal n_rows
            file.write(values.data)
            n_rows += len(values)

        write_header()
        yield sink
        write_header()
