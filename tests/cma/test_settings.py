"""The options that change the search."""

import pickle

import numpy as np
import pytest

import fastevo.cma as ours

QUIET = {"verbose": -9, "seed": 1}
START = [2.0] * 4


def sphere(x):
    return float(x @ x)


def step(es, fun=sphere):
    X = es.ask()
    es.tell(X, [fun(x) for x in X])
    return np.array(X)


CHANGES = [
    {"minstd": 0.3},
    {"maxstd": 0.3},
    {"CMA_active": False},
    {"CMA_elitist": True},
    {"CMA_elitist": "initial"},
    {"CMA_mu": 2},
    {"CMA_mu": 6},
    {"CMA_mirrors": True},
    {"CMA_mirrors": 0.3},
    {"CMA_mirrors": 2},
    {"AdaptSigma": False},
    {"AdaptSigma": ours.sigma_adaptation.CMAAdaptSigmaTPA},
]


@pytest.mark.parametrize("option", CHANGES, ids=str)
def test_each_changes_the_search_and_survives_a_pickle(option):
    plain, es = (ours.CMA([0.2] * 4, 1, QUIET | options).optimize(sphere, iterations=20) for options in ({}, option))
    assert not np.array_equal(plain.mean, es.mean)
    twin = pickle.loads(pickle.dumps(es))
    assert all(np.array_equal(step(es), step(twin)) for _ in range(5))


@pytest.mark.parametrize("option", [option for option in CHANGES if "minstd" not in option], ids=str)
@pytest.mark.parametrize("others", [{}, {"bounds": [-1, 3], "fixed_variables": {1: 0}, "CMA_diagonal": True}], ids=str)
def test_each_solves_an_ellipsoid(option, others):
    es = ours.fmin2(ours.ff.elli, START, 1, QUIET | option | others | {"ftarget": 1e-8})[1]
    assert es.best.f <= 1e-8 and es.countevals < 6000


def test_the_stds_keep_within_their_limits_through_restarts(cma):
    least, most, seen = np.array([0.01, 0, 0, 0.1]), np.array([np.inf, 0.5, 0.2, 0.3]), []
    options = QUIET | {"minstd": least, "maxstd": most, "maxiter": 40}
    cma.fmin2(sphere, [9] * 4, 1, options, restarts=1, callback=lambda es: seen.append(es.stds))
    assert len(seen) == 80 and (np.min(seen, axis=0) >= 0.999 * least).all()
    assert np.max(seen, axis=0)[1:] == pytest.approx(most[1:], rel=1e-3)


def test_the_limits_on_the_stds_can_change():
    es = ours.CMA(START, 1, QUIET | {"minstd": 0.1}).optimize(sphere, iterations=100)
    assert es.stds.min() == pytest.approx(0.1)
    es.opts["minstd"] = 0
    assert es.optimize(sphere).best.f < 1e-10
    es.opts["minstd"] = 5
    assert np.std(es.ask(1000), axis=0) == pytest.approx([5] * 4, rel=0.1)


def test_one_parent_becomes_the_mean(cma):
    es = cma.CMAEvolutionStrategy(START, 1, QUIET | {"CMA_mu": 1, "CMA_active": False})
    X = step(es)
    assert np.allclose(es.mean, min(X, key=sphere))


def test_without_the_active_update_only_the_parents_matter():
    means = []
    for order in [0, 1, 2, 3, 4, 5, 6, 7], [0, 1, 2, 3, 7, 6, 5, 4]:
        es = ours.CMA(START, 1, QUIET | {"CMA_active": False})
        for _ in range(10):
            es.tell(es.ask(), order)
        means.append(es.mean)
    assert np.allclose(*means, rtol=1e-12)


def test_sigma_stays_without_adaptation(cma):
    es = cma.CMAEvolutionStrategy([2] * 50, 0.5, QUIET | {"AdaptSigma": False})
    assert es.optimize(sphere, iterations=30).sigma == 0.5


@pytest.mark.parametrize(("rule", "n", "has_pair"), [("CMAAdaptSigmaTPA", 4, True), ("CMAAdaptSigmaCSA", 50, False)])
def test_two_point_adaptation_samples_along_the_last_shift(cma, rule, n, has_pair):
    es = cma.CMAEvolutionStrategy([2] * n, 1, QUIET | {"AdaptSigma": getattr(cma.sigma_adaptation, rule)})
    for _ in range(40):
        step(es)
    mean = es.mean.copy()
    steps = step(es) - mean
    assert any(np.allclose(a, -b, atol=0) for a in steps for b in steps) == has_pair


