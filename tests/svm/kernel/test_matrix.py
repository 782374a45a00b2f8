"""The compiled kernels, in each precision, against the plain reference."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.metrics.pairwise import chi2_kernel, laplacian_kernel

from fastevo.reference.svm import kernel_matrix, kernel_product
from fastevo.svm.data.dense import ELEMENT_TYPES
from fastevo.svm.dual.gradient import error_bound
from fastevo.svm.kernel import terms, tiles
from fastevo.svm.kernel.blocks import kernel_values, new_scratch, weighted_sums
from fastevo.svm.kernel.functions import FUNCTIONS, KernelSpec
from fastevo.svm.kernel.matrix import KernelMatrix, scale_gamma
from fastevo.svm.kernel.precision import EPSILON_32, FLOAT32, FLOAT64, GRID, INT16

SPECS = [(name, 0.2, 0.5) for name in FUNCTIONS if name != "precomputed"] + [("poly", 0.2, -1.0, 0)]
KINDS = ["plain", "one dominant feature", "offset", "near duplicates", "two values", "mixed lengths"]
SHAPES = [(1, 1, 1.0), (67, 5, 1.0), (300, 19, 1.0), (130, 200, 0.05), (3200, 9, 1.0)]


def rows(n, d, density, name="rbf", seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d)) * (rng.random((n, d)) < density)
    X[3::50] = 0
    return np.abs(X) if FUNCTIONS[name].needs_non_negative else X


def all_values(matrix, precision=FLOAT64):
    return kernel_values(matrix, 2, precision)[:, : matrix.n_rows]


@pytest.mark.parametrize("spec", SPECS)
@pytest.mark.parametrize("shape", SHAPES[:4])
@pytest.mark.parametrize("container", [np.array, sp.csr_array])
def test_kernel_matrix(spec, shape, container):
    X = rows(*shape, spec[0])
    computed = all_values(KernelMatrix(KernelSpec(*spec), container(X)))
    np.testing.assert_allclose(computed, kernel_matrix(X, X, *spec), rtol=1e-12, atol=1e-13)


def test_the_references_are_the_published_kernels():
    X = rows(60, 7, 0.5, "chi2")
    np.testing.assert_allclose(kernel_matrix(X, X, "laplacian", 0.3), laplacian_kernel(X, gamma=0.3))
    np.testing.assert_allclose(kernel_matrix(X, X, "chi2", 0.3), chi2_kernel(X, gamma=0.3))
    bits = np.array([[1.0, 1, 0, 1], [0, 1, 1, 1], [0, 0, 0, 0]])
    assert kernel_matrix(bits, bits, "tanimoto").tolist() == [[1, 0.5, 0], [0.5, 1, 0], [0, 0, 1]]


@pytest.mark.parametrize("spec", [*SPECS, ("rbf", 300.0), ("laplacian", 30.0), ("chi2", 30.0)])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("precision", [FLOAT32, FLOAT64])
def test_fused_product_stays_within_its_error_bound(spec, shape, precision):
    X, Z = rows(*shape, spec[0]), rows(77, *shape[1:], spec[0], seed=1)
    Z[0] = X[0] + 0.01 * (X[0] != 0)
    matrix, weights = KernelMatrix(KernelSpec(*spec), X), np.random.default_rng(2).normal(size=len(X))
    queries = matrix.measure(Z)
    kernel = matrix.against(queries, precision)[0]
    scratch = new_scratch(kernel, matrix.n_features, precision.float_type, len(X))
    ends, targets = np.array([len(X)]), np.zeros((1, 1), np.int64)
    sums = weighted_sums(kernel, scratch, np.arange(len(X)), np.arange(77), weights, ends, targets)[0]
    epsilon = 1e-13 if precision is FLOAT64 else 2 * EPSILON_32
    bound = epsilon * matrix.sensitivity_of(queries.norms) * (np.abs(weights) @ matrix.sensitivity)
    assert np.all(np.abs(sums - kernel_product(Z, X, weights, *spec)) <= bound)


def awkward_rows(kind, shape=(300, 601)):
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape)
    return {
        "plain": X,
        "one dominant feature": X * np.where(np.arange(shape[1]) == 7, 1e3, 1),
        "offset": X + 1e6,
        "near duplicates": X[np.arange(len(X)) % 3] + 1e-7 * X,
        "two values": np.where(X > 0, 0.3, -0.7),
        "mixed lengths": X * 10.0 ** rng.uniform(-4, 0, (len(X), 1)),
    }[kind]


@pytest.mark.parametrize("name", [name for name, function in FUNCTIONS.items() if function.input_error])
@pytest.mark.parametrize("kind", KINDS)
def test_int16_errors_have_at_most_the_stated_deviation(name, kind):
    X = awkward_rows(kind)
    spec = name, 1 / np.square(X - X.mean(axis=0) * (name == "rbf")).sum(axis=1).mean(), 0.5
    matrix = KernelMatrix(KernelSpec(*spec), X)
    errors = all_values(matrix, INT16) - kernel_matrix(X, X, *spec)
    deviations = (matrix.input_epsilon(INT16) + EPSILON_32) * np.outer(matrix.sensitivity, matrix.sensitivity)
    assert matrix.suits(INT16)
    assert np.sqrt(np.mean((errors / deviations) ** 2)) < 1
    assert np.abs(errors / deviations).max() < 6


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("width", [601, 12_000])
def test_float32_errors_of_an_rbf_are_in_proportion_to_its_values(kind, width):
    X = awkward_rows(kind, (90, width))
    matrix = KernelMatrix(KernelSpec("rbf", 1 / (width * X.var(axis=0).mean())), X)
    exact = kernel_matrix(X, X, *matrix.spec)
    bounds = EPSILON_32 * np.outer(matrix.sensitivity, matrix.sensitivity) * exact
    shares = np.abs(all_values(matrix, FLOAT32) - exact) / bounds
    allowed = max(1.0, shares.diagonal().max() / error_bound(1.0, 0.0))
    assert shares.max() < allowed * error_bound(1.0, 1.0)
    assert shares.mean(axis=1).max() < error_bound(1.0, 0.0)


@pytest.mark.parametrize("name", ["rbf", "poly", "tanimoto"])
@pytest.mark.parametrize("width", [97, 1100])
def test_whole_numbers_times_a_unit_are_as_good_as_exact(name, width):
    X = (np.random.default_rng(0).integers(256, size=(300, width)) / 255).astype(np.float32)
    spec = name, 1 / width, 0.5
    matrix = KernelMatrix(KernelSpec(*spec), X)
    errors = all_values(matrix, GRID) - kernel_matrix(X.astype(float), X.astype(float), *spec)
    epsilon = matrix.input_epsilon(GRID) + EPSILON_32
    assert matrix.suits(GRID) and epsilon < 1e-6
    assert np.all(np.abs(errors) <= epsilon * np.outer(matrix.sensitivity, matrix.sensitivity))
    for stray in (0.5 / 255, -1 / 255, 256 / 255):
        X[1, 1] = stray
        assert not KernelMatrix(KernelSpec(*spec), X).suits(GRID)


@pytest.mark.parametrize("dtype", ELEMENT_TYPES)
def test_every_type_of_input_is_read_as_its_numbers(dtype):
    limits = np.iinfo(dtype) if np.issubdtype(dtype, np.integer) else np.iinfo(np.int8)
    X = np.random.default_rng(0).uniform(limits.min / 2, limits.max, (20, 11)).astype(dtype)
    X[::2, ::3] = 0
    spec = KernelSpec("rbf", scale_gamma("rbf", X))
    np.testing.assert_array_equal(all_values(KernelMatrix(spec, X)), all_values(KernelMatrix(spec, X.astype(float))))


def test_storage_follows_the_content_and_not_the_container():
    spec, thin = KernelSpec("rbf", 0.1), rows(200, 100, 0.05)
    assert KernelMatrix(spec, thin).storage == KernelMatrix(spec, thin + 7).storage == tiles.SPARSE
    assert KernelMatrix(spec, sp.csr_array(rows(200, 100, 0.9))).storage == tiles.DENSE
    assert KernelMatrix(spec, thin * 1e4).term == terms.SQUARED_DIFFERENCE


@pytest.mark.parametrize("X", [rows(50, 7, 1.0) + 1e6, np.abs(rows(50, 70, 0.1))])
@pytest.mark.parametrize("container", [np.array, sp.csr_array])
def test_gamma_scale_is_one_over_the_features_and_their_spread(X, container):
    for name, spread in {"rbf": X.var(), "laplacian": X.std(), "chi2": X.mean()}.items():
        assert scale_gamma(name, container(X)) == pytest.approx(1 / (X.shape[1] * spread), rel=1e-9)
