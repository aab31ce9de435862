import pickle
import tracemalloc

import numpy as np
import pytest
from sklearn import gaussian_process
from sklearn.gaussian_process import kernels as sk
from sklearn.utils.estimator_checks import parametrize_with_checks

from gramian import GaussianProcessClassifier as GPC
from tests.helpers import (
    PythonRBF,
    assert_close,
    compute_finite_differences,
    make_composite_kernel,
    make_sinusoid_data,
)


def make_classification_data(rng, n, n_classes=2, d=3):
    X, y = make_sinusoid_data(rng, n, d, noise=0.4)
    return X, np.array([*"abcd"])[np.digitize(y, sorted([0.3, 1, -0.4][: n_classes - 1]))]


@parametrize_with_checks([GPC(), GPC(1.0 * sk.RBF())])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "kernel", [20 * make_composite_kernel(sk), 5 * PythonRBF()], ids=["compiled", "python"]
)
def test_matches_scikit_learn(kernel, rng):
    X, y = make_classification_data(rng, 80)
    model, reference = (
        cls(kernel, optimizer=None).fit(X, y)
        for cls in (GPC, gaussian_process.GaussianProcessClassifier)
    )
    for name in "pi_", "W_sr_", "L_", "y_train_", "X_train_", "log_marginal_likelihood_value_":
        assert_close(
            getattr(model.base_estimator_, name), getattr(reference.base_estimator_, name), 1e-6
        )
    for evaluate in (
        lambda estimator: [estimator.predict_proba(X + 0.1)],
        lambda estimator: estimator.latent_mean_and_variance(X + 0.1),
        lambda estimator: estimator.log_marginal_likelihood(kernel.theta + 0.3, eval_gradient=True),
    ):
        for actual, expected in zip(evaluate(model), evaluate(reference), strict=True):
            assert_close(actual, expected, 1e-6)


@pytest.mark.parametrize("multi_class", ["one_vs_rest", "one_vs_one"])
def test_multiclass(multi_class, rng):
    (X, y), X_test = make_classification_data(rng, 120, 4), rng.uniform(-2, 2, (200, 3))
    model, reference = (
        cls(1.0 * sk.RBF(), multi_class=multi_class).fit(X, y)
        for cls in (GPC, gaussian_process.GaussianProcessClassifier)
    )
    assert model.log_marginal_likelihood_value_ > reference.log_marginal_likelihood_value_ - 1e-4
    if model.log_marginal_likelihood_value_ < reference.log_marginal_likelihood_value_ + 1e-3:
        assert np.mean(model.predict(X_test) == reference.predict(X_test)) > 0.97
    else:  # one of scikit-learn's length scales has diverged
        assert max(kernel.k2.length_scale for kernel in reference.kernel_.kernels) > 1e4
    assert np.array_equal(model.base_estimator_.predict(X_test), model.predict(X_test))
    theta = model.kernel_.theta
    assert model.log_marginal_likelihood(theta) == pytest.approx(model.log_marginal_likelihood())


def test_sample_weight_equals_repeated_rows(rng):
    (X, y), counts = make_classification_data(rng, 40), rng.integers(0, 4, 40)
    weighted = GPC(3 * sk.RBF(), optimizer=None).fit(X, y, counts)
    repeated = GPC(3 * sk.RBF(), optimizer=None).fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert_close(weighted.predict_proba(X), repeated.predict_proba(X), 1e-7)
    theta = np.array([2.0, 0.3])
    value, gradient = weighted.log_marginal_likelihood(theta, eval_gradient=True)
    assert value == pytest.approx(repeated.log_marginal_likelihood(theta))
    assert_close(
        gradient, compute_finite_differences(weighted.log_marginal_likelihood, theta, 1e-2), 1e-5
    )


@pytest.mark.parametrize("scale", [1e-7, 3600, 1e9])
def test_unscaled_inputs_are_retried(scale, rng):
    X, y = make_classification_data(rng, 100)
    reference, rescaled = (GPC(1.0 * sk.RBF()).fit(Z, y) for Z in (X, scale * (X + 50)))
    assert_close(rescaled.predict_proba(scale * (X + 50)), reference.predict_proba(X), 1e-2)


def test_large_amplitude_on_separable_classes():
    X = np.linspace(-1, 1, 60)[:, None]
    model = GPC(1e10 * sk.RBF(0.3), optimizer=None).fit(X, X[:, 0] > 0)
    assert np.array_equal(model.predict(X), X[:, 0] > 0)
    assert np.isfinite(model.predict_proba(X)).all()


def test_failed_fit_reports_cause_and_preserves_state(rng):
    X, y = make_classification_data(rng, 30)
    model = GPC().fit(X, y)
    expected = model.predict_proba(X)
    for arguments, error, message in [
        ((np.where(X[7, 2] == X, np.nan, X), y), ValueError, "NaN at row 7, column 2"),
        ((X, X[:, 0]), ValueError, "Unknown label type"),
        ((X, np.ones(30)), ValueError, "2 or more distinct classes"),
        ((X, y, -np.ones(30)), ValueError, "negative at row 0"),
        ((np.zeros((10**6, 3)), np.arange(10**6) % 2), MemoryError, "1,000,000 rows"),
    ]:
        with pytest.raises(error, match=message):
            model.fit(*arguments)
    assert np.array_equal(model.predict_proba(X), expected)


def test_gradient_tensor_is_not_allocated(rng):
    X, y = make_classification_data(rng, 400, d=20)
    tracemalloc.start()
    GPC(1.0 * sk.RBF(np.full(20, 4.0), (3, 5))).fit(X, y)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 3 * 8 * 400**2


def test_pickle_warm_start_and_verbose(rng, capsys):
    X, y = make_classification_data(rng, 60, 3)
    model = GPC(1.0 * sk.RBF(), warm_start=True).fit(X, y)
    pickled, expected = pickle.dumps(model), model.predict_proba(X)
    assert b"gramian._" not in pickled
    assert_close(pickle.loads(pickled).predict_proba(X), expected)
    assert capsys.readouterr() == ("", "")
    assert_close(model.set_params(verbose=True).fit(X, y).predict_proba(X), expected, 1e-4)
    assert "classes" in capsys.readouterr().err
