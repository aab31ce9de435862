"""The kernels and synthetic data that the cases share."""

import operator
from functools import partial, reduce
from importlib import import_module

import numpy as np
from sklearn.gaussian_process import kernels as sk

from bench.data import make_length_scales, sample_points
from bench.harness import GRAMIAN, Case
from gramian import kernels as gk
from gramian import profit

LIBRARIES = {GRAMIAN: gk, "scikit-learn": sk}


def make_composite_kernel(library, d):
    matern = library.Matern(make_length_scales(d), nu=2.5)
    return library.ConstantKernel(1.5) * matern + library.WhiteKernel(0.1)


# Each builds a kernel from a kernels module and the number of features.
KERNELS = {
    "RBF": lambda library, d: library.RBF(d**0.5),
    "per-feature RBF": lambda library, d: library.RBF(make_length_scales(d)),
    "Matern 1/2": lambda library, d: library.Matern(d**0.5, nu=0.5),
    "Matern 3/2": lambda library, d: library.Matern(d**0.5, nu=1.5),
    "Matern 5/2": lambda library, d: library.Matern(d**0.5, nu=2.5),
    "Matern 2.0": lambda library, d: library.Matern(d**0.5, nu=2.0),
    "Matern 0.8": lambda library, d: library.Matern(d**0.5, nu=0.8),
    "composite": make_composite_kernel,
    "ExpSineSquared": lambda library, d: library.ExpSineSquared(1.3, 2.7),
    "RationalQuadratic": lambda library, d: library.RationalQuadratic(d**0.5, 1.3),
    "DotProduct": lambda library, d: library.DotProduct(),
    "DotProduct ** 2": lambda library, d: library.DotProduct() ** 2,
    "ConstantKernel": lambda library, d: library.ConstantKernel(2.0),
    "WhiteKernel": lambda library, d: library.WhiteKernel(0.1),
    "underflowing RBF": lambda library, d: library.RBF(d**0.5 / 27),
    "sum of 30": lambda library, d: reduce(
        operator.add, [0.5 * library.RBF(d**0.5 * (1 + i / 9)) for i in range(30)]
    ),
}
OPERATIONS = {
    "K(X, Y)": lambda kernel, X, Y: partial(kernel, X, Y),
    "K(X)": lambda kernel, X, Y: partial(kernel, X),
    "gradient": lambda kernel, X, Y: partial(kernel, X, eval_gradient=True),
    "diag": lambda kernel, X, Y: partial(kernel.diag, X),
}


def bind_libraries(setup, *arguments):
    """Return the implementations `setup(library, *arguments)` of gramian and scikit-learn."""
    return {name: partial(setup, library, *arguments) for name, library in LIBRARIES.items()}


def format_size(n, m, d):
    return (f"{n:,} x {m:,}" if n != m else f"n = {n:,}") + f", d = {d:,}"


def make_kernel_case(
    table, kernel, operation, n, m, d, container=("", np.asarray), peer_setups=None, **options
):
    """Return a comparison with scikit-learn. `container` is a label and a converter for X."""

    def setup(library):
        X, Y = container[1](sample_points(n, d)), container[1](sample_points(m, d, 1))
        return OPERATIONS[operation](KERNELS[kernel](library, d), X, Y)

    def prepare_fill():
        parameter_count = KERNELS[kernel](gk, d).n_dims if operation == "gradient" else 0
        shapes = {"diag": [n], "gradient": [(n, m), (n, m, parameter_count)]}.get(
            operation, [(n, m)]
        )
        return lambda: [np.full(output_shape, 1.0) for output_shape in shapes]

    is_large = min(n, m) >= 200
    implementations = (
        bind_libraries(setup) | (peer_setups or {}) | ({"fill": prepare_fill} if is_large else {})
    )
    label = ", ".join(filter(None, [kernel, operation, format_size(n, m, d), container[0]]))
    return Case(table, label, implementations, axes={"kernel": kernel, "n": n, "d": d}, **options)


def make_gradient_x_case(table, kernel, n, d, **options):
    def setup(module):
        gradient_x = KERNELS[kernel](import_module(module), d).gradient_x
        return partial(gradient_x, sample_points(1, d, 1)[0], sample_points(n, d))

    implementations = {
        GRAMIAN: partial(setup, "gramian.kernels"),
        "scikit-optimize": partial(setup, "skopt.learning.gaussian_process.kernels"),
    }
    return Case(table, f"gradient_x, {kernel}, {format_size(n, n, d)}", implementations, **options)


def evaluate_profit_kernel(X, Y, metric, sigma_f, sigma_n, eval_gradient):
    """Evaluate proFit's formulas by NumPy broadcasting, as proFit does."""
    delta, eye = X[:, None] - Y, np.eye(len(X), len(Y))
    scaled = delta / metric if metric.ndim == 1 else delta @ metric.T
    squares = scaled**2
    correlation = np.exp(-0.5 * squares.sum(axis=-1))
    K = sigma_f**2 * correlation + sigma_n**2 * eye
    if not eval_gradient:
        return K
    signal = sigma_f**2 * correlation[..., None]
    if metric.ndim == 1:
        metric_gradient = squares * (signal / metric)
    else:
        metric_gradient = ((-signal * scaled)[..., None] * delta[:, :, None]).reshape(*K.shape, -1)
    return K, np.dstack([metric_gradient, 2 * sigma_f * correlation, 2 * sigma_n * eye])


def make_profit_case(table, name, gradient, n, m, d, **options):
    def setup(function):
        metric = make_length_scales(d) if name == "RBF" else sample_points(2, d) / d**0.5
        return partial(
            function, sample_points(n, d), sample_points(m, d, 1), metric, 1.3, 0.1, gradient
        )

    functions = {GRAMIAN: getattr(profit, name), "NumPy": evaluate_profit_kernel}
    implementations = {name: partial(setup, function) for name, function in functions.items()}
    label = f"proFit's {name}{' with gradients' * gradient}, {format_size(n, m, d)}"
    return Case(table, label, implementations, **options)
