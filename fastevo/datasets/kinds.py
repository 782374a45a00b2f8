"""What a column holds: numbers, dates, categories, or names that no model should learn from."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from itertools import islice
from typing import Literal, NamedTuple

import numpy as np

from fastevo.datasets.cells import GAPS, NUMBER_GAPS, Texts, category_key, is_number, split_unit, to_number
from fastevo.datasets.dates import looks_like_date
from fastevo.datasets.encoder import MISSING

# These limits are judgements, set on well-known public tables. docs/data-files.md states them.
FEW_CATEGORIES = 20
_JUDGED_TEXTS = 2000  # of a column's distinct ones
_CODE_SHARE = 0.05  # Words among few numbers are codes such as "3+" from this share on, and slips below it.
_AMOUNT_SHARE = 0.9
_FEW_UNITS, _FEW_SLIPS = 5, 10
_LEAST_ROWS = 10  # to call a column a count of the rows, or a list of names
_NEARLY_UNIQUE = 0.85
_LONG_NUMBER = 10_000
_LEAST_POOLED_ROWS = 50
_RARE_SHARE, _RARE_BELOW = 0.01, (2, 10)  # A category is rare below this share of the rows, within these counts.
_MOST_CATEGORIES = 100
_SHORT_CODE = 2  # letters, up to which their case may well matter, as in "Aa"

_ID_NAME = re.compile(r"(.* )?([pu]?id|[ug]uid|identifier)|id .*|index|idx|row ?(name|num|number)?s?|unnamed \d+")
_SERIAL_NAME = re.compile(r"(.* )?(no|nr|num|number|key|code|serial)")


class Kind(NamedTuple):
    name: Literal["numbers", "dates", "categories"]
    unit: str = ""


def kind_of(texts: Texts, mark: str) -> Kind:
    """A column is one of numbers even if some cells are none, so that reading it names them."""
    counts = {
        cell: count
        for cell, count in islice(texts.counts().items(), _JUDGED_TEXTS)
        if cell.casefold() not in NUMBER_GAPS
    }
    words = {cell: count for cell, count in counts.items() if math.isinf(to_number(cell, mark))}
    if not words:
        return Kind("numbers" if counts else "categories")
    n_cells, n_words = sum(counts.values()), sum(words.values())
    if 2 * sum(count for cell, count in words.items() if looks_like_date(cell)) > n_cells:
        return Kind("dates")
    if len(counts) <= FEW_CATEGORIES and n_cells >= 2 * len(counts) and n_words >= max(_CODE_SHARE * n_cells, 2):
        return Kind("categories")
    units: Counter[str] = Counter()
    for cell, count in counts.items():
        digits, unit = split_unit(cell.lstrip("(<>~ ").rstrip("-+)"))  # (5) and <5 are amounts, but no numbers
        is_code = cell[0].isalpha() and n_words < n_cells  # as the ticket PC 17599 is, beside the ticket 113803
        if is_number(digits) and not is_code:
            units[unit] += count
    common = units.most_common(_FEW_UNITS)
    if sum(count for _, count in common) >= _AMOUNT_SHARE * n_cells:
        # Where some numbers lack the unit, it may be a factor, as in 5k.
        return Kind("numbers", "" if "" in units else common[0][0])
    return Kind("numbers" if 2 * n_words <= n_cells and len(words) <= _FEW_SLIPS else "categories")


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).casefold()


def is_id_name(name: str) -> bool:
    """Whether a name is such as "id", "PassengerId" or "Unnamed: 0"."""
    return _ID_NAME.fullmatch(_words(name)) is not None


def has_fractions(texts: Texts, mark: str) -> bool:
    """Whether a column measures something, as a price "index" does."""
    return any(to_number(cell, mark) % 1 > 0 for cell in texts.values[:_JUDGED_TEXTS])


def numbers_identify_rows(column: np.ndarray, rows: np.ndarray, name: str | None, is_first: bool) -> bool:
    """Whether a column counts or numbers these rows. Out of order and past the first column, a count may be a rank."""
    if len(rows) < _LEAST_ROWS or (column[:_LEAST_ROWS] % 1 > 0).any() or ((numbers := column[rows]) % 1 > 0).any():
        return False
    n_rows, lowest = len(numbers), numbers.min()
    is_serial = is_first and lowest >= _LONG_NUMBER if name is None else _SERIAL_NAME.fullmatch(_words(name))
    may_count = lowest in (0, 1) and numbers.max() - lowest < len(column) / _NEARLY_UNIQUE
    if not (is_serial or (may_count and (is_first or (np.diff(numbers) > 0).all()))):
        return False
    distinct = len(np.unique(numbers))
    return distinct == n_rows or bool(is_serial and n_rows > 2 * FEW_CATEGORIES and distinct >= _NEARLY_UNIQUE * n_rows)


def texts_identify_rows(texts: Texts, name: str) -> bool:
    """Whether few of a column's texts come twice, as with ids, names and free text."""
    if _words(name) == "unnamed 0":  # pandas' index, which repeats where tables were joined
        return True
    counts = [count for cell, count in texts.counts().items() if cell not in GAPS]
    if 2 * len(counts) <= sum(counts):
        return False
    return is_id_name(name) or len(counts) > FEW_CATEGORIES or len(counts) == sum(counts) >= _LEAST_ROWS


def spellings(texts: Texts) -> dict[str, str]:
    """For each text that differs from a commoner one only in its letter case or a final period, that one."""
    usual: dict[str, str] = {}
    variants = {}
    for cell, _ in Counter(texts.counts()).most_common():
        if cell not in GAPS and (twin := usual.setdefault(category_key(cell), cell)) != cell:
            if len(category_key(cell)) <= _SHORT_CODE:
                raise texts.error(cell, f"{cell!r} may be a misspelling of {twin!r}. Correct one of them.")
            variants[cell] = twin
    return variants


def choose_categories(counts: Mapping[str, int], variants: Mapping[str, str]) -> tuple[list[str], int]:
    """The categories that get a feature each, and the number of rare ones that share another."""
    gaps = GAPS
    if not gaps.isdisjoint(counts):
        gaps |= {"None"}  # pandas reads it as a gap too, so a saved model could not tell the two apart.
    merged: Counter[str] = Counter()
    for cell, count in counts.items():
        merged[MISSING if cell in gaps else variants.get(cell, cell)] += count
    n_rows = merged.total()
    least = np.clip(_RARE_SHARE * n_rows, *_RARE_BELOW) if n_rows >= _LEAST_POOLED_ROWS else 1
    common = {cell for cell, count in merged.most_common(_MOST_CATEGORIES) if count >= least}
    rare = merged.keys() - common - {MISSING}
    if len(rare) < 2:
        return sorted(merged), 0
    return sorted(merged.keys() - rare), len(rare)
