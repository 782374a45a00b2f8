"""`expensive=True`, `noisy=True` and `checkpoint=` beside their peers."""

import itertools

import cma
import numpy as np
import pytest

from bench import es_bbob, es_expensive, es_noisy
from bench.es_problems import plain_rosenbrock
from fastevo import minimize

BBOB = {
    "pycma": es_bbob.pycma,
    "expensive": es_expensive.fastevo,
    "expensive, from the centre": es_expensive.fastevo_from_centre,
}


def record_scores(record, table, row, errors, n, budgets=es_bbob.BUDGETS):
    shares = es_expensive.shares(errors, n, budgets)
    columns = {f"{budget}n": share for budget, share in zip(budgets, shares.mean(axis=0), strict=True)}
    record(table, row, **columns, score=shares.mean(), nonseparable=shares[es_expensive.SEPARABLE :].mean())


@pytest.mark.full
@pytest.mark.parametrize("n", [5, 10, 20])
def test_bbob(record, n):
    errors = {name: es_expensive.trials(solve, n, range(1, 6))[0] for name, solve in BBOB.items()}
    for name in BBOB:
        record_scores(record, "BBOB, expensive", f"{n}, {name}", errors[name], n)
        ratio = es_expensive.evaluation_ratio(errors[name], errors["pycma"])
        record("BBOB, expensive", f"{n}, {name}", **{"evaluations over pycma's": ratio})
    assert es_expensive.evaluation_ratio(errors["expensive"], errors["pycma"]) < 0.5


@pytest.mark.full
@pytest.mark.parametrize("contender", ["fastevo", "lq"])
@pytest.mark.parametrize(("n", "budgets"), [(5, (10, 100, 1000)), (10, (10, 100, 1000)), (20, (10, 100))])
def test_beside_lq_cma_es(record, n, budgets, contender):
    """One instance, since pycma's surrogate takes most of an hour for more in 20 variables."""
    minimize(plain_rosenbrock, bounds=[(-5, 5)] * n, max_evals=1, expensive=True)
    errors, seconds = es_expensive.trials(getattr(es_expensive, contender), n, [1], budgets[-1])
    record_scores(record, "BBOB, first instance", f"{n}, {contender}", errors, n, budgets)
    record("BBOB, first instance", f"{n}, {contender}", **{"microseconds an evaluation": 1e6 * seconds})


def fastevo_fit(**options):
    return lambda fun, x0, budget, seed: minimize(
        fun, x0, bounds=[(0, 1)] * len(x0), max_evals=budget, rng=seed, **options
    )


def peer_options(budget, seed):
    return {"bounds": [0, 1], "maxfevals": budget, "seed": seed, "verbose": -9}


FITTERS = {
    "expensive": fastevo_fit(expensive=True),
    "default": fastevo_fit(),
    "pycma": lambda fun, x0, *rest: cma.fmin2(fun, x0, 0.2, peer_options(*rest), restarts=9),
    "lq-CMA-ES": lambda fun, x0, *rest: es_expensive.lq_cma(fun, x0, 0.2, peer_options(*rest)),
}


@pytest.mark.full
@pytest.mark.parametrize("contender", FITTERS)
@pytest.mark.parametrize("problem", [es_expensive.predator_and_prey, es_expensive.spectrum])
def test_model_fits(record, problem, contender):
    counts = [es_expensive.evaluations_to_fit(FITTERS[contender], problem, seed) for seed in range(11)]
    cell = f"{np.median(counts):.0f} ({np.isfinite(counts).sum()} of 11)"
    record("Median evaluations to fit", problem.__name__, **{contender: cell})


@pytest.mark.parametrize("contender", ["fastevo", "cmaes_lra", "fastevo_unaware"])
@pytest.mark.parametrize("budget", [3_000, *(pytest.param(b, marks=pytest.mark.full) for b in (30_000, 200_000))])
@pytest.mark.parametrize("name", es_noisy.PROBLEMS)
def test_noisy(record, name, budget, contender):
    error = es_noisy.error(getattr(es_noisy, contender), name, budget)
    record("Noiseless value at the result", f"{name}, {budget}", **{contender: error})


@pytest.mark.parametrize("contender", ["fastevo", "cmaes_lra"])
def test_noisy_time(measure, contender):
    fun = es_noisy.with_noise(es_noisy.PROBLEMS["sphere"], 0)
    solve = getattr(es_noisy, contender)
    measure("Noisy sphere, an evaluation", "10 variables", contender, lambda: solve(fun, 5000, 0), per=5000)


@pytest.mark.parametrize("n", [10, 100])
def test_checkpoint_time(measure, tmp_path, n):
    paths = (tmp_path / str(number) for number in itertools.count())

    def run():
        return minimize(plain_rosenbrock, np.zeros(n), popsize=20, max_evals=1001, checkpoint=next(paths), rng=0)

    assert measure("A generation with a checkpoint", f"{n} variables", "fastevo", run, per=50).nit == 50
