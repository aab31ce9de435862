"""Maximizes a log likelihood by Fisher scoring within a trust region and box bounds."""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

import numpy as np

from gramian._utils import linalg as la
from gramian._utils.arrays import Array

# In the maximum norm of parameters that are mostly logarithms. A longer first step could move a
# length scale to where the likelihood is flat.
_INITIAL_RADIUS, _MAX_RADIUS, _MIN_RADIUS = 1.0, 5.0, 0.01
# Levenberg-Marquardt dampings, relative to one that always keeps the step within the radius.
_RELATIVE_DAMPINGS = np.geomspace(1e-6, 1.01, 48)[:, None]
# A run stops if this many times its recent gain would not reach the incumbent's value.
_EARLY_STOP_GAIN_FACTOR = 8


class Iterate(NamedTuple):
    theta: Array
    value: float
    gradient: Array
    information: Array


def apply_damped_bfgs_update(information: Array, step: Array, gradient_decrease: Array) -> Array:
    """Return `information` corrected to the curvature observed along `step`.

    The information equals the curvature only if the model is well specified. Powell's damping
    keeps the result positive definite.
    """
    expected_decrease = information @ step
    expected, observed = step @ expected_decrease, step @ gradient_decrease
    if not expected > 0:
        return information
    if observed < 0.2 * expected:
        weight = 0.8 * expected / (expected - observed)
        gradient_decrease = expected_decrease + weight * (gradient_decrease - expected_decrease)
    removed = np.outer(expected_decrease, expected_decrease / expected)
    added = np.outer(gradient_decrease, gradient_decrease / (step @ gradient_decrease))
    return information - removed + added


def _compute_step(iterate: Iterate, curvature: Array, bounds: Array, radius: float) -> Array:
    """Return the least damped Newton step within `radius`, projected onto `bounds`."""
    step_bounds, gradient = bounds.T - iterate.theta, iterate.gradient
    is_free = np.where(gradient > 0, step_bounds[1] > 1e-9, step_bounds[0] < -1e-9)
    eigenvalues, eigenvectors = la.eigh(curvature[is_free][:, is_free])
    dampings = (1e-3 + np.linalg.norm(gradient[is_free]) / radius) * _RELATIVE_DAMPINGS
    coefficients = gradient[is_free] @ eigenvectors / (eigenvalues.clip(0) + dampings)
    steps = np.zeros((len(dampings), len(is_free)))
    steps[:, is_free] = coefficients @ eigenvectors.T
    return steps[np.argmax(np.abs(steps).max(axis=1) <= radius)].clip(*step_bounds)


def maximize_trust_region(
    evaluate: Callable[[Array], Iterate],
    theta: Array,
    bounds: Array,
    *,
    tolerance: float,
    max_steps: int,
    incumbent_value: float = -inf,
) -> Iterate:
    """Return the best iterate, starting from `theta` within `bounds` of shape (p, 2).

    It stops when two steps gain less than `tolerance`, or `incumbent_value` is out of reach.
    """
    iterate, radius = evaluate(np.clip(theta, *bounds.T)), _INITIAL_RADIUS
    curvature = iterate.information
    gains: list[float] = []
    if not (np.isfinite(iterate.value) and len(theta)):
        return iterate
    for _ in range(max_steps):
        step = _compute_step(iterate, curvature, bounds, radius)
        expected_gain = step @ (iterate.gradient - curvature @ step / 2)
        if 0 <= expected_gain < tolerance / 4 or radius < _MIN_RADIUS:
            break
        trial = evaluate(iterate.theta + step) if expected_gain > 0 else iterate
        gain, step_length = trial.value - iterate.value, np.abs(step).max()
        if not gain > 0:
            if 0 < expected_gain < 2 * tolerance:
                break
            radius = min(radius, step_length) / 3
            continue
        gradient_decrease = iterate.gradient - trial.gradient
        curvature = apply_damped_bfgs_update(trial.information, step, gradient_decrease)
        iterate, gains = trial, [*gains[-1:], gain]
        if gain > 0.6 * expected_gain:
            radius = min(max(radius, 2 * step_length), _MAX_RADIUS)
        elif gain < 0.2 * expected_gain:
            radius = step_length / 2
        is_outmatched = iterate.value + _EARLY_STOP_GAIN_FACTOR * max(gains) < incumbent_value
        if len(gains) > 1 and (is_outmatched or sum(gains) < tolerance):
            break
    return iterate
