"""Test functions and metrics that the surrogate's tests share."""

import numpy as np

from gramian import SurrogateRegressor


def fit_surrogate(X, y, seed=0, **settings):
    return SurrogateRegressor(random_state=seed, **settings).fit(X, y)


def compute_rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def is_in_interval(model, X, y):
    mean, std = model.predict(X, return_std=True)
    return np.abs(mean - y) < 1.96 * std


def compute_coverage(model, X, y):
    return is_in_interval(model, X, y).mean()


def compute_std_to_error_ratio(model, X, y):
    """Return the root mean square of the predicted std over the RMSE: 1 if calibrated."""
    mean, std = model.predict(X, return_std=True)
    return np.sqrt(np.mean(std**2) / np.mean((mean - y) ** 2))


def evaluate_test_function(X):
    """Evaluate a smooth function of the first two columns, defined on the unit square."""
    return np.sin(5 * X[:, 0] + 1) * np.cos(4 * X[:, 1]) + X[:, 0] * X[:, 1]


def add_noise(rng, values, std):
    return values + std * rng.standard_normal(len(values))


def sample_unit_cube(rng, n, d=2):
    return rng.uniform(size=(n, d))


def make_wing_weight_data(rng, n):
    low = [150, 220, 6, -10, 16, 0.5, 0.08, 2.5, 1700, 0.025]
    X = rng.uniform(low, [200, 300, 10, 10, 45, 1, 0.18, 6, 2500, 0.08], (n, 10))
    area, fuel, aspect, sweep, pressure, taper, thickness, load, gross, paint = X.T
    cos = np.cos(np.radians(sweep))
    y = 0.036 * area**0.758 * fuel**0.0035 * (aspect / cos**2) ** 0.6 * pressure**0.006
    y *= taper**0.04 * (100 * thickness / cos) ** -0.3 * (load * gross) ** 0.49
    return X, y + area * paint
