"""Evaluates for `optimize` and the `fmin` functions: in the engine's own loop, unless something watches each step."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fastevo.cma.options import as_list, whole
from fastevo.cma.tools.constraints import ConstrainedFitnessAL
from fastevo.cma.tools.noise import NoiseHandler
from fastevo.cma.tools.parallel import EvalParallel2
from fastevo.es.core.progress import NO_LIMIT
from fastevo.es.core.search import Search
from fastevo.es.problem.constraints import ConstraintValues
from fastevo.es.running.job import as_values
from fastevo.es.running.loop import Controls, drive
from fastevo.es.running.objective import Objective, Vectorised

if TYPE_CHECKING:
    from fastevo.cma.strategy import CMAEvolutionStrategy


def _on_list(parallel: Callable[..., Any], points: np.ndarray, *args: Any) -> list[Any]:
    return list(parallel(list(points), *args))


class Runner:
    """A strategy, and how to evaluate its points. `parallel` takes a list of them, and then `fun` may be None."""

    noise_handler: NoiseHandler | None = None
    noise_exponent = 1.0  # on its factor for sigma

    def __init__(
        self,
        es: CMAEvolutionStrategy,
        fun: Any,
        args: Iterable[Any],
        callbacks: Any,
        parallel: Any = None,
        n_jobs: int | None = 0,
    ) -> None:
        if not callable(parallel or fun):
            raise ValueError(f"objective_function or parallel_objective must be callable, not {parallel or fun!r}")
        self.es = es
        self.callbacks = as_list(callbacks, "callback")
        args = tuple(args)
        if parallel:
            self.objective = Objective(partial(_on_list, parallel), args, batched=True)
        else:
            workers = -1 if n_jobs is None else whole(n_jobs, "n_jobs", -1)
            self.objective = Objective(fun, args, workers=workers or 1)
        self.single = Objective(fun, args) if callable(fun) else self.objective  # for one point at a time
        if isinstance(fun, ConstrainedFitnessAL):
            fun.update(es)
            self.callbacks.insert(0, fun.update)

    def run(self, least: float = 0, most: float = math.inf, verb_disp: int | None = None) -> None:
        """Go on until the strategy stops, but for between the `least` and the `most` generations."""
        es = self.es
        least, most = es.countiter + least, es.countiter + most
        es.withdraw()
        with ExitStack() as resources:
            evaluate = self._evaluator(resources)
            while es.countiter < most and (not (stopped := es.stop()) or es.countiter < least):
                es.apply_options()
                if stopped or self._is_watched():
                    self._generation(evaluate, is_capped=not stopped)
                    for callback in self.callbacks:
                        callback(es)
                else:
                    self._drive(most, es.opts["verb_disp"] if verb_disp is None else verb_disp)
                es.disp(verb_disp)

    def evaluate_mean(self) -> None:
        """Count the mean among the candidates for the best point, if the budget allows."""
        es = self.es
        if es.countevals + 1 <= es.opts["maxfevals"]:
            batch = es.optimiser.admit(es.search.mean()[None], learn=False)
            with ExitStack() as resources:
                self._tell(*batch, self.single.vectorised(resources)(batch.points))

    def _evaluator(self, resources: ExitStack) -> Vectorised:
        objective = self.objective
        if objective.is_vectorisable():
            return objective.vectorised(resources)
        workers = None if objective.workers == -1 else objective.workers
        pool = resources.enter_context(EvalParallel2(objective.fun, workers))
        return lambda points: as_values(pool(points, args=objective.args), len(points))

    def _is_watched(self) -> bool:
        es = self.es
        if self.callbacks or self.noise_handler or self.objective.workers != 1:
            return True
        return es.watches_generations() or es.has_own_steps() or not es.optimiser.is_plain

    def _drive(self, last: float, modulo: float) -> None:
        """Stay in the engine's loop up to generation `last`, or the next one that is displayed."""
        es = self.es
        search, table = es.search, es.table
        generations = math.ceil(min(last, table.next_generation(es.countiter, modulo), NO_LIMIT)) - es.countiter
        evaluations = min(generations * es.popsize - es.optimiser.results_in_round(), es.evaluations_left())
        search.set_goals(min(search.progress.evaluations + evaluations, NO_LIMIT), None)

        def show_if_overdue(search: Search) -> None:
            if not es.optimiser.stop_reasons() and table.is_overdue():
                table.show(search, es.countevals, es.sigma, es.seconds())

        timeout = es.opts["timeout"] - es.seconds()
        drive(es.optimiser, self.objective, Controls(timeout, now_and_then=show_if_overdue if modulo else None))

    def _generation(self, evaluate: Vectorised, is_capped: bool) -> None:
        """Evaluate what the optimiser asks for, until it has made an update or the budget is spent."""
        es, handler = self.es, self.noise_handler
        optimiser = es.optimiser
        generation = es.countiter
        if es.has_own_steps():
            X = es.ask()
            es.tell(X, evaluate(np.array(X)).tolist())
            return
        while es.countiter == generation:
            left = es.evaluations_left() if is_capped else NO_LIMIT
            if left <= 0:
                return
            tickets, points = optimiser.ask(left)
            if not tickets:
                es.withdraw()  # a callback may have asked for them
            elif handler:
                self._tell_noisy(tickets, points.copy(), evaluate, handler)
            else:
                self._tell(tickets, points, evaluate(points))
        es.note_mean()

    def _tell(self, tickets: Sequence[int], points: np.ndarray, values: np.ndarray) -> None:
        es = self.es
        if es.constraints is None:
            es.optimiser.tell(tickets, values)
            return
        points, g = points.copy(), es.constraints(points)
        es.optimiser.tell(tickets, values, ConstraintValues(g, np.zeros(g.shape[1], bool)))
        es.note_constraints(points, g)

    def _tell_noisy(
        self, tickets: Sequence[int], points: np.ndarray, evaluate: Vectorised, handler: NoiseHandler
    ) -> None:
        """Repeat evaluations as the handler says, and let it steer sigma, as far as the budget goes."""
        es, count = self.es, len(points)
        repeats = max(min(int(handler.evaluations), es.evaluations_left() // count), 1)
        rounds = np.array([evaluate(points) for _ in range(repeats)])
        values = rounds[0] if repeats == 1 else as_values([handler.aggregate(each) for each in rounds.T], count)
        self._tell(tickets, points, values)
        es.countevals += (repeats - 1) * count
        if es.evaluations_left() < int(handler.evaluations) * count:
            return

        def evaluate_again(x: Any) -> Any:
            return evaluate(np.array(x)) if handler.parallel else evaluate(x[None]).item()

        es.sigma *= handler(list(points), values.tolist(), evaluate_again, es.ask) ** self.noise_exponent
        es.countevals += handler.evaluations_just_done
