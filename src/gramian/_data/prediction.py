"""Prediction options and results."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from gramian._utils.arrays import Array


class PredictOptions(NamedTuple):
    """Which quantities to compute besides the mean."""

    variance: bool = False
    mean_gradient: bool = False
    variance_gradient: bool = False
    include_noise: bool = True


class Prediction(NamedTuple):
    """Moments of the GP at m points, in the space in which it is Gaussian.

    Fields that were not requested are None. Means have a last axis of targets if y has one.
    """

    mean: Array  # (m,)
    variance: Any = None  # (m,)
    mean_gradient: Any = None  # (m, d)
    variance_gradient: Any = None  # (m, d)
    noise_fraction: Any = None  # (m,): of `variance`, once a likelihood's noise is included


class TargetPrediction(NamedTuple):
    """Moments at m points in the units of y, in which a variance could overflow.

    Fields that were not requested are None.
    """

    mean: Array  # (m, n_targets)
    std: Any = None  # (m, n_targets)
    mean_gradient: Any = None  # (m, d, n_targets)
    std_gradient: Any = None  # (m, d, n_targets)

    def apply(self, function: Callable[[Array], Array]) -> Self:
        """Return the prediction with `function` applied to each field that is not None."""
        results: Any = (None if values is None else function(values) for values in self)
        return type(self)(*results)


def concatenate_predictions[T: (Prediction, TargetPrediction)](parts: Sequence[T], axis: int) -> T:
    """Concatenate field by field: along axis 0 for points, and along axis -1 for targets."""
    if len(parts) == 1:
        return parts[0]
    results: Any = (
        None if values[0] is None else np.concatenate(values, axis)
        for values in zip(*parts, strict=True)
    )
    return type(parts[0])(*results)


class Residuals(NamedTuple):
    """Leave-one-out residuals: y minus its prediction, and the variance of that difference."""

    errors: Array
    variances: Array

    @property
    def standardized(self) -> Array:
        return self.errors / np.sqrt(self.variances)
