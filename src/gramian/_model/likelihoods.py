"""Observation models: the distribution of the transformed target given the latent function."""

from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from gramian._data.dataset import Dataset
from gramian._data.prediction import Prediction
from gramian._utils.arrays import Array, IndexArray


def scale_to_unit_interval(X: Array, centers: Array, half_ranges: Array) -> Array:
    """Map each column to [-1, 1], and clip it beyond."""
    return np.clip((X - centers) / half_ranges, -1, 1)


@dataclass(frozen=True, eq=False, kw_only=True)
class HeteroscedasticNoise:
    """A multiplier on the noise variance.

    Its logarithm is a cubic in each of `columns`, plus an effect for each category of each of
    `code_columns`.
    """

    columns: IndexArray
    centers: Array
    half_ranges: Array
    coefficients: Array  # (3, len(columns)), for the first to the third power
    offset: float
    code_columns: list[int] = field(default_factory=list)
    category_effects: list[Array] = field(default_factory=list)
    parameter_count: int = 0  # the effective number that were fitted
    # If False, the posterior weights all rows equally, and only predictions use the multiplier.
    weights_rows: bool = True

    def _scale_columns(self, X: Array) -> Array:
        return scale_to_unit_interval(X[:, self.columns], self.centers, self.half_ranges)

    def compute_multipliers(self, X: Array) -> Array:
        t, (first, second, third) = self._scale_columns(X), self.coefficients
        logs = self.offset + (t * (first + t * (second + t * third))).sum(axis=1)
        for column, effects in zip(self.code_columns, self.category_effects, strict=True):
            logs += effects[X[:, column].astype(np.int64)]
        return np.exp(logs)

    def compute_log_gradient(self, X: Array) -> Array:
        """Return the gradient of the log multiplier by X."""
        t, (first, second, third) = self._scale_columns(X), self.coefficients
        gradient = np.zeros(X.shape)
        gradient[:, self.columns] = (np.abs(t) < 1) * (first + t * (2 * second + 3 * t * third))
        gradient[:, self.columns] /= self.half_ranges
        return gradient


class Likelihood(Protocol):
    """All a solver sees of a likelihood is a Gaussian pseudo-observation for each row."""

    def compute_log_density(self, dataset: Dataset, latent: Array) -> Array:
        """Return log p(y | f) for each row of `dataset`, given f as `latent`."""

    def compute_pseudo_observations(self, dataset: Dataset) -> Dataset:
        """Return `dataset` with the targets and noise variances to condition the GP on."""

    def predict_observation(self, X: Array, latent: Prediction) -> Prediction:
        """Return the moments of a new observation at X, given those of f."""


@dataclass(frozen=True, eq=False)
class GaussianLikelihood:
    """Additive Gaussian noise, whose variance adds to the known noise of each row."""

    variance: float  # averaged over the training rows
    heteroscedastic_noise: HeteroscedasticNoise | None = None

    def compute_multipliers(self, X: Array) -> Any:
        """Return the noise variance at X over `variance`."""
        noise = self.heteroscedastic_noise
        return noise.compute_multipliers(X) if noise else 1.0

    def compute_row_multipliers(self, X: Array) -> Any:
        """Return the multipliers with which the posterior weights training rows."""
        noise = self.heteroscedastic_noise
        return noise.compute_multipliers(X) if noise and noise.weights_rows else 1.0

    def compute_noise(self, dataset: Dataset) -> Array:
        """Return the known plus the learned noise variance of each row."""
        return dataset.noise + self.variance * self.compute_multipliers(dataset.X)

    def compute_log_density(self, dataset: Dataset, latent: Array) -> Array:
        variances = self.compute_noise(dataset)
        return -0.5 * ((dataset.y - latent) ** 2 / variances + np.log(2 * np.pi * variances))

    def compute_pseudo_observations(self, dataset: Dataset) -> Dataset:
        noise = dataset.noise + self.variance * self.compute_row_multipliers(dataset.X)
        return replace(dataset, noise=noise)

    def predict_observation(self, X: Array, latent: Prediction) -> Prediction:
        noise, gradient = self.variance * self.compute_multipliers(X), latent.variance_gradient
        if gradient is not None and self.heteroscedastic_noise:
            gradient = gradient + noise[:, None] * self.heteroscedastic_noise.compute_log_gradient(
                X
            )
        return latent._replace(variance=latent.variance + noise, variance_gradient=gradient)
