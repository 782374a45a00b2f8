"""One descent: gradients, a quadratic program within a trust region, and trials, until it has a verdict.

It is a generator that yields points, and is sent a row for each with its value and then its columns g.
In this package, constants marked "tuned" were chosen on CEC 2006, enoppy's designs and bbob-constrained together.
"""

import math
from collections import deque
from dataclasses import replace
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from fastevo.es.parts.constrained.sqp.curvature import Secant, estimate_hessian
from fastevo.es.parts.constrained.sqp.optimality import has_slope, is_kink
from fastevo.es.parts.constrained.sqp.sampler import COARSE_DIFFERENCE, EPSILON, FIRST_DIFFERENCE, Sampler
from fastevo.es.parts.constrained.sqp.subproblem import LinearModel, Sample, Step
from fastevo.es.parts.constrained.sqp.trials import HARDLY_MEASURABLE, SAME_PLACE, Trials
from fastevo.es.parts.local_search import Asking
from fastevo.es.problem.constraints import EQUALITY_TOLERANCE
from fastevo.es.problem.polytope import Polytope

FIRST_RADIUS = 3.0  # in units; tuned
_GROWTH, _SHRINKAGE = 4.0, 3.0  # the radius is so many last steps, and falls by at most this factor; tuned
_TINY_STEP = 1e-11  # as CMA-ES's `tolxrel`
_NEGLIGIBLE = 1e-13  # of the objective's size or range
_LEAST_RISE = 1e5 * EPSILON  # of the value, in a first difference: five digits
_FIRST_CURVATURE = 1e-3  # of the range over the radius, so that the first step goes as far as it may
_MOST_SECANTS = 60
_STEPS_A_VARIABLE = 15  # and as many for five more; tuned
_FEW_STEPS = 3  # a descent that stalls sooner has met roughness
_EARLY_STEPS = 5  # one that stalls sooner may need coarser differences
_FINER = 100  # the next step is expected to be so much shorter, after a search that found nothing
# The merit's weight on a column: over its multiplier, and for a violation of length one, over the objective's slope.
_PENALTY_OVER_MULTIPLIER = 1.5
_LEAST_PENALTY, _RESTORING_PENALTY = 0.1, 1e6
_LEAST_LESSENING = 1e-2  # of the violation: a step that promises less has found its minimum
_HOPELESS = 1e-3  # two steps' gains, over the gap to the value to beat


class Verdict(StrEnum):
    CONVERGED = "converged"  # at a point that meets the Karush-Kuhn-Tucker conditions
    INFEASIBLE = "infeasible"  # at a local minimum of the violation
    BEATEN = "beaten"  # it was settling above the value to beat
    STALLED = "stalled"  # after some progress, on a kink or in noise
    ROUGH = "rough"  # the gradients were of no use


class Outcome(NamedTuple):
    verdict: Verdict
    point: np.ndarray
    value: float
    g: np.ndarray
    is_feasible: bool
    multipliers: np.ndarray
    precision: float  # of the value, if it has converged
    last_length: float  # of its steps, in units


