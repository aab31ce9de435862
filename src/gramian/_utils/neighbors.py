"""Nearest neighbors in the distance of a kernel."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gramian._core import engine
from gramian._utils.arrays import Array, IndexArray

# The (m, k) indices of each query's neighbors, nearest first, and their squared distances.
type Neighbors = tuple[IndexArray, Array]

_MAX_MATRIX_COLUMNS = 256


@dataclass(frozen=True, eq=False)
class Metric:
    """The distance |embedding @ delta|, which weights inputs by their inverse length scales."""

    embedding: Array  # (rank, d), or (d,) for a diagonal matrix

    @classmethod
    def from_kernel(cls, kernel: Any, X: Array) -> Self:
        """Return the metric of a compiled kernel, or else one that scales X to unit ranges."""
        scales, directions = kernel.get_program(X).compute_metric()
        if not (scales.any() or directions.any()):  # a dot product has no distance of its own
            ranges = np.ptp(X, axis=0)
            return cls(1 / np.where(ranges > 0, ranges, 1))
        # A matrix lets the tree skip the columns of scale 0, but its size is quadratic in d.
        if not directions.any() and (scales.all() or len(scales) > _MAX_MATRIX_COLUMNS):
            return cls(scales)
        embedding = np.diag(scales)[scales > 0]
        if directions.any():
            embedding = np.linalg.qr(np.vstack([embedding, directions]), mode="r")
        return cls(np.ascontiguousarray(embedding))

    def build_tree(self, X: Array) -> engine.Tree:
        return engine.Tree(X, self.embedding)

    def compute_sq_distance_gradient(self, offsets: Array) -> Array:
        """Return the gradient of the squared distance at the (m, d) `offsets`."""
        if self.embedding.ndim == 1:
            return 2 * offsets * self.embedding * self.embedding
        return 2 * offsets @ self.embedding.T @ self.embedding


def exclude_self(neighbors: IndexArray, indices: IndexArray) -> IndexArray:
    """Remove indices[i] from row i of the (m, k) `neighbors`, or the last entry if it is absent."""
    self_last = np.argsort(neighbors == indices[:, None], axis=1, kind="stable")
    return np.take_along_axis(neighbors, self_last[:, :-1], axis=1)
