"""pycma's `ConstrainedFitnessAL`. The augmented Lagrangian is the engine's, and this hands it the constraints."""

import math
import warnings
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fastevo._validation import real_array
from fastevo.cma.results import BestFeasibleSolution
from fastevo.es.running.job import as_value

if TYPE_CHECKING:
    from fastevo.cma.strategy import CMAEvolutionStrategy


def evaluate_constraints(constraints: Callable[[np.ndarray], Any], points: np.ndarray) -> np.ndarray:
    """A row of values for each point. No value at all counts as one that is met."""
    rows = [constraints(point) for point in points.copy()]
    if any(row is None for row in rows):
        raise ValueError("constraints must return a list of numbers, not None")
    g = real_array(rows, "the values of constraints").reshape(len(rows), -1)
    return g if g.size else np.full((len(rows), 1), -1.0)


class ConstrainedFitnessAL:
    """An objective with constraints, for `fmin2`, `optimize`, or a loop that calls `update(es)` after `tell`.

    Calling it gives the objective's own value. The strategy adds the penalties when it ranks.

    Parameters
    ----------
    fun : callable
        The objective.
    constraints : callable
        `constraints(x)` returns a list of values, which should all be at most zero.
    find_feasible_first : bool
        Do not call `fun` before some point has been feasible.
    dimension, logging, archives
        Without effect.
    which
        Only "best" is supported.

    Attributes
    ----------
    best_feas : BestFeasibleSolution

    Examples
    --------
    >>> from fastevo.cma import CMAEvolutionStrategy
    >>> cfun = ConstrainedFitnessAL(lambda x: x @ x, lambda x: [1 - x[0]])
    >>> es = CMAEvolutionStrategy([3, 3], 1, {"seed": 1, "verbose": -9}).optimize(cfun)
    >>> abs(cfun.best_feas.x).round(3).tolist()
    [1.0, 0.0]
    """

    __module__ = "fastevo.cma"

    def __init__(
        self,
        fun: Callable[..., Any],
        constraints: Callable[[np.ndarray], Any],
        dimension: int | None = None,
        which: str = "best",
        find_feasible_first: bool = False,
        *,
        logging: Any = None,
        archives: Any = None,
    ) -> None:
        if which != "best":
            raise ValueError(f"which={which!r} is not supported by fastevo")
        if not callable(constraints):
            raise ValueError(f"constraints must be a function that returns a list of values, not {constraints!r}")
        self.fun = fun
        self.constraints = constraints
        self.finding_feasible = find_feasible_first
        self.best_feas = BestFeasibleSolution()
        self.count_calls = 0
        self._calls: list[tuple[bytes, np.ndarray]] = []  # each point not yet told, and the constraints' values there
        self._is_wrapped = False  # by a function that changes the strategy's points

    def __call__(self, x: ArrayLike, *args: Any) -> Any:
        point = np.array(x, dtype=np.float64)
        g = evaluate_constraints(self.constraints, point[None])[0]
        self._calls.append((point.tobytes(), g))
        self.count_calls += 1
        is_feasible = (g <= 0).all()
        if self.finding_feasible and not is_feasible:
            return float(np.square(np.maximum(g, 0)).sum())
        self.finding_feasible = False
        value = as_value(self.fun(point.copy(), *args))
        if is_feasible and -math.inf < value < self.best_feas.f:
            self.best_feas = BestFeasibleSolution(point, value, g.tolist(), self.count_calls)
        return value

    def constraints_at(self, points: np.ndarray) -> np.ndarray:
        """The constraints' values at points that are being told. They come from the calls, if those were made here."""
        calls, keys = self._calls, [point.tobytes() for point in points]
        if not calls:
            return evaluate_constraints(self.constraints, points)
        known, told = dict(calls), set(keys)
        if known.keys() >= told:
            self._calls = [(key, g) for key, g in calls if key not in told]
            return np.array([known[key] for key in keys])
        if len(calls) != len(points):
            raise ValueError(
                f"ConstrainedFitnessAL cannot match its {len(calls)} calls to the {len(points)} points told: "
                "call it on those points themselves, or once for each in their order"
            )
        self._is_wrapped = True
        self._calls = []
        return np.array([g for _, g in calls])

    def update(self, es: CMAEvolutionStrategy) -> None:
        """Have the strategy rank by these constraints from now on."""
        if not hasattr(es, "constrain"):
            raise TypeError(f"ConstrainedFitnessAL works with fastevo's strategy, not with {type(es).__module__}'s")
        if es.constraints != self.constraints_at:
            es.constrain(self.constraints_at)
        if not self._is_wrapped and es.best.f < self.best_feas.f:  # it was called in another process
            self.best_feas = es.best_feasible
            self.finding_feasible = False
        self._calls = []

    def find_feasible(
        self, es: CMAEvolutionStrategy, termination: Iterable[str] = ("maxiter", "maxfevals")
    ) -> np.ndarray | None:
        """The best feasible point. If there is none, it searches on for one until a reason in `termination`."""
        self.update(es)
        self.finding_feasible = self.best_feas.x is None
        while self.best_feas.x is None and es.stop().keys().isdisjoint(termination):
            es.optimize(self, iterations=1, verb_disp=0)
        if self.best_feas.x is None:
            warnings.warn(f"no feasible point was found before {es.stop()}", RuntimeWarning, stacklevel=2)
        return self.best_feas.x
