import numpy as np
import pytest
from scipy.spatial.distance import cdist

from gramian._core import engine

pytestmark = pytest.mark.usefixtures("isa")


def assert_nearest(indices, distances):
    """Compare the distances at `indices` (m, k) with the k smallest, as ties have no order."""
    expected = np.sort(distances, axis=1)[:, : indices.shape[1]]
    actual = np.where(indices >= 0, np.take_along_axis(distances, indices, axis=1), np.inf)
    np.testing.assert_allclose(actual, expected, atol=1e-9)
    assert all(len(set(row[row >= 0])) == (row >= 0).sum() for row in indices)


@pytest.mark.parametrize("n", [1, 2, 63, 64, 65, 129, 1000])
@pytest.mark.parametrize("d", [1, 3, 12])
def test_agrees_with_brute_force(n, d, rng):
    X, Q, scales = rng.normal(size=(n, d)), rng.normal(size=(30, d)), rng.uniform(0.1, 2, d)
    assert_nearest(engine.Tree(X, scales).search(Q, min(n, 40))[0], cdist(Q * scales, X * scales))


def test_preceding_neighbors_with_duplicate_points(rng):
    X, rows = rng.integers(0, 8, (500, 2)) + 1.7e9, np.arange(500)
    distances = np.where(rows < rows[:, None], cdist(X, X), np.inf)
    assert_nearest(engine.Tree(X, np.ones(2)).search(X, 20, rows)[0], distances)


def test_embedded_distance(rng):
    X, R = rng.normal(size=(400, 5)), rng.normal(size=(2, 5))
    assert_nearest(engine.Tree(X, R).search(X, 9)[0], cdist(X @ R.T, X @ R.T))
