"""JSON Lines, tables and folders of documents, each seen as named columns of text."""

import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from gpupca.errors import InputError
from gpupca.options.reading import ReadOptions
from gpupca.sources.files import open_source
from gpupca.sources.locations.location import Location
from gpupca.sources.locations.references import files_in, is_folder
from gpupca.sources.locations.versions import file_stamp
from gpupca.sources.stamp import Stamp
from gpupca.sources.tables import text_columns
from gpupca.sources.tables.decoding import decode_text
from gpupca.text.labels import as_text

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_JSON_FIX = 'Give one object on each line, such as {"text": "...", "label": "..."}.'
_VISIBLE = re.compile(r"\S")
_WINDOWS_LITTER = ("thumbs.db", "desktop.ini")


class Records(NamedTuple):
    names: Sequence[str]
    read: Callable[[list[str]], dict[str, list[str]]]
    """Gives the named columns. A cell with nothing in it is ""."""


def open_records(location: Location, options: ReadOptions, stamps: list[Stamp]) -> Records:
    """Adds a stamp to `stamps` for each file that it reads."""
    with location.reading("a corpus"):
        if is_folder(location):
            return _folder(location, options.encoding, stamps)
        if location.suffix in _JSON_SUFFIXES:
            return _json(location, options.encoding, stamps)
    return _table(location, options, stamps)


def _table(location: Location, options: ReadOptions, stamps: list[Stamp]) -> Records:
    ref = location.label if location.is_local else location.path
    source = open_source(ref, replace(options, header=True, id=False))
    stamps += source.stamps
    return Records(source.names or (), lambda names: text_columns(source, names))


def _folder(folder: Location, encoding: str | None, stamps: list[Stamp]) -> Records:
    """A document for each file. Its label is the first folder on its path, if it is in one."""
    files = {
        file.label.removeprefix(folder.label.rstrip("/") + "/").replace("\\", "/"): file
        for file in files_in(folder)
        if not file.label.lower().endswith(_WINDOWS_LITTER)
    }
    columns = {
        "file": list(files),
        "label": [name.partition("/")[0] if "/" in name else "" for name in files],
        "text": [_text_of(file, encoding, stamps) for file in files.values()],
    }
    return Records(list(columns), lambda names: {name: columns[name] for name in names})


def _json(location: Location, encoding: str | None, stamps: list[Stamp]) -> Records:
    label = location.label
    records = []
    for number, record in enumerate(_json_values(_text_of(location, encoding, stamps), label), 1):
        if not isinstance(record, dict):
            raise InputError(f"Record {number} of {label} is {record!r:.40}. {_JSON_FIX}")
        records.append(record)

    def column(name: str) -> list[str]:
        return [_json_cell(record, name, number, label) for number, record in enumerate(records, 1)]

    fields = dict.fromkeys(name for record in records for name in record)
    return Records(list(fields), lambda names: {name: column(name) for name in names})


def _json_values(text: str, label: str) -> Iterator[Any]:
    """Values that follow one another, as in JSON Lines, or the items of an array."""
    decoder, position = json.JSONDecoder(), 0
    while start := _VISIBLE.search(text, position):
        try:
            value, position = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise InputError(f"{label} is not valid JSON: {error}. {_JSON_FIX}") from error
        yield from value if isinstance(value, list) else [value]


def _json_cell(record: dict[str, Any], name: str, number: int, label: str) -> str:
    value = record.get(name)
    if isinstance(value, list | dict):
        raise InputError(
            f"In record {number} of {label}, {name!r} holds a {type(value).__name__}. "
            "Give one string or number there."
        )
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return as_text(value)


def _text_of(location: Location, encoding: str | None, stamps: list[Stamp]) -> str:
    stamps.append(file_stamp(location))
    with location.reading("text"), location.open_decompressed() as file:
        return decode_text(file.read(), location.label, encoding)
