"""Follow-up of runs that the model excluded as outliers, but whose y would be the best.

Such a run is either a failure or the only sample of a narrow optimum. The model cannot tell which,
but a run much closer to it than runs usually are can.
"""

from dataclasses import replace

import numpy as np

from gramian._utils.arrays import Array, IndexArray
from gramian.design._feasibility import INFEASIBLE_PENALTY
from gramian.design._problem import MIN_RUN_DISTANCE, DesignProblem

# As fractions of the median distance from a candidate to its nearest run.
FOLLOW_UP_RADIUS, NEIGHBORHOOD_RADIUS = 0.25, 0.5
FOLLOW_UP_CANDIDATE_COUNT = 64
MAX_RARE_FRACTION = 0.05  # of the included runs
CONFIRMATION_PROBABILITY = 0.975  # of the LOO quantile that a confirming neighbor exceeds
MIN_CONFIRMING_FRACTION = 0.01  # of the outlier's own excess over that quantile


def get_outliers(problem: DesignProblem) -> IndexArray:
    """Return the indices of the rows that the model of one target excluded."""
    return np.asarray(getattr(problem.model, "outliers_", []), dtype=np.int64)


def mark_failure_codes(problem: DesignProblem) -> DesignProblem:
    """Return `problem` with the outliers whose y is a code such as -999 added to its failed runs.

    A code is a value that a continuous response has no probability of taking: an integer, or one
    that outliers at different points share. Each rule applies only if such values are rare among
    the included runs, so not to counts or to coarsely rounded values.
    """
    outliers, y = get_outliers(problem), problem.y[:, 0]
    if len(outliers) == 0:
        return problem
    distinct_values = np.unique(np.column_stack([y[outliers], problem.X[outliers]]), axis=0)[:, 0]
    values, counts = np.unique(distinct_values, return_counts=True)
    included = np.delete(y, outliers)
    are_ties_rare = 1 - len(np.unique(included)) / len(included) < MAX_RARE_FRACTION
    are_integers_rare = np.mean(included == np.rint(included)) < MAX_RARE_FRACTION
    is_code = are_ties_rare & np.isin(y[outliers], values[counts > 1])
    is_code |= are_integers_rare & (y[outliers] == np.rint(y[outliers]))
    rows = outliers[is_code]
    return replace(problem, failed=np.vstack([problem.failed, problem.X[rows]]), failed_rows=rows)


def select_follow_ups(problem: DesignProblem, max_count: int, sign: int) -> Array:
    """Return at most `max_count` points, (k, d), each near an unrefuted outlier.

    The outliers are those whose `sign` times y exceeds that of every other run, best first.
    """
    outliers, values = get_outliers(problem), sign * problem.y[:, 0]
    promising = np.setdiff1d(outliers, problem.failed_rows)
    promising = promising[values[promising] > np.delete(values, outliers).max()]
    follow_ups = problem.X[:0]
    if len(promising) == 0:
        return follow_ups
    transform = problem.embedding.transform
    sq_distances = problem.run_index.compute_sq_distances(transform(problem.candidates))
    spacing = np.sqrt(np.median(sq_distances))
    for row in promising[np.argsort(-values[promising])].tolist():
        points, radius = _find_nearby_points(problem, row, FOLLOW_UP_RADIUS * spacing)
        radius = max(radius, NEIGHBORHOOD_RADIUS * spacing)
        is_covered = np.any(_compute_distances(problem, follow_ups, row) <= radius)
        if len(points) == 0 or is_covered or _is_refuted(problem, row, radius, sign):
            continue
        farthest = problem.run_index.compute_sq_distances(transform(points)).argmax()
        offsets = transform(follow_ups) - transform(points[[farthest]])
        if np.all(np.linalg.norm(offsets, axis=1) > MIN_RUN_DISTANCE):
            follow_ups = np.vstack([follow_ups, points[farthest]])
        if len(follow_ups) == max_count:
            break
    return follow_ups


def _compute_distances(problem: DesignProblem, points: Array, row: int) -> Array:
    """Return the distance of each of `points` from training row `row`, of shape (m,)."""
    transform = problem.embedding.transform
    return np.linalg.norm(transform(points) - transform(problem.X[[row]]), axis=1)


def _find_nearby_points(problem: DesignProblem, row: int, radius: float) -> tuple[Array, float]:
    """Return the new, feasible points within `radius` of training row `row`, and that radius.

    If there are none, as in a coarse table of candidates, the radius grows to reach the nearest.
    """
    centers = np.repeat(problem.X[[row]], FOLLOW_UP_CANDIDATE_COUNT, axis=0)
    nearby = problem.space.sample_near(centers, radius / np.sqrt(centers.shape[1]), problem.rng)
    points = np.vstack([nearby, problem.candidates])
    is_feasible = problem.compute_log_feasibility(points) > -INFEASIBLE_PENALTY
    points = points[is_feasible & problem.is_new(points)]
    distances = _compute_distances(problem, points, row)
    radius = max(radius, distances.min(initial=np.inf) * (1 + 1e-9))
    return points[distances <= radius], radius


def _is_refuted(problem: DesignProblem, row: int, radius: float, sign: int) -> bool:
    """Return whether most other runs within `radius` of training row `row` fail to confirm it.

    A run confirms it if `sign` times its y exceeds its leave-one-out prediction interval, by an
    amount that is not negligible beside that of `row`.
    """
    neighbors = np.flatnonzero(_compute_distances(problem, problem.X, row) <= radius)
    neighbors = np.setdiff1d(neighbors, [row, *problem.failed_rows])
    if len(neighbors) == 0:
        return False
    probability = CONFIRMATION_PROBABILITY if sign > 0 else 1 - CONFIRMATION_PROBABILITY
    rows = np.append(row, neighbors)
    quantiles = problem.model.loo_predict_quantiles([probability], rows)[2][:, 0]
    excess = sign * (problem.y[rows, 0] - quantiles)
    return bool(np.mean(excess[1:] > MIN_CONFIRMING_FRACTION * abs(excess[0])) < 0.5)
