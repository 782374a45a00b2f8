"""Tests that take the `cma` fixture are programs that run under both pycma and fastevo."""

import math
import pickle
import pickletools
import time

import cma as pycma
import numba
import numpy as np
import pytest

import fastevo.cma as ours

QUIET = {"verbose": -9, "seed": 1}
START = [2.0, 2.0, 2.0]


def sphere(x, centre=0.0):
    return float(np.sum((x - centre) ** 2))


def loop(es, fun=sphere, generations=math.inf):
    while not es.stop() and es.countiter < generations:
        X = es.ask()
        es.tell(X, [fun(x) for x in X])
    return es


def test_ask_and_tell(cma):
    es = cma.CMAEvolutionStrategy(START, 0.5, QUIET)
    assert es.stop() == {} and es.result.xbest is None and es.best.f == math.inf
    assert (es.sigma, es.popsize, es.N, es.mean.tolist(), type(es.ask())) == (0.5, 7, 3, START, list)
    result = loop(es, cma.ff.rosen).result
    assert np.allclose(result.xbest, 1, atol=1e-5) and np.allclose(result.xfavorite, es.mean)
    names = "xbest", "fbest", "evals_best", "evaluations", "iterations", "xfavorite", "stds", "stop"
    assert all(np.array_equal(result[i], getattr(result, name)) for i, name in enumerate(names))
    assert result.evaluations == es.countevals == 7 * es.countiter >= es.best.evals
    assert es.best.get()[1] == result.fbest == cma.ff.rosen(es.best.x) and es.C.shape == (3, 3)


def test_fmin_returns_the_result_and_the_strategy(cma):
    result = cma.fmin(sphere, START, 1, QUIET | {"maxiter": 30}, args=(1.5,))
    assert len(result) == 11 and result[-3] == {"maxiter": 30} and result[3:5] == (211, 30)
    assert np.allclose(result[0], 1.5, atol=0.1) and result[-2].best.f == result[1]


def test_both_need_about_as_many_evaluations():
    theirs, mine = (c.fmin2(c.ff.elli, [1] * 6, 1, QUIET)[1].countevals for c in (pycma, ours))
    assert 0.3 < mine / theirs < 1.1


def noise(x, rng=np.random.default_rng(0)):  # noqa: B008
    return rng.random()


@pytest.mark.parametrize(
    ("name", "value", "fun", "others"),
    [
        ("maxiter", 5, sphere, {}),
        ("maxfevals", 40, sphere, {}),
        ("ftarget", 1e-3, sphere, {}),
        ("tolfun", 1e-3, sphere, {}),
        ("tolfunhist", 1e-3, sphere, {}),
        ("tolfunrel", 1e-3, sphere, {}),
        ("tolx", 1e-2, sphere, {}),
        ("tolfacupx", 50, np.sum, {}),
        ("tolconditioncov", 100, lambda x: sphere(x) + 1e6 * x.sum() ** 2, {}),
        ("tolflatfitness", 4, lambda x: 1.0, {"tolfun": 0}),
        ("tolstagnation", 50, noise, {"tolfacupx": 1e30, "tolx": 0, "tolxstagnation": False, "popsize": 20}),
        ("tolxstagnation", [0.1, 5, 0.1], sphere, {}),
        ("timeout", 0.01, lambda x: time.sleep(0.001) or sphere(x), {}),
    ],
)
def test_each_stop_has_its_key_and_value(cma, name, value, fun, others):
    options = QUIET | others | {name: value}
    assert loop(cma.CMAEvolutionStrategy(START, 1, options), fun).stop() == {name: value}
    assert ours.fmin2(fun, START, 1, options)[1].stop()[name] == value


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ([1, None], [1, 1, 1]),
        ([[1, None, -1], 5], [1, 0, 0]),
        ([[0.5, 1], [3, np.inf, None]], [0.5, 1, 1]),
        ((np.array([1, -1, 1]), np.full(3, 3)), [1, 0, 1]),
        ([None, None], [0, 0, 0]),
    ],
)
def test_bounds(cma, bounds, expected):
    x, _ = cma.fmin2(sphere, START, 0.5, QUIET | {"bounds": bounds, "tolfun": 1e-7})
    assert np.allclose(x, expected, atol=1e-3)


