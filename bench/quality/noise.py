"""Observation models of generated problems.

Each `sample_*` function takes the standardised `signal` and a standardised `covariate` that the
noise level may depend on, both of shape (row_count,). It returns a description of the drawn
parameters, the conditional mean E[y | x] and a sample of y.
"""

import numpy as np
from numpy.random import Generator
from scipy.special import expit, logit

type Observations = tuple[str, np.ndarray, np.ndarray]


def draw_log_uniform(rng: Generator, low: float, high: float) -> float:
    """Return a number whose logarithm is uniform between those of `low` and `high`."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def compute_intensity(rng: Generator, signal: np.ndarray) -> np.ndarray:
    """Return a positive function of `signal` with mean 1, bounded where `signal` is extreme."""
    intensity = np.exp(rng.uniform(0.4, 1.0) * 3 * np.tanh(signal / 3))
    return intensity / intensity.mean()


def sample_noise_free(rng: Generator, signal: np.ndarray, covariate: np.ndarray) -> Observations:
    """Observe the signal exactly."""
    return "no noise", signal, signal


def sample_gaussian(rng: Generator, signal: np.ndarray, covariate: np.ndarray) -> Observations:
    """Add homoscedastic Gaussian noise."""
    std = draw_log_uniform(rng, 0.01, 1)
    return f"Gaussian noise {std:.2g}", signal, rng.normal(signal, std)


def sample_heavy_tailed(rng: Generator, signal: np.ndarray, covariate: np.ndarray) -> Observations:
    """Add Student-t noise, or Gaussian noise with an exponential tail in a few rows."""
    scale = draw_log_uniform(rng, 0.03, 0.5)
    if rng.random() < 0.6:
        degrees = rng.uniform(2.5, 5)
        y = signal + scale * rng.standard_t(degrees, len(signal))
        return f"Student-t({degrees:.1f}) noise {scale:.2g}", signal, y
    probability, tail_mean = rng.uniform(0.02, 0.1), scale * rng.uniform(5, 30)
    tail = (rng.random(len(signal)) < probability) * rng.exponential(tail_mean, len(signal))
    description = f"noise {scale:.2g} with an exponential tail in {probability:.0%}"
    return description, signal + probability * tail_mean, rng.normal(signal, scale) + tail


def sample_varying(rng: Generator, signal: np.ndarray, covariate: np.ndarray) -> Observations:
    """Add Gaussian noise whose std rises with `covariate`, by a factor of up to 4 to 40."""
    max_std, ratio = draw_log_uniform(rng, 0.2, 1.5), draw_log_uniform(rng, 4, 40)
    std = max_std * ratio ** -expit(-3 * covariate)
    return f"noise {std.min():.2g} to {std.max():.2g}", signal, rng.normal(signal, std)


def sample_count(rng: Generator, signal: np.ndarray, covariate: np.ndarray) -> Observations:
    """Sample Poisson counts, whose mean rate is below 0.3 in a third of the problems."""
    rate = draw_log_uniform(rng, *((0.05, 0.3) if rng.random() < 1 / 3 else (1, 50)))
    mean = rate * compute_intensity(rng, signal)
    return f"Poisson, mean {rate:.2g}", mean, rng.poisson(mean).astype(float)


def sample_binary(rng: Generator, signal: np.ndarray, covariate: np.ndarray) -> Observations:
    """Sample 0/1 events, which are rare in 40% of the problems."""
    base_rate = rng.uniform(*((0.02, 0.07) if rng.random() < 0.4 else (0.2, 0.8)))
    mean = expit(logit(base_rate) + rng.uniform(0.7, 2.5) * signal)
    return f"Bernoulli, mean {mean.mean():.2g}", mean, rng.binomial(1, mean).astype(float)


def sample_skewed(rng: Generator, signal: np.ndarray, covariate: np.ndarray) -> Observations:
    """Sample a non-negative target: log-normal, or gamma with most values replaced by 0."""
    mean = compute_intensity(rng, signal)
    if rng.random() < 0.5:
        sigma = rng.uniform(0.1, 1)
        factor = rng.lognormal(-(sigma**2) / 2, sigma, len(mean))
        return f"log-normal noise {sigma:.2g}", mean, mean * factor
    probability = rng.uniform(0.1, 0.5)
    factor = (rng.random(len(mean)) < probability) * rng.gamma(2, 0.5 / probability, len(mean))
    return f"gamma with {1 - probability:.0%} zeros", mean, mean * factor


NOISE_MODELS = {
    "none": sample_noise_free,
    "gaussian": sample_gaussian,
    "heavy_tailed": sample_heavy_tailed,
    "varying": sample_varying,
    "count": sample_count,
    "binary": sample_binary,
    "skewed": sample_skewed,
}
