"""Distributions of the numeric inputs of generated problems."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

MAX_EXTRAPOLATION = 0.1  # as a fraction of a column's training range


@dataclass(frozen=True)
class Design:
    """A distribution of latent points: the true function's arguments, mostly in the unit cube."""

    description: str
    sample_points: Callable[[int], np.ndarray]  # row_count -> (row_count, input_count)
    log_rates: np.ndarray  # (input_count,); a column with rate > 0 is observed as exp(rate * z)

    def compute_inputs(self, points: np.ndarray) -> np.ndarray:
        """Return the observed inputs for latent `points`, before units and offsets."""
        return np.where(self.log_rates > 0, np.exp(self.log_rates * points), points)

    def sample_outside(
        self, rng: Generator, training_points: np.ndarray, columns: np.ndarray, row_count: int
    ) -> np.ndarray:
        """Return latent points that have one of `columns` just beyond its training range."""
        points = self.sample_points(row_count)
        column = rng.choice(columns, row_count)
        low, high = training_points.min(axis=0)[column], training_points.max(axis=0)[column]
        fraction = rng.uniform(0.5, 1, row_count) * MAX_EXTRAPOLATION
        step = fraction * (high - low)
        # The step above an exponentiated column is a fraction of its observed range.
        rate = self.log_rates[column]
        log_step = np.log1p(-fraction * np.expm1(-rate * (high - low))) / np.maximum(rate, 1e-9)
        above = high + np.where(rate > 0, log_step, step)
        is_above = rng.random(row_count) < 0.5
        points[np.arange(row_count), column] = np.where(is_above, above, low - step)
        return points


def draw_uniform_design(rng: Generator, input_count: int) -> Design:
    """Return the uniform distribution on the unit cube."""
    return Design(
        "uniform", lambda row_count: rng.random((row_count, input_count)), np.zeros(input_count)
    )


def draw_clustered_design(rng: Generator, input_count: int) -> Design:
    """Return a Gaussian mixture with unequal weights and widths."""
    cluster_count = int(rng.integers(2, 11))
    centers = rng.uniform(0.1, 0.9, (cluster_count, input_count))
    widths = rng.uniform(0.02, 0.12, (cluster_count, 1))
    weights = rng.dirichlet(np.full(cluster_count, 2.0))

    def sample_points(row_count: int) -> np.ndarray:
        cluster = rng.choice(cluster_count, row_count, p=weights)
        return centers[cluster] + widths[cluster] * rng.normal(size=(row_count, input_count))

    return Design(f"{cluster_count} clusters", sample_points, np.zeros(input_count))


def draw_skewed_design(rng: Generator, input_count: int) -> Design:
    """Return log-normal or log-uniform columns. The function takes them or their logarithms."""
    is_normal, takes_logarithm = rng.random(2) < 0.5
    is_skewed = rng.random(input_count) < 0.7
    is_skewed[rng.integers(input_count)] = True
    rates = rng.uniform(3, 7, input_count)

    def sample_points(row_count: int) -> np.ndarray:
        shape = row_count, input_count
        points = rng.normal(0.5, 0.2, shape) if is_normal else rng.random(shape)
        if takes_logarithm:
            return points
        return np.where(is_skewed, np.expm1(rates * points) / np.expm1(rates), points)

    description = "log-normal" if is_normal else "log-uniform"
    description += " (f of log x)" if takes_logarithm else " (f of x)"
    return Design(description, sample_points, rates * is_skewed * takes_logarithm)


DESIGNS = {
    "uniform": draw_uniform_design,
    "clustered": draw_clustered_design,
    "skewed": draw_skewed_design,
}
