"""Evaluations by which a checkpoint knows its objective and its constraints.

Only evaluating tells one function from another, since code and data can change under one name.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastevo._stored import Schema
from fastevo.es.core.search import Search
from fastevo.es.problem.constraints import Constraints
from fastevo.es.running.evaluators import Evaluator

_GENERIC_POINTS = 3
_REPEATS, _LUCKY_REPEATS = 2, 7  # to tell a random objective from another one


@dataclass
class ObjectiveFingerprint:
    """Each field is plain state. The `against` methods return a reason to refuse the checkpoint, or None."""

    schema = Schema("early lowest limits")

    early: dict[str, Any] | None = None  # a point and its value
    lowest: dict[str, Any] | None = None  # likewise, since the early one may lie on a plateau of penalties
    limits: dict[str, Any] | None = None  # the constraints at some generic points and, last, at the best

    def note_values(self, points: np.ndarray, values: list[float], search: Search) -> None:
        """Take note of the values of the first of these points."""
        # The start is too special a point to tell objectives apart.
        is_early = search.progress.evaluations <= 3 * search.space.n
        for point, value in zip(points, values, strict=False):
            if math.isfinite(value) and (is_early or not self.early):
                self.early = {"point": point.copy(), "value": value}
            if math.isfinite(value) and (not self.lowest or value < self.lowest["value"]):
                self.lowest = {"point": point.copy(), "value": value}

    def note_constraints(self, constraints: Constraints, search: Search) -> None:
        """Evaluate the constraints at the best point if it has moved, and the first time around the start."""
        space = search.space
        best = search.progress.best_point[None] if search.progress.best_evaluation else space.whole(space.start[None])
        if not self.limits:
            steps = np.random.default_rng(0).standard_normal((_GENERIC_POINTS, space.n)) * search.run.stds()
            points = np.vstack([space.to_user(search.run.mean + steps), best])
            g, equality, _ = constraints.all_columns(points)
            self.limits = {"points": points, "g": g, "equality": equality.tolist()}
        elif (self.limits["points"][-1] != best).any():
            self.limits["g"][-1:], self.limits["points"][-1:] = constraints.all_columns(best).g, best

    def against_constraints(self, constraints: Constraints | None) -> str | None:
        if not (constraints and self.limits):
            return None
        (g, equality, _), saved = constraints.all_columns(self.limits["points"]), self.limits["g"]
        # An active constraint is all rounding at the best point, so the generic points give the scale.
        scale = np.median(np.where(np.isfinite(saved), abs(saved), 0), axis=0)
        if equality.tolist() == self.limits["equality"] and np.allclose(g, saved, 1e-12, 1e-9 * scale, equal_nan=True):
            return None
        return "belongs to another problem: it differs in its constraints"

    def against_objective(self, evaluate: Evaluator, search: Search, is_noisy: bool) -> str | None:
        if not (self.early and self.lowest):
            return None
        trials, progress = [self.early, self.lowest], search.progress
        if self.limits and progress.best_evaluation:  # the lowest value may be an infeasible point's
            trials.append({"point": progress.best_point, "value": progress.best_value})
        gap = self.early["value"] - self.lowest["value"]
        for trial in {trial["point"].tobytes(): trial for trial in trials}.values():
            point, saved = trial["point"][None], trial["value"]
            value = evaluate(point).item()
            # Another machine may round otherwise, but neither an offset nor a penalty may widen the allowance.
            if abs(value - saved) <= 1e-9 * min(abs(saved), gap) + 1e-14 * abs(saved) + 1e-12 * min(gap, 1):
                continue
            repeats = _REPEATS if trial is self.early and not is_noisy else _LUCKY_REPEATS
            if _is_within_noise(evaluate, point, [value], saved, repeats):
                return None  # the remaining values are the luckiest of many, and would not come again
            return f"belongs to another objective: this one gives {value!r} where it gave {saved!r}"
        return None


def _is_within_noise(evaluate: Evaluator, point: np.ndarray, values: list[float], saved: float, repeats: int) -> bool:
    """An objective that disagrees with itself is random, and need only come near."""
    for _ in range(repeats):
        values.append(evaluate(point).item())
        finite = [value for value in values if math.isfinite(value)]
        if finite and abs(finite[0] - saved) <= 100 * (max(finite) - min(finite)):
            return True
    return False
