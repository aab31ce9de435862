"""A split preconditioner: U such that U (K + noise) U^T is close to the identity.

A block Vecchia factor whitens the Nystrom residual: the cells are ordered outward from the
centroid, and each is conditioned on the nearest rows of preceding cells. What remains is the
identity plus a low-rank term, whose inverse square root follows from an SVD.
"""

import numpy as np
from scipy import sparse
from scipy.linalg import svd
from scipy.sparse.linalg import LinearOperator

from gramian._core.memory import require_memory
from gramian._solvers.cholesky import CholeskyFactor
from gramian._solvers.context import SolverContext
from gramian._solvers.inducing_points import InducingPoints
from gramian._solvers.partition import OverlappingPartition
from gramian._solvers.variance import compute_residual_variance
from gramian._utils import linalg as la
from gramian._utils.arrays import Array, IndexArray

_CONDITIONING_SIZE_RATIO = 2  # of a cell's conditioning set to the mean size of an expert


def _build_block_vecchia_factor(
    context: SolverContext, features: Array, partition: OverlappingPartition
) -> LinearOperator:
    """Return the (n, n) operator that whitens the residual of the (n, m) `features` plus noise."""
    kernel, metric = context.kernel, context.metric
    X, noise = context.dataset.X, context.dataset.noise
    neighbor_count = _CONDITIONING_SIZE_RATIO * len(partition.members) // len(partition)
    require_memory(len(X) * neighbor_count, "The preconditioner")
    cells = partition.get_cells()
    centers = np.array([X[cell].mean(axis=0) for cell in cells])
    cell_order = metric.build_tree(centers).search(X.mean(axis=0)[None], len(cells))[0][0]
    cells, centers = [cells[i] for i in cell_order], centers[cell_order]
    row_order, starts = np.concatenate(cells), np.cumsum([0, *map(len, cells[:-1])])
    preceding = metric.build_tree(X[row_order]).search(centers, neighbor_count, starts)[0]

    def compute_block(cell_index: int) -> tuple[IndexArray, IndexArray, Array]:
        """Return the row indices, column indices and values of one cell's block."""
        cell = cells[cell_index]
        columns = np.append(row_order[preceding[cell_index, : starts[cell_index]]], cell)
        L = CholeskyFactor.from_kernel(kernel, X[columns], noise[columns], features[columns]).L
        selector = np.eye(len(columns), len(cell), len(cell) - len(columns), order="F")
        return cell, columns, la.solve_triangular(L, selector, transposed=True).T

    blocks = list(context.map_function(compute_block, range(len(cells))))
    # Rows that were dropped from an oversized cell are only scaled.
    diagonal = (kernel.compute_variance(X) + noise) ** -0.5
    diagonal[row_order] = 0

    def multiply(vectors: Array) -> Array:
        product = (diagonal * vectors.T).T
        for cell, columns, block in blocks:
            product[cell] = la.matmul(block, vectors[columns])
        return product

    def multiply_transposed(vector: Array) -> Array:
        product = diagonal * vector
        for cell, columns, block in blocks:
            product[columns] += la.matmul(block.T, vector[cell])
        return product

    return LinearOperator((len(X), len(X)), multiply, multiply_transposed, multiply, float)


def build_preconditioner(
    context: SolverContext, inducing_points: InducingPoints, partition: OverlappingPartition | None
) -> LinearOperator:
    """Return the (n, n) operator U. Without a `partition`, the residuals count as independent."""
    kernel, X = context.kernel, context.dataset.X
    require_memory(4 * len(X) * len(inducing_points), "The preconditioner")
    features = inducing_points.compute_features_in_batches(kernel, X, context.map_function)
    if partition is None:
        residual_variance = compute_residual_variance(kernel.compute_variance(X), features)
        local = sparse.diags_array((residual_variance + context.dataset.noise) ** -0.5)
    else:
        local = _build_block_vecchia_factor(context, features, partition)
    basis, singular_values, _ = svd(local @ features, full_matrices=False, overwrite_a=True)
    scale_offsets = (1 + singular_values**2) ** -0.5 - 1

    def whiten_low_rank(vector: Array) -> Array:
        return vector + la.matmul(basis, scale_offsets * la.matmul(basis.T, vector))

    return LinearOperator(
        local.shape,
        lambda vector: whiten_low_rank(local @ vector),
        lambda vector: local.T @ whiten_low_rank(vector),
        dtype=float,
    )
