import tracemalloc

import numpy as np
import pytest
from numpy.linalg import LinAlgError
from sklearn import gaussian_process
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import kernels as sk
from sklearn.model_selection import cross_val_predict

from gramian import GaussianProcessRegressor as GPR
from gramian import kernels as gk
from gramian.kernels import RBF, DotProduct, WhiteKernel
from gramian.kernels import ConstantKernel as C
from tests.helpers import PythonRBF, assert_close, make_composite_kernel, make_sinusoid_data


def as_column(values):
    return np.reshape(values, (-1, 1)).astype(float)


@pytest.mark.parametrize("normalize_y", [False, True])
@pytest.mark.parametrize("n_targets", [1, 3])
@pytest.mark.parametrize(
    "kernel",
    [make_composite_kernel(sk), make_composite_kernel(sk) * PythonRBF(5)],
    ids=["compiled", "python"],
)
def test_matches_scikit_learn(kernel, n_targets, normalize_y, rng):
    X, y = make_sinusoid_data(rng, 60)
    y = np.column_stack([y, 3 + y**2, 10 * X[:, 1]]) if n_targets > 1 else y
    model, reference = (
        cls(kernel, optimizer=None, normalize_y=normalize_y).fit(X, y)
        for cls in (GPR, gaussian_process.GaussianProcessRegressor)
    )
    for name in "L_", "alpha_", "y_train_", "X_train_", "log_marginal_likelihood_value_":
        assert_close(getattr(model, name), getattr(reference, name), 1e-10)
    for evaluate in (
        lambda estimator: [estimator.predict(X + 0.1)],
        lambda estimator: estimator.predict(X + 0.1, return_std=True),
        lambda estimator: estimator.predict(X[:1], return_std=True),
        lambda estimator: estimator.predict(X + 0.1, return_cov=True),
        lambda estimator: estimator.log_marginal_likelihood(kernel.theta + 0.3, eval_gradient=True),
    ):
        for actual, expected in zip(evaluate(model), evaluate(reference), strict=True):
            assert_close(actual, expected, 1e-10)


@pytest.mark.parametrize("seed", range(8))
def test_likelihood_is_at_least_scikit_learns(seed):
    X, y = make_sinusoid_data(np.random.default_rng(seed), 50)
    X, y = X * 10.0 ** (seed - 3), y * 10.0 ** (seed % 3)
    likelihood, reference_likelihood = (
        cls(make_composite_kernel(sk)).fit(X, y).log_marginal_likelihood_value_
        for cls in (GPR, gaussian_process.GaussianProcessRegressor)
    )
    assert likelihood > reference_likelihood - 1e-4


def test_collapsed_length_scale_is_retried():
    X = as_column(np.linspace(0, 1, 12))
    model, midpoints = GPR(C() * RBF(), normalize_y=True).fit(X, np.sin(12 * X)), X[1:] - 1 / 22
    assert model.kernel_.k2.length_scale == pytest.approx(0.228, abs=2e-3)
    assert np.sqrt(np.mean((model.predict(midpoints) - np.sin(12 * midpoints[:, 0])) ** 2)) < 4e-4


@pytest.mark.parametrize("step", [1e-9, 3600, 3.6e12])
@pytest.mark.parametrize("amplitude", [1e-9, 1e-3, 1, 1e6])
def test_unscaled_inputs_and_targets(step, amplitude):
    i = np.arange(24)
    model = GPR().fit(as_column(step * (5e5 + i)), amplitude * np.sin(i / 4))
    assert model.predict([[step * (5e5 + 5.5)]]) / amplitude == pytest.approx(0.9809, abs=5e-3)


def test_retry_with_constant_target():
    i = np.arange(24)
    model = GPR().fit(as_column(3600 * i), np.column_stack([np.sin(i / 4), np.ones(24)]))
    assert_close(model.predict([[3600 * 5.5]]), [[0.9809, 1]], 1e-3)


def test_retry_respects_custom_bounds():
    i = np.arange(24)
    model = GPR(RBF(1, (0.1, 100))).fit(as_column(3600 * i), np.sin(i / 4))
    assert 0.1 <= model.kernel_.length_scale <= 100.001
    assert model.kernel_.length_scale_bounds == (0.1, 100)


def test_duplicate_inputs_add_jitter():
    model = GPR(C(1e7) * RBF(), optimizer=None).fit([[0], [0], [1]], [1, 3, 0])
    assert model.predict([[0]]) == pytest.approx(2, abs=1e-4)
    assert model.jitter_ > 0


def test_low_rank_kernel():
    X = as_column(1000 * np.arange(1, 7))
    assert GPR(DotProduct()).fit(X, 2 * X).predict([[2500]]) == pytest.approx(5000, rel=1e-6)


def test_variances_are_never_negative():
    X = as_column(np.linspace(0, 10, 8))
    model = GPR(C(100) * DotProduct() ** 2, optimizer=None).fit(X, X**2)
    variance = model.predict(X, return_cov=True)[1].diagonal()
    assert variance.min() >= 0
    assert_close(variance, model.predict(X, return_std=True)[1] ** 2)


def test_small_stds_are_accurate():
    X = as_column(np.linspace(0, 1, 15))
    std = GPR(RBF(1), optimizer=None).fit(X, np.sin(X)).predict(X[1:] - 1 / 28, return_std=True)[1]
    assert np.all((std > 4e-6) & (std < 1e-5))


