import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import LinearConstraint, NonlinearConstraint, linprog
from scipy.spatial.distance import pdist

from bench.es_designs import DESIGNS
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


@pytest.mark.parametrize("expensive", [False, True])
@pytest.mark.parametrize("name", PROBLEMS)
def test_known_optima(name, expensive):
    fun, optimum, options, constraints = PROBLEMS[name]
    result = minimize(fun, constraints=constraints, expensive=expensive, rng=1, **options)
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
        (NonlinearConstraint(lambda x: None, 0, 1), "must return a number"),
        (NonlinearConstraint(lambda x: x[x > 0], 0, 1), "values before"),
        (LinearConstraint([1, np.nan], 0), "must be finite"),
    ],
)
def test_bad_constraints_name_their_cause(constraints, cause):
    with pytest.raises(ValueError, match=cause):
        minimize(sphere, [0, 0], constraints=constraints)


def at_most(fun, limit=0.0):
    return NonlinearConstraint(fun, -np.inf, limit)


@pytest.mark.parametrize("is_linear", [True, False])
@pytest.mark.parametrize("n", [2, 3])
def test_a_volume_that_outgrows_any_penalty_does_not_run_off(n, is_linear):
    limit = LinearConstraint(np.ones(n), ub=10 * n) if is_linear else at_most(np.sum, 10 * n)
    for seed in range(3):
        result = minimize(lambda x: -x.prod(), np.arange(n), bounds=[(0, None)] * n, constraints=limit, rng=seed)
        assert result.success and result.fun == pytest.approx(-(10**n), rel=1e-9)


def test_points_spread_out_in_a_disc():
    disc = at_most(lambda x: (x.reshape(-1, 2) ** 2).sum(axis=1), 1)
    result = minimize(lambda x: -pdist(x.reshape(-1, 2)).min(), np.zeros(6), constraints=disc, rng=0)
    assert result.success and result.fun == pytest.approx(-np.sqrt(3), rel=1e-7)


def test_a_linear_objective_under_a_cubic_and_a_quadratic():
    result = minimize(lambda x: -x.sum(), [0, 0], constraints=at_most(lambda x: [x[0] ** 3 - x[1], x @ x - 2]), rng=0)
    assert result.success and result.x == pytest.approx([1, 1], abs=1e-6)


@pytest.mark.parametrize("max_evals", [30, 100, 2000, 5000])
def test_an_equality_is_met_on_any_budget(max_evals):
    shell = NonlinearConstraint(sphere, 1, 1)
    result = minimize(np.sum, np.arange(5), constraints=shell, max_evals=max_evals, rng=0)
    assert abs(sphere(result.x) - 1) <= 1e-8
    if max_evals >= 100:
        assert result.fun == pytest.approx(-np.sqrt(5), rel=1e-3)
    if max_evals >= 2000:
        assert result.success


@pytest.mark.parametrize("name", ["g05", "g07", "g10", "welded_beam", "pressure_vessel", "spring"])
def test_a_design_is_solved_in_any_units(name):
    simulate, bounds, optimum = DESIGNS[name]
    rng, (lower, upper) = np.random.default_rng(0), np.transpose(bounds)
    units = 10.0 ** rng.integers(-6, 7, len(bounds))
    offsets = 10 * units * (upper - lower) * rng.standard_normal(len(bounds))
    scales = [10.0 ** rng.integers(-9, 10, np.size(part)) for part in simulate(upper)]

    def scaled(part):
        return lambda y: scales[part] * np.array(simulate((y - offsets) / units)[part])

    constraints = [at_most(scaled(1)), NonlinearConstraint(scaled(2), 0, 0)]
    bounds = np.column_stack([lower * units + offsets, upper * units + offsets])
    result = minimize(lambda y: scaled(0)(y).item(), bounds=bounds, constraints=constraints, max_evals=500, rng=0)
    value, inequalities, equalities = simulate((result.x - offsets) / units)
    assert result.success and value == pytest.approx(optimum, rel=1e-6)
    assert max(inequalities) <= 0 and np.allclose(equalities, 0, atol=1e-7)


def test_the_pressure_vessel_with_plates_in_sixteenths_of_an_inch():
    def simulate(x):
        return DESIGNS["pressure_vessel"].simulate(x * [0.0625, 0.0625, 1, 1])

    result = minimize(
        lambda x: simulate(x)[0],
        bounds=[(1, 99)] * 2 + [(10, 200)] * 2,
        integrality=[True, True, False, False],
        constraints=at_most(lambda x: simulate(x)[1]),
        max_evals=3000,
        rng=0,
    )
    assert result.success and result.fun == pytest.approx(6059.714335, rel=1e-7)  # proved by Yang et al. (2013)


@pytest.mark.parametrize("expensive", [False, True])
def test_keep_feasible_keeps_the_objective_inside(expensive):
    def hemisphere(x):
        return -math.sqrt(1 - x @ x) - x.sum()  # raises outside

    ball = NonlinearConstraint(sphere, 0, 1, keep_feasible=True)
    result = minimize(hemisphere, [2, 2, 2], constraints=ball, expensive=expensive, rng=0)
    assert result.success and result.fun == pytest.approx(-2, rel=1e-8)


