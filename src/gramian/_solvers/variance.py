"""Prior and conditional variances, shared by all solvers."""

import numpy as np

from gramian._utils import linalg as la
from gramian._utils.arrays import Array
from gramian.kernels._evaluators import Evaluator

# A variance below this fraction of the prior variance is not worth reducing further.
NEGLIGIBLE_VARIANCE_FRACTION = 1e-12


def compute_residual_variance(prior_variance: Array, features: Array) -> Array:
    """Return the (n,) variances k(x, x) - q(x, x), clipped at 0, for q(x, x) = |features|^2.

    Each row of the (n, m) `features` is L^-1 k(Z, x). If L L^T = K(Z, Z), the result is the
    Nystrom residual variance. If L L^T includes noise, it is the kriging variance.
    """
    return np.maximum(prior_variance - la.compute_squared_norms(features), 0)


def compute_nested_residual_variances(prior_variance: Array, features: Array) -> Array:
    """Return `compute_residual_variance` for the first 1, ..., m features, of shape (m, n)."""
    return np.maximum(prior_variance - np.cumsum(features**2, axis=1).T, 0)


def compute_prior_variance_gradient(kernel: Evaluator, X: Array) -> Array:
    """Return the (n, d) gradient of k(x, x) with respect to x."""
    if kernel.kernel.is_stationary():
        return np.zeros(X.shape)
    return np.array([2 * kernel.compute_input_gradient(x, x)[0, 0] for x in X[:, None]])
