"""The loop that takes an optimiser to its end: evaluation, the clock, the watchers and the checkpoint."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cached_property
from itertools import takewhile
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastevo.es.core.optimiser import Optimiser
from fastevo.es.core.search import Search
from fastevo.es.core.tickets import Batch
from fastevo.es.running.fused_loop import CompiledObjective, InterpretedObjective
from fastevo.es.running.job import Report
from fastevo.es.running.log import EvaluationLog
from fastevo.es.running.objective import Objective, Vectorised

if TYPE_CHECKING:
    from fastevo.es.running.checkpoint import Checkpoint


_SECONDS_PER_STEP = 0.02  # so that a progress bar moves smoothly


class Controls(NamedTuple):
    """What may look at a search, or end it, while it runs."""

    timeout: float = math.inf
    each_generation: Callable[[Search], Any] | None = None  # a true result stops the search
    now_and_then: Callable[[Search], Any] | None = None  # called whenever Python has control
    checkpoint: Checkpoint | None = None


def drive(
    optimiser: Optimiser, objective: Objective, controls: Controls, log: EvaluationLog | None = None
) -> str | None:
    """Run the optimiser from wherever it stands. Returns "timeout" or "callback" if one of them ended it."""
    _, each_generation, now_and_then, checkpoint = controls
    search, began = optimiser.search, time.monotonic()
    deadline = began + controls.timeout
    last_step = began + controls.timeout * optimiser.incumbent.time_share
    with ExitStack() as resources:
        stepper: _ValueStepper | _ReportStepper
        if objective.is_vectorisable() and not checkpoint and not (log and log.needs_reports()):
            stepper = _ValueStepper(optimiser, objective, resources, deadline, is_watched=bool(each_generation))
        else:
            stepper = _ReportStepper(optimiser, objective, resources, deadline, log or EvaluationLog(), checkpoint)
        interruption = None
        while not interruption and optimiser.carry_on():
            generations = search.progress.generations
            if not stepper.step(last_step):
                break
            if now_and_then:
                now_and_then(search)
            if each_generation and search.progress.generations != generations and each_generation(search):
                interruption = "callback"
            elif time.monotonic() >= last_step:
                interruption = "timeout"
        stepper.finish(is_over=not interruption)
        if optimiser.incumbent.reserve(search):
            _value_answer(optimiser, stepper, deadline)
        if checkpoint:
            checkpoint.save(is_last=True)
        return interruption


def _value_answer(optimiser: Optimiser, stepper: _ValueStepper | _ReportStepper, deadline: float) -> None:
    is_overdue = False  # the answer gets one batch in any case
    while (batch := optimiser.ask_final(optimiser.search.evaluations_left())).tickets:
        if is_overdue:
            optimiser.withdraw(batch.tickets)
            return
        stepper.evaluate(batch)
        is_overdue = time.monotonic() >= deadline


class _ValueStepper:
    """The short cut for an objective that runs here and of which only the values matter."""

    def __init__(
        self, optimiser: Optimiser, objective: Objective, resources: ExitStack, deadline: float, is_watched: bool
    ) -> None:
        self._optimiser = optimiser
        self._objective = objective
        self._resources = resources
        self._deadline = deadline
        self._is_watched = is_watched
        self._compiled = objective.compiled()
        self._fused: CompiledObjective | InterpretedObjective | None = None
        if not is_watched and optimiser.is_plain and objective.workers == 1 and not objective.batched:
            self._fused = self._compiled
            # With a timeout, the clock is read after each call of a Python objective.
            if not self._fused and deadline == math.inf:
                self._fused = objective.interpreted()

    @cached_property
    def _vectorised(self) -> Vectorised:
        return self._objective.vectorised(self._resources, self._deadline, self._compiled)

    def step(self, until: float) -> bool:
        optimiser, search = self._optimiser, self._optimiser.search
        needs_tickets = not optimiser.can_fuse()
        if not needs_tickets and self._fused and self._fused.suits(search):
            self._fused.advance(search)
        elif not (needs_tickets or search.run.is_sampled):
            self._run_generations(min(until, time.monotonic() + _SECONDS_PER_STEP))
        elif (batch := optimiser.ask(search.evaluations_left())).tickets:
            self.evaluate(batch)
        return True

    def _run_generations(self, until: float) -> None:
        """The fused loop's steps, from Python."""
        search, evaluate = self._optimiser.search, self._vectorised
        points, left = search.run.points, search.evaluations_left()
        while True:
            search.sample()
            is_due = search.take_values(evaluate(points if left >= len(points) else points[:left]))
            left -= len(points)
            if is_due or self._is_watched or time.monotonic() >= until:
                return

    def evaluate(self, batch: Batch) -> None:
        tickets, points = batch
        try:
            if self._fused and len(points) == 1:
                values = self._fused.quota.run(self._objective.in_turn, points)  # sizes the first fused call, too
            else:
                values = self._vectorised(points)
        except BaseException:
            self._optimiser.withdraw(tickets)
            raise
        if len(values) < len(points):  # the time has run out
            self._optimiser.withdraw(tickets[len(values) :])
            tickets = tickets[: len(values)]
        self._optimiser.tell(tickets, values)

    def finish(self, is_over: bool) -> None:
        """Nothing is ever under way between two steps."""


