"""Missing values: finding the first, the means that fill them, and the rows that remain."""

import operator
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np

from gpupca.backends import Backend
from gpupca.backends.base import Shifter
from gpupca.engine.passes.prepare import kept_rows, rows_to_keep, shortened
from gpupca.engine.passes.reader import Reader
from gpupca.errors import InputError
from gpupca.sources import Block
from gpupca.support.arrays import FLOAT64, Array, DType, Floats, is_sparse, row_of_entries, to_host

FIT_FIXES = (
    "Use missing='drop' to leave out such rows, or missing='mean' to fill in the column's mean"
)


def refuse_missing(reader: Reader, fix: str = FIT_FIXES) -> None:
    """Raise for the first NaN or infinity in a row that counts, if there is one."""
    source = reader.source
    with closing(reader.map("checking", _finder)) as findings:
        for start, found in findings:
            if found is not None:
                row, column, value = found
                kind = "a missing value (NaN)" if np.isnan(value) else "an infinity"
                raise InputError(
                    f"The data has {kind} at row {source.row_label(start + row)}, "
                    f"column {source.column_label(column)}. {fix}."
                )


def _finder(_: Backend) -> Callable[[Block], tuple[int, int, float] | None]:
    return _first_missing


def _first_missing(block: Block) -> tuple[int, int, float] | None:
    rows, columns, found = _missing_cells(to_host(block.values))
    counted = np.arange(len(rows)) if block.weights is None else np.flatnonzero(block.weights[rows])
    if not len(counted):
        return None
    first = counted[0]
    return int(rows[first]), int(columns[first]), float(found[first])


def _missing_cells(values: Array) -> tuple[Array, Array, Array]:
    if is_sparse(values):
        entries = np.flatnonzero(~np.isfinite(values.data))
        return row_of_entries(values, entries), values.indices[entries], values.data[entries]
    rows, columns = np.nonzero(~np.isfinite(values))
    return rows, columns, values[rows, columns]


class _Means(NamedTuple):
    means: Floats
    weights: Floats
    """The weight of the values present in each column."""


def present_means(reader: Reader) -> Floats:
    """Each column's mean over the values that are there."""
    precision = FLOAT64 if reader.source.weighted else reader.precision
    task = partial(_means_task, reader.source.n_columns, precision)
    means, weights = reader.reduce("means", task, _merge_means, any_order=True)
    if not weights.all():
        raise InputError(
            f"Column {reader.source.column_label(int(np.argmin(weights)))} has no values, so "
            "missing='mean' has no mean to fill in. Leave it out with columns=."
        )
    return means


def _means_task(width: int, precision: DType, blocks: Iterator[Block], backend: Backend) -> _Means:
    total, backend = _Means(np.zeros(width), np.zeros(width)), backend.plain
    dense_means = partial(
        _dense_means, backend, backend.shifter(precision, writable=True), precision
    )
    for values, _, weights, _ in kept_rows(shortened(blocks, backend), backend, drop_missing=False):
        means = _sparse_means if is_sparse(values) else dense_means
        total = _merge_means(total, means(values, weights))
    return total


def _merge_means(left: _Means, right: _Means) -> _Means:
    weights = left.weights + right.weights
    # From the heavier side, so that a far value of little weight costs the mean no digits.
    heavier = np.where(left.weights >= right.weights, left.means, right.means)
    step = (left.means - heavier) * left.weights + (right.means - heavier) * right.weights
    return _Means(heavier + _ratio(step, weights), weights)


def _dense_means(
    backend: Backend, shifter: Shifter, precision: DType, values: Array, weights: Floats | None
) -> _Means:
    """Taken about the heaviest value of each column, which makes a constant column exact."""
    xp = backend.xp
    absent = ~xp.isfinite(values)
    heaviest = 0 if weights is None else int(weights.argmax())
    origin = values[heaviest].astype(precision)
    late = backend.upload(np.flatnonzero(to_host(absent[heaviest])))
    if len(late):
        present = ~to_host(absent[:, late])
        rows = (present if weights is None else present * weights[:, None]).argmax(axis=0)
        origin[late] = values[backend.upload(rows), late]
        origin[~xp.isfinite(origin)] = 0
    row_weights = None if weights is None else backend.upload(weights)[:, None]

    def add_up(cells: Array) -> Floats:
        if row_weights is not None:
            cells *= row_weights
        return np.asarray(to_host(backend.column_sums(cells)))

    present_weight = add_up(shifter(~absent, None))
    left = shifter(values, origin)
    xp.copyto(left, 0, where=absent)
    return _Means(to_host(origin) + _ratio(add_up(left), present_weight), present_weight)


def _sparse_means(values: Array, weights: Floats | None) -> _Means:
    """The mean, then the mean of what is left, which makes a constant column exact."""
    weights = np.ones(values.shape[0]) if weights is None else weights
    add_up: Callable[..., Array] = partial(np.bincount, values.indices, minlength=values.shape[1])
    entry_weights = np.repeat(weights, np.diff(values.indptr))
    present = np.isfinite(values.data)
    has_zeros = add_up() < values.shape[0]
    zeros_weight = np.where(has_zeros, weights.sum() - add_up(entry_weights), 0.0)
    present_weight = zeros_weight + add_up(entry_weights * present)
    means = np.zeros(values.shape[1])
    for _ in range(2):
        left = np.where(present, values.data - means[values.indices], 0.0).astype(FLOAT64)
        means += _ratio(add_up(left * entry_weights) - means * zeros_weight, present_weight)
    return _Means(means, present_weight)


def _ratio(amount: Array, weight: Floats) -> Floats:
    return np.asarray(amount / np.where(weight > 0, weight, 1.0))


def row_weights(reader: Reader, drop_missing: bool) -> Floats:
    """Every row's weight, with 0 for a row that is left out."""
    return np.concatenate(reader.reduce("rows", partial(_weights_task, drop_missing), operator.add))


def _weights_task(drop_missing: bool, blocks: Iterator[Block], backend: Backend) -> list[Floats]:
    pieces = []
    for values, _, weights, _ in blocks:
        kept = rows_to_keep(values, weights, backend, drop_missing)
        weights = np.ones(values.shape[0]) if weights is None else weights
        pieces.append(weights if kept is None else weights * kept)
    return pieces
