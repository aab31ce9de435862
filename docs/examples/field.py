"""A surrogate of a whole field: a plume's concentration in 2,400 cells, from 60 runs."""

import matplotlib.pyplot as plt
import numpy as np

from gramian import SurrogateRegressor

EAST, NORTH = np.meshgrid(np.linspace(0, 3, 60), np.linspace(-1, 1, 40))


def simulate_plume(runs):
    """Return the concentration in each cell, for rows of (wind drift, spreading rate)."""
    drift, spreading = runs.T[..., None]
    width = 0.25 + spreading * EAST.ravel()
    return np.exp(-(((NORTH.ravel() - drift * EAST.ravel() ** 2) / width) ** 2) / 2) / width


X, X_test = (
    np.random.default_rng(0).uniform([-0.1, 0.05], [0.1, 0.3], (60, 2)),
    np.array([[0.07, 0.1]]),
)
model = SurrogateRegressor(random_state=0).fit(X, simulate_plume(X))
model.summary()
mean, std = model.predict(X_test, return_std=True)
error = np.abs(mean - simulate_plume(X_test))

figure, axes = plt.subplots(1, 3, figsize=(10, 2.4), layout="constrained")
for ax, (title, values) in zip(
    axes, {"mean": mean, "std": std, "error": error}.items(), strict=True
):
    figure.colorbar(ax.pcolormesh(EAST, NORTH, values.reshape(EAST.shape)))
    ax.set(title=title, xticks=[], yticks=[])
figure.savefig("field.png")
