import inspect
import pickle
import warnings

import numba
import numpy as np
import pytest
from scipy.optimize import rosen

from fastevo import cma_es, simple_gaussian_es, simple_gussian_es

both = pytest.mark.parametrize("strategy", [cma_es, simple_gussian_es])


def sphere(x):
    return x @ x


def residual(x):
    return abs(x[0] ** 5 + 3.4 * 4 ** x[0] - 6 * x[0] ** 2 + 4 * x[0] + 1)


def reports(strategy, *args, **options):
    seen = []
    return strategy(*args, on_generation_finish=lambda **report: seen.append(report), **options), seen


def test_the_parameters_keep_their_names_and_order():
    shared = "sample_size_scale sample_size elite_size max_generation stopfitness on_generation_finish rng"
    own = "sigma d_sigma alpha_mu alpha_sigma alpha_cp alpha_c1 alpha_clambda"
    assert " ".join(inspect.signature(cma_es).parameters) == f"dim fitness init_means {own} {shared}"
    assert " ".join(inspect.signature(simple_gussian_es).parameters) == f"dim fitness init_means init_scales {shared}"
    assert simple_gaussian_es is simple_gussian_es


def test_the_root_finding_example():
    assert all(residual(cma_es(1, residual, rng=seed)[0]) < 1e-6 for seed in range(20))


@pytest.mark.parametrize(("dim", "fitness"), [(1, sphere), (10, sphere), (100, sphere), (2, rosen), (10, rosen)])
def test_cma_es_solves(dim, fitness):
    means, C = cma_es(dim, fitness, max_generation=3000, rng=0)
    assert fitness(means) < 1e-7 and C.shape == (dim, dim) and np.linalg.eigvalsh(C).min() > 0


@pytest.mark.parametrize(("strategy", "spread"), [(cma_es, "scales"), (simple_gussian_es, "scale")])
def test_the_callback_gets_each_generations_true_best(strategy, spread):
    values = []
    result, seen = reports(
        strategy, 3, lambda x: values.append(x @ x) or values[-1], sample_size=9, max_generation=5, rng=0
    )
    assert set(seen[0]) == {"generation", "max_generation", "best_fitness", "means", spread}
    assert [report["generation"] for report in seen] == [1, 2, 3, 4, 5]
    assert [report["best_fitness"] for report in seen] == np.reshape(values, (5, 9)).min(axis=1).tolist()
    assert np.array_equal(seen[-1]["means"], result[0]) and np.array_equal(seen[-1][spread], result[1])


@both
def test_a_negative_value_ends_a_run_only_when_asked(strategy):
    options = {"sample_size": 100, "rng": 0}
    assert abs(strategy(2, lambda x: x @ x - 5, **options)[0]).max() < 1e-4
    assert len(reports(strategy, 2, lambda x: x @ x - 5, stopfitness=0, **options)[1]) == 1
    bests = [report["best_fitness"] for report in reports(strategy, 2, sphere, **options)[1]]
    assert bests[-1] <= 1e-10 < min(bests[:-1])


@both
def test_seeds(strategy):
    def run(seed, **options):
        np.random.seed(seed)
        return strategy(3, sphere, max_generation=5, **options)[0].tolist()

    assert run(1) == run(1) != run(2)
    assert run(1, rng=0) == run(2, rng=0)
    assert pickle.dumps(np.random.get_state()) == pickle.dumps(np.random.RandomState(2).get_state())


@both
def test_a_jitted_fitness_gives_the_same_run(strategy):
    def fitness(x):
        return abs(x[0]) + abs(x[1] - 1)

    assert np.array_equal(strategy(2, fitness, rng=0)[0], strategy(2, numba.njit(fitness), rng=0)[0])


@pytest.mark.parametrize("name", ["d_sigma", "alpha_sigma", "alpha_cp", "alpha_c1", "alpha_clambda"])
def test_each_rate_takes_effect(name):
    slow, quick = (cma_es(4, rosen, max_generation=20, rng=0, **{name: rate})[0] for rate in (0.2, 0.4))
    assert not np.allclose(slow, quick)


def test_zero_rates_freeze_the_covariance():
    assert np.allclose(cma_es(4, rosen, alpha_c1=0, alpha_clambda=0, max_generation=200, rng=0)[1], np.eye(4))


@pytest.mark.parametrize(("alpha_mu", "weights"), [(0.7, [1, 1, 1]), ([5, 2], [5, 2, 1]), ([4, 3, 2, 1], [4, 3, 2])])
def test_alpha_mu_weighs_the_sorted_elites(alpha_mu, weights):
    points = []
    means, _ = cma_es(2, lambda x: points.append(x) or x @ x, alpha_mu=alpha_mu, max_generation=1, rng=0)
    np.testing.assert_allclose(means, np.average(sorted(points, key=sphere)[:3], axis=0, weights=weights))


@pytest.mark.parametrize(
    "options",
    [{"elite_size": 1}, {"elite_size": 6}, {"alpha_clambda": 0.3}, {"alpha_c1": 0.2}, {"alpha_sigma": 1}],
)
def test_unusual_settings_still_converge(options):
    assert sphere(cma_es(4, sphere, max_generation=5000, rng=0, **options)[0]) < 1e-6


def test_the_simple_strategy_refits_its_elites():
    points = []
    means, scale = simple_gaussian_es(2, lambda x: points.append(x) or x @ x, max_generation=1, rng=0)
    elites = np.array(sorted(points, key=sphere)[:3])
    assert np.allclose(means, elites.mean(axis=0)) and np.allclose(scale, elites.std(axis=0))


@both
@pytest.mark.parametrize(
    "option",
    [
        {"dim": 0},
        {"fitness": 1},
        {"init_means": [1]},
        {"init_means": [1, np.nan]},
        {"sample_size": 1},
        {"elite_size": 99},
        {"max_generation": -1},
        {"stopfitness": np.nan},
        {"sample_size_scale": 0},
    ],
)
def test_bad_parameters_are_named(strategy, option):
    with pytest.raises(ValueError, match=next(iter(option))):
        strategy(**{"dim": 2, "fitness": sphere} | option)


@pytest.mark.parametrize(
    "option",
    [
        {"sigma": 0},
        {"d_sigma": 0},
        {"alpha_cp": 2},
        {"alpha_mu": [-1]},
        {"alpha_c1": 0.6, "alpha_clambda": 0.6},
    ],
)
def test_bad_rates_are_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        cma_es(2, sphere, **option)


@both
def test_fractional_sizes_are_rounded_down(strategy):
    fractional, whole = (strategy(2, sphere, sample_size=15, elite_size=size, rng=0)[0] for size in (15 / 2, 7))
    np.testing.assert_array_equal(fractional, whole)


def test_one_scale_serves_every_variable():
    one, each = (simple_gussian_es(2, sphere, init_scales=scales, rng=0)[0] for scales in (2, [2, 2]))
    np.testing.assert_array_equal(one, each)


@pytest.mark.parametrize("rates", [{"alpha_c1": 0.9}, {"alpha_clambda": 1.0}, {"d_sigma": 0.02}, {"elite_size": 1}])
@pytest.mark.parametrize("seed", range(3))
def test_extreme_rates_converge_or_warn(rates, seed):
    generations = []
    with warnings.catch_warnings(record=True, action="always") as caught:
        means, _ = cma_es(
            10,
            lambda x: 1 + x @ x,
            on_generation_finish=lambda generation, **_: generations.append(generation),
            rng=seed,
            **rates,
        )
    assert generations == list(range(1, len(generations) + 1)) and len(generations) <= 1000
    assert caught or means @ means < 1e-9 or len(generations) == 1000
