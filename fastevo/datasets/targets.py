"""The column to predict."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fastevo.datasets.cells import GAPS, TRUTHS, Texts, category_key, to_numbers
from fastevo.datasets.kinds import FEW_CATEGORIES, kind_of, spellings

_EXACT_BELOW = 2**53  # Up to here a float64 holds every whole number.
_WHOLE = re.compile(r"[-+]?[0-9]+")


class Target(NamedTuple):
    """`values` are those of the rows where the target is `present`."""

    values: np.ndarray
    present: np.ndarray
    unit: str = ""


def is_exact(numbers: np.ndarray) -> bool:
    """Whether a cast has read every cell of a target, and to its last digit."""
    return not (np.abs(numbers) >= _EXACT_BELOW).any()


def from_numbers(numbers: np.ndarray, unit: str = "") -> Target:
    """Whole numbers stay whole, so that a label is written back as it was read."""
    present = ~np.isnan(numbers)
    values = numbers[present]
    return Target(values.astype(np.int64) if is_exact(values) and not (values % 1).any() else values, present, unit)


def _labels(texts: Texts, respelled: Mapping[str, str], gaps: frozenset[str]) -> Target:
    labels = np.array([respelled.get(value, value) for value in texts.values])
    present = np.array([value not in gaps for value in texts.values])[texts.codes]
    return Target(labels[texts.codes[present]], present)


def _numbers(texts: Texts, mark: str, unit: str) -> Target:
    target = from_numbers(to_numbers(texts, mark, unit), unit)
    codes = texts.codes[target.present]
    cells = {code: texts.values[code] for code in np.unique(codes).tolist()}
    if all(cell.casefold() in TRUTHS for cell in cells.values()):
        return target._replace(values=target.values.astype(bool))
    if is_exact(target.values) or not all(map(_WHOLE.fullmatch, cells.values())):
        return target
    wholes = [int(cells.get(code, 0)) for code in range(len(texts.values))]
    fits = max(map(abs, wholes)) <= np.iinfo(np.int64).max
    return target._replace(values=np.array(wholes if fits else texts.values)[codes])


def read_target(texts: Texts, mark: str, as_written: bool) -> tuple[Target, dict[str, str]]:
    """A training table's target, and the spellings of labels that were merged."""
    if as_written:
        return _labels(texts, {}, frozenset({""})), {}
    kind = kind_of(texts, mark)
    if kind.name == "numbers" and not (kind.unit and len(texts.values) <= FEW_CATEGORIES):
        return _numbers(texts, mark, kind.unit), {}
    variants = spellings(texts)
    return _labels(texts, variants, GAPS), variants


def has_text(labels: np.ndarray | None) -> bool:
    return labels is not None and labels.dtype.kind in "UO"


def read_target_like(texts: Texts, mark: str, unit: str, labels: np.ndarray | None) -> Target:
    """A further table's target, spelled as the training rows' `labels` are. Without any it holds numbers."""
    if labels is None or not has_text(labels):
        return _numbers(texts, mark, unit)
    known = set(labels.tolist())
    by_key = {category_key(label): label for label in sorted(known)}
    variants = {value: by_key.get(category_key(value), value) for value in texts.values if value not in known}
    return _labels(texts, variants, GAPS - known)
