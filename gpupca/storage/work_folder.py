"""Hidden folders for unfinished files, which a later run clears away if this one is killed.

The maker of a folder holds a lock on a file in it, and the kernel lets go of that however the
process ends. Not every shared file system shows a lock to other hosts, so their folders must also
have been idle for a long time.
"""

import os
import re
import shutil
import socket
import sys
import time
import uuid
import weakref
import zlib
from contextlib import suppress
from pathlib import Path
from typing import IO

DRAFT = "draft"
PREVIOUS = "previous"
"""Holds an earlier output for the moment in which the folder `DRAFT` takes its place."""

_NAME = re.compile(r"\.gpupca-(?P<host>[0-9a-f]{8})-[0-9a-f]{32}\.part")
_LOCK = "lock"
_IDLE_SECONDS = 7 * 24 * 3600
# Listing a folder with more entries than this would slow each of many small writes.
_CROWDED_ENTRIES = 5000
_crowded: set[Path] = set()
_open: "weakref.WeakValueDictionary[Path, WorkFolder]" = weakref.WeakValueDictionary()


class WorkFolder:
    """A new folder in `parent`. It lasts until `remove`, or while this object does."""

    def __init__(self, parent: Path, mode: int = 0o777) -> None:
        _clear_abandoned(parent)
        self.path = parent / f".gpupca-{_host()}-{uuid.uuid4().hex}.part"
        locks: list[IO[bytes]] = []
        # Set up first, since Ctrl-C may come at any line.
        self.remove = weakref.finalize(self, _remove, self.path, locks)
        _open[self.path] = self
        self.path.mkdir(mode)
        locks.append((self.path / _LOCK).open("xb", buffering=0))
        # A lock file that is empty has not been locked yet, or cannot be, and so proves nothing.
        if _take(locks[0]):
            locks[0].write(b"%d\n" % os.getpid())


def remove_work_folders() -> None:
    """For a process that is about to exit without Python's own cleaning up."""
    for reference in _open.valuerefs():
        if (folder := reference()) is not None:
            folder.remove()


def _clear_abandoned(parent: Path) -> None:
    """Whatever cannot be judged or removed stays, and never fails the work at hand."""
    names: list[str] = []
    with suppress(OSError):
        names = [] if parent in _crowded else os.listdir(parent)  # noqa: PTH208 (far faster)
    if len(names) > _CROWDED_ENTRIES:
        _crowded.add(parent)
    for match in filter(None, map(_NAME.fullmatch, names)):
        folder = parent / match[0]
        with suppress(OSError):
            if not _is_this_users(folder):
                continue
            with (folder / _LOCK).open("r+b", buffering=0) as lock:
                trusted = lock.read(1) and (match["host"] == _host() or _is_idle(folder))
                if trusted and _take(lock):
                    _remove(folder, [lock])


def _remove(folder: Path, locks: list[IO[bytes]]) -> None:
    try:
        _put_back(folder)
        # The lock goes last, so that a kill in between leaves a folder that can still be judged.
        for entry in folder.glob("*"):
            if entry.is_dir():
                shutil.rmtree(entry, ignore_errors=True)
            elif entry.name != _LOCK:
                entry.unlink(missing_ok=True)
    finally:
        # NFS and Windows cannot remove a file that is open.
        for lock in locks:
            lock.close()
    shutil.rmtree(folder, ignore_errors=True)


def _put_back(folder: Path) -> None:
    """Return an earlier output that was moved aside for a draft which never took its place."""
    for earlier in folder.glob(f"{PREVIOUS}/*"):
        place = folder.parent / earlier.name
        if (folder / DRAFT).exists() and not os.path.lexists(place):
            earlier.rename(place)
        else:
            # Half removed, it must never be taken for an output again.
            earlier.rename(folder / "superseded")


def _take(lock: IO[bytes]) -> bool:
    """False if someone else holds it, or if there are no such locks here."""
    if sys.platform == "win32":
        return False
    import fcntl

    with suppress(OSError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _is_this_users(folder: Path) -> bool:
    """In a shared folder, anyone could put a link or a folder of such a name."""
    if sys.platform == "win32":
        return False
    return not folder.is_symlink() and folder.stat().st_uid == os.geteuid()


def _is_idle(folder: Path) -> bool:
    before = time.time() - _IDLE_SECONDS
    return all(path.lstat().st_mtime < before for path in (folder, *folder.rglob("*")))


def _host() -> str:
    return f"{zlib.crc32(os.fsencode(socket.gethostname())):08x}"
