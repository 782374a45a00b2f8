"""An Optuna sampler. It needs the `optuna` extra.

The optimiser's state is a function of the study's finished trials, and every trial number stands for one
candidate. So nothing is stored in the study: a new process replays the trials once, and carries on.
"""

import math
import statistics
import threading
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from numbers import Real as RealNumber
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastevo._extras import require
from fastevo._validation import whole_number
from fastevo.es.assembly import add_constraints, new_search
from fastevo.es.core.optimiser import Optimiser
from fastevo.es.core.search import RunSettings
from fastevo.es.engine.parameters import default_popsize
from fastevo.es.engine.random import seed_from
from fastevo.es.parts.mixed.choice import can_model, discrete_parts, model_part
from fastevo.es.problem.constraints import ConstraintValues
from fastevo.es.problem.reading import read_variables
from fastevo.es.problem.variables import Categorical, Integer, Real, Variable

if not TYPE_CHECKING:
    require("optuna", "optuna")

from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.samplers._base import _process_constraints_after_trial
from optuna.study import Study, StudyDirection
from optuna.trial import FrozenTrial, TrialState

_FINISHED = (TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL)
_MOST_MOVES = 5  # of a parameter's range, before it counts as conditional
_READ_PER_TRIAL = 200  # reading a whole study is put off until it costs each new trial no more than this many


class _Parameter:
    """A distribution as a variable, whose values are the parameter's, its count of steps, or its choice's index."""

    def __init__(self, distribution: Any) -> None:
        self.distribution = distribution
        self.variable: Variable
        self.step = None
        if isinstance(distribution, CategoricalDistribution):
            self.variable = Categorical(range(len(distribution.choices)))
        elif distribution.step and not distribution.log:
            self.step = distribution.step
            self.variable = Integer(0, round((distribution.high - distribution.low) / self.step))
        else:
            self.variable = (Integer if distribution.step else Real)(
                distribution.low, distribution.high, distribution.log
            )

    def to_variable(self, value: Any) -> Any:
        """The nearest value that the variable can take."""
        distribution = self.distribution
        if isinstance(distribution, CategoricalDistribution):
            return int(distribution.to_internal_repr(value))
        value = min(max(float(value), distribution.low), distribution.high)
        if self.step:
            return round((value - distribution.low) / self.step)
        return round(value) if distribution.step else value

    def from_variable(self, value: Any) -> Any:
        distribution = self.distribution
        if self.step:
            return min(distribution.low + value * self.step, distribution.high)
        return distribution.choices[value] if isinstance(self.variable, Categorical) else value


class _Outcome(NamedTuple):
    trial: FrozenTrial
    state: TrialState
    loss: float  # its value or, if pruned, the last that it reported; lower is better


class _Settings(NamedTuple):
    seed: int | None
    popsize: int | None
    restarts: int
    x0: dict[str, Any] | None
    sigma0: float | None
    expensive: bool | None


class _Candidate(NamedTuple):
    ticket: int
    values: dict[str, Any]  # of the variables
    params: dict[str, Any]


