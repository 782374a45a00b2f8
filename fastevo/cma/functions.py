"""pycma's `fmin2` and `fmin`."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from fastevo.cma.options import as_list, number, whole
from fastevo.cma.strategy import CMAEvolutionStrategy
from fastevo.es.core.restarts import Restarts
from fastevo.es.running.objective import Objective

_FINAL = {"ftarget", "maxfevals", "timeout", "callback"}  # reasons to stop that no restart follows


def fmin2(
    objective_function: Callable[..., Any] | None,
    x0: Any,
    sigma0: float,
    options: Mapping[str, Any] | None = None,
    args: Iterable[Any] = (),
    gradf: None = None,
    restarts: int = 0,
    restart_from_best: bool = False,
    incpopsize: float = 2,
    eval_initial_x: bool = False,
    parallel_objective: Callable[..., Any] | None = None,
    noise_handler: None = None,
    *,
    bipop: bool = False,
    callback: Any = None,
    init_callback: Any = None,
    constraints: None = None,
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
    restarts : int
        How many times to restart with a population `incpopsize` times larger.
    restart_from_best : bool
        Restart at the best point, not at `x0`.
    eval_initial_x : bool
        Evaluate each run's start.
    parallel_objective : callable, optional
        `parallel_objective(X, *args)` returns the values of a list of points.
    bipop : bool
        Put runs with small populations between the large ones. `restarts` does not count them.
    callback, init_callback : callable or list of callables, optional
        Called with the strategy after each generation, and before each run.
    gradf, noise_handler, constraints
        Not supported.

    Returns
    -------
    xbest : array of shape (n,)
        The best point of all runs, or None if no value was finite.
    es : CMAEvolutionStrategy

    Examples
    --------
    >>> x, es = fmin2(lambda x: (x[0] - 1) ** 2 + x[1] ** 2, [3, 3], 1, {"seed": 1, "verbose": -9})
    >>> abs(x).round(4).tolist()
    [1.0, 0.0]
    """
    for name, given in ("gradf", gradf), ("noise_handler", noise_handler), ("constraints", constraints):
        if given:
            raise ValueError(f"{name} is not supported by fastevo.cma; fastevo.minimize takes constraints and noise")
    single, population = _objectives(objective_function, parallel_objective, tuple(args))
    restarts, growth = whole(restarts, "restarts", 0), number(incpopsize, "incpopsize")
    if growth <= 0:
        raise ValueError(f"incpopsize must be positive, not {incpopsize!r}")
    callbacks, preparations = as_list(callback, "callback"), as_list(init_callback, "init_callback")
    es = CMAEvolutionStrategy(x0, sigma0, options)
    es.search.restarts = Restarts(0, bool(bipop), growth)
    while True:
        if eval_initial_x:
            _evaluate_mean(es, single)
        for prepare in preparations:
            prepare(es)
        es.run(population, callbacks)
        if es.opts["eval_final_mean"]:
            _evaluate_mean(es, single)
        if es.opts["verb_disp"]:
            es.result_pretty()
        if es.search.restarts.large_runs >= restarts or _FINAL & es.stop().keys():
            return es.best.x, es
        es.restart(es.best.x if restart_from_best and es.best.evals else x0)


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


def _objectives(serial: Any, parallel: Any, args: tuple[Any, ...]) -> tuple[Objective, Objective]:
    """How to evaluate one point, and how a population."""
    if not callable(parallel or serial):
        raise ValueError(f"objective_function or parallel_objective must be callable, not {parallel or serial!r}")
    population = Objective(partial(_on_list, parallel), args, batched=True) if parallel else Objective(serial, args)
    return Objective(serial, args) if callable(serial) else population, population


def _on_list(parallel: Callable[..., Any], points: np.ndarray, *args: Any) -> list[Any]:
    return list(parallel(list(points), *args))


def _evaluate_mean(es: CMAEvolutionStrategy, objective: Objective) -> None:
    if es.countevals + 1 <= es.opts["maxfevals"]:
        points = es.search.mean()[None]
        with ExitStack() as resources:
            values = objective.vectorised(resources)(points)
        es.optimiser.tell(es.optimiser.admit(points, learn=False).tickets, values)
