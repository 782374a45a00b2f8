"""Constraints, noise and surrogates, in the programs that pycma's manual teaches."""

import pickle

import cma as pycma
import numpy as np
import pytest

import fastevo.cma as ours

QUIET = {"verbose": -9, "seed": 1}
START = [1.1] * 3
CORNER = [-1, 0, 0]


def sphere(x):
    return float(np.dot(x, x))


def constraints(x):
    return [x[0] + 1, x[1]]


def by_fmin_con2(cma):
    return cma.fmin_con2(sphere, START, 0.5, constraints, options=dict(QUIET))[1].best_feasible


def by_fmin2(cma):
    return cma.fmin2(sphere, START, 0.5, dict(QUIET), constraints=constraints)[1].best_feasible


def by_optimize(cma):
    cfun = cma.ConstrainedFitnessAL(sphere, constraints, find_feasible_first=True)
    es = cma.CMAEvolutionStrategy(START, 0.5, QUIET | {"tolstagnation": 0}).optimize(cfun, callback=cfun.update)
    assert max(constraints(cfun.find_feasible(es))) <= 0
    return cfun.best_feas


def by_updating(cma):
    cfun = cma.ConstrainedFitnessAL(sphere, constraints)
    es = cma.CMAEvolutionStrategy(START, 0.5, QUIET)
    while not es.stop():
        X = es.ask()
        es.tell(X, np.array([cfun(x) for x in X]))
        cfun.update(es)
        if es.countiter == 5 and cma is ours:
            es, cfun = pickle.loads(pickle.dumps((es, cfun)))
    assert np.allclose(es.result.xfavorite, CORNER, atol=1e-3)
    return cfun.best_feas


def by_telling(cma):
    es = cma.CMAEvolutionStrategy(START, 0.5, QUIET)
    while not es.stop():
        X = es.ask()
        es.tell2(X, [sphere(x) for x in X], [constraints(x) for x in X])
    return es.result.best_feasible


@pytest.mark.parametrize("program", [by_fmin_con2, by_fmin2, by_optimize, by_updating, by_telling])
def test_constraints(cma, program):
    best = program(cma)
    assert np.allclose(best.x, CORNER, atol=1e-2) and best.f == sphere(best.x) < 1 + 1e-4
    assert list(best.g) == constraints(best.x) and max(best.g) <= 0


def test_the_answer_is_feasible_and_each_function_is_called_once_a_point():
    calls = {"f": 0, "g": 0}

    def counted(name, function):
        return lambda x: calls.update({name: calls[name] + 1}) or function(x)

    options = QUIET | {"maxfevals": 300, "ftarget": 0.5}  # only infeasible points meet that target
    x, es = ours.fmin_con2(counted("f", sphere), [0, 0, 0], 0.5, counted("g", constraints), options=options)
    assert max(constraints(x)) <= 0 and calls == {"f": 300, "g": 300} and list(es.stop()) == ["maxfevals"]


def test_an_equality_as_two_inequalities_gives_the_mean(cma):
    x, _ = cma.fmin_con2(sphere, START, 0.5, lambda x: [x[0] - 2, 2 - x[0]], options=QUIET | {"maxfevals": 3000})
    assert np.allclose(x, [2, 0, 0], atol=1e-3)


def test_the_objective_waits_for_the_first_feasible_point():
    seen = []
    ours.fmin_con2(lambda x: seen.append(x) or sphere(x), [5, 5, 5], 0.1, constraints, True, options=QUIET)
    assert max(constraints(seen[0])) <= 0


def test_a_feasible_point_is_sought_after_an_early_stop():
    options = QUIET | {"termination_callback": lambda es: True}
    assert ours.fmin_con2(sphere, [5, 5, 5], 0.1, constraints, options=options)[1].best_feasible.x is None
    x, _ = ours.fmin_con2(sphere, [5, 5, 5], 0.1, constraints, find_feasible_final=True, options=options)
    assert max(constraints(x)) <= 0
    with pytest.warns(RuntimeWarning, match="no feasible point"):
        ours.fmin_con2(sphere, START, 1, lambda x: [1], find_feasible_final=True, options=QUIET | {"maxiter": 5})


def test_constraints_with_a_parallel_objective_and_restarts():
    x, es = ours.fmin2(None, START, 1, QUIET, parallel_objective=ours.ff.sphere, constraints=constraints, restarts=1)
    assert np.allclose(x, CORNER, atol=1e-3) and es.popsize == 14


def noisy(seed):
    rng = np.random.default_rng(seed)
    return lambda x: sphere(x) + rng.normal()


