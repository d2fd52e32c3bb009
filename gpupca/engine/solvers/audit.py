"""Checking iteration on a GPU, by one more product through the array library's own code."""

import numpy as np

from gpupca.engine.solvers.goal import Spectrum
from gpupca.engine.solvers.operators import Operator
from gpupca.support.arrays import FLOAT32, FLOAT64, Array, to_host

_MIXTURES = 7
_RANDOM_VECTORS = 8
_RIVAL_CONFIDENCE = 6.0
_CONFIDENCE = 3.0
# No order of adding up a product can leave it this far off.
_BEYOND_ROUNDING = {FLOAT32: 3e-4, FLOAT64: 1e-10}


class AuditedProducts:
    """Multiplies as `operator` does, and remembers the products of a few random vectors."""

    def __init__(self, operator: Operator) -> None:
        self._operator = operator
        self._first: tuple[Array, Array] | None = None

    def __call__(self, vectors: Array) -> Array:
        images = self._operator.times(vectors)
        if self._first is None:
            self._first = vectors[:_RANDOM_VECTORS].astype(FLOAT64), images[:_RANDOM_VECTORS].copy()
        return images

    def checked(self, spectrum: Spectrum, tol: float) -> Spectrum:
        """One pass. What the library's product disagrees by is added to the errors.

        The random vectors show a direction that the products lost. Mixtures of the pairs show a
        fault in any step, each at the scale of its own value.
        """
        assert self._first is not None
        operator, (values, errors, vectors) = self._operator, spectrum
        random, image = map(to_host, self._first)
        lengths = np.sqrt(np.maximum(values, errors / tol))
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (_MIXTURES, len(values)))
        probes = np.vstack([random, (signs / lengths) @ vectors])
        products = to_host(operator.times(operator.backend.upload(probes), plain=True))
        again, found = np.split(products, [len(random)])
        lost = np.linalg.norm(again - image)

        expected = signs * (values / lengths)
        misses = np.sqrt(np.square(found @ vectors.T - expected).mean(axis=0)) / lengths
        residual = np.linalg.norm(found - expected @ vectors) / np.linalg.norm(signs * lengths)
        limit = _BEYOND_ROUNDING[operator.reader.precision]
        floor = limit * values[0] / lengths.min() ** 2
        if not (
            lost <= limit * np.linalg.norm(again)
            and misses.max() <= 100 * tol + floor
            and residual <= 2 * np.sqrt(tol) + floor
        ):
            raise operator.backend.failed_check("the products of an iteration")
        errors = errors + _CONFIDENCE * misses * np.square(lengths)
        # A lost direction could have a value this large, and so belong among those that are kept.
        rival = _RIVAL_CONFIDENCE * lost * np.sqrt(operator.size / len(random))
        return Spectrum(values, np.maximum(errors, rival - values), vectors)
