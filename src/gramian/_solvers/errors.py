"""Errors for kernel matrices that are not positive definite."""

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from sklearn.gaussian_process.kernels import Kernel

from gramian.kernels import ExpSineSquared
from gramian.kernels._operators import find_leaves_with_columns


def explain_indefiniteness(kernel: Kernel, X: Any) -> str:
    """Return why `kernel` is indefinite on X, or an empty string if no cause is known."""
    n_features = X.shape[1] if np.ndim(X) == 2 else 1
    for leaf, columns in find_leaves_with_columns(kernel, n_features):
        if isinstance(leaf, ExpSineSquared) and len(columns) > 1:
            return (
                "ExpSineSquared is indefinite with more than one feature: "
                "use gramian.kernels.Periodic, which never is."
            )
    return ""


def build_indefinite_error(kernel: Kernel, X: Any, jittered: bool | np.bool_ = True) -> LinAlgError:
    """Return the error for a failed factorization. `jittered` is whether jitter was tried."""
    cause = explain_indefiniteness(kernel, X) or (
        "It is indefinite beyond rounding error, or not finite, so it is not a covariance "
        "function on these inputs. gramian.testing.check_kernel may show why."
        if jittered
        else "Try gradually increasing the 'alpha' parameter of your "
        "GaussianProcessRegressor estimator."
    )
    return LinAlgError(
        f"The kernel, {kernel}, is not returning a positive definite matrix. {cause}"
    )