class _Generations:
    """Turns one search space's trials into calls of `ask` and `tell`."""

    def __init__(self, space: dict[str, BaseDistribution], constraints: list[str], settings: _Settings) -> None:
        self.parameters = {name: _Parameter(distribution) for name, distribution in space.items()}
        self.constraints = constraints
        declared = {name: parameter.variable for name, parameter in self.parameters.items()}
        vectors, variables = read_variables(self._start(settings.x0 or {}), settings.sigma0, declared, None)
        assert variables is not None
        self.variables = variables
        standard = default_popsize(len(space))
        # A study is a few hundred trials, over which a slightly smaller population gets further.
        popsize = settings.popsize or max(standard - 2, min(standard, 6))
        search = new_search(vectors, RunSettings(seed_from(settings.seed), popsize), settings.restarts)
        parts = discrete_parts(search, variables)
        wants_model = variables.is_discrete.any() if settings.expensive is None else settings.expensive
        self.model = model_part(search, variables, 1, is_noisy=False) if wants_model and can_model(search) else None
        self.optimiser = Optimiser(search, [self.model, *parts] if self.model else parts)
        if constraints:
            add_constraints(self.optimiser)
        self.drawn = 0  # trial numbers that have had their candidate
        self.candidates: dict[int, _Candidate] = {}
        self.untold: list[tuple[int, _Outcome]] = []
        self.losses: list[float] = []  # of the complete trials that the model has seen
        self.worst = -math.inf

    def _start(self, x0: dict[str, Any]) -> dict[str, Any]:
        start = {}
        for name, parameter in self.parameters.items():
            if name in x0:
                distribution, value = parameter.distribution, x0[name]
                if isinstance(distribution, CategoricalDistribution):
                    is_inside = value in distribution.choices
                else:
                    is_inside = isinstance(value, RealNumber) and distribution.low <= value <= distribution.high
                if not is_inside:
                    raise ValueError(f"in x0, parameter {name!r} is {value!r}, which is outside {distribution}")
                start[name] = parameter.to_variable(value)
        return start

    def candidate(self, number: int) -> _Candidate:
        """For a trial. Workers that share a seed get different ones, as their numbers differ."""
        while self.drawn <= number:
            batch = self.optimiser.ask(1)
            tickets, points = batch if batch.tickets else self.optimiser.ask_spare(1)
            values = self.variables.decode(points[0])
            params = {name: parameter.from_variable(values[name]) for name, parameter in self.parameters.items()}
            self.candidates[self.drawn] = _Candidate(tickets[0], values, params)
            self.drawn += 1
        return self.candidates[number]

    def _ticket(self, trial: FrozenTrial) -> int:
        """A trial that ended early lacks some parameters. One from elsewhere has others than were drawn."""
        self.candidate(trial.number)
        ticket, values, params = self.candidates.pop(trial.number)
        changed = {name: used for name, drawn in params.items() if (used := trial.params.get(name, drawn)) != drawn}
        if not changed:
            return ticket
        values |= {name: self.parameters[name].to_variable(used) for name, used in changed.items()}
        self.optimiser.withdraw([ticket])
        return self.optimiser.admit(self.variables.encode(values, "a trial")[None]).tickets[0]

    def learn(self, outcome: _Outcome) -> None:
        optimiser = self.optimiser
        self.untold.append((self._ticket(outcome.trial), outcome))
        if outcome.state == TrialState.COMPLETE and outcome.loss < math.inf:
            self.worst = max(self.worst, outcome.loss)
        if self.model and not self.model.is_over:
            values = [self._modelled_value(outcome)]
        elif len(self.untold) >= optimiser.search.run.popsize:
            values = self._ranked_values([outcome for _, outcome in self.untold])
        else:
            return
        tickets, outcomes = zip(*self.untold, strict=True)
        self.untold = []
        optimiser.tell(tickets, np.array(values), self._columns(outcomes))
        if optimiser.search.run.stop:
            optimiser.restart()

    def _columns(self, outcomes: Sequence[_Outcome]) -> ConstraintValues | None:
        """As in Optuna, a complete trial meets a constraint that it does not set."""
        if not self.constraints:
            return None
        rows = []
        for trial, state, _ in outcomes:
            known, unset = trial.constraints, 0.0 if state == TrialState.COMPLETE else math.nan
            rows.append([known.get(name, unset) for name in self.constraints])
        return ConstraintValues(np.array(rows, float), np.zeros(len(self.constraints), bool))

    def _modelled_value(self, outcome: _Outcome) -> float:
        """A pruned trial counts by its last value, but as no better than the median of the complete ones."""
        if outcome.state == TrialState.COMPLETE:
            self.losses.append(outcome.loss)
            return outcome.loss
        if outcome.state == TrialState.PRUNED and self.losses:
            return max(outcome.loss, statistics.median_high(self.losses))
        return math.inf

    def _ranked_values(self, outcomes: Sequence[_Outcome]) -> list[float]:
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
        self.fixed: set[str] = set()  # parameters of the space that a sampler around this one sets
        self.constraints: list[str] = []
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
        new_constraints = sorted(trial.constraints.keys() - self.constraints)
        self.constraints = self.constraints + new_constraints
        if (state == TrialState.COMPLETE and self._narrow(trial)) or new_constraints:
            self.generations = None
        elif self.generations:
            self.generations.learn(self.outcomes[-1])

    def sample(self, number: int, wanted: Collection[str]) -> dict[str, Any]:
        """A trial's values of the parameters in `wanted`."""
        space = self.space or {}
        if (fixed := space.keys() - wanted) != self.fixed:
            self.fixed, self.generations = fixed, None
        if len(fixed) == len(space):
            return {}
        if self.generations is None:
            free = {name: distribution for name, distribution in space.items() if name not in fixed}
            self.generations = _Generations(free, self.constraints, self.settings)
            # Trials in other ranges would drag the new search to where the old one had converged.
            for outcome in self.outcomes:
                if self._fits(outcome.trial):
                    self.generations.learn(outcome)
        return dict(self.generations.candidate(number).params)

    def _fits(self, trial: FrozenTrial) -> bool:
        return all(trial.distributions.get(name, kind) == kind for name, kind in (self.space or {}).items())

    def _narrow(self, trial: FrozenTrial) -> bool:
        """Keep the parameters that a complete trial shares, in its ranges. True if the space changed."""
        before, used = self.space, trial.distributions
        names = sorted(used) if before is None else before
        self.space = {name: used[name] for name in names if name in used and not used[name].single()}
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
    """CMA-ES for the parameters that all of a study's complete trials share.

    Parameters
    ----------
    seed : int, optional
        Makes a sequential study repeatable.
    popsize : int, optional
        Trials a generation. By default `2 + 3 ln(n)` for n parameters, but at least 6, or 4 for one.
    restarts : int
        How many times to start again, by BIPOP, once a run has converged.
    x0 : dict, optional
        Where to start. A parameter that it leaves out starts at the middle of its range.
    sigma0 : float, optional
        The initial standard deviation, as a share of each range. By default 0.15.
    expensive : bool, optional
        Let a Gaussian process choose the first trials, at some milliseconds each. By default it does where
        there are categories, integers or steps.
    constraints_func : callable, optional
        Gives a finished trial's constraints, which are met where at most zero. `trial.set_constraint` needs none.
    independent_sampler : optuna.samplers.BaseSampler, optional
        Samples the first trial and conditional parameters. By default at random.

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
        x0: Mapping[str, Any] | None = None,
        sigma0: float | None = None,
        expensive: bool | None = None,
        constraints_func: Callable[[FrozenTrial], Sequence[float]] | None = None,
        independent_sampler: BaseSampler | None = None,
    ) -> None:
        if not isinstance(x0, Mapping | None):
            raise ValueError(f"x0 must be a dict of parameters, not {x0!r}")
        if sigma0 is not None and not (isinstance(sigma0, RealNumber) and 0 < sigma0 < math.inf):
            raise ValueError(f"sigma0 must be a positive share of each range, not {sigma0!r}")
        self._settings = _Settings(
            None if seed is None else whole_number(seed, "seed", 0),
            None if popsize is None else whole_number(popsize, "popsize", 2),
            whole_number(restarts, "restarts", 0),
            None if x0 is None else dict(x0),
            sigma0,
            expensive,
        )
        self._constraints_func = constraints_func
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
            return self._follower(study, trial).sample(trial.number, search_space) if search_space else {}

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        return self._independent.sample_independent(study, trial, param_name, param_distribution)

    def after_trial(self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None) -> None:
        self._independent.after_trial(study, trial, state, values)
        if self._constraints_func:
            _process_constraints_after_trial(self._constraints_func, study, trial, state)
            trial = study._storage.get_trial(trial._trial_id)
        with self._lock:
            follower = self._followers.get(study.study_name)
            if follower and trial.number in follower.unfinished:
                follower.finish(trial, state, values)

    def reseed_rng(self) -> None:
        self._independent.reseed_rng()

    def __getstate__(self) -> dict[str, Any]:
        functions = {"constraints_func": self._constraints_func, "independent_sampler": self._independent}
        return self._settings._asdict() | functions

    def __setstate__(self, state: dict[str, Any]) -> None:
        CmaSampler.__init__(self, **state)
