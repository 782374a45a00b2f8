"""pycma's `CMAEvolutionStrategy`, over `CMAES`."""

import math
import pickle
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from fastevo._stored import Schema, State, stamped, upgraded
from fastevo._validation import real_array
from fastevo.cma import options as read
from fastevo.cma.display import HEADING, Logger, Table, print_summary
from fastevo.cma.mean_watch import MeanWatch
from fastevo.cma.options import CMAOptions
from fastevo.es.ask_tell import CMAES
from fastevo.es.core.optimiser import Optimiser
from fastevo.es.core.progress import NO_LIMIT, target_met
from fastevo.es.core.result import covariance, summary
from fastevo.es.core.search import Search
from fastevo.es.engine.termination import reasons
from fastevo.es.running.loop import Controls, drive
from fastevo.es.running.objective import Objective
from fastevo.es.stored import format1

_SCHEMA = Schema("x0 sigma0", free="_free", sigma_unit="_sigma_unit", optimiser="_cmaes")


class CMAEvolutionStrategyResult(NamedTuple):
    """What a strategy has found, by name or by index."""

    xbest: np.ndarray | None
    fbest: float
    evals_best: int | None
    evaluations: int
    iterations: int
    xfavorite: np.ndarray
    stds: np.ndarray
    stop: dict[str, Any]


class BestSolution(NamedTuple):
    """The best point evaluated, its value and the number of its evaluation."""

    x: np.ndarray | None
    f: float
    evals: int | None

    def get(self) -> tuple[Any, ...]:
        return tuple(self)


CMAEvolutionStrategyResult.__module__ = BestSolution.__module__ = "fastevo.cma"


def read_start(x0: Any) -> np.ndarray:
    """A start from a vector, a single row or column, or a function that returns one."""
    start = np.array(real_array(x0() if callable(x0) else x0, "x0").squeeze(), ndmin=1)
    if start.ndim != 1 or not start.size:
        raise ValueError(f"x0 must be a vector of one or more variables, not of shape {start.shape}")
    return start


