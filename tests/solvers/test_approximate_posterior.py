"""The approximate solver against the exact GP, for each representation of the mean."""

import pickle
from functools import cache

import numpy as np
import pytest

from gramian import GaussianProcessRegressor
from gramian import kernels as gk
from gramian._solvers.approximate_posterior import ApproximatePosterior
from gramian._solvers.local_experts import LocalExpertMean
from tests.cases import add_noise, evaluate_test_function, fit_surrogate, sample_unit_cube
from tests.helpers import (
    assert_close,
    compute_finite_differences,
    make_composite_kernel,
    make_sinusoid_data,
)

# The kernel's smoothness and length scale, the noise's std, d, and the representation of the mean.
SOLVER_CASES = {
    "low rank": (np.inf, 0.3, 0.1, 2, "inducing points"),
    "truncated variance": (np.inf, 0.35, 0.05, 4, "inducing points"),
    "small residual": (1.5, 0.2, 0.1, 2, "local experts"),
    "rough": (0.5, 0.5, 0.01, 2, "local experts"),
    "rough and noisy": (0.5, 0.3, 0.3, 3, "local experts"),
    "short length scale": (2.5, 0.06, 0.05, 2, "local experts"),
    "dense solve": (np.inf, 0.7, 1e-3, 8, "all rows"),
}
parametrize_cases = pytest.mark.parametrize("case", SOLVER_CASES)


@cache
def fit_models(case):
    """Return the approximate model, the exact GP on the same draw from the prior, and d."""
    nu, length_scale, noise_std, d, _ = SOLVER_CASES[case]
    rng, kernel = (
        np.random.default_rng(1),
        gk.Matern(length_scale, nu=nu) + gk.WhiteKernel(noise_std**2),
    )
    X = sample_unit_cube(rng, 3000, d)
    X = X[np.linalg.norm(X[:, :2] - 0.5, axis=1) > 0.06]
    y = np.linalg.cholesky(kernel(X)) @ rng.standard_normal(len(X))
    approximate = fit_surrogate(
        X, y, kernel=kernel, optimize=False, normalize_y=False, calibration=1
    )
    return approximate, GaussianProcessRegressor(kernel, optimizer=None).fit(X, y), d


@parametrize_cases
def test_selected_mean_representation(case):
    posterior = fit_models(case)[0]._predictors[0].posterior
    assert type(posterior) is ApproximatePosterior
    representation = SOLVER_CASES[case][-1]
    assert isinstance(posterior.mean, LocalExpertMean) == (representation == "local experts")
    assert posterior.is_low_rank == (representation == "inducing points")
    assert posterior.uses_dense_solve == (representation == "all rows")
    assert (posterior.mean.points is posterior.data.X) == (representation != "inducing points")
    assert bool(posterior._truncated_estimator) == (case == "truncated variance")


@parametrize_cases
def test_mean_and_std_match_exact_gp(case, rng):
    approximate, exact, d = fit_models(case)
    X_test = sample_unit_cube(rng, 1000, d)
    actual, (mean, std) = (
        model.predict(X_test, True, include_noise=False) for model in (approximate, exact)
    )
    assert np.sqrt(np.mean(((actual[0] - mean) / std) ** 2)) < 0.25
    tail_tolerance = 0.3 if d < 8 else 0.6  # the neighbor bound is looser in many dimensions
    errors = np.abs(np.log(np.quantile(actual[1] / std, [0.05, 0.5, 0.95])))
    assert np.all(errors < [tail_tolerance, 0.1, tail_tolerance])


@parametrize_cases
def test_predictions_are_continuous(case, rng):
    approximate, _, d = fit_models(case)
    start, end = rng.uniform(-0.1, 1.1, (2, d))
    increments = [
        np.abs(np.diff(approximate.predict(np.linspace(start, end, n), True, include_noise=False)))
        for n in (2_000, 20_000)
    ]
    # A discontinuity would not shrink with the step.
    assert np.all(increments[1].max(axis=1) < 0.3 * increments[0].max(axis=1))


@pytest.mark.usefixtures("isa")
@parametrize_cases
def test_gradients_match_finite_differences(case, rng):
    approximate, X_test = (
        pickle.loads(pickle.dumps(fit_models(case)[0])),
        sample_unit_cube(rng, 20, fit_models(case)[2]),
    )
    _, _, *gradients = approximate.predict(
        X_test, True, return_mean_grad=True, return_std_grad=True
    )
    expected = compute_finite_differences(
        lambda X_test: np.array(approximate.predict(X_test, return_std=True)), X_test, 1e-6
    )
    for actual, expected_gradient in zip(gradients, expected, strict=True):
        assert_close(actual, expected_gradient, 1e-3)


