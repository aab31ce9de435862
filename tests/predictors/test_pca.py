"""Many outputs, modeled by their principal components."""

import pickle
from functools import cache

import numpy as np
import pytest

from gramian._selection.components import PCADecomposition, _PilotGP
from tests.cases import (
    compute_coverage,
    compute_rmse,
    compute_std_to_error_ratio,
    fit_surrogate,
    sample_unit_cube,
)
from tests.helpers import assert_close, compute_finite_differences

TIMES = np.linspace(0.1, 4, 120)


def evaluate_curves(X):
    return np.exp(-X[:, [0]] * TIMES / 2) * np.cos((2 + X[:, [1]]) * TIMES + 0.3)


def evaluate_pulse(X):
    """Evaluate a narrow moving peak at 100 times, most of which are far in its tails."""
    offsets = np.linspace(0, 1, 100) - 0.45 - 0.1 * X[:, [0]]
    return (1 + X[:, [1]]) * np.exp(-(offsets**2) / 0.002)


@cache
def fit_curves(std, n_components="auto"):
    rng = np.random.default_rng(1)
    X = sample_unit_cube(rng, 80)
    return fit_surrogate(
        X, evaluate_curves(X) + rng.normal(0, std, (80, 120)), n_components=n_components
    )


@pytest.mark.parametrize(("std", "n_components"), [(0, "auto"), (0.05, "auto"), (0, 3)])
def test_intervals_and_validation_include_truncation_error(std, n_components, rng):
    model, X_test = fit_curves(std, n_components), sample_unit_cube(rng, 300)
    assert model.n_components_ <= (3 if n_components == 3 else 24)
    assert compute_rmse(model, X_test, evaluate_curves(X_test)) < (
        0.05 if n_components == 3 else 1e-3 + std / 2
    )
    y = evaluate_curves(X_test) + rng.normal(0, std, (300, 120))
    assert compute_coverage(model, X_test, y) > 0.9
    assert 0.7 < compute_std_to_error_ratio(model, X_test, y) < 2
    if std or n_components == 3:
        validation_rmse = np.sqrt(np.mean(model.validation_.rmse**2))
        assert validation_rmse == pytest.approx(compute_rmse(model, X_test, y), rel=0.25)


def test_sample_moments_and_smoothness(rng):
    model, X_test = fit_curves(0, 3), sample_unit_cube(rng, 3)
    draws, (mean, covariance) = (
        model.sample_y(X_test, 20_000),
        model.predict(X_test, return_cov=True),
    )
    std, errors = model.predict(X_test, return_std=True)[1], draws - mean[..., None]
    assert_close(np.einsum("iit->it", covariance), std**2, 1e-6)
    assert_close(errors.std(axis=2) / std, np.ones(std.shape), 0.03)
    assert np.abs(np.diff(errors, axis=1)).mean() < 0.3 * np.abs(errors).mean()


def test_latent_std_excludes_noise(rng):
    total_std, latent_std = (
        fit_curves(0.05).predict(sample_unit_cube(rng, 9), True, include_noise=include_noise)[1]
        for include_noise in (1, 0)
    )
    assert np.median(total_std) == pytest.approx(0.05, rel=0.2)
    assert np.median(total_std) / 10 < np.median(latent_std) < np.median(total_std) / 2


def test_latent_intervals_include_basis_error(rng):
    X_test = sample_unit_cube(rng, 300)
    mean, std = fit_curves(0.05).predict(X_test, return_std=True, include_noise=False)
    assert 0.9 < np.mean(np.abs(mean - evaluate_curves(X_test)) < 1.96 * std) < 0.99


def test_gradients_and_pickles(rng):
    model, X_test = pickle.loads(pickle.dumps(fit_curves(0.05))), sample_unit_cube(rng, 4)
    expected = compute_finite_differences(
        lambda X_test: np.array(fit_curves(0.05).predict(X_test, return_std=True)), X_test, 1e-5
    )
    assert_close(
        model.predict(X_test, True, False, True, True)[2:], np.moveaxis(expected, -1, 2), 1e-5
    )


