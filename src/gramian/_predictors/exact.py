"""ExactPredictor: an exact posterior of the targets that share a Cholesky factor."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gramian._data.prediction import PredictOptions, TargetPrediction, concatenate_predictions
from gramian._model.output_transforms import AffineTransform
from gramian._predictors.base import GaussianQuantilesMixin
from gramian._solvers.exact import ExactPosterior
from gramian._solvers.sampling import sample_from_covariance
from gramian._utils.arrays import Array, iter_row_slices
from gramian._utils.parallel import wrap_progress


@dataclass(frozen=True, eq=False, kw_only=True)
class ExactPredictor(GaussianQuantilesMixin):
    posterior: ExactPosterior
    target_transform: AffineTransform

    @property
    def n_targets(self) -> int:
        return len(self.target_transform.scale)

    def predict(
        self, X: Any, options: PredictOptions, progress_description: str | None = None
    ) -> TargetPrediction:
        batch_size = self.posterior.get_batch_size(options)
        if len(X) <= batch_size:
            latent = self.posterior.predict(X, options)
            return self.target_transform.inverse_transform_prediction(latent)
        batches = list(iter_row_slices(len(X), 1, batch_size))
        progress = wrap_progress(batches, len(batches), progress_description)
        return concatenate_predictions([self.predict(X[rows], options) for rows in progress], 0)

    def predict_loo(self, include_noise: bool) -> TargetPrediction:
        latent = self.posterior.predict_loo(include_noise)
        return self.target_transform.inverse_transform_prediction(latent)

    def predict_covariance(self, X: Any, include_noise: bool) -> Array:
        covariance = self.posterior.predict_covariance(X, include_noise)
        return np.multiply.outer(covariance, self.target_transform.scale**2)

    def sample(self, X: Any, n_samples: int, rng: Any, include_noise: bool) -> Array:
        covariance = self.posterior.predict_covariance(X, include_noise)
        draws = sample_from_covariance(covariance, self.n_targets * n_samples, rng)
        draws = draws.reshape(len(X), self.n_targets, n_samples)
        mean = self.predict(X, PredictOptions()).mean
        return mean[..., None] + draws * self.target_transform.scale[:, None]
