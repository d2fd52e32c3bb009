"""Products of the prepared data A with a few vectors: `Aᵀ(AQ)` in a single read, and `AQ`."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from gpupca.backends import Backend
from gpupca.engine.passes.prepare import Prepared, dense_pieces
from gpupca.engine.passes.reader import Reader
from gpupca.engine.passes.scatter import Preparation
from gpupca.sources import Axis, Block
from gpupca.support.arrays import Array, Floats

# Two factors of this many bits leave room to add 2^13 of their products without rounding.
_SPLIT_BITS = 20


class _Sums(NamedTuple):
    """Of Y = AQ, the scores."""

    product: Array
    """Data transposed times Y, before the data's own offset is taken off."""
    score_sums: Array
    score_scatter: Array


@dataclass(frozen=True)
class Products:
    """A is the prepared blocks less `offset` in every row. Vectors are rows, in and out."""

    reader: Reader
    preparation: Preparation
    axis: Axis
    offset: Floats | None = None

    def normal_product(self, vectors: Array, plain: bool = True) -> Array:
        """`Aᵀ(AQ)` in float64. Unless it is `plain`, the caller must check it on a GPU."""
        task = partial(_normal_product_task, self.preparation, *self._operands(vectors), plain)
        sums = self.reader.reduce("iteration", task, _merge, axis=self.axis, any_order=True)
        return self._centred(sums)

    def rotated(self, vectors: Array, weight: float, split: bool) -> tuple[Array, Array]:
        """`Aᵀ(AQ)` and `(AQ)ᵀ(AQ)`. The second keeps digits that AᵀA has lost."""
        length = self.reader.blocking(self.axis).dense_length()
        task = partial(_rotated_task, self.preparation, *self._operands(vectors), length, split)
        sums = self.reader.reduce("refinement", task, _merge, axis=self.axis)
        scatter, leftover = map(self.reader.backend.upload, (sums.score_scatter, sums.score_sums))
        if self.offset is not None:
            scatter = scatter - leftover[:, None] * (leftover / weight)
        return self._centred(sums), scatter

    def projected(self, vectors: Array) -> list[Array]:
        """`AQ` as consecutive pieces. There must be no offset."""
        task = partial(_projected_task, self.preparation, self._operands(vectors)[0])
        return self.reader.reduce("components", task, operator.add, axis=self.axis)

    def _operands(self, vectors: Array) -> tuple[Array, Array]:
        backend, precision = self.reader.backend, self.reader.precision
        columns = vectors.T.astype(precision, order="C")
        if self.offset is None:
            return columns, None
        return columns, (backend.upload(self.offset) @ columns).astype(precision)

    def _centred(self, sums: _Sums) -> Array:
        backend = self.reader.backend
        product = backend.upload(sums.product)
        if self.offset is not None:
            product -= backend.upload(self.offset)[:, None] * backend.upload(sums.score_sums)
        return product.T


def _normal_product_task(
    preparation: Preparation,
    columns: Array,
    bias: Array,
    plain: bool,
    blocks: Iterator[Block],
    backend: Backend,
) -> _Sums:
    backend = backend.plain if plain else backend
    columns, bias, sums = _start(columns, bias, backend)
    for values, roots, _ in preparation(blocks, backend):
        prepared = Prepared(backend.upload(values), roots)
        _add(
            sums,
            prepared,
            _less_bias(backend.matmul(prepared.values, columns), roots, bias),
            backend,
        )
    return sums


def _rotated_task(
    preparation: Preparation,
    columns: Array,
    bias: Array,
    length: int,
    split: bool,
    blocks: Iterator[Block],
    backend: Backend,
) -> _Sums:
    backend = backend.plain
    columns, bias, sums = _start(columns, bias, backend)
    scatter = sums.score_scatter
    for values, all_roots, _ in preparation(blocks, backend):
        for rows, piece in dense_pieces(values, length, backend):
            roots = None if all_roots is None else all_roots[rows]
            main, rest = (
                _split_product(piece, columns, backend)
                if split
                else (backend.matmul(piece, columns), 0.0)
            )
            scores = _less_bias(main, roots, bias) + rest
            _add(sums, Prepared(piece, roots), scores, backend)
            scatter += backend.scatter(scores)
    return sums


def _projected_task(
    preparation: Preparation, columns: Array, blocks: Iterator[Block], backend: Backend
) -> list[Array]:
    backend = backend.plain
    columns = backend.upload(columns)
    return [
        backend.matmul(backend.upload(values), columns)
        for values, *_ in preparation(blocks, backend)
    ]


def _start(columns: Array, bias: Array, backend: Backend) -> tuple[Array, Array, _Sums]:
    width, count = columns.shape
    zeros = backend.xp.zeros
    sums = _Sums(zeros((width, count)), zeros(count), zeros((count, count)))
    return backend.upload(columns), None if bias is None else backend.upload(bias), sums


def _less_bias(scores: Array, roots: Array, bias: Array) -> Array:
    if bias is not None:
        scores -= bias if roots is None else roots[:, None] * bias
    return scores


def _add(sums: _Sums, prepared: Prepared, scores: Array, backend: Backend) -> None:
    values, roots, _ = prepared
    product, score_sums, _ = sums
    product += backend.matmul(values.T, scores)
    score_sums += backend.column_sums(scores, roots)


def _merge(left: _Sums, right: _Sums) -> _Sums:
    return _Sums(*map(operator.iadd, left, right))


def _split_product(block: Array, columns: Array, backend: Backend) -> tuple[Array, Array]:
    """`block @ columns` as an exact main term and a small rest (Ozaki's splitting).

    Along a direction in which the columns nearly cancel, a plain product is mostly rounding.
    """
    xp = backend.xp

    def coarse(matrix: Array) -> tuple[Array, Array]:
        grid = xp.ldexp(np.float64(1), xp.frexp(xp.abs(matrix).max(axis=0))[1] - _SPLIT_BITS)
        return xp.rint(matrix / grid), grid

    high, grid = coarse(block)
    scaled = columns * grid[:, None]
    steps, step = coarse(scaled)
    scaled_high = steps * step
    return high @ scaled_high, high @ (scaled - scaled_high) + (block - high * grid) @ columns
