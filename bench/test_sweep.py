"""A search for slow paths: every kernel and interface, on edge-case shapes and containers."""

from functools import partial
from importlib import import_module
from itertools import product

import numpy as np
import pandas as pd
from scipy.stats import multivariate_normal

from bench.data import sample_points
from bench.harness import GRAMIAN, Case
from bench.test_regression import (
    SKLEARN_REGRESSOR,
    bind_regressors,
    fit_fixed_kernel,
    prepare_likelihood,
)
from bench.workloads import (
    KERNELS,
    bind_libraries,
    format_size,
    make_gradient_x_case,
    make_kernel_case,
    make_profit_case,
)
from gramian import SurrogateRegressor
from gramian import kernels as gk

CONTAINERS = {
    "float32": lambda X: X.astype(np.float32),
    "Fortran order": np.asfortranarray,
    "DataFrame": pd.DataFrame,
}


def generate_scaling_cases():
    for kernel in "RBF", "composite":
        for n in 1, 3, 10, 30, 100, 300, 1000, 3000, 20_000:
            yield make_kernel_case("Sweep over n", kernel, "K(X, Y)", n, n, 8, quick=n < 3000)
        for d in 1, 3, 10, 30, 100, 300, 1000:
            yield make_kernel_case("Sweep over d", kernel, "K(X, Y)", 1000, 1000, d, quick=True)


def generate_kernel_cases():
    make_case = partial(make_kernel_case, "Sweep of kernels")
    for kernel in [name for name in KERNELS if name not in ("Matern 2.0", "Matern 5/2")]:
        # scikit-learn computes the gradient for general nu by finite differences.
        tolerance = 1e-3 if kernel == "Matern 0.8" else 1e-7
        for operation, (n, d) in product(
            ["K(X, Y)", "K(X)", "gradient"], [(2, 2), (203, 3), (777, 21)]
        ):
            yield make_case(kernel, operation, n, n, d, tolerance=tolerance)
        yield make_case(kernel, "diag", 5, 5, 2)
    for kernel in "RBF", "composite", "DotProduct":
        for n, m, d in (1, 20_000, 5), (20_000, 1, 5), (20_000, 3, 40), (1, 300, 1000):
            yield make_case(kernel, "K(X, Y)", n, m, d)
        for operation in "K(X, Y)", "K(X)", "gradient", "diag":
            yield make_case(kernel, operation, 300, 300, 500)
    for kernel, container, n in product(["RBF", "composite"], CONTAINERS.items(), [10, 500]):
        yield make_case(kernel, "K(X, Y)", n, n, 6, container, tolerance=1e-5)


def prepare_matmul(library, kernel, n, m, d, k):
    kernel, X, Y, V = (
        KERNELS[kernel](library, d),
        sample_points(n, d),
        sample_points(m, d, 1),
        sample_points(m, k, 2),
    )
    return partial(kernel.matmul, X, Y, V) if library is gk else lambda: kernel(X, Y) @ V


def generate_other_operation_cases():
    table = "Sweep of other operations"
    for n, m, d in (1, 1, 1), (1, 20_000, 5), (20_000, 3, 5), (203, 203, 1), (31, 300, 1000):
        for name, gradient in product(["RBF", "LinearEmbedding"], [False, True]):
            yield make_profit_case(table, name, gradient, n, m, d)
        for kernel in "RBF", "composite":
            yield make_gradient_x_case(table, kernel, m, d)
            for k in 1, 30:
                label = f"matmul, {kernel}, {format_size(n, m, d)}, V of {k}"
                yield Case(table, label, bind_libraries(prepare_matmul, kernel, n, m, d, k))


def prepare_fit_and_predict(regressor, library, n, d, kernel):
    return lambda: fit_fixed_kernel(regressor, library, n, d, kernel).predict(
        sample_points(n, d, 1), True
    )


def make_fixed_surrogate(kernel, optimizer):
    settings = {} if "WhiteKernel" in repr(kernel) else {"noise_level": 0}
    return SurrogateRegressor(kernel, optimize=False, normalize_y=False, calibration=1, **settings)


