"""A constrained descent: sequential quadratic programming on finite differences, within a trust region.

It follows Nocedal and Wright (2006), chapter 18, with the l1 merit function. It spends single evaluations to save whole
gradients: on a step's length, and on Broyden's iteration back onto the constraints. It is a generator that yields
points, and is sent a row for each with its value and then its columns g.

Constants marked "tuned" were chosen on CEC 2006, enoppy's designs and bbob-constrained together.
"""

import math
from collections import deque
from enum import StrEnum
from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space

from fastevo.es.parts.constrained.subproblem import LinearModel, Region, Sample, Step, steps_within
from fastevo.es.parts.local_search import Asking
from fastevo.es.problem.constraints import EQUALITY_TOLERANCE, violations
from fastevo.es.problem.polytope import Polytope

_EPSILON = float(np.finfo(float).eps)

# Lengths, in units.
FIRST_RADIUS = 3.0  # tuned
_GROWTH = 4.0  # of the radius over the last step, and of one trial over the one before
_FIRST_DIFFERENCE, _LONGEST_DIFFERENCE = 1e-6, 1e-5
_COARSE_DIFFERENCE = 1e-3  # for values that are rounded or slightly noisy
_NEAR = 1e-4  # a bound is
_TINY_STEP = 1e-11  # as CMA-ES's `tolxrel`
_SAME_PLACE = 1e-7  # a shorter step leaves the gradients as they are
_CLEARANCE = 0.01  # of a difference's length, from a curved constraint beyond which there are no values

# The Hessian.
_FIRST_CURVATURE = 1e-3  # of the gradient over the radius: the first step goes as far as it may
_UNSEEN_CURVATURE = 0.5  # of the least curvature seen, in directions that no step has taken; tuned
_DAMPING = 0.2  # Powell (1978)
_MOST_PAIRS = 60

# The merit function, and what is worth an evaluation.
_PENALTY_OVER_MULTIPLIER = 1.5
_LEAST_PENALTY = 0.1  # of the objective's slope, for a violation of the same length; tuned
_WORTH_RETRY, _WORTH_CORRECTION, _WORTH_AT_VERTEX = 0.2, 0.02, 2e-6  # shares of the step's gain; tuned
_SLOW_CONTRACTION = 0.6  # of the distance from the constraints, at which corrections end; tuned
_MOST_TRIALS, _MOST_RETRIES = 8, 3

