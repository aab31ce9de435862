"""Sobol indices and a failure probability, from a million calls to a surrogate of 20,000 runs."""

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

from gramian import SurrogateRegressor

INPUTS = {
    "load": stats.lognorm(0.2, scale=900),  # N
    "length": stats.norm(2, 0.04),  # m
    "modulus": stats.norm(7e10, 4e9),  # Pa
    "width": stats.uniform(0.038, 0.004),
    "height": stats.uniform(0.075, 0.01),
}
LIMIT = 0.035  # m
rng = np.random.default_rng(0)


def sample_inputs(n):
    return np.column_stack(
        [distribution.rvs(n, random_state=rng) for distribution in INPUTS.values()]
    )


def compute_deflection(X):
    load, length, modulus, width, height = X.T
    return 4 * load * length**3 / (modulus * width * height**3)


X = sample_inputs(20_000)
model = SurrogateRegressor(random_state=0).fit(
    X, compute_deflection(X) * rng.normal(1, 0.01, len(X))
)

indices = stats.sobol_indices(func=lambda x: model.predict(x.T), n=2**14, dists=INPUTS.values())
samples = sample_inputs(1_000_000)
predicted = model.predict(samples)
failure, truth = np.mean(predicted > LIMIT), np.mean(compute_deflection(samples) > LIMIT)
print(f"failure probability {failure:.5f}; the simulator gives {truth:.5f}")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
left.bar(list(INPUTS), indices.total_order)
left.set(ylabel="total Sobol index")
right.hist(1000 * predicted, 150, log=True)
right.axvline(1000 * LIMIT, color="k", linestyle="--")
right.set(xlabel="deflection, mm", ylabel="samples", title=f"{failure:.2%} fail")
figure.savefig("uncertainty.png")
