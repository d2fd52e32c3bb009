"""Zarr 2 and 3: an array, a group, or AnnData."""

import base64
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from gpupca.errors import InputError
from gpupca.options.policy import PolicyError
from gpupca.options.reading import ReadOptions
from gpupca.sources.base import Source
from gpupca.sources.files.hierarchy import Node, array_node, open_tree
from gpupca.sources.files.stored import SLAB_BYTES, StoredArray
from gpupca.sources.locations import remote
from gpupca.sources.locations.location import Location
from gpupca.sources.locations.versions import folder_stamp
from gpupca.sources.stamp import Stamp, changed
from gpupca.support.extras import needs_extra

with needs_extra("zarr", "Reading Zarr"):
    import zarr

_KIND = "a Zarr store"
_SHARD_INDEX_BYTES = 16
# Zarr fetches and decodes the chunks of one request side by side.
_MATRIX_SLAB_BYTES = 16 << 20
# Codecs that only turn bytes into bytes, numbers or text.
_PLAIN_CODECS = re.compile(
    r"(numcodecs\.)?(adler32|astype|bitround|blosc|bytes|bz2|crc32c?|delta|fixedscaleoffset"
    r"|fletcher32|gzip|jenkins_lookup3|lz4|lzma|packbits|quantize|sharding_indexed|shuffle"
    r"|transpose|vlen-utf8|zlib|zstd)"
)


def open_zarr(location: Location, options: ReadOptions) -> Source:
    with location.reading(_KIND):
        if location.policy is not None and location.is_local:
            location.policy.check_folder(location.path, location.label)
        tree = _Tree(location)
        if tree.node("") is None and options.key is None:
            raise InputError(
                f"There is no Zarr array or group at {location.label}. Name the folder that "
                "holds zarr.json, .zarray or .zgroup."
            )
        return open_tree(tree, options)


class _Tree:
    def __init__(self, location: Location) -> None:
        self.location = location
        self.stamps: list[Stamp] = []
        self._open = cache(lambda path: _open_node(self._at(path)))

    def node(self, path: str) -> Node | None:
        item = self._open(path)
        if isinstance(item, zarr.Array):
            return array_node(_attributes(item), item.shape, item.dtype)
        return None if item is None else Node(item.attrs.asdict())

    def children(self, path: str) -> Sequence[str]:
        place = self._at(path)
        if place.is_local:
            folders = (entry for entry in Path(place.path).iterdir() if entry.is_dir())
            return sorted(folder.name for folder in folders if not folder.is_symlink())
        if not remote.is_web(place.path):
            entries = place.filesystem.ls(place.path, detail=True)
            return sorted(Path(each["name"]).name for each in entries if each["type"] != "file")
        listing = self._open("").metadata.consolidated_metadata
        if listing is None:
            raise InputError(
                f"A web server cannot list the arrays in {place.label}. Name one with key=."
            )
        paths = (each.rpartition("/") for each in listing.flattened_metadata)
        return sorted(name for parent, _, name in paths if parent == path)

    def array(self, path: str) -> StoredArray:
        place, array = self._at(path), self._open(path)
        if not isinstance(array, zarr.Array):
            raise KeyError(f"the array {path} is missing")
        _check(place, array)
        self.stamps.append(folder_stamp(place, partial(_file_names, place, array)))
        # The metadata was read before the stamp was taken, and a web server's stamp takes a while.
        again = _open_node(place)
        if again is None or _layout(again) != _layout(array):
            raise changed(place.label)
        is_text = array.dtype.kind in "OTU"
        opener = partial(_open_array, place, array.metadata.zarr_format, is_text)
        dtype = np.dtype(object) if is_text else array.dtype
        slab = _MATRIX_SLAB_BYTES if array.ndim == 2 else SLAB_BYTES
        return StoredArray(place, _KIND, array.shape, dtype, opener, array.chunks, slab)

    def _at(self, path: str) -> Location:
        return self.location.child(path) if path else self.location


