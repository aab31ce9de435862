"""Exact regression: our kernels in scikit-learn's regressor, and our own regressor."""

from copy import copy
from functools import partial

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpotrf, dpotri
from sklearn import gaussian_process
from sklearn.gaussian_process import kernels as sk

import gramian
from bench import peers
from bench.data import load_real_data, make_regression_data, sample_points
from bench.harness import GRAMIAN, Case
from bench.workloads import KERNELS, make_composite_kernel
from gramian import kernels as gk

SKLEARN_REGRESSOR = gaussian_process.GaussianProcessRegressor
REGRESSORS = {
    GRAMIAN: (gramian.GaussianProcessRegressor, gk),
    "scikit-learn": (SKLEARN_REGRESSOR, sk),
}


def bind_regressors(setup, *arguments):
    return {name: partial(setup, *pair, *arguments) for name, pair in REGRESSORS.items()}


def fit_fixed_kernel(regressor, library, n, d, kernel="composite"):
    model = regressor(KERNELS[kernel](library, d), optimizer=None)
    return model.fit(*make_regression_data(n, d))


def prepare_likelihood(*arguments):
    """Return the likelihood and gradient call that the optimizer makes."""
    model = fit_fixed_kernel(*arguments)
    return partial(model.log_marginal_likelihood, model.kernel_.theta, True, False)


def prepare_peer_likelihood(setup, n, d):
    return setup(*make_regression_data(n, d))


def prepare_cholesky_inverse(n, d):
    K = make_composite_kernel(gk, d)(sample_points(n, d)).T
    return lambda: dpotri(dpotrf(K, lower=1, clean=0)[0], lower=1, overwrite_c=1)


def generate_likelihood_cases():
    for n in 10, 200, 1000:
        gramian_setup = partial(prepare_likelihood, SKLEARN_REGRESSOR, gk, n, 8)
        implementations = {
            GRAMIAN: gramian_setup,
            "scikit-learn": partial(prepare_likelihood, SKLEARN_REGRESSOR, sk, n, 8),
            "one thread": gramian_setup,
        }
        options = {"threads": {"one thread": 1}, "quick": True}
        table = "Our kernels in scikit-learn's regressor"
        yield Case(table, f"likelihood and gradient, n = {n:,}, d = 8", implementations, **options)
    setups = {
        "GPyTorch": peers.prepare_gpytorch_likelihood,
        "tinygp": peers.prepare_tinygp_likelihood,
        "george": peers.prepare_george_likelihood,
    }
    for n, d in (50, 4), (200, 8), (2000, 8):
        implementations = bind_regressors(prepare_likelihood, n, d) | {
            "LAPACK": partial(prepare_cholesky_inverse, n, d)
        }
        implementations |= {
            name: partial(prepare_peer_likelihood, setup, n, d) for name, setup in setups.items()
        }
        label = f"likelihood and gradient, n = {n:,}, d = {d}"
        yield Case(
            "Exact regression and classification",
            label,
            implementations,
            quick=True,
            tolerance=1e-6,
        )


def prepare_prediction(regressor, library, n, m, *flags):
    return partial(
        fit_fixed_kernel(regressor, library, n, 8).predict, sample_points(m, 8, 1), *flags
    )


def prepare_skopt_prediction(*arguments):
    from skopt.learning.gaussian_process import GaussianProcessRegressor, kernels

    return prepare_prediction(GaussianProcessRegressor, kernels, *arguments)


def prepare_triangular_solve(n, m):
    L, B = fit_fixed_kernel(*REGRESSORS[GRAMIAN], n, 8).L_, sample_points(m, n).T
    return partial(solve_triangular, L, B, lower=True, check_finite=False)


def prepare_sampling(regressor, library):
    return partial(
        fit_fixed_kernel(regressor, library, 200, 8).sample_y, sample_points(1000, 8, 1), 10
    )


def prepare_row_update(regressor, library):
    (X, y), model = (
        make_regression_data(2001, 8),
        regressor(make_composite_kernel(library, 8), optimizer=None),
    )
    if regressor is SKLEARN_REGRESSOR:
        return lambda: model.fit(X, y).alpha_
    model.fit(X[:-1], y[:-1])
    return lambda: copy(model).partial_fit(X[-1:], y[-1:]).alpha_


