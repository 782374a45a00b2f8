"""`minimize` and `CMAES` beside other CMA-ES libraries."""

import statistics
import time

import cma
import cmaes
import numpy as np
import pytest

from bench.es_peers import SOLVERS
from bench.es_problems import SIGMA, TARGET, problem, start
from fastevo import CMAES

full = pytest.mark.full
# The ellipsoid costs n^2 an evaluation and Rosenbrock takes n^2 evaluations, so both stop early.
LARGEST = {"sphere": 400, "cigar": 400, "rosenbrock": 100, "ellipsoid": 40}
# Beyond these sizes a peer takes minutes, and its own time an evaluation already rules it out.
PEER_LARGEST = {"pycma": 10, "cmaes": 10, "fcmaes": 20, "modcma cholesky": 100}
CASES = [
    pytest.param(name, n, contender, marks=() if n <= 10 and contender not in ("pycma", "cmaes") else full)
    for n in (2, 5, 10, 20, 40, 100, 400)
    for name in LARGEST
    for contender in SOLVERS
    if n <= min(LARGEST[name], PEER_LARGEST.get(contender, n))
]


@pytest.mark.parametrize(("name", "n", "contender"), CASES)
@pytest.mark.parametrize("kind", ["jitted", "plain"])
def test_time_to_target(measure, record, kind, name, n, contender):
    """The time of the median successful run. Every contender gets the same function and starts."""
    fun, solve, budget = getattr(problem(name, n), kind), SOLVERS[contender], 3000 * n + 100 * n * n
    starts = [start(n, seed) for seed in range(min(max(100 // n, 1), 21))]
    solve(fun, starts[0], 0, TARGET, 50)
    seed = 0
    if len(starts) > 1:
        runs = [solve(fun, x0, seed, TARGET, budget) for seed, x0 in enumerate(starts)]
        solved = sorted((count, seed) for seed, (value, count) in enumerate(runs) if value <= TARGET)
        seed = solved[(len(solved) - 1) // 2][1] if solved else 0
    table, case = f"minimize to 1e-8, {kind} objective", f"{name}, {n}"
    value, count = measure(table, case, contender, lambda: solve(fun, starts[seed], seed, TARGET, budget), warm_up=int)
    if value > TARGET:
        assert contender != "fastevo"
        measure.discard()
    elif kind == "jitted":
        record("Evaluations to 1e-8", case, **{contender: count})


def seconds_to_target(solve, fun, n):
    """The median over a few starts, among the runs that get there."""
    solve(fun, start(n, 0), 0, TARGET, 50)
    seconds = []
    for seed in range(min(max(100 // n, 1), 15)):
        x0, began = start(n, seed), time.perf_counter()
        value, _ = solve(fun, x0, seed, TARGET, 3000 * n + 100 * n * n)
        if value <= TARGET:
            seconds.append(time.perf_counter() - began)
    return statistics.median(seconds) if seconds else None


@pytest.mark.parametrize("kind", ["jitted", "plain"])
def test_speed_up_over_modcma(record, kind):
    """The short form of `test_time_to_target`: the faster of the fastest peer's two modes, over `minimize`."""
    ratios = {}
    for n in (3, 10, 30, 100, 200):
        ratios[n] = []
        for name in (name for name, largest in LARGEST.items() if n <= largest):
            fun = getattr(problem(name, n), kind)
            modes = ["modcma matrix", "modcma cholesky"] if n < 100 else ["modcma matrix"]
            ours, *theirs = (seconds_to_target(SOLVERS[each], fun, n) for each in ["fastevo", *modes])
            if ours and any(theirs):  # Rosenbrock has a local minimum
                ratios[n].append(min(filter(None, theirs)) / ours)
    ratios["all"] = [ratio for row in ratios.values() for ratio in row]
    cells = {str(n): statistics.geometric_mean(row) for n, row in ratios.items()}
    record("modcma's time to 1e-8 over fastevo's", kind, **cells, worst=min(ratios["all"]))
    assert cells["all"] > 1


@pytest.mark.parametrize("contender", ["fastevo", "modcma matrix", "modcma cholesky"])
@pytest.mark.parametrize("n", [10, 40, 100, 400])
def test_own_time(measure, contender, n):
    fun, x0, budget = problem("cigar", n).jitted, start(n, 0), min(100 * n, 6000)
    _, count = measure(
        "Time an evaluation, jitted cigar",
        f"{n} variables",
        contender,
        lambda: SOLVERS[contender](fun, x0, 0, TARGET, budget),
        per=budget,
    )
    assert count == pytest.approx(budget, rel=0.01)


def interface(contender, n, bounded):
    """A new optimiser's population size, `ask` and `tell`."""
    x0, pairs = start(n, 0), np.array([(-5.0, 5.0)] * n) if bounded else None
    if contender == "cmaes":
        optimiser = cmaes.CMA(x0, SIGMA, bounds=pairs, seed=0)
        size = optimiser.population_size
        return (
            size,
            lambda: [optimiser.ask() for _ in range(size)],
            lambda X, f: optimiser.tell(list(zip(X, f, strict=True))),
        )
    if contender == "pycma":
        options = {"verbose": -9, "seed": 1, "bounds": [-5, 5] if bounded else [None, None]}
        optimiser = cma.CMAEvolutionStrategy(x0, SIGMA, options)
    else:
        optimiser = CMAES(x0, SIGMA, bounds=pairs, rng=0)
    return optimiser.popsize, optimiser.ask, optimiser.tell


@pytest.mark.parametrize("contender", ["fastevo", "pycma", "cmaes"])
@pytest.mark.parametrize("n", [2, 10, 40, 100, pytest.param(400, marks=full)])
@pytest.mark.parametrize("bounded", [False, True])
def test_ask_and_tell(measure, bounded, n, contender):
    """Values are drawn beforehand, so that only the optimiser's own time counts."""
    size = interface(contender, n, bounded)[0]
    values = np.random.default_rng(0).random((min(100, 8000 // n), size)).tolist()

    def run():
        _, ask, tell = interface(contender, n, bounded)
        for row in values:
            tell(X := ask(), row)
        return X

    case = f"{n} variables" + ", bounded" * bounded
    assert np.isfinite(measure("ask and tell, an evaluation", case, contender, run, per=len(values) * size)).all()
