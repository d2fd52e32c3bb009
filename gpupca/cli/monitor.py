"""`gpupca monitor`."""

import click

from gpupca.cli.answers import (
    analysis_options,
    check_outputs,
    check_sheet,
    print_tables,
    refuse_fit_options,
    show,
    write_outputs,
)
from gpupca.cli.display import note, print_json
from gpupca.cli.options import Fitting, Reading, run_options_of


@click.command("monitor")
@click.option("--check", "new_path", metavar="FILE", help="New rows to check against DATA.")
@click.option(
    "--reference",
    metavar="FILE",
    help="A second set of normal rows, which sets the limits. Default: the textbook formulas.",
)
@click.option(
    "--false-alarm-rate",
    type=float,
    default=0.01,
    show_default=True,
    help="The share of normal rows that may exceed each limit.",
)
@click.option("--save", metavar="FILE", help="Save the model and its limits, as monitor.npz.")
@click.option("--model", "model_path", metavar="FILE", help="Check DATA with this saved monitor.")
@analysis_options()
def command(
    data: tuple[str, ...],
    new_path: str | None,
    reference: str | None,
    false_alarm_rate: float,
    save: str | None,
    model_path: str | None,
    output: str | None,
    as_json: bool,
    fitting: Fitting,
    reading: Reading,
) -> None:
    """Learn what is normal from DATA, and flag new rows by Hotelling's T2 and by SPE.

    \b
    gpupca monitor normal.csv --check today.csv -o alarms.xlsx
    gpupca monitor normal.csv --reference more_normal.csv --save plant.npz
    gpupca monitor today.csv --model plant.npz
    """
    from gpupca.analysis import load_monitor, monitor

    source = reading.open(data)
    if model_path is None:
        new, normal = (path and reading.open(path) for path in (new_path, reference))
        inputs = [path for each in (source, new, normal) if each for path in each.paths]
    else:
        refuse_fit_options(reading)
        new, normal, inputs = source, None, [model_path, *source.paths]
    check_outputs(inputs, output, save)
    if new:
        check_sheet(output, new)
    keywords = fitting.keywords(source)
    if model_path is None:
        limits = monitor(source, reference=normal, false_alarm_rate=false_alarm_rate, **keywords)
        note(*limits.notes)
    else:
        limits = load_monitor(model_path)
    if not new:
        write_outputs(inputs, output, limits.tables, save, limits)
        show(limits, as_json, ["Variance", "Limits"])
        return
    check = limits.check(new, **run_options_of(keywords))
    note(*check.notes)
    write_outputs(inputs, output, check.tables, save, limits)
    if as_json:
        print_json(check.to_dict())
        return
    if check.alarm.any():
        print_tables(check.overview())
    print_tables(check.tables(), ["Limits"])
