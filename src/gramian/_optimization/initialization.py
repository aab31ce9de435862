"""Detection of degenerate fits, and initial hyperparameters scaled to the data."""

from collections.abc import Iterator
from itertools import chain, product
from typing import Any

import numpy as np
from scipy.special import entr
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Kernel

from gramian._core import engine
from gramian._optimization.lbfgs import Optimum
from gramian._solvers.laplace import BinaryDataset
from gramian._utils.arrays import Array
from gramian._utils.statistics import (
    compute_local_scale,
    compute_median_spacing,
    compute_robust_std,
    subsample_rows,
)
from gramian.kernels import Product, Sum, WhiteKernel
from gramian.kernels._engine_kernel import build_evaluator
from gramian.kernels._operators import (
    find_free_parameters,
    find_leaves_with_columns,
    split_operands,
)
from gramian.kernels._parameters import DEFAULT_BOUNDS, Parameter, Role

# Initial length scales, as multiples of the typical distance between points.
_LENGTH_SCALE_MULTIPLIERS = (3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.003)
# Initial noise variances, as fractions of the variance of y. With only the smallest, length
# scales collapse on noisy data.
_NOISE_FRACTIONS = (0.05, 0.5, 0.9)
_LATENT_AMPLITUDE = 2.0  # of a classifier's latent function, in log odds


def _get_values(leaf: Kernel, parameter: Parameter) -> Array:
    """Return the hyperparameter's value as a 1-D array."""
    return np.ravel(getattr(leaf, parameter.name))


def _has_default_bounds(leaf: Kernel, parameter: Parameter) -> bool:
    return np.array_equal(getattr(leaf, parameter.bounds_name), DEFAULT_BOUNDS)


def _reduce_if_isotropic(length_scales: Array, feature_scales: Array) -> Array:
    """Return `feature_scales`, or their root mean square if there is only one length scale."""
    if len(length_scales) > 1:
        return feature_scales
    return np.sqrt(np.mean(feature_scales**2, keepdims=True))


def _is_at_default_bound(leaf: Kernel, parameter: Parameter, data_scale: Any) -> Any:
    """Return a mask of the values at the default bound on the side of an extreme `data_scale`."""
    values = _get_values(leaf, parameter)
    at_lower_bound = (values < 1.1 * DEFAULT_BOUNDS[0]) & (data_scale < 0.01)
    at_upper_bound = (values > DEFAULT_BOUNDS[1] / 1.1) & (data_scale > 100)
    return (at_lower_bound | at_upper_bound) & _has_default_bounds(leaf, parameter)


def _has_degenerate_length_scale(initial_kernel: Kernel, fitted_kernel: Kernel, X: Array) -> bool:
    """Return whether a length scale stalled, collapsed, or is limited by a default bound."""
    feature_stds, spacings = compute_robust_std(X), compute_median_spacing(X)[0]
    initial_leaves = find_leaves_with_columns(initial_kernel, X.shape[1])
    fitted_leaves = find_leaves_with_columns(fitted_kernel, X.shape[1])
    for (initial_leaf, columns), (leaf, _) in zip(initial_leaves, fitted_leaves, strict=True):
        for _, parameter in find_free_parameters(leaf, Role.LENGTH):
            length_scales = _get_values(leaf, parameter)
            stds = _reduce_if_isotropic(length_scales, feature_stds[columns])
            unchanged = np.abs(np.log(length_scales / _get_values(initial_leaf, parameter))) < 0.01
            stalled = unchanged & ((stds > 30 * length_scales) | (length_scales > 30 * stds))
            collapsed = length_scales < _reduce_if_isotropic(length_scales, spacings[columns]) / 5
            at_bound = _is_at_default_bound(leaf, parameter, stds)
            if ((stalled | collapsed | at_bound) & (stds > 0)).any():
                return True
    return False


def _is_degenerate_regression(initial_kernel: Kernel, optimum: Optimum, X: Array, y: Array) -> bool:
    """Return whether `optimum` is no better than white noise or has a degenerate hyperparameter.

    `y` has shape (n_samples, n_targets).
    """
    variances = y.var(axis=0)
    if not variances.any():
        return False
    variances[variances == 0] = variances.max()
    null_log_likelihood = -0.5 * len(y) * (np.log(2 * np.pi * variances) + 1).sum()
    variance_parameters = find_free_parameters(optimum.kernel, Role.AMPLITUDE, Role.NOISE)
    return (
        optimum.value < null_log_likelihood + 1 + 0.01 * y.size
        or any(
            _is_at_default_bound(leaf, parameter, np.mean(y**2)).any()
            for leaf, parameter in variance_parameters
        )
        or _has_degenerate_length_scale(initial_kernel, optimum.kernel, X)
    )


