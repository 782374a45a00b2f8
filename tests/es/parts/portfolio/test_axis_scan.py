import numpy as np
import pytest

from fastevo.es.parts.portfolio.axis_scan import scan
from tests.es.parts.portfolio.test_descent import answer


@pytest.mark.parametrize("seed", range(4))
def test_it_finds_the_lowest_sum_of_wavy_terms(seed):
    rng = np.random.default_rng(seed)
    (phases, rates), start = rng.uniform(1, 6, (2, 4)), np.array([-2, 0.3, 1, 3])

    def terms(x):
        return np.sin(rates * x + phases) + 0.3 * abs(x - phases + 3)

    (point, value), seen = answer(
        scan(start, terms(start).sum(), np.full(4, -2.0), np.full(4, 3.0), np.zeros(4, bool)), lambda x: terms(x).sum()
    )
    assert value == pytest.approx(terms(point).sum(), abs=1e-12)
    assert value <= terms(np.linspace(-2, 3, 10_001)[:, None]).min(axis=0).sum() + 1e-5
    assert seen.min() >= -2 and seen.max() <= 3


def test_it_leaves_interacting_variables_after_one_round():
    (point, _), seen = answer(
        scan(np.ones(5), 25.0, np.full(5, -3.0), np.full(5, 3.0), np.zeros(5, bool)), lambda x: x.sum() ** 2
    )
    assert len(seen) == 6 and (point == 1).all()
