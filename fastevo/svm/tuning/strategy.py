"""Which candidates to try: a grid's, or those that CMA-ES proposes.

The optimiser and the data readers are imported on use, since they would slow every import of `fastevo.svm`.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import ParameterGrid

from fastevo._validation import is_integer
from fastevo.svm.estimators.checks import check_parameters
from fastevo.svm.tuning.dispatcher import Candidate, Dispatcher
from fastevo.svm.tuning.ranges import Range, ranges
from fastevo.svm.tuning.study import Fold, Study

# These are tuned on samples of 14 problems.
_GENERATION = 8  # candidates
_CORRELATION = -0.6  # of log C and log gamma at the start: a wider kernel needs a larger C
_FIRST_RADIUS = 1.3  # of the first generation's circle, in standard deviations
_STAGES = 5  # equal shares of the budget, each with twice the rows of the last
_TIME_WEIGHT = 3  # All rows are in use after a third of the time, as those fits take the longest.
_LEAST_ROWS = 2000
_LEAST_ROWS_A_CLASS = 100


class Budget(NamedTuple):
    candidates: float
    seconds: float
    halving: bool
    seed: int


def _is_count(given: Any) -> bool:
    return is_integer(given) and given > 0


def follows_data(axes: dict[str, Any]) -> bool:
    """Whether the data set a range: without a grid, or in a grid with a count."""
    return not axes or any(map(_is_count, axes.values()))


def _axis(study: Study, name: str, given: Any) -> list[Any]:
    if _is_count(given):
        if name not in (known := ranges(study)):
            raise ValueError(f"{name}s={given} asks for a range, but this kernel has no {name}.")
        return known[name].values(int(given))
    values = given.tolist() if hasattr(given, "tolist") else given
    if not isinstance(values, (list, tuple, range)) or not values:
        raise ValueError(f"{name}s must be a list of values, or a count of them. Got {given!r} instead.")
    for value in values:
        check_parameters(type(study.model)(**{name: value}), study.model._rules)
    return list(values)


def grid(study: Study, axes: dict[str, Any]) -> list[Candidate]:
    """The candidates in `GridSearchCV`'s order. An axis is a list of values, or their count."""
    if study.classes is None and follows_data(axes):
        axes = {"C": 1, "epsilon": 1} | axes  # one value each, since SVR's defaults suit only a y of about unit size
    return list(ParameterGrid({name: _axis(study, name, given) for name, given in axes.items()}))


def candidate_at(space: dict[str, Range], logarithms: Any) -> Candidate:
    """Four digits are plenty, and print as they are."""
    return {name: float(f"{2.0**value:.4g}") for name, value in sorted(zip(space, logarithms, strict=True))}


def _thinned(study: Study, fold: Fold, halvings: int, seed: int) -> Fold:
    """The fold with a share of its training rows, but never so few that they would mislead."""
    from fastevo.datasets.dataset import stratified_order

    least = _LEAST_ROWS if study.classes is None else max(_LEAST_ROWS, _LEAST_ROWS_A_CLASS * len(study.classes))
    if not (halvings := min(halvings, int(math.log2(max(len(fold.train) / least, 1))))):
        return fold
    order = stratified_order(len(fold.train), None if study.classes is None else study.targets[fold.train], seed)
    kept = np.sort(order[: len(order) >> halvings])
    return Fold(fold.train[kept], fold.bounds[kept], fold.test)


def _optimiser(space: dict[str, Range], size: int, seed: int) -> tuple[Any, np.ndarray]:
    """CMA-ES, and `size` first points: the start and a ring around it, since so few random ones leave gaps."""
    from fastevo.es.ask_tell import CMAES

    start, spread, low, high = np.transpose(list(space.values()))
    shape = np.eye(len(space))
    plane = 2 if "gamma" in space else 1
    if plane == 2:
        shape[0, 1] = shape[1, 0] = _CORRELATION
    optimiser = CMAES(start, spread, cov=shape, bounds=list(zip(low, high, strict=True)), popsize=_GENERATION, rng=seed)
    points = optimiser.ask(size)
    turns = np.arange(size - 1) + np.random.default_rng(seed).random()
    if plane == 2:
        angles = 2 * np.pi * turns / (size - 1)
        offsets = np.column_stack([np.cos(angles), np.sin(angles)]) @ np.linalg.cholesky(shape[:2, :2]).T
    else:
        offsets = 2 * turns[:, None] / (size - 1) - 1
    points[0] = start
    points[1:, :plane] = start[:plane] + _FIRST_RADIUS * offsets * spread[:plane]
    return optimiser, points.clip(low, high)


def _halvings(budget: Budget, tried: int, seconds_left: float) -> int:
    """How often to halve the rows, at this point of the budget."""
    if not budget.halving:
        return 0
    elapsed = 1 - seconds_left / budget.seconds if budget.seconds < math.inf else 0.0
    stage = math.ceil(_STAGES * max(tried / budget.candidates, _TIME_WEIGHT * elapsed, 1 / _STAGES))
    return max(_STAGES - stage, 0)


def evolve(dispatcher: Dispatcher, folds: Sequence[Fold], budget: Budget, metric: int) -> None:
    """Run CMA-ES on the parameters' logarithms, for the metric with this number.

    It compares candidates only within a generation, so the rows can double from one to the next: the early ones
    find the region cheaply, and the later ones follow the optimum as it moves. The best so far moves up with them.
    """
    study, total = dispatcher.study, budget.candidates
    space = ranges(study)
    first = min(total, _GENERATION + total % _GENERATION) if total < math.inf else _GENERATION
    optimiser, points = _optimiser(space, int(first), budget.seed)
    tried = rows = 0
    best = points[0]
    best_loss = math.inf
    while tried < total and dispatcher.limit.seconds_left > 0:
        halvings = _halvings(budget, tried + len(points), dispatcher.limit.seconds_left)
        thinned = [_thinned(study, fold, halvings, budget.seed) for fold in folds]
        finished = len(dispatcher.trials)
        earlier_rows = rows
        rows = max(len(fold.train) for fold in thinned)
        grown = rows > earlier_rows
        if grown:
            points[0] = best
            best_loss = math.inf
        losses = -dispatcher.run([candidate_at(space, point) for point in points], thinned)[:, metric]
        if grown and finished and dispatcher.limit.seconds_left <= 0 and np.isnan(losses[0]):
            del dispatcher.trials[finished:]  # They would win on their rows alone, without having met the best.
        if (losses < best_loss).any():
            best = points[np.nanargmin(losses)]
            best_loss = np.nanmin(losses)
        optimiser.tell(points, losses)
        tried += len(points)
        points = optimiser.ask()
