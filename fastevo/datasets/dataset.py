"""`Dataset`, and stratified choices of its rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Columns(NamedTuple):
    """How to read a table.

    Attributes
    ----------
    target : str, optional
        The column to predict.
    ignore, categorical : sequence of str
        Columns to leave out, and columns to read as categories although they hold numbers.
    decimal : {".", ","}, optional
        The decimal mark. It is needed only where the values fit both.
    unlabelled : bool
        Whether the table may do without a target.
    """

    target: str | None = None
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    decimal: str | None = None
    unlabelled: bool = False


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
    """

    X: Any
    y: Any
    X_test: Any = None
    y_test: Any = None
    features: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    encoder: Any = None

    def take(self, rows: np.ndarray) -> Dataset:
        """The same data with only these rows to fit."""
        return self._replace(X=self.X[rows], y=None if self.y is None else self.y[rows])


def stratified_order(n_rows: int, labels: np.ndarray | None, seed: int) -> np.ndarray:
    """A shuffle that starts with one row of each class, and whose every prefix keeps the classes' shares."""
    order = np.random.default_rng(seed).permutation(n_rows)
    if labels is None:
        return order
    _, classes, counts = np.unique(labels[order], return_inverse=True, return_counts=True)
    rank = np.empty(n_rows)
    rank[np.argsort(classes, kind="stable")] = np.arange(n_rows) - np.repeat(counts.cumsum() - counts, counts)
    return order[np.argsort(rank / counts[classes], kind="stable")]


def hold_out(data: Dataset, share: float, stratify: bool = True, seed: int = 0) -> Dataset:
    """Move a random share of the rows from `X` to `X_test`.

    Examples
    --------
    >>> hold_out(Dataset(np.eye(8), np.array([0, 1] * 4)), 0.25).y_test.sum().item()
    1
    """
    n_rows = data.X.shape[0]
    if not 0 < (held := round(share * n_rows)) < n_rows:
        raise ValueError(f"A holdout of {share:g} of {n_rows} rows leaves none to score or none to fit.")
    order = stratified_order(n_rows, data.y if stratify else None, seed)
    test = data.take(np.sort(order[-held:]))
    return data.take(np.sort(order[:-held]))._replace(X_test=test.X, y_test=test.y)
