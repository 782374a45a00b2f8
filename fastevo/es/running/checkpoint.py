"""`checkpoint=path`: the whole state on disk after every round of evaluations, and resuming from it."""

import os
import time
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from fastevo._stored import FORMAT, FORMAT_KEY, State, check_fields, stamped, upgraded
from fastevo.es.core.optimiser import Optimiser
from fastevo.es.problem.constraints import Constraints
from fastevo.es.running.evaluators import Evaluator
from fastevo.es.running.fingerprint import ObjectiveFingerprint
from fastevo.es.stopping import Tolerances
from fastevo.es.stored import format1
from fastevo.es.stored.archive import read, write
from fastevo.es.stored.state import dump, load

_FIELDS = ("problem", "optimiser", "fingerprint", "uncounted")
_SAVE_INTERVAL = 0.05  # seconds of evaluations that are worth a save of their own


class Checkpoint:
    """A file that holds `optimiser`: the given one or, if the file exists, the one that was saved there."""

    def __init__(self, path: Any, optimiser: Optimiser, constraints: Constraints | None, options: State) -> None:
        """`options` are those arguments of the call that the search does not show. One that is None may differ."""
        if not isinstance(path, str | os.PathLike):
            raise ValueError(f"checkpoint must be a path, not {path!r}")
        self.optimiser = optimiser
        self._path = Path(path).expanduser().resolve()
        self._constraints = constraints
        self._problem = self._describe() | options
        self._fingerprint = ObjectiveFingerprint()
        self._saved_at = time.monotonic()
        if self._path.exists():
            self._resume()
        else:
            self.save()  # a path that cannot be written must fail before anything is evaluated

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
        if reason := reason or self._fingerprint.against_constraints(self._constraints):
            raise self._refusal(reason)
        self._problem = saved["problem"]
        search = self.optimiser.search
        search.progress.assign({"max_evals": fresh.progress.max_evals, "target": fresh.progress.target})
        search.restarts.limit = fresh.restarts.limit
        search.has_budget = fresh.has_budget
        search.polytope = search.polytope or fresh.polytope  # format 1 had none
        self.optimiser.withdraw(self.optimiser.outstanding().tickets)
        self._tell_uncounted(saved["uncounted"])

    def _objection(self, problem: State) -> str | None:
        for name, value in self._problem.items():
            if value is not None and not _same(value, problem[name]):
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
            constraints = self._constraints(points) if self._constraints else None
            self.optimiser.tell(tickets, np.array([value]), constraints)

    def check_objective(self, evaluate: Evaluator) -> None:
        """Refuse an objective that is not the saved search's."""
        if reason := self._fingerprint.against_objective(evaluate, self.optimiser.search, self._problem["noisy"]):
            raise self._refusal(reason)

    def note(self, points: np.ndarray, values: np.ndarray) -> None:
        """See evaluations before the optimiser is told of them."""
        self._fingerprint.note_values(points, values.tolist(), self.optimiser.search)

    def save_if_due(self) -> None:
        """Save between rounds, and within one whose evaluations are slow."""
        round_ = self.optimiser.round
        if not (round_ and round_.results) or time.monotonic() > self._saved_at + _SAVE_INTERVAL:
            self.save()

    def save(self) -> None:
        if self._constraints:
            self._fingerprint.note_constraints(self._constraints, self.optimiser.search)
        fingerprint = ObjectiveFingerprint.schema.dump(self._fingerprint)
        state = {"problem": self._problem, "optimiser": dump(self.optimiser), "fingerprint": fingerprint}
        write(self._path, stamped(state | {"uncounted": []}))
        self._saved_at = time.monotonic()


def _same(value: Any, saved: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.shape == saved.shape and np.allclose(value, saved, rtol=1e-12, atol=0, equal_nan=True)
    return bool(value == saved)
