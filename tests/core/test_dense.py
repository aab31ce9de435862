"""Every pairwise operation, at sizes around the boundaries of vectors, tiles, bands and panels."""

import numpy as np
import pytest
from sklearn.gaussian_process import kernels as sk
from threadpoolctl import threadpool_limits

from gramian import kernels as gk
from gramian.kernels._engine_kernel import build_evaluator
from tests.helpers import (
    assert_close,
    compute_finite_differences,
    make_composite_kernel,
    make_random_kernel,
)

pytestmark = pytest.mark.usefixtures("isa")

SIZES = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 257]


def test_square_sizes(rng):
    kernel, sklearn_kernel = (
        make_composite_kernel() + gk.DotProduct(),
        make_composite_kernel(sk) + sk.DotProduct(),
    )
    for n in SIZES:
        X, W = rng.normal(size=(n, 3)), rng.normal(size=(n, n))
        K, dK = sklearn_kernel(X, eval_gradient=True)
        values = kernel(X)
        assert_close(values, K)
        assert np.array_equal(values, values.T)
        assert np.array_equal(values.diagonal(), kernel.diag(X))
        assert_close(kernel(X, eval_gradient=True)[1], dK)
        assert_close(np.triu(build_evaluator(kernel).compute_triangle(X, 1.0)), np.triu(K + 1))
        assert_close(
            build_evaluator(kernel).contract_gradient(X, W + W.T), np.tensordot(W + W.T, dK)
        )
        assert_close(kernel.matmul(X, None, W[:, :2]), K @ W[:, :2])


def test_rectangular_sizes(rng):
    kernel, sklearn_kernel = make_composite_kernel(), make_composite_kernel(sk)
    Z = rng.normal(size=(2 * SIZES[-1], 3))
    K, dK = sklearn_kernel(Z, eval_gradient=True)
    dx = compute_finite_differences(lambda X: sklearn_kernel(X, Z), Z)
    for n in SIZES:
        for m in SIZES:
            X, Y, block = Z[:n], Z[-m:], np.s_[:n, -m:]
            assert_close(kernel(X, Y), K[block])
            assert_close(kernel(X, Y, eval_gradient=True)[1], dK[block])
            assert_close(kernel.matmul(X, Y, Y), K[block] @ Y)
            assert_close(kernel.gradient_x(X, Y).reshape(n, m, 3), dx[block], 1e-7)


@pytest.mark.parametrize(("n", "d"), [(4095, 1), (4097, 8), (330, 100), (131, 1000)])
def test_multiple_panels(n, d, rng):
    X, V = rng.normal(size=(n, d)), rng.normal(size=n)
    kernel, K = gk.RBF(d**0.5) + gk.WhiteKernel(), (sk.RBF(d**0.5) + sk.WhiteKernel())(X)
    assert np.abs(kernel(X) - K).max() < 1e-12
    assert_close(kernel.matmul(X, None, V), K @ V)
    assert_close(kernel(X[:3], X[3:]), K[:3, 3:])
    assert build_evaluator(kernel).contract_gradient(X, K)[1] == pytest.approx(2 * n)


@pytest.mark.parametrize("seed", range(10))
def test_operations_agree_on_random_expressions(seed):
    rng = np.random.default_rng(seed)
    kernel, X, W = make_random_kernel(rng, 4), rng.normal(size=(70, 4)), rng.normal(size=(70, 70))
    K, dK = kernel(X, eval_gradient=True)
    assert np.array_equal(K, K.T)
    assert_close(kernel(X), K)
    assert_close(kernel.diag(X), K.diagonal())
    assert_close(kernel.matmul(X, None, W), K @ W)
    assert_close(build_evaluator(kernel).contract_gradient(X, W + W.T), np.tensordot(W + W.T, dK))


@pytest.mark.parametrize("d", [3, 13])
def test_thread_count_invariance(d, rng):
    kernel, X, W = (
        make_composite_kernel(d=d),
        rng.normal(size=(701, d)),
        rng.normal(size=(701, 701)),
    )

    def compute_results(thread_count):
        with threadpool_limits(thread_count, "openmp"):
            products = kernel.matmul(X, None, X), build_evaluator(kernel).contract_gradient(X, W)
            return kernel(X), *kernel(X, X[:500], eval_gradient=True), *products

    for serial, parallel in zip(compute_results(1), compute_results(3), strict=True):
        assert np.array_equal(serial, parallel)


