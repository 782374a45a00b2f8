"""Programs that use pycma through other libraries, as those libraries' manuals teach.

`python -m bench.pycma_libraries fastevo|pycma SEEDS [PROGRAM...]` prints each one's results and times as JSON.
It needs a process of its own, since a library keeps whichever `cma` it has imported. Each program returns a loss:
unless it says otherwise, the evaluations that it took to meet the target.
"""

import json
import sys
import time
import warnings
from functools import partial

import numpy as np

N = 6
ROTATION = np.linalg.qr(np.random.default_rng(0).normal(size=(N, N)))[0]
OPTIMUM = np.linspace(-1, 2, N)
TARGET = 1e-8


def ellipsoid(x):
    z = np.logspace(0, 2, N) * (ROTATION @ (x - OPTIMUM))
    return float(z @ z)


def rastrigin(x):
    z = x - OPTIMUM[: len(x)]
    return float(z @ z + 10 * (1 - np.cos(2 * np.pi * z)).sum())


class Counted:
    """An objective that knows after how many calls it met the target."""

    def __init__(self, fun):
        self.fun = fun
        self.calls = 0
        self.needed = np.inf

    def __call__(self, x):
        value = self.fun(np.asarray(x))
        self.calls += 1
        if value <= TARGET:
            self.needed = min(self.needed, self.calls)
        return value


def by_pymoo(seed, name="CMAES", fun=ellipsoid, n=N, **options):
    from pymoo.algorithms.soo.nonconvex import cmaes
    from pymoo.optimize import minimize
    from pymoo.problems.functional import FunctionalProblem

    objective = Counted(fun)
    problem = FunctionalProblem(n, objective, xl=np.full(n, -5.0), xu=np.full(n, 5.0))
    algorithm = getattr(cmaes, name)(x0=np.full(n, 3.0), **options)
    result = minimize(problem, algorithm, ("n_evals", 20_000), seed=seed)
    assert result.F[0] == fun(result.X)
    return objective.needed


def by_nevergrad(seed, name="CMA", fun=ellipsoid, workers=1):
    import nevergrad as ng

    objective, parameters = Counted(fun), ng.p.Array(shape=(N,))
    parameters.random_state.seed(seed)
    optimiser = ng.optimizers.registry[name](parameters, budget=5000, num_workers=workers)
    while objective.needed == np.inf and objective.calls < optimiser.budget:
        for candidate in reversed([optimiser.ask() for _ in range(workers)]):
            optimiser.tell(candidate, objective(candidate.value))
    assert objective.needed == np.inf or fun(optimiser.recommend().value) < 1e-4
    return objective.needed


def by_pints(seed, bounded=True):
    import pints

    objective = Counted(ellipsoid)

    class Error(pints.ErrorMeasure):
        def n_parameters(self):
            return N

        def __call__(self, x):
            return objective(x)

    class Ball(pints.Boundaries):
        def n_parameters(self):
            return N

        def check(self, x):
            return x @ x < 16

    np.random.seed(seed)
    boundaries = pints.RectangularBoundaries([-5] * N, [5] * N) if bounded else Ball()
    controller = pints.OptimisationController(Error(), np.ones(N), 1.0, boundaries, method=pints.CMAES)
    controller.set_log_to_screen(False)
    controller.set_threshold(TARGET)
    x, value = controller.run()
    assert value == ellipsoid(x)
    return objective.needed


def by_pyribs(seed, ranker="2imp"):
    """The share of the best possible QD score that CMA-ME lacks, on the sphere of its paper."""
    from ribs.archives import GridArchive
    from ribs.emitters import EvolutionStrategyEmitter
    from ribs.schedulers import Scheduler

    n, cells, edge = 10, 20, 5.12
    archive = GridArchive(solution_dim=n, dims=[cells] * 2, ranges=[(-edge * n / 2, edge * n / 2)] * 2, seed=seed)
    options = {"x0": np.zeros(n), "sigma0": 0.5, "ranker": ranker, "es": "pycma_es", "batch_size": 20}
    emitters = [EvolutionStrategyEmitter(archive, seed=3 * seed + i, **options) for i in range(3)]
    scheduler = Scheduler(archive, emitters)
    for _ in range(150):
        X = scheduler.ask()
        clipped = np.where(abs(X) <= edge, X, edge / X)
        quality = 1 - ((X - 0.4 * edge) ** 2).mean(axis=1) / (1.4 * edge) ** 2
        scheduler.tell(quality, clipped.reshape(len(X), 2, -1).sum(axis=2))
    return 1 - float(archive.stats.qd_score) / cells**2


def by_optuna(seed):
    """The best value of 200 trials."""
    import optuna
    from optuna_integration import PyCmaSampler

    def objective(trial):
        x = np.array([trial.suggest_float(f"x{i}", -5, 5) for i in range(3)]) - OPTIMUM[:3]
        rate, depth = trial.suggest_float("rate", 1e-6, 1, log=True), trial.suggest_int("depth", 1, 12)
        return x @ x + (np.log10(rate) + 2) ** 2 + (depth - 4) ** 2 / 4

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=PyCmaSampler(seed=seed, sigma0=2))
    study.optimize(objective, n_trials=200)
    return study.best_value


def separable(x):
    return float(np.logspace(0, 4, N) @ (x - OPTIMUM) ** 2)


PROGRAMS = {
    "pymoo CMAES": by_pymoo,
    "pymoo CMAES with restarts": partial(by_pymoo, fun=rastrigin, n=3, sigma=0.3, restarts=6, ftarget=TARGET),
    "pymoo BIPOPCMAES": partial(by_pymoo, name="BIPOPCMAES", fun=rastrigin, n=2, sigma=0.3, ftarget=TARGET),
    "pymoo SimpleCMAES": partial(by_pymoo, name="SimpleCMAES"),
    "nevergrad CMA": by_nevergrad,
    "nevergrad OldCMA, 20 workers": partial(by_nevergrad, name="OldCMA", workers=20),
    "nevergrad DiagonalCMA": partial(by_nevergrad, name="DiagonalCMA", fun=separable),
    "nevergrad CMAtuning": partial(by_nevergrad, name="CMAtuning"),
    "nevergrad CMAbounded": partial(by_nevergrad, name="CMAbounded", fun=separable),
    "nevergrad CMApara": partial(by_nevergrad, name="CMApara", fun=separable),
    "PINTS CMAES": by_pints,
    "PINTS CMAES in a ball": partial(by_pints, bounded=False),
    "pyribs pycma_es": by_pyribs,
    "pyribs pycma_es, one-stage ranks": partial(by_pyribs, ranker="imp"),
    "PyCmaSampler": by_optuna,
}


def main(library, seeds, *names):
    if library == "fastevo":
        import fastevo.cma

        fastevo.cma.install()
    warnings.simplefilter("ignore")
    results = {}
    for name in names or PROGRAMS:
        results[name] = {"losses": [], "seconds": []}
        for seed in range(1, int(seeds) + 1):
            start = time.process_time()
            results[name]["losses"].append(PROGRAMS[name](seed))
            results[name]["seconds"].append(time.process_time() - start)
    assert sys.modules["cma"].__name__ == {"fastevo": "fastevo.cma", "pycma": "cma"}[library]
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
