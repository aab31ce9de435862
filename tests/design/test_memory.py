"""The memory that `suggest` needs is linear in the size of the data."""

import tracemalloc

import numpy as np
import pytest

from gramian import GaussianProcessRegressor, SurrogateRegressor
from gramian.design import suggest
from gramian.kernels import RBF


def measure_peak_bytes(model, feature_count, **options):
    tracemalloc.start()
    try:
        suggest(model, [[0, 1]] * feature_count, 2, random_state=0, **options)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_with_many_targets(rng):
    X, times = rng.uniform(size=(20, 2)), np.linspace(0, 1, 10_000)
    model = SurrogateRegressor(random_state=0).fit(X, np.sin(X[:, :1] + times) * X[:, 1:])
    # The means of all candidates alone would take 164 MB.
    assert measure_peak_bytes(model, 2) < 50e6


@pytest.mark.parametrize("goal", ["accuracy", "minimum"])
def test_memory_with_many_inputs(goal, rng):
    X = rng.uniform(size=(20, 500))
    model = GaussianProcessRegressor(RBF(10.0), optimizer=None).fit(X, X[:, 0])
    # The candidates take 8 MB. 64 probes of every column at once would take 128 MB.
    assert measure_peak_bytes(model, 500, goal=goal) < 90e6