def test_targets_of_different_scales(rng):
    def evaluate_target(X):
        return np.hstack(
            [1e6 * evaluate_curves(X)[:, :40], 1e-6 * np.sin(5 * X[:, [1]] + TIMES[:5]), 0 * X]
        )

    X, X_test = sample_unit_cube(rng, 60), sample_unit_cube(rng, 100)
    model = fit_surrogate(X, evaluate_target(X))
    assert model.n_components_
    assert np.all(
        np.abs(model.predict(X_test) - evaluate_target(X_test)).mean(0)
        <= 0.01 * evaluate_target(X_test).std(0)
    )


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(
    ("noise_std", "relative_noise_std", "max_rmse"),
    [(0.01, 0, 0.005), (0, 0, 5e-4), (0, 0.05, 0.016)],
    ids=["constant_noise", "noise_free", "proportional_noise"],
)
@pytest.mark.slow
def test_field_with_low_variance_regions(noise_std, relative_noise_std, max_rmse, seed):
    rng = np.random.default_rng(seed)
    X = sample_unit_cube(rng, 380)
    field = evaluate_pulse(X)
    y = rng.normal(field, noise_std + relative_noise_std * field)
    model = fit_surrogate(X[:80], y[:80])
    assert model.n_components_
    assert compute_rmse(model, X[80:], field[80:]) < max_rmse
    assert 0.92 < compute_coverage(model, X[80:], y[80:]) < 0.99


def test_noisy_field_with_targets_in_other_units():
    rng = np.random.default_rng(0)
    X = sample_unit_cube(rng, 380, 3)
    a, b, c = X.T
    scalars = np.column_stack([1e5 * np.sin(4 * b + a), 1e-5 * a * b, 300 + np.cos(5 * c)])
    expected = np.hstack([evaluate_pulse(X), scalars])
    y = rng.normal(expected, np.append(np.full(100, 0.01), 0.05 * scalars.std(axis=0)))
    model = fit_surrogate(X[:80], y[:80])
    squared_errors = (model.predict(X[80:]) - expected[80:]) ** 2
    assert np.sqrt(squared_errors[:, :100].mean()) < 0.006
    assert np.all(np.sqrt(squared_errors[:, 100:].mean(axis=0)) < 0.07 * scalars.std(axis=0))
    assert 0.92 < compute_coverage(model, X[80:], y[80:]) < 0.98


def test_scale_estimates_noise_despite_irrelevant_features_and_units():
    rng = np.random.default_rng(0)
    X, units = sample_unit_cube(rng, 80, 10), np.logspace(-150, 150, 100)
    y = rng.normal(evaluate_pulse(X), 0.01)
    scale = PCADecomposition.fit(X, y, 0).basis.scale
    assert np.all((scale > 0.007) & (scale < 0.03))
    assert PCADecomposition.fit(X, y * units, 0).basis.scale / units == pytest.approx(scale, 1e-3)


@pytest.mark.parametrize("row_count", [1, 2, 20])
def test_decomposition_with_constant_columns(row_count, rng):
    y = np.column_stack([rng.normal(size=(row_count, 3)), np.ones(row_count)])
    decomposition = PCADecomposition.fit(np.ones((row_count, 2)), y, 0)
    assert np.isfinite(decomposition.rows).all()
    assert decomposition.basis.scale[-1] == 0


def test_pilot_gradient_matches_finite_differences(rng):
    X = sample_unit_cube(rng, 30)
    y = rng.normal(evaluate_curves(X), 0.1)
    expected = [
        (_PilotGP(step, X, y).loss - _PilotGP(-step, X, y).loss) / 2e-6 for step in 1e-6 * np.eye(2)
    ]
    assert _PilotGP(np.zeros(2), X, y).compute_loss_and_gradient()[1] == pytest.approx(
        expected, rel=1e-4
    )


def test_partial_fit_keeps_components(rng):
    X = sample_unit_cube(rng, 90)
    model = fit_surrogate(X[:60], evaluate_curves(X[:60]), n_components=6)
    initial_std = model.predict(X[60:], return_std=True)[1].mean()
    assert (
        model.partial_fit(X[60:], evaluate_curves(X[60:])).predict(X[60:], True)[1].mean()
        < initial_std
    )
    assert model.loo_predict()[0].shape == (90, 120)


def test_few_or_independent_targets_skip_pca(rng):
    X = sample_unit_cube(rng, 60)
    assert fit_surrogate(X, evaluate_curves(X)[:, ::40]).n_components_ is None
    assert fit_surrogate(X, rng.normal(size=(60, 30)), nu=2.5, calibration=1).n_components_ is None
    with pytest.raises(ValueError, match="rules out noise_level"):
        fit_surrogate(X, evaluate_curves(X), n_components=2, noise_level=0.1)


def test_pickle_omits_small_cholesky_factor(rng):
    X = sample_unit_cube(rng, 400)
    assert len(pickle.dumps(fit_surrogate(X, X[:, 0] ** 2))) < 400 * 400


@pytest.mark.slow
def test_partial_fit_finds_new_components(rng):
    X = sample_unit_cube(rng, 80)
    is_new = X[:, 0] > 0.8
    y = evaluate_curves(X) + 5 * is_new[:, None] * np.sin(40 * TIMES)
    model = fit_surrogate(X[~is_new], y[~is_new]).partial_fit(X[is_new], y[is_new])
    assert compute_rmse(model, X[is_new], y[is_new]) < 1
