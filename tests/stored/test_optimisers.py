"""Optimisers and checkpoints that users have stored open in every later release, and go on from where they were."""

import numpy as np
import optuna
import pytest

from fastevo import minimize
from tests.stored.samples import (
    CALL,
    DECLARED,
    FORMATS,
    SEARCHES,
    answers,
    assert_close,
    bowl,
    declared_bowl,
    load,
    read,
    wide_bowl,
)

# A resumed search evaluates up to this many earlier points, to recognise its objective.
FINGERPRINT_EVALUATIONS = 10


def advance(optimiser, points, generations, objective=bowl):
    """Tell the points that were asked for, carry on, and return those that are asked for last."""
    for _ in range(generations):
        optimiser.tell(points, [objective(x) for x in points])
        points = optimiser.ask()
    return points


@pytest.mark.parametrize(
    ("name", "mean", "sigma"),
    [("cmaes-1", [1.038777, -0.520143], 0.241986), ("cma-strategy-1", [0.726655, -0.526635], 0.222898)],
)
def test_an_optimiser_resumes_between_ask_and_tell(name, mean, sigma):
    optimiser, points = load(name)
    advance(optimiser, points, 2)
    assert_close([*optimiser.mean, optimiser.sigma], [*mean, sigma])


def test_a_checkpoint_resumes(tmp_path):
    path, calls = tmp_path / "saved", []
    path.write_bytes(read("minimize-1.checkpoint"))
    result = minimize(lambda x: calls.append(x) or bowl(x), max_evals=55, checkpoint=path, **CALL)
    assert result.nfev == 55 and len(calls) < 20
    assert_close([result.x, result.mean], [[0.966869, -0.517730], [1.010038, -0.492360]])


@pytest.mark.parametrize(("number", "name", "expected"), answers("optimisers"))
def test_each_kind_of_optimiser_opens_and_converges(number, name, expected):
    optimiser, points = load(f"optimisers-{number}")[name]
    result = optimiser.result
    assert (result.evaluations if name.startswith("pycma") else result.nfev) == expected["nfev"]
    assert_close([*optimiser.mean, optimiser.sigma], [*expected["mean"], expected["sigma"]])
    objective = bowl if len(expected["mean"]) == 2 else wide_bowl
    assert min(map(objective, advance(optimiser, points, 150, objective))) < 1e-6


def test_an_injected_point_is_kept():
    optimiser, points = load("optimisers-1")["injected"]
    assert np.isclose(advance(optimiser, points, 1), [0.9, -0.4]).all(axis=1).any()


def resume(number, name, path, max_evals):
    """The result of going on from a sample, and the number of calls of the objective."""
    objective, call, _ = SEARCHES[name]
    calls = []
    path.write_bytes(read(f"{name}-{number}.checkpoint"))
    result = minimize(lambda x: calls.append(x) or objective(x), max_evals=max_evals, checkpoint=path, **call)
    return result, len(calls)


@pytest.mark.parametrize(("number", "name", "expected"), answers("checkpoints"))
def test_a_checkpoint_of_each_mode_keeps_its_answer(number, name, expected, tmp_path):
    result, calls = resume(number, name, tmp_path / "saved", expected["nfev"])
    assert (result.nfev, result.restarts) == (expected["nfev"], expected["restarts"])
    assert calls <= FINGERPRINT_EVALUATIONS
    assert_close([*result.x, result.fun], [*expected["x"], expected["fun"]])


@pytest.mark.parametrize(("number", "name", "expected"), answers("checkpoints"))
def test_a_checkpoint_of_each_mode_goes_on_without_repeats(number, name, expected, tmp_path):
    result, calls = resume(number, name, tmp_path / "saved", expected["nfev"] + 2000)
    assert calls <= result.nfev - expected["nfev"] + FINGERPRINT_EVALUATIONS
    np.testing.assert_allclose(result.x, SEARCHES[name][2], atol=0.15 if name == "noisy" else 1e-3)


@pytest.mark.parametrize("number", FORMATS)
def test_a_sampler_opens_and_searches(number):
    study = optuna.create_study(sampler=load(f"sampler-{number}"))
    study.optimize(lambda trial: bowl([trial.suggest_float(name, -3, 3) for name in "ab"]), n_trials=100)
    assert study.best_value < 0.05


def test_a_checkpoint_with_declared_variables_keeps_its_record(tmp_path):
    path = tmp_path / "saved"
    path.write_bytes(read("declared-2.checkpoint"))
    result = minimize(declared_bowl, max_evals=40, expensive=True, record=True, checkpoint=path, **DECLARED)
    assert len(result.evaluations["fun"]) == 40 and (result.x["b"], result.x["c"]) == (0, "y")
