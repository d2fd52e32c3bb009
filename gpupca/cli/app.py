"""The table of commands, and how a run ends: every failure is one line and an exit status."""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

import click

from gpupca import __version__
from gpupca.analysis.registry import describe, method_names
from gpupca.cli.signals import Stopped, exit_at_once, stop_promptly
from gpupca.errors import GpupcaError

# The summaries stand here so that `gpupca --help` imports no command.
COMMANDS = {
    "fit": "Find the principal components of a table or matrix.",
    "transform": "Write the scores of data under a saved model.",
    "reconstruct": "Turn scores back into rows in the original units.",
    "plan": "Say how a fit would run, without running it.",
    "info": "Describe a saved model or a data file.",
    "report": "Write a page or a workbook of plots and tables.",
    "text": "Train and use a text classifier.",
    "serve": "Run the HTTP job service.",
    "doctor": "Check that the GPU and the installation work.",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*COMMANDS, *method_names()]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMANDS:
            command: click.Command = import_module(f"gpupca.cli.{cmd_name}").command
            return command
        if cmd_name not in method_names():
            return None
        from gpupca.cli.analysis import make_command

        return make_command(cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))
        with formatter.section("Analyses"):
            formatter.write_dl([(name, describe(name).split("\n")[0]) for name in method_names()])


@click.group(
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="gpupca")
@click.pass_context
def group(context: click.Context) -> None:
    """Principal component analysis for data of any size.

    Start with: gpupca fit DATA -k 0.9 --scale
    """
    # The service takes its time to shut down, and handles the signals itself.
    if context.invoked_subcommand != "serve":
        context.with_resource(stop_promptly())


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    # Searching imported modules for cycles, while they load and at exit, is much of a short run.
    gc.set_threshold(100_000)
    status = run(arguments)
    if status > 128:
        exit_at_once(status)
    gc.freeze()
    sys.exit(status)


def run(arguments: Sequence[str] | None = None) -> int:
    """Run a command line and return its exit status."""
    try:
        status = group.main(arguments, "gpupca", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.UsageError as error:
        where = error.ctx.command_path if error.ctx else "gpupca"
        return _fail(f"{error.format_message()} See '{where} --help'.", error.exit_code)
    except click.ClickException as error:
        return _fail(error.format_message(), error.exit_code)
    except click.Abort:
        return 128 + signal.SIGINT
    except Stopped as stopped:
        click.echo("Stopped.", err=True)
        return 128 + stopped.signal_number
    except Exception as error:
        if os.environ.get("GPUPCA_TRACEBACK"):
            raise
        return _fail(_explain(error, sys.argv[1:] if arguments is None else arguments), 1)
    return status if isinstance(status, int) else 0


def _explain(error: Exception, arguments: Sequence[str]) -> str:
    from gpupca.cli.display import as_flags, flag_names

    if isinstance(error, GpupcaError):
        return as_flags(str(error), flag_names(_context_of(arguments)))
    if isinstance(error, MemoryError):
        return "Out of memory. Set a lower budget with --memory, or keep fewer components."
    return f"Unexpected {type(error).__name__}: {error}. Set GPUPCA_TRACEBACK=1 to see where."


def _context_of(arguments: Sequence[str]) -> click.Context:
    """Of the command that the arguments name. Its own is closed by the time an error arrives."""
    context = click.Context(group)
    for word in arguments:
        parent = context.command
        if not isinstance(parent, click.Group) or not (
            command := parent.get_command(context, word)
        ):
            break
        context = click.Context(command)
    return context


def _fail(message: str, status: int) -> int:
    from gpupca.outputs.printing import harmless

    click.echo(f"Error: {harmless(message)}", err=True)
    return status
