"""What training leaves: enough to classify and to explain, and its file."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from gpupca.model import Diagnostics
from gpupca.storage.archive import read_archive, stored_array, write_archive
from gpupca.support.arrays import Array, Floats, Positions
from gpupca.text.counting import TermCounts
from gpupca.text.labels import class_array
from gpupca.text.settings import Settings
from gpupca.text.vectors import Vocabulary

FORMAT = "gpupca text classifier"
FORMAT_VERSION = 1
TERMS_PER_COMPONENT = 100

# The others belong to the machine that trained it.
_STORED_SETTINGS = ("n_features", "method", "weighting", "max_terms", "C", "random_state")


@dataclass(frozen=True, eq=False)
class KeptComponents:
    """The components that the SVM was given, best first, each cut down to its leading terms."""

    positions: Array
    """Counted from 0, in order of falling variance."""
    terms: Array
    """For each, places in the vocabulary, in order of the falling size of their loadings."""
    loadings: Array

    @classmethod
    def summarise(cls, positions: Positions, axes: Array) -> "KeptComponents":
        terms = np.array([largest(np.abs(axis), TERMS_PER_COMPONENT) for axis in axes])
        loadings = np.take_along_axis(axes, terms, axis=1)
        return cls(positions, terms.astype(np.int32), loadings.astype(np.float32))


@dataclass(frozen=True, eq=False)
class Trained:
    vocabulary: Vocabulary
    classes: Array
    term_weights: Array
    """terms x classes; for two classes, a single column, which speaks for the second."""
    intercept: Floats
    n_features: int
    """The features that the SVM was given."""
    components: KeptComponents | None = None
    diagnostics: Diagnostics | None = None

    def decisions(self, counts: TermCounts) -> Floats:
        vectors = self.vocabulary.vectors(self.vocabulary.known(counts))
        return np.asarray(vectors @ self.term_weights + self.intercept)

    def classify(self, counts: TermCounts) -> tuple[Array, Floats]:
        """Each document's class, and its lead over the runner-up."""
        decisions = by_class(self.decisions(counts))
        second, first = np.partition(decisions, -2, axis=1)[:, -2:].T
        return self.classes[decisions.argmax(axis=1)], first - second


def by_class(values: Array) -> Array:
    """A column for every class, also where one column stands for two."""
    return np.hstack([-values, values]) if values.shape[1] == 1 else values


def largest(values: Array, count: int) -> Positions:
    """The positions of the `count` largest values, largest first."""
    if count >= len(values):
        return np.argsort(-values, kind="stable")
    top = np.sort(np.argpartition(values, -count)[-count:])
    return top[np.argsort(-values[top], kind="stable")]


def save_trained(
    path: str | os.PathLike[str], trained: Trained, settings: Settings, inputs: Iterable[str]
) -> None:
    header = {
        "settings": {name: np.array(getattr(settings, name)).item() for name in _STORED_SETTINGS},
        "classes": trained.classes.tolist(),
        "terms": trained.vocabulary.terms,
        "sublinear": trained.vocabulary.sublinear,
        "n_features": trained.n_features,
        "diagnostics": trained.diagnostics and asdict(trained.diagnostics),
    }
    arrays = {
        "vector_weights": trained.vocabulary.weights,
        "term_weights": trained.term_weights,
        "intercept": trained.intercept,
    }
    if trained.components is not None:
        arrays |= {f"component_{name}": part for name, part in vars(trained.components).items()}
    write_archive(path, FORMAT, FORMAT_VERSION, header, arrays, inputs)


def load_trained(path: str | os.PathLike[str]) -> tuple[Trained, dict[str, Any]]:
    """The classifier, and the settings that it was trained with."""
    with read_archive(path, FORMAT, FORMAT_VERSION) as (header, arrays):
        settings = {name: header["settings"][name] for name in _STORED_SETTINGS}
        Settings(**settings)
        terms, classes = list(map(str, header["terms"])), class_array(header["classes"])
        n_features, columns = int(header["n_features"]), 1 if len(classes) == 2 else len(classes)
        weights = stored_array(arrays, "vector_weights", len(terms))
        trained = Trained(
            Vocabulary(terms, weights, bool(header["sublinear"])),
            classes,
            stored_array(arrays, "term_weights", len(terms), columns),
            stored_array(arrays, "intercept", columns),
            n_features,
            _load_components(arrays, n_features, len(terms)),
            header["diagnostics"] and Diagnostics(**header["diagnostics"]),
        )
    return trained, settings


def _load_components(
    arrays: Mapping[str, Array], count: int, n_terms: int
) -> KeptComponents | None:
    if "component_positions" not in arrays:
        return None
    shape = count, min(n_terms, TERMS_PER_COMPONENT)
    terms = stored_array(arrays, "component_terms", *shape, kind="i")
    if terms.min() < 0 or terms.max() >= n_terms:
        raise ValueError("a component names a term outside the vocabulary")
    return KeptComponents(
        stored_array(arrays, "component_positions", count, kind="i"),
        terms,
        stored_array(arrays, "component_loadings", *shape),
    )
