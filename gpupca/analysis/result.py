"""What every analysis gives: tables and notes, from which its files, JSON and printout derive."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, TypeAlias

from gpupca.model import Model
from gpupca.outputs import LongTable, Table

Tables: TypeAlias = dict[str, Table | LongTable]
Shown: TypeAlias = str | tuple[str, Table | LongTable]
"""A line of text, or a table with its title."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Result(ABC):
    """A subclass need only give its tables."""

    notes: tuple[str, ...]
    input_paths: tuple[str, ...] = field(repr=False)
    """The files that were read. Neither the result nor its tables can be saved over them."""

    @abstractmethod
    def _tables(self) -> Tables:
        """By title, the main one first."""

    def tables(self) -> Tables:
        """By title, the main one first. `gpupca.outputs.write_tables` writes them."""
        inputs = self.input_paths
        return {title: replace(table, inputs=inputs) for title, table in self._tables().items()}

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints, as plain values."""
        return _gathered(self.json_parts())

    def json_parts(self) -> dict[str, Any]:
        """`to_dict`, but an iterator of shorter lists may stand for a list with an item per row."""
        tables = self._tables().items()
        parts = {re.sub(r"\W+", "_", title.lower()): records(table) for title, table in tables}
        return parts | {"notes": list(self.notes)}

    def printout(self) -> Iterator[Shown]:
        """What a command prints."""
        return iter(self._tables().items())

    def reusable(self) -> Any:
        """What `--save` writes, for an analysis that can be loaded again."""
        return self

    def _titled(self, *titles: str) -> Iterator[Shown]:
        tables = self._tables()
        return ((title, tables[title]) for title in titles if title in tables)


def records(table: Table | LongTable, keys: Sequence[str] | None = None) -> Any:
    """A table's rows, for `json_parts`. `keys` replace its header."""
    if isinstance(table, LongTable):
        return (records(part, keys) for part in table)
    columns = [column.tolist() if hasattr(column, "tolist") else column for column in table.columns]
    header = keys or table.header
    return [dict(zip(header, row, strict=True)) for row in zip(*columns, strict=True)]


def describe_model(model: Model) -> dict[str, Any]:
    return {
        "n_samples": model.n_samples,
        "n_components": model.n_components,
        "feature_names": list(model.recipe.features.variables),
        "explained_variance": model.explained_variance.tolist(),
        "explained_variance_ratio": model.explained_variance_ratio.tolist(),
    }


def _gathered(parts: Mapping[str, Any]) -> dict[str, Any]:
    def gather(value: Any) -> Any:
        if isinstance(value, Iterator):
            return list(chain.from_iterable(value))
        return _gathered(value) if isinstance(value, Mapping) else value

    return {name: gather(value) for name, value in parts.items()}
