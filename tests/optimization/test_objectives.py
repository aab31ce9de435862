"""The block and Vecchia likelihoods, against dense formulas on scikit-learn's kernels."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.gaussian_process import kernels as sk

from gramian import kernels as gk
from gramian._data.dataset import Dataset
from gramian._data.replicates import ReplicateGroups
from gramian._model.input_transforms import FeatureTransform
from gramian._model.likelihoods import HeteroscedasticNoise
from gramian._model.model import GPModel
from gramian._model.output_transforms import AffineTransform, ShiftedLogTransform
from gramian._model.parameters import ParameterVector
from gramian._optimization.objectives import BlockLikelihood, VecchiaLikelihood
from gramian._optimization.subsample import GroupedSubsample
from tests.helpers import assert_close, compute_finite_differences

OPTIONS = ("replicates", "known_noise", "log_output", "linear_trend", "heteroscedastic", "warp")
parametrize_options = pytest.mark.parametrize(
    "options",
    [(), *((option,) for option in OPTIONS), OPTIONS],
    ids=["default", *OPTIONS, "all"],
)
parametrize_objectives = pytest.mark.parametrize("cls", [BlockLikelihood, VecchiaLikelihood])


def make_problem(rng, options=(), point_count=24):
    """Return a model and a dataset with the given items of `OPTIONS`."""
    points = rng.uniform(1, 4, (point_count, 2))
    known_noise = rng.uniform(0.05, 0.3, point_count) * ("known_noise" in options)
    indices = np.arange(point_count)
    if "replicates" in options:
        indices = np.append(indices, rng.integers(0, 8, 12))
    X, noise = points[indices], known_noise[indices]
    y = 5 + 2 * np.sin(2 * X[:, 0]) + X[:, 1] + rng.normal(0, 0.5, len(X))
    model = GPModel(
        features=FeatureTransform.from_data(X),
        kernel=gk.ConstantKernel(1.5) * gk.Matern([0.8, 1.7], nu=2.5) + gk.WhiteKernel(0.1),
        output=AffineTransform(mean=7.0, scale=2.5),
    )
    if "log_output" in options:
        model = replace(model, output=ShiftedLogTransform.fit(y, origin=-1.0, sign=1))
        noise = noise * (y + 1) ** 2 / 50  # equal within a replicate group after the transform
    if "linear_trend" in options:
        model = replace(model.with_linear_trend(0.7), intercept_variance=2.0)
    if "heteroscedastic" in options:
        noise_model = HeteroscedasticNoise(
            columns=np.array([1]),
            centers=np.array([2.5]),
            half_ranges=np.array([1.5]),
            coefficients=np.array([[0.9], [0.0], [0.0]]),
            offset=0.0,
        )
        model = replace(model, heteroscedastic_noise=noise_model)
    if "warp" in options:
        features = replace(model.features, is_warped=np.ones(2, dtype=bool))
        model = replace(model, features=features.with_warp_parameters(np.array([1.2, -0.7])))
    return model, Dataset(X=X, y=y, noise=noise)


def group_rows(dataset):
    return GroupedSubsample(dataset, ReplicateGroups.from_inputs(dataset.X))


def build_exact_objective(cls, model, dataset):
    subsample = group_rows(dataset)
    if cls is BlockLikelihood:
        return cls.from_random_subset(subsample, len(subsample))
    return cls.from_ordering(subsample, model, len(subsample), len(subsample))


def compute_dense_covariance(model, X):
    """Return the covariance of z without the known noise."""
    features, parameters = model.features, model.kernel.get_params()
    matern = sk.Matern(parameters["k1__k2__length_scale"], nu=2.5)
    K = parameters["k1__k1__constant_value"] * matern(features.transform(X)[:, :2])
    if features.has_linear_trend:
        basis = (X - features.data_min) / features.data_range - 0.5
        K += model.trend_variance * basis @ basis.T + model.intercept_variance
    multipliers = np.exp(0.6 * (X[:, 1] - 2.5)) if model.heteroscedastic_noise else 1
    return K + np.eye(len(X)) * parameters["k2__noise_level"] * multipliers


def compute_dense_likelihood(model, dataset):
    """Return the log density of y in its own units, and the quadratic form."""
    output, y = model.output, dataset.y
    if isinstance(output, ShiftedLogTransform):
        targets, jacobian = np.log(y - output.origin), 1 / (y - output.origin)
    else:
        targets, jacobian = y, np.ones(len(y))
    K = output.scale**2 * compute_dense_covariance(model, dataset.X)
    K += np.diag(dataset.noise * jacobian**2)
    residuals = targets - output.mean
    value = multivariate_normal(cov=K).logpdf(residuals) + np.log(jacobian).sum()
    return value, residuals @ np.linalg.solve(K, residuals)


def differentiate_covariance(parameters, X):
    """Return dK/dtheta, of shape (n, n, p)."""
    return compute_finite_differences(
        lambda values: compute_dense_covariance(parameters.build_model(values), X),
        parameters.values,
    )


@parametrize_objectives
@parametrize_options
def test_value_matches_multivariate_normal(cls, options, rng):
    model, dataset = make_problem(rng, options)
    objective = build_exact_objective(cls, model, dataset)
    result = objective.evaluate(model)
    expected = compute_dense_likelihood(model, dataset)
    assert (result.value, result.quadratic_form) == pytest.approx(expected, rel=1e-9)
    assert objective.row_count == len(dataset)


def test_overlapping_blocks_sum_dense_likelihoods(rng):
    model, dataset = make_problem(rng, OPTIONS)
    subsample, blocks = group_rows(dataset), np.array([[0, 2, 3, 5, 20], [5, 2, 7, 11, 15]])
    rows = [np.flatnonzero(np.isin(subsample.groups.group_indices, block)) for block in blocks]
    expected = sum(compute_dense_likelihood(model, dataset.take(indices))[0] for indices in rows)
    objective = BlockLikelihood.from_blocks(subsample, blocks)
    assert objective.evaluate(model).value == pytest.approx(expected, rel=1e-9)
    assert objective.row_count == sum(map(len, rows))


def test_vecchia_sums_conditionals_on_nearest_preceding_neighbors(rng):
    model, dataset = make_problem(rng)
    scaled, expected = dataset.X / [0.8, 1.7], 0
    for index in range(len(dataset)):
        neighbors = np.argsort(np.linalg.norm(scaled[:index] - scaled[index], axis=1))[:3]
        expected += compute_dense_likelihood(model, dataset.take(np.append(neighbors, index)))[0]
        if index:
            expected -= compute_dense_likelihood(model, dataset.take(neighbors))[0]
    objective = VecchiaLikelihood.from_ordering(group_rows(dataset), model, len(dataset), 3)
    assert objective.evaluate(model).value == pytest.approx(expected, rel=1e-9)


@parametrize_objectives
@parametrize_options
def test_gradient_matches_finite_differences(cls, options, rng):
    model, dataset = make_problem(rng, options)
    if cls is BlockLikelihood:
        objective = cls.from_multiscale_neighborhoods(group_rows(dataset), model, 3, 12)
    else:
        objective = cls.from_ordering(group_rows(dataset), model, 16, 5)
    parameters = ParameterVector.from_model(model, include_warps=cls is BlockLikelihood)
    gradient = parameters.split(objective.evaluate(model, derivatives=parameters).gradient)
    expected = compute_finite_differences(
        lambda values: objective.evaluate(parameters.build_model(values)).value, parameters.values
    )
    assert ("warp" in gradient) == ("warp" in options and cls is BlockLikelihood)
    for name, expected_block in parameters.split(expected).items():
        np.testing.assert_allclose(gradient[name], expected_block, rtol=1e-6, err_msg=name)


@parametrize_options
def test_vecchia_gradient_with_all_neighbors_is_exact_except_for_warps(options, rng):
    model, dataset = make_problem(rng, options)
    parameters = ParameterVector.from_model(model, include_warps=True)
    actual, expected = (
        build_exact_objective(cls, model, dataset).evaluate(model, derivatives=parameters).gradient
        for cls in (VecchiaLikelihood, BlockLikelihood)
    )
    if "warp" in options:
        expected[parameters.slices["warp"]] = 0
    assert_close(actual, expected, 1e-9)


@pytest.mark.parametrize("options", [(), ("known_noise", "linear_trend", "heteroscedastic")])
def test_block_information_matches_dense_average_information(options, rng):
    model, dataset = make_problem(rng, options)
    parameters = ParameterVector.from_model(model)
    K = compute_dense_covariance(model, dataset.X) + np.diag(dataset.noise / 2.5**2)
    alpha = np.linalg.solve(K, (dataset.y - 7) / 2.5)
    products = np.einsum("ijp,j->ip", differentiate_covariance(parameters, dataset.X), alpha)
    objective = build_exact_objective(BlockLikelihood, model, dataset)
    information = objective.evaluate(model, derivatives=parameters).information
    assert_close(information, products.T @ np.linalg.solve(K, products) / 2, 1e-8)


def test_warp_information_matches_projected_posterior_mean_derivative(rng):
    model, dataset = make_problem(rng, ("warp",))
    parameters, X = ParameterVector.from_model(model, include_warps=True), dataset.X
    Z, K = model.transform_inputs(X), compute_dense_covariance(model, X)
    alpha, kernel = np.linalg.solve(K, (dataset.y - 7) / 2.5), 1.5 * sk.Matern([0.8, 1.7], nu=2.5)
    translations = compute_finite_differences(lambda shift: kernel(Z + shift, Z) @ alpha, [0, 0])
    changes = compute_finite_differences(
        lambda values: kernel(model.features.with_warp_parameters(values).transform(X), Z) @ alpha,
        model.features.warp_parameters,
    )
    weights = np.linalg.solve(K, translations)
    changes -= translations * (weights * changes).sum(axis=0) / (weights * translations).sum(axis=0)
    objective = build_exact_objective(BlockLikelihood, model, dataset)
    information = objective.evaluate(model, derivatives=parameters).information
    indices = parameters.slices["warp"]
    assert_close(information[indices, indices], changes.T @ np.linalg.solve(K, changes) / 2, 1e-7)


@pytest.mark.parametrize("options", [(), ("replicates", "known_noise")])
@pytest.mark.parametrize(("cls", "tolerance"), [(BlockLikelihood, 0.08), (VecchiaLikelihood, 0.15)])
def test_mean_information_matches_fisher_information(cls, tolerance, options, rng):
    """The downweighting in the Vecchia information is only approximately unbiased."""
    model, dataset = make_problem(rng, options)
    parameters = ParameterVector.from_model(model)
    K = compute_dense_covariance(model, dataset.X) + np.diag(dataset.noise / 2.5**2)
    derivatives = differentiate_covariance(parameters, dataset.X)
    products = np.einsum("ij,jkp->ikp", np.linalg.inv(K), derivatives)
    expected = np.einsum("ijp,jiq->pq", products, products) / 2
    draws = 7 + 2.5 * rng.standard_normal((300, len(K))) @ np.linalg.cholesky(K).T
    objectives = (build_exact_objective(cls, model, replace(dataset, y=y)) for y in draws)
    actual = np.mean(
        [objective.evaluate(model, derivatives=parameters).information for objective in objectives],
        axis=0,
    )
    scales = np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
    assert_close(actual / scales, expected / scales, tolerance)


@parametrize_objectives
def test_cache_is_invalidated_by_changed_transforms(cls):
    model, dataset = make_problem(np.random.default_rng(0))
    objective = build_exact_objective(cls, model, dataset)
    for options in [(), ("log_output",), (), ("heteroscedastic",), ("warp",)]:
        variant = make_problem(np.random.default_rng(0), options)[0]
        if "log_output" not in options:
            variant = replace(variant, output=model.output)
        expected = compute_dense_likelihood(variant, dataset)[0]
        assert objective.evaluate(variant).value == pytest.approx(expected, rel=1e-9)