@pytest.mark.parametrize("y", [[0.1] * 3, [[0.1]] * 3])
def test_constant_y(y):
    model = GPR(RBF(), normalize_y=True, optimizer=None).fit([[0], [5], [10]], y)
    assert_close(model.predict([[50]], return_std=True), [[0.1], [1]])


def test_cross_validation_splits_noise(rng):
    (X, y), noise, model = (
        make_sinusoid_data(rng, 6),
        rng.uniform(0.1, 1, 6),
        GPR(RBF(), optimizer=None),
    )
    predicted = cross_val_predict(model, X, y, cv=3, params={"noise": noise})
    expected = gaussian_process.GaussianProcessRegressor(RBF(), alpha=noise[2:], optimizer=None)
    assert_close(predicted[:2], expected.fit(X[2:], y[2:]).predict(X[:2]), 1e-8)


def test_noise_is_in_target_units():
    X, y, options = (
        [[0], [5], [10]],
        np.array([-100, 0, 100]),
        {"normalize_y": True, "optimizer": None},
    )
    std = GPR(RBF(), alpha=4, **options).fit(X, y).predict([[5]], return_std=True)[1]
    assert std == pytest.approx(73, abs=0.1)
    model = GPR(RBF(), **options).fit(X, np.column_stack([y, 10 * y]), noise=4)
    assert model.predict([[5]], return_std=True)[1][0] == pytest.approx([1.999, 2], abs=1e-3)


def test_gradient_tensor_is_not_allocated(rng):
    X, y = make_sinusoid_data(rng, 300, 20)
    tracemalloc.start()
    GPR(C() * RBF(np.ones(20)) + WhiteKernel(), max_iter=3).fit(X, y)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 2.2 * 8 * 300**2


@pytest.mark.parametrize("optimizer", [None, "fmin_l_bfgs_b"])
def test_indefinite_kernel_error(optimizer):
    with pytest.raises(LinAlgError, match=r"indefinite.*Periodic"):
        GPR(gk.ExpSineSquared(), optimizer=optimizer).fit([[0, 0], [1, 0], [1, 1]], [1, 2, 3])


def test_memory_error_suggests_surrogate():
    with pytest.raises(MemoryError, match="SurrogateRegressor"):
        GPR().fit(np.zeros((2_000_000, 1)), np.zeros(2_000_000))


@pytest.mark.parametrize("normalize_y", [False, True])
@pytest.mark.parametrize("noise", [0, 0.3])
def test_partial_fit_equals_refit(normalize_y, noise, rng):
    X, y = make_sinusoid_data(rng, 50)
    y = np.column_stack([y, y**2])
    model = GPR(make_composite_kernel(), normalize_y=normalize_y).fit(X[:30], y[:30], noise)
    refit = GPR(model.kernel_, normalize_y=normalize_y, optimizer=None).fit(X, y, noise)
    model.partial_fit(X[30:31], y[30:31], noise).partial_fit(X[31:], y[31:], noise)
    assert_close(model.predict(X + 1, return_std=True), refit.predict(X + 1, return_std=True), 1e-8)
    assert model.log_marginal_likelihood() == pytest.approx(refit.log_marginal_likelihood())


@pytest.mark.parametrize("include_noise", [False, True])
def test_leave_one_out_equals_refits(include_noise, rng):
    (X, y), noise, model = (
        make_sinusoid_data(rng, 12),
        rng.uniform(0, 0.2, 12),
        GPR(make_composite_kernel(), optimizer=None),
    )
    expected = [
        model.fit(X[is_train], y[is_train], noise[is_train]).predict(
            X[~is_train], True, include_noise=include_noise
        )
        for is_train in ~np.eye(12, dtype=bool)
    ]
    actual = model.fit(X, y, noise).loo_predict(include_noise=include_noise)
    assert_close(actual, np.hstack(expected), 1e-9)


def test_restarts_do_not_depend_on_n_jobs(rng):
    X, y = make_sinusoid_data(rng, 200)
    serial, parallel = (
        GPR(make_composite_kernel(), n_restarts_optimizer=3, random_state=0, n_jobs=n_jobs).fit(
            X, y
        )
        for n_jobs in (1, 2)
    )
    assert_close(serial.predict(X, return_std=True), parallel.predict(X, return_std=True), 1e-6)


def test_max_iter_and_warm_start(rng):
    data, model = (
        make_sinusoid_data(rng, 40),
        GPR(make_composite_kernel(), max_iter=2, warm_start=True),
    )
    with pytest.warns(ConvergenceWarning, match="after 2 iterations"):
        first_likelihood = model.fit(*data).log_marginal_likelihood_value_
    assert model.fit(*data).log_marginal_likelihood_value_ > first_likelihood + 0.01


def test_linear_embedding_recovers_direction(rng):
    X = rng.uniform(-1, 1, (150, 10))
    y = np.sin(2 * (X[:, 0] + X[:, 1])) + 0.05 * rng.standard_normal(150)
    R = GPR(gk.LinearEmbedding(np.full((1, 10), 0.3)) + WhiteKernel()).fit(X, y).kernel_.k1.R[0]
    assert abs(R[0] + R[1]) / np.linalg.norm(R) / 2**0.5 > 0.999
