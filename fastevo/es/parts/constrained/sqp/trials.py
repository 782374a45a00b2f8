"""One step of a descent: single evaluations, which are cheap beside a gradient, until one has a better merit.

They mend the step's length by the curvature that they show, and bring it back onto the constraints by Broyden's method.
The merit is the value plus weighted violations (Nocedal and Wright 2006, section 18.3).
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from fastevo.es.parts.constrained.sqp.sampler import Sampler
from fastevo.es.parts.constrained.sqp.subproblem import LinearModel, Sample, Step
from fastevo.es.parts.local_search import Asking
from fastevo.es.problem.constraints import violations

HARDLY_MEASURABLE = 1e4  # times a negligible gain: if no step finds so small a one, it was rounding error
SAME_PLACE = 1e-7  # in units: a shorter step leaves the gradients as they are
# The rest are tuned. These are the shares of a step's gain that another evaluation must promise.
_WORTH_RETRY, _WORTH_CORRECTION, _WORTH_AT_VERTEX = 0.2, 0.02, 2e-6
_WORTH_FEASIBILITY = 0.1  # the share that may be given up for a feasible point
_WORTH_APPROACH = 0.2  # of the distance from the constraints
_MOST_TRIALS, _MOST_RETRIES, _MOST_CORRECTIONS = 8, 3, 8  # the last grows by one for every two variables
_LENGTH_RATIO = 4.0  # the most by which a retry grows, and by which the radius shrinks
_SLOW_CONTRACTION = 0.6  # of the distance from the constraints, at which corrections end
_DEPTH, _LAST_DEPTH = 0.1, 0.5  # of that distance, by which a correction aims inside; the second if only that matters


@dataclass
class Trials:
    sampler: Sampler
    model: LinearModel
    hessian: np.ndarray
    radius: float
    penalties: np.ndarray  # the merit's weight on each column
    tolerances: np.ndarray  # by how much each may miss
    negligible: float  # a gain
    first_slope: float = 0.0  # along the first trial, and
    first_bend: float = math.inf  # what the Lagrangian rose beyond that

    def merit(self, sample: Sample) -> float:
        merit = sample.value + float(self.penalties @ violations(sample.g, self.model.is_equality))
        return merit if math.isfinite(merit) else math.inf

    def gain(self, sample: Sample) -> float:
        return self.merit(self.model.centre) - self.merit(sample)

    def is_feasible(self, sample: Sample) -> bool:
        return bool((violations(sample.g, self.model.is_equality) <= self.tolerances).all())

    def promise(self, step: Step, hessian: np.ndarray) -> float:
        """The gain that the models predict."""
        model, change = self.model, step.change
        value = model.gradient @ change + change @ hessian @ change / 2
        predicted = Sample(change, value, model.centre.g + model.jacobian @ change)
        return self.merit(model.centre._replace(value=0.0)) - self.merit(predicted)

    def line_promise(self) -> float:
        """If the first trial overshot: the most that a parabola through it can gain."""
        if 0 < -self.first_slope < self.first_bend < math.inf:
            return self.first_slope**2 / (4 * self.first_bend)
        return math.inf

    def search(self, step: Step) -> Asking[tuple[Sample, Step] | None]:
        """A point of better merit and the step that led there, or None. A failure shrinks `radius`."""
        model, hessian, retries = self.model, self.hessian, 0
        earlier: tuple[Sample, Step] | None = None
        for count in range(_MOST_TRIALS):
            trial = yield from self.sampler.sample(model.centre.position + step.change)
            if count == 0:
                self.first_slope = float(model.gradient @ step.change)
                self.first_bend = model.remainder(trial, step.multipliers)
            if earlier and self.gain(earlier[0]) > self.gain(trial) and self._rise(*earlier) < self._rise(trial, step):
                trial, step = earlier
            elif retries < _MOST_RETRIES and (retry := self._retry(trial, step, hessian)):
                earlier = trial, step
                step, hessian = retry
                retries += 1
                continue
            trial = yield from (self.approach(trial) if step.is_relaxed else self._correct(trial, step))
            if earlier:
                trial = min(trial, earlier[0], key=self.merit)
            if self.gain(trial) > 0 or self._restores(trial, model.centre):
                return trial, step
            earlier = None
            self.radius = abs(step.change).max() / _LENGTH_RATIO
            shorter = model.step(hessian, self.radius) if self.radius else None
            if shorter is None or self.promise(shorter, hessian) < self.negligible:
                break
            step = shorter
        return None

    def _restores(self, trial: Sample, sample: Sample, leeway: float = 0.0) -> bool:
        """Whether `trial` is feasible where `sample` is not, for a loss that does not matter."""
        is_cheap = self.merit(trial) - self.merit(sample) <= max(leeway, HARDLY_MEASURABLE * self.negligible)
        return is_cheap and self.is_feasible(trial) and not self.is_feasible(sample)

    def _rise(self, trial: Sample, step: Step) -> float:
        """The objective's change if the trial were corrected onto the constraints."""
        return float(self.model.gradient @ step.change) + self.model.remainder(trial, step.multipliers)

    def _retry(self, trial: Sample, step: Step, hessian: np.ndarray) -> tuple[Step, np.ndarray] | None:
        """A step by the curvature that the trial has shown, with that Hessian, if it is worth an evaluation."""
        model, image = self.model, hessian @ step.change
        expected = step.change @ image
        if step.is_relaxed or not (expected > 0 and math.isfinite(self.merit(trial))):
            return None
        ratio = max(2 * model.remainder(trial, step.multipliers) / expected, 1 / _LENGTH_RATIO)
        hessian = hessian + (ratio - 1) * np.outer(image, image / expected)
        other = model.step(hessian, self.radius) if np.isfinite(hessian).all() else None
        if other is None:
            return None
        extra = self.promise(other, hessian) - self.promise(step, hessian)
        has_overshot = extra > 0 and self._rise(trial, step) > 0 and self.is_feasible(model.centre)
        return (other, hessian) if has_overshot or extra > _WORTH_RETRY * abs(self.gain(trial)) else None

    def _corrections(self) -> range:
        return range(_MOST_CORRECTIONS + len(self.hessian) // 2)

    def approach(self, trial: Sample) -> Asking[Sample]:
        """After a step towards constraints that were out of reach, go on by secant steps while those gain."""
        here, radius = replace(self.model, gradient=np.zeros(len(self.hessian))), self.radius
        for _ in self._corrections():
            if not self.merit(trial) < self.merit(here.centre):
                return here.centre
            here = here.moved_to(trial)
            radius *= 2
            onward = here.step(np.eye(len(self.hessian)), radius)
            if onward is None or self.is_feasible(trial) or not here.lessens_violation(onward, _WORTH_APPROACH):
                return trial
            trial = yield from self.sampler.sample(trial.position + onward.change)
        return min(trial, here.centre, key=self.merit)

    def _correct(self, trial: Sample, step: Step) -> Asking[Sample]:
        """Bring a trial back onto the constraints that the step aimed at, while that pays or it is infeasible."""
        change, slopes, is_equality = step.change, self.model.slopes(), self.model.is_equality
        length = float(np.linalg.norm(change))
        if not length:
            return trial
        metric = self.hessian + change @ self.hessian @ change / length**2 * np.eye(change.size)
        is_held = is_equality | (step.multipliers > 0)
        worth = _WORTH_AT_VERTEX if step.is_vertex else _WORTH_CORRECTION
        best, here, last_distance = trial, replace(self.model, centre=trial), math.inf
        for count in self._corrections():
            misses = violations(trial.g, is_held)
            distance, gain = float(np.linalg.norm(misses / slopes)), self.gain(trial)
            pays = self.penalties @ misses > max(worth * gain, self.negligible)
            contracts = 0 < distance < (_SLOW_CONTRACTION if count > 1 else 1.0) * last_distance
            if not contracts or (not pays and self.is_feasible(trial)):
                break
            # Aiming inside by about the next error makes most corrected points feasible.
            depth = distance * (min(_DEPTH, distance / length) if pays else _LAST_DEPTH)
            margins = depth * slopes + abs(here.jacobian) @ self.sampler.resolution(trial.position)
            margins[is_equality | ~(is_held | (misses > 0))] = 0
            here.gradient = -step.multipliers @ here.jacobian
            correction = here.step(metric, max(float(abs(change).max()), SAME_PLACE), margins)
            if correction is None or correction.is_relaxed or not correction.change.any():
                break
            trial = yield from self.sampler.sample(trial.position + correction.change)
            here, last_distance = here.moved_to(trial), distance
            is_better = self.merit(trial) < self.merit(best) and not self._restores(best, trial)
            if is_better or self._restores(trial, best, _WORTH_FEASIBILITY * gain):
                best = trial
        return best
