"""Getting a function's machine code: from the disk cache, from a process that is compiling it, or by compiling."""

import gc
import multiprocessing
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import numba
from numba.core import sigutils
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys

from fastevo._native.cache import CLAIM_PATIENCE_SECONDS, Entry


class CachedDispatcher(CPUDispatcher):
    """A jitted function that is compiled once for all processes."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any], pipeline: Any) -> None:
        super().__init__(function, targetoptions={"nopython": True, **options}, pipeline_class=pipeline)

    def __reduce__(self) -> str:
        """By name, as a plain function is pickled. Numba would send the bytecode, and compile it anew."""
        return self.__qualname__

    def compile(self, signature: Any) -> Any:
        kinds = tuple(sigutils.normalize_signature(signature)[0])
        with global_compiler_lock:
            if kinds not in self.overloads:
                entry = Entry(self.py_func, kinds)
                if not self._load(entry):
                    _announce(entry.folder is not None)
                    with entry.claim(CLAIM_PATIENCE_SECONDS):
                        if not self._load(entry):
                            self._compile_and_save(entry, kinds)
            return self.overloads[kinds].entry_point

    def _load(self, entry: Entry) -> bool:
        saved = entry.load()
        if saved is None:
            return False
        rtsys.initialize(self.targetctx)  # Loading needs only the runtime. Numba would import its whole compiler.
        compiled = CompileResult._rebuild(self.targetctx, *saved)
        self.targetctx.insert_user_function(compiled.entry_point, compiled.fndesc, [compiled.library])
        self.add_overload(compiled)
        return True

    def _compile_and_save(self, entry: Entry, kinds: tuple[Any, ...]) -> None:
        with _compiler_settings():
            super().compile(kinds)
        compiled = self.overloads[kinds]
        if not compiled.library.has_dynamic_globals:  # addresses, which hold only in this process
            entry.save(compiled._reduce())


@contextmanager
def _compiler_settings() -> Iterator[None]:
    # NUMBA_DISABLE_JIT is for debugging the user's functions. Ours use intrinsics, which Python cannot run.
    disabled = numba.config.DISABLE_JIT
    numba.config.DISABLE_JIT = 0
    # Compiling makes millions of short-lived objects, and collecting them as it goes takes a tenth of the time.
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        numba.config.DISABLE_JIT = disabled
        if not gc.get_freeze_count():
            # This moves them to the oldest generation, where they are examined once and not three times.
            gc.freeze()
            gc.unfreeze()
        if collecting:
            gc.enable()


@cache
def _announce(is_kept: bool) -> None:
    """Explain the wait to someone at a terminal, once. A pool's workers would all say the same."""
    if is_kept:
        outlook = "Later runs will load the result."
    else:
        outlook = "To keep the result, name a writable folder in NUMBA_CACHE_DIR."
    with suppress(AttributeError, OSError, ValueError):  # The stream may be None, closed or a stand-in.
        if sys.stderr.isatty() and multiprocessing.parent_process() is None:
            print(f"fastevo: compiling for this machine, which takes a few seconds. {outlook}", file=sys.stderr)
