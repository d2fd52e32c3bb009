"""The first pass of every fit: means, and variances or the whole covariance, in one read."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gpupca.backends import Backend
from gpupca.engine.passes.prepare import (
    Prepared,
    RowPreparation,
    choose_shift,
    cut,
    kept_rows,
    shortened,
)
from gpupca.engine.passes.reader import Merge, Reader, Task
from gpupca.engine.passes.rounding import Rounding, unit_roundoff
from gpupca.engine.passes.scatter import ScatterSum, scatter_slack
from gpupca.sources import Block
from gpupca.support.arrays import FLOAT64, Array, Floats, is_sparse, to_host

LEAST_WEIGHT = 1.1
"""Variances divide by the sum of weights less 1. Shares that round to just over 1 must fail."""

# Variances alone are added up in float64, which can spare some digits.
_VARIANCE_SLACK = 8.0
_SAMPLE_ROWS = 128
_SAMPLE_VALUES = 1 << 17
_BLOCKS_BETWEEN_CHECKS = 16
_UPDATE_VALUES = 1 << 18


class NotFiniteError(ArithmeticError):
    """A sum is NaN or infinite: the data has a missing value, or its squares overflow."""


@dataclass(frozen=True)
class Moments:
    """The mean is `shift + offset`, kept apart so that a large shift costs the offset no digits."""

    rows: int
    weight: float
    shift: Floats
    offset: Floats
    scatter: Array
    """Weighted sums of products about the mean: d x d, or only the diagonal."""
    rounding: Rounding

    @property
    def squares(self) -> Floats:
        """The diagonal of the scatter."""
        scatter = self.scatter
        return np.array(to_host(scatter if scatter.ndim == 1 else scatter.diagonal()))


class MomentSum:
    """The moments of prepared blocks, from all of which `shift` has been subtracted."""

    def __init__(
        self, backend: Backend, width: int, full: bool, piece_length: int, shift: Floats | None
    ) -> None:
        self._backend = backend
        self._shift = np.zeros(width) if shift is None else shift
        self._products = ScatterSum(backend, width, full, piece_length)
        self._rows, self._blocks = 0, 0
        self._weight = self._rounded_weight = 0.0

    def add(self, prepared: Prepared, weights: Floats | None) -> None:
        rows = prepared.values.shape[0]
        self._products.add(prepared)
        self._rows += rows
        if weights is None:
            self._weight = self._rounded_weight = float(self._rows)
        else:
            self._weight += float(weights.sum())
            # The rows were multiplied by rounded roots, whose squares alone centre them exactly.
            roots = np.sqrt(weights).astype(prepared.values.dtype)
            self._rounded_weight += float(np.square(roots, dtype=FLOAT64).sum())
        self._blocks += 1
        if self._blocks % _BLOCKS_BETWEEN_CHECKS == 0:
            _require_finite(self._products.squares())

    def moments(self, center: bool = True) -> Moments:
        """Call it once. Without `center`, the mean is taken to be zero."""
        _require_finite(self._products.squares())
        scatter, rounding = self._products.finish()
        offset = to_host(self._products.sums) / self._rounded_weight * center
        _add_outer(self._backend, scatter, -self._rounded_weight, offset)
        return Moments(self._rows, self._weight, self._shift, offset, scatter, rounding)


def moments_pass(
    reader: Reader, preparation: RowPreparation, center: bool, full: bool, tol: float
) -> Moments | None:
    """None if no row counts. Unless the preparation has a shift, each task finds its own."""
    piece_length = reader.blocking().dense_length(scatter=True)
    # SciPy adds up a whole sparse column in one chain, which a tight tolerance must cut short.
    sparse_length = max(256, int(tol / 32 / unit_roundoff(FLOAT64)))
    task: Task[Moments | None] = partial(
        _task, preparation, center, full, piece_length, sparse_length
    )
    merge: Merge[Moments | None] = partial(merge_moments, reader.backend)
    stage = "covariance" if full else "variances"
    return reader.reduce(stage, task, merge, scatter=full, any_order=True)


def _task(
    preparation: RowPreparation,
    center: bool,
    full: bool,
    piece_length: int,
    sparse_length: int,
    blocks: Iterator[Block],
    backend: Backend,
) -> Moments | None:
    blocks = (piece for block in blocks for piece in _cut_if_sparse(block, sparse_length))
    kept = kept_rows(
        blocks if full else shortened(blocks, backend), backend, preparation.drop_missing
    )
    first = next(kept, None)
    if first is None:
        return None
    if center and preparation.shift is None:
        # From the task's first rows, so that no look at the data is needed beforehand. A poor
        # shift only costs time, since the bound on the rounding shows it.
        slack = scatter_slack(preparation.precision) if full else _VARIANCE_SLACK
        preparation = replace(preparation, shift=rough_centre(first.values, preparation, slack))
    total = MomentSum(backend, first.values.shape[1], full, piece_length, preparation.shift)
    prepare = preparation.on(backend, first.weights is not None)
    for block in itertools.chain([first], kept):
        total.add(prepare(block), block.weights)
    return total.moments(center)


def _cut_if_sparse(block: Block, length: int) -> Iterator[Block]:
    is_long = is_sparse(block.values) and block.values.shape[0] > length
    return cut(block, length) if is_long else iter([block])


def rough_centre(values: Array, preparation: RowPreparation, slack: float) -> Floats | None:
    fill, precision = preparation.fill, preparation.precision
    rows, width = values.shape
    wanted = max(8, min(_SAMPLE_ROWS, _SAMPLE_VALUES // width))
    sparse = is_sparse(values)
    sample = values[:: -(-rows // (_SAMPLE_ROWS if sparse else wanted))]
    if not sparse:
        return choose_shift(*_mean_and_spread(to_host(sample), fill), precision, slack, sparse)
    crowded = np.flatnonzero(2 * np.bincount(sample.indices, minlength=width) > sample.shape[0])
    mean, spread = np.zeros((2, width))
    mean[crowded], spread[crowded] = _mean_and_spread(
        sample[:, crowded].toarray(), None if fill is None else fill[crowded]
    )
    return choose_shift(mean, spread, precision, slack, sparse)


def _mean_and_spread(sample: Array, fill: Floats | None) -> tuple[Floats, Floats]:
    sample = sample.astype(FLOAT64)
    if fill is not None:
        sample = np.where(np.isfinite(sample), sample, fill)
    # About the first row, so that a constant column comes out exactly.
    origin = sample[0].copy()
    sample -= origin
    offset = sample.sum(axis=0) / len(sample)
    sample -= offset
    return origin + offset, np.sqrt(np.einsum("ij,ij->j", sample, sample) / len(sample))


def _require_finite(squares: Floats) -> Floats:
    if not np.isfinite(squares).all():
        raise NotFiniteError
    return squares


def merge_moments(backend: Backend, left: Moments | None, right: Moments | None) -> Moments | None:
    """The update of Chan, Golub and LeVeque. It takes over `left.scatter`."""
    if left is None or right is None:
        return left or right
    weight = left.weight + right.weight
    step = (right.shift - left.shift) + (right.offset - left.offset)
    between = left.weight * (right.weight / weight)
    scatter = left.scatter
    scatter += right.scatter
    _add_outer(backend, scatter, between, step)
    rounding = left.rounding + right.rounding
    magnitude = _require_finite(rounding.magnitude + between * step**2)
    return Moments(
        rows=left.rows + right.rows,
        weight=weight,
        shift=left.shift,
        offset=left.offset + step * (right.weight / weight),
        scatter=scatter,
        rounding=replace(rounding, magnitude=magnitude),
    )


def _add_outer(backend: Backend, scatter: Array, weight: float, vector: Floats) -> None:
    on_device = backend.upload(vector)
    weighted = weight * on_device
    if scatter.ndim == 1:
        scatter += weighted * on_device
        return
    # In strips, which saves a second d x d array.
    strip = max(1, max(_UPDATE_VALUES, backend.block_bytes // 8) // len(vector))
    for start in range(0, len(vector), strip):
        scatter[start : start + strip] += weighted[start : start + strip, None] * on_device