def test_fixed_variables_and_stds(cma):
    es = cma.CMAEvolutionStrategy(START, 0.5, QUIET | {"fixed_variables": {1: 7}, "CMA_stds": [10, 1, 0.1]})
    assert (es.N, es.sigma, es.mean.shape) == (2, 0.5, (2,)) and np.allclose(es.stds, [5, 0.05], rtol=1e-3)
    assert np.allclose(loop(es).result.xbest, [0, 7, 0], atol=1e-4) and es.result.xfavorite[1] == 7


def test_integer_variables(cma):
    x, _ = cma.fmin2(sphere, START, 2, QUIET | {"integer_variables": [0, 2]}, args=(5.3,))
    assert np.allclose(x, [5, 5.3, 5], atol=1e-4)


@pytest.mark.parametrize("diagonal", [True, 10])
def test_diagonal(cma, diagonal):
    assert cma.fmin2(cma.ff.elli, START, 1, QUIET | {"CMA_diagonal": diagonal, "ftarget": 1e-4})[1].best.f <= 1e-4


def test_restarts_grow_the_population_and_call_x0(cma):
    starts, sizes = [], []

    def x0():
        starts.append(np.full(3, float(len(starts))))
        return starts[-1]

    def note(es):
        sizes.append((es.popsize, es.mean[0]))

    _, es = cma.fmin2(sphere, x0, 1, QUIET | {"maxiter": 5, "popsize": 6}, restarts=2, incpopsize=3, init_callback=note)
    assert sizes == [(6, 0), (18, 1), (54, 2)] and es.countevals == 5 * 78 + 3 and es.countiter == 5


def test_bipop_solves_rastrigin_with_small_runs_between():
    sizes = []
    options = QUIET | {"ftarget": 1e-8}
    _, es = ours.fmin2(
        ours.ff.rastrigin,
        [3] * 8,
        3,
        options,
        restarts=9,
        bipop=True,
        init_callback=lambda es: sizes.append(es.popsize),
    )
    assert es.best.f <= 1e-8 and sizes != sorted(sizes)


def test_parallel_objective_and_callbacks(cma):
    seen = []

    def batch(X, centre):
        assert isinstance(X, list)
        return [sphere(x, centre) for x in X]

    options = QUIET | {"termination_callback": lambda es: es.countiter == 4}
    _, es = cma.fmin2(
        None, START, 1, options, (1.0,), parallel_objective=batch, callback=lambda es: seen.append(es.countiter) or True
    )
    assert seen == [1, 2, 3, 4] and list(es.stop()) == ["callback"] and es.countevals == 29


def test_optimize_goes_on_when_a_limit_is_raised(cma):
    es = cma.CMAEvolutionStrategy(START, 1, QUIET | {"maxiter": 10})
    assert es.optimize(sphere, iterations=3).countiter == 3
    assert es.optimize(sphere, maxfun=10, args=(1.0,)).countiter == 5
    assert es.optimize(sphere).countiter == 10
    assert es.optimize(sphere).countiter == 11
    es.opts.set({"maxiter": 20})
    assert es.optimize(sphere).stop() == {"maxiter": 20}


def test_inject_and_resample(cma):
    es = cma.CMAEvolutionStrategy(START, 1, QUIET | {"ftarget": 1e-6})
    es.inject([[1.0, 1.0, 1.0]], force=True)
    X = es.ask()
    assert X[0].tolist() == [1, 1, 1]
    while not es.stop():
        for i in range(len(X)):
            while X[i][0] < -0.1:
                X[i] = es.ask(1)[0]
        es.tell(X, [sphere(x) for x in X])
        X = es.ask()
    assert es.best.f <= 1e-6 and es.countiter < 100


def test_options_by_abbreviation_and_in_any_numeric_type(cma):
    options = cma.CMAOptions()
    options.set("tolfun", "1e-3")
    options.update(QUIET, popsize=np.float64(9.0), maxiter=np.int32(500))
    es = cma.CMAEvolutionStrategy(START, 1, options)
    assert es.popsize == 9 and loop(es).stop() == {"tolfun": 1e-3}
    assert cma.CMAEvolutionStrategy(START, 1, QUIET | {"maxfeval": 1e2}).opts["maxfevals"] == 100


