"""Random test functions on the unit cube.

Each `draw_*` function returns the name of the drawn form, and a function from points of shape
(row_count, input_count) to values of shape (row_count,). The caller standardises the values.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

type Function = Callable[[np.ndarray], np.ndarray]

FOURIER_FEATURE_COUNT = 256


def draw_linear_function(rng: Generator, input_count: int) -> tuple[str, Function]:
    """Return a linear function with normal, equal or decaying weights."""
    signs = rng.choice([-1.0, 1.0], input_count)
    forms = {
        "normal weights": rng.normal(size=input_count),
        "equal weights": signs,
        "decaying weights": signs / np.arange(1, input_count + 1),
    }
    form = str(rng.choice(list(forms)))
    return form, lambda points: (points - 0.5) @ forms[form]


def draw_gp_sample(rng: Generator, input_count: int, nu: float) -> Function:
    """Return a random-Fourier-feature sample of an ARD Matern GP with smoothness `nu`."""
    length_scales = 0.25 * input_count**0.5 * rng.lognormal(0, 0.5, input_count)
    frequencies = rng.normal(size=(FOURIER_FEATURE_COUNT, input_count)) / length_scales
    if np.isfinite(nu):
        frequencies *= np.sqrt(2 * nu / rng.chisquare(2 * nu, (FOURIER_FEATURE_COUNT, 1)))
    phases = rng.uniform(0, 2 * np.pi, FOURIER_FEATURE_COUNT)
    weights = rng.normal(size=FOURIER_FEATURE_COUNT) * (2 / FOURIER_FEATURE_COUNT) ** 0.5
    return lambda points: np.cos(points @ frequencies.T + phases) @ weights


def draw_smooth_function(rng: Generator, input_count: int) -> tuple[str, Function]:
    """Return an infinitely differentiable function."""
    weights, pair_weights = rng.normal(size=(2, input_count))
    frequencies, phases = rng.uniform(2, 9, input_count), rng.uniform(0, 2 * np.pi, input_count)
    center, partners = rng.uniform(0.2, 0.8, input_count), rng.permutation(input_count)
    precision = rng.uniform(5, 40) / input_count
    forms: dict[str, Function] = {
        "RBF sample": draw_gp_sample(rng, input_count, np.inf),
        "additive sines": lambda points: np.sin(frequencies * points + phases) @ weights,
        "quadratic": lambda points: (
            (points - center) @ weights
            + 3 * ((points - center) * (points - center)[:, partners]) @ pair_weights
        ),
        "Gaussian peak": lambda points: np.exp(-precision * ((points - center) ** 2).sum(axis=1)),
        "power law": lambda points: np.exp(
            np.log(0.1 + points**2) @ weights / (2 * np.linalg.norm(weights))
        ),
    }
    form = str(rng.choice(list(forms)))
    return form, forms[form]


def draw_rough_function(rng: Generator, input_count: int) -> tuple[str, Function]:
    """Return a continuous function with kinks, cusps or a heavy-tailed spectrum."""
    weights, center = rng.normal(size=input_count), rng.uniform(0.2, 0.8, input_count)
    planes = rng.normal(size=(input_count, 5))
    forms: dict[str, Function] = {
        "Matern 1/2 sample": draw_gp_sample(rng, input_count, 0.5),
        "Matern 3/2 sample": draw_gp_sample(rng, input_count, 1.5),
        "kinks": lambda points: np.abs(points - center) @ weights,
        "cusps": lambda points: np.sqrt(np.abs(points - center)) @ weights,
        "maximum of planes": lambda points: ((points - center) @ planes).max(axis=1),
    }
    form = str(rng.choice(list(forms)))
    return form, forms[form]


def draw_discontinuous_function(rng: Generator, input_count: int) -> tuple[str, Function]:
    """Return a function with jumps."""
    weights, center = rng.normal(size=input_count), rng.uniform(0.3, 0.7, input_count)
    weights /= np.linalg.norm(weights)
    first, second = (draw_gp_sample(rng, input_count, np.inf) for _ in range(2))
    forms: dict[str, Function] = {
        "axis steps": lambda points: (points > center) @ weights + 0.1 * first(points),
        "oblique step": lambda points: ((points - center) @ weights > 0) + 0.3 * first(points),
        "two regimes": lambda points: np.where(
            points[:, 0] > center[0], 2 + first(points), 0.3 * second(points)
        ),
        "staircase": lambda points: np.floor(5 * (points - center) @ weights) + 0.1 * first(points),
    }
    form = str(rng.choice(list(forms)))
    return form, forms[form]


def draw_ridge_function(rng: Generator, input_count: int) -> tuple[str, Function]:
    """Return a nonlinear function of one or two oblique projections."""
    directions = rng.normal(size=(2, input_count))
    directions *= 12**0.5 / np.linalg.norm(directions, axis=1, keepdims=True)  # unit variance
    frequency, phase = rng.uniform(1, 3), rng.uniform(0, 2 * np.pi)
    profiles: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
        "sine": lambda first, _: np.sin(frequency * first + phase),
        "sigmoid": lambda first, _: np.tanh(frequency * first),
        "bump": lambda first, _: np.exp(-frequency * first**2),
        "two-direction sum": lambda first, second: np.sin(frequency * first) + 0.3 * second**2,
        "two-direction product": lambda first, second: np.sin(first + phase) * np.tanh(second),
    }
    form = str(rng.choice(list(profiles)))
    return form, lambda points: profiles[form](*(directions @ (points - 0.5).T))


FUNCTIONS = {
    "linear": draw_linear_function,
    "smooth": draw_smooth_function,
    "rough": draw_rough_function,
    "discontinuous": draw_discontinuous_function,
    "ridge": draw_ridge_function,
}