# Shares of the objective's size.
_NEGLIGIBLE = 1e-13
_HARDLY_MEASURABLE = 1e4  # times that: if no step finds so small a gain, it was rounding error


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
    """One descent from `start`, a point of a polytope that has no integer coordinates."""

    def __init__(self, polytope: Polytope, start: np.ndarray, is_equality: np.ndarray, radius: float) -> None:
        self.polytope, self.is_equality = polytope, is_equality
        self.origin, self.units = start[polytope.coordinates], polytope.units
        self.n = self.origin.size
        self.region = Region(
            (polytope.lower - self.origin) / self.units,
            (polytope.upper - self.origin) / self.units,
            polytope.rows * self.units,
            polytope.limits - polytope.rows @ self.origin,
        )
        self.radius, self.hessian = radius, np.eye(self.n)
        self.first_slope = 1.0  # the objective's, which stands for its range
        self.multipliers = self.penalties = np.zeros(is_equality.size)
        self.tolerances = np.zeros(is_equality.size)
        self.pairs: deque[tuple[np.ndarray, np.ndarray, np.ndarray]] = deque(maxlen=min(2 * self.n + 5, _MOST_PAIRS))
        self.gains: list[float] = []  # of the steps so far
        self.prospect = self.last_length = 0.0  # guesses at the next step's gain and length
        self.line_promise = math.inf  # the most that a parabola through the last search's first trial can gain
        self.least_difference = 0.0
        self.has_holes = False  # whether the objective has failed beside a point where it had a value

    def run(self, results: np.ndarray, to_beat: float) -> Asking[Outcome]:
        """Descend until that stops paying, given the row of results at the start."""
        start = Sample(np.zeros(self.n), float(results[0]), results[1:])
        flat = np.zeros((self.is_equality.size, self.n))
        self.model = LinearModel(self.region, self.is_equality, start, np.zeros(self.n), flat)
        verdict = Verdict.ROUGH
        if not self.n and math.isfinite(self._merit(start)):
            self.tolerances = self.is_equality * EQUALITY_TOLERANCE
            verdict = Verdict.CONVERGED if self._is_feasible(start) else Verdict.INFEASIBLE
        elif math.isfinite(self._merit(start)) and (yield from self._first_gradients()):
            verdict = yield from self._iterate(to_beat)
        if verdict == Verdict.STALLED and len(self.gains) < 3:
            verdict = Verdict.ROUGH
        end = self.model.centre
        point = self._points(end.position[None])[0]
        precision = _HARDLY_MEASURABLE * self._negligible() + _NEGLIGIBLE * self.first_slope
        precision += 2 * abs(self.multipliers) @ np.maximum(self.tolerances, self.is_equality * EQUALITY_TOLERANCE)
        length = max((abs(change).max() for change, _, _ in list(self.pairs)[-3:]), default=self.radius)
        return Outcome(verdict, point, end.value, end.g, self._is_feasible(end), self.multipliers, precision, length)

    def _iterate(self, to_beat: float) -> Asking[Verdict]:
        failures = 0
        for _ in range(6 * (self.n + 5)):
            centre, radius = self.model.centre, self.radius
            step = self.model.step(self.hessian, radius)
            if step is None:
                return Verdict.STALLED
            self._weigh_violations(step)
            promise, length = self._promise(step, self.hessian), abs(step.change).max()
            if self._is_feasible(centre) and (promise <= self._negligible() or length < _TINY_STEP):
                return (yield from self._check_convergence(step))
            if step.is_relaxed and self._is_least_violation(step):
                return Verdict.INFEASIBLE if self.model.jacobian[step.levels != 0].any() else Verdict.ROUGH
            found = yield from self._search(step)
            if found is None:
                failures += 1
                is_done = (
                    min(promise, self.line_promise) < _HARDLY_MEASURABLE * self._negligible() or length < _SAME_PLACE
                )
                if is_done and self._is_feasible(centre):
                    return (yield from self._check_convergence(step))
                self.radius = radius / 10
                if not (yield from self._differ_anew(failures)):
                    return Verdict.INFEASIBLE if step.is_relaxed and self.gains else Verdict.STALLED
                continue
            failures = 0
            if not (yield from self._move(*found, to_beat)):
                return Verdict.BEATEN if self._is_beaten(to_beat) else Verdict.STALLED
        return Verdict.STALLED

    def _points(self, positions: np.ndarray) -> np.ndarray:
        polytope, region = self.polytope, self.region
        coordinates = (self.origin + self.units * positions).clip(polytope.lower, polytope.upper)
        rounding = 16 * _EPSILON * (1 + abs(positions))
        coordinates = np.where(positions <= region.lower + rounding, polytope.lower, coordinates)
        coordinates = np.where(positions >= region.upper - rounding, polytope.upper, coordinates)
        return polytope.complete(polytope.repaired(coordinates))

    def _sample(self, position: np.ndarray) -> Asking[Sample]:
        position = position.clip(self.region.lower, self.region.upper)
        results = yield self._points(position[None])
        return Sample(position, float(results[0, 0]), results[0, 1:])

    def _merit(self, sample: Sample) -> float:
        merit = sample.value + float(self.penalties @ violations(sample.g, self.is_equality))
        return merit if math.isfinite(merit) else math.inf

    def _is_feasible(self, sample: Sample) -> bool:
        return bool((violations(sample.g, self.is_equality) <= self.tolerances).all())

    def _resolution(self, position: np.ndarray) -> np.ndarray:
        """The least change of each coordinate that floating point is sure to keep."""
        return 2 * _EPSILON * (abs(self.origin / self.units + position) + abs(position))

    def _negligible(self) -> float:
        size = abs(self.model.centre.value)
        return max(_NEGLIGIBLE * min(size, self.first_slope), 4 * _EPSILON * size)

    def _weigh_violations(self, step: Step) -> None:
        self.multipliers = step.multipliers
        slope = np.linalg.norm(self.model.gradient) or self.first_slope
        least = _LEAST_PENALTY * slope / self.model.slopes()
        self.penalties = np.maximum(_PENALTY_OVER_MULTIPLIER * abs(step.multipliers), least)

    def _promise(self, step: Step, hessian: np.ndarray) -> float:
        """The gain in merit that the models predict."""
        model, change = self.model, step.change
        value = model.gradient @ change + change @ hessian @ change / 2
        predicted = Sample(change, value, model.centre.g + model.jacobian @ change)
        return self._merit(model.centre._replace(value=0.0)) - self._merit(predicted)

    def _is_least_violation(self, step: Step) -> bool:
        """Whether the violation hardly falls within reach of a step, and that is not for want of reach."""
        now = np.linalg.norm(violations(self.model.centre.g, self.is_equality) / self.model.slopes())
        lessening = now - np.linalg.norm(step.levels / self.model.slopes())
        return bool(lessening < 1e-3 * min(now, self.radius))

    def _is_beaten(self, to_beat: float) -> bool:
        return len(self.gains) > 2 and sum(self.gains[-2:]) < 1e-3 * (self._merit(self.model.centre) - to_beat)

    def _search(self, step: Step) -> Asking[tuple[Sample, Step] | None]:
        """A point of better merit and the step that led there, or None."""
        model, hessian, retries = self.model, self.hessian, 0
        earlier: tuple[Sample, Step] | None = None
        for count in range(_MOST_TRIALS):
            trial = yield from self._sample(model.centre.position + step.change)
            if count == 0:
                self._note_first_trial(trial, step)
            if (
                earlier
                and self._merit(earlier[0]) < self._merit(trial)
                and self._rise(*earlier) < self._rise(trial, step)
            ):
                trial, step = earlier
            elif retries < _MOST_RETRIES and (retry := self._retry(trial, step, hessian)):
                earlier, retries = (trial, step), retries + 1
                step, hessian = retry
                continue
            trial = yield from self._correct(trial, step)
            if earlier:
                trial = min(trial, earlier[0], key=self._merit)
            if self._merit(trial) < self._merit(model.centre) or self._restores(trial, model.centre):
                return trial, step
            self.radius, earlier = abs(step.change).max() / _GROWTH, None
            shorter = model.step(hessian, self.radius) if self.radius else None
            if shorter is None or self._promise(shorter, hessian) < self._negligible():
                break
            step = shorter
        return None

    def _note_first_trial(self, trial: Sample, step: Step) -> None:
        """Beside a minimum, the curvature and not the slope shows the objective's range and what is left to gain."""
        slope, bend = float(self.model.gradient @ step.change), self.model.remainder(trial, step.multipliers)
        self.line_promise = slope**2 / (4 * bend) if 0 < -slope < bend < math.inf else math.inf
        if not self.gains and self.line_promise < math.inf:
            self.first_slope = max(self.first_slope, bend / max(step.change @ step.change, 1))

    def _restores(self, trial: Sample, sample: Sample, leeway: float = 0.0) -> bool:
        """Whether `trial` is feasible where `sample` is not, for a loss that does not matter."""
        loss = self._merit(trial) - self._merit(sample)
        is_cheap = loss <= max(leeway, _HARDLY_MEASURABLE * self._negligible())
        return is_cheap and self._is_feasible(trial) and not self._is_feasible(sample)

    def _rise(self, trial: Sample, step: Step) -> float:
        """The objective's change if the trial were corrected onto the constraints."""
        return float(self.model.gradient @ step.change) + self.model.remainder(trial, step.multipliers)

    def _retry(self, trial: Sample, step: Step, hessian: np.ndarray) -> tuple[Step, np.ndarray] | None:
        """A step by the curvature that the trial has shown, with that Hessian, if it is worth an evaluation."""
        model, image = self.model, hessian @ step.change
        expected = step.change @ image
        if step.is_relaxed or not (expected > 0 and math.isfinite(self._merit(trial))):
            return None
        ratio = max(2 * model.remainder(trial, step.multipliers) / expected, 1 / _GROWTH)
        hessian = hessian + (ratio - 1) * np.outer(image, image / expected)
        other = model.step(hessian, self.radius) if np.isfinite(hessian).all() else None
        if other is None:
            return None
        extra = self._promise(other, hessian) - self._promise(step, hessian)
        has_overshot = extra > 0 and self._rise(trial, step) > 0 and self._is_feasible(model.centre)
        if has_overshot or extra > _WORTH_RETRY * abs(self._merit(model.centre) - self._merit(trial)):
            return other, hessian
        return None

    def _correct(self, trial: Sample, step: Step) -> Asking[Sample]:
        """Bring a trial back onto the constraints that the step aimed at, while that pays."""
        model, change, slopes = self.model, step.change, self.model.slopes()
        length = float(np.linalg.norm(change))
        if not length:
            return trial
        metric = self.hessian + change @ self.hessian @ change / length**2 * np.eye(self.n)
        is_held = self.is_equality | (step.multipliers > 0)
        worth = _WORTH_AT_VERTEX if step.is_vertex else _WORTH_CORRECTION
        best, jacobian, last_distance = trial, model.jacobian.copy(), math.inf
        for count in range(6 + self.n // 2):
            misses = violations(trial.g - step.levels, is_held)
            distance = float(np.linalg.norm(misses / slopes))
            if not distance <= (_SLOW_CONTRACTION if count > 1 else 1.0) * last_distance:
                break
            gain = self._merit(model.centre) - self._merit(trial)
            pays = self.penalties @ misses > max(worth * gain, self._negligible())
            if not distance or not (pays or not (step.is_relaxed or self._is_feasible(trial))):
                break
            # Aiming inside by about the next error makes most corrected points feasible. Both factors are tuned.
            depth = distance * (min(0.1, distance / length) if pays else 0.5)
            margins = depth * slopes + abs(jacobian) @ self._resolution(trial.position)
            margins *= ~self.is_equality & (is_held | (misses > 0))
            shifted = trial._replace(g=trial.g - step.levels)
            here = LinearModel(self.region, self.is_equality, shifted, -step.multipliers @ jacobian, jacobian)
            correction = here.step(metric, max(abs(change).max(), _SAME_PLACE), margins)
            if correction is None or correction.is_relaxed or not correction.change.any():
                break
            last, last_distance, moved = trial, distance, correction.change
            trial = yield from self._sample(trial.position + moved)
            jacobian += np.outer(trial.g - last.g - jacobian @ moved, moved / (moved @ moved))
            if self._restores(trial, best, 0.1 * gain) or (
                self._merit(trial) < self._merit(best) and not self._restores(best, trial)
            ):
                best = trial
        return best

    def _move(self, sample: Sample, step: Step, to_beat: float) -> Asking[bool]:
        """Make `sample` the centre, and learn from the gradients there. Returns whether to go on."""
        model = self.model
        change = sample.position - model.centre.position
        self.prospect, self.last_length = max(self._merit(model.centre) - self._merit(sample), 0), abs(change).max()
        self.gains.append(self.prospect)
        widest = max(FIRST_RADIUS, _GROWTH * abs(sample.position).max())
        self.radius = min(max(_GROWTH * self.last_length, self.radius / 3), widest)
        gradient, jacobian, model.centre = model.gradient, model.jacobian, sample
        if self._is_beaten(to_beat):
            return False
        if self.last_length < _SAME_PLACE and step.is_vertex:
            return True
        if not (yield from self._differences()):
            return False
        if change.any():
            self.pairs.append((change, model.gradient - gradient, model.jacobian - jacobian))
            self._rebuild_hessian(step.multipliers)
        return bool(np.isfinite(self.hessian).all())

    def _rebuild_hessian(self, multipliers: np.ndarray) -> None:
        """Damped BFGS over the remembered steps, all with the latest multipliers."""
        pairs = [(change, objective + multipliers @ columns) for change, objective, columns in self.pairs]
        curvatures = [change @ turn / (change @ change) for change, turn in pairs]
        least = min((each for each in curvatures if each > 0), default=0.0)
        hessian = np.eye(self.n) * (_UNSEEN_CURVATURE * least or _FIRST_CURVATURE * self.first_slope / FIRST_RADIUS)
        for change, turn in pairs:
            image = hessian @ change
            expected, curvature = change @ image, change @ turn
            if not expected > 0:
                continue
            if curvature < _DAMPING * expected:
                share = (1 - _DAMPING) * expected / (expected - curvature)
                turn, curvature = share * turn + (1 - share) * image, _DAMPING * expected
            hessian += np.outer(turn, turn / curvature) - np.outer(image, image / expected)
        self.hessian = hessian

    def _first_gradients(self) -> Asking[bool]:
        if not (yield from self._differences()):
            return False
        rise = _FIRST_DIFFERENCE * np.linalg.norm(self.model.gradient)
        wanted = 1e5 * _EPSILON * abs(self.model.centre.value)  # five digits
        if rise < wanted:
            self.least_difference = min(_FIRST_DIFFERENCE * wanted / rise, _COARSE_DIFFERENCE)
            if not (yield from self._differences()):
                return False
        self.first_slope = float(np.linalg.norm(self.model.gradient)) or 1.0
        self.hessian *= _FIRST_CURVATURE * self.first_slope / FIRST_RADIUS
        return True

    def _differ_anew(self, failures: int) -> Asking[bool]:
        """After a search that found nothing, try finer differences and then coarse ones. False if both were tried."""
        if failures == 1 and self.gains:
            self.prospect *= 1e-4
            self.last_length *= 1e-2
        elif self.least_difference < _COARSE_DIFFERENCE and len(self.gains) < 5:
            self.least_difference = _COARSE_DIFFERENCE
            self.pairs.clear()
            self._rebuild_hessian(self.multipliers)
        else:
            return False
        return (yield from self._differences())

    def _difference_steps(self) -> np.ndarray:
        """Rows along the Hessian's axes, so that a stiff direction cannot drown a soft one."""
        centre, region = self.model.centre, self.region
        lengths, axes = np.full(self.n, _FIRST_DIFFERENCE), np.eye(self.n)
        if self.gains:
            free = np.minimum(centre.position - region.lower, region.upper - centre.position) > _NEAR
            curvatures = self.hessian.diagonal().copy()
            curvatures[free], axes[np.ix_(free, free)] = np.linalg.eigh(self.hessian[np.ix_(free, free)])
            rise = 1e-7 * self.prospect + 4 * _EPSILON * abs(centre.value)
            longest = min(_LONGEST_DIFFERENCE, max(1e-2 * self.last_length, 1e-9))
            lengths = np.minimum(np.sqrt(rise / np.maximum(curvatures, 1e-300)), longest)
        shortest = max(self.least_difference, 500 * self._resolution(centre.position).max(), 1e-14)
        return (axes * np.maximum(lengths, shortest)).T

    def _inside(self, steps: np.ndarray) -> np.ndarray:
        """Short steps from the centre, turned to where the objective may be called and should have a value."""
        model = self.model
        rows, slack = self.region.walls(model.centre.position, math.inf)
        clearances = np.zeros(len(rows))
        if self.has_holes:
            met = ~self.is_equality & (model.centre.g <= 0)
            rows, slack = np.vstack([rows, model.jacobian[met]]), np.concatenate([slack, -model.centre.g[met]])
            clearances = np.pad(clearances, (0, met.sum()), constant_values=_CLEARANCE)
        return steps_within(steps, rows, slack, clearances)

    def _differences(self) -> Asking[bool]:
        """Measure the gradients at the centre. Returns whether they are finite."""
        model, centre = self.model, self.model.centre
        steps, base = self._inside(self._difference_steps()), np.append(centre.value, centre.g)
        rises = (yield self._points(centre.position + steps)) - base
        failed = ~np.isfinite(rises).all(axis=1)
        if failed.any():
            self.has_holes = True
            if np.isfinite(rises[:, 1:]).all():
                model.jacobian = _slopes(steps, rises[:, 1:]).T
            steps[failed] = self._inside(-steps[failed])
            rises[failed] = (yield self._points(centre.position + steps[failed])) - base
        if not np.isfinite(rises).all():
            return False
        slopes = _slopes(steps, rises)
        model.gradient, model.jacobian = slopes[:, 0], slopes[:, 1:].T
        resolution = 4 * abs(model.jacobian) @ self._resolution(centre.position)
        self.tolerances = self.is_equality * np.maximum(EQUALITY_TOLERANCE * np.minimum(model.slopes(), 1), resolution)
        return bool(np.isfinite(slopes.T @ slopes).all())

    def _check_convergence(self, step: Step) -> Asking[Verdict]:
        """The models see no gain. They could be wrong on a plateau, on a kink, or along a valley not yet tried."""
        is_plateau = not self.model.gradient.any() and not self.pairs
        if is_plateau or (yield from self._is_kink(step)) or (yield from self._has_slope(step)):
            return Verdict.STALLED
        return Verdict.CONVERGED

    def _is_kink(self, step: Step) -> Asking[bool]:
        """Whether the Lagrangian leaves its linear model like a cone, and not like a parabola."""
        model = self.model
        rng, length = np.random.default_rng(0), max(_NEAR, 100 * self.least_difference)
        direction = self._inside(length * rng.uniform(0.5, 1, (1, self.n)) * rng.choice([-1, 1], self.n))[0]
        far = model.remainder((yield from self._sample(model.centre.position + direction)), step.multipliers)
        noise = _HARDLY_MEASURABLE * self._negligible()
        if abs(far) <= 1e-4 * length * np.linalg.norm(model.gradient) + noise:
            return False
        near = model.remainder((yield from self._sample(model.centre.position + direction / 16)), step.multipliers)
        return not abs(near) <= abs(far) / 64 + noise

    def _has_slope(self, step: Step) -> Asking[bool]:
        """Whether the Lagrangian really falls along an axis of the tangent space, as far as its gradient says."""
        model, centre = self.model, self.model.centre
        if step.is_vertex:
            return False
        normals = step.active_rows / np.maximum(np.linalg.norm(step.active_rows, axis=1, keepdims=True), 1e-300)
        tangents = null_space(normals) if len(normals) else np.eye(self.n)
        axes = (tangents @ np.linalg.eigh(tangents.T @ self.hessian @ tangents)[1]).T
        slopes = axes @ model.gradient
        fall = 10 * _HARDLY_MEASURABLE * self._negligible()
        changes = -axes * (fall / slopes)[:, None]
        rows, slack = self.region.walls(centre.position, math.inf)
        rounding = 1e-12 * np.outer(np.linalg.norm(changes, axis=1), np.linalg.norm(rows, axis=1))
        changes = changes[np.isfinite(changes).all(axis=1) & (changes @ rows.T <= slack + rounding).all(axis=1)]
        if not (fall and len(changes)):
            return False
        results = yield self._points(centre.position + changes)
        falls = centre.value - results[:, 0] + (centre.g - results[:, 1:]) @ step.multipliers
        return bool((abs(falls - fall) < fall / 2).any())


def _slopes(steps: np.ndarray, rises: np.ndarray) -> np.ndarray:
    """A column of slopes for each column of rises along the rows of `steps`."""
    lengths = np.linalg.norm(steps, axis=1, keepdims=True)
    return np.linalg.lstsq(steps / lengths, rises / lengths)[0]
