"""Subsamples must represent rows in any order."""

import numpy as np
import pytest

from gramian._utils.statistics import compute_robust_std, subsample_indices, subsample_rows
from tests.cases import fit_surrogate


@pytest.mark.parametrize("row_count", [0, 1, 99, 100, 101, 199, 10**7, 10**12])
def test_subsample_indices_are_distinct_and_in_range(row_count):
    indices = subsample_indices(row_count, 100)
    assert len(indices) == min(row_count, 100)
    assert np.all(np.diff([-1, *indices, row_count]) > 0)


@pytest.mark.parametrize("row_count", [50, 20_000, 123_457])
def test_arrays_of_equal_length_get_equal_rows(row_count, rng):
    X = rng.uniform(size=(row_count, 3))
    np.testing.assert_array_equal(subsample_rows(X)[:, 1], subsample_rows(X[:, 1]))


@pytest.mark.parametrize("period", [2, 3, 4, 10])
@pytest.mark.parametrize("row_count", [20_000, 30_000, 40_000, 600_000])
def test_subsample_does_not_alias_with_periodic_rows(row_count, period):
    phases = np.arange(row_count) % period
    sample = subsample_rows(phases)
    np.testing.assert_allclose(np.bincount(sample) / len(sample), 1 / period, atol=0.02)
    assert compute_robust_std(phases[:, None] * 1.0) == pytest.approx(phases.std(), rel=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_unknown_category_with_alternating_rows(seed):
    rng = np.random.default_rng(seed)
    x, category = rng.uniform(size=20_000), np.arange(20_000) % 2
    y = x + 10 * category + 0.01 * rng.standard_normal(20_000)
    model = fit_surrogate(np.column_stack([x, category]), y, seed, categorical_features=[1])
    mean, std = model.predict([[0.5, 0], [0.5, np.nan]], return_std=True)
    assert mean[1] == pytest.approx(5.5, abs=0.5)
    assert std[1] == pytest.approx(5, abs=0.5)
