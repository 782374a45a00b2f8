"""`Iterate`: weights, and the derivatives there of the smooth objective that Newton's method descends.

A squared loss is smooth as it is. A hinge is replaced by its augmented Lagrangian about the multipliers `centres`.
In both, a row's multiplier is a proximal step of length `sharpness * cost` from its centre, the gradient is
`w - X'a`, and the Hessian is the identity plus `sharpness * cost * x x'` for each row whose multiplier is free.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from fastevo._native.bare import bare_helper, bare_jit
from fastevo._native.simd import aligned_empty
from fastevo.svm.linear.design import ROWS_AHEAD, Design, add_row, list_nonzero, multiply, prefetch_row
from fastevo.svm.linear.hessian import RowHessian
from fastevo.svm.linear.problem import Problem, excess, proximal_multiplier, row_gap, row_loss

type Map = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]

SQUARED_SHARPNESS = 2.0  # the second derivative of a square
_CHUNK_COST = 2.5e5  # nanoseconds of a pass that repay handing it to a thread
_MAX_CHUNKS = 16
_PADDING = 16  # two cache lines of float64
_SLOPE_SHARE = 0.05  # A line search ends when the slope is down to this share of what it was.
_MAX_TRIALS = 60
# Which rows count as near a kink. Tuned on a dozen tables, scaled and not.
_BAND_WIDTHS = 2.0
_REACH_DECAY = 0.5


class Rows(NamedTuple):
    """A number of each kind for each row."""

    centres: np.ndarray
    outputs: np.ndarray  # x.w
    changes: np.ndarray  # x.direction during a step, and scratch otherwise
    multipliers: np.ndarray
    curvatures: np.ndarray  # the cost of a free row, and zero for the others
    reaches: np.ndarray  # how far recent directions would have moved the output; empty for a squared loss
    listed: np.ndarray  # scratch for row numbers


@bare_helper
def _multiplier(problem: Problem, rows: Rows, i: Any, output: float, sharpness: float) -> tuple[float, bool]:
    return proximal_multiplier(problem, i, rows.centres[i], problem.targets[i] - output, sharpness * problem.costs[i])


@bare_helper
def _sum_terms(problem: Problem, rows: Rows) -> tuple[float, float, float]:
    loss = gap = movement = 0.0
    for i in range(len(rows.outputs)):
        residual = problem.targets[i] - rows.outputs[i]
        loss += row_loss(problem, i, residual)
        gap += row_gap(problem, i, residual, rows.multipliers[i])
        shift = rows.multipliers[i] - rows.centres[i]
        movement += shift * shift / problem.costs[i]
    return loss, gap, movement


@bare_jit
def _totals(problem: Problem, rows: Rows) -> tuple[float, float, float]:
    return _sum_terms(problem, rows)


@bare_jit
def _advance(
    design: Design, problem: Problem, rows: Rows, pull: np.ndarray, step: float, sharpness: float, is_afresh: bool
) -> tuple[float, float, float]:
    """Move the outputs, and update the multipliers and `pull`, which is X'a. Returns the sums of `_sum_terms`."""
    outputs, changes, multipliers = rows.outputs, rows.changes, rows.multipliers
    n_changed = n_support = 0
    for i in range(len(outputs)):
        outputs[i] += step * changes[i]
    for i in range(len(outputs)):
        new, is_free = _multiplier(problem, rows, i, outputs[i], sharpness)
        n_changed += new != multipliers[i]
        n_support += new != 0
        changes[i] = new - multipliers[i]
        multipliers[i] = new
        rows.curvatures[i] = problem.costs[i] if is_free else 0.0
    factors = changes
    if is_afresh or 2 * n_changed > n_support:
        factors = multipliers
        for k in range(len(pull)):
            pull[k] = 0.0
    n_listed = list_nonzero(factors, rows.listed)
    for k in range(n_listed):
        prefetch_row(design, rows.listed[min(k + ROWS_AHEAD, n_listed - 1)])
        add_row(design, rows.listed[k], factors[rows.listed[k]], pull)
    return _sum_terms(problem, rows)


@bare_jit
def _line_search(problem: Problem, rows: Rows, sharpness: float, slope: float, bend: float, longest: float) -> float:
    """The step that minimises the objective, given its `slope` at 0 and the second derivative of the penalty.

    It uses only derivatives, which keep their accuracy when the objective's own changes are lost to rounding.
    """
    for i in range(len(rows.reaches)):
        rows.reaches[i] = max(_REACH_DECAY * rows.reaches[i], abs(rows.changes[i]))
    low, high = 0.0, longest
    step = 1.0
    for _ in range(_MAX_TRIALS):
        first = second = 0.0
        for i in range(len(rows.outputs)):
            change = rows.changes[i]
            multiplier, is_free = _multiplier(problem, rows, i, rows.outputs[i] + step * change, sharpness)
            first += (rows.multipliers[i] - multiplier) * change
            second += problem.costs[i] * change * change * is_free
        first += slope + step * bend
        if abs(first) <= -_SLOPE_SHARE * slope or (first < 0 and step == longest):
            return step
        if first < 0:
            low = step
        else:
            high = step
        step -= first / (bend + sharpness * second)
        if not low < step < high:
            step = (low + high) / 2 if high < math.inf else 2 * low
    return low


