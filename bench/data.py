"""Simulators and data set loaders. A peer's interpreter imports this, so it needs only NumPy."""

import os
from pathlib import Path

import numpy as np

# The environment variable that holds the directory of the real data sets.
DATA_DIRECTORY_VARIABLE = "GRAMIAN_BENCH_DATA"


class MissingDataError(Exception):
    """A real data set is not in the data directory, or no directory was given."""


def get_data_path(name):
    """Return the path of the file `name` in the data directory."""
    if (
        DATA_DIRECTORY_VARIABLE not in os.environ
        or not (path := Path(os.environ[DATA_DIRECTORY_VARIABLE], name)).exists()
    ):
        raise MissingDataError(f"needs --data with {name}")
    return path


def load_arrays(path, fold=None):
    """Return X, y and the test mask of an .npz file: its `test` array, or the rows in `fold`."""
    with np.load(path) as file:
        X, y = file["X"].astype(float), file["y"].astype(float)
        if fold is not None:
            return X, y, file["fold"] == fold
        return X, y, file["test"] if "test" in file else np.zeros(len(y), dtype=bool)


def load_real_data(name):
    """Return X_train, y_train, X_test and y_test of the data set `name`."""
    X, y, is_test = load_arrays(get_data_path(f"{name}.npz"))
    return X[~is_test], y[~is_test], X[is_test], y[is_test]


def sample_points(n, d, seed=0):
    return np.random.default_rng(seed).normal(size=(n, d))


def make_length_scales(d):
    return np.linspace(0.8, 1.2, d) * d**0.5


def make_regression_data(n, d):
    X = sample_points(n, d)
    return X, np.sin(X).sum(axis=1) / d**0.5 + 0.1 * sample_points(n, 1, 2)[:, 0]


def make_borehole_data(n, seed):
    """Return inputs and the water flow through a borehole, in raw units."""
    low = [0.05, 100, 63070, 990, 63.1, 700, 1120, 9855]
    high = [0.15, 50000, 115600, 1110, 116, 820, 1680, 12045]
    X = np.random.default_rng(seed).uniform(low, high, (n, 8))
    rw, r, Tu, Hu, Tl, Hl, L, Kw = X.T
    log_ratio = np.log(r / rw)
    return X, 2 * np.pi * Tu * (Hu - Hl) / (log_ratio * (1 + Tu / Tl) + 2 * L * Tu / (rw**2 * Kw))


def make_piston_data(n, seed):
    """Return inputs and the cycle time of a piston, in raw units."""
    low, high = [30, 0.005, 0.002, 1000, 9e4, 290, 340], [60, 0.02, 0.01, 5000, 11e4, 296, 360]
    X = np.random.default_rng(seed).uniform(low, high, (n, 7))
    mass, area, volume, spring, pressure, ambient, gas = X.T
    force, work = pressure * area + 19.62 * mass - spring * volume / area, pressure * volume / gas
    swept = area / (2 * spring) * (np.sqrt(force**2 + 4 * spring * work * ambient) - force)
    return X, 2 * np.pi * np.sqrt(mass / (spring + area**2 * work * ambient / swept**2))


def make_beam_data(n, seed):
    """Return inputs (length, width and one of six cross-sections) and a beam's deflection."""
    X = np.column_stack([np.random.default_rng(seed).uniform(size=(n, 2)), np.arange(n) % 6])
    inertia = np.array([0.0491, 0.0833, 0.0449, 0.0633, 0.0373, 0.0167])[X[:, 2].astype(int)]
    return X, (1 + X[:, 0]) ** 3 / ((1 + X[:, 1]) ** 4 * inertia)


SIMULATORS = {"borehole": make_borehole_data, "piston": make_piston_data, "beams": make_beam_data}


def load_split(source):
    """Return X_train, y_train, X_test and y_test of a data set name or (simulator, row count)."""
    if isinstance(source, str):
        return load_real_data(source)
    name, row_count = source
    return *SIMULATORS[name](row_count, 0), *SIMULATORS[name](5000, 1)
