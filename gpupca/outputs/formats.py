"""Which format an output's name asks for, and whether it can be written there."""

from collections.abc import Iterable, Sequence
from importlib import import_module
from pathlib import Path
from types import ModuleType

from gpupca.errors import OutputError
from gpupca.options.policy import PathText
from gpupca.storage.atomic import check_target

TABLE_FORMATS = (".csv", ".tsv", ".xlsx", ".parquet")
ROW_FORMATS = (*TABLE_FORMATS, ".npy", ".zarr")

_MODULES = {
    ".csv": "delimited",
    ".tsv": "delimited",
    ".xlsx": "workbook",
    ".parquet": "parquet",
    ".npy": "npy",
    ".zarr": "zarr_store",
}


def check_output(
    path: PathText, inputs: Iterable[PathText] = (), formats: Sequence[str] = ROW_FORMATS
) -> str:
    """Refuse a path that cannot be written, before the work starts. Returns its format."""
    suffix = Path(path).suffix.lower()
    if suffix not in formats:
        raise OutputError(
            f"Cannot tell from the name {str(path)!r} which format to write. "
            f"End it in one of {', '.join(formats)}."
        )
    module = writer_module(suffix)
    check_target(path, inputs, module.is_replaceable if suffix == ".zarr" else Path.is_file)
    return suffix


def check_size(path: PathText, n_rows: int, n_columns: int = 1) -> None:
    """Refuse a table that the format of `path` cannot hold."""
    if Path(path).suffix.lower() == ".xlsx":
        writer_module(".xlsx").check_fits(n_rows, n_columns)


def writer_module(suffix: str) -> ModuleType:
    """Importing it names the extra to install, if that is missing."""
    return import_module(f"gpupca.outputs.{_MODULES[suffix]}")
