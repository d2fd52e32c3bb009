"""`gpupca plan`."""

import click

import gpupca
from gpupca.cli.display import echo, note, print_json
from gpupca.cli.options import (
    Fitting,
    Reading,
    data_argument,
    fit_options,
    json_option,
    read_options,
)


@click.command("plan")
@data_argument
@json_option
@fit_options()
@read_options()
def command(data: tuple[str, ...], as_json: bool, fitting: Fitting, reading: Reading) -> None:
    """Say how `gpupca fit` would run with the same arguments: solver, device, passes, memory."""
    from gpupca.dataset import Dataset

    source = reading.open(data)
    keywords = fitting.keywords(source)
    dataset = Dataset.open(source, gpupca.Options(**keywords))
    plan = dataset.plan()
    note(*dataset.notes)
    if not source.rows_known:
        note("The number of rows is estimated from the size of the data.")
    if as_json:
        print_json(plan.to_dict())
    else:
        for line in str(plan).splitlines():
            echo(line)
