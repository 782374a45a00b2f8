"""Extra processes that compile beside this one, because Numba compiles on one thread.

They only fill the disk cache, and nothing waits for them but a claim on an entry. So if they cannot start, fail or are
killed, this process just compiles more itself. Each is a fresh interpreter that imports none of the user's code.
"""

import atexit
import importlib.util
import io
import multiprocessing
import os
import pickle
import pkgutil
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import numba

from fastevo._native.threads import usable_threads

_MAX_PROCESSES = 3  # Each takes about 200 MB, and no call has work for more.
_IDLE_SECONDS = 10.0  # One that was started early, and then not needed, ends by itself.
_IMPORTABLE = {"fastevo", "numba", "numpy", *sys.stdlib_module_names}

_running: list[Any] = []


def start(program: str) -> None:
    """Have a process run `program` on each spare core, unless some already do."""
    if any(process.poll() is None for process in _running):
        return
    stop()
    # In a frozen or embedded interpreter, the executable is the user's application.
    is_python = Path(sys.executable or "").name.lower().startswith("python") and not getattr(sys, "frozen", False)
    if not is_python or multiprocessing.parent_process() is not None:
        return
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(os.path.abspath(folder) for folder in sys.path),
        "NUMBA_CACHE_DIR": numba.config.CACHE_DIR,
        "OPENBLAS_NUM_THREADS": "1",
    }
    with suppress(OSError):
        for _ in range(min(usable_threads(None) - 1, _MAX_PROCESSES)):
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", program],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
            _running.append(process)


def send(value: object) -> None:
    """Send a value to every process that is running."""
    for process in _running:
        if process.poll() is None:
            with suppress(OSError, pickle.PicklingError):
                # The inner pickle lets the reader skip a value that it cannot rebuild.
                pickle.dump(pickle.dumps(value), process.stdin)
                process.stdin.flush()


def stop() -> None:
    while _running:
        process = _running.pop()
        process.kill()
        process.wait()
        with suppress(OSError):
            process.stdin.close()


atexit.register(stop)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_running.clear)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] not in _IMPORTABLE:
            raise pickle.UnpicklingError(f"importing {module} might run the user's program again")
        return super().find_class(module, name)


def _skip_public_interfaces() -> None:
    """Let `fastevo.svm.x` be imported without running `fastevo.svm`, which spends a second on scikit-learn."""
    for package in pkgutil.iter_modules(sys.modules["fastevo"].__path__, "fastevo."):
        if package.ispkg and package.name not in sys.modules:
            spec: Any = importlib.util.find_spec(package.name)
            sys.modules[package.name] = importlib.util.module_from_spec(spec)


def received() -> Iterator[Any]:
    """In an extra process, the values that are sent to it. It ends at once if its parent does."""
    messages: SimpleQueue[bytes] = SimpleQueue()

    def read() -> None:
        try:
            while True:
                messages.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(0)

    threading.Thread(target=read, daemon=True).start()
    _skip_public_interfaces()
    while True:
        try:
            message = messages.get(timeout=_IDLE_SECONDS)
        except Empty:
            os._exit(0)
        with suppress(pickle.UnpicklingError):
            yield _Unpickler(io.BytesIO(message)).load()
