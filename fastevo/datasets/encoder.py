"""`TableEncoder`: from a table's columns to features, for the reader and for a saved model alike."""

import math
import warnings
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, TransformerMixin

from fastevo._stored import State, check_fields, stamped, upgraded
from fastevo.datasets.cells import GAPS, TRUTHS, CellError, Texts, category_key, listed, name_key, to_numbers
from fastevo.datasets.dates import to_years

MISSING = ""  # the category of a gap
_DENSE_CATEGORIES = 200  # one-hot features beyond which the matrix is sparse
_READ_AS_NAN = {gap.casefold() for gap in GAPS} | {"none"}
_NAMED_UNKNOWN = 13  # one more than a message lists
_FIELDS = ("names", "categories", "pooled", "fills", "units", "dates", "source")
_SOURCE_FIELDS = ("has_header", "width", "positions", "target", "target_position", "target_unit", "decimal", "grouped")


def _parsed(cell: str) -> float | str | None:
    """What a data frame's reader may have made of a cell: 1.0 of "01" and of "true", and None of "NA"."""
    text = category_key(cell)
    if text in _READ_AS_NAN:
        return None
    try:
        return float(TRUTHS.get(text, text))
    except ValueError:
        return text


def _from_format_1(state: State) -> State:
    """Format 1 filled no gaps, pooled no categories, and read no units or dates."""
    return {"pooled": (), "fills": None, "units": None, "dates": None, "source": None} | state


@dataclass
class Findings:
    """What encoding came across, by the column's name."""

    filled: Counter[str] = field(default_factory=Counter)
    unknown: dict[str, list[str]] = field(default_factory=dict)

    def unknown_notes(self) -> list[str]:
        return [
            f"No training row has {listed(new)} in {name!r}: encoded as zeros." for name, new in self.unknown.items()
        ]


