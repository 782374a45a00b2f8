"""`minimize`: the whole optimiser in one call."""

import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from numbers import Real
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import OptimizeResult

from fastevo._validation import whole_number
from fastevo.es.assembly import assemble, new_search
from fastevo.es.core.result import LEAST_SOUND_POPSIZE, summary
from fastevo.es.core.search import RunSettings, Search
from fastevo.es.engine.covariance import model_depends_on_budget, model_for_budget
from fastevo.es.engine.random import seed_from
from fastevo.es.problem.reading import read_constraints, read_variables
from fastevo.es.running.log import EvaluationLog
from fastevo.es.running.loop import Controls, drive
from fastevo.es.running.objective import Objective
from fastevo.es.running.record import Record
from fastevo.es.running.warm_start import WarmStart
from fastevo.es.stopping import read_tolerances


def minimize(
    fun: Callable[..., Any],
    x0: ArrayLike | Mapping[str, Any] | None = None,
    sigma0: ArrayLike | Mapping[str, float] | None = None,
    *,
    args: Any = (),
    bounds: Any = None,
    integrality: ArrayLike | None = None,
    constraints: Any = (),
    max_evals: float | None = None,
    target: float | None = None,
    timeout: float | None = None,
    popsize: int | None = None,
    restarts: int | None = None,
    rng: Any = None,
    batched: bool = False,
    workers: Any = 1,
    asynchronous: bool | int = False,
    errors: str = "raise",
    eval_timeout: float | None = None,
    callback: Callable[[OptimizeResult], Any] | None = None,
    progress: bool = False,
    model: str = "auto",
    tolerances: Mapping[str, float] | None = None,
    expensive: bool = False,
    noisy: bool = False,
    checkpoint: str | PathLike[str] | None = None,
    record: bool = False,
    evaluations: Any = None,
) -> OptimizeResult:
    """Minimise a function with CMA-ES.

    With no budget it makes one run, to convergence. Within `max_evals` or `timeout` it restarts (BIPOP)
    until `target` is met or five runs in a row end at the same best value.

    Parameters
    ----------
    fun : callable
        `fun(x, *args)` returns a number for a vector `x`. NaN and infinities rank last. With a
        `numba.njit` function the whole run stays in compiled code.
    x0 : array of shape (n,), optional
        The start. Needed unless all bounds are finite, whose centre is then the default. If given, it is
        evaluated first, so the result is no worse than a feasible one (except with `noisy`).
    sigma0 : float or array of shape (n,), optional
        Initial standard deviations: about a quarter of the distance within which the optimum should lie.
        By default 15% of a variable's range or, if that range is infinite or far wider than `x0` is large,
        `0.3 * max(abs(x0), 1)`.
    args : tuple
        Further arguments of `fun`.
    bounds : sequence of (lower, upper), scipy.optimize.Bounds or dict, optional
        `fun` never sees a point outside. None is no bound, and equal bounds fix a variable. A dict declares
        each variable by name, as a `Real`, an `Integer` or a `Categorical`. Points, `x0` and `result.x` are
        then dicts, and `sigma0` is a share of each range: one number, or a dict.
    integrality : array of bool of shape (n,), optional
        Which variables are integers.
    constraints : LinearConstraint, NonlinearConstraint or dict, or a list of them
        As in SciPy. `fun` sees only points that meet the linear ones, and those with `keep_feasible`.
        Inequalities hold exactly at the answer, and equalities to 1e-8.
    max_evals : int, optional
        A hard cap on evaluations.
    target : float, optional
        Stop after the generation that finds a feasible value of at most this.
    timeout : float, optional
        A cap in seconds. Evaluations under way are finished.
    popsize : int, optional
        Candidates a generation in the first run, at least 4. By default `4 + 3 ln(n)`, or more for
        dozens of integers beside continuous variables.
    restarts : int, optional
        Restart this many times, unless the target or a cap comes first.
    rng : int or numpy.random.Generator, optional
        The seed. NumPy's global generator is never used.
    batched : bool
        Call `fun` with a matrix, a row for each candidate, for a vector of values.
    workers : int, map-like callable or concurrent.futures.Executor
        A count of processes (of threads, for a jitted `fun`; -1 for every core), or the means to
        evaluate a population. It does not change the result.
    asynchronous : bool or int
        Give a worker its next point as soon as it is free. The result then depends on the timing. A count says
        how many workers an `Executor` has, for one that does not show it.
    errors : {"raise", "skip"}
        "skip" ranks an evaluation last if it raises or its process dies, unless the first 20 all do.
    eval_timeout : float, optional
        Rank an evaluation last once it has taken this many seconds. With a count of `workers`, even 1, it runs
        in a process, which is then ended.
    callback : callable, optional
        Called after each generation with an `OptimizeResult` of `x`, `fun`, `nfev`, `nit`, `restarts`,
        `mean`, `sigma` and `stds`. Returning True or raising `StopIteration` ends the search.
    progress : bool
        Show a progress bar.
    model : {"auto", "full", "separable", "limited"}
        The covariance model. "auto" is "full" up to 100 variables and "limited" beyond 1,000. In between it is
        "limited" if `max_evals` is below n², too few to learn a matrix.
    tolerances : dict, optional
        Thresholds of the stop tests, by the names in `fastevo.es.stopping.Tolerances`.
    expensive : bool
        Spend time to save evaluations: descend by finite differences while `fun` looks smooth, and rank
        candidates by a surrogate. Up to 1,000 variables.
    noisy : bool
        `fun` returns another value each time. Make one run, with learning rates that fall until they
        average the noise out, and return its mean. Give it a budget. Not with `restarts`.
    checkpoint : path, optional
        Save the search in this file as it goes or, if the file exists, resume it. `max_evals` then counts
        the earlier evaluations too. A damaged file, or another problem's, is refused and left as it is.
    record : bool
        Keep every evaluation, as `result.evaluations`: a dict of columns for a data frame.
    evaluations : data frame or dict of columns, optional
        Earlier evaluations, as `record` gives them. The search starts from the best in place of `x0`, and
        repeats none. They do not count against `max_evals`.

    Returns
    -------
    scipy.optimize.OptimizeResult
        `x` and `fun`, the best feasible point evaluated. `success`, whether the target was met or the
        best run converged, with `message` and the list `stop`. The counts `nfev`, `nit` and `restarts`.
        `nfail` counts the evaluations that failed, and `first_error` is the first one's exception.
        The best run's final `mean`, `sigma`, `stds` and `cov` (None for a linear-memory model).
        `history`, a dictionary of arrays with up to 128 rows. With constraints, also `maxcv`.
        With `noisy`, `x` is the mean, `fun` the average of fresh evaluations there, and `fun_error` its
        standard error.

    Examples
    --------
    >>> result = minimize(lambda x: (x[0] - 1) ** 2 + abs(x[1] + 2), bounds=[(-5, 5)] * 2, rng=0)
    >>> result.success, result.x.round(4).tolist()
    (True, [1.0, -2.0])
    """
    for name, function in ("fun", fun), ("callback", callback or fun):
        if not callable(function):
            raise ValueError(f"{name} must be callable, not {function!r}")
    if timeout is not None and not (isinstance(timeout, Real) and timeout > 0):
        raise ValueError(f"timeout must be a positive number of seconds, not {timeout!r}")
    if popsize is not None:
        whole_number(popsize, "popsize", LEAST_SOUND_POPSIZE)
    earlier = None
    if evaluations is not None:
        earlier = WarmStart(evaluations, x0, sigma0, bounds, integrality, constraints)
        x0 = earlier.best_or(x0)
    space, variables = read_variables(x0, sigma0, bounds, integrality)
    conditions = read_constraints(constraints, space.width, variables)
    functions = conditions if conditions and conditions.has_functions else None
    args = args if isinstance(args, tuple) else (args,)
    objective = Objective(fun, args, batched, workers, functions, variables, asynchronous, eval_timeout)
    objective.check()
    log = EvaluationLog(errors, Record(space.width, variables) if record else None, variables)
    budget_chooses = model == "auto" and not (expensive or conditions) and model_depends_on_budget(space.n)
    if budget_chooses and isinstance(max_evals, Real):
        model = model_for_budget(space.n, float(max_evals))
    settings = RunSettings(seed_from(rng), popsize, model, read_tolerances(tolerances))
    search = new_search(space, settings, restarts, max_evals, target, timeout)
    optimiser = assemble(
        search, has_x0=x0 is not None, expensive=expensive, noisy=noisy, constraints=conditions, variables=variables
    )
    with ExitStack() as resources:
        file = None
        if checkpoint is not None:
            from fastevo.es.running.checkpoint import Checkpoint

            options = {
                "variables": variables and variables.description(),
                "expensive": bool(expensive),
                "noisy": bool(noisy),
                "rng": settings.seed if isinstance(rng, int | np.integer) else None,
            }
            if budget_chooses:
                options["model"] = None  # a resumed search keeps the one that its first budget chose
            file = Checkpoint(checkpoint, optimiser, conditions, log, options, resources)
            optimiser = file.optimiser
        if earlier:
            earlier.tell(optimiser, functions, log, noisy)
        controls = Controls(
            timeout or math.inf,
            partial(_call_back, callback, log) if callback else None,
            _progress_bar(resources, max_evals, log) if progress else None,
            file,
        )
        result = log.present(optimiser.result(drive(optimiser, objective, controls, log)))
    if log.record:
        result["evaluations"] = log.record.columns()
    return result


def _call_back(callback: Callable[[OptimizeResult], Any], log: EvaluationLog, search: Search) -> bool:
    try:
        answer = callback(log.present(summary(search, search.run)))
    except StopIteration:
        return True
    return answer is True or answer is np.True_  # not the count that `file.write` returns, say


def _progress_bar(resources: ExitStack, total: float | None, log: EvaluationLog) -> Callable[[Search], None]:
    from tqdm.auto import tqdm  # slow to import

    bar = resources.enter_context(tqdm(total=total, unit=" evaluations"))

    def show(search: Search) -> None:
        bar.set_postfix_str(f"best {search.progress.best_value:.6g}", refresh=False)
        bar.update(search.progress.evaluations - log.recalled - bar.n)

    return show
