"""Approximate log marginal likelihoods of a subsample, with their gradient and information.

The block composite likelihood is exact within a few large blocks, so it captures long-range
correlation. The Vecchia likelihood conditions many points on a few preceding neighbors each,
so it covers the whole domain.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from gramian._core import engine
from gramian._data.dataset import Dataset
from gramian._model.input_transforms import InputJacobian
from gramian._model.model import GPModel
from gramian._model.parameters import ParameterVector
from gramian._optimization.subsample import GroupedSubsample
from gramian._solvers.cholesky import CholeskyFactor
from gramian._solvers.exact import compute_gradient_weights, compute_log_density
from gramian._utils import linalg as la
from gramian._utils.arrays import Array, IndexArray
from gramian._utils.parallel import map_threads
from gramian.kernels._evaluators import Evaluator

# For a standard normal z, 1 / E[z^2 / (1 + z^2)^2]; it is about the same for (z^2 - 1)^2 / 2.
_DOWNWEIGHTING_CORRECTION = 6.0
_ROUNDOFF_NUGGETS = 100  # a variance below this many nuggets is mostly round-off


class ObjectiveValue(NamedTuple):
    """A log likelihood. Its derivatives are None if not requested or if it is not finite."""

    value: float
    quadratic_form: float = 0.0  # y^T K^-1 y
    gradient: Any = None
    information: Any = None


class ParameterJacobians(NamedTuple):
    """How the noise and the points depend on parameters that are not the latent kernel's."""

    parameters: ParameterVector
    noise: Array  # (n,): by the log noise variance
    inputs: InputJacobian

    def take(self, indices: IndexArray) -> Self:
        inputs = self.inputs._replace(derivatives=self.inputs.derivatives[:, indices])
        return self._replace(noise=self.noise[indices], inputs=inputs)


@dataclass(frozen=True, eq=False)
class Objective(ABC):
    subsample: GroupedSubsample  # only the groups in use, so that the cost does not grow with n
    weights: Array  # how many times the density of each group is counted
    group_indices: IndexArray  # a row for each block or conditional, padded with -1

    # Whether it can identify a trend or a sum of kernels, and differentiate by the points.
    supports_long_range_terms: ClassVar[bool]

    @abstractmethod
    def _evaluate_means(
        self, kernel: Evaluator, dataset: Dataset, jacobians: ParameterJacobians | None
    ) -> ObjectiveValue:
        """Return the likelihood of the group means in `dataset`, with derivatives if `jacobians`
        is given."""

    @cached_property
    def row_count(self) -> float:
        """The number of rows whose density is counted."""
        return np.sum(self.weights * self.subsample.groups.sum_by_group())

    @cached_property
    def _cache(self) -> dict[str, tuple[Any, Any]]:
        return {}

    def _memoize[T](self, name: str, key: Any, compute: Callable[[], T]) -> T:
        """Return `compute()`, or its last result if the entry `name` had the same key."""
        if name not in self._cache or self._cache[name][0] != key:
            self._cache[name] = key, compute()
        return self._cache[name][1]

    def evaluate(
        self, model: GPModel, *, derivatives: ParameterVector | None = None
    ) -> ObjectiveValue:
        """Return the log likelihood of y in its own units, and its derivatives by `derivatives`."""
        X, noise_variance = self.subsample.X, model.likelihood.variance
        statistics = self._memoize(
            "statistics",
            (model.output, model.heteroscedastic_noise),
            lambda: self.subsample.compute_statistics(model),
        )
        key = model.embedding, model.features
        Z = self._memoize("points", key, lambda: model.transform_inputs(X))
        dataset = Dataset(
            X=Z, y=statistics.means, noise=statistics.compute_mean_noise(noise_variance)
        )
        jacobians = None
        if derivatives is not None:
            inputs = model.embedding.compute_parameter_jacobian(X)
            if "warp" in derivatives.blocks:
                inputs = model.features.compute_parameter_jacobian(model.embedding.transform(X))
            noise = noise_variance * statistics.noise_multipliers / statistics.counts
            jacobians = ParameterJacobians(derivatives, noise, inputs)
        result = self._evaluate_means(model.build_jittered_evaluator(), dataset, jacobians)
        within = statistics.compute_within_group_likelihood(noise_variance, self.weights)
        if derivatives and model.has_free_noise and result.gradient is not None:
            indices = derivatives.slices["noise_variance"]
            result.gradient[indices] += within.gradient
            result.information[indices, indices] += within.information
        return result._replace(
            value=result.value + within.value + np.sum(self.weights * statistics.log_jacobians),
            quadratic_form=result.quadratic_form + within.quadratic_form,
        )


