"""The kernels without a distance: constant, noise and dot product."""

from sklearn.gaussian_process import kernels as sk

from gramian._core import engine
from gramian.kernels._parameters import FLOAT_MAX, Parameter, Role
from gramian.kernels._primitive import Primitive


class ConstantKernel(Primitive, sk.ConstantKernel):
    """The same value for all pairs: an amplitude in a product, an offset in a sum.

    Parameters
    ----------
    constant_value : float, default=1.0
    constant_value_bounds : pair, "fixed" or "dynamic", default=(1e-5, 1e5)
    """

    _parameters = (Parameter("constant_value", Role.AMPLITUDE, low=0),)
    __repr__ = sk.ConstantKernel.__repr__

    def _emit_leaf(self, program: engine.Program, constant_value: engine.ParameterValues) -> None:
        program.constant(constant_value)


class WhiteKernel(Primitive, sk.WhiteKernel):
    """Noise on the diagonal of K(X). K(X, Y) is zero, even if Y is X.

    Parameters
    ----------
    noise_level : float, default=1.0
        The noise's variance.
    noise_level_bounds : pair, "fixed" or "dynamic", default=(1e-5, 1e5)
    """

    _parameters = (Parameter("noise_level", Role.NOISE, low=0),)

    def _emit_leaf(self, program: engine.Program, noise_level: engine.ParameterValues) -> None:
        program.noise(noise_level)


class DotProduct(Primitive, sk.DotProduct):
    """``sigma_0**2 + x . y``: linear regression.

    Parameters
    ----------
    sigma_0 : float, default=1.0
    sigma_0_bounds : pair, "fixed" or "dynamic", default=(1e-5, 1e5)
    """

    _parameters = (Parameter("sigma_0", Role.OFFSET, low=-FLOAT_MAX),)

    def _emit_leaf(self, program: engine.Program, sigma_0: engine.ParameterValues) -> None:
        program.dot()
        program.constant(sigma_0, order=2)
        program.add()
