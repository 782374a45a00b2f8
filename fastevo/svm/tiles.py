"""Kernel values for callers who want them stored."""

import numpy as np

from fastevo._native.threads import thread_team, usable_threads
from fastevo.svm.kernels import LANES, Kernel, Sums, evaluate_now
from fastevo.svm.matrix import KernelMatrix

_NO_SUMS = Sums(np.empty(0), np.array([2**62]), np.empty((1, 0), np.int64), np.empty(0))
_COLUMNS_A_CALL = 2048
_SECONDS_FOR_A_THREAD = 1e-3


def kernel_block(
    matrix: KernelMatrix, kernel: Kernel, sources: np.ndarray, targets: np.ndarray, n_jobs: int | None
) -> np.ndarray:
    """K(sources, targets) in float64, as a view of an array whose rows are padded to whole panels."""
    panels = -(-len(targets) // LANES)
    out = np.empty((len(sources), panels * LANES))
    wanted = min(int((2 * len(sources) + 48) * len(targets) * matrix.seconds_a_value / _SECONDS_FOR_A_THREAD), panels)
    threads = min(usable_threads(n_jobs), wanted) if wanted > 1 else 1
    share = -(-panels // threads) * LANES

    def fill(thread: int) -> None:
        scratch, stop = matrix.scratch(kernel)[1], min((thread + 1) * share, len(targets))
        for start in range(thread * share, stop, _COLUMNS_A_CALL):
            columns = targets[start : min(start + _COLUMNS_A_CALL, stop)]
            evaluate_now(kernel, scratch, sources, columns, _NO_SUMS, out.reshape(-1)[start:], out.shape[1])

    with thread_team(threads) as run:
        run(fill)
    return out[:, : len(targets)]


def kernel_values(matrix: KernelMatrix, n_jobs: int | None = None) -> np.ndarray:
    """The whole matrix in float64, of shape (rows, rows)."""
    rows = np.arange(len(matrix.norms))
    return kernel_block(matrix, matrix.kernel, rows, rows, n_jobs)