@pytest.mark.parametrize("maxevals", [None, [1, 1, 30]])
def test_noise_handling_comes_as_near_as_pycmas_within_the_budget(maxevals):
    def distance(cma, seed):
        handler = cma.NoiseHandler(4, maxevals) if maxevals else cma.NoiseHandler
        options = QUIET | {"seed": seed, "maxfevals": 3000}
        es = cma.fmin2(noisy(seed), [3] * 4, 1, options, noise_handler=handler)[1]
        assert cma is pycma or es.countevals <= 3000
        return sphere(es.result.xfavorite)

    theirs, mine = (np.median([distance(cma, seed) for seed in range(1, 6)]) for cma in (pycma, ours))
    assert mine < 2 * theirs


@pytest.mark.parametrize("restarts", [0, 1])
def test_noise_handling_does_not_hinder_an_exact_objective(cma, restarts):
    es = cma.fmin2(cma.ff.elli, START, 1, QUIET, noise_handler=cma.NoiseHandler, restarts=restarts)[1]
    assert es.result[1] < 1e-8


def test_every_noisy_evaluation_is_counted():
    calls, fun = [], noisy(0)
    handler, options = ours.NoiseHandler(3, [2, 10]), QUIET | {"maxfevals": 1000}
    es = ours.fmin2(lambda x: calls.append(x) or fun(x), START, 1, options, noise_handler=handler)[1]
    assert len(calls) == es.countevals == 1000 and handler.evaluations > 5


def test_a_surrogate_saves_as_many_evaluations_as_pycmas():
    def evaluations(cma, seed):
        calls, options = [], QUIET | {"ftarget": 1e-8, "seed": seed}
        x, es = cma.fmin_lq_surr2(lambda x: calls.append(x) or cma.ff.rosen(x), [0] * 4, 0.5, options)
        assert cma.ff.rosen(x) == es.best.f <= 1e-8 and es.countevals == len(calls)
        return len(calls)

    theirs, mine = (sum(evaluations(cma, seed) for seed in (1, 2, 3)) for cma in (pycma, ours))
    assert mine < 1.2 * theirs


def test_a_surrogate_restarts_and_keeps_to_the_budget():
    sizes, options = set(), QUIET | {"maxiter": 10, "maxfevals": 100}
    _, es = ours.fmin_lq_surr2(
        ours.ff.rastrigin, START, 1, options, restarts=True, callback=lambda es: sizes.add(es.popsize)
    )
    assert es.countevals == 100 and {7, 14} <= sizes


def test_restarts_as_a_dictionary(cma):
    es = cma.fmin2(sphere, START, 1, QUIET | {"maxiter": 5}, restarts={"maxfevals": 100})[1]
    assert es.popsize == 14 and es.countevals == 107


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: ours.fmin2(sphere, START, 1, QUIET | {"CMA_elitist": True}, constraints=constraints), "CMA_elitist"),
        (lambda: ours.fmin2(sphere, START, 1, QUIET | {"CMA_elitist": True}, noise_handler=True), "CMA_elitist"),
        (lambda: ours.fmin2(sphere, START, 1, QUIET, noise_handler=True, noise_kappa_exponent=1), "noise_kappa"),
        (lambda: ours.fmin2(sphere, START, 1, QUIET, noise_handler="yes"), "noise_handler must be"),
        (lambda: ours.fmin2(sphere, START, 1, QUIET, constraints=lambda x: None), "constraints must return"),
        (lambda: ours.fmin2(sphere, START, 1, QUIET, constraints=[constraints]), "constraints must be a function"),
        (lambda: ours.fmin2(sphere, START, 1, QUIET, restarts={"most": 1}), "restarts has the keys"),
        (lambda: ours.fmin_con2(sphere, START, 1, constraints, QUIET), "by keyword"),
        (lambda: ours.fmin_con2(sphere, START, 1, constraints, kwargs_confit={"which": "mean"}), "which='mean'"),
        (lambda: ours.fmin_lq_surr2(sphere, START, 1, QUIET, keep_model=True), "keep_model"),
        (lambda: ours.fmin_lq_surr2(sphere, START, 1, QUIET | {"CMA_diagonal": True}), "CMA_diagonal"),
    ],
)
def test_refusals(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_constraints_apply_to_the_points_that_a_wrapper_makes(cma):
    cfun = cma.ConstrainedFitnessAL(sphere, constraints)
    scaled = cma.ScaleCoordinates(cfun, multipliers=[-10, 1, 0.1])
    es = cma.CMAEvolutionStrategy(START, 1, QUIET).optimize(scaled, callback=cfun.update)
    assert np.allclose([cfun.best_feas.x, scaled.transform(es.result.xfavorite)], CORNER, atol=1e-2)
    if cma is ours:
        X = es.ask()
        with pytest.raises(ValueError, match="cannot match its 14 calls to the 7 points"):
            es.tell(X, [scaled(x) + scaled(x) for x in X])
