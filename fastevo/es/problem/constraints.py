"""The user's constraints: functions, whose results become columns of values, and a linear system."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint

EQUALITY_TOLERANCE = 1e-8
# Variables. Beyond them, moving a point inside costs more than it saves, and linear constraints are like any others.
LARGEST_POLYTOPE = 1000
_UPPER_LIMITS = {"eq": 0, "ineq": np.inf}

type Outputs = tuple[np.ndarray, ...]  # what each function returned at one point


class ConstraintValues(NamedTuple):
    """A row for each point. A column is met where it is at most zero or, for an equality, zero."""

    g: np.ndarray
    equality: np.ndarray  # which columns are equalities
    names: Sequence[str] = ()  # of the columns, if they have any but their numbers

    def unknown(self, rows: int) -> ConstraintValues:
        """The same columns, for points that have not been evaluated."""
        return self._replace(g=np.full((rows, len(self.equality)), np.nan))

    def excesses(self) -> np.ndarray:
        """By how much each point misses each column. NaN misses infinitely."""
        return np.where(np.isnan(self.g), np.inf, violations(self.g, self.equality))

    def violations(self, tolerances: np.ndarray | float = EQUALITY_TOLERANCE) -> tuple[np.ndarray, np.ndarray]:
        """Each row's largest violation, and whether the row is feasible. Only equalities have a tolerance."""
        excesses = self.excesses()
        return excesses.max(axis=1, initial=0), (excesses <= np.where(self.equality, tolerances, 0)).all(axis=1)

    def name(self, column: int) -> str:
        return self.names[column] if self.names else f"column {column} of the constraints"


def violations(g: np.ndarray, equality: np.ndarray) -> np.ndarray:
    return np.where(equality, abs(g), np.maximum(g, 0))


class LinearSystem(NamedTuple):
    """`matrix @ x <= limits`, or `==` in the rows that `equality` marks."""

    matrix: np.ndarray
    limits: np.ndarray
    equality: np.ndarray
    names: Sequence[str]

    def __call__(self, points: np.ndarray) -> ConstraintValues:
        return ConstraintValues(points @ self.matrix.T - self.limits, self.equality, self.names)


class _Constraint(NamedTuple):
    """`lower <= function(x) <= upper`."""

    name: str
    function: Callable[[Any], Any]
    lower: np.ndarray
    upper: np.ndarray
    keep_feasible: np.ndarray
    matrix: Any  # of a linear one, dense or sparse

    def output(self, x: Any) -> np.ndarray:
        returned = self.function(x.copy())
        try:
            if returned is None:
                raise TypeError("it is None")
            output = np.array(returned, dtype=np.float64).ravel()
        except (TypeError, ValueError) as error:
            raise ValueError(f"{self.name} must return a number or a vector of numbers: {error}") from error
        if {self.lower.size, self.upper.size, self.keep_feasible.size} - {1, output.size}:
            raise ValueError(f"{self.name} returns {output.size} values, which its limits do not match")
        return output

    def forbids(self, output: np.ndarray) -> bool:
        """As in SciPy, `keep_feasible` does not apply to equalities."""
        is_met = (output >= self.lower) & (output <= self.upper)
        return bool((self.keep_feasible & (self.lower < self.upper) & ~is_met).any())


class _Layout(NamedTuple):
    """How the outputs, side by side, become columns: `signs * outputs[sources] - limits`."""

    sizes: tuple[int, ...]
    sources: np.ndarray
    signs: np.ndarray
    limits: np.ndarray
    equality: np.ndarray
    names: list[str]

    @classmethod
    def of(cls, constraints: Sequence[_Constraint], sizes: tuple[int, ...]) -> _Layout:
        columns, first = [], 0
        for constraint, size in zip(constraints, sizes, strict=True):
            lower, upper = np.broadcast_to(constraint.lower, size), np.broadcast_to(constraint.upper, size)
            names = [f"entry {i} of {constraint.name}" for i in range(size)] if size > 1 else [constraint.name]
            for i in np.flatnonzero(upper < np.inf):
                columns.append((first + i, 1.0, upper[i], lower[i] == upper[i], names[i]))
            for i in np.flatnonzero((lower > -np.inf) & (lower < upper)):
                columns.append((first + i, -1.0, -lower[i], False, names[i]))
            first += size
        sources, signs, limits, equality, labels = zip(*columns, strict=True) if columns else [()] * 5
        return cls(
            sizes, np.array(sources, int), np.array(signs), np.array(limits), np.array(equality, bool), [*labels]
        )

    def columns(self, outputs: np.ndarray) -> ConstraintValues:
        return ConstraintValues(self.signs * outputs[:, self.sources] - self.limits, self.equality, self.names)


