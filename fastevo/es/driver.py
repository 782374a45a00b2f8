"""The loop that takes a search to its end: evaluation, restarts, the clock and the watcher."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

from scipy.optimize import OptimizeResult

from fastevo.es.constraints import Constraints
from fastevo.es.evaluation import Evaluator, Objective
from fastevo.es.search import Search
from fastevo.es.stages import on_one_thread


class Controls(NamedTuple):
    """What may look at a search, or end it, while it runs."""

    timeout: float = math.inf
    each_generation: Callable[[Search], Any] | None = None  # a true result stops the search
    now_and_then: Callable[[Search], Any] | None = None  # called whenever Python has control


class Tactic:
    """How a search spends its evaluations. This one evaluates every generation in full."""

    name = "plain"
    time_share = 1.0  # of the timeout; the rest is for `conclude`

    def __init__(self, search: Search, constraints: Constraints | None = None) -> None:
        self.search, self.constraints = search, constraints

    def prepare(self, evaluate: Evaluator, deadline: float) -> None:
        """Called once, before any step."""

    def has_ended(self) -> bool:
        """Whether the run or the search has ended."""
        return bool(self.search.is_over() or self.search.run.stop)

    def step(self, evaluate: Evaluator) -> int:
        """Call `evaluate` at most once, and move on. Not zero once the run or the search has ended."""
        if self.search.awaits_start():
            return self.search.try_start(evaluate, self.constraints)
        return python_generation(self.search, evaluate, self.constraints)

    def restart(self) -> bool:
        """Follow a stopped run with another, or return False."""
        return not self.search.is_over() and (self.search.return_to_start() or self.search.restart())

    def conclude(self, evaluate: Evaluator) -> bool:
        """After the last step, call `evaluate` at most once. Returns whether to be called again."""
        return False

    def result(self, interruption: str | None) -> OptimizeResult:
        return self.search.result(interruption)

    def state(self) -> dict[str, Any]:
        """What the future depends on beside the search's own state, in the same plain form."""
        return {}

    def restore(self, search: Search, state: dict[str, Any]) -> None:
        """Take up a saved search, and what `state` returned at that moment."""
        self.search = search


def drive(
    search: Search, objective: Objective, controls: Controls, constraints: Constraints | None = None
) -> str | None:
    """Run the search from wherever it stands. Returns "timeout" or "callback" if one of them ended it."""
    return follow(Tactic(search, constraints), objective, controls)


def follow(tactic: Tactic, objective: Objective, controls: Controls) -> str | None:
    """`drive`, for any tactic."""
    now = time.monotonic()
    deadline, last_step = now + controls.timeout, now + tactic.time_share * controls.timeout
    is_simple = type(tactic) is Tactic and not (controls.each_generation or tactic.constraints or objective.batched)
    with ExitStack() as resources:
        if is_simple and objective.workers == 1:
            return _loop(tactic, _stretches(tactic.search, objective, resources, deadline), controls, last_step)
        evaluate = objective.evaluator(resources, deadline)
        tactic.prepare(evaluate, deadline)
        interruption = _loop(tactic, partial(tactic.step, evaluate), controls, last_step)
        while tactic.conclude(evaluate) and time.monotonic() < deadline:
            pass
        return interruption


def _loop(tactic: Tactic, step: Callable[[], int], controls: Controls, deadline: float) -> str | None:
    _, each_generation, now_and_then = controls
    search, ended = tactic.search, int(tactic.has_ended())
    while not ended or tactic.restart():
        before = each_generation and search.ledger.generations
        ended = step()
        if now_and_then:
            now_and_then(search)
        if each_generation and search.ledger.generations != before and each_generation(search):
            return "callback"
        if time.monotonic() >= deadline:
            return "timeout"
    return None


def _stretches(search: Search, objective: Objective, resources: ExitStack, deadline: float) -> Callable[[], int]:
    """A step of many generations in the compiled loop, wherever that can be had."""
    compiled = objective.compiled()
    caller = compiled or objective.interpreted()
    advance = caller.advance
    evaluate: Evaluator | None = None

    def step() -> int:
        nonlocal evaluate
        if search.awaits_start():
            return caller.pace.run(search.try_start, objective.in_turn, None)
        if not compiled and (search.holds_blas or deadline < math.inf):
            # A Python objective keeps BLAS's threads, and the clock is read after each of its calls.
            evaluate = evaluate or objective.evaluator(resources, deadline)
            return python_generation(search, evaluate, None)
        stretch = on_one_thread(advance) if search.holds_blas else advance
        return stretch(search.run, search.space, search.ledger)

    return step


def python_generation(search: Search, evaluate: Evaluator, constraints: Constraints | None) -> int:
    """One generation, or what the budget allows of it. Not zero once the run or the search has ended."""
    run, ledger = search.run, search.ledger
    points, start = (run.points, run.evaluated) if run.pending else (search.propose(), 0)
    room = ledger.max_evals - ledger.evaluations
    values = evaluate(points[start : start + room] if start or room < len(points) else points)
    end = start + len(values)
    over = search.record_constrained(values, *constraints(points[:end])) if constraints else search.record(values)
    return over | search.update() if end == len(points) else over
