"""How well a classifier does on labelled documents."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpupca.errors import InputError
from gpupca.support.arrays import Array, Floats
from gpupca.text.classifier import TextClassifier
from gpupca.text.labels import MOST_CLASSES, label_list, respell


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A share of no documents, such as the precision of a class never predicted, is 0."""

    classes: list[Any]
    """The classifier's classes, then any labels that it has never seen."""
    confusion: Array
    """Documents by true class (rows) and predicted class (columns)."""
    accuracy: float
    precision: Floats
    recall: Floats
    f1: Floats
    support: Array
    """The documents that truly are of each class."""

    @classmethod
    def of(cls, labels: Iterable[Any], predicted: Array, known: Array) -> "Evaluation":
        from sklearn import metrics

        true = respell(label_list(labels, len(predicted)), known.tolist())
        classes = list(dict.fromkeys([*known.tolist(), *true]))
        if len(classes) > 2 * MOST_CLASSES or set(true).isdisjoint(known.tolist()):
            raise InputError(
                f"Labels such as {classes[-1]!r:.60} are not among the classifier's classes, such "
                f"as {classes[0]!r:.60}. Check that the labels are the right column."
            )
        places = {label: place for place, label in enumerate(classes)}
        sides = [[places[label] for label in side] for side in (true, predicted)]
        every = np.arange(len(classes))
        *shares, support = metrics.precision_recall_fscore_support(
            *sides, labels=every, zero_division=0
        )
        confusion = metrics.confusion_matrix(*sides, labels=every)
        precision, recall, f1 = shares
        accuracy = float(metrics.accuracy_score(*sides))
        return cls(classes, confusion, accuracy, precision, recall, f1, support.astype(np.int64))


def evaluate(classifier: TextClassifier, texts: Iterable[str], labels: Iterable[Any]) -> Evaluation:
    """Accuracy, the precision, recall and F1 of each class, and the confusion matrix."""
    return Evaluation.of(labels, classifier.predict(texts), classifier.classes_)
