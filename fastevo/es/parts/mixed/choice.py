"""Which of these parts a search gets."""

from typing import TYPE_CHECKING

import numpy as np

from fastevo.es.core.part import Part
from fastevo.es.core.search import Search
from fastevo.es.parts.mixed.discrete import Categories, LogIntegers
from fastevo.es.parts.start_guard import StartGuard
from fastevo.es.problem.variables import Variables

if TYPE_CHECKING:
    from fastevo.es.parts.mixed.bayesian import BayesianOptimisation

_MOST_MODELLED = 30  # variables, beyond which a few hundred points teach a Gaussian process too little
# These would take a logarithmic integer for continuous, and a category's choices for ordered.
_DESCENDING = {"portfolio", "constrained portfolio"}


def _kinds(search: Search, variables: Variables | None) -> tuple[np.ndarray, np.ndarray]:
    """Each variable's number of choices, or zero, and the places of the logarithmic integers. None of them is fixed."""
    if variables is None:
        return np.zeros(search.space.width, int), np.zeros(0, int)
    is_free = search.space.lower < search.space.upper
    return np.where(is_free, variables.choice_counts, 0), np.flatnonzero(is_free & variables.is_log_integer)


def discrete_parts(search: Search, variables: Variables | None) -> list[Part]:
    counts, log_integers = _kinds(search, variables)
    parts: list[Part] = []
    if counts.any():
        parts.append(Categories(np.flatnonzero(counts), counts[counts > 0]))
    if log_integers.size:
        parts.append(LogIntegers(log_integers))
    return parts


def with_mixed_parts(
    parts: list[Part], search: Search, variables: Variables | None, has_x0: bool, expensive: bool, noisy: bool
) -> list[Part]:
    """`parts`, with what discrete variables need, and with a model of the first evaluations where that pays."""
    own = discrete_parts(search, variables)
    is_discrete = variables is not None and variables.is_discrete.any()
    kept = [part for part in parts if part.name not in {*_DESCENDING, StartGuard.name}]
    if expensive and (noisy or is_discrete) and can_model(search):
        return [model_part(search, variables, search.settings.popsize or 1, noisy), *kept, *own]  # it begins with x0
    if not own:
        return parts
    return [*kept, StartGuard(), *own] if has_x0 and not noisy else kept + own


def can_model(search: Search) -> bool:
    return search.space.n <= _MOST_MODELLED and not (search.space.is_single_point or search.polytope)


def model_part(search: Search, variables: Variables | None, batch: int, is_noisy: bool) -> BayesianOptimisation:
    from fastevo.es.parts.mixed.bayesian import BayesianOptimisation

    return BayesianOptimisation(search, *_kinds(search, variables), batch, is_noisy)
