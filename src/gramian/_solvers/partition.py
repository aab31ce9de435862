"""An overlapping k-means partition of the training rows among local experts.

A row is a member of the experts of its `overlap` nearest centers, and lies in the Voronoi cell
of the nearest. So the experts follow the density of the rows, and each extends well beyond the
region in which it predicts.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gramian._utils.arrays import Array, IndexArray, iter_row_slices
from gramian._utils.neighbors import Metric

_LLOYD_ITERATIONS, _LLOYD_SAMPLE_SIZE = 4, 400_000
_MAX_EXPERT_SIZE_RATIO = 3  # to the mean size; the outermost members beyond it are dropped


def _fit_centers(X: Array, metric: Metric, count: int, rng: np.random.Generator) -> Array:
    """Return (count, d) k-means centers, by a few Lloyd iterations from random rows."""
    indices = rng.choice(len(X), min(len(X), max(_LLOYD_SAMPLE_SIZE, 4 * count)), replace=False)
    sample, centers = X[indices], X[indices[:count]]
    for _ in range(_LLOYD_ITERATIONS):
        cells = metric.build_tree(centers).search(sample, 1)[0][:, 0]
        offset_sums = [np.bincount(cells, column, count) for column in (sample - centers[cells]).T]
        centers += np.transpose(offset_sums) / np.bincount(cells, minlength=count).clip(1)[:, None]
    return centers


@dataclass(frozen=True, eq=False, kw_only=True)
class OverlappingPartition:
    """The members of each expert, by decreasing rank of its center among their nearest."""

    centers: Array  # (experts, d)
    blend_count: int  # the number of experts that are blended at a point
    members: NDArray[np.int32]  # (pairs,): the row of each (expert, member) pair
    blend_weights: NDArray[np.float32]  # (pairs,): the expert's unnormalized weight at that row
    rank_offsets: IndexArray  # (experts, overlap + 1): each rank's start in `members`, and the end

    @classmethod
    def from_kmeans(
        cls, X: Array, metric: Metric, expert_size: int, overlap: int, rng: np.random.Generator
    ) -> Self:
        """Return experts of about `expert_size` rows, `overlap` of which contain each row."""
        n = len(X)
        expert_count = min(n, max(overlap, n * overlap // expert_size))
        overlap = min(overlap, expert_count)
        blend_count = min(overlap - 1, int(np.clip(overlap // 2, 2, 4)))
        centers = _fit_centers(X, metric, expert_count, rng)
        tree = metric.build_tree(centers)
        keys, weights = np.empty((n, overlap), np.int32), np.empty((n, overlap), np.float32)
        for rows in iter_row_slices(n, overlap):
            experts, sq_distances = tree.search(X[rows], overlap)
            keys[rows] = experts * overlap + np.arange(overlap)[::-1]
            margins = sq_distances[:, [blend_count]] - sq_distances
            weights[rows] = np.maximum(margins, 0) / (margins[:, :1] + 1e-300) + 1e-9
        # The conversion from CSR to CSC is a counting sort by (expert, rank).
        indptr: Any = np.arange(0, keys.size + 1, overlap, dtype=np.int32)
        shape = n, expert_count * overlap
        by_key = sparse.csr_array((weights.ravel(), keys.ravel(), indptr), shape).tocsc()
        boundary_keys = np.arange(expert_count)[:, None] * overlap + np.arange(overlap + 1)
        offsets = by_key.indptr[boundary_keys].astype(np.int64)
        return cls(
            centers=centers,
            blend_count=blend_count,
            members=by_key.indices.astype(np.int32, copy=False),
            blend_weights=by_key.data,
            rank_offsets=np.maximum(
                offsets, offsets[:, -1:] - _MAX_EXPERT_SIZE_RATIO * expert_size
            ),
        )

    def __len__(self) -> int:
        return len(self.centers)

    def get_member_slice(self, expert: int, max_rank: int | None = None) -> slice:
        """Return the slice of `members` that have `expert` among their `max_rank` nearest."""
        offsets = self.rank_offsets[expert]
        return slice(offsets[0 if max_rank is None else -1 - max_rank], offsets[-1])

    def get_cells(self) -> list[IndexArray]:
        """Return the row indices of each nonempty Voronoi cell."""
        cells = (self.members[self.get_member_slice(expert, 1)] for expert in range(len(self)))
        return [cell.astype(np.int64) for cell in cells if len(cell)]
