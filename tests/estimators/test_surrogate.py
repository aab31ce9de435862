import os
import warnings
from functools import cache, partial
from unittest.mock import patch

import numpy as np
import pytest
from joblib import parallel_config
from sklearn.exceptions import ConvergenceWarning

from gramian import GaussianProcessRegressor, SurrogateRegressor
from gramian import kernels as gk
from gramian._solvers import conjugate_gradient
from tests.cases import compute_coverage, compute_rmse, compute_std_to_error_ratio, fit_surrogate
from tests.helpers import (
    PythonRBF,
    assert_close,
    make_composite_kernel,
    make_random_kernel,
    make_sinusoid_data,
)

parametrize_solver = pytest.mark.parametrize("solver", ["exact", "vecchia"])


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize(("seed", "n"), list(enumerate([1, 2, 7, 8, 9, 33, 65, 70])))
def test_vecchia_with_all_neighbors_matches_exact(seed, n):
    rng = np.random.default_rng(seed)
    kernel = make_random_kernel(rng, 3, 2) + make_composite_kernel()
    (X, y), noise, X_test = (
        make_sinusoid_data(rng, n),
        rng.uniform(0, 0.1, n),
        rng.normal(size=(5, 3)),
    )
    X[n // 2 :: 3] = X[0]
    exact = GaussianProcessRegressor(kernel, optimizer=None, normalize_y=True).fit(X, y, noise)
    vecchia = SurrogateRegressor(
        kernel, solver="vecchia", optimize=False, n_neighbors=n, n_fit_neighbors=n, calibration=1
    ).fit(X, y, noise)
    for call in (
        lambda model: model.log_marginal_likelihood(kernel.theta - 0.1, eval_gradient=True),
        lambda model: model.predict(X_test, True, False, True, True),
        lambda model: model.predict(X_test, return_cov=True, include_noise=False),
    ):
        for actual, expected in zip(call(vecchia), call(exact), strict=True):
            assert_close(actual, expected, 1e-8)


@pytest.mark.parametrize("n", [500, 6000])
def test_unscaled_features_and_target(n, rng):
    X, y = make_sinusoid_data(rng, n + 2000)
    X, y = X * [1e-6, 1, 1e5] + [0, 0, 1.7e12], 1e4 * y - 3e6
    model = SurrogateRegressor(random_state=0).fit(X[:n], y[:n])
    assert model.solver_ == ("exact" if n == 500 else "vecchia")
    assert compute_rmse(model, X[n:], y[n:]) < 1080
    assert 0.92 < compute_coverage(model, X[n:], y[n:]) < 0.98
    assert model.noise_level_ == pytest.approx(1e6, rel=0.2)
    assert model.length_scale_[1] > 10 * 1e6 * model.length_scale_[0]
    assert model.nu_ >= 2.5


def test_nu_selection_on_rough_function(rng):
    X = rng.uniform(size=(2500, 2))
    y = np.linalg.cholesky(gk.Matern(0.5, nu=0.5)(X)) @ rng.standard_normal(2500)
    assert SurrogateRegressor(random_state=0).fit(X, y).nu_ == 0.5


def make_grid(rng, n):
    return np.dstack(np.meshgrid(*[np.linspace(-2, 2, int(n**0.5))] * 2)).reshape(-1, 2)


DEGENERATE_DESIGNS = {
    "repeated rows": lambda rng, n: np.repeat(rng.uniform(-2, 2, (n // 4, 2)), 4, axis=0),
    "constant column": lambda rng, n: np.column_stack([rng.uniform(-2, 2, (n, 2)), np.full(n, 7)]),
    "duplicate columns": lambda rng, n: np.tile(rng.uniform(-2, 2, (n, 2)), 2),
    "sorted": lambda rng, n: np.column_stack([np.linspace(-2, 2, n), rng.uniform(-2, 2, n)]),
    "grid": make_grid,
    "heavy tails": lambda rng, n: rng.standard_cauchy((n, 2)),
}


@pytest.mark.parametrize("noise", [0, 0.05])
@pytest.mark.parametrize("n", [400, pytest.param(4000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("design", DEGENERATE_DESIGNS)
def test_degenerate_designs(design, n, noise, rng):
    def evaluate_target(X):
        return np.tanh(X[:, 0]) + np.exp(-(X[:, 1] ** 2))

    X, X_test = DEGENERATE_DESIGNS[design](rng, n), DEGENERATE_DESIGNS[design](rng, 300)
    model = SurrogateRegressor(random_state=0).fit(
        X, evaluate_target(X) + rng.normal(0, noise, len(X))
    )
    mean, std = model.predict(X_test, return_std=True)
    assert np.median(np.abs(mean - evaluate_target(X_test))) < 0.003 + 0.4 * noise
    assert np.mean(np.abs(mean - evaluate_target(X_test)) < 3 * std) > 0.9
    assert np.median(std) < 0.003 + 1.3 * noise


@pytest.mark.parametrize("noise", [0, 0.1])
def test_many_replicates(noise, rng):
    X, X_test = np.repeat(np.linspace(0, 1, 12), 400)[:, None], np.linspace(0, 1, 99)[:, None]
    model = SurrogateRegressor(random_state=0).fit(X, np.sin(6 * X) + rng.normal(0, noise, X.shape))
    assert compute_rmse(model, X_test, np.sin(6 * X_test[:, 0])) < 1e-3 + noise / 8
    assert model.noise_level_**0.5 == pytest.approx(noise, abs=0.015)


@pytest.mark.parametrize("n", [300, 3000])
def test_distant_clusters_in_one_feature(n, rng):
    X, y = make_sinusoid_data(rng, n + 500)
    X[::2, 0] += 1e7
    assert compute_rmse(SurrogateRegressor(random_state=0).fit(X[:n], y[:n]), X[n:], y[n:]) < 0.13


def test_interval_coverage_with_few_rows_per_feature(rng):
    data = [make_sinusoid_data(rng, 525, 8, 0.2) for _ in range(8)]
    coverages = [
        compute_coverage(SurrogateRegressor().fit(X[:25], y[:25]), X[25:], y[25:]) for X, y in data
    ]
    assert 0.9 < np.mean(coverages) < 0.985


@pytest.mark.parametrize("n", [500, 3000])
def test_interval_coverage_in_noise_free_extrapolation(n, rng):
    (X, y), model = make_sinusoid_data(rng, n, 2, 0), SurrogateRegressor(random_state=0)
    is_train = X[:, 0] < 1.5
    model.set_params(solver="vecchia").fit(X[is_train], y[is_train])
    assert compute_coverage(model, X[~is_train], y[~is_train]) > 0.85
    assert 0.5 < compute_std_to_error_ratio(model, X[~is_train], y[~is_train]) < 3


@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.slow
def test_latent_sample_std_at_dense_points(noise, rng):
    model, X_test = (
        SurrogateRegressor(random_state=0).fit(*make_sinusoid_data(rng, 3000, 2, noise)),
        make_sinusoid_data(rng, 2000, 2)[0],
    )
    ratio = (
        model.sample_y(X_test, 300, include_noise=False).std(axis=1)
        / model.predict(X_test, True, include_noise=False)[1]
    )
    assert np.all(np.abs(np.quantile(ratio, [0.02, 0.98]) - 1) < 0.3)


@parametrize_solver
@pytest.mark.parametrize("n", [1, 2, 3, 5, 40])
def test_few_rows(n, solver, rng):
    X, y = make_sinusoid_data(rng, n)
    mean, std = SurrogateRegressor(solver=solver).fit(X, y).predict(X, return_std=True)
    assert np.all(np.abs(mean - y) <= 4 * std)
    assert np.all(std < np.abs(y).max())


@parametrize_solver
def test_constant_y(solver, rng):
    model = SurrogateRegressor(solver=solver).fit(rng.normal(size=(90, 2)), np.full(90, 0.1))
    assert_close(model.predict(rng.normal(size=(5, 2))), np.full(5, 0.1))


@parametrize_solver
def test_fixed_hyperparameters(solver, rng):
    settings = {"nu": 0.8, "length_scale": [1, 2, 3], "noise_level": 0.02, "calibration": 1.5}
    model = SurrogateRegressor(solver=solver, n_neighbors=17, **settings).fit(
        *make_sinusoid_data(rng, 100)
    )
    for name, value in settings.items():
        assert getattr(model, f"{name}_") == pytest.approx(value)
    assert model.n_neighbors_ == (100 if solver == "exact" else 17)


def test_length_scales_per_target(rng):
    X = rng.uniform(-2, 2, (300, 2))
    model = SurrogateRegressor(random_state=0).fit(X, np.sin(2 * X) * [1, 1e6])
    assert model.length_scale_.argmin(axis=1).tolist() == [0, 1]
    assert model.sample_y(X[:5], 3).shape == (5, 2, 3)


def test_linear_embedding(rng):
    X = rng.uniform(-1, 1, (3000, 10))
    y = np.sin(3 * (X[:, 0] + X[:, 1])) + 0.05 * rng.standard_normal(3000)
    model = SurrogateRegressor(gk.LinearEmbedding(np.ones((1, 10))), random_state=0).fit(X, y)
    R = model.kernel_.k1.R[0]
    assert abs(R[0] + R[1]) / np.linalg.norm(R) / 2**0.5 > 0.999


def test_python_kernel_requires_exact_solver(rng):
    X, y = make_sinusoid_data(rng, 100)
    assert SurrogateRegressor(1.0 * PythonRBF([1, 1, 1])).fit(X, y).score(X, y) > 0.9
    with pytest.raises(TypeError, match="solver='exact'"):
        SurrogateRegressor(PythonRBF(), solver="vecchia").fit(X, y)


@pytest.mark.parametrize(("initial_row_count", "same_kernel"), [(300, False), (2100, True)])
@pytest.mark.slow
def test_partial_fit_learns_new_region(initial_row_count, same_kernel, rng):
    X, y = make_sinusoid_data(rng, 5000)
    is_initial_region = X[:, 0] < 0
    model = SurrogateRegressor(random_state=0).fit(
        X[is_initial_region][:initial_row_count], y[is_initial_region][:initial_row_count]
    )
    theta, X_test, y_true = (
        model.kernel_.theta,
        X[~is_initial_region][2000:],
        y[~is_initial_region][2000:],
    )
    assert compute_rmse(model, X_test, y_true) > 0.15
    assert (
        compute_rmse(
            model.partial_fit(X[~is_initial_region][:2000], y[~is_initial_region][:2000]),
            X_test,
            y_true,
        )
        < 0.115
    )
    assert np.array_equal(model.kernel_.theta, theta) == same_kernel
    assert model.solver_ == "vecchia"


@pytest.mark.slow
def test_joint_samples_at_many_locations(rng):
    model = SurrogateRegressor(nu=1.5, n_neighbors=30, random_state=0).fit(
        *make_sinusoid_data(rng, 2500, 1)
    )
    X_test = np.linspace(-2, 5, 100_000)[:, None]
    draws = model.sample_y(X_test, 40, include_noise=False)
    mean, std = model.predict(X_test[::500], return_std=True, include_noise=False)
    assert 0.7 < np.std((draws[::500] - mean[:, None]) / std[:, None]) < 1.3
    assert np.abs(np.diff(draws, axis=0)).max() < 0.05


@pytest.mark.parametrize("noise", [1e-6, 0.01])
def test_smooth_mean_matches_exact_mean(noise, rng):
    (X, y), X_test = make_sinusoid_data(rng, 2500, noise=noise**0.5), rng.uniform(-2, 2, (200, 3))
    kernel = make_composite_kernel(noise=noise)
    mean, std = (
        GaussianProcessRegressor(kernel, optimizer=None, normalize_y=True)
        .fit(X, y)
        .predict(X_test, True)
    )
    model = SurrogateRegressor(kernel, optimize=False, smooth=True, random_state=0).fit(X, y)
    assert np.abs((model.predict(X_test) - mean) / std).max() < 1e-3


@pytest.mark.parametrize("structure", ["additive", "two_scales"])
def test_smooth_mean_converges_quickly_for_sum_kernel(structure, rng, monkeypatch):
    monkeypatch.setattr(conjugate_gradient, "_MAX_ITERATIONS", 25)
    X = rng.uniform(size=(3000, 6))
    y = np.sin(9 * X).sum(axis=1) + np.sin(4 * X.sum(axis=1))
    scales = np.full(6, 0.5)
    second_kernel = gk.AdditiveMatern(scales) if structure == "additive" else gk.RBF(10 * scales)
    kernel = gk.Matern(scales, nu=2.5) + 10.0 * second_kernel + gk.WhiteKernel(1e-8)
    with warnings.catch_warnings(action="error"):
        model = SurrogateRegressor(kernel, optimize=False, smooth=True, random_state=0).fit(X, y)
    assert np.abs(model.predict(X) - y).max() < 1e-3


def test_smooth_mean_convergence_warning(rng, monkeypatch):
    monkeypatch.setattr(conjugate_gradient, "_MAX_ITERATIONS", 1)
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        fit_surrogate(*make_sinusoid_data(rng, 2500), nu=0.5, noise_level=1e-6, smooth=True)


@pytest.mark.slow
def test_memory_mapped_x(rng, tmp_path):
    X, y = make_sinusoid_data(rng, 2500)
    np.save(tmp_path / "X.npy", X)
    X_mapped, model = np.load(tmp_path / "X.npy", mmap_mode="r"), SurrogateRegressor(random_state=0)
    assert np.array_equal(model.fit(X_mapped, y).predict(X_mapped), model.fit(X, y).predict(X))


def fit_and_predict(n_targets, n_jobs):
    X, y = make_sinusoid_data(np.random.default_rng(0), 2500)
    model = SurrogateRegressor(n_jobs=n_jobs, random_state=0)
    return model.fit(X, np.column_stack([y, y**2])[:, :n_targets]).predict(X + 0.1, return_std=True)


predict_in_one_process = cache(partial(fit_and_predict, n_jobs=1))


@pytest.mark.parametrize("n_targets", [1, 2])
@pytest.mark.slow
def test_n_jobs_invariance(n_targets):
    assert_close(fit_and_predict(n_targets, 2), predict_in_one_process(n_targets), 1e-9)


@pytest.mark.slow
def test_dask_backend_invariance():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with (
        patch.dict(os.environ),  # Dask sets the thread counts there
        distributed.Client(**options),
        parallel_config(backend="dask"),
        distributed.get_task_stream() as tasks,
    ):
        actual = [fit_and_predict(n_targets, 2) for n_targets in (1, 2)]
    assert len({task["worker"] for task in tasks.data}) == 2
    for n_targets in 1, 2:
        assert_close(actual[n_targets - 1], predict_in_one_process(n_targets), 1e-9)
