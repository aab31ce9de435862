"""Exact GP regression by a dense Cholesky factorization."""

from dataclasses import dataclass, replace
from math import log, pi
from typing import Any, Self, override

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from gramian._data.dataset import Dataset
from gramian._data.prediction import Prediction, PredictOptions, Residuals
from gramian._solvers.base import LogLikelihood, Posterior, SolverResult, compute_latent_variances
from gramian._solvers.cholesky import CholeskyFactor
from gramian._solvers.errors import build_indefinite_error, explain_indefiniteness
from gramian._solvers.inducing import InducingPosterior
from gramian._solvers.inducing_points import InducingPoints, compute_pivot_tolerance
from gramian._solvers.sampling import JointSampler
from gramian._solvers.sampling import sample_from_covariance as sample_from_covariance
from gramian._solvers.variance import compute_prior_variance_gradient
from gramian._utils import linalg as la
from gramian._utils.arrays import Array
from gramian._utils.neighbors import Metric, Neighbors
from gramian._utils.parallel import MapFunction, map_threads
from gramian._utils.statistics import subsample_indices
from gramian.kernels._engine_kernel import build_evaluator, compile_kernel
from gramian.kernels._evaluators import Evaluator

# Round-off errors of the mean, relative to y, above which jitter is added and below which
# it stops increasing.
_JITTER_TRIGGER_ERROR, _JITTER_TARGET_ERROR = 1e-5, 1e-6
_SAMPLER_CANDIDATE_COUNT = 1_000  # rows from which the joint sampler selects inducing points


def compute_log_density(cholesky: CholeskyFactor, y: Array, weights: Array) -> float:
    """Return log N(y | 0, K), summed over targets, given `weights` = K^-1 y."""
    quadratic_form = (y * weights).sum()
    log_determinant = y.size / len(y) * cholesky.compute_log_determinant()
    return -0.5 * (quadratic_form + y.size * log(2 * pi) + log_determinant)


def compute_gradient_weights(cholesky: CholeskyFactor, weights: Array) -> Array:
    """Return the upper triangle of d(log density) / dK, given K^-1 y. Overwrites `cholesky`."""
    n_targets = weights.size / len(weights)
    return la.syrk(cholesky.invert_in_place(), weights, alpha=0.5, beta=-0.5 * n_targets).T


def compute_exact_likelihood(data: Dataset, kernel: Kernel, gradient: bool) -> LogLikelihood:
    """Return the log marginal likelihood, which is -inf if K is not positive definite."""
    evaluator = build_evaluator(kernel)
    for cholesky in CholeskyFactor.iter_factorizations(evaluator, data.X, data.noise):
        weights = cholesky.solve(data.y)
        log_likelihood = compute_log_density(cholesky, data.y, weights)
        if not gradient:
            return log_likelihood, np.empty(0)
        gradient_weights = compute_gradient_weights(cholesky, weights)
        return log_likelihood, evaluator.contract_gradient(data.X, gradient_weights)
    return -np.inf, np.zeros(kernel.n_dims)


def compute_white_noise(kernel: Evaluator, X: Any) -> Array:
    """Return the (n,) variance of the kernel's white-noise terms."""
    return kernel.compute_variance(X) - kernel.compute_variance(X, False)


def _estimate_roundoff_error(L: Array, y: Array, weights: Array) -> float:
    """Return the mean's round-off error relative to max |y|. L's upper triangle must be 0."""
    mean_variance = la.compute_squared_norms(L.T).mean()
    y_scale = np.maximum(np.abs(y).max(axis=0), 1e-300)
    return np.finfo(float).eps * mean_variance * (np.abs(weights).max(axis=0) / y_scale).max()


