"""A posterior for many rows: a global part on inducing points, and a local part.

The weights of the mean are solved for once. The variance is the smaller of two upper bounds,
from the inducing points and from the nearest neighbors, mapped to the variance that the mean
attains in leave-one-out prediction.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, override

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from gramian._core import engine
from gramian._data.dataset import Dataset
from gramian._data.prediction import Prediction, PredictOptions
from gramian._solvers.base import Posterior, compute_latent_variances
from gramian._solvers.context import SolverContext
from gramian._solvers.exact import ExactPosterior, compute_white_noise
from gramian._solvers.inducing import InducingPosterior
from gramian._solvers.kriging import compute_kriging_weights
from gramian._solvers.local_experts import KernelExpansion, LocalExpertMean
from gramian._solvers.sampling import JointSampler
from gramian._solvers.truncated_variance import TruncatedVarianceEstimator
from gramian._solvers.variance import compute_prior_variance_gradient
from gramian._utils.arrays import Array, IndexArray
from gramian._utils.neighbors import Metric, Neighbors, exclude_self
from gramian.kernels._engine_kernel import compile_kernel
from gramian.kernels._evaluators import CompiledEvaluator

_NEIGHBOR_COUNT = 16
_MIN_VARIANCE_FRACTION = 1e-16  # of the prior variance; smaller values are round-off
_IDENTITY_KNOTS = np.array([[-100.0, 0], [-100, 0]])


@dataclass(frozen=True, eq=False, kw_only=True)
class ApproximatePosterior(Posterior):
    kernel: Kernel
    data: Dataset
    metric: Metric
    inducing_posterior: InducingPosterior
    mean: KernelExpansion | LocalExpertMean
    # (2, knots): the piecewise linear map from the bound to the variance, both as logs of
    # fractions of the prior variance. None if the Nystrom residual is negligible.
    variance_map_knots: Array | None
    # Whether one dense solve was cheaper than local experts. Correlations are then exact.
    uses_dense_solve: bool = False

    @classmethod
    def from_context(
        cls,
        context: SolverContext,
        inducing_posterior: InducingPosterior,
        mean: KernelExpansion | LocalExpertMean,
        *,
        is_low_rank: bool,
    ) -> Self:
        """Return a posterior whose variance map is absent if `is_low_rank`, else the identity."""
        return cls(
            kernel=context.kernel.kernel,
            data=context.dataset,
            metric=context.metric,
            inducing_posterior=inducing_posterior,
            mean=mean,
            variance_map_knots=None if is_low_rank else _IDENTITY_KNOTS,
        )

    def with_variance_map(self, knots: Array) -> Self:
        """Return a copy with these `variance_map_knots`, which shares the k-d tree."""
        posterior = replace(self, variance_map_knots=knots)
        vars(posterior)["tree"] = self.tree
        return posterior

    @property
    def is_low_rank(self) -> bool:
        """Whether the inducing points alone give the mean and the variance."""
        return self.variance_map_knots is None

    @cached_property
    def tree(self) -> engine.Tree:
        return self.metric.build_tree(self.data.X)

    @cached_property
    def _evaluator(self) -> CompiledEvaluator:
        return compile_kernel(self.kernel)

    @cached_property
    def _exact_posterior(self) -> ExactPosterior:
        return ExactPosterior.condition(self.kernel, self.data)

    @cached_property
    def _truncated_estimator(self) -> TruncatedVarianceEstimator | None:
        if not self.is_low_rank:
            return None
        return TruncatedVarianceEstimator.fit(self.inducing_posterior, self._evaluator, self.data.X)

    @override
    def get_batch_size(self, options: PredictOptions) -> int:
        if not options.variance:
            return 2**18
        inducing_count = len(self.inducing_posterior.inducing_points)
        return 2**22 // max(512, inducing_count, _NEIGHBOR_COUNT * self.data.X.shape[1])

    @override
    def find_neighbors(self, X: Array, min_count: int = 0) -> Neighbors | None:
        if self.is_low_rank:
            return None
        return self.tree.search(X, max(min_count, min(_NEIGHBOR_COUNT + 1, len(self.data) - 1)))

    @override
    def predict(
        self, X: Array, options: PredictOptions, neighbors: Neighbors | None = None
    ) -> Prediction:
        mean, mean_gradient = self.mean.evaluate(self._evaluator, X, options.mean_gradient)
        if not options.variance:
            return Prediction(mean, mean_gradient=mean_gradient)
        variance, variance_gradient = self._compute_variance(
            X, neighbors or self.find_neighbors(X), options.variance_gradient
        )
        if options.include_noise:
            variance += compute_white_noise(self._evaluator, X)
        return Prediction(mean, variance, mean_gradient, variance_gradient)

    @override
    def predict_covariance(self, X: Array, include_noise: bool) -> Array:
        if self.uses_dense_solve:
            covariance = self._exact_posterior.predict_covariance(X, False)
            scales = np.sqrt(compute_latent_variances(self, X) / (covariance.diagonal() + 1e-300))
            covariance *= scales * scales[:, None]
        else:
            covariance = self.build_joint_sampler(X).compute_covariance()
        if include_noise:
            covariance[np.diag_indices(len(X))] += compute_white_noise(self._evaluator, X)
        return covariance

    @override
    def build_joint_sampler(self, X: Array) -> JointSampler:
        return JointSampler.from_points(
            X,
            compute_latent_variances(self, X),
            self._evaluator,
            self.data,
            self.metric,
            self.inducing_posterior,
            tree=None if self.is_low_rank else self.tree,
        )

    def compute_loo_log_bounds(self, indices: IndexArray) -> Array:
        """Return the variance map's input at these training rows, each left out in turn."""
        X = self.data.X[indices]
        neighbors, sq_distances = self.tree.search(X, min(_NEIGHBOR_COUNT + 2, len(self.data)))
        others = exclude_self(neighbors, indices), sq_distances[:, 1:]
        reduction, _ = self._compute_variance_reduction(X, others, gradient=False)
        bound = 1 - reduction / (self._evaluator.compute_variance(X, False) + 1e-300)
        return np.log(np.maximum(bound, _MIN_VARIANCE_FRACTION))

    def _compute_variance(
        self, X: Array, neighbors: Neighbors | None, gradient: bool
    ) -> tuple[Array, Any]:
        """Return the (m,) latent variance, and its (m, d) gradient or None."""
        if self._truncated_estimator:
            return self._truncated_estimator.compute_variance(self._evaluator, X, gradient)
        prior = self._evaluator.compute_variance(X, False) + 1e-300
        reduction, reduction_gradient = self._compute_variance_reduction(X, neighbors, gradient)
        bound = np.maximum(1 - reduction / prior, _MIN_VARIANCE_FRACTION)
        fraction, exponent = bound, np.ones(len(X))
        if self.variance_map_knots is not None:
            log_bounds, log_fractions = self.variance_map_knots
            fraction = np.exp(np.interp(np.log(bound), log_bounds, log_fractions))
            segment = np.searchsorted(log_bounds[1:-1], np.log(bound))
            exponent = (np.diff(log_fractions) / np.diff(log_bounds))[segment]
        if not gradient:
            return prior * fraction, None
        prior_gradient = compute_prior_variance_gradient(self._evaluator, X)
        # The gradient of the bound, times the prior variance.
        bound_gradient = (reduction / prior)[:, None] * prior_gradient - reduction_gradient
        map_derivative = exponent * fraction / bound * (bound > _MIN_VARIANCE_FRACTION)
        return (
            prior * fraction,
            fraction[:, None] * prior_gradient + map_derivative[:, None] * bound_gradient,
        )

    def _compute_variance_reduction(
        self, X: Array, neighbors: Neighbors | None, gradient: bool
    ) -> tuple[Array, Any]:
        """Return the larger of the global and local (m,) reductions, and its gradient or None."""
        reduction, reduction_gradient = self.inducing_posterior.compute_variance_reduction(
            self._evaluator, X, gradient
        )
        if neighbors is None:
            return reduction, reduction_gradient
        local, local_gradient = self._compute_local_variance_reduction(X, neighbors, gradient)
        if reduction_gradient is not None:
            is_local = (local > reduction)[:, None]
            reduction_gradient = np.where(is_local, local_gradient, reduction_gradient)
        return np.maximum(local, reduction), reduction_gradient

    def _compute_local_variance_reduction(
        self, X: Array, neighbors: Neighbors, gradient: bool
    ) -> tuple[Array, Any]:
        """Return the (m,) variance reduction by kriging, and its (m, d) gradient or None.

        It is averaged over the radii that include from half to all of the neighbors. Two
        neighbors swap ranks only at equal distances, so the average is continuous in X.
        """
        points, count = self.data.X, min(_NEIGHBOR_COUNT, len(self.data) - 2)
        indices, sq_distances = neighbors[0][:, : count + 1], neighbors[1][:, : count + 1]
        sq_radius = sq_distances[:, [count]] * (1 + 1e-9) + 1e-300
        taper_width = sq_radius - sq_distances[:, [count // 2]]
        taper = np.minimum((sq_radius - sq_distances[:, :count]) / taper_width, 1)
        whitened, weights = compute_kriging_weights(
            self._evaluator, points, self.data.noise, indices[:, :count], X, taper
        )
        increments = whitened**2
        reduction = np.vecdot(taper, increments)
        if not gradient:
            return reduction, None
        queries = zip(X[:, None], points[indices[:, :count]], weights, strict=True)
        kernel_gradient = 2 * np.vstack(
            [self._evaluator.compute_weighted_input_gradient(*query) for query in queries]
        )
        # The taper depends on X through the squared distances of all count + 1 neighbors.
        rates = increments * (taper < 1) / taper_width
        distance_derivatives = np.column_stack([-rates, np.vecdot(rates, 1 - taper)])
        distance_derivatives[:, count // 2] += np.vecdot(rates, taper)
        offsets = np.vecmat(distance_derivatives, X[:, None] - points[indices])
        return reduction, kernel_gradient + self.metric.compute_sq_distance_gradient(offsets)
