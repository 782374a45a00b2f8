"""Which parts a call gets."""

import math

from fastevo._validation import whole_number
from fastevo.es.core.optimiser import Optimiser
from fastevo.es.core.part import Part
from fastevo.es.core.restarts import Restarts
from fastevo.es.core.search import RunSettings, Search
from fastevo.es.parts.convergence.check import ConvergenceCheck
from fastevo.es.parts.portfolio import Portfolio, can_descend
from fastevo.es.parts.start_guard import StartGuard
from fastevo.es.problem.constraints import Constraints
from fastevo.es.problem.space import Space
from fastevo.es.problem.variables import Variables


def new_search(
    space: Space,
    settings: RunSettings,
    restarts: int | None,
    max_evals: float | None = None,
    target: float | None = None,
    timeout: float | None = None,
) -> Search:
    """With no count of `restarts`, it restarts if it has a budget."""
    has_budget = max_evals not in (None, math.inf) or timeout not in (None, math.inf)
    limit = (None if has_budget else 0) if restarts is None else whole_number(restarts, "restarts", 0)
    search = Search(space, settings, Restarts(limit))
    search.set_goals(max_evals, target)
    search.has_budget = has_budget
    return search


def assemble(
    search: Search,
    *,
    has_x0: bool,
    expensive: bool,
    noisy: bool,
    constraints: Constraints | None = None,
    variables: Variables | None = None,
) -> Optimiser:
    """The optimiser for these options."""
    if noisy and search.restarts.limit:
        raise ValueError("noisy=True makes one run, so it takes no restarts")
    if constraints:
        from fastevo.es.parts.constrained.choice import parts_for

        parts = parts_for(search, constraints.linear, has_x0=has_x0, expensive=expensive, noisy=noisy)
    else:
        parts = _unconstrained_parts(search, has_x0, expensive, noisy)
    if variables or (expensive and noisy):
        from fastevo.es.parts.mixed.choice import with_mixed_parts

        parts = with_mixed_parts(parts, search, variables, has_x0, expensive, noisy)
    return Optimiser(search, parts)


def _unconstrained_parts(search: Search, has_x0: bool, expensive: bool, noisy: bool) -> list[Part]:
    parts: list[Part] = []
    if not noisy and (search.space.is_plain or not search.space.integer.all()):
        parts.append(ConvergenceCheck())
    if noisy:
        from fastevo.es.parts.estimated_mean import EstimatedMean

        parts.append(EstimatedMean())
    elif expensive:
        from fastevo.es.parts.surrogate_screen import SurrogateScreen

        if has_x0 and not can_descend(search):  # a descent begins by evaluating it
            parts.append(StartGuard())
        parts += [SurrogateScreen(), Portfolio(search, is_expensive=True)]
    else:
        if has_x0:
            parts.append(StartGuard())
        parts.append(Portfolio(search))
    return parts


def add_constraints(optimiser: Optimiser) -> None:
    """Get ready for constraints whose values are about to be told. It does nothing if they have been before."""
    if optimiser.search.constraints is None:
        from fastevo.es.parts.constrained.choice import convert

        convert(optimiser)
