"""The values in a table's cells, above all numbers as people write them."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any, TypeAlias

from gpupca.errors import InputError

Cell: TypeAlias = Any
"""Text or, from a workbook or a typed table, also a number, a date or None."""

MISSING = ("", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "None", "#N/A", "<NA>", "\\N")

_WORDS = {spelling.lower(): math.nan for spelling in MISSING} | {"true": 1.0, "false": 0.0}
_CURRENCIES = "$€£¥₹₩"
_DECORATED = re.compile(
    rf"(?P<open>\(?)(?P<sign>[-+]?)[{_CURRENCIES}]? ?(?P<digits>[-+]?[\d.,][^%{_CURRENCIES})]*?) ?"
    rf"(?:(?P<percent>%)|[{_CURRENCIES}])?(?P<close>\)?)"
)
_ENOUGH_VOTES = 200


@dataclass(frozen=True)
class NumberStyle:
    decimal: str = "."
    grouped: bool = True
    """Whether the other of point and comma may group thousands. Spaces and apostrophes may."""
    na_values: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    """What the user should know, if the file does not prove the style."""

    @cached_property
    def group_marks(self) -> str:
        other = "," if self.decimal == "." else "."
        return " \u00a0\u202f'’" + other * self.grouped

    @cached_property
    def pattern(self) -> str:
        """A bare number, in the syntax that Python's and Arrow's regular expressions share."""
        mark, point = f"[{self.group_marks}]", f"[{self.decimal}]"
        # Groups of two before the last are the Indian way.
        whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:(?:{mark}\d{{3}})*|(?:{mark}\d\d)*){mark}\d{{3}})"
        return rf"[-+]?(?:{whole}(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?"

    @cached_property
    def missing_numbers(self) -> list[float]:
        """Those of `na_values` that are numbers, so that -999 also stands for -999.0."""
        return [number for text in self.na_values if (number := _either(text)) is not None]

    def read(self, cell: Cell) -> float | None:
        """The number in a cell: NaN if it is missing, None if the cell holds something else."""
        if type(cell) is float:
            return cell
        if not isinstance(cell, str):
            if cell is None:
                return math.nan
            # Through Decimal, an integer beyond float64's range becomes an infinity.
            number = Decimal(cell) if isinstance(cell, int) else cell
            return float(number) if isinstance(number, Real | Decimal) else None
        if self.na_values and cell.strip() in self.na_values:
            return math.nan
        if "_" not in cell and (self.decimal == "." or "." not in cell):
            try:
                return float(cell if self.decimal == "." else cell.replace(",", "."))
            except ValueError:
                pass
        return self._read_decorated(cell) if len(cell) < 64 else None

    def read_all(self, cells: Sequence[Cell]) -> list[float | None]:
        numbers = _plain_numbers(cells) if self.decimal == "." and not self.na_values else None
        return numbers or list(map(self.read, cells))

    def _read_decorated(self, cell: str) -> float | None:
        # Spaces and wide digits become plain ones, but the footnote mark of 12¹ is no digit.
        if not cell.isascii() and any(c.isnumeric() and not c.isdecimal() for c in cell):
            return None
        text = unicodedata.normalize("NFKC", cell).strip().replace("−", "-")
        if text.lower() in _WORDS:
            return _WORDS[text.lower()]
        # Accounting systems put the sign last.
        text = "-" + text[:-1] if text.endswith("-") else text
        parts = _DECORATED.fullmatch(text)
        if parts is None or bool(parts["open"]) != bool(parts["close"]):
            return None
        # Fortran writes its exponents with a D.
        digits = parts["sign"] + parts["digits"].replace("D+", "e+").replace("D-", "e-")
        if not self._bare.fullmatch(digits):
            return None
        number = float(digits.translate(self._to_python))
        # Accountants put a negative amount in brackets.
        return (-abs(number) if parts["open"] else number) / (100 if parts["percent"] else 1)

    @cached_property
    def _bare(self) -> re.Pattern[str]:
        return re.compile(self.pattern)

    @cached_property
    def _to_python(self) -> dict[int, str | None]:
        return dict.fromkeys(map(ord, self.group_marks)) | {ord(self.decimal): "."}


_POINT, _COMMA = NumberStyle("."), NumberStyle(",")


def _either(cell: Cell) -> float | None:
    number = _POINT.read(cell)
    return _COMMA.read(cell) if number is None else number


def guess_number(cell: Cell, na_values: Sequence[str] = ()) -> float | None:
    """As `NumberStyle.read`, with whichever decimal mark fits: enough to tell numbers from text."""
    if na_values and isinstance(cell, str) and cell.strip() in na_values:
        return math.nan
    return _either(cell)


def guess_numbers(cells: Sequence[Cell], na_values: Sequence[str] = ()) -> list[float | None]:
    numbers = None if na_values else _plain_numbers(cells)
    return numbers or [guess_number(cell, na_values) for cell in cells]


def _plain_numbers(cells: Sequence[Cell]) -> list[float | None] | None:
    """The usual case, without a Python call for each cell."""
    try:
        return None if "_" in "".join(cells) else list(map(float, cells))
    except ValueError:
        return None
    except TypeError:
        return list(cells) if set(map(type, cells)) == {float} else None


def as_text(cell: Cell) -> str:
    """A cell as a spreadsheet shows it."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e16:
        return str(int(cell))
    return "" if cell is None else str(cell).strip()


