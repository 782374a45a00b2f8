"""Which candidates to try: a grid's, or those that CMA-ES proposes."""

import itertools
import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import ParameterGrid

from fastevo.datasets.dataset import stratified_order
from fastevo.es import CMAES
from fastevo.svm.checks import check_parameters
from fastevo.svm.search.ranges import Range, ranges
from fastevo.svm.search.schedule import Candidate, Schedule
from fastevo.svm.search.study import Fold, Study

_GENERATION = 8  # candidates
_STAGES = 5  # equal shares of the budget, each with twice the rows of the last
_LEAST_ROWS, _LEAST_ROWS_A_CLASS = 2000, 100


class Budget(NamedTuple):
    candidates: float
    seconds: float
    halving: bool
    seed: int


def _axis(study: Study, name: str, given: Any) -> list[Any]:
    if isinstance(given, Integral) and not isinstance(given, bool) and int(given) > 0:
        if name not in (known := ranges(study)):
            raise ValueError(f"{name}s={given} asks for a range, but this kernel has no {name}.")
        return known[name].values(int(given))
    values = given.tolist() if hasattr(given, "tolist") else given
    if not isinstance(values, (list, tuple, range)) or not values:
        raise ValueError(f"{name}s must be a list of values, or a count of them. Got {given!r} instead.")
    for value in values:
        check_parameters(type(study.model)(**{name: value}))
    return list(values)


def grid(study: Study, axes: dict[str, Any]) -> list[Candidate]:
    """The candidates in `GridSearchCV`'s order. An axis is a list of values, or their count."""
    return list(ParameterGrid({name: _axis(study, name, given) for name, given in axes.items()}))


def candidate_at(space: dict[str, Range], logarithms: Any) -> Candidate:
    """Four digits are plenty, and print as they are."""
    return {name: float(f"{2.0**value:.4g}") for name, value in zip(space, logarithms, strict=True)}


def _thinned(study: Study, fold: Fold, halvings: int, seed: int) -> Fold:
    """The fold with a share of its training rows, but never so few that they would mislead."""
    least = _LEAST_ROWS if study.classes is None else max(_LEAST_ROWS, _LEAST_ROWS_A_CLASS * len(study.classes))
    if not (halvings := min(halvings, int(math.log2(max(len(fold.train) / least, 1))))):
        return fold
    order = stratified_order(len(fold.train), None if study.classes is None else study.targets[fold.train], seed)
    kept = np.sort(order[: len(order) >> halvings])
    return Fold(fold.train[kept], fold.bounds[kept], fold.test)


def evolve(schedule: Schedule, folds: Sequence[Fold], budget: Budget, metric: int) -> None:
    """Run CMA-ES on the parameters' logarithms, for the metric with this number.

    It compares candidates only within a generation, so the rows can double from one to the next: the early ones
    find the region cheaply, and the later ones follow the optimum as it moves.
    """
    space, study = ranges(schedule.study), schedule.study
    start, spread, low, high = np.transpose(list(space.values()))
    optimiser = CMAES(start, spread, bounds=list(zip(low, high, strict=True)), popsize=_GENERATION, rng=budget.seed)
    # A short generation comes first, so that the one on all the rows is whole.
    size, tried = int(budget.candidates % _GENERATION) if budget.candidates < math.inf else 0, 0
    for generation in itertools.count():
        if tried >= budget.candidates or schedule.limit.seconds_left <= 0:
            return
        points = optimiser.ask()[: size if size and not generation else _GENERATION]
        if not generation:
            points[0] = start
        tried += len(points)
        elapsed = 1 - schedule.limit.seconds_left / budget.seconds if budget.seconds < math.inf else 0.0
        stage = max(math.ceil(_STAGES * tried / budget.candidates), math.ceil(2 * _STAGES * elapsed))
        halvings = max(_STAGES - stage, 0) * budget.halving
        thinned = [_thinned(study, fold, halvings, budget.seed) for fold in folds]
        scores = schedule.run([candidate_at(space, point) for point in points], thinned)
        optimiser.tell(points, -scores[:, metric])