def _drop_unused_groups(
    subsample: GroupedSubsample, indices: IndexArray
) -> tuple[GroupedSubsample, IndexArray]:
    """Return the groups that occur in `indices`, and `indices` renumbered. -1 stays -1."""
    is_used = np.zeros(len(subsample) + 1, dtype=bool)
    is_used[indices] = True
    is_used = is_used[:-1]
    new_indices = np.append(np.cumsum(is_used) - 1, -1)[indices]
    return subsample if is_used.all() else subsample.take(np.flatnonzero(is_used)), new_indices


class BlockLikelihood(Objective):
    """The sum of the exact log likelihoods of blocks, which may overlap."""

    supports_long_range_terms = True

    @classmethod
    def from_blocks(cls, subsample: GroupedSubsample, blocks: IndexArray) -> Self:
        subsample, blocks = _drop_unused_groups(subsample, blocks)
        return cls(subsample, np.bincount(blocks.ravel()).astype(float), blocks)

    @classmethod
    def from_random_subset(cls, subsample: GroupedSubsample, size: int) -> Self:
        """Return the exact likelihood of at most `size` groups."""
        return cls.from_blocks(subsample, np.arange(min(size, len(subsample)))[None])

    @classmethod
    def from_multiscale_neighborhoods(
        cls, subsample: GroupedSubsample, model: GPModel, block_count: int, block_size: int
    ) -> Self:
        """Each block is a neighborhood in a random subset; the subsets grow from one block to all.

        A block so dense that its conditional variances are round-off is replaced by a random one.
        """
        Z = model.transform_inputs(subsample.X)
        subset_sizes = np.geomspace(block_size, len(Z), block_count).round().astype(np.int64)
        tree = model.build_metric(Z).build_tree(Z)
        blocks = tree.search(Z[:block_count], block_size, subset_sizes)[0]
        for index, block in enumerate(blocks):
            nugget = model.compute_nugget(Z[block])
            if model.likelihood.variance < _ROUNDOFF_NUGGETS * nugget.min():
                L = CholeskyFactor.from_kernel(model.evaluator, Z[block], nugget).L
                if np.median(L.diagonal() ** 2 / nugget) < _ROUNDOFF_NUGGETS:
                    block[:] = (index * block_size + np.arange(block_size)) % len(Z)
        return cls.from_blocks(subsample, blocks)

    def _evaluate_means(
        self, kernel: Evaluator, dataset: Dataset, jacobians: ParameterJacobians | None
    ) -> ObjectiveValue:
        def evaluate_block(block: IndexArray) -> ObjectiveValue:
            return _evaluate_block(kernel, dataset.take(block), jacobians and jacobians.take(block))

        results = map_threads(evaluate_block, list(self.group_indices))
        return ObjectiveValue._make(
            None if any(value is None for value in values) else sum(values)
            for values in zip(*results, strict=True)
        )


def _whiten_input_derivatives(
    kernel: Evaluator, Z: Array, cholesky: CholeskyFactor, alpha: Array, jacobian: InputJacobian
) -> Array:
    """Return L^-1 v for each input parameter, where v is the change of the posterior mean at Z.

    The second derivative of K cancels the rest of dK alpha, which would make steps far too short
    on smooth data. A translation of all points changes nothing, and is projected out.
    """
    mean_gradients = kernel.compute_weighted_input_gradient(Z, Z, alpha)[:, jacobian.columns]
    changes = la.solve_triangular(cholesky.L, jacobian.derivatives.T * mean_gradients)
    translations = la.solve_triangular(cholesky.L, mean_gradients)
    norms = la.compute_squared_norms(translations.T) + 1e-300
    return changes - translations * (changes * translations).sum(axis=0) / norms


