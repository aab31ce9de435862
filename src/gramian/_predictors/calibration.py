"""Multipliers on the predictive variance, fitted to leave-one-out residuals."""

from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import Any

import numpy as np

from gramian._core import engine
from gramian._utils.arrays import Array
from gramian._utils.neighbors import Metric, Neighbors


def compute_local_mean(
    values: Array, sq_distances: Array, prior_weight: float
) -> tuple[Array, Array]:
    """Return the weighted mean of each row of `values` and of 1, and its total weight.

    The weight of a neighbor falls to 0 at the last of `sq_distances`, so the mean is continuous.
    Far from the data all weights vanish, and the mean is 1.
    """
    weights = 1 - sq_distances[:, :-1] / (sq_distances[:, -1:] + 1e-300)
    total_weight = weights.sum(axis=1) + prior_weight
    weighted_sum = np.einsum("ij,ij->i", weights, values[:, :-1]) + prior_weight
    return weighted_sum / total_weight, total_weight


@dataclass(frozen=True, eq=False, kw_only=True)
class LocalVarianceScale:
    """The k-nearest-neighbor mean of the squared standardized leave-one-out residuals."""

    points: Array
    squared_residuals: Array
    metric: Metric
    n_neighbors: int
    prior_weight: float

    @cached_property
    def _tree(self) -> engine.Tree:
        return self.metric.build_tree(self.points)

    def find_loo_neighbors(self, Z: Array) -> Neighbors:
        """Return the neighbors of training points Z, without the points themselves."""
        indices, sq_distances = self._tree.search(Z, self.n_neighbors + 2)
        return indices[:, 1:], sq_distances[:, 1:]

    def evaluate(self, Z: Array, neighbors: Neighbors | None, gradient: bool) -> tuple[Array, Any]:
        """Return the scale at Z and, if `gradient`, the gradient of its logarithm.

        `neighbors` is the result of an earlier search among `points`, if there was one.
        """
        count = self.n_neighbors + 1
        indices, sq_distances = neighbors or self._tree.search(Z, count)
        indices, sq_distances = indices[:, :count], sq_distances[:, :count]
        squares = self.squared_residuals[indices]
        scale, total_weight = compute_local_mean(squares, sq_distances, self.prior_weight)
        if not gradient:
            return scale, None
        sq_radius = sq_distances[:, -1:] + 1e-300
        by_distance = (1 - squares / scale[:, None]) / total_weight[:, None] / sq_radius
        by_distance[:, -1] = -(by_distance * sq_distances / sq_radius)[:, :-1].sum(axis=1)
        offsets = np.einsum("ij,ijk->ik", by_distance, Z[:, None] - self.points[indices])
        return scale, self.metric.compute_sq_distance_gradient(offsets)


@dataclass(frozen=True, eq=False, kw_only=True)
class VarianceCalibrator:
    """The multiplier is scale * ratio^variance_exponent * (1 + w (local_scale - 1)).

    `ratio` is the variance over `reference_variance`, and w = ratio^-local_decay_exponent, since
    residuals at the edge of a gap say little about its middle. Variance beyond
    `max_validated_variance` is multiplied by at least `extrapolation_scale`.
    """

    scale: float
    local_scale: LocalVarianceScale | None = None
    reference_variance: float = 1.0  # the median leave-one-out variance
    max_validated_variance: float = inf
    variance_exponent: float = 0.0
    local_decay_exponent: float = 0.0
    extrapolation_scale: float = 0.0
    # The error at new points over the leave-one-out error, whose rows shaped the hyperparameters.
    # The scales include it.
    optimism: float = 1.0

    def compute_multipliers(
        self,
        Z: Array,
        variance: Array,
        variance_gradient: Array | None = None,
        neighbors: Neighbors | None = None,
    ) -> tuple[Array, Any]:
        """Return the multiplier at each point of Z and, given `variance_gradient`, its gradient.

        `variance` is the latent variance plus the mean noise variance.
        """
        low, high = self.reference_variance, self.max_validated_variance
        ratio, local_log_gradient = np.clip(variance, low, high) / low, 0.0
        local: Any = 1.0
        if self.local_scale:
            local, local_log_gradient = self.local_scale.evaluate(
                Z, neighbors, variance_gradient is not None
            )
        local_weight = ratio**-self.local_decay_exponent
        decayed = 1 - local_weight + local_weight * local
        validated = self.scale * ratio**self.variance_exponent * decayed
        extrapolated_fraction = np.maximum(1 - high / variance, 0)
        shortfall = np.maximum(self.extrapolation_scale - validated, 0)
        extrapolated_fraction *= shortfall > 0
        multipliers = validated + shortfall * extrapolated_fraction
        if variance_gradient is None:
            return multipliers, None
        log_derivative = self.variance_exponent - self.local_decay_exponent * (1 - 1 / decayed)
        log_derivative *= ((low < variance) & (variance < high)) / variance
        log_gradient = (local_weight * local / decayed)[:, None] * local_log_gradient
        log_gradient = log_gradient + log_derivative[:, None] * variance_gradient
        by_variance = (extrapolated_fraction > 0) * shortfall / variance
        gradient = validated[:, None] * log_gradient + by_variance[:, None] * variance_gradient
        return multipliers, (1 - extrapolated_fraction)[:, None] * gradient


@dataclass(frozen=True, eq=False, kw_only=True)
class NoiseDistribution:
    """The quantile function of standardized residuals, where the noise is not Gaussian."""

    normal_deviates: Array
    deviates: Array  # the quantiles at the probabilities of `normal_deviates`
    noise_fraction: float  # of the variance of those residuals

    def transform(self, normal_deviates: Array, noise_fractions: Array) -> Array:
        """Map standard normal deviates, which broadcast to (m, k), to those of m predictions.

        The shape fades to the normal one as `noise_fractions` fall, away from the data.
        """
        weights = np.minimum(noise_fractions / self.noise_fraction, 1)[:, None]
        empirical = np.interp(normal_deviates, self.normal_deviates, self.deviates)
        return weights * empirical + (1 - weights) * normal_deviates

    def inverse_transform(self, deviates: Array, noise_fractions: Array) -> Array:
        """Return the standard normal deviate that `transform` maps to each of m `deviates`."""
        tables = self.transform(self.normal_deviates, noise_fractions)
        return np.array(
            [
                np.interp(deviate, table, self.normal_deviates)
                for deviate, table in zip(deviates, tables, strict=True)
            ]
        )
