"""Maximization of a log likelihood over a kernel's hyperparameters, with L-BFGS-B."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from sklearn.gaussian_process.kernels import Kernel

from gramian._solvers.base import LogLikelihood
from gramian._utils.arrays import Array
from gramian._utils.parallel import progress_counter

# Maps (kernel, eval_gradient) to the log likelihood and its gradient with respect to theta.
type Objective = Callable[[Kernel, bool], LogLikelihood]

_SCIPY_FTOL = 1e7 * np.finfo(float).eps  # SciPy's default, which scikit-learn uses
# A negligible decrease in loss at a projected gradient norm in this range indicates a ridge.
_MIN_RIDGE_GRADIENT, _MAX_RIDGE_GRADIENT = 0.02, 1.0


class Optimum(NamedTuple):
    """The result of one optimizer run."""

    kernel: Kernel
    value: float  # the log likelihood
    n_iter: int = 0
    failure_message: str = ""  # empty if the optimizer converged


def _build_loss(objective: Objective, kernel: Kernel) -> Callable[..., Any]:
    """Return the negated objective as scikit-learn's `obj_func`, which mutates `kernel.theta`."""

    def compute_loss(theta: Array, eval_gradient: bool = True) -> Any:
        kernel.theta = theta
        value, gradient = objective(kernel, eval_gradient)
        return (-value, -gradient) if eval_gradient else -value

    return compute_loss


def validate_bounds(kernel: Kernel) -> Array:
    """Return the bounds of theta, of shape (n_dims, 2), or raise if an interval is empty."""
    bounds = np.reshape(kernel.bounds, (-1, 2))
    if (bounds[:, 0] > bounds[:, 1]).any():
        raise ValueError(f"A lower bound of {kernel} is above its upper bound.")
    return bounds


def _compute_projected_gradient_norm(theta: Array, gradient: Array, bounds: Array) -> float:
    """Return the infinity norm of the loss gradient at `theta`, projected onto `bounds`."""
    return np.abs(np.clip(theta - gradient, *bounds.T) - theta).max()


def _is_roundoff_limited(compute_loss: Callable[..., Any], theta: Array) -> bool:
    """Return whether round-off in the loss near `theta` is significant relative to ftol."""
    values = [compute_loss(theta + 1e-13 * step, False) for step in range(4)]
    return np.ptp(values) > 0.01 * _SCIPY_FTOL * max(abs(values[0]), 1)


def maximize_lbfgs(
    objective: Objective,
    initial_kernel: Kernel,
    *,
    max_iter: int,
    short_first_step: bool = False,
    verbose: bool = False,
) -> Optimum:
    """Maximize `objective` with L-BFGS-B from `initial_kernel`, which is not modified.

    The first step has the length of the gradient, which can move a length scale onto a plateau
    of the likelihood. `short_first_step` rescales theta so that this step has a length near 1.
    """
    kernel = initial_kernel.clone_with_theta(initial_kernel.theta)
    compute_loss, bounds = _build_loss(objective, kernel), validate_bounds(initial_kernel)
    theta = np.clip(initial_kernel.theta, *bounds.T)
    if np.array_equal(*bounds.T):
        return Optimum(kernel, -compute_loss(theta, False))
    scale = max(1.0, np.abs(compute_loss(theta)[1]).max()) ** -0.5 if short_first_step else 1.0
    gradient, previous_loss, reached_ftol = np.empty(0), np.inf, False

    def compute_scaled_loss(scaled_theta: Array) -> tuple[float, Array]:
        nonlocal gradient, previous_loss
        loss, gradient = compute_loss(scaled_theta * scale)
        previous_loss = loss if previous_loss == np.inf else previous_loss
        return loss, gradient * scale

    def check_convergence(intermediate_result: Any) -> None:
        nonlocal previous_loss, reached_ftol
        advance_progress()
        loss = intermediate_result.fun
        decrease, previous_loss = previous_loss - loss, loss
        if decrease <= _SCIPY_FTOL * max(abs(loss), 1):
            reached_ftol = True
            norm = _compute_projected_gradient_norm(intermediate_result.x * scale, gradient, bounds)
            if not _MIN_RIDGE_GRADIENT < norm < _MAX_RIDGE_GRADIENT:
                raise StopIteration

    with progress_counter("optimizing" if verbose else None) as advance_progress:
        result = minimize(
            compute_scaled_loss,
            theta / scale,
            method="L-BFGS-B",
            jac=True,
            bounds=bounds / scale,
            callback=check_convergence,
            options={"maxiter": max_iter, "gtol": 1e-5 * scale, "ftol": 1e-12},
        )
    theta = result.x * scale
    converged = result.success or reached_ftol
    if not converged and "ABNORMAL" in result.message:
        norm = _compute_projected_gradient_norm(theta, result.jac / scale, bounds)
        converged = norm < _MIN_RIDGE_GRADIENT or _is_roundoff_limited(compute_loss, theta)
    kernel.theta = theta
    return Optimum(kernel, -result.fun, result.nit, "" if converged else result.message)


def run_custom_optimizer(
    optimizer: Callable[..., Any], objective: Objective, initial_kernel: Kernel
) -> Optimum:
    """Maximize `objective` with a callable that has scikit-learn's `optimizer` signature."""
    kernel = initial_kernel.clone_with_theta(initial_kernel.theta)
    theta, loss = optimizer(
        _build_loss(objective, kernel), initial_kernel.theta, bounds=initial_kernel.bounds
    )
    kernel.theta = theta
    return Optimum(kernel, -loss)
