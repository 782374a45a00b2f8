"""Which parts a search under constraints gets."""

import math

from fastevo.es.core.optimiser import Optimiser
from fastevo.es.core.part import Part
from fastevo.es.core.search import Search
from fastevo.es.parts.constrained.feasibility import BestFeasiblePoint
from fastevo.es.parts.constrained.lagrangian import Lagrangian
from fastevo.es.parts.constrained.linear import Contradiction, restrict
from fastevo.es.parts.constrained.portfolio import ConstrainedPortfolio
from fastevo.es.parts.start_guard import StartGuard
from fastevo.es.problem.constraints import LinearSystem

# Variables. Beyond them a descent's own arithmetic, which is cubic, pays only for an expensive objective.
_LARGEST_CHEAP_DESCENT = 500
# By name, so that nothing is imported to ask.
_SCREEN, _MEAN, _PORTFOLIO = "surrogate", "estimated mean", "portfolio"
_UNCONSTRAINED = {_SCREEN, _MEAN, _PORTFOLIO, "convergence check"}


def parts_for(search: Search, linear: LinearSystem | None, *, has_x0: bool, expensive: bool, noisy: bool) -> list[Part]:
    if linear is not None and not restrict(search, linear):
        return [Contradiction()]
    parts = _ranking_parts(expensive, noisy)
    if not noisy and _can_descend(search, expensive):
        parts.append(ConstrainedPortfolio(search))  # its first descent begins by evaluating x0
    elif not noisy and has_x0:
        parts.append(StartGuard())
    return parts


def convert(optimiser: Optimiser) -> None:
    """Give an optimiser under way the counterparts of its parts."""
    search, names = optimiser.search, {part.name for part in optimiser.parts}
    if any(isinstance(part, Lagrangian) for part in optimiser.parts):
        return
    # No point so far is known to be feasible.
    search.progress.assign({"best_value": math.inf, "best_evaluation": 0})
    parts = _ranking_parts(_SCREEN in names, _MEAN in names)
    if _PORTFOLIO in names and _SCREEN in names and _can_descend(search, expensive=True):
        parts.append(ConstrainedPortfolio(search))
    optimiser.replace_parts(parts + [part for part in optimiser.parts if part.name not in _UNCONSTRAINED])


def _can_descend(search: Search, expensive: bool) -> bool:
    return expensive or search.space.n <= _LARGEST_CHEAP_DESCENT


def _ranking_parts(expensive: bool, noisy: bool) -> list[Part]:
    parts: list[Part] = [BestFeasiblePoint(), Lagrangian()]
    if noisy:
        from fastevo.es.parts.constrained.feasible_mean import FeasibleMean
        from fastevo.es.parts.constrained.noisy_lagrangian import NoisyLagrangian

        parts = [NoisyLagrangian(), FeasibleMean()]
    if expensive:
        from fastevo.es.parts.constrained.screen import ConstrainedScreen

        parts.append(ConstrainedScreen())
    return parts
