"""`gpupca regress`."""

from typing import TYPE_CHECKING, Any

import click

from gpupca.cli.answers import (
    analysis_options,
    check_outputs,
    check_sheet,
    print_tables,
    refuse_fit_options,
    refuse_options,
    show,
    write_outputs,
)
from gpupca.cli.display import note, print_json
from gpupca.cli.options import Fitting, Reading, one_column, run_options_of

if TYPE_CHECKING:
    from gpupca.sources import Source


@click.command("regress")
@click.option("--target", metavar="COLUMN", help="The column to predict from the others.")
@click.option(
    "--folds", type=int, default=10, show_default=True, help="Folds of the cross-validation."
)
@click.option("--save", metavar="FILE", help="Save the model, as regression.npz.")
@click.option("--model", "model_path", metavar="FILE", help="Predict DATA with this saved model.")
@analysis_options(
    default=None,
    help="Components to use: a count, or a share of the variance. Default: by cross-validation.",
)
def command(
    data: tuple[str, ...],
    target: str | None,
    folds: int,
    save: str | None,
    model_path: str | None,
    output: str | None,
    as_json: bool,
    fitting: Fitting,
    reading: Reading,
) -> None:
    """Regress a column of DATA on the components of the others, or predict with a saved model.

    \b
    gpupca regress houses.csv --target price --save price.npz -o coefficients.csv
    gpupca regress new.csv --model price.npz -o predictions.csv
    """
    if model_path is not None:
        refuse_fit_options(reading)
        _predict(
            model_path, reading.open(data), output, as_json, run_options_of(fitting.keywords())
        )
        return
    if target is None:
        raise click.UsageError("Name the column to predict with --target, or give a saved --model.")
    if fitting.given["n_components"] is not None:
        refuse_options(["folds"], "with -k, which skips the cross-validation")

    from gpupca.analysis import regress

    source = reading.open(data)
    check_outputs(source.paths, output, save)
    column = one_column(target, source.names)
    model = regress(source, column, folds=folds, **fitting.keywords(source))
    note(*model.notes)
    write_outputs(source.paths, output, model.tables, save, model)
    show(model, as_json, ["Cross-validation", "Coefficients", "Fit"])


def _predict(
    model_path: str, source: "Source", output: str | None, as_json: bool, run: dict[str, Any]
) -> None:
    from gpupca.analysis import load_regression

    model, inputs = load_regression(model_path), [model_path, *source.paths]
    check_outputs(inputs, output)
    check_sheet(output, source)
    note(*source.notes)
    write_outputs(inputs, output, lambda: {"Predictions": model.prediction_tables(source, **run)})
    if as_json:
        ids, predicted = model.prediction_table(source, **run).columns
        print_json({"target": model.target, "ids": ids, "predictions": predicted})
    elif output is None:
        print_tables({"Predictions": model.prediction_table(source, **run)})
