"""User-defined kernels, and subclasses of gramian's kernels."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.gaussian_process import kernels as sk

from gramian import kernels as gk
from gramian.testing import check_kernel
from tests.helpers import assert_close


class Gaussian(gk.StationaryKernelMixin, gk.NormalizedKernelMixin, gk.Kernel):
    def __init__(self, width=1.0):
        self.width = width

    @property
    def hyperparameter_width(self):
        return gk.Hyperparameter("width", "numeric", "dynamic")

    def __call__(self, X, Y=None, eval_gradient=False):
        q = ((X[:, None] - (X if Y is None else Y)) ** 2).sum(axis=-1) / self.width**2
        K = np.exp(-q / 2)
        return (K, (q * K)[..., None]) if eval_gradient else K


@pytest.mark.parametrize(
    ("width", "x", "Y"),
    [
        (1, [0.3, 0.2], [[0, 0.1], [1, 0.1], [2, 0.1]]),
        (3, [1.7e12 + 0.5], 1.7e12 + np.c_[[0, 1, 2, 5]]),
        (1, [0.3], [[0], [1], [1e5]]),
        (1e-5, [1e-5], [[0]]),
        (1e6, [3e5], [[0], [1e6]]),
    ],
)
def test_finite_difference_gradient_x_across_scales(width, x, Y):
    assert_close(Gaussian(width).gradient_x(x, Y), gk.RBF(width).gradient_x(x, Y), 1e-8)


def test_dynamic_bounds_on_custom_kernel():
    assert_close(np.exp((Gaussian(3) + 1).bounds[0]), [3e-3, 300])
    check_kernel(2 * Gaussian())


def test_subclass_fixes_hyperparameter(rng):
    class Frozen(gk.RBF):
        @property
        def hyperparameter_length_scale(self):
            return sk.Hyperparameter("length_scale", "numeric", "fixed")

    kernel, X = 2 * Frozen(), rng.normal(size=(4, 2))
    assert kernel.theta.shape == (1,)
    assert_close(kernel(X, eval_gradient=True)[1], kernel(X)[..., None])


def test_clone_calls_subclass_constructor():
    class Derived(gk.RBF):
        def __init__(self, width=1.0):
            self.width, self.length_scale, self.length_scale_bounds = width, 2 * width, "fixed"

    assert clone((2 * Derived()).set_params(k2__width=5.0)).k2.length_scale == 10


def test_overridden_call_is_used(rng):
    class Halved(gk.RBF):
        def __call__(self, X, Y=None, eval_gradient=False):
            return super().__call__(X / 2, Y if Y is None else Y / 2, eval_gradient)

    X = rng.normal(size=(6, 2))
    for kernel, equivalent in (Halved(), gk.RBF(2)), (3 * Halved() + 1, 3 * gk.RBF(2) + 1):
        assert_close(kernel(X), equivalent(X))
        assert_close(kernel.matmul(X, X, X), equivalent(X) @ X)
        assert_close(kernel.gradient_x(X[0], X), equivalent.gradient_x(X[0], X), 1e-7)
