"""What outlasts a run: the counts, the best point and the history."""

import math

import numpy as np

from fastevo._native.jit import helper, jit
from fastevo.es.linalg import set_scaled
from fastevo.es.run import Run
from fastevo.es.struct import Array, Scalar, Struct

_ROWS = 128
_SHOWN = 100  # variables, and axes, that the history follows
_COLUMNS = ("nit", "nfev", "fun", "generation_best", "sigma")
_FIRST_MEAN = len(_COLUMNS)


class Ledger(Struct):
    """The history has a row every `stride` generations. When it fills up, every other row is dropped."""

    width = Scalar(int)
    evaluations = Scalar(int)
    generations = Scalar(int)
    max_evals = Scalar(int)
    target = Scalar(float)  # met by a best value from `target_floor` up to this
    target_floor = Scalar(float)
    best_value = Scalar(float)
    best_point = Array("width")
    best_evaluation = Scalar(int)  # its number, from 1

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
    def create(cls, n: int, width: int) -> Ledger:
        shown = min(n, _SHOWN)
        ledger = cls(width=width, capacity=_ROWS, columns=_FIRST_MEAN + 2 * shown, shown=shown, stride=1)
        ledger.max_evals, ledger.axes_interval = 2**62, 4 + 2 * min(n, 1000)
        ledger.best_value, ledger.target, ledger.target_floor = math.inf, -math.inf, -math.inf
        return ledger

    def enter(self, points: np.ndarray, values: np.ndarray) -> None:
        """Count evaluations that are not the rows of a population."""
        for point, value in zip(points, values.tolist(), strict=True):
            self.note(point, value)

    def note(self, point: np.ndarray, value: float) -> None:
        """Count one such evaluation."""
        self.evaluations = number = self.evaluations + 1
        if -math.inf < value < self.best_value:
            self.best_value, self.best_point[:], self.best_evaluation = value, point, number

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
def target_met(ledger: Ledger) -> bool:
    return ledger.target_floor <= ledger.best_value <= ledger.target and ledger.best_value < math.inf


@jit
def account(ledger: Ledger, run: Run, end: int) -> int:
    """Count the rows up to `end` as evaluated. Returns whether the target or the budget ends the search."""
    for row in range(run.evaluated, end):
        ledger.evaluations += 1
        if -math.inf < run.values[row] < ledger.best_value:
            ledger.best_value, ledger.best_evaluation = run.values[row], ledger.evaluations
            set_scaled(ledger.best_point, 1.0, run.points[row])
    run.evaluated = end
    complete = end == run.popsize
    if complete:
        if ledger.generations % ledger.stride == 0:
            _write_row(ledger, run)
        ledger.generations += 1
    return int(ledger.evaluations >= ledger.max_evals or (complete and target_met(ledger)))


@helper
def _write_row(ledger: Ledger, run: Run) -> None:
    if ledger.rows == ledger.capacity:
        ledger.rows //= 2
        ledger.stride *= 2
        for kept in range(ledger.rows):
            set_scaled(ledger.table[kept], 1.0, ledger.table[2 * kept])
    if ledger.generations >= ledger.axes_due:
        run.measure_axes(ledger.axes)
        ledger.axes_due = ledger.generations + ledger.axes_interval
    row, best = ledger.table[ledger.rows], math.inf
    for value in run.values:
        best = value if -math.inf < value < best else best
    row[0], row[1], row[2] = ledger.generations + 1, ledger.evaluations, ledger.best_value
    row[3], row[4] = best, run.sigma
    for i in range(ledger.shown):
        row[_FIRST_MEAN + i] = run.mean[i]
        row[_FIRST_MEAN + ledger.shown + i] = run.sigma * ledger.axes[i]
    ledger.rows += 1
