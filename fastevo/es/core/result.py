"""What a search has found, and whether that is a success."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.optimize import OptimizeResult

from fastevo.es.core.part import Part
from fastevo.es.core.search import Search
from fastevo.es.engine.run import Run
from fastevo.es.engine.termination import CONVERGED, REASONS, STAGNATION

LEAST_SOUND_POPSIZE = 4  # a smaller population has one parent, and its steps can shrink to nothing on a slope
_LEAST_CANDIDATES_PER_INTEGER = 0.6  # three quarters of the default
_OVERFLOWING = -1e300
_INTERRUPTIONS = {
    "maxfevals": "the budget of evaluations was spent",
    "timeout": "the time ran out",
    "callback": "the callback asked to stop",
}
_MESSAGES = {
    "ftarget": "the target was met",
    "tolnoise": "the progress is lost in the noise",
    "infeasible": "the constraints seem to contradict each other",
    **_INTERRUPTIONS,
    **dict(REASONS.values()),
}


def summary(search: Search, run: Run) -> OptimizeResult:
    """The best point, the counts, and where a run stands."""
    progress, space = search.progress, search.space
    mean, stds = search.to_user(run.mean[None])[0], run.stds()
    if space.n < space.width:
        stds = np.bincount(space.searched, stds, space.width)
    has_point = progress.best_evaluation or progress.violation < math.inf
    return OptimizeResult(
        x=progress.best_point.copy() if has_point else mean.copy(),
        fun=progress.best_value if progress.best_evaluation else progress.infeasible_value,
        nfev=progress.evaluations,
        nit=progress.generations,
        restarts=search.restarts.done,
        mean=mean,
        sigma=run.sigma,
        stds=stds,
    )


def full_result(search: Search, parts: Sequence[Part], stop: list[str]) -> OptimizeResult:
    """The summary with the verdict, the covariance and the history, given every reason to stop."""
    run = search.leading_run()
    result = summary(search, run)
    success, message = _verdict(search, parts, run, stop)
    result.update(success=success, status=int(not success), message=message, stop=stop)
    result.update(cov=covariance(search, run), history=history(search))
    if search.polytope and result.cov is not None:
        result["stds"] = np.sqrt(abs(result.cov.diagonal()))
    for part in parts:
        part.amend_result(search, result)
    return result


def _verdict(search: Search, parts: Sequence[Part], run: Run, stop: list[str]) -> tuple[bool, str]:
    progress = search.progress
    cause = _MESSAGES[stop[0]] if stop else "the search has not stopped"
    if not progress.best_evaluation:
        lacking = "feasible point" if progress.violation < math.inf else "finite value"
        return False, f"No {lacking} was found: {cause}."
    if "ftarget" in stop:
        return True, "The target was met."
    if progress.best_value < _OVERFLOWING:
        return False, "The values overflow: the objective may be unbounded below."
    if search.space.is_single_point:
        return True, "The bounds fix every variable."
    if not _has_converged(search, parts, run):
        return False, f"Stopped without converging: {cause}."
    for part in parts:
        if objection := part.objection(search, run):
            return False, f"Stopped without converging: {objection}."
    least = max(LEAST_SOUND_POPSIZE, search.space.popsize_for_integers(_LEAST_CANDIDATES_PER_INTEGER))
    if run.popsize < least:
        return False, f"Stopped without converging: {cause}, which proves nothing here with a popsize below {least}."
    if stop and (run is not search.run or stop[0] in _INTERRUPTIONS):
        return True, f"Converged. The search went on, and ended because {cause}."
    return True, f"Converged: {cause}."


def _has_converged(search: Search, parts: Sequence[Part], run: Run) -> bool:
    if run.stop & CONVERGED or search.restarts.is_settled(search.progress.best_value):
        return True
    # Integers never stop mutating, so stagnation is all the convergence that they may show.
    if run.stop & STAGNATION and run.min_stds.all():
        return True
    return any(part.confirms_convergence(search) for part in parts)


def covariance(search: Search, run: Run) -> np.ndarray | None:
    """A run's covariance in search coordinates, with zeros for fixed variables. None if never formed."""
    matrix, space = run.shape_matrix(), search.space
    if matrix is None:
        return None
    matrix *= run.sigma
    matrix *= run.sigma  # its square may overflow
    if space.n == space.width:
        return matrix
    padded = np.zeros((space.width, space.width))
    padded[np.ix_(space.searched, space.searched)] = matrix
    return search.polytope.spread(padded) if search.polytope else padded


def history(search: Search) -> dict[str, np.ndarray]:
    """The history, with the means in the user's coordinates."""
    columns, space = search.progress.history(), search.space
    if search.polytope and search.progress.shown == space.n:
        columns["mean"] = search.to_user(columns["mean"])
    elif not space.is_plain:
        columns["mean"] = space.leading(search.progress.shown).to_user(columns["mean"])
    return columns
