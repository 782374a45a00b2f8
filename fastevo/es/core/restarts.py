"""Whether to start another run, and how: BIPOP (Hansen 2009) or IPOP."""

import math
from dataclasses import dataclass

import numpy as np

from fastevo._stored import Schema
from fastevo.es.engine.run import Run
from fastevo.es.engine.termination import CONVERGED

_AGREEING_RUNS = 5  # in a row, which end a search
_MOST_GROWTH = 1024  # of the population; Hansen's nine doublings, and one more
_MOST_NUMBERS = 2**24  # in a population: growth stops here, so that restarts cannot exhaust the memory
_SMALL_SHARE = 0.5  # of the large runs' evaluations. BIPOP gives as many, but large populations solve more.
_LEAST_SMALL_SPREAD = 0.01  # of the initial one, as in BIPOP
_SLACK_RANGES = 10  # of a run's recent values
_ROUNDING = 1e-14  # of a value


def slack(run: Run, value: float) -> float:
    """How far another value may be from the one at which a run has stopped, and count as the same."""
    recent_range = run.recent_range if run.recent_range < math.inf else 0
    return _SLACK_RANGES * recent_range + _ROUNDING * abs(value)


def most_growth(popsize: int, n: int) -> float:
    """The largest factor on the first run's population."""
    return min(_MOST_GROWTH, max(1, _MOST_NUMBERS / (n * popsize)))


@dataclass
class Restarts:
    """The policy and what it remembers, all plain numbers."""

    schema = Schema("""
        limit bipop growth done large_runs is_small small_evaluations large_evaluations agreeing settled_value
        settled_slack
    """)

    limit: int | None = 0  # None: until several runs in a row agree
    bipop: bool = True  # alternate large populations with small, local ones
    growth: float = 3.0  # of the large population
    done: int = 0
    large_runs: int = 0
    is_small: bool = False
    small_evaluations: int = 0
    large_evaluations: int = 0
    agreeing: int = 0
    settled_value: float = math.inf  # the best at which a run has converged
    settled_slack: float = 0.0

    def is_settled(self, value: float) -> bool:
        """Whether some run has converged at this value."""
        return abs(value - self.settled_value) <= self.settled_slack

    def close(self, run: Run, value: float) -> None:
        """Take note of a run that has stopped, with `value` the best that it found."""
        evaluations = run.generation * run.popsize
        if self.is_small:
            self.small_evaluations += evaluations
        elif self.done:
            self.large_evaluations += evaluations
        self.agreeing = self.agreeing + 1 if self.is_settled(value) or not run.has_varied else 0
        if run.stop & CONVERGED and value < self.settled_value:
            self.agreeing = max(self.agreeing, 1)
            self.settled_value = value
            self.settled_slack = slack(run, value)

    def wants_more(self) -> bool:
        return self.agreeing < _AGREEING_RUNS if self.limit is None else self.done < self.limit

    def plan(self, popsize: int, n: int, rng: np.random.Generator) -> tuple[int, float]:
        """The next run's population size and factor on sigma, given the first run's population size."""
        self.done += 1
        small_is_due = self.small_evaluations < _SMALL_SHARE * self.large_evaluations
        self.is_small = self.bipop and self.large_runs > 1 and small_is_due
        if not self.is_small:
            self.large_runs += 1
        growth = min(self.growth ** min(self.large_runs, 100), most_growth(popsize, n))
        if self.is_small:
            return int(popsize * max(growth / 2, 1) ** (rng.random() ** 2)), _LEAST_SMALL_SPREAD ** rng.random()
        return max(int(popsize * growth), 2), 1.0
