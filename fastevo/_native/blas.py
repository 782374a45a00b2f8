"""Linear algebra for compiled code: SciPy's BLAS and LAPACK, called in place on row-major views.

Numba's own `np.dot` and `np.linalg` allocate, copy slices and take seconds to compile.
"""

from typing import Any

import numpy as np
import scipy
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

from fastevo._native.jit import c_call, helper

PLAIN, TRANSPOSED = np.uint8(ord("N")), np.uint8(ord("T"))
UPPER = np.uint8(ord("L"))  # Fortran's lower triangle is the upper one of a row-major array

if scipy.show_config("dicts")["Build Dependencies"]["blas"]["cython blas ilp64"]:
    raise ImportError("This SciPy was built with 64-bit BLAS integers. fastevo needs the usual build, with 32 bits.")


def routine(library: str, name: str) -> Any:
    """Compiled `routine(arguments)`, which passes each by reference and returns the last: LAPACK's status."""
    symbol = f"fastevo_{name}"
    binding.add_symbol(symbol, get_cython_function_address(f"scipy.linalg.cython_{library}", name))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointers = []
        for kind, value in zip(signature.args[0], cgutils.unpack_tuple(builder, values[0]), strict=True):
            if isinstance(kind, types.Array):
                pointers.append(context.make_array(kind)(context, builder, value).data)
            else:
                is_count = isinstance(kind, types.Integer) and kind.signed
                value = context.cast(builder, value, kind, types.int32) if is_count else value
                pointers.append(cgutils.alloca_once_value(builder, value))
        c_call(builder, ir.VoidType(), symbol, *pointers)
        return builder.load(pointers[-1])

    return intrinsic(lambda context, arguments: (types.int32(arguments), generate))


_gemm, _trsv = routine("blas", "dgemm"), routine("blas", "dtrsv")
_potrf, _syev = routine("lapack", "dpotrf"), routine("lapack", "dsyev")


@helper
def multiply(a: np.ndarray, a_form: Any, b: np.ndarray, b_form: Any, out: np.ndarray, keep: float) -> None:
    """`out = keep * out + a @ b`, where each factor is `PLAIN` or `TRANSPOSED` and has contiguous rows."""
    rows, columns = out.shape
    inner = a.shape[1] if a_form == PLAIN else a.shape[0]
    lda, ldb, ldc = a.strides[0] >> 3, b.strides[0] >> 3, out.strides[0] >> 3
    _gemm((b_form, a_form, columns, rows, inner, 1.0, b, ldb, a, lda, keep, out, ldc))


@helper
def cholesky(matrix: np.ndarray) -> bool:
    """Overwrite the upper triangle with U, where `matrix = U.T @ U`. False unless positive definite."""
    n = matrix.shape[0]
    return _potrf((UPPER, n, matrix, n, 0)) == 0


@helper
def solve_triangular(vector: np.ndarray, factor: np.ndarray, form: Any) -> None:
    """`vector = vector @ inv(factor)`, for an upper triangular factor that is `PLAIN` or `TRANSPOSED`."""
    n = factor.shape[0]
    _trsv((UPPER, form, PLAIN, n, factor, n, vector, 1))


@helper
def eigenvalues(matrix: np.ndarray, out: np.ndarray, work: np.ndarray) -> None:
    """The ascending eigenvalues of the upper triangle, which is destroyed. `work` holds 3n or more."""
    n = matrix.shape[0]
    _syev((PLAIN, UPPER, n, matrix, n, out, work, work.size, 0))


@helper
def dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(a.size):
        total += a[i] * b[i]
    return total


@helper
def add_scaled(out: np.ndarray, factor: float, vector: np.ndarray) -> None:
    for i in range(out.size):
        out[i] += factor * vector[i]


@helper
def set_scaled(out: np.ndarray, factor: float, vector: np.ndarray) -> None:
    """`out = factor * vector`. It also stands in for `out[:] = vector`, which takes seconds to compile."""
    for i in range(out.size):
        out[i] = factor * vector[i]