class CMAEvolutionStrategy:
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
        The options. Those for stopping and display can be changed at any time.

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

    def __init__(
        self,
        x0: Any,
        sigma0: float,
        inopts: Mapping[str, Any] | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        opts = CMAOptions({**(inopts or {}), **(options or {})})
        self.x0, self.sigma0 = read_start(x0), float(read.number(sigma0, "sigma0"))
        if not 0 < self.sigma0 < math.inf:
            raise ValueError(f"sigma0 must be positive and finite, not {sigma0!r}")
        self._free = np.ones(self.x0.size, bool)
        self._cmaes = self._create(opts)
        self._sigma_unit = self.sigma0 / self._cmaes.sigma  # the engine's sigma includes `CMA_stds`
        self._mean_watch = MeanWatch()
        self._attach(opts, 0.0)
        if opts["verb_disp"] > 0 and opts["verbose"] >= 0:
            sizes = f"{self.search.run.parents}_w,{self.popsize}"
            print(f"({sizes})-aCMA-ES by fastevo in dimension {self.N} (seed={opts['seed']})")

    def _create(self, opts: CMAOptions) -> CMAES:
        width, fixed = self.x0.size, opts["fixed_variables"] or {}
        if not isinstance(fixed, Mapping):
            raise ValueError(f"fixed_variables must be a dictionary from indices to values, not {fixed!r}")
        bounds, held = read.read_bounds(opts["bounds"], width), read.indices(fixed, width, "fixed_variables")
        self.x0[held] = bounds[:, held] = real_array(list(fixed.values()), "fixed_variables")
        self._free[held] = False
        integer = np.zeros(width, bool)
        integer[read.indices(opts["integer_variables"], width, "integer_variables")] = True
        opts.update(popsize=read.read_popsize(opts, self.N), popsize_factor=1, seed=read.read_seed(opts["seed"]))
        return CMAES(
            self.x0,
            self.sigma0 * read.read_stds(opts["CMA_stds"], self._free),
            bounds=None if (bounds == [[-np.inf], [np.inf]]).all() else bounds.T,
            integrality=integer & self._free if integer.any() else None,
            popsize=opts["popsize"],
            rng=opts["seed"],
            model=read.read_model(opts["CMA_diagonal"]),
        ).bare()

    def _attach(self, opts: CMAOptions, elapsed: float) -> None:
        self.opts, opts.in_use = opts, True
        self._began, self._table = time.monotonic() - elapsed, Table()
        self._read_options()
        self.logger = Logger(self.optimiser, is_latest=bool(opts["verb_log"]))

    def _read_options(self) -> None:
        opts, search = self.opts, self.search
        if opts["verbose"] < -8:
            opts.update(verb_disp=0, verb_log=0)
        self._stoppers = read.as_list(opts["termination_callback"], "termination_callback")
        self._stagnation = read.read_stagnation(opts["tolxstagnation"])
        self._budget, self._timeout = int(min(max(opts["maxfevals"], 1), NO_LIMIT)), opts["timeout"]
        search.set_tolerances(read.read_thresholds(opts, self.N, self.popsize))
        search.set_goals(None, opts["ftarget"])
        opts.changed = False

    @property
    def search(self) -> Search:
        """The engine's state."""
        return self._cmaes.search

    @property
    def optimiser(self) -> Optimiser:
        """The core that works on it."""
        return self._cmaes.optimiser

    @property
    def N(self) -> int:
        """The number of variables, without `fixed_variables`."""
        return int(np.count_nonzero(self._free))

    @property
    def popsize(self) -> int:
        """The number of candidates in a generation."""
        return self._cmaes.popsize

    @property
    def countiter(self) -> int:
        """The generations of this run."""
        return self.search.run.generation

    @property
    def countevals(self) -> int:
        """The evaluations of all runs."""
        return self.search.progress.evaluations

    @property
    def mean(self) -> np.ndarray:
        """A copy of the distribution's centre, without `fixed_variables`. Assign to it to move the centre."""
        return self._cmaes.mean[self._free]

    @mean.setter
    def mean(self, mean: ArrayLike) -> None:
        space, points = self.search.space, self._complete([mean], "mean")
        space.check_inside(points, "mean")
        self.optimiser.move(mean=points[0])

    @property
    def sigma(self) -> float:
        """The overall step size. It can be assigned to."""
        return self._cmaes.sigma * self._sigma_unit

    @sigma.setter
    def sigma(self, sigma: float) -> None:
        if not 0 < sigma < math.inf:
            raise ValueError(f"sigma must be positive and finite, not {sigma!r}")
        self.optimiser.move(sigma=float(sigma) / self._sigma_unit)

    @property
    def stds(self) -> np.ndarray:
        """The standard deviations, without `fixed_variables`."""
        return summary(self.search, self.search.run).stds[self._free]

    @property
    def C(self) -> np.ndarray:
        """The covariance matrix over `sigma ** 2` and the `CMA_stds`, without `fixed_variables`."""
        matrix = covariance(self.search, self.search.run)
        if matrix is None:
            raise AttributeError("with CMA_diagonal or over 1,000 variables there is no matrix C: use stds")
        units = self.sigma * read.read_stds(self.opts["CMA_stds"], self._free)
        return (matrix / np.outer(units, units))[np.ix_(self._free, self._free)]

    @property
    def D(self) -> np.ndarray:
        """The lengths of the principal axes of `C`, ascending."""
        return np.sqrt(np.linalg.eigvalsh(self.C).clip(0))

    @property
    def B(self) -> np.ndarray:
        """Those axes, as columns."""
        return np.linalg.eigh(self.C).eigenvectors

    @property
    def sp(self) -> SimpleNamespace:
        """The strategy's parameters: `N`, `popsize` and `mu`."""
        return SimpleNamespace(N=self.N, popsize=self.popsize, mu=self.search.run.parents)

    @property
    def best(self) -> BestSolution:
        """The best point of all runs."""
        progress = self.search.progress
        if not progress.best_evaluation:
            return BestSolution(None, math.inf, None)
        return BestSolution(progress.best_point.copy(), progress.best_value, progress.best_evaluation)

    @property
    def result(self) -> CMAEvolutionStrategyResult:
        """The result so far."""
        counts = self.countevals, self.countiter
        return CMAEvolutionStrategyResult(*self.best, *counts, self._cmaes.mean, self.stds, self.stop())

    def _complete(self, rows: Any, name: str) -> np.ndarray:
        """Rows of all the variables, from rows that may lack the fixed ones."""
        given = real_array(rows, name)
        if given.ndim != 2 or given.shape[1] not in (self.N, self.x0.size):
            raise ValueError(f"{name} needs points of {self.N} variables each, but got shape {given.shape}")
        points = np.tile(self.x0, (len(given), 1))
        points[:, self._free] = given if given.shape[1] == self.N else given[:, self._free]
        return points

    def ask(self, number: int | None = None) -> list[np.ndarray]:
        """A list of new candidates: by default `popsize` of them."""
        return list(self._cmaes.ask(number))

    def tell(
        self, solutions: ArrayLike, function_values: ArrayLike, check_points: Any = None, copy: Any = False
    ) -> None:
        """Update the distribution. Points from elsewhere are always checked, and no argument is changed."""
        self._cmaes.tell(solutions, function_values)
        if self._stagnation:
            self._mean_watch.note(self.search.run, self._stagnation[0])

    def ask_and_eval(self, func: Callable[..., Any], args: Iterable[Any] = ()) -> tuple[list[np.ndarray], list[Any]]:
        """A population and its values."""
        X = self.ask()
        return X, [func(x.copy(), *args) for x in X]

    def inject(self, solutions: Iterable[Any], force: Any = None) -> None:
        """Have the next `ask` return these points, moved within the bounds, whatever `force` is."""
        if rows := [row for row in solutions if row is not None]:
            space = self.search.space
            self._cmaes.inject(self._complete(rows, "inject").clip(space.lower, space.upper))

    def stop(self, check: bool = True, ignore_list: Iterable[str] = ()) -> dict[str, Any]:
        """The reasons to stop, each with its option's value. Empty while the search should go on."""
        opts, search = self.opts, self._cmaes.search
        if opts.changed:
            self._read_options()
        evaluations, names = search.progress.evaluations, reasons(search.run)
        if not evaluations:
            return {}
        if target_met(search.progress):
            names.append("ftarget")
        if evaluations >= self._budget:
            names.append("maxfevals")
        if time.monotonic() - self._began >= self._timeout:
            names.append("timeout")
        if self._stagnation and self._mean_watch.has_stalled(search.run, *self._stagnation[1:]):
            names.append("tolxstagnation")
        stop = {name: opts.get(name) for name in names} if names else {}
        if self._stoppers and check and any(answers := self._ask_stoppers()):
            stop["callback"] = answers
        for name in ignore_list:
            stop.pop(name, None)
        return stop

    def _ask_stoppers(self) -> list[Any]:
        stoppers, self._stoppers = self._stoppers, []  # they may read `result`, which calls `stop`
        try:
            return [stopper(self) for stopper in stoppers]
        finally:
            self._stoppers = stoppers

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
        objective = Objective(objective_fct, tuple(args), workers=-1 if n_jobs is None else n_jobs or 1)
        most = min(iterations or math.inf, (maxfun or math.inf) / self.popsize)
        self.run(objective, read.as_list(callback, "callback"), (min_iterations, most), verb_disp)
        if self.opts["verb_disp"] > 0 and verb_disp != 0 and self.stop():
            self.result_pretty()
        return self

    def run(
        self,
        objective: Objective,
        callbacks: list[Any],
        generations: tuple[float, float] = (0, math.inf),
        verb_disp: int | None = None,
    ) -> None:
        """The loop behind `optimize` and `fmin`, for between the least and the most `generations`."""
        least, most = (self.countiter + count for count in generations)
        with ExitStack() as resources:
            evaluate = objective.vectorised(resources)
            while self.countiter < most and (not (stopped := self.stop()) or self.countiter < least):
                watched = callbacks or self._stoppers or self._stagnation
                if watched or stopped or objective.workers != 1:
                    X = self._cmaes.ask()[: None if stopped else self._budget - self.countevals]
                    self.tell(X, evaluate(X))
                    for callback in callbacks:
                        callback(self)
                else:
                    self._drive(objective, most, self.opts["verb_disp"] if verb_disp is None else verb_disp)
                self.disp(verb_disp)

    def _drive(self, objective: Objective, last: float, modulo: float) -> None:
        """Stay in the engine's loop up to generation `last`, or the next one that is displayed."""
        self._cmaes.withdraw()
        run, progress, table = self.search.run, self.search.progress, self._table
        generations = math.ceil(min(last, table.next_generation(run.generation, modulo), NO_LIMIT)) - run.generation
        evaluations = generations * run.popsize - self.optimiser.results_in_round()
        self.search.set_goals(min(progress.evaluations + evaluations, self._budget), None)

        def show_if_overdue(search: Search) -> None:
            if not self.optimiser.stop_reasons() and table.is_overdue():
                table.show(search, self.sigma, time.monotonic() - self._began)

        timeout = self._began + self._timeout - time.monotonic()
        drive(self.optimiser, objective, Controls(timeout, now_and_then=show_if_overdue if modulo else None))

    def restart(self, x0: Any) -> None:
        """Begin the next run of `search.restarts` at `x0`."""
        start, restarts = self._complete([read_start(x0)], "x0"), self.search.restarts
        self.search.space.check_inside(start, "x0")
        restarts.limit = restarts.done + 1  # and no more, so that the engine's loop returns after each run
        self.optimiser.restart(start[0])
        self._mean_watch, self._table = MeanWatch(), Table()

    def disp(self, modulo: int | None = None) -> Self:
        """Print a line for the first generations, the last, and every `modulo`: by default `verb_disp`."""
        modulo, generation, table = self.opts["verb_disp"] if modulo is None else modulo, self.countiter, self._table
        if modulo and (
            table.next_generation(generation - 1, modulo) == generation or table.is_overdue() or self.stop()
        ):
            table.show(self.search, self.sigma, time.monotonic() - self._began)
        return self

    def disp_annotation(self) -> None:
        """Print the heading of `disp`'s columns."""
        print(HEADING)

    def result_pretty(self) -> CMAEvolutionStrategyResult:
        """Print the result, and return it."""
        result = self.result
        print_summary(self.search, result)
        return result

    def plot(self) -> Self:
        """Draw the search in a new matplotlib figure."""
        self.logger.plot()
        return self

    def pickle_dumps(self) -> bytes:
        """`pickle.dumps(self)`."""
        return pickle.dumps(self)

    def __getstate__(self) -> State:
        state = _SCHEMA.dump(self) | {"options": dict(self.opts), "elapsed": time.monotonic() - self._began}
        return stamped(state | {"mean_watch": MeanWatch.schema.dump(self._mean_watch)})

    def __setstate__(self, state: State) -> None:
        state = upgraded(format1.with_format_number(state), "strategy", {1: format1.pycma_strategy})
        values = (_SCHEMA + Schema("options elapsed mean_watch")).read(state, "strategy")
        options, elapsed = CMAOptions(values.pop("options")), values.pop("elapsed")
        self._mean_watch = MeanWatch(**MeanWatch.schema.read(values.pop("mean_watch"), "strategy"))
        vars(self).update(values)
        self._attach(options, elapsed)
