"""proFit 0.6 pins an old NumPy, so it is installed with --no-deps: see docs/migration.md."""

from unittest.mock import patch

import numpy as np
import pytest

import gramian

# proFit reads the removed alias `np.bool8` at import.
with patch.object(np, "bool8", np.bool, create=True):
    surrogates = pytest.importorskip("profit.sur.gp.custom_surrogate")


@pytest.mark.parametrize("function", [gramian.profit.RBF, gramian.profit.LinearEmbedding])
def test_train_and_predict(function, rng):
    X = rng.uniform(-1, 1, (60, 2))
    y = np.sin(2 * X.sum(axis=1, keepdims=True))
    initial_hyperparameters = {
        "length_scale": np.array([1.0, 0.5]),
        "sigma_f": np.ones(1),
        "sigma_n": np.full(1, 0.1),
    }
    surrogate = surrogates.GPSurrogate()
    surrogate.train(
        X[:50], y[:50] + rng.normal(0, 0.01, (50, 1)), function, initial_hyperparameters
    )
    mean, variance = surrogate.predict(X[50:])
    assert surrogate.kernel is function
    assert np.abs(mean - y[50:]).max() < 0.1
    assert np.all((variance > 0) & (variance < 0.01))


def test_rbf_matches_upstream(rng):
    from profit.sur.gp.backend.python_kernels import RBF

    X = rng.normal(size=(9, 2))
    arguments = X, X, np.array([0.7, 1.2]), 1.3, 0.2, True
    for actual, expected in zip(gramian.profit.RBF(*arguments), RBF(*arguments), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-12)
