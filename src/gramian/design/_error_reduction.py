"""The goals "accuracy" and "threshold": greedy reduction of an error summed over the candidates."""

import numpy as np

from gramian._distances import pairwise_distances
from gramian._utils.arrays import Array
from gramian.design._embedding import NeighborIndex
from gramian.design._problem import DesignProblem, require_candidates

MIN_SHORTLIST_SIZE = 1_024
LOO_NEIGHBOR_COUNT = 3
EXPLORATION_FRACTION = 0.03  # of the mean squared LOO error, added to every local one


def select_by_error_reduction(
    problem: DesignProblem, batch_size: int, threshold: float | None
) -> Array:
    """Return the `batch_size` candidates that remove the most error from those around them.

    The error is the expected squared error or, with a `threshold`, the uncertainty of the level
    set. The result has shape (batch_size, d).
    """
    candidates, embedding = problem.candidates, problem.weighted_embedding
    coordinates = embedding.transform(candidates)
    if threshold is None:
        log_errors = np.log(_estimate_squared_errors(problem, coordinates) + 1e-300)
    else:
        log_errors = _compute_log_level_set_uncertainty(problem, threshold)
    log_feasibility = problem.compute_log_feasibility(candidates)
    log_errors += log_feasibility
    feasibility = np.exp(log_feasibility / 10)  # tempered, to rank infeasible points too
    errors = np.exp(log_errors - log_errors.max()) + 1e-200 * feasibility
    new_rows = np.flatnonzero(problem.is_new(candidates))
    require_candidates(batch_size, len(new_rows))
    shortlist = new_rows[np.argsort(-errors[new_rows])[: max(MIN_SHORTLIST_SIZE, 4 * batch_size)]]
    coordinates, run_index = (
        coordinates[shortlist],
        NeighborIndex(embedding.transform(problem.all_runs)),
    )
    selected = _select_greedily(
        pairwise_distances(coordinates, squared=True),
        run_index.compute_sq_distances(coordinates),
        errors[shortlist],
        feasibility[shortlist] + 1e-300,
        batch_size,
    )
    return candidates[shortlist[selected]]


def _estimate_squared_errors(problem: DesignProblem, coordinates: Array) -> Array:
    """Return each candidate's expected squared error, standardized and averaged over the targets.

    It is the latent variance times the ratio of squared LOO error to LOO variance at the nearest
    runs. `coordinates` are the candidates' in the weighted embedding.
    """
    candidates, scale = problem.candidates, problem.y_scale
    variances = np.empty(len(candidates))
    for chunk in problem.split_rows(len(candidates)):
        variances[chunk] = np.mean((problem.predict(candidates[chunk])[1] / scale) ** 2, axis=1)
    run_index = NeighborIndex(problem.weighted_embedding.transform(problem.X))
    neighbors, sq_distances = run_index.find_neighbors(coordinates, LOO_NEIGHBOR_COUNT)
    rows, inverse = np.unique(neighbors, return_inverse=True)
    loo_mean, loo_std, _ = problem.model.loo_predict_quantiles([], rows)
    loo_errors = np.mean(((problem.y[rows] - loo_mean.reshape(len(rows), -1)) / scale) ** 2, axis=1)
    loo_variances = np.mean((loo_std.reshape(len(rows), -1) / scale) ** 2, axis=1) + 1e-300
    weights = 1 / (sq_distances + 1e-300)
    weights /= weights.sum(axis=1, keepdims=True)
    local_errors = np.sum(weights * loo_errors[inverse], axis=1)
    local_variances = np.sum(weights * loo_variances[inverse], axis=1)
    return variances * (local_errors + EXPLORATION_FRACTION * loo_errors.mean()) / local_variances


def _compute_log_level_set_uncertainty(problem: DesignProblem, threshold: float) -> Array:
    """Return, for each candidate, the log of its std times a Student-t density at `threshold`."""
    mean, std = (values[:, 0] for values in problem.predict(problem.candidates))
    z_scores = np.abs(mean - threshold) / (2 * std + 1e-12 * problem.y.std() + 1e-300)
    return np.log(std + 1e-300) - 4 * np.log1p(np.minimum(z_scores, 1e100) ** 2 / 7)


def _select_greedily(
    sq_distances: Array, run_sq_distances: Array, errors: Array, weights: Array, batch_size: int
) -> list[int]:
    """Return the indices of `batch_size` of m candidates, each with the largest gain in turn.

    A run at candidate i removes the fraction exp(-2 sq_distances[i, j] / run_sq_distances[j]) of
    errors[j], where `run_sq_distances` are to the nearest run. Its gain is the total that it
    removes, times weights[i]. `sq_distances` has shape (m, m), and the others (m,).
    """
    run_sq_distances = run_sq_distances + 1e-300
    reductions = np.exp(-2 * sq_distances / run_sq_distances)
    selected: list[int] = []
    for _ in range(batch_size):
        gains = (reductions @ errors + 1e-300) * weights
        gains[selected] = -1
        selected.append(index := int(gains.argmax()))
        errors = errors * (1 - reductions[index])
        is_closer = sq_distances[index] < run_sq_distances
        run_sq_distances[is_closer] = sq_distances[index, is_closer] + 1e-300
        exponents = -2 * sq_distances[:, is_closer] / run_sq_distances[is_closer]
        reductions[:, is_closer] = np.exp(exponents)
    return selected
