"""The adapters beside what they replace: the same programs, with only the import or the sampler changed."""

import math
import statistics
import timeit
from functools import partial

import cma as pycma
import numpy as np
import optuna
import pytest
import scipy.optimize

import fastevo
from fastevo.optuna import CmaSampler

optuna.logging.set_verbosity(optuna.logging.ERROR)
pytestmark = pytest.mark.filterwarnings("ignore")

LIBRARIES = {"pycma": pycma, "fastevo": fastevo.cma}
SAMPLERS = {
    "CmaEsSampler": lambda seed: optuna.samplers.CmaEsSampler(seed=seed, warn_independent_sampling=False),
    "CmaEsSampler with margin": lambda seed: optuna.samplers.CmaEsSampler(
        seed=seed, warn_independent_sampling=False, with_margin=True
    ),
    "fastevo": lambda seed: CmaSampler(seed=seed),
}


def sphere(x):
    return x.dot(x)


def by_fmin2(cma, x0, options):
    return cma.fmin2(sphere, x0, 1, options)[1]


def by_ask_and_tell(cma, x0, options):
    es = cma.CMAEvolutionStrategy(x0, 1, options)
    while not es.stop():
        X = es.ask()
        es.tell(X, [sphere(x) for x in X])
    return es


def with_bounds(cma, x0, options):
    return by_fmin2(cma, x0, options | {"bounds": [-3, 5]})


def with_callback(cma, x0, options):
    return cma.fmin2(sphere, x0, 1, options, callback=lambda es: es.sigma)[1]


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("n", [2, 10, 40, 100])
@pytest.mark.parametrize("program", [by_fmin2, by_ask_and_tell, with_bounds, with_callback])
def test_pycma_programs(measure, program, n, library):
    """A fixed number of generations, with pycma's display and files off."""
    cma, generations = LIBRARIES[library], min(20 * n, 150)
    options = {"verbose": -9, "seed": 1, "maxiter": generations, "tolfun": 0, "tolfunhist": 0, "tolx": 0}
    es = measure(
        "pycma programs, an evaluation",
        f"{program.__name__}, n={n}",
        library,
        lambda: program(cma, np.full(n, 2.0), options),
        per=generations * (4 + int(3 * math.log(n))),
        warm_up=lambda: program(cma, np.full(n, 2.0), options | {"maxiter": 2}),
    )
    assert es.countiter == generations and es.best.f < n


@pytest.mark.parametrize("contender", ["minimize", "fastevo"])
def test_scipy_method(measure, contender):
    """What going through SciPy adds to a short run."""
    minimize, options = (
        (fastevo.minimize, {"rng": 0})
        if contender == "minimize"
        else (scipy.optimize.minimize, {"method": fastevo.scipy_method, "options": {"rng": 0}})
    )
    assert measure("SciPy method", "sphere, n=10", contender, lambda: minimize(sphere, np.ones(10), **options)).success


def floats(trial, n):
    return np.array([trial.suggest_float(f"x{i}", -5, 5) for i in range(n)]) - np.linspace(-3, 2, n)


def mixed(trial):
    return (
        math.log10(trial.suggest_float("rate", 1e-6, 1, log=True) / 3e-4) ** 2
        + math.log2(trial.suggest_int("width", 4, 1024, log=True) / 200) ** 2
        + 10 * (trial.suggest_float("share", 0, 1, step=0.05) - 0.2) ** 2
        + (trial.suggest_int("depth", 1, 12) - 9) ** 2 / 4
        + sphere(floats(trial, 2))
    )


ROTATION = np.linalg.qr(np.random.default_rng(0).normal(size=(6, 6)))[0]
OBJECTIVES = {
    "sphere, 10": lambda trial: sphere(floats(trial, 10)),
    "rotated ellipsoid, 6": lambda trial: sphere(np.logspace(0, 2, 6) * (ROTATION @ floats(trial, 6))),
    "Rosenbrock, 4": lambda trial: scipy.optimize.rosen(floats(trial, 4) + 1),
    "Rastrigin, 5": lambda trial: fastevo.cma.ff.rastrigin(floats(trial, 5)),
    "optimum on bounds, 5": lambda trial: sum(trial.suggest_float(f"x{i}", 0, 1) for i in range(5)),
    "mixed, 6": mixed,
    "integers, 8": lambda trial: sum((i + 1) * (trial.suggest_int(f"k{i}", -20, 20) - 2 * i) ** 2 for i in range(8)),
}


def best_values(sampler, objective, trials):
    study = optuna.create_study(sampler=sampler)
    study.optimize(objective, trials)
    return np.minimum.accumulate([trial.value for trial in study.get_trials(deepcopy=False)])


@pytest.mark.full
@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_optuna_values(record, objective, sampler):
    if "margin" in sampler and not objective.startswith(("mixed", "integers")):
        pytest.skip("the margin changes nothing without steps")
    curves = [best_values(SAMPLERS[sampler](seed), OBJECTIVES[objective], 300) for seed in range(61)]
    for trials in 100, 300:
        median = statistics.median(float(curve[trials - 1]) for curve in curves)
        record("Optuna, median best value", f"{objective}, {trials} trials", **{sampler: median})


class Constant(optuna.samplers.RandomSampler):
    """Costs next to nothing, which leaves Optuna's own time."""

    def sample_independent(self, study, trial, name, distribution):
        return distribution.low


@pytest.mark.parametrize("trials", [200, 2000])
def test_optuna_overhead(record, trials):
    """The last 200 trials of a study of ten floats, in memory."""
    samplers = {"Optuna alone": Constant(), "CmaEsSampler": SAMPLERS["CmaEsSampler"](0), "fastevo": CmaSampler(seed=0)}
    for name, sampler in samplers.items():
        study = optuna.create_study(sampler=sampler)
        study.optimize(OBJECTIVES["sphere, 10"], max(trials - 200, 20))
        blocks = timeit.repeat(partial(study.optimize, OBJECTIVES["sphere, 10"], 40), number=1, repeat=5)
        micros = 1e6 * statistics.median(blocks) / 40
        record("Optuna, microseconds a trial", f"{trials} trials", **{name: round(micros)})
