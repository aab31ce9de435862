"""Groups replicates: rows whose inputs are equal, or too close for the kernel to distinguish.

Unless they are aggregated, replicates fill each other's nearest-neighbor sets.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gramian._data.dataset import Dataset
from gramian._utils.arrays import Array, IndexArray, Mask, iter_row_slices
from gramian._utils.statistics import subsample_indices
from gramian.kernels._evaluators import Evaluator

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_SUBSAMPLE_SIZE = 200_000  # replicates that are frequent enough to matter appear in this many rows
# The variance of the latent function within a group, divided by the noise variance.
_MAX_WITHIN_GROUP_VARIANCE_RATIO = 0.003


def _compute_keys(X: Array, origin: Array, widths: Array | None) -> Array:
    """Return the (n, d) values that define groups: X, or its cells in a grid of (d,) `widths`."""
    # Adding 0.0 turns -0.0 into 0.0.
    return (X if widths is None else np.rint((X - origin) / widths)) + 0.0


def _hash_rows(X: Array, widths: Array | None) -> Any:
    """Return the (n,) uint64 hashes of the rows' keys."""
    hashes = np.zeros(len(X), dtype=np.uint64)
    for rows in iter_row_slices(len(X), X.shape[1], 2**16):
        for bits in _compute_keys(X[rows], X[0], widths).view(np.uint64).T:
            mixed = (hashes[rows] ^ bits ^ (bits >> 32)) * _HASH_MULTIPLIER
            hashes[rows] = mixed ^ (mixed >> 29)
    return hashes


@dataclass(frozen=True, eq=False)
class ReplicateGroups:
    """A partition of rows into groups, numbered in order of first appearance."""

    first_indices: IndexArray  # (groups,): the first row of each group
    group_indices: IndexArray  # (n,): the group of each row

    @classmethod
    def from_singletons(cls, n: int) -> Self:
        """Return n groups of one row each."""
        indices = np.arange(n)
        return cls(indices, indices)

    @classmethod
    def from_inputs(cls, X: Array, widths: Array | None = None) -> Self:
        """Group equal rows or, with (d,) `widths`, the rows in each cell of a grid."""
        subsample = X
        if len(X) > 2 * _SUBSAMPLE_SIZE:
            # Not stratified, which would never draw both of two adjacent replicates.
            subsample = X[np.random.default_rng(0).choice(len(X), _SUBSAMPLE_SIZE, replace=False)]
        if np.diff(np.sort(_hash_rows(subsample, widths))).all():
            return cls.from_singletons(len(X))
        hashes = _hash_rows(X, widths)
        _, first_indices, inverse = np.unique(hashes, return_index=True, return_inverse=True)
        representatives = first_indices[inverse]
        for rows in iter_row_slices(len(X), X.shape[1]):
            keys = _compute_keys(X[rows], X[0], widths)
            is_different = _compute_keys(X[representatives[rows]], X[0], widths) != keys
            collisions = rows.start + np.flatnonzero(is_different.any(axis=1))
            representatives[collisions] = collisions
        is_first = representatives == np.arange(len(X))
        return cls(np.flatnonzero(is_first), (np.cumsum(is_first) - 1)[representatives])

    def __len__(self) -> int:
        return len(self.first_indices)

    @property
    def has_no_replicates(self) -> bool:
        return len(self.first_indices) == len(self.group_indices)

    def sum_by_group(self, values: Any = None) -> Any:
        """Return each group's sum of the (n,) `values`, by default its row count."""
        return np.bincount(self.group_indices, values)

    def find_duplicate_rows(self, y: Array) -> Mask:
        """Return a mask of the rows that are copies of their group's first row.

        Counting copies would imply a noise variance of zero. Where y is noisy and discrete,
        independent replicates tie too, so a value that several groups share proves no copy.
        """
        first_values = y[self.first_indices]
        is_copied = self.sum_by_group(y != first_values[self.group_indices]) == 0
        if not is_copied.all():
            _, value_indices, counts = np.unique(
                first_values, return_inverse=True, return_counts=True
            )
            is_copied &= counts[value_indices] == 1
        is_duplicate = is_copied[self.group_indices]
        is_duplicate[self.first_indices] = False
        return is_duplicate

    def aggregate(self, data: Dataset) -> Dataset:
        """Return each group's precision-weighted mean, which gives the same posterior.

        `data.noise` must be the total noise variance.
        """
        if self.has_no_replicates:
            return data
        precisions = self.sum_by_group(1 / data.noise)
        weights = 1 / data.noise / precisions[self.group_indices]
        X = data.X[self.first_indices]
        for group_column, row_column in zip(X.T, data.X.T, strict=True):
            offsets = row_column - group_column[self.group_indices]
            group_column += self.sum_by_group(weights * offsets)
        return Dataset(X=X, y=self.sum_by_group(weights * data.y), noise=1 / precisions)


def compute_merge_tolerance(kernel: Evaluator, X: Array, noise: float) -> Array:
    """Return (d,) grid widths over which the latent variation is negligible beside `noise`."""
    origin, ranges = X[:1], np.ptp(X[subsample_indices(len(X), _SUBSAMPLE_SIZE)], axis=0)
    ranges[ranges == 0] = 1e-200
    max_variogram = 6 * _MAX_WITHIN_GROUP_VARIANCE_RATIO * noise / len(ranges)
    fractions, relative_widths = 0.5 ** np.arange(50, -1, -1.0), []
    for step in np.diag(ranges):
        shifted = origin + fractions[:, None] * step
        variogram = kernel.compute_variance(shifted) + kernel.compute_variance(origin)
        variogram -= 2 * kernel.compute_matrix(origin, shifted)[0]
        is_negligible = np.logical_and.accumulate(variogram <= max_variogram)
        relative_widths.append(fractions[max(0, int(is_negligible.sum()) - 1)])
    return ranges * relative_widths
