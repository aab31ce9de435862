"""The Laplace approximation for binary classification with a logistic link.

At the mode f, with W the negative Hessian of the log likelihood, the posterior is that of a
regression with noise variances 1 / W. So the Cholesky factor is that of K + 1 / W.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import erf, expit, log_expit
from sklearn.gaussian_process.kernels import Kernel

from gramian._solvers.base import LogLikelihood
from gramian._solvers.cholesky import CholeskyFactor
from gramian._solvers.errors import build_indefinite_error
from gramian._solvers.variance import compute_residual_variance
from gramian._utils import linalg as la
from gramian._utils.arrays import Array, ensure_aligned, iter_row_slices
from gramian._utils.parallel import wrap_progress
from gramian.kernels._engine_kernel import build_evaluator
from gramian.kernels._evaluators import Evaluator

_MIN_CURVATURE = 1e-100
_STEP_TOLERANCE = 1e-8  # on the step in f, relative to 1 + max |f|
_MAX_STEP_HALVINGS = 40
# A factorization is reused while each step is at most this fraction of the previous one.
_MAX_CONTRACTION_RATIO = 0.4
# The logistic as a mixture of error functions (Williams and Barber 1998), as in scikit-learn.
_ERF_SCALES = np.array([0.41, 0.4, 0.37, 0.44, 0.39])
_ERF_WEIGHTS = np.array([-1854.8214151, 3516.89893646, 221.29346712, 128.12323805, -2010.49422654])


@dataclass(frozen=True, eq=False, kw_only=True)
class BinaryDataset:
    X: Any
    signs: Array  # (n,): the labels, as -1 or 1
    sample_weights: Array  # (n,): the sample weights

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({name: ensure_aligned(value) for name, value in state.items()})

    def compute_log_likelihood(self, f: Array) -> float:
        """Return log p(y | f) for the (n,) latent values f."""
        return np.sum(self.sample_weights * log_expit(self.signs * f))

    def compute_gradient(self, f: Array) -> Array:
        """Return the (n,) gradient of the log likelihood with respect to f."""
        return self.sample_weights * self.signs * expit(-self.signs * f)

    def compute_curvatures(self, f: Array) -> Array:
        """Return W, the (n,) diagonal of the negative Hessian of the log likelihood."""
        return np.maximum(self.sample_weights * expit(f) * expit(-f), _MIN_CURVATURE)


class _PrecomputedKernel(Evaluator):
    """K(X), evaluated once for all the factorizations of one mode search."""

    def __init__(self, kernel: Evaluator, X: Any) -> None:
        self.kernel, self.K = kernel.kernel, kernel.compute_matrix(X, None)

    def compute_triangle(self, X: Any, offset: float) -> Array:
        return self.K + offset

    def compute_variance(self, X: Any, noise: bool = True) -> Array:
        return self.K.diagonal()

    def multiply(self, vector: Array) -> Array:
        return la.matmul(self.K.T, vector)


class _Mode(NamedTuple):
    f: Array
    weights: Array  # K^-1 f
    cholesky: CholeskyFactor  # of K + 1 / W
    log_likelihood: float  # the Laplace approximation of the log marginal likelihood


def _compute_log_posterior(dataset: BinaryDataset, f: Array, weights: Array) -> float:
    """Return log p(y | f) - f^T K^-1 f / 2, given `weights` = K^-1 f."""
    return dataset.compute_log_likelihood(f) - np.sum(weights * f) / 2


def _run_line_search(
    K: _PrecomputedKernel, dataset: BinaryDataset, f: Array, weights: Array, weight_step: Array
) -> tuple[Array, Array, float]:
    """Halve the (n,) `weight_step` until the log posterior does not decrease.

    Return the new f, the new weights, and the relative size in f of the full step.
    """
    step, initial_value = K.multiply(weight_step), _compute_log_posterior(dataset, f, weights)
    step_size = np.abs(step).max() / (1 + np.abs(f).max())
    min_value = initial_value - 1e-9 * (1 + abs(initial_value))
    for _ in range(_MAX_STEP_HALVINGS):
        new_f, new_weights = f + step, weights + weight_step
        if _compute_log_posterior(dataset, new_f, new_weights) >= min_value:
            return new_f, new_weights, step_size
        step, weight_step = step / 2, weight_step / 2
    return f, weights, 0.0


def _find_mode(
    K: _PrecomputedKernel, dataset: BinaryDataset, initial_f: Array, max_iterations: int
) -> _Mode | None:
    """Return the mode by Newton's method from the (n,) `initial_f`, or None if K is indefinite.

    Each iteration factorizes once, and reuses the factor while its steps contract quickly.
    """
    f, weights, previous_newton_size = np.zeros(len(initial_f)), np.zeros(len(initial_f)), np.inf
    for iteration in range(max_iterations):
        cholesky = None  # so that only one factor is in memory
        W = dataset.compute_curvatures(f if iteration else initial_f)
        if (
            cholesky := next(CholeskyFactor.iter_factorizations(K, dataset.X, 1 / W), None)
        ) is None:
            return None
        if iteration == 0:
            weight_step = cholesky.solve(initial_f + dataset.compute_gradient(initial_f) / W)
        else:
            weight_step = cholesky.solve((dataset.compute_gradient(f) - weights) / W)
        f, weights, step_size = _run_line_search(K, dataset, f, weights, weight_step)
        if iteration == 0:
            step_size = np.abs(f - initial_f).max() / (1 + np.abs(f).max())
        # Near the mode, only round-off keeps Newton steps from shrinking.
        if step_size < _STEP_TOLERANCE or previous_newton_size / 2 < step_size < 1e-5:
            break
        previous_newton_size, previous_size = step_size, np.inf
        while _STEP_TOLERANCE / 10 < step_size < _MAX_CONTRACTION_RATIO * previous_size:
            previous_size = step_size
            weight_step = cholesky.solve((dataset.compute_gradient(f) - weights) / W)
            f, weights, step_size = _run_line_search(K, dataset, f, weights, weight_step)
    assert cholesky
    log_determinant = cholesky.compute_log_determinant() + np.log(W).sum()
    log_likelihood = _compute_log_posterior(dataset, f, weights) - log_determinant / 2
    return _Mode(f, weights, cholesky, log_likelihood)


def _compute_gradient_weights(K: _PrecomputedKernel, dataset: BinaryDataset, mode: _Mode) -> Array:
    """Return the upper triangle of d(log marginal likelihood) / dK. Overwrites `mode.cholesky`.

    With R = (K + 1 / W)^-1 and s the gradient with respect to the mode, the mode's dependence
    on K adds the symmetric part of u a^T, for u = (I - R K) s and a = K^-1 f.
    """
    R = la.mirror_lower(mode.cholesky.invert_in_place())
    s = (R.diagonal() / dataset.compute_curvatures(mode.f) - 1) * (0.5 - expit(mode.f))
    u = s - la.matmul(R, K.multiply(s))
    la.syrk(R, mode.weights + u, alpha=0.5, beta=-0.5)
    return la.syrk(R, u, alpha=-0.5).T


class LaplaceLikelihood:
    """The approximate log marginal likelihood as a function of the kernel.

    Each mode search is warm-started from the previous mode.
    """

    def __init__(
        self, dataset: BinaryDataset, max_iterations: int, initial_f: Array | None = None
    ) -> None:
        self.dataset, self.max_iterations = dataset, max_iterations
        self.initial_f = np.zeros(len(dataset.signs)) if initial_f is None else initial_f

    def find_mode(self, K: _PrecomputedKernel) -> _Mode | None:
        """Return the mode, or None if K is indefinite."""
        if mode := _find_mode(K, self.dataset, self.initial_f, self.max_iterations):
            self.initial_f = mode.f
        return mode

    def __call__(self, kernel: Kernel, gradient: bool) -> LogLikelihood:
        evaluator = build_evaluator(kernel)
        K = _PrecomputedKernel(evaluator, self.dataset.X)
        if (mode := self.find_mode(K)) is None:
            return -np.inf, np.zeros(kernel.n_dims)
        if not gradient:
            return mode.log_likelihood, np.empty(0)
        weights = _compute_gradient_weights(K, self.dataset, mode)
        return mode.log_likelihood, evaluator.contract_gradient(self.dataset.X, weights)


@dataclass(frozen=True, eq=False, kw_only=True)
class LaplacePosterior:
    kernel: Kernel
    dataset: BinaryDataset
    mode: Array
    weights: Array  # K^-1 mode
    cholesky: CholeskyFactor  # of K + 1 / W
    log_likelihood: float

    @classmethod
    def condition(cls, kernel: Kernel, likelihood: LaplaceLikelihood) -> Self:
        """Return the posterior, or raise LinAlgError if the kernel matrix is indefinite."""
        dataset = likelihood.dataset
        mode = likelihood.find_mode(_PrecomputedKernel(build_evaluator(kernel), dataset.X))
        if mode is None:
            raise build_indefinite_error(kernel, dataset.X)
        la.clear_upper(mode.cholesky.L)
        return cls(
            kernel=kernel,
            dataset=dataset,
            mode=mode.f,
            weights=mode.weights,
            cholesky=mode.cholesky,
            log_likelihood=mode.log_likelihood,
        )

    def predict_mean(self, X: Any) -> Array:
        """Return the (m,) latent mean at X."""
        return build_evaluator(self.kernel).compute_product(X, self.dataset.X, self.weights)

    def predict_moments(
        self, X: Any, progress_description: str | None = None
    ) -> tuple[Array, Array]:
        """Return the (m,) latent mean and variance at X."""
        kernel, (mean, variance) = build_evaluator(self.kernel), np.empty((2, len(X)))
        batches = list(iter_row_slices(len(X), 1, max(512, 2**22 // len(self.mode))))
        for rows in wrap_progress(batches, len(batches), progress_description):
            cross_covariance = kernel.compute_matrix(X[rows], self.dataset.X)
            mean[rows] = la.matmul(cross_covariance, self.weights)
            whitened = self.cholesky.whiten(cross_covariance)
            variance[rows] = compute_residual_variance(kernel.compute_variance(X[rows]), whitened)
        return mean, variance

    def predict_probabilities(self, X: Any, progress_description: str | None = None) -> Array:
        """Return the (m,) probabilities of the class with sign 1."""
        mean, variance = (
            moment[:, None] for moment in self.predict_moments(X, progress_description)
        )
        integrals = 1 + erf(_ERF_SCALES * mean / np.sqrt(1 + 2 * _ERF_SCALES**2 * variance))
        return np.clip((integrals * _ERF_WEIGHTS).sum(axis=1) / 2, 0, 1)
