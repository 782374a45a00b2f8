import numpy as np
import pytest
from scipy.optimize import rosen

from fastevo import minimize


def sphere(x):
    return x @ x


@pytest.mark.parametrize(
    ("scale", "offset", "accuracy"), [(1e-15, 0, 1e-9), (1e-200, 0, 1e-9), (1e30, 0, 1e-9), (1, 1e9, 2e-3)]
)
def test_convergence_does_not_depend_on_the_objectives_scale(scale, offset, accuracy):
    result = minimize(lambda x: scale * sphere(x - 1) + offset, np.zeros(4), 0.5, rng=0)
    assert result.success and abs(result.x - 1).max() < accuracy


def test_a_plateau_at_the_start_widens_the_search():
    results = [minimize(lambda x: min(sphere(x - 5), 45), [0, 0], 1e-3, rng=seed) for seed in range(20)]
    assert all(result.success and result.fun < 1e-15 for result in results)


def test_a_staircase_is_descended_from_a_small_step_size():
    assert all(minimize(lambda x: np.floor(abs(x)).sum(), [20] * 5, 0.1, rng=s).fun == 0 for s in range(10))


def test_a_constant_and_an_unbounded_objective_end_without_success():
    flat, slope = (minimize(fun, [0, 0], 1.0, rng=0) for fun in (lambda x: 1.0, lambda x: x[0]))
    assert not flat.success and "flat" in flat.message
    assert not slope.success and "unbounded" in slope.message


@pytest.mark.parametrize("fun", [lambda x: x[0] ** 2, lambda x: (x[0] - x[1]) ** 2])
def test_directions_that_do_not_matter_do_not_spoil_success(fun):
    result = minimize(fun, [1, 2, 3], 1.0, rng=0)
    assert result.success and result.fun < 1e-12


def test_pure_noise_stagnates():
    noise = np.random.default_rng(0)
    assert not minimize(lambda x: noise.random(), np.zeros(10), 1.0, rng=0).success


@pytest.mark.parametrize("name", ["tolx", "tolfun", "tolfunhist", "tolfunrel"])
def test_a_looser_tolerance_stops_sooner_under_its_own_name(name):
    loose, default = (minimize(sphere, np.ones(4), 1.0, rng=0, tolerances=t) for t in ({name: 1e-4}, None))
    assert loose.stop == [name] and loose.success and loose.nfev < 0.7 * default.nfev and loose.fun < 1e-3


@pytest.mark.parametrize(
    ("name", "value"), [("maxiter", 7), ("tolfacupx", 10), ("tolconditioncov", 3), ("tolupsigma", 5)]
)
def test_the_other_limits(name, value):
    result = minimize(lambda x: 100 * (x[0] - x[1]) ** 2 + sphere(x), [1e3, 1e3], 1e-3, rng=0, tolerances={name: value})
    assert result.stop == [name] and not result.success


@pytest.mark.parametrize("tolerances", [{"tolz": 1}, {"tolx": -1}, {"tolx": "1"}])
def test_bad_tolerances_are_refused(tolerances):
    with pytest.raises(ValueError, match="tolerance"):
        minimize(sphere, [1], tolerances=tolerances)


@pytest.mark.parametrize("n", [2, 3])
@pytest.mark.parametrize("bound", [1e6, 1e10, 1e14])
def test_a_huge_descent_into_a_narrow_valley_is_no_convergence(bound, n):
    results = [minimize(rosen, bounds=[(-bound, bound)] * n, rng=seed) for seed in range(4)]
    assert all(result.success == (result.fun < 1e-9) for result in results)


@pytest.mark.parametrize("options", [{}, {"bounds": [(0, None)] * 2}, {"expensive": True}])
@pytest.mark.parametrize("units", [[1e-15, 1e-15], [1e-12, 1e-12], [1e-14, 1]])
def test_a_tiny_start_is_resolved(units, options):
    result = minimize(lambda x: sphere(x / units - 3), units, rng=0, **options)
    assert result.success and result.fun < 1e-6
