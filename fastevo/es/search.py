"""A whole search: its space, its ledger and one run after another. Every interface drives one of these."""

import math
from collections.abc import Callable
from dataclasses import asdict
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult

from fastevo.es import generation
from fastevo.es.constants import Rates, default_popsize
from fastevo.es.constraints import Constraints, Lagrangian, violations
from fastevo.es.ledger import Ledger, target_met
from fastevo.es.models import MODELS, choose_model
from fastevo.es.restarts import Restarts, slack
from fastevo.es.run import Run
from fastevo.es.space import Space
from fastevo.es.stages import on_one_thread, stages_of
from fastevo.es.stopping import CONVERGED, REASONS, Tolerances, reasons, set_tolerances

STATE_VERSION = 1
LEAST_SOUND_POPSIZE = 4  # a smaller population has one parent, and its steps can shrink to nothing on a slope
_RETURN_SPREAD = 1e-3  # of the run that goes back to x0
_MESSAGES = {
    "ftarget": "the target was met",
    "maxfevals": "the budget of evaluations was spent",
    "timeout": "the time ran out",
    "callback": "the callback asked to stop",
    "tolnoise": "the progress is lost in the noise",
    **REASONS,
}


class Settings(NamedTuple):
    """What stays the same from run to run."""

    seed: int
    popsize: int | None = None  # of the first run
    model: str = "auto"
    tolerances: Tolerances = Tolerances()
    rates: Rates = Rates()


def whole_number(value: Any, name: str, least: int) -> int:
    """`value` as an int, or an error that names it. Floats such as 1e4 will do."""
    if not (isinstance(value, int | float | np.integer | np.floating) and least <= value < 2**62 and value % 1 == 0):
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def _build_run(n: int, width: int, popsize: int, model: str, tolerances: Tolerances, rates: Rates) -> Run:
    run = choose_model(model, n).create(n, width, popsize, rates)
    set_tolerances(run, tolerances)
    return run


_template = lru_cache(maxsize=32)(_build_run)


def _new_run(n: int, width: int, popsize: int, *options: Any) -> Run:
    """A small run takes longer to build than to finish, so it is copied from a template."""
    if width * popsize > 500:
        return _build_run(n, width, popsize, *options)
    return _template(n, width, popsize, *options).copy()


