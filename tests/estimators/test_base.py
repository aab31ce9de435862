"""The contract that both regressors satisfy with each solver."""

import pickle
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from gramian import GaussianProcessRegressor, SurrogateRegressor
from gramian import kernels as gk
from gramian._solvers.approximate_posterior import ApproximatePosterior
from gramian._solvers.exact import ExactPosterior
from tests.helpers import (
    assert_close,
    compute_finite_differences,
    make_composite_kernel,
    make_sinusoid_data,
)

KERNEL = make_composite_kernel() + 0.1 * gk.DotProduct()
# With at most 4 * n_neighbors rows, the approximate solver falls back to the exact one.
MODELS = {
    "exact": GaussianProcessRegressor(KERNEL, normalize_y=True),
    "surrogate": SurrogateRegressor(random_state=0),
    "vecchia": SurrogateRegressor(KERNEL, solver="vecchia", n_neighbors=10, random_state=0),
    "smooth": SurrogateRegressor(solver="vecchia", n_neighbors=10, smooth=True, random_state=0),
}


@pytest.fixture(params=MODELS)
def model(request):
    return clone(MODELS[request.param])


@pytest.fixture
def data(rng):
    return make_sinusoid_data(rng, 80)


@parametrize_with_checks(
    [GaussianProcessRegressor(), SurrogateRegressor(), SurrogateRegressor(solver="vecchia")]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("name", "expected_solver", "expected_class"),
    [
        ("surrogate", "exact", ExactPosterior),
        ("vecchia", "vecchia", ApproximatePosterior),
        ("smooth", "vecchia", ApproximatePosterior),
    ],
)
def test_contract_models_run_expected_solver(name, expected_solver, expected_class, data):
    model = clone(MODELS[name]).fit(*data)
    assert model.solver_ == expected_solver
    assert isinstance(model._predictors[0].posterior, expected_class)


@pytest.mark.parametrize("n_targets", [1, 2])
def test_gradients_match_finite_differences(model, data, n_targets):
    X, y = data
    model.fit(X, y if n_targets == 1 else np.column_stack([y, 5 * y**2]))
    X_test, gradient_options = X[:4] + 0.1, {"return_mean_grad": True, "return_std_grad": True}
    _, _, *gradients = model.predict(X_test, return_std=True, **gradient_options)
    expected = compute_finite_differences(
        lambda X_test: np.array(model.predict(X_test, return_std=True)), X_test, 1e-4
    )
    assert_close(gradients, np.moveaxis(expected, -1, 2), 1e-5)
    single_row_results = model.predict(X_test[:1], return_std=True, **gradient_options)
    assert [len(result) for result in single_row_results] == [1, 1, 3, 3]
    assert_close(single_row_results[2:], np.array(gradients)[:, 0], 1e-7)


@pytest.mark.parametrize("include_noise", [False, True])
def test_sample_moments(model, data, include_noise):
    X_test = np.vstack([data[0][:3] + 0.3, data[0][:3] + 0.4, data[0][:1] + 0.3])
    mean, covariance = model.fit(*data).predict(
        X_test, return_cov=True, include_noise=include_noise
    )
    std = model.predict(X_test, return_std=True, include_noise=include_noise)[1]
    draws = model.sample_y(X_test, 20_000, include_noise=include_noise)
    assert_close(covariance.diagonal(), std**2)
    assert np.abs((draws.mean(axis=1) - mean) / std).max() < 0.05
    assert_close(np.cov(draws), covariance, 0.1)


def test_latent_variance_excludes_noise(model, data):
    model.fit(*data)
    total_std, latent_std = (
        model.predict(data[0], True, include_noise=include_noise)[1] for include_noise in (1, 0)
    )
    assert total_std**2 - latent_std**2 == pytest.approx(np.full(80, 0.01), rel=0.6)


