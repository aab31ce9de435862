"""The interface between a regressor and its fitted predictors."""

from typing import Any, Protocol

from gramian._data.prediction import PredictOptions, TargetPrediction
from gramian._utils.arrays import Array


class Predictor(Protocol):
    """Predicts one or more targets in the units of y, at encoded points X."""

    @property
    def n_targets(self) -> int: ...

    def predict(
        self, X: Any, options: PredictOptions, progress_description: str | None = None
    ) -> TargetPrediction: ...

    def predict_quantiles(self, X: Any, deviates: Array, include_noise: bool) -> Array:
        """Return shape (m, len(deviates), n_targets): the quantiles at the probabilities that a
        standard normal has at `deviates`."""

    def predict_covariance(self, X: Any, include_noise: bool) -> Array:
        """Return shape (m, m, n_targets)."""

    def sample(self, X: Any, n_samples: int, rng: Any, include_noise: bool) -> Array:
        """Return joint draws, of shape (m, n_targets, n_samples)."""


def compute_normal_quantiles(prediction: TargetPrediction, deviates: Array) -> Array:
    """Return the result of `Predictor.predict_quantiles` for a Gaussian prediction."""
    return prediction.mean[:, None] + prediction.std[:, None] * deviates[:, None]


class GaussianQuantilesMixin:
    """For a predictor whose predictions are Gaussian."""

    def predict_quantiles(self: Any, X: Any, deviates: Array, include_noise: bool) -> Array:
        options = PredictOptions(variance=True, include_noise=include_noise)
        return compute_normal_quantiles(self.predict(X, options), deviates)
