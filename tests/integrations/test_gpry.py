import numpy as np
import pytest
from scipy.stats import multivariate_normal

from gramian import kernels as gk
from tests.helpers import assert_close

gpry = pytest.importorskip("gpry")
pytestmark = pytest.mark.filterwarnings("ignore")

TRUE_POSTERIOR = multivariate_normal([3, 2], [[0.5, 0.4], [0.4, 1.5]])


def fit_log_posterior(use_gramian):
    runner = gpry.Runner(
        lambda x, y: TRUE_POSTERIOR.logpdf([x, y]),
        [[-10, 10], [-10, 10]],
        gp_acquisition={"NORA": {"num_repeats": "2d"}},
        mc={"ultranest": {"nlive": 100, "num_repeats": 4}},
        seed=1,
        verbose=0,
        plots=False,
    )
    if use_gramian:
        runner.surrogate.gpr.kernel = gk.convert(runner.surrogate.gpr.kernel)
    runner.run()
    assert runner.has_converged
    assert isinstance(runner.surrogate.gpr.kernel_, gk.Product) == use_gramian
    log_prior = -np.log(20 * 20)
    return runner.surrogate.predict(TRUE_POSTERIOR.rvs(200, random_state=0)) - log_prior


@pytest.mark.slow
def test_runner_converges_to_upstream_posterior(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    actual, expected = fit_log_posterior(True), fit_log_posterior(False)
    assert np.abs(actual - expected).mean() < 0.05
    assert (
        np.abs(actual - TRUE_POSTERIOR.logpdf(TRUE_POSTERIOR.rvs(200, random_state=0))).mean()
        < 0.05
    )


def test_convert(rng):
    upstream, X = gpry.kernels.ConstantKernel(2) * gpry.kernels.RBF([1, 2]), rng.normal(size=(7, 2))
    kernel = gk.convert(upstream)
    assert_close(kernel.bounds, upstream.bounds)
    assert_close(kernel(X), upstream(X))
    assert_close(kernel.gradient_x(X[0], X), upstream.gradient_x(X[0], X))
