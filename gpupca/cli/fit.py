"""`gpupca fit`."""

from pathlib import Path

import click

import gpupca
from gpupca.cli.display import note, print_model
from gpupca.cli.options import (
    Fitting,
    Reading,
    data_argument,
    fit_options,
    json_option,
    output_option,
    read_options,
)
from gpupca.cli.saving import check_distinct, write_each
from gpupca.options.fit import run_options_of
from gpupca.outputs import ROW_FORMATS, check_output
from gpupca.storage.atomic import check_target


@click.command("fit")
@data_argument
@output_option("Save the model, as model.npz.")
@click.option(
    "--scores", metavar="FILE", help=f"Write each row's scores, as {', '.join(ROW_FORMATS)}."
)
@json_option
@fit_options()
@read_options()
def command(
    data: tuple[str, ...],
    output: str | None,
    scores: str | None,
    as_json: bool,
    fitting: Fitting,
    reading: Reading,
) -> None:
    """Find the principal components of DATA: files, folders, patterns or URLs.

    \b
    gpupca fit sales.xlsx -k 0.85 --scale --scores scores.csv
    gpupca fit 'parts/*.parquet' -k 50 --memory 1GB -o model.npz
    """
    if output is not None and Path(output).suffix.lower() in ROW_FORMATS:
        raise click.UsageError(
            f"-o saves the model, which is an .npz file. For the scores, use --scores {output}."
        )
    check_distinct(output, scores)
    source = reading.open(data)
    if output is not None:
        check_target(output, source.paths)
    if scores is not None:
        check_output(scores, source.paths)
    keywords = fitting.keywords(source)
    model = gpupca.fit(source, **keywords)
    if source.rows_known and not keywords["weights"] and model.n_samples < source.n_rows:
        note(f"Left out {source.n_rows - model.n_samples:,} row(s) with a missing value.")
    run = run_options_of(keywords)
    write_each({scores: lambda path: model.transform(source, out=path, **run), output: model.save})
    print_model(model, as_json)
