"""A block Krylov basis: block Lanczos with full reorthogonalisation and thick restarts.

See Musco and Musco, "Randomized block Krylov methods" (2015), and Wu and Simon, "Thick-restart
Lanczos method" (2000).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpupca.backends import Backend
from gpupca.engine.solvers.goal import StalledError
from gpupca.support.arrays import FLOAT64, Array, DType, Floats, epsilon, to_host

_ORTHOGONALISATION_ROUNDS = 6
# A narrower block has too few pairs of entries to show its rounding, and BLAS adds up its products
# in longer chains. So it is multiplied together with mixtures of its own rows. Those may round
# alike, so it is also taken to round as badly as the block before it or, if it is the first, as
# badly as far means and repeated values can make it.
_ROWS_TO_MEASURE = 8
_WORST_EPSILONS = 500


class Cycle(NamedTuple):
    """The Ritz pairs at the end of a run of steps from the start, or from a restart."""

    values: Floats
    start: Floats
    """Row i holds vector i's coordinates in the block that began the cycle."""
    coupling: Floats
    """Row i holds the coordinates of vector i's residual in the next block."""


class Ritz(NamedTuple):
    """The best eigenpairs within the basis, largest first."""

    values: Floats
    coordinates: Floats
    """Row i holds vector i in terms of the basis."""
    residuals: Floats
    """`‖Cv - λv‖` of each pair."""
    noise: Floats
    """The error of each value that comes from rounding."""
    cycles: tuple[Cycle, ...]
    """One for each restart, and last the present one."""
    size: int
    """The length of a vector."""


