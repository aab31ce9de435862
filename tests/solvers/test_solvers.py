"""Each solver against a dense NumPy solve, without the estimators."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest

from gramian import kernels as gk
from gramian._data.dataset import Dataset
from gramian._data.prediction import PredictOptions
from gramian._solvers import base, inducing, inducing_points
from gramian._solvers.approximate import ApproximateSolver
from gramian._solvers.approximate_posterior import ApproximatePosterior
from gramian._solvers.exact import ExactPosterior, ExactSolver
from gramian._solvers.local_experts import KernelExpansion, LocalExpertMean
from gramian._solvers.variance import compute_nested_residual_variances, compute_residual_variance
from gramian.kernels._engine_kernel import compile_kernel
from tests.cases import compute_rmse, fit_surrogate
from tests.helpers import assert_close

ROW_COUNT = 900
SMOOTH_KERNEL, ROUGH_KERNEL = gk.RBF(0.4), gk.Matern(0.3, nu=0.5)
# The solver, the kernel, the class of an approximate posterior's mean, and the tolerance on
# the root mean square error of the mean, in posterior stds.
SOLVER_CASES = {
    "exact": (ExactSolver(), ROUGH_KERNEL, None, 1e-9),
    "one expert": (ApproximateSolver(n_neighbors=225), ROUGH_KERNEL, None, 1e-9),
    "FITC": (ApproximateSolver(), SMOOTH_KERNEL, KernelExpansion, 0.01),
    "FITC and PCG": (ApproximateSolver(smooth=True), SMOOTH_KERNEL, KernelExpansion, 1e-3),
    "dense mean": (ApproximateSolver(), ROUGH_KERNEL, KernelExpansion, 1e-9),
    "experts": (ApproximateSolver(n_neighbors=30), ROUGH_KERNEL, LocalExpertMean, 0.05),
    "experts and PCG": (ApproximateSolver(30, smooth=True), ROUGH_KERNEL, KernelExpansion, 1e-3),
}
parametrize_cases = pytest.mark.parametrize("case", SOLVER_CASES)


@cache
def fit_case(case):
    """Return a dataset drawn from the prior, the solver's result, and (K + noise)^-1."""
    solver, kernel, *_ = SOLVER_CASES[case]
    rng = np.random.default_rng(0)
    X, noise = rng.uniform(size=(ROW_COUNT, 2)), rng.uniform(0.005, 0.02, ROW_COUNT)
    K = kernel(X) + np.diag(noise)
    dataset = Dataset(X=X, y=np.linalg.cholesky(K) @ rng.standard_normal(ROW_COUNT), noise=noise)
    return dataset, solver.fit_posterior(kernel, dataset), np.linalg.inv(K)


def compute_rms(values):
    return np.sqrt(np.mean(values**2))


@parametrize_cases
def test_posterior_matches_dense_solve(case, rng):
    _, kernel, mean_class, tolerance = SOLVER_CASES[case]
    dataset, (posterior, _, _), precision = fit_case(case)
    if mean_class is None:
        assert type(posterior) is ExactPosterior
    else:
        assert type(posterior) is ApproximatePosterior
        assert type(posterior.mean) is mean_class
        assert posterior.is_low_rank == case.startswith("FITC")
        assert posterior.uses_dense_solve == (case == "dense mean")
    X_test = rng.uniform(size=(200, 2))
    cross_covariance = kernel(X_test, dataset.X)
    covariance = kernel(X_test) - cross_covariance @ precision @ cross_covariance.T
    mean, std = cross_covariance @ precision @ dataset.y, np.sqrt(covariance.diagonal())
    prediction = posterior.predict(X_test, PredictOptions(variance=True))
    assert compute_rms((prediction.mean - mean) / std) < tolerance
    variance_tolerance = 1e-9 if mean_class is None else 0.05
    assert compute_rms(np.log(prediction.variance / std**2)) < variance_tolerance
    scales = std / np.sqrt(prediction.variance)
    rescaled = posterior.predict_covariance(X_test, False) * scales * scales[:, None]
    assert_close(rescaled, covariance, variance_tolerance)


@parametrize_cases
def test_loo_residuals_match_dense_solve(case):
    dataset, result, precision = fit_case(case)
    variances = 1 / precision.diagonal()
    errors = precision @ dataset.y * variances
    tolerance = 1e-9 if case in ("exact", "one expert", "dense mean") else 0.05
    assert compute_rms((result.residuals.errors - errors) / np.sqrt(variances)) < tolerance
    assert compute_rms(np.log(result.residuals.variances / variances)) < tolerance


@pytest.mark.parametrize("max_dense_points", [4_000, 0])
@pytest.mark.parametrize("case", ["exact", "FITC", "experts"])
def test_samples_have_predicted_covariance(case, max_dense_points, rng, monkeypatch):
    monkeypatch.setattr(base, "_MAX_DENSE_SAMPLE_POINTS", max_dense_points)
    posterior, X_test = fit_case(case)[1].posterior, np.linspace([0.4, 0.4], [0.45, 0.45], 10)
    draws = posterior.sample(X_test, 20_000, rng)
    assert draws.shape == (10, 20_000)
    # The joint sampler normalizes by 256 draws, which gives each variance a 9% standard error.
    tolerance = 0.05 if max_dense_points else 0.25
    assert_close(draws @ draws.T / 20_000, posterior.predict_covariance(X_test, False), tolerance)


