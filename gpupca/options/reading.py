"""How to read a file, defined and checked once for the library, the CLI and the service."""

import reprlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NoReturn

from gpupca.errors import OptionError
from gpupca.options.fit import is_whole
from gpupca.options.policy import Policy


@dataclass(frozen=True, eq=False, kw_only=True)
class ReadOptions:
    """What a file's name does not say. None means that it is found from the file."""

    key: str | int | None = field(
        default=None, metadata={"help": "The array, layer or sheet inside the file."}
    )
    id: str | int | bool | None = field(
        default=None,
        metadata={"help": "The column of row ids, by name or by position from 0; False for none."},
    )
    exclude: Sequence[str | int] = field(
        default=(), metadata={"help": "Columns to leave out, by name or by position from 0."}
    )
    na_values: Sequence[str] = field(
        default=(), metadata={"help": "More spellings of a missing value, such as Bad or -999."}
    )
    header: bool | None = field(
        default=None, metadata={"help": "Whether the first row holds the columns' names."}
    )
    sep: str | None = field(default=None, metadata={"help": "What separates the columns."})
    decimal: str | None = field(default=None, metadata={"help": "The decimal mark: . or ,"})
    encoding: str | None = field(
        default=None, metadata={"help": "The text's encoding, such as utf-8 or gbk."}
    )
    skip_rows: int | None = field(
        default=None, metadata={"help": "How many lines to skip above the table."}
    )
    storage_options: Mapping[str, Any] | None = field(
        default=None,
        repr=False,
        metadata={"help": "Credentials and other settings for the fsspec file system of a URL."},
    )
    policy: Policy | None = field(
        default=None, metadata={"help": "What may be read, and how large it may be."}
    )

    def __post_init__(self) -> None:
        exclude, na_values = _as_tuple(self.exclude), _as_tuple(self.na_values)
        if not (self.key is None or _is_label(self.key)):
            self._refuse("key", "the name of an array, layer or sheet")
        if not (self.id is None or self.id is False or _is_label(self.id)):
            self._refuse("id", "a column's name or position, or False for no row ids")
        if not all(map(_is_label, exclude)):
            self._refuse("exclude", "a list of column names or positions")
        if not all(isinstance(value, str | Real) for value in na_values):
            self._refuse("na_values", "a list of texts or numbers")
        if not (self.header is None or isinstance(self.header, bool)):
            self._refuse("header", "True or False; skip_rows skips lines above the header")
        if not (self.sep is None or (isinstance(self.sep, str) and self.sep)):
            self._refuse("sep", "the character between columns, such as ',' or ';'")
        if self.decimal not in (None, ".", ","):
            self._refuse("decimal", "'.' or ','")
        if not (self.encoding is None or _is_text_encoding(self.encoding)):
            self._refuse("encoding", "the name of a text encoding, such as 'utf-8' or 'gbk'")
        if not (self.skip_rows is None or (is_whole(self.skip_rows) and self.skip_rows >= 0)):
            self._refuse("skip_rows", "a whole number from 0")
        if not (self.storage_options is None or isinstance(self.storage_options, Mapping)):
            raise OptionError("storage_options must be a dict of the file system's settings.")
        if not (self.policy is None or isinstance(self.policy, Policy)):
            self._refuse("policy", "a gpupca.Policy")
        object.__setattr__(self, "exclude", exclude)
        object.__setattr__(self, "na_values", tuple(map(str, na_values)))

    def _refuse(self, name: str, allowed: str) -> NoReturn:
        given = reprlib.repr(getattr(self, name))
        raise OptionError(f"{name}={given} is not allowed. Give {allowed}.")


def _as_tuple(given: object) -> tuple[Any, ...]:
    if given is None:
        return ()
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)


def _is_label(value: object) -> bool:
    return isinstance(value, str) or is_whole(value)


def _is_text_encoding(name: Any) -> bool:
    try:
        "a".encode(name)
    except (LookupError, TypeError, ValueError):
        return False
    return True
