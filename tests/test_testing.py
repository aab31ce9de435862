import numpy as np
import pytest
from sklearn.gaussian_process import kernels as sk

from gramian import kernels as gk
from gramian.testing import check_kernel
from tests.helpers import PythonRBF, make_composite_kernel, make_random_kernel


@pytest.mark.parametrize("seed", range(40))
def test_random_expressions_pass(seed):
    rng, d = np.random.default_rng(seed), 1 + seed % 4
    check_kernel(make_random_kernel(rng, d), rng.normal(size=(15, d)))


@pytest.mark.parametrize(
    "kernel",
    [
        make_composite_kernel(d=7),
        make_composite_kernel(sk),
        2 * PythonRBF(),
        gk.ExpSineSquared(),
        gk.Columns(gk.RBF(), 5),
    ],
    ids=repr,
)
def test_default_points_match_kernel_dimension(kernel):
    check_kernel(kernel)


def test_extreme_length_scales_pass(rng):
    check_kernel(gk.LinearEmbedding([[1e-4, 1e-4]]), 1e4 * rng.normal(size=(9, 2)))
    check_kernel(gk.Periodic(1, 1e-3))


class Asymmetric(gk.RBF):
    def __call__(self, X, Y=None, eval_gradient=False):
        return super().__call__(X, Y) + 1e-6 * X[:, :1]


class WrongDiagonal(gk.RBF):
    def diag(self, X):
        return np.full(len(X), 1.001)


class WrongGradient(gk.RBF):
    def __call__(self, X, Y=None, eval_gradient=False):
        K, dK = super().__call__(X, Y, True)
        return (K, 1.0001 * dK) if eval_gradient else K


class WrongInputGradient(gk.RBF):
    def gradient_x(self, x, X_train):
        return 1.0001 * super().gradient_x(x, X_train)


class WrongConstructor(gk.RBF):
    def __init__(self, length_scale=1.0):
        super().__init__(2 * length_scale)


class Unpicklable(gk.RBF):
    def __getstate__(self):
        raise TypeError


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (Asymmetric(), "not symmetric"),
        (WrongDiagonal(), "diag is not"),
        (gk.ExpSineSquared(), "not positive semidefinite.*Periodic"),
        (WrongGradient(), r"theta\[0\] is wrong"),
        (WrongInputGradient(), "gradient_x is wrong"),
        (WrongConstructor(), "clone"),
        (Unpicklable(), "pickle fails"),
    ],
)
def test_failure_messages(kernel, message, rng):
    with pytest.raises(AssertionError, match=message):
        check_kernel(kernel, rng.normal(size=(20, 2)))
