"""The worker processes that `workers=count` starts.

Each is a pool of its own, so that one can die, or be ended, without the others' work being lost. They are loky's, which
can send lambdas and need no `if __name__ == "__main__"` guard.
"""

import multiprocessing
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from typing import Any

from joblib.externals.loky import ProcessPoolExecutor
from joblib.externals.loky.backend.utils import kill_process_tree

_job: Any = None  # in a worker process


def _install(job: Callable[[Any], Any], parent_pipe: Any) -> None:
    global _job
    _job = job
    threading.Thread(target=_end_with_parent, args=(parent_pipe,), daemon=True).start()


def _end_with_parent(parent_pipe: Any) -> None:
    """Nothing is ever sent through the pipe. It closes when the parent ends, in whatever way."""
    with suppress(EOFError, OSError):
        parent_pipe.recv_bytes()
    kill_process_tree(multiprocessing.current_process())


def _run(task: Any) -> Any:
    return _job(task)


class _Worker:
    def __init__(self, job: Callable[[Any], Any], parent_pipe: Any) -> None:
        self.pool = ProcessPoolExecutor(1, initializer=_install, initargs=(job, parent_pipe))
        self.started = self.pool.submit(bool)


class Processes:
    """Runs one task at a time on each of `count` processes, which get the job once."""

    queues_tasks = False

    def __init__(self, job: Callable[[Any], Any], count: int) -> None:
        self._job = job
        self._count = count
        self._their_end, self._our_end = multiprocessing.Pipe(duplex=False)
        self._idle: list[_Worker] = []
        self._busy: dict[Future[Any], _Worker] = {}

    def capacity(self) -> int:
        return self._count

    def submit(self, task: Any) -> Future[Any]:
        while len(self._idle) + len(self._busy) < self._count:
            self._idle.insert(0, _Worker(self._job, self._their_end))
        worker = self._idle[-1]
        try:
            future = worker.pool.submit(_run, task)
        except BrokenExecutor:
            self._check_start(worker)
            self._idle.pop().pool.shutdown(kill_workers=True)  # it died while idle
            return self.submit(task)
        self._busy[future] = self._idle.pop()
        return future

    def has_begun(self, future: Future[Any]) -> bool:
        return self._busy[future].started.done()

    def release(self, future: Future[Any]) -> None:
        worker = self._busy[future]
        if future.done() and not isinstance(future.exception(), BrokenExecutor):
            self._idle.append(self._busy.pop(future))
            return
        self._check_start(worker)
        self._busy.pop(future).pool.shutdown(kill_workers=True)

    def _check_start(self, worker: _Worker) -> None:
        if worker.started.done() and (error := worker.started.exception()):
            raise RuntimeError("a worker process could not start, or could not load the objective") from error

    def close(self) -> None:
        for worker in (*self._idle, *self._busy.values()):
            worker.pool.shutdown(kill_workers=True)
        self._our_end.close()
        self._their_end.close()