@dataclass(frozen=True, eq=False, kw_only=True)
class ExactPosterior(Posterior):
    kernel: Kernel
    data: Dataset
    cholesky: CholeskyFactor  # with zeros above the diagonal
    weights: Array  # K^-1 y
    log_likelihood: float

    @classmethod
    def condition(cls, kernel: Kernel, data: Dataset) -> Self:
        """Return the posterior, with the least jitter that keeps the mean's round-off small."""
        evaluator, log_likelihoods, jitter = build_evaluator(kernel), [], None
        for cholesky in CholeskyFactor.iter_factorizations(evaluator, data.X, data.noise):
            weights, jitter = cholesky.solve(data.y), cholesky.jitter
            log_likelihoods.append(compute_log_density(cholesky, data.y, weights))
            max_error = _JITTER_TRIGGER_ERROR if len(log_likelihoods) == 1 else _JITTER_TARGET_ERROR
            if _estimate_roundoff_error(la.clear_upper(cholesky.L), data.y, weights) < max_error:
                break
            del cholesky  # so that only one (n, n) matrix is in memory
        else:
            if jitter is None:
                raise build_indefinite_error(kernel, data.X, data.noise.any())
            L = CholeskyFactor.from_kernel(evaluator, data.X, data.noise + jitter).L
            cholesky = CholeskyFactor(L=la.clear_upper(L), jitter=jitter)
        return cls(
            kernel=kernel,
            data=data,
            cholesky=cholesky,
            weights=weights,
            log_likelihood=log_likelihoods[0],  # the value of `compute_exact_likelihood`
        )

    @classmethod
    def from_prior(cls, kernel: Kernel, X: Any, n_targets: int) -> Self:
        """Return the prior, represented as the posterior of one row with infinite noise."""
        y, infinite = np.zeros((1, n_targets)), np.full((1, 1), np.inf)
        data = Dataset(X=X[:1], y=y, noise=infinite[0])
        cholesky = CholeskyFactor(L=infinite, jitter=0.0)
        return cls(kernel=kernel, data=data, cholesky=cholesky, weights=y, log_likelihood=0.0)

    def append_rows(self, data: Dataset) -> Self:
        """Return the posterior for `data`, whose first rows have this one's X and noise."""
        if cholesky := self.cholesky.append_rows(build_evaluator(self.kernel), data.X, data.noise):
            weights = cholesky.solve(data.y)
            error = _estimate_roundoff_error(la.clear_upper(cholesky.L), data.y, weights)
            if error < _JITTER_TRIGGER_ERROR:
                log_likelihood = compute_log_density(cholesky, data.y, weights)
                return replace(
                    self,
                    data=data,
                    cholesky=cholesky,
                    weights=weights,
                    log_likelihood=log_likelihood,
                )
        del cholesky
        return self.condition(self.kernel, data)

    @override
    def get_batch_size(self, options: PredictOptions) -> int:
        return max(512, 2**22 // len(self.data)) if options.variance else 2**16

    @override
    def find_neighbors(self, X: Array, min_count: int = 0) -> None:
        return None

    @override
    def predict(
        self, X: Any, options: PredictOptions, neighbors: Neighbors | None = None
    ) -> Prediction:
        kernel, points = build_evaluator(self.kernel), self.data.X
        variance = mean_gradient = variance_gradient = None
        if options.variance:
            cross_covariance = kernel.compute_matrix(X, points)
            mean = la.matmul(cross_covariance, self.weights)
            whitened = self.cholesky.whiten(cross_covariance)
            variance = self._compute_variance(kernel, X, whitened, options.include_noise)
        else:
            mean = kernel.compute_product(X, points, np.ascontiguousarray(self.weights))
        if options.mean_gradient:
            target_weights = np.ascontiguousarray(self.weights.T).reshape(-1, len(points))
            gradients = np.array(
                [kernel.compute_weighted_input_gradient(X, points, w) for w in target_weights]
            )
            mean_gradient = gradients.transpose(1, 2, 0).reshape(*X.shape, *mean.shape[1:])
        if options.variance_gradient:
            kriging_weights = self.cholesky.solve_transposed(whitened)
            reduction = 2 * kernel.compute_weighted_input_gradient(X, points, kriging_weights)
            variance_gradient = compute_prior_variance_gradient(kernel, X) - reduction
        return Prediction(mean, variance, mean_gradient, variance_gradient)

    @override
    def predict_covariance(self, X: Any, include_noise: bool) -> Array:
        kernel = build_evaluator(self.kernel)
        whitened = self.cholesky.whiten(kernel.compute_matrix(X, self.data.X))
        covariance = kernel.compute_matrix(X, None if include_noise else X).T
        la.mirror_lower(la.syrk(covariance, whitened, alpha=-1))
        variance = self._compute_variance(kernel, X, whitened, include_noise)
        la.get_diagonal_view(covariance)[:] = variance
        return covariance

    @override
    def build_joint_sampler(self, X: Array) -> JointSampler:
        kernel, data = compile_kernel(self.kernel), self.data
        metric = Metric.from_kernel(kernel, data.X)
        candidates = subsample_indices(len(data), _SAMPLER_CANDIDATE_COUNT)
        inducing_points = InducingPoints.from_pivoted_cholesky(
            kernel, data.X, candidates, compute_pivot_tolerance(data.noise)
        )
        fitc, _ = InducingPosterior.fit_fitc(kernel, inducing_points, data, map_threads)
        variances = compute_latent_variances(self, X)
        return JointSampler.from_points(
            X, variances, kernel, data, metric, fitc, metric.build_tree(data.X)
        )

    def compute_loo_residuals(self) -> Residuals:
        """Return each training row's leave-one-out error, and its variance with noise."""
        variances = 1 / self.cholesky.compute_inverse_diagonal()
        return Residuals((self.weights.T * variances).T, variances)

    def predict_loo(self, include_noise: bool = True) -> Prediction:
        """Return what `predict` would give at each training row if that row were left out."""
        errors, variance = self.compute_loo_residuals()
        variance = variance - self.data.noise - self.cholesky.jitter
        if not include_noise:
            variance -= compute_white_noise(build_evaluator(self.kernel), self.data.X)
        return Prediction(self.data.y - errors, np.maximum(variance, 0))

    def _compute_variance(
        self, kernel: Evaluator, X: Any, whitened: Array, include_noise: bool
    ) -> Array:
        """Return the (m,) variance from the (m, n) rows L^-1 k(X_train, x).

        A negative variance is clipped, unless it shows that the kernel is indefinite.
        """
        prior_variance = kernel.compute_variance(X, include_noise)
        variance = prior_variance - la.compute_squared_norms(whitened)
        if np.count_nonzero(variance < 0):
            if (variance < -1e-6 * prior_variance).any() and explain_indefiniteness(self.kernel, X):
                raise build_indefinite_error(self.kernel, X)
            return np.maximum(variance, 0)
        return variance


@dataclass(frozen=True)
class ExactSolver:
    """Conditions any kernel by one dense Cholesky factorization."""

    def estimate_cost(self, kernel: Kernel, dataset: Dataset) -> float:
        """Return the floating-point operations of the factorization."""
        return len(dataset) ** 3 / 3

    def fit_posterior(
        self, kernel: Kernel, dataset: Dataset, *, map_function: MapFunction = map_threads
    ) -> SolverResult:
        """Condition `kernel` on `dataset`. There are no independent tasks for `map_function`."""
        posterior = ExactPosterior.condition(kernel, dataset)
        return SolverResult(posterior, posterior.compute_loo_residuals(), len(dataset))
