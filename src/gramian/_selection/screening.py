"""Univariate tests of dependence on a column."""

import numpy as np

from gramian._utils.arrays import Array


def compute_dependence_z_scores(X: Array, values: Array) -> Array:
    """Return a binned ANOVA statistic for each column, which is about standard normal if
    `values` are independent of it (by the Wilson-Hilferty transform)."""
    dof = int(len(X) ** 0.35)
    bin_starts = np.linspace(0, len(X), dof + 2).astype(int)[:-1]
    standardized = (values - values.mean()) / (values.std() + 1e-300)
    sums = np.add.reduceat(standardized[np.argsort(X, axis=0, kind="stable")], bin_starts)
    mean_squares = (sums**2).mean(axis=0) * (dof + 1) ** 2 / (len(X) * dof)
    return (np.cbrt(mean_squares) - 1) * (4.5 * dof) ** 0.5


def screen_features(X: Array, y: Array) -> Array:
    """Return a score for each column: how much the level and the spread of y's rank vary."""
    ranks = (np.argsort(np.argsort(y)) + 0.5) / len(y) - 0.5
    return compute_dependence_z_scores(X, ranks) + 0.3 * compute_dependence_z_scores(
        X, np.abs(ranks)
    )
