import pickle
import pickletools

import numpy as np
import pytest

from fastevo import CMAES, minimize

START = np.full(5, 2.0)


def sphere(X):
    return (np.asarray(X) ** 2).sum(axis=-1)


def finish(optimiser, choose=lambda X: X, count=None):
    while not optimiser.stop():
        X = choose(optimiser.ask(count))
        optimiser.tell(X, sphere(X))
    return optimiser.result


def test_it_makes_the_same_run_as_minimize():
    options = {"bounds": [(0.5, 4)] * 5, "rng": 3}
    result, expected = finish(CMAES(START, 1.0, **options)), minimize(sphere, START, 1.0, **options)
    assert result.success and np.array_equal(result.mean, expected.mean)
    assert result.nit == expected.nit


@pytest.mark.parametrize("model", ["full", "separable", "limited"])
@pytest.mark.parametrize("between", [False, True])
def test_a_pickle_resumes_bit_for_bit(model, between):
    original = CMAES(np.ones(60), 1.0, bounds=[(-1, 3)] * 60, integrality=np.arange(60) < 2, model=model, rng=0)
    resumed = pickle.loads(pickle.dumps(original))
    for _ in range(25):
        X = original.ask()
        assert np.array_equal(X, resumed.ask())
        resumed = pickle.loads(pickle.dumps(resumed)) if between else resumed
        for optimiser in (original, resumed):
            optimiser.tell(X, sphere(X))
        resumed = resumed if between else pickle.loads(pickle.dumps(resumed))
    assert np.array_equal(original.result.stds, resumed.result.stds)


def test_a_pickle_names_only_the_public_class():
    texts = [text for _, text, _ in pickletools.genops(pickle.dumps(CMAES(START))) if isinstance(text, str)]
    assert [text for text in texts if "fastevo" in text] == ["fastevo"]


@pytest.mark.parametrize("popsize", [8, 49])
@pytest.mark.parametrize("choose", [lambda X: X[::-1], np.ndarray.tolist, np.asfortranarray])
def test_order_and_container_do_not_matter(choose, popsize):
    result, expected = (finish(CMAES(START, 1.0, popsize=popsize, rng=0), c) for c in (choose, lambda X: X))
    assert result.nfev == expected.nfev
    np.testing.assert_allclose(result.mean, expected.mean, atol=1e-13)


@pytest.mark.parametrize("count", [1, 3, 5, 7, 9, 30])
@pytest.mark.parametrize("bounds", [None, [(-1, 3)] * 5])
def test_any_count_converges(count, bounds):
    result = finish(CMAES(START, 1.0, bounds=bounds, target=1e-10, rng=0), count=count)
    assert result.fun <= 1e-10 and result.nfev % count == 0 and result.nfev < 4000


def test_rounded_points_converge():
    assert finish(CMAES(START, 1.0, target=1e-10, rng=0), lambda X: X.astype(np.float32)).fun <= 1e-10


@pytest.mark.parametrize("value", [-1.0, 1e30])
def test_a_distant_point_is_clipped_whether_best_or_worst(value):
    optimiser = CMAES(START, 1.0, rng=0)
    X = optimiser.ask()
    values = sphere(X)
    X[0], values[0] = 1e200, value
    optimiser.tell(X, values)
    assert abs(optimiser.mean - START).max() < 3 and np.linalg.cond(optimiser.result.cov) < 5
    assert optimiser.result.fun == values.min()


def test_injected_points_are_asked_and_help():
    optimiser = CMAES(START, 1.0, bounds=[(-3, 3)] * 5, rng=0)
    optimiser.inject([np.zeros(5), np.full(5, 3)])
    X = optimiser.ask()
    assert X[:2].tolist() == [[0] * 5, [3] * 5] and len(X) == optimiser.popsize
    optimiser.tell(X, sphere(X))
    assert optimiser.result.fun == 0 and sphere(optimiser.mean) < sphere(START) / 2
    assert optimiser.ask()[0].any()


def test_injecting_the_same_bad_point_forever_does_no_harm():
    optimiser = CMAES(START, 1.0, target=1e-10, rng=0)
    while not optimiser.stop():
        optimiser.inject(START)
        X = optimiser.ask()
        optimiser.tell(X, sphere(X))
    assert optimiser.stop() == ["ftarget"] and optimiser.result.nfev < 1500


