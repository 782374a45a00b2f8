"""Categories and logarithmic integers, neither of which the engine knows.

A category has a distribution of its own, which learns from the same ranking as the normal one and keeps a margin on
every choice (CatCMA, Hamano et al. 2024). Its coordinate of the normal distribution only holds the likeliest choice.
"""

import numpy as np

from fastevo._stored import Schema
from fastevo.es.core.part import Part
from fastevo.es.core.search import Search

_CALM_SHARE = 0.73  # of samples, in which every category has its likeliest choice once that is settled; from the paper
_RATE = 0.3  # of the categories' update; tuned on bench/es_mixed.py
_RELEASE_SPREAD = 0.1  # of a run's initial step size, at which the numbers count as tuned to a choice on trial
_LEAST_SPREAD = 0.25  # of a logarithmic integer, in cells: from the middle of one, a sample in twenty leaves it


def round_log_integers(logarithms: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """The logarithms of the nearest whole numbers. The bounds lie half a unit beyond the outermost ones."""
    least, greatest = np.floor(np.exp(lower) + 0.75), np.ceil(np.exp(upper) - 0.75)
    return np.log(np.exp(logarithms).round().clip(least, greatest)).clip(lower, upper)


class LogIntegers(Part):
    """Rounds them, and keeps them mutating. Their cells narrow: that of the value k is 1 / k wide."""

    name = "log integers"
    schema = Schema("variables")

    def __init__(self, variables: np.ndarray) -> None:
        self.variables = variables

    def start_run(self, search: Search) -> None:
        search.run.flat_patience = search.run.window  # flat generations are routine
        self.after_update(search)

    def complete_sample(self, search: Search) -> None:
        space, points, columns = search.space, search.run.points, self.variables
        points[:, columns] = round_log_integers(points[:, columns], space.lower[columns], space.upper[columns])

    def after_update(self, search: Search) -> None:
        coordinates = np.searchsorted(search.space.searched, self.variables)
        search.set_min_stds(coordinates, _LEAST_SPREAD * np.exp(-search.mean()[self.variables]))


class Categories(Part):
    """Draws the categories' choices, and learns their probabilities.

    A choice may be good only with other numbers than the best one has. So each restart puts another choice on trial,
    which all samples then have until the numbers are tuned to it.
    """

    name = "categories"
    schema = Schema("variables counts probabilities draws restarts trial")

    def __init__(self, variables: np.ndarray, counts: np.ndarray) -> None:
        self.variables = variables
        self.counts = counts
        self.probabilities: list[np.ndarray] = []  # empty until a run's first sample, as a part may move its start
        self.draws = 0
        self.restarts = 0
        self.trial: list[int] | None = None  # a category's place, and its choice

    def start_run(self, search: Search) -> None:
        self.probabilities, self.trial = [], None
        if search.restarts.done > self.restarts:
            self.restarts = search.restarts.done
            best = search.progress.best_point[self.variables]
            rivals = [[place, choice] for place, count in enumerate(self.counts) for choice in range(count)]
            rivals = [[place, choice] for place, choice in rivals if choice != best[place]]
            order = np.random.default_rng([search.settings.seed, 5]).permutation(len(rivals))
            self.trial = rivals[order[(self.restarts - 1) % len(rivals)]]

    def _initial_probabilities(self, search: Search) -> list[np.ndarray]:
        """A narrow run trusts the choices at its start, and a run of the full width trusts none."""
        confidence = max(1 - np.min(search.run.stds() / search.space.initial_stds), 0)
        starts = search.mean()[self.variables]
        return [
            self._with_margin((1 - confidence) / count + confidence * (np.arange(count) == start))
            for count, start in zip(self.counts, starts, strict=True)
        ]

    def _with_margin(self, probabilities: np.ndarray) -> np.ndarray:
        margin = (1 - _CALM_SHARE ** (1 / len(self.variables))) / (len(probabilities) - 1)
        excess = np.maximum(probabilities - margin, 0)
        return margin + excess * (1 - margin * len(probabilities)) / excess.sum()

    def complete_sample(self, search: Search) -> None:
        self.probabilities = self.probabilities or self._initial_probabilities(search)
        self.draws += 1
        rng, size = np.random.default_rng([search.settings.seed, self.draws, 2]), search.run.popsize
        for variable, probabilities in zip(self.variables, self.probabilities, strict=True):
            # Stratified, so that each choice gets about its share of even a small population.
            quantiles = (rng.permutation(size) + rng.random(size)) / size
            search.run.points[:, variable] = np.searchsorted(probabilities.cumsum()[:-1], quantiles)
        if self.trial:
            place, choice = self.trial
            search.run.points[:, self.variables[place]] = choice

    def after_update(self, search: Search) -> None:
        run, space = search.run, search.space
        self.probabilities = self.probabilities or self._initial_probabilities(search)
        parents = run.points[run.order[: run.parents]]
        for place, variable in enumerate(self.variables):
            probabilities = self.probabilities[place]
            if not run.flat_generations:
                shares = np.bincount(parents[:, variable].astype(int), run.weights[: run.parents], len(probabilities))
                self.probabilities[place] = self._with_margin(probabilities + _RATE * (shares - probabilities))
            run.mean[np.searchsorted(space.searched, variable)] = self.probabilities[place].argmax()
        if np.min(run.stds() / run.initial_stds) < _RELEASE_SPREAD or run.generation >= run.window:
            self.trial = None
