"""The two symmetric matrices whose eigenvalues are the variances.

With A the centred, scaled and weighted data, they are AᵀA (d x d) and AAᵀ (n x n), each divided
by its trace. Solvers work on either through the same few methods. Vectors are rows.
"""

import copy
import math
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from gpupca.engine.passes.missing import row_weights
from gpupca.engine.passes.prepare import ColumnPreparation
from gpupca.engine.passes.product import Products
from gpupca.engine.passes.reader import Reader
from gpupca.engine.passes.resident import Kept
from gpupca.engine.passes.rounding import Rounding
from gpupca.engine.passes.scatter import scatter_pass, scatter_slack
from gpupca.engine.solvers.columns import Columns
from gpupca.engine.solvers.finish import orthonormal
from gpupca.support.arrays import Array, Floats, to_host

# A direction counts as flat below this many ε of the size of the values along it ...
_ZERO_EPSILONS = 3.0
# ... if that is because its columns cancel, leaving at most this share of their variance.
_CANCELLED = 1e-6
# Centring after a product with vectors loses digits in step with mean / spread, not its square.
_PRODUCT_SLACK = 8.0


class Formed(NamedTuple):
    matrix: Array
    rounding: Rounding


class Operator(ABC):
    size: int
    extent: int
    """The number of rows, or columns, that the matrix is a sum over."""

    def __init__(self, reader: Reader, columns: Columns, iterating: bool) -> None:
        self.reader = reader
        self.columns = columns
        self.backend = reader.backend
        self._sparse = reader.source.stored is not None
        self._slack = _PRODUCT_SLACK if iterating else scatter_slack(reader.precision)
        self._trace = columns.total_variance * (columns.moments.weight - 1)

    @abstractmethod
    def form(self) -> Formed:
        """The whole matrix, on the device. Call it once."""

    @abstractmethod
    def zero_level(self, vectors: Floats) -> Floats:
        """For each vector, the eigenvalue below which it may be reported as zero."""

    @abstractmethod
    def components(self, vectors: Floats) -> Floats:
        """Orthonormal directions in the live columns, for these orthonormal eigenvectors."""

    @cached_property
    @abstractmethod
    def _products(self) -> Products:
        """Made on first use, since most fits on the covariance need none."""

    @abstractmethod
    def _inward(self, vectors: Array) -> Array:
        """Take vectors to the coordinates of the prepared blocks."""

    @abstractmethod
    def _outward(self, vectors: Array) -> Array:
        """The transpose of `_inward`."""

    def times(self, vectors: Array, plain: bool = False) -> Array:
        """One pass. The result is in float64, on the device."""
        return self._outward(self._products.normal_product(self._inward(vectors), plain))

    def rotated(self, vectors: Floats, split: bool) -> tuple[Floats, Floats]:
        """One pass: the product with `vectors`, and this matrix in their basis."""
        inward = self._inward(self.backend.upload(vectors))
        product, scatter = self._products.rotated(inward, self.columns.moments.weight, split)
        return to_host(self._outward(product)), to_host(scatter)

    def keep_blocks(self) -> None:
        """Leave the prepared blocks on the device after the next product."""
        self._products = replace(self._products, preparation=Kept(self._products.preparation))

    def sampled(self, stride: int) -> Self:
        """The same on a sample of the data, up to a factor. Its passes are not counted."""
        sample = copy.copy(self)
        counter = type(self.reader.counter)()
        reader = replace(self.reader, sample_stride=stride, counter=counter)
        sample._products = replace(self._products, reader=reader)
        return sample

    @property
    def scale_rounding(self) -> float:
        """The relative error that every eigenvalue takes over from the columns' scales."""
        return self.columns.error if self.columns.scaled else 0.0

    @property
    def least_zero_level(self) -> float:
        """The eigenvalue below which any direction may be reported as zero."""
        return min(float(levels.min()) for levels in self._flat_levels())

    def _flat_levels(self) -> tuple[Floats, Floats]:
        """The two limits of a zero eigenvalue, along each live column."""
        columns, live = self.columns, self.columns.live
        deviation = columns.scale[live] * math.sqrt(columns.total_variance)
        share = columns.variance[live] / deviation**2
        size = share + (columns.rounded_mean[live] / deviation) ** 2
        return (_ZERO_EPSILONS * columns.data_epsilon) ** 2 * size, _CANCELLED * share


