"""An Optuna sampler. It needs the `optuna` extra.

The optimiser's state is a function of the study's finished trials, and every trial number stands for one
candidate. So nothing is stored in the study: a new process replays the trials once, and carries on.
"""

import math
import threading
from collections import Counter
from collections.abc import Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

from fastevo._extras import require
from fastevo._validation import whole_number
from fastevo.es.ask_tell import CMAES
from fastevo.es.core.restarts import Restarts
from fastevo.es.engine.parameters import default_popsize

if not TYPE_CHECKING:
    require("optuna", "optuna")

from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.study import Study, StudyDirection
from optuna.trial import FrozenTrial, TrialState

_FINISHED = (TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL)
_LEAST_SPREAD = 0.25  # in cells: from the middle of one, a sample in twenty leaves it
_MOST_MOVES = 5  # of a parameter's range, before it counts as conditional
_READ_PER_TRIAL = 200  # reading a whole study is put off until it costs each new trial no more than this many


class _Axis:
    """A parameter as a variable: its value, its logarithm, or its count of steps."""

    def __init__(self, distribution: Any) -> None:
        self.low, self.high, self.step, self.log = (
            distribution.low,
            distribution.high,
            distribution.step,
            distribution.log,
        )
        self.is_integer = self.step is not None and not self.log
        reach = 0.5 if self.log and self.step else 0  # so that the outermost integers get whole cells
        self.bounds = self.encode(self.low - reach), self.encode(self.high + reach)

    def encode(self, value: float) -> float:
        if self.log:
            return math.log(value)
        return round((value - self.low) / self.step) if self.step else value

    def decode(self, x: float) -> float:
        if self.log:
            x = round(math.exp(x)) if self.step else math.exp(x)
        elif self.step:
            x = self.low + round(x) * self.step
        return min(max(x, self.low), self.high)


def _is_numeric(distribution: Any) -> bool:
    return isinstance(distribution, FloatDistribution | IntDistribution) and not distribution.single()


class _Outcome(NamedTuple):
    trial: FrozenTrial
    state: TrialState
    loss: float  # its value or, if pruned, the last that it reported; lower is better


class _Settings(NamedTuple):
    seed: int | None
    popsize: int | None
    restarts: int


class _Generations:
    """Turns one search space's trials into calls of `ask` and `tell`."""

    def __init__(self, space: dict[str, BaseDistribution], settings: _Settings) -> None:
        self.axes = {name: _Axis(distribution) for name, distribution in space.items()}
        bounds, integer = zip(*((axis.bounds, axis.is_integer) for axis in self.axes.values()), strict=True)
        standard = default_popsize(len(space))
        # A study is a few hundred trials, over which a slightly smaller population gets further.
        popsize = settings.popsize or max(standard - 2, min(standard, 6))
        self.cmaes = CMAES(bounds=bounds, integrality=integer, popsize=popsize, rng=settings.seed)
        self.cmaes.search.restarts = Restarts(settings.restarts)
        self.drawn = 0  # trial numbers that have had their candidate
        self.candidates: dict[int, tuple[list[float], dict[str, Any]]] = {}
        self.told: list[tuple[list[float], _Outcome]] = []
        self.worst = -math.inf

    def candidate(self, number: int) -> dict[str, Any]:
        """The parameters for a trial. Workers that share a seed get different ones, as their numbers differ."""
        while self.drawn <= number:
            point = self.cmaes.ask(1)[0].tolist()
            params = {name: axis.decode(x) for (name, axis), x in zip(self.axes.items(), point, strict=True)}
            self.candidates[self.drawn] = point, params
            self.drawn += 1
        return self.candidates[number][1]

    def learn(self, outcome: _Outcome) -> None:
        self.candidate(outcome.trial.number)
        point, params = self.candidates.pop(outcome.trial.number)
        for i, (name, axis) in enumerate(self.axes.items()):
            # A trial that ended early lacks some parameters. One from elsewhere has others than were drawn.
            used = outcome.trial.params.get(name, params[name])
            if used != params[name] and isinstance(used, Real):
                point[i] = axis.encode(min(max(float(used), axis.low), axis.high))
        if outcome.state == TrialState.COMPLETE and outcome.loss < math.inf:
            self.worst = max(self.worst, outcome.loss)
        self.told.append((point, outcome))
        if len(self.told) == self.cmaes.popsize:
            points, outcomes = zip(*self.told, strict=True)
            self.cmaes.tell(points, self._values(outcomes))
            self.told = []
            if self.cmaes.stop():
                self.cmaes.optimiser.restart()
            self._keep_log_integers_mutating()

    def _keep_log_integers_mutating(self) -> None:
        """The engine cannot know that they are integers, as their cells narrow: 1 / k wide at the value k."""
        for i, axis in enumerate(self.axes.values()):
            if axis.log and axis.step:
                self.cmaes.search.set_min_stds(i, _LEAST_SPREAD / axis.decode(self.cmaes.mean[i]))

    def _values(self, outcomes: Sequence[_Outcome]) -> list[float]:
        """Pruned trials rank behind all complete ones, those that lasted longer first. Failed ones rank last."""
        values = [outcome.loss if outcome.state == TrialState.COMPLETE else math.inf for outcome in outcomes]
        pruned = {
            row: (-outcome.trial.last_step, outcome.loss)
            for row, outcome in enumerate(outcomes)
            if outcome.state == TrialState.PRUNED and outcome.trial.last_step is not None
        }
        order, worst = sorted(pruned.values()), self.worst if self.worst > -math.inf else 0.0
        for row, key in pruned.items():
            values[row] = worst + (1 + order.index(key)) * max(abs(worst), 1)
        return values


