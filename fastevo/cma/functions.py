"""pycma's `fmin` functions."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from fastevo.cma.options import as_list, number
from fastevo.cma.runner import Runner
from fastevo.cma.settings import read_restarts
from fastevo.cma.strategy import CMAEvolutionStrategy
from fastevo.cma.tools.constraints import ConstrainedFitnessAL, evaluate_constraints
from fastevo.cma.tools.noise import NoiseHandler
from fastevo.es.core.restarts import Restarts

_FINAL = {"ftarget", "maxfevals", "timeout", "callback"}  # reasons to stop that no restart follows


def fmin2(
    objective_function: Callable[..., Any] | None,
    x0: Any,
    sigma0: float,
    options: Mapping[str, Any] | None = None,
    args: Iterable[Any] = (),
    gradf: None = None,
    restarts: Any = 0,
    restart_from_best: bool = False,
    incpopsize: float = 2,
    eval_initial_x: bool = False,
    parallel_objective: Callable[..., Any] | None = None,
    noise_handler: Any = None,
    noise_change_sigma_exponent: float = 1,
    noise_kappa_exponent: float = 0,
    bipop: bool = False,
    callback: Any = None,
    init_callback: Any = None,
    constraints: Callable[[np.ndarray], Any] | None = None,
) -> tuple[np.ndarray | None, CMAEvolutionStrategy]:
    """Minimise a function, with pycma's arguments.

    Parameters
    ----------
    objective_function : callable or None
        `objective_function(x, *args)` returns a number. If it is jitted, the run stays in compiled code.
    x0 : array of shape (n,), or a function that returns one for each run
    sigma0 : float
        The initial step size.
    options : dict or CMAOptions, optional
    args : tuple
        Further arguments of the objective.
    restarts : int, True or dict
        How many times to restart with a population `incpopsize` times larger. True is 9. A dict has `maxrestarts`
        and `maxfevals`, after which no restart begins.
    restart_from_best : bool
        Restart at the best point, not at `x0`.
    eval_initial_x : bool
        Evaluate each run's start.
    parallel_objective : callable, optional
        `parallel_objective(X, *args)` returns the values of a list of points.
    noise_handler : True, NoiseHandler or an instance of it, optional
        Handle noise, and answer with the mean. A handler with settings of its own steers the search as it does in
        pycma, with the power `noise_change_sigma_exponent` of its factor on sigma.
    bipop : bool
        Put runs with small populations between the large ones. `restarts` does not count them.
    callback, init_callback : callable or list of callables, optional
        Called with the strategy after each generation, and before each run.
    constraints : callable, optional
        `constraints(x)` returns a list of values, which should all be at most zero.
    gradf, noise_kappa_exponent
        Not supported.

    Returns
    -------
    xbest : array of shape (n,)
        The best point of all runs, or None if no value was finite. With constraints it is the best feasible point
        or, if there was none, the mean.
    es : CMAEvolutionStrategy

    Examples
    --------
    >>> x, es = fmin2(lambda x: (x[0] - 1) ** 2 + x[1] ** 2, [3, 3], 1, {"seed": 1, "verbose": -9})
    >>> abs(x).round(4).tolist()
    [1.0, 0.0]
    """
    for name, given in ("gradf", gradf), ("noise_kappa_exponent", noise_kappa_exponent):
        if given:
            raise ValueError(f"{name} is not supported by fastevo")
    es = CMAEvolutionStrategy(x0, sigma0, options)
    if constraints is not None and objective_function is not None:
        objective_function = ConstrainedFitnessAL(objective_function, constraints)
    elif constraints is not None:
        es.constrain(partial(evaluate_constraints, constraints))
    es.objective_function = objective_function
    runner = Runner(es, objective_function, args, callback, parallel_objective)
    if noise_handler:
        exponent = number(noise_change_sigma_exponent, "noise_change_sigma_exponent")
        _handle_noise(runner, noise_handler, exponent, restarts)
    es.search.restarts = Restarts(0, bool(bipop), _read_growth(incpopsize))
    _run_with_restarts(runner, x0, restarts, restart_from_best, eval_initial_x, init_callback)
    return _answer(es), es


def _read_growth(incpopsize: Any) -> float:
    growth = number(incpopsize, "incpopsize")
    if growth <= 0:
        raise ValueError(f"incpopsize must be positive, not {incpopsize!r}")
    return growth


def _handle_noise(runner: Runner, handler: Any, exponent: float, restarts: Any) -> None:
    """The engine adapts its learning rates to noise, in one run. That replaces a handler which has no settings."""
    es = runner.es
    if handler is True or isinstance(handler, type):
        handler = (NoiseHandler if handler is True else handler)(es.N)
    if not isinstance(handler, NoiseHandler):
        raise ValueError(f"noise_handler must be True, NoiseHandler or an instance of it, not {handler!r}")
    es.refuse_elitism("noise_handler")
    es.opts["tolfacupx"] = math.inf  # noise handling widens the steps
    if handler.is_default() and exponent == 1 and not restarts and es.constraints is None:
        from fastevo.es.parts.estimated_mean import EstimatedMean

        es.apply_options()
        es.optimiser.replace_parts([*es.optimiser.parts, EstimatedMean()])
    else:
        runner.noise_handler = handler
        runner.noise_exponent = exponent


def _run_with_restarts(
    runner: Runner, x0: Any, restarts: Any, from_best: Any = False, eval_initial_x: bool = False, preparations: Any = ()
) -> None:
    es = runner.es
    most_restarts, most_evaluations = read_restarts(restarts)
    from_best, preparations = number(from_best or 0, "restart_from_best"), as_list(preparations, "init_callback")
    while True:
        if eval_initial_x:
            runner.evaluate_mean()
        for prepare in preparations:
            prepare(es)
        runner.run()
        if es.opts["eval_final_mean"]:
            runner.evaluate_mean()
        if es.opts["verb_disp"]:
            es.result_pretty()
        if es.search.restarts.large_runs >= most_restarts or es.countevals >= most_evaluations:
            return
        if _FINAL & es.stop().keys():
            return
        es.restart(es.best.x if from_best and es.best.evals else x0)


def _answer(es: CMAEvolutionStrategy) -> np.ndarray | None:
    if isinstance(es.objective_function, ConstrainedFitnessAL):
        es.objective_function.update(es)
    best = es.best_feasible.x
    return es.search.mean() if best is None and es.constraints is not None else best


def fmin(objective_function: Callable[..., Any] | None, x0: Any, sigma0: float, *args: Any, **kwargs: Any) -> Any:
    """`fmin2`, but it returns the fields of `es.result` followed by `es.stop()`, `es` and `es.logger`.

    Examples
    --------
    >>> result = fmin(lambda x: x @ x, [3, 3], 1, {"maxiter": 5, "verbose": -9})
    >>> result[4], result[-3]
    (5, {'maxiter': 5})
    """
    _, es = fmin2(objective_function, x0, sigma0, *args, **kwargs)
    return (*es.result, es.stop(), es, es.logger)


def fmin_con2(
    objective_function: Callable[..., Any],
    x0: Any,
    sigma0: float,
    constraints: Callable[[np.ndarray], Any] | None = None,
    find_feasible_first: bool = False,
    find_feasible_final: bool = False,
    kwargs_confit: Mapping[str, Any] | None = None,
    **kwargs_fmin: Any,
) -> tuple[np.ndarray | None, CMAEvolutionStrategy]:
    """`fmin2` on a `ConstrainedFitnessAL`, which gets `find_feasible_first` and `kwargs_confit`.

    It returns the best feasible point and the strategy. If no point was feasible, it returns the mean or, with
    `find_feasible_final`, what `ConstrainedFitnessAL.find_feasible` does.

    Examples
    --------
    >>> x, es = fmin_con2(lambda x: x @ x, [3, 3], 1, lambda x: [1 - x[0]], options={"seed": 1, "verbose": -9})
    >>> abs(x).round(3).tolist()
    [1.0, 0.0]
    """
    if isinstance(find_feasible_first, Mapping) or isinstance(find_feasible_final, Mapping):
        raise ValueError("fmin_con2 takes its options by keyword, as options={...}")
    if constraints is None:
        return fmin2(objective_function, x0, sigma0, **kwargs_fmin)
    fun = ConstrainedFitnessAL(
        objective_function, constraints, find_feasible_first=find_feasible_first, **(kwargs_confit or {})
    )
    x, es = fmin2(fun, x0, sigma0, **kwargs_fmin)
    return fun.find_feasible(es) if find_feasible_final else x, es


def fmin_lq_surr2(
    objective_function: Callable[..., Any],
    x0: Any,
    sigma0: float,
    options: Mapping[str, Any] | None = None,
    inject: bool = True,
    restarts: Any = 0,
    incpopsize: float = 2,
    keep_model: bool = False,
    *,
    callback: Any = None,
) -> tuple[np.ndarray | None, CMAEvolutionStrategy]:
    """`fmin2` with a quadratic surrogate, which ranks the candidates and leaves most of them unevaluated.

    `inject=False` and `keep_model=True` are not supported.

    Examples
    --------
    >>> x, es = fmin_lq_surr2(lambda x: x @ x, [3, 3], 1, {"ftarget": 1e-9, "seed": 1, "verbose": -9})
    >>> es.countevals < 30
    True
    """
    from fastevo.es.parts.surrogate_screen import SurrogateScreen

    if keep_model or not inject:
        raise ValueError(f"{'keep_model=True' if keep_model else 'inject=False'} is not supported by fastevo")
    es = CMAEvolutionStrategy(x0, sigma0, options)
    if es.search.run.name != "full":
        raise ValueError("fmin_lq_surr2 cannot be combined with CMA_diagonal, or with over 1,000 variables")
    es.objective_function = objective_function
    es.optimiser.replace_parts([*es.optimiser.parts, SurrogateScreen()])
    es.search.restarts = Restarts(0, False, _read_growth(incpopsize))
    _run_with_restarts(Runner(es, objective_function, (), callback), x0, restarts)
    return _answer(es), es
