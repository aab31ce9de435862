import mpmath as mp
import numpy as np
import pytest

from gramian._core import engine

pytestmark = pytest.mark.usefixtures("isa")


def compute_errors(name, exact, x):
    """Return the absolute errors at x, and the spacing of doubles at the exact values."""
    with mp.workdps(40):
        expected = [exact(mp.mpf(value)) for value in x]
        errors = [
            abs(a - b) for a, b in zip(expected, engine.evaluate_elementary(name, x), strict=True)
        ]
    return np.array(errors, dtype=float), np.spacing(np.abs(np.array(expected, dtype=float)))


def test_exp(rng):
    x = np.concatenate([rng.uniform(-700, 700, 800), rng.uniform(-2, 2, 800)])
    error, ulp = compute_errors("exp", mp.exp, x)
    assert np.all(error <= (2 + 2 * np.abs(x)) * ulp)


def test_exp_limits():
    x = np.array([0, -0.0, -710, -1e4, -1e300, -np.inf, 1e-300, -1e-300])
    assert engine.evaluate_elementary("exp", x).tolist() == [1, 1, 0, 0, 0, 0, 1, 1]


@pytest.mark.parametrize(("name", "exact"), [("log", mp.log), ("log1p", mp.log1p)])
def test_logarithms(name, exact, rng):
    x = np.concatenate([10 ** rng.uniform(-307, 307, 800), rng.uniform(0.01, 3, 800)])
    error, ulp = compute_errors(name, exact, x)
    assert np.all(error <= 3 * ulp)


def test_sine_and_cosine(rng):
    x = np.concatenate([rng.uniform(-0.5, 0.5, 800), 10 ** rng.uniform(-300, -1, 80)])
    error, ulp = compute_errors("sinpi", mp.sinpi, x)
    assert np.all(error <= 4 * ulp)
    assert compute_errors("cospi", mp.cospi, x)[0].max() <= 1e-15


@pytest.mark.parametrize("name", ["exp", "log", "log1p", "sinpi", "cospi"])
def test_nan_propagation(name):
    assert np.isnan(engine.evaluate_elementary(name, np.full(8, np.nan))).all()
