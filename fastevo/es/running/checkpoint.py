"""`checkpoint=path`: the whole state on disk after every round of evaluations, and resuming from it."""

import os
import time
import warnings
import zlib
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from fastevo._stored import FORMAT, FORMAT_KEY, State, check_fields, stamped, upgraded
from fastevo.es.core.optimiser import Optimiser
from fastevo.es.problem.constraints import Constraints
from fastevo.es.running.fingerprint import Evaluate, ObjectiveFingerprint
from fastevo.es.running.job import Report
from fastevo.es.running.log import EvaluationLog
from fastevo.es.stopping import Tolerances
from fastevo.es.stored import format1
from fastevo.es.stored.archive import read, write
from fastevo.es.stored.state import dump, load

_FIELDS = ("problem", "optimiser", "fingerprint", "log", "uncounted")
_SAVE_INTERVAL = 0.05  # seconds of evaluations that are worth a save of their own
_LAST_SAVE_PATIENCE = 5.0  # seconds for which the last save waits for a reader to let go


class Checkpoint:
    """A file that holds `optimiser`: the given one or, if the file exists, the one that was saved there."""

    def __init__(
        self,
        path: Any,
        optimiser: Optimiser,
        constraints: Constraints | None,
        log: EvaluationLog,
        options: State,
        resources: ExitStack,
    ) -> None:
        """`options` are those arguments of the call that the search does not show. One that is None may differ."""
        if not isinstance(path, str | os.PathLike):
            raise ValueError(f"checkpoint must be a path, not {path!r}")
        self.optimiser = optimiser
        self._path = Path(path).expanduser().resolve()
        self._constraints = constraints
        self._log = log
        self._problem = self._describe() | options
        self._fingerprint = ObjectiveFingerprint()
        self._saved_at = time.monotonic()
        self._lock(resources)
        if self._path.exists():
            self._resume()
        else:
            self._write()  # a path that cannot be written must fail before anything is evaluated

    def _lock(self, resources: ExitStack) -> None:
        """The system frees the lock when a process ends, so one that is killed leaves no obstacle."""
        lock_path = self._path.parent.resolve(strict=True) / f".{self._path.name}.lock"
        try:
            resources.enter_context(FileLock(lock_path, blocking=False))
        except Timeout:
            raise ValueError(
                f"the checkpoint {self._path} is in use by another search. Wait for it to end, or choose another path"
            ) from None
        resources.callback(_remove, lock_path)

    def _describe(self) -> State:
        """What a resumed call must share with the saved one, by the names of its arguments."""
        search = self.optimiser.search
        space, tolerances, defaults = (
            search.whole_space or search.space,
            search.settings.tolerances,
            Tolerances._field_defaults,
        )
        return {
            "number of variables": space.width,
            "bounds": np.array([space.lower, space.upper]),
            "x0": space.start,
            "integrality": space.integer,
            "sigma0": space.initial_stds,
            "constraints": bool(self._constraints),
            "constraints' limits": self._constraints and self._constraints.description(),
            "popsize": search.first_popsize,
            "model": search.run.name,
            "tolerances": {name: value for name, value in tolerances._asdict().items() if value != defaults[name]},
        }

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(f"the checkpoint {self._path} {reason}. It is untouched: remove it or choose another path")

    def _resume(self) -> None:
        fresh = self.optimiser.search
        try:
            saved = read(self._path)
            reason = "was saved by a newer release of fastevo" if saved[FORMAT_KEY] > FORMAT else None
            if not reason:
                saved = upgraded(saved, "checkpoint", {1: format1.checkpoint})
                check_fields(saved, _FIELDS, "checkpoint")
                reason = self._objection(saved["problem"])
            if not reason:
                self.optimiser = load(saved["optimiser"])
                self._fingerprint = ObjectiveFingerprint(
                    **ObjectiveFingerprint.schema.read(saved["fingerprint"], "checkpoint")
                )
        except PermissionError:
            raise
        except Exception as error:  # damage can surface as nearly any error of zipfile's or json's
            raise self._refusal(f"is damaged, or no checkpoint ({error})") from error
        if reason := reason or self._fingerprint.against_format_1_constraints(self._constraints):
            raise self._refusal(reason)
        self._problem = saved["problem"]
        search = self.optimiser.search
        search.progress.assign({"max_evals": fresh.progress.max_evals, "target": fresh.progress.target})
        search.restarts.limit = fresh.restarts.limit
        search.has_budget = fresh.has_budget
        search.polytope = search.polytope or fresh.polytope  # format 1 had none
        self._log.restore(saved["log"], search)
        self.optimiser.withdraw(self.optimiser.outstanding().tickets)
        self._tell_uncounted(saved["uncounted"])

    def _objection(self, problem: State) -> str | None:
        for name, value in self._problem.items():
            if value is not None and problem[name] is not None and not _same(value, problem[name]):
                return f"belongs to another problem: it differs in its {name}"
        return None

    def _tell_uncounted(self, evaluations: list[Any]) -> None:
        """Format 1 kept the evaluations of a step under way apart, as their points' checksums and their values."""
        for checksum, value in evaluations:
            if not self.optimiser.carry_on():
                return
            tickets, points = self.optimiser.ask(1)
            if not tickets or zlib.crc32(points.tobytes()) != checksum:
                self.optimiser.withdraw(tickets)
                return
            constraints = self._constraints(points) if self._constraints and self._constraints.has_functions else None
            self.optimiser.tell(tickets, np.array([value]), constraints)

    def check_objective(self, evaluate: Evaluate) -> None:
        """Refuse an objective that is not the saved search's."""
        if reason := self._fingerprint.against_functions(evaluate, self._problem["noisy"]):
            raise self._refusal(reason)

    def note(self, points: np.ndarray, reports: Sequence[Report]) -> None:
        """See evaluations that the optimiser has been told of."""
        self._fingerprint.note(points, reports, self.optimiser.search)

    def save_if_due(self) -> None:
        """Save between rounds, and within one whose evaluations are slow."""
        round_ = self.optimiser.round
        if not (round_ and round_.results) or time.monotonic() > self._saved_at + _SAVE_INTERVAL:
            self.save()

    def save(self, is_last: bool = False) -> None:
        """On Windows, a file cannot be replaced while another program reads it. The next save then makes up for it."""
        give_up = time.monotonic() + (_LAST_SAVE_PATIENCE if is_last else 0)
        while True:
            try:
                return self._write()
            except PermissionError as error:
                if time.monotonic() < give_up:
                    time.sleep(_SAVE_INTERVAL)
                    continue
                if is_last or time.monotonic() > self._saved_at + _LAST_SAVE_PATIENCE:
                    warnings.warn(f"the checkpoint {self._path} is out of date: {error.strerror}", stacklevel=1)
                return None

    def _write(self) -> None:
        fingerprint = ObjectiveFingerprint.schema.dump(self._fingerprint)
        state = {"problem": self._problem, "optimiser": dump(self.optimiser), "fingerprint": fingerprint}
        write(self._path, stamped(state | {"log": self._log.state(), "uncounted": []}))
        self._saved_at = time.monotonic()


def _remove(path: Path) -> None:
    with suppress(OSError):  # on Windows, releasing the lock does it
        path.unlink()


def _same(value: Any, saved: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.shape == saved.shape and np.allclose(value, saved, rtol=1e-12, atol=0, equal_nan=True)
    return bool(value == saved)
