"""Reading a compressed file as a stream."""

import io
from collections.abc import Callable
from contextlib import ExitStack
from importlib import import_module
from pathlib import PurePosixPath
from typing import IO, Any

from gpupca.errors import InputError

_STANDARD = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
SUFFIXES = (*_STANDARD, ".zst", ".zip")


def decompressed(file: IO[bytes], suffix: str, stack: ExitStack) -> IO[bytes]:
    stream: IO[bytes]
    if suffix in _STANDARD:
        stream = import_module(_STANDARD[suffix]).open(file)
    elif suffix == ".zst":
        import pyarrow

        stream = io.BufferedReader(pyarrow.CompressedInputStream(file, "zstd"))
    else:
        import zipfile

        archive = stack.enter_context(zipfile.ZipFile(file))
        stream = archive.open(_only_member(archive.namelist()))
    return stack.enter_context(stream)


def metered(stream: IO[bytes], check: Callable[[int], None]) -> IO[bytes]:
    """`stream`, calling `check` with the bytes read so far: it declares no size to check first."""
    return io.BufferedReader(_Metered(stream, check))


class _Metered(io.RawIOBase):
    def __init__(self, stream: Any, check: Callable[[int], None]) -> None:
        self._stream = stream
        self._check = check
        self._position = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count: int = self._stream.readinto(buffer)
        self._position += count
        self._check(self._position)
        return count

    def tell(self) -> int:
        return self._position


def _only_member(names: list[str]) -> str:
    """macOS adds hidden files to the archives that it makes."""
    files = [
        name for name in names if not (name.endswith("/") or PurePosixPath(name).name[:1] == ".")
    ]
    if len(files) != 1:
        raise InputError(
            f"The zip archive holds {len(files)} files, but a table must be alone in it. "
            "Unpack it, and name the file or folder to read."
        )
    return files[0]