def test_defaults_are_pycmas():
    theirs, mine = (c.CMAEvolutionStrategy([0] * 12, 1, QUIET | {"popsize": 11}).opts for c in (pycma, ours))
    for name in [*ours.CMAOptions("tolf"), "tolx", "tolupsigma", "tolconditioncov", "maxiter", "ftarget", "timeout"]:
        assert mine[name] == theirs[name]
    for name in pycma.CMAOptions():
        assert name in ours.CMAOptions({name: None})


def test_display(cma, capsys):
    es = cma.CMAEvolutionStrategy(START, 1, {"verb_disp": 10, "verb_log": 0, "maxiter": 25, "seed": 1})
    es.optimize(sphere)
    lines = capsys.readouterr().out.splitlines()
    rows = [line.split() for line in lines if line[:5].strip().isdigit()]
    assert {1, 2, 3, 10, 20, 25} <= {int(row[0]) for row in rows} and rows[-1][1] == "175" and len(rows[-1]) == 8
    assert lines[1].startswith("Iterat #Fevals") and lines[-4].startswith("termination on {'maxiter': 25}")
    cma.fmin2(sphere, START, 1, QUIET | {"maxiter": 5})
    assert not capsys.readouterr().out


def test_every_way_to_run_makes_the_same_run():
    options = {"seed": 0, "bounds": [1, 4], "eval_final_mean": False, "verb_disp": 7}
    means = [
        loop(ours.CMA(START, 1, options)).mean,
        ours.CMA(START, 1, options).optimize(sphere).mean,
        ours.fmin2(sphere, START, 1, options, callback=lambda es: None)[1].mean,
        ours.fmin2(sphere, START, 1, options | {"verbose": -9})[1].mean,
    ]
    assert all(np.array_equal(mean, means[0]) for mean in means)


@pytest.mark.parametrize("budget", [1, 5, 21, 100.5])
@pytest.mark.parametrize("callback", [None, lambda es: None])
def test_maxfevals_is_a_hard_cap(budget, callback):
    calls = []
    options = QUIET | {"maxfevals": budget}
    _, es = ours.fmin2(lambda x: calls.append(x) or sphere(x), START, 1, options, restarts=3, callback=callback)
    assert len(calls) == es.countevals == int(budget) and list(es.stop()) == ["maxfevals"]
    es.opts["maxfevals"] = math.inf
    assert loop(es).best.f < 1e-10


@pytest.mark.parametrize("between", [False, True])
def test_a_pickle_resumes_bit_for_bit(between):
    options = QUIET | {"bounds": [-1, 4], "fixed_variables": {0: 1}, "CMA_stds": [2, 3], "tolxstagnation": True}
    es = loop(ours.CMA(START, 0.3, options), generations=5)
    X = es.ask() if between else None
    saved = es.pickle_dumps()
    twin = pickle.loads(saved)
    for each in (es, twin) * between:
        each.tell(X, [sphere(x) for x in X])
    assert repr(loop(es).result) == repr(loop(twin).result) and es.sigma == twin.sigma
    texts = {text for _, text, _ in pickletools.genops(saved) if isinstance(text, str) and "fastevo" in text}
    assert texts == {"fastevo", "fastevo.cma"}


def test_all_that_fmin_returns_can_be_pickled():
    result = ours.fmin(sphere, START, 1, QUIET)
    restored = pickle.loads(pickle.dumps((result, result[-2].result, result[-2].opts)))
    assert restored[0][1] == restored[1].fbest == result[1] and restored[2] == result[-2].opts


def test_mean_and_sigma_can_be_set():
    es = ours.CMA(START, 1, QUIET | {"CMA_stds": [1, 2, 3], "bounds": [-50, 50]})
    es.mean, es.sigma = [5, 6, 7], 1e-6
    assert np.allclose(es.ask(), [5, 6, 7], atol=1e-4) and np.allclose(es.stds, [1e-6, 2e-6, 3e-6], atol=0)


