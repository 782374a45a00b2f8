"""`expensive=True`: quasi-Newton descents where the objective is smooth, and CMA-ES on a surrogate.

A search is a series of runs of two kinds. A local run begins as a descent, and goes on as CMA-ES with the
descent's curvature if that stalls. A wide run is CMA-ES at the initial spread, as in any other search.
"""

import math
import zlib
from dataclasses import asdict, dataclass
from typing import Any, cast

import numpy as np
from scipy.optimize import OptimizeResult

from fastevo.es.descent import Asking, Descent, Outcome
from fastevo.es.driver import Tactic
from fastevo.es.evaluation import Evaluator
from fastevo.es.models import LARGEST_FULL, Full
from fastevo.es.scan import scan
from fastevo.es.search import Search
from fastevo.es.stages import on_one_thread, resolve
from fastevo.es.stopping import CONVERGED, REASONS, Tolerances
from fastevo.es.surrogate import Surrogate, begin, consult

_BITS = {name: 1 << bit for bit, name in enumerate(REASONS)}
_STOPS = {"converged": "tolx", "rough": "tolstagnation", "beaten": "tolrival"}
_SCAN_REACH = 5.0  # initial standard deviations from the start, where there is no bound
_POLISH_SPREAD = 1e-3
_LOCAL_SHARE, _TOKEN_SHARE = 0.5, 0.05  # of the evaluations, for local runs while they lead and while not
_GROWTH, _TOLRIVAL = 2.0, 1e-2  # of the population at a restart; runs that cannot win are dropped sooner


@dataclass
class Schedule:
    """What decides the kind of the next run."""

    descents: int = 0
    rough_descents: int = 0
    local_evaluations: int = 0
    wide_runs: int = 0
    began: int = 0  # evaluations before the current run
    is_local: bool = False
    best_is_local: bool = True  # whether a local run was the first to reach the best value
    is_bowl: bool = False  # whether the objective looks convex from where the first descent converged
    unpolished: int = 0  # the number of a best evaluation that no run has converged on


