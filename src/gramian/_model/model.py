"""GPModel: a GP prior with its transforms and likelihood, before it is conditioned on data."""

from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Kernel

from gramian._core import engine
from gramian._data.dataset import Dataset
from gramian._model.input_transforms import CategoryEmbedding, FeatureTransform
from gramian._model.likelihoods import GaussianLikelihood, HeteroscedasticNoise
from gramian._model.output_transforms import OutputTransform
from gramian._utils.arrays import Array, IndexArray, Mask
from gramian._utils.neighbors import Metric
from gramian.kernels import (
    Columns,
    ConstantKernel,
    DotProduct,
    PoweredExponential,
    Product,
    Sum,
    WhiteKernel,
)
from gramian.kernels._engine_kernel import build_evaluator, compile_kernel
from gramian.kernels._evaluators import Evaluator
from gramian.kernels._operators import split_operands

# Relative to the prior variance. It covers round-off, so that any number of rows factorizes.
NUGGET = 1e-13
TREND_VARIANCE_BOUNDS = (1e-10, 1e6)
_ONE_PLUS_NUGGET = ConstantKernel(1.0, "fixed") + WhiteKernel(NUGGET, "fixed")
# The prior variance of rho, for a low-fidelity prediction that has the variance of y.
_RHO_VARIANCE = 10.0
# exp(-r^power) is 1 at r = 0 and 1/e at any other distance between codes: a Kronecker delta plus
# a constant. Its length scale changes no covariance, only the metric of neighbor searches.
_DELTA_POWER = 1e-9


def split_noise_kernel(kernel: Kernel) -> tuple[list[Kernel], WhiteKernel, list[Kernel]]:
    """Return the summands before the last WhiteKernel, that kernel, and the summands after it."""
    summands = split_operands(kernel, Sum)
    for index, summand in reversed(list(enumerate(summands))):
        if type(summand) is WhiteKernel:
            return summands[:index], summand, summands[index + 1 :]
    return [], WhiteKernel(0.0, "fixed"), summands


