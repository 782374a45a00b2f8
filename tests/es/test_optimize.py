import pickle

import cma
import numpy as np
import pytest
from scipy.optimize import LinearConstraint, OptimizeResult, rosen

from fastevo import minimize


def sphere(x):
    return x @ x


def rastrigin(x):
    return (x * x + 10 - 10 * np.cos(2 * np.pi * x)).sum()


@pytest.mark.parametrize("name", ["sphere", "ellipsoid", "rosenbrock"])
@pytest.mark.parametrize("n", [2, 8])
def test_it_needs_no_more_evaluations_than_pycma(name, n):
    root = np.logspace(0, 3, n)[:, None] * np.linalg.qr(np.random.default_rng(0).normal(size=(n, n)))[0]
    fun = {"sphere": sphere, "ellipsoid": lambda x: sphere(root @ x), "rosenbrock": rosen}[name]
    start, options = np.full(n, -0.5), {"ftarget": 1e-8, "verbose": -9}
    ours = [minimize(fun, start, 0.5, target=1e-8, rng=seed) for seed in range(11)]
    theirs = [cma.fmin2(fun, start, 0.5, options | {"seed": seed, "verb_log": 0})[1].countevals for seed in range(1, 6)]
    assert np.median([r.nfev if r.fun <= 1e-8 else np.inf for r in ours]) <= 1.1 * np.median(theirs)


def test_the_result_describes_the_search():
    values = []
    result = minimize(lambda x: values.append(rosen(x)) or values[-1], np.zeros(4), 0.5, rng=0)
    assert isinstance(result, OptimizeResult) and result.success and result.status == 0
    beside_generations = 1 + 2 * 4 + 4  # x0, and the check of convergence
    assert (result.nfev, 8 * result.nit, result.restarts) == (len(values), len(values) - beside_generations, 0)
    assert result.fun == min(values) == rosen(result.x)
    np.testing.assert_allclose(np.sqrt(np.diag(result.cov)), result.stds)
    history = result.history
    assert 64 <= len(history["nit"]) <= 128 and len(set(np.diff(history["nit"]))) == 1
    assert np.array_equal(history["fun"], np.minimum.accumulate(values)[history["nfev"].astype(int) - 1])
    np.testing.assert_allclose(history["mean"][-1], 1, atol=1e-6)
    axes = np.sqrt(np.linalg.eigvalsh(result.cov))
    assert history["axis_lengths"][-1, -1] / history["axis_lengths"][-1, 0] == pytest.approx(
        axes[-1] / axes[0], rel=0.7
    )
    assert b"fastevo" not in pickle.dumps(result)


@pytest.mark.parametrize("budget", [1, 3, 8, 100, 1e3 + 1])
def test_the_budget_is_a_hard_cap(budget):
    calls = []
    result = minimize(lambda x: calls.append(1) or rastrigin(x), bounds=[(-5, 5)] * 4, max_evals=budget, rng=0)
    assert len(calls) == result.nfev == budget and "maxfevals" in result.stop


def test_restarts_solve_what_one_run_does_not():
    options = {"bounds": [(-3, 7)] * 5, "target": 1e-8, "rng": 0}
    single, restarted = minimize(rastrigin, **options), minimize(rastrigin, max_evals=300_000, **options)
    assert single.fun > 0.9 and single.restarts == 0
    assert restarted.fun <= 1e-8 and restarted.restarts > 0 and restarted.stop[0] == "ftarget"


@pytest.mark.parametrize("offset", [0, 5, -1e9])
@pytest.mark.parametrize("cap", [{"max_evals": 1e9}, {"timeout": 1e3}])
def test_restarts_end_once_several_runs_agree(offset, cap):
    result = minimize(lambda x: sphere(x) + offset, np.ones(3), 1.0, rng=0, **cap)
    assert result.success and 4 <= result.restarts <= 6


def test_a_number_of_restarts_overrides():
    assert minimize(sphere, [1], restarts=8, rng=0).restarts == 8
    assert minimize(sphere, [1], restarts=0, max_evals=1e6, rng=0).restarts == 0


def test_success_is_the_best_runs_even_if_the_budget_cuts_a_later_one():
    first = minimize(sphere, np.ones(3), 1.0, rng=0)
    result = minimize(sphere, np.ones(3), 1.0, rng=0, max_evals=first.nfev + 50)
    assert result.success and result.restarts == 1 and np.array_equal(result.mean, first.mean)
    assert not minimize(sphere, np.ones(3), 1.0, rng=0, max_evals=50).success


