"""The extended Hyperparameter tuple, and dynamic bounds."""

import warnings
from collections import namedtuple
from numbers import Integral
from typing import Any, Self

import numpy as np

from gramian._utils.arrays import Array

DYNAMIC_RANGE = (1e-3, 100.0)


def equals_string(value: Any, expected: str) -> bool:
    """Return whether `value`, which may be an array, is the string `expected`."""
    return isinstance(value, str) and value == expected


class Hyperparameter(
    namedtuple("Hyperparameter", "name value_type bounds max_length n_elements fixed dynamic")
):
    """scikit-learn's description of a hyperparameter, with GPry's two extra fields.

    Parameters
    ----------
    name : str
    value_type : str
        Always "numeric".
    bounds : array-like of shape (2,) or (n_elements, 2), "fixed" or "dynamic"
    max_length : array-like, optional
        The lengths that dynamic bounds are multiples of.
    n_elements : int, default=1
    fixed, dynamic : bool, optional
        By default, whether `bounds` is the string of that name.
    """

    __slots__ = ()

    def __new__(
        cls,
        name: str,
        value_type: str,
        bounds: Any,
        max_length: Any = None,
        n_elements: int = 1,
        fixed: bool | None = None,
        dynamic: bool | None = None,
    ) -> Self:
        fixed = equals_string(bounds, "fixed") if fixed is None else fixed
        dynamic = equals_string(bounds, "dynamic") if dynamic is None else dynamic
        if isinstance(max_length, Integral) and not dynamic:
            raise TypeError(
                "The fourth argument of Hyperparameter is max_length here, not "
                f"scikit-learn's n_elements: write n_elements={max_length}."
            )
        if not isinstance(bounds, str):
            bounds = np.atleast_2d(bounds)
            if bounds.dtype.kind not in "iuf" or bounds.shape[1] < 2:
                raise ValueError(f"Bounds on {name} must be (low, high) pairs, got {bounds}.")
            if len(bounds) not in (1, n_elements):
                raise ValueError(
                    f"Bounds on {name} should have either 1 or {n_elements} dimensions. "
                    f"Given are {len(bounds)}"
                )
            bounds = bounds.repeat(n_elements // len(bounds), axis=0)
        elif bounds not in ("fixed", "dynamic"):
            raise ValueError(
                f"Bounds on {name} must be numbers, 'fixed' or 'dynamic', got {bounds!r}."
            )
        return tuple.__new__(
            cls, (name, value_type, bounds, max_length, n_elements, fixed, dynamic)
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Hyperparameter) and all(
            map(np.array_equal, self, other, strict=True)
        )

    def __ne__(self, other: object) -> bool:
        return not self == other


def add_name_prefix(hyperparameter: Any, prefix: str) -> Hyperparameter:
    """Return gramian's or scikit-learn's `hyperparameter` as gramian's, with a name prefix."""
    fields: dict[str, Any] = {f: getattr(hyperparameter, f, None) for f in Hyperparameter._fields}
    return Hyperparameter(**fields | {"name": prefix + hyperparameter.name})


def resolve_dynamic_bounds(item: Any, value: Any) -> Any:
    """Return the Hyperparameter `item` with "dynamic" bounds replaced by numeric ones.

    They are multiples of its max_length or else of `value`, the hyperparameter's value.
    scikit-learn's operators and convergence warnings need numeric bounds.
    """
    if not equals_string(item.bounds, "dynamic"):
        return item
    lengths = np.ravel(value if item.max_length is None else item.max_length)
    return item._replace(bounds=np.outer(np.resize(lengths, item.n_elements), DYNAMIC_RANGE))


def compute_prior_widths(prior_bounds: Any, n_scales: int, kernel_name: str) -> Array:
    """Return the width of `prior_bounds` (d, 2) for each length scale, of shape (n_scales,)."""
    if not np.iterable(prior_bounds):
        raise TypeError(
            f"Dynamic length-scale bounds of {kernel_name} need prior_bounds, a (low, high) "
            f"row for each input; got {prior_bounds!r}."
        )
    prior = np.atleast_2d(np.asarray(prior_bounds, dtype=float))
    if prior.shape[1:] != (2,) or n_scales not in (1, len(prior)):
        raise ValueError(
            f"prior_bounds must have a (low, high) row for each input, got shape {prior.shape} "
            f"for {n_scales} length scales."
        )
    widths = prior[:, 1] - prior[:, 0]
    if not np.all(np.isfinite(widths) & (widths > 0)):
        raise ValueError(f"prior_bounds must be finite with low < high, got {prior.tolist()}.")
    if n_scales == len(widths):
        return widths
    warnings.warn(
        f"This {kernel_name} is isotropic, so its dynamic bounds use the widest of the "
        f"{len(widths)} inputs. Give it one length scale per input for separate bounds.",
        stacklevel=2,
    )
    return widths.max(keepdims=True)
