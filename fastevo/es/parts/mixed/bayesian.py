"""Bayesian optimisation for a search's first evaluations, after which CMA-ES goes on from the best point.

With categories, plateaus or noise, a model of all the evaluations gets further in a few hundred of them than a descent
or a local quadratic does. Its cost grows with their cube, so it cannot go on for long.
"""

import math
from functools import partial
from typing import Self

import numpy as np
from scipy.special import log_ndtr

from fastevo._native.threads import single_threaded_blas
from fastevo._stored import Schema, State
from fastevo.es.core.part import Part
from fastevo.es.core.restarts import slack
from fastevo.es.core.search import Search
from fastevo.es.engine.run import Run
from fastevo.es.parts.mixed.acquisition import Box, log_expected_improvement
from fastevo.es.parts.mixed.gaussian_process import GaussianProcess, fit_parameters, initial_parameters
from fastevo.es.problem.constraints import ConstraintValues

_LARGEST_VALUE = 1e150  # squares of larger numbers overflow
_WIDEST_RATIO = 1e50  # of two values' excesses over the least, likewise
_PENALTY_RATIO = 1e3  # of a penalty's excess to the next value's
_LEAST_LEVELS = 3  # distinct values, which are never taken for penalties
# All tuned on bench/es_mixed.py.
_LEAST_DESIGN = 6
_DESIGN_PER_VARIABLE = 2
_PROPOSALS_PER_VARIABLE = 50
_MOST_PROPOSALS = 250
_MOST_POINTS = 300  # in a fit
_REFIT_GROWTH = 1.15  # of the points, between two fits of the hyperparameters
_OFFSETS = math.inf, 1.0, 0.1, 0.01  # the model is of log(value - least + offset), in units of the median's excess
_SETTLED_OFFSET = 100  # points, beyond which trying other offsets costs more than it gains
_CEILING = 0.8  # the quantile at which values are cut off: how bad a bad point is matters little
_PESSIMISM = 0.5  # standard deviations of the values, by which the prior mean lies above their average
_ROUGHNESS = 1e-4  # of the values' variance, that the model must take for noise
_SMOOTH_START = 30  # points, before which the model alone chooses
_SMALL_GAIN = 0.003  # expected, in standard deviations of the values
_TRIAL_PERIOD = 2  # of so many proposals, all but one may go to a rival choice
_RIVAL_PARENTS = 4
_HANDOVER_SPREAD = 0.1  # of the initial one
_NOISY_HANDOVER_SPREAD = 0.3
_PENDING_PATIENCE = 20  # results, beyond three for each pending point, after which the oldest counts as lost


def _warped(values: np.ndarray, offset: float) -> tuple[np.ndarray, float]:
    """Standardised values, and the logarithm of the map's Jacobian, by which two maps' likelihoods compare."""
    excess = values - values.min()
    excess /= max(np.median(excess) or excess.max(), excess.max() / _WIDEST_RATIO) or 1.0
    warped = excess if offset == math.inf else np.log(excess + offset)
    std = warped.std() or 1.0
    log_jacobian = -len(values) * math.log(std) - (0.0 if offset == math.inf else warped.sum())
    return (warped - warped.mean()) / std - _PESSIMISM, log_jacobian


def _without_penalties(values: np.ndarray) -> np.ndarray:
    """With NaN for the highest values if they lie far above all others, as a penalty for a failure does."""
    levels = np.unique(values[np.isfinite(values)]).clip(-_LARGEST_VALUE, _LARGEST_VALUE)
    count = len(levels)
    while count > _LEAST_LEVELS and levels[count - 1] - levels[0] > _PENALTY_RATIO * (levels[count - 2] - levels[0]):
        count -= 1
    clipped = values.clip(-_LARGEST_VALUE, _LARGEST_VALUE)
    return np.where(np.isfinite(values) & (clipped <= levels[count - 1]), clipped, np.nan)


def _negated_upper_bound(model: GaussianProcess, features: np.ndarray) -> np.ndarray:
    means, stds = model.predict(features)
    return -(means + stds)


