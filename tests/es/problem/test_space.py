import numpy as np
import pytest
from scipy.optimize import Bounds

from fastevo import CMAES, minimize
from fastevo.es.problem.reading import make_space


def sphere(x):
    return x @ x


def random_bounds(rng, n):
    lower = rng.normal(size=n) * 10.0 ** rng.integers(-3, 4, n)
    upper = lower + 10.0 ** rng.uniform(-3, 3, n) * (rng.random(n) > 0.2)
    start = lower + (upper - lower) * rng.choice([0, 0.01, 0.5], n)
    return start, np.where(rng.random(n) < 0.2, -np.inf, lower), np.where(rng.random(n) < 0.2, np.inf, upper)


@pytest.mark.parametrize("seed", range(30))
def test_any_position_decodes_inside_and_encodes_back(seed):
    rng = np.random.default_rng(seed)
    start, lower, upper = random_bounds(rng, 8)
    space = make_space(start, None, Bounds(lower, upper))
    centre = space.to_search(start)
    positions = centre + space.initial_stds * rng.normal(size=(50, space.n)) * 30
    points = space.to_user(positions)
    assert ((lower <= points) & (points <= upper)).all()
    np.testing.assert_allclose(space.to_user(centre[None])[0], start, rtol=1e-9)
    np.testing.assert_allclose(space.to_search(points, positions), positions, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("model", ["full", "separable", "limited"])
@pytest.mark.parametrize("options", [{}, {"restarts": 2}, {"popsize": 4}, {"sigma0": 5.0}, {"x0": 1.0}])
def test_one_variable_with_narrow_bounds(model, options):
    result = minimize(lambda x: abs(x[0] - 1 - 3e-7), bounds=[(1, 1 + 1e-6)], model=model, rng=0, **options)
    assert result.fun < 1e-12


def test_fixed_one_sided_and_badly_scaled_variables():
    optimum, units = np.array([2, 3e-7, 4e5, 7, -3]), np.array([1, 1e-6, 1e6, 1, 1])
    bounds = [(2, 2), (0, 1e-6), (0, 1e6), (0, None), (None, 0)]
    result = minimize(lambda x: sphere((x - optimum) / units), [2, 0, 1e6, 0, 0], bounds=bounds, rng=0)
    np.testing.assert_allclose(result.x, optimum, rtol=1e-8)
    assert result.success and result.nfev < 2500
    assert result.stds[0] == 0 and result.cov.shape == (5, 5) and result.history["mean"].shape[1] == 5


@pytest.mark.parametrize("bounds", [(-1e20, 1e20), (0, 1e12)])
def test_huge_bounds_do_not_loosen_the_result(bounds):
    assert minimize(lambda x: sphere(x - 3), bounds=[bounds] * 3, rng=0).fun < 1e-12


def test_all_variables_fixed():
    result = minimize(sphere, bounds=[(1, 1), (2, 2)])
    assert result.x.tolist() == [1, 2] and result.nfev == 1 and result.success


@pytest.mark.parametrize(("n", "model"), [(5, "auto"), (1000, "separable")])
def test_an_optimum_on_the_bounds_is_reached_from_inside(n, model):
    def fun(X):
        assert X.min() >= 1 and X.max() <= 3
        return (X**2).sum(axis=1)

    result = minimize(fun, bounds=Bounds(np.ones(n), 3), batched=True, target=n + 1e-8, model=model, rng=0)
    assert result.fun <= n + 1e-8


def test_an_optimum_just_inside_a_bound_is_not_mistaken_for_it():
    for seed in range(20):
        result = minimize(lambda x: sphere(x - 1e-4), bounds=[(0, 1)] * 3, rng=seed)
        np.testing.assert_allclose(result.x, 1e-4, atol=1e-9)


@pytest.mark.parametrize("integers", [slice(0, 5), slice(5, 10), slice(0, 10)])
def test_integers_stay_whole_and_do_not_get_stuck(integers):
    weights, optimum, mask = np.logspace(0, 4, 10), np.arange(10) % 5 - 2, np.zeros(10, bool)
    mask[integers] = True

    def fun(X):
        assert (X[:, mask] % 1 == 0).all()
        return (X - optimum) ** 2 @ weights

    results = [minimize(fun, bounds=[(-9.5, 9.5)] * 10, integrality=mask, batched=True, rng=s) for s in range(40)]
    assert sum(result.fun < 1e-9 for result in results) >= 39
    assert all((result.mean[mask] % 1 == 0).all() for result in results)


def test_binary_variables_and_unbounded_integers():
    assert minimize(lambda x: -x.sum(), bounds=[(0, 1)] * 30, integrality=True, rng=0).fun == -30
    assert minimize(lambda x: sphere(x - 40.2), [0, 0], 1e-3, integrality=True, rng=0).x.tolist() == [40, 40]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "x0 is needed"),
        ({"bounds": [(0, 1), (0, None)]}, "x0 is needed"),
        ({"bounds": [(-1e300, 1e300)]}, "x0 is needed"),
        ({"x0": [1e200], "bounds": [(0, 1e300)]}, "rescale variable 0"),
        ({"x0": [0, 5], "bounds": [(0, 1)] * 2}, "variable 1 is 5"),
        ({"x0": [0, np.nan]}, "variable 1 is nan"),
        ({"x0": []}, "x0 must be a vector"),
        ({"x0": [[1, 2]]}, "x0 must be a vector"),
        ({"x0": ["a"]}, "x0 must hold real numbers"),
        ({"x0": [0, 0], "sigma0": 0}, "sigma0 must be positive"),
        ({"x0": [0, 0], "sigma0": [1, np.inf]}, "sigma0 must be positive"),
        ({"x0": [0, 0], "sigma0": [1, 1, 1]}, "sigma0 must have one entry"),
        ({"x0": [0, 0, 0], "bounds": [(0, 1)] * 2}, "bounds must have one entry"),
        ({"bounds": [(0, 1), (2, 1)]}, "bounds of variable 1"),
        ({"bounds": [(0, np.nan)]}, "bounds of variable 0"),
        ({"bounds": [0, 1]}, "pair for each variable"),
        ({"bounds": [(0.2, 0.8)], "integrality": [1]}, "hold no integer"),
        ({"x0": [0, 0], "integrality": [0, 2]}, "not a list of indices"),
    ],
)
def test_bad_descriptions_name_their_cause(options, cause):
    with pytest.raises(ValueError, match=cause):
        minimize(sphere, **options)


