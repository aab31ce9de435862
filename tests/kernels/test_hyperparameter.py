import pickle

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor

from gramian import kernels as gk
from gramian.kernels import Hyperparameter
from tests.helpers import assert_close

PRIOR = np.array([[0, 2], [-5, 5]])


def test_fields_and_defaults():
    item = Hyperparameter("a", "numeric", (1, 2), None, 3)
    assert item._fields[3:] == ("max_length", "n_elements", "fixed", "dynamic")
    assert (item.bounds.tolist(), item.fixed, item.dynamic) == ([[1, 2]] * 3, False, False)
    assert Hyperparameter("a", "numeric", "fixed").fixed
    assert Hyperparameter("a", "numeric", "dynamic", 2).dynamic
    assert (item == pickle.loads(pickle.dumps(item))) is True
    assert item != item._replace(name="b")
    assert not hasattr(item, "__dict__")


def test_invalid_arguments():
    with pytest.raises(TypeError, match="n_elements=3"):
        Hyperparameter("a", "numeric", (1, 2), 3)
    with pytest.raises(ValueError, match="either 1 or 3"):
        Hyperparameter("a", "numeric", [(1, 2)] * 2, n_elements=3)


@pytest.mark.parametrize(
    ("cls", "width_multiplier"),
    [(gk.RBF, 1), (gk.Matern, 1), (gk.RationalQuadratic, 2), (gk.Periodic, 2)],
)
def test_dynamic_bounds_in_nested_operators(cls, width_multiplier):
    kernel = (2 * cls([1, 1], length_scale_bounds="dynamic", prior_bounds=PRIOR)) ** 2 + 1
    item = {h.name: h for h in kernel.hyperparameters}["k1__kernel__k2__length_scale"]
    assert item.dynamic
    assert_close(item.max_length, [2 * width_multiplier, 10 * width_multiplier])
    first = 2 if cls is gk.RationalQuadratic else 1
    assert_close(np.exp(kernel.bounds[first : first + 2]), np.outer(item.max_length, [1e-3, 100]))


def test_isotropic_dynamic_bounds_use_max_width():
    with pytest.warns(UserWarning, match="widest"):
        bounds = gk.ExpSineSquared(1, 1, "dynamic", prior_bounds=PRIOR).bounds
    assert_close(np.exp(bounds[0]), [0.02, 2000])


@pytest.mark.parametrize("cls", [gk.ConstantKernel, gk.WhiteKernel, gk.DotProduct])
def test_dynamic_bounds_from_current_value(cls):
    assert_close(np.exp(cls(3, "dynamic").bounds), [[3e-3, 300]])


@pytest.mark.parametrize("prior", [None, 3])
def test_dynamic_length_scale_requires_prior_bounds(prior):
    with pytest.raises(TypeError, match="prior_bounds"):
        gk.RBF(1, "dynamic", prior)


def test_bounds_update_after_set_params():
    kernel = 2 * gk.RBF([1, 1], np.array([[1, 2], [3, 4]]))
    kernel.set_params(k2__length_scale_bounds="dynamic", k2__prior_bounds=PRIOR)
    assert_close(np.exp(kernel.bounds[1:, 1]), [200, 1000])
    kernel.set_params(k2__prior_bounds=2 * PRIOR)
    assert_close(np.exp(kernel.bounds[1:, 1]), [400, 2000])


def test_convergence_warning_at_dynamic_bound():
    kernel, X = gk.RBF(1, "dynamic", [[0, 1]]), np.linspace(0, 1, 5)[:, None]
    with pytest.warns(ConvergenceWarning, match="upper bound"):
        GaussianProcessRegressor(kernel, alpha=1e-4).fit(X, np.ones(5))


def test_linear_embedding_recovery_with_sklearn_regressor(rng):
    X = rng.uniform(-1, 1, (120, 10))
    y = np.sin(2 * (X[:, 0] + X[:, 1])) + 0.05 * rng.standard_normal(120)
    kernel = 1.0 * gk.LinearEmbedding(np.full((1, 10), 0.3), (-3, 3)) + gk.WhiteKernel(0.5)
    R = GaussianProcessRegressor(kernel).fit(X, y).kernel_.k1.k2.R[0]
    assert abs(R[0] + R[1]) / np.linalg.norm(R) / 2**0.5 > 0.999
