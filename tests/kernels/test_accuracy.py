"""Values and both gradients against mpmath, at every instruction set."""

from functools import cache

import numpy as np
import pytest

from gramian import kernels as gk
from gramian.kernels._operators import find_leaves_with_columns
from tests import reference
from tests.helpers import assert_close, make_composite_kernel, make_random_kernel

pytestmark = pytest.mark.usefixtures("isa")

SCALES = [0.7, 1.3, 2.9]
KERNELS = [
    gk.RBF(1.2),
    gk.RBF(SCALES),
    *(gk.Matern(SCALES, nu=nu) for nu in (0.5, 1.5, 2.5, 3.5, 4.5, np.inf)),
    *(gk.Matern(1.4, nu=nu) for nu in (0.05, 0.5, 0.8, 1.0, 5.5, 33.3)),
    gk.RationalQuadratic(1.1, 0.6),
    gk.RationalQuadratic(SCALES, 1e6),
    gk.PoweredExponential(SCALES, 1.3),
    *(gk.ProductMatern(SCALES, nu=nu) for nu in (0.5, 1.5, 4.5, np.inf)),
    gk.ProductMatern(1.3, nu=2.5) ** 0.5,
    gk.AdditiveMatern(SCALES, [0.2, 1, 3], nu=2.5),
    gk.AdditiveMatern(1.1, 0.7, nu=0.8),
    gk.ExpSineSquared(0.9, 2.3),
    gk.Periodic(0.9, 2.3),
    gk.Periodic(SCALES, [1.0, 0.4, 7.0]),
    gk.LinearEmbedding([[0.5, -0.3, 0], [0.1, 0.2, -1]]),
    gk.DotProduct(0.5),
    make_composite_kernel(),
    (2 * gk.Matern(nu=1.5) * gk.RationalQuadratic()) ** 0.3,
    (gk.RBF() + gk.WhiteKernel()) ** 1.7 + (gk.RBF() + 2) ** -1,
    gk.Columns(gk.ExpSineSquared(), [2]) * gk.Columns(gk.RBF([1, 2]), [1, 0]),
    *(make_random_kernel(np.random.default_rng(seed), 3) + 1 for seed in (1, 2, 4)),
]


@cache
def build_case(index, offset):
    """Return KERNELS[index], points at `offset`, and the mpmath values and gradients."""
    kernel, rng = KERNELS[index], np.random.default_rng(index)
    X, Y = rng.normal(size=(2, 3, 3)) + offset
    Y[0] = X[0] + 1e-3
    # ExpSineSquared's phase is only as exact as the distance, in more than one dimension.
    has_phase = any(
        isinstance(leaf, gk.ExpSineSquared) and len(columns) > 1
        for leaf, columns in find_leaves_with_columns(kernel, 3)
    )
    if kernel.is_stationary() and not has_phase:
        Y[1] -= offset
    functions = reference.compute_matrix, reference.compute_gradient
    matrices = [function(kernel, X, Z) for Z in (None, Y) for function in functions]
    return kernel, X, Y, matrices, reference.compute_input_gradient(kernel, X, Y)


@pytest.mark.parametrize("offset", [0, 1.7e9])
@pytest.mark.parametrize("index", range(len(KERNELS)), ids=lambda i: repr(KERNELS[i])[:50])
def test_against_mpmath(index, offset):
    kernel, X, Y, matrices, dx = build_case(index, offset)
    results = *kernel(X, eval_gradient=True), *kernel(X, Y, eval_gradient=True)
    for actual, expected in zip(results, matrices, strict=True):
        assert_close(actual, expected)
    assert_close(kernel(X), matrices[0])
    assert_close(kernel(X, Y), matrices[2])
    assert_close(kernel.gradient_x(X, Y), dx)


