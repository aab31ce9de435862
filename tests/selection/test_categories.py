"""Categories are shrunk, not deleted."""

import numpy as np
import pandas as pd
import pytest

from tests.cases import (
    add_noise,
    compute_coverage,
    compute_rmse,
    fit_surrogate,
    sample_unit_cube,
)
from tests.helpers import make_seed_params


@pytest.fixture(params=make_seed_params(4))
def rng(request):
    return np.random.default_rng(request.param)


def test_interaction_of_two_categories(rng):
    X = np.column_stack([rng.uniform(size=1300), rng.integers(4, size=(1300, 2))])
    y = np.sin(3 * X[:, 0]) + (X[:, 1] == X[:, 2])
    model = fit_surrogate(X[:300], y[:300], categorical_features=[1, 2])
    assert compute_rmse(model, X[300:], y[300:]) < 0.015


def test_small_effects_beside_a_short_length_scale(rng):
    X = np.column_stack([sample_unit_cube(rng, 2000), rng.integers(5, size=2000)])
    y = np.sin(25 * X[:, :2]).prod(axis=1) + np.linspace(-0.1, 0.1, 5)[X[:, 2].astype(int)]
    model = fit_surrogate(X[:1000], add_noise(rng, y[:1000], 0.01), categorical_features=[2])
    assert compute_rmse(model, X[1000:], y[1000:]) < 0.015


@pytest.mark.parametrize(
    ("group_count", "group_size", "noise_std", "max_rmse"),
    [(300, 5, 0.2, 0.1), pytest.param(3000, 10, 0.1, 0.04, marks=pytest.mark.slow)],
)
def test_many_small_groups_are_a_random_effect(group_count, group_size, noise_std, max_rmse, rng):
    n = group_count * group_size
    t, groups = rng.uniform(0, 10, n + 3000), np.arange(n + 3000) % group_count
    X, y = np.column_stack([t, groups]), np.sin(t) + t / 10 + rng.normal(size=group_count)[groups]
    model = fit_surrogate(X[:n], add_noise(rng, y[:n], noise_std), categorical_features=[1])
    assert compute_rmse(model, X[n:], y[n:]) < max_rmse
    assert 0.92 < compute_coverage(model, X[n:], add_noise(rng, y[n:], noise_std)) < 0.98


@pytest.mark.parametrize("seed", make_seed_params(24))
def test_noise_differs_by_category(seed):
    rng = np.random.default_rng(seed)
    x, rig = rng.uniform(size=1300), rng.integers(2, size=1300)
    X, y = pd.DataFrame({"x": x, "rig": np.array(["old", "new"])[rig]}), np.sin(5 * x) + rig
    model = fit_surrogate(X[:300], add_noise(rng, y, np.where(rig, 0.5, 0.02))[:300])
    assert compute_rmse(model, X[300:], y[300:]) < 0.1
    std = model.predict(X, return_std=True)[1]
    assert np.median(std[rig == 0]) == pytest.approx(0.02, rel=0.35)
    assert np.median(std[rig == 1]) == pytest.approx(0.5, rel=0.35)


def test_few_rows_of_many_categories_do_not_overfit():
    error_ratios, claim_ratios, coverages = [], [], []
    for rng in map(np.random.default_rng, range(6)):
        counts = [4, 12, 4, 3]
        X = np.column_stack([rng.integers(count, size=1040) for count in counts])
        y = sum(rng.normal(size=count)[column] for count, column in zip(counts, X.T, strict=True))
        y = add_noise(rng, y, y.std() / 2)
        model = fit_surrogate(X[:40], y[:40], categorical_features=range(4))
        error = compute_rmse(model, X[40:], y[40:])
        error_ratios.append(error / y.std())
        claim_ratios.append(model.validation_.rmse / error)
        coverages.append(compute_coverage(model, X[40:], y[40:]))
    assert max(error_ratios) < 0.9
    assert 0.85 < np.mean(claim_ratios) < 1.2
    assert 0.9 < np.mean(coverages) < 0.985


def test_only_row_of_a_category_is_not_an_outlier(rng):
    X = pd.DataFrame({"x": rng.random(61), "rig": ["a", "b", "c"] * 20 + ["z"]})
    y = X.x + 3 * (X.rig == "b") + 20 * (X.rig == "z")
    model = fit_surrogate(X, y, trend="linear")
    assert model.outliers_.size == 0
    assert model.predict(X[60:]) == pytest.approx(y[60], abs=0.1)


@pytest.mark.parametrize("number", [2, 2.0])
def test_number_matches_the_text_category_that_spells_it(number, rng):
    X = pd.DataFrame({"x": rng.random(40), "rig": ["1", "2", "spare", "01"] * 10})
    model = fit_surrogate(X, X.x + 3 * (X.rig == "2"))
    assert model.predict(pd.DataFrame({"x": [0.5], "rig": [number]})) == pytest.approx(3.5, 0.01)
    with pytest.raises(ValueError, match=r"may be any of \['01', '1'\]"):
        model.predict(pd.DataFrame({"x": [0.5], "rig": [1]}))