def test_mirrors_reverse_the_worst_steps(cma):
    es = cma.CMAEvolutionStrategy([2] * 10, 1, QUIET | {"CMA_mirrors": 2})
    worst = np.array(sorted(step(es), key=sphere)[-2:]) - 2
    steps = np.array(es.ask()) - es.mean
    cosines = steps @ worst.T / np.outer(np.linalg.norm(steps, axis=1), np.linalg.norm(worst, axis=1))
    assert (cosines.min(axis=0) < -0.98).all()


@pytest.mark.parametrize("elitist", [True, "initial"])
def test_elitism_holds_on_to_a_narrow_basin(cma, elitist):
    def needle(x):
        return sphere(x) - 1 if sphere(x) < 0.01 else sphere(x - 2)

    def final_mean(options):
        return cma.fmin2(needle, [0] * 4, 0.2, QUIET | options, init_callback=start_there)[1].result.xfavorite

    def start_there(es):
        es.inject([np.zeros(4)], force=True)

    assert np.allclose(final_mean({}), 2, atol=1e-3)
    assert np.allclose(final_mean({"CMA_elitist": elitist}), 0, atol=1e-3)


@pytest.mark.parametrize("diagonal", [False, True])
def test_randn_is_the_only_source_of_chance(cma, diagonal):
    def run(seed):
        options = {"randn": np.random.RandomState(seed).randn, "seed": np.nan, "verbose": -9, "CMA_diagonal": diagonal}
        return cma.CMAEvolutionStrategy(START, 1, options).optimize(cma.ff.elli).result

    before = np.random.get_state()[1:3]
    first, again, other = run(1), run(1), run(2)
    assert first.fbest == again.fbest != other.fbest and first.fbest < 1e-10
    if cma is ours:
        np.testing.assert_equal(np.random.get_state()[1:3], before)


@pytest.mark.parametrize("n", [4, 1001])
def test_randn_shapes_the_samples_as_the_distribution_says(n):
    rng = np.random.default_rng(0)
    es = ours.CMA([1] * n, 0.5, QUIET | {"randn": lambda *shape: rng.choice([-1.0, 1.0], shape), "AdaptSigma": False})
    assert np.allclose(abs(np.array(es.ask(30)) - 1), 0.5, rtol=0.01)
    es.optimize(ours.ff.ellirot if n < 10 else ours.ff.cigar, iterations=30)
    es.search.set_row(0, es.ask()[0], None, is_injected=False)  # this whitens the step
    assert np.allclose(abs(es.search.run.normals[0]), 1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"minstd": -1}, "minstd"),
        ({"minstd": 2, "maxstd": 1}, "minstd must be from 0 up to a positive maxstd"),
        ({"maxstd": [1, 2]}, "maxstd must have one entry"),
        ({"maxstd": "2 * N"}, "maxstd must hold real numbers"),
        ({"CMA_mu": 8}, "CMA_mu must be below the popsize of 8"),
        ({"CMA_mirrors": 5}, "CMA_mirrors"),
        ({"CMA_mirrormethod": 0}, "CMA_mirrormethod=0 is not supported"),
        ({"CMA_elitist": "always"}, "CMA_elitist"),
        ({"AdaptSigma": dict}, "AdaptSigma=.* is not supported"),
        ({"AdaptSigma": ours.CMAAdaptSigmaTPA, "integer_variables": [0]}, "no integers"),
        ({"BoundaryHandler": "BoundPenalty"}, "BoundaryHandler='BoundPenalty' is not supported"),
        ({"is_feasible": lambda x, f: f < 1}, "is_feasible=.* is not supported"),
        ({"randn": "np.random.randn"}, "randn must be a function"),
        ({"randn": lambda rows, columns: np.zeros(columns)}, r"randn\(8, 4\) must return"),
        ({"randn": lambda *shape: np.full(shape, np.nan)}, r"randn\(8, 4\) must return"),
        ({"popsize": "__import__('pathlib').Path('touched').touch()"}, "not evaluated"),
    ],
)
def test_refusals_name_the_option(options, cause, folder):
    with pytest.raises(ValueError, match=cause):
        ours.CMA(START, 1, QUIET | options).ask()
    assert not list(folder.iterdir())
