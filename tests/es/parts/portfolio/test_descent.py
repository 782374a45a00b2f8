import numpy as np
import pytest
from scipy.optimize import lsq_linear, rosen

from fastevo.es.parts.portfolio.descent import Box, Descent


def answer(asking, fun):
    """What the generator returns, and every point that it asked for."""
    seen, values = [], None
    with pytest.raises(StopIteration) as end, np.errstate(all="ignore"):
        while True:
            points = asking.send(values)
            seen += list(points)
            values = np.array([fun(x) for x in points])
    return end.value.value, np.array(seen)


def descend(fun, start, bound=np.inf, earlier_best=np.inf):
    ones = np.ones(len(start))
    return answer(Descent(np.array(start), Box(ones, -bound * ones, bound * ones)).run(earlier_best), fun)


@pytest.mark.parametrize("seed", range(12))
def test_it_solves_bounded_least_squares(seed):
    rng, n = np.random.default_rng(seed), 1 + seed
    matrix, data = rng.normal(size=(2 * n, n)), 4 * rng.normal(size=2 * n)
    outcome, seen = descend(lambda x: np.sum((matrix @ x - data) ** 2), rng.uniform(-1, 1, n), bound=1)
    np.testing.assert_allclose(outcome.point, lsq_linear(matrix, data, (-1, 1), "bvls").x, atol=1e-5)
    assert abs(seen).max() <= 1


def test_it_hands_over_the_shape_of_the_inverse_hessian():
    root = np.logspace(0, 3, 6)[:, None] * np.linalg.qr(np.random.default_rng(0).normal(size=(6, 6)))[0]
    outcome, seen = descend(lambda x: 1 + np.sum((root @ x) ** 2), np.ones(6))
    assert outcome.verdict == "converged" and outcome.value < 1 + 1e-10 and len(seen) < 200
    assert np.linalg.cond(root @ outcome.covariance @ root.T) < 10


def test_the_inherited_condition_number_is_clipped():
    outcome, _ = descend(lambda x: x[0] ** 2 + 1e13 * x[1] ** 2, [2.0, -1.0])
    assert outcome.value < 1e-4 and np.linalg.cond(outcome.covariance) < 1.1e10


@pytest.mark.parametrize(
    "fun",
    [
        lambda x: np.floor(x @ x),
        lambda x: x @ x + np.sin(1e4 * x).sum(),
        lambda x: x @ x + np.random.default_rng(x.view(np.uint64)).normal(),
        lambda x: np.nan,
    ],
)
def test_it_gives_up_quickly_on_rough_functions(fun):
    outcome, seen = descend(fun, np.linspace(1.1, 2.3, 10))
    assert outcome.verdict == "rough" and len(seen) < 80


def test_rest_on_a_kink_is_not_called_convergence():
    assert descend(lambda x: abs(x[0] - 0.3) + x[0] ** 2, [2.0])[0].verdict != "converged"


def test_it_gives_up_once_it_cannot_beat_its_rival():
    alone, beaten = (descend(rosen, np.zeros(4), earlier_best=earlier_best) for earlier_best in (np.inf, -100))
    assert (alone[0].verdict, beaten[0].verdict) == ("converged", "beaten") and len(beaten[1]) < len(alone[1])


@pytest.mark.parametrize(("fun", "is_bowl"), [(lambda x: abs(x).max(), True), (lambda x: -np.exp(-x @ x), False)])
def test_it_tells_a_bowl_from_a_dent(fun, is_bowl):
    descent = Descent(np.zeros(4), Box(np.ones(4), np.full(4, -9.0), np.full(4, 9.0)))
    descent.value = fun(np.zeros(4))
    assert answer(descent.is_bowl(np.random.default_rng(0)), fun)[0] is is_bowl
