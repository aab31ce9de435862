"""A fitted surrogate is independent of later parameter changes and of duplicated rows."""

import io
import pickle
from contextlib import redirect_stdout
from copy import deepcopy

import numpy as np
import pytest
from sklearn import config_context
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gramian import SurrogateRegressor
from gramian import kernels as gk
from tests.helpers import assert_close

CHANGED_PARAMETERS = {
    "kernel": gk.RBF(5.0),
    "solver": "vecchia",
    "nu": 0.5,
    "length_scale": 5.0,
    "noise_level": 3.0,
    "structure": "additive",
    "trend": "linear",
    "warp_inputs": True,
    "output_transform": "log",
    "varying_noise": True,
    "reject_outliers": False,
    "screen_inputs": False,
    "categorical_features": [0],
    "n_components": 1,
    "n_neighbors": 3,
    "calibration": 9.0,
    "smooth": True,
    "normalize_y": False,
    "optimize": False,
    "n_fit_neighbors": 2,
    "n_terms": 10,
    "random_state": 1,
}
QUERIES = np.random.default_rng(1).uniform(size=(7, 2))


def compute_targets(X):
    return np.sin(5 * X[:, 0] + 1) * np.cos(4 * X[:, 1]) + X[:, 0] * X[:, 1]


def make_data(rng, row_count=40):
    X = rng.uniform(size=(row_count, 2))
    return X, compute_targets(X) + rng.normal(0, 0.02, row_count)


def get_fitted_state(model):
    """Return all public fitted attributes, predictions and the summary."""
    names = [name for name in dir(model) if name.endswith("_") and not name.startswith("_")]
    state = {name: getattr(model, name) for name in names if hasattr(model, name)}
    with redirect_stdout(io.StringIO()) as summary:
        model.summary()
    return deepcopy(state) | {
        "kernel_": (repr(model.kernel_), model.kernel_.theta),
        "summary": summary.getvalue(),
        "prediction": model.predict(QUERIES, return_std=True),
        "loo_prediction": model.loo_predict(),
        "log_marginal_likelihood": model.log_marginal_likelihood(),
    }


def copy_by_pickle(model):
    return pickle.loads(pickle.dumps(model))


@pytest.fixture(scope="module", params=["exact", "vecchia"])
def fitted_model(request):
    solver = "auto" if request.param == "exact" else "vecchia"
    model = SurrogateRegressor(solver=solver, n_neighbors=10, random_state=0)
    model.fit(*make_data(np.random.default_rng(0), 40 if request.param == "exact" else 300))
    assert model.solver_ == request.param
    return model


def test_changed_parameters_cover_all_modeling_parameters():
    assert {*CHANGED_PARAMETERS, "n_jobs", "verbose"} == set(SurrogateRegressor().get_params())


@pytest.mark.parametrize("name", CHANGED_PARAMETERS)
def test_set_params_preserves_fitted_state(name, fitted_model):
    model = copy_by_pickle(fitted_model)
    expected, value = get_fitted_state(model), CHANGED_PARAMETERS[name]
    model.set_params(**{name: "exact" if model.solver == value else value})
    np.testing.assert_equal(get_fitted_state(model), expected)
    np.testing.assert_equal(get_fitted_state(copy_by_pickle(model)), expected)


@pytest.mark.parametrize("optimize", [False, True])
def test_kernel_mutation_preserves_fitted_state(optimize, rng):
    length_scales = np.array([0.3, 0.4])
    kernel = gk.ConstantKernel(1.0) * gk.Matern(length_scales, nu=2.5) + gk.WhiteKernel(0.01)
    model = SurrogateRegressor(kernel, optimize=optimize, random_state=0).fit(*make_data(rng))
    expected = get_fitted_state(model)
    length_scales *= 10
    kernel.k2.noise_level = 1.0
    model.set_params(kernel__k1__k2__nu=0.5)
    np.testing.assert_equal(get_fitted_state(model), expected)
    np.testing.assert_equal(get_fitted_state(copy_by_pickle(model)), expected)


def test_partial_fit_after_disabling_optimize_keeps_product_kernel(rng):
    X, y = make_data(rng, 100)
    model = SurrogateRegressor(structure="product", random_state=0).fit(X[:40], y[:40])
    expected_theta = model.kernel_.theta
    model.set_params(optimize=False).partial_fit(X[40:], y[40:])
    assert model.structure_ == "product"
    np.testing.assert_array_equal(model.kernel_.theta, expected_theta)
    assert len(model.get_training_data()[1]) == 100
    assert_close(model.predict(QUERIES), compute_targets(QUERIES), 0.1)


def test_partial_fit_after_disabling_optimize_learns_new_category(library, rng):
    X, y = make_data(rng, 90)
    codes = np.append(np.arange(60) % 2, np.full(30, 2))
    labels = np.array(["tin", "zinc", "lead"])[codes].tolist()
    frame = library.DataFrame({"a": X[:, 0], "b": X[:, 1], "metal": labels})
    model = SurrogateRegressor(structure="product", random_state=0)
    model.fit(frame[:60], (y + codes)[:60])
    model.set_params(optimize=False).partial_fit(frame[60:], (y + codes)[60:])
    assert model.structure_ == "product"
    assert_close(model.predict(frame), compute_targets(X) + codes, 0.05)


@pytest.mark.parametrize("seed", range(3))
def test_duplicate_rows_in_partial_fit_preserve_validation_error(seed):
    X = np.random.default_rng(seed).uniform(size=(30, 2))
    y = np.sin(9 * X[:, 0]) * np.cos(7 * X[:, 1])
    model = SurrogateRegressor(random_state=0).fit(X, y)
    initial_rmse = model.validation_.rmse
    model.partial_fit(X[:29], y[:29])
    rows = np.arange(59) % 30
    refitted = SurrogateRegressor(random_state=0).fit(X[rows], y[rows])
    assert model.validation_.rmse == pytest.approx(initial_rmse, rel=0.1)
    assert model.validation_.rmse == pytest.approx(refitted.validation_.rmse, rel=0.1)


def test_pipeline_trend_propagates_std_with_metadata_routing(rng):
    X, y = make_data(rng, 60)
    regressor = GaussianProcessRegressor(alpha=1e-3, optimizer=None)
    pipeline = make_pipeline(StandardScaler(), regressor).fit(X[:30], y[:30])

    def fit_and_predict(trend):
        model = SurrogateRegressor(trend=trend, calibration=1.0, random_state=0)
        return model.fit(X[30:], 2 * y[30:] + X[30:, 0]).predict(QUERIES, return_std=True)

    expected = fit_and_predict(pipeline)
    with config_context(enable_metadata_routing=True):
        mean, std = fit_and_predict(pipeline)
    assert_close(np.array([mean, std]), np.array(expected))
    assert (std > fit_and_predict(pipeline.predict)[1]).all()
