"""Array types, and conversion of user input to arrays that the engine can read."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from gramian._core import engine

type Array = NDArray[np.float64]
type IndexArray = NDArray[np.int64]
type Mask = NDArray[np.bool_]

FLOAT = np.dtype(np.float64)


def as_float64(values: Any, name: str) -> Array:
    """Return a C-contiguous float64 array, with NaN for masked entries. Errors mention `name`."""
    if type(values) is np.ndarray and values.dtype.kind in "biuf":
        return ensure_aligned(values.astype(FLOAT, "C", copy=False))
    if values is None:
        raise TypeError(f"{name} must be an array of numbers, got None.")
    if issparse(values):
        raise TypeError(f"{name} is sparse, but dense data is required: use {name}.toarray().")
    array = np.asarray(values)
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must be real.")
    if array.dtype.kind not in "biufO" or (
        array.dtype.kind == "O" and any(isinstance(item, str | bytes) for item in array.flat)
    ):
        raise ValueError(f"{name} must hold numbers, not text or dates (dtype {array.dtype}).")
    try:
        array = ensure_aligned(array.astype(FLOAT, "C", copy=False))
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name} must hold real numbers: {error}") from None
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.nan, array)
    return array


def ensure_aligned(values: Any) -> Any:
    """Copy an unaligned array, such as Dask may deserialize: the engine needs alignment."""
    return values.copy() if isinstance(values, np.ndarray) and not values.flags.aligned else values


def as_points(X: Any, name: str = "X") -> Array:
    """Return an (n, d) array. As in scikit-learn's kernels, a 1-D array is a single point."""
    X = as_float64(X, name)
    if X.ndim == 2:
        return X
    if X.ndim > 2 or X.size == 0:
        raise ValueError(f"{name} must have shape (n_samples, n_features), got {X.shape}.")
    return X.reshape(1, -1)


def as_point_pair(X: Any, Y: Any, names: tuple[str, str] = ("X", "Y")) -> tuple[Array, Any]:
    """Return X and Y as point arrays with equal numbers of features. Y may be None."""
    if engine.is_contiguous_float64(X, Y):
        return X, Y
    X = as_points(X, names[0])
    if Y is not None:
        Y = as_points(Y, names[1])
        if X.shape[1] != Y.shape[1]:
            raise ValueError(
                f"{names[0]} and {names[1]} must have the same number of features, "
                f"got {X.shape[1]} and {Y.shape[1]}."
            )
    return X, Y


def iter_row_slices(n_rows: int, row_size: int, max_elements: int = 2**21) -> Iterator[slice]:
    """Yield consecutive slices of at most `max_elements` / `row_size` rows, and at least one."""
    step = max(1, max_elements // max(1, row_size))
    return (slice(start, min(n_rows, start + step)) for start in range(0, n_rows, step))
