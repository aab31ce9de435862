"""Finds the one direction, x0 + x1, that a function of ten inputs depends on."""

import matplotlib.pyplot as plt
import numpy as np

from gramian import GaussianProcessRegressor
from gramian.kernels import LinearEmbedding, WhiteKernel

rng = np.random.default_rng(0)
X = rng.uniform(-1, 1, (200, 10))
y = np.sin(2 * (X[:, 0] + X[:, 1])) + 0.05 * rng.standard_normal(len(X))

kernel = 1.0 * LinearEmbedding(np.full((1, 10), 0.3)) + WhiteKernel(0.5)
R = GaussianProcessRegressor(kernel).fit(X, y).kernel_.k1.k2.R[0]
direction = R / np.linalg.norm(R) * np.sign(R[0])
print("direction:", direction.round(2))

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
left.bar([f"x{i}" for i in range(10)], direction)
left.set(ylabel="learned direction")
right.plot(X @ direction, y, ".")
right.set(xlabel="position along it", ylabel="y")
figure.savefig("linear_embedding.png")
