"""Inputs that matter are kept, however many there are."""

import tracemalloc

import numpy as np
import pytest

from tests.cases import (
    add_noise,
    compute_rmse,
    fit_surrogate,
)
from tests.helpers import make_seed_params


@pytest.fixture(params=make_seed_params(4))
def rng(request):
    return np.random.default_rng(request.param)


@pytest.mark.parametrize("d", [30, 31, 50])
def test_dense_linear_effects(d, rng):
    X, weights = rng.uniform(size=(1100, d)), rng.normal(size=d)
    y = X @ weights
    model = fit_surrogate(X[:100], add_noise(rng, y[:100], 0.05 * y.std()))
    assert compute_rmse(model, X[100:], y[100:]) < 0.07 * y.std()


@pytest.mark.slow
def test_interaction_without_marginal_effects(rng):
    X = rng.uniform(-1, 1, (1300, 40))
    y = X[:, 0] + np.sin(3 * X[:, 1]) + X[:, 3] * X[:, 7]
    assert compute_rmse(fit_surrogate(X[:300], y[:300]), X[300:], y[300:]) < 0.03


@pytest.mark.slow
def test_more_rows_of_a_factorial_are_no_worse(rng):
    def evaluate_target(X):
        return np.sin(X.sum(axis=1) / 4) + X[:, 0] * X[:, 5]

    X, X_test = (
        rng.permutation(np.indices([3] * 8).reshape(8, -1).T / 2),
        rng.uniform(size=(1000, 8)),
    )
    y = add_noise(rng, evaluate_target(X), 0.01)
    few, all_rows = (
        compute_rmse(fit_surrogate(X[:n], y[:n]), X_test, evaluate_target(X_test))
        for n in (500, 3**8)
    )
    assert all_rows < few


@pytest.mark.slow
def test_memory_is_linear_in_the_columns(rng):
    X = rng.uniform(size=(60, 3000))
    tracemalloc.start()
    model = fit_surrogate(X, add_noise(rng, X[:, 1234], 0.01))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 30 * X.nbytes  # one d x d matrix is 50 times X
    assert model.length_scale_.argmin() == 1234
