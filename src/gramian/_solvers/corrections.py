"""Corrections to the leave-one-out residuals and the variances of an approximate posterior."""

import numpy as np

from gramian._data.prediction import Residuals
from gramian._solvers.approximate_posterior import ApproximatePosterior
from gramian._solvers.context import SolverContext
from gramian._solvers.inducing import InducingPosterior
from gramian._solvers.variance import compute_residual_variance
from gramian._utils.arrays import Array, IndexArray, iter_row_slices
from gramian._utils.statistics import subsample_indices

_SAMPLE_SIZE = 1_500
# With more operations than this each leverage is small, and their mean is used for all rows.
_MAX_LEVERAGE_FLOPS = 4e10


def apply_leverage_correction(
    context: SolverContext, posterior: InducingPosterior, residuals: Residuals, max_leverage: float
) -> Residuals:
    """Return LOO residuals, given `residuals` computed with the coefficients fixed.

    Errors and variances are divided by 1 - h, for the row's leverage h on the coefficients.
    """
    kernel, X, noise = context.kernel, context.dataset.X, context.dataset.noise
    inducing_count = len(posterior.inducing_points)

    def compute_leverages(rows: slice | IndexArray) -> Array:
        features = posterior.inducing_points.compute_features(kernel, X[rows])
        variance = compute_residual_variance(kernel.compute_variance(X[rows]), features)
        leverages = posterior.compute_coefficient_variance(features) / (variance + noise[rows])
        return np.minimum(leverages, max_leverage)

    if len(X) * inducing_count * (inducing_count + 100) < _MAX_LEVERAGE_FLOPS:
        batches = list(iter_row_slices(len(X), inducing_count, 2**19))
        leverages = np.concatenate(list(context.map_function(compute_leverages, batches)))
    else:
        leverages = compute_leverages(subsample_indices(len(X), _SAMPLE_SIZE)).mean(keepdims=True)
    return Residuals(residuals.errors / (1 - leverages), residuals.variances / (1 - leverages))


def fit_variance_map(
    context: SolverContext, posterior: ApproximatePosterior, residuals: Residuals
) -> ApproximatePosterior:
    """Return `posterior` with a map from its variance bound to the LOO variance of its mean.

    In logs of fractions of the prior variance, the map is a regression line over the range of
    the training rows. It joins the identity at both ends: the bound is exact next to a
    training row, and far from all of them.
    """
    dataset = context.dataset
    indices = context.rng.choice(len(dataset), min(len(dataset), _SAMPLE_SIZE), replace=False)
    inducing_indices = posterior.inducing_posterior.inducing_points.indices
    indices = np.setdiff1d(indices, inducing_indices[: len(indices) // 2])
    prior_variance = context.kernel.compute_variance(dataset.X[indices]) + 1e-300
    noise = dataset.noise[indices]
    loo_variance = np.maximum(residuals.variances[indices] - noise, 1e-4 * noise)
    log_variances = np.log(loo_variance / prior_variance)
    log_bounds = posterior.compute_loo_log_bounds(indices)

    slope = np.clip(np.cov(log_bounds, log_variances)[0, 1] / (log_bounds.var() + 1e-9), 0.5, 2)
    ends = np.minimum(np.quantile(log_bounds, [0.01, 0.99]), -1e-3) - [1e-3, 0]
    fitted = np.minimum(log_variances.mean() + slope * (ends - log_bounds.mean()), ends)
    identity_end = fitted[0] - (ends[0] - fitted[0]) / 2 - 0.1
    identity = [identity_end - 100, identity_end]
    return posterior.with_variance_map(np.array([[*identity, *ends, 0], [*identity, *fitted, 0]]))
