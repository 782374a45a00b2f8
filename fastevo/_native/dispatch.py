"""Getting a function's machine code: from the disk cache, from a process that is compiling it, or by compiling."""

import gc
import multiprocessing
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numba
from numba.core import sigutils
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.runtime import rtsys

from fastevo._native import processes
from fastevo._native.cache import CLAIM_PATIENCE_SECONDS, Entry

_SERVE = f"from {__name__} import serve; serve()"


class CachedDispatcher(CPUDispatcher):
    """A jitted function that is compiled once for all processes."""

    result: Any = None  # the type that it returns, if that is declared
    is_lazy = False  # As a unit, it is compiled only once it is reached.

    def __init__(self, function: Callable[..., Any], options: dict[str, Any], pipeline: Any) -> None:
        super().__init__(function, targetoptions={"nopython": True, **options}, pipeline_class=pipeline)

    def __reduce__(self) -> str:
        """By name, as a plain function is pickled. Numba would send the bytecode, and compile it anew."""
        return self.__qualname__

    def compile(self, signature: Any) -> Any:
        kinds = tuple(sigutils.normalize_signature(signature)[0])
        compile_together((self, kinds))
        return self.overloads[kinds].entry_point


class Variant(NamedTuple):
    """A function for one tuple of argument types: what is compiled, and cached, in one piece."""

    function: CachedDispatcher
    kinds: tuple[Any, ...]

    @property
    def entry(self) -> Entry:
        return Entry(self.function.py_func, self.kinds)

    def address(self) -> int:
        """Where compiled code can call it."""
        self.function.compile(self.kinds)
        compiled = self.function.overloads[self.kinds]
        return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)

    def load(self) -> bool:
        """Take it from the disk cache if need be. False if it has yet to be compiled."""
        function = self.function
        if self.kinds in function.overloads:
            return True
        saved = self.entry.load()
        if saved is None:
            return False
        code, units = saved
        rtsys.initialize(function.targetctx)  # Loading needs only the runtime. Numba would import its whole compiler.
        compiled = CompileResult._rebuild(function.targetctx, *code)
        function.targetctx.insert_user_function(compiled.entry_point, compiled.fndesc, [compiled.library])
        function.add_overload(compiled)
        for unit in units:
            expect(unit)
        return True

    def obtain(self, patience: float | None) -> bool:
        """Load or compile it. If another process is at it, wait for `patience` seconds, or with None return False."""
        if self.load():
            return True
        entry = self.entry
        with entry.claim(patience or 0.0) as claimed:
            if not claimed and patience is None:
                return False
            if not self.load():
                self._compile(entry)
        return True

    def _compile(self, entry: Entry) -> None:
        function = self.function
        CPUDispatcher.compile(function, self.kinds if function.result is None else function.result(*self.kinds))
        compiled = function.overloads[self.kinds]
        for unit in compiled.library.units:
            expect(unit)
        if not compiled.library.has_dynamic_globals:  # addresses, which hold only in this process
            entry.save((compiled._reduce(), compiled.library.units))


@dataclass
class _State:
    """This process's compiling. Numba's compiler lock guards it."""

    queue: list[Variant] | None = None  # what the outermost compile has yet to obtain, while there is one
    has_shared_queue: bool = False  # with extra processes
    has_compiled: bool = False
    has_units: bool = False
    is_extra_process: bool = False
    called_units: set[Variant] = field(default_factory=set)  # by any code that is loaded


_state = _State()


def declare_unit(function: CachedDispatcher, result: Any, is_lazy: bool) -> None:
    """Make it a function that compiled code calls by its address."""
    function.result = result
    function.is_lazy = is_lazy
    _state.has_units = True


def expect(unit: Variant) -> None:
    """Have a unit compiled along with the code that calls it, unless it is lazy."""
    _state.called_units.add(unit)
    if not unit.function.is_lazy:
        _enqueue(unit)


def _enqueue(variant: Variant) -> None:
    if _state.queue is None or variant in _state.queue or variant.load():
        return
    _state.queue.append(variant)
    if _state.is_extra_process or variant.entry.folder is None:
        return
    if not _state.has_shared_queue:
        processes.start(_SERVE)
        _state.has_shared_queue = True
    processes.send(variant)


def _obtain_all(first: Variant, others: list[Variant], patience: float | None) -> None:
    """Obtain these and the units that they call. Where another process is at one, go on with the next."""
    queue = _state.queue = [first]
    try:
        with _compiler_settings():
            for variant in others:
                _enqueue(variant)
            first.obtain(None)
            while queue:
                # From the back, since the extra processes start at the front.
                done = next((variant for variant in queue[::-1] if variant.obtain(None)), None)
                if done is None:
                    done = queue[0]
                    done.obtain(patience)
                queue.remove(done)
    finally:
        _state.queue = None
        if _state.has_shared_queue:
            _state.has_shared_queue = False
            processes.stop()


def compile_together(*calls: tuple[Any, tuple[Any, ...]]) -> None:
    """Make ready each `(jitted function, types of its arguments)`, on spare cores too. List the slowest first."""
    with global_compiler_lock:
        missing = [variant for variant in map(Variant._make, calls) if not variant.load()]
        if not missing:
            return
        if _state.queue is not None:  # A function that is being compiled calls these.
            for variant in missing:
                variant.obtain(CLAIM_PATIENCE_SECONDS)
            return
        first, *others = missing
        entry = first.entry
        _announce(entry.folder is not None)
        if _state.has_units and not _state.has_compiled and entry.is_first_in_folder():
            processes.start(_SERVE)  # In a new install units will follow, and a process takes a second to start.
        _state.has_compiled = True
        _obtain_all(first, others, CLAIM_PATIENCE_SECONDS)


def compile_lazy_units() -> None:
    """Compile every unit that the code loaded so far could reach."""
    while missing := [unit for unit in list(_state.called_units) if unit.kinds not in unit.function.overloads]:
        compile_together(*missing)


def serve() -> None:
    """The life of an extra process."""
    _state.is_extra_process = True
    cpu_target.target_context.refresh()  # Import the compiler while the first request is on its way.
    for variant in processes.received():
        with global_compiler_lock:
            _obtain_all(variant, [], None)


@contextmanager
def _compiler_settings() -> Iterator[None]:
    # NUMBA_DISABLE_JIT is for debugging the user's functions. Ours use intrinsics, which Python cannot run.
    disabled = numba.config.DISABLE_JIT
    numba.config.DISABLE_JIT = 0
    # Compiling makes millions of short-lived objects. Our pipelines collect them once, after each function.
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        numba.config.DISABLE_JIT = disabled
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
