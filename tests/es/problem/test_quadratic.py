import numpy as np
import pytest

from fastevo.es.problem.quadratic import least_distance, minimise_quadratic


@pytest.mark.parametrize("seed", range(20))
def test_a_solution_meets_the_optimality_conditions(seed):
    rng = np.random.default_rng(seed)
    n, m = rng.integers(1, 8), rng.integers(1, 20)
    scales = 10.0 ** rng.integers(-8, 9, m)
    root, gradient, rows = rng.normal(size=(n, n)), rng.normal(size=n), rng.normal(size=(m, n))
    limits = rows @ rng.normal(size=n) + rng.random(m)
    step, multipliers = minimise_quadratic(root, gradient, scales[:, None] * rows, scales * limits)
    slack, multipliers = limits - rows @ step, multipliers * scales
    assert slack.min() > -1e-9 and multipliers.min() >= 0 and abs(multipliers * slack).max() < 1e-7
    np.testing.assert_allclose(step, -root @ root.T @ (gradient + multipliers @ rows), atol=1e-7)


@pytest.mark.parametrize("rows", [[[1.0, 1.0], [-2.0, -2.0]], [[0.0, 0.0], [1.0, 0.0]]])
def test_contradictory_rows_have_no_solution(rows):
    assert least_distance(np.array(rows), np.array([-1.0, 1.0])) is None
