import pickle

import numpy as np
import pytest
from scipy.optimize import NonlinearConstraint

from bench.es_designs import DESIGNS
from fastevo import CMAES, minimize
from fastevo.es.assembly import new_search
from fastevo.es.core.optimiser import Optimiser
from fastevo.es.core.search import RunSettings
from fastevo.es.parts.constrained.feasibility import BestFeasiblePoint
from fastevo.es.parts.constrained.lagrangian import Lagrangian
from fastevo.es.parts.constrained.screen import ConstrainedScreen
from fastevo.es.problem.constraints import ConstraintValues
from fastevo.es.problem.reading import make_space

OPTIMUM = (np.sqrt(3) - 1) ** 2


def bowl(x):
    return ((x - 1) ** 2).sum(axis=-1)


def outside_ball(x):
    return (x**2).sum(axis=-1) - 1


def run_to_the_end(optimiser, fun, constraint):
    while not optimiser.stop():
        X = optimiser.ask()
        if optimiser.result.nfev % 50 == 7:
            optimiser = pickle.loads(pickle.dumps(optimiser))
        optimiser.tell(X, fun(X), constraints=constraint(X)[:, None])
    return optimiser.result


@pytest.mark.parametrize(("expensive", "most_evaluations"), [(False, 4000), (True, 600)])
def test_constraints_that_arrive_through_tell(expensive, most_evaluations):
    result = run_to_the_end(CMAES(np.full(3, 2), 1.0, expensive=expensive, rng=0), bowl, outside_ball)
    assert result.success and result.maxcv == 0 and result.nfev < most_evaluations
    assert result.fun == pytest.approx(OPTIMUM, rel=1e-8)


@pytest.mark.parametrize("seed", range(3))
def test_the_ranking_alone_does_not_run_off(seed):
    optimiser = CMAES(np.ones(3), bounds=[(0, None)] * 3, rng=seed)
    result = run_to_the_end(optimiser, lambda X: -X.prod(axis=1), lambda X: X.sum(axis=1) - 30)
    assert result.success and result.fun == pytest.approx(-1000, rel=1e-8)


def test_an_answer_from_before_the_constraints_is_dropped():
    optimiser = CMAES(np.ones(3), 1e-3, rng=0)
    optimiser.tell(X := optimiser.ask(), bowl(X))
    result = run_to_the_end(optimiser, bowl, outside_ball)
    assert result.fun == pytest.approx(OPTIMUM, rel=1e-8)


def evaluations_without_descents(name, screens, seed):
    simulate, bounds, optimum = DESIGNS[name]
    search = new_search(make_space(None, None, bounds), RunSettings(seed), 0, 10_000, optimum + 1e-4 * abs(optimum))
    optimiser = Optimiser(search, [BestFeasiblePoint(), Lagrangian(), *screens])
    while optimiser.carry_on():
        tickets, points = optimiser.ask()
        if tickets:
            values, g, _ = map(np.array, zip(*map(simulate, points), strict=True))
            optimiser.tell(tickets, values, ConstraintValues(g, np.zeros(g.shape[1], bool)))
    return search.progress.evaluations if "ftarget" in optimiser.stop_reasons() else np.inf


@pytest.mark.parametrize("name", ["g07", "g09"])
def test_the_surrogate_saves_a_third_of_the_evaluations(name):
    alone = evaluations_without_descents(name, [], 0)
    assert 1.5 * evaluations_without_descents(name, [ConstrainedScreen()], 0) < alone < np.inf


@pytest.mark.parametrize("expensive", [False, True])
@pytest.mark.parametrize("lower", [-np.inf, 0])
def test_a_noisy_objective_ends_on_an_exact_constraint(lower, expensive):
    rng = np.random.default_rng(0)
    result = minimize(
        lambda x: bowl(x) + 0.1 * rng.normal(),
        np.zeros(3),
        constraints=NonlinearConstraint(outside_ball, lower, 0),
        noisy=True,
        expensive=expensive,
        max_evals=400 if expensive else 2000,
        rng=0,
    )
    assert lower - 1e-8 <= outside_ball(result.x) <= (1e-8 if lower == 0 else 0)
    assert bowl(result.x) < OPTIMUM + 0.05 and abs(result.fun - bowl(result.x)) < 4 * result.fun_error


@pytest.mark.parametrize("expensive", [False, True])
def test_noise_in_the_objective_and_in_a_told_constraint(expensive):
    rng = np.random.default_rng(0)
    optimiser = CMAES(np.zeros(3), 0.5, noisy=True, expensive=expensive, max_evals=500 if expensive else 2000, rng=0)
    result = run_to_the_end(
        optimiser,
        lambda X: bowl(X) + 0.1 * rng.normal(size=len(X)),
        lambda X: outside_ball(X) + 0.05 * rng.normal(size=len(X)),
    )
    assert outside_ball(result.x) < 0.02 and bowl(result.x) < OPTIMUM + 0.1


def test_a_noisy_search_of_contradictory_constraints_is_no_success():
    rng, constraints = np.random.default_rng(0), NonlinearConstraint(lambda x: [x[0], 1 - x[0]], -np.inf, 0)
    result = minimize(
        lambda x: bowl(x) + rng.normal(), [0, 0], constraints=constraints, noisy=True, max_evals=3000, rng=0
    )
    assert not result.success and result.maxcv >= 0.5 and "most violated" in result.message
