"""Input transforms and their derivatives, against mpmath and finite differences."""

from dataclasses import replace

import mpmath
import numpy as np
import pytest

from gramian._model.input_transforms import (
    MAX_WARP_PARAMETER,
    CategoryEmbedding,
    FeatureTransform,
)
from tests.helpers import assert_close, compute_finite_differences

DATA_MIN, DATA_RANGE = np.array([2.0, -1.0, 10.0, 0.0]), np.array([4.0, 0.5, 20.0, 1.0])
# Fractions of the data range. Those outside it reach both branches of the warp at each end.
FRACTIONS = {"inside": [0, 0.001, 0.3, 0.5, 0.9, 1], "outside": [-2, -0.4, -0.01, 1.01, 1.4, 3]}
parametrize_regions = pytest.mark.parametrize("region", FRACTIONS)


def make_transform(warp_parameters):
    """Return a transform of four columns: warped, inactive, not warped and warped."""
    transform = FeatureTransform.from_data(np.array([DATA_MIN, DATA_MIN + DATA_RANGE]))
    transform = replace(transform, is_warped=np.array([True, False, False, True]))
    return transform.with_active_columns(np.array([0, 2, 3])).with_warp_parameters(warp_parameters)


def make_points(region):
    return DATA_MIN + DATA_RANGE * np.array(FRACTIONS[region])[:, None]


def compute_reference_warp(t, parameter):
    """Return log(1 + (e^a - 1) t) / a, with the logarithm linear for arguments below 1/4."""
    if parameter < 0:
        return 1 - compute_reference_warp(1 - t, -parameter)
    argument = 1 + mpmath.expm1(parameter) * t
    logarithm = mpmath.log(argument) if argument > 0.25 else mpmath.log(0.25) + 4 * argument - 1
    return logarithm / parameter


def assert_backpropagation_matches_finite_differences(transform, X, rng):
    gradient = rng.standard_normal(transform.transform(X).shape)
    expected = compute_finite_differences(
        lambda points: (transform.transform(points) * gradient).sum(axis=1), X, 1e-5
    )
    assert_close(transform.backpropagate_gradient(X, gradient), expected, 1e-8)


@parametrize_regions
@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize("magnitude", [1e-3, 0.5, 3, 12, MAX_WARP_PARAMETER])
def test_warp_and_derivatives_match_mpmath(magnitude, sign, region):
    parameter, X = sign * magnitude, make_points(region)
    transform = make_transform([parameter, 1])
    with mpmath.workdps(60):
        arguments = [((mpmath.mpf(x) - 2) / 4, mpmath.mpf(parameter)) for x in X[:, 0]]
        values, slopes, parameter_derivatives = (
            np.array([float(mpmath.diff(compute_reference_warp, a, order)) for a in arguments])
            for order in [(0, 0), (1, 0), (0, 1)]
        )
    np.testing.assert_allclose(transform.transform(X)[:, 0], 4 * values, rtol=1e-12, atol=1e-14)
    gradient = transform.backpropagate_gradient(X, np.ones((len(X), 3)))
    np.testing.assert_allclose(gradient[:, 0], slopes, rtol=1e-12)
    derivatives = transform.compute_parameter_jacobian(X).derivatives
    np.testing.assert_allclose(derivatives[0], 4 * parameter_derivatives, rtol=1e-9, atol=1e-11)


@parametrize_regions
def test_zero_warp_parameter_is_translation_with_limit_derivative(region):
    transform, X, t = make_transform([0, 0]), make_points(region), np.array(FRACTIONS[region])
    assert_close(transform.transform(X)[:, 0], 4 * t, 1e-5)
    assert_close(transform.compute_parameter_jacobian(X).derivatives[0], 2 * t * (1 - t), 1e-4)


@parametrize_regions
@pytest.mark.parametrize("warp_parameters", [(2.0, -0.7), (-2.0, 0.7)])
def test_parameter_jacobian_matches_finite_differences(warp_parameters, region):
    transform, X = make_transform(warp_parameters), make_points(region)
    jacobian = transform.compute_parameter_jacobian(X)
    assert jacobian.columns.tolist() == [0, 2]
    actual = np.zeros((len(X), 3, 2))
    actual[:, jacobian.columns, [0, 1]] = jacobian.derivatives.T
    expected = compute_finite_differences(
        lambda values: transform.with_warp_parameters(values).transform(X), warp_parameters
    )
    assert_close(actual, expected, 1e-8)


@parametrize_regions
@pytest.mark.parametrize("has_linear_trend", [False, True])
@pytest.mark.parametrize("has_low_fidelity", [False, True])
def test_feature_backpropagation(has_low_fidelity, has_linear_trend, region, rng):
    transform = replace(make_transform([2, -0.7]), has_linear_trend=has_linear_trend)
    X = make_points(region)
    if has_low_fidelity:
        transform = replace(transform, low_fidelity_scaling=(1.0, 3.0))
        X = np.column_stack([X, rng.standard_normal(len(X))])
    assert_backpropagation_matches_finite_differences(transform, X, rng)


@pytest.mark.parametrize("is_warped", [False, True])
def test_feature_backpropagation_with_all_columns_active(is_warped, rng):
    transform = FeatureTransform.from_data(make_points("inside"))
    if is_warped:
        transform = replace(transform, is_warped=np.ones(4, dtype=bool))
        transform = transform.with_warp_parameters([1, -1, 2, -2])
    assert_backpropagation_matches_finite_differences(transform, make_points("outside"), rng)


def test_trend_basis_uses_unwarped_columns():
    transform = replace(
        make_transform([2, -0.7]), has_linear_trend=True, low_fidelity_scaling=(1.0, 3.0)
    )
    t = np.array(FRACTIONS["outside"])
    X = np.column_stack([make_points("outside"), 1 + 3 * t**2])
    Z = transform.transform(X)
    np.testing.assert_array_equal(Z[:, 1], X[:, 2])
    assert_close(Z[:, 3:], np.column_stack([t - 0.5, t - 0.5, t - 0.5, t**2]))


def test_deactivated_column_loses_its_warp():
    transform = make_transform([2, -0.7]).with_active_columns(np.array([1, 3]))
    assert transform.is_warped.tolist() == [False, False, False, True]
    assert transform.warp_parameters.tolist() == [0, 0, 0, -0.7]


@pytest.fixture
def embedding():
    """Columns 0 and 2 of three features are categorical, with 2 and 3 dimensions."""
    embeddings = [np.array([[10.0, 11], [12, 13]]), np.array([[20.0, 21, 22], [23, 24, 25]])]
    return CategoryEmbedding(n_features=3, columns=[0, 2], embeddings=embeddings)


def test_embedding_column_order(embedding):
    X = np.array([[0, 0.5, 1, -1], [1, 0.7, 0, -2]])
    expected = [[10, 0.5, 23, 11, 24, 25, -1], [12, 0.7, 20, 13, 21, 22, -2]]
    assert embedding.transform(X).tolist() == expected
    assert embedding.source_features.tolist() == [0, 1, 2, 0, 2, 2]
    assert embedding.compute_parameter_jacobian(X).derivatives.shape == (0, 2)


def test_embedding_backpropagation(embedding, rng):
    # Codes are truncated, so an offset of 0.5 keeps the finite differences within one category.
    X = np.array([[0.5, 0.5, 1.5, -1], [1.5, 0.7, 0.5, -2]])
    assert_backpropagation_matches_finite_differences(embedding, X, rng)
