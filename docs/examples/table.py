"""Fits a data frame with text and boolean columns, and validates it by leave-one-out."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from gramian import SurrogateRegressor
from gramian.plot import PredictionDisplay, SliceDisplay

STRENGTHS = {"steel": 1.0, "titanium": 1.1, "brass": 0.4, "copper": 0.35, "zinc": 0.1}
rng = np.random.default_rng(0)
tests = pd.DataFrame(
    {
        "specimen": [f"S{number}" for number in range(200)],
        "metal": rng.choice(list(STRENGTHS), 200),
        "stress": rng.uniform(50, 300, 200),
        "polished": rng.random(200) < 0.5,
    }
)
strength = tests["metal"].map(STRENGTHS).astype(float) + 0.2 * tests["polished"]
cycles = np.exp(12 + 2 * strength - tests["stress"] / 90 + rng.normal(0, 0.15, 200))

model = SurrogateRegressor(random_state=0).fit(tests, cycles)
model.summary()

figure, axes = plt.subplots(1, 3, figsize=(10, 3.2), layout="constrained")
PredictionDisplay.from_estimator(model, ax=axes[0]).ax_.set(xscale="log", yscale="log")
SliceDisplay.from_estimator(model, features=["metal", "stress"], ax=axes[1:])
figure.savefig("table.png")
