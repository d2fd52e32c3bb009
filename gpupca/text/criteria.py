"""The four criteria that score a feature, be it a term or a component, against the classes.

MI, IG and CHI are the usual ones. DF is our reading of Li Jianlin's improved document frequency.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse
from scipy.special import entr
from scipy.stats import rankdata

from gpupca.support.arrays import Array, Floats, Positions, to_dense


@dataclass(frozen=True)
class ClassCounts:
    """What the criteria need to know of the documents, class by class."""

    documents: Floats
    """classes x 1: the size of each class."""
    present: Floats
    """classes x features: the documents that have the feature."""
    frequency: Floats
    """classes x features: the feature's frequencies, summed."""

    @classmethod
    def of(cls, frequencies: Array, classes: Positions) -> "ClassCounts":
        """`frequencies` is documents x features, sparse or dense, and never negative."""
        count = len(classes)
        members = scipy.sparse.csr_array((np.ones(count, np.float32), (classes, np.arange(count))))

        def by_class(values: Array) -> Floats:
            sums = members @ values
            return np.asarray(to_dense(sums), np.float64)

        sizes = np.bincount(classes).astype(np.float64)[:, None]
        return cls(sizes, by_class(frequencies > 0), by_class(frequencies))

    @property
    def total(self) -> float:
        return float(self.documents.sum())

    @property
    def holders(self) -> Floats:
        """For each feature, the documents of any class that have it."""
        return np.asarray(self.present.sum(axis=0))


def mutual_information(counts: ClassCounts) -> Floats:
    """The largest log P(feature | class) / P(feature) over the classes."""
    best_rate = (counts.present / counts.documents).max(axis=0)
    return np.log(_divide(best_rate * counts.total, counts.holders, otherwise=1.0))


def information_gain(counts: ClassCounts) -> Floats:
    """The entropy of the class, less what remains once the feature's presence is known."""

    def entropy(sizes: Floats) -> Floats:
        return np.asarray(entr(sizes / counts.total).sum(axis=0))

    absent = counts.documents - counts.present
    presence = np.stack([counts.holders, counts.total - counts.holders])
    return entropy(counts.documents) + entropy(presence) - entropy(counts.present) - entropy(absent)


def chi_square(counts: ClassCounts) -> Floats:
    """Pearson's statistic on the table of presence against class."""
    rate = counts.holders / counts.total
    surplus = counts.present - counts.documents * rate
    return _divide((surplus**2 / counts.documents).sum(axis=0), rate * (1 - rate), otherwise=0.0)


def improved_df(counts: ClassCounts) -> Floats:
    """Mean frequency x inverse document frequency x the frequency's spread between classes."""
    return np.asarray(counts.frequency.sum(axis=0) / counts.total * df_weights(counts))


def df_weights(counts: ClassCounts) -> Floats:
    """What the improved DF multiplies a frequency by."""
    inverse_frequency = np.log(_divide(counts.total, counts.holders, otherwise=1.0))
    return np.asarray(inverse_frequency * (counts.frequency / counts.documents).var(axis=0))


CRITERIA: dict[str, Callable[[ClassCounts], Floats]] = {
    "mi": mutual_information,
    "ig": information_gain,
    "chi": chi_square,
    "df": improved_df,
}


def best_features(counts: ClassCounts, criteria: list[str], count: int) -> Positions:
    """The `count` features with the best summed ranks, best first. The earlier one wins a tie."""
    ranks = np.sum([rankdata(-CRITERIA[name](counts)) for name in criteria], axis=0)
    return np.argsort(ranks, kind="stable")[:count]


def _divide(above: Floats | float, below: Floats, otherwise: float) -> Floats:
    return np.asarray(np.divide(above, below, out=np.full(len(below), otherwise), where=below > 0))