class Expensive(Tactic):
    """Evaluates as little as it can."""

    name = "expensive"

    def __init__(self, search: Search) -> None:
        space = search.space
        if not isinstance(search.run, Full) or space.n > LARGEST_FULL:
            raise ValueError(f"expensive=True needs the full model, and at most {LARGEST_FULL} variables")
        super().__init__(search)
        search.restarts.growth, tolerances = _GROWTH, search.settings.tolerances
        if tolerances.tolrival == Tolerances().tolrival:
            search.settings = search.settings._replace(tolerances=tolerances._replace(tolrival=_TOLRIVAL))
        kinds = Surrogate._numba_type_, Full._numba_type_
        self._begin, self._consult = resolve(begin, *kinds)[0], resolve(consult, *kinds)[0]
        if space.n > 10:  # smaller fits are too small for BLAS to start threads
            self._begin, self._consult = on_one_thread(self._begin), on_one_thread(self._consult)
        self.model, self.schedule = Surrogate.create(search.run, space), Schedule()
        self._descent: Asking[Outcome] | None = None
        self._can_descend = not space.integer.any()
        if self._can_descend:
            self.schedule.is_local, self.schedule.descents = True, 1
            self._start_descent(space.start)
            search.guards_start = False  # the descent begins by evaluating it
        else:
            self.schedule.wide_runs = 1

    def step(self, evaluate: Evaluator) -> int:
        if self._descent:
            self._descend(evaluate)
        elif self.search.awaits_start():
            self.search.try_start(evaluate, None)
        else:
            self._rank(evaluate)
        return self.has_ended()

    def _rank(self, evaluate: Evaluator) -> None:
        """One round of a generation."""
        search, run, model = self.search, self.search.run, self.model
        if not run.pending:
            search.propose()
            self._begin(model, run)
        rows = model.rows[model.answered : model.wanted]
        if rows.size:
            values = search.spend(evaluate, run.points[rows])
            run.values[rows[: len(values)]] = values
            model.answered += len(values)
        if model.answered == model.wanted and not self._consult(model, run):
            search.close_generation()
            search.update()

    def _widened(self, points: np.ndarray) -> np.ndarray:
        """Rows of the searched variables, with the fixed ones put back."""
        space = self.search.space
        if space.n == space.width:
            return points
        wide = np.tile(space.start, (len(points), 1))
        wide[:, space.searched] = points
        return wide

    def _start_descent(self, start: np.ndarray) -> None:
        self._origin = start.copy()
        self._descent = self._descent_from(start[self.model.searched])
        self._asked, self._answered, self._checksum = next(self._descent), 0, 0
        self._values: list[float] = []

    def _descent_from(self, start: np.ndarray) -> Asking[Outcome]:
        """A descent. The first one also finds out whether there may be other minima, and scans for them."""
        lower, upper, units = self.model.lower, self.model.upper, self.search.space.initial_stds
        descent = Descent(start, units, lower, upper)
        outcome = yield from descent.run(self.search.run.rival)
        if self.schedule.descents > 1 or not math.isfinite(outcome.value):
            return outcome
        if outcome.verdict == "converged":
            self.schedule.is_bowl = yield from descent.is_bowl(np.random.default_rng(self.search.settings.seed))
        if self.schedule.is_bowl or outcome.verdict == "stalled":
            return outcome
        reach = np.where(upper - lower < 4 * _SCAN_REACH * units, np.inf, _SCAN_REACH * units)
        lower = np.maximum(lower, np.minimum(start, outcome.point) - reach)
        upper = np.minimum(upper, np.maximum(start, outcome.point) + reach)
        point, value = yield from scan(outcome.point, outcome.value, lower, upper)
        return Outcome("rough", point, value) if value < outcome.value else outcome

    def _descend(self, evaluate: Evaluator) -> None:
        search, run = self.search, self.search.run
        values = search.spend(evaluate, self._widened(self._asked[len(self._values) - self._answered :]))
        self._values += values.tolist()
        if len(self._values) == self._answered + len(self._asked):
            if len(self._asked) == run.n:  # a gradient counts as a generation
                run.mean[:], run.values[:] = search.space.to_search(self._widened(self._asked[:1])[0]), self._values[-1]
                search.close_generation()
            if outcome := self._answer():
                self._hand_over(outcome)

    def _answer(self) -> Outcome | None:
        """Give the descent the values that it asked for. Returns its outcome once it has one."""
        assert self._descent
        first, self._answered = self._answered, self._answered + len(self._asked)
        self._checksum = zlib.crc32(self._asked.tobytes(), self._checksum)
        try:
            with np.errstate(all="ignore"):
                self._asked = self._descent.send(np.array(self._values[first : self._answered]))
        except StopIteration as end:
            self._descent = None
            return end.value
        return None

    def _hand_over(self, outcome: Outcome) -> None:
        search, run, schedule = self.search, self.search.run, self.schedule
        run.mean[:] = run.best_position[:] = search.space.to_search(self._widened(outcome.point[None])[0])
        schedule.rough_descents += outcome.verdict == "rough"
        if outcome.covariance is not None:
            run.sigma = math.sqrt(outcome.covariance.diagonal().max())
            cast(Full, run).set_shape(outcome.covariance / run.sigma**2)
            run.best, run.varied = outcome.value, 1
        elif search.ledger.best_evaluation > schedule.began:
            schedule.unpolished = search.ledger.best_evaluation
        if outcome.verdict in _STOPS:
            run.stop = _BITS[_STOPS[outcome.verdict]]

    def restart(self) -> bool:
        search, schedule, ledger = self.search, self.schedule, self.search.ledger
        diverged = search.run.stop & (CONVERGED | _BITS["tolfacupx"]) == _BITS["tolfacupx"]
        if search.is_over() or (diverged and ledger.best_evaluation > search.run_began):
            return False  # A run from so far out would take its rounding errors for a minimum.
        rng = np.random.default_rng([search.settings.seed, ledger.evaluations, 1])
        local = schedule.local_evaluations + schedule.is_local * (ledger.evaluations - schedule.began)
        if ledger.best_value < search.run.rival - 1e-6 * abs(ledger.best_value):
            schedule.best_is_local = schedule.is_local
        pays = schedule.best_is_local and schedule.rough_descents <= schedule.descents / 2
        share = _LOCAL_SHARE if pays else _TOKEN_SHARE
        if not schedule.wide_runs:
            if schedule.is_bowl and search.restarts.limit == 0:
                return False
            self._follow(ledger.best_point if ledger.best_evaluation else search.space.start, 1.0, rng)
            schedule.is_local, schedule.wide_runs = False, 1
        elif schedule.unpolished == ledger.best_evaluation > 0:
            self._follow(ledger.best_point, _POLISH_SPREAD, rng)
            search.run_began, search.run.rival = ledger.best_evaluation - 1, math.inf
            schedule.is_local, schedule.unpolished = True, 0
        elif self._can_descend and search.restarts.limit is None and local < share * ledger.evaluations:
            self._follow(start := self._anywhere(rng), 1.0, rng)
            schedule.is_local, schedule.descents = True, schedule.descents + 1
            self._start_descent(start)
        elif search.return_to_start():
            schedule.is_local = True
        elif search.restart():
            schedule.is_local, schedule.wide_runs = False, schedule.wide_runs + 1
        else:
            return False
        schedule.local_evaluations, schedule.began = local, ledger.evaluations
        self.model = Surrogate.create(search.run, search.space)
        return True

    def _follow(self, point: np.ndarray, spread: float, rng: np.random.Generator) -> None:
        """Start a run that the restart policy does not count."""
        search = self.search
        search.keep_best_run()
        search.start_run(point, search.first_popsize, spread, int(rng.integers(2**63)))

    def _anywhere(self, rng: np.random.Generator) -> np.ndarray:
        """A start within finite bounds, or else from the initial distribution."""
        space, model = self.search.space, self.model
        near = space.start[model.searched] + space.initial_stds * rng.standard_normal(space.n)
        near = self._widened(np.clip(near, model.lower, model.upper)[None])[0]
        return space.scattered(near, rng)

    def result(self, interruption: str | None) -> OptimizeResult:
        search, run, best = self.search, self.search.run, self.search.ledger.best_value
        # A wide run may converge on the very value that a stalled run had found.
        agrees = run.stop & CONVERGED and run.best - best <= 1e-10 * (run.first_median - best) < math.inf
        return search.result_for([interruption] * bool(interruption) + search.stop_reasons(), bool(agrees))

    def state(self) -> dict[str, Any]:
        descent = self._descent and {"origin": self._origin, "values": np.array(self._values), "sum": self._checksum}
        return {"schedule": asdict(self.schedule), "model": self.model.state(), "descent": descent}

    def restore(self, search: Search, state: dict[str, Any]) -> None:
        self.search, self.schedule = search, Schedule(**state["schedule"])
        self.model, self._descent = Surrogate.from_state(state["model"]), None
        if saved := state["descent"]:
            # A descent is deterministic, so its values are all its state.
            self._start_descent(saved["origin"])
            self._values = saved["values"].tolist()
            while self._descent and len(self._values) >= self._answered + len(self._asked):
                self._answer()
            if not self._descent or self._checksum != saved["sum"]:  # other arithmetic saved it
                holds_best = search.ledger.best_evaluation > search.run_began
                self._start_descent(search.ledger.best_point if holds_best else saved["origin"])
