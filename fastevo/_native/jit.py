"""The decorators that compile every hot loop, so that all share one set of options, and calls into C.

Numba optimises every function and turns it into machine code, then does both again inside each caller, so a deep call
tree pays for its leaves many times. Here a helper stays unoptimised until the entry point above it links it in.
"""

import gc
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, cast

import numba
from llvmlite import ir
from llvmlite.binding import Linkage
from numba.core import cgutils, compiler
from numba.core.codegen import JITCodeLibrary

from fastevo._native.dispatch import CachedDispatcher, Variant


class EntryLibrary(JITCodeLibrary):
    """The code of an entry point, with all its helpers. `units` are what it calls without linking them in."""

    def __init__(self, codegen: Any, function: Any, kinds: tuple[Any, ...]) -> None:
        super().__init__(codegen, function.__qualname__)
        self.function = function
        self.kinds = kinds  # the types of its arguments
        self.units: list[Variant] = []
        self.enable_object_caching()

    def finalize(self) -> None:
        self._link_callees(self._final_module)
        self._linking_libraries.clear()
        super().finalize()

    def _optimize_functions(self, module: Any) -> None:
        """Nothing is optimised until all is linked."""
        module.data_layout = self._codegen._data_layout

    def _finalize_final_module(self) -> None:
        # Two closures that different processes compiled can have one name, and must not stand in for each other.
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr:
                function.linkage = Linkage.internal
        super()._finalize_final_module()

    def _link_callees(self, module: Any) -> None:
        for library in _callees(self):
            self._reload_init.update(library._reload_init)
            if isinstance(library, HelperLibrary):
                self.units += library.units
                module.link_in(library._final_module, preserve=True)
            else:
                module.link_in(library._get_module_for_linking(), preserve=True)


def _callees(caller: Any) -> list[Any]:
    """The linker takes only what is already called for, so every library comes after all its callers."""
    finished: dict[Any, None] = {}

    def visit(library: Any) -> None:
        for callee in library._linking_libraries:
            if callee not in finished:
                if isinstance(callee, HelperLibrary):
                    visit(callee)
                finished[callee] = None

    visit(caller)
    return list(reversed(finished))


class HelperLibrary(EntryLibrary):
    """Code that is only ever linked into other code, and so never becomes machine code on its own."""

    def finalize(self) -> None:
        for function in self._final_module.functions:
            if not function.is_declaration and function.linkage == Linkage.external:
                function.linkage = Linkage.linkonce_odr  # An entry point drops what it has inlined.
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    @property
    def codegen(self) -> Any:
        """Numba would store a pointer to the function's Python objects in the machine code. A helper has neither."""
        return SimpleNamespace(set_env=lambda name, environment: None)

    def _get_module_for_linking(self) -> Any:
        """For a caller that Numba compiles in its usual way, and that expects the callees to be included."""
        module = self._final_module.clone()
        self._link_callees(module)
        return module


def pipeline(library: type[EntryLibrary], base: Any = compiler.Compiler) -> Any:
    """A Numba compiler that puts its code into a library of this class."""

    class Pipeline(base):
        def compile_extra(self, function: Any) -> Any:
            self.state.library = library(self.state.targetctx.codegen(), function, self.state.args)
            compiled = super().compile_extra(function)
            gc.collect(0)  # Quickest now, while the garbage is still in the processor's cache.
            return compiled

    return Pipeline


# NumPy's error model lets loops with a division vectorise. The flags allow reordering sums, and unlike
# `fastmath` as a whole they keep NaN and infinity meaningful.
FLAGS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"nsz", "arcp", "contract", "afn", "reassoc"},
    "no_cfunc_wrapper": True,
}
# For `numba.extending`, to compile a helper.
OPTIONS: dict[str, Any] = {**FLAGS, "pipeline_class": pipeline(HelperLibrary)}
_ENTRY_PIPELINE = pipeline(EntryLibrary)


def jit[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile, on first use, a function that Python calls, and keep the result on disk."""
    return cast(Function, CachedDispatcher(function, FLAGS, _ENTRY_PIPELINE))


def helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Let compiled code call a function. To Python it stays a plain function."""
    return cast(Function, numba.extending.register_jitable(**OPTIONS)(function))


def c_call(builder: Any, result: Any, name: str, *arguments: Any) -> Any:
    """In an intrinsic, call the C function `name`, which returns the LLVM type `result`."""
    prototype = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), arguments)
