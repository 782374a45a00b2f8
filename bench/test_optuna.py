"""`CmaSampler` beside Optuna's `CmaEsSampler`: the values that it reaches, and its time a trial."""

import math
import statistics
import timeit
from functools import partial

import numpy as np
import optuna
import pytest
import scipy.optimize

import fastevo
from fastevo.optuna import CmaSampler

optuna.logging.set_verbosity(optuna.logging.ERROR)
pytestmark = pytest.mark.filterwarnings("ignore")

SAMPLERS = {
    "CmaEsSampler": lambda seed: optuna.samplers.CmaEsSampler(seed=seed, warn_independent_sampling=False),
    "CmaEsSampler with margin": lambda seed: optuna.samplers.CmaEsSampler(
        seed=seed, warn_independent_sampling=False, with_margin=True
    ),
    "fastevo": lambda seed: CmaSampler(seed=seed),
}


def sphere(x):
    return x.dot(x)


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


SEEDS = 15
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
    curves = [best_values(SAMPLERS[sampler](seed), OBJECTIVES[objective], 300) for seed in range(SEEDS)]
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
