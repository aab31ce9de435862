"""scikit-learn's private names. When a release moves one, only this module changes."""

from typing import Any

from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.gaussian_process.kernels import Kernel
from sklearn.utils._param_validation import HasMethods, Interval, StrOptions
from sklearn.utils.validation import _num_samples as count_rows

__all__ = [
    "HasMethods",
    "Interval",
    "StrOptions",
    "check_parameters",
    "constrained",
    "count_rows",
    "get_parameter_constraints",
    "warn_if_at_bounds",
]


def get_parameter_constraints(cls: type[BaseEstimator]) -> dict[str, Any]:
    """Return a copy of the parameter constraints of a scikit-learn estimator class."""
    return dict(cls._parameter_constraints)


def constrained(constraints: dict[str, Any]) -> Any:
    """Return a class decorator that sets the `constraints` that `check_parameters` enforces."""

    def decorate(cls: Any) -> Any:
        cls._parameter_constraints = constraints
        return cls

    return decorate


def check_parameters(estimator: BaseEstimator) -> None:
    """Raise if a parameter violates its constraints, unless `skip_parameter_validation` is set."""
    if not get_config()["skip_parameter_validation"]:
        estimator._validate_params()


def warn_if_at_bounds(kernel: Kernel) -> None:
    """Issue a ConvergenceWarning for each hyperparameter that is close to a bound."""
    kernel._check_bounds_params()
