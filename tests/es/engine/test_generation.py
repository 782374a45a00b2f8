import numpy as np
import pytest

from fastevo import CMAES
from fastevo.es.engine.parameters import Rates, constants
from fastevo.reference.es import Distribution


@pytest.mark.parametrize(("n", "popsize"), [(1, None), (2, None), (7, None), (5, 60), (70, None), (130, 9)])
def test_the_step_matches_the_reference(n, popsize):
    rng = np.random.default_rng(n)
    start, root = rng.normal(size=n), rng.normal(size=(n, n))
    optimiser = CMAES(start, 0.3, popsize=popsize, rng=n)
    run = optimiser.search.run
    reference = Distribution(start, 0.3, constants(n, run.popsize, Rates()), run.period, triangular=True)
    for _ in range(30):
        points = optimiser.ask()
        np.testing.assert_allclose(points, reference.points(run.normals), rtol=1e-8, atol=1e-10)
        np.testing.assert_allclose(run.normals, reference.with_pair(run.normals), atol=1e-8)
        values = ((points @ root) ** 2).sum(axis=1)
        reference.condition = run.condition  # the engine only estimates it
        reference.update(run.normals, values)
        optimiser.tell(points, values)
    np.testing.assert_allclose(run.sigma, reference.sigma, rtol=1e-8)
    np.testing.assert_allclose(np.triu(run.correlation), np.triu(reference.correlation), atol=1e-8)


@pytest.mark.parametrize("model", ["full", "separable", "limited"])
def test_only_the_order_of_the_values_matters(model):
    means = []
    for warp in (lambda f: f, lambda f: 1e-15 * f**3, np.log):
        optimiser = CMAES(np.ones(6), 1.0, rng=1, model=model)
        for _ in range(40):
            X = optimiser.ask()
            optimiser.tell(X, warp((X**2).sum(axis=1)))
        means.append(optimiser.mean)
    assert np.array_equal(means[0], means[1]) and np.array_equal(means[0], means[2])


@pytest.mark.parametrize("model", ["full", "separable", "limited"])
def test_random_selection_does_not_move_the_step_size_far(model):
    rng, drifts = np.random.default_rng(0), []
    for seed in range(20):
        optimiser = CMAES(np.zeros(20), 1.0, rng=seed, model=model)
        for _ in range(50):
            optimiser.tell(optimiser.ask(), rng.random(optimiser.popsize))
        drifts.append(np.log(optimiser.result.stds).mean())
    assert abs(np.mean(drifts)) < 0.5


@pytest.mark.parametrize("model", ["full", "separable", "limited"])
@pytest.mark.parametrize(
    "fun",
    [lambda X: (X**2).sum(1), lambda X: abs(X[:, 0] - X[:, 1]), lambda X: X[:, 0], lambda X: 0 * X[:, 0]],
)
def test_running_long_past_a_stop_stays_finite(model, fun):
    optimiser, stopped = CMAES(np.ones(3), 1.0, rng=0, model=model), False
    for _ in range(6000):
        X = optimiser.ask()
        assert np.isfinite(X).all()
        optimiser.tell(X, fun(X))
        stopped = stopped or optimiser.stop()
    assert stopped
