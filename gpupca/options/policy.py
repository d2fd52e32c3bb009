"""What may be read on behalf of someone who is not trusted, and how large it may be."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias
from urllib.parse import unquote

from gpupca.errors import InputError, OptionError
from gpupca.options.fit import is_whole
from gpupca.support.sizes import format_size

PathText: TypeAlias = str | os.PathLike[str]

_LONGEST_REFERENCE = 4096
_NO_LETTER = re.compile(r"[\x00\ud800-\udfff]")
_URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_PLAIN_URL = re.compile(r"(https?|s3)://([\w.-]+(?::\d{1,5})?)(/.*)?", re.ASCII | re.IGNORECASE)
# What fsspec, a server or a proxy may take for something other than a letter of a name.
_SPECIAL_IN_URL = re.compile(r"::|[*?\[\]#;%\\|\x00-\x1f\x7f]")


class PolicyError(InputError):
    """The policy does not allow this data to be read."""


@dataclass(frozen=True, kw_only=True)
class Policy:
    """Limits on reading. By default nothing may be read."""

    roots: Sequence[PathText] = ()
    """Local folders whose contents may be read. A relative reference is looked up in them."""
    remote_prefixes: Sequence[str] = ()
    """Remote folders whose contents may be read, such as "s3://bucket/shared/"."""
    max_bytes: int = 10**12
    """The most that the data may take once decompressed."""
    max_chunk_bytes: int = 10**9
    """The most that one piece which is decoded whole may take, such as a Zarr chunk."""
    max_files: int = 1_000_000
    """The most files in one list or folder."""

    def __post_init__(self) -> None:
        roots = (os.path.realpath(Path(root).expanduser()) for root in _several(self.roots))
        prefixes = (_as_prefix(str(prefix)) for prefix in _several(self.remote_prefixes))
        object.__setattr__(self, "roots", tuple(roots))
        object.__setattr__(self, "remote_prefixes", tuple(prefixes))
        for name in ("max_bytes", "max_chunk_bytes", "max_files"):
            limit = getattr(self, name)
            if not (is_whole(limit) and limit > 0):
                raise OptionError(f"{name}={limit!r} is not allowed. Give a whole number from 1.")

    def check(self, ref: PathText) -> str:
        """The real path or the plain URL to open for `ref`. No file is opened, no server asked.

        Raises `PolicyError` if `ref` is not allowed, whether or not it exists, and `InputError`
        if it is allowed but absent.
        """
        text = os.fspath(ref)
        places = self.resolve(text)
        for place in places:
            if is_url(place) or os.path.lexists(place):
                return place
        if "*" in text or "?" in text:
            raise PolicyError(f"{text!r} is a pattern, which is not allowed. List the files.")
        raise InputError(f"There is no {text!r} under the data roots. Check the path.")

    def resolve(self, text: str) -> list[str]:
        """The allowed places that `text` can mean, existing or not. There is at least one."""
        if not 0 < len(text) <= _LONGEST_REFERENCE or _NO_LETTER.search(text):
            raise PolicyError(
                f"{text[:80]!r} is no path or URL. Give one of 1 to {_LONGEST_REFERENCE} letters."
            )
        if is_url(text):
            return [self._check_remote(text)]
        if "::" in text:
            raise PolicyError(f"{text!r} is a chain of protocols. Give a plain path or URL.")
        places = (os.path.realpath(Path(root, text)) for root in self.roots)
        allowed = [place for place in places if self._holds(place)]
        if not allowed:
            raise PolicyError(
                f"{text!r} is outside the folders that may be read. Give a path under a data root."
            )
        return allowed

    def check_folder(self, folder: str, label: str) -> None:
        """Refuse a store that holds a link out of the roots, a device, or too many files."""
        for count, entry in enumerate(self._entries(folder, label), start=1):
            self.check_count(label, count)
            if not (entry.is_dir() or entry.is_file()):
                raise PolicyError(
                    f"{label} holds {entry.name!r}, which is no ordinary file. Remove it."
                )

    def check_count(self, label: str, files: int) -> None:
        if files > self.max_files:
            raise PolicyError(
                f"{label} has more than {self.max_files:,} files, the most that is allowed. "
                "Store the data in fewer, larger files."
            )

    def check_size(self, label: str, total: int = 0, chunk: int = 0) -> None:
        """Refuse data by the bytes that it declares, before any are allocated."""
        if total > self.max_bytes:
            raise PolicyError(
                f"{label} holds {format_size(total)} of data, but at most "
                f"{format_size(self.max_bytes)} is allowed. Give a smaller part of it."
            )
        if chunk > self.max_chunk_bytes:
            raise PolicyError(
                f"{label} has a piece of {format_size(chunk)} that must be read whole, but at most "
                f"{format_size(self.max_chunk_bytes)} is allowed. Save it in smaller chunks."
            )

    def _holds(self, real_path: str) -> bool:
        # At a loop of links realpath gives up, and leaves the rest of the path unresolved.
        return os.path.realpath(real_path) == real_path and any(
            Path(real_path).is_relative_to(root) for root in self.roots
        )

    def _entries(self, folder: str, label: str) -> Iterator[os.DirEntry[str]]:
        waiting, seen = [folder], {folder}
        while waiting:
            with os.scandir(waiting.pop()) as entries:
                for entry in entries:
                    place = os.path.realpath(entry) if entry.is_symlink() else entry.path
                    if entry.is_symlink() and not self._holds(place):
                        raise PolicyError(
                            f"{label} holds {entry.name!r}, a link to outside the folders that "
                            "may be read. Replace the link with a copy."
                        )
                    yield entry
                    if entry.is_dir() and place not in seen:
                        seen.add(place)
                        waiting.append(place)

    def _check_remote(self, text: str) -> str:
        url = _plain_url(text)
        if url is None:
            raise PolicyError(
                f"{text!r} is not allowed. Give a plain https, http or s3 URL, with no user name, "
                "query, pattern, '::' or '..'."
            )
        if not (url + "/").startswith(tuple(self.remote_prefixes)):
            raise PolicyError(
                f"{text!r} is not under a remote prefix that may be read. Use one that is, or ask "
                "the operator to add it."
            )
        return url


def is_url(text: str) -> bool:
    return _URL.match(text) is not None


def _plain_url(text: str) -> str | None:
    """`text` in one spelling, if it can only mean the place that it seems to."""
    match = _PLAIN_URL.fullmatch(text)
    if match is None:
        return None
    scheme, host, path = match[1].lower(), match[2], (match[3] or "").removesuffix("/")
    # An S3 key is taken letter for letter, while a web server decodes a path once.
    meant = path.replace("%", "_") if scheme == "s3" else unquote(path)
    steps = meant.split("/")[1:]
    if _SPECIAL_IN_URL.search(meant) or any(not step.strip(". ") for step in steps):
        return None
    return f"{scheme}://{host if scheme == 's3' else host.lower()}{path}"


def _as_prefix(text: str) -> str:
    url = _plain_url(text)
    if url is None:
        raise OptionError(
            f"The remote prefix {text!r} is not allowed. Give a scheme, a host or bucket, and a "
            "folder, such as s3://bucket/shared/ or https://example.org/data/."
        )
    return url + "/"


def _several(given: Sequence[PathText] | PathText) -> Sequence[PathText]:
    """One text is one item: its letters, such as "/", must not become roots."""
    items = [given] if isinstance(given, str | os.PathLike) else list(given)
    if "" in items:
        raise OptionError("A data root or remote prefix is empty. Name a folder, or leave it out.")
    return items
