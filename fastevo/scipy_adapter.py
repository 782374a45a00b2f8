"""`minimize` as a method of `scipy.optimize.minimize`."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import Bounds, OptimizeResult, OptimizeWarning

from fastevo.es.optimize import minimize
from fastevo.es.problem.reading import read_bounds

_OPTIONS = inspect.signature(minimize).parameters.keys()
_RENAMED = {"maxfev": "max_evals", "maxfun": "max_evals", "seed": "rng", "f_target": "target"}
_TOLERANCES = {"maxiter": "maxiter", "xatol": "tolx", "xtol": "tolx", "fatol": "tolfun", "ftol": "tolfun"}
_STOPPED_BY_CALLBACK = 99  # SciPy's status


def scipy_method(
    fun: Callable[..., Any],
    x0: np.ndarray,
    *,
    bounds: Any = None,
    callback: Callable[..., Any] | None = None,
    tol: float | None = None,
    disp: bool = False,
    **options: Any,
) -> OptimizeResult:
    """CMA-ES for `scipy.optimize.minimize(..., method=scipy_method)`. Derivatives are ignored.

    Parameters
    ----------
    fun, x0, bounds, callback
        As SciPy documents them, and so are `args` and `constraints`. `x0` is moved within the bounds.
    tol : float, optional
        The default of both `xatol` and `fatol`.
    disp : bool
        Print why the search ended.
    **options
        SciPy's `maxiter` (generations a run), `maxfev`, `xatol` (of the standard deviations), `fatol` (of the
        recent values) and `seed`, and any keyword of `fastevo.minimize`. It restarts only if given `restarts`.

    Returns
    -------
    scipy.optimize.OptimizeResult
        As from `fastevo.minimize`.

    Examples
    --------
    >>> from scipy.optimize import minimize, rosen
    >>> minimize(rosen, [0, 0], method=scipy_method, options={"rng": 0}).x.round(6).tolist()
    [1.0, 1.0]
    """
    if bounds is not None:
        bounds = Bounds(*read_bounds(bounds))
        x0 = np.clip(x0, bounds.lb, bounds.ub) if bounds.lb.size in (1, np.size(x0)) else x0
    result = minimize(fun, x0, bounds=bounds, callback=callback and _adapt(callback), **_translate(options, tol))
    if "callback" in result.stop:
        result.update(success=False, status=_STOPPED_BY_CALLBACK)
    if disp:
        print(f"{result.message} The value is {result.fun:.10g} after {result.nfev} evaluations.")
    return result


def _translate(options: dict[str, Any], tol: float | None) -> dict[str, Any]:
    """The keywords of `minimize`."""
    given = {
        name: value for name, value in options.items() if value is not None and name not in ("jac", "hess", "hessp")
    }
    tolerances = {} if tol is None else {"tolx": tol, "tolfun": tol}
    tolerances |= {ours: given.pop(name) for name, ours in _TOLERANCES.items() if name in given}
    tolerances |= given.pop("tolerances", {})
    keywords = {_RENAMED.get(name, name): value for name, value in given.items()}
    if unknown := sorted(keywords.keys() - _OPTIONS):
        # SciPy's own methods warn too, and it asks custom ones to tolerate arguments that it adds later.
        warnings.warn(f"Unknown solver options: {', '.join(unknown)}", OptimizeWarning, stacklevel=4)
    return {"restarts": 0, "tolerances": tolerances} | {name: keywords[name] for name in keywords.keys() & _OPTIONS}


def _adapt(callback: Callable[..., Any]) -> Callable[[OptimizeResult], Any]:
    """A callback in any of SciPy's three forms, which it tells apart by their parameters."""
    try:
        parameters = dict(inspect.signature(callback).parameters)
    except ValueError:  # a built-in, such as `print` or `deque.append`
        parameters = {}
    required = [p for p in parameters.values() if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD]

    def call(result: OptimizeResult) -> bool:
        if parameters.keys() == {"intermediate_result"}:
            callback(intermediate_result=result)
        elif len(required) == 2:
            return bool(callback(result.x.copy(), result))  # trust-constr's form, the only one whose answer counts
        else:
            callback(result.x)
        return False

    return call
