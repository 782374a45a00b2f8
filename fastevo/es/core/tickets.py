"""The points that an optimiser has handed out, by ticket, and the results that have come back."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastevo._stored import Schema
from fastevo.es.engine.run import Run

# In place of a candidate's generation.
INJECTED = -1  # the distribution did not produce it
NOT_LEARNED = -2  # it is only counted
_SAMPLED_FIELDS = ("points", "normals", "steps", "is_injected", "is_sampled", "evaluated")


class Batch(NamedTuple):
    """Points to evaluate. `points` may be the optimiser's own array, which its next `tell` changes."""

    tickets: Sequence[int]
    points: np.ndarray


@dataclass(slots=True)
class Candidate:
    """A point that is no row of the current population: a spare one, a late one or one from elsewhere."""

    schema = Schema("point position generation")

    point: np.ndarray
    position: np.ndarray | None  # in search coordinates, if known
    generation: int  # of the distribution that produced it

    @classmethod
    def from_row(cls, run: Run, row: int) -> Candidate:
        if run.is_injected[row]:
            return cls(run.points[row].copy(), None, INJECTED)
        return cls(run.points[row].copy(), run.mean + run.sampled_stds * run.steps[row], run.generation)


class Evaluation(NamedTuple):
    """The results at one point."""

    value: float
    g: np.ndarray | None  # the constraints' values


class Round:
    """The points that the search is waiting for: a population, some rows of one, or a part's probe."""

    __slots__ = ("points", "prober", "results", "rows", "tickets", "unserved")

    def __init__(
        self, first: int, points: np.ndarray, rows: np.ndarray | None = None, prober: int | None = None
    ) -> None:
        self.tickets = range(first, first + len(points))
        self.points = points
        self.rows = rows  # those that a screen has chosen
        self.prober = prober  # the part's place among the parts
        self.unserved: Sequence[int] = self.tickets
        self.results: dict[int, Evaluation] = {}

    def is_population(self) -> bool:
        return self.rows is None and self.prober is None

    def serve(self, limit: int | None) -> Sequence[int]:
        """Hand out the next tickets."""
        served = self.unserved
        if limit is None or limit >= len(served):
            self.unserved = ()
            return served
        self.unserved = served[limit:]
        return served[:limit]

    def points_of(self, tickets: Sequence[int]) -> np.ndarray:
        if tickets is self.tickets:
            return self.points
        return self.points[[ticket - self.tickets.start for ticket in tickets]]

    def outstanding(self) -> list[int]:
        """The tickets that have been handed out and have no result."""
        unserved = set(self.unserved)
        return [ticket for ticket in self.tickets if ticket not in self.results and ticket not in unserved]


def sample_spares(run: Run, sample: Callable[[], None]) -> list[Candidate]:
    """Another population from the same distribution. The run's own stays as it is."""
    kept = {name: copy(getattr(run, name)) for name in _SAMPLED_FIELDS}
    sample()
    spares = [Candidate.from_row(run, row) for row in range(run.popsize)]
    run.assign(kept)
    return spares
