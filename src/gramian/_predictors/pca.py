"""PCAPredictor: many correlated targets, as a few principal components with a GP each."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gramian._data.prediction import PredictOptions, TargetPrediction, concatenate_predictions
from gramian._predictors.base import GaussianQuantilesMixin
from gramian._predictors.gp import GPPredictor
from gramian._utils.arrays import Array


@dataclass(frozen=True, eq=False, kw_only=True)
class PCABasis:
    """y = mean + scale * (scores @ directions) + truncation error."""

    mean: Array
    scale: Array  # 0 for a constant target
    directions: Array  # (components, targets)

    def project(self, y: Array, components: Any) -> Array:
        """Return the scores of the rows of y, for an index or a slice of `components`."""
        standardized = (y - self.mean) / np.where(self.scale > 0, self.scale, 1)
        return standardized @ self.directions[components].T

    def compute_noise_gain(self, component: int) -> float:
        """Return the variance of a score, for independent noise of variance 1 in each target."""
        return np.sum((self.directions[component] / np.where(self.scale, self.scale, np.inf)) ** 2)


@dataclass(frozen=True, eq=False, kw_only=True)
class PCAPredictor(GaussianQuantilesMixin):
    """The truncation error is independent between points, and correlated between targets."""

    basis: PCABasis
    components: list[GPPredictor]
    residual_loadings: Array  # the truncation error's principal directions, times their stds
    signal_residual_count: int  # how many of those, from the first, belong to the latent function
    residual_variance: Array  # of each target, beyond `residual_loadings`

    @property
    def n_targets(self) -> int:
        return len(self.residual_variance)

    @cached_property
    def _loadings(self) -> Array:
        return self.basis.directions * self.basis.scale

    @cached_property
    def _truncation_variances(self) -> dict[bool, Array]:
        """The truncation variance of each target, keyed by `include_noise`."""
        squares = self.residual_loadings**2
        signal_variance = squares[: self.signal_residual_count].sum(axis=0)
        return {False: signal_variance, True: squares.sum(axis=0) + self.residual_variance}

    def compute_reconstruction_error(self, y: Array) -> float:
        """Return the largest RMS truncation error among the rows of y, over the expected one."""
        residuals = y - self.basis.mean - self.basis.project(y, slice(None)) @ self._loadings
        roundoff = 1e-12 * (self.basis.scale**2 + self.basis.mean**2) + 1e-100
        variances = self._truncation_variances[True] + roundoff
        return np.sqrt(np.mean(residuals**2 / variances, axis=1).max())

    def combine_components(
        self, parts: list[TargetPrediction], include_noise: bool
    ) -> TargetPrediction:
        """Return the prediction of the targets, given that of each component."""
        scores, squares = concatenate_predictions(parts, -1), self._loadings**2
        std = mean_gradient = std_gradient = None
        if scores.std is not None:
            std = np.sqrt(scores.std**2 @ squares + self._truncation_variances[bool(include_noise)])
        if scores.mean_gradient is not None:
            mean_gradient = scores.mean_gradient @ self._loadings
        if std is not None and scores.std_gradient is not None:
            half_gradient = (scores.std[:, None] * scores.std_gradient) @ squares
            std_gradient = half_gradient / (std[:, None] + 1e-300)
        mean = self.basis.mean + scores.mean @ self._loadings
        return TargetPrediction(mean, std, mean_gradient, std_gradient)

    def predict(
        self, X: Array, options: PredictOptions, progress_description: str | None = None
    ) -> TargetPrediction:
        parts = [gp.predict(X, options, progress_description) for gp in self.components]
        return self.combine_components(parts, options.include_noise)

    def predict_covariance(self, X: Array, include_noise: bool) -> Array:
        parts = [gp.predict_covariance(X, include_noise) for gp in self.components]
        covariance = np.concatenate(parts, axis=2) @ self._loadings**2
        covariance[np.diag_indices(len(X))] += self._truncation_variances[bool(include_noise)]
        return covariance

    def sample(self, X: Array, n_samples: int, rng: Any, include_noise: bool) -> Array:
        loadings = self.residual_loadings[: None if include_noise else self.signal_residual_count]
        scores = [gp.sample(X, n_samples, rng, include_noise) for gp in self.components]
        scores.append(rng.standard_normal((len(X), len(loadings), n_samples)))
        draws = self.basis.mean[:, None] + np.vstack([self._loadings, loadings]).T @ np.hstack(
            scores
        )
        if include_noise and self.residual_variance.any():
            draws += np.sqrt(self.residual_variance)[:, None] * rng.standard_normal(draws.shape)
        return draws
