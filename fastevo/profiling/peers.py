"""The same fit by other libraries, each in a process that can be ended at a time limit."""

import signal
import time
import warnings
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from joblib.externals.loky import ProcessPoolExecutor
from sklearn.base import is_regressor

from fastevo.datasets.dataset import Dataset
from fastevo.profiling.fits import is_linear, is_sparse
from fastevo.svm import OneClassSVM

# `fastevo.svm.install` replaces the names in `sklearn.svm` itself.
PEERS = {"scikit-learn": "sklearn.svm._classes", "intelex": "sklearnex.svm"}
_PEERS_KERNELS = ("linear", "poly", "rbf", "sigmoid")
_CACHE_MB = 2000
_COMPARED_ROWS = 2000
_AGREEING_SHARE = 0.99
_VALUE_TOLERANCE = 0.02  # of the predictions' spread, beyond `tol`
_WARM_UP_ROWS = 50

_worker: dict[str, Any] = {}  # what a peer's process keeps between calls


class Comparison(NamedTuple):
    """A peer's fit. If its `outcome` is "timed out", `seconds` and `speed_up` are lower bounds.

    `agreement` is the share of rows on which it predicts as fastevo does.
    """

    peer: str
    outcome: str
    seconds: float | None = None
    speed_up: float | None = None
    agreement: float | None = None
    agrees: bool | None = None


def _receive(module: str, name: str, parameters: dict[str, Any], data: Dataset) -> None:
    warnings.simplefilter("ignore")
    model = getattr(import_module(module), name)()
    shared = {key: value for key, value in parameters.items() if key in model.get_params()}
    # A peer's first fit loads its libraries.
    type(model)().fit(np.arange(2.0 * _WARM_UP_ROWS).reshape(-1, 2), np.arange(_WARM_UP_ROWS) % 2)
    _worker.update(model=model.set_params(**shared), data=data)


def _fit() -> float:
    started = time.perf_counter()
    _worker["model"].fit(_worker["data"].X, _worker["data"].y)
    return time.perf_counter() - started


def _predict() -> np.ndarray:
    return _worker["model"].predict(_worker["data"].X_test)


def _agreement(model: Any, X: Any, theirs: np.ndarray) -> float:
    ours = model.predict(X)
    if not is_regressor(model):
        return float(np.mean(ours == theirs))
    return float(np.mean(np.abs(ours - theirs) <= _VALUE_TOLERANCE * ours.std() + 2 * model.tol))


def installed_peers(model: Any) -> list[str]:
    """The peers that have a solver of their own for this estimator."""
    names = ["scikit-learn"] if isinstance(model, OneClassSVM) or is_linear(model) else PEERS
    return [name for name in names if find_spec(PEERS[name].partition(".")[0])]


def compare(peer: str, model: Any, data: Dataset, limit: float) -> Comparison:
    """Have a peer fit what `model` was fitted to, in its best storage and with a large cache."""
    if getattr(model, "kernel", "linear") not in _PEERS_KERNELS:
        return Comparison(peer, f"has no {model.kernel} kernel")
    rows = data.X if data.X_test is None else data.X_test
    rows = rows[:: -(-rows.shape[0] // _COMPARED_ROWS)]
    densify = sp.issparse(data.X) and not is_sparse(data.X)
    problem = Dataset(data.X.toarray(), data.y, rows.toarray()) if densify else Dataset(data.X, data.y, rows)
    parameters = model.get_params() | {"verbose": False, "cache_size": max(getattr(model, "cache_size", 0), _CACHE_MB)}
    ours = model.fit_report_.total_seconds
    # Ctrl-C reaches the whole process group, and is the parent's to handle.
    process = ProcessPoolExecutor(1, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN))
    try:
        process.submit(_receive, PEERS[peer], type(model).__name__, parameters, problem).result()
        seconds = process.submit(_fit).result(limit)
        agreement = _agreement(model, rows, process.submit(_predict).result())
        return Comparison(peer, "finished", seconds, seconds / ours, agreement, agreement >= _AGREEING_SHARE)
    except TimeoutError:
        return Comparison(peer, "timed out", limit, limit / ours)
    except Exception as error:  # A peer's failure must not cost the user the report.
        return Comparison(peer, f"failed: {' '.join(str(error).split())[:200]}")
    finally:
        process.shutdown(kill_workers=True)
