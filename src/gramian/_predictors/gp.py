"""GPPredictor: the model of one target, conditioned on the data and calibrated."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from math import nan
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramian._core import engine
from gramian._data.dataset import Dataset
from gramian._data.prediction import (
    Prediction,
    PredictOptions,
    TargetPrediction,
    concatenate_predictions,
)
from gramian._model.model import GPModel
from gramian._predictors.calibration import NoiseDistribution, VarianceCalibrator
from gramian._solvers.approximate_posterior import ApproximatePosterior
from gramian._solvers.base import compute_latent_variances
from gramian._solvers.exact import ExactPosterior, compute_white_noise
from gramian._utils import linalg as la
from gramian._utils.arrays import Array, IndexArray, iter_row_slices
from gramian._utils.parallel import map_threads, wrap_progress
from gramian._utils.statistics import subsample_rows

_MIN_BATCH_SIZE = 256  # rows that are worth a thread


@dataclass(frozen=True, kw_only=True)
class SelectionStep:
    """A candidate model that was fitted during selection."""

    description: str
    status: str  # "accepted", "rejected", or "required" by a parameter
    # Held-out losses over the incumbent's; NaN if the evidence did not call for the test.
    crps_ratio: float = nan
    rmse_ratio: float = nan


@dataclass(frozen=True, eq=False, kw_only=True)
class GPPredictor:
    model: GPModel
    posterior: ExactPosterior | ApproximatePosterior
    calibrator: VarianceCalibrator
    n_neighbors: int
    outliers: IndexArray  # training rows that the posterior excludes
    # The latent variance for which the mean is corrected under a nonlinear output transform.
    mean_correction_variance: float = 0.0
    # (2, groups): leave-one-out errors and latent variances. An exact posterior computes its own.
    stored_residuals: NDArray[np.float32] | None = None
    noise_distribution: NoiseDistribution | None = None
    history: list[SelectionStep] = field(default_factory=list)

    n_targets = 1

    @property
    def is_exact(self) -> bool:
        return isinstance(self.posterior, ExactPosterior)

    @cached_property
    def _loo_residuals(self) -> Any:
        if self.stored_residuals is None and isinstance(self.posterior, ExactPosterior):
            latent = self.posterior.predict_loo()
            return self.posterior.data.y - latent.mean, latent.variance
        return self.stored_residuals

    @cached_property
    def expected_squared_error(self) -> float:
        """The mean at new points. It is in the units of y if the output transform is affine."""
        scale = self.model.output.scale * self.calibrator.optimism
        return np.mean(self._loo_residuals[0] ** 2, dtype=float) * scale**2

    @cached_property
    def rho(self) -> float:
        """The coefficient of the low-fidelity prediction."""
        Z = subsample_rows(self.posterior.data.X)[:100]
        gradient = self.posterior.predict(Z, PredictOptions(mean_gradient=True)).mean_gradient
        scale = self.model.output.scale / self.model.features.low_fidelity_scaling[1]
        return gradient[:, -1].mean() * scale

    def _calibrate(
        self, X: Array, Z: Array, z: Prediction, options: PredictOptions, neighbors: Any
    ) -> Prediction:
        """Turn the posterior's prediction `z` at Z into the output transform's argument.

        It adds the noise, calibrates the variance, and converts gradients to those by X.
        """
        model, embedded_X = self.model, self.model.embedding.transform(X)

        def backpropagate(gradient: Any) -> Any:
            return model.features.backpropagate_gradient(embedded_X, gradient)

        mean_gradient = backpropagate(z.mean_gradient) if options.mean_gradient else None
        zero_gradient = np.zeros(embedded_X.shape) if options.mean_gradient else None
        noise = model.likelihood.predict_observation(
            embedded_X, Prediction(z.mean, 0.0, variance_gradient=zero_gradient)
        )
        result = Prediction(z.mean, None, mean_gradient)
        if correction := model.output.mean_correction_factor:
            mean = z.mean + correction * (self.mean_correction_variance + noise.variance)
            if options.mean_gradient:
                mean_gradient = mean_gradient + correction * noise.variance_gradient
            result = Prediction(mean, None, mean_gradient)
        if options.variance:
            nugget = model.compute_nugget(Z)  # which calibration must not shrink
            multipliers, multiplier_gradient = self.calibrator.compute_multipliers(
                Z, z.variance + nugget + model.likelihood.variance, z.variance_gradient, neighbors
            )
            variance = z.variance + options.include_noise * noise.variance
            fraction = options.include_noise * noise.variance / (variance + nugget)
            result = result._replace(
                variance=multipliers * variance + nugget, noise_fraction=fraction
            )
        if options.variance_gradient:
            gradient = backpropagate(
                multipliers[:, None] * z.variance_gradient + variance[:, None] * multiplier_gradient
            )
            gradient += options.include_noise * multipliers[:, None] * noise.variance_gradient
            result = result._replace(variance_gradient=gradient)
        gradients = [
            None if gradient is None else model.embedding.backpropagate_gradient(X, gradient)
            for gradient in (result.mean_gradient, result.variance_gradient)
        ]
        return result._replace(mean_gradient=gradients[0], variance_gradient=gradients[1])

    def _predict_batch(self, X: Array, options: PredictOptions) -> Prediction:
        Z, local_scale, neighbors = (
            self.model.transform_inputs(X),
            self.calibrator.local_scale,
            None,
        )
        if options.variance and local_scale and local_scale.points is self.posterior.data.X:
            neighbors = self.posterior.find_neighbors(Z, local_scale.n_neighbors + 1)
        return self._calibrate(
            X, Z, self.posterior.predict(Z, options, neighbors), options, neighbors
        )

    def predict_transformed(
        self, X: Array, options: PredictOptions, progress_description: str | None = None
    ) -> Prediction:
        """Return the calibrated prediction of z. A variance gradient needs the mean gradient."""
        batch_size = self.posterior.get_batch_size(options)
        if len(X) <= min(batch_size, _MIN_BATCH_SIZE):
            return self._predict_batch(X, options)
        predict = partial(self._predict_batch, options=options)
        if options.variance:  # which has work outside the engine's threads
            batch_size = min(batch_size, max(_MIN_BATCH_SIZE, len(X) // 8))
        batches = [X[rows] for rows in iter_row_slices(len(X), 1, batch_size)]
        if options.variance:
            return concatenate_predictions(map_threads(predict, batches, progress_description), 0)
        progress = wrap_progress(batches, len(batches), progress_description)
        return concatenate_predictions(list(map(predict, progress)), 0)

    def predict_loo(self, dataset: Dataset, rows: IndexArray, include_noise: bool) -> Prediction:
        """Return the calibrated leave-one-out prediction of z at `rows` of the training data.

        Replicates are left out together. Outliers are not in the posterior to begin with.
        """
        X, points, groups = dataset.X[rows], self.posterior.data.X, rows
        Z, (errors, variances) = self.model.transform_inputs(X), self._loo_residuals
        if len(points) != len(dataset):
            ranges = np.ptp(points, axis=0)
            groups = engine.Tree(points, 1 / np.where(ranges > 0, ranges, 1)).search(Z, 1)[0][:, 0]
        options = PredictOptions(variance=True, include_noise=include_noise)
        z = Prediction(
            self.posterior.data.y[groups] - errors[groups], variances[groups].astype(float)
        )
        local_scale = self.calibrator.local_scale
        z = self._calibrate(X, Z, z, options, local_scale and local_scale.find_loo_neighbors(Z))
        if (is_outlier := np.isin(rows, self.outliers)).any():
            excluded = self.predict_transformed(X[is_outlier], options)
            z.mean[is_outlier], z.variance[is_outlier] = excluded.mean, excluded.variance
        return z

    def compute_moments(self, z: Prediction) -> TargetPrediction:
        """Convert a prediction of z to the moments of y."""
        return self.model.output.inverse_transform_prediction(z).apply(lambda part: part[..., None])

    def _transform_deviates(self, z: Prediction, deviates: Array) -> Array:
        """Return y at standard normal deviates, which broadcast to shape (m, k)."""
        if self.noise_distribution:
            deviates = self.noise_distribution.transform(deviates, z.noise_fraction)
        return self.model.output.transform_deviates(z, deviates)

    def compute_quantiles(self, z: Prediction, deviates: Array) -> Array:
        """Convert a prediction of z to the result of `predict_quantiles`."""
        return self._transform_deviates(z, self.model.output.sign * deviates)[..., None]

    def predict(
        self, X: Array, options: PredictOptions, progress_description: str | None = None
    ) -> TargetPrediction:
        extended = options._replace(
            mean_gradient=options.mean_gradient or options.variance_gradient
        )
        result = self.compute_moments(self.predict_transformed(X, extended, progress_description))
        return result if options.mean_gradient else result._replace(mean_gradient=None)

    def predict_quantiles(self, X: Array, deviates: Array, include_noise: bool) -> Array:
        options = PredictOptions(variance=True, include_noise=include_noise)
        return self.compute_quantiles(self.predict_transformed(X, options), deviates)

    def _compute_noise(self, X: Array) -> Any:
        """Return the uncalibrated variance of the learned noise at X."""
        likelihood = self.model.likelihood
        return likelihood.variance * likelihood.compute_multipliers(
            self.model.embedding.transform(X)
        )

    def predict_covariance(self, X: Array, include_noise: bool) -> Array:
        model, Z = self.model, self.model.transform_inputs(X)
        covariance, nugget = (
            self.posterior.predict_covariance(Z, include_noise),
            model.compute_nugget(Z),
        )
        variance = la.get_diagonal_view(covariance)
        total_variance = variance + nugget + model.likelihood.variance
        scales = np.sqrt(self.calibrator.compute_multipliers(Z, total_variance)[0])
        variance += include_noise * self._compute_noise(X)
        covariance *= scales
        covariance *= scales[:, None]
        variance += nugget
        mean = self.predict_transformed(X, PredictOptions()).mean
        return model.output.inverse_transform_covariance(mean, covariance)[..., None]

    def sample(self, X: Array, n_samples: int, rng: Any, include_noise: bool) -> Array:
        Z = self.model.transform_inputs(X)
        draws = self.posterior.sample(Z, n_samples, rng)
        variance = compute_latent_variances(self.posterior, Z) + 1e-300
        if include_noise:
            noise = compute_white_noise(self.model.evaluator, Z) + self._compute_noise(X)
            variance += noise
            draws += np.sqrt(noise)[:, None] * rng.standard_normal(draws.shape)
        draws /= np.sqrt(variance)[:, None]
        z = self.predict_transformed(X, PredictOptions(variance=True, include_noise=include_noise))
        return self._transform_deviates(z, draws)[:, None]


def find_used_features(predictors: list[GPPredictor]) -> IndexArray:
    """Return the indices of the user's columns on which any of `predictors` depends."""
    return np.unique(np.concatenate([predictor.model.used_features for predictor in predictors]))
