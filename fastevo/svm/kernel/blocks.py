"""Kernel values for callers who want them stored."""

import numpy as np

from fastevo._native.simd import aligned_empty
from fastevo._native.threads import for_each, single_threaded_blas, usable_threads
from fastevo.svm.kernel.matrix import KernelMatrix
from fastevo.svm.kernel.tiles import LANES, Kernel, Sums, evaluate_now, row_stride

_NO_SUMS = Sums(np.empty(0), np.array([2**62]), np.empty((1, 0), np.int64), np.empty(0))
_COLUMNS_A_CALL = 2048
_DOTS_TILE = 384
_SECONDS_FOR_A_THREAD = 1e-3


def kernel_block(
    matrix: KernelMatrix,
    kernel: Kernel,
    sources: np.ndarray,
    targets: np.ndarray,
    n_jobs: int | None,
    wide: bool = True,
) -> np.ndarray:
    """K(sources, targets), in the first columns of an array whose rows are padded as the solver's are."""
    panels, stride = -(-len(targets) // LANES), row_stride(len(targets))
    out = (
        aligned_empty(len(sources) * stride // (1 if wide else 2))
        .view(np.float64 if wide else np.float32)
        .reshape(-1, stride)
    )
    wanted = min(int((2 * len(sources) + 48) * len(targets) * matrix.seconds_a_value / _SECONDS_FOR_A_THREAD), panels)
    threads = min(usable_threads(n_jobs), wanted) if wanted > 1 else 1
    share = min(-(-panels // threads) * LANES, _COLUMNS_A_CALL)

    def fill(start: int) -> None:
        scratch, block = matrix.scratch(kernel)[wide], out.reshape(-1)[start:]
        evaluate_now(kernel, scratch, sources, targets[start : start + share], _NO_SUMS, block, out.shape[1])

    for_each(fill, range(0, len(targets), share), threads)
    return out


def kernel_values(matrix: KernelMatrix, n_jobs: int | None = None) -> np.ndarray:
    """The whole matrix in float64, of shape (rows, rows)."""
    rows = np.arange(len(matrix.norms))
    return kernel_block(matrix, matrix.kernel, rows, rows, n_jobs)[:, : len(rows)]


def dot_products(matrix: KernelMatrix, threads: int) -> np.ndarray:
    """All dot products of a dense matrix's centred and scaled rows, by BLAS, in tiles that no thread count changes."""
    n_rows = len(matrix.norms)
    X = matrix.kernel.sources.values.reshape(n_rows, -1)
    out, size = np.empty((n_rows, n_rows)), min(_DOTS_TILE, -(-n_rows // 4))
    parts = [slice(start, start + size) for start in range(0, n_rows, size)]

    def multiply(tile: tuple[slice, slice]) -> None:
        upper, lower = tile
        # Centring afterwards saves a copy of the data.
        out[upper, lower] = dots = (X[upper] @ X[lower].T - shifts[upper, None] - shifts[lower]) * matrix.scale**2
        out[lower, upper] = dots.T

    with single_threaded_blas:
        shifts = X @ matrix.center - matrix.center @ matrix.center / 2
        for_each(multiply, [(upper, lower) for k, upper in enumerate(parts) for lower in parts[k:]], threads)
    return out
