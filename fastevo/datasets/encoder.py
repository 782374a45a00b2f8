"""`TableEncoder`: from a table's columns to features, for the reader and for a saved model alike."""

import unicodedata
import warnings
from collections import Counter
from collections.abc import Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, TransformerMixin

from fastevo._stored import stamped, upgraded
from fastevo.datasets.sheet import name_key

_DENSE_CATEGORIES = 200  # one-hot features beyond which the matrix is sparse
_READ_AS_NAN = {"na", "n/a", "#n/a", "<na>", "nan", "null", "none"}


def _parsed(cell: Any) -> Any:
    """What a data frame's reader may have made of a cell: 1.0 of "01" and of "true", and None of "NA"."""
    text = str(cell).strip().casefold()
    if text in _READ_AS_NAN:
        return None
    try:
        return float({"true": 1, "false": 0}.get(text, text))
    except ValueError:
        return text


class TableEncoder(TransformerMixin, BaseEstimator):
    """Makes a table's features: the columns of numbers, then one for each category. It needs no fitting.

    Parameters
    ----------
    names : list of str
        The feature columns, in the file's order.
    categories : dict
        For the place of each column of categories, its texts.

    Examples
    --------
    >>> TableEncoder(["zip", "mass"], {0: ["01", "02"]}).transform([[2, 7.5]]).tolist()
    [[7.5, 0.0, 1.0]]
    """

    __module__ = "fastevo.datasets"  # pickles name the public class, wherever it is defined

    def __init__(self, names: list[str], categories: dict[int, list[str]]) -> None:
        self.names, self.categories = names, categories

    def fit(self, X: Any, y: Any = None) -> Self:
        return self

    def transform(self, X: Any) -> Any:
        """Features from a data frame's columns, by name, or from an array of the feature columns in order."""
        columns = self._pick(X)
        for k in self.categories:
            columns[k] = self._as_written(columns[k], k)
        return self.encode(columns)

    def encode(self, columns: Sequence[np.ndarray]) -> Any:
        """Features from columns whose categories are spelled as they are known. An unknown one has none."""
        n_rows = len(columns[0])
        numbers = np.array([column for k, column in enumerate(columns) if k not in self.categories], dtype=float)
        blocks: list[Any] = [numbers.reshape(-1, n_rows).T]
        for k, known in self.categories.items():
            places = {category: place for place, category in enumerate(known)}
            codes = np.array([places.get(cell, -1) for cell in columns[k]])
            rows = np.flatnonzero(codes >= 0)
            blocks.append(sp.csr_matrix((np.ones(len(rows)), (rows, codes[rows])), shape=(n_rows, len(known))))
        if sum(map(len, self.categories.values())) > _DENSE_CATEGORIES:
            return sp.hstack(blocks, format="csr")
        return np.ascontiguousarray(np.hstack([blocks[0], *(block.toarray() for block in blocks[1:])]))

    def _pick(self, X: Any) -> list[np.ndarray]:
        if not hasattr(X, "columns"):
            rows = X if isinstance(X, np.ndarray) else np.array(X, dtype=object)
            if rows.ndim != 2 or rows.shape[1] != len(self.names) or not len(rows):
                raise ValueError(f"X must have rows of the {len(self.names)} feature columns, not shape {rows.shape}.")
            return list(rows.T)
        labels = {name_key(str(label)): label for label in X.columns}
        if missing := [name for name in self.names if name_key(name) not in labels]:
            raise ValueError(f"Columns are missing: {missing}.")
        return [np.asarray(X[name if name in X.columns else labels[name_key(name)]]) for name in self.names]

    def _as_written(self, column: np.ndarray, k: int) -> np.ndarray:
        """A column's cells as the training file spelled them."""
        known, cells = self.categories[k], column.tolist()
        by_value = {_parsed(category): category for category in known}
        counts, spellings = Counter(map(_parsed, known)), {}
        for text, cell in {str(cell): cell for cell in cells}.items():
            spelling = unicodedata.normalize("NFC", text).strip()
            if isinstance(cell, Real) or spelling not in known:
                if counts[_parsed(cell)] > 1:
                    raise ValueError(f"{cell!r} in {self.names[k]!r} fits several categories. Read the column as text.")
                spelling = by_value.get(_parsed(cell), spelling)
            spellings[text] = spelling
        if unknown := sorted(set(spellings.values()) - set(known)):
            warnings.warn(f"{self.names[k]!r} has unknown categories, encoded as zeros: {unknown[:12]}", stacklevel=3)
        return np.array([spellings[str(cell)] for cell in cells], dtype=object)

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __getstate__(self) -> dict[str, Any]:
        return stamped(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(upgraded(state, "encoder", {}))
