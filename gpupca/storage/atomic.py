"""Writing an output whole or not at all, and never over an input."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from gpupca.errors import OutputError
from gpupca.options.policy import PathText, is_url
from gpupca.storage.work_folder import DRAFT, PREVIOUS, WorkFolder


def check_target(
    path: PathText,
    inputs: Iterable[PathText] = (),
    replaceable: Callable[[Path], bool] = Path.is_file,
) -> Path:
    """The real path to write. Call it before long work, so that a bad path costs no time."""
    if is_url(os.fspath(path)) or "\0" in os.fspath(path):
        raise OutputError(f"Cannot write {path!r}: outputs are local files. Give a local path.")
    with _explained(path):
        target = _real(path)
        if not target.parent.is_dir():
            raise OutputError(
                f"Cannot write {path}: there is no folder {target.parent}. Create it first."
            )
        places = {_identity(place) for place in (target, *target.parents)} - {None}
        for given in inputs:
            source = _real(given)
            if _identity(source) in places or source.is_relative_to(target):
                raise OutputError(
                    f"Writing {path} would change the input {given}. Choose another output path."
                )
        if target.exists() and not replaceable(target):
            kind = "a folder with other contents" if target.is_dir() else "another kind of file"
            raise OutputError(
                f"Cannot write {path}: it is {kind}. Remove it, or choose a new name."
            )
        if not all(
            os.access(place, os.W_OK) for place in (target.parent, target) if place.exists()
        ):
            raise OutputError(f"Cannot write {path}: it is read-only. Choose a writable place.")
    return target


@contextmanager
def atomic_path(path: PathText, inputs: Iterable[PathText] = ()) -> Iterator[Path]:
    """Yield a temporary file name that takes the place of `path` if the block succeeds."""
    target = check_target(path, inputs)
    with _explained(path), _work_folder(target) as folder:
        draft = folder / f"{DRAFT}{target.suffix}"
        if target.exists():
            # A private file stays private, also while its successor is being written.
            draft.touch(0o600)
            shutil.copymode(target, draft)
        yield draft
        _sync(draft)
        draft.replace(target)


@contextmanager
def atomic_folder(
    path: PathText, inputs: Iterable[PathText], replaceable: Callable[[Path], bool]
) -> Iterator[Path]:
    """The same for a folder. One that exists is replaced only if `replaceable` says so."""
    target = check_target(path, inputs, replaceable)
    with _explained(path), _work_folder(target) as folder:
        draft = folder / DRAFT
        draft.mkdir()
        if target.exists():
            shutil.copymode(target, draft)
        yield draft
        for file in filter(Path.is_file, draft.rglob("*")):
            _sync(file)
        # Writing takes time, in which something else may have been put there.
        if check_target(path, (), replaceable).exists():
            (folder / PREVIOUS).mkdir()
            target.rename(folder / PREVIOUS / target.name)
        draft.rename(target)


@contextmanager
def _work_folder(target: Path) -> Iterator[Path]:
    folder = WorkFolder(target.parent)
    try:
        yield folder.path
    finally:
        folder.remove()


@contextmanager
def _explained(path: PathText) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(
            f"Cannot write {path}: {error.strerror or error}. "
            "Choose a file in an existing, writable folder with enough free space."
        ) from error


def _real(path: PathText) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111 (Path's raises on ~x)


def _identity(path: Path) -> tuple[int, int] | None:
    """What is the same for all names of a file: hard links, and other letter cases on macOS."""
    if not path.exists():
        return None
    status = path.stat()
    return status.st_dev, status.st_ino


def _sync(file: Path) -> None:
    with file.open("r+b") as written:
        os.fsync(written.fileno())
