"""Kernels that depend on the difference of two points."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.gaussian_process import kernels as sk

from gramian._core import engine
from gramian.kernels._matern import select_matern_function
from gramian.kernels._parameters import DEFAULT_BOUNDS, FLOAT_MAX, LENGTH_SCALE, Parameter, Role
from gramian.kernels._primitive import Primitive, PriorBoundedPrimitive, format_value


class RBF(PriorBoundedPrimitive, sk.RBF):
    """The squared exponential, ``exp(-r**2 / 2)`` with ``r = |(x - y) / length_scale|``.

    Parameters
    ----------
    length_scale : float or array-like of shape (d,), default=1.0
    length_scale_bounds : pair, array-like of pairs, "fixed" or "dynamic", default=(1e-5, 1e5)
    prior_bounds : array-like of shape (d, 2), optional
        The lower and upper bound of each input, for dynamic length-scale bounds.
    """

    _parameters = (LENGTH_SCALE,)

    def __init__(
        self,
        length_scale: ArrayLike = 1.0,
        length_scale_bounds: Any = DEFAULT_BOUNDS,
        prior_bounds: ArrayLike | None = None,
    ) -> None:
        self.length_scale = length_scale
        self.length_scale_bounds = length_scale_bounds
        self._set_prior_bounds(prior_bounds)

    def _emit_leaf(self, program: engine.Program, length_scale: engine.ParameterValues) -> None:
        program.radial("gaussian", length_scale)


class Matern(RBF, sk.Matern):
    """``2**(1 - nu) / gamma(nu) * s**nu * K_nu(s)``, with ``s = sqrt(2 * nu) * r``.

    Here ``r = |(x - y) / length_scale|``, and K_nu is the modified Bessel function.

    Parameters
    ----------
    length_scale : float or array-like of shape (d,), default=1.0
    length_scale_bounds : pair, array-like of pairs, "fixed" or "dynamic", default=(1e-5, 1e5)
    nu : float, default=1.5
        The smoothness: any positive number, or inf for the RBF. It is not optimized.
    prior_bounds : array-like of shape (d, 2), optional
        The lower and upper bound of each input, for dynamic length-scale bounds.
    """

    _fixed_arguments = ("nu",)

    def __init__(
        self,
        length_scale: ArrayLike = 1.0,
        length_scale_bounds: Any = DEFAULT_BOUNDS,
        nu: float = 1.5,
        prior_bounds: ArrayLike | None = None,
    ) -> None:
        super().__init__(length_scale, length_scale_bounds, prior_bounds)
        self.nu = nu

    def _emit_leaf(self, program: engine.Program, length_scale: engine.ParameterValues) -> None:
        function_name, shape, table = select_matern_function(program, self.nu)
        program.radial(function_name, length_scale, shape, table)


class RationalQuadratic(PriorBoundedPrimitive, sk.RationalQuadratic):
    """``(1 + r**2 / (2 * alpha)) ** -alpha``, with ``r = |(x - y) / length_scale|``.

    Parameters
    ----------
    length_scale : float or array-like of shape (d,), default=1.0
    alpha : float, default=1.0
    length_scale_bounds : pair, array-like of pairs, "fixed" or "dynamic", default=(1e-5, 1e5)
    alpha_bounds : pair, "fixed" or "dynamic", default=(1e-5, 1e5)
    prior_bounds : array-like of shape (d, 2), optional
        The lower and upper bound of each input, for dynamic length-scale bounds.
    """

    _prior_width_multiplier = 2
    _parameters = Parameter("alpha", Role.SHAPE), LENGTH_SCALE

    def __init__(
        self,
        length_scale: ArrayLike = 1.0,
        alpha: float = 1.0,
        length_scale_bounds: Any = DEFAULT_BOUNDS,
        alpha_bounds: Any = DEFAULT_BOUNDS,
        prior_bounds: ArrayLike | None = None,
    ) -> None:
        super().__init__(length_scale, alpha, length_scale_bounds, alpha_bounds)
        self._set_prior_bounds(prior_bounds)

    def _emit_leaf(
        self,
        program: engine.Program,
        length_scale: engine.ParameterValues,
        alpha: engine.ParameterValues,
    ) -> None:
        program.radial("rational", length_scale, shape=alpha)


class PoweredExponential(sk.StationaryKernelMixin, Primitive):
    """``exp(-r**power)``, with ``r = |(x - y) / length_scale|`` and a fitted `power`.

    Parameters
    ----------
    length_scale : float or array-like of shape (d,), default=1.0
    power : float, default=1.0
        At most 2.
    length_scale_bounds : pair, array-like of pairs or "fixed", default=(1e-5, 1e5)
    power_bounds : pair or "fixed", default=(0.1, 2.0)
    """

    _parameters = Parameter("power", Role.SHAPE, high=2), LENGTH_SCALE

    def __init__(
        self,
        length_scale: ArrayLike = 1.0,
        power: float = 1.0,
        length_scale_bounds: Any = DEFAULT_BOUNDS,
        power_bounds: Any = (0.1, 2.0),
    ) -> None:
        self.length_scale, self.length_scale_bounds = length_scale, length_scale_bounds
        self.power, self.power_bounds = power, power_bounds

    def _emit_leaf(
        self,
        program: engine.Program,
        length_scale: engine.ParameterValues,
        power: engine.ParameterValues,
    ) -> None:
        program.radial("powered_exponential", length_scale, shape=power)


class _PeriodicBase(PriorBoundedPrimitive):
    _prior_width_multiplier = 2
    _parameters = (
        Parameter("length_scale", Role.SHAPE, high=np.inf),
        Parameter("periodicity", Role.PERIOD, high=1e300),
    )

    def __init__(
        self,
        length_scale: ArrayLike = 1.0,
        periodicity: ArrayLike = 1.0,
        length_scale_bounds: Any = DEFAULT_BOUNDS,
        periodicity_bounds: Any = DEFAULT_BOUNDS,
        prior_bounds: ArrayLike | None = None,
    ) -> None:
        self.length_scale = length_scale
        self.periodicity = periodicity
        self.length_scale_bounds = length_scale_bounds
        self.periodicity_bounds = periodicity_bounds
        self._set_prior_bounds(prior_bounds)

    def _emit_leaf(
        self,
        program: engine.Program,
        length_scale: engine.ParameterValues,
        periodicity: engine.ParameterValues,
    ) -> None:
        program.periodic(length_scale, periodicity)


class Periodic(sk.StationaryKernelMixin, _PeriodicBase):
    """``exp(-2 * sum_k sin(pi * (x_k - y_k) / periodicity_k)**2 / length_scale_k**2)``.

    It is positive semidefinite in any dimension, and equals ExpSineSquared in one.

    Parameters
    ----------
    length_scale, periodicity : float or array-like of shape (d,), default=1.0
    length_scale_bounds, periodicity_bounds : pair, array-like of pairs, "fixed" or "dynamic"
        (1e-5, 1e5) by default.
    prior_bounds : array-like of shape (d, 2), optional
        The lower and upper bound of each input, for dynamic length-scale bounds.
    """


class ExpSineSquared(_PeriodicBase, sk.ExpSineSquared):
    """``exp(-2 * sin(pi * |x - y| / periodicity)**2 / length_scale**2)``.

    With more than one feature it is not positive semidefinite: use `Periodic` there.

    Parameters
    ----------
    length_scale, periodicity : float, default=1.0
    length_scale_bounds, periodicity_bounds : pair, "fixed" or "dynamic", default=(1e-5, 1e5)
    prior_bounds : array-like of shape (d, 2), optional
        The lower and upper bound of each input, for dynamic length-scale bounds.
    """

    def _emit_leaf(
        self,
        program: engine.Program,
        length_scale: engine.ParameterValues,
        periodicity: engine.ParameterValues,
    ) -> None:
        if length_scale.size != 1 or periodicity.size != 1:
            raise ValueError(
                "ExpSineSquared takes one length_scale and one periodicity. "
                "For one per feature, use gramian.kernels.Periodic."
            )
        if program.n_axes == 1:
            program.periodic(length_scale, periodicity)
        else:
            program.radial("sine", periodicity, shape=length_scale)


class LinearEmbedding(sk.StationaryKernelMixin, Primitive):
    """``exp(-|R (x - y)|**2 / 2)``: an RBF on a few learned directions of the input.

    R's entries are signed, so `theta` and `bounds` hold the values, not their logarithms.

    Parameters
    ----------
    R : array-like of shape (n_directions, d)
        A 1-D R is in row-major order. R = 0 is a saddle point, and a poor initial value.
    R_bounds : pair, array-like of pairs, "fixed" or "dynamic", default=(-1e5, 1e5)
        Dynamic bounds are plus and minus 100 times R's largest entry.
    """

    _parameters = (Parameter("R", Role.DIRECTIONS, low=-FLOAT_MAX),)

    def __init__(self, R: ArrayLike, R_bounds: Any = (-1e5, 1e5)) -> None:
        self.R = R
        self.R_bounds = R_bounds

    def _emit_leaf(self, program: engine.Program, R: engine.ParameterValues) -> None:
        program.embedded(R)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(R=[{', '.join(map(format_value, np.atleast_2d(self.R)))}])"
