"""From what the user wrote (a path, a pattern, a folder or a list) to the files that it means."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from gpupca.errors import InputError
from gpupca.options.policy import PathText
from gpupca.options.reading import ReadOptions
from gpupca.sources.locations import remote
from gpupca.sources.locations.location import Location, local_path, locate

_PATTERN = re.compile(r"[*?\[]")
# The logs of Delta Lake, Hudi and Iceberg, whose folders also keep files of deleted rows.
_TABLE_LOG = re.compile(r"_delta_log/|\.hoodie/|metadata/.*\.metadata\.json$")


def expand(ref: Any, options: ReadOptions) -> list[Location]:
    """A list keeps its order. A pattern's matches come in natural order: 2 before 10."""
    several = isinstance(ref, Iterable) and not isinstance(ref, str | bytes)
    refs = list(ref) if several else [ref]
    if not (refs and all(isinstance(each, str | os.PathLike) for each in refs)):
        got = "an empty list" if not refs else f"a {type(ref).__name__}"
        raise InputError(f"Got {got} to open. Give a path, a URL, a pattern or a list of paths.")
    if options.policy is not None:
        options.policy.check_count("The list", len(refs))
    return [location for each in refs for location in _matches(each, options)]


def is_folder(location: Location) -> bool:
    if location.is_local:
        return Path(location.path).is_dir()
    # A web server has no folders that could be listed.
    return not remote.is_web(location.path) and bool(location.filesystem.isdir(location.path))


def files_in(folder: Location) -> list[Location]:
    """At any depth and in natural order, less the likes of `_SUCCESS` and `.DS_Store`."""
    if folder.is_local:
        names = list(_local_names(Path(folder.path), set()))
    else:
        base = _stripped(folder).rstrip("/") + "/"
        names = [path.removeprefix(base) for path in folder.filesystem.find(folder.path)]
        names = [name for name in names if name and not name.endswith("/")]
    if folder.policy is not None:
        folder.policy.check_count(folder.label, len(names))
    if any(_TABLE_LOG.match(name) for name in names):
        raise InputError(
            f"{folder.label} is a Delta, Hudi or Iceberg table, whose files also hold deleted "
            "rows. Read it with its own library, or export it to Parquet."
        )
    return [folder.child(name) for name in _natural(names) if not _is_hidden(name)]


def _local_names(folder: Path, seen: set[Path]) -> Iterator[str]:
    """Links to folders are followed, but not round a loop."""
    seen.add(folder.resolve())
    for entry in folder.iterdir():
        if not entry.is_dir():
            yield entry.name
        elif entry.resolve() not in seen:
            yield from (f"{entry.name}/{name}" for name in _local_names(entry, seen))


def _matches(ref: PathText, options: ReadOptions) -> list[Location]:
    location, text = locate(ref, options), os.fspath(ref)
    if options.policy is not None or remote.is_web(location.path) or not _PATTERN.search(text):
        return [location]
    with location.reading("a pattern"):
        if location.is_local:
            if os.path.lexists(location.path):
                return [location]
            found = glob.glob(local_path(text), recursive=True)  # noqa: PTH207 (may be absolute)
            matches = [locate(path, options) for path in _natural(found)]
        else:
            system, scheme = location.filesystem, location.path.partition("://")[0]
            found = [_stripped(location)] if system.isfile(location.path) else []
            urls = [f"{scheme}://{path}" for path in _natural(found or system.glob(location.path))]
            matches = [replace(location, path=url, label=url) for url in urls]
    # "parts/*" also matches Spark's markers, and "*.xlsx" the lock file of an open workbook.
    wanted = [match for match in matches if not _is_marker(match.label)]
    if not wanted:
        raise InputError(f"No file matches {location.label}. Check the pattern.")
    return wanted


def _stripped(location: Location) -> str:
    from fsspec.core import strip_protocol

    return str(strip_protocol(location.path))


def _natural(names: Iterable[str]) -> list[str]:
    def key(name: str) -> tuple[list[Any], str]:
        pieces = re.split(r"([0-9]+)", name)
        return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name

    return sorted(names, key=key)


def _is_hidden(name: str) -> bool:
    *folders, file = PurePosixPath(name).parts
    # Spark's unfinished parts are in _temporary, but a partition's key may start with _ too.
    hidden = [step for step in folders if step.startswith((".", "_")) and "=" not in step]
    return bool(hidden) or _is_marker(file)


def _is_marker(path: str) -> bool:
    name = PurePosixPath(path)
    return name.name.startswith((".", "~$")) or (name.name.startswith("_") and not name.suffix)
