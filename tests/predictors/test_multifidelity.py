"""A low-fidelity model or function as the trend, on the Forrester functions."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.model_selection import cross_val_score

from tests.cases import (
    add_noise,
    compute_coverage,
    compute_rmse,
    evaluate_test_function,
    fit_surrogate,
    sample_unit_cube,
)
from tests.helpers import assert_close, compute_finite_differences

X_LOW_FIDELITY, X_HIGH_FIDELITY = np.linspace(0, 1, 11)[:, None], np.array([[0], [0.4], [0.6], [1]])
X_TEST = np.linspace(0.01, 0.99, 99)[:, None]


def evaluate_high_fidelity(X):
    return (6 * X[:, 0] - 2) ** 2 * np.sin(12 * X[:, 0] - 4)


def evaluate_low_fidelity(X):
    return evaluate_high_fidelity(X) / 2 + 10 * X[:, 0] - 10


TRENDS = {
    "function": lambda: evaluate_low_fidelity,
    "surrogate": lambda: fit_surrogate(X_LOW_FIDELITY, evaluate_low_fidelity(X_LOW_FIDELITY)),
    "scikit-learn's": lambda: GaussianProcessRegressor(
        fit_surrogate(X_LOW_FIDELITY, evaluate_low_fidelity(X_LOW_FIDELITY)).kernel_.k1,
        optimizer=None,
        normalize_y=True,
        alpha=1e-5,
    ).fit(X_LOW_FIDELITY, evaluate_low_fidelity(X_LOW_FIDELITY)),
}


@pytest.mark.parametrize("trend", TRENDS)
def test_forrester_with_four_high_fidelity_rows(trend):
    model = fit_surrogate(
        X_HIGH_FIDELITY, evaluate_high_fidelity(X_HIGH_FIDELITY), trend=TRENDS[trend]()
    )
    assert (
        compute_rmse(model, X_TEST, evaluate_high_fidelity(X_TEST))
        < 0.02 * evaluate_high_fidelity(X_TEST).std()
    )
    assert compute_coverage(model, X_TEST, evaluate_high_fidelity(X_TEST)) > 0.9
    expected = model.predict(X_TEST, return_std=True)
    # With 4 rows the std far exceeds the error, so its upper bound is relative to the target's std.
    assert expected[1].max() < 0.5 * evaluate_high_fidelity(X_TEST).std()
    assert_close(pickle.loads(pickle.dumps(model)).predict(X_TEST, return_std=True), expected, 1e-8)
    assert_close(
        clone(model)
        .fit(X_HIGH_FIDELITY, evaluate_high_fidelity(X_HIGH_FIDELITY))
        .predict(X_TEST, True),
        expected,
        1e-8,
    )
    expected_gradients = compute_finite_differences(
        lambda X_test: np.array(model.predict(X_test, return_std=True)), X_TEST[2::10], 1e-4
    )
    for actual_gradient, expected_gradient in zip(
        model.predict(X_TEST[2::10], True, False, True, True)[2:], expected_gradients, strict=True
    ):
        assert_close(actual_gradient, expected_gradient, 1e-2)


def test_low_fidelity_uncertainty_propagation(rng, capsys):
    X, X_test = sample_unit_cube(rng, 60) / [2, 1], np.array([[0.2, 0.5], [0.9, 0.5], [0.95, 0.5]])
    low_fidelity_model = fit_surrogate(X, evaluate_test_function(X))
    model = fit_surrogate(
        X[:25], 3 * evaluate_test_function(X[:25]) + X[:25, 1], trend=low_fidelity_model
    )
    mean, covariance = model.predict(X_test, return_cov=True)
    propagated_std = 3 * low_fidelity_model.predict(X_test, return_std=True, include_noise=False)[1]
    assert np.sqrt(covariance.diagonal()[1:]) == pytest.approx(propagated_std[1:], rel=0.1)
    assert_close(covariance.diagonal(), model.predict(X_test, return_std=True)[1] ** 2, 1e-4)
    assert_close(np.cov(model.sample_y(X_test, 20_000)), covariance, 0.05)
    propagated_train_std = (
        3 * low_fidelity_model.predict(X[:25], return_std=True, include_noise=False)[1]
    )
    loo_std = model.loo_predict()[1]
    assert np.all(loo_std > 0.99 * propagated_train_std)
    assert np.all(loo_std < 5 * propagated_train_std)
    assert clone(model).set_params(trend__nu=0.5).trend.nu != low_fidelity_model.nu
    low_fidelity_model.fit(X, X[:, 0])
    assert_close(model.predict(X_test), mean)
    model.summary()
    assert "plus 3 times the given one" in capsys.readouterr().out


@pytest.mark.parametrize("n", [60, 3000])
@pytest.mark.slow
def test_callable_trend_on_frame_with_several_targets(n, rng):
    def evaluate_trend(frame):
        return np.sin(np.outer(frame["a"] * n, [1, 2]))

    def evaluate_target(frame):
        return evaluate_trend(frame) * [2, -1] + frame[["b"]].to_numpy() ** 2

    X, X_test = (pd.DataFrame(sample_unit_cube(rng, m), columns=[*"ab"]) for m in (n, 200))
    y = evaluate_target(X) + rng.normal(0, 0.01, (n, 2))
    model = fit_surrogate(X[:-10], y[:-10], trend=evaluate_trend).partial_fit(X[-10:], y[-10:])
    assert compute_rmse(model, X_test, evaluate_target(X_test)) < 0.01


def test_uninformative_and_invalid_trends(rng):
    X = sample_unit_cube(rng, 100)
    model = fit_surrogate(
        X, add_noise(rng, evaluate_test_function(X), 0.05), trend=lambda X: np.sin(99 * X[:, 0])
    )
    assert cross_val_score(model, X, evaluate_test_function(X), cv=2).min() > 0.98
    with pytest.raises(ValueError, match="trend must give a value for each of 100 rows"):
        fit_surrogate(X, evaluate_test_function(X), trend=lambda X: X[0])
    with pytest.raises(ValueError, match="trend gives NaN or infinity at row 0"):
        fit_surrogate(X, evaluate_test_function(X), trend=lambda X: np.full(len(X), np.nan))
