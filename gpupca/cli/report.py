"""gpupca report"""

from typing import Any

import click

from gpupca.analysis.registry import DEFAULT_SHARE, FIT_DEFAULTS, UNCHANGED_SPACE
from gpupca.cli.display import echo, note, print_json
from gpupca.cli.options import (
    Fitting,
    Reading,
    data_argument,
    fit_options,
    json_option,
    one_column,
    output_option,
    read_options,
)


def _count_or_auto(context: click.Context, parameter: click.Parameter, value: str | None) -> Any:
    return value if value in (None, "auto") else click.IntRange(min=1)(value, parameter, context)


@click.command()
@data_argument
@output_option(
    "The page (.html), a workbook (.xlsx), or a file for each table (.csv, .parquet).",
    required=True,
)
@click.option("--color", metavar="COLUMN", help="Colour the rows by this column.")
@click.option(
    "--clusters",
    metavar="N|auto",
    callback=_count_or_auto,
    help="Group the rows by k-means. Without --color, the groups colour them.",
)
@click.option("--title", help="The page's heading. Default: the name of the data file.")
@fit_options(
    without=UNCHANGED_SPACE,
    scale={"default": FIT_DEFAULTS["scale"]},
    n_components={"default": DEFAULT_SHARE},
)
@read_options()
@json_option
def command(
    data: tuple[str, ...],
    output: str,
    color: str | None,
    clusters: Any,
    title: str | None,
    fitting: Fitting,
    reading: Reading,
    as_json: bool,
) -> None:
    """Write one offline page of plots, tables and diagnostics, or a workbook of the tables.

    For example: gpupca report survey.xlsx -o report.html --color Region
    """
    from gpupca.report import check_destination, make_report

    source = reading.open(data)
    check_destination(output, source)
    column = None if color is None else one_column(color, source.names)
    report = make_report(
        source, color=column, clusters=clusters, title=title, **fitting.keywords(source)
    )
    files = [str(path) for path in report.save(output)]
    note(*report.notes)
    model = report.interpretation.model
    if as_json:
        print_json(report.interpretation.to_dict() | {"notes": report.notes, "files": files})
        return
    share = model.explained_variance_ratio.sum()
    echo(f"{model.n_components} component(s) explain {share:.1%} of the variance.")
    for file in files:
        echo(f"Wrote {file}")
