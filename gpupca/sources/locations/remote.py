"""Files behind a URL, through fsspec."""

import io
import sys
from collections.abc import Callable, Mapping
from http import HTTPStatus
from importlib import import_module
from typing import IO, Any, TypeVar

from gpupca.errors import InputError, MissingDependencyError
from gpupca.options.policy import Policy, PolicyError
from gpupca.support.arrays import is_instance
from gpupca.support.extras import needs_extra

READ_AHEAD_BYTES = 4 << 20
_SILENT_SECONDS = 60
# What HTTP, S3, Google's and Azure's stores, and the other file systems say of a version.
_VERSION_FIELDS = (
    "size",
    "ETag",
    "Last-Modified",
    "LastModified",
    "generation",
    "etag",
    "mtime",
    "modify",
    "created",
)

_CREDENTIALS = "Give credentials in storage_options, or set them in the environment."

_Answer = TypeVar("_Answer")


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def filesystem(url: str, storage_options: Mapping[str, Any] | None, policy: Policy | None) -> Any:
    """Chosen by the scheme alone: fsspec's own parser would follow a chain of protocols."""
    import fsspec

    scheme, options = url.partition("://")[0], dict(storage_options or {})
    if is_web(url) or scheme == "s3":
        with needs_extra("remote", f"Reading {scheme}:// URLs"):
            import_module("s3fs" if scheme == "s3" else "aiohttp")
    if is_web(url):
        # A range of a compressed reply would be no range of the file.
        options["headers"] = {"Accept-Encoding": "identity", **options.get("headers", {})}
        # A signature holds only for the query as it is spelled.
        options.setdefault("encoded", "?" in url and url.isascii() and " " not in url)
        # By default aiohttp ends any download after five minutes, and waits as long for a dead one.
        patience = sys.modules["aiohttp"].ClientTimeout(
            sock_connect=_SILENT_SECONDS, sock_read=_SILENT_SECONDS
        )
        options["client_kwargs"] = {"timeout": patience, **options.get("client_kwargs", {})}
        if policy is not None:
            options["client_kwargs"]["raise_for_status"] = _refuse_redirect
            options["allow_redirects"] = False
    if scheme not in fsspec.available_protocols():
        raise InputError(f"{scheme}:// is no known kind of URL. Give a path, s3:// or https://.")
    try:
        # A remembered listing would give the size that a file had in an earlier fit.
        return fsspec.filesystem(scheme, **{"use_listings_cache": False, **options})
    except ImportError as error:
        raise MissingDependencyError(f"Cannot read {scheme}:// URLs. {error}") from error


def patient(url: str, request: Callable[..., _Answer]) -> Callable[..., _Answer]:
    """`request`, made again after a passing failure. The libraries of stores do that themselves."""
    if not is_web(url):
        return request
    from gpupca.sources.locations.retries import retried

    return retried(request)


def open_file(system: Any, url: str) -> IO[bytes]:
    file = patient(url, system.open)(url, "rb", block_size=READ_AHEAD_BYTES, cache_type="readahead")
    # fsspec's files lack some of a file's methods, such as readline with a limit.
    return io.BufferedReader(_PatientFile(file, url))


class _PatientFile(io.RawIOBase):
    """A read that fails leaves the position of fsspec's file as it was, so it can be repeated."""

    def __init__(self, file: Any, url: str) -> None:
        self._file = file
        self._read: Callable[[int], bytes] = patient(url, file.read)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        piece = self._read(len(buffer))
        buffer[: len(piece)] = piece
        return len(piece)

    def readall(self) -> bytes:
        return self._read(-1)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._file.seek(offset, whence)
        return int(self._file.tell())

    def close(self) -> None:
        self._file.close()
        super().close()


def version(system: Any, url: str) -> tuple[Any, ...] | None:
    """What tells this version of a file from any other. None if there is no such file."""
    try:
        return version_in(patient(url, system.info)(url))
    except FileNotFoundError as error:
        # fsspec raises this for whatever goes wrong with a web server.
        if is_web(url) and getattr(error.__cause__, "status", None) != HTTPStatus.NOT_FOUND:
            raise
        return None


def version_in(about: Mapping[str, Any]) -> tuple[Any, ...]:
    return tuple(about.get(field) for field in _VERSION_FIELDS)


def serves_ranges(system: Any, url: str) -> bool:
    """Many web servers send a file only as a whole."""
    return patient(url, _reads_second_byte)(system, url)


def _reads_second_byte(system: Any, url: str) -> bool:
    with system.open(url, "rb", cache_type="none") as file:
        try:
            file.seek(1)
            return len(file.read(1)) == 1
        except ValueError:
            return False


def describe(error: BaseException, root: BaseException) -> str | None:
    """The cause and the fix, if the network or the server is at fault and not the content."""
    if is_instance(root, "aiohttp", "ClientResponseError"):
        status: int = getattr(root, "status", 0)
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            return f"the server refuses access ({status}). Give its headers in storage_options."
        if status == HTTPStatus.NOT_FOUND:
            return None
        return f"the server answers with status {status}. Check the URL, or try again later."
    if is_instance(root, "botocore.exceptions", "NoCredentialsError"):
        return f"there are no credentials. {_CREDENTIALS} A public bucket needs anon=True."
    if isinstance(error, PermissionError):
        return f"the server refuses access ({error}). {_CREDENTIALS}"
    if _is_connection_failure(error) or _is_connection_failure(error.__cause__):
        return f"the connection failed ({type(root).__name__}). Check the URL and the network."
    return None


def _is_connection_failure(error: BaseException | None) -> bool:
    botocore = sys.modules.get("botocore.exceptions")
    kinds = () if botocore is None else (botocore.ConnectionError, botocore.HTTPClientError)
    return isinstance(error, (ConnectionError, TimeoutError, *kinds)) or is_instance(
        error, "aiohttp", "ClientError"
    )


async def _refuse_redirect(response: Any) -> None:
    if HTTPStatus.MULTIPLE_CHOICES <= response.status < HTTPStatus.BAD_REQUEST:
        response.close()
        raise PolicyError("The server redirects, which is not allowed. Give the final URL.")
