"""Checking iteration on a GPU, by one more product through the array library's own code."""

import numpy as np

from gpupca.arrays import FLOAT32, FLOAT64, Array, to_host
from gpupca.solvers.goal import Spectrum
from gpupca.solvers.operators import Operator

_MIXTURES = 7
_CONFIDENCE = 3.0
# No order of adding up a product can leave it this far off.
_BEYOND_ROUNDING = {FLOAT32: 3e-4, FLOAT64: 1e-10}


class AuditedProducts:
    """Multiplies as `operator` does, and remembers one product with a random vector."""

    def __init__(self, operator: Operator) -> None:
        self._operator = operator
        self._first: tuple[Array, Array] | None = None

    def __call__(self, vectors: Array) -> Array:
        images = self._operator.times(vectors)
        self._first = self._first or (vectors.sum(axis=0, dtype=FLOAT64), images.sum(axis=0))
        return images

    def checked(self, spectrum: Spectrum, tol: float) -> Spectrum:
        """One pass. What the library's product disagrees by is added to the errors.

        The random vector shows a direction that the products lost. Mixtures of the pairs show a
        fault in any step, each at the scale of its own value.
        """
        assert self._first is not None
        operator, (values, errors, vectors) = self._operator, spectrum
        random, image = map(to_host, self._first)
        lengths = np.sqrt(np.maximum(values, errors / tol))
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (_MIXTURES, len(values)))
        probes = np.vstack([random, (signs / lengths) @ vectors])
        found = to_host(operator.times(operator.backend.upload(probes), plain=True))

        expected = signs * (values / lengths)
        misses = np.sqrt(np.square(found[1:] @ vectors.T - expected).mean(axis=0)) / lengths
        residual = np.linalg.norm(found[1:] - expected @ vectors) / np.linalg.norm(signs * lengths)
        limit = _BEYOND_ROUNDING[operator.reader.precision]
        floor = limit * values[0] / lengths.min() ** 2
        if not (
            np.linalg.norm(found[0] - image) <= limit * np.linalg.norm(found[0])
            and misses.max() <= 100 * tol + floor
            and residual <= 2 * np.sqrt(tol) + floor
        ):
            raise operator.backend.failed_check("the products of an iteration")
        return Spectrum(values, errors + _CONFIDENCE * misses * np.square(lengths), vectors)
