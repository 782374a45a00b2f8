"""A file to predict, read part by part so that its length does not matter."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastevo.datasets import matrices
from fastevo.datasets.dataset import Columns
from fastevo.datasets.encoder import TableEncoder
from fastevo.datasets.further_tables import FurtherTable, known_names
from fastevo.datasets.layout import numbered_names
from fastevo.datasets.sheet import open_sheet
from fastevo.datasets.targets import Target

PART_CELLS = 2**19


class Part(NamedTuple):
    """Some rows' features, their target if the file has one, and the cells of the columns to copy, by name."""

    X: Any
    target: Target | None
    copied: Sequence[tuple[str, list[str]]] = ()


def _matrix_part(X: Any, y: np.ndarray | None) -> Part:
    return Part(X, None if y is None else Target(y, np.ones(len(y), bool)))


def table_parts(
    path: Path,
    options: Columns,
    encoder: TableEncoder,
    labels: np.ndarray | None,
    copy: Sequence[str],
    notes: list[str],
) -> Iterator[Part]:
    """A table as the features of `encoder`. `labels` are the model's classes. At the end it adds to `notes`."""
    with open_sheet(path, known_names(encoder, options), options.header) as sheet:
        table = FurtherTable(sheet, encoder, options, labels)
        places = [sheet.find(column) for column in copy]
        names = [sheet.names[k] or numbered_names(k + 1)[k] for k in places]
        for _ in sheet.parts(max(PART_CELLS // len(sheet.names), 1)):
            yield Part(*table.read(), list(zip(names, sheet.written(places).T.tolist(), strict=True)))
        if not sheet.n_rows:
            raise ValueError(f"{path} has no rows of data.")
        notes += table.notes()


def array_parts(path: Path, labels: str | None) -> Iterator[Part]:
    """An .npz file, which is read whole, or an .npy file and its labels."""
    if path.suffix.lower() == ".npz":
        yield _matrix_part(*matrices.read_matrix(path, None))
        return
    shape = matrices.map_rows(path).shape
    if len(shape) != 2 or not all(shape):
        raise ValueError(f"{path} must hold a matrix with rows, not an array of shape {shape}.")
    y = None if labels is None else matrices.read_labels(Path(labels), shape[0])
    step = max(PART_CELLS // shape[1], 1)
    for start in range(0, shape[0], step):
        # Each part has a mapping of its own, so that the pages of earlier ones are given back.
        X = matrices.map_rows(path)[start : start + step]
        with matrices.naming(path):
            rows = matrices.checked(X, None if y is None else y[start : start + step], start)
        yield _matrix_part(*rows)


def libsvm_parts(path: Path, first_index: int | None, notes: list[str]) -> Iterator[Part]:
    """LIBSVM text, as wide as each part needs. Without a `first_index`, the first part tells whether it is 0."""
    parts = matrices.libsvm_parts(path)
    first = next(parts)
    if first_index is None:
        first_index = int(first[0].indices.min(initial=1))
        notes.append(f"The model does not say how features are counted. Index {first_index} is taken as the first.")
    for X, y in chain([first], parts):
        if X.indices.min(initial=1) < first_index:
            raise ValueError(f"{path} has an index 0, and the model counts its features from 1.")
        yield _matrix_part(X[:, first_index:], y)
