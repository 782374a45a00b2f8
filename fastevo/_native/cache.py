"""A disk cache for compiled functions that cannot go stale and needs no lock.

Numba's own cache watches only the file that defines a function, and numbers its entries in an index that
processes overwrite for each other. Here an entry's file name is a digest of everything that it depends on.
"""

import hashlib
import os
import pickle
import re
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import CompileResultCacheImpl, NullCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(rb"^from (fastevo[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


@cache
def _read_module(path: Path) -> tuple[str, list[Path]]:
    """The digest of a source file, and the files of this package that it imports."""
    source = path.read_bytes()
    imported = []
    for module, names in _IMPORT.findall(source):
        base = _ROOT.joinpath(*module.decode().split("."))
        if base.is_dir():
            imported += [base / f"{name}.py" for name in ["__init__", *re.findall(r"\w+", names.decode())]]
        else:
            imported.append(base.with_suffix(".py"))
    return hashlib.sha256(source).hexdigest(), [file for file in imported if file.is_file()]


@cache
def source_digest(path: Path) -> str:
    """A digest of a source file and of all that it imports from this package, directly or not."""
    digests, pending = {}, [path]
    while pending:
        file = pending.pop()
        if file not in digests:
            digests[file], imported = _read_module(file)
            pending += imported
    return _digest(sorted(digests.values()))


class SourceKeyedCache(NullCache):
    """The cache of one function. Without a writable folder, or after any failure, Numba just compiles."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @cached_property
    def _codec(self) -> CompileResultCacheImpl:
        return CompileResultCacheImpl(self._function)

    def _entry(self, signature: Any, codegen: Any) -> Path:
        source = Path(self._function.__code__.co_filename)
        build = numba.__version__, np.__version__, numba.config.BOUNDSCHECK, numba.config.OPT
        variant = _digest(str(signature), codegen.magic_tuple(), build, self._function.__code__.co_code)
        name = f"{source.stem}.{self._function.__name__}.{source_digest(source)}.{variant}.nbc"
        return Path(self._codec.locator.get_cache_path(), name)

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            payload = pickle.loads(self._entry(signature, context.codegen()).read_bytes())
        except OSError, RuntimeError, EOFError, pickle.UnpicklingError:
            return None
        # Loading needs only the runtime. Numba would also import its whole compiler here.
        rtsys.initialize(context)
        return self._codec.rebuild(context, payload)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError, RuntimeError):
            if not self._codec.check_cachable(compiled):
                return
            entry = self._entry(signature, compiled.codegen)
            draft = entry.with_name(f"{uuid.uuid4().hex}.tmp")
            draft.write_bytes(dumps(self._codec.reduce(compiled)))
            os.replace(draft, entry)
            module, function, sources, *_ = entry.name.split(".")
            for other in entry.parent.glob(f"{module}.{function}.*.nbc"):
                if other.name.split(".")[2] != sources:
                    other.unlink(missing_ok=True)
