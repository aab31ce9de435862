"""Gross outliers are excluded, and rare events and heavy tails are not."""

import numpy as np
import pytest

from tests.cases import (
    add_noise,
    evaluate_test_function,
    fit_surrogate,
    sample_unit_cube,
)
from tests.helpers import make_seed_params


@pytest.fixture(params=make_seed_params(4))
def rng(request):
    return np.random.default_rng(request.param)


EVENTS = {
    "bernoulli": lambda rng, a: rng.random(len(a)) < 0.1 * a,
    "poisson": lambda rng, a: rng.poisson(0.2 * a),
    "claims": lambda rng, a: (rng.random(len(a)) < 0.2 * a) * rng.gamma(2, 500, len(a)),
    "rare": lambda rng, a: rng.random(len(a)) < 0.02,
}


@pytest.mark.parametrize("kind", EVENTS)
def test_events_are_not_outliers(kind, rng):
    X = sample_unit_cube(rng, 400)
    y = EVENTS[kind](rng, X[:, 0]).astype(float)
    model = fit_surrogate(X, y)
    mean, std = model.predict(sample_unit_cube(rng, 2000), return_std=True)
    assert model.outliers_.size == 0
    assert mean.mean() == pytest.approx(y.mean(), rel=0.15)
    assert np.sqrt(np.mean(std**2)) == pytest.approx(y.std(), rel=0.3)
    assert model.validation_.r2 < 0.15


def test_heavy_tail_keeps_mean_and_upper_quantile():
    def sample_rows(rng, n):
        X = sample_unit_cube(rng, n)
        tail = (rng.random(n) < 0.05) * rng.exponential(30, n)
        return X, add_noise(rng, 10 + 5 * X[:, 0], 0.5) + tail

    exceedances, coverages = [], []
    for rng in map(np.random.default_rng, range(5)):
        (X, y), (X_test, y_test) = sample_rows(rng, 400), sample_rows(rng, 20_000)
        model = fit_surrogate(X, y)
        assert model.predict(X).mean() == pytest.approx(y.mean(), abs=0.15)
        low, high, top = model.predict_quantiles(X_test, [0.025, 0.975, 0.999]).T
        exceedances.append(np.mean(y_test > top))
        coverages.append(np.mean((low < y_test) & (y_test < high)))
    assert 0.0002 < np.mean(exceedances) < 0.003
    assert 0.93 < np.mean(coverages) < 0.97


@pytest.mark.parametrize(("n", "failure_code"), [(300, -999), (40, -999), (300, 1e30)])
def test_failed_runs_are_reported_once_and_count_in_validation(n, failure_code, rng):
    X = sample_unit_cube(rng, n + 2)
    y = add_noise(rng, evaluate_test_function(X), 0.05)
    y[[3, 17, 30]] = failure_code
    with pytest.warns(UserWarning, match="rows 3, 17, 30 stand far apart") as record:
        model = fit_surrogate(X[:n], y[:n]).partial_fit(X[n:], y[n:])
    assert len(record) == 1
    assert model.outliers_.tolist() == [3, 17, 30]
    assert model.validation_.rmse == pytest.approx(
        abs(failure_code) * (3 / len(y)) ** 0.5, rel=0.01
    )
    assert model.validation_.inlier_rmse < 0.2


def test_tied_replicates_are_not_copies(rng):
    X = sample_unit_cube(rng, 150).repeat(4, axis=0)
    y = (rng.random(600) < 0.1 + 0.2 * X[:, 0]).astype(float)
    assert fit_surrogate(X, y).predict(X).mean() == pytest.approx(y.mean(), abs=0.01)
