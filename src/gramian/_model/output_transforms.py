"""Maps between the target y and the standardized z that the GP models."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import inf
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import expit

from gramian._data.prediction import Prediction, TargetPrediction
from gramian._utils.arrays import Array
from gramian._utils.statistics import compute_mean_std

# A variance of log(y) beyond which the intervals about a given mean hardly widen.
MAX_LOG_VARIANCE = 3.0


class OutputTransform(ABC):
    """A monotonic map from y to z."""

    scale: Any  # the standard deviation by which z is standardized
    sign: int  # of dz/dy
    parameter_count: ClassVar[int]  # of fitted parameters besides the standardization

    @property
    def mean_correction_factor(self) -> float:
        """By how much the z of y's mean exceeds the mean of z, per unit of z's variance."""
        return 0.0

    @abstractmethod
    def transform(self, y: Array) -> Array:
        """Return z, or NaN where y is outside the domain."""

    @abstractmethod
    def inverse_transform(self, z: Array) -> Array:
        """Return y."""

    @abstractmethod
    def compute_jacobian(self, y: Array) -> Any:
        """Return abs(dz/dy), which broadcasts to the shape of y."""

    def compute_log_jacobian(self, y: Array) -> Array:
        """Return log(abs(dz/dy)) for each element of y."""
        return np.broadcast_to(np.log(self.compute_jacobian(y)), y.shape)

    @abstractmethod
    def inverse_transform_prediction(self, z: Prediction) -> TargetPrediction:
        """Return the moments of y, in arrays of the dimensions of z's.

        `z.mean` is the z of y's mean, so that a mean needs no variance. A variance gradient
        needs the mean gradient.
        """

    @abstractmethod
    def transform_deviates(self, z: Prediction, deviates: Array) -> Array:
        """Return y at standardized deviates of z, which broadcast to shape (m, k)."""

    @abstractmethod
    def compute_deviates(self, z: Prediction, y: Array) -> Array:
        """Return the deviate of each prediction at which `transform_deviates` gives y."""

    def fit_mean_correction(self, y: Array, z_mean: Array, noise: Any) -> float:
        """Return the variance that, added to `noise`, makes the mean of y unbiased over these
        held-out predictions: Duan's smearing estimate."""
        return 0.0

    @abstractmethod
    def inverse_transform_covariance(self, mean: Array, covariance: Array) -> Array:
        """Return the covariance of y from the moments of z. It may overwrite `covariance`."""


@dataclass(frozen=True, eq=False, kw_only=True)
class AffineTransform(OutputTransform):
    """y = mean + scale * z, for one target or for a last axis of targets."""

    mean: Any
    scale: Any

    parameter_count, sign = 0, 1

    @classmethod
    def fit(cls, y: Array) -> Self:
        mean, scale = compute_mean_std(y)
        return cls(mean=mean, scale=scale)

    def __str__(self) -> str:
        return "y as it is"

    def transform(self, y: Array) -> Array:
        return (y - self.mean) / self.scale

    def inverse_transform(self, z: Array) -> Array:
        return self.mean + self.scale * z

    def compute_jacobian(self, y: Array) -> Any:
        return 1 / self.scale

    def inverse_transform_prediction(self, z: Prediction) -> TargetPrediction:
        std = mean_gradient = std_gradient = None
        target_axis = (..., *(None,) * (z.mean.ndim - 1))
        if z.variance is not None:
            z_std = np.sqrt(z.variance)
            std = z_std[target_axis] * self.scale
        if z.mean_gradient is not None:
            mean_gradient = z.mean_gradient * self.scale
        if z.variance_gradient is not None:
            # Where the std is zero it has no gradient; the convention is 0.
            z_std_gradient = z.variance_gradient / np.where(z_std, 2 * z_std, np.inf)[:, None]
            std_gradient = z_std_gradient[target_axis] * self.scale
        return TargetPrediction(self.inverse_transform(z.mean), std, mean_gradient, std_gradient)

    def transform_deviates(self, z: Prediction, deviates: Array) -> Array:
        return self.inverse_transform(z.mean[:, None] + np.sqrt(z.variance)[:, None] * deviates)

    def compute_deviates(self, z: Prediction, y: Array) -> Array:
        return (self.transform(y) - z.mean) / np.sqrt(z.variance)

    def inverse_transform_covariance(self, mean: Array, covariance: Array) -> Array:
        covariance *= self.scale**2
        return covariance


