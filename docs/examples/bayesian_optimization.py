"""Minimizes the Branin function. The acquisition function is optimized with exact gradients."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import minimize

from gramian import GaussianProcessRegressor
from gramian.kernels import Matern

BOUNDS = np.array([[-5.0, 10.0], [0.0, 15.0]])
MINIMUM = 0.397887


def evaluate_branin(X):
    a, b = np.moveaxis(X, -1, 0)
    valley = b - 5.1 * a**2 / (4 * np.pi**2) + 5 * a / np.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10


def compute_lower_confidence_bound(x):
    mean, std, mean_grad, std_grad = model.predict(
        [x], return_std=True, return_mean_grad=True, return_std_grad=True
    )
    return mean[0] - 2 * std[0], mean_grad - 2 * std_grad


rng = np.random.default_rng(0)
model = GaussianProcessRegressor(1.0 * Matern([5, 5], nu=2.5), alpha=1e-6, normalize_y=True)
X = rng.uniform(*BOUNDS.T, (8, 2))
for _ in range(32):
    model.fit(X, evaluate_branin(X))
    starts = rng.uniform(*BOUNDS.T, (8, 2))
    results = [minimize(compute_lower_confidence_bound, x, jac=True, bounds=BOUNDS) for x in starts]
    X = np.vstack([X, min(results, key=lambda result: result.fun).x])
regret = np.minimum.accumulate(evaluate_branin(X)) - MINIMUM
print(f"within {regret[-1]:.1e} of the minimum after {len(X)} evaluations")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
grid = np.meshgrid(*np.linspace(*BOUNDS.T, 100).T)
left.contourf(*grid, np.log(evaluate_branin(np.dstack(grid))), 20, cmap="Greys")
figure.colorbar(left.scatter(*X.T, c=range(len(X)), cmap="plasma"), label="evaluation")
left.set(xlabel="x0", ylabel="x1")
right.semilogy(regret)
right.set(xlabel="evaluation", ylabel="best value - minimum")
figure.savefig("bayesian_optimization.png")
