"""Large matrices are split into blocks, because threaded OpenBLAS crashes on them."""

import numpy as np
import pytest

from gramian import GaussianProcessRegressor
from gramian._utils import linalg as la
from tests.helpers import assert_close, make_composite_kernel, make_sinusoid_data


@pytest.mark.parametrize("max_size", [7, 64])
def test_block_recursion_preserves_results_and_limits_lapack_size(max_size, rng, monkeypatch):
    X, y = make_sinusoid_data(rng, 150)

    def compute_results():
        model = GaussianProcessRegressor(make_composite_kernel(), optimizer=None).fit(
            X[:70], y[:70]
        )
        model.partial_fit(X[70:], y[70:])
        likelihood = model.log_marginal_likelihood(model.kernel_.theta, eval_gradient=True)
        return *likelihood, *model.loo_predict(), *model.predict(X + 0.1, return_cov=True)

    def record_sizes(function):
        return lambda A, *args: sizes.append(len(A)) or function(A, *args)

    expected, sizes = compute_results(), []
    monkeypatch.setattr(la, "_MAX_LAPACK_SIZE", max_size)
    for name in "potrf", "syrk", "lauum":
        monkeypatch.setattr(la.lapack, name, record_sizes(getattr(la.lapack, name)))
    for actual_value, expected_value in zip(compute_results(), expected, strict=True):
        assert_close(actual_value, expected_value, 1e-10)
    assert max_size / 2 <= max(sizes) <= max_size


def test_cholesky_detects_indefinite_trailing_block(monkeypatch):
    monkeypatch.setattr(la, "_MAX_LAPACK_SIZE", 2)
    assert not la.cholesky(np.asfortranarray(np.diag([1.0, 1, 1, 1, -1, 1])))
