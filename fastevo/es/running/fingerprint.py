"""Evaluations by which a checkpoint knows its objective and its constraints.

Only evaluating tells one function from another, since code and data can change under one name.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastevo._stored import Schema
from fastevo.es.core.search import Search
from fastevo.es.problem.constraints import Constraints
from fastevo.es.running.job import Report

type Sample = dict[str, Any]  # a point, its value and, with constraints, their outputs
type Evaluate = Callable[[np.ndarray], Report]

_REPEATS = 2  # that tell a random objective from one that is not
_LUCKY_REPEATS = 7  # likewise, where it is known to be noisy or the value was the lowest of many
# A random objective is evaluated twice more at each of some recent points. If it is the same one, the saved value is
# the odd one out of the three by a chance of at most 1/3, whatever the noise. That this happens at all but one of ten
# points has a chance of 21 / 3**10, or one in 2,800.
_RECENT = 10
_EXCUSED = 1
_FAR = 10  # ranges of the repeats. With too few recent points, a saved value must be so far off to be refused.
_OTHER_CONSTRAINTS = "belongs to another problem: it differs in its constraints"


@dataclass
class ObjectiveFingerprint:
    """Each field is plain state. The `against` methods return a reason to refuse the checkpoint, or None."""

    schema = Schema("early lowest best recent limits")

    early: Sample | None = None
    lowest: Sample | None = None  # since the early one may lie on a plateau of penalties
    best: Sample | None = None  # with constraints, the lowest may be infeasible
    recent: list[Sample] = field(default_factory=list)  # not chosen by their values
    limits: dict[str, Any] | None = None  # from format 1, whose samples have no outputs: the constraints at some points

    def note(self, points: np.ndarray, reports: Sequence[Report], search: Search) -> None:
        """See evaluations that the search has just counted."""
        progress = search.progress
        # The start is too special a point to tell objectives apart.
        is_early = progress.evaluations - len(points) <= 3 * search.space.n
        for point, report in zip(points, reports, strict=True):
            if not math.isfinite(report.value):
                continue
            sample = {"point": point, "value": report.value, "outputs": _joined(report)}
            if is_early or not self.early:
                self.early = sample
            if not self.lowest or report.value < self.lowest["value"]:
                self.lowest = sample
            if report.outputs and np.array_equal(point, progress.best_point):
                self.best = sample
            self.recent.append(sample)
        del self.recent[:-_RECENT]

    def against_format_1_constraints(self, constraints: Constraints | None) -> str | None:
        if not (constraints and self.limits):
            return None
        (g, equality, _), saved = constraints.all_columns(self.limits["points"]), self.limits["g"]
        # An active constraint is all rounding at the best point, so the other points give the scale.
        scale = np.median(np.where(np.isfinite(saved), abs(saved), 0), axis=0)
        if equality.tolist() == self.limits["equality"] and np.allclose(g, saved, 1e-12, 1e-9 * scale, equal_nan=True):
            return None
        return _OTHER_CONSTRAINTS

    def against_functions(self, evaluate: Evaluate, is_noisy: bool) -> str | None:
        if not (self.early and self.lowest):
            return None
        gap = self.early["value"] - self.lowest["value"]
        samples = {each["point"].tobytes(): each for each in (self.early, self.lowest, self.best) if each}
        for sample in samples.values():
            point, saved = sample["point"], sample["value"]
            report = evaluate(point)
            if report.failure:
                continue
            if self._outputs_differ(sample, report) and np.array_equal(_joined(evaluate(point)), _joined(report), True):
                return _OTHER_CONSTRAINTS
            # Another machine may round otherwise, but neither an offset nor a penalty may widen the allowance.
            if abs(report.value - saved) <= 1e-9 * min(abs(saved), gap) + 1e-14 * abs(saved) + 1e-12 * min(gap, 1):
                continue
            repeats = _REPEATS if sample is self.early and not is_noisy else _LUCKY_REPEATS
            if self._is_same_random_objective(evaluate, sample, report.value, repeats):
                return None  # the remaining values are the luckiest of many, and would not come again
            return f"belongs to another objective: this one gives {report.value!r} where it gave {saved!r}"
        return None

    def _outputs_differ(self, sample: Sample, report: Report) -> bool:
        saved, outputs = sample["outputs"], _joined(report)
        if not saved.size:
            return False
        if outputs.shape != saved.shape:
            return True
        assert self.early is not None
        scale = np.nan_to_num(abs(self.early["outputs"]), posinf=0) if self.early["outputs"].size else 0
        return not np.allclose(outputs, saved, 1e-9, 1e-9 * scale, equal_nan=True)

    def _is_same_random_objective(self, evaluate: Evaluate, sample: Sample, value: float, repeats: int) -> bool:
        values = [value]
        for _ in range(repeats):
            values.append(evaluate(sample["point"]).value)
            finite = [each for each in values if math.isfinite(each)]
            spread = max(finite, default=0) - min(finite, default=0)
            if spread and len(self.recent) == _RECENT:
                return self._agrees_with_recent(evaluate)
            if finite and abs(finite[0] - sample["value"]) <= _FAR * spread:
                return True
        return False

    def _agrees_with_recent(self, evaluate: Evaluate) -> bool:
        agreements = 0
        for sample in self.recent:
            first, second = evaluate(sample["point"]).value, evaluate(sample["point"]).value
            if not min(abs(first - sample["value"]), abs(second - sample["value"])) > abs(first - second):
                agreements += 1
            if agreements > _EXCUSED:
                return True
        return False


def _joined(report: Report) -> np.ndarray:
    return np.concatenate(report.outputs) if report.outputs else np.zeros(0)
