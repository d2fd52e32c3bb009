"""Sums of the prepared columns and of their products, with a bound on their rounding."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from gpupca.backends import Backend
from gpupca.engine.passes.audit import MomentAudit
from gpupca.engine.passes.prepare import Prepared, dense_pieces
from gpupca.engine.passes.reader import Reader
from gpupca.engine.passes.rounding import Prober, Rounding, float64_rounding
from gpupca.sources import Axis, Block
from gpupca.support.arrays import (
    FLOAT32,
    FLOAT64,
    Array,
    DType,
    Floats,
    is_sparse,
    to_host,
    with_entries,
)

Preparation: TypeAlias = Callable[[Iterable[Block], Backend], Iterator[Prepared]]


class Scatter(NamedTuple):
    total: Array
    rounding: Rounding


def scatter_slack(precision: DType) -> float:
    """Deviations that a mean may lie from the shift: rounding grows with their square."""
    return 0.5 if precision == FLOAT32 else 4.0


class ScatterSum:
    """Adds up `BᵀB`, or only its diagonal, over blocks B, and the weighted sums of their columns.

    Only the products of two different columns are taken in the blocks' own precision. Without
    `with_moments`, so are the squares, and there are no sums.
    """

    def __init__(
        self, backend: Backend, width: int, full: bool, piece_length: int, with_moments: bool = True
    ) -> None:
        self._with_moments = with_moments
        self._backend = backend
        self._full = full
        self._piece_length = piece_length
        self._prober: Prober | None = None
        self._audit = None if backend.is_trusted else MomentAudit(backend, width)
        self._precision = FLOAT64
        self._blocks = 0
        self._of_sums = self._of_values = 0.0
        self._squares = backend.xp.zeros(width)
        self._products = backend.xp.zeros((width, width)) if full else None
        self.sums = backend.xp.zeros(width)

    def add(self, prepared: Prepared) -> None:
        block, roots, backend = prepared.values, prepared.roots, self._backend
        self._of_values = max(self._of_values, prepared.rounding)
        if not is_sparse(block):
            self._add_dense(block, roots)
        elif self._full and block.nnz > backend.densify_above * _occupied(block) * block.shape[1]:
            rows = block.tocsr()
            if not (occupied := np.diff(rows.indptr) > 0).all():
                rows, roots = rows[occupied], None if roots is None else roots[occupied]
            for stretch, piece in dense_pieces(rows, self._piece_length, backend):
                self._add_dense(piece, None if roots is None else roots[stretch])
        else:
            self._add_sparse(block, roots)

    def squares(self) -> Floats:
        return np.array(to_host(self._squares))

    def finish(self) -> Scatter:
        """Raises DeviceError if the products are further off than rounding can explain."""
        rounding = Rounding(
            self.squares(),
            self._of_sums + float64_rounding(0, self._blocks),
            self._of_values,
            None if self._prober is None else np.array(to_host(self._prober.errors)),
        )
        if self._audit and not self._audit.agrees(rounding.magnitude, self._precision):
            raise self._backend.failed_check("the sums of the columns")
        if rounding.is_faulty(self._precision):
            raise self._backend.failed_check("a covariance or Gram matrix")
        if self._products is None:
            return Scatter(self._squares, rounding)
        self._backend.xp.fill_diagonal(self._products, self._squares)
        return Scatter(self._products, rounding)

    def _add_dense(self, block: Array, roots: Array) -> None:
        backend = self._backend
        probed = block.dtype == FLOAT32 or not backend.is_trusted
        product = backend.scatter(block) if self._full else None
        if product is not None and not self._with_moments:
            sums, squares = 0.0, product.diagonal().astype(FLOAT64)
        elif product is None or probed:
            sums, squares = backend.column_moments(block, roots)
        else:
            sums, squares = backend.column_sums(block, roots), product.diagonal()
        self._count(sums, squares, float64_rounding(block.shape[0]))
        if self._products is not None:
            self._products += product
            if probed:
                self._prober = self._prober or Prober(backend, squares)
                self._prober.add(block, product, squares)
        if self._audit is not None:
            self._audit.add(block, roots, sums, squares)
        self._precision = block.dtype

    def _add_sparse(self, block: Array, roots: Array) -> None:
        backend = self._backend
        if self._products is not None:
            wide = with_entries(block, block.data.astype(FLOAT64, copy=False))
            self._products += backend.upload((wide.T @ wide).toarray())
        block = backend.upload(block)
        block = with_entries(block, block.data.astype(FLOAT64, copy=False))
        ones = backend.xp.ones(block.shape[0])
        # Unlike `numpy.bincount`, these products let other threads run.
        sums = block.T @ (ones if roots is None else roots.astype(FLOAT64))
        squares = with_entries(block, backend.xp.square(block.data)).T @ ones
        self._count(sums, squares, float64_rounding(block.shape[0], blas=False))

    def _count(self, sums: Array, squares: Array, rounding: float) -> None:
        self.sums += sums
        self._squares += squares
        self._of_sums = max(self._of_sums, rounding)
        self._blocks += 1


def _occupied(block: Array) -> int:
    """The number of rows that hold an entry."""
    counts = np.diff(block.indptr) if block.format == "csr" else np.bincount(block.indices)
    return int(np.count_nonzero(counts))


def scatter_pass(reader: Reader, preparation: Preparation, axis: Axis, width: int) -> Scatter:
    task = partial(_task, preparation, width, reader.blocking(axis).dense_length(scatter=True))
    return reader.reduce("gram", task, _merge, axis=axis, scatter=True)


def _task(
    preparation: Preparation,
    width: int,
    piece_length: int,
    blocks: Iterator[Block],
    backend: Backend,
) -> Scatter:
    # The probes are scaled by the squares, so on a GPU those must not come from the product itself.
    products = ScatterSum(backend, width, True, piece_length, not backend.is_trusted)
    for prepared in preparation(blocks, backend):
        products.add(prepared)
    return products.finish()


def _merge(left: Scatter, right: Scatter) -> Scatter:
    total = left.total
    total += right.total
    return Scatter(total, left.rounding + right.rounding)
