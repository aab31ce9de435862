"""A conformance check that any kernel should pass."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Kernel
from sklearn.utils import check_random_state

from gramian._solvers.errors import explain_indefiniteness
from gramian._utils.arrays import Array, as_points

__all__ = ["check_kernel"]

_DEFAULT_ROW_COUNT = 24
_FEATURE_COUNTS = (3, 2, 1, *range(4, 257))


def check_kernel(kernel: Kernel, X: ArrayLike | None = None, *, random_state: Any = 0) -> None:
    """Check that a kernel is a covariance function and implements the interface.

    It checks symmetry, `diag`, positive semidefiniteness, the `theta` gradient and
    `gradient_x` (if there is one) against finite differences, cloning and pickling.

    Parameters
    ----------
    kernel : Kernel
        Any scikit-learn-compatible kernel. It is not modified.
    X : array-like of shape (n, d), optional
        At least two distinct rows. By default they are standard normal, with three
        features or else a number that suits the kernel.
    random_state : int, RandomState or None, default=0
        For the default X.

    Raises
    ------
    AssertionError
        Naming the first check that failed.

    Examples
    --------
    >>> from gramian.kernels import Matern, WhiteKernel
    >>> check_kernel(2 * Matern([1, 3], nu=0.8) + WhiteKernel())
    """
    if not isinstance(kernel, Kernel):
        raise TypeError(f"Expected a kernel, got {kernel!r}.")
    points = _generate_default_points(kernel, random_state) if X is None else as_points(X)
    if not (points[:1] != points).any():
        raise ValueError("X needs at least two distinct rows.")
    K = _check_matrix(kernel, points)
    _check_copies(kernel, points, K)
    _check_theta_gradient(kernel, points, K)
    if hasattr(kernel, "gradient_x"):
        _check_input_gradient(kernel, points, K)


def _generate_default_points(kernel: Kernel, random_state: Any) -> Array:
    """Return standard normal points with a feature count for which `kernel` is valid."""
    samples = check_random_state(random_state).standard_normal(
        (_DEFAULT_ROW_COUNT, max(_FEATURE_COUNTS))
    )
    accepted = []
    for count in _FEATURE_COUNTS:
        with suppress(ValueError, IndexError):
            kernel(X := samples[:, :count].copy())
            if not explain_indefiniteness(kernel, X):
                return X
            accepted.append(X)
    return accepted[0] if accepted else samples[:, :3]  # the checks raise the kernel's error


def _assert_close(actual: Any, expected: Any, tolerance: float, message: str) -> None:
    """Raise AssertionError with `message` unless the arrays agree within `tolerance`."""
    if np.shape(actual) != np.shape(expected):
        raise AssertionError(f"{message}: shape {np.shape(actual)}, not {np.shape(expected)}.")
    error = np.abs(actual - expected).max(initial=0)
    if not error <= tolerance:
        raise AssertionError(f"{message}: error {error:.3g} exceeds the tolerance {tolerance:.3g}.")


def _check_matrix(kernel: Kernel, X: Array) -> Array:
    """Check symmetry, `diag`, K(X, Y) and semidefiniteness. Return K(X), of shape (n, n)."""
    K, half = np.asarray(kernel(X)), len(X) // 2
    if K.shape != (len(X), len(X)) or not np.isfinite(K).all():
        raise AssertionError(f"K(X) of {kernel} is not a finite {len(X)} by {len(X)} matrix.")
    tolerance = 1e-10 * np.abs(K).max()
    _assert_close(K, K.T, tolerance, "K(X) is not symmetric")
    _assert_close(kernel.diag(X), K.diagonal(), tolerance, "diag is not the diagonal of K(X)")
    cross = kernel(X[:half], X[half:])
    _assert_close(cross, K[:half, half:], tolerance, "K(X, Y) is not a block of K(X)")
    if (min_eigenvalue := np.linalg.eigvalsh(K)[0]) < -len(X) * tolerance:
        raise AssertionError(
            f"K(X) is not positive semidefinite: it has the eigenvalue {min_eigenvalue:.3g}. "
            f"{explain_indefiniteness(kernel, X)}".strip()
        )
    return K


def _check_copies(kernel: Kernel, X: Array, K: Array) -> None:
    """Check that clones and unpickled copies of `kernel` reproduce K = kernel(X)."""
    copiers: dict[str, Callable[[], Kernel]] = {
        "clone": lambda: clone(kernel),
        "clone from get_params": lambda: type(kernel)(**kernel.get_params(deep=False)),
        "clone_with_theta": lambda: kernel.clone_with_theta(kernel.theta),
        "pickle": lambda: pickle.loads(pickle.dumps(kernel)),
    }
    for name, copier in copiers.items():
        try:
            values = copier()(X)
        except Exception as error:
            raise AssertionError(f"{name} fails: {error!r}") from error
        _assert_close(values, K, 1e-10 * np.abs(K).max(), f"{name} changes K(X)")


def _check_derivative(
    analytic: Array, evaluate_shifted: Callable[[float], Array], scale: float, message: str
) -> None:
    """Compare `analytic` with fourth-order differences of `evaluate_shifted(h)` at h = 0.

    The step decreases until they agree. Errors are relative to at least `scale`.
    """
    errors = []
    for h in 2.0 ** -np.arange(10, 40, 4):
        numerical = (
            8 * (evaluate_shifted(h) - evaluate_shifted(-h))
            - (evaluate_shifted(2 * h) - evaluate_shifted(-2 * h))
        ) / (12 * h)
        errors.append(
            np.abs(numerical - analytic).max() / (max(scale, np.abs(analytic).max()) or 1)
        )
        if errors[-1] <= 1e-7:
            return
    raise AssertionError(f"{message}: error {min(errors):.3g} relative to the largest entry.")


def _check_theta_gradient(kernel: Kernel, X: Array, K: Array) -> None:
    """Check the gradient of K = kernel(X) with respect to `theta`."""
    theta, scale = kernel.theta, np.abs(K).max()
    values, gradient = kernel(X, eval_gradient=True)
    _assert_close(values, K, 1e-10 * scale, "eval_gradient=True changes K(X)")
    if np.shape(gradient) != (*K.shape, len(theta)):
        raise AssertionError(f"The theta gradient has the wrong shape, {np.shape(gradient)}.")
    for i, step in enumerate(np.eye(len(theta))):

        def evaluate_shifted(h: float, step: Array = step) -> Array:
            return kernel.clone_with_theta(theta + h * step)(X)

        message = f"The gradient with respect to theta[{i}] is wrong"
        _check_derivative(gradient[..., i], evaluate_shifted, scale, message)


def _check_input_gradient(kernel: Kernel, X: Array, K: Array) -> None:
    """Check `gradient_x` at X[0]. K = kernel(X) sets the scale of the tolerance."""
    x, other_points = X[:1], X[(X[0] != X).any(axis=1)]
    gradient = kernel.gradient_x(x[0], other_points)
    if np.shape(gradient) != other_points.shape:
        raise AssertionError(f"gradient_x has the wrong shape, {np.shape(gradient)}.")
    # Powers of two, so that the steps are exact whatever the offset of X.
    units = 2.0 ** np.frexp(X.std(axis=0))[1]
    for i, step in enumerate(np.diag(units)):

        def evaluate_shifted(h: float, step: Array = step) -> Array:
            return kernel(x + h * step, other_points)[0]

        message = f"gradient_x is wrong for feature {i}"
        _check_derivative(gradient[:, i] * units[i], evaluate_shifted, np.abs(K).max(), message)
