"""`checkpoint=path`: the whole state on disk after every step, and resuming from it.

The file is a ZIP archive, which brings checksums. `state.json` holds the version and the nested state, in
which each array stands as its type, shape and offset into the member `arrays`. Loading runs no code.
"""

import json
import math
import os
import time
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from fastevo.es.driver import Tactic
from fastevo.es.evaluation import Evaluator
from fastevo.es.search import Search
from fastevo.es.stopping import Tolerances
from fastevo.es.witnesses import Witnesses

FORMAT, VERSION = "fastevo checkpoint", 1
_TYPES = {"f": "<f8", "i": "<i8"}
_PATIENCE = 0.05  # seconds of evaluations that are worth a save of their own


def write(path: Path, state: dict[str, Any]) -> None:
    """Replace the file in one step, so that a kill or a power cut leaves the old state or the new."""
    arrays = bytearray()

    def place(value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value.item()
        entry = {"array": value.dtype.kind, "shape": value.shape, "offset": len(arrays)}
        arrays.extend(value.astype(_TYPES[value.dtype.kind], copy=False).tobytes())
        return entry

    text = json.dumps({"format": FORMAT, "version": VERSION} | state, default=place)
    draft = path.with_name(f"{path.name}.fastevo-draft")
    with draft.open("wb") as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("state.json", text)
            archive.writestr("arrays", arrays)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def read(path: Path) -> dict[str, Any]:
    """The inverse of `write`."""

    def fetch(entry: dict[str, Any]) -> Any:
        if "array" not in entry:
            return entry
        flat = np.frombuffer(arrays, _TYPES[entry["array"]], math.prod(entry["shape"]), entry["offset"])
        return flat.reshape(entry["shape"]).copy()

    with zipfile.ZipFile(path) as archive:
        arrays = archive.read("arrays")
        state = json.loads(archive.read("state.json"), object_hook=fetch)
    if state["format"] != FORMAT:
        raise ValueError("its format is not fastevo's")
    return state


class Checkpointed(Tactic):
    """Another tactic, saved after each of its steps and during slow ones."""

    def __init__(self, tactic: Tactic, path: Any, one_by_one: bool, is_seeded: bool) -> None:
        """`one_by_one` says that points are evaluated in turn, and `is_seeded` that the call fixes the seed."""
        if not isinstance(path, str | os.PathLike):
            raise ValueError(f"checkpoint must be a path, not {path!r}")
        self._tactic, self._path, self._one_by_one = tactic, Path(path).expanduser().resolve(), one_by_one
        super().__init__(tactic.search, tactic.constraints)
        self.time_share, self._deadline = tactic.time_share, math.inf
        self._problem = self._describe(is_seeded)
        self._witnesses = Witnesses()
        self._early: list[tuple[int, float]] = []  # of the step under way: points' checksums, and their values
        self._taken = 0  # how many of them it has been given
        if self._path.exists():
            self._resume()
        else:
            self._save()  # a path that cannot be written must fail before anything is evaluated

    def _describe(self, is_seeded: bool) -> dict[str, Any]:
        """What a resumed call must share with the saved one, by the names of its arguments."""
        search, space = self.search, self.search.space
        tolerances, defaults = search.settings.tolerances, Tolerances._field_defaults
        return {
            "number of variables": space.width,
            "bounds": np.array([space.lower, space.upper]),
            "x0": space.start,
            "integrality": space.integer,
            "sigma0": space.initial_stds,
            "expensive or noisy": self._tactic.name,
            "constraints": bool(self.constraints),
            "popsize": search.first_popsize,
            "model": search.run.name,
            "tolerances": {name: value for name, value in tolerances._asdict().items() if value != defaults[name]},
            "rng": search.settings.seed if is_seeded else None,
        }

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(f"the checkpoint {self._path} {reason}. It is untouched: remove it or choose another path")

    def _resume(self) -> None:
        fresh = self.search
        try:
            saved = read(self._path)
            reason = self._objection(saved)
            if not reason:
                self.search = Search.from_state(saved["search"])
                self._tactic.restore(self.search, saved["tactic"])
                self._witnesses, self._early = Witnesses(**saved["witnesses"]), saved["early"]
        except PermissionError:
            raise
        except Exception as error:  # damage can surface as nearly any error of zipfile's or json's
            raise self._refusal(f"is damaged, or no checkpoint ({error})") from error
        if reason := reason or self._witnesses.against_constraints(self.constraints):
            raise self._refusal(reason)
        self.search.ledger.assign({"max_evals": fresh.ledger.max_evals, "target": fresh.ledger.target})
        self.search.restarts.limit = fresh.restarts.limit
        self._snapshot()

    def _objection(self, saved: dict[str, Any]) -> str | None:
        if saved["version"] > VERSION:
            return "was saved by a newer release of fastevo"
        for name, value in self._problem.items():
            if value is not None and not _same(value, saved["problem"][name]):
                return f"belongs to another problem: it differs in its {name}"
        self._problem = saved["problem"]
        return None

    def _snapshot(self) -> None:
        self._state = {"problem": self._problem, "search": self.search.state(), "tactic": self._tactic.state()}

    def _save(self) -> None:
        if self.constraints:
            self._witnesses.note_constraints(self.constraints, self.search)
        self._snapshot()
        self._write()

    def _write(self) -> None:
        write(self._path, self._state | {"witnesses": vars(self._witnesses), "early": self._early})

    def _evaluate(self, evaluate: Evaluator, points: np.ndarray) -> np.ndarray:
        """Like `evaluate`, but what it has finished is on disk before it raises or takes long."""
        early, sums, saved_at = self._early, [zlib.crc32(point.tobytes()) for point in points], time.monotonic()
        if any(mine != saved for mine, (saved, _) in zip(sums, early, strict=False)):
            early.clear()  # other goals have led to another step
        try:
            while (done := len(early)) < len(points):
                values = evaluate(points[done : done + 1] if self._one_by_one else points[done:]).tolist()
                early += list(zip(sums[done:], values, strict=False))
                self._witnesses.note_values(points[done:], values, self.search)
                if len(early) == len(points) or time.monotonic() >= self._deadline:
                    break
                if time.monotonic() > saved_at + _PATIENCE:
                    self._write()
                    saved_at = time.monotonic()
        except BaseException:
            self._write()
            raise
        self._taken = min(len(early), len(points))
        return np.array([value for _, value in early[: self._taken]])

    def _saving(self, action: Callable[[Evaluator], Any], evaluate: Evaluator) -> Any:
        self._taken = 0
        answer = action(partial(self._evaluate, evaluate))
        if self._taken:
            self._early = self._early[self._taken :]
            self._save()
        return answer

    def prepare(self, evaluate: Evaluator, deadline: float) -> None:
        self._deadline = deadline
        if reason := self._witnesses.against_objective(evaluate, self.search, self._tactic.name == "noisy"):
            raise self._refusal(reason)

    def has_ended(self) -> bool:
        return self._tactic.has_ended()

    def step(self, evaluate: Evaluator) -> int:
        return self._saving(self._tactic.step, evaluate)

    def restart(self) -> bool:
        return self._tactic.restart()

    def conclude(self, evaluate: Evaluator) -> bool:
        return self._saving(self._tactic.conclude, evaluate)

    def result(self, interruption: str | None) -> OptimizeResult:
        return self._tactic.result(interruption)


def _same(value: Any, saved: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.shape == saved.shape and np.allclose(value, saved, rtol=1e-12, atol=0, equal_nan=True)
    return bool(value == saved)
