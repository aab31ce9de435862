"""Fits the variance calibrator to leave-one-out and buffered leave-one-out residuals.

Buffered leave-one-out also excludes a row's nearest neighbors, as a query in a gap lacks them.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri
from scipy.stats import normaltest

from gramian._data.dataset import Dataset
from gramian._predictors.calibration import (
    LocalVarianceScale,
    NoiseDistribution,
    VarianceCalibrator,
    compute_local_mean,
)
from gramian._selection.criterion import compute_paired_z_score
from gramian._selection.cross_validation import find_buffered_neighbors
from gramian._solvers.cholesky import CholeskyFactor
from gramian._solvers.kriging import compute_neighbor_residuals
from gramian._utils.arrays import Array, IndexArray
from gramian._utils.neighbors import Metric, exclude_self
from gramian.kernels._evaluators import CompiledEvaluator

# The scale also multiplies the variance far from all data, which held-out rows do not test.
_MIN_SCALE, _MIN_LOCAL_SCALE = 0.5, 1e-4
_MIN_EXTRAPOLATION_SCALE = 1.4
_MIN_QUANTILE_ROWS = 200
_PRIOR_ROW_COUNT = 10  # with standardized residuals of 1
_MIN_BUFFERED_GROUPS, _MAX_LOCAL_GROUPS = 60, 300_000
_UNBUFFERED_COUNT_RANGE, _GROUPS_PER_TEST_ROW = (800, 2_000), 15
# Neighbors that stand in for all data in a buffered prediction, and those that get residuals.
_CONDITIONING_SIZE, _RESIDUAL_NEIGHBORS = 48, 25
_NEIGHBOR_COUNTS, _PRIOR_WEIGHTS = (6, 12, 24), (1e-4, 0.01, 0.3, 3.0, 30.0)
_DECAY_EXPONENTS, _VARIANCE_EXPONENTS = (1.0, 0.5, 0.25, 0.0), np.linspace(-0.3, 1, 14).tolist()
# If a conditioning set leaves this many times the posterior's variance, it does not represent it.
_MAX_CONDITIONING_VARIANCE_RATIO = 3.0
_MAX_VARIANCE_RATIO = 100.0  # over the median: a wider buffer says little about extrapolation
_MIN_Z_SCORE = 1.5  # of the best of many options
_NORMALITY_LEVEL, _MIN_NORMALITY_ROWS, _QUANTILE_COUNT = 0.01, 20, 65


class LOOStatistics(NamedTuple):
    """A posterior's squared standardized leave-one-out residuals."""

    row_squares: Array
    group_squares: Array  # their mean in each replicate group
    variances: Array  # of each group's prediction, with the noise of its mean
    is_noisy: bool  # whether noise is most of a typical row's predictive variance
    dataset: Dataset  # a row for each group


class _BufferedLOOResult(NamedTuple):
    """Test rows, each predicted from neighbors whose own residuals have not seen it."""

    squares: Array  # of the standardized residual
    variances: Array  # of the prediction, with the mean noise variance
    neighbor_squares: Array  # (rows, neighbors), nearest first, as are the next two
    sq_distances: Array
    neighbor_indices: IndexArray
    indices: IndexArray
    unbuffered: slice  # the rows that have no buffer


class _LocalOption(NamedTuple):
    n_neighbors: int
    prior_weight: float
    decay_exponent: float


def _fit_variance_scale(squared_residuals: Array, is_noisy: bool) -> float:
    """Return the maximum-likelihood variance multiplier for standardized residuals.

    Heavy tails that are not the noise's come from a few regions where the model is wrong. The
    multiplier is then clipped so that 95% intervals cover 94% to 96%.
    """
    scale = squared_residuals.mean()
    if len(squared_residuals) >= _MIN_QUANTILE_ROWS and not is_noisy:
        scale = np.clip(scale, *np.quantile(squared_residuals, [0.94, 0.96]) / 1.96**2)
    return float(scale) + 1e-12


def fit_global_scale(statistics: LOOStatistics) -> float:
    """Return the variance multiplier, shrunk toward 1 if the residuals are few."""
    n = len(statistics.row_squares)
    scale = (
        n * _fit_variance_scale(statistics.row_squares, statistics.is_noisy) + _PRIOR_ROW_COUNT
    ) / (n + _PRIOR_ROW_COUNT)
    return max(_MIN_SCALE, scale)


