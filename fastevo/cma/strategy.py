"""pycma's `CMAEvolutionStrategy`: its options, `ask`, `tell` and `stop`, and its result."""

import math
import pickle
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastevo._stored import Schema, State, stamped, upgraded
from fastevo._validation import real_array
from fastevo.cma import settings
from fastevo.cma.display import HEADING, Logger, Table, generation_best, print_summary
from fastevo.cma.distribution import Distribution
from fastevo.cma.mean_watch import MeanWatch
from fastevo.cma.options import CMAOptions, as_list, number, whole
from fastevo.cma.results import BestFeasibleSolution, BestSolution, CMAEvolutionStrategyResult
from fastevo.cma.runner import Runner
from fastevo.es.assembly import add_constraints
from fastevo.es.core.progress import NO_LIMIT, target_met
from fastevo.es.engine.termination import reasons
from fastevo.es.stored import format1

_SCHEMA = Schema(
    "x0 sigma0 constraints",
    free="_free",
    sigma_unit="_sigma_unit",
    optimiser="_cmaes",
    uncounted="_uncounted",
    best_g="_best_g",
)


class CMAEvolutionStrategy(Distribution):
    """CMA-ES with pycma's interface.

    Parameters
    ----------
    x0 : array of shape (n,), or a function that returns one
        The start.
    sigma0 : float
        The initial step size.
    inopts, options : dict or CMAOptions, optional
        The options, under either name.

    Attributes
    ----------
    opts : CMAOptions
        The options. Those for stopping and display, `minstd` and `maxstd` can be changed at any time.

    Examples
    --------
    >>> es = CMAEvolutionStrategy([3, 3], 1, {"bounds": [1, None], "seed": 1, "verbose": -9})
    >>> while not es.stop():
    ...     X = es.ask()
    ...     es.tell(X, [x @ x for x in X])
    >>> es.result.xbest.round(6).tolist()
    [1.0, 1.0]
    """

    __module__ = "fastevo.cma"  # pickles name the public class, wherever it is defined

    objective_function: Callable[..., Any] | None = None  # as `fmin2` used it

    def __init__(
        self,
        x0: Any,
        sigma0: float,
        inopts: Mapping[str, Any] | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        opts = CMAOptions({**(inopts or {}), **(options or {})})
        self.x0 = settings.read_start(x0)
        self.sigma0 = float(number(sigma0, "sigma0"))
        if not 0 < self.sigma0 < math.inf:
            raise ValueError(f"sigma0 must be positive and finite, not {sigma0!r}")
        self._cmaes, self._free = settings.create_cmaes(opts, self.x0, self.sigma0)
        self._sigma_unit = self.sigma0 / self._cmaes.sigma
        self.constraints: Callable[[np.ndarray], Any] | None = None  # which `tell` evaluates
        opts["verb_append"] = 0 if opts["verb_append"] is True else whole(opts["verb_append"] or 0, "verb_append", 0)
        self._uncounted = opts["verb_append"]  # evaluations that the engine has not been told of
        self._best = BestSolution()
        self._best_g: list[float] | None = None
        self._mean_watch = MeanWatch()
        self._attach(opts, 0.0)
        if opts["verb_disp"] > 0 and opts["verbose"] >= 0:
            sizes = f"{self.search.run.parents}_w,{self.popsize}"
            print(f"({sizes})-aCMA-ES by fastevo in dimension {self.N} (seed={opts['seed']})")

    def _attach(self, opts: CMAOptions, elapsed: float) -> None:
        self.opts = opts
        opts.in_use = True
        self._began = time.monotonic() - elapsed
        self.table = Table()
        self._std_limits: tuple[np.ndarray, np.ndarray] | None = None
        self.search.randn = settings.read_randn(opts)
        self._read_options()
        self.logger = Logger(self.optimiser, is_on=bool(opts["verb_log"]))

    def _read_options(self) -> None:
        opts, search = self.opts, self.search
        if opts["verbose"] < -8:
            opts.update(verb_disp=0, verb_log=0)
        self._stoppers = as_list(opts["termination_callback"], "termination_callback")
        self._stagnation = settings.read_stagnation(opts["tolxstagnation"])
        self._budget = int(min(max(opts["maxfevals"], 1), NO_LIMIT))
        self._timeout = opts["timeout"]
        search.has_budget = self._budget < NO_LIMIT or self._timeout < math.inf
        search.set_tolerances(settings.read_thresholds(opts, self.N, self.popsize))
        search.set_goals(None, opts["ftarget"])
        limits = settings.read_std_limits(opts, self._free)
        if limits or self._std_limits:
            search.set_std_limits(*limits or ())
        self._std_limits = limits
        opts.changed = False

    def apply_options(self) -> None:
        """Take in any change of `opts`, before the search goes on."""
        if self.opts.outdated:
            raise ValueError(f"the option {self.opts.outdated} has changed, which only a new strategy can follow")
        if self.opts.changed:
            self._read_options()

    # Counts and results.

    @property
    def countevals(self) -> int:
        """The evaluations of all runs. Add those made outside `tell`, and `maxfevals` counts them too."""
        return self._cmaes.search.progress.evaluations + self._uncounted

    @countevals.setter
    def countevals(self, count: int) -> None:
        self._uncounted = whole(count, "countevals", 0) - self.search.progress.evaluations

    def evaluations_left(self) -> int:
        """Before `maxfevals`."""
        return self._budget - self.countevals

    def seconds(self) -> float:
        """Since the strategy was created."""
        return time.monotonic() - self._began

    @property
    def best(self) -> BestSolution:
        """The best point of all runs: with constraints the best feasible one, and with noise handling the mean."""
        best, search = self._best, self.search
        progress = search.progress
        if search.run.keys_drift:
            vars(best).update(x=None, f=math.inf, evals=None)
        if progress.best_evaluation:
            evaluation = progress.best_evaluation + self.opts["verb_append"]
            best.update([progress.best_point], None, [progress.best_value], evaluation)
        best.last.f = generation_best(search)
        return best

    @property
    def best_feasible(self) -> BestFeasibleSolution:
        """`best`, with the values of the constraints there."""
        x, value, evaluation = self.best.get()
        if x is None:
            return BestFeasibleSolution()
        return BestFeasibleSolution(x.copy(), value, self._best_g, evaluation)

    @property
    def result(self) -> CMAEvolutionStrategyResult:
        """The result so far."""
        best = self.best_feasible
        counts = self.countevals, self.countiter
        result = CMAEvolutionStrategyResult(
            best.x, best.f, best.evals, *counts, self._cmaes.mean, self.stds, self.stop()
        )
        result.best_feasible = best
        return result

    # A generation.

    def ask(
        self,
        number: int | None = None,
        xmean: ArrayLike | None = None,
        sigma_fac: float = 1,
        gradf: None = None,
        args: Iterable[Any] = (),
    ) -> list[np.ndarray]:
        """A list of `number` candidates around `xmean`, with `sigma_fac` times the spread. By default, a population."""
        opts = self.opts
        if opts.changed or opts.outdated:
            self.apply_options()
        if gradf is not None:
            raise ValueError("gradf is not supported by fastevo")
        if xmean is None and sigma_fac == 1:
            return list(self._cmaes.ask(number))
        return list(self._sample_around(whole(number or self.popsize, "number", 1), xmean, sigma_fac))

    def tell(
        self,
        solutions: ArrayLike,
        function_values: ArrayLike,
        check_points: Any = None,
        copy: Any = False,
        constraints_values: ArrayLike | None = None,
    ) -> None:
        """Give the points' values and, for each, any constraints' values, which should be at most zero.

        The distribution is updated whenever `popsize` values have come back. Points from elsewhere are always
        checked, and no argument is changed.
        """
        if constraints_values is None and self.constraints is not None:
            constraints_values = self.constraints(np.atleast_2d(real_array(solutions, "solutions")))
        if constraints_values is None:
            self._cmaes.tell(solutions, function_values)
        else:
            self.refuse_elitism("constraints")
            self._cmaes.tell(solutions, function_values, constraints_values)
            points = np.atleast_2d(solutions)
            self.note_constraints(points, np.reshape(constraints_values, (len(points), -1)))
        if self._stagnation:
            self.note_mean()

    def tell2(
        self,
        solutions: ArrayLike,
        function_values: ArrayLike,
        constraints_values: ArrayLike | None = None,
        check_points: Any = None,
        copy: Any = False,
    ) -> None:
        """`tell`, with the constraints' values third."""
        self.tell(solutions, function_values, constraints_values=constraints_values)

    def ask_and_eval(
        self,
        func: Callable[..., Any],
        args: Iterable[Any] = (),
        *,
        number: int | None = None,
        xmean: ArrayLike | None = None,
        sigma_fac: float = 1,
        evaluations: float = 1,
        aggregation: Callable[..., Any] = np.median,
        parallel_mode: Any = False,
    ) -> tuple[list[np.ndarray], list[Any]]:
        """A population and its values, each the `aggregation` of that many `evaluations`.

        With `parallel_mode`, `func` takes a list of points.
        """
        X, args = self.ask(number, xmean, sigma_fac), tuple(args)
        rounds = []
        for _ in range(whole(evaluations, "evaluations", 1)):
            copies = [x.copy() for x in X]
            rounds.append(list(func(copies, *args)) if parallel_mode else [func(x, *args) for x in copies])
        self._uncounted += (len(rounds) - 1) * len(X)
        return X, [aggregation(values) for values in zip(*rounds, strict=True)] if len(rounds) > 1 else rounds[0]

    def inject(self, solutions: Iterable[Any], force: Any = None) -> None:
        """Have the next `ask` return these points, moved within the bounds, whatever `force` is."""
        if rows := [row for row in solutions if row is not None]:
            space = self.search.space
            self._cmaes.inject(self._complete(rows, "inject").clip(space.lower, space.upper))

    def withdraw(self) -> None:
        """Give up on the points that were asked for and not told."""
        self._cmaes.withdraw()

    def note_mean(self) -> None:
        """After a generation, for `tolxstagnation`."""
        if self._stagnation:
            self._mean_watch.note(self.search.run, self._stagnation[0])

    # Constraints.

    def constrain(self, constraints: Callable[[np.ndarray], Any]) -> None:
        """From now on, rank told points also by `constraints(points)`: a row for each, which should be at most zero."""
        self.refuse_elitism("constraints")
        self.constraints = constraints
        add_constraints(self.optimiser)

    def note_constraints(self, points: np.ndarray, g: np.ndarray) -> None:
        """Keep the values at the best point, if it is among these, which have just been told."""
        is_best = (points == self.search.progress.best_point).all(axis=1)
        if is_best.any():
            self._best_g = g[is_best.argmax()].tolist()

    def refuse_elitism(self, other: str) -> None:
        """An elite needs values that compare from one generation to the next."""
        if any(part.name == "elitism" for part in self.optimiser.parts):
            raise ValueError(f"the option CMA_elitist cannot be combined with {other}")

    # Stopping.

    def stop(self, check: bool = True, ignore_list: Iterable[str] = ()) -> dict[str, Any]:
        """The reasons to stop, each with its option's value. Empty while the search should go on."""
        opts, optimiser = self.opts, self._cmaes.optimiser
        if opts.changed:
            self._read_options()
        search = optimiser.search
        evaluations = search.progress.evaluations + self._uncounted
        if not evaluations:
            return {}
        if optimiser.parts:
            names = [name for name in optimiser.stop_reasons() if name != "maxfevals"]
        else:
            names = reasons(search.run)
            if target_met(search.progress):
                names.append("ftarget")
        if evaluations >= self._budget:
            names.append("maxfevals")
        if self._timeout < math.inf and self.seconds() >= self._timeout:
            names.append("timeout")
        if self._stagnation and self._mean_watch.has_stalled(search.run, *self._stagnation[1:]):
            names.append("tolxstagnation")
        stop = {name: opts.get(name) for name in names} if names else {}
        if self._stoppers and check and any(answers := self._ask_stoppers()):
            stop["callback"] = answers
        if stop:
            opts.has_stopped = True
            for name in ignore_list:
                stop.pop(name, None)
        return stop

    def _ask_stoppers(self) -> list[Any]:
        stoppers, self._stoppers = self._stoppers, []  # they may read `result`, which calls `stop`
        try:
            return [stopper(self) for stopper in stoppers]
        finally:
            self._stoppers = stoppers

    def has_own_steps(self) -> bool:
        """Whether a subclass has replaced `ask` or `tell`."""
        return type(self).ask is not CMAEvolutionStrategy.ask or type(self).tell is not CMAEvolutionStrategy.tell

    def watches_generations(self) -> bool:
        """Whether `stop` has to see every generation."""
        return bool(self._stoppers or self._stagnation)

    # Whole runs.

    def optimize(
        self,
        objective_fct: Callable[..., Any],
        maxfun: float | None = None,
        iterations: float | None = None,
        min_iterations: int = 1,
        args: Iterable[Any] = (),
        verb_disp: int | None = None,
        callback: Any = None,
        n_jobs: int | None = 0,
    ) -> Self:
        """Minimise `objective_fct(x, *args)` until `stop`, or for `maxfun` more evaluations or `iterations`.

        Each `callback` gets the strategy after each generation. `n_jobs` counts processes; -1 is every core.
        """
        most = min(iterations or math.inf, (maxfun or math.inf) / self.popsize)
        Runner(self, objective_fct, args, callback, n_jobs=n_jobs).run(min_iterations, most, verb_disp)
        if self.opts["verb_disp"] > 0 and verb_disp != 0 and self.stop():
            self.result_pretty()
        return self

    def restart(self, x0: Any) -> None:
        """Begin the next run of `search.restarts` at `x0`."""
        start, search = self._complete([settings.read_start(x0)], "x0"), self.search
        search.space.check_inside(start, "x0")
        search.restarts.limit = search.restarts.done + 1  # and no more, so that the engine's loop returns after it
        self.optimiser.restart(start[0])
        if self._std_limits:
            search.set_std_limits(*self._std_limits)
        self.opts.has_stopped = False
        self._mean_watch = MeanWatch()
        self.table = Table()

    # Display.

    def disp(self, modulo: int | None = None) -> Self:
        """Print a line for the first generations, the last, and every `modulo`: by default `verb_disp`."""
        modulo, generation, table = self.opts["verb_disp"] if modulo is None else modulo, self.countiter, self.table
        if modulo and (
            table.next_generation(generation - 1, modulo) == generation or table.is_overdue() or self.stop()
        ):
            table.show(self.search, self.countevals, self.sigma, self.seconds())
        return self

    def disp_annotation(self) -> None:
        """Print the heading of `disp`'s columns."""
        print(HEADING)

    def result_pretty(
        self, number_of_restarts: int | None = None, time_str: Any = None, fbestever: float = math.inf
    ) -> CMAEvolutionStrategyResult:
        """Print the result, and return it. The arguments are for callers who make their own restarts."""
        result = self.result
        restarts = self.search.restarts.done if number_of_restarts is None else number_of_restarts
        print_summary(self.search, result._replace(fbest=min(result.fbest, fbestever)), restarts)
        return result

    def plot(self) -> Self:
        """Draw the search in a new matplotlib figure."""
        self.logger.plot()
        return self

    # Storage.

    def pickle_dumps(self) -> bytes:
        """`pickle.dumps(self)`."""
        return pickle.dumps(self)

    def __getstate__(self) -> State:
        state = _SCHEMA.dump(self) | {"options": dict(self.opts), "elapsed": self.seconds()}
        return stamped(state | {"mean_watch": MeanWatch.schema.dump(self._mean_watch), "best": self._best.get()})

    def __setstate__(self, state: State) -> None:
        state = upgraded(format1.with_format_number(state), "strategy", {1: format1.pycma_strategy})
        values = (_SCHEMA + Schema("options elapsed mean_watch best")).read(state, "strategy")
        options, elapsed = CMAOptions(values.pop("options")), values.pop("elapsed")
        self._mean_watch = MeanWatch(**MeanWatch.schema.read(values.pop("mean_watch"), "strategy"))
        self._best = BestSolution(*values.pop("best"))
        vars(self).update(values)
        self._attach(options, elapsed)
