"""`Dispatcher`: turns candidates into paths, has joblib run them, and keeps their results."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed
from joblib.parallel import get_active_backend

from fastevo._native.threads import usable_threads
from fastevo.svm.dual import programs
from fastevo.svm.kernel.functions import KernelSpec
from fastevo.svm.tuning.continuation import Deadline
from fastevo.svm.tuning.path import SCORES, STATUS, Path, Threads, run_path
from fastevo.svm.tuning.study import Fold, Study

Candidate = dict[str, Any]


class Trial(NamedTuple):
    """A candidate that every fold has scored."""

    candidate: Candidate
    results: np.ndarray  # a path's row for each fold
    rows: int  # the most that a fold trained on


def _plan(study: Study, candidates: Sequence[Candidate], folds: Sequence[Fold]) -> list[tuple[Path, list[int], int]]:
    """Each path, with its candidates and its fold by number."""
    groups = defaultdict(list)
    Cs = [float(candidate.get("C", study.model.C)) for candidate in candidates]
    for index in np.argsort(Cs, kind="stable").tolist():
        gamma = candidates[index].get("gamma", "scale")
        epsilon = candidates[index].get("epsilon", getattr(study.model, "epsilon", 0.0))
        groups[gamma, epsilon].append(index)
    kernels = {gamma: [study.kernel(gamma, fold) for fold in folds] for gamma in {gamma for gamma, _ in groups}}
    uses: dict[KernelSpec, float] = defaultdict(float)
    for (gamma, _), members in groups.items():
        for spec, fold in zip(kernels[gamma], folds, strict=True):
            uses[spec] += len(members) * (len(fold.train) / len(study.y)) ** 2
    plan = [
        (Path(folds[split], spec, float(epsilon), [Cs[index] for index in members], uses[spec]), members, split)
        for (gamma, epsilon), members in groups.items()
        for split, spec in enumerate(kernels[gamma])
    ]
    # Paths with one kernel follow each other, to share it. Narrow kernels are slow, and best not left for last.
    return sorted(plan, key=lambda task: -task[0].spec.gamma)


class Dispatcher:
    """`bar` is a progress bar, which counts fits."""

    def __init__(self, study: Study, n_jobs: int | None, limit: Deadline, bar: Any) -> None:
        self.study, self.limit, self.bar = study, limit, bar
        self.trials: list[Trial] = []
        n_jobs = n_jobs or get_active_backend()[1]
        if getattr(get_active_backend(prefer="threads")[0], "supports_sharedmem", False):
            self._workers = self._threads = usable_threads(n_jobs)
        else:
            self._workers, self._threads = n_jobs or -1, 1

    def run(self, candidates: Sequence[Candidate], folds: Sequence[Fold]) -> np.ndarray:
        """Mean scores of shape (candidates, metrics). They are NaN where a fit failed or time ran out."""
        plan = _plan(self.study, candidates, folds)
        rows = max(len(fold.train) for fold in folds)
        results = np.empty((len(candidates), len(folds), SCORES + len(self.study.metrics)))
        threads = Threads(math.ceil(self._threads / len(plan)), self._threads)
        tasks = (delayed(run_path)(self.study, path, self.limit, threads) for path, _, _ in plan)
        parallel = Parallel(self._workers, prefer="threads", return_as="generator", pre_dispatch="all")
        try:
            for found, (_, members, split) in zip(parallel(tasks), plan, strict=True):
                results[members, split] = found
                self.bar.update(len(members))
        except BaseException:
            self.limit.cancel()
            raise
        self.trials += [
            Trial(candidate, own, rows)
            for candidate, own in zip(candidates, results, strict=True)
            if (own[:, STATUS] != programs.TIME_LIMIT).all()
        ]
        return results[:, :, SCORES:].mean(axis=1)