@pytest.mark.parametrize("failure", [np.nan, np.inf, -np.inf])
def test_failed_evaluations_rank_last(failure):
    result = minimize(lambda x: sphere(x - 1) if x[0] > 0.9 else failure, [0, 0, 0], 0.3, rng=0)
    assert result.success and 0 <= result.fun < 1e-15
    for budget in (None, 1e9):
        nowhere = minimize(lambda x: failure, [0, 0], 1.0, max_evals=budget, target=np.inf, rng=0)
        assert not nowhere.success and "No finite value" in nowhere.message and np.isfinite(nowhere.x).all()


def test_seeds_repeat_and_nothing_else_is_touched(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    before, start = pickle.dumps(np.random.get_state()), np.full(2, 1.5)
    seeds = 0, 0, np.random.default_rng(0), np.random.default_rng(0), 1, None, None
    values = [minimize(rastrigin, start, 1.0, max_evals=50, rng=rng).fun for rng in seeds]
    assert values[0] == values[1] and values[2] == values[3] and len(set(values)) == 5
    assert pickle.dumps(np.random.get_state()) == before and (start == 1.5).all()
    assert capfd.readouterr() == ("", "") and not list(tmp_path.iterdir())


def raise_stop(result):
    if result.nit == 3:
        raise StopIteration


@pytest.mark.parametrize("callback", [raise_stop, lambda result: result.nit == 3])
def test_a_callback_can_end_the_search(callback):
    result = minimize(sphere, [1, 1], callback=callback)
    assert (result.nit, result.stop, result.success) == (3, ["callback"], False)


def test_a_callback_that_returns_a_count_does_not_end_the_search():
    assert minimize(sphere, [1, 1], callback=lambda result: 12, rng=0).success


def test_progress_shows_a_bar(capsys):
    minimize(sphere, [1, 1], max_evals=60, progress=True)
    assert "60/60" in capsys.readouterr().err


@pytest.mark.parametrize(
    "option",
    [
        {"max_evals": 0},
        {"max_evals": 2.5},
        {"popsize": 3},
        {"restarts": -1},
        {"timeout": 0},
        {"target": np.nan},
        {"workers": 0},
        {"workers": "all"},
        {"model": "big"},
        {"callback": 3},
        {"fun": None},
    ],
)
def test_bad_options_are_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        minimize(**{"fun": sphere, "x0": [1]} | option)


def test_the_message_tells_convergence_from_what_ended_the_search():
    message = minimize(sphere, np.ones(3), 1.0, rng=0, max_evals=2000).message
    assert message.startswith("Converged. The search went on") and "budget" in message


WAYS = [{}, {"batched": True}, {"max_evals": 3000}, {"expensive": True}, {"integrality": [1, 0, 0], "expensive": True}]


@pytest.mark.parametrize("way", [*WAYS, {"sigma0": 1.0}, {"constraints": LinearConstraint([1, 1, 1], ub=3)}])
def test_a_start_at_the_optimum_is_the_result(way):
    result = minimize(lambda x: rosen(x.T), [1, 1, 1], bounds=[(0, 1e20)] * 3, rng=0, **way)
    assert result.success and result.fun == 0


def test_a_run_that_ends_above_the_start_is_followed_by_one_from_there():
    def well(x):
        return min(sphere(x - 5), 1e4 * sphere(x - 1e-3) - 1)

    result = minimize(well, np.zeros(4), 2.0, rng=0)
    assert result.success and result.restarts == 0 and np.allclose(result.x, 1e-3)


def test_a_start_that_no_run_matches_is_returned_without_success():
    result = minimize(lambda x: sphere(x - 5) if x.any() else -1, [0, 0], rng=0)
    assert result.fun == -1 and not result.success


def test_a_start_is_rounded_and_counted_and_must_be_feasible():
    result = minimize(sphere, [0.7, 0.2], integrality=[1, 0], max_evals=1)
    assert result.x.tolist() == [1, 0.2] and result.nfev == 1
    assert minimize(sphere, [0, 0], constraints=LinearConstraint([1, 1], 2), rng=0).fun == pytest.approx(2)


@pytest.mark.filterwarnings("ignore:overflow")
def test_the_edge_of_overflow_is_no_minimum():
    result = minimize(lambda x: x[1] ** 2 - np.exp(x[0]), [2, 2], rng=0)
    assert not result.success and "unbounded" in result.message