class TableEncoder(TransformerMixin, BaseEstimator):
    """Makes a table's features: the columns of numbers, then one for each category. It needs no fitting.

    Parameters
    ----------
    names : list of str
        The feature columns, in the file's order. The other parameters refer to a column by its place in this list.
    categories : dict
        For each column of categories, its texts. The empty one stands for a gap.
    pooled : sequence of int
        The columns whose other categories share one more feature. Elsewhere they get zeros, and a warning.
    fills : list of float, optional
        For each column of numbers, the value of a gap. Without them a gap is an error.
    units : dict, optional
        For each column that writes a unit beside its numbers, that unit.
    dates : dict, optional
        For each column of dates, "day first", "month first" or "either". A date's feature is the years since 1970.
    source : dict, optional
        The training file's layout, target and decimal mark, by which further files are read.

    Examples
    --------
    >>> TableEncoder(["zip", "mass"], {0: ["01", "02"]}, fills=[5.0]).transform([[2, 7.5], [1, None]]).tolist()
    [[7.5, 0.0, 1.0], [5.0, 1.0, 0.0]]
    """

    __module__ = "fastevo.datasets"  # pickles name the public class, wherever it is defined

    def __init__(
        self,
        names: list[str],
        categories: dict[int, list[str]],
        *,
        pooled: Collection[int] = (),
        fills: list[float] | None = None,
        units: dict[int, str] | None = None,
        dates: dict[int, str] | None = None,
        source: dict[str, Any] | None = None,
    ) -> None:
        self.names = names
        self.categories = categories
        self.pooled = pooled
        self.fills = fills
        self.units = units
        self.dates = dates
        self.source = source

    @classmethod
    def for_unnamed(cls, width: int) -> Self:
        """An encoder that takes `width` columns of numbers in their order."""
        source = {"has_header": False, "width": width, "positions": list(range(width)), "target": None}
        source |= {"target_position": None, "target_unit": "", "decimal": ".", "grouped": False}
        return cls([f"feature {k + 1}" for k in range(width)], {}, source=source)

    @property
    def numeric(self) -> list[int]:
        """The columns that give one number each. Their features come first."""
        return [k for k in range(len(self.names)) if k not in self.categories]

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The features' names, such as "mass", "skin=red", "skin=(missing)" and "skin=(rare)"."""
        features = [self.names[k] for k in self.numeric]
        for k, known in self.categories.items():
            labels = [*known, "(rare)"] if k in self.pooled else known
            features += [f"{self.names[k]}={label or '(missing)'}" for label in labels]
        return np.array(features, dtype=object)

    def fit(self, X: Any, y: Any = None) -> Self:
        return self

    def transform(self, X: Any) -> Any:
        """Features from a data frame's columns, by name, or from an array of the columns in the file's order."""
        columns, findings = self._pick(X), Findings()
        numbers: list[np.ndarray] = []
        codes: dict[int, np.ndarray] = {}
        try:
            for k, column in enumerate(columns):
                if k in self.categories:
                    cells = column.tolist()
                    parsed = {str(cell) for cell in cells if not isinstance(cell, str)}
                    codes[k] = self.read_categories(k, Texts.of(list(map(str, cells))), findings, parsed)
                else:
                    numbers.append(self.fill(len(numbers), k, self._frame_numbers(k, column), findings))
        except CellError as error:
            raise ValueError(f"Row {error.row + 1} of {self.names[k]!r}: {error}") from error
        for name, unknown in findings.unknown.items():
            warnings.warn(f"{name!r} has unknown categories, encoded as zeros: {listed(unknown)}", stacklevel=3)
        return self.assemble(np.reshape(numbers, (-1, len(columns[0]))).T, codes)

    def _frame_numbers(self, k: int, column: np.ndarray) -> np.ndarray:
        if column.dtype.kind in "biuf" and (k not in (self.dates or ()) or np.isnan(column).all()):
            return column.astype(float)
        cells = column.astype(str).tolist() if column.dtype.kind == "M" else column.tolist()
        mark = self.source["decimal"] if self.source else "."
        # Only text is in the training file's notation.
        written = [
            cell if isinstance(cell, str) or k in (self.dates or ()) else str(cell).replace(".", mark) for cell in cells
        ]
        return self.read_numbers(k, Texts.of(list(map(str, written))), mark)

    def read_numbers(self, k: int, texts: Texts, mark: str) -> np.ndarray:
        """The numbers or dates of column `k`, with NaN for gaps."""
        if self.dates and k in self.dates:
            return to_years(texts, self.dates[k])[0]
        return to_numbers(texts, mark, (self.units or {}).get(k, ""))

    def fill(self, feature: int, k: int, numbers: np.ndarray, findings: Findings) -> np.ndarray:
        """Fill the gaps of column `k`, in place."""
        if (gaps := np.isnan(numbers)).any():
            if self.fills is None:
                raise CellError(int(gaps.argmax()), "missing value, for which this model has no fill.")
            numbers[gaps] = self.fills[feature]
            findings.filled[self.names[k]] += int(gaps.sum())
        return numbers

    def read_categories(self, k: int, texts: Texts, findings: Findings, parsed: Collection[str] = ()) -> np.ndarray:
        """For each row, which feature of column `k` is set, or -1. `parsed` are texts that were not text before."""
        known = self.categories[k]
        exact = {category: code for code, category in enumerate(known)}
        alike: dict[Any, list[int]] = {}
        for category, code in exact.items():
            alike.setdefault(_parsed(category), []).append(code)
        if MISSING in exact:
            alike[None] = [exact[MISSING]]
        codes = []
        for value in texts.values:
            fitting = [exact[value]] if value in exact and value not in parsed else alike.get(_parsed(value), [])
            if len(fitting) > 1:
                raise texts.error(value, f"{value!r} fits several categories. Give it as the training file wrote it.")
            if not fitting and k not in self.pooled:
                unknown = findings.unknown.setdefault(self.names[k], [])
                if len(unknown) < _NAMED_UNKNOWN and (value or "(missing)") not in unknown:
                    unknown.append(value or "(missing)")
            codes.append(fitting[0] if fitting else len(known) if k in self.pooled else -1)
        return np.array(codes)[texts.codes]

    def assemble(self, numbers: np.ndarray, codes: Mapping[int, np.ndarray]) -> Any:
        """The matrix of features, which is sparse if there are many categories."""
        if not self.categories:
            return np.ascontiguousarray(numbers)
        widths = [len(known) + 1 if k in self.pooled else len(known) for k, known in self.categories.items()]
        table = np.column_stack([codes[k] for k in self.categories])
        rows, columns = np.nonzero(table >= 0)
        features = table[rows, columns] + np.cumsum([0, *widths])[columns]
        if sum(widths) > _DENSE_CATEGORIES:
            indicators = sp.csr_matrix((np.ones(len(rows)), (rows, features)), shape=(len(numbers), sum(widths)))
            return sp.hstack([sp.csr_matrix(numbers), indicators], format="csr")
        X = np.zeros((len(numbers), numbers.shape[1] + sum(widths)))
        X[:, : numbers.shape[1]] = numbers
        X[rows, numbers.shape[1] + features] = 1
        return X

    def positions(self, width: int) -> list[int]:
        """Where the feature columns are among `width` unnamed ones: the training file's, perhaps without its target."""
        layouts = {len(self.names): list(range(len(self.names)))}
        if source := self.source:
            target = math.inf if source["target"] is None else source["target_position"]
            if source["target"] is not None:
                layouts[source["width"] - 1] = [k - 1 if k > target else k for k in source["positions"]]
            layouts[source["width"]] = source["positions"]
        if width not in layouts:
            counts = " or ".join(map(str, sorted(layouts)))
            raise ValueError(
                f"Rows without names must have {counts} columns in the training file's order, not {width}."
            )
        return layouts[width]

    def _pick(self, X: Any) -> list[np.ndarray]:
        if not hasattr(X, "columns"):
            rows = X if isinstance(X, np.ndarray) else np.array(X, dtype=object)
            if rows.ndim != 2 or not len(rows):
                raise ValueError(f"X must have rows of the {len(self.names)} feature columns, not shape {rows.shape}.")
            return [rows[:, k] for k in self.positions(rows.shape[1])]
        columns = list(X.columns)
        labels = {name_key(str(label)): label for label in columns} | {label: label for label in columns}
        missing = [name for name in self.names if name not in labels and name_key(name) not in labels]
        if missing and self.source and not self.source["has_header"]:
            return [np.asarray(X[columns[k]]) for k in self.positions(len(columns))]
        if missing:
            raise ValueError(f"Columns are missing: {missing}.")
        return [np.asarray(X[labels[name if name in labels else name_key(name)]]) for name in self.names]

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __getstate__(self) -> State:
        return stamped({name: getattr(self, name) for name in _FIELDS})

    def __setstate__(self, state: State) -> None:
        state = upgraded(state, "encoder", {1: _from_format_1})
        check_fields(state, _FIELDS, "encoder")
        if state["source"] is not None:
            check_fields(state["source"], _SOURCE_FIELDS, "encoder")
        self.__dict__.update(state)
