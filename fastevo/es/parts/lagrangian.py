"""Ranking under constraints, by an adaptive augmented Lagrangian.

The multipliers and penalties follow Atamna, Auger and Hansen (2016). The parents' weighted average stands
in for their evaluation of the mean, so no evaluation is added.
"""

import math
from typing import Any

import numpy as np

from fastevo._stored import Schema
from fastevo.es.core.part import Part
from fastevo.es.core.search import Search
from fastevo.es.engine.run import Run

_INSIDE = 0.5  # standard deviations


class Lagrangian(Part):
    """The coefficients of one run. They are empty until a generation has given their scale."""

    name = "lagrangian"
    schema = Schema("multipliers penalties last_g last_value")

    def start_run(self, search: Search) -> None:
        self.multipliers = np.zeros(0)  # gamma
        self.penalties = np.zeros(0)  # omega
        self.last_g = np.zeros(0)
        self.last_value = 0.0
        run = search.run
        run.keys_drift = 1
        run.earlier_best = math.inf
        run.tolstagnation *= 3  # new feasible bests are rarer than new bests
        run.tolfundigits *= 1e-3  # penalised values settle twice as many digits as the objective's

    def rank(self, search: Search) -> None:
        assert search.constraints is not None
        run = search.run
        run.keys[:] = self._keys(run, *search.constraints[:2], run.points[:, search.space.integer_variables()])

    def _keys(self, run: Run, g: np.ndarray, equality: np.ndarray, integers: np.ndarray) -> np.ndarray:
        """The values to rank a population by, given its integer columns. The coefficients then adapt."""
        values, n = run.values, run.n
        usable = np.isfinite(values) & np.isfinite(g).all(axis=1)
        keys = np.full(len(values), np.inf)
        if usable.sum() < 2:
            return np.where(usable, values, keys)
        values, g = values[usable], g[usable]
        spread = g.std(axis=0)
        if not self.penalties.size:
            scale = np.where(spread > 0, spread, 1.0)
            self.multipliers, self.penalties = np.zeros(len(spread)), (values.std() or 1.0) / (n * scale**2)
            self.last_g, self.last_value = g.mean(axis=0), float(values.mean())
        keys[usable] = penalised = values + self._penalty(g, equality)
        parents, integers = np.argsort(penalised), integers[usable]
        # A jump of an integer would swamp what the continuous variables show.
        parents = parents[(integers[parents] == integers[parents[0]]).all(axis=1)]
        weights, spread = run.weights[: len(parents)] / run.weights[: len(parents)].sum(), g[parents].std(axis=0)
        self._adapt(float(weights @ values[parents]), weights @ g[parents], spread, equality, n)
        return keys

    def _penalty(self, g: np.ndarray, equality: np.ndarray) -> Any:
        g = np.where(equality, g, np.maximum(g, -self.multipliers / self.penalties))
        return (g * (self.multipliers + self.penalties / 2 * g)).sum(axis=-1)

    def _adapt(self, value: float, g: np.ndarray, spread: np.ndarray, equality: np.ndarray, n: int) -> None:
        change = abs(value + self._penalty(g, equality) - self.last_value - self._penalty(self.last_g, equality))
        active = equality | (self.multipliers + self.penalties * g > 0)
        too_weak = (self.penalties * g**2 < 10 * change / n) | (5 * abs(g - self.last_g) < abs(self.last_g))
        # Aiming inside by the population's spread keeps some samples feasible where many constraints meet.
        multipliers = self.multipliers + self.penalties * (g + ~equality * _INSIDE * spread) / 5
        self.multipliers = np.where(equality, multipliers, np.maximum(multipliers, 0))
        factors = 2 ** (np.where(too_weak, 0.25, -1.0) * active / np.sqrt(n))
        self.penalties = np.clip(self.penalties * factors, 1e-100, 1e100)
        self.last_g, self.last_value = g, value
