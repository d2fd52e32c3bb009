"""What rounding has done to a sum of products, bounded over all its rows.

In float64 the worst case is small enough to assume. In float32 it is not, and the usual case cannot
be assumed either: repeated values round alike, and an outlier swallows the rows after it. So every
block's product is multiplied by a few random vectors, and compared with the same found from the
rows by other code. A faulty kernel shows in that comparison too.
"""

from dataclasses import dataclass, replace

import numpy as np

from gpupca.backends import Backend
from gpupca.backends.base import STACK_ROWS, stacks
from gpupca.support.arrays import (
    FLOAT32,
    FLOAT64,
    Array,
    DType,
    Floats,
    Positions,
    epsilon,
    is_on_gpu,
    to_host,
)

PROBES = 8
SAFE_SQUARES = {FLOAT32: (1e-28, 1e28), FLOAT64: (1e-280, 1e280)}
"""Squares outside these ranges come too near to overflow or to the denormal numbers."""

# Eight probes understate an error by this factor six times in a million.
_CONFIDENCE = 6.0
# BLAS adds at most 512 products in a row. Sums take two short chains, and count twice.
_LONGEST_FLOAT64_CHAIN = 512 + 4 * STACK_ROWS
# Shifting, centring, merging and scaling each round once or twice more.
_OTHER_OPERATIONS = 32
_STRIP_VALUES = 1 << 17
# No order of adding a block's rows can be this far off.
_BEYOND_ROUNDING = {FLOAT32: 1e-3, FLOAT64: 1e-10}


@dataclass(frozen=True)
class Rounding:
    """Of a scatter matrix S, or of its diagonal alone."""

    magnitude: Floats
    """Sums of squares before centring, which set the scale of every error."""
    of_sums: float
    """The most that float64 sums put on `S[i, j]`, relative to the root of both magnitudes."""
    of_values: float = 0.0
    """The relative error of each value, from shifting, weighting and scaling it."""
    probes: Floats | None = None
    """The measured errors of the products times random vectors, a column for each."""

    def along(self, vectors: Floats, values: Floats) -> Floats:
        """The most that `v S v` is off for each row v of `vectors`, where it came to `values`."""
        spread = np.abs(vectors) @ np.sqrt(self.magnitude)
        errors = self.of_sums * np.square(spread) + self._from_values(spread, values)
        if self.probes is not None:
            # By Cauchy and Schwarz, which holds however the errors of the entries go together.
            seen = np.square(vectors @ self.probes).mean(axis=1)
            errors += _CONFIDENCE * np.sqrt(seen * (np.square(vectors) @ self.magnitude))
        return np.asarray(errors)

    def beyond(self, vectors: Floats, value: float) -> float:
        """The same for any unit vector with up to this value that is orthogonal to `vectors`."""
        order = np.argsort(-self.magnitude)
        room = (1 - np.square(vectors).sum(axis=0)).clip(0)[order] + len(vectors) * epsilon(FLOAT64)
        largest = np.diff(np.minimum(room.cumsum(), 1), prepend=0) @ self.magnitude[order]
        squared_spread = min(len(order) * largest, self.magnitude.sum())
        error = self.of_sums * squared_spread + self._from_values(np.sqrt(squared_spread), value)
        if self.probes is not None:
            relative = self._relative_probes()
            worst = np.linalg.eigvalsh(relative.T @ relative)[-1] / PROBES
            error += _CONFIDENCE * np.sqrt(worst) * largest
        return float(error)

    def of_diagonal(self, centred: Floats) -> Floats:
        """The most that each entry of the diagonal is off. It must have been summed in float64."""
        spread = np.sqrt(self.magnitude)
        return np.asarray(self.of_sums * self.magnitude + self._from_values(spread, centred))

    def of_correlations(self, centred: Floats) -> float:
        """The most that any entry is off, relative to the root of its two diagonal entries."""
        errors = self.of_diagonal(centred)
        if self.probes is not None:
            errors += _CONFIDENCE * np.sqrt(np.square(self.probes).mean(axis=1) * self.magnitude)
        cancelled = np.sqrt((self.magnitude / centred).max())
        return float(cancelled * (errors / np.sqrt(centred * self.magnitude)).max())

    def is_faulty(self, precision: DType) -> bool:
        """Whether the measured errors are more than rounding can explain."""
        if self.probes is None:
            return False
        low, high = SAFE_SQUARES[precision]
        if not self.magnitude.max() < high:
            return False
        worst = np.abs(self._relative_probes()[self.magnitude > low]).max(initial=0.0)
        return not worst <= _BEYOND_ROUNDING[precision] * np.sqrt(len(self.magnitude))

    def scaled(self, columns: Positions, factors: Floats) -> "Rounding":
        """Of these columns alone, each multiplied by its factor."""
        probes = None if self.probes is None else self.probes[columns] * factors[:, None]
        return replace(self, magnitude=self.magnitude[columns] * np.square(factors), probes=probes)

    def __add__(self, other: "Rounding") -> "Rounding":
        measured = [part.probes for part in (self, other) if part.probes is not None]
        return Rounding(
            self.magnitude + other.magnitude,
            max(self.of_sums, other.of_sums) + unit_roundoff(FLOAT64),
            max(self.of_values, other.of_values),
            np.sum(measured, axis=0) if measured else None,
        )

    def _from_values(self, spread: Array, values: Array) -> Array:
        moved = self.of_values * spread
        return moved * (2 * np.sqrt(np.abs(values)) + 3 * moved)

    def _relative_probes(self) -> Floats:
        assert self.probes is not None
        lengths = np.sqrt(np.where(self.magnitude > 0, self.magnitude, np.inf))
        return np.asarray(self.probes / lengths[:, None])


