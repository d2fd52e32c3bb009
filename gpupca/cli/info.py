"""`gpupca info`."""

import zipfile
from pathlib import Path
from typing import Any

import click

import gpupca
from gpupca.cli.display import echo, note, print_json, print_model, print_table
from gpupca.cli.options import Reading, data_argument, json_option, read_options


@click.command("info")
@data_argument
@json_option
@read_options()
def command(data: tuple[str, ...], as_json: bool, reading: Reading) -> None:
    """Describe DATA, which is a saved model or data: its size, and the use of each column."""
    if len(data) > 1 or not _is_model(data[0]):
        _describe_data(reading.open(data), as_json)
        return
    model = gpupca.load(data[0])
    print_model(model, as_json)
    if not as_json:
        echo()
        names = model.feature_names or model.columns or range(model.n_features)
        print_table({"column": names, "mean": model.mean, "scale": model.scale})


def _is_model(path: str) -> bool:
    try:
        with zipfile.ZipFile(Path(path).expanduser()) as archive:
            return {"header.npy", "components.npy"} <= set(archive.namelist())
    except (OSError, RuntimeError, ValueError, zipfile.BadZipFile):
        return False


def _describe_data(source: Any, as_json: bool) -> None:
    from gpupca.dataset import usual_choice

    usual, reasons = usual_choice(source)
    used = range(source.n_columns) if usual is None else usual.tolist()
    names, notes = source.names, [*source.notes, *reasons]
    note(*notes)
    if as_json:
        print_json(
            {
                "n_samples": source.n_rows,
                "n_samples_estimated": not source.rows_known,
                "n_features": len(used),
                "feature_names": names and [names[position] for position in used],
                "n_columns": source.n_columns,
                "id": source.id_name,
                "dtype": source.dtype,
                "stored": source.stored,
                "notes": notes,
            }
        )
        return
    kind = "dense" if source.stored is None else f"sparse ({source.stored:,} entries)"
    about = "" if source.rows_known else "about "
    echo(
        f"{about}{source.n_rows:,} rows x {len(used):,} columns to analyse, {source.dtype}, {kind}"
    )
    if names is not None:
        analysed = set(used)
        uses = [
            "analysed"
            if position in analysed
            else "row ids"
            if name == source.id_name
            else "left out"
            for position, name in enumerate(names)
        ]
        print_table({"position": range(len(names)), "column": names, "use": uses})
