"""`noisy=True`: no single value is trusted. The answer is the mean, valued by evaluations that chose nothing."""

import math
from typing import Self

import numpy as np
from scipy.optimize import OptimizeResult

from fastevo._native.calls import resolve
from fastevo._stored import Schema, State
from fastevo.es.core.part import Incumbent
from fastevo.es.core.search import Search
from fastevo.es.parts.rate_adaptation import AdaptedRates, apply_learning_rates, follow_level
from fastevo.es.problem.constraints import ConstraintValues

_RESERVE = 0.03  # of the evaluations and of the time, for valuing the result
_FEWEST_SAMPLES = 10
_MOST_SAMPLES = 1000
_STANDARD_ERRORS = 2  # by which the mean's value must be below the target
_TRIAL_SPACING = 1.25  # the factor on the evaluations between two trials against the target
# Doublings of the run, in a row and with no real gain, that end one without a budget.
_SETTLED_STRETCHES = 2  # once the values have clearly fallen
_FUTILE_STRETCHES = 4


def _sample_size(evaluations: int) -> int:
    return min(max(int(_RESERVE * evaluations), _FEWEST_SAMPLES), _MOST_SAMPLES)


def _reserve(search: Search) -> int:
    budget = search.progress.max_evals
    return min(_sample_size(budget), math.ceil(budget / 4))


def _room(search: Search) -> int:
    """The evaluations left for the search itself."""
    return search.evaluations_left() - _reserve(search)


class EstimatedMean(Incumbent):
    """Makes one run, at adapted learning rates, and keeps its mean as the best point."""

    name = "estimated mean"
    schema = Schema("samples is_sampling on_trial next_trial confirmed")
    time_share = 1 - _RESERVE

    def __init__(self) -> None:
        self.samples: list[float] = []  # values at the present mean
        self.is_sampling = False  # whether it has been handed out
        self.on_trial = False  # against the target
        self.next_trial = 0  # evaluations before it may be tried again
        self.confirmed = math.inf  # a value that it has been shown to be below

    def start_run(self, search: Search) -> None:
        run = search.run
        run.keys_drift = 1
        run.two_point_generations = 0  # two values are mostly noise
        run.tolstagnation = run.tolupsigma = math.inf
        search.progress.best_point[:] = search.mean()
        self._set_rates(AdaptedRates.create(run), search)

    def _set_rates(self, rates: AdaptedRates, search: Search) -> None:
        self.rates = rates
        kinds = rates._numba_type_, search.run._numba_type_
        self._follow_level = resolve(follow_level, *kinds)[0]
        self._apply_rates = resolve(apply_learning_rates, *kinds)[0]

    def restart(self, search: Search) -> bool:
        return False

    def after_evaluation(self, search: Search) -> None:
        self._follow_level(self.rates, search.run)
        search.progress.best_value = self.rates.level

    def after_sampling(self, search: Search) -> None:
        run = search.run
        if not run.generation:  # another part may have moved the start
            self.rates.assign({"last_mean": run.mean, "last_sigma": run.sigma})

    def vetoes_convergence(self, search: Search) -> bool:
        return bool(self.rates.is_discrete)

    def after_update(self, search: Search) -> None:
        progress = search.progress
        self._apply_rates(self.rates, search.run)
        self._set_answer(search, self.rates.level)
        self.samples = []
        self.is_sampling = False
        self.on_trial = progress.evaluations >= self.next_trial and search.run.best <= progress.target

    def answer(self, search: Search) -> np.ndarray:
        return search.mean()

    def _set_answer(self, search: Search, value: float) -> None:
        search.progress.set_best(self.answer(search), value, search.progress.evaluations if value < math.inf else 0)

    def note(
        self, search: Search, points: np.ndarray, values: np.ndarray, constraints: ConstraintValues | None
    ) -> None:
        if self.is_sampling:
            self.samples += values[(points == self.answer(search)).all(axis=1)].tolist()

    def _missing_samples(self, search: Search, room: int) -> int:
        if _room(search) < search.run.popsize:
            return room  # no generation could use them
        return min(_sample_size(search.progress.evaluations - len(self.samples)) - len(self.samples), room)

    def repeats_of_answer(self, search: Search, room: int) -> np.ndarray | None:
        count = min(self._missing_samples(search, room), search.run.popsize)
        if count <= 0:
            return None
        self.is_sampling = True
        return np.tile(self.answer(search), (count, 1))

    def probe(self, search: Search) -> np.ndarray | None:
        return self.repeats_of_answer(search, _room(search)) if self.on_trial else None

    def probed(self, search: Search, values: np.ndarray, constraints: ConstraintValues | None) -> None:
        if self._missing_samples(search, _room(search)) > 0:
            return
        value, error = self._estimate()
        if value + _STANDARD_ERRORS * error <= search.progress.target:
            self.confirmed = value + _STANDARD_ERRORS * error
        self.on_trial = self.is_sampling = False
        self.next_trial = int(_TRIAL_SPACING * search.progress.evaluations) + 5 * _FEWEST_SAMPLES
        self.samples = []  # having been judged, they would flatter the result

    def final_points(self, search: Search) -> np.ndarray | None:
        if self.samples:
            self._set_answer(search, self._estimate()[0])
        return self.repeats_of_answer(search, search.evaluations_left())

    def _estimate(self) -> tuple[float, float]:
        """The average of the finite samples, and its standard error."""
        values = np.array([value for value in self.samples if math.isfinite(value)])
        if len(values) < 2:
            return float(values[0]) if len(values) else math.inf, math.inf
        return float(values.mean()), float(values.std(ddof=1)) / math.sqrt(len(values))

    def reserve(self, search: Search) -> int:
        return _reserve(search)

    def meets_target(self, search: Search) -> bool:
        return self.confirmed <= search.progress.target

    def stop_reasons(self, search: Search) -> list[str]:
        names = ["maxfevals"] if _room(search) < search.run.popsize else []
        patience = _SETTLED_STRETCHES if self.rates.is_evident else _FUTILE_STRETCHES
        if self.rates.settled >= patience and not search.has_budget:
            names.append("tolnoise")
        return names

    def confirms_convergence(self, search: Search) -> bool:
        return bool(self.rates.settled and self.rates.is_evident)

    def amend_result(self, search: Search, result: OptimizeResult) -> None:
        result["fun_error"] = self._estimate()[1]

    def state(self) -> State:
        return super().state() | {"rates": self.rates.state()}

    @classmethod
    def from_state(cls, state: State, search: Search) -> Self:
        own = dict(state)
        rates = AdaptedRates.from_state(own.pop("rates"))
        part = super().from_state(own, search)
        part._set_rates(rates, search)
        return part
