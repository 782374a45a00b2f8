"""Variants of which steps the update sees: elitism, and mirrors of bad steps."""

import math

import numpy as np

from fastevo._stored import Schema
from fastevo.es.core.part import Part
from fastevo.es.core.search import Search

_PAIR_ROWS = 2  # the last rows, which two-point step-size adaptation may need


def _put_in_row(search: Search, row: int, position: np.ndarray) -> None:
    search.set_row(row, search.space.to_user(position[None])[0], position, is_injected=True)


class Elitism(Part):
    """While a generation has nothing as good as the run's best point, that point leads it in place of its worst.

    With `of_start` the elite is the run's start, which the first population then includes.
    """

    name = "elitism"
    schema = Schema("of_start start start_value")

    def __init__(self, of_start: bool = False) -> None:
        self.of_start = of_start

    def start_run(self, search: Search) -> None:
        self.start = search.run.mean.copy()
        self.start_value = math.inf

    def after_sampling(self, search: Search) -> None:
        if self.of_start and not search.run.generation:
            _put_in_row(search, search.run.popsize - 1, self.start)

    def rank(self, search: Search) -> None:
        run = search.run
        keys = np.where(np.isfinite(run.keys), run.keys, math.inf)
        if self.of_start and not run.generation:
            is_start = (run.points == search.space.to_user(self.start[None])).all(axis=1)
            self.start_value = float(keys[is_start].min(initial=math.inf))
        elite, value = (self.start, self.start_value) if self.of_start else (run.best_position, run.best)
        if value < keys.min() < math.inf:
            worst = int(keys.argmax())
            _put_in_row(search, worst, elite)
            # Its own value, generation after generation, would look like convergence to the stop tests.
            run.keys[worst] = math.nextafter(keys.min(), -math.inf)


class Mirrors(Part):
    """Selective mirroring (Auger, Brockhoff and Hansen 2011): a generation reverses the worst steps of the last one.

    It reverses `count` steps, or `share` of the population if that is more.
    """

    name = "mirrors"
    schema = Schema("count share steps")

    def __init__(self, count: int = 0, share: float = 0.0) -> None:
        self.count = count
        self.share = share

    def start_run(self, search: Search) -> None:
        self.steps = np.empty((0, search.run.n))

    def after_sampling(self, search: Search) -> None:
        run = search.run
        first = max(run.popsize - _PAIR_ROWS - len(self.steps), 0)
        for row, step in enumerate(self.steps, first):
            _put_in_row(search, row, run.mean + run.sampled_stds * step)

    def after_update(self, search: Search) -> None:
        run = search.run
        count = min(max(self.count, round(self.share * run.popsize)), run.popsize // 2)
        worst = run.order[::-1][:count]
        self.steps = -run.steps[worst[run.is_injected[worst] == 0]]  # a mirror is not mirrored back
