import numpy as np
import pytest

from fastevo.es.core.optimiser import Optimiser
from fastevo.es.core.search import RunSettings, Search
from fastevo.es.parts.selection import Elitism, Mirrors
from fastevo.es.problem.reading import make_space


def optimiser_with(part):
    return Optimiser(Search(make_space(np.zeros(5), 1.0), RunSettings(seed=0)), [part])


def generation(optimiser, fun):
    tickets, points = optimiser.ask()
    points = points.copy()
    optimiser.tell(tickets, np.array([fun(x) for x in points]))
    return points


@pytest.mark.parametrize("of_start", [False, True])
def test_an_elite_holds_the_mean_against_a_slope(of_start):
    optimiser = optimiser_with(Elitism(of_start))
    first = generation(optimiser, lambda x: x @ x)
    for _ in range(30):
        generation(optimiser, lambda x: 1e3 - 1e-3 * x[0])
    run = optimiser.search.run
    elite = min(first, key=lambda x: x @ x)
    assert elite.any() != of_start and abs(run.mean - elite).max() < 4 * run.stds().max() < 4 and not run.stop


def test_mirrors_are_the_worst_steps_reversed():
    optimiser = optimiser_with(Mirrors(share=0.25))
    run = optimiser.search.run
    worst = sorted(generation(optimiser, lambda x: x[0]), key=lambda x: -x[0])[:2]
    steps = (optimiser.ask().points - run.mean) / run.stds()
    assert np.allclose(steps[run.is_injected == 1], np.negative(worst))
