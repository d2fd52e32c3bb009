"""How far some columns ever stray from their means."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from gpupca.backends import Backend
from gpupca.engine.passes.prepare import kept_rows
from gpupca.engine.passes.reader import Reader
from gpupca.sources import Block
from gpupca.support.arrays import Floats, Positions, is_sparse, to_host


def largest_deviations(
    reader: Reader, columns: Positions, means: Floats, drop_missing: bool
) -> Floats:
    """One pass over the rows that count. A missing value is taken to lie at the mean."""
    task = partial(_task, columns, means, drop_missing)
    return reader.reduce("extremes", task, np.maximum, any_order=True)


def _task(
    columns: Positions, means: Floats, drop_missing: bool, blocks: Iterator[Block], backend: Backend
) -> Floats:
    largest = np.zeros(len(columns))
    for values, *_ in kept_rows(blocks, backend, drop_missing):
        # These columns are nearly constant and not zero, so they are full even in sparse data.
        chosen = values[:, columns].toarray() if is_sparse(values) else to_host(values[:, columns])
        deviations = np.where(np.isfinite(chosen), np.abs(chosen - means), 0.0)
        largest = np.maximum(largest, deviations.max(axis=0))
    return largest
