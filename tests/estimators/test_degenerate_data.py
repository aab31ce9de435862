"""Data on which a fit could silently degenerate, or a model silently lose its state."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning

from gramian import GaussianProcessRegressor, SurrogateRegressor
from gramian.kernels import RBF, ConstantKernel, Matern, WhiteKernel
from tests.cases import (
    add_noise,
    compute_coverage,
    compute_rmse,
    evaluate_test_function,
    fit_surrogate,
    sample_unit_cube,
)
from tests.helpers import assert_close

parametrize_regressor = pytest.mark.parametrize(
    "cls", [GaussianProcessRegressor, SurrogateRegressor]
)


@pytest.mark.parametrize(
    ("n", "std", "seed_count", "max_rmse"),
    [(400, 1, 8, 0.15), (5000, 2, 2, 0.18), (400, None, 4, 0.08)],
)
@pytest.mark.slow
def test_strong_noise(n, std, seed_count, max_rmse):
    errors = []
    for rng in map(np.random.default_rng, range(seed_count)):
        X, X_test = rng.uniform(-1, 1, (n, 2)), rng.uniform(-1, 1, (1000, 2))
        y, y_true = np.sin(3 * X[:, 0]), np.sin(3 * X_test[:, 0])
        if std is None:  # binary targets
            y, y_true = rng.random(n) < 0.5 + 0.4 * y, 0.5 + 0.4 * y_true
        errors.append(
            compute_rmse(
                fit_surrogate(X, y if std is None else add_noise(rng, y, std)), X_test, y_true
            )
        )
    assert np.mean(errors) < max_rmse
    assert max(errors) < 1.7 * max_rmse


def append_column(X, values):
    return np.column_stack([X, np.resize(values, len(X))])


@pytest.mark.parametrize(
    "model",
    [SurrogateRegressor(), GaussianProcessRegressor(1.0 * RBF([1e-4] * 3) + WhiteKernel())],
    ids=["surrogate", "retry"],
)
def test_column_constant_up_to_roundoff(model, rng):
    X, X_test = sample_unit_cube(rng, 60), sample_unit_cube(rng, 500)
    model.fit(append_column(X, [0.3, 0.1 + 0.2]), evaluate_test_function(X))
    assert (
        compute_rmse(model, append_column(X_test, np.float32(0.3)), evaluate_test_function(X_test))
        < 0.03
    )


@pytest.mark.parametrize("scale", [1, 0.01])
def test_constant_column_is_ignored_at_any_scale(scale, rng):
    X, X_test = sample_unit_cube(rng, 60), sample_unit_cube(rng, 50)
    model = fit_surrogate(append_column(X, 101325 * scale), evaluate_test_function(X))
    expected, actual = (
        model.predict(append_column(X_test, p * scale), True) for p in (101325, 101335)
    )
    assert np.array_equal(actual, expected)
    assert (
        compute_rmse(model, append_column(X_test, 101335 * scale), evaluate_test_function(X_test))
        < 0.03
    )


@pytest.mark.parametrize("n", [1000, 2500])
@pytest.mark.parametrize("value", [0, 0.1, -3e9])
def test_constant_target_has_zero_std(value, n, rng):
    mean, std = fit_surrogate(sample_unit_cube(rng, n), np.full(n, value)).predict(
        5 * sample_unit_cube(rng, 50), True
    )
    assert mean == pytest.approx(value, rel=1e-12)
    assert std.max() < 1e-12 * (abs(value) or 1)


@pytest.mark.parametrize(("offset", "scale"), [(0, 1e-4), (1e7, 1), (0, 1e200), (0, 1e-200)])
@pytest.mark.parametrize(
    "model",
    [
        SurrogateRegressor(normalize_y=False, random_state=0),
        GaussianProcessRegressor(ConstantKernel() * RBF() + WhiteKernel()),
    ],
    ids=["surrogate", "exact"],
)
def test_target_scale_and_offset_invariance(model, offset, scale, rng):
    X, X_test = sample_unit_cube(rng, 200), sample_unit_cube(rng, 2000)
    mean, std = model.fit(
        X, offset + scale * add_noise(rng, evaluate_test_function(X), 0.05)
    ).predict(X_test, return_std=True)
    mean, std = (mean - offset) / scale, std / scale
    assert np.sqrt(np.mean((mean - evaluate_test_function(X_test)) ** 2)) < 0.03
    assert (
        0.9
        < np.mean(np.abs(mean - add_noise(rng, evaluate_test_function(X_test), 0.05)) < 1.96 * std)
        < 0.985
    )


@pytest.mark.parametrize("seed", range(2))
def test_partial_fit_from_few_rows(seed):
    rng = np.random.default_rng(seed)
    X, X_test = sample_unit_cube(rng, 500), sample_unit_cube(rng, 2000)
    y, y_true = (
        add_noise(rng, evaluate_test_function(X), 0.05),
        add_noise(rng, evaluate_test_function(X_test), 0.05),
    )
    model = SurrogateRegressor(random_state=0)
    for rows in np.split(np.arange(500), 100):
        model.partial_fit(X[rows], y[rows])
    assert compute_rmse(model, X_test, y_true) < 0.056
    assert 0.92 < compute_coverage(model, X_test, y_true) < 0.98


def test_partial_fit_without_optimize_keeps_kernel(rng):
    X, kernel = sample_unit_cube(rng, 100), 2 * Matern([1, 3]) + WhiteKernel(0.1)
    model = fit_surrogate(
        X[:5], evaluate_test_function(X[:5]), kernel=kernel, optimize=False
    ).partial_fit(X[5:], 1e3 + evaluate_test_function(X[5:]))
    assert model.kernel_ == kernel


def test_partial_fit_after_constant_target(rng):
    X = sample_unit_cube(rng, 60)
    y = np.maximum(X[:, 0] - 0.8, 0)
    is_constant = y == 0
    model = fit_surrogate(X[is_constant], y[is_constant]).partial_fit(
        X[~is_constant], y[~is_constant]
    )
    assert compute_rmse(model, X, y) < 0.01


@parametrize_regressor
def test_concurrent_partial_fit_keeps_all_rows(cls, rng):
    X = sample_unit_cube(rng, 100)
    model = cls(1.0 * RBF() + WhiteKernel()).fit(X[:20], evaluate_test_function(X[:20]))

    def add_row(row):
        return model.partial_fit(X[[row]], evaluate_test_function(X[[row]])).predict(
            X[:3], return_std=True
        )

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add_row, range(20, 100)))
    assert_close(np.sort(model._data.X, axis=0), np.sort(X, axis=0), 0)
    assert compute_rmse(model, X, evaluate_test_function(X)) < 0.01


@parametrize_regressor
def test_reordered_targets_are_rejected(cls, rng):
    X = sample_unit_cube(rng, 30)
    y = pd.DataFrame({"u": evaluate_test_function(X), "v": X[:, 0]})
    with pytest.raises(ValueError, match=r"same order: \['u', 'v'\]"):
        cls().fit(X, y).partial_fit(X, y[["v", "u"]])


@pytest.mark.parametrize("seed", range(6))
def test_noise_free_fit_emits_no_convergence_warning(seed):
    rng = np.random.default_rng(seed)
    X, X_test = sample_unit_cube(rng, 40 + 30 * seed), sample_unit_cube(rng, 100)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "lbfgs failed")
        model = GaussianProcessRegressor(1.0 * RBF([1, 1])).fit(X, evaluate_test_function(X))
    assert compute_rmse(model, X_test, evaluate_test_function(X_test)) < 0.02


def test_incorrect_gradient_emits_convergence_warning(rng):
    class NegatedGradientRBF(RBF):
        def __call__(self, X, Y=None, eval_gradient=False):
            result = super().__call__(X, Y, eval_gradient)
            return (result[0], -result[1]) if eval_gradient else result

    X = sample_unit_cube(rng, 30)
    with pytest.warns(ConvergenceWarning, match="ABNORMAL"):
        GaussianProcessRegressor(NegatedGradientRBF(0.2), alpha=0.01).fit(
            X, evaluate_test_function(X)
        )


@parametrize_regressor
def test_equal_bounds_fix_hyperparameter(cls, rng):
    X, kernel = sample_unit_cube(rng, 30), RBF(1, (0.3, 0.3)) + WhiteKernel(0.1, (0.01, 0.01))
    assert_close(np.exp(cls(kernel).fit(X, evaluate_test_function(X)).kernel_.theta), [0.3, 0.01])
