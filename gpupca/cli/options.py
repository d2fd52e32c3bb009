"""Arguments and options that commands share, derived from `Options` and `ReadOptions`."""

import functools
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any, TypeAlias, get_args

import click

from gpupca.cli.progress import progress_bar
from gpupca.options.fit import Missing, Options, Solver
from gpupca.options.reading import ReadOptions
from gpupca.outputs import ROW_FORMATS
from gpupca.support.dask_clients import connect

Command: TypeAlias = Callable[..., Any]
Decorator: TypeAlias = Callable[[Command], Command]

_POSITIONS = re.compile(r"(\d{1,7})(?:-(\d{1,7}))?", re.ASCII)


class _CountOrShare(click.ParamType):  # type: ignore[type-arg]
    name = "N|SHARE"

    def convert(self, value: Any, param: Any, ctx: Any) -> int | float | None:
        text = str(value).strip()
        if text in ("all", "100%"):
            return None
        with suppress(ValueError):
            number = float(text[:-1]) / 100 if text.endswith("%") else float(text)
            if 0 < number < 1 or (text.isdecimal() and number):
                return number if number < 1 else int(text)
        raise click.BadParameter(f"{value!r} is neither a count, a share such as 0.9, nor all.")


_COLUMNS = {"multiple": True, "metavar": "A,B,..."}
# What click needs to know beyond a field's name, default and help.
_FIT_SETTINGS: dict[str, dict[str, Any]] = {
    "n_components": {
        "type": _CountOrShare(),
        "help": "Components to keep: a count, a share of the variance such as 0.9, or all.",
    },
    "center": {"is_flag": True},
    "scale": {"is_flag": True},
    "whiten": {"is_flag": True},
    "weights": {"metavar": "COLUMN", "help": "The column that says how often each row counts."},
    "missing": {"type": click.Choice(get_args(Missing))},
    "columns": _COLUMNS,
    "steps": {"multiple": True, "metavar": "A,B,..."},
    "solver": {"type": click.Choice(get_args(Solver))},
    "device": {"metavar": "NAME"},
    "tol": {"type": float},
    "memory": {"metavar": "SIZE"},
    "random_state": {"type": int},
}
_READ_SETTINGS: dict[str, dict[str, Any]] = {
    "key": {"metavar": "NAME"},
    "id": {"metavar": "COLUMN", "help": "The column of row ids, by name or by position from 0."},
    "exclude": _COLUMNS,
    "na_values": {"multiple": True, "metavar": "A,B,..."},
    "header": {"is_flag": True},
    "sep": {"metavar": "CHARACTER"},
    "decimal": {"metavar": ".|,"},
    "encoding": {"metavar": "NAME"},
    "skip_rows": {"type": int},
}


def column_list(items: Iterable[str], names: Sequence[str] | None) -> list[str | int]:
    """Columns as typed. A name wins; otherwise commas divide, and 3 or 0-9 are positions."""
    known = set(names or ())
    columns: list[str | int] = []
    for item in items:
        for part in [item] if item in known else map(str.strip, item.split(",")):
            match = None if part in known else _POSITIONS.fullmatch(part)
            stretch = range(int(match[1]), int(match[2] or match[1]) + 1) if match else ()
            columns.extend(stretch or [part])
    return columns


def one_column(item: str, names: Sequence[str] | None) -> str | int:
    """One column as typed: its name, or else its position from 0."""
    return int(item) if item.isdecimal() and item not in (names or ()) else item


@dataclass(frozen=True)
class Reading:
    """The read options on a command line."""

    given: dict[str, Any]

    def open(self, data: str | Sequence[str]) -> Any:
        """`gpupca.open` of one or more paths, patterns or URLs. Nothing is printed."""
        from gpupca.api import open as open_data

        ref = data if isinstance(data, str) else data[0] if len(data) == 1 else list(data)
        given = dict(self.given)
        exclude, id_column = given.pop("exclude", ()), given.pop("id", None)
        if given.pop("no_id", False):
            id_column = False
        spellings = given.get("na_values", ())
        given["na_values"] = [part for item in spellings for part in _spellings(item)]
        names = None
        if any("," in item or _POSITIONS.fullmatch(item) for item in [*exclude, id_column or ""]):
            names = open_data(ref, **given).names
        if id_column:
            id_column = one_column(id_column, names)
        return open_data(ref, **given, id=id_column, exclude=column_list(exclude, names))


