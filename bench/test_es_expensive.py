"""`expensive=True`, `noisy=True` and `checkpoint=` beside their peers."""

import itertools

import cma
import numpy as np
import pytest

from bench import es_bbob, es_expensive, es_noisy
from bench.es_problems import plain_rosenbrock
from fastevo import minimize


@pytest.mark.full
@pytest.mark.parametrize("solve", [es_bbob.expensive, es_expensive.lq])
def test_beside_lq_cma_es(record, solve):
    """One instance and a short budget, since pycma's surrogate is slow."""
    scores = es_bbob.scores(solve, es_bbob.bbob, 10, [1], (10, 100)).mean(axis=0)
    record("Percent of BBOB's targets, first instance", solve.__name__, **{"10 n": scores[0], "100 n": scores[1]})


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
@pytest.mark.parametrize("budget", [3_000, pytest.param(30_000, marks=pytest.mark.full)])
@pytest.mark.parametrize("name", es_noisy.PROBLEMS)
def test_noisy(record, name, budget, contender):
    error = es_noisy.error(getattr(es_noisy, contender), name, budget)
    record("Noiseless value at the result", f"{name}, {budget}", **{contender: error})


@pytest.mark.full
@pytest.mark.parametrize("contender", ["fastevo", "cmaes_lra"])
def test_noisy_coco(record, contender):
    errors = [es_noisy.coco_errors(getattr(es_noisy, contender), 10_000, instance) for instance in (1, 2)]
    score = float(np.mean([es_noisy.coco_score(each) for each in errors]))
    record("Percent of targets on COCO's noisy functions", "1,000 n", **{contender: score})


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
