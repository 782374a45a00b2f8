import numba
import numpy as np
import pytest
from scipy import stats

from fastevo.es.engine.random import fill_normal, seed_from


@numba.njit
def draw(rows, columns, state):
    out = np.empty((rows, columns))
    return out, fill_normal(out, state)


def test_deviates_are_standard_normal_out_to_the_tails():
    sample = draw(2000, 2000, 0)[0].ravel()
    edges = np.r_[-np.inf, np.linspace(-4.4, 4.4, 221), np.inf]
    expected = np.diff(stats.norm.cdf(edges)) * sample.size
    assert stats.chisquare(np.histogram(sample, edges)[0], expected).pvalue > 1e-3
    assert abs(np.corrcoef(sample[1:], sample[:-1])[0, 1]) < 2e-3
    assert sample.all()


def test_the_state_continues_the_stream_and_neighbouring_seeds_are_unrelated():
    first, state = draw(1, 5000, 7)
    assert np.array_equal(np.vstack([first, draw(1, 5000, state)[0]]), draw(2, 5000, 7)[0])
    assert abs(np.corrcoef(first, draw(1, 5000, 8)[0])[0, 1]) < 0.05


@pytest.mark.parametrize("rng", [-1, 1.5, "seed"])
def test_bad_seeds_are_refused(rng):
    with pytest.raises(ValueError, match="rng"):
        seed_from(rng)