class BayesianOptimisation(Part):
    """Probes where the expected improvement, times the chance of being feasible, is greatest."""

    name = "bayesian optimisation"
    follows_generations = False
    schema = Schema("""
        choice_counts log_integers batch is_noisy points values constraints asked pending unanswered designed proposals
        is_over parameters constraint_parameters offset next_fit
    """)

    def __init__(
        self, search: Search, choice_counts: np.ndarray, log_integers: np.ndarray, batch: int, is_noisy: bool
    ) -> None:
        self.choice_counts = choice_counts
        self.log_integers = log_integers
        self.batch = batch  # points in a probe
        self.is_noisy = is_noisy
        self.points = np.empty((0, search.space.width))
        self.values = np.empty(0)
        self.constraints = np.empty((0, 0))  # at most zero where met
        self.asked: np.ndarray | None = None  # the probe under way
        self.pending: list[np.ndarray] = []  # handed out, with no result yet
        self.unanswered = 0  # results since the oldest of them was first in line
        self.designed = 0  # rows of the initial design that have been used
        self.proposals = 0
        self.is_over = False
        self.parameters = initial_parameters(search.space.n)
        self.constraint_parameters = initial_parameters(search.space.n)
        self.offset = 0 if is_noisy else 1  # a place in `_OFFSETS`
        self.next_fit = 0.0
        self._box = Box(search.space, choice_counts, log_integers)

    @classmethod
    def from_state(cls, state: State, search: Search) -> Self:
        part = super().from_state(state, search)
        part._box = Box(search.space, part.choice_counts, part.log_integers)
        return part

    # Results.

    def observe(
        self, search: Search, points: np.ndarray, values: np.ndarray, constraints: ConstraintValues | None
    ) -> None:
        if self.is_over:
            return
        known = len(self.points)
        g = np.empty((len(points), 0)) if constraints is None else constraints.g
        if constraints is not None:
            g = np.where(constraints.equality, abs(g), g)
        table = np.full((known + len(points), max(self.constraints.shape[1], g.shape[1])), np.nan)
        table[:known, : self.constraints.shape[1]] = self.constraints
        table[known:, : g.shape[1]] = g
        self.points, self.values = np.vstack([self.points, points]), np.append(self.values, values)
        self.constraints = table
        self._forget_pending(points)

    def withdrawn(self, point: np.ndarray) -> None:
        self.pending = [each for each in self.pending if not np.array_equal(each, point)]

    def _forget_pending(self, answered: np.ndarray) -> None:
        oldest = self.pending[:1]
        self.pending = [point for point in self.pending if not self._box.is_among(point, answered)]
        still_waits = bool(oldest and self.pending) and self.pending[0] is oldest[0]
        self.unanswered = self.unanswered + len(answered) if still_waits else 0
        if self.unanswered > _PENDING_PATIENCE + 3 * len(self.pending):
            del self.pending[0]
            self.unanswered = 0

    def probed(self, search: Search, values: np.ndarray, constraints: ConstraintValues | None) -> None:
        self.asked = None
        if not self.is_over:
            self._move_mean(search)
            search.run.keys[:] = np.min(values, initial=math.inf, where=np.isfinite(values))
            search.count_generation()

    def _move_mean(self, search: Search) -> None:
        """Put the run at the best point. Under noise, that is the one that the model believes in."""
        progress = search.progress
        if self.is_noisy and np.isfinite(self.values).any():
            with single_threaded_blas:
                progress.set_best(*self._believed_best(search), progress.evaluations)
        if progress.best_evaluation or progress.violation < math.inf:
            search.run.mean[:] = search.space.to_search(progress.best_point)

    def _believed_best(self, search: Search) -> tuple[np.ndarray, float]:
        """The point with the lowest upper bound on its value, and that value. With constraints, an evaluated one."""
        rows, model, feasibility = self._models()
        ranked = self.points[rows[self._best_first(rows, model)]]
        if not feasibility:
            rng = np.random.default_rng([search.settings.seed, len(self.points), 6])
            merit = partial(_negated_upper_bound, model)
            ranked, _ = self._box.ranked_candidates(merit, ranked, self._scales(), rng)
        values, mean = self._usable_values(rows), model.predict(self._box.features(ranked[:1]))[0].item()
        return ranked[0], values.mean() + values.std() * (mean + _PESSIMISM)

    def _scales(self) -> np.ndarray:
        return np.minimum(np.exp(self.parameters[:-2]), 1)

    # Proposals.

    def probe(self, search: Search) -> np.ndarray | None:
        if self.asked is None and not self.is_over:
            missing = self._design_size(search) - len(self.points) - len(self.pending)
            self.asked = self._propose(search, missing if missing > 0 else self.batch)
        return self.asked

    def spare_point(self, search: Search) -> np.ndarray | None:
        points = None if self.is_over else self._propose(search, 1)
        return None if points is None else points[0]

    def _design_size(self, search: Search) -> int:
        return max(_DESIGN_PER_VARIABLE * search.space.n, _LEAST_DESIGN)

    def _propose(self, search: Search, count: int) -> np.ndarray | None:
        """Up to `count` points, or None once CMA-ES has taken over."""
        first = len(self.pending)
        most = min(_PROPOSALS_PER_VARIABLE * search.space.n, _MOST_PROPOSALS)
        while len(self.pending) < first + count and self.proposals < most:
            rng = np.random.default_rng([search.settings.seed, self.proposals, 3])
            taken = np.vstack([self.points, *self.pending])
            candidates = self._candidates(search, len(taken), rng)
            point = next((each for each in candidates if self.is_noisy or not self._box.is_among(each, taken)), None)
            if point is None:
                break  # a small space has been tried in full
            self.pending.append(point.copy())
            self.proposals += 1
        if len(self.pending) > first:
            return np.array(self.pending[first:])
        self._hand_over(search)
        return None

    def _candidates(self, search: Search, taken: int, rng: np.random.Generator) -> np.ndarray:
        size, space = self._design_size(search), search.space
        if taken >= size and np.isfinite(self.values).sum() >= _LEAST_DESIGN / 2:
            with single_threaded_blas:
                return self._promising_points(rng)
        design = self._box.latin_hypercube(size - 1, np.random.default_rng([search.settings.seed, 4]))
        start = space.whole(space.start[None])
        self.designed += 1
        return np.vstack([np.vstack([start, design])[self.designed - 1 :], self._box.latin_hypercube(size, rng)])

    def _promising_points(self, rng: np.random.Generator) -> np.ndarray:
        rows, model, feasibility = self._models()
        order = self._best_first(rows, model)
        best = model.fitted_values()[order[0]] if self.is_noisy else model.values[order[0]]
        has_feasible = self._violations(rows)[order[0]] <= 0
        if self.pending:
            pending = self._box.features(np.array(self.pending))
            model, feasibility = model.believing(pending), feasibility and feasibility.believing(pending)
            is_feasible = feasibility.values[len(rows) :] <= 0 if feasibility else True
            best = np.min(model.values[len(rows) :], initial=best, where=is_feasible)
        merit = partial(self._merit, model, best if has_feasible else None, feasibility)
        known, scales = self.points[rows[order]], self._scales()
        if self._is_turn_for_neighbours(model) and not feasibility:
            neighbours = self._box.neighbours(known, scales, rng)
            means, _ = model.predict(self._box.features(neighbours))
            return np.vstack([neighbours[np.argsort(means)], self._box.latin_hypercube(len(known), rng)])
        candidates, highest = self._box.ranked_candidates(merit, known, scales, rng)
        if highest > math.log(_SMALL_GAIN) or not has_feasible or self.proposals % _TRIAL_PERIOD == 0:
            return candidates
        if not (rival := self._rival_choice(known, rng)):
            return candidates
        has_choice = known[:, rival[0]] == rival[1]
        level = model.fitted_values()[order[has_choice][0]] if has_choice.any() else 0.0
        merit = partial(self._merit, model, level, feasibility)
        parents = np.vstack([known[has_choice][:_RIVAL_PARENTS], known])
        return np.vstack([self._box.ranked_candidates(merit, parents, scales, rng, rival)[0], candidates])

    def _is_turn_for_neighbours(self, model: GaussianProcess) -> bool:
        """On a rough objective, every other point is a plain mutation of the best: the model cannot see its detail."""
        is_rough = model.noise > _ROUGHNESS and not self.is_noisy
        return is_rough and len(self.points) > _SMOOTH_START and self.proposals % 2 == 1

    def _rival_choice(self, known: np.ndarray, rng: np.random.Generator) -> tuple[int, int] | None:
        """A variable and a choice that the best point does not have, more likely one that has had few evaluations.

        A choice may be good only with other numbers. Once the best point has little left to gain, those are tuned.
        """
        rivals = [
            (variable, choice)
            for variable, count in enumerate(self.choice_counts.tolist())
            for choice in range(count)
            if choice != known[0, variable]
        ]
        if not rivals:
            return None
        weights = np.array([1 / (1 + np.sum(known[:, variable] == choice)) ** 2 for variable, choice in rivals])
        return rivals[rng.choice(len(rivals), p=weights / weights.sum())]

    def _merit(
        self, model: GaussianProcess, best: float | None, feasibility: GaussianProcess | None, features: np.ndarray
    ) -> np.ndarray:
        merits = np.zeros(len(features))
        if best is not None:
            means, stds = model.predict(features)
            if not self.is_noisy:  # what the model takes for noise is roughness, and a lucky value is real
                stds = np.sqrt(stds**2 + model.noise)
            merits += log_expected_improvement(best, means, stds)
        if feasibility:
            means, stds = feasibility.predict(features)
            merits += log_ndtr(-means / stds)
        return merits

    # The models.

    def _models(self) -> tuple[np.ndarray, GaussianProcess, GaussianProcess | None]:
        """The rows that are fitted, the model of their values, and that of their worst constraint."""
        rows = np.arange(len(self.points))
        if len(rows) > _MOST_POINTS:
            rows = np.lexsort([self._usable_values(rows), np.maximum(self._violations(rows), 0)])[:_MOST_POINTS]
        features, owners, values = self._box.features(self.points[rows]), self._box.owners, self._usable_values(rows)
        violations = self._violations(rows) if self.constraints.size else None
        if len(self.points) >= self.next_fit:
            self.next_fit = len(self.points) + (_REFIT_GROWTH - 1) * len(rows)
            self._fit(features, values)
            if violations is not None:
                self.constraint_parameters, _ = fit_parameters(features, owners, violations, self.constraint_parameters)
        model = GaussianProcess(features, owners, _warped(values, _OFFSETS[self.offset])[0], self.parameters)
        if violations is None:
            return rows, model, None
        return rows, model, GaussianProcess(features, owners, violations, self.constraint_parameters)

    def _fit(self, features: np.ndarray, values: np.ndarray) -> None:
        """Choose the hyperparameters, and the likeliest among this offset and its neighbours.

        Under noise the average is what counts, and a logarithm would change where that is least.
        """
        reach = 0 if self.is_noisy or len(values) > _SETTLED_OFFSET else 1
        fits = []
        for place in range(max(self.offset - reach, 0), min(self.offset + reach + 1, len(_OFFSETS))):
            warped, log_jacobian = _warped(values, _OFFSETS[place])
            parameters, loss = fit_parameters(features, self._box.owners, warped, self.parameters)
            fits.append((loss - log_jacobian, place, parameters))
        _, self.offset, self.parameters = min(fits)

    def _usable_values(self, rows: np.ndarray) -> np.ndarray:
        """A failure counts as one of the worst values."""
        values = _without_penalties(self.values[rows])
        is_finite = np.isfinite(values)
        has_ceiling = not (self.is_noisy or self.constraints.size)  # the feasible points may be the highest
        ceiling = np.quantile(values[is_finite], _CEILING if has_ceiling else 1, method="higher")
        if ceiling == values[is_finite].min():
            ceiling = values[is_finite].max() + (0 if is_finite.all() else abs(ceiling) + 1)
        return np.where(is_finite, np.minimum(values, ceiling), ceiling)

    def _violations(self, rows: np.ndarray) -> np.ndarray:
        """Each point's worst constraint, on a scale that tames outliers and keeps the sign."""
        g = self.constraints[rows]
        if not g.size:
            return np.zeros(len(rows))
        largest = np.max(abs(g), axis=0, initial=1, where=np.isfinite(g))
        g = np.where(np.isnan(g), largest, g.clip(-largest, largest))
        typical = np.median(abs(g), axis=0)
        return np.arcsinh(g / np.where(typical > 0, typical, 1)).max(axis=1)

    def _best_first(self, rows: np.ndarray, model: GaussianProcess) -> np.ndarray:
        values = model.fitted_values() if self.is_noisy else model.values
        return np.lexsort([values, np.maximum(self._violations(rows), 0)])

    # The end.

    def _hand_over(self, search: Search) -> None:
        self._move_mean(search)
        search.narrow(_NOISY_HANDOVER_SPREAD if self.is_noisy else _HANDOVER_SPREAD)
        self.is_over = True
        self.points, self.values, self.constraints = self.points[:0], self.values[:0], self.constraints[:0]
        self.pending = []

    def objection(self, search: Search, run: Run) -> str | None:
        best = search.progress.best_value
        if self.is_noisy or run.keys_drift or search.restarts.is_settled(best) or run.best - best <= slack(run, best):
            return None
        return "no run did as well as the best of the first evaluations"
