"""A whole kernel matrix, for callers who want it stored."""

import numpy as np

from fastevo._native.threads import thread_team, usable_threads
from fastevo.svm.kernels import LANES, Sums, evaluate_now
from fastevo.svm.matrix import KernelMatrix

_NO_SUMS = Sums(np.empty(0), np.array([2**62]), np.empty((1, 0), np.int64), np.empty(0))
_ROWS_A_CALL = 256


def kernel_values(matrix: KernelMatrix, n_jobs: int | None = None) -> np.ndarray:
    """(rows, rows) float64 values, as a view of an array whose rows are padded to whole panels."""
    rows = np.arange(len(matrix.norms))
    out = np.empty((len(rows), -(-len(rows) // LANES) * LANES))
    starts = range(0, len(rows), _ROWS_A_CALL)
    threads = min(usable_threads(n_jobs), len(starts))

    def fill(thread: int) -> None:
        scratch = matrix.scratch(matrix.kernel)[1]
        for start in starts[thread::threads]:
            block = out[start : start + _ROWS_A_CALL].reshape(-1)
            evaluate_now(
                matrix.kernel,
                scratch,
                rows[start : start + _ROWS_A_CALL],
                rows,
                _NO_SUMS,
                block,
                out.shape[1],
            )

    with thread_team(threads) as run:
        run(fill)
    return out[:, : len(rows)]
