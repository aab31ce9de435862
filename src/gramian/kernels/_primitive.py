"""Primitive: hyperparameter bookkeeping for the kernels at an expression's leaves."""

from collections.abc import Callable
from copy import copy
from typing import Any, ClassVar, Self

import numpy as np

from gramian._core import engine
from gramian._utils.arrays import Array
from gramian.kernels._engine_kernel import EngineKernel, FreeParameter
from gramian.kernels._evaluators import CompiledEvaluator, Evaluator
from gramian.kernels._hyperparameter import (
    DYNAMIC_RANGE,
    Hyperparameter,
    compute_prior_widths,
    equals_string,
    resolve_dynamic_bounds,
)
from gramian.kernels._parameters import Parameter


class HyperparameterProperty(property):
    """A `hyperparameter_<name>` property generated from `_parameters`, not by a subclass."""


def _build_hyperparameter_property(parameter: Parameter) -> HyperparameterProperty:
    return HyperparameterProperty(
        lambda kernel: kernel._build_hyperparameter(parameter), doc="Describes a hyperparameter."
    )


def format_value(value: Any) -> str:
    """Format a hyperparameter's value as scikit-learn's `repr` does."""
    formatted = [f"{number:.3g}" for number in np.ravel(value)]
    return formatted[0] if len(formatted) == 1 else f"[{', '.join(formatted)}]"


class Primitive(EngineKernel):
    """A subclass declares `_parameters`, and an `_emit_leaf` that takes their values by name."""

    _parameters: ClassVar[tuple[Parameter, ...]] = ()
    _fixed_arguments: ClassVar[tuple[str, ...]] = ()  # in `repr`, but never optimized
    _emit_leaf: Callable[..., None]
    _hyperparameter_names: ClassVar[list[str]]  # including any that a user's subclass adds
    _overrides_hyperparameters: ClassVar[bool]  # whether a user's subclass describes any itself

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        prefix = "hyperparameter_"
        for parameter in vars(cls).get("_parameters", ()):
            setattr(cls, prefix + parameter.name, _build_hyperparameter_property(parameter))
        defined_names = [name.removeprefix(prefix) for name in dir(cls) if name.startswith(prefix)]
        declared_names = [parameter.name for parameter in cls._parameters]
        # A subclass that adds hyperparameters gets scikit-learn's alphabetical order.
        cls._hyperparameter_names = (
            declared_names if set(defined_names) == set(declared_names) else defined_names
        )
        cls._overrides_hyperparameters = (
            cls.hyperparameters is not Primitive.hyperparameters
            or not all(
                isinstance(getattr(cls, prefix + name), HyperparameterProperty)
                for name in defined_names
            )
        )
        cls._is_compilable &= not cls._overrides_hyperparameters

    def _emit(self, program: engine.Program) -> None:
        values = {}
        for parameter in self._parameters:
            name, free = parameter.name, engine.is_free(getattr(self, parameter.bounds_name))
            values[name] = program.read(
                getattr(self, name), free, name, parameter.low, parameter.high
            )
        self._emit_leaf(program, **values)

    def _is_log(self, name: str) -> bool:
        """Return whether `theta` holds the logarithm of the hyperparameter `name`."""
        return all(parameter.is_log for parameter in self._parameters if parameter.name == name)

    def _get_free_parameters(self, depth: int = 0) -> list[FreeParameter]:
        if self._overrides_hyperparameters:
            free = [item.name for item in self.hyperparameters if not item.fixed]
            return [(self, name, self._is_log(name)) for name in free]
        return [
            (self, parameter.name, parameter.is_log)
            for parameter in self._parameters
            if engine.is_free(getattr(self, parameter.bounds_name))
        ]

    def _build_engine_evaluator(self) -> Evaluator:
        if not self._overrides_hyperparameters:
            return CompiledEvaluator(self)
        resolved_kernel = copy(self)
        for item in self.hyperparameters:
            resolved_kernel.__dict__[f"{item.name}_bounds"] = "fixed" if item.fixed else item.bounds
        return CompiledEvaluator(resolved_kernel)

    def _compute_max_length(self, name: str) -> Array | None:
        """Return the lengths that the dynamic bounds of `name` are multiples of, or None."""
        return None

    def _build_hyperparameter(self, parameter: Parameter) -> Hyperparameter:
        """Return the Hyperparameter for `parameter`, with dynamic bounds resolved."""
        name = parameter.name
        value, bounds = np.ravel(getattr(self, name)), getattr(self, parameter.bounds_name)
        if not parameter.is_log and equals_string(bounds, "dynamic"):
            limit = DYNAMIC_RANGE[1] * (np.abs(value).max() or 1)
            return Hyperparameter(name, "numeric", (-limit, limit), None, len(value), dynamic=True)
        item = Hyperparameter(name, "numeric", bounds, self._compute_max_length(name), len(value))
        return resolve_dynamic_bounds(item, value)

    @property
    def hyperparameters(self) -> list[Hyperparameter]:
        """The descriptions of all hyperparameters, by name."""
        items = (getattr(self, f"hyperparameter_{name}") for name in self._hyperparameter_names)
        return [resolve_dynamic_bounds(item, getattr(self, item.name)) for item in items]

    @property
    def bounds(self) -> Array:
        """The bounds on `theta`, of shape (n_dims, 2)."""
        rows = [
            np.log(item.bounds, dtype=float) if self._is_log(item.name) else item.bounds
            for item in self.hyperparameters
            if not item.fixed
        ]
        return np.vstack(rows).astype(float) if rows else np.empty(0)

    def __repr__(self) -> str:
        names = *(parameter.name for parameter in self._parameters), *self._fixed_arguments
        arguments = ", ".join(f"{name}={format_value(getattr(self, name))}" for name in names)
        return f"{type(self).__name__}({arguments})"


class PriorBoundedPrimitive(Primitive):
    """A kernel whose dynamic length-scale bounds are derived from `prior_bounds`."""

    prior_bounds: Any = None
    _prior_width_multiplier: ClassVar[int] = 1  # max_length, in widths of the prior

    def _set_prior_bounds(self, prior_bounds: Any) -> None:
        self.prior_bounds = prior_bounds
        self._compute_max_length("length_scale")  # validates prior_bounds

    def _compute_max_length(self, name: str) -> Array | None:
        if name != "length_scale" or not equals_string(self.length_scale_bounds, "dynamic"):
            return None
        n_scales, kernel = np.size(self.length_scale), type(self).__name__
        return self._prior_width_multiplier * compute_prior_widths(
            self.prior_bounds, n_scales, kernel
        )

    @property
    def max_length(self) -> Array | None:
        """The lengths that dynamic length-scale bounds are multiples of."""
        return self._compute_max_length("length_scale")

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments. `prior_bounds` is omitted if it is None."""
        params = super().get_params(deep)
        # bayesian-optimization restores a saved kernel with scikit-learn's constructor.
        if self.prior_bounds is None:
            params.pop("prior_bounds", None)
        return params

    def set_params(self, **params: Any) -> Self:
        """Set some of the constructor's arguments."""
        prior_bounds = params.pop("prior_bounds", self.prior_bounds)
        super().set_params(**params)
        self.prior_bounds = prior_bounds
        return self
