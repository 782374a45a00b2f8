"""A model that `fastevo predict` has opened, and a file's rows in the form that it takes."""

import pickle
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from fastevo import libsvm
from fastevo.cli.output import FIRST_INDEX
from fastevo.datasets import Columns, TableEncoder
from fastevo.datasets.formats import check_file, is_table, refuse_column_options
from fastevo.datasets.matrices import is_numpy, with_width
from fastevo.datasets.parts import PART_CELLS, Part, array_parts, libsvm_parts, table_parts
from fastevo.datasets.targets import Target


def _unpickled(path: Path) -> Any | None:
    """The model in a pickle, or None if the file is none."""
    with path.open("rb") as file:
        if not file.peek(1).startswith(pickle.PROTO):
            return None
        try:
            model = pickle.load(file)
        except (pickle.UnpicklingError, EOFError, AttributeError, LookupError) as error:
            raise ValueError(f"{path} cannot be read as a pickled model: {error}") from error
    if not hasattr(model, "predict"):
        raise ValueError(f"{path} holds a {type(model).__name__}, which does not predict.")
    check_is_fitted(model)
    return model


def _steps(model: Any) -> list[Any]:
    return [inner for _, step in model.steps for inner in _steps(step)] if isinstance(model, Pipeline) else [model]


class SavedModel:
    """`estimator` takes features, and `final` is its last step. `notes` grow as a file is read."""

    def __init__(self, path: Path) -> None:
        check_file(path)
        self._path, self.notes = path, list[str]()
        model = _unpickled(path)
        self._is_libsvm = model is None
        self.estimator = libsvm.load_model(path) if model is None else model
        self._first_index = getattr(model, FIRST_INDEX, None)
        self._encoder = None
        if isinstance(model, Pipeline) and isinstance(model[0], TableEncoder):
            self._encoder, self.estimator = model[0], model[1:]
        self.final = _steps(self.estimator)[-1]
        self._classes = getattr(self.final, "classes_", None)
        self.classes = [] if self._classes is None else self._classes.tolist()

    @staticmethod
    def label(value: Any) -> str:
        """A class as a file would write it: 3 for 3.0."""
        return str(int(value) if isinstance(value, float) else value)

    def decision_names(self) -> list[str]:
        labels = list(map(self.label, self.classes))
        if len(labels) <= 2:
            return ["decision"]
        if getattr(self.final, "decision_function_shape", "ovr") == "ovo":
            labels = [f"{first}_{second}" for first, second in combinations(labels, 2)]
        return [f"decision_{label}" for label in labels]

    def parts(self, path: Path, options: Columns, copy: Sequence[str]) -> Iterator[Part]:
        """The rows of a file, in order."""
        check_file(path)
        has_columns = self._encoder is not None or hasattr(self.estimator, "feature_names_in_") or copy
        if is_table(path, options) or (has_columns and not is_numpy(path)):
            parts = table_parts(path, options, self._table_encoder(), self._classes, copy, self.notes)
        elif copy:
            raise ValueError(f"{path} has no columns to copy: --copy is for tables.")
        elif is_numpy(path):
            refuse_column_options(path, options)
            parts = (self._from_array(part, path) for part in array_parts(path, options.target))
        else:
            # In LIBSVM's own files an index means the same in the model and in the data.
            self._first_index = 0 if self._is_libsvm else self._first_index
            if self._is_libsvm:
                self.estimator = libsvm.load_model(self._path, first_index=0)
            parts = map(self._from_libsvm_text, libsvm_parts(path, self._first_index, self.notes))
        for part in parts:
            yield from self._in_its_storage(part)

    def _table_encoder(self) -> TableEncoder:
        """A model that was fitted to no table takes columns of numbers: by name if it knows any, else in order."""
        if self._encoder is not None:
            return self._encoder
        if hasattr(self.estimator, "feature_names_in_"):
            return TableEncoder(self.estimator.feature_names_in_.tolist(), {})
        return TableEncoder.for_unnamed(self.estimator.n_features_in_)

    def _from_array(self, part: Part, path: Path) -> Part:
        if self._encoder is not None and not sp.issparse(part.X):
            return part._replace(X=self._encoder.transform(part.X))
        if part.X.shape[1] != self.estimator.n_features_in_:
            raise ValueError(f"{path} has {part.X.shape[1]} features, and the model {self.estimator.n_features_in_}.")
        return part

    def _from_libsvm_text(self, part: Part) -> Part:
        if part.X.shape[1] > (width := self.estimator.n_features_in_):
            if self._is_libsvm:  # LIBSVM counts every feature of a row toward its distances.
                width = 2 * part.X.shape[1]
                self.estimator = libsvm.load_model(self._path, width, first_index=0)
            else:
                self.notes.append(f"Features beyond the model's {width} are left out.")
        return part._replace(X=with_width(part.X, width))

    def _in_its_storage(self, part: Part) -> Iterator[Part]:
        """Sparse rows become dense, a few at a time, for a model that was fitted to dense ones."""
        centres = any(getattr(step, "with_mean", False) for step in _steps(self.estimator))
        is_dense = centres or isinstance(getattr(self.final, "support_vectors_", None), np.ndarray)
        if self._encoder is not None or not (is_dense and sp.issparse(part.X)):
            yield part
            return
        step = max(PART_CELLS // part.X.shape[1], 1)
        for start in range(0, part.X.shape[0], step):
            rows, target = slice(start, start + step), part.target
            yield Part(part.X[rows].toarray(), target and Target(target.values[rows], target.present[rows]))
