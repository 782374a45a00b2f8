"""The optimiser's hot loops and classic entry points, beside their NumPy references."""

import numpy as np
import pytest

from bench.es_problems import SIGMA, TARGET, problem, start
from fastevo import CMAES, cma_es, minimize, simple_gaussian_es
from fastevo.es.core import search as engine
from fastevo.es.engine import covariance as models
from fastevo.es.engine.parameters import Rates, constants, default_popsize
from fastevo.es.running.fused_loop import CompiledObjective
from fastevo.es.running.objective import Objective
from fastevo.reference import es as reference

both = pytest.mark.parametrize("contender", ["fastevo", "reference"])


def reference_distribution(x0):
    return reference.Distribution(x0, SIGMA, constants(len(x0), default_popsize(len(x0)), Rates()))


@both
@pytest.mark.parametrize("kind", ["jitted", "plain"])
@pytest.mark.parametrize("shape", [(10, 10), (1000, 100)])
def test_evaluation(measure, contender, kind, shape):
    points, values = np.random.default_rng(0).normal(size=shape), np.empty(shape[0])
    fun = getattr(problem("sphere", shape[1]), kind)
    if contender == "reference":
        call = lambda: np.copyto(values, reference.evaluate(fun, points))  # noqa: E731
    elif kind == "jitted":
        compiled = CompiledObjective(fun, ())
        call = lambda: compiled.evaluate(points, values)  # noqa: E731
    else:
        evaluate = Objective(fun).vectorised(None)
        call = lambda: np.copyto(values, evaluate(points))  # noqa: E731
    measure(
        "Evaluating a population, per point",
        f"{kind}, {shape[0]} x {shape[1]}",
        contender,
        call,
        per=shape[0],
    )
    np.testing.assert_allclose(values, (points**2).sum(axis=1))


@both
@pytest.mark.parametrize("n", [10, 200])
def test_generation_step(measure, contender, n):
    generations, rng = 40, np.random.default_rng(0)

    def ours():
        optimiser = CMAES(start(n, 0), SIGMA, rng=0).optimiser
        for _ in range(generations):
            tickets, points = optimiser.ask()
            optimiser.tell(tickets, points[:, 0])
        return optimiser.search.mean()

    def plain():
        distribution = reference_distribution(start(n, 0))
        for _ in range(generations):
            normals = distribution.with_pair(rng.standard_normal((default_popsize(n), n)))
            distribution.update(normals, distribution.points(normals)[:, 0])
        return distribution.mean

    run = ours if contender == "fastevo" else plain
    assert measure("CMA-ES generation", f"{n} variables", contender, run, per=generations)[0] < -10


@pytest.mark.parametrize("contender", ["fastevo", "Cholesky every generation", "eigh every generation"])
@pytest.mark.parametrize("n", [10, 40, pytest.param(100, marks=pytest.mark.full)])
def test_decomposition_schedule(measure, record, monkeypatch, contender, n):
    fun, seeds = problem("ellipsoid", n).jitted, range(1 + 40 // n)
    if contender == "Cholesky every generation":
        monkeypatch.setattr(models, "_STALENESS", 0)
        monkeypatch.setattr(engine, "_template", engine._build_run)

    def solve(seed, target=TARGET):
        if contender == "eigh every generation":
            rng = np.random.default_rng(seed)
            return reference.minimize(fun, reference_distribution(start(n, seed)), target, 10**6, rng)
        result = minimize(fun, start(n, seed), SIGMA, target=target, rng=seed)
        return result.fun, result.nfev

    table, case = "Decomposition schedule, rotated ellipsoid", f"{n} variables"
    runs = measure(
        table,
        case,
        contender,
        lambda: list(map(solve, seeds)),
        per=len(seeds),
        warm_up=lambda: solve(0, 1e30),
    )
    assert all(value <= TARGET for value, _ in runs)
    record(f"{table} (evaluations)", case, **{contender: int(np.median([count for _, count in runs]))})


@pytest.mark.parametrize("contender", ["fastevo", "reference"])
@pytest.mark.parametrize("kind", ["jitted", "plain"])
@pytest.mark.parametrize("n", [2, 40])
def test_cma_es(measure, contender, kind, n):
    fun, x0 = getattr(problem("sphere", n), kind), start(n, 0)

    def ours():
        return fun(cma_es(n, fun, x0, SIGMA, stopfitness=TARGET, rng=0)[0])

    def plain():
        return reference.minimize(fun, reference_distribution(x0), TARGET, 10**6, np.random.default_rng(0))[0]

    run = ours if contender == "fastevo" else plain
    assert measure("cma_es on the sphere", f"{kind}, {n} variables", contender, run) < 100 * TARGET


@both
@pytest.mark.parametrize("n", [2, 40])
def test_simple_gaussian_es(measure, monkeypatch, contender, n):
    fun = problem("sphere", n).jitted
    if contender == "reference":
        monkeypatch.setattr(Objective, "vectorised", lambda *_: lambda points: reference.evaluate(fun, points))

    def run():
        return simple_gaussian_es(n, fun, sample_size=50 * n, max_generation=15, rng=0)[0]

    assert fun(measure("simple_gaussian_es on a jitted sphere", f"{n} variables", contender, run)) < 0.1 * n
