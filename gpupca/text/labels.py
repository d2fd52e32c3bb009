"""Checking the labels of documents, and matching labels that are spelled differently."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpupca.errors import InputError
from gpupca.support.arrays import Array, Positions

MOST_CLASSES = 2_000


class Labels(NamedTuple):
    classes: Array
    """The different labels, sorted."""
    codes: Positions
    """For each document, the place of its label in `classes`."""


def training_labels(labels: Iterable[Any], n_documents: int) -> Labels:
    values = label_list(labels, n_documents)
    if len({isinstance(value, str) for value in values}) > 1:
        raise InputError(
            "The labels mix strings and numbers. Give all of them as one or the other."
        )
    distinct = sorted(set(values))
    if len(distinct) < 2:
        raise InputError(
            f"Every document has the label {distinct[0]!r:.60}, so there is nothing to tell apart. "
            "Give documents of at least two classes."
        )
    if len(distinct) > MOST_CLASSES:
        raise InputError(
            f"There are {len(distinct):,} different labels, and at most {MOST_CLASSES:,} classes "
            "are allowed. Check that the labels are the right column."
        )
    places = {label: place for place, label in enumerate(distinct)}
    return Labels(class_array(distinct), np.array([places[value] for value in values]))


def label_list(labels: Iterable[Any], n_documents: int) -> list[str | int | float]:
    """One plain Python value for each document."""
    if isinstance(labels, str | bytes) or not isinstance(labels, Iterable):
        raise InputError(f"The labels are {labels!r:.40}. Give a list, with one for each document.")
    values = [label.item() if isinstance(label, np.generic) else label for label in labels]
    if len(values) != n_documents:
        raise InputError(
            f"There are {n_documents:,} documents but {len(values):,} labels. Give one for each."
        )
    for position, value in enumerate(values):
        if not (isinstance(value, str | int) or (isinstance(value, float) and value.is_integer())):
            raise InputError(
                f"The label of document {position} is {value!r:.40}. Give each document one "
                "string or whole number, and leave out those that have no label."
            )
    return values


def class_array(classes: Sequence[Any]) -> Array:
    # NumPy's own strings would give every prediction the room of the longest label.
    return np.array(classes, object if isinstance(classes[0], str) else None)


def as_text(value: str | int | float) -> str:
    """A label as a table would hold it: 1.0 is 1."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def folded(text: str) -> str:
    """Less what typing varies: letter case, full-width forms, outer spaces and a full stop."""
    return unicodedata.normalize("NFKC", text).strip().rstrip(".。").casefold()


def respell(labels: Sequence[Any], spellings: Sequence[Any]) -> list[Any]:
    """Turn each label into the one of `spellings` that it means, if any. An exact match wins."""
    exact = {as_text(spelling): spelling for spelling in spellings}
    near = {folded(text): spelling for text, spelling in exact.items()}
    return [
        exact.get(text, near.get(folded(text), label))
        for label, text in zip(labels, map(as_text, labels), strict=True)
    ]