@parametrize_cases
def test_prediction_is_independent_of_batch_and_call_order(case, rng):
    approximate, _, d = fit_models(case)
    X_test = rng.uniform(-0.5, 1.5, (3000, d))
    X_test[0] = 1e200
    batch = np.array(approximate.predict(X_test, return_std=True))
    assert_close(batch[:, 0], [0, (1 + SOLVER_CASES[case][2] ** 2) ** 0.5], 1e-9)
    assert_close(approximate.predict(X_test[5:6], return_std=True), batch[:, 5:6], 1e-8)
    assert_close(
        pickle.loads(pickle.dumps(approximate)).predict(X_test[::-7], True), batch[:, ::-7], 1e-8
    )


@pytest.mark.parametrize("n_lines", [8, 16, 3000])
def test_low_rank_std_matches_exact_gp_off_data(n_lines, rng):
    X = np.column_stack([rng.uniform(size=3000), rng.integers(n_lines, size=3000) / n_lines])
    kernel, X_test = gk.RBF([0.025, 0.07]) + gk.WhiteKernel(0.01), rng.uniform(-0.2, 1.2, (2000, 2))
    approximate = fit_surrogate(
        X,
        evaluate_test_function(X),
        kernel=kernel,
        optimize=False,
        normalize_y=False,
        calibration=1,
    )
    exact = GaussianProcessRegressor(kernel, optimizer=None).fit(X, evaluate_test_function(X))
    assert len(approximate._predictors[0].posterior.inducing_posterior.inducing_points) > 512
    actual, std = (
        model.predict(X_test, True, include_noise=False)[1] for model in (approximate, exact)
    )
    assert np.abs(np.log(actual / std)).max() < np.log(2)


def compute_correlations(covariance):
    std = np.sqrt(covariance.diagonal())
    return covariance / std / std[:, None]


@pytest.mark.parametrize("include_noise", [False, True])
@parametrize_cases
def test_correlations_match_exact_gp(case, include_noise, rng):
    approximate, exact, d = fit_models(case)
    X_test = np.vstack(
        [sample_unit_cube(rng, 60, d), np.linspace(np.full(d, 0.35), np.full(d, 0.65), 60)]
    )
    actual, expected = (
        model.predict(X_test, return_cov=True, include_noise=include_noise)[1]
        for model in (approximate, exact)
    )
    assert_close(
        actual.diagonal(),
        approximate.predict(X_test, True, include_noise=include_noise)[1] ** 2,
        1e-9,
    )
    # With noise, correlations also depend on the latent variance, which these cases approximate
    # less accurately. Their measured errors are 0.13, 0.051 and 0.10.
    noisy_tolerances = {"small residual": 0.15, "short length scale": 0.06, "dense solve": 0.12}
    tolerance = noisy_tolerances.get(case, 0.05) if include_noise else 0.05
    assert_close(compute_correlations(actual), compute_correlations(expected), tolerance)
    draws = approximate.sample_y(X_test, 40_000, include_noise=include_noise)
    assert_close(np.corrcoef(draws), compute_correlations(actual), 0.03)


@pytest.mark.slow
def test_exact_posterior_samples_many_points(rng):
    X = sample_unit_cube(rng, 200)
    model, X_test = (
        fit_surrogate(X, add_noise(rng, evaluate_test_function(X), 0.05)),
        sample_unit_cube(rng, 100_000),
    )
    draws = model.sample_y(X_test, 400, include_noise=False)[:40]
    mean, covariance = model.predict(X_test[:40], return_cov=True, include_noise=False)
    assert np.abs((draws.mean(axis=1) - mean) / np.sqrt(covariance.diagonal())).max() < 0.25
    assert np.abs(np.cov(draws) - covariance).mean() < 0.08 * covariance.diagonal().mean()


def test_verbose_shows_conditioning_progress(capsys, rng):
    X = sample_unit_cube(rng, 3000)
    fit_surrogate(X, evaluate_test_function(X), nu=0.5, optimize=False, verbose=True)
    assert "conditioning" in capsys.readouterr().err


def test_likelihood_is_independent_of_call_order(rng):
    X, y = make_sinusoid_data(rng, 400)
    params = {"kernel": make_composite_kernel(), "solver": "vecchia", "optimize": False}
    reused, fresh = (fit_surrogate(X[:300], y[:300], **params) for _ in range(2))
    first = reused.log_marginal_likelihood()
    assert reused.log_marginal_likelihood() == first
    coarse = fit_surrogate(X[:300], y[:300], **params, n_fit_neighbors=3)
    assert coarse.log_marginal_likelihood() != first
    for model in reused, fresh:
        model.partial_fit(X[300:], y[300:])
    assert reused.log_marginal_likelihood() == fresh.log_marginal_likelihood()
