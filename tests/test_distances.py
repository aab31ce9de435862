import pytest
from scipy.spatial.distance import cdist

from gramian import pairwise_distances
from tests.helpers import assert_close

pytestmark = pytest.mark.usefixtures("isa")


@pytest.mark.parametrize("scale", [1.0, 3, [1, 2, 4]])
def test_agrees_with_scipy(scale, rng):
    X, Y = rng.normal(size=(37, 3)), rng.normal(size=(70, 3))
    expected = cdist(X / scale, Y / scale)
    assert_close(pairwise_distances(X, Y, length_scale=scale), expected)
    assert_close(pairwise_distances(X, Y, length_scale=scale, squared=True), expected**2)


def test_large_offset_accuracy():
    assert pairwise_distances([[1.7e15], [1.7e15 + 1]]).tolist() == [[0, 1], [1, 0]]
