"""LIBSVM's model files, as `svm-train` writes them and `svm-predict` reads them."""

import math
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from fastevo import svm
from fastevo._files import replacing
from fastevo.datasets.matrices import checked, parse_libsvm, with_width
from fastevo.datasets.text_files import open_text

__all__ = ["check_model", "load_model", "save_model"]

_ESTIMATORS = {"c_svc": "SVC", "nu_svc": "NuSVC", "epsilon_svr": "SVR", "nu_svr": "NuSVR", "one_class": "OneClassSVM"}
_KERNELS = {"linear": "linear", "poly": "polynomial", "rbf": "rbf", "sigmoid": "sigmoid"}
_KERNEL_PARAMETERS = {"poly": ("degree", "gamma", "coef0"), "rbf": ("gamma",), "sigmoid": ("gamma", "coef0")}
_CANNOT = "LIBSVM's format cannot hold"


def _svm_type(model: Any) -> str:
    for svm_type, name in _ESTIMATORS.items():
        if isinstance(model, getattr(svm, name)):
            return svm_type
    hint = " Use the linear kernel of SVC or SVR." if type(model).__name__.startswith("Linear") else ""
    raise ValueError(f"{_CANNOT} a {type(model).__name__}, only fastevo's {', '.join(_ESTIMATORS.values())}.{hint}")


def check_model(model: Any, y: Any = None) -> None:
    """Raise a `ValueError` with the reason, if the format could not hold `model` once it is fitted to `y`."""
    _svm_type(model)
    if callable(model.kernel) or model.kernel not in _KERNELS:
        raise ValueError(f"{_CANNOT} the kernel {model.kernel!r}, only {', '.join(_KERNELS)}.")
    if y is None or not is_classifier(model):
        return
    classes = np.unique(y).tolist()
    for label in classes:
        if not (isinstance(label, int | float) and label % 1 == 0 and -(2**31) <= label < 2**31):
            raise ValueError(f"{_CANNOT} the label {label!r}, only whole numbers of 32 bits.")
    if model.break_ties and len(classes) > 2:
        raise ValueError(f"{_CANNOT} break_ties=True: there the first class wins a tied vote.")


def _words(values: Any) -> str:
    return " ".join(map(repr, np.ravel(values).tolist()))


def _lines(model: Any, first_index: int) -> Iterator[str]:
    # With two classes, scikit-learn's signs favour the second and LIBSVM's the first.
    sign = -1 if len(model.n_support_) == 2 and is_classifier(model) else 1
    coefficients = sign * (model.dual_coef_.toarray() if sp.issparse(model.dual_coef_) else model.dual_coef_)
    parameters = {"degree": int(model.degree), "gamma": float(model._gamma), "coef0": float(model.coef0)}
    yield f"svm_type {_svm_type(model)}"
    yield f"kernel_type {_KERNELS[model.kernel]}"
    yield from (f"{name} {parameters[name]!r}" for name in _KERNEL_PARAMETERS.get(model.kernel, ()))
    yield f"nr_class {len(coefficients) + 1}"
    yield f"total_sv {coefficients.shape[1]}"
    yield f"rho {_words(-sign * model.intercept_)}"
    if is_classifier(model):
        yield f"label {_words(model.classes_.astype(np.int64))}"
        if len(model.probA_):
            yield f"probA {_words(model.probA_)}"
            yield f"probB {_words(model.probB_)}"
        yield f"nr_sv {_words(model.n_support_)}"
    yield "SV"
    vectors = sp.csr_matrix(model.support_vectors_, dtype=np.float64)
    for row, (start, end) in enumerate(pairwise(vectors.indptr.tolist())):
        entries = dict(zip(vectors.indices[start:end].tolist(), vectors.data[start:end].tolist(), strict=True))
        if row == 0:  # The format does not state the first and last index, so one row has both.
            entries = {0: 0.0, vectors.shape[1] - 1: 0.0} | entries
        cells = (f"{column + first_index}:{value!r}" for column, value in sorted(entries.items()))
        yield " ".join([_words(coefficients[:, row]), *cells])


def save_model(model: Any, path: str | Path, first_index: int = 1) -> None:
    """Write a fitted estimator as a model file, which takes the place of any earlier one in one step.

    Parameters
    ----------
    model : SVC, NuSVC, SVR, NuSVR or OneClassSVM
        With the linear, polynomial, RBF or sigmoid kernel, and whole numbers for any classes.
    path : path
    first_index : {1, 0}, default=1
        The index that the data files give to the first feature.

    Examples
    --------
    >>> from fastevo.svm import SVC
    >>> path = getfixture("tmp_path") / "model"
    >>> save_model(SVC().fit([[0, 0], [1, 1]], [3, 7]), path)
    >>> load_model(path).predict([[0.9, 0.8]]).tolist()
    [7]
    """
    _check_first_index(first_index)
    check_model(model, getattr(model, "classes_", None))
    check_is_fitted(model)
    with replacing(Path(path)) as file:
        file.writelines(f"{line}\n".encode() for line in _lines(model, first_index))


def _check_first_index(first_index: int) -> None:
    if first_index not in (0, 1):
        raise ValueError(f"first_index must be 0 or 1, not {first_index!r}.")


