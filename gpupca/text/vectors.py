"""From counts of terms to weighted vectors of length 1."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse

from gpupca.errors import InputError
from gpupca.support.arrays import Array, Floats, Positions
from gpupca.text.counting import TermCounts
from gpupca.text.criteria import ClassCounts, df_weights


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The terms that a classifier knows, commonest first, and the weight of each."""

    terms: list[str]
    weights: Floats
    sublinear: bool
    """Whether a count c is taken as 1 + log c."""

    def known(self, counts: TermCounts) -> Array:
        """The counts of our terms, in our order."""
        places = np.array([self._places.get(term, -1) for term in counts.terms], np.int32)
        return _move_columns(counts.matrix, places, len(self.terms))

    def vectors(self, known: Array) -> Array:
        """Weigh counts of our terms. A document with none stays zero."""
        values = self.weights[known.indices]
        values *= 1 + np.log(known.data) if self.sublinear else known.data
        lengths = np.sqrt(_with_values(known, values**2).sum(axis=1))
        return _divide_rows(_with_values(known, values), lengths)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {term: place for place, term in enumerate(self.terms)}


@dataclass(frozen=True, eq=False)
class TrainingSet:
    vocabulary: Vocabulary
    known: Array
    """Counts of the vocabulary's terms."""
    lengths: Array
    """The words in each document, in the vocabulary or not."""
    classes: Positions

    @classmethod
    def learn(
        cls, counts: TermCounts, classes: Positions, max_terms: int, weighting: str
    ) -> "TrainingSet":
        matrix = counts.matrix
        holders = np.bincount(matrix.indices, minlength=len(counts.terms))
        chosen = _commonest(holders, counts.terms, max_terms)
        terms = [counts.terms[column] for column in chosen]
        # The 1 leaves a little weight to a term that is in every document.
        vocabulary = Vocabulary(terms, np.log((1 + len(classes)) / holders[chosen]), sublinear=True)
        known, lengths = vocabulary.known(counts), matrix.sum(axis=1)
        if weighting == "df":
            weights = df_weights(cls(vocabulary, known, lengths, classes).class_counts())
            vocabulary = Vocabulary(terms, weights, sublinear=False)
        return cls(vocabulary, known, lengths, classes)

    def vectors(self) -> Array:
        return self.vocabulary.vectors(self.known)

    def class_counts(self) -> ClassCounts:
        return ClassCounts.of(_divide_rows(self.known, self.lengths), self.classes)


def _commonest(holders: Positions, terms: list[str], count: int) -> Positions:
    """Ties go by spelling, so that the order of the documents does not matter."""
    if not holders.any():
        raise InputError("The documents hold no words. Check that they are the right column.")
    fewest = max(1, np.sort(holders)[-count:][0])
    by_spelling = np.array(sorted(np.flatnonzero(holders >= fewest), key=terms.__getitem__))
    return by_spelling[np.argsort(-holders[by_spelling], kind="stable")[:count]]


def _move_columns(matrix: Array, places: Array, width: int) -> Array:
    """Column i becomes column `places[i]`, or goes if that is negative."""
    columns = places[matrix.indices]
    values = matrix.data * (columns >= 0)
    moved = scipy.sparse.csr_array(
        (values, columns.clip(0), matrix.indptr.copy()), (matrix.shape[0], width)
    )
    moved.eliminate_zeros()
    moved.sum_duplicates()
    return moved


def _divide_rows(matrix: Array, divisors: Array) -> Array:
    divisors = np.repeat(np.where(divisors > 0, divisors, 1), np.diff(matrix.indptr))
    return _with_values(matrix, (matrix.data / divisors).astype(np.float32, copy=False))


def _with_values(matrix: Array, values: Array) -> Array:
    return scipy.sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)
