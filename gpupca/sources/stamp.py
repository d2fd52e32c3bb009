"""Noticing that an input changed while it was in use, which would blend two of its versions."""

import os
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from gpupca.errors import ChangedInputError, InputError
from gpupca.options.policy import PolicyError

REQUESTS_AT_A_TIME = 16
"""Asking a server about a file is nearly all waiting."""

_ZARR_2_METADATA = (".zarray", ".zattrs")


class Stamp(ABC):
    """The state of an input before its header was read. Picklable, as sources are."""

    label: str
    quick = False
    """Whether a check takes only microseconds."""
    copied = False
    """Whether passes read a copy of the input, which no change to the input can reach."""

    @abstractmethod
    def holds(self) -> bool:
        """Whether the input is still the same."""


def check(stamps: Sequence[Stamp]) -> None:
    for stamp, holds in zip(stamps, _verdicts(stamps), strict=True):
        if not holds:
            raise changed(stamp.label)


def _verdicts(stamps: Sequence[Stamp]) -> list[bool]:
    if sum(not stamp.quick for stamp in stamps) < 2:
        return [stamp.holds() for stamp in stamps]
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(REQUESTS_AT_A_TIME, "gpupca") as pool:
        return list(pool.map(lambda stamp: stamp.holds(), stamps))


def changed(label: str) -> ChangedInputError:
    return ChangedInputError(
        f"{label} has changed since it was opened, so a result would mix two versions of it. "
        "Open it again once nothing is writing to it, or read a copy."
    )


@contextmanager
def blaming_changes(stamps: Sequence[Stamp]) -> Iterator[None]:
    """A changed input fails in every way that a damaged one does: name the true cause."""
    try:
        yield
    except (ChangedInputError, PolicyError):
        raise
    except Exception as error:
        try:
            check(stamps)
        except ChangedInputError as change:
            raise change from error
        except InputError:
            # The server cannot be asked, most likely for the reason that `error` gives.
            pass
        raise


@contextmanager
def unchanged(stamps: Sequence[Stamp]) -> Iterator[None]:
    """Raise if an input changes before the block ends. The block may add to `stamps`."""
    with blaming_changes(stamps):
        yield
    check(stamps)


class _State(NamedTuple):
    inode: int
    content: int
    """A digest of the size and the time of the last write."""
    touched: int
    """The ctime. It shows even a write after which the mtime was set back."""
    rights: int
    """A digest of what else moves the ctime: the mode, the owner and the number of links."""

    @classmethod
    def of(cls, status: os.stat_result) -> "_State":
        content = hash((status.st_size, status.st_mtime_ns))
        rights = hash((status.st_mode, status.st_uid, status.st_gid, status.st_nlink))
        return cls(status.st_ino, content, status.st_ctime_ns, rights)

    def follows(self, before: "_State") -> bool:
        same_file = (self.inode, self.content) == (before.inode, before.content)
        return same_file and (self.touched == before.touched or self.rights != before.rights)


_ABSENT = _State(0, 0, 0, 0)


class FileStamp(Stamp):
    quick = True

    def __init__(self, label: str, path: str) -> None:
        self.label, self._path = label, path
        self._state = self._look()

    def holds(self) -> bool:
        now = self._look()
        if not now.follows(self._state):
            return False
        # A change of rights must not excuse a later write.
        self._state = now
        return True

    def _look(self) -> _State:
        # NFS answers a mere stat from its cache for up to a minute, but asks the server on an open.
        with suppress(OSError), open(self._path, "rb", buffering=0) as file:  # noqa: PTH123 (faster)
            return _State.of(os.fstat(file.fileno()))
        return _ABSENT


class OpenFileStamp(FileStamp):
    """Of a file that is held open or mapped, and so is unharmed if another takes its name."""

    def holds(self) -> bool:
        return super().holds() or self._look().inode != self._state.inode


class FolderStamp(FileStamp):
    """Of all the files of a Zarr array. An absent chunk has values too, so a new one counts."""

    quick = False

    def _look(self) -> _State:
        # Sums of digests take no memory, and do not depend on the order of a listing.
        sums = list(_ABSENT)
        with suppress(OSError):
            for entry in _files_under(self._path, set()):
                name = zlib.crc32(os.fsencode(entry.path))
                for place, value in enumerate(_State.of(entry.stat())):
                    sums[place] += hash((name, value))
        return _State(*sums)


def _files_under(folder: str, seen: set[str]) -> Iterator[os.DirEntry[str]]:
    """Less the likes of `.DS_Store`. Links are followed, but not round a loop."""
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") and entry.name not in _ZARR_2_METADATA:
                continue
            if entry.is_file():
                yield entry
            elif entry.is_dir() and not entry.is_symlink():
                yield from _files_under(entry.path, seen)
            elif entry.is_dir() and (real := os.path.realpath(entry)) not in seen:
                seen.add(real)
                yield from _files_under(real, seen)
