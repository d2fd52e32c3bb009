"""The folder given as --state.

jobs.sqlite3            the store, which alone says what exists
results/ID.ATTEMPT/     written by one attempt at a job; served only once the store says so
uploads/ID/NAME
scratch-*/WORKER/       spill files, unless GPUPCA_SCRATCH names another place
token, lock, reserve
"""

import fcntl
import hashlib
import os
import re
import secrets
import shutil
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from gpupca.errors import OptionError
from gpupca.storage.atomic import atomic_path

UPLOAD_SCHEME = "upload://"
MODEL_FILE = "model.npz"
RESULT_FILE = "result.json"

_OUR_FOLDER = re.compile(r"[0-9a-f]{32}(\.\d+)?")
_RESERVE_BYTES = 4 << 20


class State:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.expanduser().resolve()
        self.database = self.folder / "jobs.sqlite3"
        self.token_file = self.folder / "token"
        self.results = self.folder / "results"
        self.uploads = self.folder / "uploads"
        self._reserve = self.folder / "reserve"
        # Servers may share GPUPCA_SCRATCH, and each must find its own leftovers after a crash.
        mark = hashlib.sha256(os.fsencode(self.folder)).hexdigest()[:12]
        self.scratch = Path(os.environ.get("GPUPCA_SCRATCH") or self.folder, f"scratch-{mark}")
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            # The kernel lets go of the lock however this process ends.
            self._lock = (self.folder / "lock").open("a")
            self._take_lock()
            shutil.rmtree(self.scratch, ignore_errors=True)
            for private in (self.results, self.uploads, self.scratch):
                private.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise OptionError(
                f"Cannot use {error.filename or folder}: {error.strerror}. "
                "Give --state a folder that this user may write to."
            ) from error

    def close(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)
        self._lock.close()

    def token(self) -> str:
        """The generated token. It outlasts a restart, so that waiting clients can carry on."""
        if not self.token_file.exists():
            with atomic_path(self.token_file) as draft:
                draft.touch(mode=0o600)
                draft.write_text(secrets.token_hex(32) + "\n")
        return self.token_file.read_text().strip()

    def sweep(self, wanted: Container[str]) -> None:
        """Remove what a crash left half written or half deleted, and nothing of anyone else's."""
        for folder in (*self.results.iterdir(), *self.uploads.iterdir()):
            if _OUR_FOLDER.fullmatch(folder.name) and folder.name not in wanted:
                shutil.rmtree(folder, ignore_errors=True)

    def free_bytes(self) -> int:
        """What results and uploads may take of the disk. The store needs the rest."""
        return max(0, shutil.disk_usage(self.folder).free - _RESERVE_BYTES)

    def keep_reserve(self) -> None:
        """Hold some space back, so that a job's end can be recorded when others fill the disk."""
        if not self._reserve.exists() and self.free_bytes() > _RESERVE_BYTES:
            with suppress(OSError):
                self._reserve.write_bytes(os.urandom(_RESERVE_BYTES))

    def release_reserve(self) -> None:
        self._reserve.unlink(missing_ok=True)

    def _take_lock(self) -> None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise OptionError(
                f"Another server is using the state in {self.folder}. "
                "Stop it, or give --state another folder."
            ) from None


def sync(*paths: Path) -> None:
    """Wait until these files and folders would survive a power cut."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