@dataclass(frozen=True)
class Fitting:
    """The fit options on a command line."""

    given: dict[str, Any]

    def keywords(self, source: Any = None) -> dict[str, Any]:
        """Keywords for `gpupca.fit` on an opened source. This joins or starts any cluster."""
        given, names = dict(self.given), getattr(source, "names", None)
        if "columns" in given:
            given["columns"] = column_list(given["columns"], names) or None
        if "steps" in given:
            given["steps"] = [step for item in given["steps"] for step in item.split(",")]
        context = click.get_current_context()
        scheduler, all_gpus = given.pop("scheduler", None), given.pop("all_gpus", False)
        if all_gpus and (scheduler or given["device"] not in ("auto", "cuda")):
            raise click.UsageError("--all-gpus goes with neither --scheduler nor one --device.")
        if all_gpus:
            from gpupca.support.dask_clients import gpu_cluster

            given |= {"client": context.with_resource(gpu_cluster()), "device": "cuda"}
        elif scheduler:
            given["client"] = context.with_resource(connect(scheduler))
        return given | {"progress": progress_bar()}


def _spellings(item: str) -> list[str]:
    """Commas divide spellings, except in one number with a decimal comma, such as -999,9."""
    return [item] if re.fullmatch(r"-?\d+,\d+", item) else item.split(",")


data_argument: Decorator = click.argument("data", nargs=-1, required=True)
json_option: Decorator = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object instead of tables."
)


def together(*decorators: Decorator) -> Decorator:
    """One decorator for several, as if they were written above each other in this order."""
    return lambda command: functools.reduce(lambda f, add: add(f), reversed(decorators), command)


def output_option(description: str, *, required: bool = False) -> Decorator:
    return click.option("-o", "--output", metavar="FILE", required=required, help=description)


def read_options(*, only: Collection[str] = tuple(_READ_SETTINGS)) -> Decorator:
    """Add the options of `gpupca.open`. The command takes them as `reading: Reading`."""
    options = _derive(ReadOptions, _READ_SETTINGS, only, {})
    if "id" in only:
        options["no_id"] = click.option("--no-id", is_flag=True, help="Take no column for row ids.")
    return _gather("reading", Reading, options)


def fit_options(
    *,
    only: Collection[str] = (*_FIT_SETTINGS, "scheduler"),
    without: Collection[str] = (),
    **changes: dict[str, Any],
) -> Decorator:
    """Add the options of `gpupca.fit`. The command takes them as `fitting: Fitting`.

    `changes` overrides an option's settings for click, as in `scale={"default": True}`.
    """
    wanted = set(only) - set(without)
    options = _derive(Options, _FIT_SETTINGS, wanted, changes)
    if "scheduler" in wanted:
        options["scheduler"] = click.option(
            "--scheduler", metavar="ADDRESS", help="Run on the Dask cluster at this address."
        )
    if wanted >= {"scheduler", "device"}:
        options["all_gpus"] = click.option(
            "--all-gpus", is_flag=True, help="Run on all of this machine's GPUs, through dask-cuda."
        )
    return _gather("fitting", Fitting, options)


def model_options(written: str) -> Decorator:
    """MODEL, DATA and the options of a command that applies a saved model and writes rows."""
    return together(
        click.argument("model_path", metavar="MODEL"),
        data_argument,
        output_option(f"Where to write the {written}: {', '.join(ROW_FORMATS)}.", required=True),
        fit_options(only=["memory", "scheduler"]),
        read_options(),
    )


def _derive(
    definition: type[Options | ReadOptions],
    settings: dict[str, dict[str, Any]],
    wanted: Collection[str],
    changes: dict[str, dict[str, Any]],
) -> dict[str, Decorator]:
    options: dict[str, Decorator] = {}
    for field in fields(definition):
        if field.name not in wanted:
            continue
        chosen = {"default": field.default, "help": field.metadata["help"]}
        chosen |= settings[field.name] | changes.get(field.name, {})
        flag = "--" + field.name.replace("_", "-")
        spellings = [f"{flag}/--no-{flag[2:]}" if chosen.get("is_flag") else flag]
        spellings += ["-k"] * (field.name == "n_components")
        shown = chosen["default"] not in (None, ())
        options[field.name] = click.option(*spellings, field.name, show_default=shown, **chosen)
    return options


def _gather(
    parameter: str, holder: Callable[[dict[str, Any]], object], options: dict[str, Decorator]
) -> Decorator:
    """Add `options` to a command, and hand it their values as one parameter."""

    def decorate(function: Command) -> Command:
        @functools.wraps(function)
        def command(**given: Any) -> Any:
            gathered = holder({name: given.pop(name) for name in options})
            return function(**given, **{parameter: gathered})

        return together(*options.values())(command)

    return decorate