class Constraints:
    """SciPy's forms of constraints, checked. It can be pickled whenever the user's functions can."""

    def __init__(self, constraints: Any, width: int) -> None:
        if isinstance(constraints, list | tuple):
            self._all = [_read(each, f"constraint {place}", width) for place, each in enumerate(constraints)]
        else:
            self._all = [_read(constraints, "constraint 0", width)]
        linear = [each for each in self._all if each.matrix is not None and width <= LARGEST_POLYTOPE]
        self._functions = [each for each in self._all if each.matrix is None or not linear]
        self._layout: _Layout | None = None  # known once the functions have been called
        self.function_count = len(self._functions)
        self.has_functions = bool(self._functions)
        self.linear = _linear_system(linear) if linear else None  # these are never evaluated

    def outputs(self, x: Any) -> Outputs:
        return tuple(constraint.output(x) for constraint in self._functions)

    def forbids(self, outputs: Outputs) -> bool:
        """Whether a `keep_feasible` constraint is violated, so that the objective must not be called."""
        pairs = zip(self._functions, outputs, strict=True)
        return any(constraint.keep_feasible.any() and constraint.forbids(output) for constraint, output in pairs)

    def evaluate(self, fun: Callable[[Any], Any], x: Any) -> tuple[Any, Outputs]:
        """The objective's value, or NaN where it is forbidden, and the outputs at one point."""
        outputs = self.outputs(x)
        return math.nan if self.forbids(outputs) else fun(x), outputs

    def columns(self, results: Sequence[Outputs | None]) -> ConstraintValues | None:
        """The values at several points, with NaN for one that failed. None while no function has ever returned."""
        known = {row: outputs for row, outputs in enumerate(results) if outputs}
        for outputs in known.values():
            sizes = tuple(map(len, outputs))
            self._layout = self._layout or _Layout.of(self._functions, sizes)
            if sizes != self._layout.sizes:
                raise ValueError(f"the constraints returned {self._layout.sizes} values before, and now {sizes}")
        if self._layout is None:
            return None
        table = np.full((len(results), sum(self._layout.sizes)), np.nan)
        for row, outputs in known.items():
            np.concatenate(outputs, out=table[row])
        return self._layout.columns(table)

    def __call__(self, points: np.ndarray) -> ConstraintValues | None:
        return self.columns([self.outputs(x) for x in points])

    def has_linear(self) -> bool:
        return any(constraint.matrix is not None for constraint in self._all)

    def description(self) -> np.ndarray:
        """Numbers that tell these limits and matrices from others."""
        numbers = []
        for constraint in self._all:
            numbers += [constraint.lower, constraint.upper]
            if constraint.matrix is not None:
                numbers.append(constraint.function(np.random.default_rng(0).random(constraint.matrix.shape[1])))
        return np.concatenate(numbers)

    def all_columns(self, points: np.ndarray) -> ConstraintValues:
        """The values of every constraint, the linear ones included, in the user's order."""
        results = [[constraint.output(x) for constraint in self._all] for x in points]
        layout = _Layout.of(self._all, tuple(map(len, results[0])))
        return layout.columns(np.array([np.concatenate(outputs) for outputs in results]))


def _call_with(function: Callable[..., Any], args: Sequence[Any], x: Any) -> Any:
    return function(x, *args)


def _read(constraint: Any, name: str, width: int) -> _Constraint:
    if isinstance(constraint, Mapping) and str(constraint.get("type")).lower() in _UPPER_LIMITS and "fun" in constraint:
        function = partial(_call_with, constraint["fun"], constraint.get("args", ()))
        named = constraint["fun"]
        constraint = NonlinearConstraint(function, 0, _UPPER_LIMITS[constraint["type"].lower()])
    elif isinstance(constraint, Bounds | LinearConstraint | NonlinearConstraint):
        named = getattr(constraint, "fun", None)
    else:
        raise ValueError(f"constraints must be SciPy's constraint objects or dictionaries, not {constraint!r}")
    if getattr(named, "__name__", "").isidentifier():
        name = f"{name} ({named.__name__})"
    lower, upper = np.ravel(constraint.lb).astype(float), np.ravel(constraint.ub).astype(float)
    if lower.size != upper.size and 1 not in (lower.size, upper.size):
        raise ValueError(f"{name} has {lower.size} lower limits and {upper.size} upper ones")
    if not ((lower <= upper) & (lower < np.inf) & (upper > -np.inf)).all():
        raise ValueError(f"{name} holds no number: its lower limit is above its upper limit, infinite or NaN")
    keep_feasible = np.ravel(constraint.keep_feasible).astype(bool)
    if isinstance(constraint, NonlinearConstraint):
        if not callable(named):
            raise ValueError(f"the function of {name} must be callable, not {named!r}")
        return _Constraint(name, constraint.fun, lower, upper, keep_feasible, None)
    matrix = sparse.eye_array(width, format="csr") if isinstance(constraint, Bounds) else constraint.A
    if matrix.shape[1] != width:
        raise ValueError(f"{name} has {matrix.shape[1]} columns for {width} variables")
    if lower.size not in (1, matrix.shape[0]):
        raise ValueError(f"{name} has {lower.size} limits for {width} variables")
    if not np.isfinite(matrix.sum()):
        raise ValueError(f"the matrix of {name} must be finite")
    return _Constraint(name, matrix.dot, lower, upper, keep_feasible, matrix)


def _linear_system(constraints: list[_Constraint]) -> LinearSystem:
    layout = _Layout.of(constraints, tuple(each.matrix.shape[0] for each in constraints))
    matrix = np.vstack([sparse.csr_array(each.matrix).toarray() for each in constraints])
    return LinearSystem(layout.signs[:, None] * matrix[layout.sources], layout.limits, layout.equality, layout.names)
