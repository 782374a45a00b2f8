"""Where a Gaussian process expects the most of another evaluation, in a box of numbers, integers and categories.

The constants are tuned on bench/es_mixed.py.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import erfcx, ndtr

from fastevo.es.parts.mixed.discrete import round_log_integers
from fastevo.es.problem.space import Space

_WHOLE_RANGE = 8  # initial standard deviations. Of a wider range, the box takes as much as this around the start.
_INDICATOR = 0.5  # the feature that marks a choice, where a number's whole range is 1
_SAME_POINT = 1e-9  # of the box's sides
_CHOICE_MUTATION = 0.15  # the chance that a candidate gets a random choice of a category
_NUMBER_MUTATION = 0.03  # likewise, a random value of a number
# Candidates are drawn anywhere, near the best points and near any point. The best of them are then mutated in rounds.
# Each entry is a count, and the least and the greatest step in length scales.
_ANYWHERE = 150
_NEAR_BEST = 100, 0.003, 0.5
_NEAR_ANY = 50, 0.03, 0.5
_ROUNDS = (80, 0.02, 0.4), (80, 0.01, 0.2), (80, 0.002, 0.05)
_PARENTS = 6
_NEIGHBOURS = 12, 0.02, 0.3
_NEIGHBOURS_PARENTS = 2


class Box:
    """The part of a space that the model covers. Its points are the user's, with any fixed variables."""

    def __init__(self, space: Space, choice_counts: np.ndarray, log_integers: np.ndarray) -> None:
        self._space = space
        self._log_integers = log_integers
        self._columns = columns = space.coordinates()
        lower, upper, start = space.lower[columns], space.upper[columns], space.start[columns]
        self._is_category = choice_counts[columns] > 0
        reach = _WHOLE_RANGE * space.initial_stds
        reach = np.where(upper - lower <= reach, np.inf, reach / 2)
        self._lower = np.maximum(lower, start - reach) - space.integer / 2
        self._sides = np.minimum(upper, start + reach) + space.integer / 2 - self._lower
        widths = np.maximum(choice_counts[columns], 1)
        self.owners = np.repeat(np.arange(space.n), widths)  # the coordinate behind each feature
        self._choices = np.concatenate([np.arange(width) for width in widths])

    def shares(self, points: np.ndarray) -> np.ndarray:
        return (points[:, self._columns] - self._lower) / self._sides

    def points(self, shares: np.ndarray) -> np.ndarray:
        """The nearest points that the variables can take."""
        space, logs = self._space, self._log_integers
        points = space.whole(space.with_fixed(self._lower + shares.clip(0, 1) * self._sides))
        if logs.size:
            points[:, logs] = round_log_integers(points[:, logs], space.lower[logs], space.upper[logs])
        return points

    def features(self, points: np.ndarray) -> np.ndarray:
        """A column for each number, and one for each choice."""
        is_chosen = points[:, self._columns[self.owners]] == self._choices
        return np.where(
            self._is_category[self.owners], _INDICATOR * is_chosen, self.shares(points)[:, self.owners] - 0.5
        )

    def is_among(self, point: np.ndarray, others: np.ndarray) -> bool:
        return bool((abs(self.shares(others) - self.shares(point[None])) < _SAME_POINT).all(axis=1).any())

    def latin_hypercube(self, count: int, rng: np.random.Generator) -> np.ndarray:
        strata = rng.permuted(np.tile(np.arange(count), (self._space.n, 1)), axis=1).T
        return self.points((strata + rng.random(strata.shape)) / count)

    def _mutants(
        self, parents: np.ndarray, scales: np.ndarray, plan: tuple[int, float, float], rng: np.random.Generator
    ) -> np.ndarray:
        count, least, greatest = plan
        shares = self.shares(parents)[rng.integers(len(parents), size=count)]
        lengths = np.exp(rng.uniform(math.log(least), math.log(greatest), (count, 1)))
        shares += lengths * np.where(self._is_category, 0, scales) * rng.standard_normal(shares.shape)
        is_redrawn = rng.random(shares.shape) < np.where(self._is_category, _CHOICE_MUTATION, _NUMBER_MUTATION)
        return self.points(np.where(is_redrawn, rng.random(shares.shape), shares))

    def neighbours(self, known: np.ndarray, scales: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A few mutants of the first of the `known` points."""
        return self._mutants(known[:_NEIGHBOURS_PARENTS], scales, _NEIGHBOURS, rng)

    def ranked_candidates(
        self,
        merit: Callable[[np.ndarray], np.ndarray],
        known: np.ndarray,
        scales: np.ndarray,
        rng: np.random.Generator,
        held: tuple[int, int] | None = None,
    ) -> tuple[np.ndarray, float]:
        """Points from the highest `merit` of their features down, and that merit.

        `known` points come from the best to the worst. `held` is a variable, and the choice that it must have.
        """
        anywhere = self.points(rng.random((_ANYWHERE, self._space.n)))
        near_best = self._mutants(known[:_PARENTS], scales, _NEAR_BEST, rng)
        new = np.vstack([anywhere, near_best, self._mutants(known, scales, _NEAR_ANY, rng)])
        candidates, merits = new[:0], np.empty(0)
        for plan in (*_ROUNDS, None):
            if held:
                new[:, held[0]] = held[1]
            candidates = np.vstack([candidates, new])
            merits = np.append(merits, merit(self.features(new)))
            if plan:
                new = self._mutants(candidates[np.argsort(-merits)[:_PARENTS]], scales, plan, rng)
        return candidates[np.argsort(-merits)], merits.max()


def log_expected_improvement(best: float, means: np.ndarray, stds: np.ndarray) -> np.ndarray:
    """In a form that does not underflow where an improvement is unlikely (Ament et al. 2023)."""
    z = np.maximum((best - means) / stds, -1e6)
    above, below = np.maximum(z, 0), np.minimum(z, 0)
    likely = np.log(above * ndtr(above) + np.exp(-(above**2) / 2) / math.sqrt(2 * math.pi))
    unlikely = np.log(1 / math.sqrt(2 * math.pi) + below / 2 * erfcx(-below / math.sqrt(2))) - below**2 / 2
    return np.log(stds) + np.where(z > 0, likely, unlikely)
