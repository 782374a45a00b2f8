"""The state of a search: its space, its progress and one run after another."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastevo._validation import real_array, whole_number
from fastevo.es.core.progress import Progress
from fastevo.es.core.restarts import Restarts
from fastevo.es.core.stages import stages_of
from fastevo.es.engine.covariance import choose_model
from fastevo.es.engine.generation import set_step
from fastevo.es.engine.parameters import Rates, default_popsize
from fastevo.es.engine.run import Run
from fastevo.es.engine.termination import change_tolerances, set_tolerances
from fastevo.es.problem.constraints import ConstraintValues
from fastevo.es.problem.space import Space
from fastevo.es.stopping import Tolerances

if TYPE_CHECKING:
    from fastevo.es.problem.polytope import Polytope

_CANDIDATES_PER_INTEGER = 0.8  # in the default population; tuned on bbob-mixint
_LARGEST_TEMPLATE = 500  # numbers in a population; a larger run is built about as fast as it is copied
_TIE_WINDOWS = 3  # of the stop tests' window, for which exact ties must last; tuned on terraced objectives


class RunSettings(NamedTuple):
    """What stays the same from run to run."""

    seed: int
    popsize: int | None = None  # of the first run
    model: str = "auto"
    tolerances: Tolerances = Tolerances()
    rates: Rates = Rates()


def _build_run(n: int, width: int, popsize: int, model: str, tolerances: Tolerances, rates: Rates) -> Run:
    run = choose_model(model, n).create(n, width, popsize, rates)
    set_tolerances(run, tolerances)
    return run


_template = lru_cache(maxsize=32)(_build_run)


def _new_run(space: Space, popsize: int, settings: RunSettings) -> Run:
    """A small run takes longer to build than to finish, so it is copied from a template."""
    arguments = space.n, space.width, popsize, settings.model, settings.tolerances, settings.rates
    if space.width * popsize > _LARGEST_TEMPLATE:
        return _build_run(*arguments)
    return _template(*arguments).copy()


class Search:
    """What an `Optimiser` and its parts work on, and the steps that they move it on by."""

    has_budget = False  # whether the caller caps the evaluations or the time; like the timeout, it is not stored
    polytope: Polytope | None = None  # of the linear constraints, which every point is mapped into
    whole_space: Space | None = None  # as the caller gave it, before `begin_anew`; it is not stored

    # A caller's own source of normal deviates, given the rows and columns wanted. It is not stored.
    randn: Callable[[int, int], Any] | None = None

    def __init__(self, space: Space, settings: RunSettings, restarts: Restarts | None = None) -> None:
        popsize = settings.popsize
        if popsize is None:
            popsize = max(default_popsize(space.n), space.popsize_for_integers(_CANDIDATES_PER_INTEGER))
        self.space = space
        self.settings = settings
        self.first_popsize = whole_number(popsize, "popsize", 2)
        self.restarts = restarts or Restarts()
        self.progress = Progress.create(space.n, space.width)
        self.best_run: Run | None = None  # the finished run that found the best point
        self.run_began = 0  # evaluations before the current run
        self.constraints: ConstraintValues | None = None  # at the rows of the population; NaN where not known
        self._start_run(space.start, self.first_popsize, 1.0, settings.seed)
        if space.is_single_point:
            self.progress.max_evals = 1

    def begin_anew(self, space: Space, point: np.ndarray) -> None:
        """Before any evaluation: search a part of the space instead, from this point."""
        goals = {name: getattr(self.progress, name) for name in ("max_evals", "target")}
        self.whole_space, self.space = self.space, space
        self.progress = Progress.create(space.n, space.width)
        self.progress.assign(goals)
        self._start_run(point, self.first_popsize, 1.0, self.settings.seed)
        if space.is_single_point:
            self.progress.max_evals = 1

    def set_goals(self, max_evals: float | None, target: float | None) -> None:
        """Check and set the budget and the target. Each left at None stays as it is."""
        if max_evals not in (None, math.inf) and not self.space.is_single_point:
            self.progress.max_evals = whole_number(max_evals, "max_evals", 1)
        if target is not None:
            if not isinstance(target, int | float | np.number) or math.isnan(target):
                raise ValueError(f"target must be a number, not {target!r}")
            self.progress.target = float(target)

    def set_tolerances(self, tolerances: Tolerances) -> None:
        """Change the stop tests' thresholds, for the current run too."""
        self.settings = self.settings._replace(tolerances=tolerances)
        change_tolerances(self.run, tolerances)

    def set_min_stds(self, coordinates: Any, stds: Any) -> None:
        """Keep these search coordinates mutating, as integers do, for the rest of the run."""
        self.run.min_stds[coordinates] = stds

    def set_std_limits(self, least: Any = 0.0, most: Any = math.inf) -> None:
        """Keep each variable's standard deviation within these limits, for the rest of the run.

        Like integers, variables with a positive least are left out of the stop tests on the steps.
        """
        space, run = self.space, self.run
        least, most = (np.broadcast_to(limit, space.width)[space.coordinates()] for limit in (least, most))
        floors, ceilings = (0.0, math.inf) if space.is_plain else space.std_limits(run.popsize)
        run.max_stds[:] = np.where(most < math.inf, most, np.maximum(ceilings, least))
        run.min_stds[:] = np.minimum(np.where(least > 0, least, floors), run.max_stds)
        run.scales[:] = run.scales.clip(run.min_stds / run.sigma, run.max_stds / run.sigma)

    def set_rates(self, rates: Rates) -> None:
        """Before the first sample: use other constants, in every run."""
        self.settings = self.settings._replace(rates=rates)
        self._start_run(self.space.start, self.first_popsize, 1.0, self.settings.seed)

    def narrow(self, factor: float) -> None:
        """Shrink the steps of a run that has not begun. Integers keep mutating."""
        run = self.run
        run.sigma *= factor
        np.maximum(run.scales, run.min_stds / run.sigma, out=run.scales)

    def evaluations_left(self) -> int:
        return self.progress.max_evals - self.progress.evaluations

    def mean(self) -> np.ndarray:
        """The user's point at the centre of the distribution."""
        return self.to_user(self.run.mean[None])[0]

    def to_user(self, positions: np.ndarray) -> np.ndarray:
        """The points that rows of search coordinates stand for."""
        points = self.space.to_user(positions)
        return self.polytope.fold(points) if self.polytope else points

    def inside(self, point: np.ndarray) -> np.ndarray:
        """A point within the bounds or, if it breaks a linear constraint, one nearby that does not."""
        nearest = self.polytope.nearest(point) if self.polytope else None
        return point if nearest is None else nearest

    def first_point(self) -> np.ndarray:
        """x0, as it may be evaluated."""
        return self.inside(self.space.whole(self.space.start[None])[0])

    def sample(self) -> None:
        """Draw a population into `run.points`."""
        run, stages = self.run, self.stages
        if self.randn is None:
            stages.sample(run)
        else:
            self._sample_from(self.randn)
        if stages.decode:
            stages.decode(self.space, run.points, run.sampled_stds)
        if self.polytope:
            run.points[:] = self.polytope.fold(run.points)

    def _sample_from(self, randn: Callable[[int, int], Any]) -> None:
        run = self.run
        shape = run.popsize - 2 if run.pair_is_due else run.popsize, run.n  # the mirrored pair is not random
        normals = real_array(randn(*shape), "the result of randn")
        if normals.shape != shape or not np.isfinite(normals).all():
            raise ValueError(f"randn{shape} must return finite numbers in that shape, but gave shape {normals.shape}")
        self.stages.sample(run)
        run.replace_normals(normals)

    def set_row(self, row: int, point: np.ndarray, position: np.ndarray | None, is_injected: bool) -> None:
        """Put a point in the population. Its `position`, in search coordinates, defaults to the nearest."""
        if position is None:
            position = self.space.to_search(point, self.run.mean)
        set_step(self.run, row, np.array(position), is_injected)
        self.run.points[row] = point

    def take_values(self, values: np.ndarray) -> int:
        """Without parts that follow generations: give the population its values, as `fused_loop.advance` does.

        Fewer values than rows leave it unfinished. It returns nonzero if the optimiser must look before the next.
        """
        run, stages, count = self.run, self.stages, len(values)
        if count < len(run.values):
            run.values[:count] = values
            return stages.count(self.progress, run, count) | 1
        run.values[:] = values
        return stages.count(self.progress, run, count) | stages.update(run)

    def count_generation(self) -> None:
        """Enter a generation in the history, with `run.keys` as they stand. Its evaluations are counted already."""
        run = self.run
        run.evaluated = run.popsize
        self.stages.count(self.progress, run, run.popsize)

    def run_holds_best(self) -> bool:
        """Whether the current run found the best point."""
        return self.progress.best_evaluation > self.run_began

    def leading_run(self) -> Run:
        """The run that found the best point."""
        return self.run if self.best_run is None or self.run_holds_best() else self.best_run

    def start_run(self, point: np.ndarray, popsize: int, spread: Any, seed: int) -> None:
        """Follow the current run with one at a user's point, with `spread` times the initial standard deviations."""
        self.best_run = self.leading_run()
        self._start_run(point, popsize, spread, seed)

    def _start_run(self, point: np.ndarray, popsize: int, spread: Any, seed: int) -> None:
        space, progress = self.space, self.progress
        run = _new_run(space, popsize, self.settings)
        stds = np.multiply(space.initial_stds, spread, out=run.initial_stds)
        run.x0[:] = space.start if space.is_plain else space.start[space.searched]
        has_integers = False
        if not space.is_plain:
            run.min_stds[:], run.max_stds[:] = space.std_limits(popsize)
            np.maximum(stds, run.min_stds, out=stds)
            has_integers = bool(run.min_stds.any())
        if has_integers:
            run.flat_patience = run.window  # flat generations are routine
            run.two_point_generations = 0  # rounding hides the difference between the two
        # A restart is a better way off a terrace than waiting, unless the terraces are an integer's.
        if self.restarts.limit == 0 or has_integers:
            run.tie_patience = _TIE_WINDOWS * run.window
        run.sigma = run.initial_sigma = sigma = stds.item(stds.argmax())
        np.divide(stds, sigma, out=run.scales)
        run.mean[:] = space.to_search(point)
        run.random_state = seed
        run.earlier_best = progress.best_value
        progress.axes_due = 0
        self.run_began = progress.evaluations
        self.set_run(run)

    def set_run(self, run: Run) -> None:
        self.run = run
        self.stages = stages_of(run, self.space, self.progress)

    def restart(self, point: np.ndarray | None = None) -> bool:
        """Follow a stopped run with another, if the policy in `restarts` wants one. It starts at `point`, if given.

        By default, variables with finite bounds start anywhere between them and the others at `x0`.
        """
        if self.restarts.limit == 0:
            return False
        restarts = Restarts(**vars(self.restarts))  # a refusal must leave the state as it was
        restarts.close(self.run, self.progress.best_value if self.run_holds_best() else self._level())
        if not restarts.wants_more():
            return False
        self.restarts = restarts
        space = self.space
        rng = np.random.default_rng([self.settings.seed, restarts.done])
        popsize, spread = restarts.plan(self.first_popsize, space.n, rng)
        widening = 1.0 if space.is_plain else space.restart_stds / space.initial_stds
        if point is None:
            point = self.inside(space.scattered(space.start, rng))
        self.start_run(point, popsize, spread * widening, int(rng.integers(2**63)))
        return True

    def _level(self) -> float:
        """The value at which the current run stands."""
        return float(self.run.keys.min()) if self.run.keys_drift else self.run.best
