"""Fits FITC without local experts, and checks on the training rows that it is sufficient."""

import numpy as np

from gramian._data.dataset import Dataset
from gramian._data.prediction import Residuals
from gramian._solvers.approximate_posterior import ApproximatePosterior
from gramian._solvers.conjugate_gradient import fit_exact_mean
from gramian._solvers.context import SolverContext
from gramian._solvers.corrections import apply_leverage_correction
from gramian._solvers.inducing import InducingPosterior
from gramian._solvers.inducing_points import InducingPoints, compute_pivot_tolerance
from gramian._solvers.local_experts import KernelExpansion
from gramian._solvers.solver_selection import (
    compute_residual_to_noise_ratio,
    is_low_rank_sufficient,
)
from gramian._utils import linalg as la
from gramian._utils.arrays import Array

_EXTRA_CANDIDATE_COUNT = 1_000
_MAX_LEVERAGE = 1 - 1e-6
# Further noise-free rows do not improve the coefficients.
_MAX_ROWS_PER_INDUCING_POINT = 80
# Rows per inducing point in the holdout check: in total, and the minimum for training.
_HOLDOUT_ROWS_PER_INDUCING_POINT, _MIN_TRAINING_ROWS_PER_INDUCING_POINT = 12, 6
_MAX_VALIDATION_ROWS = 1_000
_MAX_MEAN_SQUARED_Z_SCORE = 3.0
# Round-off keeps the squared error of local experts above this fraction of the variance of y.
_MIN_ERROR_VARIANCE_FRACTION = 1e-10


def fit_low_rank(
    context: SolverContext, inducing_points: InducingPoints, retry: bool = True
) -> tuple[ApproximatePosterior, Residuals] | None:
    """Return FITC on all rows and its LOO residuals, or None if the Nystrom residual matters.

    The inducing points were selected on a subsample. With `retry`, a failed check selects
    them once more, with the rows of largest residual variance as further candidates.
    """
    kernel, dataset = context.kernel, context.dataset
    fitc, residual_variance = InducingPosterior.fit_fitc(
        kernel, inducing_points, dataset, context.map_with_progress
    )
    ratios = compute_residual_to_noise_ratio(kernel, dataset.X, dataset.noise, residual_variance)
    if is_low_rank_sufficient(ratios, len(inducing_points)):
        return _build_posterior(context, fitc, residual_variance)
    if not retry:
        return None
    candidates = np.union1d(inducing_points.indices, np.argsort(ratios)[-_EXTRA_CANDIDATE_COUNT:])
    reselected = InducingPoints.from_pivoted_cholesky(
        kernel, dataset.X, candidates, compute_pivot_tolerance(dataset.noise)
    )
    max_count = 3 * len(inducing_points) // 2 + 20
    return fit_low_rank(context, reselected.truncate(max_count), retry=False)


def fit_low_rank_on_subsample(
    context: SolverContext, inducing_points: InducingPoints
) -> tuple[ApproximatePosterior, Residuals] | None:
    """Return FITC on a random subsample and the LOO residuals of all rows.

    This is for a Nystrom residual at round-off level. The result is None if holdout errors
    exceed the predicted variance, as local experts can then fit what the kernel misses.
    """
    dataset, inducing_count = context.dataset, len(inducing_points)
    sample_size = min(len(dataset), _MAX_ROWS_PER_INDUCING_POINT * inducing_count)
    indices = context.rng.choice(len(dataset), sample_size, replace=False)
    validation_size = min(_MAX_VALIDATION_ROWS, sample_size // 5)
    holdout_size = max(
        _HOLDOUT_ROWS_PER_INDUCING_POINT * inducing_count,
        validation_size + _MIN_TRAINING_ROWS_PER_INDUCING_POINT * inducing_count,
    )
    validation = dataset.take(indices[:validation_size])
    training = dataset.take(indices[validation_size:holdout_size])
    holdout_error = _compute_holdout_error(context, inducing_points, training, validation)
    if holdout_error > _MAX_MEAN_SQUARED_Z_SCORE:
        return None
    fitc, sample_variance = InducingPosterior.fit_fitc(
        context.kernel, inducing_points, dataset.take(indices), context.map_with_progress
    )
    residual_variance = np.full(len(dataset), sample_variance.mean())
    residual_variance[indices] = sample_variance
    return _build_posterior(context, fitc, residual_variance)


def _compute_holdout_error(
    context: SolverContext, inducing_points: InducingPoints, training: Dataset, validation: Dataset
) -> float:
    """Return the mean squared z-score on `validation` of FITC fitted to `training`."""
    kernel, X = context.kernel, validation.X
    fitc, _ = InducingPosterior.fit_fitc(kernel, inducing_points, training, context.map_function)
    mean = la.matmul(inducing_points.compute_features(kernel, X), fitc.coefficients)
    reduction, _ = fitc.compute_variance_reduction(kernel, X, gradient=False)
    variance = (kernel.compute_variance(X) - reduction).clip(0) + validation.noise
    variance += _MIN_ERROR_VARIANCE_FRACTION * validation.y.var()
    return np.mean((validation.y - mean) ** 2 / variance)


def _build_posterior(
    context: SolverContext, fitc: InducingPosterior, residual_variance: Array
) -> tuple[ApproximatePosterior, Residuals]:
    """Return the posterior and its LOO residuals, given the (n,) Nystrom residual variances."""
    dataset, inducing_points = context.dataset, fitc.inducing_points
    mean = KernelExpansion(
        points=inducing_points.points,
        weights=inducing_points.compute_kernel_weights(fitc.coefficients),
    )
    errors = dataset.y - mean.evaluate(context.kernel, dataset.X, gradient=False)[0]
    residuals = Residuals(errors, residual_variance + dataset.noise)
    if context.smooth:
        mean = fit_exact_mean(context, inducing_points, partition=None)
    posterior = ApproximatePosterior.from_context(context, fitc, mean, is_low_rank=True)
    return posterior, apply_leverage_correction(context, fitc, residuals, _MAX_LEVERAGE)
