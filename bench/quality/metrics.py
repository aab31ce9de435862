"""Scores of one fit, and their aggregation. Errors are in units of y's standard deviation."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import norm

ERROR_FLOOR = 1e-3
ABSURD_MEAN_FACTOR = 10
ABSURD_STD_FACTOR = 100
ROUNDING_TOLERANCE = 1e-9


def compute_rmse(prediction: np.ndarray, expected: np.ndarray) -> float:
    """Return the root mean squared difference."""
    return float(np.sqrt(np.mean((prediction - expected) ** 2)))


def compute_crps(mean: np.ndarray, std: np.ndarray, y: np.ndarray) -> float:
    """Return the mean continuous ranked probability score of normal predictions of `y`."""
    std = np.maximum(std, 1e-100)
    z = (y - mean) / std
    return float(np.mean(std * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5)))


def compute_coverage(intervals: np.ndarray, y: np.ndarray, y_std: float) -> float:
    """Return the share of `y` within `intervals`, of shape (len(y), 2), up to rounding."""
    tolerance = ROUNDING_TOLERANCE * y_std
    return float(np.mean((intervals[:, 0] - tolerance <= y) & (y <= intervals[:, 1] + tolerance)))


def classify_output(
    mean: np.ndarray, std: np.ndarray, intervals: np.ndarray, y: np.ndarray
) -> str | None:
    """Return "non-finite", "absurd" or None, given all training and test targets `y`."""
    if not all(np.isfinite(values).all() for values in (mean, std, intervals)):
        return "non-finite"
    excess = max(mean.max() - y.max(), y.min() - mean.min())
    if excess > ABSURD_MEAN_FACTOR * np.ptp(y) or std.max() > ABSURD_STD_FACTOR * np.ptp(y):
        return "absurd"
    return None


def compute_error_ratio(error: ArrayLike, reference_error: ArrayLike) -> np.ndarray:
    """Return the ratio of two errors that are both floored at ERROR_FLOOR. NaN propagates."""
    return np.maximum(error, ERROR_FLOOR) / np.maximum(reference_error, ERROR_FLOOR)


def compute_geometric_mean(values: Iterable[float]) -> float:
    """Return the geometric mean of the finite, positive `values`, or NaN if there are none."""
    logarithms = [np.log(value) for value in values if 0 < value < np.inf]
    return float(np.exp(np.mean(logarithms))) if logarithms else np.nan


def compute_seed_spread(errors: ArrayLike) -> float:
    """Return max / min - 1 of the floored `errors` of several seeds, or NaN for one seed."""
    errors = np.asarray(errors, dtype=float)
    return float(compute_error_ratio(errors.max(), errors.min()) - 1) if len(errors) > 1 else np.nan