def _set_clipped_parameter(leaf: Kernel, parameter: Parameter, value: Any, data_scale: Any) -> None:
    """Set a free hyperparameter within its bounds, after widening default ones by `data_scale`."""
    if _has_default_bounds(leaf, parameter):
        low, high = DEFAULT_BOUNDS
        bounds = float(low * min(1, np.min(data_scale))), float(high * max(1, np.max(data_scale)))
        setattr(leaf, parameter.bounds_name, bounds)
    value = np.clip(value, *getattr(leaf, f"hyperparameter_{parameter.name}").bounds.T)
    setattr(leaf, parameter.name, value.item() if value.size == 1 else value)


def _initialize_input_scales(
    kernel: Kernel, X: Array, feature_scales: Array, multiplier: float
) -> Kernel:
    """Return a copy whose length scales, embeddings and offsets are scaled to `X`.

    Length scales are proportional to `multiplier` times `feature_scales`, of shape (n_features,).
    """
    kernel = clone(kernel)
    # A constant feature gets so long a scale that a change in its value has almost no effect.
    nonzero_scales = np.where(feature_scales > 0, feature_scales, 1e3 * np.maximum(np.abs(X[0]), 1))
    for leaf, columns in find_leaves_with_columns(kernel, X.shape[1]):
        for _, parameter in find_free_parameters(leaf, Role.LENGTH):
            scale = _reduce_if_isotropic(_get_values(leaf, parameter), feature_scales[columns])
            scale = np.where(scale > 0, scale, _reduce_if_isotropic(scale, nonzero_scales[columns]))
            _set_clipped_parameter(leaf, parameter, multiplier * len(columns) ** 0.5 * scale, scale)
            multiplier /= 3  # breaks the symmetry between the summands of a sum
        for _, parameter in find_free_parameters(leaf, Role.DIRECTIONS):
            R = _get_values(leaf, parameter).reshape(-1, len(columns))
            R = R if R.any() else 1 + np.eye(*R.shape)
            R = R / (nonzero_scales[columns] * np.linalg.norm(R) * multiplier)
            shape = np.shape(getattr(leaf, parameter.name))
            setattr(leaf, parameter.name, np.clip(R.ravel(), *leaf.bounds.T).reshape(shape))
        for _, parameter in find_free_parameters(leaf, Role.OFFSET):
            root_mean_square = np.sqrt(np.mean(X[:, columns] ** 2)) or 1.0
            _set_clipped_parameter(leaf, parameter, root_mean_square, root_mean_square)
    return kernel


def _initialize_variances(kernel: Kernel, X: Array, y: Array, noise_fraction: float) -> Kernel:
    """Return a copy scaled to `y`, with `noise_fraction` of its variance attributed to noise."""
    kernel = clone(kernel)
    second_moment, variance = np.mean(y**2) or 1.0, np.mean(y.var(axis=0)) or 1.0
    for summand in split_operands(kernel, Sum):
        operands = split_operands(summand, Product)
        is_noise = any(isinstance(operand, WhiteKernel) for operand in operands)
        variance_parameters = [
            (leaf, parameter)
            for leaf, parameter in find_free_parameters(summand, Role.AMPLITUDE, Role.NOISE)
            if any(leaf is operand for operand in operands)
        ]
        for leaf, parameter in variance_parameters[:1]:
            setattr(leaf, parameter.name, np.ones(np.shape(getattr(leaf, parameter.name))))
            prior_variance = build_evaluator(summand).compute_variance(X[:100]).mean() or 1
            scale = (variance if is_noise else second_moment) / prior_variance
            fraction = noise_fraction if is_noise else 1 - noise_fraction * variance / second_moment
            value = fraction * scale * _get_values(leaf, parameter)
            _set_clipped_parameter(leaf, parameter, value, scale)
    return kernel


