"""HDF5 files, AnnData's `.h5ad` among them."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpupca.options.policy import PolicyError
from gpupca.options.reading import ReadOptions
from gpupca.sources.base import Source
from gpupca.sources.files.hierarchy import Node, array_node, open_tree
from gpupca.sources.files.stored import StoredArray
from gpupca.sources.locations.location import Location
from gpupca.sources.stamp import FileStamp, Stamp
from gpupca.support.extras import needs_extra

with needs_extra("hdf5", "Reading HDF5"):
    import h5py

_KIND = "an HDF5 file"


def open_hdf5(location: Location, options: ReadOptions) -> Source:
    with location.reading(_KIND), _open_file(location) as file:
        return open_tree(_Tree(location, file), options)


class _Tree:
    def __init__(self, location: Location, file: Any) -> None:
        self.location = location
        self.stamps: list[Stamp] = []
        self._file = file
        self._listed: set[Any] = set()

    def node(self, path: str) -> Node | None:
        item = _find(self.location, self._file, path)
        if isinstance(item, h5py.Dataset):
            return array_node(item.attrs, item.shape or (), item.dtype)
        return Node(item.attrs) if isinstance(item, h5py.Group) else None

    def children(self, path: str) -> Sequence[str]:
        group = _find(self.location, self._file, path)
        # Hard links can form loops. Other links are followed only when a key names them.
        if group.id in self._listed:
            return []
        self._listed.add(group.id)
        return [name for name in group if isinstance(group.get(name, getlink=True), h5py.HardLink)]

    def array(self, path: str) -> StoredArray:
        dataset = _find(self.location, self._file, path)
        if not isinstance(dataset, h5py.Dataset):
            raise KeyError(f"the array {path} is missing")
        shape, chunks = dataset.shape or (), dataset.chunks
        if chunks is None and (dataset.is_virtual or not self.location.is_local):
            chunks = (1, *shape[1:])
        dtype = np.dtype(object) if h5py.check_string_dtype(dataset.dtype) else dataset.dtype
        chunk_bytes = dataset.dtype.itemsize * math.prod(chunks or ())
        self.location.check_size(chunk=chunk_bytes)
        others = {*_virtual_files(dataset), *(name for name, *_ in dataset.external or ())}
        if self.location.is_local:
            # An external link leads to a dataset in another file.
            others |= {dataset.file.filename} - {self.location.path}
            self.stamps += [FileStamp(other, other) for other in sorted(others)]
        # With no cache, HDF5 reads a narrow chunk row by row. For whole rows it only adds a copy.
        narrow = dataset.chunks is not None and dataset.chunks[1:] != shape[1:]
        opener = partial(_open_dataset, self.location, path, chunk_bytes if narrow else 0)
        return StoredArray(self.location, _KIND, shape, dtype, opener, chunks)


@contextmanager
def _open_file(location: Location, cache_bytes: int = 0) -> Iterator[Any]:
    with ExitStack() as stack:
        file = location.path if location.is_local else stack.enter_context(location.open())
        yield stack.enter_context(h5py.File(file, "r", rdcc_nbytes=cache_bytes))


@contextmanager
def _open_dataset(location: Location, path: str, cache_bytes: int) -> Iterator[Any]:
    with _open_file(location, cache_bytes) as file:
        dataset = _find(location, file, path)
        is_text = h5py.check_string_dtype(dataset.dtype)
        yield dataset.asstr("utf-8", "replace") if is_text else dataset


def _find(location: Location, file: Any, path: str) -> Any:
    """Step by step, so that under a policy no link is followed before it has been seen."""
    item = file
    for name in filter(None, path.split("/")):
        link = item.get(name, getlink=True) if isinstance(item, h5py.Group) else None
        if link is None:
            return None
        if location.policy is not None and not isinstance(link, h5py.HardLink):
            raise _refusal(location, path, "is reached through a link")
        item = item[name]
    guarded = location.policy is not None and isinstance(item, h5py.Dataset)
    if guarded and (item.is_virtual or item.external):
        raise _refusal(location, path, "takes its values from other files")
    return item


def _virtual_files(dataset: Any) -> list[str]:
    """HDF5 gives fill values, and no error, for a source file that is gone."""
    sources = dataset.virtual_sources() if dataset.is_virtual else ()
    files = []
    for name in dict.fromkeys(source.file_name for source in sources):
        if name != "." and "%" not in name:
            places = (Path(dataset.file.filename).parent / name, Path(name))
            found = next((place for place in places if place.exists()), None)
            if found is None:
                raise OSError(f"it takes values from {name}, which is missing")
            files.append(str(found))
    return files


def _refusal(location: Location, path: str, fault: str) -> PolicyError:
    return PolicyError(
        f"{path!r} in {location.label} {fault}, which is not allowed. "
        "Copy the values into the file itself."
    )