@pytest.mark.parametrize("case", ["FITC", "FITC and PCG", "experts", "experts and PCG"])
def test_map_function_runs_all_tasks(case, monkeypatch):
    solver, kernel, *_ = SOLVER_CASES[case]
    dataset, expected, _ = fit_case(case)
    task_counts = []

    def map_lazily(function, items):
        task_counts.append(len(items))
        return executor.map(function, items)

    # Every call of `map_threads` goes through `wrap_progress`.
    monkeypatch.delattr("gramian._utils.parallel.wrap_progress")
    with ThreadPoolExecutor(2) as executor:
        actual = solver.fit_posterior(kernel, dataset, map_function=map_lazily)
    assert task_counts
    assert_close(actual.residuals.errors, expected.residuals.errors, 1e-8)
    means = [r.posterior.predict(dataset.X, PredictOptions()).mean for r in (actual, expected)]
    assert_close(*means, 1e-5)


@pytest.mark.parametrize("row_count", [39, 40, 41])
def test_cost_estimates_select_exact_solver(row_count):
    dataset, solver = fit_case("exact")[0].take(slice(row_count)), ApproximateSolver(n_neighbors=10)
    exact_cost = ExactSolver().estimate_cost(ROUGH_KERNEL, dataset)
    is_exact = type(solver.fit_posterior(ROUGH_KERNEL, dataset).posterior) is ExactPosterior
    assert is_exact == (exact_cost <= solver.estimate_cost(ROUGH_KERNEL, dataset))
    assert is_exact == (row_count <= 40)


def test_nystrom_residual_variance_matches_definition(rng):
    X, evaluator = rng.uniform(size=(50, 2)), compile_kernel(ROUGH_KERNEL)
    points = inducing_points.InducingPoints.from_pivoted_cholesky(evaluator, X, np.arange(10), 0)
    features, cross_covariance = points.compute_features(evaluator, X), ROUGH_KERNEL(X[:10], X)
    nystrom = cross_covariance.T @ np.linalg.solve(ROUGH_KERNEL(X[:10]), cross_covariance)
    expected = 1 - nystrom.diagonal()
    assert_close(compute_residual_variance(np.ones(50), features), expected)
    assert_close(compute_nested_residual_variances(np.ones(50), features)[-1], expected)


def test_fitc_without_rows_is_prior():
    dataset, evaluator = fit_case("exact")[0], compile_kernel(ROUGH_KERNEL)
    points = inducing_points.InducingPoints.from_pivoted_cholesky(
        evaluator, dataset.X, np.arange(10), 0
    )
    fitc, _ = inducing.InducingPosterior.fit_fitc(evaluator, points, dataset.take(slice(0)), map)
    assert not fitc.coefficients.any()
    assert_close(np.tril(fitc.precision_cholesky), np.eye(10))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("row_count", [5, 6, 9, 30])
@pytest.mark.parametrize("kernel", [SMOOTH_KERNEL, ROUGH_KERNEL, gk.DotProduct()], ids=str)
def test_smallest_experts_on_few_rows(kernel, row_count, seed):
    X = np.random.default_rng(seed).uniform(size=(row_count, 2))
    dataset = Dataset(X=X, y=X.sum(axis=1), noise=np.full(row_count, 1e-10))
    posterior, residuals, _ = ApproximateSolver(1, seed=seed).fit_posterior(kernel, dataset)
    assert type(posterior) is ApproximatePosterior
    assert np.isfinite(residuals).all()
    assert np.isfinite(posterior.predict(X + 0.01, PredictOptions(variance=True))[:2]).all()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("length_scale", [3, 10, 100])
def test_few_inducing_points_at_roundoff_level(length_scale, seed, monkeypatch):
    """The holdout check needs training rows, however few the inducing points are."""
    monkeypatch.setattr("gramian._solvers.solver_selection._MAX_NOISE_FREE_INDUCING_COUNT", 0)
    rng, kernel = np.random.default_rng(seed), gk.RBF(length_scale)
    X = rng.uniform(size=(5_000, 2))
    dataset = Dataset(X=X, y=X.sum(axis=1) / length_scale, noise=np.full(5_000, 1e-14))
    posterior = ApproximateSolver(seed=seed).fit_posterior(kernel, dataset).posterior
    assert posterior.is_low_rank
    assert len(posterior.inducing_posterior.inducing_points) < 84
    assert_close(posterior.predict(X, PredictOptions()).mean, dataset.y, 1e-5)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_noise_free_quadratic(seed):
    X, X_test = np.split(np.random.default_rng(seed).normal(size=(5_200, 2)), [5_000])
    model = fit_surrogate(X, np.sum(X**2, axis=1), seed)
    assert compute_rmse(model, X_test, np.sum(X_test**2, axis=1)) < 1e-3
