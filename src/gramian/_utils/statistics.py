"""Subsampling, and measures of scale that work in any units."""

import numpy as np

from gramian._utils.arrays import Array, IndexArray, Mask

_SUBSAMPLE_SIZE = 10_000
_RELATIVE_ROUNDOFF = 16 * np.finfo(float).eps


def subsample_indices(row_count: int, size: int) -> IndexArray:
    """Return min(size, row_count) increasing row indices, which depend only on the arguments.

    One index is drawn at random from each of `size` consecutive strata, in O(size) time. That
    covers sorted rows evenly and, unlike a fixed stride, does not alias with periodic rows.
    """
    if row_count <= size:
        return np.arange(row_count)
    edges = np.arange(size + 1) * row_count // size
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def subsample_rows(X: Array) -> Array:
    """Return 10,000 random rows in C order, or all rows if there are fewer than 20,000.

    Arrays of equal length get the same row indices.
    """
    if len(X) >= 2 * _SUBSAMPLE_SIZE:
        X = X[subsample_indices(len(X), _SUBSAMPLE_SIZE)]
    return np.ascontiguousarray(X)


def is_nonconstant(values: Array) -> Mask:
    """Return whether each column varies by more than round-off."""
    if len(values) > 10 * _SUBSAMPLE_SIZE:
        varies_in_subsample = is_nonconstant(subsample_rows(values))
        if varies_in_subsample.all():
            return varies_in_subsample
    low, high = values.min(axis=0), values.max(axis=0)
    return high / 2 - low / 2 > _RELATIVE_ROUNDOFF / 2 * np.abs(high)


def compute_mean_std(y: Array) -> tuple[Array, Array]:
    """Return each column's mean and standard deviation. A constant column's std is 1."""
    scale = 2.0 ** (np.frexp(np.abs(y).max(axis=0))[1] - 1)  # so that squares cannot overflow
    mean, std = (y / scale).mean(axis=0) * scale, (y / scale).std(axis=0) * scale
    return mean, np.where(is_nonconstant(y), std, 1.0)


def requires_standardization(y: Array) -> bool:
    """Return whether y's offset would cause cancellation, or its squares overflow or underflow."""
    (mean, std), max_magnitude = compute_mean_std(y), np.abs(y).max()
    has_large_offset = np.any(is_nonconstant(y) & (np.abs(mean) / 1e4 > std))
    return bool(has_large_offset or max_magnitude > 1e100 or 0 < max_magnitude < 1e-100)


def compute_robust_std(X: Array) -> Array:
    """Return each column's std, capped at its 5% to 95% range. A constant column's is 0."""
    sample = subsample_rows(X)
    low, high = np.quantile(sample, [0.05, 0.95], axis=0)
    max_std = np.where(is_nonconstant(np.array([low, high])), high - low, np.inf)
    return np.where(is_nonconstant(sample), np.minimum(compute_mean_std(sample)[1], max_std), 0)


def compute_median_spacing(X: Array) -> tuple[Array, Array]:
    """Return each column's median gap between distinct values, and its number of gaps."""
    column_gaps = [np.diff(np.unique(column)) for column in X.T]
    summaries = [(np.median(gaps) if len(gaps) else 0, len(gaps)) for gaps in column_gaps]
    return tuple(np.transpose(summaries))


def compute_local_scale(X: Array) -> Array:
    """Return `compute_robust_std`, or the within-cluster scale of a clustered column."""
    stds = compute_robust_std(X)
    range_without_gaps = np.multiply(*compute_median_spacing(subsample_rows(X)))
    return np.where(range_without_gaps < stds / 10, range_without_gaps / 3, stds)
