"""How a text table is laid out, judged from its first lines: its separator, its header, and where its rows start."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import islice, pairwise
from typing import NamedTuple

from fastevo.datasets.cells import NUMBER_GAPS, is_number, name_key
from fastevo.datasets.dates import looks_like_date

SPACES = " "  # stands for any run of spaces and tabs
_SEPARATORS = ("\t", ";", "|", ",", SPACES)  # On a tie the first wins: decimal commas look like separators.
_HEAD_LINES = 500
_HEAD_CHARACTERS = 2**20
_LEAST_HEAD_LINES = 12
_JUDGED_COLUMNS = 200  # of a wide table, as to whether its first row is a header
_ARFF_ATTRIBUTE = re.compile(r"""@attribute\s+('[^']*'|"[^"]*"|[^\s{]+)\s*(.*)""", re.IGNORECASE)
_LIBSVM_ROW = re.compile(r"[-+.\d]+(\s+\d+:[-+.\deE]+)+\s*")


class Layout(NamedTuple):
    """`names` has an entry for each field of a row, and an empty one where the header gives none."""

    separator: str
    names: list[str]
    lines_above: int  # the data
    has_header: bool = True
    quote: str = '"'
    escape: str = '"'
    comment: str = ""
    nominal: tuple[int, ...] = ()  # the columns that the file declares as categories
    notes: tuple[str, ...] = ()


def numbered_names(width: int) -> list[str]:
    """The names of columns that have no header."""
    return [f"column {position}" for position in range(1, width + 1)]


def is_position(column: str, width: int) -> bool:
    """Whether this counts to one of `width` columns: from 1, or from -1 for the last."""
    return re.fullmatch(r"-?[0-9]{1,9}", column) is not None and 0 < abs(int(column)) <= width


def _filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _looks_like_data(row: list[str]) -> bool:
    cells = [cell for cell in row[:_JUDGED_COLUMNS] if cell]
    return 2 * sum(map(is_number, cells)) >= len(cells) > 0


