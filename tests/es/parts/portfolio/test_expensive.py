import numpy as np
import pytest
from scipy.optimize import linprog, rosen

from fastevo import minimize

ROTATION = np.linalg.qr(np.random.default_rng(0).normal(size=(4, 4)))[0]
BOX = {"bounds": [(-3, 4)] * 4}


def ellipsoid(x):
    return np.logspace(0, 5, 4) @ (ROTATION @ (x - 1.3)) ** 2


def rastrigin(x):
    z = ROTATION @ (x - 1)
    return (z * z + 10 - 10 * np.cos(2 * np.pi * z)).sum()


PROBLEMS = {
    "ellipsoid": (ellipsoid, {"x0": np.zeros(4)}),
    "rosenbrock": (rosen, BOX),
    "cone": (lambda x: np.sqrt(ellipsoid(x)), BOX),
    "on a bound": (ellipsoid, {"bounds": [(-3, 1), (None, 5), (2, None), (0, 3)], "x0": [1, 0, 3, 0]}),
    "fixed variable": (ellipsoid, {"bounds": [(-3, 4), (1, 1), (-3, 4), (-3, 4)]}),
    "mixed integers": (lambda x: np.sum((ROTATION @ x - 1.2) ** 2), BOX | {"integrality": [1, 0, 1, 0]}),
    "integers": (lambda x: np.sum((ROTATION @ x - 1.2) ** 2), BOX | {"integrality": True}),
    "one variable": (lambda x: np.cosh(x[0] - 1), {"x0": [-2]}),
    "failing start": (lambda x: ellipsoid(x) if x[0] > 0.1 else np.nan, {"x0": np.zeros(4)}),
    "tiny values": (lambda x: 1e-100 * ellipsoid(x), BOX),
    "bounds for infinity": (ellipsoid, {"bounds": [(-1e20, 1e20)] * 4}),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_it_reaches_the_same_minimum_in_fewer_evaluations(name):
    (fun, options), seen = PROBLEMS[name], []
    plain = minimize(fun, rng=0, **options)
    result = minimize(lambda x: seen.append(x) or fun(x), rng=0, expensive=True, **options)
    share = 0.85 if name in ("cone", "mixed integers") else 0.33  # Rough ones take about half, by the luck of rounding.
    assert result.success and result.nfev == len(seen) < share * plain.nfev
    assert result.fun == fun(result.x) == np.nanmin([fun(x) for x in seen])
    np.testing.assert_allclose(result.x, plain.x, atol=1e-4)
    lower, upper = np.array(options.get("bounds", [(None, None)]), float).T
    assert not ((seen < lower) | (seen > upper)).any()
    assert not (np.array(seen) * options.get("integrality", 0) % 1).any()


@pytest.mark.parametrize("seed", range(12))
def test_it_does_not_come_to_rest_on_an_edge(seed):
    rng = np.random.default_rng(seed)
    matrix, data = rng.normal(size=(8, 6)) * np.logspace(0, 2, 8)[:, None], 10 * rng.normal(size=8)
    # The least sum of absolute residuals is a linear program.
    sides = np.block([[matrix, -np.eye(8)], [-matrix, -np.eye(8)]])
    least = linprog(np.arange(14) >= 6, sides, np.r_[data, -data], bounds=(None, None)).fun
    result = minimize(lambda x: abs(matrix @ x - data).sum(), np.zeros(6), 1.0, expensive=True, rng=seed)
    assert result.fun == pytest.approx(least, abs=1e-4)


def test_a_rugged_function_is_not_left_in_the_nearest_dent():
    options = {"x0": np.full(4, -3.0), "sigma0": 2.0, "expensive": True}
    assert np.median([minimize(rastrigin, rng=seed, **options).fun for seed in range(5)]) < 10
    result = minimize(rastrigin, rng=0, max_evals=30_000, target=1e-8, **options)
    assert result.fun <= 1e-8 and result.stop[0] == "ftarget"


def test_a_narrow_well_at_the_start_is_converged_on():
    result = minimize(lambda x: np.floor(x @ x) - 9 * (abs(x - 2).max() < 0.01), [2, 2], 1.0, expensive=True, rng=0)
    assert result.fun == -2 and result.success and abs(result.mean - 2).max() < 0.02


@pytest.mark.parametrize("budget", [1, 2, 5, 6, 17, 100, 333])
def test_the_budget_is_a_hard_cap(budget):
    seen = []
    result = minimize(lambda x: seen.append(x) or rastrigin(x), max_evals=budget, expensive=True, rng=0, **BOX)
    assert result.nfev == len(seen) == budget and result.stop[0] == "maxfevals"


@pytest.mark.parametrize("how", [{"workers": map}, {"batched": True}, {"timeout": 1e6}])
def test_the_result_does_not_depend_on_how_points_are_evaluated(how):
    options = {"max_evals": 1500, "expensive": True, "rng": 1, **BOX}
    fun = (lambda X: [rastrigin(x) for x in X]) if "batched" in how else rastrigin
    np.testing.assert_equal(dict(minimize(fun, **options, **how)), dict(minimize(rastrigin, **options)))


def test_the_callback_and_the_history_follow_the_descent():
    counts = []
    result = minimize(rosen, expensive=True, callback=lambda r: counts.append(r.nit) or r.nit == 5, rng=0, **BOX)
    assert counts == [1, 2, 3, 4, 5] == result.history["nit"].tolist() and result.stop == ["callback"]


@pytest.mark.parametrize("fun", [lambda x: np.nan, lambda x: 1.0, lambda x: x.sum()])
def test_an_objective_without_a_minimum_ends_in_failure(fun):
    assert not minimize(fun, np.zeros(3), expensive=True, rng=0).success


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "separable"}, "full model"),
        ({"x0": np.zeros(1001)}, "1000 variables"),
    ],
)
def test_what_it_cannot_do_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        minimize(rosen, expensive=True, **{"x0": [0, 0]} | options)


@pytest.mark.parametrize("max_evals", [None, 3000])
def test_an_unbounded_objective_is_no_success(max_evals):
    result = minimize(lambda x: x[0] + x[1] ** 2, [2, 2], expensive=True, max_evals=max_evals, rng=0)
    assert not result.success and "unbounded" in result.message


@pytest.mark.parametrize("seed", range(8))
def test_a_region_of_failures_in_the_way_is_no_minimum(seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(2, 6)
    normal = rng.uniform(0.1, 1, n)
    least = 1 / (normal @ normal)  # on the region's edge, where `normal @ x` is 1

    def fun(x):
        return x @ x if normal @ x >= 1 else np.nan

    result = minimize(fun, rng.uniform(3, 9, n), expensive=True, rng=seed)
    assert not result.success or result.fun < least + 1e-6
