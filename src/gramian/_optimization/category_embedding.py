"""Learns coordinates for categories, by the likelihood of one plain Matern.

This is the latent-variable GP of Zhang, Tao, Chen and Apley (2020). Each categorical feature
gains one dimension at a time, while the corrected Akaike criterion improves.
"""

from dataclasses import dataclass, replace
from itertools import compress
from math import inf
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import eigh
from scipy.optimize import minimize

from gramian._data.dataset import Dataset
from gramian._model.input_transforms import CategoryEmbedding
from gramian._solvers.cholesky import CholeskyFactor
from gramian._solvers.exact import compute_gradient_weights, compute_log_density
from gramian._utils import linalg as la
from gramian._utils.arrays import Array, IndexArray
from gramian._utils.statistics import compute_mean_std, compute_robust_std
from gramian.kernels import ConstantKernel, Matern
from gramian.kernels._engine_kernel import compile_kernel
from gramian.kernels._evaluators import CompiledEvaluator

MAX_EMBEDDED_CATEGORIES, _MAX_DIMENSIONS = 1_000, 4
_MAX_SINGLE_BLOCK_ROWS, _BLOCK_ROWS = 400, 128
_ROW_COUNT_RANGE, _ROWS_PER_CATEGORY = (1_600, 25_000), 25
_INITIAL_COORDINATE_STD = 0.3  # in length scales
# Gains in log likelihood per row: what a further dimension must add, and the optimizer's tolerance.
_DIMENSION_PENALTY, _TOLERANCE = 0.01, 5e-4
_LOG_OUTPUT_MARGIN = 0.2  # per row: the categories' effects are still noise when it is chosen
_EARLY_STOP_GAIN_FACTOR = 5
_AMPLITUDE_BOUNDS, _NOISE_BOUNDS, _INVERSE_LENGTH_BOUNDS = (-5.0, 9.0), (-18.0, 1.0), (-9.0, 4.0)


class _Parameters(NamedTuple):
    log_amplitude: float
    log_noise: float
    log_inverse_lengths: Array  # of the numeric columns
    coordinates: tuple[Array, ...] = ()  # for each dimension, a value for each category
    feature_indices: tuple[int, ...] = ()  # the categorical feature of each dimension

    def flatten(self) -> Array:
        variances = [self.log_amplitude, self.log_noise]
        return np.concatenate([variances, self.log_inverse_lengths, *self.coordinates])

    def unflatten(self, vector: Array) -> _Parameters:
        """Return parameters of this shape, with the values of `vector`."""
        sizes = [1, 1, len(self.log_inverse_lengths), *map(len, self.coordinates)]
        amplitude, noise, lengths, *coordinates, _ = np.split(vector, np.cumsum(sizes))
        return _Parameters(
            amplitude[0], noise[0], lengths, tuple(coordinates), self.feature_indices
        )

    def build_kernel(self) -> CompiledEvaluator:
        return compile_kernel(ConstantKernel(np.exp(self.log_amplitude)) * Matern(nu=2.5) + 1)


class _Optimum(NamedTuple):
    parameters: _Parameters
    log_posterior: float


