"""Surrogates on small data sets, and the approximate solver's likelihood and samples."""

from functools import partial

import numpy as np
from sklearn.gaussian_process import kernels as sk

from bench import peers
from bench.data import make_borehole_data, make_regression_data
from bench.harness import GRAMIAN, Case
from bench.test_regression import SKLEARN_REGRESSOR
from bench.workloads import format_size
from gramian import SurrogateRegressor
from gramian import kernels as gk

TABLE = "Likelihood, samples and covariance"


def prepare_vecchia_likelihood(X, y, n_neighbors):
    kernel = 1.5 * gk.Matern(X.shape[1] ** 0.5, nu=2.5) + gk.WhiteKernel(0.1)
    settings = {"n_fit_neighbors": n_neighbors, "n_neighbors": 10, "calibration": 1}
    model = SurrogateRegressor(
        kernel, optimize=False, normalize_y=False, random_state=0, **settings
    )
    model.fit(X, y)
    return lambda: model.log_marginal_likelihood(kernel.theta, eval_gradient=True)[0]


def prepare_likelihood(setup):
    return setup(*make_regression_data(50_000, 8), 30)


def prepare_joint_samples(n):
    model = SurrogateRegressor(random_state=0).fit(*make_borehole_data(n, 0))
    return partial(model.sample_y, make_borehole_data(100_000, 2)[0], 10)


def prepare_covariance():
    model = SurrogateRegressor(random_state=0).fit(*make_regression_data(20_000, 8))
    return partial(model.predict, make_regression_data(22_000, 8)[0][20_000:], return_cov=True)


def prepare_tuned_fit(nu_grid, n, d):
    """Fit the surrogate if `nu_grid` is None, or else scikit-learn's most likely nu in it."""
    (X, y), (X_test, y_test) = make_regression_data(n, d), make_regression_data(n + 300, d)

    def fit_sklearn(nu):
        kernel = 1.0 * sk.Matern(np.full(d, d**0.5), nu=nu) + sk.WhiteKernel(0.1)
        return SKLEARN_REGRESSOR(kernel, normalize_y=True).fit(X, y)

    def call():
        if nu_grid:
            model = max(map(fit_sklearn, nu_grid), key=SKLEARN_REGRESSOR.log_marginal_likelihood)
        else:
            model = SurrogateRegressor(random_state=0).fit(X, y)
        return {"RMSE": np.sqrt(np.mean((model.predict(X_test[n:], True)[0] - y_test[n:]) ** 2))}

    return call


def generate_small_surrogate_cases():
    nu_grids = {
        GRAMIAN: None,
        "scikit-learn": [0.5, 1.5, 2.5, np.inf],
        "scikit-learn, nu=2.5": [2.5],
    }
    for n, d in (1, 1), (13, 2), (50, 3), (100, 30), (500, 1), (1000, 3):
        implementations = {
            name: partial(prepare_tuned_fit, nu_grid, n, d) for name, nu_grid in nu_grids.items()
        }
        yield Case("Small surrogates", format_size(n, n, d), implementations, score=dict)


def generate_cases():
    yield from generate_small_surrogate_cases()
    # The two order the rows differently, so their values are close but not equal.
    implementations = {
        GRAMIAN: partial(prepare_likelihood, prepare_vecchia_likelihood),
        "GPBoost": partial(prepare_likelihood, peers.prepare_gpboost_likelihood),
    }
    label = "Vecchia likelihood (ours with gradient), n = 50,000, d = 8"
    yield Case(TABLE, label, implementations, quick=True, tolerance=0.01)
    for n in 200, 20_000:
        label = f"10 joint samples at 100,000 points, n = {n:,}"
        yield Case(TABLE, label, {GRAMIAN: partial(prepare_joint_samples, n)}, run_once=True)
    label = "covariance of 2,000 points, n = 20,000"
    yield Case(TABLE, label, {GRAMIAN: prepare_covariance}, run_once=True)


def test_speed(run_benchmark, case, implementation):
    run_benchmark(case, implementation)
