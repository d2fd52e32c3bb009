"""gpupca serve"""

from dataclasses import Field, fields
from pathlib import Path
from typing import Any, get_args

import click
from gpupca_service.settings import BYTES, Settings

from gpupca.support.sizes import format_size, parse_size


def size(text: str) -> int:
    if count := parse_size(text):
        return count
    raise ValueError(f"{text!r} is no size such as 2GB.")


class _Names(click.types.StringParamType):
    def split_envvar_value(self, rv: str) -> list[str]:
        return rv.replace(",", " ").split()


_TYPES: dict[Any, Any] = {
    tuple[Path, ...]: click.Path(exists=True, file_okay=False, path_type=Path),
    tuple[str, ...]: _Names(),
    Path: click.Path(file_okay=False, path_type=Path),
    int | None: int,
    str | None: str,
}


def _flag(field: Field[Any]) -> click.Option:
    kind, *marks, text = get_args(field.type)
    default: Any = field.default
    return click.Option(
        ["--" + field.name.replace("_", "-")],
        type=size if BYTES in marks else _TYPES.get(kind, kind),
        default=format_size(default) if BYTES in marks else default,
        multiple=default == (),
        is_flag=kind is bool,
        show_default=True,
        envvar="GPUPCA_" + field.name.upper(),
        help=text,
    )


@click.command("serve", params=[_flag(field) for field in fields(Settings)])
def command(**chosen: Any) -> None:
    """Run the HTTP job service.

    Clients need the token in GPUPCA_TOKEN. If that is not set, one is generated and kept in the
    file 'token' in the state folder.

    Each option is also a variable: --data-root is GPUPCA_DATA_ROOT, and so on.
    """
    from gpupca_service.server import serve

    serve(Settings(**chosen))
