"""What the text of a cell means: a number, a gap or a category."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

import numpy as np

# As R, pandas, Weka, spreadsheets and databases write a gap. Letter case counts, since "Na" is an element.
GAPS = frozenset({"", "?", "NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N"})
# Among numbers, in any letter case. Among categories, "none" or "-" may well be one.
NUMBER_GAPS = frozenset({gap.casefold() for gap in GAPS} | {"none", "missing", "unknown", "n.a.", ".", "..", "-", "--"})
TRUTHS = {"true": 1.0, "false": 0.0}
OTHER_MARK = {".": ",", ",": "."}

_NUMBER = {
    mark: re.compile(rf"[-+]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{other} ']\d{{3}})+)([{mark}]\d*)?([eE][-+]?\d+)?")
    for mark, other in OTHER_MARK.items()
}
_CURRENCY = r"[$€£¥₹₽₩]"
# A currency before the digits, or a unit after them: $5, Rs. 5, -€5, 12 months, 5%, 55 m2.
_WITH_UNIT = re.compile(
    rf"(?P<sign>[-+]?)(?P<before>[A-Z]{{0,2}}{_CURRENCY}|[^\W\d_]{{2,3}}\.? )? ?(?P<digits>[-+]?\.?\d([\d.,' ]*\d)?)"
    rf" ?(?P<after>(%|{_CURRENCY}|°|[^\W\d_])([^\W\d_]|[/.]){{0,11}}[23]?)?"
)


class CellError(ValueError):
    """A cell that cannot be read. Whoever knows the file adds its place."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


class Texts(NamedTuple):
    """A column's distinct texts, and for each row which of them it holds."""

    values: list[str]
    codes: np.ndarray

    @classmethod
    def of(cls, cells: list[str]) -> Self:
        """Spaces around a cell do not count, and nor does the way in which its accents are stored."""
        values: dict[str, int] = {}
        codes = {
            cell: values.setdefault(unicodedata.normalize("NFC", cell).strip(), len(values))
            for cell in dict.fromkeys(cells)
        }
        return cls(list(values), np.fromiter(map(codes.__getitem__, cells), np.intp, len(cells)))

    def take(self, rows: np.ndarray) -> Texts:
        used, codes = np.unique(self.codes[rows], return_inverse=True)
        return Texts([self.values[code] for code in used.tolist()], codes)

    def counts(self, rows: np.ndarray | slice = slice(None)) -> dict[str, int]:
        """How many of these rows hold each text that any of them holds."""
        counts = np.bincount(self.codes[rows], minlength=len(self.values)).tolist()
        return {value: count for value, count in zip(self.values, counts, strict=True) if count}

    def error(self, value: str, problem: str) -> CellError:
        """The error for the first cell that holds `value`."""
        return CellError(int(np.argmax(self.codes == self.values.index(value))), problem)


def name_key(name: str) -> str:
    """What is left of a name without its letter case, spacing and Unicode spelling."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def category_key(category: str) -> str:
    """What the spellings of one category share."""
    return name_key(category).removesuffix(".")


def listed(names: Iterable[str], most: int = 12) -> str:
    names = list(filter(None, names))
    return ", ".join(repr(name[:40]) for name in names[:most]) + (", ..." if len(names) > most else "")


def _plain(cell: str) -> str:
    return cell if cell.isascii() else unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")


def split_unit(cell: str) -> tuple[str, str]:
    """The digits of a cell such as "$5" or "12 kg", and its unit. Any other cell comes back whole, with no unit."""
    cell = _plain(cell)
    if (match := _WITH_UNIT.fullmatch(cell)) and (unit := (match["before"] or "") + (match["after"] or "")):
        return match["sign"] + match["digits"], unit.strip()
    return cell, ""


def is_number(cell: str) -> bool:
    """Whether a cell is a number under either decimal mark."""
    return any(pattern.fullmatch(_plain(cell)) for pattern in _NUMBER.values())


def to_number(cell: str, mark: str, unit: str = "") -> float:
    """A cell's number, NaN for a gap, and infinity for all else."""
    digits, own_unit = split_unit(cell) if unit else (_plain(cell), "")
    if own_unit in ("", unit) and _NUMBER[mark].fullmatch(digits):
        return float(re.sub(f"[{OTHER_MARK[mark]} ']", "", digits).replace(",", "."))
    return math.nan if cell.casefold() in NUMBER_GAPS else TRUTHS.get(cell.casefold(), math.inf)


def to_numbers(texts: Texts, mark: str, unit: str = "") -> np.ndarray:
    """A column's numbers, with NaN for its gaps."""
    numbers = np.array([to_number(value, mark, unit) for value in texts.values])
    if np.isinf(numbers).any():
        cell = texts.values[np.isinf(numbers).argmax()]
        raise texts.error(cell, f"{cell[:60]!r} is not a finite number, in a column of numbers.")
    return numbers[texts.codes]


class Notation(NamedTuple):
    """A file's decimal mark, and whether the other mark separates thousands in it."""

    decimal: str
    grouped: bool = False
    certain: bool = False  # The user gave it, or some cell needs it.


class MarkEvidence:
    """What the columns of numbers among some columns tell of the decimal mark."""

    def __init__(self, columns: Mapping[str, list[str]]) -> None:
        self._needs: dict[str, str] = {}  # for a mark, a cell that is a number only with it
        self._marks_seen: set[str] = set()
        self._doubtful: dict[str, str] = {}  # for a mark, a cell such as 1.234 that is a number either way
        self._looks_grouped = False
        for name, values in columns.items():
            self._add(name, [split_unit(value)[0] for value in values if value.casefold() not in NUMBER_GAPS])

    def _add(self, name: str, cells: list[str]) -> None:
        marked = [cell for cell in cells if "." in cell or "," in cell]
        if not marked or 2 * len(numbers := set(filter(is_number, cells))) <= len(cells):
            return
        for cell in filter(numbers.__contains__, marked):
            fitting = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(cell)]
            self._marks_seen.update(mark for mark in OTHER_MARK if mark in cell)
            if len(fitting) == 1:
                self._needs.setdefault(fitting[0], f"{cell!r} in {name!r}")
            else:
                self._doubtful.setdefault("." if "." in cell else ",", f"{cell!r} in {name!r}")
                # A program that writes three decimals gives them to 987 too.
                self._looks_grouped |= len(marked) < len(cells)

    def proven(self) -> Notation | None:
        """The notation that some cell needs."""
        if len(self._needs) > 1:
            raise ValueError(
                f"{self._needs['.']} has a decimal point, and {self._needs[',']} a decimal comma. "
                "Correct one, or name its column with --categorical or --ignore."
            )
        for mark in self._needs:
            return Notation(mark, OTHER_MARK[mark] in self._marks_seen, certain=True)
        return None

    def implied(self, comma_separated: bool, usual: Notation | None) -> Notation | None:
        """Where none is proven: the notation that the separator or the training file implies. None if any will do."""
        if not self._doubtful:
            return None
        if comma_separated and "," not in self._doubtful and not self._looks_grouped:
            return Notation(".")
        if usual and (usual.grouped or OTHER_MARK[usual.decimal] not in self._doubtful):
            return usual
        raise ValueError(
            f"it is ambiguous whether the mark in {min(self._doubtful.values())} is a decimal mark or separates "
            "thousands. Give the decimal mark with --decimal . or --decimal ,"
        )
