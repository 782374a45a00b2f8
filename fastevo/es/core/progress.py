"""What outlasts a run: the counts, the best point and the history."""

import math

import numpy as np

from fastevo._native.blas import set_scaled
from fastevo._native.jit import helper, jit
from fastevo._native.struct import Array, Scalar, Struct
from fastevo._stored import Schema
from fastevo.es.engine.run import Run

NO_LIMIT = 2**62  # evaluations
_ROWS = 128
_SHOWN = 100  # variables, and axes, that the history follows
_COLUMNS = ("nit", "nfev", "fun", "generation_best", "sigma")
_FIRST_MEAN = len(_COLUMNS)


class Progress(Struct):
    """The history has a row every `stride` generations. When it fills up, every other row is dropped."""

    schema = Schema("""
        width evaluations generations max_evals target target_floor best_value best_point best_evaluation violation
        infeasible_value capacity columns shown rows stride table axes axes_interval axes_due
    """)

    width = Scalar(int)
    evaluations = Scalar(int)
    generations = Scalar(int)
    max_evals = Scalar(int)
    target = Scalar(float)  # met by a best value from `target_floor` up to this
    target_floor = Scalar(float)
    best_value = Scalar(float)
    best_point = Array("width")
    best_evaluation = Scalar(int)  # its number, from 1; 0 while no feasible point has had a finite value
    violation = Scalar(float)  # with constraints: the largest at `best_point`
    infeasible_value = Scalar(float)  # the value there, while no point has been feasible

    capacity = Scalar(int)
    columns = Scalar(int)
    shown = Scalar(int)
    rows = Scalar(int)
    stride = Scalar(int)
    table = Array("capacity", "columns")
    axes = Array("shown")  # as last measured, over sigma
    axes_interval = Scalar(int)  # the fewest generations between two eigendecompositions
    axes_due = Scalar(int)

    @classmethod
    def create(cls, n: int, width: int) -> Progress:
        shown = min(n, _SHOWN)
        progress = cls(width=width, capacity=_ROWS, columns=_FIRST_MEAN + 2 * shown, shown=shown, stride=1)
        progress.max_evals = NO_LIMIT
        progress.axes_interval = 4 + 2 * min(n, 1000)  # then the decompositions cost less than the generations
        progress.best_value = progress.violation = progress.infeasible_value = math.inf
        progress.target = progress.target_floor = -math.inf
        return progress

    def set_best(self, point: np.ndarray, value: float, number: int) -> None:
        """Make the evaluation with this number the answer."""
        self.best_point[:] = point
        self.best_value = value
        self.best_evaluation = number

    def first_best(self) -> float:
        """The best value after the first generation."""
        return self.table.item(0, _COLUMNS.index("fun")) if self.rows else self.best_value

    def axes_are_due(self) -> bool:
        """Whether this generation's row of the history measures the axes."""
        return self.generations >= self.axes_due and self.generations % self.stride == 0

    def history(self) -> dict[str, np.ndarray]:
        """Copies of the columns. The means are in search coordinates."""
        table, split = self.table[: self.rows].copy(), _FIRST_MEAN + self.shown
        history = dict(zip(_COLUMNS, table.T, strict=False))
        history["mean"], history["axis_lengths"] = table[:, _FIRST_MEAN:split], table[:, split:]
        history["axis_lengths"].sort()
        return history


@helper
def target_met(progress: Progress) -> bool:
    return progress.target_floor <= progress.best_value <= progress.target and progress.best_value < math.inf


@jit
def count_evaluations(progress: Progress, run: Run, end: int) -> int:
    """Count the rows up to `end`. With the last one the values become the keys, and the generation is counted.

    Returns whether the target or the budget ends the search.
    """
    for row in range(run.evaluated, end):
        progress.evaluations += 1
        if -math.inf < run.values[row] < progress.best_value:
            progress.best_value = run.values[row]
            progress.best_evaluation = progress.evaluations
            set_scaled(progress.best_point, 1.0, run.points[row])
    complete = end == run.popsize
    if complete and run.evaluated < end:
        set_scaled(run.keys, 1.0, run.values)
    run.evaluated = end
    if complete:
        if progress.generations % progress.stride == 0:
            _write_row(progress, run)
        progress.generations += 1
    return int(progress.evaluations >= progress.max_evals or (complete and target_met(progress)))


@helper
def _write_row(progress: Progress, run: Run) -> None:
    if progress.rows == progress.capacity:
        progress.rows //= 2
        progress.stride *= 2
        for kept in range(progress.rows):
            set_scaled(progress.table[kept], 1.0, progress.table[2 * kept])
    if progress.generations >= progress.axes_due:
        run.measure_axes(progress.axes)
        progress.axes_due = progress.generations + progress.axes_interval
    row, best = progress.table[progress.rows], math.inf
    for value in run.keys:
        best = value if -math.inf < value < best else best
    row[0], row[1], row[2] = progress.generations + 1, progress.evaluations, progress.best_value
    row[3], row[4] = best, run.sigma
    for i in range(progress.shown):
        row[_FIRST_MEAN + i] = run.mean[i]
        row[_FIRST_MEAN + progress.shown + i] = run.sigma * progress.axes[i]
    progress.rows += 1
