import numpy as np
import pytest

from fastevo._native.bare import bare_jit
from fastevo._native.simd import exp2, full_like, largest, load, maximum, store, tag_of, tagged, width


@bare_jit
def powers_of_two(values):
    for k in range(0, len(values), width(load(values, 0))):
        store(values, k, exp2(load(values, k)))


@bare_jit
def place_of_largest(values):
    best = full_like(load(values, 0), -1e30)
    for k in range(0, len(values), width(best)):
        best = maximum(best, tagged(load(values, k), k))
    return tag_of(largest(best))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exp2_is_within_three_units_in_the_last_place(dtype):
    exponents = np.r_[np.linspace(-79, 100, 2**16 - 2), 0, -1e30].astype(dtype)
    values = exponents.copy()
    powers_of_two(values)
    np.testing.assert_allclose(values[:-1], np.exp2(exponents[:-1].astype(float)), rtol=3 * np.finfo(dtype).eps)
    assert values[-2] == 1
    assert np.finfo(dtype).tiny < values[-1] < 1e-23


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shift", [0, -5000])
def test_a_tagged_maximum_finds_its_place(dtype, shift):
    for seed in range(20):
        values = (4 * np.random.default_rng(seed).permutation(1024) + shift).astype(dtype)
        assert place_of_largest(values) == values.argmax()