class _Follower:
    """Keeps up with one study: which trials have finished, and which parameters all complete ones share."""

    def __init__(self, study: Study, settings: _Settings) -> None:
        if len(study.directions) > 1:
            raise ValueError("CmaSampler optimises a single objective, but the study has several")
        self.settings = settings
        self.sign = -1 if study.direction == StudyDirection.MAXIMIZE else 1
        self.count = self.next_reading = 0
        self.unfinished: set[int] = set()  # as far as is known here
        self.outcomes: list[_Outcome] = []
        self.space: dict[str, BaseDistribution] | None = None
        self.moves: Counter[str] = Counter()
        self.generations: _Generations | None = None

    def expects(self, trial: FrozenTrial) -> bool:
        """False for a number that has been used: the trial is of another study with the same name."""
        return trial.number >= self.count or trial.number in self.unfinished

    def begin(self, study: Study, number: int) -> None:
        """Take note of a new trial, and of any that have finished unseen: earlier, or in other processes."""
        self.unfinished.update(range(self.count, number + 1))
        self.count = max(self.count, number + 1)
        if len(self.unfinished) > 1 and number >= self.next_reading:
            self.next_reading = number + number // _READ_PER_TRIAL
            for trial in study.get_trials(deepcopy=False, states=_FINISHED):
                if trial.number in self.unfinished:
                    self.finish(trial, trial.state, trial.values)

    def finish(self, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None) -> None:
        self.unfinished.remove(trial.number)
        self.outcomes.append(_Outcome(trial, state, self.sign * values[0] if values else math.inf))
        if state == TrialState.COMPLETE and self._narrow(trial):
            self.generations = _Generations(self.space, self.settings) if self.space else None
            # Trials in other ranges would drag the new search to where the old one had converged.
            unlearned = [outcome for outcome in self.outcomes if self._fits(outcome.trial)]
        else:
            unlearned = self.outcomes[-1:]
        if self.generations:
            for outcome in unlearned:
                self.generations.learn(outcome)

    def _fits(self, trial: FrozenTrial) -> bool:
        return all(trial.distributions.get(name, kind) == kind for name, kind in (self.space or {}).items())

    def _narrow(self, trial: FrozenTrial) -> bool:
        """Keep the numeric parameters that a complete trial shares, in its ranges. True if the space changed."""
        before, used = self.space, trial.distributions
        names = sorted(used) if before is None else before
        self.space = {name: used[name] for name in names if _is_numeric(used.get(name))}
        if before is not None:
            # Following a range for ever would mean a replay in each trial, if it depends on another parameter.
            moved = {name for name, kind in self.space.items() if kind != before[name]}
            self.space = {name: kind for name, kind in self.space.items() if self.moves[name] < _MOST_MOVES}
            self.moves.update(moved)
            return bool(moved) or len(self.space) < len(before)
        if self.settings.seed is None and trial.datetime_start:
            # As good as any, and the next process to open the study finds the same.
            self.settings = self.settings._replace(seed=int(trial.datetime_start.strftime("%j%H%M%S%f")))
        return True


class CmaSampler(BaseSampler):
    """CMA-ES for the float and integer parameters that all of a study's complete trials share.

    Parameters
    ----------
    seed : int, optional
        Makes a sequential study repeatable.
    popsize : int, optional
        Trials a generation. By default `2 + 3 ln(n)` for n parameters, but at least 6, or 4 for one.
    restarts : int
        How many times to start again, by BIPOP, once a run has converged.
    independent_sampler : optuna.samplers.BaseSampler, optional
        Samples the first trial, categories and conditional parameters. By default at random.

    Examples
    --------
    >>> import optuna
    >>> study = optuna.create_study(sampler=CmaSampler(seed=0))
    >>> study.optimize(lambda t: (t.suggest_float("x", -5, 5) - 2) ** 2 + t.suggest_int("k", 1, 9), n_trials=200)
    >>> study.best_params["k"], round(study.best_params["x"], 1)
    (1, 2.0)
    """

    def __init__(
        self,
        *,
        seed: int | None = None,
        popsize: int | None = None,
        restarts: int = 0,
        independent_sampler: BaseSampler | None = None,
    ) -> None:
        self._settings = _Settings(
            None if seed is None else whole_number(seed, "seed", 0),
            None if popsize is None else whole_number(popsize, "popsize", 2),
            whole_number(restarts, "restarts", 0),
        )
        self._independent = independent_sampler or RandomSampler(self._settings.seed)
        self._lock = threading.Lock()
        self._followers: dict[str, _Follower] = {}

    def before_trial(self, study: Study, trial: FrozenTrial) -> None:
        self._independent.before_trial(study, trial)
        with self._lock:
            self._follower(study, trial).begin(study, trial.number)

    def _follower(self, study: Study, trial: FrozenTrial) -> _Follower:
        follower = self._followers.get(study.study_name)
        if follower is None or not follower.expects(trial):
            follower = self._followers[study.study_name] = _Follower(study, self._settings)
        return follower

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        with self._lock:
            return dict(self._follower(study, trial).space or {})

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        with self._lock:
            generations = self._follower(study, trial).generations
            return dict(generations.candidate(trial.number)) if generations and search_space else {}

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        return self._independent.sample_independent(study, trial, param_name, param_distribution)

    def after_trial(self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None) -> None:
        self._independent.after_trial(study, trial, state, values)
        with self._lock:
            follower = self._followers.get(study.study_name)
            if follower and trial.number in follower.unfinished:
                follower.finish(trial, state, values)

    def reseed_rng(self) -> None:
        self._independent.reseed_rng()

    def __getstate__(self) -> dict[str, Any]:
        return self._settings._asdict() | {"independent_sampler": self._independent}

    def __setstate__(self, state: dict[str, Any]) -> None:
        CmaSampler.__init__(self, **state)
