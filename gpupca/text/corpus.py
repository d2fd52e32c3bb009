"""Reading documents and their labels from files."""

import reprlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpupca.errors import InputError
from gpupca.options.reading import ReadOptions
from gpupca.sources.locations.location import Location
from gpupca.sources.locations.references import expand
from gpupca.sources.stamp import Stamp, unchanged
from gpupca.text.labels import as_text, folded
from gpupca.text.records import open_records

_USUAL_IDS = ("id", "file")


class Documents(list[str]):
    """Texts that know their files, so that a classifier is never saved over its corpus."""

    def __init__(self, texts: Iterable[str] = (), paths: Sequence[str] = ()) -> None:
        super().__init__(texts)
        self.paths = tuple(paths)


@dataclass(frozen=True, eq=False, repr=False)
class Corpus:
    texts: Documents
    labels: list[str]
    """Empty if no label column was asked for."""
    numbers: list[int]
    """Each document's place among all the rows or files, from 1."""
    kept: dict[str, list[str]]
    """The columns that were asked for with `keep`."""
    notes: tuple[str, ...] = ()

    def quarter(self, random_state: int | None = 0) -> "Corpus":
        """A random quarter of each class, to test on. Every class keeps a document outside it."""
        members: dict[str, list[int]] = {}
        for row in np.random.default_rng(random_state).permutation(len(self.labels)):
            members.setdefault(self.labels[row], []).append(row)
        rows = sorted(row for rows in members.values() for row in rows[1::4])
        if not rows:
            raise InputError("No class has a document to spare for testing. Give a test corpus.")
        return self._take(rows)

    def without(self, part: "Corpus") -> "Corpus":
        """Less the documents of `part`, which was read from the same files."""
        taken = set(part.numbers)
        rows = [row for row, number in enumerate(self.numbers) if number not in taken]
        if not rows:
            raise InputError("Every document is a test document. Leave some for training.")
        return self._take(rows)

    def _take(self, rows: Sequence[int]) -> "Corpus":
        def taken(column: list[Any]) -> list[Any]:
            return [column[row] for row in rows] if column else []

        kept = {name: taken(column) for name, column in self.kept.items()}
        texts = Documents(taken(self.texts), self.texts.paths)
        return Corpus(texts, taken(self.labels), taken(self.numbers), kept)


def read_corpus(
    ref: Any,
    *,
    text_column: str | Sequence[str] = "text",
    label_column: str | None = "label",
    where: Mapping[str, Any] | None = None,
    keep: str | Sequence[str] | None = None,
    **read_options: Any,
) -> Corpus:
    """Read JSON Lines, CSV, Excel or a folder with a folder of files for each class.

    `ref` is a path, a pattern or a list of them. Several text columns are joined. `where` keeps
    the documents with a given value, or one of a list, in a column: `{"split": "train"}`. `keep`
    names more columns to return; by default, one called id or file. Documents with no label are
    left out, unless `label_column` is None. `read_options` are those of `gpupca.open`.
    """
    options, where = ReadOptions(**read_options), where or {}
    text_names, label_names = _as_list(text_column), _as_list(label_column)
    wanted = [*text_names, *label_names, *where, *_as_list(keep)]
    stamps: list[Stamp] = []
    with unchanged(stamps):
        parts = [
            _read(each, options, wanted, keep is None, stamps) for each in expand(ref, options)
        ]
    columns = {
        name: [cell for part in parts for cell in part[name]]
        for name in parts[0]
        if all(name in part for part in parts)
    }
    texts = [
        "\n".join(cells) for cells in zip(*(columns[name] for name in text_names), strict=True)
    ]
    rows = list(range(len(texts)))
    for name, values in where.items():
        rows = _matching(rows, name, columns[name], values)
    labels: list[str] = []
    notes: list[str] = []
    if label_column is not None:
        given = [cell.strip() for cell in columns[label_column]]
        if unlabelled := sum(1 for row in rows if not given[row] and texts[row].strip()):
            notes.append(f"{unlabelled:,} document(s) with no label were left out.")
        rows = [row for row in rows if given[row]]
        labels = _one_spelling([given[row] for row in rows], notes)
    if not rows:
        raise InputError(
            f"No document has a label. Fill in the column {label_column!r} or, in a folder, put "
            "the files of each class in a folder of their own."
        )
    if empty := [row + 1 for row in rows if not texts[row].strip()]:
        notes.append(f"{len(empty):,} document(s) have no text. The first is number {empty[0]:,}.")
    kept = [name for name in _USUAL_IDS if name in columns] if keep is None else _as_list(keep)
    return Corpus(
        Documents((texts[row] for row in rows), corpus_paths(ref)),
        labels,
        [row + 1 for row in rows],
        {name: [columns[name][row] for row in rows] for name in kept},
        tuple(notes),
    )


def corpus_paths(ref: Any) -> list[str]:
    """The real paths of the files and folders that `ref` means."""
    return [location.path for location in expand(ref, ReadOptions())]


def _read(
    location: Location, options: ReadOptions, wanted: list[str], with_ids: bool, stamps: list[Stamp]
) -> dict[str, list[str]]:
    """Columns by the names that were asked for, which may differ in letter case from the file's."""
    records = open_records(location, options, stamps)
    empty = InputError(f"{location.label} holds no documents. Check that it is the right one.")
    if not records.names:
        raise empty
    found = {name: _spelled_like(name, records.names) for name in [*wanted, *_USUAL_IDS * with_ids]}
    for name in wanted:
        if len(found[name]) != 1:
            raise InputError(
                f"{location.label} has {len(found[name]) or 'no'} column"
                f"{'s' * bool(found[name])} named {name!r}. Its columns are "
                f"{_some(records.names)}. Choose among them with text_column= and label_column=."
            )
    spelling = {name: matches[0] for name, matches in found.items() if len(matches) == 1}
    columns = records.read(list(dict.fromkeys(spelling.values())))
    if not any(columns.values()):
        raise empty
    return {name: columns[spelled] for name, spelled in spelling.items()}


def _spelled_like(name: str, names: Sequence[str]) -> list[str]:
    exact = [other for other in names if other == name]
    return exact or [other for other in names if folded(other) == folded(name)]


def _matching(rows: list[int], name: str, cells: list[str], values: Any) -> list[int]:
    allowed = {folded(as_text(value)) for value in _as_list(values)}
    matching = [row for row in rows if folded(cells[row]) in allowed]
    if not matching:
        raise InputError(
            f"No document has {_some(sorted(allowed))} in the column {name!r}, which holds "
            f"{_some(list(dict.fromkeys(cells[row] for row in rows)))}. Choose one of those."
        )
    return matching


def _one_spelling(labels: list[str], notes: list[str]) -> list[str]:
    """Labels that differ only as `folded` allows are one class, spelled the commonest way."""
    usual: dict[str, str] = {}
    counts = Counter(labels)
    plainest_first = sorted(counts, key=lambda label: (-counts[label], label != folded(label)))
    meant = {label: usual.setdefault(folded(label), label) for label in plainest_first}
    if changed := [label for label in meant if meant[label] != label]:
        notes.append(
            f"The labels {_some(changed)} were taken as {_some([meant[old] for old in changed])}."
        )
    return [meant[label] for label in labels]


def _as_list(given: Any) -> list[Any]:
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _some(items: Sequence[str], most: int = 12) -> str:
    return ", ".join(map(reprlib.repr, items[:most])) + ", ..." * (len(items) > most)
