"""Where temporary copies of the data go."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from weakref import WeakValueDictionary

from gpupca.errors import OutputError
from gpupca.storage.work_folder import WorkFolder
from gpupca.support.sizes import format_size

_FIX = "Set GPUPCA_SCRATCH to an existing, writable folder with enough free space."
# Each holds a file open, so the copies of a process share one. A forked child makes its own.
_work_folders: WeakValueDictionary[tuple[str, int], WorkFolder] = WeakValueDictionary()


def scratch_room() -> int:
    """The free bytes there, for a copy that is optional. 0 if it cannot be written."""
    folder = _folder()
    return shutil.disk_usage(folder).free if os.access(folder, os.W_OK | os.X_OK) else 0


@contextmanager
def scratch_folder(size: float, purpose: str) -> Iterator[str]:
    """The folder in which to write about `size` bytes. Wrap the writing in it.

    `purpose` starts the message if there is no room, or if the writing fails.
    """
    folder = _folder()
    try:
        free = shutil.disk_usage(folder).free
        if size > free:
            raise OutputError(
                f"{purpose} needs about {format_size(size)} in {folder}, which has "
                f"{format_size(free)} free. {_FIX}"
            )
        yield folder
    except OSError as error:
        raise OutputError(
            f"{purpose} failed in {folder}: {error.strerror or error}. {_FIX}"
        ) from error


def private_folder(purpose: str) -> WorkFolder:
    """For copies that need a name. Whoever has a file in it keeps the result as long."""
    with scratch_folder(0, purpose) as folder:
        key = folder, os.getpid()
        work = _work_folders[key] = _work_folders.get(key) or WorkFolder(
            Path(folder).absolute(), 0o700
        )
    return work


def _folder() -> str:
    return os.environ.get("GPUPCA_SCRATCH") or tempfile.gettempdir()
