from collections import deque

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint, OptimizeWarning, minimize, rosen, rosen_der

from fastevo import scipy_method


def solve(fun=rosen, x0=(0, 0), options=None, **keywords):
    return minimize(fun, x0, method=scipy_method, options={"rng": 0} | (options or {}), **keywords)


def bowl(x, centre=(1, 2.5)):
    return (x[0] - centre[0]) ** 2 + (x[1] - centre[1]) ** 2


def test_args_and_derivatives():
    assert np.allclose(solve(bowl, args=([3, 4],)).x, [3, 4])
    result = solve(lambda x: (rosen(x), rosen_der(x)), jac=True, hess=lambda x: 1 / 0)
    assert result.success and result.status == 0 and np.allclose(result.x, 1)


@pytest.mark.parametrize(
    "bounds",
    [
        [(2, None), (None, 1)],
        Bounds([2, -np.inf], [np.inf, 1], keep_feasible=True),
        Bounds(-1, 0.5),
        np.array([[-1, 0], [2, 2]]),
        [(None, None)] * 2,
    ],
)
def test_bounds_agree_with_scipy_even_from_a_start_outside(bounds):
    assert np.allclose(solve(bowl, bounds=bounds).x, minimize(bowl, [0, 0], bounds=bounds).x, atol=1e-5)


def test_bounds_from_an_iterator():
    assert np.allclose(solve(bowl, bounds=zip([0, 0], [2, 2], strict=True)).x, [1, 2])


@pytest.mark.parametrize(
    "constraints",
    [
        {"type": "ineq", "fun": lambda x, a: x[0] - a * x[1] + 2, "args": (2,), "jac": lambda x, a: [1, -a]},
        ({"type": "eq", "fun": lambda x: x[0] + x[1] - 1}, {"type": "ineq", "fun": lambda x: x}),
        LinearConstraint(sparse.csr_array([[1.0, 1.0]]), -np.inf, 2),
        [NonlinearConstraint(lambda x: x @ x, 1, 4), LinearConstraint([1, 0], 1, np.inf)],
        [],
    ],
)
def test_constraints_agree_with_slsqp(constraints):
    result, expected = (
        solve(bowl, constraints=constraints),
        minimize(bowl, [0.5, 0.5], constraints=constraints, tol=1e-12),
    )
    assert result.success and np.allclose(result.x, expected.x, atol=1e-4)


@pytest.mark.parametrize("keywords", [{"tol": 1e-3}, {"options": {"xatol": 1e-3}}, {"options": {"ftol": 1e-3}}])
def test_a_loose_tolerance_stops_sooner(keywords):
    result = solve(bowl, **keywords)
    assert result.success and result.fun < 1e-3 and result.nfev < solve(bowl).nfev / 2


def test_limits_and_restarts(capsys):
    result = solve(options={"maxiter": 5, "disp": True})
    assert result.nit == 5 and not result.success and "generations" in capsys.readouterr().out
    assert solve(options={"maxfev": 33}).nfev == 33
    assert solve(options={"maxfev": 10**5}).restarts == 0
    assert solve(options={"restarts": 2, "sigma0": 0.1}).restarts == 2


def test_each_form_of_callback():
    points, results, pairs = deque(), [], []
    result = solve(callback=points.append)
    solve(callback=lambda intermediate_result: results.append(intermediate_result) or True)
    assert len(points) == len(results) == result.nit and results[-1].fun == rosen(points[-1]) == result.fun
    result = solve(callback=lambda xk, state: pairs.append(xk) or state.nit == 3)
    assert len(pairs) == 3 and result.status == 99


def test_stop_iteration_ends_it_as_in_scipy():
    def stop(intermediate_result):
        raise StopIteration

    result, expected = solve(callback=stop), minimize(rosen, [0, 0], callback=stop)
    assert (result.nit, result.status, result.success) == (expected.nit, expected.status, expected.success)


def test_bad_input():
    with pytest.warns(OptimizeWarning, match="gtol"):
        assert solve(options={"gtol": 1e-3}).success
    with pytest.raises(ValueError, match="each of the 2 variables"):
        solve(bounds=[(0, 1)] * 3)


def test_generous_bounds_keep_the_start():
    result = solve(x0=[1.1, 1, 1], bounds=[(0, 1e20)] * 3)
    assert result.success and np.allclose(result.x, 1)