def test_an_optimum_on_a_kept_constraint():
    def fun(x):
        assert x @ x <= 1 and x[0] ** 3 <= 0.001
        return -x.sum()

    kept = NonlinearConstraint(lambda x: [x @ x, x[0] ** 3], -np.inf, [1, 0.001], keep_feasible=True)
    result = minimize(fun, np.zeros(3), constraints=kept, rng=0)
    assert result.success and result.fun == pytest.approx(-0.1 - np.sqrt(1.98), rel=1e-8)


def test_the_objective_and_the_constraints_are_called_together_once_a_point():
    calls = []

    def noting(name, fun):
        return lambda x: calls.append((name, *x)) or fun(x)

    result = minimize(noting("f", np.sum), [1, 1], constraints=at_most(noting("g", sphere), 1), rng=0)
    assert len(calls) == 2 * result.nfev
    assert all(g[0] == "g" and f[0] == "f" and g[1:] == f[1:] for g, f in zip(calls[::2], calls[1::2], strict=True))


def test_batches_and_workers_give_the_same_answer():
    call = {"x0": [1, 2], "constraints": [at_most(sphere, 1), LinearConstraint([1, 0], -0.5)], "rng": 0}
    with ThreadPoolExecutor(2) as pool:
        results = [minimize(np.sum, workers=pool, **call), minimize(lambda X: X.sum(axis=1), batched=True, **call)]
    alone = minimize(np.sum, **call)
    assert all(np.array_equal(result.x, alone.x) and result.nfev == alone.nfev for result in results)


@pytest.mark.parametrize("options", [{}, {"max_evals": 10**6}, {"max_evals": 10**6, "expensive": True}])
def test_contradictory_constraints_end_soon_and_are_named(options):
    def far_ball(x):
        return 10 * (sphere(x - 3) - 1)

    constraints = [at_most(lambda x: x[1], 100), at_most(sphere, 1), at_most(far_ball)]
    result = minimize(np.sum, np.ones(3), constraints=constraints, rng=0, **options)
    assert not result.success and "infeasible" in result.stop and result.nfev < 5000
    worst = "constraint 1 (sphere)" if sphere(result.x) - 1 > far_ball(result.x) else "constraint 2 (far_ball)"
    assert worst in result.message


def test_an_unbounded_problem_is_no_success():
    result = minimize(lambda x: -x[0], [1, 1], constraints=at_most(lambda x: x[1] ** 2, 1), rng=0)
    assert not result.success and "unbounded" in result.message


@pytest.mark.parametrize("seed", range(4))
def test_success_on_a_kinked_convex_problem_is_the_linear_programs_optimum(seed):
    rng = np.random.default_rng(seed)
    A, b, normals = rng.normal(size=(8, 4)), rng.normal(size=8), rng.normal(size=(2, 4))
    rows = np.block([[A, -np.eye(8)], [-A, -np.eye(8)], [normals, np.zeros((2, 8))]])
    optimum = linprog(np.r_[np.zeros(4), np.ones(8)], rows, np.r_[b, -b, -1, -1], bounds=(None, None)).fun
    limit = LinearConstraint(normals, ub=-1) if seed % 2 else at_most(lambda x: normals @ x, -1)
    result = minimize(lambda x: abs(A @ x - b).sum(), np.zeros(4), constraints=limit, rng=seed)
    assert result.fun == pytest.approx(optimum, rel=1e-6 if result.success else 1e-4)


@pytest.mark.parametrize("options", [{}, {"expensive": True}, {"integrality": [1, 0, 0, 0]}])
def test_a_checkpoint_resumes_anywhere(options, tmp_path):
    constraints = [LinearConstraint(np.ones(4), 1, 1), LinearConstraint([0, 1, -1, 0], 0), at_most(sphere, 3)]
    call = {"bounds": [(-2, 3)] * 4, "constraints": constraints, "restarts": 1, "rng": 0} | options

    def fun(x):
        return abs(x - [2, 0, 1, 0.3]).sum() + np.cos(5 * x).sum()

    for budget in 2, 17, 90, 201, 330:
        resumed = minimize(fun, max_evals=budget, checkpoint=tmp_path / "saved", **call)
    whole = minimize(fun, max_evals=330, **call)
    assert resumed.nfev == whole.nfev and np.array_equal(resumed.x, whole.x)


@pytest.mark.parametrize("seed", range(2))
def test_ripples_do_not_keep_the_search_from_the_tip_of_a_cone(seed):
    rng = np.random.default_rng(seed)
    edges = np.eye(6) + 0.3 * rng.random((6, 6))

    def rippled(x):
        return sphere(x + 1) + 10 * (1 - np.cos(2 * np.pi * x)).sum()

    cone = at_most(lambda x: -np.linalg.solve(edges, x))
    result = minimize(rippled, np.full(6, 4.0), bounds=[(-5, 5)] * 6, constraints=cone, max_evals=2000, rng=seed)
    assert result.fun == pytest.approx(6, rel=1e-8)
