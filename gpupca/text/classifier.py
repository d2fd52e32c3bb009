"""The text classifier, as a scikit-learn estimator."""

import os
from collections.abc import Iterable
from typing import Any, Self

from gpupca.errors import OptionError
from gpupca.model import Diagnostics
from gpupca.options.fit import is_whole
from gpupca.options.progress import ProgressCallback
from gpupca.support.arrays import Array, Floats
from gpupca.support.extras import needs_extra
from gpupca.text.counting import count_terms, document_list
from gpupca.text.labels import training_labels
from gpupca.text.settings import Settings
from gpupca.text.trained import (
    TERMS_PER_COMPONENT,
    Trained,
    by_class,
    largest,
    load_trained,
    save_trained,
)
from gpupca.text.training import train

with needs_extra("text", "Text classification"):
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils.validation import check_is_fitted


class TextClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Classifies documents in English, Chinese or both, by PCA-CFEA.

    TF-IDF vectors are reduced by PCA to twice `n_features` components. The `n_features` that rank
    best by four criteria together go to a linear SVM.

    Parameters
    ----------
    n_features
        The features that the SVM is given. A corpus too small for them gives as many as it can.
    method
        "pca-cfea"; "pca" for the components of largest variance; "mi", "ig", "chi" or "df" for
        the terms that this criterion prefers; or "all" for every term.
    weighting
        "tfidf", or "df" for the improved document frequency, which is much less accurate.
    max_terms
        The size of the vocabulary: the terms that are in the most training documents.
    C
        The SVM's cost of errors. A smaller one regularises more.
    device, memory, random_state, progress
        As for `gpupca.fit`.
    """

    def __init__(
        self,
        n_features: int = Settings.n_features,
        *,
        method: str = Settings.method,
        weighting: str = Settings.weighting,
        max_terms: int = Settings.max_terms,
        C: float = Settings.C,
        device: str = Settings.device,
        memory: int | str | None = Settings.memory,
        random_state: int | None = Settings.random_state,
        progress: ProgressCallback | bool | None = None,
    ) -> None:
        self.n_features = n_features
        self.method = method
        self.weighting = weighting
        self.max_terms = max_terms
        self.C = C
        self.device = device
        self.memory = memory
        self.random_state = random_state
        self.progress = progress

    def fit(self, X: Iterable[str], y: Iterable[Any]) -> Self:
        """Learn from the documents `X` and their labels `y`, which are strings or whole numbers."""
        settings = Settings(**self.get_params())
        documents = document_list(X)
        labels = training_labels(y, len(documents))
        self.trained_ = train(count_terms(documents), labels, settings)
        self._settings = Settings(**self.get_params() | {"progress": None})
        self._input_paths: tuple[str, ...] = getattr(X, "paths", ())
        return self

    def decision_function(self, X: Iterable[str]) -> Floats:
        """The SVM's value for each document and class. For two classes, that of the second."""
        decisions = self._trained.decisions(count_terms(X))
        return decisions[:, 0] if decisions.shape[1] == 1 else decisions

    def predict(self, X: Iterable[str]) -> Array:
        """The class of each document."""
        return self.predict_with_margin(X)[0]

    def predict_with_margin(self, X: Iterable[str]) -> tuple[Array, Floats]:
        """The class of each document, and by how much its value beats the runner-up's."""
        return self._trained.classify(count_terms(X))

    @property
    def classes_(self) -> Array:
        return self._trained.classes

    @property
    def terms_(self) -> list[str]:
        """The vocabulary, commonest first."""
        return self._trained.vocabulary.terms

    @property
    def n_features_(self) -> int:
        """The features that the SVM was given."""
        return self._trained.n_features

    @property
    def diagnostics_(self) -> Diagnostics | None:
        """How the PCA was computed, if the method has one."""
        return self._trained.diagnostics

    def class_terms(self, count: int = 10) -> dict[Any, list[tuple[str, float]]]:
        """For each class, the terms that speak most for it, with their weights."""
        _check_count(count)
        terms, columns = self.terms_, by_class(self._trained.term_weights).T
        return {
            label: [
                (terms[i], float(weights[i])) for i in largest(weights, count) if weights[i] > 0
            ]
            for label, weights in zip(self.classes_.tolist(), columns, strict=True)
        }

    def component_terms(self, count: int = 10) -> dict[str, list[tuple[str, float]]]:
        """For each kept component, best first, the terms with the largest loadings of any sign."""
        _check_count(count)
        if count > TERMS_PER_COMPONENT:
            raise OptionError(
                f"A classifier keeps {TERMS_PER_COMPONENT} terms of each component, not {count}."
            )
        terms, kept = self.terms_, self._trained.components
        if kept is None:
            return {}
        return {
            f"PC{position + 1}": [
                (terms[place], float(loading))
                for place, loading in zip(places[:count], loadings, strict=False)
            ]
            for position, places, loadings in zip(
                kept.positions, kept.terms, kept.loadings, strict=True
            )
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the classifier to exactly `path`, whole or not at all."""
        save_trained(path, self._trained, self._settings, self._input_paths)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a classifier written by `save`. No code in the file is ever run."""
        trained, settings = load_trained(path)
        classifier = cls(**settings)
        classifier.trained_, classifier._settings = trained, Settings(**settings)
        classifier._input_paths = ()
        return classifier

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags

    @property
    def _trained(self) -> Trained:
        check_is_fitted(self)
        return self.trained_


def _check_count(count: int) -> None:
    if not (is_whole(count) and count >= 1):
        raise OptionError(f"count={count!r} is not allowed. Give a whole number from 1.")
