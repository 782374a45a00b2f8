"""The loop that takes an optimiser to its end: evaluation, the clock, the watchers and the checkpoint."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from fastevo.es.core.optimiser import Optimiser
from fastevo.es.core.search import Search
from fastevo.es.core.tickets import Batch
from fastevo.es.problem.constraints import Constraints
from fastevo.es.running.evaluators import Evaluator, Objective
from fastevo.es.running.fused_loop import CompiledObjective, InterpretedObjective

if TYPE_CHECKING:
    from fastevo.es.running.checkpoint import Checkpoint


class Controls(NamedTuple):
    """What may look at a search, or end it, while it runs."""

    timeout: float = math.inf
    each_generation: Callable[[Search], Any] | None = None  # a true result stops the search
    now_and_then: Callable[[Search], Any] | None = None  # called whenever Python has control
    checkpoint: Checkpoint | None = None


def drive(
    optimiser: Optimiser, objective: Objective, controls: Controls, constraints: Constraints | None = None
) -> str | None:
    """Run the optimiser from wherever it stands. Returns "timeout" or "callback" if one of them ended it."""
    with ExitStack() as resources:
        return _Loop(optimiser, objective, controls, constraints, resources).run()


class _Loop:
    def __init__(
        self,
        optimiser: Optimiser,
        objective: Objective,
        controls: Controls,
        constraints: Constraints | None,
        resources: ExitStack,
    ) -> None:
        self.optimiser = optimiser
        self.objective = objective
        self.controls = controls
        self.constraints = constraints
        self.resources = resources
        self.began = time.monotonic()
        self.deadline = self.began + controls.timeout
        self.is_serial = objective.workers == 1 and not objective.batched
        self.fused: CompiledObjective | InterpretedObjective | None = None
        if self.is_serial and optimiser.is_plain and not (controls.each_generation or controls.checkpoint):
            self.fused = objective.compiled()
            # With a timeout, the clock is read after each call of a Python objective.
            if not self.fused and controls.timeout == math.inf:
                self.fused = objective.interpreted()

    @cached_property
    def evaluate(self) -> Evaluator:
        return self.objective.evaluator(self.resources, self.deadline)

    def run(self) -> str | None:
        checkpoint = self.controls.checkpoint
        if checkpoint:
            checkpoint.check_objective(self.evaluate)
        interruption = self._search()
        is_overdue = False  # the answer gets one batch in any case
        while (batch := self.optimiser.ask_final(self._limit())).tickets:
            if is_overdue:
                break
            self._evaluate(batch)
            is_overdue = time.monotonic() >= self.deadline
        if checkpoint:
            checkpoint.save()
        return interruption

    def _search(self) -> str | None:
        optimiser, search = self.optimiser, self.optimiser.search
        timeout, each_generation, now_and_then, _ = self.controls
        deadline = self.began + timeout * min((part.time_share for part in optimiser.parts), default=1)
        while optimiser.carry_on():
            generations = search.progress.generations
            self._step()
            if now_and_then:
                now_and_then(search)
            if each_generation and search.progress.generations != generations and each_generation(search):
                return "callback"
            if time.monotonic() >= deadline:
                return "timeout"
        return None

    def _step(self) -> None:
        optimiser, search = self.optimiser, self.optimiser.search
        if self.fused and self.fused.suits(search) and optimiser.can_fuse():
            self.fused.advance(search)
            return
        batch = optimiser.ask(self._limit())
        if batch.tickets:
            self._evaluate(batch)

    def _limit(self) -> int:
        """The most points to evaluate at a time. One by one, a checkpoint keeps every evaluation that has finished."""
        return 1 if self.controls.checkpoint and self.is_serial else self.optimiser.search.evaluations_left()

    def _evaluate(self, batch: Batch) -> None:
        optimiser, checkpoint = self.optimiser, self.controls.checkpoint
        tickets, points = batch
        try:
            if self.fused and len(points) == 1:
                values = self.fused.quota.run(self.objective.in_turn, points)  # sizes the first fused call, too
            else:
                values = self.evaluate(points)
            if len(values) < len(points):  # the time has run out
                optimiser.withdraw(tickets[len(values) :])
                tickets, points = tickets[: len(values)], points[: len(values)]
            constraints = self.constraints(points) if self.constraints else None
        except BaseException:
            optimiser.withdraw(tickets)
            if checkpoint:
                checkpoint.save()
            raise
        if checkpoint:
            checkpoint.note(points, values)
        optimiser.tell(tickets, values, constraints)
        if checkpoint:
            checkpoint.save_if_due()
