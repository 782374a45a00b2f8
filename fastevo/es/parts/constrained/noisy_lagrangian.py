"""The augmented Lagrangian under noise, where the samples stay far apart and the answer is their mean."""

from collections.abc import Sequence

import numpy as np

from fastevo.es.core.part import Part
from fastevo.es.core.search import Search
from fastevo.es.engine.run import Run
from fastevo.es.parts.constrained.feasible_mean import FeasibleMean
from fastevo.es.parts.constrained.lagrangian import Lagrangian

_STIFFNESS = 4.0  # of the penalties, over those that a run without noise begins with; tuned on noisy spheres
_MEMORY = 0.9  # of a penalty's logarithm


class NoisyLagrangian(Lagrangian):
    """The constraints are judged at the mean alone, so that wide samples do not push it inside."""

    name = "noisy lagrangian"

    def link(self, parts: Sequence[Part]) -> None:
        self.incumbent = next(part for part in parts if isinstance(part, FeasibleMean))

    def penalty(self, g: np.ndarray, equality: np.ndarray) -> np.ndarray:
        if not self.last_g.size:
            return super().penalty(g, equality)
        return self.terms(g, self.is_active(self.last_g, equality))

    def bounded_penalties(self, run: Run, even: np.ndarray, is_near: np.ndarray) -> np.ndarray:
        """Changes from one generation to the next are all noise, so the penalties follow the spreads alone."""
        wanted = _STIFFNESS * even / run.n
        return np.where(self.penalties > 0, self.penalties**_MEMORY * wanted ** (1 - _MEMORY), wanted)

    def adapt(self, search: Search, usable: np.ndarray) -> None:
        assert search.constraints is not None
        g = self.incumbent.fit(search).intercepts
        if np.isfinite(g).all():
            self.move_multipliers(self.incumbent.rates.mean_rate * g, search.constraints.equality)
            self.last_g = g
