"""Probabilistic PCA (Tipping and Bishop, 1999): kept components plus noise of one variance."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from gpupca.dataset import Dataset
from gpupca.model import Recipe, Splitter
from gpupca.sources import Block
from gpupca.support.arrays import FLOAT64, Array, Floats, epsilon

_LOG_2PI = math.log(2 * math.pi)


class Gaussian(NamedTuple):
    recipe: Recipe
    components: Floats
    variances: Floats
    """Along each component."""
    noise: float
    """The variance in every other direction."""

    def covariance(self) -> Floats:
        return self._matrix(np.maximum(self.variances, self.noise), self.noise)

    def precision(self) -> Floats:
        variances, noise = self._positive()
        return self._matrix(1 / variances, 0.0 if self._is_complete else 1 / noise)

    def log_density(self, values: Array) -> Floats:
        """Of each row. No d x d matrix is formed."""
        variances, noise = self._positive()
        count, width = self.components.shape
        rows = Dataset.matching(self.recipe.features, values)
        work = partial(_distances, 1 / variances, 0.0 if self._is_complete else 1 / noise)
        blocks = rows.split("likelihood", self.recipe, self.components, work, in_float64=True)
        distances = [block.values for block in blocks]
        log_determinant = np.log(variances).sum() + (width - count) * math.log(noise)
        return np.asarray(-0.5 * (np.concatenate(distances) + log_determinant + width * _LOG_2PI))

    @property
    def _is_complete(self) -> bool:
        return len(self.components) == len(self.recipe.mean)

    def _positive(self) -> tuple[Floats, float]:
        """A flat direction has no density, so it is given the variance of rounding."""
        resolved = self.variances[self.variances > 0]
        floor = min(resolved.min(), epsilon(FLOAT64) * resolved.max()) if len(resolved) else 1e-30
        noise = self.noise or float(floor)
        return np.maximum(self.variances, noise), noise

    def _matrix(self, along: Floats, elsewhere: float) -> Floats:
        matrix: Floats = (self.components.T * (along - elsewhere)) @ self.components
        matrix[np.diag_indices_from(matrix)] += elsewhere
        return matrix


def _distances(along: Floats, elsewhere: float, split: Splitter, block: Block) -> Floats:
    scores, residual = split(block.values)
    return np.asarray(np.square(scores) @ along + residual * elsewhere)


def most_likely_count(spectrum: Floats, n_samples: float) -> int:
    """The number of components, from 1 to d - 1, with the most evidence.

    Minka's Laplace approximation (Automatic Choice of Dimensionality for PCA, NIPS 2000).
    `spectrum` holds all d variances.
    """
    width, rank = len(spectrum), int(np.count_nonzero(spectrum))
    if rank < width or width == 1:
        # With no noise left, the evidence is infinite.
        return max(1, rank)
    spectrum = spectrum / spectrum[0]
    counts = np.arange(1, width)
    rest = width - counts
    noise = np.cumsum(spectrum[::-1])[::-1][1:] / rest

    # What each further component adds to the log determinant of the Hessian.
    pairs, against_noise = np.zeros((2, width - 1))
    for index, value in enumerate(spectrum[:-1]):
        pairs[index] = _log_gaps(value, spectrum[index + 1 :])
        pairs[index] += _log_gaps(1 / value, 1 / spectrum[:index])
        against_noise[index] = _log_gaps(1 / noise[index], 1 / spectrum[: index + 1])
    freedom = width * counts - counts * (counts + 1) / 2
    log_hessian = pairs.cumsum() + rest * against_noise + freedom * math.log(n_samples)

    halves = (rest + 1) / 2
    log_prior = np.cumsum(gammaln(halves) - halves * math.log(math.pi) - math.log(2))
    log_fit = -n_samples / 2 * (np.log(spectrum[:-1]).cumsum() + rest * np.log(noise))
    log_volume = ((freedom + counts) * _LOG_2PI - log_hessian - counts * math.log(n_samples)) / 2
    return int(counts[np.argmax(log_prior + log_fit + log_volume)])


def _log_gaps(larger: float, smaller: Floats) -> float:
    # Tied values are still a rounding apart.
    return float(np.log(np.maximum(larger - smaller, epsilon(FLOAT64) * larger)).sum())
