"""The decorators that compile every hot loop, so that all share one set of options, and calls into C."""

from collections.abc import Callable
from typing import Any, cast

import numba
from llvmlite import ir
from numba.core import cgutils, compiler

from fastevo._native.dispatch import CachedDispatcher

# NumPy's error model lets loops with a division vectorise. The flags allow reordering sums, and unlike
# `fastmath` as a whole they keep NaN and infinity meaningful.
OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"nsz", "arcp", "contract", "afn", "reassoc"},
    "no_cfunc_wrapper": True,
}


def jit[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile, on first use, a function that Python calls, and keep the result on disk."""
    return cast(Function, CachedDispatcher(function, OPTIONS, compiler.Compiler))


def helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only compiled code calls. Leaving out the Python wrapper compiles sooner."""
    return cast(Function, numba.extending.register_jitable(**OPTIONS)(function))


def c_call(builder: Any, result: Any, name: str, *arguments: Any) -> Any:
    """In an intrinsic, call the C function `name`, which returns the LLVM type `result`."""
    prototype = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), arguments)