class Descent:
    """From `start`, a point of a polytope with no integer coordinates, whose row of `results` is known."""

    def __init__(self, polytope: Polytope, start: np.ndarray, results: np.ndarray, is_equality: np.ndarray) -> None:
        self.start = start
        self.sampler = Sampler(polytope, start)
        self.n = n = polytope.coordinates.size
        centre = Sample(np.zeros(n), float(results[0]), results[1:])
        self.model = LinearModel(self.sampler.region, is_equality, centre, np.zeros(n), np.zeros((is_equality.size, n)))
        self.radius = FIRST_RADIUS
        self.multipliers = np.zeros(is_equality.size)
        self.secants: deque[Secant] = deque(maxlen=min(2 * n + 5, _MOST_SECANTS))
        self.hessian = np.eye(n)
        self.range = 0.0  # of the objective, over one unit at the start
        self.gains: list[float] = []  # of the steps so far
        self.next_gain = self.next_length = 0.0  # guesses

    def run(self, radius: float, to_beat: float) -> Asking[Outcome]:
        """Descend until that stops paying."""
        self.radius = radius
        verdict = yield from self._descend(to_beat)
        if verdict == Verdict.STALLED and len(self.gains) < _FEW_STEPS:
            verdict = Verdict.ROUGH
        end, trials = self.model.centre, self._trials()
        tolerances = np.maximum(trials.tolerances, self.model.is_equality * EQUALITY_TOLERANCE)
        precision = HARDLY_MEASURABLE * trials.negligible + _NEGLIGIBLE * self.range
        precision += 2 * float(abs(self.multipliers) @ tolerances)
        length = max((abs(each.change).max().item() for each in list(self.secants)[-_FEW_STEPS:]), default=radius)
        point = self.sampler.points(end.position[None])[0] if end.position.any() else self.start
        return Outcome(verdict, point, end.value, end.g, trials.is_feasible(end), self.multipliers, precision, length)

    def _descend(self, to_beat: float) -> Asking[Verdict]:
        model = self.model
        if not np.isfinite([model.centre.value, *model.centre.g]).all():
            return Verdict.ROUGH
        if not self.n:
            return Verdict.CONVERGED if self._trials().is_feasible(model.centre) else Verdict.INFEASIBLE
        if not (yield from self._first_gradients()):
            return Verdict.ROUGH
        if model.is_equality.any() and to_beat == math.inf and not (yield from self._meet_constraints()):
            return Verdict.ROUGH
        failures = 0
        for _ in range(_STEPS_A_VARIABLE * (self.n + 5)):
            step = model.step(self.hessian, self.radius)
            if step is None:
                return Verdict.STALLED
            self.multipliers = step.multipliers
            trials = self._trials()
            promise, length = trials.promise(step, self.hessian), abs(step.change).max()
            is_feasible = trials.is_feasible(model.centre)
            if is_feasible and (promise <= trials.negligible or length < _TINY_STEP):
                return (yield from self._check_convergence(step))
            if step.is_relaxed and not model.lessens_violation(step, _LEAST_LESSENING, self.radius):
                return Verdict.INFEASIBLE if model.jacobian[step.levels != 0].any() else Verdict.ROUGH
            found = yield from trials.search(step)
            if not self.gains and trials.line_promise() < math.inf:  # beside a minimum, the slope understates it
                self.range = max(self.range, trials.first_bend / max(step.change @ step.change, 1))
            if found:
                failures = 0
                if verdict := (yield from self._move(trials, *found, to_beat)):
                    return verdict
                continue
            is_done = min(promise, trials.line_promise()) < HARDLY_MEASURABLE * self._negligible()
            if is_feasible and (is_done or length < SAME_PLACE):
                return (yield from self._check_convergence(step))
            failures += 1
            if not (yield from self._differ_anew(failures)):
                return Verdict.INFEASIBLE if step.is_relaxed else Verdict.STALLED
        return Verdict.STALLED

    def _negligible(self) -> float:
        size = abs(self.model.centre.value)
        return max(_NEGLIGIBLE * min(size, self.range), 4 * EPSILON * size)

    def _trials(self, least_penalty: float = _LEAST_PENALTY) -> Trials:
        model, slopes = self.model, self.model.slopes()
        least = least_penalty * (np.linalg.norm(model.gradient) or self.range) / slopes
        penalties = np.maximum(_PENALTY_OVER_MULTIPLIER * abs(self.multipliers), least)
        # An equality in large units holds as finely as floating point allows.
        resolutions = 4 * abs(model.jacobian) @ self.sampler.resolution(model.centre.position)
        tolerances = np.where(model.is_equality, np.maximum(EQUALITY_TOLERANCE * np.minimum(slopes, 1), resolutions), 0)
        return Trials(self.sampler, model, self.hessian, self.radius, penalties, tolerances, self._negligible())

    def _measure_gradients(self) -> Asking[bool]:
        steps = FIRST_DIFFERENCE * np.eye(self.n)
        if self.gains:
            steps = self.sampler.steps_along(self.hessian, self.model.centre, self.next_gain, self.next_length)
        return (yield from self.sampler.measure_gradients(self.model, steps))

    def _estimate_hessian(self) -> None:
        default = _FIRST_CURVATURE * self.range / FIRST_RADIUS
        self.hessian = estimate_hessian(self.n, self.secants, self.multipliers, default)

    def _first_gradients(self) -> Asking[bool]:
        model = self.model
        if not (yield from self._measure_gradients()):
            return False
        rise, wanted = FIRST_DIFFERENCE * np.linalg.norm(model.gradient), _LEAST_RISE * abs(model.centre.value)
        if rise < wanted:
            self.sampler.least_difference = min(FIRST_DIFFERENCE * wanted / rise, COARSE_DIFFERENCE)
            if not (yield from self._measure_gradients()):
                return False
        self.range = float(np.linalg.norm(model.gradient)) or abs(model.centre.value) or 1.0
        self._estimate_hessian()
        return True

    def _meet_constraints(self) -> Asking[bool]:
        """No sample meets an equality by chance, so a first answer is worth a gradient. Returns whether to go on."""
        model, trials = self.model, self._trials(_RESTORING_PENALTY)
        step = replace(model, gradient=np.zeros(self.n)).step(np.eye(self.n), self.radius)
        if step is None or not step.change.any() or trials.is_feasible(model.centre):
            return True
        sample = yield from trials.approach((yield from self.sampler.sample(step.change)))
        if sample is model.centre:
            return True
        model.centre = sample
        return (yield from self._measure_gradients())

    def _move(self, trials: Trials, sample: Sample, step: Step, to_beat: float) -> Asking[Verdict | None]:
        """Make `sample` the centre, and learn from the gradients there. Returns a verdict if that ends the descent."""
        model, before = self.model, replace(self.model)
        change = sample.position - model.centre.position
        self.next_gain, self.next_length = max(trials.gain(sample), 0), abs(change).max()
        self.gains.append(self.next_gain)
        widest = max(FIRST_RADIUS, _GROWTH * abs(sample.position).max())
        self.radius = min(max(_GROWTH * self.next_length, trials.radius / _SHRINKAGE), widest)
        model.centre, self.multipliers = sample, step.multipliers
        if len(self.gains) >= _FEW_STEPS and sum(self.gains[-2:]) < _HOPELESS * (trials.merit(sample) - to_beat):
            return Verdict.BEATEN
        if self.next_length < SAME_PLACE and step.is_vertex:
            return None
        if not (yield from self._measure_gradients()):
            return Verdict.STALLED
        if change.any():
            self.secants.append(Secant(change, model.gradient - before.gradient, model.jacobian - before.jacobian))
            self._estimate_hessian()
        return None if np.isfinite(self.hessian).all() else Verdict.STALLED

    def _differ_anew(self, failures: int) -> Asking[bool]:
        """After a search that found nothing, try finer differences and then coarse ones. False if both were tried."""
        self.radius /= _GROWTH
        if failures == 1 and self.gains:
            self.next_length /= _FINER
            self.next_gain /= _FINER**2
        elif self.sampler.least_difference < COARSE_DIFFERENCE and len(self.gains) < _EARLY_STEPS:
            self.sampler.least_difference = COARSE_DIFFERENCE
            self.secants.clear()
            self._estimate_hessian()
        else:
            return False
        return (yield from self._measure_gradients())

    def _check_convergence(self, step: Step) -> Asking[Verdict]:
        sampler, model, noise = self.sampler, self.model, HARDLY_MEASURABLE * self._negligible()
        is_plateau = not model.gradient.any() and not self.secants
        if is_plateau or (yield from is_kink(sampler, model, step, noise)):
            return Verdict.STALLED
        return (
            Verdict.STALLED if (yield from has_slope(sampler, model, step, self.hessian, noise)) else Verdict.CONVERGED
        )
