"""The default kernels, and functions that derive one from another."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Kernel

from gramian._model.model import GPModel
from gramian._utils.arrays import Array, IndexArray
from gramian._utils.statistics import compute_local_scale, compute_robust_std, subsample_rows
from gramian.kernels import AdditiveMatern, ConstantKernel, Matern, ProductMatern, WhiteKernel
from gramian.kernels._operators import find_free_parameters, find_leaves
from gramian.kernels._parameters import Role

STRUCTURES = ("joint", "product", "additive", "two_scales")
INACTIVE_LENGTH_SCALE = 1e30
# Relative to the variance of y, and to the standard deviation of a column.
NOISE_BOUNDS = (1e-13, 10.0)
_AMPLITUDE_BOUNDS = (1e-10, 1e6)
_MIN_BINARY_LENGTH_SCALE = 1.5  # over the gap between the two values
_LENGTH_SCALE_BOUNDS = (1e-5, 1e5)
_MATERN_CLASSES = Matern, ProductMatern, AdditiveMatern


@dataclass(frozen=True, eq=False)
class DataScales:
    """The scales of the data as the signal kernel sees it, and kernels with bounds to match."""

    Z: Array
    target_second_moment: float
    is_categorical: Any = False  # a mask of the columns that embed unordered categories

    @classmethod
    def from_model(cls, model: GPModel, X: Array, target_second_moment: float) -> Self:
        Z = model.transform_inputs(subsample_rows(X))
        columns = model.features.active_columns
        is_categorical = model.embedding.find_categorical_outputs(columns)
        return cls(Z[:, : len(columns)].copy(), target_second_moment, is_categorical)

    @cached_property
    def column_stds(self) -> Array:
        """The coordinates of a category count as standardized together."""
        stds = compute_robust_std(self.Z)
        return np.where((stds > 0) & np.logical_not(self.is_categorical), stds, 1)

    @cached_property
    def local_scales(self) -> Array:
        """As `column_stds`, but within the clusters of a clustered column."""
        scales = compute_local_scale(self.Z)
        return np.where((scales > 0) & np.logical_not(self.is_categorical), scales, 1)

    @cached_property
    def length_scale_bounds(self) -> Array:
        """No row shows what lies between a column's only two values, so that is kept smooth."""
        bounds = np.column_stack([self.local_scales, self.column_stds]) * _LENGTH_SCALE_BOUNDS
        low, high = self.Z.min(axis=0), self.Z.max(axis=0)
        is_binary = np.all((low == self.Z) | (high == self.Z), axis=0)
        gaps = (high - low) * (is_binary & np.logical_not(self.is_categorical))
        bounds[:, 0] = np.maximum(bounds[:, 0], _MIN_BINARY_LENGTH_SCALE * gaps)
        return bounds

    @property
    def amplitude_bounds(self) -> tuple[float, ...]:
        return tuple(self.target_second_moment * bound for bound in _AMPLITUDE_BOUNDS)

    def build_amplitude(self, value: float) -> Kernel:
        return ConstantKernel(float(value), self.amplitude_bounds)

    def build_matern(
        self, amplitude: float, length_scales: Array, nu: float, matern_class: Any = Matern
    ) -> Kernel:
        bounds = self.length_scale_bounds
        matern = matern_class(length_scales.clip(*bounds.T), bounds, nu)
        return self.build_amplitude(amplitude) * matern

    def build_additive_matern(self, length_scales: Array, nu: float) -> Kernel:
        amplitudes = np.full(len(length_scales), self.target_second_moment / len(length_scales))
        bounds = self.length_scale_bounds, self.amplitude_bounds
        return AdditiveMatern(length_scales, amplitudes, *bounds, nu)


def _filter_leaves(kernel: Kernel, classes: Any) -> list[Kernel]:
    return [leaf for _, leaf in find_leaves(kernel) if isinstance(leaf, classes)]


def get_primary_matern(kernel: Kernel) -> Kernel:
    """Return the first Matern of a default kernel, which is the joint one of a sum."""
    return _filter_leaves(kernel, _MATERN_CLASSES)[0]


def get_primary_amplitude(kernel: Kernel) -> float:
    return _filter_leaves(kernel, ConstantKernel)[0].constant_value


def get_structure(kernel: Kernel) -> str:
    """Return the item of `STRUCTURES` that describes a default kernel."""
    if _filter_leaves(kernel, AdditiveMatern):
        return "additive"
    if _filter_leaves(kernel, ProductMatern):
        return "product"
    return "two_scales" if len(_filter_leaves(kernel, Matern)) > 1 else "joint"


def has_white_noise(kernel: Kernel) -> bool:
    return bool(_filter_leaves(kernel, WhiteKernel))


def with_nu(model: GPModel, nu: float, length_scale_multiplier: float = 1) -> GPModel:
    kernel = clone(model.kernel)
    for leaf in _filter_leaves(kernel, _MATERN_CLASSES):
        leaf.nu = nu
        if not isinstance(leaf.length_scale_bounds, str):
            leaf.length_scale = length_scale_multiplier * leaf.length_scale
    return replace(model, kernel=kernel)


def with_scaled_signal(model: GPModel, scale: float) -> GPModel:
    """Return the model with the amplitudes of its signal kernel times `scale`."""
    model = replace(model, kernel=clone(model.kernel))
    for leaf, parameter in find_free_parameters(model.kernel, Role.AMPLITUDE):
        setattr(leaf, parameter.name, scale * getattr(leaf, parameter.name))
    return model


def with_length_scale_bounds(model: GPModel, scales: DataScales) -> GPModel:
    kernel = clone(model.kernel)
    for leaf, parameter in find_free_parameters(kernel, Role.LENGTH):
        setattr(leaf, parameter.bounds_name, scales.length_scale_bounds)
    return replace(model, kernel=kernel)


def with_active_columns(
    model: GPModel, columns: IndexArray, new_length_scales: Any = INACTIVE_LENGTH_SCALE
) -> GPModel:
    """Return the model with its default kernel on `columns`.

    `new_length_scales` is for the columns that were inactive: a scalar, or one for each of all
    columns. By default they have no effect.
    """
    kernel, features = clone(model.kernel), model.features

    def reindex(values: Any, fill_value: Any) -> Array:
        shape = features.n_columns, *np.shape(values)[1:]
        all_values = np.array(np.broadcast_to(fill_value, shape), dtype=float)
        all_values[features.active_columns] = values
        return all_values[columns]

    for leaf in _filter_leaves(kernel, _MATERN_CLASSES):
        leaf.length_scale = reindex(np.ravel(leaf.length_scale), new_length_scales)
        if not isinstance(leaf.length_scale_bounds, str):
            new_bounds = np.multiply.outer(new_length_scales, _LENGTH_SCALE_BOUNDS)
            leaf.length_scale_bounds = reindex(leaf.length_scale_bounds, new_bounds)
        if isinstance(leaf, AdditiveMatern):
            leaf.amplitude = reindex(np.ravel(leaf.amplitude), 1e-30 * leaf.amplitude_bounds[0])
    return replace(model, features=features.with_active_columns(columns), kernel=kernel)
