"""The loop that takes a search to its end: evaluation, restarts, the clock and the watcher."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

from fastevo.es.constraints import Constraints
from fastevo.es.evaluation import Evaluator, Objective
from fastevo.es.search import Search
from fastevo.es.stages import on_one_thread


class Controls(NamedTuple):
    """What may look at a search, or end it, while it runs."""

    timeout: float = math.inf
    each_generation: Callable[[Search], Any] | None = None  # a true result stops the search
    now_and_then: Callable[[Search], Any] | None = None  # called whenever Python has control


def drive(
    search: Search, objective: Objective, controls: Controls, constraints: Constraints | None = None
) -> str | None:
    """Run the search from wherever it stands. Returns "timeout" or "callback" if one of them ended it."""
    timeout, each_generation, now_and_then = controls
    deadline = time.monotonic() + timeout
    with ExitStack() as resources:
        if not (each_generation or constraints or objective.batched) and objective.workers == 1:
            step = _stretches(search, objective, resources, deadline)
        else:
            step = partial(python_generation, search, objective.evaluator(resources, deadline), constraints)
        ended = search.is_over() or search.run.stop
        while not ended or (not search.is_over() and search.restart()):
            ended = step()
            if now_and_then:
                now_and_then(search)
            if each_generation and not search.run.pending and each_generation(search):
                return "callback"
            if time.monotonic() >= deadline:
                return "timeout"
    return None


def _stretches(search: Search, objective: Objective, resources: ExitStack, deadline: float) -> Callable[[], int]:
    """A step of many generations in the compiled loop, wherever that can be had."""
    compiled = objective.compiled()
    advance = (compiled or objective.interpreted()).advance
    evaluate = None if compiled else objective.evaluator(resources, deadline)

    def step() -> int:
        if evaluate and (search.holds_blas or deadline < math.inf):
            # A Python objective keeps BLAS's threads, and the clock is read after each of its calls.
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