class Search:
    """The state of an optimisation, and the steps that move it on.

    A generation is `propose()`, then `record(values)` until every row has a value, then `update()`.
    Between the last two, `run.values` may be replaced by anything else to rank by. Nothing here calls the
    objective, and `state()` holds everything that the future depends on.
    """

    def __init__(self, space: Space, settings: Settings, restarts: Restarts | None = None) -> None:
        popsize = settings.popsize
        if popsize is None:
            popsize = max(default_popsize(space.n), space.popsize_for_integers(0.8))
        self.space, self.settings = space, settings
        self.first_popsize = whole_number(popsize, "popsize", 2)
        self.restarts = restarts or Restarts()
        self.ledger = Ledger.create(space.n, space.width)
        self.best_run: Run | None = None  # the finished run that found the best point
        self.run_began = 0  # evaluations before the current run
        self.least_violation = math.inf  # with constraints: of the ledger's point
        self.infeasible_value = math.inf  # its value, while no point has been feasible
        self.guards_start = False  # whether x0 is the first evaluation, which the runs must then match
        self.may_return = True  # to x0, if the first run ends above it
        self.start_run(space.start, self.first_popsize, 1.0, settings.seed)
        if space.is_single_point:
            self.ledger.max_evals = 1

    def set_goals(self, max_evals: float | None, target: float | None) -> None:
        """Check and set the budget and the target. Each left at None stays as it is."""
        if max_evals not in (None, math.inf) and not self.space.is_single_point:
            self.ledger.max_evals = whole_number(max_evals, "max_evals", 1)
        if target is not None:
            if not isinstance(target, int | float | np.number) or math.isnan(target):
                raise ValueError(f"target must be a number, not {target!r}")
            self.ledger.target = float(target)

    def start_run(self, point: np.ndarray, popsize: int, spread: Any, seed: int) -> None:
        """Begin a run at one of the user's points, with `spread` times the initial standard deviations."""
        space, ledger = self.space, self.ledger
        run = _new_run(space.n, space.width, popsize, *self.settings[2:])
        stds = np.multiply(space.initial_stds, spread, out=run.initial_stds)
        run.guess[:] = space.start if space.is_plain else space.start[space.searched]
        if not space.is_plain:
            run.min_stds[:], run.max_stds[:] = space.std_limits(popsize)
            np.maximum(stds, run.min_stds, out=stds)
            if run.min_stds.any():
                run.flat_patience = run.window  # with integers, flat generations are routine
        # A restart is a better way off a terrace than waiting, unless the terraces are an integer's.
        run.tie_patience = 3 * run.window if self.restarts.limit == 0 or run.min_stds.any() else 0
        run.sigma = run.initial_sigma = sigma = stds.item(stds.argmax())
        np.divide(stds, sigma, out=run.scales)
        run.mean[:], run.random_state, run.rival = space.to_search(point), seed, ledger.best_value
        self.run_began, ledger.axes_due = ledger.evaluations, 0
        self._enter(run, None)

    def _enter(self, run: Run, lagrangian: Lagrangian | None) -> None:
        self.run, self.lagrangian = run, lagrangian
        self._sample, self._decode, self._account, self._update, _ = stages_of(run, self.space)
        self.holds_blas = run.needs_blas_hold()
        if self.holds_blas:
            self._sample = on_one_thread(self._sample, run.blas_is_due)
            self._update = on_one_thread(self._update, run.blas_is_due)
            self._account = on_one_thread(self._account, self.ledger.axes_are_due)

    def propose(self) -> np.ndarray:
        """Sample a population and return `run.points`, which the next one overwrites."""
        run = self.run
        self._sample(run)
        if self._decode:
            self._decode(self.space, run.points, run.sampled_stds)
        return run.points

    def replace(self, rows: Any, points: np.ndarray) -> None:
        """Put the user's points in place of these rows of the proposed population."""
        run = self.run
        for row, position in zip(rows, self.space.to_search(points, run.mean), strict=True):
            generation.adopt(run, int(row), np.array(position))
        run.points[rows] = points

    def record(self, values: Any) -> int:
        """Give the next rows their values. Returns whether the target or the budget ends the search."""
        run = self.run
        start = run.evaluated
        end = start + len(values)
        run.values[start:end] = values
        return self._account(self.ledger, run, end)

    def spend(self, evaluate: Callable[[np.ndarray], np.ndarray], points: np.ndarray) -> np.ndarray:
        """Evaluate and count as many of these points as the budget allows, outside of `record`."""
        values = evaluate(points[: self.ledger.max_evals - self.ledger.evaluations])
        self.ledger.enter(points[: len(values)], values)
        return values

    def awaits_start(self) -> bool:
        """Whether `try_start` is due."""
        return self.guards_start and not self.ledger.evaluations

    def try_start(self, evaluate: Callable[[np.ndarray], np.ndarray], constraints: Constraints | None) -> bool:
        """Evaluate x0 if it is feasible, so that no result is worse. Returns whether that ends the search."""
        space, ledger = self.space, self.ledger
        points = space.start[None] if space.is_plain else space.whole(space.start[None])
        if constraints:
            violation, self.guards_start = (each.item() for each in violations(*constraints(points)))
            if not self.guards_start:
                return False
        ledger.note(points[0], evaluate(points).item())
        self.run_began = 1
        if constraints and ledger.best_evaluation:
            self.least_violation = violation
        return self.is_over()

    def _is_above_start(self, run: Run) -> bool:
        """Whether x0 is still the best point, and clearly better than where this run stands."""
        if self.ledger.best_evaluation != 1 or not self.guards_start:
            return False
        value = self.ledger.best_value
        return run.best - value > slack(run, value) + 1e-12 * abs(value)

    def return_to_start(self) -> bool:
        """If the first run has ended above x0, follow it with a narrow one from there. It counts as no restart."""
        run = self.run
        if not (self._is_above_start(run) and self.may_return and run.generation < run.maxiter):
            return False
        self.may_return = False
        self.start_run(self.ledger.best_point, self.first_popsize, _RETURN_SPREAD, self.settings.seed)
        self.run.maxiter -= run.generation
        return True

    def close_generation(self) -> None:
        """Count a generation, with `run.values` as they stand, whose evaluations are counted already."""
        self.run.evaluated = self.run.popsize
        self.record(())

    def record_constrained(self, values: np.ndarray, g: np.ndarray, equality: np.ndarray) -> int:
        """Like `record`, but only feasible rows can be the best. `g` covers every row evaluated so far."""
        run, ledger, start = self.run, self.ledger, self.run.evaluated
        violation, feasible = violations(g, equality)
        violation, raw = violation[start:], np.append(run.values[:start], values)
        violation[~np.isfinite(values)] = np.inf
        before = ledger.best_evaluation, self.least_violation
        closest, first = violation.argmin(), ledger.evaluations
        if not ledger.best_evaluation and violation[closest] < self.least_violation:
            self.least_violation, self.infeasible_value = float(violation[closest]), float(values[closest])
            ledger.best_point[:] = run.points[start + closest]
        eligible = np.where(feasible, raw, np.inf)
        run.values[:start] = eligible[:start]
        over = self.record(eligible[start:])
        if ledger.best_evaluation > first:
            self.least_violation = float(violation[ledger.best_evaluation - first - 1])
        if (ledger.best_evaluation, self.least_violation) != before:
            run.last_progress = run.generation
        run.values[: len(raw)] = raw
        if run.evaluated == run.popsize:
            run.unfinished = not feasible.any()
            self._penalise(g, equality)
        return over

    def _penalise(self, g: np.ndarray, equality: np.ndarray) -> None:
        run = self.run
        if self.lagrangian is None:
            self.lagrangian = Lagrangian()
            run.drifting, run.rival = 1, math.inf
            run.tolstagnation *= 3  # new feasible bests are rarer than new bests
            run.tolfundigits *= 1e-3  # penalised values settle twice as many digits as the objective's
        run.values[:] = self.lagrangian.rank(run, g, equality, run.points[:, self.space.integer_variables()])

    def update(self) -> int:
        """Adapt the distribution to `run.values`. Returns `run.stop`: not zero once the run is over."""
        return self._update(self.run)

    def is_over(self) -> bool:
        """Whether the target or the budget has ended the search."""
        return target_met(self.ledger) or self.ledger.evaluations >= self.ledger.max_evals

    def _holds_best(self) -> bool:
        return self.best_run is None or self.ledger.best_evaluation > self.run_began

    def keep_best_run(self) -> None:
        """Remember the current run if it found the best point. Call it before starting another."""
        if self._holds_best():
            self.best_run = self.run

    def _run_value(self) -> float:
        """The value at which the current run stands."""
        if self.ledger.best_evaluation > self.run_began:
            return self.ledger.best_value
        return float(self.run.values.min()) if self.lagrangian else self.run.best

    def restart(self, point: np.ndarray | None = None) -> bool:
        """Follow a stopped run with another, if the policy wants one. It starts at `point`, if given.

        By default, variables with finite bounds start anywhere between them and the others at `x0`.
        """
        if self.restarts.limit == 0:
            return False
        restarts = Restarts(**vars(self.restarts))  # a refusal must leave the state as it was
        restarts.close(self.run, self._run_value())
        if not restarts.wants_more():
            return False
        self.restarts, space, self.may_return = restarts, self.space, False
        self.keep_best_run()
        rng = np.random.default_rng([self.settings.seed, restarts.done])
        popsize, spread = restarts.plan(self.first_popsize, space.n, rng)
        widening = 1.0 if space.is_plain else space.restart_stds / space.initial_stds
        if point is None:
            point = space.scattered(space.start, rng)
        self.start_run(point, popsize, spread * widening, int(rng.integers(2**63)))
        return True

    def stop_reasons(self) -> list[str]:
        """Every reason to stop that holds now, by pycma's names."""
        ledger = self.ledger
        spent = ledger.evaluations >= ledger.max_evals
        return ["ftarget"] * target_met(ledger) + ["maxfevals"] * spent + reasons(self.run)

    def summary(self, run: Run | None = None) -> OptimizeResult:
        """The best point, the counts, and where a run stands: by default the current one."""
        ledger, space, run = self.ledger, self.space, run or self.run
        mean, stds = space.to_user(run.mean[None])[0], run.stds()
        if space.n < space.width:
            stds = np.bincount(space.searched, stds, space.width)
        has_point = ledger.best_evaluation or self.least_violation < math.inf
        return OptimizeResult(
            x=ledger.best_point.copy() if has_point else mean.copy(),
            fun=ledger.best_value if ledger.best_evaluation else self.infeasible_value,
            nfev=ledger.evaluations,
            nit=ledger.generations,
            restarts=self.restarts.done,
            mean=mean,
            sigma=run.sigma,
            stds=stds,
        )

    def result(self, interruption: str | None = None) -> OptimizeResult:
        """The full result. `interruption` is a reason to stop that only the caller knows."""
        return self.result_for([interruption] * bool(interruption) + self.stop_reasons())

    def result_for(self, stop: list[Any], converged: bool = False) -> OptimizeResult:
        """The full result, given every reason to stop and whether the caller has seen convergence."""
        run = self.run if self.best_run is None or self._holds_best() else self.best_run
        result, (success, message) = self.summary(run), self._verdict(run, stop, converged)
        result.update(success=success, status=int(not success), message=message, stop=stop)
        result["cov"], result["history"] = self.covariance(run), self.history()
        return result

    def _verdict(self, run: Run, stop: list[Any], converged: bool) -> tuple[bool, str]:
        message = _MESSAGES[stop[0]] if stop else "the search has not stopped"
        if not self.ledger.best_evaluation:
            lacking = "feasible point" if self.least_violation < math.inf else "finite value"
            return False, f"No {lacking} was found: {message}."
        if "ftarget" in stop:
            return True, "The target was met."
        if self.ledger.best_value < -1e300:
            return False, "The values overflow: the objective may be unbounded below."
        if self.space.is_single_point:
            return True, "The bounds fix every variable."
        converged |= bool(run.stop & CONVERGED)
        # Integers never stop mutating, so stagnation is all the convergence that they may show.
        converged |= "tolstagnation" in reasons(run) and bool(run.min_stds.all())
        if converged and self._is_above_start(run):
            converged, message = False, "no run did as well as x0"
        converged |= self.restarts.is_settled(self.ledger.best_value)
        least = max(LEAST_SOUND_POPSIZE, self.space.popsize_for_integers(0.6))
        if converged and run.popsize < least:
            converged, message = False, f"{message}, which proves nothing here with a popsize below {least}"
        if not converged:
            return False, f"Stopped without converging: {message}."
        if stop and (run is not self.run or stop[0] in ("maxfevals", "timeout", "callback")):
            return True, f"Converged. The search went on, and ended because {message}."
        return True, f"Converged: {message}."

    def covariance(self, run: Run) -> np.ndarray | None:
        """A run's covariance in search coordinates, with zeros for fixed variables. None if never formed."""
        matrix, space = run.shape_matrix(), self.space
        if matrix is None:
            return None
        matrix *= run.sigma
        matrix *= run.sigma  # its square may overflow
        if space.n == space.width:
            return matrix
        padded = np.zeros((space.width, space.width))
        padded[np.ix_(space.searched, space.searched)] = matrix
        return padded

    def history(self) -> dict[str, np.ndarray]:
        """The ledger's history, with the means in the user's coordinates."""
        history, space, shown = self.ledger.history(), self.space, self.ledger.shown
        if self._decode:
            history["mean"] = space.leading(shown).to_user(history["mean"])
        return history

    def state(self) -> dict[str, Any]:
        """Everything, as nested dictionaries of numbers, strings, None and arrays."""
        settings = self.settings._asdict()
        settings.update(tolerances=self.settings.tolerances._asdict(), rates=self.settings.rates._asdict())
        return {
            "version": STATE_VERSION,
            "settings": settings,
            "model": self.run.name,
            "space": self.space.state(),
            "ledger": self.ledger.state(),
            "run": self.run.state(),
            "best_run": self.best_run and self.best_run.state(),
            "restarts": asdict(self.restarts),
            "lagrangian": self.lagrangian and asdict(self.lagrangian),
            **{name: getattr(self, name) for name in _NUMBERS},
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Search:
        """The inverse of `state`. The search continues bit for bit."""
        if state["version"] > STATE_VERSION:
            raise ValueError("this state was saved by a newer release of fastevo")
        search, model, saved = cls.__new__(cls), MODELS[state["model"]], state["settings"]
        parts = {"tolerances": Tolerances(**saved["tolerances"]), "rates": Rates(**saved["rates"])}
        search.settings = Settings(**saved | parts)
        search.space, search.ledger = Space.from_state(state["space"]), Ledger.from_state(state["ledger"])
        search.best_run = state["best_run"] and model.from_state(state["best_run"])
        search.restarts = Restarts(**state["restarts"])
        vars(search).update({name: state[name] for name in _NUMBERS})
        search._enter(model.from_state(state["run"]), state["lagrangian"] and Lagrangian(**state["lagrangian"]))
        return search


_NUMBERS = ("first_popsize", "run_began", "least_violation", "infeasible_value", "guards_start", "may_return")
