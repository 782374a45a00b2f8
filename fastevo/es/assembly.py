"""Which parts a call gets."""

from fastevo.es.core.optimiser import Optimiser
from fastevo.es.core.part import Part
from fastevo.es.core.search import Search
from fastevo.es.parts.convergence.check import ConvergenceCheck
from fastevo.es.parts.start_guard import StartGuard


def assemble(search: Search, *, has_x0: bool, constrained: bool, expensive: bool, noisy: bool) -> Optimiser:
    """The optimiser for these options."""
    if expensive and noisy:
        raise ValueError("expensive=True trusts every value, so it cannot be combined with noisy=True")
    if constrained and (expensive or noisy):
        raise ValueError(f"{'noisy' if noisy else 'expensive'}=True takes bounds but no constraints")
    parts: list[Part] = []
    if not (constrained or noisy or search.space.integer.all()):
        parts.append(ConvergenceCheck())
    if constrained:
        from fastevo.es.parts.feasibility import BestFeasiblePoint
        from fastevo.es.parts.lagrangian import Lagrangian

        parts += [BestFeasiblePoint(), Lagrangian()]
    if noisy:
        from fastevo.es.parts.estimated_mean import EstimatedMean

        if search.restarts.limit:
            raise ValueError("noisy=True makes one run, so it takes no restarts")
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