def prepare_loo(regressor, library):
    model = fit_fixed_kernel(regressor, library, 2000, 8)
    if regressor is not SKLEARN_REGRESSOR:
        return model.loo_predict

    def compute_closed_form():
        precision = (solve_triangular(model.L_, np.eye(2000), lower=True) ** 2).sum(axis=0)
        return model.y_train_ - model.alpha_ / precision, precision**-0.5

    return compute_closed_form


def generate_prediction_cases():
    make_case, large_shape = (
        partial(Case, "Exact regression and classification", quick=True, tolerance=1e-7),
        (2000, 20_000),
    )
    yield make_case(
        "mean, 20,000 rows from n = 2,000", bind_regressors(prepare_prediction, *large_shape)
    )
    implementations = bind_regressors(prepare_prediction, *large_shape, True) | {
        "LAPACK": partial(prepare_triangular_solve, *large_shape)
    }
    yield make_case("mean and std, 20,000 rows from n = 2,000", implementations)
    yield make_case(
        "mean and std, one row from n = 100", bind_regressors(prepare_prediction, 100, 1, True)
    )
    arguments = 100, 1, True, False, True, True
    implementations = {
        GRAMIAN: partial(prepare_prediction, *REGRESSORS[GRAMIAN], *arguments),
        "scikit-optimize": partial(prepare_skopt_prediction, *arguments),
    }
    yield make_case("both gradients too, one row from n = 100", implementations)
    yield make_case(
        "covariance, 1,000 rows from n = 1,000",
        bind_regressors(prepare_prediction, 1000, 1000, False, True),
    )
    yield make_case(
        "sample_y, 1,000 rows",
        bind_regressors(prepare_sampling),
        score=lambda y: {"Mean std": y.std(axis=1).mean()},
    )
    yield make_case(
        "partial_fit of a row (or a refit), n = 2,000", bind_regressors(prepare_row_update)
    )
    yield make_case("loo_predict (or its formula), n = 2,000", bind_regressors(prepare_loo))


def make_co2_kernel(library):
    trend = 50.0**2 * library.RBF(50.0)
    seasonal = 2.0**2 * library.RBF(100.0) * library.ExpSineSquared(periodicity_bounds="fixed")
    irregular = 0.5**2 * library.RationalQuadratic()
    return trend + seasonal + irregular + 0.1**2 * library.RBF(0.1) + library.WhiteKernel(0.1**2)


def prepare_fit(regressor, library, name):
    X, y = make_regression_data(500, 8) if name == "synthetic" else load_real_data(name)[:2]
    if name == "mauna_loa_co2":
        return partial(regressor(make_co2_kernel(library)).fit, X, y - y.mean())
    kernel = 1.0 * library.Matern(np.ones(X.shape[1]), nu=2.5) + library.WhiteKernel(0.1)
    return partial(regressor(kernel, normalize_y=True).fit, (X - X.mean(axis=0)) / X.std(axis=0), y)


def prepare_large_fit(n):
    model = gramian.GaussianProcessRegressor(make_composite_kernel(gk, 8), max_iter=1)
    return partial(model.fit, *make_regression_data(n, 8))


def generate_fit_cases():
    def get_scores(model):
        return {"Log likelihood": model.log_marginal_likelihood_value_}

    make_case = partial(Case, "Whole fits", score=get_scores, run_once=True)
    for name in "synthetic", "energy", "concrete", "airfoil", "mauna_loa_co2":
        implementations = bind_regressors(prepare_fit, name) | {
            "our kernels only": partial(prepare_fit, SKLEARN_REGRESSOR, gk, name)
        }
        yield make_case(name, implementations, quick=name == "synthetic")
    yield make_case(
        "one iteration, n = 15,000, d = 8", {GRAMIAN: partial(prepare_large_fit, 15_000)}
    )


def generate_cases():
    return [*generate_likelihood_cases(), *generate_prediction_cases(), *generate_fit_cases()]


def test_speed(run_benchmark, case, implementation):
    run_benchmark(case, implementation)
