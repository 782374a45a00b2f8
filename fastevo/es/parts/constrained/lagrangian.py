"""Ranking under constraints, by an adaptive augmented Lagrangian.

The multipliers follow Atamna, Auger and Hansen (2016), and the penalties follow the spreads of the samples.
The parents' weighted average stands in for their evaluation of the mean, so no evaluation is added.
"""

import math

import numpy as np

from fastevo._stored import Schema
from fastevo.es.core.part import Part
from fastevo.es.core.search import Search
from fastevo.es.engine.run import Run
from fastevo.es.problem.constraints import ConstraintValues, violations

_PENALTY_RANGE = 1e-200, 1e200
# Tuned on eight of the designs, and on volumes under a limit.
_MULTIPLIER_DAMPING = 10  # d_gamma
_INSIDE = 0.3  # standard deviations, by which the mean aims inside, so that some samples are feasible
_TOLERATED_MISS = 0.5  # standard deviations from that aim: a penalty rises beyond it, and falls within it
_RATE = 0.25  # of a penalty's binary logarithm, over the root of n
_NEAR, _FAR = 3.0, 1.0  # standard deviations: from a constraint on either side, and outside it
_SOFTEST, _STIFFEST = 6.0, 30.0
_PULL = 2.0  # the least slope of a penalty far outside, over the objective's
_PATIENCE = 3  # times the usual: new feasible bests are rarer than new bests
_MORE_DIGITS = 1e-3  # penalised values settle twice as many digits as the objective's


class Lagrangian(Part):
    """The coefficients of one run. A column's penalty is zero until its spread has given it a scale."""

    name = "lagrangian"
    schema = Schema("multipliers penalties last_g")

    def start_run(self, search: Search) -> None:
        self._forget(0)
        run = search.run
        run.keys_drift = 1
        run.earlier_best = math.inf
        run.tolstagnation *= _PATIENCE
        run.tolfundigits *= _MORE_DIGITS

    def _forget(self, columns: int) -> None:
        self.multipliers = np.zeros(columns)  # gamma
        self.penalties = np.zeros(columns)  # omega
        self.last_g = np.zeros(0)  # the columns at the centre of the last generation

    def start_from(self, multipliers: np.ndarray) -> None:
        """Begin with the multipliers that a descent has found."""
        self._forget(multipliers.size)
        self.multipliers = multipliers.copy()

    def is_active(self, g: np.ndarray, equality: np.ndarray) -> np.ndarray:
        """Where a column's term is the parabola, and not the constant beyond its vertex."""
        return equality | (self.multipliers + self.penalties * g > 0)

    def terms(self, g: np.ndarray, is_active: np.ndarray) -> np.ndarray:
        """What the columns add to the objective, for each row of `g`."""
        vertices = -self.multipliers / np.maximum(self.penalties, _PENALTY_RANGE[0])
        g = np.where(is_active, g, vertices)
        return (g * (self.multipliers + self.penalties / 2 * g)).sum(axis=-1)

    def penalty(self, g: np.ndarray, equality: np.ndarray) -> np.ndarray:
        return self.terms(g, self.is_active(g, equality))

    def rank(self, search: Search) -> None:
        if search.constraints is None:
            return
        run, (g, equality, _) = search.run, search.constraints
        usable = np.isfinite(run.values) & np.isfinite(g).all(axis=1)
        run.keys[:] = np.where(usable, run.values, np.inf)
        with np.errstate(all="ignore"):  # an overflow ranks last
            if usable.sum() >= 2:
                self._scale(run, run.values[usable], g[usable], equality)
                run.keys[usable] += self.penalty(g[usable], equality)
                self.adapt(search, usable)
            _rank_by_violation(run.keys, search.constraints, ~usable)

    def _scale(self, run: Run, values: np.ndarray, g: np.ndarray, equality: np.ndarray) -> None:
        """Hold each penalty to what the spreads of the objective and of its column call for, whatever their units."""
        if self.penalties.size != equality.size:
            self._forget(equality.size)
        spread, average = g.std(axis=0), g.mean(axis=0)
        scatter = (values + g @ self.multipliers).std() or values.std() or 1.0
        even = (scatter / spread**2).clip(*_PENALTY_RANGE)  # over one spread, it matches the objective's change
        penalties = self.bounded_penalties(run, even, abs(average) < _NEAR * spread)
        # However fast the objective falls out there, a step back towards the constraint must gain more.
        outside = violations(average, equality) / spread
        penalties = np.where(outside > _FAR, np.fmax(penalties, _PULL * even / outside), penalties)
        self.penalties = np.where(spread > 0, penalties, self.penalties)

    def bounded_penalties(self, run: Run, even: np.ndarray, is_near: np.ndarray) -> np.ndarray:
        """Too soft a penalty leaves the Lagrangian without a minimum, and too stiff a one makes the search creep."""
        penalties = np.where(self.penalties > 0, self.penalties, even / run.n)
        # A stiff penalty thins the distribution, which raises `even`. The floor must not feed on that.
        softest = _SOFTEST / (run.n * math.sqrt(run.condition))
        return np.where(is_near, penalties.clip(softest * even, _STIFFEST * even), penalties)

    def adapt(self, search: Search, usable: np.ndarray) -> None:
        assert search.constraints is not None
        run, (g, equality, _) = search.run, search.constraints
        parents = np.argsort(run.keys)[: usable.sum()]
        if (columns := search.space.integer_variables()).size:
            # A jump of an integer would swamp what the continuous variables show.
            integers = run.points[np.ix_(parents, columns)]
            parents = parents[(integers == integers[0]).all(axis=1)]
        weights = np.maximum(run.weights[: parents.size], 0)
        weights /= weights.sum()
        centre, spread = weights @ g[parents], g[parents].std(axis=0)
        if not np.isfinite(centre).all():
            return
        miss = np.where(equality, centre, centre + _INSIDE * spread)
        exponents = np.where(abs(miss) > _TOLERATED_MISS * spread, _RATE, -_RATE) / math.sqrt(run.n)
        factors = np.where(self.is_active(centre, equality), 2**exponents, 1.0)
        self.move_multipliers(miss, equality)
        self.penalties = np.minimum(self.penalties * factors, _PENALTY_RANGE[1])
        self.last_g = centre

    def move_multipliers(self, g: np.ndarray, equality: np.ndarray) -> None:
        multipliers = np.nan_to_num(self.multipliers + self.penalties * g / _MULTIPLIER_DAMPING)
        self.multipliers = np.where(equality, multipliers, np.maximum(multipliers, 0))


def _rank_by_violation(keys: np.ndarray, constraints: ConstraintValues, rows: np.ndarray) -> None:
    """Put rows that have no value after all others, in the order of their violations, so that they lead back inside."""
    if not rows.any():
        return
    excesses = constraints.excesses()[rows]
    scales = np.where(np.isfinite(excesses), excesses, 0).max(axis=0, initial=0)
    distances = (excesses / np.where(scales > 0, scales, 1)).sum(axis=1)
    others = keys[np.isfinite(keys)]
    worst = others.max() if others.size else 0.0
    step = (np.ptp(others) if others.size else 0.0) or abs(worst) or 1.0
    keys[rows] = np.where(distances > 0, worst + step * (1 + distances), np.inf)
