import tracemalloc

import numpy as np
import pytest

from fastevo import CMAES, minimize
from fastevo.es.engine.generation import set_step
from fastevo.reference.es import limited_memory_steps


def rotation(n):
    return np.linalg.qr(np.random.default_rng(0).normal(size=(n, n)))[0]


def trained(n, generations, model, decades=2):
    root = rotation(n) * np.logspace(0, decades, n)
    optimiser = CMAES(np.ones(n), 1.0, rng=0, model=model)
    for _ in range(generations):
        X = optimiser.ask()
        optimiser.tell(X, ((X @ root) ** 2).sum(axis=1))
    return optimiser, root


def test_the_full_model_learns_the_inverse_hessian_and_its_condition():
    optimiser, root = trained(8, 300, "full")
    cov, run = optimiser.result.cov, optimiser.search.run
    assert np.linalg.cond(root.T @ cov @ root) < 20
    assert 0.3 < run.condition / np.linalg.cond(run.factor) ** 2 <= 1.5


def test_orthogonal_samples_have_the_stated_covariance():
    cov = np.array([[4, 1, 0], [1, 1, -0.5], [0, -0.5, 2]])
    X = CMAES(np.zeros(3), 1.0, cov=cov, rng=0).ask(50_000)
    np.testing.assert_allclose(np.cov(X.T), cov, atol=0.06)


def test_learning_does_not_depend_on_the_order_of_the_variables():
    n = 12
    root = np.logspace(0, 3, n)[:, None] * (np.eye(n) + np.eye(n, k=1))

    def median_evaluations(root):
        fun = lambda X: ((X @ root) ** 2).sum(axis=1)  # noqa: E731
        return np.median([minimize(fun, np.ones(n), 1.0, batched=True, target=1e-8, rng=s).nfev for s in range(21)])

    assert median_evaluations(root) == pytest.approx(median_evaluations(root[::-1]), rel=0.08)


def test_limited_memory_samples_match_the_reference():
    optimiser, _ = trained(50, 100, "limited")
    optimiser.ask()
    run = optimiser.search.run
    np.testing.assert_allclose(run.steps, limited_memory_steps(run.normals, run.directions, run.stretch_rates))


@pytest.mark.parametrize("model", ["full", "separable", "limited"])
def test_whitening_inverts_sampling(model):
    optimiser, _ = trained(10, 60, model)
    X, run = optimiser.ask(), optimiser.search.run
    row = int(np.linalg.norm(run.normals, axis=1).argmin())
    normal = run.normals[row].copy()
    set_step(run, row, X[row], True)
    np.testing.assert_allclose(run.normals[row], normal, atol=1e-8)


@pytest.mark.parametrize("model", ["full", "separable", "limited"])
def test_every_model_learns_badly_scaled_variables_quickly(model):
    weights = np.logspace(0, 6, 40)
    result = minimize(lambda X: X**2 @ weights, np.ones(40), 1.0, batched=True, target=1e-8, model=model, rng=0)
    assert result.fun <= 1e-8 and result.nfev < 25_000  # without diagonal decoding it takes 45,000


def test_the_limited_model_learns_a_long_axis_that_the_separable_one_cannot():
    axis = rotation(30)[0]
    fun = lambda X: 1e4 * (X**2).sum(axis=1) - (1e4 - 1) * (X @ axis) ** 2  # noqa: E731
    options = {"batched": True, "target": 1e-8, "max_evals": 40_000, "rng": 0}
    assert minimize(fun, axis, 1.0, model="limited", **options).success
    assert not minimize(fun, axis, 1.0, model="separable", **options).success


def test_100_000_variables_take_linear_memory():
    minimize(lambda x: x @ x, [1.0], max_evals=9, model="limited")
    tracemalloc.start()
    result = minimize(lambda x: x @ x, np.ones(100_000), 0.003, max_evals=400, rng=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300e6 and result.fun < 99_995 and result.cov is None


def test_a_full_matrix_that_cannot_fit_is_refused():
    with pytest.raises(ValueError, match="limited"):
        CMAES(np.zeros(100_000), 1.0, model="full")


def test_a_small_budget_takes_the_limited_model_and_a_checkpoint_keeps_it(tmp_path):
    call = {"fun": lambda X: (X * X).sum(axis=1), "x0": np.ones(101), "batched": True, "target": 90, "rng": 0}
    assert minimize(max_evals=101**2, **call).cov is not None
    assert minimize(max_evals=30, checkpoint=tmp_path / "saved", **call).cov is None
    resumed = minimize(max_evals=101**2, checkpoint=tmp_path / "saved", **call)
    assert resumed.success and resumed.cov is None
