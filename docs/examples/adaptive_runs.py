"""Sequential design that reduces the surrogate's error and avoids a region where runs crash."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import qmc

from gramian import SurrogateRegressor
from gramian.design import suggest


def simulate(X):
    """Return y, with NaN for a run that crashes."""
    y = np.sin(3 * X[:, 0]) + X[:, 1] + 2 * np.exp(-100 * ((X - [0.7, 0.3]) ** 2).sum(axis=1))
    return np.where(X[:, 1] - X[:, 0] > 0.6, np.nan, y)


def fit_surrogate(X):
    succeeded = np.isfinite(y := simulate(X))
    return SurrogateRegressor(random_state=0).fit(X[succeeded], y[succeeded]), X[~succeeded]


X = qmc.LatinHypercube(2, seed=1).random(30)
for batch in range(6):
    model, crashed = fit_surrogate(X)
    X = np.vstack([X, suggest(model, [[0, 1], [0, 1]], 8, avoid=crashed, random_state=batch)])

grid = np.dstack(np.meshgrid(*[np.linspace(0, 1, 100)] * 2)).reshape(-1, 2)
designs = {"suggested": X, "Latin hypercube": qmc.LatinHypercube(2, seed=1).random(len(X))}
figure, axes = plt.subplots(1, 2, figsize=(8, 3.8), layout="constrained")
errors = {}
for ax, (name, runs) in zip(axes, designs.items(), strict=True):
    errors[name] = np.sqrt(np.nanmean((fit_surrogate(runs)[0].predict(grid) - simulate(grid)) ** 2))
    ax.contourf(*grid.T.reshape(2, 100, 100), simulate(grid).reshape(100, 100), 20)
    ax.plot(*runs.T, "r.")
    ax.set(title=f"{name}: RMSE {errors[name]:.3f}")
figure.savefig("adaptive_runs.png")