class _Header(dict[str, list[str]]):
    def __missing__(self, key: str) -> list[str]:
        raise ValueError(f"it has no line {key!r}.")

    def numbers(self, key: str, count: int = 1, kind: type = float) -> np.ndarray:
        values = np.array([kind(word) for word in self[key]])
        if len(values) != count or not np.isfinite(values).all():
            raise ValueError(f"its line {key!r} must have {count} finite number{'' if count == 1 else 's'}.")
        return values

    def choice(self, key: str, choices: dict[str, str]) -> str:
        if (word := " ".join(self[key])) not in choices:
            raise ValueError(f"its {key} is {word!r}, and fastevo reads {', '.join(choices)}.")
        return choices[word]


def _read(path: Path) -> tuple[_Header, np.ndarray, Any]:
    """The header, the coefficients, and the support vectors with index `k` in column `k`."""
    header = _Header()
    with open_text(path) as file:
        lines = filter(None, map(str.split, file))
        for key, *words in lines:
            if key == "SV" or (not header and key != "svm_type"):
                break
            header[key] = words
        header.choice("svm_type", _ESTIMATORS)
        n_coefficients = max(int(header.numbers("nr_class", kind=int)[0]) - 1, 0)
        rows = [(words[:n_coefficients], " ".join(["0", *words[n_coefficients:]])) for words in lines]
    if len(rows) != (stated := header.numbers("total_sv", kind=int)[0]):
        raise ValueError(f"it has {len(rows):,} of its {stated:,} support vectors.")
    if not n_coefficients:
        raise ValueError("it was trained on a single class.")
    coefficients = np.array([words for words, _ in rows], dtype=float).reshape(len(rows), n_coefficients).T
    if not rows:
        return header, coefficients, sp.csr_matrix((0, 2))
    return header, coefficients, checked(*parse_libsvm(tuple(line for _, line in rows), len(header) + 1))[0]


def _fitted(header: _Header, coefficients: np.ndarray, vectors: Any) -> Any:
    kernel = header.choice("kernel_type", {theirs: ours for ours, theirs in _KERNELS.items()})
    parameters = {
        name: header.numbers(name, kind=int if name == "degree" else float).item()
        for name in _KERNEL_PARAMETERS.get(kernel, ())
    }
    model = getattr(svm, header.choice("svm_type", _ESTIMATORS))(kernel=kernel, **parameters)
    n_classes, n_support = len(coefficients) + 1, vectors.shape[0]
    n_pairs = math.comb(n_classes, 2)
    intercepts, counts = -header.numbers("rho", n_pairs), np.array([n_support])
    classes = slopes = offsets = None
    if is_classifier(model):
        classes, counts = header.numbers("label", n_classes, int), header.numbers("nr_sv", n_classes, int)
        model.set_params(probability="probA" in header)
        slopes, offsets = (
            header.numbers(key, n_pairs) if model.probability else np.empty(0) for key in ("probA", "probB")
        )
        if n_classes == 2 and classes[0] > classes[1]:  # Swapping the classes gives scikit-learn's signs.
            order = np.roll(np.arange(n_support), -counts[0])
            classes, counts, offsets = classes[::-1], counts[::-1], -offsets
            coefficients, vectors = coefficients[:, order], vectors[order]
        elif n_classes == 2:
            coefficients, intercepts = -coefficients, -intercepts
    # Stored state is the one way to a fitted estimator that needs no fit, and it checks that the arrays agree.
    stored = {
        "kernel": {"name": kernel, "gamma": 1.0, "coef0": 0.0, "degree": model.degree} | parameters,
        "tol": model.tol,
        "training_shape": vectors.shape,
        "training_rows": None,
        "support": np.arange(n_support),
        "support_counts": counts,
        "support_vectors": vectors,
        "dual_coefficients": np.ascontiguousarray(coefficients),
        "intercepts": intercepts,
        "bounded_support": 0,
        "statuses": np.zeros(n_pairs, int),
        "steps": np.zeros(n_pairs, int),
        "gaps": np.full(n_pairs, np.nan),
        "classes": classes,
        "class_weights": None if classes is None else np.ones(n_classes),
        "sigmoid_slopes": slopes,
        "sigmoid_offsets": offsets,
    }
    fitted = {"feature_count": vectors.shape[1], "feature_names": None, "report": svm.FitReport().state()}
    model.__setstate__(model.__getstate__() | {"fitted": fitted | {"model": stored}})
    return model


def load_model(path: str | Path, n_features: int | None = None, first_index: int | None = None) -> Any:
    """Read a model file as a fitted estimator, which takes dense and sparse rows. No code in the file is run.

    With over two classes, `classes_` keeps the file's order, since that settles a tied vote. The file holds neither C,
    nu nor epsilon, so those have their defaults.

    Parameters
    ----------
    path : path
    n_features : int, optional
        The width of the rows to predict. By default it is that of the widest support vector, which is also the least.
    first_index : {0, 1}, optional
        The index of the first feature. By default it is 1, unless the file has an index 0.
    """
    try:
        header, coefficients, vectors = _read(Path(path))
        lowest = int(vectors.indices.min(initial=1))
        first_index = lowest if first_index is None else first_index
        _check_first_index(first_index)
        if lowest < first_index:
            raise ValueError("it has an index 0, and first_index is 1.")
        width = max(vectors.shape[1] - first_index, 1)
        if n_features is not None and n_features < width:
            raise ValueError(f"it has {width} features, and n_features is only {n_features}.")
        return _fitted(header, coefficients, with_width(vectors[:, first_index:], n_features or width))
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{path} cannot be read as a LIBSVM model: {error}") from error
