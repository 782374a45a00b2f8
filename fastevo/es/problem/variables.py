"""Variables declared by name, and the map between their values and the vectors that a search works on.

A vector holds the logarithm of a variable with `log=True`, and the index of a category's choice.
"""

import math
import numbers
from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import astuple, dataclass
from typing import Any, Self

import numpy as np

# Significant digits of a logarithmic variable, which survive a round trip through the logarithm: 0.001 stays 0.001.
_LOG_DIGITS = 13
_LARGEST_INTEGER = 2**53  # that a float holds exactly
_LARGEST_REAL = 1e149  # below what `reading` takes for infinite


@dataclass(frozen=True)
class Real:
    """A number from `low` to `high`. With `log`, it is searched by factors, as suits a rate or a tolerance."""

    __module__ = "fastevo"

    low: float
    high: float
    log: bool = False


@dataclass(frozen=True)
class Integer:
    """A whole number from `low` to `high`, both included. With `log`, it is searched by factors."""

    __module__ = "fastevo"

    low: int
    high: int
    log: bool = False


@dataclass(frozen=True)
class Categorical:
    """One of `choices`, which may be any objects and have no order."""

    __module__ = "fastevo"

    choices: Sequence[Any]


type Variable = Real | Integer | Categorical
_KINDS = {"real": Real, "integer": Integer, "categorical": Categorical}


def _checked(name: Any, variable: Any) -> Variable:
    try:
        if not isinstance(name, str):
            raise ValueError("its name must be a string")
        if isinstance(variable, Categorical):
            return _checked_categorical(variable.choices)
        if isinstance(variable, Real | Integer):
            return _checked_range(variable)
        raise ValueError(f"it must be a fastevo.Real, Integer or Categorical, not {variable!r}")
    except ValueError as error:
        raise ValueError(f"variable {name!r} is badly declared: {error}") from None


def _checked_categorical(choices: Any) -> Categorical:
    if isinstance(choices, str | bytes | Set) or not isinstance(choices, Collection) or not len(choices):
        raise ValueError(f"choices must be a list of one or more values, not {choices!r}")
    choices = tuple(choices.tolist() if isinstance(choices, np.ndarray) and choices.ndim == 1 else choices)
    seen = set()
    for choice in choices:
        key = (type(choice), choice) if isinstance(choice, str | numbers.Number) else id(choice)
        if key in seen:
            raise ValueError(f"it has the choice {choice!r} twice")
        seen.add(key)
    return Categorical(choices)


def _checked_range(variable: Real | Integer) -> Real | Integer:
    low, high, log = astuple(variable)
    largest = _LARGEST_INTEGER if isinstance(variable, Integer) else _LARGEST_REAL
    if not all(isinstance(limit, numbers.Real) and abs(float(limit)) <= largest for limit in (low, high)):
        raise ValueError(f"low and high must be finite numbers, within ±{largest:.0e}, not {low!r} and {high!r}")
    if low > high:
        raise ValueError(f"low, {low}, is above high, {high}")
    if not isinstance(log, bool | np.bool_):
        raise ValueError(f"log must be True or False, not {log!r}")
    if log and low <= 0:
        raise ValueError(f"log=True needs a positive low, not {low}")
    if isinstance(variable, Real):
        return Real(float(low), float(high), bool(log))
    if low % 1 or high % 1:
        raise ValueError(f"low and high must be whole numbers, not {low} and {high}")
    return Integer(int(low), int(high), bool(log))


def _limits(variable: Variable) -> tuple[float, float]:
    """Of its entry in a vector."""
    if isinstance(variable, Categorical):
        return 0, len(variable.choices) - 1
    if not variable.log:
        return variable.low, variable.high
    reach = 0.5 if isinstance(variable, Integer) and variable.low < variable.high else 0  # whole outermost cells
    return math.log(variable.low - reach), math.log(variable.high + reach)


def _decode(variable: Variable, entry: float) -> Any:
    if isinstance(variable, Categorical):
        return variable.choices[round(entry)]
    value = math.exp(entry) if variable.log else entry
    if isinstance(variable, Integer):
        value = round(value)
    elif variable.log:
        value = float(f"{value:.{_LOG_DIGITS}g}")
    return min(max(value, variable.low), variable.high)


def _encode(variable: Variable, value: Any) -> float:
    """NaN for a value that the variable cannot take."""
    if isinstance(variable, Categorical):
        return _index(variable.choices, value)
    if not (isinstance(value, numbers.Real) and variable.low <= float(value) <= variable.high):
        return math.nan
    if isinstance(variable, Integer) and value % 1:
        return math.nan
    return math.log(value) if variable.log else float(value)


def _is_equal(choice: Any, value: Any) -> bool:
    if isinstance(choice, np.ndarray) or isinstance(value, np.ndarray):
        return np.array_equal(choice, value)
    return bool(choice == value)


def _index(choices: Sequence[Any], value: Any) -> float:
    """The closest match, so that True is not taken for 1. A table may turn a choice into text, and None into NaN."""
    if isinstance(value, np.generic):
        value = value.item()
    for matches in (
        lambda choice: choice is value,
        lambda choice: type(choice) is type(value) and _is_equal(choice, value),
        lambda choice: _is_equal(choice, value),
        lambda choice: str(choice) == str(value),
        lambda choice: choice is None and (str(value) in ("nan", "")),
    ):
        for index, choice in enumerate(choices):
            if matches(choice):
                return index
    return math.nan


