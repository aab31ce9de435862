"""Follow-up of outliers whose y would be the best."""

import numpy as np
import pytest

from gramian.design import suggest
from tests.cases import evaluate_test_function, fit_surrogate

UNIT_SQUARE = [[0, 1], [0, 1]]
OUTLIER = np.array([0.74, 0.74])


def evaluate_narrow_well(X):
    return 1 + X @ [0.3, 0.2] - 2 * np.exp(-np.sum((X - 0.7) ** 2, axis=1) / 0.005)


def compute_outlier_distances(X):
    return np.linalg.norm(X - OUTLIER, axis=1)


def make_design(seed):
    """Return OUTLIER, followed by 40 runs that are far from it."""
    X = np.random.default_rng(seed).uniform(size=(100, 2))
    return np.vstack([OUTLIER, X[compute_outlier_distances(X) > 0.25][:40]])


def run_campaign(function, seed, round_count, goal="minimum", space=UNIT_SQUARE, batch_size=1):
    """Return the suggested runs."""
    X = make_design(seed)
    if abs(function(X)[0]) > 20 * np.abs(function(X)[1:]).mean():
        assert 0 in fit_surrogate(X, function(X)).outliers_
    for index in range(round_count):
        batch = suggest(
            fit_surrogate(X, function(X)), space, batch_size, goal=goal, random_state=index
        )
        X = np.vstack([X, batch])
    return X[41:]


def make_failing_function(value, radius=0.0):
    return lambda X: np.where(
        compute_outlier_distances(X) <= radius, value, evaluate_test_function(X)
    )


@pytest.mark.parametrize(("seed", "goal", "sign"), [(0, "minimum", 1), (1, "maximum", -1)])
@pytest.mark.slow
def test_narrow_optimum_is_found(seed, goal, sign):
    X = run_campaign(lambda X: sign * evaluate_narrow_well(X), seed, 12, goal)
    assert evaluate_narrow_well(X).min() < -0.55  # the minimum is -0.65, and OUTLIER has 0.32


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("is_grid", [False, True])
@pytest.mark.slow
def test_isolated_failure_is_refuted(seed, is_grid):
    grid = np.dstack(np.meshgrid(*[np.linspace(0, 1, 15)] * 2)).reshape(-1, 2)
    X = run_campaign(make_failing_function(-57.3), seed, 5, space=grid if is_grid else UNIT_SQUARE)
    assert compute_outlier_distances(X)[0] < 0.05
    assert np.sum(compute_outlier_distances(X) < 0.1) <= 2


@pytest.mark.parametrize("seed", range(2))
def test_failure_code_is_not_followed_up(seed, rng):
    X = run_campaign(make_failing_function(-999, radius=0.1), seed, 5)
    assert compute_outlier_distances(X).min() > 0.1
    assert (
        evaluate_test_function(X).min()
        < evaluate_test_function(rng.uniform(size=(100_000, 2))).min() + 0.01
    )


def test_batch_has_one_follow_up_for_each_outlier():
    X = run_campaign(make_failing_function(-57.3), 0, 1, batch_size=4)
    assert (compute_outlier_distances(X) < 0.05).tolist() == [True, False, False, False]


def test_outlier_that_would_be_worst_is_not_followed_up():
    X = run_campaign(make_failing_function(57.3), 0, 1)
    assert compute_outlier_distances(X)[0] > 0.1


def test_outlier_outside_the_space_is_not_followed_up():
    X = run_campaign(make_failing_function(-57.3), 0, 1, space=[[0, 0.4], [0, 1]])
    assert evaluate_test_function(X)[0] < -0.8


def test_integer_outlier_of_integer_response_is_followed_up():
    X = run_campaign(lambda X: np.rint(1000 * make_failing_function(-57.3)(X)), 0, 1)
    assert compute_outlier_distances(X)[0] < 0.05