def generate_regressor_cases():
    table = "Sweep of regressors"
    shapes = [(n, d, "composite") for n, d in [(1, 1), (13, 2), (333, 300), (1111, 1)]]
    setups = {
        "likelihood and gradient": prepare_likelihood,
        "fit and predict": prepare_fit_and_predict,
    }
    for shape in [*shapes, (1111, 5, "underflowing RBF")]:
        n, d, kernel = shape
        for name, setup in setups.items():
            label = f"{kernel}, {name}, {format_size(n, n, d)}"
            implementations = bind_regressors(setup, *shape)
            yield Case(table, label, implementations, tolerance=1e-6)
            gramian_setup = {GRAMIAN: partial(setup, SKLEARN_REGRESSOR, gk, *shape)}
            yield Case(
                table, f"{label}, our kernels only", implementations | gramian_setup, tolerance=1e-6
            )
        label = f"{kernel}, surrogate's fit and predict, {format_size(n, n, d)}"
        gramian_setup = {
            GRAMIAN: partial(prepare_fit_and_predict, make_fixed_surrogate, gk, *shape)
        }
        yield Case(
            table,
            label,
            bind_regressors(prepare_fit_and_predict, *shape) | gramian_setup,
            tolerance=1e-6,
        )


def prepare_gp_minimize(kernel_module, regressor_module):
    import skopt.benchmarks

    library = import_module(kernel_module)
    kernel = (
        library.ConstantKernel() * library.Matern([1, 1], (0.01, 100), 2.5) + library.WhiteKernel()
    )
    model = import_module(regressor_module).GaussianProcessRegressor(kernel, normalize_y=True)
    run_minimization = partial(
        skopt.gp_minimize, skopt.benchmarks.branin, [(-5.0, 10.0), (0.0, 15.0)], model
    )
    return lambda: {"Minimum": run_minimization(40, random_state=0).fun}


def prepare_gpry_run(convert):
    import gpry

    import_module("ultranest")  # keeps the import out of the first implementation's time

    target_distribution = multivariate_normal([3, 2], [[0.5, 0.4], [0.4, 1.5]])

    def call():
        np.random.seed(0)  # noqa: NPY002, as ultranest draws from it
        runner = gpry.Runner(
            lambda x, y: target_distribution.logpdf([x, y]),
            [[-10, 10], [-10, 10]],
            gp_acquisition={"NORA": {"num_repeats": "2d"}},
            mc={"ultranest": {"nlive": 100, "num_repeats": 4}},
            seed=1,
            verbose=0,
        )
        runner.surrogate.gpr.kernel = convert(runner.surrogate.gpr.kernel)
        runner.run()
        return {"Evaluations": runner.surrogate.n_total}

    return call


def generate_integration_cases():
    make_case, skopt_module = (
        partial(Case, "Whole runs of third-party libraries", score=dict, run_once=True),
        "skopt.learning",
    )
    implementations = {
        GRAMIAN: partial(prepare_gp_minimize, "gramian.kernels", "gramian"),
        "scikit-optimize": partial(
            prepare_gp_minimize, f"{skopt_module}.gaussian_process.kernels", skopt_module
        ),
        "our kernels only": partial(prepare_gp_minimize, "gramian.kernels", skopt_module),
    }
    yield make_case("gp_minimize, Branin, 40 calls", implementations, required_module="skopt")
    implementations = {
        GRAMIAN: partial(prepare_gpry_run, gk.convert),
        "GPry": partial(prepare_gpry_run, lambda kernel: kernel),
    }
    yield make_case("GPry, 2-D Gaussian", implementations, required_module="gpry")


def generate_cases():
    generators = (
        generate_scaling_cases,
        generate_kernel_cases,
        generate_other_operation_cases,
        generate_regressor_cases,
        generate_integration_cases,
    )
    return [case for generate in generators for case in generate()]


def test_speed(run_benchmark, case, implementation):
    run_benchmark(case, implementation)
