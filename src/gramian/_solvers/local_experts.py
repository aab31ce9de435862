"""Posterior means as kernel expansions: a global one, or local ones blended continuously."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from gramian._core import engine
from gramian._data.prediction import Residuals
from gramian._solvers.cholesky import CholeskyFactor
from gramian._solvers.context import SolverContext
from gramian._solvers.inducing import InducingPosterior
from gramian._solvers.partition import OverlappingPartition
from gramian._utils import linalg as la
from gramian._utils.arrays import Array, IndexArray, iter_row_slices
from gramian._utils.neighbors import Metric
from gramian.kernels._evaluators import CompiledEvaluator


@dataclass(frozen=True, eq=False, kw_only=True)
class KernelExpansion:
    """The function sum_i weights[i] k(x, points[i])."""

    points: Array
    weights: Array

    def evaluate(
        self, kernel: CompiledEvaluator, X: Array, gradient: bool
    ) -> tuple[Array, Array | None]:
        """Return the (m,) values at X, and their (m, d) gradients or None."""
        values = kernel.compute_product(X, self.points, self.weights)
        if not gradient:
            return values, None
        return values, kernel.compute_weighted_input_gradient(X, self.points, self.weights)


@dataclass(frozen=True, eq=False, kw_only=True)
class LocalExpertMean:
    """One kernel expansion for each expert, blended by a partition of unity.

    `indptr`, `indices` and `weights` form a CSR matrix of shape (experts, points).
    """

    points: Array
    metric: Metric
    centers: Array
    blend_count: int  # a query blends the experts of this many nearest centers
    indptr: IndexArray
    indices: NDArray[np.int32]
    weights: Array

    @classmethod
    def fit(
        cls,
        context: SolverContext,
        partition: OverlappingPartition,
        inducing_posterior: InducingPosterior,
        features: Array,
    ) -> tuple[Self, Residuals]:
        """Fit each expert as an exact GP with the Nystrom residual kernel.

        `features` has shape (n, m). Also return the LOO residuals of all rows, computed with
        the coefficients of the features fixed.
        """
        kernel, dataset = context.kernel, context.dataset
        inducing_points = inducing_posterior.inducing_points
        targets = dataset.y - la.matmul(features, inducing_posterior.coefficients)
        member_counts = partition.rank_offsets[:, -1] - partition.rank_offsets[:, 0]
        indptr = np.cumulative_sum(member_counts + len(inducing_points), include_initial=True)
        indices, weights = np.empty(indptr[-1], np.int32), np.empty(indptr[-1])
        # The LOO error and variance of each (expert, member) pair, in units of the member's noise.
        pair_residuals = np.zeros((2, len(partition.members)), np.float32)

        def fit_expert(expert: int) -> None:
            rows = partition.members[partition.get_member_slice(expert)]
            local_weights, coefficients = np.empty(0), inducing_posterior.coefficients
            if len(rows):
                local_features, noise = features[rows], dataset.noise[rows]
                cholesky = CholeskyFactor.from_kernel(
                    kernel, dataset.X[rows], noise, local_features
                )
                local_weights = cholesky.solve(targets[rows])
                coefficients = coefficients - la.matmul(local_features.T, local_weights)
                # The members at which this expert is blended are its last ones.
                blended = partition.get_member_slice(expert, partition.blend_count)
                start = len(rows) - (blended.stop - blended.start)
                variances = 1 / cholesky.compute_inverse_diagonal(len(rows) - start)
                errors = local_weights[start:] * variances
                pair_residuals[0, blended] = errors / np.sqrt(noise[start:])
                pair_residuals[1, blended] = variances / noise[start:]
            entries = slice(*indptr[expert : expert + 2])
            inducing_weights = inducing_points.compute_kernel_weights(coefficients)
            indices[entries] = np.concatenate([rows, inducing_points.indices])
            weights[entries] = np.concatenate([local_weights, inducing_weights])

        list(context.map_with_progress(fit_expert, range(len(partition))))
        mean = cls(
            points=dataset.X,
            metric=context.metric,
            centers=partition.centers,
            blend_count=partition.blend_count,
            indptr=indptr,
            indices=indices,
            weights=weights,
        )
        errors, variances = _blend_residuals(partition, pair_residuals, len(dataset))
        return mean, Residuals(errors * np.sqrt(dataset.noise), variances.clip(1) * dataset.noise)

    @cached_property
    def _engine_experts(self) -> engine.LocalExperts:
        return engine.LocalExperts(
            centers=self.metric.build_tree(self.centers),
            center_gradients=self.metric.compute_sq_distance_gradient(
                self.centers - self.centers[0]
            ),
            X=self.points,
            indptr=self.indptr,
            indices=self.indices,
            weights=self.weights,
            blend_count=self.blend_count,
        )

    def evaluate(
        self, kernel: CompiledEvaluator, X: Array, gradient: bool
    ) -> tuple[Array, Array | None]:
        """Return the (m,) values at X, and their (m, d) gradients or None."""
        result = self._engine_experts.evaluate(kernel.get_program(X), X, gradient)
        return result[:, 0], result[:, 1:] if gradient else None


def _blend_residuals(
    partition: OverlappingPartition, pair_residuals: NDArray[np.float32], row_count: int
) -> Array:
    """Average the (2, pairs) errors and variances over each row's experts, giving (2, row_count).

    Pairs with a variance of 0 were not computed, and get no weight.
    """
    sums = np.zeros((3, row_count))
    for pairs in iter_row_slices(pair_residuals.shape[1], 1, 2**22):
        weights = partition.blend_weights[pairs] * (pair_residuals[1, pairs] > 0)
        for total, values in zip(sums, [*pair_residuals[:, pairs], 1], strict=True):
            total += np.bincount(partition.members[pairs], weights * values, row_count)
    sums[:-1] /= sums[-1] + 1e-300
    return sums[:-1]
