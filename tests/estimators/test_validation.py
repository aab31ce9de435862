"""The surrogate's leave-one-out predictions and validation metrics."""

import numpy as np
import pytest

from tests.cases import (
    add_noise,
    compute_coverage,
    compute_rmse,
    evaluate_test_function,
    fit_surrogate,
    sample_unit_cube,
)
from tests.helpers import assert_close, make_composite_kernel, make_sinusoid_data


@pytest.mark.parametrize("n", [40, 2500])
def test_loo_predict_matches_refit(n, rng):
    (X, y), settings = (
        make_sinusoid_data(rng, n),
        {"optimize": False, "normalize_y": False, "calibration": 1},
    )
    mean, std = fit_surrogate(X, y, kernel=make_composite_kernel(), **settings).loo_predict()
    for row in 3, 17:
        is_train = np.arange(n) != row
        refit = fit_surrogate(
            X[is_train], y[is_train], kernel=make_composite_kernel(), solver="exact", **settings
        )
        actual = mean[[row]], std[[row]]
        assert_close(actual, refit.predict(X[[row]], return_std=True), 1e-8 if n == 40 else 0.02)


@pytest.mark.parametrize(("n", "d", "seed_count"), [(40, 6, 7), (200, 2, 3), (3000, 2, 1)])
def test_validation_metrics_match_test_metrics(n, d, seed_count):
    ratios = []
    for rng in map(np.random.default_rng, range(seed_count)):
        X = sample_unit_cube(rng, n + 2000, d)
        y = 1e3 * np.exp(add_noise(rng, evaluate_test_function(X), 0.15))
        model = fit_surrogate(X[:n], y[:n])
        metrics, test_data = model.validation_, (X[n:], y[n:])
        expected = (
            compute_rmse(model, *test_data),
            model.score(*test_data),
            compute_coverage(model, *test_data),
        )
        ratios.append(np.divide([metrics.rmse, metrics["r2"], metrics.coverage], expected))
    assert np.all(np.abs(np.median(ratios, axis=0) - 1) < [0.25, 0.1, 0.1])


def test_validation_groups_duplicates_and_counts_outliers(rng, capsys):
    X = sample_unit_cube(rng, 200)
    y = add_noise(rng, evaluate_test_function(X), 0.1)
    y[5] += 50
    model = fit_surrogate(X.repeat(3, axis=0), y.repeat(3))
    assert model.validation_.inlier_rmse == pytest.approx(0.11, rel=0.2)
    assert model.validation_.rmse == pytest.approx(50 / np.sqrt(200), rel=0.01)
    assert model.loo_predict()[0][15] == pytest.approx(evaluate_test_function(X)[5], abs=0.2)
    model.summary()
    assert f"Held out:  RMSE {model.validation_.rmse:.3g}" in capsys.readouterr().out


def test_calibration_is_stable_under_mild_heteroscedasticity(rng):
    X = sample_unit_cube(rng, 6000)
    stds = 0.1 * np.exp(0.8 * np.sin(20 * X).prod(axis=1))
    y, y_test = evaluate_test_function(X) + stds * rng.standard_normal((2, len(X)))
    settings = {"nu": 2.5, "length_scale": 0.7, "varying_noise": False, "reject_outliers": False}
    models = [fit_surrogate(X[:1500], y[:1500], seed, **settings) for seed in range(5)]
    calibration_scales = [model.calibration_ for model in models]
    assert max(calibration_scales) < 1.1 * min(calibration_scales), calibration_scales
    assert 0.93 < compute_coverage(models[0], X[1500:], y_test[1500:]) < 0.965