@dataclass(frozen=True)
class _EmbeddingObjective:
    """A block composite likelihood, with a standard normal prior on the coordinates."""

    X_numeric: Array  # standardized
    codes: list[IndexArray]
    category_counts: list[int]
    z: Array
    blocks: list[IndexArray]

    def build_initial_parameters(self) -> _Parameters:
        count = self.X_numeric.shape[1]
        return _Parameters(0.0, -3.0, np.full(count, -np.log(count + 3) / 2))

    def _build_points(self, parameters: _Parameters) -> Array:
        dimensions = zip(parameters.feature_indices, parameters.coordinates, strict=True)
        numeric = self.X_numeric * np.exp(parameters.log_inverse_lengths)
        return np.column_stack(
            [numeric, *(values[self.codes[index]] for index, values in dimensions)]
        )

    def _evaluate_block(
        self, parameters: _Parameters, kernel: CompiledEvaluator, Z: Array, z: Array
    ) -> tuple[float, float, Array]:
        """Return the log likelihood, the quadratic form, and the likelihood's derivative by K."""
        cholesky = CholeskyFactor.from_kernel(
            kernel, Z, np.full(len(Z), np.exp(parameters.log_noise))
        )
        alpha = cholesky.solve(z)
        value = compute_log_density(cholesky, z, alpha)
        return (
            value,
            float(alpha @ z),
            la.mirror_lower(compute_gradient_weights(cholesky, alpha).T).T,
        )

    def _compute_loss(self, vector: Array, template: _Parameters) -> tuple[float, Array]:
        """Return the negative log posterior and its gradient."""
        parameters = template.unflatten(vector)
        Z, kernel = self._build_points(parameters), parameters.build_kernel()
        point_gradients = np.zeros(Z.shape)
        value = amplitude_gradient = noise_gradient = 0.0
        for rows in self.blocks:
            points = Z[rows]
            block_value, quadratic_form, W = self._evaluate_block(
                parameters, kernel, points, self.z[rows]
            )
            point_gradients[rows] = 2 * kernel.compute_weighted_input_gradient(points, points, W)
            by_noise = float(np.exp(parameters.log_noise) * W.trace())
            value, noise_gradient = value + block_value, noise_gradient + by_noise
            amplitude_gradient += (quadratic_form - len(rows)) / 2 - by_noise - W.sum()
        count = self.X_numeric.shape[1]
        dimensions = zip(
            parameters.feature_indices,
            parameters.coordinates,
            point_gradients.T[count:],
            strict=True,
        )
        gradient = _Parameters(
            amplitude_gradient,
            noise_gradient,
            (point_gradients * Z)[:, :count].sum(axis=0),
            tuple(
                np.bincount(self.codes[index], weights, len(values)) - values
                for index, values, weights in dimensions
            ),
        )
        return sum(
            values @ values for values in parameters.coordinates
        ) / 2 - value, -gradient.flatten()

    def maximize(self, start: _Parameters, incumbent_value: float = -inf) -> _Optimum:
        """Run L-BFGS-B, and stop early if `incumbent_value` is out of reach."""
        bounds = [
            _AMPLITUDE_BOUNDS,
            _NOISE_BOUNDS,
            *[_INVERSE_LENGTH_BOUNDS] * self.X_numeric.shape[1],
        ]
        bounds += [(-inf, inf)] * sum(map(len, start.coordinates))
        losses = [inf] * 3

        def check_convergence(intermediate_result: Any) -> None:
            losses.append(intermediate_result.fun)
            gain = losses[-4] - losses[-1]
            is_outmatched = _EARLY_STOP_GAIN_FACTOR * gain < incumbent_value + losses[-1]
            if (len(losses) > 10 and is_outmatched) or gain < 3 * _TOLERANCE * len(self.z):
                raise StopIteration

        result = minimize(
            self._compute_loss,
            start.flatten(),
            (start,),
            "L-BFGS-B",
            jac=True,
            bounds=bounds,
            callback=check_convergence,
            options={"maxiter": 100, "maxcor": 30},
        )
        return _Optimum(start.unflatten(result.x), -result.fun)

    def add_dimension(self, optimum: _Optimum, index: int) -> _Optimum:
        """Fit one more dimension of feature `index`, from the direction of greatest curvature."""
        parameters, codes, size = optimum.parameters, self.codes[index], self.category_counts[index]
        Z, kernel = self._build_points(parameters), parameters.build_kernel()
        curvature = np.zeros((size, size))
        for rows in self.blocks:
            W = self._evaluate_block(parameters, kernel, Z[rows], self.z[rows])[2]
            np.add.at(curvature, (codes[rows, None], codes[rows]), W * Matern(nu=1.5)(Z[rows]))
        curvature -= np.diag(curvature.sum(axis=1))
        roots = np.sqrt(np.bincount(codes, minlength=size) + 1)
        # Translating all categories changes nothing, so that direction is ranked last.
        curvature = curvature / roots / roots[:, None]
        curvature -= np.abs(curvature).max() * np.outer(roots, roots)
        values = eigh(curvature, subset_by_index=[size - 1] * 2)[1][:, 0] / roots
        values *= _INITIAL_COORDINATE_STD / (values[codes].std() or 1)
        starts = [parameters]
        if len(self.blocks) == 1:  # so few rows may have led the last fit to a poor optimum
            starts.append(self.build_initial_parameters())
        coordinates, indices = (
            (*parameters.coordinates, values),
            (*parameters.feature_indices, index),
        )
        starts = [
            start._replace(coordinates=coordinates, feature_indices=indices) for start in starts
        ]
        bound = -inf
        if index in parameters.feature_indices:
            bound = self.compute_score(optimum) + self._compute_penalty(starts[0])
        return max(
            (self.maximize(start, bound) for start in starts), key=lambda fit: fit.log_posterior
        )

    def compute_score(self, optimum: _Optimum) -> float:
        return optimum.log_posterior - self._compute_penalty(optimum.parameters)

    def _compute_penalty(self, parameters: _Parameters) -> float:
        n, p = len(self.z), _count_free_coordinates(parameters)
        further_count = len(parameters.feature_indices) - len(set(parameters.feature_indices))
        return p * n / max(n - p - 1, 1e-9) + _DIMENSION_PENALTY * n * further_count


