"""Inducing points, and the Nystrom approximation that they define."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gramian._core import engine
from gramian._utils import linalg as la
from gramian._utils.arrays import Array, IndexArray, iter_row_slices
from gramian._utils.parallel import MapFunction, map_threads
from gramian.kernels._evaluators import CompiledEvaluator

# Pivots as fractions of the largest prior variance: the level of round-off, and the smallest
# for which the residual kernel stays positive semidefinite at any point.
ROUNDOFF_PIVOT_FRACTION = 4e-15
_MIN_STABLE_PIVOT_FRACTION = 1e-8


def compute_pivot_tolerance(noise: Array) -> float:
    """Return the residual variance that rows with these (n,) noise variances cannot resolve."""
    return 0.1 / np.sum(1 / noise)


@dataclass(frozen=True, eq=False, kw_only=True)
class InducingPoints:
    """k(x, y) = features(x) . features(y) + a residual kernel that is 0 at the inducing points.

    The points are in pivot order, so any prefix is a set of inducing points too.
    """

    indices: IndexArray  # (m,): their training rows
    points: Array  # (m, d)
    L: Array  # (m, m): the Cholesky factor of K(points, points)

    @classmethod
    def from_pivoted_cholesky(
        cls, kernel: CompiledEvaluator, X: Array, candidates: IndexArray, tolerance: float
    ) -> Self:
        """Select from X[candidates] until no residual variance exceeds `tolerance`."""
        K = kernel.compute_matrix(X[candidates], X[candidates]).T
        max_variance = K.diagonal().max()
        tolerance = min(max(tolerance, ROUNDOFF_PIVOT_FRACTION * max_variance), max_variance / 2)
        order, L = la.pivoted_cholesky(K, tolerance)
        indices = candidates[order[: max(1, L.shape[1])]]
        L = L[: len(indices)].copy(order="F") if L.size else np.ones((1, 1))
        return cls(indices=indices, points=X[indices], L=L)

    def __len__(self) -> int:
        return len(self.indices)

    def truncate(self, count: int) -> Self:
        """Return the first `count` inducing points."""
        L = self.L[:count, :count].copy(order="F")
        return type(self)(indices=self.indices[:count], points=self.points[:count], L=L)

    def drop_small_pivots(self) -> Self:
        """Return the prefix whose residual kernel round-off cannot make indefinite."""
        pivots = self.L.diagonal() ** 2
        return self.truncate(max(1, np.sum(pivots > _MIN_STABLE_PIVOT_FRACTION * pivots[0])))

    def compute_features(self, kernel: CompiledEvaluator, X: Array) -> Array:
        """Return the (n, m) Nystrom features L^-1 k(points, x)."""
        return la.solve_triangular(self.L, kernel.compute_matrix(X, self.points).T).T

    def compute_features_in_batches(
        self, kernel: CompiledEvaluator, X: Array, map_function: MapFunction = map_threads
    ) -> Array:
        """Return `compute_features`, with one task for each batch of rows."""
        features = np.empty((len(X), len(self)))

        def fill_batch(rows: slice) -> None:
            features[rows] = self.compute_features(kernel, X[rows])

        list(map_function(fill_batch, list(iter_row_slices(len(X), len(self), 2**19))))
        return features

    def compute_kernel_weights(self, coefficients: Array) -> Array:
        """Convert (m, ...) coefficients of the features to weights of k(x, points)."""
        return la.solve_triangular(self.L, coefficients.copy(order="F"), transposed=True)

    def compute_input_gradient(
        self, kernel: CompiledEvaluator, X: Array, coefficients: Array
    ) -> Array:
        """Return the (n, d) gradients of features(X[i]) . coefficients[:, i] by X[i]."""
        weights = self.compute_kernel_weights(coefficients)
        return kernel.compute_weighted_input_gradient(X, self.points, weights.T)


class ResidualKernel(CompiledEvaluator):
    """The Nystrom residual k - q, on rows of d inputs followed by their m features.

    It is built as an engine program, because the public kernels have no subtraction.
    """

    def __init__(self, kernel: CompiledEvaluator, d: int, inducing_count: int) -> None:
        self.kernel, self._program = kernel.kernel, engine.Program(d + inducing_count)
        self._program.read_columns(range(d))
        self.kernel._emit(self._program)
        self._program.read_columns(range(d, d + inducing_count))
        self._program.dot()
        self._program.constant(self._program.read(-1.0, False, "sign", -1, -1))
        self._program.multiply()
        self._program.add()
