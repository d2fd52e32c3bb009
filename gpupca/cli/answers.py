"""What the analysis commands share: their options, and how a result is written and shown."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from gpupca.cli.display import echo, note, print_json, print_table
from gpupca.cli.options import (
    Decorator,
    Reading,
    data_argument,
    fit_options,
    json_option,
    output_option,
    read_options,
    together,
)
from gpupca.cli.saving import check_distinct, write_each
from gpupca.outputs import TABLE_FORMATS, Table, check_output, write_tables
from gpupca.outputs.tables import distinct
from gpupca.storage.atomic import check_target

if TYPE_CHECKING:
    from gpupca.sources import Source

_PRINTED_AS = {"0.0000": ".4f", "0.00": ".2f", "0.00%": ".2%"}
_MOST_COLUMNS = 12
# What still has a meaning when the model comes from a file.
_APPLYING = ("data", "model_path", "output", "as_json", "memory", "scheduler")


def analysis_options(**n_components: Any) -> Decorator:
    """DATA, -o, --json and the options of fitting and reading. The keywords adjust -k."""
    return together(
        data_argument,
        output_option(
            "Write the tables: as the sheets of an .xlsx file, or the first to this .csv, .tsv "
            "or .parquet file and the others beside it."
        ),
        json_option,
        fit_options(
            without=["center", "whiten"],
            scale={"default": True},
            n_components={"default": 0.85} | n_components,
        ),
        read_options(),
    )


def check_outputs(inputs: Sequence[str], output: str | None, save: str | None = None) -> None:
    """Refuse what cannot be written, before the work starts."""
    check_distinct(output, save)
    if output is not None:
        check_output(output, inputs, TABLE_FORMATS)
    if save is not None:
        check_target(save, inputs)


def check_sheet(output: str | None, source: "Source") -> None:
    """The same for a result with a row for each row of `source`."""
    if output is not None and output.lower().endswith(".xlsx") and source.rows_known:
        from gpupca.outputs.workbook import check_fits

        check_fits(source.n_rows, 1)


def refuse_options(names: Collection[str], reason: str) -> None:
    """An option that would have no effect is an error, since the user expects one."""
    context = click.get_current_context()
    for option in context.command.params:
        name = option.name or ""
        if name in names and context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            raise click.UsageError(f"{option.opts[0]} has no effect {reason}. Leave it out.")


def refuse_fit_options(reading: Reading) -> None:
    given = click.get_current_context().params
    refuse_options(given.keys() - {*_APPLYING, *reading.given}, "with --model, which is fixed")


def write_outputs(
    inputs: Sequence[str],
    output: str | None,
    tables: Callable[[], Mapping[str, Any]],
    save: str | None = None,
    model: Any = None,
) -> None:
    def write(path: str) -> None:
        _, *others = write_tables(path, tables(), inputs=inputs)
        if others:
            note(f"Written beside it: {', '.join(repr(other.name) for other in others)}.")

    write_each({output: write, save: lambda path: model.save(path)})


def show(result: Any, as_json: bool, titles: Iterable[str]) -> None:
    """Print the result as JSON, or those of its tables that have these titles."""
    if as_json:
        print_json(result.to_dict())
    else:
        print_tables(result.tables(), titles)


def print_tables(tables: Mapping[str, Table], titles: Iterable[str] | None = None) -> None:
    for title in tables if titles is None else filter(tables.__contains__, titles):
        table = tables[title]
        header = distinct(table.header[:_MOST_COLUMNS])
        print_table(
            dict(zip(header, table.columns, strict=False)),
            title=title,
            formats={name: _PRINTED_AS[style] for name, style in table.formats.items()},
        )
        if hidden := len(table.header) - len(header):
            echo(f"({hidden:,} more columns are not shown)")
        echo()
