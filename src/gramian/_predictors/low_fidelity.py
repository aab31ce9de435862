"""Evaluates the model or function that a user gives as `trend`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from inspect import signature
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.pipeline import Pipeline

from gramian._data.frame_encoder import FrameEncoder
from gramian._utils.arrays import Array, as_float64

_RELATIVE_STEP = 1e-5  # of a column's range, for central differences


def _accepts_keyword(model: Any, name: str) -> bool:
    """Return whether the `predict` method of `model` has a parameter `name`."""
    return hasattr(model, "predict") and name in signature(model.predict).parameters


@dataclass(frozen=True, eq=False)
class LowFidelityPrediction:
    """The lazily computed outputs of `trend` at m points. Each has a last axis of targets."""

    trend: Any
    raw_X: Any  # as the user passed it
    X: Array  # encoded
    encoder: FrameEncoder
    column_ranges: Array
    n_targets: int

    def _validate_output(self, values: Any, *shape: int) -> Array:
        """Return `values` broadcast to `shape` and a last axis of targets."""
        array, m = as_float64(values, "trend's prediction"), len(self.X)
        if array.shape[:1] != (m,) or array.size / np.prod(shape) not in (1, self.n_targets):
            raise ValueError(
                f"trend must give a value for each of {m} rows and {self.n_targets} targets, "
                f"got shape {array.shape}."
            )
        if not (is_finite := np.isfinite(array).reshape(m, -1).all(axis=1)).all():
            raise ValueError(f"trend gives NaN or infinity at row {is_finite.argmin()}.")
        return np.broadcast_to(array.reshape(*shape, -1), (*shape, self.n_targets))

    @cached_property
    def _is_gramian_model(self) -> bool:
        return _accepts_keyword(self.trend, "include_noise")

    def _predict_mean(self, raw_X: Any) -> Array:
        predict = getattr(self.trend, "predict", self.trend)
        return self._validate_output(predict(raw_X), len(self.X))

    def _predict_std(self, raw_X: Any) -> Array:
        final_step = self.trend[-1] if isinstance(self.trend, Pipeline) else self.trend
        if not _accepts_keyword(final_step, "return_std"):
            return np.zeros((len(self.X), self.n_targets))
        options = {"include_noise": False} if self._is_gramian_model else {}
        # With routing, a Pipeline would refuse `return_std` unless its last step requested it.
        with config_context(enable_metadata_routing=False):
            std = self.trend.predict(raw_X, return_std=True, **options)[1]
        return self._validate_output(std, len(self.X))

    @cached_property
    def mean(self) -> Array:
        return self._predict_mean(self.raw_X)

    @cached_property
    def std(self) -> Array:
        return self._predict_std(self.raw_X)

    def _differentiate(self, function: Callable[[Any], Array], **options: bool) -> Array:
        """Return the gradient of `function`: by `predict(**options)`, or by central differences."""
        m, d = self.X.shape
        if self._is_gramian_model:
            gradient = self.trend.predict(self.raw_X, include_noise=False, **options)[-1]
            return self._validate_output(np.reshape(gradient, (m, -1)), m, d)
        gradient, decode = np.zeros((m, d, self.n_targets)), self.encoder.inverse_transform
        for column in np.flatnonzero(~self.encoder.is_discrete):
            step = _RELATIVE_STEP * self.column_ranges[column] * (np.arange(d) == column)
            difference = function(decode(self.X + step)) - function(decode(self.X - step))
            gradient[:, column] = difference / (2 * step[column])
        return gradient

    @cached_property
    def mean_gradient(self) -> Array:
        return self._differentiate(self._predict_mean, return_mean_grad=True)

    @cached_property
    def std_gradient(self) -> Array:
        return self._differentiate(self._predict_std, return_std=True, return_std_grad=True)

    @cached_property
    def covariance(self) -> Array:
        m = len(self.X)
        if not self._is_gramian_model:
            return np.eye(m)[..., None] * self.std**2
        covariance = self.trend.predict(self.raw_X, return_cov=True, include_noise=False)[1]
        return self._validate_output(covariance, m, m)

    def sample_errors(self, target: int, n_samples: int, rng: Any) -> Array:
        """Return joint draws about the mean, of shape (m, n_samples)."""
        if not self._is_gramian_model:
            return self.std[:, [target]] * rng.standard_normal((len(self.X), n_samples))
        draws = self.trend.sample_y(self.raw_X, n_samples, rng, include_noise=False)
        return (draws[:, target] if draws.ndim == 3 else draws) - self.mean[:, [target]]