def _evaluate_block(
    kernel: Evaluator, dataset: Dataset, jacobians: ParameterJacobians | None
) -> ObjectiveValue:
    """Return the exact log likelihood of `dataset`.

    The information is the average information of Gilmour, Thompson and Cullis (1995):
    v_i^T K^-1 v_j / 2, with v_i = dK/dtheta_i K^-1 y.
    """
    Z = dataset.X
    cholesky = next(CholeskyFactor.iter_factorizations(kernel, Z, dataset.noise + 1e-300), None)
    if cholesky is None:
        return ObjectiveValue(-np.inf)
    alpha = cholesky.solve(dataset.y)
    result = ObjectiveValue(
        compute_log_density(cholesky, dataset.y, alpha), np.sum(alpha * dataset.y)
    )
    if jacobians is None:
        return result
    assemble, inputs = jacobians.parameters.assemble_derivatives, jacobians.inputs
    changes = assemble(
        latent=kernel.compute_theta_products(Z, alpha),
        noise=(jacobians.noise * alpha)[:, None],
        warp=np.zeros(inputs.derivatives.shape[::-1]),
    )
    whitened = la.solve_triangular(cholesky.L, changes)
    if len(inputs.columns):
        indices = jacobians.parameters.slices["warp"]
        whitened[:, indices] = _whiten_input_derivatives(kernel, Z, cholesky, alpha, inputs)
    W = compute_gradient_weights(cholesky, alpha)
    kernel_gradient, warp_gradient = kernel.contract_gradient(Z, W), np.empty(0)
    if len(inputs.columns):
        point_gradients = kernel.compute_weighted_input_gradient(Z, Z, la.mirror_lower(W.T).T)
        warp_gradient = 2 * np.sum(inputs.derivatives * point_gradients.T[inputs.columns], axis=1)
    noise_gradient = np.sum(W.diagonal() * jacobians.noise, keepdims=True)
    return result._replace(
        gradient=assemble(latent=kernel_gradient, noise=noise_gradient, warp=warp_gradient),
        information=la.matmul(whitened.T, whitened) / 2,
    )


def find_conditioning_sets(
    tree: engine.Tree, Z: Array, indices: IndexArray, n_neighbors: int
) -> IndexArray:
    """Return a row for each of `indices`: its nearest preceding points in Z, and then itself."""
    return np.column_stack([tree.search(Z[indices], n_neighbors, indices)[0], indices])


class VecchiaLikelihood(Objective):
    """The sum of conditional log densities, each of a point given its preceding neighbors."""

    supports_long_range_terms = False

    @classmethod
    def from_conditioning_sets(cls, subsample: GroupedSubsample, sets: IndexArray) -> Self:
        subsample, sets = _drop_unused_groups(subsample, sets)
        weights = np.bincount(sets[:, -1], minlength=len(subsample)).astype(float)
        return cls(subsample, weights, sets)

    @classmethod
    def from_ordering(
        cls, subsample: GroupedSubsample, model: GPModel, conditional_count: int, n_neighbors: int
    ) -> Self:
        """Take the conditionals evenly from the subsample's order, in the kernel's metric."""
        Z = model.transform_inputs(subsample.X)
        indices = np.linspace(0, len(Z) - 1, min(len(Z), conditional_count)).round()
        tree, n_neighbors = model.build_metric(Z).build_tree(Z), min(n_neighbors, len(Z) - 1)
        sets = find_conditioning_sets(tree, Z, indices.astype(np.int64), n_neighbors)
        return cls.from_conditioning_sets(subsample, sets)

    def _evaluate_means(
        self, kernel: Evaluator, dataset: Dataset, jacobians: ParameterJacobians | None
    ) -> ObjectiveValue:
        """The information is the outer product of the conditionals' gradients, in which large
        residuals are downweighted. The derivatives by warp parameters are reported as 0."""
        conditionals = _compute_conditionals(
            kernel, dataset, self.group_indices, jacobians.noise if jacobians else None
        )
        squares = conditionals[:, 0] ** 2
        result = ObjectiveValue(conditionals[:, 1].sum() - squares.sum() / 2, squares.sum())
        if not np.isfinite(result.value):
            return ObjectiveValue(-np.inf)
        if jacobians is None:
            return result
        gradients = jacobians.parameters.assemble_derivatives(
            latent=conditionals[:, 2:-1],
            noise=conditionals[:, -1:],
            warp=np.zeros((len(squares), len(jacobians.inputs.columns))),
        )
        downweighted = gradients / (1 + squares[:, None])
        information = _DOWNWEIGHTING_CORRECTION * la.matmul(downweighted.T, downweighted)
        return result._replace(gradient=gradients.sum(axis=0), information=information)


def _compute_conditionals(
    kernel: Any, dataset: Dataset, sets: IndexArray, noise_derivatives: Array | None
) -> Array:
    """Call `engine.compute_vecchia_conditionals` with the least jitter that makes all finite."""
    X, program = dataset.X, kernel.get_program(dataset.X)
    for jitter in la.iter_jitters(lambda: kernel.compute_variance(X).mean()):
        conditionals = engine.compute_vecchia_conditionals(
            program, X, dataset.y, dataset.noise + jitter, sets, noise_derivatives
        )
        if np.isfinite(conditionals[:, :2]).all():
            break
    return conditionals
