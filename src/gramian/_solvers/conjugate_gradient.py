"""The exact posterior mean by matrix-free preconditioned conjugate gradients (PCG)."""

import warnings

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg
from sklearn.exceptions import ConvergenceWarning

from gramian._solvers.context import SolverContext
from gramian._solvers.inducing_points import InducingPoints
from gramian._solvers.local_experts import KernelExpansion
from gramian._solvers.partition import OverlappingPartition
from gramian._solvers.preconditioner import build_preconditioner
from gramian._utils import linalg as la
from gramian._utils.arrays import Array, iter_row_slices
from gramian._utils.parallel import progress_counter

MAX_ROWS = 200_000
_MAX_ITERATIONS = 1_000
# On the preconditioned residual. The error of the mean is then about 0.001 of its std.
_RELATIVE_TOLERANCE = 2e-6
_BLOCK_SIZE = 360  # rows in a block of K that stays in the cache
_MAX_TASK_COUNT = 64


def _multiply_by_covariance(context: SolverContext, vector: Array) -> Array:
    """Return (K + diag(noise)) @ vector, of shape (n,), evaluating only K's upper blocks."""
    kernel, X = context.kernel, context.dataset.X
    blocks = list(iter_row_slices(len(X), 1, _BLOCK_SIZE))
    task_count = min(len(blocks), _MAX_TASK_COUNT)

    def compute_partial_product(task_index: int) -> Array:
        product = np.zeros(len(X))
        for rows in blocks[task_index::task_count]:
            product[rows] += kernel.compute_product(X[rows], None, vector[rows])
            for start in range(rows.stop, len(X), 4 * _BLOCK_SIZE):
                columns = slice(start, start + 4 * _BLOCK_SIZE)
                K = kernel.compute_matrix(X[rows], X[columns])
                product[rows] += la.matmul(K, vector[columns])
                product[columns] += la.matmul(K.T, vector[rows])
        return product

    products = list(context.map_function(compute_partial_product, range(task_count)))
    return np.sum(products, axis=0) + context.dataset.noise * vector


def fit_exact_mean(
    context: SolverContext, inducing_points: InducingPoints, partition: OverlappingPartition | None
) -> KernelExpansion:
    """Return the mean with weights K^-1 y. The other arguments define the preconditioner."""
    U = build_preconditioner(context, inducing_points, partition)

    def multiply_preconditioned(vector: Array) -> Array:
        return U @ _multiply_by_covariance(context, U.rmatvec(vector))

    with progress_counter("conjugate gradients" if context.verbose else None) as count_step:
        solution, status = cg(
            LinearOperator(U.shape, multiply_preconditioned, dtype=float),
            U @ context.dataset.y,
            rtol=_RELATIVE_TOLERANCE,
            maxiter=_MAX_ITERATIONS,
            callback=lambda _: count_step(),
        )
    if status != 0:
        warnings.warn(
            f"Conjugate gradients did not converge in {_MAX_ITERATIONS} iterations, so the "
            "smooth mean is not the exact one. Set a larger noise_level, or smooth=False.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return KernelExpansion(points=context.dataset.X, weights=U.rmatvec(solution))