class _Split:
    """The first lines under one separator."""

    def __init__(self, lines: list[str], separator: str, known: set[str]) -> None:
        self.separator = separator
        if separator == SPACES:
            lines = [line.replace("\t", SPACES).strip() for line in lines]
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        self.rows: list[list[str]] = []
        self.ends: list[int] = []  # for each row, the lines up to its end
        try:
            for row in reader:
                if any(cells := [cell.strip() for cell in row]):
                    self.rows.append(cells)
                    self.ends.append(reader.line_num)
        except csv.Error:  # The field is huge: a wrong separator, or an open quote that the strict reader will name.
            pass
        lower_half = self.rows[len(self.rows) // 2 :]
        below, everywhere = Counter(map(len, reversed(lower_half))), Counter(map(len, self.rows))
        self.width = max(below, key=lambda width: (below[width], everywhere[width]), default=0)
        self.is_table = self.width > 1 and 2 * below[self.width] >= len(lower_half)
        self.is_regular = all(len(row) == self.width for row in self.rows[1:])
        self.numbers = sum(sum(map(is_number, row[:_JUDGED_COLUMNS])) for row in lower_half[-10:])
        self.named_row, self.n_named = self._find_names(known)

    def _find_names(self, known: set[str]) -> tuple[int | None, int]:
        """The first row that holds known names and is wider than a title, and how many of them it holds."""
        found: tuple[int | None, int] = None, 0
        if len(known) > 2 and self.rows and known.issubset(map(name_key, self.rows[0])):
            return 0, len(known)
        known = {name for name in known if not (name == "0" or is_position(name, self.width))}  # Any cell may be one.
        for k, row in enumerate(self.rows if known else ()):
            if row[0].startswith("#"):  # as NumPy writes a header
                row = row[1:] if row[0] == "#" and len(row) > self.width else [row[0].removeprefix("# "), *row[1:]]
            if count := len(known.intersection(map(name_key, row))):
                if 2 * _filled(row) > self.width:
                    self.rows[k] = row
                    return k, count
                found = found if found[1] else (k, count)
        return found

    def first_row(self) -> int:
        """The first row that is no title or comment."""
        widest = max(map(_filled, self.rows))
        for k, row in enumerate(self.rows):
            is_comment = row[0].startswith("#") and (len(row) != self.width or self.separator == SPACES)
            lacks_only_an_index_name = len(row) == self.width and all(row[1:])
            if not is_comment and (2 * _filled(row) > widest or lacks_only_an_index_name or _looks_like_data(row)):
                return k
        return 0


def _choose_split(lines: list[str], known: set[str]) -> _Split:
    splits = {separator: _Split(lines, separator, known) for separator in _SEPARATORS}
    tabs, spaces = splits["\t"], splits[SPACES]
    is_aligned = any("  " in cell for row in tabs.rows[1:] for cell in row)
    if spaces.is_table and spaces.is_regular and (is_aligned or not tabs.is_regular):
        del splits["\t"]  # Its tabs only align the columns, as its spaces do.

    def merit(split: _Split) -> tuple[int, ...]:
        # A single column's name is found under every separator, and the right one leaves its cells whole.
        stays_whole = split.width == 1 and split.n_named == 1
        return split.n_named, stays_whole, split.is_table, split.separator != SPACES, split.numbers

    if not spaces.is_table:
        del splits[SPACES]
    return max(splits.values(), key=merit)


def _is_header(first: list[str], body: list[list[str]]) -> bool | None:
    """Whether the first row is unlike those below it. None if that is unclear."""
    labels = first[1:] if not first[0] else first
    if len(labels) > 2 and labels == [str(k) for k in range(len(labels))]:  # as pandas numbers its columns
        return True
    names = values = repeated = new = 0
    for k, cell in enumerate(first[:_JUDGED_COLUMNS]):
        below = [row[k] for row in body if k < len(row) and row[k].casefold() not in NUMBER_GAPS]
        if cell.casefold() in NUMBER_GAPS:
            continue
        if is_number(cell) or looks_like_date(cell):
            values += 1
        elif cell in below:
            repeated += 1
        elif 2 * sum(is_number(other) or looks_like_date(other) for other in below) > len(below):
            names += 1
        elif 20 * len(set(below)) <= len(below):  # Few categories, and this is none of them.
            new += 1
    if names:
        return True if names >= values + repeated else None
    if values:
        return None if new and not repeated else False
    return False if repeated > new else None if repeated else True


def _has_row_names(body: list[list[str]], is_quoted: bool) -> bool:
    """Whether each row starts with a name or a count of its own, as R writes them."""
    cells = [row[0] for row in body]
    if not is_quoted and all(cell.isdecimal() for cell in cells):
        return all(int(a) < int(b) for a, b in pairwise(cells))
    return len(set(cells)) == len(cells) and (is_quoted or not any(map(is_number, cells)))


def _names(header: list[str], body: list[list[str]], width: int, is_quoted: bool) -> list[str]:
    """A name for each field of the rows below, whose first field `is_quoted` or not."""
    names = list(header)
    while names and not names[-1]:
        names.pop()
    if len(header) == width - 1 and any(row[-1] for row in body) and _has_row_names(body, is_quoted):
        return ["", *header]
    return names + [""] * (width - len(names))


def _arff_layout(lines: Iterator[str]) -> Layout:
    names: list[str] = []
    nominal: list[int] = []
    for number, line in enumerate(lines, 1):
        if attribute := _ARFF_ATTRIBUTE.match(line.strip()):
            if attribute[2].startswith("{"):
                nominal.append(len(names))
            names.append(attribute[1].strip("'\""))
        elif line.strip().casefold() == "@data" and names:
            rows = "".join(row for row in islice(lines, _HEAD_LINES) if not row.startswith("%"))
            if rows.lstrip().startswith("{"):
                raise ValueError("it is sparse ARFF. Save it as dense ARFF, or as LIBSVM text.")
            quote = '"' if re.search(r'(^|,) *"', rows, re.MULTILINE) else "'"
            separator = "," if "," in rows or len(names) == 1 else SPACES
            return Layout(separator, names, number, quote=quote, escape="\\", comment="%", nominal=tuple(nominal))
    raise ValueError("it is not ARFF: no @attribute lines lead to @data.")


def _head(lines: Iterable[str]) -> list[str]:
    head, size = [], 0
    for line in islice(lines, _HEAD_LINES):
        head.append(line)
        size += len(line)
        if size > _HEAD_CHARACTERS and len(head) >= _LEAST_HEAD_LINES:
            break
    return head


def find_layout(lines: Iterator[str], is_arff: bool, known: Collection[str], has_header: bool | None) -> Layout:
    """The header is the first row that holds `known` names or, failing that, one that is unlike those below it."""
    if is_arff:
        return _arff_layout(lines)
    head = _head(lines)
    if not "".join(head).strip():
        raise ValueError("it is empty.")
    if 2 * sum(bool(_LIBSVM_ROW.fullmatch(line)) for line in head) > len(head):
        raise ValueError("it is LIBSVM text, which has no columns to name. Leave out --target.")
    split = _choose_split(head, set() if has_header is False else set(map(name_key, known)))
    if not split.rows:
        raise ValueError("its first row cannot be split into cells. Is a quote left open?")
    start = split.first_row()
    if split.named_row is not None:
        header = split.rows[split.named_row]
        if not any(_filled(row) >= _filled(header) and _looks_like_data(row) for row in split.rows[: split.named_row]):
            start, has_header = split.named_row, True
    first, *body = split.rows[start:]
    if has_header is None and (has_header := _is_header(first, body)) is None:
        raise ValueError(
            f"it is unclear whether the row that starts with {first[0][:40]!r} is a header. "
            "Say so with --header or --no-header."
        )
    titles = split.ends[start - 1] if start else 0
    notes = [f"What stands above line {split.ends[start]} is taken as a title."] if titles else []
    if not has_header:
        notes.append("There is no header, so the columns are named by their positions, from 1.")
        return Layout(split.separator, numbered_names(split.width), titles, False, notes=tuple(notes))
    if _looks_like_data(first):
        notes.append("The first row is taken as the header, although it holds numbers.")
    is_quoted = head[split.ends[-1] - 1].startswith('"')
    return Layout(split.separator, _names(first, body, split.width, is_quoted), split.ends[start], notes=tuple(notes))
