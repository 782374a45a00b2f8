"""What the pycma interface prints and draws. It writes no files."""

import math
import time
from typing import Any, ClassVar, Self

import numpy as np

from fastevo.es.core.optimiser import Optimiser
from fastevo.es.core.search import Search
from fastevo.es.stored.state import dump_pickled, load_pickled
from fastevo.plot.runs import plot_run

HEADING = "Iterat #Fevals   function value  axis ratio  sigma  min&max std  t[m:s]"
_FIRST = 3  # generations that always get a line
_SHOWN_ENTRIES = 8  # of a vector, as in pycma
_CHEAP_AXES = 50  # variables


def generation_best(search: Search) -> float:
    """The best value of the latest generation."""
    run = search.run
    return run.recent_best[(run.generation - 1) % run.window] if run.generation else math.inf


class Table:
    """One run's progress, in pycma's columns."""

    def __init__(self) -> None:
        self._lines, self._shown_at = 0, time.monotonic()

    @staticmethod
    def next_generation(generation: int, modulo: float) -> float:
        """The first generation after this one that gets a line."""
        if not modulo:
            return math.inf
        return generation + 1 if generation < _FIRST else (generation // modulo + 1) * modulo

    def is_overdue(self) -> bool:
        """Whether a slow run should give a sign of life. Each line waits a second longer than the last."""
        return time.monotonic() - self._shown_at > self._lines > 0

    def show(self, search: Search, evaluations: int, sigma: float, seconds: float) -> None:
        run, progress = search.run, search.progress
        if not run.generation:
            return
        if not self._lines:
            print(HEADING)
        stds, axes = sorted(run.stds().tolist()), sorted(progress.axes.tolist())
        print(
            f"{run.generation:5} {evaluations:6} {generation_best(search):.15e}",
            f"{axes[-1] / axes[0] if axes[0] else math.inf:.1e} {sigma:.2e} {stds[0]:6.0e} {stds[-1]:6.0e}",
            f"{seconds // 60:.0f}:{seconds % 60:04.1f}",
            flush=True,
        )
        self._lines, self._shown_at = self._lines + 1, time.monotonic()


def _first_entries(vector: np.ndarray) -> str:
    entries = [f"{entry:.8g}" for entry in vector[:_SHOWN_ENTRIES]]
    if vector.size > _SHOWN_ENTRIES:
        entries.append("...")
    return f"[{', '.join(entries)}]"


def print_summary(search: Search, result: Any, restarts: int) -> None:
    after = f" after {restarts} {'restarts' if restarts > 1 else 'restart'}" if restarts else ""
    print(f"termination on {result.stop}{after}")
    values = f"{generation_best(search):e} {result.fbest:e}"
    print(f"final/bestever f-value = {values} after {result.evaluations}/{result.evals_best} evaluations")
    print(f"incumbent solution: {_first_entries(result.xfavorite)}")
    print(f"std deviations: {_first_entries(result.stds)}")


class Logger:
    """Stands for pycma's data logger. The engine keeps the history, in memory, whether `add` is called or not."""

    latest: ClassVar[Logger | None] = None

    def __init__(self, optimiser: Optimiser, is_on: bool) -> None:
        self.optimiser = optimiser
        self.modulo = int(is_on)
        if is_on:
            Logger.latest = self

    def __reduce__(self) -> tuple[Any, ...]:
        return Logger.from_state, (dump_pickled(self.optimiser),)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(load_pickled(state), is_on=False)

    def add(self, es: Any = None, more_data: Any = (), modulo: int | None = None) -> Self:
        """Have the history measure the axes on each of its rows from now on, where that is cheap."""
        if self.modulo and self.optimiser.search.run.n <= _CHEAP_AXES:
            self.optimiser.search.progress.axes_interval = 1
        return self

    def plot(self, fig: Any = None) -> Self:
        """Draw the search in a new matplotlib figure, whatever `fig` is."""
        plot_run(self.optimiser.result())
        return self


Logger.__module__ = "fastevo.cma"


def plot() -> Logger:
    """Draw the latest strategy whose `verb_log` was on, as it is unless `verbose` is -9."""
    if Logger.latest is None:
        raise ValueError("there is nothing to plot: no strategy has run with verb_log on")
    return Logger.latest.plot()
