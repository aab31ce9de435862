"""Kernels made of one-dimensional Materns, one for each feature."""

from typing import Any

from numpy.typing import ArrayLike
from sklearn.gaussian_process import kernels as sk

from gramian._core import engine
from gramian.kernels._matern import select_matern_function
from gramian.kernels._parameters import DEFAULT_BOUNDS, LENGTH_SCALE, Parameter, Role
from gramian.kernels._primitive import PriorBoundedPrimitive


class ProductMatern(sk.StationaryKernelMixin, PriorBoundedPrimitive):
    """``prod_k matern(|x_k - y_k| / length_scale_k)``.

    It suits functions whose discontinuities in value or derivative are axis-aligned.

    Parameters
    ----------
    length_scale : float or array-like of shape (d,), default=1.0
    length_scale_bounds : pair, array-like of pairs, "fixed" or "dynamic", default=(1e-5, 1e5)
    nu : {0.5, 1.5, 2.5, 3.5, 4.5, inf}, default=1.5
        The smoothness. It is not optimized.
    prior_bounds : array-like of shape (d, 2), optional
        The lower and upper bound of each input, for dynamic length-scale bounds.
    """

    _parameters = (LENGTH_SCALE,)
    _fixed_arguments = ("nu",)

    def __init__(
        self,
        length_scale: ArrayLike = 1.0,
        length_scale_bounds: Any = DEFAULT_BOUNDS,
        nu: float = 1.5,
        prior_bounds: ArrayLike | None = None,
    ) -> None:
        self.length_scale = length_scale
        self.length_scale_bounds = length_scale_bounds
        self.nu = nu
        self._set_prior_bounds(prior_bounds)

    def _emit_leaf(self, program: engine.Program, length_scale: engine.ParameterValues) -> None:
        function_name, _, _ = select_matern_function(program, self.nu)
        if function_name == "gaussian":
            program.radial(function_name, length_scale)
        elif function_name == "half_integer_matern":
            program.separable(length_scale, order=int(self.nu))
        else:
            raise ValueError(f"nu must be 0.5, 1.5, 2.5, 3.5, 4.5 or inf, got {self.nu!r}.")


class AdditiveMatern(sk.StationaryKernelMixin, PriorBoundedPrimitive):
    """``sum_k amplitude_k * matern(|x_k - y_k| / length_scale_k)``.

    It models the main effect of each feature. Add a joint kernel for their interactions.

    Parameters
    ----------
    length_scale, amplitude : float or array-like of shape (d,), default=1.0
    length_scale_bounds, amplitude_bounds : pair, array-like of pairs, "fixed" or "dynamic"
        (1e-5, 1e5) by default.
    nu : float, default=1.5
        The smoothness: any positive number, or inf. It is not optimized.
    prior_bounds : array-like of shape (d, 2), optional
        The lower and upper bound of each input, for dynamic length-scale bounds.
    """

    _parameters = LENGTH_SCALE, Parameter("amplitude", Role.AMPLITUDE, low=0)
    _fixed_arguments = ("nu",)

    def __init__(
        self,
        length_scale: ArrayLike = 1.0,
        amplitude: ArrayLike = 1.0,
        length_scale_bounds: Any = DEFAULT_BOUNDS,
        amplitude_bounds: Any = DEFAULT_BOUNDS,
        nu: float = 1.5,
        prior_bounds: ArrayLike | None = None,
    ) -> None:
        self.length_scale = length_scale
        self.amplitude = amplitude
        self.length_scale_bounds = length_scale_bounds
        self.amplitude_bounds = amplitude_bounds
        self.nu = nu
        self._set_prior_bounds(prior_bounds)

    def _emit_leaf(
        self,
        program: engine.Program,
        length_scale: engine.ParameterValues,
        amplitude: engine.ParameterValues,
    ) -> None:
        function_name, shape, table = select_matern_function(program, self.nu)
        program.additive(amplitude, function_name, length_scale, shape, table)
