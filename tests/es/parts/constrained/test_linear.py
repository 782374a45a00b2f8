import numpy as np
import pytest
from scipy.optimize import Bounds, LinearConstraint, linprog

from fastevo import minimize


def watched(fun, points):
    return lambda x: points.append(x.copy()) or fun(x)


@pytest.mark.parametrize("options", [{}, {"expensive": True}, {"noisy": True}])
@pytest.mark.parametrize("seed", range(2))
def test_the_objective_sees_only_points_that_meet_them(seed, options):
    rng, points = np.random.default_rng(seed), []
    A, E, inside, cost = rng.normal(size=(7, 6)), rng.normal(size=(2, 6)), rng.random(6), rng.normal(size=6)
    b, e = A @ inside + 0.2 * rng.random(7), E @ inside
    constraints = [LinearConstraint(A, ub=b), LinearConstraint(E, e, e)]
    fun = watched(cost.dot, points)
    result = minimize(fun, np.zeros(6), bounds=[(0, 1)] * 6, constraints=constraints, max_evals=700, rng=0, **options)
    X = np.array([*points, result.x, result.mean])
    assert (b >= X @ A.T).all() and abs(X @ E.T - e).max() < 1e-13 and X.min() >= 0 and X.max() <= 1
    optimum = linprog(cost, A, b, E, e, (0, 1)).fun
    assert result.fun == pytest.approx(optimum, abs=0.05 if "noisy" in options else 1e-9)
    np.testing.assert_allclose(E @ result.cov, 0, atol=1e-12)


def test_inequalities_that_amount_to_an_equality():
    points, constraints = [], [LinearConstraint([1, 1, 1], ub=1), LinearConstraint([2, 2, 2], 2), Bounds(-5, 5)]
    result = minimize(watched(lambda x: x @ x, points), [3, 0, 0], constraints=constraints, rng=0)
    assert result.success and result.x == pytest.approx([1 / 3] * 3, abs=1e-6)
    np.testing.assert_allclose(np.sum(points, axis=1), 1, atol=1e-13)


def test_equalities_that_leave_one_point():
    result = minimize(np.sum, [0, 0], constraints=LinearConstraint([[1, 1], [1, -1], [2, 0]], [3, 1, 4], [3, 1, 4]))
    assert result.success and result.nfev == 1 and result.x == pytest.approx([2, 1])


def test_integers_that_share_a_total():
    wishes, weights, points = np.array([6.2, 1.4, 8.9, 3.3]), np.arange(1, 5), []
    fun = watched(lambda x: weights @ (x - wishes) ** 2, points)
    result = minimize(fun, bounds=[(0, 12)] * 4, integrality=True, constraints=LinearConstraint([1] * 4, 12, 12), rng=0)
    grid = np.indices([13] * 4).reshape(4, -1).T
    assert (np.sum(points, axis=1) == 12).all() and (np.mod(points, 1) == 0).all()
    assert result.success and result.fun == pytest.approx(
        ((grid[grid.sum(axis=1) == 12] - wishes) ** 2 @ weights).min()
    )


def test_a_switch_that_turns_a_variable_off():
    gates = LinearConstraint([[1, 0, -10, 0], [0, 1, 0, -10]], ub=0)
    result = minimize(
        lambda x: (x[0] - 1) ** 2 + (x[1] - 3) ** 2 + 2 * x[2:].sum(),
        bounds=[(0, 10)] * 2 + [(0, 1)] * 2,
        integrality=[0, 0, 1, 1],
        constraints=gates,
        rng=0,
    )
    assert result.success and result.x == pytest.approx([0, 3, 0, 1], abs=1e-6)


@pytest.mark.parametrize(
    ("constraints", "integrality"),
    [
        (LinearConstraint([[1, 1], [1, 0]], [25, 0], [np.inf, 5]), False),
        (LinearConstraint([[2, 2], [1, 0]], [3, 0], 3), True),
    ],
)
def test_a_contradiction_costs_no_evaluation(constraints, integrality):
    result = minimize(np.sum, bounds=[(0, 9)] * 2, integrality=integrality, constraints=constraints)
    assert not result.success and result.nfev == 0 and result.stop == ["infeasible"]
    assert "entry 0 of constraint 0" in result.message and result.maxcv >= 1
