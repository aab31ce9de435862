"""Kernels with scikit-learn's interface, evaluated by the compiled engine."""

from sklearn.gaussian_process.kernels import (
    CompoundKernel,
    GenericKernelMixin,
    KernelOperator,
    NormalizedKernelMixin,
    PairwiseKernel,
    StationaryKernelMixin,
)

from gramian._compat.integrations import register_virtual_subclasses
from gramian.kernels._base import Kernel
from gramian.kernels._hyperparameter import Hyperparameter
from gramian.kernels._operators import Columns, Exponentiation, Product, Sum, convert
from gramian.kernels._per_axis import AdditiveMatern, ProductMatern
from gramian.kernels._simple import ConstantKernel, DotProduct, WhiteKernel
from gramian.kernels._stationary import (
    RBF,
    ExpSineSquared,
    LinearEmbedding,
    Matern,
    Periodic,
    PoweredExponential,
    RationalQuadratic,
)

__all__ = [
    "RBF",
    "AdditiveMatern",
    "Columns",
    "CompoundKernel",
    "ConstantKernel",
    "DotProduct",
    "ExpSineSquared",
    "Exponentiation",
    "GenericKernelMixin",
    "Hyperparameter",
    "Kernel",
    "KernelOperator",
    "LinearEmbedding",
    "Matern",
    "NormalizedKernelMixin",
    "PairwiseKernel",
    "Periodic",
    "PoweredExponential",
    "Product",
    "ProductMatern",
    "RationalQuadratic",
    "StationaryKernelMixin",
    "Sum",
    "WhiteKernel",
    "convert",
]

register_virtual_subclasses(Kernel, Sum, WhiteKernel)
