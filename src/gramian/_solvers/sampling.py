"""Joint draws from a posterior, from a dense covariance or in linear memory.

`JointSampler` writes the latent error e as the error of the inducing coefficients plus a
residual. In a random order, each point's residual is conditioned on its nearest training rows
and its nearest preceding points (a Vecchia approximation):

    (I - B) e = G u + D z,   with u the error of the coefficients and z standard normal.

That determines the correlations. The variances are rescaled to those of `predict`.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve_triangular

from gramian._core import engine
from gramian._core.memory import require_memory
from gramian._data.dataset import Dataset
from gramian._solvers.inducing import InducingPosterior
from gramian._solvers.inducing_points import ResidualKernel
from gramian._solvers.kriging import compute_kriging_weights
from gramian._solvers.variance import compute_residual_variance
from gramian._utils import linalg as la
from gramian._utils.arrays import Array, IndexArray, iter_row_slices
from gramian._utils.neighbors import Metric
from gramian.kernels._evaluators import CompiledEvaluator

_PRECEDING_NEIGHBOR_COUNT = 30
# The numbers of training neighbors and of inducing points follow from the budget, within limits.
_FLOP_BUDGET = 2e11
_TRAINING_NEIGHBOR_RANGE = (40, 160)
_MIN_INDUCING_COUNT = 128
_NORMALIZATION_DRAW_COUNT = 256
_NUGGET_FRACTION = 1e-13  # of the prior variance, on the preceding points


def sample_from_covariance(covariance: Array, n_samples: int, rng: Any) -> Array:
    """Return (m, n_samples) zero-mean draws, overwriting the (m, m) `covariance`.

    Pivoted Cholesky handles a singular covariance without jitter.
    """
    normals = rng.standard_normal((n_samples, len(covariance))).T
    order, L = la.pivoted_cholesky(covariance)
    draws = np.empty_like(normals)
    draws[order] = la.matmul(L, normals[: L.shape[1]])
    return draws


def _build_csr(values: Array, columns: IndexArray, column_count: int) -> sparse.csr_array:
    """Return the matrix with (m, k) `values` in (m, k) `columns`, skipping negative columns."""
    is_present = columns >= 0
    indptr = np.cumulative_sum(is_present.sum(axis=1), include_initial=True)
    shape = len(columns), column_count
    return sparse.csr_array((values[is_present], columns[is_present], indptr), shape)


@dataclass(frozen=True, eq=False, kw_only=True)
class JointSampler:
    """A sampler at m points. All fields but `precision_cholesky` are in the order `order`."""

    order: IndexArray
    vecchia_factor: sparse.csr_array  # I - B
    loadings: Array  # G
    conditional_stds: Array  # the diagonal of D
    precision_cholesky: Array  # of the inducing coefficients
    marginal_stds: Array

    @classmethod
    def from_points(
        cls,
        X: Array,
        variances: Array,
        kernel: CompiledEvaluator,
        dataset: Dataset,
        metric: Metric,
        inducing_posterior: InducingPosterior,
        tree: engine.Tree | None,
    ) -> Self:
        """Return the sampler at the (m, d) points X with the (m,) marginal `variances`.

        `tree` indexes `dataset.X`. If it is None, the residual is independent of the data.
        """
        (m, d), order = X.shape, np.random.default_rng(0).permutation(len(X))
        X, inducing_points = X[order], inducing_posterior.inducing_points
        preceding_count, training_count = min(m, _PRECEDING_NEIGHBOR_COUNT), 0
        if tree is not None:
            max_count = (_FLOP_BUDGET / m / len(inducing_points)) ** 0.5
            training_count = min(len(dataset), int(np.clip(max_count, *_TRAINING_NEIGHBOR_RANGE)))
        neighbor_count = training_count + preceding_count
        inducing_count = max(_MIN_INDUCING_COUNT, int(_FLOP_BUDGET / m / neighbor_count**2))
        inducing_points = inducing_points.truncate(inducing_count).drop_small_pivots()
        values_per_point = 3 * (len(inducing_points) + _NORMALIZATION_DRAW_COUNT)
        require_memory(m * values_per_point, f"Sampling at {m:,} points")

        def append_features(points: Array) -> Array:
            return np.hstack([points, inducing_points.compute_features_in_batches(kernel, points)])

        residual_kernel = ResidualKernel(kernel, d, len(inducing_points))
        queries, prior_variance = append_features(X), kernel.compute_variance(X, False)
        preceding = metric.build_tree(X).search(X, preceding_count, np.arange(m))[0]
        loadings, conditional_variances = queries[:, d:].copy(), np.empty(m)
        preceding_weights = np.empty((m, preceding_count))
        for rows in iter_row_slices(m, neighbor_count * len(inducing_points), 2**26):
            # Gather the distinct training rows and preceding points that this batch refers to.
            batch = X[rows]
            training = tree.search(batch, training_count)[0] if tree else preceding[rows, :0]
            training_indices, training_inverse = np.unique(training, return_inverse=True)
            query_indices, query_inverse = np.unique(preceding[rows], return_inverse=True)
            query_inverse = np.where(preceding[rows] < 0, -1, len(training_indices) + query_inverse)
            neighbors = np.hstack([training_inverse, query_inverse])
            points = np.vstack(
                [append_features(dataset.X[training_indices]), queries[query_indices]]
            )
            nugget = _NUGGET_FRACTION * prior_variance[query_indices] + 1e-300
            noise = np.append(dataset.noise[training_indices], nugget)

            whitened, weights = compute_kriging_weights(
                residual_kernel, points, noise, neighbors, queries[rows], None, prior_variance
            )
            conditional_variances[rows] = compute_residual_variance(
                residual_kernel.compute_variance(queries[rows], False), whitened
            )
            loadings[rows] -= _build_csr(weights, neighbors, len(points)) @ points[:, d:]
            preceding_weights[rows] = weights[:, training_count:]
        values = np.column_stack([-preceding_weights, np.ones(m)])
        columns = np.column_stack([preceding, np.arange(m)])
        return cls(
            order=order,
            vecchia_factor=_build_csr(values, columns, m).sorted_indices(),
            loadings=loadings,
            conditional_stds=np.sqrt(np.maximum(conditional_variances, 1e-17 * prior_variance)),
            precision_cholesky=inducing_posterior.precision_cholesky,
            marginal_stds=np.sqrt(variances[order]),
        )

    def compute_covariance(self) -> Array:
        """Return the (m, m) covariance."""
        m = len(self.order)
        size = len(self.precision_cholesky) + m
        require_memory(5 * size * size, "The covariance")
        square_root = self._transform_normals(np.eye(size))
        square_root = self._rescale_and_reorder(square_root, square_root)
        return la.mirror_lower(la.syrk(np.zeros((m, m), order="F"), square_root))

    def sample(self, n_samples: int, rng: Any) -> Array:
        """Return (m, n_samples) zero-mean draws. Further draws estimate the stds to rescale."""
        size, count = len(self.precision_cholesky) + len(self.order), _NORMALIZATION_DRAW_COUNT
        normals = np.random.default_rng(0).standard_normal((size, count)) / count**0.5
        draws = self._transform_normals(rng.standard_normal((n_samples, size)).T)
        return self._rescale_and_reorder(draws, self._transform_normals(normals))

    def _transform_normals(self, normals: Array) -> Array:
        """Map (inducing points + m, k) standard normals, for u and then z, to (m, k) errors e."""
        u, z = np.split(normals, [len(self.precision_cholesky)])
        u = la.solve_triangular(self.precision_cholesky, u.copy(order="F"), transposed=True)
        inducing_term = la.matmul(self.loadings, u[: self.loadings.shape[1]])
        residual_term = self.conditional_stds[:, None] * z
        return spsolve_triangular(self.vecchia_factor, inducing_term + residual_term)

    def _rescale_and_reorder(self, errors: Array, square_root: Array) -> Array:
        """Return the (m, k) `errors` scaled to `marginal_stds`, in the caller's order of points.

        The row norms of `square_root` are the stds of `errors` before scaling.
        """
        scales = self.marginal_stds / (np.sqrt(la.compute_squared_norms(square_root)) + 1e-300)
        return (errors * scales[:, None])[np.argsort(self.order)]
