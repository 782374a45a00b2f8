"""`success=True` is a claim about the answer, which convex problems with a known minimum can test."""

import numba
import numpy as np
import pytest
from scipy.optimize import linprog, rosen

from fastevo import minimize
from fastevo.es.parts.convergence.check import ConvergenceCheck

SUM, LARGEST, SQUARES = range(3)


@numba.njit
def residual_norm(x, A, b, units, norm, offset):
    total = 0.0
    for i in range(A.shape[0]):
        residual = -b[i]
        for j in range(x.size):
            residual += A[i, j] * x[j] / units[j]
        if norm == LARGEST:
            total = max(total, abs(residual))
        else:
            total += abs(residual) if norm == SUM else residual * residual
    return total + offset


def least_norm(A, b, norm):
    if norm == SQUARES:
        return np.linalg.lstsq(A, b)[1].item()
    slacks = np.eye(len(A)) if norm == SUM else np.ones((len(A), 1))
    costs = np.r_[np.zeros(A.shape[1]), np.ones(slacks.shape[1])]
    return linprog(costs, np.block([[A, -slacks], [-A, -slacks]]), np.r_[b, -b], bounds=(None, None)).fun


@pytest.mark.parametrize("norm", [SUM, LARGEST, SQUARES])
def test_no_false_success_over_units_offsets_kinks_and_starts(norm):
    successes = 0
    for seed in range(30):
        rng = np.random.default_rng([seed, norm])
        n = rng.integers(2, 9)
        A, units = rng.normal(size=(2 * n, n)), 10.0 ** rng.integers(-6, 7, n)
        b = A @ rng.normal(size=n) + rng.integers(2) * rng.normal(size=2 * n)
        offset, x0 = rng.choice([0, -3, 1e3]), rng.integers(2) * units * rng.normal(size=n)
        args = A, b, units, norm, offset
        result = minimize(residual_norm, x0, args=args, rng=seed)
        least = least_norm(A, b, norm) + offset
        assert not result.success or result.fun - least < 1e-6 * (residual_norm(x0, *args) - least), seed
        successes += result.success
    assert successes >= 27


@pytest.mark.parametrize("expensive", [False, True])
@pytest.mark.parametrize(("unit", "sigma0"), [(1e-14, None), (1, 1e-20), (1, [1, 1e-17]), (1e9, None)])
def test_a_spread_far_from_the_units_still_finds_the_minimum(unit, sigma0, expensive):
    result = minimize(lambda x: ((x / unit - 1) ** 2).sum(), [0, 0], sigma0, expensive=expensive, rng=0)
    assert result.success and result.fun < 1e-12


@pytest.mark.parametrize("bound", [1e20, 1e30])
def test_a_valley_that_rounding_has_closed_is_no_minimum(bound):
    results = [minimize(rosen, bounds=[(-bound, bound)] * 3, rng=seed) for seed in range(3)]
    assert all(result.fun < 1e-9 for result in results if result.success)


@pytest.mark.parametrize("bounds", [None, (-1, 0.5)])
@pytest.mark.parametrize("n", [1, 2, 10])
def test_a_smooth_minimum_is_confirmed_cheaply(n, bounds, monkeypatch):
    def search():
        return minimize(lambda x: 3 + np.cosh(x - 1).sum(), np.zeros(n), bounds=bounds and [bounds] * n, rng=0)

    checked = search()
    monkeypatch.setattr(ConvergenceCheck, "_is_due", lambda *_: False)
    unchecked = search()
    assert checked.success and unchecked.nfev < checked.nfev < 1.1 * unchecked.nfev


def test_a_budget_that_ends_within_the_check_claims_nothing_and_resumes(tmp_path):
    call = {"fun": lambda x: (x - 1) @ (x - 1) + 1, "x0": [0, 0], "restarts": 0, "rng": 0}
    whole = minimize(**call)
    cut = minimize(max_evals=whole.nfev - 5, checkpoint=tmp_path / "saved", **call)
    assert whole.success and not cut.success and "confirmed" in cut.message
    np.testing.assert_equal(dict(minimize(checkpoint=tmp_path / "saved", **call)), dict(whole))