def unit_roundoff(precision: DType) -> float:
    return epsilon(precision) / 2


def float64_rounding(rows: int, blocks: int = 0, blas: bool = True) -> float:
    """The worst case for `Rounding.of_sums`, from blocks of up to this many rows."""
    chain = min(3 * rows, _LONGEST_FLOAT64_CHAIN) if blas else 3 * rows
    return (chain + blocks + _OTHER_OPERATIONS) * unit_roundoff(FLOAT64)


class Prober:
    """Adds up the errors of one task's products, each times its own random vectors."""

    def __init__(self, backend: Backend, squares: Array) -> None:
        self._backend = backend
        # Seeded by the data, so that tasks differ and yet a repeat gives the same bits.
        self._rng = np.random.default_rng(np.array(to_host(squares[:8])).view(np.uint64))
        self.errors = backend.xp.zeros((len(squares), PROBES))

    def add(self, block: Array, product: Array, squares: Array) -> None:
        """`product` claims to be `block.T @ block`, once `squares` are put on its diagonal."""
        backend, xp, width = self._backend, self._backend.xp, len(squares)
        lengths = xp.sqrt(xp.where(squares > SAFE_SQUARES[block.dtype][0], squares, np.inf))
        normal = backend.upload(self._rng.standard_normal((width, PROBES)))
        probes = (normal / lengths[:, None]).astype(block.dtype)
        for stack in stacks(backend.upload(block)):
            self.errors -= _from_rows(stack, probes, backend).T
        probes = probes.astype(FLOAT64, copy=False)
        self.errors += (squares - product.diagonal())[:, None] * probes
        strip = max(1, max(_STRIP_VALUES, backend.block_bytes // 64) // width)
        for start in range(0, width, strip):
            rows = slice(start, start + strip)
            self.errors[rows] += product[rows].astype(FLOAT64, copy=False) @ probes


def _from_rows(stack: Array, probes: Array, backend: Backend) -> Array:
    """`(rows @ probes).T @ rows`, by the array library's product of stacks.

    It adds up so few rows at a time that it rounds far less than the product that it checks.
    """
    xp, width = backend.xp, len(probes)
    scores = stack @ probes[None]
    # A probe's squared scores add up to about the width. A row with a good part of that would
    # swallow its neighbours here as it does in the product, and hide the error, so such rows are
    # added up apart. Asking a GPU whether there are any would make the host wait.
    large = width / STACK_ROWS
    if is_on_gpu(scores) or np.abs(scores).max() ** 2 > large:
        outlying = xp.square(scores).mean(axis=2, keepdims=True) > large
        scores = xp.concatenate([scores * outlying, scores * ~outlying], axis=2)
    sums = (scores.transpose(0, 2, 1) @ stack).sum(axis=0, dtype=FLOAT64)
    return sums.reshape(-1, PROBES, width).sum(axis=0)