def test_prediction_batch_invariance(model, data, rng):
    X_test = rng.uniform(-2, 2, (700, 3))
    batch = np.array(model.fit(*data).predict(X_test, return_std=True))
    assert_close(model.predict(X_test[5:6], return_std=True), batch[:, 5:6], 1e-9)
    assert_close(model.predict(X_test[::-7], return_std=True), batch[:, ::-7], 1e-9)


def test_input_containers(model, data):
    X, y = (8 * data[0]).round(), data[1]
    expected = model.fit(X, y).predict(X)
    read_only = np.asfortranarray(X)
    read_only.flags.writeable = False
    for container in (
        X.tolist(),
        X.astype("i1"),
        X.astype("f4"),
        read_only,
        pd.DataFrame(X, columns=[*"abc"]),
    ):
        assert np.array_equal(model.fit(container, pd.Series(y)).predict(container), expected)


def test_fit_copies_training_data(model, data):
    X, y = data
    X_test = X.copy()
    expected = model.fit(X, y).predict(X_test)
    X[:], y[:] = 0, 0
    assert np.array_equal(model.predict(X_test), expected)


def interrupt_on_predictor_assignment(model, name, value):
    object.__setattr__(model, name, value)
    if name == "_predictors":
        raise KeyboardInterrupt


def replace_value(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_failed_fit_reports_cause_and_preserves_state(model, data, method):
    X, y = data
    expected = model.fit(X, y).predict(X)
    for arguments, message in [
        ((replace_value(X, (7, 2), np.nan), y), "NaN at row 7, column 2"),
        ((X, replace_value(y, 3, np.inf)), "y contains infinity at row 3"),
        ((X, y[1:]), "inconsistent numbers of samples"),
        ((X, y, -1), "negative"),
        ((X, y, np.ones(5)), "each of the 80 rows"),
        ((X.astype(str), y), "strings|text"),
    ]:
        with pytest.raises(ValueError, match=message):
            getattr(model, method)(*arguments)
    with (
        patch(
            "gramian._estimators.base.BaseRegressor.__setattr__", interrupt_on_predictor_assignment
        ),
        pytest.raises(KeyboardInterrupt),
    ):
        getattr(model, method)(X + 1, y)
    assert np.array_equal(model.predict(X), expected)


def test_exact_regressor_rejects_datetime_column(data):
    with pytest.raises(ValueError, match="Column 1 holds dates"):
        GaussianProcessRegressor().fit(pd.DataFrame(data[0]).astype({1: "datetime64[s]"}), data[1])


def test_invalid_queries(model, data):
    model.fit(pd.DataFrame(data[0], columns=[*"abc"]), data[1])
    with pytest.raises(ValueError, match="NaN at row 0, column 'b'"):
        model.predict(pd.DataFrame([[0, np.nan, 0]], columns=[*"abc"]))
    with pytest.raises(ValueError, match="same order"):
        model.predict(pd.DataFrame([[0, 0, 0]], columns=[*"bac"]))
    with pytest.raises(MemoryError, match="covariance"):
        model.predict(pd.DataFrame(np.zeros((10**6, 3)), columns=[*"abc"]), return_cov=True)


def test_pickle_references_only_public_classes(model, data):
    expected = model.fit(*data).predict(data[0], return_std=True)
    serialized = pickle.dumps(model)
    assert b"gramian._" not in serialized
    assert b"kernels._" not in serialized
    assert_close(pickle.loads(serialized).predict(data[0], return_std=True), expected)


def test_pipeline_and_grid_search(model, data):
    pipeline = make_pipeline(StandardScaler(), model)
    grid = {f"{pipeline.steps[1][0]}__normalize_y": [False, True]}
    assert GridSearchCV(pipeline, grid, cv=3).fit(*data).best_score_ > 0.8


def test_progress_bars_only_with_verbose(model, data, capsys):
    model.fit(*data)
    assert capsys.readouterr() == ("", "")
    model.set_params(verbose=True).fit(*data)
    assert "optimizing" in capsys.readouterr().err