def _run_buffered_loo(
    kernel: CompiledEvaluator, dataset: Dataset, noise_variance: float, rng: np.random.Generator
) -> _BufferedLOOResult:
    """Predict rows without a buffer, and half as many with buffers of all sizes."""
    n, size = len(dataset), min(_CONDITIONING_SIZE, len(dataset) // 2)
    count = min(n, int(np.clip(n // _GROUPS_PER_TEST_ROW, *_UNBUFFERED_COUNT_RANGE)))
    indices = np.append(rng.permutation(n)[:count], rng.permutation(n)[: count // 2])
    tree = Metric.from_kernel(kernel, dataset.X).build_tree(dataset.X)
    neighbors, sq_distances = tree.search(dataset.X[indices[:count]], size + 1)
    buffered_neighbors, buffered_sq_distances = find_buffered_neighbors(
        tree, dataset.X[indices[count:]], size, n
    )
    neighbors = np.vstack([exclude_self(neighbors, indices[:count]), buffered_neighbors])
    residuals = compute_neighbor_residuals(kernel, dataset, neighbors, indices)

    def compute_neighbor_squares(block: Dataset) -> Array:
        """`block` has the nearest neighbor last."""
        cholesky = CholeskyFactor.from_kernel(kernel, block.X, block.noise)
        precisions = cholesky.compute_inverse_diagonal(min(size, _RESIDUAL_NEIGHBORS))
        return (cholesky.solve(block.y)[-_RESIDUAL_NEIGHBORS:] ** 2 / precisions)[::-1]

    return _BufferedLOOResult(
        squares=residuals.standardized**2,
        variances=residuals.variances - dataset.noise[indices] + noise_variance,
        neighbor_squares=np.array(
            [compute_neighbor_squares(dataset.take(row)) for row in neighbors[:, ::-1]]
        ),
        sq_distances=np.vstack([sq_distances[:, 1:], buffered_sq_distances]),
        neighbor_indices=neighbors,
        indices=indices,
        unbuffered=slice(count),
    )


def _compute_log_losses(squares: Array, multipliers: Array) -> Array:
    """Return Gaussian log losses at the best overall scale, with the largest few winsorized."""
    ratios = squares / multipliers
    ratios = np.minimum(ratios, np.quantile(ratios, 0.997))
    scale = ratios.mean() + 1e-300
    return np.log(multipliers * scale) + ratios / scale


def _select_option[O](
    options: Sequence[O], squares: Array, compute_multipliers: Callable[[O], Array]
) -> O | None:
    """Return the option of least loss, if it passes the paired test against multipliers of 1."""
    losses = [_compute_log_losses(squares, compute_multipliers(option)) for option in options]
    best = int(np.argmin(np.mean(losses, axis=1)))
    z_score = compute_paired_z_score(_compute_log_losses(squares, np.ones(1)), losses[best])
    return options[best] if z_score > _MIN_Z_SCORE else None


def fit_calibrator(
    kernel: CompiledEvaluator,
    statistics: LOOStatistics,
    noise_variance: float,
    rng: np.random.Generator,
) -> VarianceCalibrator:
    """Return the calibrator of a posterior.

    The posterior's residuals set the scale. But each of them has influenced its neighbors', as a
    query has not, so buffered residuals decide on a local scale and on the growth in gaps.
    """
    shrunk_scale = fit_global_scale(statistics)
    loo_scale = _fit_variance_scale(statistics.row_squares, statistics.is_noisy)
    _, group_squares, variances, _, dataset = statistics
    if len(dataset) < _MIN_BUFFERED_GROUPS:
        return VarianceCalibrator(scale=shrunk_scale)
    rows_per_group = len(statistics.row_squares) / len(dataset)
    if len(dataset) > _MAX_LOCAL_GROUPS:
        kept = rng.choice(len(dataset), _MAX_LOCAL_GROUPS, replace=False)
        dataset, group_squares, variances = dataset.take(kept), group_squares[kept], variances[kept]
    variances = (variances - dataset.noise).clip(0) + noise_variance + 1e-300
    test = _run_buffered_loo(kernel, dataset, noise_variance + 1e-300, rng)
    median_variance, counts = np.median(test.variances[test.unbuffered]), list(_NEIGHBOR_COUNTS)
    if _MAX_CONDITIONING_VARIANCE_RATIO * np.median(variances) < median_variance:
        # Such a posterior draws on so many rows that one hardly influences the others.
        test = test._replace(
            squares=group_squares[test.indices],
            neighbor_squares=group_squares[test.neighbor_indices[:, :_RESIDUAL_NEIGHBORS]],
            variances=variances[test.indices],
        )
        median_variance, counts = np.median(variances), counts[-1:]
    test_scale = _fit_variance_scale(test.squares[test.unbuffered], statistics.is_noisy)
    ratios = np.maximum(test.variances / median_variance, 1)
    max_ratio = min(np.quantile(ratios, 0.98), _MAX_VARIANCE_RATIO)
    ratios = np.minimum(ratios, max_ratio)

    def compute_local_scales(option: _LocalOption) -> Array:
        nearest = np.s_[:, : option.n_neighbors + 1]
        squares = test.neighbor_squares[nearest] / test_scale
        means = compute_local_mean(squares, test.sq_distances[nearest], option.prior_weight)[0]
        return 1 + (means - 1) * ratios**-option.decay_exponent

    usable_counts = [count for count in counts if count < test.neighbor_squares.shape[1]]
    options = list(
        map(_LocalOption._make, product(usable_counts, _PRIOR_WEIGHTS, _DECAY_EXPONENTS))
    )
    option = _select_option(options, test.squares, compute_local_scales)
    if option is None and loo_scale < _MIN_SCALE:
        option = options[-1]  # only a local scale can be small near the data and not far from it
    local_scales = compute_local_scales(option) if option else np.ones(len(ratios))
    exponent = (
        _select_option(_VARIANCE_EXPONENTS, test.squares / local_scales, ratios.__pow__) or 0.0
    )
    squares = test.squares / local_scales / ratios**exponent
    # Buffered residuals say nothing about the errors within a replicate group.
    correction = (_fit_variance_scale(squares, statistics.is_noisy) / test_scale) ** (
        1 / rows_per_group
    )
    if option:
        correction, is_top = max(correction, 1), local_scales >= np.quantile(local_scales, 0.75)
        # Where a few regions hold most of the error, all uncovered rows would lie in those.
        if local_scales[is_top].sum() > 2 * local_scales[~is_top].sum():
            correction = max(correction, np.quantile(squares[is_top], 0.95) / 1.96**2 / test_scale)
    scale = max(_MIN_SCALE, (loo_scale if option else shrunk_scale) * correction)
    calibrator = VarianceCalibrator(
        scale=scale,
        reference_variance=np.median(variances),
        max_validated_variance=np.median(variances) * max_ratio,
        variance_exponent=exponent,
        extrapolation_scale=max(scale, _MIN_EXTRAPOLATION_SCALE),
    )
    if option is None:
        return calibrator
    local_scale = LocalVarianceScale(
        points=dataset.X,
        squared_residuals=np.maximum(group_squares * correction / scale, _MIN_LOCAL_SCALE),
        metric=Metric.from_kernel(kernel, dataset.X),
        n_neighbors=option.n_neighbors,
        prior_weight=option.prior_weight * min(1, loo_scale * correction / scale),
    )
    return replace(calibrator, local_scale=local_scale, local_decay_exponent=option.decay_exponent)


def fit_noise_distribution(deviates: Array, noise_fraction: float) -> NoiseDistribution | None:
    """Return the empirical distribution of held-out `deviates`, or None if they may be normal."""
    n = len(deviates)
    if n < _MIN_NORMALITY_ROWS or not normaltest(deviates).pvalue < _NORMALITY_LEVEL:
        return None
    deviates = deviates / np.sqrt(np.mean(deviates**2))  # the calibrator alone sets the variance
    normal_deviates = np.linspace(-1, 1, _QUANTILE_COUNT) * ndtri(n / (n + 1))
    # Smoothing by the uncertainty of the mean keeps a quantile from cutting through tied values.
    offsets = np.sqrt(1 - noise_fraction) / 2 * ndtri((np.arange(9) + 0.5) / 9)
    quantiles = np.quantile(np.add.outer(deviates, offsets), ndtr(normal_deviates))
    # Each tail continues with the mean slope of its outer half.
    quarter, step = _QUANTILE_COUNT // 4, 100.0
    slopes = (quantiles[[quarter, -1]] - quantiles[[0, -1 - quarter]]) / (normal_deviates[-1] / 2)
    ends = np.array([-step, step])
    return NoiseDistribution(
        normal_deviates=np.insert(
            normal_deviates, [0, _QUANTILE_COUNT], normal_deviates[[0, -1]] + ends
        ),
        deviates=np.insert(quantiles, [0, _QUANTILE_COUNT], quantiles[[0, -1]] + ends * slopes),
        noise_fraction=noise_fraction,
    )
