"""Telling a file's format, and handing it to that format's reader."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from gpupca.errors import InputError, OptionError
from gpupca.options.reading import ReadOptions
from gpupca.sources.base import Source
from gpupca.sources.files.joined import JoinedSource, Member
from gpupca.sources.locations import remote
from gpupca.sources.locations.copies import local_copy
from gpupca.sources.locations.location import Location
from gpupca.sources.locations.references import expand, files_in, is_folder
from gpupca.sources.locations.versions import file_stamp
from gpupca.sources.stamp import REQUESTS_AT_A_TIME, blaming_changes, check


class _Format(NamedTuple):
    module: str
    function: str
    suffixes: str
    signature: bytes | None = None
    has_keys: bool = False
    streams: bool = False
    """Whether it can be read while it is being decompressed."""


_TEXT = _Format("tables", "open_text", ".csv .tsv .tab .txt .dat", streams=True)
_ZARR = _Format("files.zarr_store", "open_zarr", ".zarr", has_keys=True)
_PARQUET = _Format("files.parquet", "open_parquet", ".parquet .parq .pq", b"PAR1\x15")
_NPZ = _Format("files.npz", "open_npz", ".npz", has_keys=True)
_EXCEL = _Format("tables", "open_excel", ".xlsx .xlsm .xlsb .xls .ods", b"\xd0\xcf\x11\xe0", True)
_FORMATS = (
    _TEXT,
    _ZARR,
    _PARQUET,
    _NPZ,
    _EXCEL,
    _Format("files.npy", "open_npy", ".npy", b"\x93NUMPY", streams=True),
    _Format("files.hdf5", "open_hdf5", ".h5 .hdf5 .hdf .h5ad", b"\x89HDF", has_keys=True),
    _Format("files.matrix_market", "open_matrix_market", ".mtx", b"%%MatrixM", streams=True),
)
_BY_SUFFIX = {suffix: each for each in _FORMATS for suffix in each.suffixes.split()}
_PICKLES = (".pkl", ".pickle", ".joblib", ".pt", ".pth")
_ZARR_MARKS = ("zarr.json", ".zarray", ".zgroup")


def open_source(ref: Any, options: ReadOptions) -> Source:
    """Open a path, URL, pattern or folder, or a list of them. Only headers are read."""
    given = expand(ref, options)
    locations = [file for location in given for file in _files(location)]
    if options.policy is not None:
        options.policy.check_count("The list", len(locations))
    alone = locations == given and len(given) == 1
    source = _open_one(given[0], options) if alone else _open_joined(given, locations, options)
    # These have been read to their ends, and no pass will check them.
    check([stamp for stamp in source.stamps if stamp.copied])
    return source


def _open_joined(given: list[Location], locations: list[Location], options: ReadOptions) -> Source:
    open_one = partial(_open_one, options=options, alone=False)
    if all(location.is_local for location in locations):
        sources = list(map(open_one, locations))
    else:
        with ThreadPoolExecutor(REQUESTS_AT_A_TIME) as pool:
            sources = list(pool.map(open_one, locations))
    members = [Member(each.label, source) for each, source in zip(locations, sources, strict=True)]
    joined = JoinedSource(members, [path for location in given for path in location.paths])
    cells = joined.n_rows * joined.n_columns if joined.stored is None else joined.stored
    if options.policy is not None:
        options.policy.check_size("The list", cells * joined.dtype.itemsize)
    return joined


def _files(location: Location) -> list[Location]:
    """A folder of parts stands for the files in it."""
    with location.reading("data"):
        if _is_zarr(location) or not is_folder(location):
            return [location]
        if location.policy is not None and location.is_local:
            location.policy.check_folder(location.path, location.label)
        files = files_in(location)
    formats = {_BY_SUFFIX[file.suffix] for file in files if file.suffix in _BY_SUFFIX}
    if _PARQUET in formats:
        formats -= {_TEXT}
    if len(formats) > 1 or not files:
        pattern = f"a pattern such as {location.label.rstrip('/')}/*.parquet"
        raise InputError(
            f"The folder {location.label} holds {'several kinds of' if files else 'no'} data "
            f"files. Name a file, or {pattern if location.policy is None else 'list several'}."
        )
    # Hive and Athena give their parts no extension.
    return [file for file in files if not formats or _BY_SUFFIX.get(file.suffix) in formats]


def _is_zarr(location: Location) -> bool:
    if location.suffix in _BY_SUFFIX:
        return location.suffix == ".zarr"
    if remote.is_web(location.path):
        return ".zarr/" in location.label.lower()
    exists = os.path.isfile if location.is_local else location.filesystem.isfile
    return any(exists(f"{location.path.rstrip('/')}/{mark}") for mark in _ZARR_MARKS)


def _open_one(location: Location, options: ReadOptions, alone: bool = True) -> Source:
    with location.reading("data"):
        is_store = _is_zarr(location)
        readable = location if is_store else _readable(location)
    # A store stamps only the arrays that are read, and a download is one reply of one version.
    stamps = () if is_store or readable.keeps is not None else (file_stamp(location),)
    with blaming_changes(stamps):
        source, is_copy = _read_header(readable, is_store, options, alone)
    for stamp in stamps:
        stamp.copied = is_copy or source.in_memory
    source.paths, source.stamps = location.paths, (*stamps, *source.stamps)
    # Workers on other machines cannot see a temporary copy.
    source.portable = source.portable and not is_copy
    return source


def _read_header(
    location: Location, is_store: bool, options: ReadOptions, alone: bool
) -> tuple[Source, bool]:
    """The source, and whether it reads a temporary copy."""
    with location.reading("data"):
        kind = _ZARR if is_store else _format_of(location)
        if location.compression is not None and not kind.streams:
            with location.open_decompressed() as stream:
                location = local_copy(location, stream, decompressed=True)
    if options.key is not None and not kind.has_keys:
        raise OptionError(
            f"key={options.key!r} names an array or sheet, but {location.label} has only one. "
            "Leave key out; columns= chooses columns."
        )
    reader = getattr(import_module(f"gpupca.sources.{kind.module}"), kind.function)
    # A small text file is kept in memory once parsed, which many of them would fill.
    source: Source = reader(location, options, **{"keep": alone} if kind is _TEXT else {})
    return source, location.keeps is not None


def _readable(location: Location) -> Location:
    """Readers seek, and read more than once. What allows neither is copied first."""
    if location.suffix in _PICKLES:
        raise InputError(
            f"{location.label} is a pickle, which is never loaded, because it can run code. "
            "Save the data with numpy.save, or as Parquet or CSV."
        )
    if location.is_local:
        path = Path(location.path)
        if path.exists() and not path.is_file():
            raise InputError(
                f"{location.label} is a pipe or a device, which can be read only once. "
                "Save the data to a file."
            )
    elif remote.is_web(location.path) and not remote.serves_ranges(
        location.filesystem, location.path
    ):
        location = remote.patient(location.path, _download)(location)
    size = location.size
    if size == 0:
        raise InputError(f"{location.label} is empty. Export or copy the data again.")
    location.check_size(size)
    return location


def _download(location: Location) -> Location:
    with location.filesystem.open(location.path, "rb", block_size=0) as stream:
        return local_copy(location, stream)


def _format_of(location: Location) -> _Format:
    """By the extension. A file that is named as text, or not at all, may show another kind."""
    named = _BY_SUFFIX.get(location.suffix, _TEXT)
    if named is not _TEXT:
        return named
    with location.open_decompressed() as file:
        head = file.read(512)
    if head.startswith(b"PK\x03\x04"):
        return _NPZ if b".npy" in head else _EXCEL
    signed = (each for each in _FORMATS if each.signature and head.startswith(each.signature))
    return next(signed, _TEXT)
