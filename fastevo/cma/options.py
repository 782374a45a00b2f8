"""pycma's options: their names, their defaults, and which of them are refused."""

import difflib
import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np


class _Choice:
    """Stands for one of pycma's classes as the value of an option. The work is the engine's."""

    def __init_subclass__(cls) -> None:
        cls.__module__ = "fastevo.cma"


class BoundTransform(_Choice):
    """For `BoundaryHandler`: fold the search into the bounds. It is the default, and the only choice."""


class CMAAdaptSigmaCSA(_Choice):
    """For `AdaptSigma`: cumulative step-size adaptation."""


class CMAAdaptSigmaTPA(_Choice):
    """For `AdaptSigma`: two-point step-size adaptation."""


class CMAAdaptSigmaNone(_Choice):
    """For `AdaptSigma`: the same as False."""


def _is_feasible(x: Any, value: Any) -> bool:
    return value is not None and not math.isnan(value)


# None stands for a default that depends on the dimension, or for nothing.
_INITIAL: dict[str, Any] = {
    "AdaptSigma": True,
    "bounds": None,
    "CMA_active": True,
    "CMA_diagonal": 0,
    "CMA_elitist": False,
    "CMA_mirrors": None,
    "CMA_mu": None,
    "CMA_stds": None,
    "fixed_variables": None,
    "integer_variables": (),
    "popsize": None,
    "popsize_factor": 1,
    "randn": None,
    "seed": None,
    "verb_append": 0,
}
THRESHOLDS: dict[str, Any] = {
    "ftarget": -math.inf,
    "maxfevals": math.inf,
    "maxiter": None,
    "timeout": math.inf,
    "tolconditioncov": 1e14,
    "tolfacupx": 1e3,
    "tolflatfitness": 1,
    "tolfun": 1e-11,
    "tolfunhist": 1e-12,
    "tolfunrel": 0,
    "tolstagnation": None,
    "tolupsigma": 1e20,
    "tolx": 1e-11,
}
_NUMBERS = THRESHOLDS | {"eval_final_mean": True, "verbose": 3, "verb_disp": 100, "verb_log": 1}
_DEFAULTS = _INITIAL | _NUMBERS | {"maxstd": None, "minstd": 0, "termination_callback": (), "tolxstagnation": False}
# These concern only pycma's files, its display or its linear algebra.
_WITHOUT_EFFECT = (
    *("verb_disp_overwrite", "verb_filenameprefix", "verb_log_expensive", "verb_plot", "verb_time"),
    *("CMA_eigenmethod", "conditioncov_alleviate", "signals_filename", "vv"),
)
# Each is accepted at the value that asks for nothing.
_UNSUPPORTED: dict[str, Any] = {
    **dict.fromkeys(("CMA_cmean", "CMA_diagonal_decoding", "CMA_on", "CMA_rankmu", "CMA_rankone"), 1),
    **dict.fromkeys(("CSA_dampfac", "TPA_dampfac", "CMA_injections_threshold_keep_len"), 1),
    **dict.fromkeys(("CMA_active_injected", "CMA_const_trace", "mindx"), 0),
    **dict.fromkeys(("CSA_disregard_length", "CSA_invariant_path", "CSA_squared", "mean_shift_line_samples"), 0),
    **dict.fromkeys(("pc_line_samples", "stall_sigma_change_on_divergence_iterations"), 0),
    **dict.fromkeys(("CMA_dampsvec_fac", "CMA_dampsvec_fade", "CMA_sampler", "CMA_sampler_options")),
    **dict.fromkeys(("CMA_recombination_weights", "CMA_teststds", "CSA_clip_length_value", "CSA_damp_mueff_exponent")),
    **dict.fromkeys(("scaling_of_variables", "transformation", "typical_x", "updatecovwait")),
    "BoundaryHandler": BoundTransform,
    "CMA_mirrormethod": 2,
    "is_feasible": _is_feasible,
    "maxstd_boundrange": 1 / 3,
}
_NAMES = {name.lower(): name for name in (*_DEFAULTS, *_WITHOUT_EFFECT, *_UNSUPPORTED)}


def number(value: Any, name: str) -> Any:
    """An int or a float from a number of any type, or from a string that spells one."""
    if type(value) in (int, bool):
        return value
    try:
        result = float({"True": 1, "False": 0}.get(value, value) if isinstance(value, str) else value)
    except TypeError, ValueError:
        result = math.nan
    if math.isnan(result):
        raise ValueError(f"{name} must be a number, not {value!r} (expressions are not evaluated)")
    return result


