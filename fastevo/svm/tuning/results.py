"""`cv_results_`, and warnings about the fits behind it."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning

from fastevo.svm.dual import programs
from fastevo.svm.kernel.matrix import OVERFLOW_MESSAGE
from fastevo.svm.tuning.dispatcher import Trial
from fastevo.svm.tuning.path import FIT_TIME, SCORE_TIME, SCORES, STATUS


def _ranks(means: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """From 1, shared in a tie. Scores on more rows rank before those on fewer, and NaN ranks last."""
    keys = np.where(np.isnan(means), np.inf, [-rows, -means]).T
    _, places, counts = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts + 1)[places.reshape(-1)].astype(np.int32)


def _column(values: list[Any]) -> np.ma.MaskedArray:
    return np.ma.MaskedArray(values, mask=False, dtype=object if str in map(type, values) else None)


def tabulate(trials: Sequence[Trial], metrics: Sequence[str], with_rows: bool) -> dict[str, Any]:
    """The table that `GridSearchCV` would make, and `n_resources` as in `HalvingGridSearchCV` if `with_rows`."""
    candidates = [trial.candidate for trial in trials]
    results = np.array([trial.results for trial in trials])
    rows = np.array([trial.rows for trial in trials])
    table: dict[str, Any] = {"n_resources": rows} if with_rows else {}

    def summarise(name: str, values: np.ndarray) -> None:
        table[f"mean_{name}"], table[f"std_{name}"] = values.mean(axis=1), values.std(axis=1)

    summarise("fit_time", results[:, :, FIT_TIME])
    summarise("score_time", results[:, :, SCORE_TIME])
    table |= {f"param_{name}": _column([each[name] for each in candidates]) for name in candidates[0]}
    table["params"] = candidates
    for index, name in enumerate(metrics, SCORES):
        scores = results[:, :, index].copy()
        table |= {f"split{split}_test_{name}": column for split, column in enumerate(scores.T)}
        summarise(f"test_{name}", scores)
        table[f"rank_test_{name}"] = _ranks(table[f"mean_test_{name}"], rows)
    return table


def check_fits(trials: Sequence[Trial], metric: int) -> None:
    """Warn once of each kind of shortfall. If no candidate has a score, there is no best: raise."""
    results = np.array([trial.results for trial in trials])
    statuses = results[:, :, STATUS]
    unscored = np.isnan(results[:, :, SCORES + metric])
    failed = statuses == programs.OVERFLOW
    if unscored.any(axis=1).all():
        reason = "Give each fold enough test rows, of every class and with weight, for this scoring."
        raise ValueError(f"No candidate has a score on every fold. {OVERFLOW_MESSAGE if failed.any() else reason}")
    shortfalls = (
        (failed, FitFailedWarning, f"failed, and score NaN. {OVERFLOW_MESSAGE}"),
        (unscored & ~failed, UserWarning, "have a score of NaN."),
        (
            (statuses != programs.CONVERGED) & ~failed,
            ConvergenceWarning,
            "ended before they reached tol. Scale the data, lower C or raise max_iter.",
        ),
    )
    for fits, category, text in shortfalls:
        if fits.any():
            first = trials[fits.any(axis=1).argmax()].candidate
            warnings.warn(f"{fits.sum()} of {fits.size} fits, first with {first}, {text}", category, 4)
