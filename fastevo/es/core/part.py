"""What can be added to plain CMA-ES. An optimiser calls each hook of its parts in their order."""

import math
from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
from scipy.optimize import OptimizeResult

from fastevo._stored import Schema, State
from fastevo.es.core.progress import target_met
from fastevo.es.core.search import Search
from fastevo.es.engine.run import Run
from fastevo.es.problem.constraints import ConstraintValues


class Part:
    """Every hook does nothing by default. None calls the objective."""

    name: ClassVar[str]  # in stored state
    schema: ClassVar[Schema] = Schema()
    # False leaves the fused loop in use, which skips the hooks of a generation. Such a part may want to probe only
    # before a run's first generation, after its stop, or straight after another probe.
    follows_generations: ClassVar[bool] = True

    def link(self, parts: Sequence[Part]) -> None:
        """Find any other parts that it works with."""

    # Between generations.

    def start_run(self, search: Search) -> None:
        """A run has begun, the first one included."""

    def probe(self, search: Search) -> np.ndarray | None:
        """Points outside the population to evaluate before the next generation, or before a stop takes effect.

        Until `probed`, it gives the same ones again.
        """
        return None

    def probed(self, search: Search, values: np.ndarray, constraints: ConstraintValues | None) -> None:
        """The results of all the points of its last `probe`."""

    def review(self, search: Search) -> None:
        """The run has reached `next_review`, which the part has set. It may stop the run, or set a later review."""

    def restart(self, search: Search) -> bool | None:
        """After a stop: True once it has begun another run, False to end the search, None to leave it to the next."""
        return None

    # At any time.

    def observe(
        self, search: Search, points: np.ndarray, values: np.ndarray, constraints: ConstraintValues | None
    ) -> None:
        """See evaluations that have just been counted: populations too, if any part follows generations."""

    def spare_point(self, search: Search) -> np.ndarray | None:
        """A better use of an idle worker than another sample. Its result is only counted and observed."""
        return None

    def withdrawn(self, point: np.ndarray) -> None:
        """A point outside the round will get no result."""

    def take_spares(self, search: Search, points: np.ndarray, values: np.ndarray) -> None:
        """For a screen: results of samples that it did not choose."""

    # A generation.

    def complete_sample(self, search: Search) -> None:
        """Set entries of `search.run.points` that the engine cannot draw. Spare samples come here too."""

    def after_sampling(self, search: Search) -> None:
        """`search.run.points` is a new population, whose rows may be replaced."""

    def rows_to_evaluate(self, search: Search, is_first: bool) -> np.ndarray | None:
        """For a screen: the rows that need their true value next. Once that is no row, it has filled in the others."""
        return None

    def after_evaluation(self, search: Search) -> None:
        """Every row has its value. The history is about to take the best of `run.keys`."""

    def rank(self, search: Search) -> None:
        """Replace `run.keys`, by which the update ranks the rows."""

    def vetoes_convergence(self, search: Search) -> bool:
        """Whether this generation must not count as converged."""
        return False

    def after_update(self, search: Search) -> None:
        """The distribution has been updated."""

    # The result.

    def stop_reasons(self, search: Search) -> list[str]:
        """Its reasons to end the whole search."""
        return []

    def confirms_convergence(self, search: Search) -> bool:
        """Whether it has seen the search converge at the answer, whatever the run's own stop tests say."""
        return False

    def objection(self, search: Search, run: Run) -> str | None:
        """Why the convergence of `run`, which found the answer, is no success."""
        return None

    def amend_result(self, search: Search, result: OptimizeResult) -> None:
        """Add its own fields."""

    # Storage.

    def state(self) -> State:
        """All that its future depends on, as plain values."""
        return self.schema.dump(self)

    @classmethod
    def from_state(cls, state: State, search: Search) -> Self:
        """The inverse of `state`."""
        part = cls.__new__(cls)
        vars(part).update(cls.schema.read(state, cls.name))
        return part


class Incumbent(Part):
    """Says what the answer is so far: here, the best point evaluated. An optimiser has exactly one."""

    time_share: ClassVar[float] = 1.0  # of a timeout, for the search itself; the rest is for valuing its result

    def note(
        self, search: Search, points: np.ndarray, values: np.ndarray, constraints: ConstraintValues | None
    ) -> None:
        """See evaluations of any kind, just before they are counted."""
        progress = search.progress
        for row, value in enumerate(values.tolist()):
            if -math.inf < value < progress.best_value:
                progress.set_best(points[row], value, progress.evaluations + row + 1)

    def meets_target(self, search: Search) -> bool:
        return target_met(search.progress)

    def reserve(self, search: Search) -> int:
        """The evaluations to keep for `final_points`."""
        return 0

    def final_points(self, search: Search) -> np.ndarray | None:
        """Once the search has ended: points to evaluate in order to value its answer."""
        return None