def test_pair_count_above_int32_range():
    X = np.linspace(0, 1, 47_000)[:, None]
    assert_close(gk.DotProduct(0).matmul(X, None, X), X * (X.T @ X))


@pytest.mark.parametrize("d", [3, 5, 9, 16, 25, 41, 47, 200])
def test_unpacked_rows(d, rng):
    def make_kernel(library):
        return make_composite_kernel(library, d) * library.RBF(d**0.5) + 0.01 * library.DotProduct()

    Z = rng.normal(size=(1200, d)) / d**0.5
    K = make_kernel(sk)(Z[:3], Z)
    for n in 1, 2, 3:
        for m in 1, 7, 8, 9, 300, 1200:
            assert_close(make_kernel(gk)(Z[:n], Z[-m:]), K[:n, -m:])
            assert_close(make_kernel(gk)(Z[-m:], Z[:n]), K[:n, -m:].T)
    assert_close(gk.Columns(gk.RBF(), slice(1, None))(Z[:1], Z), sk.RBF()(Z[:1, 1:], Z[:, 1:]))
    Z[5, d - 1], Z[7, 0] = np.nan, np.inf
    row = gk.RBF()(Z[:1], Z)[0]
    assert (np.flatnonzero(np.isnan(row)).tolist(), row[0], row[7]) == ([5], 1, 0)


@pytest.mark.parametrize("n", [1504, 2049])
@pytest.mark.parametrize("d", [1, 40])
def test_large_matrix_symmetry(n, d, rng):
    X, V = rng.normal(size=(n, d)), rng.normal(size=n)
    K, dK = gk.RBF(d**0.5)(X, eval_gradient=True)
    assert np.array_equal(K, gk.RBF(d**0.5)(X))
    assert np.array_equal(K, K.T)
    assert np.array_equal(dK[..., 0], dK[..., 0].T)
    assert_close(K @ V, gk.RBF(d**0.5).matmul(X, None, V))
    assert_close(dK[..., 0], -2 * K * np.log(K))


@pytest.mark.parametrize("name", ["ConstantKernel", "WhiteKernel"])
@pytest.mark.parametrize("bounds", ["fixed", (0.1, 10)])
@pytest.mark.parametrize("n", [1, 5, 130])
def test_scalar_kernels(name, bounds, n):
    X, (kernel, sklearn_kernel) = (
        np.zeros((n, 2)),
        (getattr(k, name)(0.3, bounds) for k in (gk, sk)),
    )
    for actual, expected in zip(kernel(X, None, True), sklearn_kernel(X, None, True), strict=True):
        assert_close(actual, expected, 0)
    assert_close(kernel(X, X[:3]), sklearn_kernel(X, X[:3]), 0)
    assert_close(kernel(X, X[:3], True)[1].sum(axis=2), kernel.n_dims * sklearn_kernel(X, X[:3]), 0)
    assert_close(kernel.diag(X), sklearn_kernel.diag(X), 0)


@pytest.mark.parametrize("nu", [0.5, 1.5, np.inf])
@pytest.mark.parametrize("radius", [0.01, 1, 9, 30, 1e4])
@pytest.mark.parametrize("d", [13, 40])
def test_prescaled_points_accuracy(d, radius, nu, rng):
    """Calls on few points are not prescaled, and serve as the reference."""
    X = radius / d**0.5 * rng.normal(size=(300, d))
    X[150:] = X[:150] + np.geomspace(1e-12, 1, 150)[:, None] * rng.normal(size=(150, d))
    X[7] = X[8]
    X += 1e3
    kernel = 2 * gk.Matern(np.linspace(1, 2, d), nu=nu) + gk.WhiteKernel()
    parts = [kernel(rows, X, eval_gradient=True) for rows in np.split(X, 5)]
    K, dK = (np.concatenate(part) for part in zip(*parts, strict=True))
    assert_close(kernel(X, X), K, 5e-13)
    assert_close(kernel(X, X, eval_gradient=True)[1], dK, 5e-13)
    assert_close(kernel.matmul(X, X, np.ones(300)), K.sum(axis=1), 5e-13)
    square = kernel(X)
    assert np.array_equal(square, square.T)
    assert square[7, 8] == 2
    assert np.array_equal(square.diagonal(), kernel.diag(X))
    X[4, 0] = np.nan
    assert np.flatnonzero(np.isnan(kernel(X, X + 1)[:, 0])).tolist() == [4]
