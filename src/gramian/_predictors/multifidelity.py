"""Autoregressive multi-fidelity prediction: y = rho * low_fidelity(x) + discrepancy(x).

The GP sees the low-fidelity mean as a last column of X, which enters only its trend. The error
of the low-fidelity model is independent of the discrepancy's (Kennedy and O'Hagan 2000).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gramian._data.prediction import PredictOptions, TargetPrediction
from gramian._predictors.base import GaussianQuantilesMixin, Predictor
from gramian._predictors.low_fidelity import LowFidelityPrediction
from gramian._utils.arrays import Array


@dataclass(frozen=True, eq=False)
class MultiFidelityPredictor(GaussianQuantilesMixin):
    """Predicts one target, and only at the points of `low_fidelity`."""

    predictor: Predictor
    rho: float
    low_fidelity: LowFidelityPrediction
    target: int

    n_targets = 1

    def _append_low_fidelity(self, X: Array) -> Array:
        return np.column_stack([X, self.low_fidelity.mean[:, self.target]])

    def predict(
        self, X: Array, options: PredictOptions, progress_description: str | None = None
    ) -> TargetPrediction:
        low_fidelity, target = self.low_fidelity, (..., [self.target])
        result = self.predictor.predict(self._append_low_fidelity(X), options, progress_description)
        std, mean_gradient, std_gradient = result.std, None, None

        def apply_chain_rule(gradient: Array) -> Array:
            return gradient[:, :-1] + gradient[:, -1:] * low_fidelity.mean_gradient[target]

        if options.variance:
            low_fidelity_std = self.rho * low_fidelity.std[target]
            std = np.hypot(result.std, low_fidelity_std)
        if options.mean_gradient:
            mean_gradient = apply_chain_rule(result.mean_gradient)
        if options.variance_gradient:
            half_gradient = result.std[:, None] * apply_chain_rule(result.std_gradient)
            half_gradient += (
                low_fidelity_std[:, None] * self.rho * low_fidelity.std_gradient[target]
            )
            std_gradient = half_gradient / (std[:, None] + 1e-300)
        return TargetPrediction(result.mean, std, mean_gradient, std_gradient)

    def predict_covariance(self, X: Array, include_noise: bool) -> Array:
        covariance = self.predictor.predict_covariance(self._append_low_fidelity(X), include_noise)
        return covariance + self.rho**2 * self.low_fidelity.covariance[..., [self.target]]

    def sample(self, X: Array, n_samples: int, rng: Any, include_noise: bool) -> Array:
        draws = self.predictor.sample(self._append_low_fidelity(X), n_samples, rng, include_noise)
        errors = self.low_fidelity.sample_errors(self.target, n_samples, rng)
        return draws + self.rho * errors[:, None]
