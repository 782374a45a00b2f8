import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import LinearConstraint, NonlinearConstraint

from fastevo import minimize


def sphere(x):
    return x @ x


def hs71(x):
    return x[0] * x[3] * x[:3].sum() + x[2]


def g06(x):
    return (x[0] - 10) ** 3 + (x[1] - 20) ** 3


def g06_circles(x):
    return [sphere(x - 5), sphere(x - [6, 5])]


# The optima of Hock and Schittkowski's problem 71 and of CEC 2006's g06 are the published ones.
PROBLEMS = {
    "half-space": (sphere, 0.2, {"x0": np.ones(5)}, LinearConstraint(np.ones(5), 1)),
    "plane": (sphere, 0.2, {"x0": np.ones(5)}, LinearConstraint(np.ones(5), 1, 1)),
    "inactive": (sphere, 0, {"x0": np.ones(3)}, LinearConstraint(np.ones(3), -5, 5)),
    "ten active": (
        sphere,
        10,
        {"x0": np.zeros(15)},
        LinearConstraint(sparse.eye_array(10, 15, format="csr"), 1),
    ),
    "ball": (
        np.sum,
        -2,
        {"x0": np.full(4, 3)},
        {"type": "ineq", "fun": lambda x, r: r - x @ x, "args": (1,)},
    ),
    "vertex": (lambda x: -x[0] - 2 * x[1], -7, {"x0": [0, 0]}, LinearConstraint([[1, 1], [0, 1]], ub=[4, 3])),
    "hs71": (
        hs71,
        17.0140173,
        {"bounds": [(1, 5)] * 4},
        [NonlinearConstraint(np.prod, 25, np.inf), NonlinearConstraint(sphere, 40, 40)],
    ),
    "g06": (
        g06,
        -6961.81387558,
        {"bounds": [(13, 100), (0, 100)], "restarts": 1},
        NonlinearConstraint(g06_circles, [100, 0], [np.inf, 82.81]),
    ),
    "mixed-integer": (
        lambda x: sphere(x - [2.4, 3]),
        1.16,
        {"x0": [0, 0], "integrality": [True, False]},
        LinearConstraint([1, 1], ub=4),
    ),
    "knapsack": (
        lambda x: -x @ [5, 4, 3],
        -13,
        {"bounds": [(0, 5)] * 3, "integrality": True},
        LinearConstraint([[2, 3, 1], [4, 1, 2], [3, 4, 2]], ub=[5, 11, 8]),
    ),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_known_optima(name):
    fun, optimum, options, constraints = PROBLEMS[name]
    result = minimize(fun, constraints=constraints, rng=1, **options)
    assert result.success and result.maxcv <= 1e-8
    assert result.fun == fun(result.x) == pytest.approx(optimum, rel=1e-6, abs=1e-9)


def test_the_result_is_the_best_feasible_point_evaluated():
    seen = []

    def fun(x):
        seen.append(x)
        return x.sum()

    result = minimize(fun, [1, 1], 1.0, constraints=NonlinearConstraint(sphere, 0, 1), max_evals=203, rng=0)
    assert len(seen) == 203 and min(x.sum() for x in seen) < result.fun
    assert result.fun == min(x.sum() for x in seen if sphere(x) <= 1)


def test_without_a_feasible_point_the_closest_is_returned_as_a_failure():
    result = minimize(np.sum, [1, 1], 1.0, constraints=NonlinearConstraint(sphere, -np.inf, -1), target=9, rng=0)
    assert not result.success and "No feasible point" in result.message
    assert result.maxcv == pytest.approx(1, abs=1e-3) and result.fun == result.x.sum()


def test_a_constraint_that_fails_counts_as_violated():
    constraint = NonlinearConstraint(lambda x: x[0] if x[1] > 0 else np.nan, 1, np.inf)
    result = minimize(sphere, [2, 2], 1.0, constraints=constraint, rng=0)
    assert result.x[1] > 0 and result.fun == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    ("constraints", "cause"),
    [
        (sphere, "SciPy's constraint objects"),
        (LinearConstraint([1, 1, 1], 0), "3 columns for 2"),
        (NonlinearConstraint(sphere, 1, 0), "lower limit"),
        (NonlinearConstraint(sphere, [0, 0], 1), "returns 1 values"),
    ],
)
def test_bad_constraints_name_their_cause(constraints, cause):
    with pytest.raises(ValueError, match=cause):
        minimize(sphere, [0, 0], constraints=constraints)
