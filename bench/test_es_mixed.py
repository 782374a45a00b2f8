"""Regret on mixed spaces, beside Optuna's TPE. Evaluations are counted, so a busy machine changes nothing."""

import numpy as np
import pytest

from bench.es_mixed import SHAPES, TUNING_TASKS, declare, made_surface, suggest
from bench.peers import import_peer
from fastevo import minimize

SHORT, LONG = 120, 200  # evaluations for `minimize`, and trials for the sampler
SEEDS = range(100, 106)  # none of them was used to choose a constant


def best_so_far(task, sampler):
    optuna = import_peer("optuna")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=sampler)
    study.optimize(lambda trial: task.objective(suggest(trial, task.space)), LONG, catch=(ValueError,))
    return np.fmin.accumulate([np.nan if trial.value is None else trial.value for trial in study.trials])


def compare(record, table, rows):
    """A row has a task for each seed. Where its optimum is unknown, the best value of all its runs stands in."""
    from fastevo.optuna import CmaSampler

    ratios = []
    for name, tasks in rows.items():
        bests = []
        for seed, task in zip(SEEDS, tasks, strict=True):
            tpe = best_so_far(task, import_peer("optuna").samplers.TPESampler(seed=seed))
            options = {"expensive": True, "errors": "skip", "max_evals": SHORT, "rng": seed}
            ours = minimize(task.objective, bounds=declare(task.space), **options).fun
            bests.append([ours, tpe[SHORT - 1], best_so_far(task, CmaSampler(seed=seed))[-1], tpe[-1]])
        optimum = np.min(bests) if tasks[0].optimum is None else tasks[0].optimum
        ours, tpe_short, sampler, tpe_long = np.mean(bests, axis=0) - optimum
        ratios.append([ours / tpe_short, sampler / tpe_long])
        record(table, name, **{"minimize": ours, "TPE, 120": tpe_short, "ratio, 120": ratios[-1][0]})
        record(table, name, **{"CmaSampler": sampler, "TPE, 200": tpe_long, "ratio, 200": ratios[-1][1]})
    short, long = np.mean(ratios, axis=0)
    record(table, "mean", **{"ratio, 120": short, "ratio, 200": long})


@pytest.mark.full
def test_made_surfaces(record):
    compare(record, "Mean regret, made surfaces", {shape: [made_surface(shape, s) for s in SEEDS] for shape in SHAPES})


@pytest.mark.full
def test_tuning_tasks(record, data_folder):
    rows = {name: [build(data_folder)] * len(SEEDS) for name, build in TUNING_TASKS.items()}
    compare(record, "Mean regret, tuning tasks", rows)


NOISY = {
    "sphere, 4": (4, lambda x: ((x - 2) ** 2).sum(), 1.0),
    "ellipsoid, 6": (6, lambda x: (x - 1.5) ** 2 @ np.logspace(0, 2, 6), 5.0),
    "well, 3": (3, lambda x: 1 - np.exp(-((x + 2) ** 2).sum() / 8), 0.1),
    "cone, 10": (10, lambda x: abs(x - 1.3).sum(), 1.0),
}


@pytest.mark.parametrize("case", NOISY)
@pytest.mark.parametrize("expensive", [False, True])
def test_noisy(record, case, expensive):
    n, objective, noise = NOISY[case]
    regrets = []
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        options = {"bounds": [(-5, 5)] * n, "noisy": True, "expensive": expensive, "max_evals": 100, "rng": seed}
        regrets.append(objective(minimize(lambda x, rng=rng: objective(x) + noise * rng.normal(), **options).x))
    record("Mean regret after 100 noisy evaluations", case, **{"both" if expensive else "noisy": np.mean(regrets)})