@bare_jit
def _mark_near(problem: Problem, rows: Rows, band: float, is_near: np.ndarray) -> None:
    for i in range(len(is_near)):
        distance = abs(excess(problem, i, problem.targets[i] - rows.outputs[i]))
        is_near[i] = (rows.curvatures[i] > 0) | (distance <= band + rows.reaches[i])


class _Chunk:
    """A stretch of rows, which one thread works on."""

    def __init__(self, design: Design, problem: Problem, rows: Rows) -> None:
        self.design, self.problem, self.rows = design, problem, rows
        # On cache lines of its own: threads that write to neighbouring small arrays stall each other.
        self.pull = aligned_empty(design.n_weights + _PADDING)[: design.n_weights]

    @cached_property
    def hessian(self) -> RowHessian:
        return RowHessian(self.design)


def in_turn(task: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    return [task(item) for item in items]


def count_chunks(design: Design) -> int:
    """A power of two that depends on the data alone, so that sums keep their order on any number of threads."""
    # Each chunk has a gradient and may have a Hessian, which must be small beside its rows.
    most = min(design.pass_cost / _CHUNK_COST, design.n_values / (2 * design.n_weights**2), _MAX_CHUNKS)
    return 2 ** int(math.log2(max(most, 1)))


class Iterate:
    """`run` maps a task over chunks of rows.

    With `whole`, an iterate and some of its rows, this one is over just those. The others keep their multipliers.
    """

    loss: float
    rows_gap: float  # the rows' part of the duality gap
    movement: float  # the multipliers' squared distance from their centres, each over its cost
    pull: np.ndarray  # X'a

    def __init__(
        self,
        design: Design,
        problem: Problem,
        weights: np.ndarray,
        centres: np.ndarray,
        sharpness: float,
        run: Map | None,
        whole: tuple[Iterate, np.ndarray] | None = None,
    ) -> None:
        self.design, self.problem, self.weights, self.sharpness = design, problem, weights, sharpness
        self.run = run
        self._offset: Any = 0.0  # X'a of the rows that are left out
        reaches = np.zeros(0 if problem.is_squared else design.n_rows)
        outputs, changes, multipliers, curvatures = (np.zeros(design.n_rows) for _ in range(4))
        self.rows = Rows(centres, outputs, changes, multipliers, curvatures, reaches, np.empty(design.n_rows, np.int64))
        n_chunks = count_chunks(design) if run else 1
        self._map = run if run and n_chunks > 1 else in_turn
        if n_chunks == 1:
            self._chunks = [_Chunk(design, problem, self.rows)]
        else:
            size = -(-design.n_rows // n_chunks)
            parts = [slice(start, start + size) for start in range(0, design.n_rows, size)]
            self._chunks = [
                _Chunk(design.take(part), problem.take(part), Rows(*(field[part] for field in self.rows)))
                for part in parts
            ]
        if whole is not None:
            self.rows.changes[:] = whole[0].rows.outputs[whole[1]]
        elif weights.any():
            self._set_changes(weights)
        self._advance(1.0, is_afresh=True)
        if whole is not None:
            self._offset = whole[0].pull - self.pull
            self.pull = whole[0].pull

    def _set_changes(self, direction: np.ndarray) -> None:
        self._map(lambda chunk: multiply(chunk.design, direction, chunk.rows.changes, 1), self._chunks)

    def _advance(self, step: float, is_afresh: bool = False) -> None:
        def advance(chunk: _Chunk) -> tuple[float, float, float]:
            return _advance(chunk.design, chunk.problem, chunk.rows, chunk.pull, step, self.sharpness, is_afresh)

        self.loss, self.rows_gap, self.movement = map(sum, zip(*self._map(advance, self._chunks), strict=True))
        self.pull = sum((chunk.pull for chunk in self._chunks), self._offset)

    def move(self, direction: np.ndarray, slope: float, bend: float, longest: float = math.inf) -> float:
        """Go to the best point along `direction`, and return the step. `bend` is the penalty's second derivative."""
        self._set_changes(direction)
        step = _line_search(self.problem, self.rows, self.sharpness, slope, bend, longest)
        self.weights = self.weights + step * direction
        self._advance(step)
        return step

    def recentre(self, sharpness: float) -> None:
        """The augmented Lagrangian's outer step."""
        self.rows.centres[:] = self.rows.multipliers
        self.sharpness = sharpness
        self._advance(0.0)

    def update(self) -> None:
        """Bring the multipliers in line with the outputs."""
        self._advance(0.0, is_afresh=True)

    def clear_rounding(self) -> None:
        """Compute the outputs, the pull and the gap afresh from the weights and the multipliers as they are."""
        multiply(self.design, self.weights, self.rows.outputs, 1)
        self.pull = self.design.transposed_times(self.rows.multipliers)
        self.loss, self.rows_gap, self.movement = _totals(self.problem, self.rows)

    @property
    def multipliers(self) -> np.ndarray:
        return self.rows.multipliers

    def row_hessian(self) -> np.ndarray:
        """The upper triangle of the loss's Hessian, over `sharpness`. It is not to be written to."""
        first, *others = self._map(
            lambda chunk: chunk.hessian.weighted_by(chunk.rows.curvatures, chunk.rows.listed), self._chunks
        )
        return reduce(np.add, others, first)

    def rows_near_kinks(self) -> np.ndarray:
        """The rows whose multipliers are free, or may soon be."""
        is_near = np.empty(self.design.n_rows, bool)
        _mark_near(self.problem, self.rows, _BAND_WIDTHS / self.sharpness, is_near)
        return np.flatnonzero(is_near)
