"""MarginalizedPredictor: predicts a missing or new category as a mixture of the known ones."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr

from gramian._data.prediction import PredictOptions, TargetPrediction, concatenate_predictions
from gramian._predictors.base import Predictor
from gramian._utils.arrays import Array, IndexArray, iter_row_slices
from gramian._utils.statistics import subsample_rows

_IMPUTATION_COUNT = 24
_QUADRATURE_DEVIATES = np.linspace(-6, 6, 49)


def select_imputation_values(X: Array) -> Array:
    """Return a few rows whose columns have the marginal distributions of X's."""
    sorted_columns = np.sort(subsample_rows(X), axis=0)
    ranks = (np.arange(_IMPUTATION_COUNT) + 0.5) * len(sorted_columns) / _IMPUTATION_COUNT
    return np.random.default_rng(0).permuted(sorted_columns[ranks.astype(np.int64)], axis=0)


def _compute_mixture_moments(parts: TargetPrediction, options: PredictOptions) -> TargetPrediction:
    """Return the moments of the equal mixture over the first axis of `parts`."""
    mixture = TargetPrediction(parts.mean.mean(axis=0))
    offsets = parts.mean - mixture.mean
    if options.variance:
        mixture = mixture._replace(std=np.sqrt(np.mean(parts.std**2 + offsets**2, axis=0)))
    if options.mean_gradient:
        mixture = mixture._replace(mean_gradient=parts.mean_gradient.mean(axis=0))
    if options.variance_gradient:
        half_gradients = parts.std[:, :, None] * parts.std_gradient
        half_gradients += offsets[:, :, None] * parts.mean_gradient
        std_gradient = half_gradients.mean(axis=0) / (mixture.std[:, None] + 1e-300)
        mixture = mixture._replace(std_gradient=std_gradient)
    return mixture


@dataclass(frozen=True, eq=False)
class MarginalizedPredictor:
    """Each NaN in X takes each of the imputation values in turn."""

    predictor: Predictor
    imputation_values: Array

    @property
    def n_targets(self) -> int:
        return self.predictor.n_targets

    def _impute(self, X: Array) -> Array:
        """Return the imputed copies of X, of shape (imputations, m, d)."""
        values = self.imputation_values
        values = np.pad(values, [(0, 0), (0, X.shape[1] - values.shape[1])])
        return np.where(np.isnan(X), values[:, None], X)

    def _map_rows[T](
        self,
        X: Array,
        predict_complete: Callable[[Array], T],
        predict_imputed: Callable[[Array], T],
        row_size: int,
    ) -> tuple[list[T], IndexArray]:
        """Predict the complete rows, and then batches of the stacked imputations of the others.

        Returns the results, and the indices that restore the order of X after concatenation.
        """
        is_incomplete = np.isnan(X).any(axis=1)
        results = [] if is_incomplete.all() else [predict_complete(X[~is_incomplete])]
        X, row_size = X[is_incomplete], _IMPUTATION_COUNT * row_size * self.n_targets
        for rows in iter_row_slices(len(X), row_size, 2**23):
            results.append(predict_imputed(self._impute(X[rows]).reshape(-1, X.shape[1])))
        return results, np.argsort(np.argsort(is_incomplete, kind="stable"))

    def predict(
        self, X: Array, options: PredictOptions, progress_description: str | None = None
    ) -> TargetPrediction:
        def predict_complete(X: Array) -> TargetPrediction:
            return self.predictor.predict(X, options, progress_description)

        def predict_imputed(X: Array) -> TargetPrediction:
            mean_gradient = options.mean_gradient or options.variance_gradient
            parts = self.predictor.predict(X, options._replace(mean_gradient=mean_gradient))
            parts = parts.apply(lambda part: part.reshape(_IMPUTATION_COUNT, -1, *part.shape[1:]))
            return _compute_mixture_moments(parts, options)

        results, order = self._map_rows(X, predict_complete, predict_imputed, X.shape[1])
        return concatenate_predictions(results, 0).apply(lambda values: values[order])

    def predict_quantiles(self, X: Array, deviates: Array, include_noise: bool) -> Array:
        midpoints = (_QUADRATURE_DEVIATES[1:] + _QUADRATURE_DEVIATES[:-1]) / 2
        masses = np.diff(ndtr(midpoints), prepend=0, append=1)
        masses = np.tile(masses, _IMPUTATION_COUNT) / _IMPUTATION_COUNT

        def compute_weighted_quantiles(values: Array) -> Array:
            order = np.argsort(values)
            probabilities = np.cumsum(masses[order]) - masses[order] / 2
            return np.interp(ndtr(deviates), probabilities, values[order])

        def predict_complete(X: Array) -> Array:
            return self.predictor.predict_quantiles(X, deviates, include_noise)

        def predict_imputed(X: Array) -> Array:
            values = self.predictor.predict_quantiles(X, _QUADRATURE_DEVIATES, include_noise)
            values = np.concatenate(np.split(values, _IMPUTATION_COUNT), axis=1)
            return np.apply_along_axis(compute_weighted_quantiles, 1, values)

        row_size = len(_QUADRATURE_DEVIATES)
        results, order = self._map_rows(X, predict_complete, predict_imputed, row_size)
        return np.concatenate(results)[order]

    def predict_covariance(self, X: Array, include_noise: bool) -> Array:
        imputed = self._impute(X)
        means = np.array([self.predictor.predict(X, PredictOptions()).mean for X in imputed])
        offsets = means - means.mean(axis=0)
        total = np.einsum("kit,kjt->ijt", offsets, offsets)
        for points in imputed:
            total += self.predictor.predict_covariance(points, include_noise)
        return total / _IMPUTATION_COUNT

    def sample(self, X: Array, n_samples: int, rng: Any, include_noise: bool) -> Array:
        components, imputed = rng.randint(_IMPUTATION_COUNT, size=n_samples), self._impute(X)
        draws = np.empty((len(X), self.n_targets, n_samples))
        for component, count in zip(*np.unique_counts(components), strict=True):
            draws[..., components == component] = self.predictor.sample(
                imputed[component], int(count), rng, include_noise
            )
        return draws
