"""What a strategy has found, in pycma's forms."""

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

import numpy as np


class BestSolution:
    """The best point that it has been shown, `x`, with its value `f` and the number of its evaluation, `evals`."""

    __module__ = "fastevo.cma"

    x: np.ndarray | None
    f: float
    evals: int | None
    last: SimpleNamespace  # `last.f` is the best value of the latest generation

    def __new__(cls, x: np.ndarray | None = None, f: float = math.inf, evals: int | None = None) -> Self:
        best = super().__new__(cls)  # format 1 pickled it as these three arguments
        vars(best).update(x=x, f=f, evals=evals, last=SimpleNamespace(f=f))
        return best

    def __repr__(self) -> str:
        return f"BestSolution(x={self.x!r}, f={self.f!r}, evals={self.evals!r})"

    def get(self) -> tuple[np.ndarray | None, float, int | None]:
        """`x`, `f` and `evals`."""
        return self.x, self.f, self.evals

    def update(
        self, arx: BestSolution | Sequence[Any], xarchive: Any = None, arf: Any = (), evals: int | None = None
    ) -> Self:
        """Show it another `BestSolution`, or points `arx` with values `arf`, the last being evaluation `evals`."""
        if isinstance(arx, BestSolution):
            return self.update([arx.x], None, [arx.f], arx.evals)
        for row, (x, value) in enumerate(zip(arx, arf, strict=True)):
            if -math.inf < value < self.f:
                self.x = np.array(x, dtype=np.float64)
                self.f = float(value)
                self.evals = evals - len(arf) + row + 1 if evals else None
        return self


class BestFeasibleSolution(NamedTuple):
    """The best point that met the constraints, its value, the constraints' values, and the number of its evaluation."""

    x: np.ndarray | None = None
    f: float = math.inf
    g: list[float] | None = None
    evals: int | None = None

    @property
    def info(self) -> dict[str, Any]:
        """The same, as a dictionary."""
        return self._asdict()


class _IndexedFields(NamedTuple):
    xbest: np.ndarray | None
    fbest: float
    evals_best: int | None
    evaluations: int
    iterations: int
    xfavorite: np.ndarray
    stds: np.ndarray
    stop: dict[str, Any]


class CMAEvolutionStrategyResult(_IndexedFields):
    """What a strategy has found, by name or by index. `best_feasible` has no index."""

    __module__ = "fastevo.cma"

    best_feasible = BestFeasibleSolution()

    @property
    def asdict(self) -> dict[str, Any]:
        """The fields by name."""
        return self._asdict() | {"best_feasible": self.best_feasible}

    @property
    def names(self) -> list[str]:
        """The fields' names."""
        return list(self.asdict)


BestFeasibleSolution.__module__ = "fastevo.cma"
