"""The compiled tiles against the plain reference."""

import numpy as np
import pytest
import scipy.sparse as sp

from fastevo.reference.svm import kernel_matrix, kernel_product
from fastevo.svm.data.rows import variance
from fastevo.svm.kernel import tiles
from fastevo.svm.kernel.blocks import kernel_values
from fastevo.svm.kernel.matrix import KernelMatrix, KernelSpec

SPECS = [("rbf", 0.3), ("poly", 0.2, 1.0, 3), ("poly", 0.2, -1.0, 0), ("sigmoid", 0.1, -0.5), ("linear",)]
SHAPES = [(1, 1, 1.0), (67, 5, 1.0), (300, 19, 1.0), (130, 200, 0.05), (2100, 9, 1.0)]


def rows(n, d, density, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, d)) * (rng.random((n, d)) < density)


@pytest.mark.parametrize("spec", SPECS)
@pytest.mark.parametrize("shape", SHAPES[:4])
@pytest.mark.parametrize("container", [np.array, sp.csr_array])
def test_kernel_matrix(spec, shape, container):
    X = rows(*shape)
    computed = kernel_values(KernelMatrix(KernelSpec(*spec), container(X)))
    np.testing.assert_allclose(computed, kernel_matrix(X, X, *spec), rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize("spec", [*SPECS, ("rbf", 300.0)])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("wide", [False, True])
def test_fused_product_stays_within_its_error_bound(spec, shape, wide):
    X, Z = rows(*shape), rows(77, *shape[1:], seed=1)
    Z[0] = X[0] + 0.01 * (X[0] != 0)
    matrix, weights = KernelMatrix(KernelSpec(*spec), X), np.random.default_rng(2).normal(size=len(X))
    kernel, sensitivity = matrix.against(Z)
    scratch, out = matrix.scratch(kernel)[wide], np.zeros(77 + tiles.LANES)
    sums = tiles.Sums(weights, np.array([len(X)]), np.zeros((1, 1), np.int64), out)
    tiles.evaluate_now(kernel, scratch, np.arange(len(X)), np.arange(77), sums, scratch.tile, 0)
    expected = kernel_product(Z, X, weights, *spec)
    bound = (1e-13 if wide else 2.0**-23) * sensitivity * (np.abs(weights) @ matrix.sensitivity)
    assert np.all(np.abs(out[:77] - expected) <= bound)


def test_storage_follows_the_content_and_not_the_container():
    spec, thin = KernelSpec("rbf", 0.1), rows(200, 100, 0.05)
    assert KernelMatrix(spec, thin).storage == KernelMatrix(spec, thin + 7).storage == tiles.SPARSE
    assert KernelMatrix(spec, sp.csr_array(rows(200, 100, 0.9))).storage == tiles.DENSE
    assert KernelMatrix(spec, thin * 1e4).storage == tiles.DIFFERENCES


@pytest.mark.parametrize("X", [rows(50, 7, 1.0) + 1e6, rows(50, 70, 0.1)])
def test_variance(X):
    assert variance(X) == pytest.approx(X.var(), rel=1e-9) == variance(sp.csr_array(X))
