"""Kernels, data and comparisons that several test files use."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest
from sklearn.gaussian_process import kernels as sk

from gramian import kernels as gk


def assert_close(actual, expected, tolerance=1e-12):
    """Assert equal shapes and values, with `tolerance` relative to max(abs(expected))."""
    assert np.shape(actual) == np.shape(expected)
    max_magnitude = np.abs(expected).max(initial=0)
    np.testing.assert_allclose(
        actual, expected, rtol=0, atol=tolerance * max_magnitude, equal_nan=False
    )


def compute_finite_differences(function, x, step=1e-4):
    """Return fourth-order central differences along x's last axis, on a new last axis."""
    x = np.asarray(x, dtype=float)
    differences = [
        8 * (function(x + h) - function(x - h)) - (function(x + 2 * h) - function(x - 2 * h))
        for h in step * np.eye(x.shape[-1])
    ]
    return np.stack(differences, axis=-1) / (12 * step)


def make_composite_kernel(library=gk, d=3, noise=0.1):
    matern = library.Matern(np.linspace(1, 2, d), nu=2.5)
    return library.ConstantKernel(1.5) * matern + library.WhiteKernel(noise)


def make_sinusoid_data(rng, n, d=3, noise=0.1):
    X = rng.uniform(-2, 2, (n, d))
    return X, np.sin(2 * X[:, 0]) + 0.3 * X[:, -1] ** 2 + noise * rng.standard_normal(n)


def make_random_kernel(rng, d, depth=3):
    """Return a random positive semidefinite kernel on d features."""

    def sample_scales():
        return rng.uniform(0.7, 3, d) if rng.random() < 0.5 else rng.uniform(0.7, 3)

    def sample_bounds():
        return "fixed" if rng.random() < 0.2 else (1e-5, 1e5)

    def make_operand(d=d):
        return make_random_kernel(rng, d, depth - 1)

    columns = rng.permutation(d)[: rng.integers(1, d + 1)]
    leaves = [
        lambda: gk.RBF(sample_scales(), sample_bounds()),
        lambda: gk.Matern(
            sample_scales(), sample_bounds(), rng.choice([0.5, 0.8, 1.5, 2.5, 4.5, 7.0])
        ),
        lambda: gk.RationalQuadratic(
            sample_scales(), rng.uniform(0.5, 4), sample_bounds(), sample_bounds()
        ),
        lambda: gk.Periodic(sample_scales(), sample_scales(), sample_bounds(), sample_bounds()),
        lambda: gk.LinearEmbedding(rng.normal(0, 0.5, (2, d))),
        lambda: gk.DotProduct(rng.uniform(0.5, 2), sample_bounds()),
        lambda: gk.ConstantKernel(rng.uniform(0.5, 2), sample_bounds()),
        lambda: gk.WhiteKernel(rng.uniform(0.1, 1), sample_bounds()),
    ]
    operators = [
        lambda: make_operand() + make_operand(),
        lambda: make_operand() * make_operand(),
        lambda: make_operand() ** 2,
        lambda: gk.Columns(make_operand(len(columns)), columns),
    ]
    return rng.choice(operators if depth and rng.random() < 0.85 else leaves)()


class PythonRBF(sk.RBF):
    """A subclass of a third-party kernel, which the engine cannot compile."""


def run_python(code, **options):
    """Run code in a new interpreter, and return its standard output."""
    command = [sys.executable, "-c", textwrap.dedent(code)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def make_seed_params(count):
    """Return `count` seeds as pytest parameters, all but seed 0 marked as slow."""
    marks = pytest.mark.slow, pytest.mark.seeds
    return [0, *(pytest.param(seed, marks=marks) for seed in range(1, count))]
