"""The surrogate's transforms and model options, each fixed by its parameter, and combined."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from gramian import SurrogateRegressor
from gramian import kernels as gk
from tests.cases import (
    add_noise,
    compute_rmse,
    evaluate_test_function,
    fit_surrogate,
    sample_unit_cube,
)
from tests.helpers import assert_close, compute_finite_differences

BASELINE_PARAMS = {
    "structure": "joint",
    "trend": "constant",
    "warp_inputs": False,
    "output_transform": None,
    "varying_noise": False,
    "reject_outliers": False,
    "screen_inputs": False,
}
OPTION_CASES = [
    ({}, "Kernel:    Matern, nu"),
    ({"structure": "product"}, "product of a Matern"),
    ({"structure": "additive"}, "each input alone"),
    ({"structure": "two_scales"}, "two Materns"),
    ({"trend": "linear"}, "Trend:     linear"),
    ({"warp_inputs": True}, "Warped:    x0, x1, x2"),
    ({"output_transform": "log"}, "Output:    log(y)"),
    ({"varying_noise": True}, "varying with x0"),
    ({"screen_inputs": True}, "Ignored:   x2"),
]


def make_lognormal_data(rng, n):
    X = sample_unit_cube(rng, n, 3)
    return X, np.exp(add_noise(rng, evaluate_test_function(X), 0.01 + 0.1 * X[:, 0] ** 2))


@pytest.mark.parametrize(
    ("option", "expected_text"), OPTION_CASES, ids=[str(option) for option, _ in OPTION_CASES]
)
def test_fixed_option_is_applied_and_reported(option, expected_text, rng, capsys):
    model, X_test = (
        fit_surrogate(*make_lognormal_data(rng, 250), **BASELINE_PARAMS | option),
        sample_unit_cube(rng, 500, 3),
    )
    assert compute_rmse(model, X_test, np.exp(evaluate_test_function(X_test))) < 0.06
    model.summary()
    output = capsys.readouterr().out
    assert [text for _, text in OPTION_CASES[4:] if text in output] in ([], [expected_text])
    assert expected_text in output
    assert model.structure_ == (BASELINE_PARAMS | option)["structure"]
    theta = model.kernel_.theta - 0.1
    expected = compute_finite_differences(
        lambda theta: np.array(model.log_marginal_likelihood(theta)), theta, 0.01
    )
    assert_close(model.log_marginal_likelihood(theta, eval_gradient=True)[1], expected, 1e-3)


@cache
def fit_with_all_transforms(n):
    X, y = make_lognormal_data(np.random.default_rng(0), n)
    y[X[:, 1] > 0.8] *= 3
    options = {"trend": "linear", "warp_inputs": True, "output_transform": "log"}
    model = fit_surrogate(X, y, nu=1.5, structure="product", varying_noise=True, **options)
    assert model._predictors[0].calibrator.local_scale
    return model


@pytest.mark.parametrize("include_noise", [False, True])
@pytest.mark.parametrize("n", [400, 2500])
class TestAllTransformsCombined:
    def test_gradients(self, n, include_noise, rng):
        model, X_test = fit_with_all_transforms(n), rng.uniform(-0.2, 1.2, (30, 3))

        def predict(X_test, *gradients):
            return model.predict(X_test, True, False, *gradients, include_noise=include_noise)

        expected = compute_finite_differences(
            lambda X_test: np.array(predict(X_test)), X_test, 1e-6
        )
        assert_close(predict(X_test, True, True)[2], expected[0], 1e-4)
        assert_close(predict(X_test, False, True)[2], expected[1], 1e-4)

    def test_samples_quantiles_and_moments_agree(self, n, include_noise, rng):
        model, options = fit_with_all_transforms(n), {"include_noise": include_noise}
        X_test = np.vstack(
            [sample_unit_cube(rng, 4, 3), [[0.9, 0.79, 0.5], [0.9, 0.8, 0.5], [1.3, 0.5, 0.5]]]
        )
        draws = model.sample_y(X_test, 200_000, **options)
        mean, covariance = model.predict(X_test, return_cov=True, **options)
        std = model.predict(X_test, return_std=True, **options)[1]
        assert_close(mean, model.predict(X_test))
        assert_close(covariance.diagonal() / std**2, np.ones(7), 1e-6)
        assert np.abs((draws.mean(axis=1) - mean) / std).max() < 0.02
        assert_close(np.cov(draws) / std / std[:, None], covariance / std / std[:, None], 0.05)
        is_below = (
            draws[:, None] < model.predict_quantiles(X_test, [0.1, 0.5, 0.99], **options)[..., None]
        )
        assert_close(is_below.mean(axis=2), np.tile([0.1, 0.5, 0.99], (7, 1)), 0.005)


def test_quantiles_of_left_skewed_target(rng):
    X = sample_unit_cube(rng, 400)
    y = 10 - np.exp(add_noise(rng, 2 * evaluate_test_function(X), 0.3))
    low, median, high = fit_surrogate(X, y).predict_quantiles(X, [0.05, 0.5, 0.95]).T
    assert np.all(median - low > 1.2 * (high - median))
    assert np.mean((low < y) & (y < high)) == pytest.approx(0.9, abs=0.05)


def test_quantiles_of_several_targets(rng):
    X = sample_unit_cube(rng, 50)
    model = fit_surrogate(
        X, pd.DataFrame({"u": evaluate_test_function(X), "v": X[:, 0]}), output_transform=None
    )
    mean, std = model.predict(X[:4] + 0.1, return_std=True)
    assert_close(model.predict_quantiles(X[:4] + 0.1, [0.5, 0.841344746])[:, 1], mean + std, 1e-8)
    with pytest.raises(ValueError, match="between 0 and 1"):
        model.predict_quantiles(X, [5, 95])


def test_explicit_kernel_or_length_scale_disables_transforms(rng):
    X, y = make_lognormal_data(rng, 200)
    for settings in {"kernel": 1.0 * gk.Matern([1, 1, 1])}, {"length_scale": [0.3, 0.4, 9]}:
        model = fit_surrogate(X, y, **settings)._predictors[0].model
        assert model.features.is_identity(X)
        assert (model.intercept_variance, model.output.parameter_count) == (0, 0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"output_transform": "log"}, "needs a positive y, but row"),
        ({"structure": "additive", "length_scale": 1}, "has length scales to learn"),
        ({"structure": "product", "kernel": gk.RBF()}, "cannot override"),
        ({"structure": "product", "nu": 0.8}, "nu must be 0.5"),
    ],
)
def test_incompatible_settings(settings, message, rng):
    X = sample_unit_cube(rng, 30)
    with pytest.raises(ValueError, match=message):
        SurrogateRegressor(**settings).fit(X, evaluate_test_function(X))
