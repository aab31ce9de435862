"""Grouping and aggregation of rows with equal or nearly equal inputs."""

import numpy as np
import pytest

from gramian import kernels as gk
from gramian._data.dataset import Dataset
from gramian._data.prediction import PredictOptions
from gramian._data.replicates import ReplicateGroups, compute_merge_tolerance
from gramian._solvers.exact import ExactPosterior
from gramian.kernels._engine_kernel import build_evaluator
from tests.helpers import assert_close


def test_groups_are_numbered_by_first_appearance():
    groups = ReplicateGroups.from_inputs(np.array([[2.0], [0.0], [2.0], [-0.0], [1.0]]))
    assert groups.first_indices.tolist() == [0, 1, 4]
    assert groups.group_indices.tolist() == [0, 1, 0, 1, 2]
    is_duplicate = groups.find_duplicate_rows(np.array([5.0, 6, 5, 7, 8]))
    assert np.flatnonzero(is_duplicate).tolist() == [2]


def test_aggregation_preserves_posterior(rng):
    X, X_test = rng.uniform(size=(10, 2)).repeat(3, axis=0), rng.uniform(size=(5, 2))
    dataset = Dataset(X=X, y=rng.standard_normal(30), noise=rng.uniform(0.1, 1, 30))
    aggregated = ReplicateGroups.from_inputs(X).aggregate(dataset)
    assert len(aggregated) == 10
    actual, expected = (
        ExactPosterior.condition(gk.RBF(0.3), data).predict(X_test, PredictOptions(variance=True))
        for data in (aggregated, dataset)
    )
    assert_close(actual[:2], expected[:2])


@pytest.mark.parametrize("period", [2, 3, 4])
def test_merge_tolerance_does_not_alias_with_periodic_rows(period):
    X = (np.arange(200_000 * period - 1.0) % period)[:, None]
    evaluator = build_evaluator(gk.RBF(1.0))
    expected = compute_merge_tolerance(evaluator, X[:period], 0.01)
    assert_close(compute_merge_tolerance(evaluator, X, 0.01), expected)
