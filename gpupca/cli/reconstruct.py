"""`gpupca reconstruct`."""

from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any

import click

import gpupca
from gpupca.cli.display import note
from gpupca.cli.options import Fitting, Reading, model_options
from gpupca.errors import InputError
from gpupca.outputs import check_output, open_rows

if TYPE_CHECKING:
    from gpupca.model import Model


@click.command("reconstruct")
@model_options("rows")
def command(
    model_path: str, data: tuple[str, ...], output: str, fitting: Fitting, reading: Reading
) -> None:
    """Write the rows that the scores in DATA stand for, in the original units.

    DATA may also have the columns that MODEL was fitted on. Then each row is replaced by what
    the components keep of it.
    """
    model, source = gpupca.load(model_path), reading.open(data)
    check_output(output, [model_path, *source.paths])
    note(*source.notes)
    if _holds_rows(source, model):
        note("The data has the model's columns, so its rows are projected and then restored.")
        _restore_rows(source, model, output, fitting.keywords())
    else:
        model.inverse_transform(source, out=output, **fitting.keywords())


def _holds_rows(source: Any, model: "Model") -> bool:
    """Where the data could be either, it is taken for scores."""
    if source.names is not None and set(model.component_names) <= set(source.names):
        return False
    if source.names is not None and model.feature_names is not None:
        return set(model.feature_names) <= set(source.names)
    usual = source.usual_columns()
    width = source.n_columns if usual is None else len(usual)
    fitted_widths = {width, source.n_columns} & {model.n_features, model.n_input_columns}
    return width != model.n_components and bool(fitted_widths)


def _restore_rows(source: Any, model: "Model", output: str, run: dict[str, Any]) -> None:
    with ExitStack() as stack:
        writer = None
        for block in stack.enter_context(closing(model.transform_blocks(source, **run))):
            rows = model.inverse_transform(block.values)
            writer = writer or stack.enter_context(
                open_rows(
                    output,
                    model.n_features,
                    rows.dtype,
                    names=model.feature_names,
                    id_name=source.id_name,
                )
            )
            writer.write(rows, block.ids)
        if writer is None:
            raise InputError("The data has no rows to reconstruct. Give a file that has some.")
