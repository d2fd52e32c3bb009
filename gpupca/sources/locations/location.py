"""Where a file or folder is, and the one way in which every reader opens it."""

import io
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import IO, Any
from urllib.parse import urlsplit

from gpupca.errors import GpupcaError, InputError, MemoryBudgetError
from gpupca.options.policy import PathText, Policy, is_url
from gpupca.options.reading import ReadOptions
from gpupca.sources.locations import compression, remote


@dataclass(frozen=True, eq=False)
class Location:
    """Small and picklable, so that a task in another process can open the same file."""

    path: str
    """A real, absolute path, or a URL."""
    label: str
    """How messages name it: as the user did, less any password or query."""
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)
    policy: Policy | None = None
    keeps: object = field(default=None, repr=False)
    """Whatever must live as long as the file is read, such as a temporary copy."""
    decompressed: bool = False
    """True for a plain copy of a file whose name says that it is compressed."""

    @property
    def is_local(self) -> bool:
        return not is_url(self.path)

    @property
    def paths(self) -> tuple[str, ...]:
        return (self.path,) if self.is_local else ()

    @property
    def compression(self) -> str | None:
        last = PurePosixPath(self.label).suffix.lower()
        return last if last in compression.SUFFIXES and not self.decompressed else None

    @property
    def suffix(self) -> str:
        """The extension in lower case, less that of the compression."""
        name = PurePosixPath(self.label.lower())
        return (
            PurePosixPath(name.stem).suffix if name.suffix in compression.SUFFIXES else name.suffix
        )

    @property
    def buffer_bytes(self) -> int:
        """The memory that one open file takes."""
        return 0 if self.is_local else 3 * remote.READ_AHEAD_BYTES

    @property
    def filesystem(self) -> Any:
        """The fsspec file system of a URL."""
        return remote.filesystem(self.path, self.storage_options, self.policy)

    @property
    def size(self) -> int:
        """Bytes as stored."""
        with self.open() as file:
            return file.seek(0, io.SEEK_END)

    def open(self) -> IO[bytes]:
        """The stored bytes, as a seekable file."""
        if self.is_local:
            return Path(self.path).open("rb")
        return remote.open_file(self.filesystem, self.path)

    @contextmanager
    def open_decompressed(self) -> Iterator[IO[bytes]]:
        """The content, as a stream in which seeking may mean reading again from the start."""
        with ExitStack() as stack:
            file = stack.enter_context(self.open())
            if self.compression is not None:
                file = compression.decompressed(file, self.compression, stack)
                if self.policy is not None:
                    file = stack.enter_context(compression.metered(file, self.check_size))
            yield file

    def child(self, name: str) -> "Location":
        """Something inside this folder. The name may come from the data, so it is checked too."""
        path = f"{self.path.rstrip('/')}/{name}"
        checked = path if self.policy is None else self.policy.resolve(path)[0]
        return replace(self, path=checked, label=f"{self.label.rstrip('/')}/{name}")

    def check_size(self, total: int = 0, chunk: int = 0) -> None:
        """Hold declared sizes to the policy: of all the data, and of a piece decoded whole."""
        if self.policy is not None:
            self.policy.check_size(self.label, total, chunk)

    @contextmanager
    def reading(self, kind: str) -> Iterator[None]:
        """Explain whatever a library raises on this file. `kind` is such as "a workbook"."""
        try:
            yield
        except GpupcaError:
            raise
        # Parsers fail on damaged bytes with every class of exception that there is.
        except Exception as error:
            raise self._explained(error, kind) from error

    def _explained(self, error: Exception, kind: str) -> GpupcaError:
        root: BaseException = error
        while root.__cause__ is not None and not isinstance(root, GpupcaError):
            root = root.__cause__
        if isinstance(root, GpupcaError):
            return type(root)(f"Cannot read {self.label}. {root}")
        if not self.is_local and (problem := remote.describe(error, root)):
            return InputError(f"Cannot read {self.label}: {problem}")
        if isinstance(error, FileNotFoundError | NotADirectoryError):
            return InputError(f"There is no file {self.label}. Check the path.")
        if isinstance(error, PermissionError):
            return InputError(f"Cannot read {self.label}: permission denied. Check its owner.")
        if isinstance(error, MemoryError):
            return MemoryBudgetError(
                f"Reading {self.label} needs more memory than there is. Save it in smaller chunks."
            )
        detail = " ".join(str(error).replace(self.path, self.label).split())[:300].rstrip(".")
        return InputError(
            f"Cannot read {self.label} as {kind}: {detail or type(error).__name__}. It is damaged, "
            "incomplete or of another kind: copy or export it again, or correct its extension."
        )


def locate(ref: PathText, options: ReadOptions) -> Location:
    """Resolve a path or URL, and hold it to the policy. Nothing is opened."""
    text = os.fspath(ref)
    if options.policy is not None:
        path = options.policy.check(text)
    elif is_url(text) and not text.lower().startswith("file://"):
        scheme, _, rest = text.partition("://")
        path = f"{scheme.lower()}://{rest}"
    elif not text or "\0" in text:
        raise InputError(f"{text!r} is no path or URL. Name a file or a folder.")
    else:
        path = os.path.realpath(local_path(text))
        if not os.path.lexists(path) and Path(local_path(text)).is_fifo():
            path = local_path(text)
    label = _without_secrets(path) if is_url(path) else text
    return Location(path, label, options.storage_options, options.policy)


def local_path(text: str) -> str:
    if is_url(text):
        from urllib.request import url2pathname

        return url2pathname(urlsplit(text).path)
    return os.path.expanduser(text)  # noqa: PTH111 (Path's raises on a name such as ~x.csv)


def _without_secrets(url: str) -> str:
    scheme, _, rest = url.partition("://")
    host, slash, path = (rest.partition("?")[0] if remote.is_web(url) else rest).partition("/")
    path = path.partition("#")[0] if remote.is_web(url) else path
    return f"{scheme}://{host.rpartition('@')[2]}{slash}{path}"
