"""Where a table starts and ends among the rows of a file: titles, the header, and footers."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from gpupca.errors import InputError
from gpupca.options.reading import ReadOptions
from gpupca.sources.cell_values import Cell, as_text, guess_number, is_present
from gpupca.sources.tables.first_row import Corner, judge

_PROBED_ROWS = 40
_PROBED_COLUMNS = 200
_LINE_BREAK = re.compile(r"(?<=(.))\s*[\r\n]\s*(?=(.))")
_RULE = re.compile(r"(?=.{0,9}(---|===))[-=:+]+")
_SPLIT_NUMBER = re.compile(r"\s*-?\d+,(\d+|\d{3}\.\d+)\s*")
_CREDIT = re.compile(r"#$|(sources?|notes?|注|说明|数据来源) ?[:：]", re.IGNORECASE)
_REMARK = re.compile(r"[*#`~(（]|.*(:\s|:$|：)|(source|note)s?\b|注|说明|数据来源", re.IGNORECASE)


class Row(NamedTuple):
    line: int
    """Where the row starts in its file or sheet, counted from 1."""
    cells: Sequence[Cell]


class Head(NamedTuple):
    names: tuple[str, ...] | None
    width: int
    first: int
    """Where the data starts among the rows."""
    notes: tuple[str, ...]


def find_head(rows: Sequence[Row], options: ReadOptions, label: str, mark: str = "") -> Head:
    """Find the header and the first row of data. `mark` divides the cells; " " is for blanks."""
    return _Top(rows, options, label, mark).head()


def is_blank(cells: Sequence[Cell]) -> bool:
    return all(map(_is_empty, cells))


def holds_data(cells: Sequence[Cell], width: int) -> bool:
    """False for an empty row and for a comment."""
    return not is_blank(cells) and not (len(cells) != width and _is_comment(cells))


def trimmed(cells: Sequence[Cell]) -> Sequence[Cell]:
    """Without the empty cells at the end."""
    end = len(cells)
    while end and _is_empty(cells[end - 1]):
        end -= 1
    return cells[:end]


def usual_width(rows: Sequence[Sequence[Cell]]) -> int:
    """The commonest number of cells. Later rows count for more, because titles come first."""
    counts = Counter(map(len, [*rows, *rows[len(rows) // 2 :]]))
    return max(counts, key=lambda width: (counts[width], width))


def without_footer(rows: Sequence[Row], width: int) -> Sequence[Row]:
    """Without the remarks under a table of numbers, such as its source."""
    end = len(rows)
    for place in reversed(range(len(rows))):
        cells = rows[place].cells
        texts = [cell for cell in cells if not _is_empty(cell)]
        if not texts:
            end = place
            continue
        remark = bool(_REMARK.match(as_text(texts[0])))
        if any(guess_number(text) is not None for text in texts):
            if not (remark and (len(cells) < width or _CREDIT.match(as_text(texts[0])))):
                break
        elif len(texts) > max(1, width // 3):
            if not (remark and (len(cells) != width or _CREDIT.match(as_text(texts[0])))):
                break
        elif not (remark or len(cells) < width or _stands_apart(rows, place)):
            # Either a row whose values are all missing, or a remark's second line.
            continue
        end = place
    return rows[:end]


def _stands_apart(rows: Sequence[Row], place: int) -> bool:
    """Whether an empty line is above this row, and none between the two rows before it."""
    lines = [row.line for row in rows[max(0, place - 2) : place + 1]]
    return len(lines) == 3 and lines[0] + 1 == lines[1] < lines[2] - 1


class _Top:
    """The first rows of a file, seen against the columns that hold numbers further down."""

    def __init__(self, rows: Sequence[Row], options: ReadOptions, label: str, mark: str) -> None:
        self.rows, self.options, self.label = rows, options, label
        self.mark, self.spaced = mark, mark == " "
        self.filled = [place for place, row in enumerate(rows) if not is_blank(row.cells)]
        if not self.filled:
            raise InputError(f"{label} is empty. Give a file with a table in it.")
        plain = [cells for p in self.filled if not _is_comment(cells := rows[p].cells)]
        plain = plain or [rows[place].cells for place in self.filled]
        self.width = usual_width(plain)
        self.widths = Counter(len(trimmed(cells)) for cells in plain)
        self.full = [cells for cells in plain if len(cells) == self.width]
        lower = self.full[len(self.full) // 2 :]
        lower = lower[:: -(-len(lower) // _PROBED_ROWS)]
        self.numeric = [
            column
            for column in range(min(self.width, _PROBED_COLUMNS))
            if 0 < (counts := self._count([cells[column] for cells in lower]))[0] >= counts[1]
        ]

    def head(self) -> Head:
        place = self._header_place()
        names = None
        notes: list[str] = []
        if place is None:
            first = top = self._first_without_header()
            if self.options.header is None:
                notes.append("The first row is taken as data; if it is a header, give header=True.")
        else:
            first, top = place + 1 + self._is_rule(place + 1), place
            names = self._names(place, notes)
            if self.options.header is None and self._is_data(place):
                notes.append(
                    "The first row is taken as the header; if it is data, give header=False."
                )
        if above := [other for other in self.filled if other < top]:
            start = " ".join(filter(None, map(as_text, self.rows[above[0]].cells[:10])))[:40]
            notes.append(f"Skipped {len(above)} line(s) above the table, starting with {start!r}.")
        return Head(names, self.width if names is None else len(names), first, tuple(notes))

    def _header_place(self) -> int | None:
        header = self.options.header
        if header is False:
            return None
        if header and self.options.skip_rows is not None:
            return self.filled[0]
        data = next((place for place in self.filled if self._is_data(place)), None)
        if data is None:
            return self._header_of_text()
        candidates = [place for place in self.filled if place < data and self._is_names(place)]
        if candidates:
            # A header stands apart from a title; beside group names or units, it is the fullest.
            near = [p for p in candidates if set(range(p, candidates[-1])) <= set(self.filled)]
            # Between blanks, the words of a title above it may be as many as the columns.
            return max(near[::-1] if self.spaced else near, key=self._distinct_names)
        if header or self._numbers_are_names(data):
            return data
        self._refuse_misfit(data)
        return None

    def _header_of_text(self) -> int:
        top = self.filled[:_PROBED_ROWS]
        counts = [sum(map(bool, self._texts(place))) for place in top]
        return next(p for p, count in zip(top, counts, strict=True) if 2 * count > max(counts))

    def _first_without_header(self) -> int:
        """Only lines that cannot be data are passed over."""
        for place in self.filled:
            cells = self.rows[place].cells
            numbers, texts = self._count(cells)
            if _is_comment(cells) and (cells[0] == "#" or (texts > 1 and not numbers)):
                continue
            if len(cells) == self.width or not self.numeric:
                title = self.numeric and self.width > 1 and texts == 1 == len(trimmed(cells))
                if not title or (self.options.header is False and 0 not in self.numeric):
                    return place
            elif numbers and not texts:
                return place
            elif 2 * numbers >= max(4, len(self.numeric)) and not _is_comment(cells):
                # A row of the wrong length is reported, where a title would be passed over.
                return place
        return self.filled[0]

    def _is_data(self, place: int) -> bool:
        cells = self.rows[place].cells
        if len(cells) < self.width or len(trimmed(cells)) > self.width:
            return False
        numbers, texts = self._count([cells[column] for column in self.numeric])
        expected = len(self.numeric) - (0 in self.numeric and _is_empty(cells[0]))
        return 2 * numbers > expected and not (texts and _is_comment(cells))

    def _is_rule(self, place: int) -> bool:
        """The line that Markdown and database shells draw under a header."""
        return place in self.filled and _RULE.fullmatch("".join(self._texts(place))) is not None

    def _is_names(self, place: int) -> bool:
        cells = self._aligned(place)
        if cells is None or self._is_rule(place):
            return False
        numbers, texts = self._count([cells[column] for column in self.numeric])
        if self.width > 1 and len(trimmed(cells)) == 1 and self.numeric != [0]:
            return False
        # A row such as ?,?,? or Bad,Bad,7 is data with stray text.
        words = {cells[c] for c in self.numeric if self._number(cells[c]) is None}
        if len(words) == 1 < texts and not self.options.header:
            return False
        return texts > numbers and 2 * texts >= len(self.numeric) - 1 + (texts == 1)

    def _distinct_names(self, place: int) -> int:
        cells = self._aligned(place) or []
        # The cell above the row names may be empty in a header, so it is no evidence.
        columns = [column for column in self.numeric if column] or range(len(cells))
        return len({cells[column] for column in columns} - {""})

    def _aligned(self, place: int) -> list[str] | None:
        """A row's cells over the columns, if it has a fitting number of them."""
        cells = self._texts(place)
        used = len(trimmed(cells))
        if used > self.width:
            return cells[:used] if self.widths[used] > 1 and not self.spaced else None
        if len(cells) >= self.width:
            return cells[: self.width]
        if used > 1 and all(len(trimmed(row)) <= used for row in self.full[-_PROBED_ROWS:]):
            return cells + [""] * (self.width - len(cells))
        # R and pandas leave out the cell above the row names.
        if used == self.width - 1 > 1 and self._first_column_names_rows():
            return ["", *cells]
        return None

    def _first_column_names_rows(self) -> bool:
        firsts = [as_text(cells[0]) for cells in self.full]
        whole = all(text.isdecimal() for text in firsts)
        if len(set(firsts)) < len(firsts) or (0 in self.numeric and not whole):
            return False
        # The extra cell may also come from a comma inside a number: 1,5 or 1,234.
        split = self.mark == "," and any(
            all(_SPLIT_NUMBER.fullmatch(",".join(row[place : place + 2])) for row in self.full)
            for place in range(self.width - 1)
        )
        return bool(self.options.header) or not split

    def _numbers_are_names(self, place: int) -> bool:
        """Whether a first row of numbers holds years, wavelengths or pandas' 0, 1, 2."""
        row = self.rows[place]
        below = [self.rows[p].cells for p in self.filled if p > place][:_PROBED_ROWS]
        below = [cells for cells in below if len(cells) >= self.width]
        columns = [c for c in self.numeric if is_present(self._number(row.cells[c]))]
        lower = [self._numbers(cells, columns) for cells in below]
        verdict = judge(self._numbers(row.cells, columns), lower, self._corner(row.cells[0], below))
        if verdict == "either":
            shown = ", ".join(self._texts(place)[:4])
            raise InputError(
                f"Line {row.line} of {self.label} ({shown}, ...) may name the columns or may be "
                "data. Say which with header=True or header=False."
            )
        return verdict == "names"

    def _corner(self, cell: Cell, below: Sequence[Sequence[Cell]]) -> Corner:
        firsts = [as_text(cells[0]) for cells in below]
        if _is_empty(cell) and all(firsts):
            whole = all(text.isdecimal() for text in firsts)
            distinct = len(set(firsts)) == len(firsts)
            return "over ids" if distinct and (whole or 0 not in self.numeric) else "gap"
        if self._number(cell) is not None:
            return "number"
        return "text over numbers" if 0 in self.numeric else "text"

    def _refuse_misfit(self, data: int) -> None:
        """Names that do not match the data in number mean that cells are divided wrongly."""
        if self.spaced or data == 0 or data - 1 not in self.filled:
            return
        row = self.rows[data - 1]
        numbers, texts = self._count(row.cells)
        if (
            len(row.cells) != self.width
            and texts > 1
            and not numbers
            and not _is_comment(row.cells)
        ):
            raise InputError(
                f"Line {row.line} of {self.label} has {texts} names, but the rows below it have "
                f"{self.width} cells. Check sep= and decimal=; if the line is no header, pass "
                f"over it with skip_rows={row.line}."
                + " If the first cells name the rows, give header=True."
                * (texts == self.width - 1)
            )

    def _names(self, place: int, notes: list[str]) -> tuple[str, ...]:
        cells = self._aligned(place)
        if cells is None:
            raise InputError(
                f"The header of {self.label}, line {self.rows[place].line}, has "
                f"{len(self.rows[place].cells)} names, but the rows have {self.width} cells. "
                "Check sep= and skip_rows=."
            )
        names = [_LINE_BREAK.sub(_joint, cell) for cell in cells]
        taken, seen = set(names), Counter[str]()
        for position, name in enumerate(names):
            seen[name] += 1
            if name and seen[name] > 1:
                while (renamed := f"{name}.{seen[name] - 1}") in taken:
                    seen[name] += 1
                names[position] = renamed
                taken.add(renamed)
                notes[:] = notes or [f"Repeated names are numbered, as in {renamed!r}."]
        return tuple(names)

    def _texts(self, place: int) -> list[str]:
        """A row as text, without the # that `numpy.savetxt` puts before a header."""
        texts = list(map(as_text, self.rows[place].cells))
        if texts[0] == "#" and self.spaced and len(texts) != self.width:
            return texts[1:] or [""]
        if texts[0] == "#" and self.spaced:
            return [""]
        if texts[0].startswith("# ") and not texts[0].startswith("# of "):
            texts[0] = texts[0][1:].strip()
        return texts

    def _number(self, cell: Cell) -> float | None:
        return guess_number(cell, self.options.na_values)

    def _numbers(self, cells: Sequence[Cell], columns: Sequence[int]) -> list[float]:
        numbers = (self._number(cells[column]) for column in columns)
        return [number for number in numbers if number is not None and is_present(number)]

    def _count(self, cells: Sequence[Cell]) -> tuple[int, int]:
        """How many cells hold numbers, and how many hold text."""
        numbers = list(map(self._number, cells))
        return sum(map(is_present, numbers)), numbers.count(None)


def _is_empty(cell: Cell) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _is_comment(cells: Sequence[Cell]) -> bool:
    """A row of numbers may start with #12, #ff0000 or #N/A."""
    if not (isinstance(cells[0], str) and cells[0].lstrip().startswith("#")):
        return False
    spaced = not cells[0].lstrip().lstrip("#")[:1].strip()
    return spaced or not any(is_present(guess_number(cell)) for cell in cells[1:])


def _joint(line_break: re.Match[str]) -> str:
    """What stands for a line break in a name: a space, but nothing in Chinese."""
    wide = any(unicodedata.east_asian_width(letter) in "WF" for letter in line_break.groups())
    return "" if wide else " "
