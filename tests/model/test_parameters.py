"""The names, order and round trip of `ParameterVector`."""

from dataclasses import replace

import numpy as np
import pytest

from gramian import kernels as gk
from gramian._model.input_transforms import MAX_WARP_PARAMETER, FeatureTransform
from gramian._model.model import TREND_VARIANCE_BOUNDS, GPModel
from gramian._model.output_transforms import AffineTransform
from gramian._model.parameters import ParameterVector
from tests.helpers import assert_close


def make_model(kernel):
    features = FeatureTransform.from_data(np.eye(3))
    return GPModel(features=features, kernel=kernel, output=AffineTransform(mean=0.0, scale=1.0))


@pytest.fixture
def model():
    """A model with every kind of block, whose noise kernel is not the last summand."""
    kernel = (
        gk.ConstantKernel(2.0, (0.1, 10)) * gk.Matern([3.0, 4.0, 5.0], (0.2, 20))
        + gk.WhiteKernel(0.1, (0.01, 1))
        + gk.ConstantKernel(6.0, "fixed") * gk.RBF(7.0, (0.3, 30))
    )
    model = make_model(kernel).with_linear_trend(8.0)
    features = replace(model.features, is_warped=np.array([True, False, True]))
    return replace(model, features=features.with_warp_parameters(np.array([0.5, -1.5])))


def test_block_names_values_and_bounds(model):
    warp_bounds = [-MAX_WARP_PARAMETER, MAX_WARP_PARAMETER]
    expected = {
        "constant_value": (np.log([2]), np.log([[0.1, 10]])),
        "length_scale": (np.log([3, 4, 5]), np.log([[0.2, 20]] * 3)),
        "length_scale_2": (np.log([7]), np.log([[0.3, 30]])),
        "trend_variance": (np.log([8]), np.log([TREND_VARIANCE_BOUNDS])),
        "noise_variance": (np.log([0.1]), np.log([[0.01, 1]])),
        "warp": ([0.5, -1.5], [warp_bounds] * 2),
    }
    parameters = ParameterVector.from_model(model, include_warps=True)
    assert list(parameters.blocks) == list(expected)
    assert len(parameters) == 9
    for name, (values, bounds) in expected.items():
        assert_close(parameters.split(parameters.values)[name], values)
        assert_close(parameters.bounds[parameters.slices[name]], bounds)


def test_build_model_sets_each_parameter(model):
    values = np.append(np.log([1.1, 1.2, 1.3, 1.4, 1.5, 1.6, 0.7]), [-2, 3])
    result = ParameterVector.from_model(model, include_warps=True).build_model(values)
    assert_close(np.exp(result.kernel.theta), [1.1, 1.2, 1.3, 1.4, 0.7, 1.5])
    assert result.kernel.k2.k1.constant_value == 6
    assert (result.trend_variance, result.likelihood.variance) == pytest.approx((1.6, 0.7))
    assert result.features.warp_parameters.tolist() == [-2, 0, 3]


@pytest.mark.parametrize("include_warps", [False, True])
def test_round_trip_does_not_mutate_original_model(include_warps, model, rng):
    parameters = ParameterVector.from_model(model, include_warps=include_warps)
    assert ("warp" in parameters.blocks) == include_warps
    original_values, values = parameters.values.copy(), rng.uniform(-1, 0, len(parameters))
    for source, expected in [(parameters.build_model(values), values), (model, original_values)]:
        actual = ParameterVector.from_model(source, include_warps=include_warps).values
        assert_close(actual, expected)


@pytest.mark.parametrize(
    "kernel", [gk.RBF(2.0, "fixed"), gk.RBF(2.0, "fixed") + gk.WhiteKernel(0.1, "fixed")]
)
def test_fixed_kernel_has_empty_vector(kernel):
    parameters = ParameterVector.from_model(make_model(kernel), include_warps=True)
    assert parameters.blocks == {}
    assert (parameters.values.shape, parameters.bounds.shape) == ((0,), (0, 2))
    assert parameters.build_model(parameters.values).kernel == kernel


@pytest.mark.parametrize("include_warps", [False, True])
@pytest.mark.parametrize("has_free_noise", [False, True])
def test_assemble_derivatives_matches_block_order(has_free_noise, include_warps, model):
    if not has_free_noise:
        model = replace(model, kernel=model.signal_kernel + gk.WhiteKernel(0.1, "fixed"))
    parameters = ParameterVector.from_model(model, include_warps=include_warps)
    assembled = parameters.assemble_derivatives(
        latent=model.latent_kernel.theta[None], noise=np.log([[0.1]]), warp=np.array([[0.5, -1.5]])
    )
    assert_close(assembled, parameters.values[None])
