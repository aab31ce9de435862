"""Predictions under an output transform or a warp, within and beyond the data."""

from itertools import product

import numpy as np
import pytest
from scipy.stats import qmc

from gramian._data.prediction import Prediction
from gramian._model.output_transforms import ShiftedLogTransform
from tests.cases import (
    compute_rmse,
    fit_surrogate,
    sample_unit_cube,
)
from tests.helpers import assert_close, compute_finite_differences, make_seed_params


@pytest.fixture(params=make_seed_params(4))
def rng(request):
    return np.random.default_rng(request.param)


@pytest.mark.parametrize("n", [150, 500])
def test_std_is_bounded_when_y_spans_many_decades(n, rng):
    def evaluate_target(X):
        return X.prod(axis=1) * np.exp(-200 * (X[:, 0] - X[:, 1] ** 2) ** 2)

    X, X_test = qmc.LatinHypercube(2, rng=rng).random(n), sample_unit_cube(rng, 5000)
    y = evaluate_target(X)
    model = fit_surrogate(X, y)
    assert model.predict(X_test, return_std=True)[1].max() < np.ptp(y)
    assert compute_rmse(model, X_test, evaluate_target(X_test)) < 0.5 * y.std()


@pytest.mark.parametrize(
    ("function", "low", "high", "query"), [(np.exp, 0, 5, 7), (np.reciprocal, 0.1, 10, 20)]
)
@pytest.mark.parametrize("is_random", [False, True])
def test_extrapolation_interval_holds_the_truth(function, low, high, query, is_random, rng):
    x = rng.uniform(low, high, 30) if is_random else np.linspace(low, high, 30)
    model, expected = fit_surrogate(x[:, None], function(x)), function(float(query))
    lower, upper = model.predict_quantiles([[query]], [0.025, 0.975])[0]
    assert lower < expected < upper
    assert upper - lower < max(20 * expected, function(x).std())


@pytest.mark.parametrize("trend", ["auto", "linear", lambda X: np.sin(3 * X[:, 0])])
def test_two_runs_leave_uncertainty(trend):
    model = fit_surrogate([[0.2], [0.7]], [1, 3], trend=trend)
    std = model.predict([[0], [0.45], [1]], return_std=True)[1]
    assert np.all((std > 0.3) & (std < 6))


@pytest.mark.parametrize("sign", [1, -1])
def test_log_transform_gradients_match_finite_differences(sign):
    """The points lie below, within and above the data, with and without a limited variance."""
    transform = ShiftedLogTransform.fit(sign * np.geomspace(1, 100, 20), sign / 2, sign)
    points = np.array(list(product([-3, -1, 0.5, 1.8, 4], [0.01, 0.3, 5])))

    def compute_moments(points):
        slopes = np.broadcast_to(np.eye(2)[:, None], (2, len(points), 2))
        return transform.inverse_transform_prediction(Prediction(*points.T, *slopes))

    expected = compute_finite_differences(
        lambda points: np.array(compute_moments(points)[:2]), points
    )
    assert_close(compute_moments(points)[2:], expected, 1e-7)


def test_required_warps_are_fitted(rng):
    X = sample_unit_cube(rng, 1060)
    y = np.sin(2 * np.log(X[:, 0] + 0.03)) + X[:, 1]
    required, selected, absent = (
        compute_rmse(
            fit_surrogate(X[:60], y[:60], warp_inputs=value, structure="joint"), X[60:], y[60:]
        )
        for value in (True, "auto", False)
    )
    assert required < min(2 * selected + 1e-5, absent / 5)
