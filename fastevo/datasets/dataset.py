"""`Dataset`, and stratified choices of its rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Columns(NamedTuple):
    """How to read a table. A column is given by its name, or by its position: "1" for the first, "-1" for the last.

    Attributes
    ----------
    target : str, optional
        The column to predict or, for an .npy file, the file of its labels.
    ignore, categorical : sequence of str
        Columns to leave out, and columns to read as categories although they hold numbers.
    decimal : {".", ","}, optional
        The decimal mark. It is needed only where the values fit both.
    unlabelled : bool
        Whether the table may do without a target.
    keep : sequence of str
        Columns to use although they look like ids or names, with a feature for each of their categories.
    header : bool, optional
        Whether the first row names the columns. It is needed only where that is unclear.
    test_labels : str, optional
        The file of labels for an .npy test file.
    """

    target: str | None = None
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    decimal: str | None = None
    unlabelled: bool = False
    keep: Sequence[str] = ()
    header: bool | None = None
    test_labels: str | None = None


class Dataset(NamedTuple):
    """Rows to fit and, optionally, rows to score.

    Attributes
    ----------
    X, X_test : ndarray or CSR matrix of shape (rows, features)
    y, y_test : ndarray of shape (rows,), or None without a target
    features : tuple of str
        The names of a table's features, in the order of `X`.
    notes : tuple of str
        What the reader did that a report should say.
    encoder : TableEncoder, optional
        For a table: makes `X` from a data frame's columns by name, or from an array of them in the file's order.
    first_index : int, optional
        For LIBSVM text: the index of the first feature, 0 or 1.
    filled : tuple of str
        For a table: the columns in which gaps were filled.
    """

    X: Any
    y: Any
    X_test: Any = None
    y_test: Any = None
    features: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    encoder: Any = None
    first_index: int | None = None
    filled: tuple[str, ...] = ()

    def take(self, rows: np.ndarray) -> Dataset:
        """The same data with only these rows to fit."""
        return self._replace(X=self.X[rows], y=None if self.y is None else self.y[rows])

    def split(self, fitted: np.ndarray, scored: np.ndarray) -> Dataset:
        """The same data with these rows to fit, and those to score."""
        test = self.take(scored)
        return self.take(fitted)._replace(X_test=test.X, y_test=test.y)


def stratified_order(n_rows: int, labels: np.ndarray | None, seed: int) -> np.ndarray:
    """A shuffle that starts with one row of each class, and whose every prefix keeps the classes' shares."""
    order = np.random.default_rng(seed).permutation(n_rows)
    if labels is None:
        return order
    _, classes, counts = np.unique(labels[order], return_inverse=True, return_counts=True)
    rank = np.empty(n_rows)
    rank[np.argsort(classes, kind="stable")] = np.arange(n_rows) - np.repeat(counts.cumsum() - counts, counts)
    return order[np.argsort(rank / counts[classes], kind="stable")]


class Holdout(NamedTuple):
    """A random `share` of the rows to score on. `stratify` keeps the classes' shares.

    Examples
    --------
    >>> fitted, held = Holdout(0.25).split(8, np.array([0, 1] * 4))
    >>> len(fitted), sorted((held % 2).tolist())
    (6, [0, 1])
    """

    share: float
    stratify: bool = True
    seed: int = 0

    def split(self, n_rows: int, y: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """The rows to fit, and those to score."""
        if not 0 < (held := round(self.share * n_rows)) < n_rows:
            raise ValueError(f"A holdout of {self.share:g} of {n_rows} rows leaves none to score or none to fit.")
        order = stratified_order(n_rows, y if self.stratify else None, self.seed)
        return np.sort(order[:-held]), np.sort(order[-held:])
