"""A disk cache for compiled code that cannot go stale, and survives damage and concurrent writers.

Numba's own cache watches only the file that defines a function, and numbers its entries in an index that
processes overwrite for each other. Here an entry's file name is a digest of everything that it depends on.
"""

import hashlib
import os
import pickle
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import llvmlite
import numba
import numpy as np
from numba.core.registry import cpu_target
from numba.core.serialize import dumps
from numba.misc.appdirs import user_cache_dir

from fastevo._files import replacing

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(rb"^from (fastevo[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_CHECKSUM_BYTES = hashlib.sha256().digest_size

# Several times the longest compile. A process that holds a claim for longer may be suspended, so others go ahead.
CLAIM_PATIENCE_SECONDS = 30.0
_CLAIM_POLL_SECONDS = 0.01


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


@cache
def _source(path: Path) -> bytes | None:
    """A source file's content, also from a zip archive, or None if there is no such file."""
    loader: Any = __spec__.loader
    try:
        return loader.get_data(str(path)) if path.suffix == ".py" else None
    except OSError, AttributeError:
        return None


@cache
def _imported_files(path: Path) -> list[Path]:
    """The files of this package that a source file imports names from."""
    files = []
    for module, names in _IMPORT.findall(_source(path) or b""):
        base = _ROOT.joinpath(*module.decode().split("."))
        if _source(base.with_suffix(".py")) is not None:
            files.append(base.with_suffix(".py"))
            continue
        for name in re.findall(r"\w+", names.decode()):
            submodule = base / f"{name}.py"
            if _source(submodule) is not None:
                files.append(submodule)
            else:
                files += [base / "__init__.py", base / name / "__init__.py"]
    return files


@cache
def source_digest(path: Path) -> str:
    """A digest of a source file and of all that it imports from this package, or "" if it cannot be read."""
    if getattr(sys, "frozen", False):
        executable = os.stat(sys.executable)
        return _digest(executable.st_size, executable.st_mtime_ns)
    if _source(path) is None:
        return ""
    digests, pending = {}, [path]
    while pending:
        file = pending.pop()
        if file not in digests:
            digests[file] = hashlib.sha256(_source(file) or b"").hexdigest()
            pending += _imported_files(file)
    return _digest(sorted(digests.values()))


def _is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


@cache
def _folders(source_folder: Path, chosen: str) -> tuple[Path | None, list[Path]]:
    """The folder to write to, if any, and those to read: it, and any that only another user can write to."""
    is_frozen = getattr(sys, "frozen", False)  # Such an application may unpack itself somewhere new for each run.
    own_name = f"{source_folder.name}_{_digest(sys.executable if is_frozen else str(source_folder))}"
    candidates = [Path(chosen, own_name).absolute()] if chosen else []
    if not is_frozen:
        candidates.append(source_folder / "__pycache__")
    candidates.append(Path(user_cache_dir("numba", appauthor=False), own_name))
    writable = next(filter(_is_writable, candidates), None)
    readable = [folder for folder in candidates if os.path.isdir(folder)]
    return writable, [folder for folder in readable if folder == writable or not _is_writable(folder)]


def writable_folder(source: Path) -> Path | None:
    """Where the compiled code of a source file is kept, or None if it cannot be."""
    return _folders(source.parent, numba.config.CACHE_DIR)[0] if source_digest(source) else None


def _try_lock(file: BinaryIO) -> bool:
    """Lock a file until it is closed or this process ends. False if another process has it locked."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            os.lockf(file.fileno(), os.F_TLOCK, 0)  # Unlike `flock`, a fork does not inherit it.
    except BlockingIOError, PermissionError:
        return False
    return True


class Entry:
    """The file for a function compiled for some types of argument. No failure of the disk is an error."""

    def __init__(self, function: Callable[..., Any], kinds: tuple[Any, ...]) -> None:
        source = Path(function.__globals__.get("__file__") or function.__code__.co_filename)
        versions = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__
        target = cpu_target.target_context.codegen().magic_tuple(), numba.config.BOUNDSCHECK, numba.config.OPT
        variant = _digest(str(kinds), versions, target, function.__qualname__, function.__code__.co_code)
        self._stem = f"{source.stem}.{function.__name__}"
        self._sources = source_digest(source)
        self._name = f"{self._stem}.{self._sources}.{variant}.nbc"
        # Nothing would tell one version of unreadable sources from another, nor one closure from another.
        is_cacheable = self._sources and function.__closure__ is None
        self.folder, self._readable = _folders(source.parent, numba.config.CACHE_DIR) if is_cacheable else (None, [])

    def is_first_in_folder(self) -> bool:
        """Whether it can be saved, and would be the first of its folder."""
        return self.folder is not None and not any(self.folder.glob("*.nbc"))

    def load(self) -> Any:
        """What was saved, or None. Damaged machine code would crash the process, so it is checked first."""
        for folder in self._readable:
            with suppress(OSError):
                content = (folder / self._name).read_bytes()
                checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
                if hashlib.sha256(payload).digest() == checksum:
                    return pickle.loads(payload)
        return None

    def save(self, value: Any) -> None:
        """Keep a value, and delete the function's entries from other versions of its sources."""
        if self.folder is None:
            return
        payload = dumps(value)
        with suppress(OSError):
            with replacing(self.folder / self._name) as draft:
                draft.write(hashlib.sha256(payload).digest() + payload)
            for other in self.folder.glob(f"{self._stem}.*.nbc*"):
                if not other.name.startswith(f"{self._stem}.{self._sources}."):
                    other.unlink(missing_ok=True)

    @contextmanager
    def claim(self, patience: float) -> Iterator[bool]:
        """Keep other processes from compiling this entry. Yields False if one still does after `patience` seconds.

        A claim only saves work: entries are written whole, so two processes may safely compile the same one.
        """
        with ExitStack() as stack:
            claimed = True
            if self.folder is not None:
                with suppress(OSError):
                    claimed = _lock(self.folder / f"{self._name}.lock", patience, stack)
            yield claimed


def _lock(path: Path, patience: float, stack: ExitStack) -> bool:
    file = stack.enter_context(path.open("ab"))
    deadline = time.monotonic() + patience
    while not _try_lock(file):
        if time.monotonic() >= deadline:
            return False
        time.sleep(_CLAIM_POLL_SECONDS)
    stack.callback(_remove, path)
    return True


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
