"""The command of any analysis, made from what it declares."""

import inspect
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any, Literal, get_args, get_origin

import click
from click.core import ParameterSource

from gpupca.analysis.registry import FIT_DEFAULTS, Analysis, Declared, describe, find
from gpupca.analysis.result import Result
from gpupca.cli.display import echo, note, print_json, print_table
from gpupca.cli.options import (
    Decorator,
    Fitting,
    Reading,
    column_list,
    data_argument,
    fit_options,
    json_option,
    one_column,
    output_option,
    read_options,
    together,
)
from gpupca.cli.saving import check_distinct, write_each
from gpupca.options.fit import run_options_of
from gpupca.outputs import TABLE_FORMATS, LongTable, check_output, check_size, write_tables
from gpupca.storage.atomic import check_target

_MOST_COLUMNS = 12
_METAVARS = {"column": "COLUMN", "columns": "COLUMN", "data": "FILE"}
# What still has a meaning when the model comes from a file.
_APPLYING = ("data", "model_path", "output", "as_json", "memory", "scheduler")


def make_command(name: str) -> click.Command:
    analysis = find(name)
    own = dict(analysis.options)
    changes: dict[str, Any] = {key: {"default": value} for key, value in FIT_DEFAULTS.items()}
    # -k is parsed as for a fit.
    if count := own.pop("n_components", None):
        changes["n_components"] = {"default": count.default, "help": count.option.help}
    saving = [
        click.option("--save", metavar="FILE", help=f"Save what is learned, as {name}.npz."),
        click.option("--model", "model_path", metavar="FILE", help="Apply this saved one to DATA."),
    ]
    options = together(
        *(_option(key, declared) for key, declared in own.items()),
        *(saving if analysis.load else ()),
        data_argument,
        output_option(
            "Write the tables: as the sheets of an .xlsx file, or the first to this .csv, .tsv "
            "or .parquet file and the others beside it."
        ),
        json_option,
        fit_options(without=[*analysis.fixed, *["n_components"] * (not count)], **changes),
        read_options(),
    )
    summary, _, examples = describe(name).partition("\n\n")
    command = click.command(name, help=f"{summary}\n\n\b\n{examples}")
    return command(options(partial(_run, analysis)))


def _option(name: str, declared: Declared) -> Decorator:
    option, kind, default = declared
    flags = [f"--{each.replace('_', '-')}" for each in (option.alias, name) if each]
    kinds = [each for each in get_args(kind) or [kind] if each is not type(None)]
    settings: dict[str, Any] = {"default": None if default is inspect.Parameter.empty else default}
    if option.refers_to is not None:
        settings |= {"metavar": _METAVARS[option.refers_to]}
        settings |= {"multiple": option.refers_to == "columns"}
    elif kinds == [bool]:
        flags = flags if default is False else [f"{flag}/--no-{flag[2:]}" for flag in flags]
        settings |= {"is_flag": True}
    else:
        is_choice = get_origin(kind) is Literal
        settings |= {"type": click.Choice(kinds) if is_choice else kinds[0], "show_default": True}
    return click.option(*flags, name, help=option.help, **settings)


def _run(
    analysis: Analysis,
    data: tuple[str, ...],
    output: str | None,
    as_json: bool,
    fitting: Fitting,
    reading: Reading,
    save: str | None = None,
    model_path: str | None = None,
    **given: Any,
) -> None:
    if model_path is None:
        _check_given(analysis, given | fitting.given)
    else:
        others = click.get_current_context().params.keys() - {*_APPLYING, *reading.given}
        _refuse(others, "with --model, which is fixed")
    sources = {"data": reading.open(data)}
    names = sources["data"].names
    for key, value in given.items():
        refers_to = analysis.options[key].option.refers_to
        if refers_to == "columns":
            given[key] = column_list(value, names)
        elif refers_to == "column" and value is not None:
            given[key] = one_column(value, names)
        elif refers_to == "data" and value is not None:
            given[key] = sources[key] = reading.open(value)
    inputs = [*filter(None, [model_path]), *(p for each in sources.values() for p in each.paths)]
    _check_outputs(
        inputs, output, save, sources.get("data" if model_path else analysis.rows_of or "")
    )

    keywords = fitting.keywords(sources["data"])
    if analysis.load is None or model_path is None:
        result = analysis.function(sources["data"], **given, **keywords)
    else:
        result = analysis.load(model_path).apply(sources["data"], **run_options_of(keywords))
    note(*result.notes)
    write_each(
        {output: partial(_write, result, inputs), save: lambda to: result.reusable().save(to)}
    )
    if as_json:
        print_json(result.json_parts())
    else:
        _print(result, output)


def _check_given(analysis: Analysis, given: dict[str, Any]) -> None:
    flags = {option.name: option.opts[0] for option in click.get_current_context().command.params}
    for key, (option, _, default) in analysis.options.items():
        if default is inspect.Parameter.empty and given[key] is None:
            other = ", or a saved --model" if analysis.load else ""
            raise click.UsageError(f"Give {flags[key]}{other}.")
        if given[key] != default:
            _refuse(option.replaces, f"with {flags[key]}")


def _refuse(names: Collection[str], reason: str) -> None:
    """An option that would have no effect is an error, since the user expects one."""
    context = click.get_current_context()
    for option in context.command.params:
        name = option.name or ""
        if name in names and context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            raise click.UsageError(f"{option.opts[0]} has no effect {reason}. Leave it out.")


def _check_outputs(inputs: Sequence[str], output: str | None, save: str | None, rows: Any) -> None:
    """Refuse what cannot be written, before the work starts."""
    check_distinct(output, save)
    if save is not None:
        check_target(save, inputs)
    if output is not None:
        check_output(output, inputs, TABLE_FORMATS)
        if rows is not None and rows.rows_known:
            check_size(output, rows.n_rows)


def _write(result: Result, inputs: Sequence[str], path: str) -> None:
    _, *others = write_tables(path, result.tables(), inputs=inputs)
    if others:
        note(f"Written beside it: {', '.join(repr(other.name) for other in others)}.")


def _print(result: Result, output: str | None) -> None:
    shown = set()
    for item in result.printout():
        if isinstance(item, str):
            echo(item)
        else:
            shown.add(item[0])
            print_table(item[1], title=item[0], most_columns=_MOST_COLUMNS)
            echo()
    tables = result.tables() if output is None else {}
    long = [title for title, table in tables.items() if isinstance(table, LongTable)]
    if hidden := [title for title in long if title not in shown]:
        echo(f"For each row's results ({', '.join(hidden)}), add -o out.csv or -o out.xlsx.")
