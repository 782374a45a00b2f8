"""Which parts a call gets."""

from fastevo.es.core.optimiser import Optimiser
from fastevo.es.core.part import Part
from fastevo.es.core.search import Search
from fastevo.es.parts.convergence.check import ConvergenceCheck
from fastevo.es.parts.start_guard import StartGuard
from fastevo.es.problem.constraints import Constraints


def assemble(
    search: Search, *, has_x0: bool, constraints: Constraints | None, expensive: bool, noisy: bool
) -> Optimiser:
    """The optimiser for these options."""
    if noisy and search.restarts.limit:
        raise ValueError("noisy=True makes one run, so it takes no restarts")
    if constraints:
        from fastevo.es.parts.constrained.choice import parts_for

        return Optimiser(search, parts_for(search, constraints.linear, has_x0=has_x0, expensive=expensive, noisy=noisy))
    if expensive and noisy:
        raise ValueError("expensive=True trusts every value, so it cannot be combined with noisy=True")
    parts: list[Part] = []
    if not (noisy or search.space.integer.all()):
        parts.append(ConvergenceCheck())
    if noisy:
        from fastevo.es.parts.estimated_mean import EstimatedMean

        parts.append(EstimatedMean())
    elif expensive:
        from fastevo.es.parts.portfolio import Portfolio, can_descend
        from fastevo.es.parts.surrogate_screen import SurrogateScreen

        if has_x0 and not can_descend(search):  # a descent begins by evaluating it
            parts.append(StartGuard())
        parts += [SurrogateScreen(), Portfolio(search)]
    elif has_x0:
        parts.append(StartGuard())
    return Optimiser(search, parts)


def add_constraints(optimiser: Optimiser) -> None:
    """Get ready for constraints whose values are about to be told. It does nothing if they have been before."""
    if optimiser.search.constraints is None:
        from fastevo.es.parts.constrained.choice import convert

        convert(optimiser)