@dataclass(frozen=True, eq=False, kw_only=True)
class ShiftedLogTransform(OutputTransform):
    """y = origin + sign * exp(mean + scale * z), with lognormal predictions.

    Above the exponent `linear_threshold` the exponential continues along its tangent, so that
    an extrapolation does not overflow.

    The data support the transform only within `log_range`. Beyond it, the distance between the
    transform and its tangent at that end is added to the standard deviation. A fitted
    origin is no certain bound: near it, half of the geometric mean offset is added too.
    """

    origin: float
    sign: int
    mean: float
    scale: float
    linear_threshold: float
    log_range: tuple[float, float] = (-inf, inf)  # of the training data's offsets

    parameter_count = 1

    @classmethod
    def fit(cls, y: Array, origin: float, sign: int) -> Self:
        logs = np.log(sign * (y - origin))
        return cls(
            origin=origin,
            sign=sign,
            mean=logs.mean(),
            scale=logs.std(),
            linear_threshold=logs.max() + 1,
            log_range=(logs.min(), logs.max()),
        )

    @property
    def mean_correction_factor(self) -> float:
        return self.scale / 2

    def __str__(self) -> str:
        shift = self.sign * self.origin
        offset = f" {'-' if shift > 0 else '+'} {abs(shift):.4g}" if shift else ""
        return f"log({'-' * (self.sign < 0)}y{offset})"

    def _compute_offsets(self, y: Array) -> tuple[Array, Array]:
        """Return the offsets of y from the origin, NaN on its far side, and those clipped at the
        linear threshold."""
        offsets = self.sign * (y - self.origin)
        offsets = np.where(offsets > 0, offsets, np.nan)
        return offsets, np.minimum(offsets, np.exp(self.linear_threshold))

    def _exponentiate(self, z: Array) -> tuple[Array, Array]:
        """Return the offsets from the origin at z, and their derivatives by z."""
        logs = self.mean + self.scale * z
        clipped_logs = np.minimum(logs, self.linear_threshold)
        clipped_offsets = np.exp(clipped_logs)
        return clipped_offsets * (1 + (logs - clipped_logs)), clipped_offsets * self.scale

    def _compute_log_variance(self, variance: Array, offset: Array) -> tuple[Array, Array]:
        """Return the variance of the log offset, and the derivative of the std by the offset
        over their ratio.

        The variance is limited so that the std is at most hypot(offset, largest offset) / 2.
        """
        log_variance = np.minimum(self.scale**2 * variance, max(MAX_LOG_VARIANCE, self.scale**2))
        log_ratio = 2 * (self.log_range[1] - np.log(offset + 1e-300))
        limit = np.logaddexp(0, np.logaddexp(0, log_ratio) - np.log(4))
        return np.minimum(log_variance, limit), np.where(log_variance > limit, expit(-log_ratio), 1)

    def _compute_extrapolation_std(self, z: Array) -> tuple[Array, Array]:
        """Return the std that the transform itself adds beyond `log_range`, and its derivative."""
        end = np.clip(z, *((np.array(self.log_range) - self.mean) / self.scale))
        (offset, derivative), (end_offset, end_derivative) = map(self._exponentiate, (z, end))
        distance = offset - end_offset - end_derivative * (z - end)
        origin_std = (self.origin != 0) * np.exp(self.mean) / 2
        approach = np.maximum(1 - offset / (end_offset + 1e-300), 0) * (z < end)
        std = distance.clip(0) + origin_std * approach**2
        return std, derivative - end_derivative - 2 * origin_std * approach * derivative / (
            end_offset + 1e-300
        )

    def transform(self, y: Array) -> Array:
        offsets, clipped = self._compute_offsets(y)
        return (np.log(clipped) + (offsets / clipped - 1) - self.mean) / self.scale

    def inverse_transform(self, z: Array) -> Array:
        return self.origin + self.sign * self._exponentiate(z)[0]

    def compute_jacobian(self, y: Array) -> Array:
        return 1 / (self.scale * self._compute_offsets(y)[1])

    def inverse_transform_prediction(self, z: Prediction) -> TargetPrediction:
        offset, derivative = self._exponentiate(z.mean)
        std = mean_gradient = std_gradient = None
        if z.variance is not None:
            log_variance, elasticity = self._compute_log_variance(z.variance, offset)
            relative_std = np.sqrt(np.expm1(log_variance))
            extrapolation_std, extrapolation_derivative = self._compute_extrapolation_std(z.mean)
            std = offset * relative_std + extrapolation_std
        if z.mean_gradient is not None:
            mean_gradient = self.sign * derivative[:, None] * z.mean_gradient
        if z.variance_gradient is not None:
            is_unclipped = log_variance == self.scale**2 * z.variance
            by_variance = is_unclipped * self.scale**2 * np.exp(log_variance)
            by_variance *= offset / np.where(relative_std, 2 * relative_std, np.inf)
            by_mean = elasticity * derivative * relative_std + extrapolation_derivative
            std_gradient = by_mean[:, None] * z.mean_gradient
            std_gradient += by_variance[:, None] * z.variance_gradient
        return TargetPrediction(self.origin + self.sign * offset, std, mean_gradient, std_gradient)

    def transform_deviates(self, z: Prediction, deviates: Array) -> Array:
        offset = self._exponentiate(z.mean)[0]
        log_variance = self._compute_log_variance(z.variance, offset)[0][:, None]
        offsets = offset[:, None] * np.exp(np.sqrt(log_variance) * deviates - log_variance / 2)
        offsets += self._compute_extrapolation_std(z.mean)[0][:, None] * deviates
        return self.origin + self.sign * offsets

    def compute_deviates(self, z: Prediction, y: Array) -> Array:
        offset = self._exponentiate(z.mean)[0]
        log_variance = self._compute_log_variance(z.variance, offset)[0]
        log_ratio = np.log(self._compute_offsets(y)[0] / offset)
        return (log_ratio + log_variance / 2) / np.sqrt(log_variance)

    def fit_mean_correction(self, y: Array, z_mean: Array, noise: Any) -> float:
        offsets = self._exponentiate(z_mean + self.mean_correction_factor * noise)[0]
        return 2 * np.log(np.nansum(self._compute_offsets(y)[0]) / offsets.sum()) / self.scale**2

    def inverse_transform_covariance(self, mean: Array, covariance: Array) -> Array:
        z = Prediction(mean, covariance.diagonal() + 1e-300)
        log_variance = self._compute_log_variance(z.variance, self._exponentiate(mean)[0])[0]
        scales = np.sqrt(log_variance / z.variance)
        stds = self.inverse_transform_prediction(z).std / np.sqrt(np.expm1(log_variance) + 1e-300)
        return np.expm1(covariance * scales * scales[:, None]) * stds * stds[:, None]
