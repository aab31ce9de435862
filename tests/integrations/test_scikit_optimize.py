import numpy as np
import pytest

import gramian
from gramian import kernels as gk
from tests.helpers import assert_close, make_composite_kernel, make_sinusoid_data, run_python

skopt = pytest.importorskip("skopt")
skopt_kernels = skopt.learning.gaussian_process.kernels
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def evaluate_noisy_quadratic(x):
    return (x[0] - 0.3) ** 2 + (x[1] + 0.5) ** 2 + 0.02 * np.sin(1e4 * x[0])


def make_regressor(library):
    kernel = library.ConstantKernel(1, (0.01, 100)) * library.Matern([1, 1], (0.01, 100), 2.5)
    return skopt.learning.GaussianProcessRegressor(kernel, normalize_y=True, noise="gaussian")


def run_gp_minimize(estimator, n_calls):
    space = [(-1.0, 1.0)] * 2
    options = {"n_initial_points": 14, "n_points": 500, "acq_func": "EI", "random_state": 0}
    return skopt.gp_minimize(evaluate_noisy_quadratic, space, estimator, n_calls, **options)


def test_gp_minimize_finds_the_same_noise_and_std(rng):
    # Only the first models have identical data: later points depend on the acquisition.
    model, reference = (
        run_gp_minimize(make_regressor(library), 16).models[0] for library in (gk, skopt_kernels)
    )
    X = rng.uniform(size=(20, 2))
    assert model.noise_ == pytest.approx(reference.noise_, rel=1e-3)
    assert_close(
        model.predict(X, return_std=True)[1], reference.predict(X, return_std=True)[1], 1e-3
    )


def test_refits_add_no_white_kernel(rng):
    model, data = make_regressor(gk), make_sinusoid_data(rng, 20, 2)
    assert repr(model.fit(*data).fit(*data).kernel_).count("WhiteKernel") == 1


@pytest.mark.parametrize("imports", ["gramian, skopt", "skopt, gramian"])
def test_either_import_order(imports):
    run_python(f"""
        import {imports}
        from skopt.learning.gaussian_process.kernels import Sum, WhiteKernel
        kernel = gramian.kernels.RBF() + gramian.kernels.WhiteKernel()
        assert isinstance(kernel, Sum) and isinstance(kernel.k2, WhiteKernel)
    """)


def test_convert_and_gradient_x(rng):
    X, kernel = rng.normal(size=(9, 3)), make_composite_kernel(skopt_kernels)
    assert gk.convert(kernel) == make_composite_kernel()
    assert_close(make_composite_kernel().gradient_x(X[0], X), kernel.gradient_x(X[0], X))


def test_gramian_regressor_as_base_estimator():
    estimator = gramian.GaussianProcessRegressor(make_composite_kernel(d=2), normalize_y=True)
    assert run_gp_minimize(estimator, 22).fun < 0.03
