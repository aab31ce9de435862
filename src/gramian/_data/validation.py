"""Validation of the estimators' data, with errors that name the invalid row and column."""

from math import isfinite
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_consistent_length, validate_data

from gramian._data.dataset import Dataset
from gramian._data.frame_encoder import FrameEncoder, as_frame
from gramian._utils.arrays import FLOAT, Array, as_float64, iter_row_slices

# Options for scikit-learn's `check_array`. `_as_finite_array` does the check for finite values.
_VECTOR_OPTIONS = {"ensure_all_finite": False}
_TARGET_OPTIONS = _VECTOR_OPTIONS | {"ensure_2d": False}
_SEQUENCE_OPTIONS = {"dtype": None, "ensure_2d": False}


def _get_check_options(requires_vector_input: bool) -> dict[str, Any]:
    """Return the options of `check_array` for X: a numeric matrix, or any sequence."""
    return _VECTOR_OPTIONS if requires_vector_input else _SEQUENCE_OPTIONS


def _check_masks_and_dates(values: Any) -> Any:
    """Return `values` for scikit-learn's checks, which ignore masks and mishandle date columns."""
    if hasattr(values, "iloc") and values.ndim == 2:
        for name, dtype in values.dtypes.items():
            if dtype.kind in "mM":
                raise ValueError(
                    f"Column {name!r} holds dates or durations: convert them to numbers."
                )
    return as_float64(values, "A masked array") if isinstance(values, np.ma.MaskedArray) else values


def _as_finite_array(
    values: Any, name: str, column_names: Any = None, exempt: Any = False
) -> Array:
    """Return `values` as float64, or raise at a non-finite entry outside the `exempt` columns."""
    array = as_float64(values, name)
    for rows in iter_row_slices(len(array), array[0].size):
        is_valid = np.isfinite(array[rows]) | exempt
        if not is_valid.all():
            row_offset, *columns = np.argwhere(~is_valid)[0].tolist()
            row = rows.start + row_offset
            value = "NaN" if np.isnan(array[row, *columns]) else "infinity"
            location = f"row {row}"
            for column in columns:
                location += f", column {column if column_names is None else column_names[column]!r}"
            raise ValueError(f"Input {name} contains {value} at {location}.")
    return array


def _as_finite_X(estimator: BaseEstimator, X: Any) -> Array:
    """Return X as float64, or raise an error that uses the estimator's feature names."""
    return _as_finite_array(X, "X", getattr(estimator, "feature_names_in_", None))


def validate_frame_X(
    estimator: BaseEstimator, encoder: FrameEncoder, X: Any, reset: bool, exempt: Any
) -> Array:
    """Return X encoded as floats. The columns in the mask `exempt` may have unknown categories."""
    if as_frame(X) is None and np.ndim(np.array(X, dtype=object)) != 2:
        raise ValueError("X must be 2-D, of shape (n_samples, n_features), even for one sample.")
    validate_data(estimator, X, reset=reset, skip_check_array=True)
    if len(X_encoded := encoder.transform(X)) == 0:
        raise ValueError("X has no rows.")
    return _as_finite_array(X_encoded, "X", encoder.names, exempt)


def validate_training_data(
    estimator: BaseEstimator, X: Any, y: Any, noise: Any, requires_vector_input: bool, reset: bool
) -> Dataset:
    """Return validated regression data. Without `requires_vector_input`, X is any sequence."""
    X, y = validate_data(
        estimator,
        _check_masks_and_dates(X),
        _check_masks_and_dates(y),
        reset=reset,
        validate_separately=(_get_check_options(requires_vector_input), _TARGET_OPTIONS),
    )
    return _build_dataset(_as_finite_X(estimator, X) if requires_vector_input else X, y, noise)


def validate_frame_data(
    estimator: BaseEstimator, encoder: FrameEncoder, X: Any, y: Any, noise: Any, reset: bool
) -> Dataset:
    """Return validated regression data, with X encoded by `encoder`."""
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None.")
    y = check_array(_check_masks_and_dates(y), input_name="y", **_TARGET_OPTIONS)
    return _build_dataset(validate_frame_X(estimator, encoder, X, reset, exempt=False), y, noise)


def _build_dataset(X: Any, y: Any, noise: Any) -> Dataset:
    """Return a dataset of an already validated X, after validating `y` and `noise`."""
    check_consistent_length(X, y)
    variances = as_float64(0.0 if noise is None else noise, "noise")
    if variances.shape not in ((), (1,), (len(y),), (len(y), 1)):
        raise ValueError(
            f"noise must be one variance, or one for each of the {len(y)} rows; "
            f"got shape {variances.shape}."
        )
    variances = _as_finite_array(variances.flatten(), "noise")
    if variances.min() < 0:
        raise ValueError(f"noise is a variance, but is negative at row {variances.argmin()}.")
    return Dataset(X=X, y=_as_finite_array(y, "y"), noise=np.broadcast_to(variances, len(y)))


def validate_classification_data(
    estimator: BaseEstimator, X: Any, y: Any, sample_weight: Any, requires_vector_input: bool
) -> tuple[Any, Any, Array]:
    """Return the validated X, labels and sample weights, without the rows of zero weight."""
    options = _get_check_options(requires_vector_input)
    X, y = validate_data(estimator, _check_masks_and_dates(X), y, **options)
    if len(np.unique(y)) > 2:  # as in scikit-learn, any two values are valid binary labels
        check_classification_targets(y)
    weights = as_float64(1.0 if sample_weight is None else sample_weight, "sample_weight")
    if weights.shape not in ((), y.shape):
        raise ValueError(f"sample_weight must have shape {y.shape}, got {weights.shape}.")
    weights = _as_finite_array(np.full(len(y), weights), "sample_weight")
    if weights.min() < 0:
        raise ValueError(f"sample_weight is negative at row {weights.argmin()}.")
    if not weights.any():
        raise ValueError("Every sample_weight is zero.")
    rows = slice(None) if weights.all() else weights > 0
    X = _as_finite_X(estimator, X) if requires_vector_input else X
    return X[rows], y[rows], weights[rows]


def can_skip_validation(estimator: BaseEstimator, X: Any) -> bool:
    """Return whether X can skip scikit-learn's checks, which cost ten one-row predictions."""
    attributes = estimator.__dict__
    return (
        type(X) is np.ndarray
        and X.dtype is FLOAT
        and X.shape[1:] == (attributes.get("n_features_in_"),)
        and 0 < X.size < 10_000
        and "feature_names_in_" not in attributes
        and isfinite(np.vdot(X, X))
    )


def validate_query_X(estimator: BaseEstimator, X: Any, requires_vector_input: bool) -> Any:
    """Return X validated against the features seen in `fit`."""
    options = _get_check_options(requires_vector_input)
    X = validate_data(estimator, _check_masks_and_dates(X), reset=False, **options)
    return _as_finite_X(estimator, X) if requires_vector_input else X


def get_column_names(data: Any) -> list[Any] | None:
    """Return the column names of a data frame, or None for any other input."""
    return list(data.columns) if hasattr(data, "columns") else None
