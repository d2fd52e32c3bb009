"""Stamps of the files and Zarr arrays that a `Location` names, on this machine or on a server."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from gpupca.sources.locations import remote
from gpupca.sources.locations.location import Location
from gpupca.sources.stamp import REQUESTS_AT_A_TIME, FileStamp, FolderStamp, Stamp


def file_stamp(location: Location) -> Stamp:
    if location.is_local:
        return FileStamp(location.label, location.path)
    return _RemoteStamp(location, _version)


def folder_stamp(location: Location, names: Callable[[], Sequence[str]]) -> Stamp:
    """`names` gives the files that the folder may hold, for a web server, which cannot list it."""
    if location.is_local:
        return FolderStamp(location.label, location.path)
    if remote.is_web(location.path):
        return _RemoteStamp(location, partial(_named_versions, names()))
    return _RemoteStamp(location, _listed_versions)


class _RemoteStamp(Stamp):
    def __init__(self, location: Location, ask: Callable[[Location], object]) -> None:
        self.label, self._location, self._ask = location.label, location, ask
        self._state = self._look()

    def holds(self) -> bool:
        return self._look() == self._state

    def _look(self) -> object:
        with self._location.reading("data"):
            return self._ask(self._location)


def _version(file: Location) -> object:
    return remote.version(file.filesystem, file.path)


def _named_versions(names: Sequence[str], folder: Location) -> object:
    urls = (folder.child(name).path for name in names)
    with ThreadPoolExecutor(REQUESTS_AT_A_TIME) as pool:
        return list(pool.map(partial(remote.version, folder.filesystem), urls))


def _listed_versions(folder: Location) -> object:
    listing = folder.filesystem.find(folder.path, detail=True)
    return {name: remote.version_in(about) for name, about in listing.items()}
