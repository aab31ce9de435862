"""Euclidean coordinates for encoded points with mixed column types."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gramian._core import engine
from gramian._data.frame_encoder import FrameEncoder
from gramian._utils.arrays import Array, IndexArray, as_float64
from gramian.design._warp import MarginalWarp

MAX_CATEGORY_DIMENSION = 12  # more levels than this are only approximately equidistant


@dataclass(frozen=True, eq=False)
class DistanceEmbedding:
    """Warps the space to the unit cube, and maps unordered levels to equidistant points."""

    warp: MarginalWarp
    scales: Array  # (d,), 0 for a column of unordered levels
    category_coordinates: dict[int, Array]  # for each such column, a row for each level

    @classmethod
    def from_warp(cls, encoder: FrameEncoder, warp: MarginalWarp, weights: Any = 1.0) -> Self:
        """Build the embedding in which each column spans its entry of `weights`, of shape (d,)."""
        rng = np.random.default_rng(0)
        scales, category_coordinates = weights * (np.ptp(warp.bounds, axis=0) > 0), {}
        for column, level_count, is_ordered, _ in encoder.categorical_features:
            if not is_ordered:
                shape = level_count, min(level_count, MAX_CATEGORY_DIMENSION)
                coordinates = np.linalg.qr(rng.standard_normal(shape))[0]
                coordinates /= np.linalg.norm(coordinates, axis=1, keepdims=True)
                category_coordinates[column], scales[column] = coordinates * scales[column] / 2, 0
        return cls(warp, scales, category_coordinates)

    def transform(self, points: Array) -> Array:
        """Return the coordinates of encoded `points`, a row for each."""
        parts = [self.warp.transform(points) * self.scales]
        for column, coordinates in self.category_coordinates.items():
            parts.append(coordinates[points[:, column].astype(np.int64)])
        return as_float64(np.hstack(parts), "points")


class NeighborIndex:
    """Nearest-neighbor search among fixed rows of coordinates."""

    def __init__(self, coordinates: Array) -> None:
        self._row_count = len(coordinates)
        self._tree = engine.Tree(coordinates, np.ones(coordinates.shape[1]))

    def find_neighbors(self, queries: Array, neighbor_count: int) -> tuple[IndexArray, Array]:
        """Return the indices and squared distances of each query's neighbors, nearest first."""
        return self._tree.search(queries, min(neighbor_count, self._row_count))

    def compute_sq_distances(self, queries: Array) -> Array:
        """Return each query's squared distance to its nearest row, of shape (m,)."""
        return self.find_neighbors(queries, 1)[1][:, 0]