def test_an_initial_covariance_is_used():
    cov = np.array([[9.0, 2.9], [2.9, 1.0]])
    np.testing.assert_allclose(CMAES([0, 0], 2.0, cov=cov).result.cov, 4 * cov)


@pytest.mark.parametrize("cov", [np.eye(3), [[1, 2], [2, 1]], [[1, 0.5], [0, 1]], [[np.nan, 0], [0, 1]]])
def test_a_bad_covariance_is_refused(cov):
    with pytest.raises(ValueError, match="cov must"):
        CMAES([0, 0], cov=cov)


def test_a_refused_tell_loses_nothing():
    optimiser, twin = (CMAES(START, 1.0, bounds=[(0, 4)] * 5, rng=0) for _ in range(2))
    X, _ = optimiser.ask(), twin.ask()
    values = sphere(X)
    for arguments, cause in [
        ((X, values[1:]), "one value"),
        ((X[:, 1:], values), "5 columns"),
        ((X + 9, values), "within the bounds"),
        ((X * np.nan, values), "finite"),
        ((X, [None] * len(X)), "real number"),
    ]:
        with pytest.raises(ValueError, match=cause):
            optimiser.tell(*arguments)
    for each in (optimiser, twin):
        each.tell(X, values)
    assert np.array_equal(optimiser.ask(), twin.ask()) and optimiser.result.nfev == len(X)


def test_asking_one_at_a_time_makes_the_same_run():
    single, whole = (CMAES(START, 1.0, bounds=[(0.5, 4)] * 5, rng=0) for _ in range(2))
    for _ in range(20):
        X = [single.ask(1)[0] for _ in range(single.popsize)]
        assert np.array_equal(X, whole.ask())
        for each in (single, whole):
            each.tell(X, sphere(X))


def test_points_of_earlier_asks_keep_their_steps_through_a_pickle():
    optimiser, twin = (CMAES(START, 1.0, rng=0) for _ in range(2))
    X, _ = optimiser.ask(), twin.ask()
    optimiser.ask(20)
    optimiser = pickle.loads(pickle.dumps(optimiser))
    for each in (optimiser, twin):
        each.tell(X, sphere(X))
    np.testing.assert_allclose(optimiser.result.cov, twin.result.cov, rtol=1e-12)


def test_points_at_a_bound_may_be_told_in_single_precision():
    optimiser = CMAES(bounds=[(0, 0.1)] * 3, rng=0)
    for _ in range(60):
        X = optimiser.ask().astype(np.float32)
        optimiser.tell(X, -X.sum(axis=1))
    assert optimiser.result.x.tolist() == [0.1] * 3
    with pytest.raises(ValueError, match="within the bounds"):
        optimiser.tell([0.1, 0.1, 0.10001], [0])


def test_a_population_with_one_parent_claims_no_convergence():
    optimiser = CMAES([1, 1], 1.0, popsize=2, rng=0, tolerances={"tolx": 1e-2})
    while not optimiser.stop():
        X = optimiser.ask()
        optimiser.tell(X, (X * X).sum(axis=1))
    assert optimiser.stop() == ["tolx"] and not optimiser.result.success


ROOT = np.linalg.qr(np.random.default_rng(0).normal(size=(10, 10)))[0] * np.logspace(0, 2, 10)


def evaluations_to_target(fun, work, seeds=range(5)):
    counts = []
    for seed in seeds:
        optimiser, queue, rng = CMAES(np.ones(10), 1.0, target=1e-9, rng=seed), [], np.random.default_rng(seed)
        while not optimiser.stop():
            work(optimiser, fun, queue, rng)
        assert optimiser.stop() == ["ftarget"]
        counts.append(optimiser.result.nfev)
    return np.median(counts)


def in_parts(size):
    def work(optimiser, fun, queue, rng):
        X = rng.permutation(optimiser.ask())
        for first in range(0, len(X), size):
            optimiser.tell(X[first : first + size], fun(X[first : first + size]))

    return work


@pytest.mark.parametrize("fun", [sphere, lambda X: sphere(X @ ROOT)])
@pytest.mark.parametrize("size", [1, 5])
def test_results_told_in_parts_cost_nothing(fun, size):
    assert evaluations_to_target(fun, in_parts(size), [0]) <= evaluations_to_target(fun, in_parts(10), [0])


