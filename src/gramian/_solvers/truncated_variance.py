"""Estimates the variance of a low-rank posterior from its leading inducing points.

The full variance costs O(m^2) per query. Within the data it is nearly proportional to the
coefficient variance of the leading inducing points. An extrapolation score combines that
variance with their Nystrom residual variance. Where the score exceeds that of almost all
training rows, the estimate is blended into the full variance.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gramian._solvers.inducing import InducingPosterior
from gramian._solvers.variance import (
    NEGLIGIBLE_VARIANCE_FRACTION,
    compute_prior_variance_gradient,
    compute_residual_variance,
)
from gramian._utils import linalg as la
from gramian._utils.arrays import Array
from gramian.kernels._evaluators import CompiledEvaluator

_TRUNCATED_COUNT = 256
_PROBE_COUNT = 400
_SCORE_QUANTILE = 0.99  # the fraction of training rows with an extrapolation score below 1
_BLEND_WIDTH = 0.5  # the full variance is used alone from a score of 1 plus this
_MAX_VARIANCE_RATIO = 8.0  # between the estimate and the full variance, at any probe


def _compute_variance_components(
    posterior: InducingPosterior, kernel: CompiledEvaluator, X: Array, gradient: bool = False
) -> Array:
    """Return the coefficient variance and the Nystrom residual variance at X.

    The shape is (2, n, 1), or (2, n, 1 + d) with the gradients after the values.
    """
    inducing_points = posterior.inducing_points
    features = inducing_points.compute_features(kernel, X)
    residual_variance = compute_residual_variance(kernel.compute_variance(X, False), features)
    values = np.array([posterior.compute_coefficient_variance(features), residual_variance])
    if not gradient:
        return values[..., None]
    coefficient_gradient, nystrom_gradient = (
        2 * inducing_points.compute_input_gradient(kernel, X, coefficients)
        for coefficients in (la.cho_solve(posterior.precision_cholesky, features.T), features.T)
    )
    residual_gradient = compute_prior_variance_gradient(kernel, X) - nystrom_gradient
    return np.dstack([values, [coefficient_gradient, residual_gradient]])


def _generate_probe_points(X: Array, rng: np.random.Generator) -> Array:
    """Return points on lines through pairs of rows: in the gaps of the data and just outside."""
    starts, ends = rng.choice(X, (2, _PROBE_COUNT))
    points = starts + rng.uniform(-0.3, 1.3, (_PROBE_COUNT, 1)) * (ends - starts)
    # Columns with equal ranks, such as a warped input and its trend column, stay monotonic
    # functions of each other.
    orders = np.argsort(X, axis=0, kind="stable").T
    _, first_columns, groups = np.unique(orders, return_index=True, return_inverse=True, axis=0)
    for column, source in enumerate(first_columns[groups]):
        if column != source:
            sorted_source, sorted_column = X[orders[column], source], X[orders[column], column]
            points[:, source] = points[:, source].clip(sorted_source[0], sorted_source[-1])
            points[:, column] = np.interp(points[:, source], sorted_source, sorted_column)
    return points


@dataclass(frozen=True, eq=False, kw_only=True)
class TruncatedVarianceEstimator:
    truncated_posterior: InducingPosterior
    full_posterior: InducingPosterior
    score_weights: Array  # (2,): of the variance components in the extrapolation score
    scale: float  # the mean ratio of the full variance to the truncated coefficient variance

    @classmethod
    def fit(cls, posterior: InducingPosterior, kernel: CompiledEvaluator, X: Array) -> Self | None:
        """Return the estimator, or None if it saves little or is inaccurate at or near X."""
        if len(posterior.inducing_points) < 2 * _TRUNCATED_COUNT:
            return None
        rng, truncated = np.random.default_rng(0), posterior.truncate(_TRUNCATED_COUNT)
        indices = rng.choice(len(X), min(len(X), 4 * _PROBE_COUNT), replace=False)
        components = _compute_variance_components(truncated, kernel, X[indices])[..., 0]
        weights = 1 / (components.mean(axis=1) + 1e-300)
        weights /= np.quantile(weights @ components, _SCORE_QUANTILE)

        non_inducing = np.setdiff1d(indices, posterior.inducing_points.indices, assume_unique=True)
        probes = np.vstack(
            [X[non_inducing[:_PROBE_COUNT]], _generate_probe_points(X[indices], rng)]
        )
        components = _compute_variance_components(truncated, kernel, probes)[..., 0]
        if not (is_inside := weights @ components < 1).any():
            return None
        probes, truncated_variance = probes[is_inside], components[0, is_inside]
        full_variance = _compute_variance_components(posterior, kernel, probes).sum(axis=(0, 2))
        scale = np.mean(full_variance / (truncated_variance + 1e-300))
        low, high = np.sort([full_variance, scale * truncated_variance], axis=0)
        floor = NEGLIGIBLE_VARIANCE_FRACTION * kernel.compute_variance(probes)
        if np.any(high > _MAX_VARIANCE_RATIO * low + floor):
            return None
        return cls(
            truncated_posterior=truncated,
            full_posterior=posterior,
            score_weights=weights,
            scale=scale,
        )

    def compute_variance(
        self, kernel: CompiledEvaluator, X: Array, gradient: bool
    ) -> tuple[Array, Any]:
        """Return the (n,) latent variance at X, and its (n, d) gradient or None."""
        # Column 0 of `result` and `scores` is the value, and any other columns are its gradient.
        components = _compute_variance_components(self.truncated_posterior, kernel, X, gradient)
        result = self.scale * components[0]
        scores = np.einsum("i,ijk->jk", self.score_weights, components)
        if (outside := np.flatnonzero(scores[:, 0] > 1)).size:
            full = _compute_variance_components(self.full_posterior, kernel, X[outside], gradient)
            difference = full.sum(axis=0) - result[outside]
            blend = np.minimum((scores[outside, :1] - 1) / _BLEND_WIDTH, 1)
            blend_gradient = (blend < 1) * scores[outside, 1:] / _BLEND_WIDTH
            result[outside] += blend * difference
            result[outside, 1:] += difference[:, :1] * blend_gradient
        return result[:, 0], result[:, 1:] if gradient else None