def is_present(number: float | None) -> bool:
    return number is not None and number == number


def signed_cells(cells: Sequence[Cell], style: NumberStyle) -> list[Cell]:
    """For each currency or percent sign in a column, the first number that has it."""
    texts = [cell for cell in cells if isinstance(cell, str)]
    joined = "".join(texts)
    signs = [sign for sign in _CURRENCIES + "%" if sign in joined]
    signed = (next((t for t in texts if sign in t and style.read(t)), None) for sign in signs)
    return list(filter(None, signed))


def other_unit(example: str, cells: Sequence[Cell], style: NumberStyle) -> int | None:
    """The place of a cell that cannot be compared with `example`: €5 with $5, or 5 with 5%."""
    odd = [cell for cell in signed_cells([example, *cells], style) if cell != example]
    if "%" in example:
        odd += [c for c in cells if "%" not in str(c) and abs(style.read(c) or 0) > 1]
    return cells.index(odd[0]) if odd else None


def find_style(
    rows: Iterable[Sequence[Cell]],
    decimal: str | None,
    na_values: tuple[str, ...],
    separator: str | None,
    label: str,
) -> NumberStyle:
    """Settle the decimal mark by the cells that are numbers with only one of the two."""
    if decimal is not None:
        return NumberStyle(decimal, True, na_values)
    votes = {".": 0, ",": 0}
    unclear: dict[int, str] = {}
    whole_columns = set()
    for row in rows:
        for position, cell in enumerate(row):
            if not isinstance(cell, str) or cell.strip() in na_values:
                continue
            if "." not in cell and "," not in cell:
                if cell.strip().lstrip("-").isdecimal():
                    whole_columns.add(position)
                continue
            by_point, by_comma = _POINT.read(cell) is not None, _COMMA.read(cell) is not None
            if by_point and by_comma:
                unclear.setdefault(position, cell.strip())
            elif by_point or by_comma:
                votes["." if by_point else ","] += 1
                if max(votes.values()) >= _ENOUGH_VOTES:
                    break
        if max(votes.values()) >= _ENOUGH_VOTES:
            break
    if any(votes.values()):
        return NumberStyle(max(votes, key=votes.__getitem__), True, na_values)
    if separator == ",":
        notes = (
            f"The comma in numbers such as {cell!r} is taken to group thousands. If it is a "
            "decimal mark, give decimal=','."
            for position, cell in unclear.items()
            if "," in cell and position not in whole_columns
        )
        return NumberStyle(".", True, na_values, tuple(notes)[:1])
    for position, cell in unclear.items():
        # Programs that print three decimals do so in every row, and seldom between semicolons.
        if "," in cell or separator == ";" or position in whole_columns:
            raise InputError(
                f"{label} has numbers such as {cell!r}, whose mark may be a decimal one or may "
                "group thousands. Say which is the decimal mark: decimal='.' or decimal=','."
            )
    return NumberStyle(".", False, na_values)