@pytest.mark.parametrize("fun", [sphere, lambda X: sphere(X @ ROOT)])
@pytest.mark.parametrize(("workers", "lost", "allowed"), [(1, 0, 1.0), (4, 0.2, 1.5), (10, 0, 1.8), (40, 0, 3)])
def test_a_job_queue_with_late_and_lost_results_converges(fun, workers, lost, allowed):
    def work(optimiser, fun, queue, rng):
        queue += list(optimiser.ask(workers - len(queue)))
        x = queue.pop(rng.integers(workers))
        if rng.random() >= lost:
            optimiser.tell([x], [fun(x)])

    late, whole = (evaluations_to_target(fun, way, range(3)) for way in (work, in_parts(10)))
    assert late <= allowed * whole, late / whole


def valley(X):
    return sphere((np.asarray(X) - 1) * [1, 2, 4, 8, 16])


@pytest.mark.parametrize("mode", [{"expensive": True}, {"restarts": 2}, {"noisy": True, "max_evals": 300}])
def test_each_mode_makes_the_search_of_minimize_through_pickles(mode):
    options = {"bounds": [(-3, 4)] * 5, "rng": 0, **mode}
    optimiser = CMAES(**options)
    while not optimiser.stop():
        X = optimiser.ask()
        if optimiser.search.progress.evaluations % 13 == 0:
            optimiser = pickle.loads(pickle.dumps(optimiser))
        optimiser.tell(X, valley(X))
    result, expected = optimiser.result, minimize(valley, **{"restarts": 0} | options)
    assert (result.success, result.restarts) == (expected.success, expected.restarts)
    assert result.fun == pytest.approx(expected.fun, abs=1e-12) and result.nfev == pytest.approx(expected.nfev, rel=0.1)


@pytest.mark.parametrize("expensive", [False, True])
@pytest.mark.parametrize("noisy", [False, True])
def test_told_constraints_combine_with_each_mode(expensive, noisy):
    budget, rng = 150 if expensive else 1500, np.random.default_rng(0)
    optimiser = CMAES(bounds=[(-3, 4)] * 3, expensive=expensive, noisy=noisy, max_evals=budget, rng=0)
    while not optimiser.stop():
        X = optimiser.ask()
        optimiser.tell(X, sphere(X) + noisy * rng.normal(0, 0.05, len(X)), constraints=1 - X[:, :2])
    result = optimiser.result
    assert result.maxcv == 0 and sphere(result.x) == pytest.approx(2, abs=0.2 if noisy else 1e-5)


def test_bad_constraints_lose_nothing():
    optimiser = CMAES(START, 1.0, rng=0)
    X = optimiser.ask()
    optimiser.tell(X[:1], [0], constraints=[-1, -1])
    for G, cause in (np.zeros((3, 2)), "a row for each"), (np.zeros(len(X) - 1), "2 columns before"):
        with pytest.raises(ValueError, match=cause):
            optimiser.tell(X[1:], sphere(X[1:]), constraints=G)
    optimiser.tell(X[1:], sphere(X[1:]), constraints=np.zeros((len(X) - 1, 2)))
    assert (optimiser.result.nit, optimiser.result.nfev) == (1, len(X))


@pytest.mark.parametrize("expensive", [False, True])
def test_a_queue_that_loses_results_still_ends_in_success(expensive):
    optimiser, queue, rng = (
        CMAES(START, 1.0, expensive=expensive, max_evals=20_000, rng=0),
        [],
        np.random.default_rng(0),
    )
    while not optimiser.stop():
        queue += list(optimiser.ask(4 - len(queue)))
        x = queue.pop(rng.integers(4))
        if rng.random() > 0.2:
            optimiser.tell(x, [valley(x)])
    assert optimiser.result.success and optimiser.result.fun < 1e-12 and optimiser.result.nfev < 6000


def test_a_caller_who_changes_every_point_still_gets_a_stop():
    optimiser = CMAES(START, 1.0, max_evals=20_000, rng=0)
    while not optimiser.stop():
        X = optimiser.ask().round(3)
        optimiser.tell(X, valley(X))
    assert optimiser.result.fun < 1e-5 and optimiser.result.nfev < 5000


def test_points_that_come_back_rounded_keep_their_steps():
    exact, rounded = (CMAES(START, 1.0, rng=0) for _ in range(2))
    for _ in range(10):
        X, Y = exact.ask(), rounded.ask().astype(np.float32)
        exact.tell(X, sphere(X))
        rounded.tell(Y, sphere(Y))
    assert np.array_equal(exact.result.cov, rounded.result.cov) and rounded.result.fun == sphere(
        rounded.result.x.astype("f4")
    )
