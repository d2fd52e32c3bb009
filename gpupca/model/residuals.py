"""Splitting rows into their scores and the squared distance that the components leave."""

from collections.abc import Iterator

import numpy as np

from gpupca.backends import CPU
from gpupca.engine.passes.moments import NotFiniteError
from gpupca.engine.passes.prepare import Preparer, choose_shift
from gpupca.model.recipe import Recipe
from gpupca.sources import Source
from gpupca.support.arrays import (
    FLOAT32,
    FLOAT64,
    Array,
    DType,
    Floats,
    epsilon,
    is_sparse,
    to_dense,
    with_entries,
    working_precision,
)

# A difference of two sums of squares is taken if it keeps this many digits, else worked out anew.
_DIGITS_KEPT = {FLOAT32: 1e4, FLOAT64: 1e9}
_DENSE_VALUES = 1 << 18
# Beyond these, squares or their factors come too near the ends of float32's range.
_FLOAT32_SIZES = (1e-12, 1e12)


class Splitter:
    """It works on the host, on blocks that have had their steps. Each thread needs its own."""

    def __init__(self, recipe: Recipe, components: Floats, precision: DType, sparse: bool) -> None:
        self._recipe, self.components, self.precision = recipe, components, precision
        shift = choose_shift(recipe.mean, np.sqrt(recipe.variance), precision, 0.5, sparse)
        self._prepare = Preparer(CPU, precision, shift, recipe.fill, True)
        offset = (recipe.mean - (0.0 if shift is None else shift)) / recipe.scale
        # The last column gives the cross term of |row - offset|².
        directions = np.vstack([components, offset])
        self._matrix = recipe.matrix(directions).astype(precision)
        self._bias = (directions @ offset * np.append(np.ones(len(components)), 0.5)).astype(
            precision
        )
        self._offset_square = float(offset @ offset)
        self._factors = (recipe.scale**-2.0).astype(precision)
        self._ones = np.ones(len(components), precision)

    @staticmethod
    def precision_for(recipe: Recipe, source: Source) -> DType:
        sizes = np.append(recipe.scale, np.sqrt(recipe.variance.max()))
        narrow = (
            source.stored is None
            and source.n_rows * source.n_columns > _DENSE_VALUES
            and _FLOAT32_SIZES[0] < sizes.min() <= sizes.max() < _FLOAT32_SIZES[1]
        )
        return working_precision(source.dtype) if narrow else FLOAT64

    def __call__(self, values: Array) -> tuple[Array, Array]:
        prepared = self._prepare(values)
        product = CPU.matmul(prepared, self._matrix)
        product -= self._bias
        scores, lengths = product[:, :-1], self._squared_lengths(prepared)
        residual = lengths - 2 * product[:, -1] - np.square(scores) @ self._ones
        least = _DIGITS_KEPT[self.precision] * epsilon(self.precision)
        doubtful = np.flatnonzero(~(residual > least * (lengths + self._offset_square)))
        for rows, scaled in self.scaled_pieces(values, doubtful):
            complete = np.isfinite(scaled).all(axis=1)
            if not (self._recipe.missing == "drop" or complete.all()):
                raise NotFiniteError
            scaled[~complete] = np.nan
            scores[rows], rest = self.split_exactly(scaled)
            residual[rows] = np.vecdot(rest, rest)
        return scores, residual

    def scaled_pieces(self, values: Array, rows: Array) -> Iterator[tuple[Array, Floats]]:
        """Some rows of a block, centred and scaled in float64, a few at a time."""
        length = max(1, _DENSE_VALUES // values.shape[1])
        for start in range(0, len(rows), length):
            chosen = rows[start : start + length]
            yield chosen, self._recipe.standardised(to_dense(values[chosen]))

    def split_exactly(self, scaled: Floats) -> tuple[Floats, Floats]:
        """The scores, and what is left in each column."""
        components = self.components
        scores = scaled @ components.T
        if len(components) == scaled.shape[1]:
            return scores, scaled * 0.0
        return scores, scaled - scores @ components

    def _squared_lengths(self, prepared: Array) -> Array:
        """This overwrites a dense block, which is the preparer's own buffer."""
        if is_sparse(prepared):
            return with_entries(prepared, np.square(prepared.data)) @ self._factors
        return np.square(prepared, out=prepared) @ self._factors
