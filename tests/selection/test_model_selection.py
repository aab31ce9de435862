"""Data that one stationary Gaussian model does not fit."""

import numpy as np
import pytest

from gramian._selection import conditioning, single_output, task
from tests.cases import (
    add_noise,
    compute_rmse,
    compute_std_to_error_ratio,
    evaluate_test_function,
    fit_surrogate,
    is_in_interval,
    sample_unit_cube,
)
from tests.helpers import make_seed_params


@pytest.fixture(params=make_seed_params(3))
def rng(request):
    return np.random.default_rng(request.param)


@pytest.mark.parametrize(
    ("n", "std", "outlier_count"), [(300, 0.05, 3), (200, 0, 1), (3000, 0.05, 90)]
)
def test_outlier_detection(n, std, outlier_count, rng):
    X, X_test = sample_unit_cube(rng, n), sample_unit_cube(rng, 1000)
    y_clean = add_noise(rng, evaluate_test_function(X), std)
    y, outlier_indices = y_clean.copy(), np.flatnonzero(np.abs(y_clean) > 0.2)[:outlier_count]
    y[outlier_indices] = y[outlier_indices] + 50 if std else 0
    model, reference = fit_surrogate(X, y), fit_surrogate(X, y_clean)
    assert model.outliers_.tolist() == outlier_indices.tolist()
    assert reference.outliers_.size == 0
    assert compute_rmse(model, X_test, evaluate_test_function(X_test)) < 1.5 * compute_rmse(
        reference, X_test, evaluate_test_function(X_test)
    )


def test_outliers_outside_search_subsample(rng, monkeypatch):
    for module in task, single_output, conditioning:
        monkeypatch.setattr(module, "MAX_SELECTION_ROWS", 400)
    X = sample_unit_cube(rng, 4000)
    y = add_noise(rng, evaluate_test_function(X), 0.05)
    y[:12] += 50
    assert fit_surrogate(X, y).outliers_.tolist() == list(range(12))


@pytest.mark.parametrize("std", [0, 0.05])
def test_narrow_peak_is_not_rejected(std, rng):
    X = sample_unit_cube(rng, 600)
    peak = 5 * np.exp(-((X - X[0]) ** 2).sum(axis=1) / (2 * 0.035**2))
    model = fit_surrogate(X, add_noise(rng, evaluate_test_function(X) + peak, std))
    assert model.outliers_.size == 0
    assert model.predict(X[:1]) == pytest.approx(evaluate_test_function(X[:1]) + 5, abs=0.5)


@pytest.mark.slow
def test_heteroscedastic_coverage():
    def compute_quintile_coverage(rng):
        X = sample_unit_cube(rng, 10_500)
        y = add_noise(rng, np.sin(6 * X[:, 0]) + X[:, 1], 0.02 + 0.6 * X[:, 0] ** 2)
        quintiles = (5 * X[500:, 0]).astype(int)
        is_covered = is_in_interval(fit_surrogate(X[:500], y[:500]), X[500:], y[500:])
        return np.bincount(quintiles, is_covered) / np.bincount(quintiles)

    coverages = np.array(
        [compute_quintile_coverage(np.random.default_rng(seed)) for seed in range(4)]
    )
    assert np.all(np.abs(coverages.mean(axis=0) - 0.94) < 0.04), coverages
    assert coverages.min() > 0.85  # each quintile has only 100 training rows


def test_positive_skewed_target(rng):
    def sample_data(n):
        X = sample_unit_cube(rng, n)
        return X, np.exp(add_noise(rng, 6 + 2 * evaluate_test_function(X), 0.3))

    model, (X_test, y_true) = fit_surrogate(*sample_data(600)), sample_data(4000)
    low, high = model.predict_quantiles(X_test, [0.025, 0.975]).T
    assert low.min() > 0
    assert (
        0.9
        < np.mean(((low < y_true) & (y_true < high))[evaluate_test_function(X_test) > 0.7])
        < 0.99
    )
    assert model.predict(X_test).mean() == pytest.approx(y_true.mean(), rel=0.06)


