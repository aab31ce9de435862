"""The weight-space posterior on Nystrom features, by FITC or PITC."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from gramian._data.dataset import Dataset
from gramian._solvers.cholesky import CholeskyFactor
from gramian._solvers.errors import build_indefinite_error
from gramian._solvers.inducing_points import InducingPoints
from gramian._solvers.variance import compute_residual_variance
from gramian._utils import linalg as la
from gramian._utils.arrays import Array, IndexArray, iter_row_slices
from gramian._utils.parallel import MapFunction
from gramian.kernels._evaluators import CompiledEvaluator

_TASK_COUNT = 32  # for many rows; each task allocates a Gram matrix


def _compute_gram_matrix(rows: Array, initial: Array | float = 0.0) -> Array:
    """Return `initial` + rows^T rows in the lower triangle of a new array."""
    return la.syrk(np.full((rows.shape[1],) * 2, initial, order="F"), rows.T)


def _compute_rows_per_task(row_count: int, inducing_count: int) -> int:
    return max(2 * inducing_count, 2_000, row_count // _TASK_COUNT)


@dataclass(frozen=True, eq=False, kw_only=True)
class InducingPosterior:
    """The Gaussian posterior of the Nystrom features' coefficients, whose prior is N(0, I)."""

    inducing_points: InducingPoints
    coefficients: Array  # (m,): the posterior mean
    precision_cholesky: Array  # (m, m): the lower Cholesky factor of the posterior precision

    @classmethod
    def fit_fitc(
        cls,
        kernel: CompiledEvaluator,
        inducing_points: InducingPoints,
        dataset: Dataset,
        map_function: MapFunction,
    ) -> tuple[Self, Array]:
        """Fit with independent Nystrom residuals (FITC). Also return their (n,) variances."""
        residual_variance = np.empty(len(dataset))

        def compute_chunk_gram_matrix(chunk: slice) -> Array:
            subset, gram_matrix = dataset.take(chunk), np.zeros(())
            for rows in iter_row_slices(len(subset), len(inducing_points), 2**20):
                X = subset.X[rows]
                features = inducing_points.compute_features(kernel, X)
                variance = compute_residual_variance(kernel.compute_variance(X), features)
                residual_variance[chunk][rows] = variance
                whitened = np.column_stack([features, subset.y[rows]])
                whitened *= (variance + subset.noise[rows])[:, None] ** -0.5
                gram_matrix = _compute_gram_matrix(whitened, gram_matrix)
            return gram_matrix

        rows_per_task = _compute_rows_per_task(len(dataset), len(inducing_points))
        chunks = list(iter_row_slices(len(dataset), 1, rows_per_task))
        gram_matrices = map_function(compute_chunk_gram_matrix, chunks)
        return cls._from_gram_matrices(kernel, inducing_points, gram_matrices), residual_variance

    @classmethod
    def fit_pitc(
        cls,
        kernel: CompiledEvaluator,
        inducing_points: InducingPoints,
        dataset: Dataset,
        features: Array,
        cells: list[IndexArray],
        map_function: MapFunction,
    ) -> Self:
        """Fit with Nystrom residuals that are independent between `cells` (PITC).

        `features` has shape (n, m), and each cell holds row indices.
        """

        def whiten_cell(cell: IndexArray) -> Array:
            X, noise = dataset.X[cell], dataset.noise[cell]
            L = CholeskyFactor.from_kernel(kernel, X, noise, features[cell]).L
            return la.solve_triangular(L, np.column_stack([features[cell], dataset.y[cell]]))

        def compute_chunk_gram_matrix(chunk: slice) -> Array:
            return _compute_gram_matrix(np.vstack([whiten_cell(cell) for cell in cells[chunk]]))

        rows_per_task = _compute_rows_per_task(len(dataset), len(inducing_points))
        cells_per_task = len(cells) * rows_per_task // len(dataset) + 1
        chunks = list(iter_row_slices(len(cells), 1, cells_per_task))
        gram_matrices = map_function(compute_chunk_gram_matrix, chunks)
        return cls._from_gram_matrices(kernel, inducing_points, gram_matrices)

    @classmethod
    def _from_gram_matrices(
        cls,
        kernel: CompiledEvaluator,
        inducing_points: InducingPoints,
        gram_matrices: Iterable[Array],
    ) -> Self:
        """Solve the normal equations, given (m + 1, m + 1) Gram matrices of whitened [features, y].

        Without any, the result is the prior.
        """
        total = sum(gram_matrices, np.zeros((len(inducing_points) + 1,) * 2, order="F"))
        for relative_jitter in la.iter_jitters(lambda: 1):
            L = total[:-1, :-1].copy(order="F")
            la.get_diagonal_view(L)[:] += 1 + relative_jitter * L.diagonal()
            if la.cholesky(L):
                return cls(
                    inducing_points=inducing_points,
                    coefficients=la.cho_solve(L, total[-1, :-1]),
                    precision_cholesky=L,
                )
        raise build_indefinite_error(kernel.kernel, inducing_points.points)

    def truncate(self, count: int) -> Self:
        """Return the posterior of the first `count` coefficients, with the others fixed."""
        return type(self)(
            inducing_points=self.inducing_points.truncate(count),
            coefficients=self.coefficients[:count],
            precision_cholesky=self.precision_cholesky[:count, :count].copy(order="F"),
        )

    def compute_coefficient_variance(self, features: Array) -> Array:
        """Return the (n,) posterior variance of features @ coefficients."""
        whitened = la.solve_triangular(self.precision_cholesky, features.T.copy(order="F"))
        return la.compute_squared_norms(whitened.T)

    def compute_variance_reduction(
        self, kernel: CompiledEvaluator, X: Array, gradient: bool
    ) -> tuple[Array, Array | None]:
        """Return the (n,) prior minus posterior variance at X, and its (n, d) gradient or None."""
        features = self.inducing_points.compute_features(kernel, X)
        reduction = la.compute_squared_norms(features) - self.compute_coefficient_variance(features)
        if not gradient:
            return reduction, None
        coefficients = features.T - la.cho_solve(self.precision_cholesky, features.T)
        return reduction, 2 * self.inducing_points.compute_input_gradient(kernel, X, coefficients)