def _layout(array: Any) -> str:
    """As text, in which a fill value of NaN equals itself."""
    return repr(array.metadata)


def _file_names(location: Location, array: Any) -> list[str]:
    """Of the metadata, and of every chunk or shard that the array can have."""
    pieces = zip(array.shape, array.shards or array.chunks, strict=True)
    grid = [-(-extent // max(1, step)) for extent, step in pieces]
    if location.policy is not None:
        location.policy.check_count(location.label, prod(grid))
    metadata = ["zarr.json"] if array.metadata.zarr_format == 3 else [".zarray", ".zattrs"]
    return [*metadata, *map(array.metadata.encode_chunk_key, np.ndindex(*grid))]


def _attributes(array: Any) -> dict[str, Any]:
    """With `_FillValue` as a number, wherever xarray has put it."""
    attributes: dict[str, Any] = array.attrs.asdict()
    mark = attributes.get("_FillValue")
    if isinstance(mark, str) and array.dtype.kind == "f":
        attributes["_FillValue"] = np.frombuffer(base64.b64decode(mark), "<f8")
    elif mark is None and "_ARRAY_DIMENSIONS" in attributes and array.fill_value:
        # Not 0, which other writers of this attribute leave as Zarr's default.
        attributes["_FillValue"] = array.fill_value
    return attributes


def _store(location: Location) -> Any:
    if location.is_local:
        return zarr.storage.LocalStore(location.path, read_only=True)
    from fsspec.core import strip_protocol
    from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper

    # fsspec's own event loop then runs the requests, and closes their sessions at exit.
    system = AsyncFileSystemWrapper(location.filesystem, asynchronous=True)
    return _PatientStore(system, read_only=True, path=strip_protocol(location.path))


class _PatientStore(zarr.storage.FsspecStore):
    async def get(self, *args: Any, **kwargs: Any) -> Any:
        return await remote.patient(self.path, super().get)(*args, **kwargs)


def _open_node(location: Location) -> Any:
    if location.is_local and not Path(location.path).is_dir():
        return None
    try:
        return zarr.open(_store(location), mode="r")
    except FileNotFoundError:
        return None


@contextmanager
def _open_array(location: Location, version: Any, is_text: bool) -> Iterator[Any]:
    array = zarr.open_array(_store(location), mode="r", zarr_format=version)
    _check(location, array)
    yield _Texts(array) if is_text else array


class _Texts:
    def __init__(self, array: Any) -> None:
        self._array = array

    def __getitem__(self, rows: slice) -> Any:
        return self._array[rows].astype(object)


def _check(location: Location, array: Any) -> None:
    """Judge the metadata that this very object decodes with."""
    metadata = array.metadata.to_dict()
    for name in _codec_names([metadata.get(key) for key in ("codecs", "filters", "compressor")]):
        if "pickle" in name.lower():
            raise PolicyError(
                f"{location.label} is encoded with pickle, which is never loaded, because it can "
                "run code. Save the numbers as a plain array."
            )
        if location.policy is not None and not _PLAIN_CODECS.fullmatch(name):
            raise PolicyError(
                f"{location.label} uses the codec {name!r}, which is not allowed. "
                "Save it with Zstandard, Blosc, gzip or no compression."
            )
    index_bytes = _SHARD_INDEX_BYTES * prod(array.shards or ()) // max(1, prod(array.chunks))
    location.check_size(chunk=max(index_bytes, prod(array.chunks) * array.dtype.itemsize))


def _codec_names(item: Any) -> Iterator[str]:
    """At any depth: a shard has codecs of its own."""
    if isinstance(item, Mapping):
        yield from (str(item[key]) for key in ("id", "name") if key in item)
        item = list(item.values())
    if isinstance(item, list | tuple):
        for each in item:
            yield from _codec_names(each)