class _ReportStepper:
    """Hands points to an evaluator, and tells the optimiser of their reports.

    A synchronous search asks for more only when all are back, and tells them in the order of their tickets, so that the
    workers make no difference. An asynchronous one asks whenever a worker is free, and tells at once.
    """

    def __init__(
        self,
        optimiser: Optimiser,
        objective: Objective,
        resources: ExitStack,
        deadline: float,
        log: EvaluationLog,
        checkpoint: Checkpoint | None,
    ) -> None:
        self._optimiser = optimiser
        self._constraints = objective.constraints
        self._asynchronous = bool(objective.asynchronous)
        self._keeps_order = not self._asynchronous
        self._deadline = deadline
        self._log = log
        self._checkpoint = checkpoint
        self._evaluator = objective.evaluator(resources, deadline)
        self._untold: dict[int, None] = {}  # tickets, in the order in which they were handed out
        self._learns = True
        if checkpoint:
            checkpoint.check_objective(self._evaluate_aside)

    def _evaluate_aside(self, point: np.ndarray) -> Report:
        report = self._evaluator.evaluate(point)
        if report.failure and not (self._log.skips_errors or report.failure.is_timeout):
            raise report.failure.error
        return report

    def step(self, until: float) -> bool:
        """Start what there is room for, and wait for some results. False if the budget allows nothing more."""
        optimiser, search = self._optimiser, self._optimiser.search
        room = search.evaluations_left() - len(self._untold)
        if self._asynchronous:
            room -= optimiser.incumbent.reserve(search)
            if room <= 0 and not self._untold:
                return False
            self._occupy_workers(room)
        elif not self._untold:
            self._start(optimiser.ask(room))
        self._receive(until)
        return True

    def _occupy_workers(self, room: int) -> None:
        capacity = self._evaluator.capacity()
        capacity = self._optimiser.search.first_popsize if capacity is None else max(capacity, 1)
        # One at a time, so that a worker does not wait while the others' points are chosen.
        for _ in range(min(room, capacity - len(self._evaluator.points))):
            batch = self._optimiser.ask(1)
            self._start(batch if batch.tickets else self._optimiser.ask_spare(1))

    def _start(self, batch: Batch) -> None:
        tickets, points = batch
        self._untold.update(dict.fromkeys(tickets))
        unknown = [row for row, ticket in enumerate(tickets) if not self._log.holds(ticket, points[row])]
        if unknown:
            self._evaluator.submit([tickets[row] for row in unknown], points[unknown])

    def _receive(self, until: float = math.inf) -> None:
        try:
            if not self._ready():
                self._hold(self._evaluator.collect(until))
        except BaseException as error:
            if self._checkpoint:
                self._save_all(self._checkpoint, waits=isinstance(error, Exception))
            raise
        self._tell(self._ready())
        if self._checkpoint:
            self._checkpoint.save_if_due()

    def _hold(self, finished: list[tuple[np.ndarray, Report]]) -> None:
        """Keep the reports until their turn. A failure that ends the search is not kept, and is raised."""
        errors = []
        for point, report in finished:
            if error := self._log.fatal_error(report):
                errors.append(error)
            else:
                self._log.held[report.ticket] = point, report
        if errors:
            raise errors[0]

    def _save_all(self, checkpoint: Checkpoint, waits: bool) -> None:
        """Before an error propagates: save what has finished and, if it `waits`, what is under way."""
        evaluator = self._evaluator

        def save(collect: Callable[[], list[tuple[np.ndarray, Report]]]) -> None:
            with suppress(Exception):  # the first error is the one to raise
                self._hold(collect())
            self._tell(self._ready())
            checkpoint.save(is_last=True)

        evaluator.cancel()
        save(evaluator.take_finished)
        under_way = math.inf
        while waits and 0 < len(evaluator.points) < under_way:  # a broken map gives nothing more
            under_way = len(evaluator.points)
            save(evaluator.collect)

    def _ready(self) -> list[int]:
        is_held = self._log.held.__contains__
        return list(takewhile(is_held, self._untold) if self._keeps_order else filter(is_held, self._untold))

    def _tell(self, tickets: list[int]) -> None:
        if not tickets:
            return
        optimiser = self._optimiser
        for ticket in tickets:
            del self._untold[ticket]
        rows, reports = zip(*map(self._log.held.pop, tickets), strict=True)
        points, values = np.array(rows), np.array([report.value for report in reports])
        columns = self._constraints.columns([report.outputs for report in reports]) if self._constraints else None
        self._log.note(points, reports, optimiser.search)
        if not self._learns:
            optimiser.withdraw(tickets)
            tickets = list(optimiser.admit(points, learn=False).tickets)
        optimiser.tell(_as_range(tickets), values, columns)
        if self._checkpoint:
            self._checkpoint.note(points, reports)

    def evaluate(self, batch: Batch) -> None:
        """Evaluate and tell as many of these as there is time for."""
        self._start(batch)
        while self._untold:
            self._receive(self._deadline)
            if time.monotonic() >= self._deadline:
                self._drain()

    def finish(self, is_over: bool) -> None:
        """Wait for the evaluations under way. They must not move a run that has stopped."""
        self._learns = not is_over
        self._drain()
        self._learns = True
        self._log.check_any_succeeded(self._optimiser.search)

    def _drain(self) -> None:
        self._keeps_order = False
        self._evaluator.cancel()
        while self._evaluator.points or self._ready():
            self._receive()
        self._optimiser.withdraw(self._untold)
        self._untold.clear()


def _as_range(tickets: list[int]) -> range | list[int]:
    """The optimiser knows a whole round by its range, and takes that faster."""
    consecutive = range(tickets[0], tickets[0] + len(tickets))
    return consecutive if tickets == list(consecutive) else tickets