@dataclass(frozen=True, eq=False, kw_only=True)
class GPModel:
    """output(y) = trend + random effects + f(features(embedding(x))) + noise.

    `kernel` must not be mutated after a cached property has been read.
    """

    embedding: CategoryEmbedding = field(default_factory=CategoryEmbedding)
    features: FeatureTransform
    kernel: Kernel  # of f and the noise
    output: OutputTransform
    intercept_variance: float = 0.0
    trend_variance: float = 0.0  # of the slopes, if `features` has a linear trend
    # For each of `features.effect_columns`: the amplitude of its random effect, and whether the
    # neighbors of a row are sought within its category.
    effect_variances: Array = field(default_factory=lambda: np.empty(0))
    groups_neighbors: Mask = field(default_factory=lambda: np.empty(0, bool))
    heteroscedastic_noise: HeteroscedasticNoise | None = None
    # A label for each of the features' `n_columns`. Those with equal labels share a length scale
    # parameter. None if each has its own.
    scale_groups: IndexArray | None = None

    @cached_property
    def _kernel_parts(self) -> tuple[Kernel, WhiteKernel]:
        before, noise_kernel, after = split_noise_kernel(self.kernel)
        summands = before + after
        return reduce(Sum, summands) if summands else ConstantKernel(0.0, "fixed"), noise_kernel

    @property
    def signal_kernel(self) -> Kernel:
        """The covariance of f. It shares its leaves with `kernel`."""
        return self._kernel_parts[0]

    @property
    def noise_kernel(self) -> WhiteKernel:
        return self._kernel_parts[1]

    @property
    def has_free_noise(self) -> bool:
        return engine.is_free(self.noise_kernel.noise_level_bounds)

    @cached_property
    def likelihood(self) -> GaussianLikelihood:
        """The observation model, on the output of `embedding`."""
        return GaussianLikelihood(float(self.noise_kernel.noise_level), self.heteroscedastic_noise)

    @cached_property
    def latent_kernel(self) -> Kernel:
        """The covariance of all but the noise.

        Its theta is the signal kernel's, then the trend's, then the random effects'.
        """
        features, count = self.features, len(self.features.active_columns)
        linear, summands = DotProduct(0.0, "fixed"), []
        if features.has_linear_trend:
            variance = ConstantKernel(self.trend_variance, TREND_VARIANCE_BOUNDS)
            summands.append(variance * Columns(linear, slice(count, 2 * count)))
        first_code = count * (1 + features.has_linear_trend)
        for index, variance in enumerate(self.effect_variances):
            length_scale = 1.0 if self.groups_neighbors[index] else 1e20
            delta = PoweredExponential(length_scale, _DELTA_POWER, "fixed", "fixed")
            amplitude = ConstantKernel(float(variance), TREND_VARIANCE_BOUNDS)
            summands.append(amplitude * Columns(delta, [first_code + index]))
        if features.low_fidelity_scaling is not None:
            summands.append(
                ConstantKernel(_RHO_VARIANCE, "fixed") * Columns(linear, slice(-1, None))
            )
        kernel = Columns(self.signal_kernel, slice(count)) if summands else self.signal_kernel
        kernel = reduce(Sum, summands, kernel)
        if self.intercept_variance:
            kernel = Sum(kernel, ConstantKernel(self.intercept_variance, "fixed"))
        return kernel

    @cached_property
    def evaluator(self) -> Evaluator:
        """The evaluator of `latent_kernel`."""
        return build_evaluator(self.latent_kernel)

    @cached_property
    def used_features(self) -> IndexArray:
        """The indices of the user's columns on which predictions depend."""
        features = self.features
        columns = [*features.active_columns, *features.effect_columns, *self.noise_columns]
        return self.find_source_features(np.array(columns, dtype=np.int64))

    @property
    def noise_columns(self) -> list[int]:
        """The columns of the embedding's output on which the noise variance depends."""
        noise = self.heteroscedastic_noise
        return [*noise.columns, *noise.code_columns] if noise else []

    def find_source_features(self, columns: Any) -> IndexArray:
        """Return the distinct user's columns behind `columns` of the embedding's output."""
        sources = np.arange(self.features.n_columns)
        if self.embedding.columns:
            sources = np.append(self.embedding.source_features, self.embedding.code_columns)
        return np.unique(sources[[column for column in columns if column < len(sources)]]).astype(
            np.int64
        )

    def get_scale_groups(self) -> IndexArray:
        """Return a copy of `scale_groups`, in which each column has a label."""
        return (
            np.arange(self.features.n_columns)
            if self.scale_groups is None
            else self.scale_groups.copy()
        )

    @cached_property
    def active_scale_groups(self) -> IndexArray:
        """For each active column, the index of its length scale parameter."""
        return np.unique_inverse(
            self.get_scale_groups()[self.features.active_columns]
        ).inverse_indices

    @property
    def prefitted_parameter_count(self) -> int:
        """The number of parameters that are fitted outside of a `ParameterVector`."""
        noise_count = (
            self.heteroscedastic_noise.parameter_count if self.heteroscedastic_noise else 0
        )
        return self.embedding.parameter_count + self.output.parameter_count + noise_count

    def build_jittered_evaluator(self) -> Evaluator:
        """Return an evaluator that includes the nugget, so that its gradient does too."""
        return build_evaluator(Product(self.latent_kernel, _ONE_PLUS_NUGGET))

    def compute_nugget(self, Z: Array) -> Array:
        return NUGGET * self.evaluator.compute_variance(Z) + 1e-300

    def build_metric(self, Z: Array) -> Metric:
        """Return the distance of the latent kernel, for transformed points Z."""
        return Metric.from_kernel(compile_kernel(self.latent_kernel), Z)

    def transform_inputs(self, X: Array) -> Array:
        """Return the points Z at which `latent_kernel` is evaluated."""
        return self.features.transform(self.embedding.transform(X))

    def transform_targets(self, dataset: Dataset) -> Dataset:
        """Return the rows as `likelihood` sees them: X embedded, y and its known noise as z."""
        jacobian = self.output.compute_jacobian(dataset.y)
        return Dataset(
            X=self.embedding.transform(dataset.X),
            y=self.output.transform(dataset.y),
            noise=dataset.noise * jacobian * jacobian,
        )

    def transform_dataset(self, dataset: Dataset) -> Dataset:
        """Return the rows as a solver sees them, with all their noise and the nugget."""
        observations = self.likelihood.compute_pseudo_observations(self.transform_targets(dataset))
        Z = self.features.transform(observations.X)
        return replace(observations, X=Z, noise=observations.noise + self.compute_nugget(Z))

    def with_noise_variance(self, variance: float) -> Self:
        """Return a copy with this noise variance, unless the noise is fixed."""
        model = replace(self, kernel=clone(self.kernel))
        if self.has_free_noise:
            model.noise_kernel.noise_level = variance
        return model

    def with_linear_trend(self, variance: float) -> Self:
        features = replace(self.features, has_linear_trend=True)
        return replace(self, features=features, trend_variance=variance)
