"""The prediction and sampling methods that the two regressors share."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils import check_random_state, check_scalar

from gramian._core.memory import require_memory
from gramian._data.dataset import Dataset
from gramian._data.frame_encoder import FrameEncoder
from gramian._data.prediction import PredictOptions, TargetPrediction, concatenate_predictions
from gramian._data.validation import get_column_names, validate_training_data
from gramian._estimators.estimator import Estimator
from gramian._predictors.base import Predictor
from gramian._utils.arrays import Array, IndexArray, as_float64


def _validate_probabilities(q: ArrayLike) -> Array:
    """Return `q` as a vector of probabilities in the open interval (0, 1)."""
    probabilities = np.atleast_1d(as_float64(q, "q"))
    if probabilities.ndim != 1 or not np.all((probabilities > 0) & (probabilities < 1)):
        raise ValueError(f"q must be a list of numbers strictly between 0 and 1, got {q!r}.")
    return probabilities


def _make_read_only_view(values: Any) -> Any:
    """Return a view of the array `values` that cannot be written to."""
    view = np.asarray(values).view()
    view.flags.writeable = False
    return view


class BaseRegressor(MultiOutputMixin, RegressorMixin, Estimator):
    _data: Dataset  # the training rows, raw
    _target_names: list[Any] | None

    def _get_predictors_for(self, X: Any, raw_X: Any) -> list[Any]:
        """Return the predictors for the validated points X, which the user passed as `raw_X`."""
        return self._get_predictors()

    def _validate_X_y(self, X: Any, y: Any, noise: Any, reset: bool) -> Dataset:
        return validate_training_data(self, X, y, noise, self._requires_vector_input, reset)

    def _predict_loo_quantiles(
        self, rows: IndexArray, deviates: Array
    ) -> tuple[TargetPrediction, Array]:
        """Return the moments at training `rows`, and quantiles as `Predictor` defines them."""
        raise NotImplementedError

    def _validate_initial_data(self, X: Any, y: Any, noise: Any) -> Dataset:
        """Return the validated rows for `fit`. They may share memory with the caller's."""
        self._target_names = get_column_names(y)
        return self._validate_X_y(X, y, noise, reset=True)

    def _append_data(self, X: Any, y: Any, noise: Any) -> Dataset:
        """Return the rows so far, followed by the validated rows for `partial_fit`."""
        names, old_y = get_column_names(y), self._data.y
        if None not in (names, self._target_names) and names != self._target_names:
            raise ValueError(
                f"y's columns are {names}, but must be those of the fit, in the same order: "
                f"{self._target_names}."
            )
        new = self._validate_X_y(X, y, noise, reset=False)
        if new.y[0].size != old_y[0].size:
            raise ValueError(
                f"y has {new.y[0].size} targets, but the model was fitted to {old_y[0].size}."
            )
        return self._data.concatenate(replace(new, y=new.y.reshape(len(new), *old_y.shape[1:])))

    def _predict_with(
        self, predictor: Predictor, X: Any, options: PredictOptions
    ) -> TargetPrediction:
        return predictor.predict(X, options, self._get_progress_description("predicting"))

    def predict(
        self,
        X: ArrayLike,
        return_std: bool = False,
        return_cov: bool = False,
        return_mean_grad: bool = False,
        return_std_grad: bool = False,
        *,
        include_noise: bool = True,
    ) -> Any:
        """Predict at new points.

        Parameters
        ----------
        X : array-like of shape (m, d)
        return_std, return_cov : bool, default=False
            At most one of them.
        return_mean_grad, return_std_grad : bool, default=False
            Gradients with respect to X. The second needs `return_std`.
        include_noise : bool, default=True
            Whether std and covariance are those of a new observation, with the kernel's
            white noise, or of the latent function. `alpha` and `fit`'s `noise` belong
            to the training rows, and are never included.

        Returns
        -------
        mean : ndarray of shape (m,)
        std : ndarray of shape (m,), if asked for
        cov : ndarray of shape (m, m), if asked for
        mean_grad, std_grad : ndarray of shape (m, d), if asked for
            Of shape (d,) if m is 1, as scikit-optimize expects.

        With several targets, each of them has one more axis, at the end.
        """
        if return_std and return_cov:
            raise RuntimeError("At most one of return_std or return_cov can be requested.")
        if return_std_grad and not return_std:
            raise ValueError("return_std_grad needs return_std=True.")
        points = self._validate_X(X)
        predictors = self._get_predictors_for(points, X)
        options = PredictOptions(return_std, return_mean_grad, return_std_grad, include_noise)
        covariance = None
        if return_cov:
            n_targets = sum(predictor.n_targets for predictor in predictors)
            copy_count = 2 + min(2, len(predictors)) * n_targets
            require_memory(copy_count * len(points) ** 2, "The covariance")
            parts = [
                predictor.predict_covariance(points, include_noise) for predictor in predictors
            ]
            covariance = np.concatenate(parts, axis=-1) if parts[1:] else parts[0]
        mean, std, mean_gradient, std_gradient = concatenate_predictions(
            [self._predict_with(predictor, points, options) for predictor in predictors], -1
        )
        if len(points) == 1:
            mean_gradient = mean_gradient[0] if return_mean_grad else None
            std_gradient = std_gradient[0] if return_std_grad else None
        targets = (..., 0) if mean.shape[1] == 1 else ...
        results = [
            result[targets]
            for result in (mean, std, covariance, mean_gradient, std_gradient)
            if result is not None
        ]
        return results[0] if len(results) == 1 else tuple(results)

    def predict_quantiles(self, X: ArrayLike, q: ArrayLike, *, include_noise: bool = True) -> Array:
        """Quantiles of the prediction at new points. They follow a skewed y, as a std cannot.

        Parameters
        ----------
        X : array-like of shape (m, d)
        q : array-like of shape (n_quantiles,)
            Between 0 and 1: ``[0.025, 0.975]`` gives a 95% interval.
        include_noise : bool, default=True
            As in `predict`.

        Returns
        -------
        ndarray of shape (m, n_quantiles), or (m, n_quantiles, n_targets)
        """
        probabilities = _validate_probabilities(q)
        points = self._validate_X(X)
        parts = [
            predictor.predict_quantiles(points, ndtri(probabilities), include_noise)
            for predictor in self._get_predictors_for(points, X)
        ]
        quantiles = np.concatenate(parts, axis=2)
        return quantiles[..., 0] if quantiles.shape[2] == 1 else quantiles

    def loo_predict_quantiles(
        self, q: ArrayLike, rows: ArrayLike | None = None
    ) -> tuple[Array, Array, Array]:
        """Predict training rows from the others, as `loo_predict` does, with quantiles.

        Parameters
        ----------
        q : array-like of shape (n_quantiles,)
            As in `predict_quantiles`. It may be empty.
        rows : array-like of int of shape (m,), optional
            Indices of the training rows to predict. By default all.

        Returns
        -------
        mean, std : ndarray of shape (m,)
        quantiles : ndarray of shape (m, n_quantiles)
            All include the noise. With several targets, each has one more axis, at the end.
        """
        row_count = len(self.get_training_data()[1])
        indices = np.arange(row_count) if rows is None else np.asarray(rows)
        if indices.ndim != 1 or indices.dtype.kind not in "iu" or len(indices) == 0:
            raise ValueError(f"rows must be a non-empty list of integer indices, got {rows!r}.")
        if indices.min() < 0 or indices.max() >= row_count:
            raise ValueError(f"rows must be between 0 and {row_count - 1}, got {rows!r}.")
        deviates = ndtri(_validate_probabilities(q))
        unique_rows, inverse = np.unique(indices.astype(np.int64), return_inverse=True)
        prediction, quantiles = self._predict_loo_quantiles(unique_rows, deviates)
        results = prediction.mean, prediction.std, quantiles
        targets = 0 if prediction.mean.shape[1] == 1 else slice(None)
        mean, std, quantiles = (result[..., targets][inverse] for result in results)
        return mean, std, quantiles

    def get_training_data(self) -> tuple[Any, Array]:
        """Return all rows given to `fit` and `partial_fit`, in order, as read-only arrays.

        Returns
        -------
        X : ndarray of shape (n, d)
            As `encode` returns it.
        y : ndarray of shape (n,) or (n, n_targets)
        """
        self._get_predictors()
        data = self._data
        y = data.y.reshape(len(data)) if data.y[0].size == 1 else data.y
        return _make_read_only_view(data.X), _make_read_only_view(y)

    def encode(self, X: ArrayLike) -> Any:
        """Validate X as `predict` does, and return it as numbers.

        Parameters
        ----------
        X : array-like or data frame of shape (m, d)

        Returns
        -------
        ndarray of shape (m, d)
            A level becomes its index, and a date or duration becomes seconds. An unknown level
            becomes NaN, unless the model ignores its column.
        """
        self._get_predictors()
        return self._validate_X(X)

    def get_encoder(self) -> FrameEncoder:
        """Return the immutable encoder of X's columns.

        Returns
        -------
        FrameEncoder
            Its `inverse_transform(points)` converts encoded rows back to the form of the
            training X, and its `levels[j]` lists the levels of column j.
        """
        self._get_predictors()
        state = self.__dict__
        return state.get("_encoder") or FrameEncoder.from_numeric_columns(
            state["n_features_in_"], state.get("feature_names_in_")
        )

    def sample_y(
        self,
        X: ArrayLike,
        n_samples: int = 1,
        random_state: Any = 0,
        *,
        include_noise: bool = True,
    ) -> Array:
        """Draw joint samples at new points.

        Parameters
        ----------
        X : array-like of shape (m, d)
        n_samples : int, default=1
        random_state : int, RandomState or None, default=0
        include_noise : bool, default=True
            As in `predict`.

        Returns
        -------
        ndarray of shape (m, n_samples), or (m, n_targets, n_samples)
        """
        check_scalar(n_samples, "n_samples", Integral, min_val=1)
        points, rng = self._validate_X(X), check_random_state(random_state)
        predictors = self._get_predictors_for(points, X)
        n_targets = sum(predictor.n_targets for predictor in predictors)
        require_memory(5 * len(points) * n_targets * n_samples, "The samples")
        draws = np.hstack(
            [predictor.sample(points, n_samples, rng, include_noise) for predictor in predictors]
        )
        return draws[:, 0] if draws.shape[1] == 1 else draws
