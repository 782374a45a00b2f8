"""pycma's `ConstrainedFitnessAL`. The augmented Lagrangian is the engine's, and this hands it the constraints."""

import warnings
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fastevo.cma.results import BestFeasibleSolution
from fastevo.cma.settings import read_constraint_values

if TYPE_CHECKING:
    from fastevo.cma.strategy import CMAEvolutionStrategy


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
        As of the last `update`.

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
        self._known: dict[bytes, np.ndarray] = {}  # the constraints' values at the points since the last update

    def __call__(self, x: ArrayLike, *args: Any) -> Any:
        point = np.array(x, dtype=np.float64)
        g = self._known[point.tobytes()] = self._evaluate_constraints(point)
        if (g <= 0).all():
            self.finding_feasible = False
        if self.finding_feasible:
            return float(np.square(np.maximum(g, 0)).sum())
        return self.fun(point, *args)

    def _evaluate_constraints(self, point: np.ndarray) -> np.ndarray:
        return read_constraint_values([self.constraints(point.copy())])[0]

    def constraints_at(self, point: np.ndarray) -> np.ndarray:
        """The constraints' values, which are not evaluated twice."""
        g = self._known.get(point.tobytes())
        return self._evaluate_constraints(point) if g is None else g

    def update(self, es: CMAEvolutionStrategy) -> None:
        """Have the strategy rank by these constraints from now on, and take its best feasible point."""
        if not hasattr(es, "constrain"):
            raise TypeError(f"ConstrainedFitnessAL works with fastevo's strategy, not with {type(es).__module__}'s")
        if es.constraints != self.constraints_at:
            es.constrain(self.constraints_at)
        self.best_feas = es.best_feasible
        if self.best_feas.x is not None:
            self.finding_feasible = False  # other processes cannot say so
        self._known.clear()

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