@pytest.mark.slow
def test_discontinuity_coverage():
    def compute_boundary_offset(X):
        return X[:, 0] + X[:, 1] / 2 - 0.8

    def evaluate_target(X):
        return np.where(compute_boundary_offset(X) > 0, 3 + X[:, 1], X[:, 1] * np.sin(3 * X[:, 0]))

    coverages = []
    for rng in map(np.random.default_rng, range(4)):
        X, X_test = sample_unit_cube(rng, 500), sample_unit_cube(rng, 20_000)
        model, is_near, is_far = (
            fit_surrogate(X, evaluate_target(X)),
            np.abs(compute_boundary_offset(X_test)) < 0.03,
            np.abs(compute_boundary_offset(X_test)) > 0.2,
        )
        assert (
            0.5
            < compute_std_to_error_ratio(model, X_test[is_far], evaluate_target(X_test[is_far]))
            < 5
        )
        coverages.append(
            is_in_interval(model, X_test[is_near], evaluate_target(X_test[is_near])).mean()
        )
    assert 0.8 < np.mean(coverages) < 0.99, coverages


def test_log_uniform_features(rng):
    def make_haaland_data(n):
        X = np.exp(rng.uniform(np.log([4e3, 1e-6]), np.log([1e8, 0.03]), (n, 2)))
        return X, (-1.8 * np.log10((X[:, 1] / 3.7) ** 1.11 + 6.9 / X[:, 0])) ** -2

    (X, y), (X_test, y_true) = make_haaland_data(200), make_haaland_data(2000)
    assert compute_rmse(fit_surrogate(X, y), X_test, y_true) < 0.002 * y_true.std()


def test_linear_trend_with_periodic_component(rng):
    t = 10 * sample_unit_cube(rng, 200, 1)
    model = fit_surrogate(t, add_noise(rng, t[:, 0] / 2 + np.sin(2 * np.pi * t[:, 0]), 0.1))
    assert model.predict([[12]]) == pytest.approx(6, abs=1)


def test_two_scales(rng):
    x = np.linspace(0, 1, 400)
    model = fit_surrogate(x[:, None], add_noise(rng, np.sin(209 * x) + 10 * np.sin(5 * x), 0.1))
    assert model.structure_ == "two_scales"
    assert model.noise_level_**0.5 == pytest.approx(0.1, abs=0.02)
    assert model.log_marginal_likelihood() > 720


@pytest.mark.parametrize("n", [300, 2001])
@pytest.mark.slow
def test_inactive_features_are_screened(n, rng):
    X = sample_unit_cube(rng, n, 200)
    model = fit_surrogate(X, add_noise(rng, evaluate_test_function(X[:, [17, 150]]), 0.05))
    assert np.flatnonzero(model.length_scale_ < 1e30).tolist() == [17, 150]
    assert model.noise_level_**0.5 == pytest.approx(0.05, rel=0.15)


def test_weak_nonlinear_feature_is_retained(rng):
    def evaluate_target(X):
        return np.sin(3 * X[:, :4]).sum(axis=1) + 0.05 * np.cos(2 * np.pi * X[:, 20])

    X, X_test = sample_unit_cube(rng, 400, 35), sample_unit_cube(rng, 1000, 35)
    assert (
        compute_rmse(fit_surrogate(X, evaluate_target(X)), X_test, evaluate_target(X_test)) < 0.01
    )  # omitting feature 20 gives 0.035


@pytest.mark.slow
def test_rbf_is_not_selected_if_full_data_error_is_higher(rng):
    def compute_arm_distance(X):
        angles = 2.4 * np.cumsum(X - 0.5, axis=1)
        return np.hypot(np.cos(angles).sum(axis=1) - 2, np.sin(angles).sum(axis=1) - 1)

    X, X_test = sample_unit_cube(rng, 6000, 5), sample_unit_cube(rng, 2000, 5)
    model = fit_surrogate(X, compute_arm_distance(X), structure="joint")
    rbf = fit_surrogate(X, compute_arm_distance(X), structure="joint", nu=np.inf)
    assert compute_rmse(model, X_test, compute_arm_distance(X_test)) < 0.95 * compute_rmse(
        rbf, X_test, compute_arm_distance(X_test)
    )
