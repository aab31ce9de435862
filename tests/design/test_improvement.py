"""Expected improvement and its gradient-based refinement."""

import numpy as np
import pytest
from sklearn.gaussian_process.kernels import RBF

from gramian import GaussianProcessRegressor
from gramian.design import suggest
from gramian.design._improvement import compute_log_improvement, compute_log_improvement_derivatives
from tests.cases import fit_surrogate


def test_log_improvement_derivatives():
    gain, std, step = np.array([-300, -8, -1, -0.1, 0, 0.5, 3, 100]), np.full(8, 0.7), 1e-5
    expected = [
        compute_log_improvement(gain + step, std) - compute_log_improvement(gain - step, std),
        compute_log_improvement(gain, std + step) - compute_log_improvement(gain, std - step),
    ]
    actual = compute_log_improvement_derivatives(gain, std)
    np.testing.assert_allclose(actual, np.divide(expected, 2 * step), rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize(("seed", "goal", "sign"), [(0, "minimum", 1), (1, "maximum", -1)])
@pytest.mark.slow
def test_optimum_of_model_with_20_inputs(seed, goal, sign):
    rng = np.random.default_rng(seed)
    X, center, units = (
        rng.uniform(size=(300, 20)),
        rng.uniform(0.2, 0.8, 20),
        np.logspace(-3, 3, 20),
    )
    model = fit_surrogate(X * units, sign * np.sum((X - center) ** 2, axis=1))
    point = suggest(model, np.outer(units, [0, 1]), goal=goal, random_state=seed)
    assert np.sum((point / units - center) ** 2) < 0.01


def test_refinement_with_python_kernel(rng):
    class PythonKernel(RBF):
        def __call__(self, X, Y=None, eval_gradient=False):
            return super().__call__(X, Y, eval_gradient)

    X = rng.uniform(size=(20, 2))
    model = GaussianProcessRegressor(PythonKernel(1.0), optimizer=None)
    model.fit(X, np.sum((X - 0.4) ** 2, axis=1))
    point = suggest(model, [[0, 1], [0, 1]], goal="minimum", random_state=0)
    np.testing.assert_allclose(point, 0.4, atol=0.02)