class CovarianceOperator(Operator):
    """AᵀA over the live columns, from blocks of rows."""

    def __init__(self, reader: Reader, columns: Columns, iterating: bool) -> None:
        super().__init__(reader, columns, iterating)
        self.size, self.extent = len(columns.live), columns.moments.rows
        self._live = None if self.size == len(columns.scale) else self.backend.upload(columns.live)
        self._host_factor = 1 / (columns.scale[columns.live] * math.sqrt(self._trace))
        self._factor = self.backend.upload(self._host_factor)

    @cached_property
    def _products(self) -> Products:
        reader, columns = self.reader, self.columns
        preparation = columns.shifted(self._slack, self._sparse, True)
        shift = 0.0 if preparation.shift is None else preparation.shift
        offset = (columns.moments.shift - shift) + columns.moments.offset
        return Products(reader, preparation, "rows", offset if columns.centred else None)

    def form(self) -> Formed:
        moments = self.columns.moments
        matrix = self.backend.upload(moments.scatter)
        if self._live is not None:
            matrix = matrix[self._live[:, None], self._live]
        matrix *= self._factor
        matrix *= self._factor[:, None]
        return Formed(matrix, moments.rounding.scaled(self.columns.live, self._host_factor))

    def zero_level(self, vectors: Floats) -> Floats:
        by_rounding, by_cancelling = self._flat_levels()
        squares = np.square(vectors)
        return np.minimum(squares @ by_rounding, squares @ by_cancelling)

    def components(self, vectors: Floats) -> Floats:
        return vectors

    def _inward(self, vectors: Array) -> Array:
        if self._live is None:
            return vectors * self._factor
        full = self.backend.xp.zeros((len(vectors), len(self.columns.scale)))
        full[:, self._live] = vectors * self._factor
        return full

    def _outward(self, vectors: Array) -> Array:
        return (vectors if self._live is None else vectors[:, self._live]) * self._factor


class GramOperator(Operator):
    """AAᵀ over the rows in use, from blocks of columns.

    Centring the columns is the same as projecting out the vector of root weights.
    """

    def __init__(self, reader: Reader, columns: Columns, iterating: bool) -> None:
        super().__init__(reader, columns, iterating)
        self.size, self.extent = columns.moments.rows, len(columns.live)
        preparation = columns.shifted(self._slack, self._sparse, False)
        uneven = reader.source.weighted or self.size < reader.source.n_rows
        weights = row_weights(reader, preparation.drop_missing) if uneven else None
        factor = (columns.variance > 0) / columns.scale if columns.scaled else None
        self._preparation = ColumnPreparation(
            reader.precision, preparation.fill, preparation.shift, factor, weights
        )
        roots = np.ones(self.size) if weights is None else np.sqrt(weights[weights > 0])
        self._constant = self.backend.upload(roots / np.linalg.norm(roots) * columns.centred)

    @cached_property
    def _products(self) -> Products:
        return Products(self.reader, self._preparation, "columns")

    def form(self) -> Formed:
        matrix, rounding = scatter_pass(self.reader, self._preparation, "columns", self.size)
        matrix, constant = self.backend.upload(matrix), self._constant
        matrix /= self._trace
        rounding = rounding.scaled(np.arange(self.size), np.full(self.size, self._trace**-0.5))
        along = matrix @ constant
        along -= constant * (constant @ along / 2)
        matrix -= along[:, None] * constant
        matrix -= constant[:, None] * along
        # Centring spreads each row's rounding over all the rows.
        magnitude = rounding.magnitude + rounding.magnitude.mean() / self.size
        return Formed(matrix, replace(rounding, magnitude=magnitude))

    def zero_level(self, vectors: Floats) -> Floats:
        # These vectors do not tell which columns a flat direction lies in, so take the least.
        return np.full(len(vectors), self.least_zero_level)

    def components(self, vectors: Floats) -> Floats:
        upload = self.backend.upload
        pieces = list(
            map(upload, self._products.projected(self._inward(self.backend.upload(vectors))))
        )
        varies = self.columns.variance > 0
        rows = self.backend.xp.empty((len(vectors), self.extent))
        read = filled = 0
        for piece in pieces:
            kept = varies[read : read + len(piece)]
            read += len(piece)
            piece = piece if kept.all() else piece[upload(kept)]
            # A long transposition would miss the cache at every value.
            strip = max(64, self.backend.block_bytes // 64 // len(vectors))
            for start in range(0, len(piece), strip):
                part = piece[start : start + strip]
                rows[:, filled : filled + len(part)] = part.T
                filled += len(part)
        del pieces
        return orthonormal(rows, self.backend)

    def _inward(self, vectors: Array) -> Array:
        centred = vectors - (vectors @ self._constant)[:, None] * self._constant
        return centred / math.sqrt(self._trace)

    def _outward(self, vectors: Array) -> Array:
        return self._inward(vectors)
