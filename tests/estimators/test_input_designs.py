"""Large input designs in which the nearest neighbors alone are uninformative."""

import numpy as np
import pytest

from tests.cases import (
    add_noise,
    compute_coverage,
    compute_rmse,
    evaluate_test_function,
    fit_surrogate,
    make_wing_weight_data,
    sample_unit_cube,
)
from tests.helpers import make_seed_params


@pytest.fixture(params=make_seed_params(2))
def rng(request):
    return np.random.default_rng(request.param)


def test_survey_lines(rng):
    X = np.column_stack([np.tile(np.linspace(0, 1, 1000), 8), np.linspace(0, 1, 8).repeat(1000)])
    X_test = sample_unit_cube(rng, 2000)
    assert (
        compute_rmse(
            fit_surrogate(X, add_noise(rng, evaluate_test_function(X), 0.05)),
            X_test,
            evaluate_test_function(X_test),
        )
        < 0.005
    )


@pytest.mark.parametrize("perturbation", ["jitter", "float32"])
def test_near_duplicates_match_exact_duplicates(perturbation, rng):
    X, X_test = sample_unit_cube(rng, 40).repeat(200, axis=0), sample_unit_cube(rng, 2000)
    y, X_perturbed = (
        add_noise(rng, evaluate_test_function(X), 0.1),
        X + 1e-9 * rng.standard_normal(X.shape),
    )
    if perturbation == "float32":
        X_perturbed = np.where(rng.random((len(X), 1)) < 0.5, X.astype(np.float32), X)
    model = fit_surrogate(X_perturbed, y)
    assert compute_rmse(model, X_test, evaluate_test_function(X_test)) < min(
        0.03, 1.1 * compute_rmse(fit_surrogate(X, y), X_test, evaluate_test_function(X_test))
    )
    assert (
        0.92
        < compute_coverage(model, X_test, add_noise(rng, evaluate_test_function(X_test), 0.1))
        < 0.98
    )


def test_interpolation_across_gap(rng):
    def evaluate_target(t):
        return np.sin(2 * np.pi * t[:, 0] / 6) + 0.3 * np.sin(2 * np.pi * t[:, 0] / 11)

    t, t_test = rng.uniform(0, 25.5, (20_000, 1)), np.linspace(13, 14.5, 1000)[:, None]
    t += 1.5 * (t > 13)
    model = fit_surrogate(t, add_noise(rng, evaluate_target(t), 0.1))
    assert compute_rmse(model, t_test, evaluate_target(t_test)) < 0.005
    assert np.abs(np.diff(model.predict(t_test) - evaluate_target(t_test))).max() < 1e-4


def test_factorial_design(rng):
    def evaluate_target(X):
        return X @ np.linspace(2, 0.5, 11) + X[:, 0] * X[:, 1]

    X, X_test = np.indices([2] * 11).reshape(11, -1).T, sample_unit_cube(rng, 1000, 11)
    assert (
        compute_rmse(
            fit_surrogate(X, add_noise(rng, evaluate_target(X), 0.01)),
            X_test,
            evaluate_target(X_test),
        )
        < 0.01
    )


def test_linear_trend_extrapolation(rng):
    X = 100 * sample_unit_cube(rng, 20_000, 1)
    assert fit_surrogate(X, add_noise(rng, 10 + X[:, 0] / 2, 1)).predict([[120]]) == pytest.approx(
        70, abs=1
    )


@pytest.mark.slow
def test_wing_weight_error_across_solver_threshold():
    rng = np.random.default_rng(0)
    (X, y), (X_test, y_true) = make_wing_weight_data(rng, 20_000), make_wing_weight_data(rng, 1000)
    settings = {"structure": "joint"}
    errors = [
        compute_rmse(fit_surrogate(X[:n], y[:n], **settings), X_test, y_true) / y.std()
        for n in (2000, 2001, 20_000)
    ]
    assert errors[1] < 1.3 * errors[0] < 1e-4
    assert errors[2] < min(5e-5, errors[1])


@pytest.mark.slow
def test_time_as_feature():
    def simulate_trajectories(n):
        parameters, t = rng.uniform([1, 2, 0.1, 0], [2, 3, 0.4, 1], (n, 4)), np.linspace(0, 5, 200)
        amplitude, frequency, decay, phase = parameters.T[..., None]
        X = np.column_stack([parameters.repeat(200, axis=0), np.tile(t, n)])
        return parameters, X, amplitude * np.exp(-decay * t) * np.cos(frequency * t + phase)

    rng = np.random.default_rng(0)
    (parameters, X, y), (test_parameters, X_test, y_true) = (
        simulate_trajectories(100),
        simulate_trajectories(50),
    )
    multioutput_rmse = compute_rmse(
        fit_surrogate(parameters, y[:, 10::20]), test_parameters, y_true[:, 10::20]
    )
    assert (
        compute_rmse(fit_surrogate(X, y.ravel()), X_test[10::20], y_true.ravel()[10::20])
        < 2 * multioutput_rmse
    )


def test_duplicate_rows_count_once(rng):
    X = sample_unit_cube(rng, 300)
    model = fit_surrogate(
        X.repeat(100, axis=0), add_noise(rng, evaluate_test_function(X), 0.05).repeat(100)
    )
    assert np.median(model.predict(sample_unit_cube(rng, 500), True)[1]) == pytest.approx(
        0.053, rel=0.15
    )


def test_replicates(rng):
    X = sample_unit_cube(rng, 20).repeat(150, axis=0)
    model = fit_surrogate(X, add_noise(rng, evaluate_test_function(X), 0.05))
    assert compute_coverage(
        model, X, add_noise(rng, evaluate_test_function(X), 0.05)
    ) == pytest.approx(0.95, abs=0.015)


def sample_random_design(rng, n):
    """Return n shuffled points on line segments, in clusters, on a lattice or around holes."""
    match rng.integers(4):
        case 0:
            starts, ends = rng.uniform(size=(2, 25, 2))[:, rng.integers(25, size=n)]
            return starts + rng.uniform(size=(n, 1)) * (ends - starts)
        case 1:
            return rng.normal(
                sample_unit_cube(rng, 90)[rng.integers(90, size=n)], 10 ** rng.uniform(-5, -2)
            )
        case 2:
            return rng.integers(0, [9, 400], (n, 2)) / [8, 399]
    X, holes = sample_unit_cube(rng, 3 * n), sample_unit_cube(rng, 4)
    return X[np.linalg.norm(X[:, None] - holes, axis=2).min(axis=1) > 0.12][:n]


@pytest.mark.parametrize("seed", make_seed_params(8))
@pytest.mark.slow
def test_error_does_not_grow_with_row_count(seed):
    rng = np.random.default_rng(seed)
    X, X_test = sample_random_design(rng, 9000), rng.uniform(0.1, 0.9, (1000, 2))
    std, kink = [0, 0.01, 0.1, 0.5][seed % 4], seed // 4

    def evaluate_target(X):
        return evaluate_test_function(X) + kink * np.abs(X[:, 0] + X[:, 1] - 1)

    y = add_noise(rng, evaluate_target(X), std)
    errors = np.array(
        [
            compute_rmse(fit_surrogate(X[:n], y[:n]), X_test, evaluate_target(X_test))
            for n in (500, 2000, 2001, 9000)
        ]
    )
    assert np.all(errors[1:] < 1.5 * np.minimum.accumulate(errors)[:-1] + 1e-4), errors