def decay(p):
    t = np.linspace(0, 10, 30)
    return sphere(p[0] * np.exp(-p[1] * t) + p[2] - (5 * np.exp(-0.7 * t) + 1))


@pytest.mark.parametrize("upper", [100, 1e4, 1e20, 1e300, 1.7e308])
@pytest.mark.filterwarnings("error")
def test_generous_bounds_do_not_lose_a_good_start(upper):
    for seed in range(5):
        result = minimize(decay, [4, 1, 1], bounds=[(0, upper)] * 3, rng=seed)
        assert result.success and result.fun < 1e-12


@pytest.mark.parametrize("bounds", [(-5, 5), (0, 1000)])
def test_a_start_at_zero_searches_a_moderate_box_as_a_whole(bounds):
    np.testing.assert_allclose(make_space([0, 0], None, [bounds] * 2).initial_stds, 0.15 * np.ptp(bounds))


def test_a_start_drawn_from_the_box_searches_it_as_a_whole():
    assert (make_space([70, -40, 0.5, 90, 25], None, [(-100, 100)] * 5).initial_stds == 30).all()


def test_restarts_search_generous_bounds_as_a_whole():
    def two_bowls(x):
        return min(sphere(x - 1), sphere(x - 9e3) / 1e4 - 1)

    stds = {}
    options = {"x0": [2, 2], "bounds": [(0, 1e4)] * 2, "restarts": 3, "rng": 0}
    result = minimize(two_bowls, callback=lambda r: stds.setdefault(r.restarts, r.stds.max()), **options)
    assert stds[0] < 2 and stds[1] > 300 and result.fun == pytest.approx(-1)


@pytest.mark.parametrize("sign", [1, -1])
def test_one_variable_converges_on_a_bound(sign):
    results = [minimize(lambda x: sign * x[0], bounds=[(0, 1)], rng=seed) for seed in range(50)]
    assert all(result.success and result.fun == min(sign, 0) for result in results)


@pytest.mark.parametrize("sigma0", [1e-20, [1, 1e-17]])
def test_a_step_size_below_the_resolution_of_the_start_is_raised(sigma0):
    assert minimize(sphere, [1, 2], sigma0, rng=0).fun < 1e-12


@pytest.mark.parametrize("bounds", [(-3, 3), (-0.5, 3)])
def test_no_integer_is_minus_zero(bounds):
    seen = []
    minimize(lambda x: seen.extend(x) or sphere(x), [-0.2] * 3, bounds=[bounds] * 3, integrality=True, rng=0)
    assert 0 in seen and not any(np.signbit(x) for x in seen if x == 0)


def test_bounds_from_an_iterator():
    assert minimize(sphere, bounds=zip([1, 2], [5, 5], strict=True), rng=0).x.tolist() == [1, 2]


def test_too_small_a_population_for_its_integers_claims_no_success():
    options = {"bounds": [(-50, 50)] * 30, "integrality": [1, 0] * 15, "rng": 0}
    single_run = CMAES(popsize=5, **options).bare()
    while not single_run.stop():
        X = single_run.ask()
        single_run.tell(X, ((X - 1.3) ** 2).sum(axis=1))
    assert not single_run.result.success and "popsize below 12" in single_run.result.message
    for popsize in 5, None:  # the check of convergence goes on with a larger one
        result = minimize(lambda X: ((X - 1.3) ** 2).sum(axis=1), popsize=popsize, batched=True, **options)
        assert result.success and result.fun == pytest.approx(15 * 0.09)


def test_many_integers_do_not_stall_the_continuous_variables():
    options = {"bounds": [(-50, 50)] * 120, "integrality": [1, 0] * 60, "batched": True, "rng": 0}
    result = minimize(lambda X: ((X - 1.3) ** 2).sum(axis=1), **options)
    assert result.success and result.fun == pytest.approx(60 * 0.09)
