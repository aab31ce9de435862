"""Kriging from nearest neighbors."""

import numpy as np

from gramian._core import engine
from gramian._data.dataset import Dataset
from gramian._data.prediction import Residuals
from gramian._solvers.cholesky import CholeskyFactor
from gramian._solvers.errors import build_indefinite_error
from gramian._solvers.variance import (
    NEGLIGIBLE_VARIANCE_FRACTION,
    compute_nested_residual_variances,
    compute_residual_variance,
)
from gramian._utils import linalg as la
from gramian._utils.arrays import Array, IndexArray
from gramian._utils.neighbors import exclude_self
from gramian._utils.parallel import MapFunction, map_threads
from gramian._utils.statistics import subsample_indices
from gramian.kernels._evaluators import CompiledEvaluator

_PROBE_COUNT = 16
# Added to a latent variance, so that reductions far below the noise variance count less.
_NOISE_FLOOR_FRACTION = 0.1


def compute_kriging_weights(
    kernel: CompiledEvaluator,
    X: Array,
    noise: Array,
    neighbors: IndexArray,
    queries: Array,
    taper: Array | None = None,
    prior_variance: Array | None = None,
) -> tuple[Array, Array]:
    """Return L^-1 k and the kriging weights K^-1 k of each query, both of shape (m, count).

    `neighbors` holds (m, count) row indices of X, and `taper` scales each neighbor's term of
    L^-1 k in the weights. A neighborhood that fails to factorize gets jitter in proportion to
    `prior_variance`, by default the kernel's variance at the queries.
    """
    program, neighbors = kernel.get_program(X), np.ascontiguousarray(neighbors)
    whitened, weights = engine.compute_kriging_weights(program, X, noise, neighbors, queries, taper)

    def compute_max_variance() -> float:
        return np.max(
            kernel.compute_variance(queries) if prior_variance is None else prior_variance
        )

    for jitter in la.iter_jitters(compute_max_variance):
        failed = ~np.isfinite(weights[:, 0]) if neighbors.shape[1] else np.zeros(1, dtype=bool)
        if not failed.any():
            return whitened, weights
        if jitter:
            failed_taper = None if taper is None else taper[failed]
            whitened[failed], weights[failed] = engine.compute_kriging_weights(
                program, X, noise + jitter, neighbors[failed], queries[failed], failed_taper
            )
    raise build_indefinite_error(kernel.kernel, X)


def compute_neighbor_residuals(
    kernel: CompiledEvaluator, data: Dataset, neighbors: IndexArray, indices: IndexArray
) -> Residuals:
    """Return the residuals of the (m,) rows `indices`, kriged from their (m, count) `neighbors`."""
    queries = data.X[indices]
    whitened, weights = compute_kriging_weights(kernel, data.X, data.noise, neighbors, queries)
    latent_variance = compute_residual_variance(kernel.compute_variance(queries), whitened)
    errors = data.y[indices] - np.einsum("ij,ij->i", weights, data.y[neighbors])
    return Residuals(errors, latent_variance + data.noise[indices])


def compute_conditional_variances(
    kernel: CompiledEvaluator, X: Array, noise: Array, neighbors: IndexArray, query: Array
) -> Array:
    """Return the latent variance at the (1, d) `query` given its first 1, 2, ... `neighbors`."""
    cholesky = CholeskyFactor.from_kernel(kernel, X[neighbors], noise[neighbors])
    whitened = cholesky.whiten(kernel.compute_matrix(query, X[neighbors]))
    return compute_nested_residual_variances(kernel.compute_variance(query, False), whitened)[:, 0]


def estimate_log_variance_reduction(
    kernel: CompiledEvaluator,
    X: Array,
    noise: Array,
    tree: engine.Tree,
    counts: list[int],
    map_function: MapFunction = map_threads,
) -> Array:
    """Return the mean decrease of the log LOO variance from each neighbor count to the next."""
    indices = subsample_indices(len(X), _PROBE_COUNT)
    probes = X[indices]
    neighbors = exclude_self(tree.search(probes, min(counts[-1] + 1, len(X)))[0], indices)
    floor = NEGLIGIBLE_VARIANCE_FRACTION * kernel.compute_variance(probes).mean()

    def compute_log_variances(i: int) -> Array:
        variances = compute_conditional_variances(kernel, X, noise, neighbors[i], probes[i : i + 1])
        variances = variances.take(np.subtract(counts, 1), mode="clip")
        return np.log(variances + _NOISE_FLOOR_FRACTION * noise[indices[i]] + floor)

    log_variances = list(map_function(compute_log_variances, range(len(indices))))
    return -np.diff(np.mean(log_variances, axis=0))
