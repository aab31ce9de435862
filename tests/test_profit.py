import numpy as np
import pytest

from gramian import profit
from tests.helpers import assert_close, compute_finite_differences

pytestmark = pytest.mark.usefixtures("isa")


def compute_expected(function, X, Y, parameters):
    *scales, sigma_f, sigma_n = parameters
    delta = X[:, None] - Y
    mapped = delta / scales if function is profit.RBF else delta @ np.reshape(scales, (-1, 3)).T
    return sigma_f**2 * np.exp(-0.5 * (mapped**2).sum(-1)) + sigma_n**2 * np.eye(len(X), len(Y))


@pytest.mark.parametrize("sigma_f", [1.3, 0.0])
@pytest.mark.parametrize("m", [4, 20, None])
@pytest.mark.parametrize(
    ("function", "scales"),
    [
        (profit.RBF, [0.8]),
        (profit.RBF, [0.8, 1.5, 2.0]),
        (profit.LinearEmbedding, [0.5, 0, -1]),
        (profit.LinearEmbedding, [0.5, 0, -1, 0.2, 0.3, 0.4]),
    ],
)
def test_values_and_untransformed_gradients(function, scales, m, sigma_f, rng):
    X, Y = rng.normal(size=(9, 3)), m and rng.normal(size=(m, 3))
    parameters, other_points = [*scales, sigma_f, 0.4], X if Y is None else Y
    K, dK = function(X, Y, scales, np.array([sigma_f]), np.array([0.4]), eval_gradient=True)
    assert_close(K, compute_expected(function, X, other_points, parameters))
    assert_close(function(X, Y, scales, sigma_f, 0.4), K)
    assert_close(
        dK,
        compute_finite_differences(
            lambda p: compute_expected(function, X, other_points, p), parameters
        ),
        1e-9,
    )


def test_per_row_noise(rng):
    X, noise = rng.normal(size=(4, 2)), np.arange(4.0)
    assert_close(profit.RBF(X, X, sigma_n=noise) - profit.RBF(X, X), np.diag(noise**2))
    with pytest.raises(ValueError, match="one per row"):
        profit.RBF(X, X, sigma_n=[1, 2])


def test_length_scale_is_alias_of_r(rng):
    X, R = rng.normal(size=(2, 4, 3))
    assert_close(profit.LinearEmbedding(X, X, length_scale=R), profit.LinearEmbedding(X, X, R))
    with pytest.raises(TypeError, match="Exactly one of R and length_scale"):
        profit.LinearEmbedding(X, X)
