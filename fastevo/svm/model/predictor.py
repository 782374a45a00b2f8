"""`Predictor`: a model's decision values, in chunks of rows on several threads."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from fastevo._native.threads import for_each, usable_threads
from fastevo.svm import costs
from fastevo.svm.dual.formulations import Solution
from fastevo.svm.kernel.functions import FUNCTIONS, KernelSpec
from fastevo.svm.kernel.matrix import KernelMatrix, check_finite
from fastevo.svm.kernel.tiles import LANES
from fastevo.svm.model.expansion import MOST_PANEL_PAIRS, Expansion, KernelExpansion, LinearExpansion
from fastevo.svm.model.votes import winners

type Finish = Callable[[np.ndarray], np.ndarray]  # (pairs, rows) decision values -> something for each row

LARGEST_ERROR = 1e-3  # in a decision value, whatever the tolerance
_SECONDS_PER_CHUNK = 0.1  # Ctrl-C is seen between chunks.
_INPUTS_HELD = 2**22  # values, by all threads together
_OUTPUTS_HELD = 2**22  # likewise
_OUTPUTS_PER_CHUNK = 2**19  # which stay in the processor's cache


class Predictor:
    """Evaluates a solution. `vectors` are its support vectors; a precomputed kernel needs none."""

    def __init__(
        self, spec: KernelSpec, vectors: Any, solution: Solution, tol: float, shift_invariant: bool = True
    ) -> None:
        self.spec = spec
        self.vectors = vectors
        self.solution = solution
        self.tol = min(tol, LARGEST_ERROR)
        self._shift_invariant = shift_invariant

    @classmethod
    def of(cls, matrix: KernelMatrix, X: Any, solution: Solution, tol: float) -> Predictor:
        """The predictor of a solution that was found on `matrix`, which holds `X`."""
        vectors = X[solution.support] if matrix.is_computed else np.empty((0, 0))
        if matrix.function.has_weight_vector and matrix.is_centered:
            shifts = Expansion(solution).weigh(matrix.center_dots(vectors)[None])
            solution = solution._replace(intercepts=solution.intercepts - shifts[:, 0])
        return cls(matrix.spec, vectors, solution, tol, matrix.shift_invariant)

    @cached_property
    def _expansion(self) -> Any:
        if FUNCTIONS[self.spec.name].has_weight_vector:
            return LinearExpansion(self.vectors, self.solution, self._shift_invariant)
        if self.spec.name == "precomputed":
            return LinearExpansion(None, self.solution, self._shift_invariant)
        if not len(self.solution.support):
            return Expansion(self.solution)
        return KernelExpansion(self.spec, self.vectors, self.solution, self.tol)

    @property
    def checks_finiteness(self) -> bool:
        """Whether `apply` reads every value of dense rows, and refuses those that are not finite."""
        return not isinstance(self._expansion, LinearExpansion)

    @property
    def directions(self) -> Any:
        """(pairs, features): the weight vectors under a linear kernel, sparse if the support vectors are."""
        return self._expansion.directions

    def _plan(self, X: Any, n_jobs: int | None) -> tuple[int, int]:
        """The number of threads, and of rows in a chunk."""
        n_rows, n_pairs = X.shape[0], len(self.solution.intercepts)
        step = LANES if n_pairs <= MOST_PANEL_PAIRS else 1
        if n_rows <= step:
            return 1, n_rows
        seconds, inputs = self._expansion.cost_of_a_row(X)
        threads = costs.threads_for(n_rows * seconds, min(n_rows // step, _OUTPUTS_HELD // (step * n_pairs)))
        if threads > 1:
            threads = min(threads, usable_threads(n_jobs))
        most = min(
            _SECONDS_PER_CHUNK / (seconds or 1e-12), _INPUTS_HELD / inputs / threads, _OUTPUTS_PER_CHUNK / n_pairs
        )
        chunks = math.ceil(n_rows / (max(most // step, 1) * step) / threads) * threads
        return threads, math.ceil(n_rows / chunks / step) * step

    def apply(self, X: Any, finish: Finish, n_jobs: int | None = None, exact: bool = False) -> np.ndarray:
        """`finish` of the decision values of the checked rows `X`, never all held at once. `exact` forces float64."""
        expansion, only_winners = self._expansion, finish is winners
        threads, size = self._plan(X, n_jobs)
        precisions = [] if exact else expansion.precisions(X, only_winners)

        def finish_chunk(chunk: Any) -> np.ndarray:
            with np.errstate(over="ignore", invalid="ignore"):
                values = expansion.values(chunk, precisions, only_winners)
                if not math.isfinite(values.sum()) and not np.isfinite(values).all():
                    check_finite(chunk)
                    raise ValueError("The decision values are not finite. Kernel values overflow: scale the data.")
            return finish(values)

        if size >= X.shape[0]:
            return finish_chunk(X)
        starts = range(0, X.shape[0], size)
        return np.concatenate(for_each(lambda start: finish_chunk(X[start : start + size]), starts, threads))
