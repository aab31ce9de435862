"""partial_fit selects again when new rows contradict the model, and only then."""

import numpy as np
import pytest

from gramian import SurrogateRegressor
from tests.cases import (
    add_noise,
    compute_coverage,
    compute_rmse,
    evaluate_test_function,
    fit_surrogate,
    sample_unit_cube,
)
from tests.helpers import make_seed_params


@pytest.fixture(params=make_seed_params(4))
def rng(request):
    return np.random.default_rng(request.param)


def evaluate_target(X):
    """The test function, plus an effect of the third column and a kink at a = 1."""
    return evaluate_test_function(X) + X[:, 2] + 3 * np.maximum(X[:, 0] - 1, 0)


@pytest.mark.filterwarnings("ignore:Training rows")
@pytest.mark.parametrize("change", ["constant column varies", "failed run", "kink"])
def test_contradicting_rows_lead_to_a_new_selection(change, rng):
    X, X_test = (
        sample_unit_cube(rng, n, 3) for n in (101 if change == "failed run" else 160, 1000)
    )
    X[:100, 2] = 0
    if change != "constant column varies":
        X[:, 2] = X_test[:, 2] = 0
    if change == "kink":
        X[100:, 0], X_test[:, 0] = 1 + X[100:, 0] / 2, 1.5 * X_test[:, 0]
    y, y_test = evaluate_target(X), evaluate_target(X_test)
    y[-1] += 5 * (change == "failed run")
    model = fit_surrogate(X[:100], y[:100]).partial_fit(X[100:], y[100:])
    assert compute_rmse(model, X_test, y_test) < 1.2 * compute_rmse(
        fit_surrogate(X, y), X_test, y_test
    )
    assert compute_coverage(model, X_test, y_test) > 0.85


@pytest.mark.parametrize("dof", [3, 100])
def test_consistent_rows_keep_the_model(dof, rng):
    X = sample_unit_cube(rng, 450)
    y = evaluate_test_function(X) + 0.1 * rng.standard_t(dof, 450)
    model = fit_surrogate(X[:400], y[:400], reject_outliers=False)
    theta = model.kernel_.theta
    for rows in np.split(np.arange(400, 450), 5):
        model.partial_fit(X[rows], y[rows])
    assert np.array_equal(model.kernel_.theta, theta)


def test_validation_includes_known_noise(rng):
    X, noise = sample_unit_cube(rng, 400), rng.uniform(0.05, 0.3, 400) ** 2
    y = add_noise(rng, evaluate_test_function(X), np.sqrt(noise))
    model = SurrogateRegressor(random_state=0).fit(X, y, noise=noise)
    assert 0.92 < model.validation_.coverage < 0.98
