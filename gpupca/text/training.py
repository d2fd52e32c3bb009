"""Training: vectors, components, the choice of features and the SVM."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from gpupca.api import fit
from gpupca.errors import InputError
from gpupca.model import Diagnostics
from gpupca.support.arrays import Array, Floats, Positions
from gpupca.support.extras import needs_extra
from gpupca.text.counting import TermCounts
from gpupca.text.criteria import CRITERIA, ClassCounts, best_features
from gpupca.text.labels import Labels
from gpupca.text.settings import Settings
from gpupca.text.trained import KeptComponents, Trained
from gpupca.text.vectors import TrainingSet

with needs_extra("text", "Text classification"):
    from sklearn.svm import LinearSVC


class Components(NamedTuple):
    axes: Array
    """components x terms."""
    mean: Array
    scores: Array
    diagnostics: Diagnostics | None = None


Decompose: TypeAlias = Callable[[Array, int, Settings], Components]


def principal_components(vectors: Array, count: int, settings: Settings) -> Components:
    model = fit(
        vectors,
        count,
        device=settings.device,
        memory=settings.memory,
        random_state=settings.random_state,
        progress=settings.progress,
    )
    # Repeated documents leave directions with no variance, whose scores are rounding alone.
    real = np.count_nonzero(model.explained_variance)
    if not real:
        raise InputError(
            "The documents do not differ in their weighted terms, so there is nothing to learn. "
            "Check that they are the right column."
        )
    scores = model.transform(vectors)[:, :real]
    return Components(model.components[:real], model.mean, scores, model.diagnostics)


def train(
    counts: TermCounts,
    labels: Labels,
    settings: Settings,
    decompose: Decompose = principal_components,
) -> Trained:
    """`decompose` lets the benchmark run the same steps on another library's PCA."""
    documents = TrainingSet.learn(counts, labels.codes, settings.max_terms, settings.weighting)
    if settings.method in ("pca", "pca-cfea"):
        return _train_on_components(documents, labels, settings, decompose)
    return _train_on_terms(documents, labels, settings)


def _train_on_terms(documents: TrainingSet, labels: Labels, settings: Settings) -> Trained:
    vectors = documents.vectors()
    width = vectors.shape[1]
    kept = np.arange(width)
    if settings.method in CRITERIA:
        kept = best_features(documents.class_counts(), [settings.method], settings.n_features)
        vectors = vectors[:, kept]
    weights, intercept = _fit_svm(vectors, labels.codes, settings)
    term_weights = np.zeros((width, len(weights)), np.float32)
    term_weights[kept] = weights.T
    return Trained(documents.vocabulary, labels.classes, term_weights, intercept, len(kept))


def _train_on_components(
    documents: TrainingSet, labels: Labels, settings: Settings, decompose: Decompose
) -> Trained:
    vectors = documents.vectors()
    selecting = settings.method == "pca-cfea"
    wanted = settings.n_features * (2 if selecting else 1)
    count = min(wanted, vectors.shape[0] - 1, vectors.shape[1])
    axes, mean, scores, diagnostics = decompose(vectors, count, settings)
    kept = np.arange(len(axes))
    if selecting:
        class_counts = ClassCounts.of(np.maximum(scores, 0), labels.codes)
        kept = best_features(class_counts, list(CRITERIA), settings.n_features)
        axes, scores = axes[kept], scores.take(kept, axis=1)
    weights, intercept = _fit_svm(scores, labels.codes, settings)
    # Centring, projecting and the SVM are all linear, so one weight for each term and class does
    # the work of the components, which are far larger.
    term_weights = axes.T @ weights.T
    return Trained(
        documents.vocabulary,
        labels.classes,
        term_weights.astype(np.float32),
        intercept - mean @ term_weights,
        len(kept),
        KeptComponents.summarise(kept, axes),
        diagnostics,
    )


def _fit_svm(features: Array, classes: Positions, settings: Settings) -> tuple[Floats, Floats]:
    # The intercept is fitted as one more feature. At the usual size of 1 it dwarfs the scores, and
    # the solver takes three times the steps. The tolerance is LIBLINEAR's own for this solver.
    svm = LinearSVC(
        C=settings.C, dual=True, tol=0.1, intercept_scaling=0.3, random_state=settings.random_state
    )
    svm.fit(features, classes)
    return svm.coef_, svm.intercept_