@pytest.mark.parametrize("nu", [0.01, 0.3, 0.999, 2.0, 7.25, 100.0])
def test_matern_over_all_distances(nu):
    kernel, X = gk.Matern(nu=nu), np.geomspace(1e-20, 30, 15)[:, None]
    K, dK = kernel(X, [[0]], eval_gradient=True)
    assert_close(K, reference.compute_matrix(kernel, X, [[0]]))
    assert_close(dK, reference.compute_gradient(kernel, X, [[0]]))


def test_large_offset_invariance():
    X = np.array([[0.0], [1], [2], [5]])
    assert np.array_equal(gk.RBF(3)(1.7e12 + X), gk.RBF(3)(X))
    assert np.array_equal(gk.RBF(3)(np.vstack([X, 1.7e12 + X]))[4:, 4:], gk.RBF(3)(X))
    gradient = gk.Matern(3, nu=2)(1.7e9 + X[:2], eval_gradient=True)[1]
    assert gradient[0, 1, 0] == pytest.approx(0.16681075, abs=1e-8)


@pytest.mark.parametrize(
    ("nu", "r", "expected"),
    [(20, 0, 1), (100, 0.001, 0.99999949495), (200, 1, 0.60539324079), (0.05, 0, 1)],
)
def test_large_or_tiny_nu(nu, r, expected):
    assert gk.Matern(nu=nu)([[0]], [[r]]).item() == pytest.approx(expected, abs=1e-11)


def test_large_alpha():
    assert gk.RationalQuadratic(1, 1e15)([[0], [1.3]])[0, 1] == pytest.approx(0.429557358, abs=1e-9)


def test_max_alpha_equals_rbf():
    X = [[0], [1e-9], [1.3]]
    assert_close(gk.RationalQuadratic(1, 1.7e308)(X), gk.RBF()(X))


def test_gradient_overflow():
    K, dK = (0.5 * gk.DotProduct())([[1e200]], eval_gradient=True)
    assert K.item() == dK[0, 0, 0] == np.inf


def test_infinite_distance():
    assert gk.RationalQuadratic(1, 0.01)([[0]], [[np.inf]]).item() == 0


def test_fractional_power_underflow():
    X, root, equivalent = [[0], [1], [50]], gk.RBF() ** 0.5, gk.RBF(2**0.5)
    gradients = [kernel(X, eval_gradient=True)[1] for kernel in (root, equivalent)]
    np.testing.assert_allclose(*gradients, rtol=1e-12, atol=1e-100, equal_nan=False)


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: repr(kernel)[:50])
def test_gradients_are_finite_at_zero_distance_and_after_underflow(kernel):
    X = np.array([[0.0, 0, 0], [0, 0, 0], [1e5, 1e5, 1e5]])
    assert np.isfinite(kernel(X, eval_gradient=True)[1]).all()
    assert np.isfinite(kernel.gradient_x(X, X)).all()


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: repr(kernel)[:50])
def test_nan_propagation(kernel, rng):
    X, Y = rng.normal(size=(2, 11, 3))
    X[4] = np.nan
    results = [kernel(X, Y), kernel.matmul(X, Y, Y)]
    if not isinstance(kernel, gk.DotProduct):  # whose gradients do not depend on x
        results += [*kernel(X, Y, eval_gradient=True), kernel.gradient_x(X, Y)]
    for result in results:
        assert np.isnan(result).reshape(11, -1).any(axis=1).tolist() == [i == 4 for i in range(11)]
    assert np.isnan(kernel(X)[4, :4]).all()


def test_narrow_dtypes():
    assert gk.DotProduct()(np.array([[200, 100]], dtype=np.uint8)).item() == 50001
    assert gk.DotProduct()(np.ones((1, 3), dtype=bool)).item() == 4
    assert_close(gk.RBF(np.uint8([3, 200])).theta, np.log([3, 200]))


def test_periodic_is_semidefinite_where_exp_sine_squared_is_not():
    X = [[0, 0], [1, 0], [1, 1]]
    assert np.linalg.eigvalsh(gk.ExpSineSquared()(X))[0] == pytest.approx(-0.338, abs=1e-3)
    assert_close(np.linalg.eigvalsh(gk.Periodic()(X)), [0, 0, 3])