def test_no_files_and_no_global_state(folder):
    before = np.random.get_state()[1:3]
    es = ours.fmin2(sphere, [2.0], 1, {"verb_log": 1, "verb_filenameprefix": "out/", "bounds": [1.9, 2.1]})[1]
    es.logger.add()
    assert es.best.x == pytest.approx([1.9]) and not list(folder.iterdir())
    np.testing.assert_equal(np.random.get_state()[1:3], before)
    again = ours.fmin2(sphere, [2.0], 1, es.opts)[1]
    assert again.countevals == es.countevals and again.sigma == es.sigma


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"max_iter": 5}, "unknown option 'max_iter': did you mean maxiter"),
        ({"tol": 5}, "unknown option"),
        ({"CMA_on": 0}, "CMA_on=0 is not supported"),
        ({"transformation": [abs, abs]}, "not supported"),
        ({"maxiter": "100 * N"}, "not evaluated"),
        ({"popsize": 1}, "popsize"),
        ({"seed": -1}, "seed"),
        ({"bounds": [(0, 3)] * 3}, r"\[lower, upper\]"),
        ({"bounds": [3, 4]}, "outside the bounds: variable 0"),
        ({"CMA_stds": [1, 2]}, "CMA_stds"),
        ({"integer_variables": [3]}, "indices"),
        ({"integer_variables": 1}, "indices"),
        ({"integer_variables": [True, False, True]}, "indices"),
        ({"fixed_variables": [1]}, "dictionary"),
        ({"termination_callback": 3}, "function"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        ours.CMA(START, 1, options)


def test_other_refusals():
    with pytest.raises(ValueError, match="gradf is not supported"):
        ours.fmin2(sphere, START, 1, gradf=lambda x: 2 * x)
    with pytest.raises(ValueError, match="x0 must hold real numbers"):
        ours.fmin2(sphere, "3 * [1]", 1)
    with pytest.raises(ValueError, match="cannot change"):
        ours.CMA(START, 1, QUIET).opts["popsize"] = 20


def test_a_jitted_objective_and_processes_make_the_same_run():
    def fun(x, centre):
        return (x[0] - centre) ** 2 + x[1] ** 2 + x[2] ** 2

    plain, jitted, spread = (
        ours.CMA(START, 1, QUIET).optimize(f, iterations=12, args=(1.0,), n_jobs=jobs)
        for f, jobs in ((fun, 0), (numba.njit(fun), 0), (fun, 2))
    )
    assert repr(plain.result) == repr(jitted.result) == repr(spread.result)


def test_generations_of_nan_do_not_end_a_run():
    def fun(x):
        return sphere(x) if x[0] < 0.5 else math.nan

    assert ours.fmin2(fun, START, 0.3, QUIET)[1].best.f < 1e-10
    assert ours.fmin2(lambda x: math.nan, START, 0.3, QUIET)[0] is None


def test_the_matrix_leaves_out_the_given_stds_and_has_its_axes(cma):
    es = cma.CMAEvolutionStrategy(START, 0.5, QUIET | {"CMA_stds": [1, 10, 100], "bounds": [[], []]})
    np.testing.assert_allclose(es.C, np.eye(3), atol=1e-3)
    np.testing.assert_allclose(es.B * es.D**2 @ es.B.T, es.C, atol=1e-9)
    assert es.sp.popsize == es.popsize and "tolfun" in cma.CMAOptions.defaults()


@pytest.mark.parametrize(("asked", "told"), [(10, 8), (8, 8), (12, 12), (25, 25)])
def test_telling_fewer_or_more_points_than_a_population_is_as_efficient_as_in_pycma(asked, told):
    def evaluations(cma):
        es = cma.CMAEvolutionStrategy([1] * 10, 1, QUIET | {"ftarget": 1e-8})
        while not es.stop():
            X = es.ask(asked)[:told]
            es.tell(X, [cma.ff.elli(x, cond=100) for x in X])
        assert "ftarget" in es.stop()
        return es.countevals

    assert evaluations(ours) < 1.15 * evaluations(pycma)


def test_asking_around_another_point(cma):
    es = cma.CMAEvolutionStrategy(START, 0.5, QUIET | {"bounds": [-10, 10]})
    assert np.allclose(es.ask(1, sigma_fac=0), [START])
    X = np.array(es.ask(2000, [0, 1, 2], 0.1))
    assert np.allclose(X.mean(axis=0), [0, 1, 2], atol=0.01) and np.allclose(X.std(axis=0), 0.05, rtol=0.1)
    assert loop(es).best.f < 1e-10


def test_evaluations_made_elsewhere_count_against_the_budget(cma):
    es = cma.CMAEvolutionStrategy(START, 1, QUIET | {"maxfevals": 150, "verb_append": 100})
    es.countevals += 20
    es.tell(*es.ask_and_eval(sphere, evaluations=3))
    assert es.countevals == 141 and not es.stop()
    assert loop(es).countiter == 3 and list(es.stop()) == ["maxfevals"]


def test_a_better_point_from_elsewhere_becomes_the_result(cma):
    es = loop(cma.CMAEvolutionStrategy(START, 1, QUIET), generations=3)
    best = cma.optimization_tools.BestSolution()
    best.update([np.ones(3), np.zeros(3)], None, [3.0, -1.0], 50)
    es.best.update(best)
    for each in es, pickle.loads(es.pickle_dumps()):
        assert (each.result.fbest, each.result.evals_best) == (-1, 50)
        assert not each.result.xbest.any()


@pytest.mark.parametrize("diagonal", [False, True])
def test_the_attributes_that_libraries_read(cma, diagonal):
    es = cma.CMAEvolutionStrategy(START, 1, QUIET | {"CMA_diagonal": diagonal, "CMA_stds": [1, 2, 3]})
    loop(es, lambda x: sphere(x * [1, 10, 100]), generations=60)
    assert np.allclose(es.sigma * (es.sigma_vec * es.dC**0.5), es.stds, atol=0)
    assert np.allclose(es.gp.pheno(es.mean, into_bounds=es.boundary_handler.repair), es.result.xfavorite)
    assert es.result.asdict["fbest"] == es.best.f <= es.best.last.f
    if not diagonal:
        assert es.condition_number == pytest.approx(np.linalg.cond(es.C), rel=0.5) and es.condition_number > 1e3
        assert np.allclose(es.sm.eigenspectrum, es.D**2, rtol=0.5)
        assert np.allclose(es.sm.correlation_matrix * np.sqrt(np.outer(es.dC, es.dC)), es.C, atol=0)


def test_a_stopped_strategy_hands_its_options_on_but_does_not_ignore_them():
    es = loop(ours.CMA(START, 1, QUIET | {"maxiter": 2}))
    es.opts["popsize"] *= 2
    assert ours.CMA(START, 1, es.opts).popsize == 14 and es.result.iterations == 2
    for carry_on in es.ask, lambda: es.optimize(sphere):
        with pytest.raises(ValueError, match="popsize has changed"):
            carry_on()


def test_a_best_solution_that_was_pickled_as_a_tuple_opens():
    stored = b"\x80\x02cfastevo.cma\nBestSolution\nNG?\xf0\x00\x00\x00\x00\x00\x00K\x07\x87\x81."
    assert pickle.loads(stored).get() == (None, 1.0, 7)


def test_optimize_calls_a_subclass(cma):
    class Maximiser(cma.CMAEvolutionStrategy):
        def tell(self, solutions, function_values):
            super().tell(solutions, [-value for value in function_values])

    assert np.allclose(Maximiser(START, 1, QUIET).optimize(lambda x: -sphere(x, 1)).result.xbest, 1, atol=1e-4)


def test_resampling_failed_points(cma):
    np.random.seed(0)
    es = cma.CMAEvolutionStrategy(START, 1, QUIET | {"bounds": [0, np.inf]})
    while not es.stop():
        X, values = [], []
        while len(X) < es.popsize:
            x = es.ask(1)[0]
            if (value := cma.ff.somenan(x, cma.ff.elli, p=0.3)) is not np.nan:
                X.append(x)
                values.append(value)
        es.tell(X, values)
    assert es.result.fbest < 1e-9 and es.countevals == 7 * es.countiter < 2000
