"""A surrogate of a million noisy runs of a simulator, in raw units and with no tuning."""

import time

import matplotlib.pyplot as plt
import numpy as np

from gramian import SurrogateRegressor
from gramian.plot import CoverageDisplay, PredictionDisplay, RelevanceDisplay, SliceDisplay

rng = np.random.default_rng(0)


def simulate(n):
    """The position of a damped spring, from mass, stiffness, damping and time."""
    X = rng.uniform([0.5, 200, 0.5, 0], [2, 800, 4, 1], (n, 4))
    mass, stiffness, damping, t = X.T
    decay = damping / (2 * mass)
    position = np.exp(-decay * t) * np.cos(np.sqrt(stiffness / mass - decay**2) * t)
    return X, position + 0.05 * rng.standard_normal(n)


(X, y), (X_test, y_test) = simulate(1_000_000), simulate(5_000)
start = time.perf_counter()
model = SurrogateRegressor(random_state=0).fit(X, y)
print(f"fitted in {time.perf_counter() - start:.0f} s")
model.summary()

figure, axes = plt.subplots(2, 2, figsize=(9, 6.5), layout="constrained")
PredictionDisplay.from_estimator(model, X_test, y_test, ax=axes[0, 0])
CoverageDisplay.from_estimator(model, X_test, y_test, ax=axes[0, 1])
RelevanceDisplay.from_estimator(model, X_test, ax=axes[1, 0])
SliceDisplay.from_estimator(model, X_test, features=[3], ax=axes[1, 1])
figure.savefig("million_points.png")
