"""Finds gross outliers: a few rows whose residuals stand apart from the tail of all others."""

import numpy as np
from scipy.stats import poisson

from gramian._data.dataset import Dataset
from gramian._data.prediction import Residuals
from gramian._solvers.kriging import compute_neighbor_residuals
from gramian._utils.arrays import Array, IndexArray, Mask, iter_row_slices
from gramian._utils.neighbors import Metric, exclude_self
from gramian._utils.statistics import is_nonconstant, subsample_indices
from gramian.kernels._evaluators import CompiledEvaluator

MIN_ROWS = 20
_MAX_FRACTION, _MAX_SMALL_COUNT, _MAX_COUNT = 0.05, 3, 200_000
_CONDITIONING_SIZE, _ADJACENT_COUNT = 12, 6  # neighbors
_MIN_STANDARDIZED_RESIDUAL = 4.5  # over the robust standard deviation
# In a Pareto tail of index xi, the log ratio of adjacent order statistics exceeds c xi with a
# probability of at most exp(-c). The least index is about that of a Gaussian sample.
_GAP_LOG_ODDS, _MIN_TAIL_INDEX, _TAIL_SIZE = 7.0, 0.2, 10
# Over the standard deviation of y: a residual that is negligible, and a step in the function.
_NEGLIGIBLE_RESIDUAL, _MIN_STEP = 1e-3, 1.5


class NeighborPredictor:
    """Predicts rows of `dataset` from their nearest other rows."""

    def __init__(self, kernel: CompiledEvaluator, dataset: Dataset) -> None:
        self.kernel, self.dataset = kernel, dataset
        self.tree = Metric.from_kernel(kernel, dataset.X).build_tree(dataset.X)

    def find_neighbors(self, indices: IndexArray, count: int) -> IndexArray:
        neighbors = self.tree.search(self.dataset.X[indices], min(count + 1, len(self.dataset)))[0]
        return exclude_self(neighbors, indices)

    def compute_residuals(self, indices: IndexArray, is_ignored: Mask | None = None) -> Residuals:
        """Return the residuals of the rows `indices`, predicted without the ignored rows."""
        parts = []
        for batch in iter_row_slices(len(indices), _CONDITIONING_SIZE):
            count = _CONDITIONING_SIZE * (1 if is_ignored is None else 3)
            neighbors = self.find_neighbors(indices[batch], count)
            if is_ignored is not None:
                order = np.argsort(is_ignored[neighbors], axis=1, kind="stable")
                neighbors = np.take_along_axis(neighbors, order[:, :_CONDITIONING_SIZE], axis=1)
                neighbors[is_ignored[neighbors]] = -1
            parts.append(
                compute_neighbor_residuals(self.kernel, self.dataset, neighbors, indices[batch])
            )
        return Residuals(*np.hstack([np.empty((2, 0)), *parts]))


def _count_above_gap(magnitudes: Array, max_count: int) -> int:
    """Return how many of the decreasing `magnitudes` lie above the lowest significant gap.

    A gap must be wide for the tail below it, and for the values above it, which may be a heavy
    tail of their own. The index of each is Hill's estimate.
    """
    logs = np.log(magnitudes + 1e-300)
    tails = np.lib.stride_tricks.sliding_window_view(logs[1:], _TAIL_SIZE + 1)[:max_count]
    tail_indices = np.maximum(tails[:, :-1].mean(axis=1) - tails[:, -1], _MIN_TAIL_INDEX)
    upper_logs = logs[: len(tails)]
    upper_indices = np.cumsum(upper_logs) / np.arange(1, len(tails) + 1) - upper_logs
    is_gap = upper_logs - tails[:, 0] > _GAP_LOG_ODDS * np.maximum(tail_indices, upper_indices / 2)
    return int(np.flatnonzero(is_gap).max(initial=-1)) + 1


def _is_clustered(predictor: NeighborPredictor, indices: IndexArray) -> bool:
    """Return whether the rows are adjacent more often than by chance, as on a real peak."""
    expected = _ADJACENT_COUNT * (len(indices) - 1) / len(predictor.dataset) + 1e-9
    counts = np.isin(predictor.find_neighbors(indices, _ADJACENT_COUNT), indices).sum(axis=1)
    return bool(counts.max() > max(1, poisson.isf(0.05 / len(indices), expected)))


def _is_near_discontinuity(
    predictor: NeighborPredictor, indices: IndexArray, errors: Array
) -> Mask:
    """Return whether each row lies between neighbors that differ widely."""
    y, neighbors = predictor.dataset.y, predictor.find_neighbors(indices, _ADJACENT_COUNT)
    predictions = y[indices] - errors
    values = np.where(np.isin(neighbors, indices), predictions[:, None], y[neighbors])
    low, high, slack = values.min(axis=1), values.max(axis=1), np.abs(errors) / 3
    return (
        (high - low > _MIN_STEP * y.std())
        & (low - slack < y[indices])
        & (y[indices] < high + slack)
    )


def find_outliers(
    predictor: NeighborPredictor, y: Array, magnitudes: Array | None = None
) -> IndexArray:
    """Return the indices of the outliers, in increasing order.

    `y` holds the untransformed targets, whose variation an outlier may have rounded away in z.
    `magnitudes` are absolute standardized leave-one-out residuals, if they are at hand.
    """
    n = len(y)
    if magnitudes is None:
        magnitudes = np.abs(predictor.compute_residuals(np.arange(n)).standardized)
    max_count = min(max(_MAX_SMALL_COUNT, int(_MAX_FRACTION * n)), _MAX_COUNT)
    ranking = np.argsort(-magnitudes)
    is_suspect = magnitudes > _MIN_STANDARDIZED_RESIDUAL * np.median(magnitudes) / 0.6745
    is_suspect[ranking[3 * max_count :]] = False
    if not is_suspect.any():
        return ranking[:0]
    # An outlier inflates its neighbors' residuals, so they are computed again without suspects.
    indices = np.union1d(ranking[: 10 * is_suspect.sum() + 100], subsample_indices(n, 500))
    magnitudes = np.abs(predictor.compute_residuals(indices, is_suspect).standardized)
    order = np.argsort(-magnitudes)
    indices = np.sort(indices[order[: _count_above_gap(magnitudes[order], max_count)]])
    is_outlier = np.isin(np.arange(n), indices)
    # Rows that are all of y's variation are rare events.
    if len(indices) == 0 or not is_nonconstant(y[~is_outlier]) or _is_clustered(predictor, indices):
        return ranking[:0]
    errors = predictor.compute_residuals(indices, is_outlier).errors
    is_material = np.abs(errors) > _NEGLIGIBLE_RESIDUAL * predictor.dataset.y[~is_outlier].std()
    return indices[is_material & ~_is_near_discontinuity(predictor, indices, errors)]
