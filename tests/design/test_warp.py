"""Candidates and distances follow the marginal distribution of the runs."""

import numpy as np
import pytest

from gramian.design import suggest
from gramian.design._warp import MarginalWarp
from tests.cases import compute_rmse, fit_surrogate

BOUNDS = [[1e-6, 1], [0, 1]]


def evaluate_log_sinusoid(X):
    return np.sin(2 * np.log10(X[:, 0])) + X[:, 1] ** 2


def sample_log_uniform(rng, row_count):
    return np.column_stack([10 ** rng.uniform(-6, 0, row_count), rng.uniform(size=row_count)])


def test_warp_round_trip_and_monotonicity(rng):
    X, bounds = sample_log_uniform(rng, 40), np.transpose(BOUNDS)
    warp = MarginalWarp.from_runs(X, bounds, np.zeros(2, dtype=bool))
    np.testing.assert_allclose(warp.inverse_transform(warp.transform(X)), X)
    np.testing.assert_allclose(warp.transform(bounds), [[0, 0], [1, 1]])
    assert np.all(np.diff(warp.transform(np.linspace([-1, -1], [2, 2], 100)), axis=0) > 0)
    np.testing.assert_allclose(warp.transform(X)[:, 1], X[:, 1], atol=0.1)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_accuracy_goal_on_log_uniform_runs(seed):
    rng = np.random.default_rng(seed)
    X, X_test = sample_log_uniform(rng, 20), sample_log_uniform(rng, 1000)
    for round_index in range(4):
        model = fit_surrogate(X, evaluate_log_sinusoid(X))
        X = np.vstack([X, suggest(model, BOUNDS, 5, random_state=round_index)])
    assert np.sum(X[20:, 0] < 1e-3) >= 4
    model = fit_surrogate(X, evaluate_log_sinusoid(X))
    assert compute_rmse(model, X_test, evaluate_log_sinusoid(X_test)) < 0.01


def test_small_candidates_are_not_duplicates_of_runs():
    X = np.logspace(-9, 0, 19)[:, None]
    candidates = np.sqrt(X[1:] * X[:-1])
    batch = suggest(fit_surrogate(X, np.sin(np.log10(X[:, 0]))), candidates, len(candidates))
    assert np.array_equal(np.sort(batch, axis=0), candidates)


def test_cluster_of_runs_does_not_warp(rng):
    X = np.append(rng.uniform(size=30), rng.normal(0.6, 1e-3, 30))[:, None]
    warp = MarginalWarp.from_runs(X, np.array([[0.0], [1.0]]), np.zeros(1, dtype=bool))
    assert np.array_equal(warp.transform(X), X)


def test_warp_toward_upper_bound(rng):
    X = -sample_log_uniform(rng, 40)
    warp = MarginalWarp.from_runs(X, np.array([[-1.0, -1.0], [0.0, 0.0]]), np.zeros(2, dtype=bool))
    points = warp.inverse_transform(rng.uniform(size=(1000, 2)))
    assert 0.15 < np.mean(points[:, 0] > -1e-3) < 0.35