def _count_free_coordinates(parameters: _Parameters) -> int:
    return sum(len(values) - 1 for values in parameters.coordinates)


def _fit_numeric_columns(
    X: Array, y: Array, codes: list[IndexArray], category_counts: list[int]
) -> tuple[_EmbeddingObjective, _Optimum]:
    """Fit y, or its logarithm if that is much more likely, without the categories."""
    stds = compute_robust_std(X)
    X = (X - X[0])[:, stds > 0] / stds[stds > 0] if stds.any() else np.zeros((len(X), 1))
    block_count = len(y) // _BLOCK_ROWS if len(y) > _MAX_SINGLE_BLOCK_ROWS else 1
    blocks, fits = np.array_split(np.arange(len(y)), block_count), []
    targets = [(y, 0.0)]
    if y.min() > 0:
        targets.append((np.log(y), -np.log(y).sum() - _LOG_OUTPUT_MARGIN * len(y)))
    for values, offset in targets:
        mean, std = compute_mean_std(values)
        objective = _EmbeddingObjective(X, codes, category_counts, (values - mean) / std, blocks)
        optimum = objective.maximize(objective.build_initial_parameters())
        fits.append((optimum.log_posterior + offset - len(y) * np.log(std), objective, optimum))
    return max(fits, key=lambda fit: fit[0])[1:]


def _select_dimensions(objective: _EmbeddingObjective, optimum: _Optimum) -> _Parameters:
    """Add dimensions to the features in turn, for as long as that improves the score."""
    queue = list(range(len(objective.codes)))
    rejected: list[int] = []
    while queue:
        index = queue.pop(0)
        count = optimum.parameters.feature_indices.count(index)
        if count < min(_MAX_DIMENSIONS, objective.category_counts[index] - 1):
            candidate = objective.add_dimension(optimum, index)
            if objective.compute_score(candidate) > objective.compute_score(optimum):
                # This feature's effect may have hidden those of the rejected ones.
                optimum, queue, rejected = candidate, [*queue, *rejected, index], []
            elif count == 0:
                rejected.append(index)
    return optimum.parameters


def fit_category_embedding(
    rows: Dataset, embedding: CategoryEmbedding, pooled_codes: dict[int, IndexArray]
) -> CategoryEmbedding:
    """Return `embedding` with learned coordinates for the columns that are keys of `pooled_codes`.

    Categories with the same pooled code share a point. `rows` are in random order.
    """
    counts = [int(codes.max()) + 1 for codes in pooled_codes.values()]
    rows = rows.take(slice(np.clip(_ROWS_PER_CATEGORY * max(counts), *_ROW_COUNT_RANGE)))
    row_codes = [
        codes[rows.X[:, column].astype(np.int64)] for column, codes in pooled_codes.items()
    ]
    is_fixed = ~np.isin(embedding.source_features, list(pooled_codes))
    X = embedding.transform(rows.X)[:, np.flatnonzero(is_fixed)]
    parameters = _select_dimensions(*_fit_numeric_columns(X, rows.y, row_codes, counts))
    tables = dict(zip(embedding.columns, embedding.embeddings, strict=True))
    for index, (column, codes) in enumerate(pooled_codes.items()):
        dimensions = compress(parameters.coordinates, np.equal(parameters.feature_indices, index))
        points = np.column_stack(list(dimensions) or [np.zeros(counts[index])])
        points -= points[row_codes[index]].mean(axis=0)
        principal_axes = np.linalg.svd(points[row_codes[index]], full_matrices=False)[2]
        tables[column] = (points @ principal_axes.T)[codes]
    return replace(
        embedding,
        embeddings=list(tables.values()),
        parameter_count=_count_free_coordinates(parameters),
    )
