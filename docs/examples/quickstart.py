"""The same fit with scikit-learn, with gramian's kernels, and with its regressor too."""

import time

import numpy as np
from sklearn import gaussian_process

import gramian

rng = np.random.default_rng(0)
X = rng.uniform(-2, 2, (1000, 6))
y = np.sin(X * np.linspace(0.5, 2, 6)).sum(axis=1) + 0.1 * rng.standard_normal(len(X))

gramian.show_config()
print(f"\n{'':32}{'seconds':>8}{'log likelihood':>16}{'test R2':>9}")
for label, kernels, regressor in [
    ("scikit-learn", gaussian_process.kernels, gaussian_process.GaussianProcessRegressor),
    ("gramian's kernels", gramian.kernels, gaussian_process.GaussianProcessRegressor),
    ("gramian's kernels and regressor", gramian.kernels, gramian.GaussianProcessRegressor),
]:
    kernel = 1.0 * kernels.Matern(np.ones(6), nu=2.5) + kernels.WhiteKernel(0.1)
    start = time.perf_counter()
    model = regressor(kernel).fit(X[:800], y[:800])
    seconds = time.perf_counter() - start
    likelihood, score = model.log_marginal_likelihood_value_, model.score(X[800:], y[800:])
    print(f"{label:32}{seconds:8.2f}{likelihood:16.3f}{score:9.4f}")
