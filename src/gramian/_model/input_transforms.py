"""Maps from the encoded columns of X to the points at which the kernel is evaluated."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from gramian._core import engine
from gramian._utils.arrays import Array, IndexArray, Mask

MAX_WARP_PARAMETER = 30.0


class InputJacobian(NamedTuple):
    """Derivatives of transformed points by p parameters, each of which moves one column."""

    columns: IndexArray  # (p,)
    derivatives: Array  # (p, n)


class InputTransform(Protocol):
    """A differentiable map of points."""

    def transform(self, X: Array) -> Array:
        """Map points of shape (n, d_in) to shape (n, d_out)."""

    def backpropagate_gradient(self, X: Array, gradient: Array) -> Array:
        """Convert a gradient by `transform(X)`, of shape (n, d_out), to one by X."""

    def compute_parameter_jacobian(self, X: Array) -> InputJacobian:
        """Differentiate `transform(X)` by the parameters that are optimized with the kernel's."""


@dataclass(frozen=True, eq=False, kw_only=True)
class CategoryEmbedding:
    """Replaces the code of each category by a point.

    The first coordinate replaces the code in its column. The others follow the last feature,
    and are followed by the codes of `code_columns`.
    """

    n_features: int = 0  # columns of X beyond these stay last
    columns: list[int] = field(default_factory=list)
    embeddings: list[Array] = field(default_factory=list)  # (categories, dimensions) per column
    parameter_count: int = 0  # of coordinates that were fitted
    code_columns: list[int] = field(default_factory=list)  # the unordered categorical columns

    @cached_property
    def source_features(self) -> IndexArray:
        """The feature behind each output column."""
        extra_counts = [embedding.shape[1] - 1 for embedding in self.embeddings]
        extra_sources = np.repeat(self.columns, extra_counts)
        return np.append(np.arange(self.n_features), extra_sources).astype(np.int64)

    def find_categorical_outputs(self, columns: IndexArray) -> Mask:
        """Return which of the output `columns` are coordinates of unordered categories."""
        sources = self.source_features[columns] if self.columns else columns
        return np.isin(sources, self.code_columns)

    def get_code_index(self, column: int) -> int:
        """Return the output column that holds the codes of X's `column`."""
        return len(self.source_features) + self.code_columns.index(column)

    def transform(self, X: Array) -> Array:
        if not self.columns:
            return X
        features, extra_columns = X[:, : self.n_features].copy(), []
        for column, embedding in zip(self.columns, self.embeddings, strict=True):
            points = embedding[X[:, column].astype(np.int64)]
            features[:, column] = points[:, 0]
            extra_columns.append(points[:, 1:])
        return np.hstack(
            [features, *extra_columns, X[:, self.code_columns], X[:, self.n_features :]]
        )

    def backpropagate_gradient(self, X: Array, gradient: Array) -> Array:
        """The gradient by a categorical column is 0."""
        if not self.columns:
            return gradient
        added_stop = len(self.source_features) + len(self.code_columns)
        gradient = np.delete(gradient, slice(self.n_features, added_stop), axis=1)
        gradient[:, self.columns] = 0
        return gradient

    def compute_parameter_jacobian(self, X: Array) -> InputJacobian:
        """Embeddings are fitted before the kernel, so the Jacobian is empty."""
        return InputJacobian(np.empty(0, np.int64), np.empty((0, len(X))))


@dataclass(frozen=True, eq=False, kw_only=True)
class FeatureTransform:
    """Selects and warps the active columns, and appends the basis of the trend.

    A warp is a logarithm with its pole outside the column's range. It keeps the column's units
    and range. Its parameter is the log of the ratio of its slopes at the low and the high end.
    """

    n_columns: int
    active_columns: IndexArray
    data_min: Array  # (n_columns,), as are the next three
    data_range: Array
    warp_parameters: Array
    is_warped: Mask
    has_linear_trend: bool = False
    # Columns beyond `n_columns` that hold codes with a random effect. They follow the basis.
    effect_columns: list[int] = field(default_factory=list)
    # The mean and scale of a further, last column of X: the prediction of a low-fidelity model.
    low_fidelity_scaling: Any = None

    @classmethod
    def from_data(cls, X: Array) -> Self:
        """Return the identity transform for the range of X."""
        n_columns, data_min = X.shape[1], X.min(axis=0)
        data_range = X.max(axis=0) - data_min
        return cls(
            n_columns=n_columns,
            active_columns=np.arange(n_columns),
            data_min=data_min,
            data_range=np.where(data_range > 0, data_range, 1),
            warp_parameters=np.zeros(n_columns),
            is_warped=np.zeros(n_columns, dtype=bool),
        )

    def with_active_columns(self, columns: IndexArray) -> Self:
        is_warped = self.is_warped & np.isin(np.arange(self.n_columns), columns)
        parameters = self.warp_parameters * is_warped
        return replace(
            self, active_columns=columns, is_warped=is_warped, warp_parameters=parameters
        )

    def with_warp_parameters(self, values: Array) -> Self:
        """Return a copy with `values` as the parameters of the warped columns."""
        parameters = self.warp_parameters.copy()
        parameters[self.is_warped] = values
        return replace(self, warp_parameters=parameters)

    def is_identity(self, X: Array) -> bool:
        return self._is_plain and len(self.active_columns) == X.shape[1]

    @cached_property
    def _is_plain(self) -> bool:
        return not (self.has_linear_trend or self.is_warped.any())

    @cached_property
    def _warp_table(self) -> Array:
        """The argument of `engine.warp_columns`, in which a range of 0 means no warp."""
        table = [self.data_min, self.data_range * self.is_warped, self.warp_parameters]
        return np.column_stack(table)[self.active_columns]

    def transform(self, X: Array) -> Array:
        if self.is_identity(X):
            return X
        columns = self.active_columns
        parts = [engine.warp_columns(X, columns, self._warp_table, engine.WarpResult.WARPED)]
        if self.has_linear_trend:
            offsets = X.take(columns, axis=1) - self.data_min[columns]
            parts.append(offsets / self.data_range[columns] - 0.5)
        if self.effect_columns:
            parts.append(X[:, self.effect_columns])
        if self.low_fidelity_scaling is not None:
            mean, scale = self.low_fidelity_scaling
            parts.append((X[:, -1:] - mean) / scale)
        return np.hstack(parts) if parts[1:] else parts[0]

    def backpropagate_gradient(self, X: Array, gradient: Array) -> Array:
        if self.is_identity(X):
            return gradient
        columns, count = self.active_columns, len(self.active_columns)
        active_gradient = gradient[:, :count] * engine.warp_columns(
            X, columns, self._warp_table, engine.WarpResult.INPUT_DERIVATIVE
        )
        if self.has_linear_trend:
            active_gradient += gradient[:, count : 2 * count] / self.data_range[columns]
        if count == X.shape[1]:
            return active_gradient
        result = np.zeros(X.shape)
        result[:, columns] = active_gradient
        if self.low_fidelity_scaling is not None:
            result[:, -1] = gradient[:, -1] / self.low_fidelity_scaling[1]
        return result

    def compute_parameter_jacobian(self, X: Array) -> InputJacobian:
        """The parameters are those of the warped columns."""
        indices = np.flatnonzero(self.is_warped[self.active_columns])
        derivatives = engine.warp_columns(
            X,
            self.active_columns[indices],
            self._warp_table[indices],
            engine.WarpResult.PARAMETER_DERIVATIVE,
        )
        return InputJacobian(indices, derivatives.T)
