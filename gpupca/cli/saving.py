"""Writing a command's outputs so that the failure of one does not cost the others."""

import os
from collections.abc import Callable, Mapping

import click

from gpupca.errors import ChangedInputError, GpupcaError, OutputError


def check_distinct(*paths: str | None) -> None:
    """Refuse two outputs that are one file."""
    given = [path for path in paths if path is not None]
    if len({os.path.realpath(path) for path in given}) < len(given):
        raise click.UsageError(f"Two outputs are the same file: {', '.join(given)}.")


def write_each(writers: Mapping[str | None, Callable[[str], object]]) -> None:
    """Call each writer with its path, unless that is None. A failure is raised after the last.

    Give the slowest first: then Ctrl-C, which most likely comes during it, leaves no file at all.
    """
    failures, written = [], []
    for path, write in writers.items():
        if path is None:
            continue
        try:
            write(path)
        except ChangedInputError:
            # The other outputs would describe data that is gone.
            raise
        except GpupcaError as error:
            failures.append(str(error))
        else:
            written.append(path)
    if failures:
        raise OutputError(" ".join([*failures, *(f"{path} was written." for path in written)]))