def _estimate_active_subspace(Z: Array, y: Array) -> Array:
    """Return the principal directions of local linear fits' gradients on standardized inputs `Z`.

    Each row is a direction times its singular value, in decreasing order.
    """
    n_neighbors = min(len(Z), 5 * Z.shape[1] + 5)
    n_fits = np.clip(2**22 // (n_neighbors * Z.shape[1]), 1, 200)
    centers = Z[:: -(-len(Z) // n_fits)].copy()
    neighbor_indices = engine.Tree(Z, np.ones(Z.shape[1])).search(centers, n_neighbors)[0]
    offsets = Z[neighbor_indices] - Z[neighbor_indices].mean(axis=1, keepdims=True)
    local_targets = y.reshape(len(y), -1)[neighbor_indices]
    gradients = np.hstack(list(np.linalg.pinv(offsets, 1e-8) @ local_targets))
    _, singular_values, directions = np.linalg.svd(gradients.T, full_matrices=False)
    return singular_values[:, None] * directions


def _initialize_embeddings(kernel: Kernel, X: Array, y: Array, feature_stds: Array) -> list[Kernel]:
    """Return `kernel` and, if it has free embeddings, a copy with the active subspace as those."""
    initialized, kernels = clone(kernel), [kernel]
    divisors = np.where(feature_stds > 0, feature_stds, np.inf)
    for leaf, columns in find_leaves_with_columns(initialized, X.shape[1]):
        for _, parameter in find_free_parameters(leaf, Role.DIRECTIONS):
            Z = (X - X[0]).take(columns, axis=1) / divisors[columns]
            shape = np.shape(getattr(leaf, parameter.name))
            setattr(leaf, parameter.name, np.resize(_estimate_active_subspace(Z, y), shape))
            kernels = [kernel, initialized]
    return kernels


def generate_initial_kernels(kernel: Kernel, X: Array, y: Array) -> Iterator[list[Kernel]]:
    """Yield grids of copies of `kernel` over length scale (decreasing) and noise (increasing).

    There is one grid for each initial embedding and each estimate of the feature scales.
    """
    X, y, feature_stds = subsample_rows(X), subsample_rows(y), compute_robust_std(X)
    scale_estimates = np.unique([feature_stds, compute_local_scale(X)], axis=0)
    noise_fractions = _NOISE_FRACTIONS if find_free_parameters(kernel, Role.NOISE) else (0.0,)
    templates = _initialize_embeddings(kernel, X, y, feature_stds)
    for template, feature_scales in product(templates, scale_estimates):
        scaled_kernels = [
            _initialize_input_scales(template, X, feature_scales, multiplier)
            for multiplier in _LENGTH_SCALE_MULTIPLIERS
        ]
        # Variances do not depend on the length scales, so the two are initialized separately.
        variance_kernels = [
            _initialize_variances(scaled_kernels[0], X, y, fraction) for fraction in noise_fractions
        ]
        thetas = np.array([scaled_kernel.theta for scaled_kernel in scaled_kernels])
        is_input_scale = (thetas != thetas[0]).any(axis=0)
        yield [
            variance_kernel.clone_with_theta(np.where(is_input_scale, theta, variance_kernel.theta))
            for theta, variance_kernel in product(thetas, variance_kernels)
        ]


def _list_initial_kernels(kernel: Kernel, X: Array, y: Array) -> list[Kernel]:
    """Return the grids of `generate_initial_kernels` as one list."""
    return list(chain.from_iterable(generate_initial_kernels(kernel, X, y)))


def generate_regression_retry_kernels(
    X: Array, y: Array, initial_kernel: Kernel, optimum: Optimum
) -> list[Kernel]:
    """Return initial kernels for a second run, or none unless `optimum` is degenerate."""
    if not _is_degenerate_regression(initial_kernel, optimum, X, y):
        return []
    return _list_initial_kernels(initial_kernel, X, y)


def generate_classification_retry_kernels(
    data: BinaryDataset, initial_kernel: Kernel, optimum: Optimum
) -> list[Kernel]:
    """Return initial kernels for a second run, or none unless `optimum` is degenerate.

    It is degenerate if it is no better than the class frequency or has a degenerate length scale.
    """
    positive_fraction = np.average(data.signs > 0, weights=data.sample_weights)
    entropy = entr(positive_fraction) + entr(1 - positive_fraction)
    null_log_likelihood = -data.sample_weights.sum() * entropy
    exceeds_null = optimum.value > null_log_likelihood + 1 + 0.01 * data.sample_weights.sum()
    if exceeds_null and not _has_degenerate_length_scale(initial_kernel, optimum.kernel, data.X):
        return []
    return _list_initial_kernels(initial_kernel, data.X, _LATENT_AMPLITUDE * data.signs[:, None])