def _label(choice: Any) -> str:
    """A name that is the same in every process."""
    if isinstance(choice, list | tuple):
        return str([_label(item) for item in choice])
    if isinstance(choice, str | numbers.Number | None):
        return str(choice)
    return getattr(choice, "__qualname__", type(choice).__qualname__)


class Variables:
    """The dict that a user gives as `bounds`, checked."""

    def __init__(self, declared: Mapping[str, Any]) -> None:
        if not declared:
            raise ValueError("bounds must declare at least one variable")
        self.declared = {name: _checked(name, variable) for name, variable in declared.items()}
        kinds = self.declared.values()
        self.bounds = np.array([_limits(variable) for variable in kinds], float)
        self.choice_counts = np.array([len(each.choices) if isinstance(each, Categorical) else 0 for each in kinds])
        self.is_log_integer = np.array([isinstance(each, Integer) and each.log for each in kinds])
        self.is_discrete = np.array([not isinstance(each, Real) for each in kinds])
        self.integrality = self.is_discrete & ~self.is_log_integer

    def decode(self, point: np.ndarray) -> dict[str, Any]:
        pairs = zip(self.declared.items(), point.tolist(), strict=True)
        return {name: _decode(variable, entry) for (name, variable), entry in pairs}

    def encode(self, values: Any, what: str) -> np.ndarray:
        """The vector for a dict with every variable, or an error about `what`."""
        self._check_names(values, what)
        if missing := [name for name in self.declared if name not in values]:
            raise ValueError(f"{what} lacks the variable {missing[0]!r}")
        point = np.array([_encode(variable, values[name]) for name, variable in self.declared.items()], float)
        for (name, variable), entry in zip(self.declared.items(), point, strict=True):
            if math.isnan(entry):
                raise ValueError(f"in {what}, variable {name!r} is {values[name]!r}, which is outside {variable}")
        return point

    def _check_names(self, values: Any, what: str) -> None:
        if not isinstance(values, Mapping):
            raise ValueError(f"with declared variables, {what} must be a dict by their names, not {values!r}")
        if unknown := [name for name in values if name not in self.declared]:
            raise ValueError(f"{what} has the variable {unknown[0]!r}, which bounds does not declare")

    def canonical(self, points: np.ndarray) -> np.ndarray:
        """For each point, the one vector that its values encode to."""
        return self.from_columns(self.to_columns(points))

    def to_columns(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """An array of values for each variable. A category's holds objects."""
        types = {Real: float, Integer: int, Categorical: object}
        return {
            name: np.fromiter((_decode(variable, entry) for entry in column), types[type(variable)], len(column))
            for (name, variable), column in zip(self.declared.items(), points.T.tolist(), strict=True)
        }

    def from_columns(self, columns: Mapping[str, Any]) -> np.ndarray:
        """The inverse of `to_columns`, with NaN for a value that its variable cannot take."""
        entries = [[_encode(variable, value) for value in columns[name]] for name, variable in self.declared.items()]
        return np.array(entries, float).T.copy()

    def start(self, x0: Any) -> np.ndarray:
        """The vector for `x0`. A variable that it leaves out starts at the middle of its range."""
        x0 = {} if x0 is None else x0
        self._check_names(x0, "x0")
        middle = self.bounds.mean(axis=1)
        return np.where([name in x0 for name in self.declared], self.encode(self.decode(middle) | {**x0}, "x0"), middle)

    def stds(self, sigma0: Any, default: float) -> np.ndarray:
        """Standard deviations, from a share of each range: one for all variables, or a dict of them."""
        if not isinstance(sigma0, Mapping):
            sigma0 = dict.fromkeys(self.declared, default if sigma0 is None else sigma0)
        self._check_names(sigma0, "sigma0")
        for name, share in sigma0.items():
            if not (isinstance(share, numbers.Real) and 0 < float(share) < math.inf):
                raise ValueError(f"sigma0 of variable {name!r} must be a positive share of its range, not {share!r}")
        shares = np.array([sigma0.get(name, default) for name in self.declared])
        return np.where(self.choice_counts, default, shares) * (np.ptp(self.bounds, axis=1) + self.integrality)

    def name_result(self, result: dict[str, Any]) -> None:
        """Turn the vectors of a result into dicts."""
        result["x"] = self.decode(result["x"])
        result["mean"] = self.decode(result["mean"])

    def description(self) -> list[Any]:
        """Plain values that tell these variables from others."""
        return [
            [name, kind, [*map(_label, fields[0])] if kind == "categorical" else fields]
            for name, kind, fields in self.state()
        ]

    def state(self) -> list[Any]:
        """Plain values, but for the user's choices."""
        kinds = {kind: name for name, kind in _KINDS.items()}
        return [
            [name, kinds[type(each)], [each.choices] if isinstance(each, Categorical) else [*astuple(each)]]
            for name, each in self.declared.items()
        ]

    @classmethod
    def from_state(cls, state: list[Any]) -> Self:
        return cls({name: _KINDS[kind](*fields) for name, kind, fields in state})
