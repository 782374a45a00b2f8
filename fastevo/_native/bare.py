"""Decorators for compiled code that allocates nothing, built to compile quickly.

Numba optimises every function and turns it into machine code, then does both again inside each caller, so a deep
call tree pays for its leaves many times. A `bare_helper` stays unoptimised until the `bare_jit` entry point above it
links it in. Neither counts references, which also keeps threads from fighting over the counters of shared arrays.
"""

import functools
from typing import Any, cast

import numba
from numba.core import compiler, types
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.extending import lower_builtin, type_callable

from fastevo._native.cache import SourceKeyedCache
from fastevo._native.jit import OPTIONS, Function

_OPTIONS = {**OPTIONS, "_nrt": False, "no_rewrites": True}


class _UnfinishedLibrary(JITCodeLibrary):
    """Code that is only ever linked into other code."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def bare_jit(function: Function) -> Function:
    """Compile, on first use, a function that Python calls, and keep the result on disk."""
    dispatcher = numba.njit(**_OPTIONS)(function)
    dispatcher._cache = SourceKeyedCache(function)
    return cast(Function, dispatcher)


def bare_helper(function: Function) -> Function:
    """Let compiled code call a function, with positional arguments. To Python it stays a plain function."""

    @functools.cache
    def compile_for(*arguments: Any) -> Any:
        flags = cpu_target.options.parse_as_flags(compiler.Flags(), {"nopython": True, **_OPTIONS})
        flags.no_compile = flags.no_cpython_wrapper = True
        contexts = cpu_target.typing_context, cpu_target.target_context
        library = _UnfinishedLibrary(cpu_target.target_context.codegen(), function.__name__)
        return compiler.compile_extra(*contexts, function, arguments, None, flags, {}, library)

    @type_callable(function)
    def signature(_: Any) -> Any:
        return functools.wraps(function)(
            lambda *arguments: compile_for(*map(types.unliteral, arguments)).signature
        )

    @lower_builtin(function, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        compiled = compile_for(*signature.args)
        context.add_linking_libs([compiled.library])
        return context.call_internal(builder, compiled.fndesc, signature, values)

    return function