def whole(value: Any, name: str, least: int) -> int:
    """A number rounded down, as pycma does with counts."""
    if not least <= (result := number(value, name)) < math.inf:
        raise ValueError(f"{name} must be finite and at least {least}, not {value!r}")
    return int(result)


def _full_name(key: Any) -> str:
    """The option that `key` names, in any case and cut short as far as it stays unambiguous."""
    start = str(key).lower()
    if start in _NAMES:
        return _NAMES[start]
    matches = [name for lower, name in _NAMES.items() if lower.startswith(start)]
    if len(matches) == 1:
        return matches[0]
    guesses = matches or difflib.get_close_matches(str(key), _DEFAULTS)
    raise ValueError(f"unknown option {key!r}" + f": did you mean {' or '.join(guesses)}?" * bool(guesses))


def _asks_for_nothing(name: str, value: Any) -> bool:
    neutral = _UNSUPPORTED[name]
    if value is None or value is neutral:
        return True
    return np.isscalar(value) and value == getattr(neutral, "__name__", neutral)


class CMAOptions(dict[str, Any]):
    """The options, at their defaults unless given. A string lists those whose names contain it.

    Examples
    --------
    >>> options = CMAOptions()
    >>> options.set("tolfun", "1e-6")["tolfun"]
    1e-06
    >>> CMAOptions("tolfunh")
    {'tolfunhist': 1e-12}
    """

    __module__ = "fastevo.cma"

    in_use = False  # by a strategy, so the initial options cannot change
    has_stopped = False  # that strategy: they now can, to be passed to the next one
    outdated: str | None = None  # the initial option that has, after which that strategy cannot go on
    changed = False  # since that strategy last read them

    def __init__(self, s: Mapping[str, Any] | str | None = None, **options: Any) -> None:
        if s == "unchecked":  # pycma's way to hold any other keywords
            super().__init__(options)
        elif isinstance(s, str):
            super().__init__({name: value for name, value in _DEFAULTS.items() if s.lower() in name.lower()})
        else:
            super().__init__(_DEFAULTS)
            self.update(s or {}, **options)

    def __missing__(self, key: str) -> Any:
        """Libraries read options that fastevo does not list."""
        return None if key in _WITHOUT_EFFECT else _UNSUPPORTED[key]

    def __setitem__(self, key: str, value: Any) -> None:
        name = _full_name(key)
        if name in _UNSUPPORTED and not _asks_for_nothing(name, value):
            raise ValueError(f"the option {name}={value!r} is not supported by fastevo")
        if self.in_use and name in _INITIAL:
            if not self.has_stopped:
                raise ValueError(f"the option {name} cannot change once the strategy exists")
            self.outdated = name
        if name in _NUMBERS:
            value = _NUMBERS[name] if value is None else number(value, name)
        super().__setitem__(name, value)
        self.changed = True

    def __reduce__(self) -> tuple[Any, ...]:
        return CMAOptions, (dict(self),)

    def update(self, *args: Any, **options: Any) -> None:
        for key, value in dict(*args, **options).items():
            self[key] = value

    def set(self, dic: Mapping[str, Any] | str, val: Any = None) -> Self:
        """Set one option by name, or several from a dictionary."""
        self.update({dic: val} if isinstance(dic, str) else dic)
        return self

    def check_attributes(self, opts: Mapping[str, Any] | None = None) -> None:
        """Raise for an option in `opts` that is unknown or not supported."""
        CMAOptions(opts)

    def complement(self) -> Self:
        """Add the missing options, at their defaults."""
        for name, value in _DEFAULTS.items():
            self.setdefault(name, value)
        return self

    def eval(self, key: str, default: Any = None, loc: Any = None, correct_key: bool = True) -> Any:
        """An option's value. No string is evaluated."""
        return self[_full_name(key) if correct_key else key]

    @staticmethod
    def defaults() -> dict[str, Any]:
        """Every supported option, with its default."""
        return dict(_DEFAULTS)

    def pprint(self) -> None:
        """Print the options, one a line."""
        for name, value in self.items():
            print(f"{name}={value!r}")


def as_list(callbacks: Any, name: str) -> list[Any]:
    """None, one function or several, as a list."""
    listed = [each for each in (callbacks if np.iterable(callbacks) else [callbacks]) if each is not None]
    if not all(map(callable, listed)):
        raise ValueError(f"{name} must be a function or a list of functions, not {callbacks!r}")
    return listed
