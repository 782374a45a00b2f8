"""pycma's `tolxstagnation`, for callers that see every generation."""

from dataclasses import dataclass

import numpy as np

from fastevo._stored import Schema
from fastevo.es.engine.run import Run


@dataclass
class MeanWatch:
    """Where the mean has stayed, and since when."""

    schema = Schema("place arrival")

    place: np.ndarray | None = None
    arrival: int = 0  # the generation

    def note(self, run: Run, radius: float) -> None:
        if self.place is None or np.linalg.norm(run.mean - self.place) > radius:
            self.place = run.mean.copy()
            self.arrival = run.generation

    def has_stalled(self, run: Run, generations: float, share: float) -> bool:
        """Whether it has stayed for more than `generations` and that share of the run."""
        return self.place is not None and run.generation - self.arrival > generations + share * run.generation
