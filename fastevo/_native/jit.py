"""The decorators that compile every hot loop, so that all share one set of options."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from fastevo._native.cache import SourceKeyedCache

Function = TypeVar("Function", bound=Callable[..., Any])

# NumPy's error model lets loops with a division vectorise. The flags allow reordering sums, and unlike
# `fastmath` as a whole they keep NaN and infinity meaningful.
OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"nsz", "arcp", "contract", "afn", "reassoc"},
    "no_cfunc_wrapper": True,
}


def jit(function: Function) -> Function:
    """Compile, on first use, a function that Python calls, and keep the result on disk."""
    dispatcher = numba.njit(**OPTIONS)(function)
    dispatcher._cache = SourceKeyedCache(function)
    return cast(Function, dispatcher)


def helper(function: Function) -> Function:
    """Compile a function that only compiled code calls. Leaving out the Python wrapper compiles sooner."""
    return cast(Function, numba.extending.register_jitable(**OPTIONS)(function))