class KrylovBasis:
    """Orthonormal rows Q, and `Q C Qᵀ`. C has trace 1 and is known only through `times`."""

    def __init__(
        self,
        times: Callable[[Array], Array],
        start: Array,
        backend: Backend,
        precision: DType,
        rng: np.random.Generator,
    ) -> None:
        self.width, self.size = start.shape
        self.count = 0
        """Rows that have been multiplied."""
        self._times = times
        self._backend = backend
        self._precision = precision
        self._rng = rng
        self._rows = backend.xp.empty((0, self.size), precision)
        self._projected = np.zeros((0, 0))
        self._noise = np.zeros(0)
        self._relative_noise = _WORST_EPSILONS * epsilon(precision)
        self._recent = 0
        self._first = slice(0, self.width)
        self._last = slice(0, 0)
        self._cycles: list[Cycle] = []
        self._residual: Array = None
        self._residual_gram = np.zeros((0, 0))
        start = backend.upload(start, precision)
        self._next = self._orthonormal(start, self._gram(start), 0.0)

    @property
    def is_complete(self) -> bool:
        return bool(self.count == self.size)

    def reserve(self, capacity: int) -> None:
        """Make room for this many rows."""
        if capacity > len(self._rows):
            rows = self._backend.xp.empty((capacity, self.size), self._precision)
            rows[: self.count] = self._rows[: self.count]
            self._rows = rows

    def extend(self) -> None:
        """Multiply the next block: one pass over the data."""
        block = self._last = slice(self.count, self.count + len(self._next))
        self._rows[block] = self._next
        self.count = block.stop
        image, own = self._multiplied(self._rows[block])

        # Nearly all of the image lies along the last two blocks. The second sweep takes out what
        # rounding left along any row.
        overlap = np.zeros((len(image), self.count))
        for first in (self._recent, 0):
            overlap[:, first:] += to_host(self._project_out(image, first))
        if not np.isfinite(overlap).all():
            raise StalledError("a product was not finite")
        self._record(overlap, overlap[:, block] if own is None else own)
        self._recent = block.start

        self._residual, self._residual_gram = image, self._gram(image)
        room = self.size - self.count
        if room >= self.width:
            self._next = self._orthonormal(image, self._residual_gram, float(np.abs(overlap).max()))
        elif room:
            rest = self._random(room)
            self._project_out(rest)
            self._next = self._orthonormal(rest, self._gram(rest), math.inf)

    def ritz(self) -> Ritz:
        values, coordinates = self._backend.eigh(self._backend.upload(self._projected), self.count)
        coordinates = to_host(coordinates)
        strengths, turn = np.linalg.eigh(self._residual_gram * (not self.is_complete))
        coupling = coordinates[:, self._last] @ (turn * np.sqrt(strengths.clip(0)))
        residuals = np.linalg.norm(coupling, axis=1)
        noise = np.sqrt(np.square(coordinates) @ np.square(self._noise))
        noise += (32 + 2 * math.sqrt(self.count)) * epsilon(self._precision) * np.abs(values)
        noise += (2 + math.sqrt(self.count)) * epsilon(FLOAT64) * values[0]
        cycle = Cycle(values, coordinates[:, self._first].copy(), coupling)
        return Ritz(values, coordinates, residuals, noise, (*self._cycles, cycle), self.size)

    def vectors(self, ritz: Ritz, count: int) -> Array:
        """The first `count` Ritz vectors, on the device."""
        coordinates = self._backend.upload(ritz.coordinates[:count].astype(self._precision))
        return self._backend.matmul(coordinates, self._rows[: self.count])

    def restart(self, ritz: Ritz, keep: int) -> None:
        """Shrink the basis to its best `keep` vectors. The next block stays as it is."""
        # Any basis of the residuals served so far, but the next cycle begins with this block.
        residual = to_host(self._backend.matmul(self._residual, self._next.T))
        coupling = ritz.coordinates[:, self._last] @ residual
        self._cycles.append(ritz.cycles[-1]._replace(coupling=coupling))
        self._first = slice(keep, keep + len(self._next))
        self._rows[:keep] = self.vectors(ritz, keep)
        self._noise = np.sqrt(np.square(ritz.coordinates[:keep]) @ np.square(self._noise))
        self._noise += epsilon(self._precision) * np.abs(ritz.values[:keep])
        self._projected = np.diag(ritz.values[:keep])
        self.count, self._recent = keep, 0

    def _multiplied(self, rows: Array) -> tuple[Array, Floats | None]:
        """The image of `rows` and, if they are few, the matrix that shows its rounding."""
        if len(rows) >= _ROWS_TO_MEASURE:
            return self._times(rows).astype(self._precision, order="C"), None
        shape = (_ROWS_TO_MEASURE - len(rows), len(rows))
        mixtures = self._rng.uniform(0.7, 1.3, shape) * self._rng.choice([-1, 1], shape)
        mixing = np.vstack([np.eye(len(rows)), mixtures / math.sqrt(len(rows))])
        probes = (self._backend.upload(mixing) @ rows.astype(FLOAT64)).astype(self._precision)
        images = self._times(probes)
        own = to_host(images @ probes.astype(FLOAT64).T)
        return images[: len(rows)].astype(self._precision, order="C"), own

    def _record(self, overlap: Floats, own: Floats) -> None:
        """`own` holds the products of a block with its own image."""
        block = self._last
        # Without rounding this block would be symmetric, so its asymmetry measures the rounding
        # of the whole product, whatever the data, the BLAS and the device.
        asymmetry = np.linalg.norm(own - own.T) / (len(own) - 1)
        sizes = np.linalg.norm(overlap, axis=1)
        if len(overlap) >= _ROWS_TO_MEASURE:
            self._relative_noise = float(asymmetry / max(sizes.mean(), 1e-300))
        else:
            asymmetry = max(asymmetry, self._relative_noise * sizes.max())
        floor = epsilon(self._precision) * sizes / math.sqrt(self.size)
        self._noise = np.concatenate([self._noise, 4 * np.maximum(asymmetry, floor)])
        projected = np.zeros((self.count, self.count))
        projected[: block.start, : block.start] = self._projected
        projected[block], projected[:, block] = overlap, overlap.T
        projected[block, block] = (overlap[:, block] + overlap[:, block].T) / 2
        self._projected = projected

    def _project_out(self, block: Array, first: int = 0) -> Array:
        rows, matmul = self._rows[first : self.count], self._backend.matmul
        overlap = matmul(block, rows.T)
        block -= matmul(overlap, rows)
        return overlap

    def _orthonormal(self, block: Array, gram: Floats, image_size: float) -> Array:
        """Orthonormalise by the eigenvectors of the Gram matrix, which survives any rank."""
        strengths, turn = np.linalg.eigh(gram)
        rounding = epsilon(self._precision) * image_size
        trusted = strengths[0] > (1000 * rounding) ** 2
        if not trusted and math.isfinite(rounding):
            # The basis spans an invariant subspace, or nearly. Random rows carry on from there.
            seed_size = max(rounding / 8, epsilon(self._precision) ** 2)
            block = block + self._random(len(block)) * (seed_size / math.sqrt(self.size))
            strengths, turn = np.linalg.eigh(self._gram(block))
        for _ in range(_ORTHOGONALISATION_ROUNDS):
            lengths = np.sqrt(np.maximum(strengths, epsilon(FLOAT64) * strengths[-1]))
            whitening = self._backend.upload((turn / lengths).T.astype(self._precision))
            block = self._backend.matmul(whitening, block)
            if trusted and strengths[-1] < 30 * strengths[0]:
                return block
            self._project_out(block)
            strengths, turn = np.linalg.eigh(self._gram(block))
            trusted = strengths[0] > 0.25
        raise StalledError("the basis could not be kept orthogonal")

    def _gram(self, block: Array) -> Floats:
        return np.asarray(to_host(self._backend.scatter(block.astype(FLOAT64, copy=False).T)))

    def _random(self, count: int) -> Array:
        return self._backend.upload(self._rng.standard_normal((count, self.size), self._precision))
