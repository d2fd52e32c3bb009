"""What commands print: tables and JSON on stdout, notes on stderr."""

import json
import math
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict, fields
from typing import TYPE_CHECKING, Any

import click

from gpupca.outputs import LongTable, Table
from gpupca.outputs.printing import harmless, table_lines

if TYPE_CHECKING:
    from gpupca.model import Model

_MOST_ROWS = 50
_MODEL_ATTRIBUTES = (
    "n_samples n_features n_components feature_names explained_variance explained_variance_ratio "
    "singular_values total_variance centered scaled whiten missing steps mean scale components"
)
_QUOTED = r"""'[^']*'|"[^"]*\""""
_KEYWORD = re.compile(
    rf"(?<!\w)(?:{_QUOTED})|\b(?P<name>[a-z_]+)=(?P<value>True|False|{_QUOTED}|\[[^\]]*\]|[-\d])?"
)


def flag_names(context: click.Context | None) -> set[str]:
    """The library's options, and those of the command that is running."""
    from gpupca.options.fit import Options
    from gpupca.options.reading import ReadOptions

    shared = {field.name for field in (*fields(Options), *fields(ReadOptions))}
    own = set() if context is None else {str(option.name) for option in context.command.params}
    return (shared | own) - {"client", "progress", "storage_options", "policy"}


def as_flags(message: str, names: Collection[str]) -> str:
    """Spell the keywords in a message of the library as flags: missing='drop', --missing 'drop'."""

    def respell(match: re.Match[str]) -> str:
        if match["name"] not in names:
            return match[0]
        name, value = match["name"].replace("_", "-"), match["value"] or ""
        if value in ("True", "False"):
            return f"--{name}" if value == "True" else f"--no-{name}"
        items = re.findall(_QUOTED, value) if value.startswith("[") else []
        return " ".join(f"--{name} {item}".rstrip() for item in items or [value])

    return _KEYWORD.sub(respell, message)


def echo(text: object = "") -> None:
    """Print one line on stdout."""
    encoding = sys.stdout.encoding or "utf-8"
    click.echo(harmless(text).encode(encoding, "backslashreplace").decode(encoding))


def note(*texts: str) -> None:
    """Print a line for each on stderr, which keeps stdout clean for `--json`."""
    names = flag_names(click.get_current_context(silent=True)) if texts else ()
    for text in texts:
        click.echo(f"Note: {harmless(as_flags(text, names))}", err=True)


def print_json(result: Mapping[str, Any]) -> None:
    """Print one object. An iterator of lists is printed as one list, without gathering it."""
    sys.stdout.writelines(_json_pieces(result))
    click.echo()


def print_table(
    table: Table | LongTable | Mapping[str, Any],
    *,
    title: str | None = None,
    formats: Mapping[str, str] | None = None,
    most_rows: int | None = _MOST_ROWS,
    most_columns: int | None = None,
) -> None:
    """Print a table, or named columns with these Excel `formats`."""
    if isinstance(table, Mapping):
        table = Table(list(table), [list(column) for column in table.values()], formats or {})
    for line in [*filter(None, [title]), *table_lines(table, most_rows, most_columns)]:
        echo(line)


def print_model(model: "Model", as_json: bool) -> None:
    note(*model.diagnostics.notes)
    if as_json:
        attributes = {name: getattr(model, name) for name in _MODEL_ATTRIBUTES.split()}
        print_json(attributes | {"diagnostics": asdict(model.diagnostics)})
        return
    for line in model.lines(_MOST_ROWS):
        echo(line)


def _json_pieces(value: Any) -> Iterator[str]:
    if isinstance(value, Iterator):
        yield "["
        for index, items in enumerate(filter(len, value)):
            yield ", " * bool(index) + json.dumps(_plain(items), allow_nan=False)[1:-1]
        yield "]"
    elif isinstance(value, Mapping):
        yield "{"
        for index, (key, item) in enumerate(value.items()):
            yield f"{', ' * bool(index)}{json.dumps(str(key))}: "
            yield from _json_pieces(item)
        yield "}"
    else:
        yield json.dumps(_plain(value), allow_nan=False)


def _plain(value: Any) -> Any:
    """NumPy values become plain ones; NaN and infinity become None."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int) else str(value)
