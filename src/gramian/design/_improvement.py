"""The goals "minimum" and "maximum": expected improvement (EI) with local penalization."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.special import erfcx, ndtr

from gramian._utils.arrays import Array
from gramian.design._embedding import NeighborIndex
from gramian.design._feasibility import INFEASIBLE_PENALTY
from gramian.design._outliers import get_outliers, mark_failure_codes, select_follow_ups
from gramian.design._problem import MIN_RUN_DISTANCE, DesignProblem, require_candidates
from gramian.design._space import Box

MAX_INCUMBENT_CANDIDATES = 1_024
REFINEMENT_RADII = 0.1, 0.03, 0.01, 0.003  # in the unit cube
REFINEMENT_CENTER_COUNT, REFINEMENT_POINT_COUNT = 8, 256
MAX_LBFGS_EVALUATIONS = 60
LBFGS_TOLERANCE = 1e-3  # on the relative change in log EI
MIN_PENALTY_RADIUS = 0.05  # around each point of a batch, in the unit cube
NEGLIGIBLE_LOG_IMPROVEMENT = -30.0


def compute_log_improvement(gain: Array, std: Array) -> Array:
    """Return log E[max(0, N(gain, std^2))] + log(2 pi) / 2, elementwise and without underflow."""
    z = np.clip(gain / std, -1e4, 1e8)
    low, high = np.minimum(z, -1), np.maximum(z, -1)
    tail = -(low**2) / 2 + np.log1p(low * (np.pi / 2) ** 0.5 * erfcx(-low / 2**0.5))
    body = np.log(np.exp(-(high**2) / 2) + (2 * np.pi) ** 0.5 * high * ndtr(high))
    return np.log(std) + np.where(z < -1, tail, body)


def compute_log_improvement_derivatives(gain: Array, std: Array) -> tuple[Array, Array]:
    """Return the derivatives of `compute_log_improvement` by `gain` and by `std`."""
    z = np.clip(gain / std, -1e4, 1e8)
    low, high = np.minimum(z, 0), np.maximum(z, 0)
    # The normal CDF and density, both divided by the density where z < 0.
    cdf = np.where(z < 0, (np.pi / 2) ** 0.5 * erfcx(-low / 2**0.5), ndtr(high))
    density = np.where(z < 0, 1, np.exp(-(high**2) / 2) / (2 * np.pi) ** 0.5)
    improvement = std * (density + z * cdf)
    return cdf / improvement, density / improvement


@dataclass(frozen=True, eq=False)
class ExpectedImprovement:
    """The acquisition function for maximizing `sign` times y."""

    problem: DesignProblem
    sign: int
    incumbent: float  # the largest mean of `sign` times y at a run

    def compute_scores(self, points: Array) -> Array:
        """Return the log EI at `points` plus their log feasibility; -inf at a duplicate run."""
        problem, scale = self.problem, self.problem.y_scale
        mean, std = problem.predict(points)
        gain = (self.sign * mean - self.incumbent) / scale
        scores = compute_log_improvement(gain, std / scale + 1e-12)[:, 0]
        # Negligible values are compressed, in order, so that the penalties still dominate them.
        scores = np.maximum(scores, NEGLIGIBLE_LOG_IMPROVEMENT - np.log1p(np.abs(scores)))
        scores += problem.compute_log_feasibility(points)
        return np.where(problem.is_new(points), scores, -np.inf)

    def compute_value_and_gradient(self, point: Array) -> tuple[float, Array]:
        """Return the log EI at `point`, of shape (d,), and its gradient."""
        scale = self.problem.y_scale[0]
        mean, std, mean_gradient, std_gradient = self.problem.predict_with_gradients(point[None])
        gain, std = (self.sign * mean - self.incumbent) / scale, std / scale + 1e-12
        by_gain, by_std = compute_log_improvement_derivatives(gain, std)
        gradient = (by_gain * self.sign * mean_gradient[0] + by_std * std_gradient[0]) / scale
        return compute_log_improvement(gain, std)[0], gradient


def select_by_expected_improvement(problem: DesignProblem, batch_size: int, sign: int) -> Array:
    """Return `batch_size` points, of shape (batch_size, d), that maximize `sign` times y.

    Up to half of them, rounded up, follow up promising outliers, and come first.
    """
    problem = mark_failure_codes(problem)
    follow_ups = select_follow_ups(problem, (batch_size + 1) // 2, sign)
    if len(follow_ups) == batch_size:
        return follow_ups
    order = np.argsort(-sign * problem.y[:, 0])
    best_runs = problem.X[order[~np.isin(order, get_outliers(problem))][:MAX_INCUMBENT_CANDIDATES]]
    acquisition = ExpectedImprovement(problem, sign, np.max(sign * problem.predict_mean(best_runs)))
    points, scores = _search_candidates(acquisition, best_runs[0])
    if isinstance(box := problem.space, Box) and np.isfinite(scores.max()):
        refined = _maximize_lbfgs(acquisition, box, points[scores.argmax()])[None]
        points = np.vstack([points, refined])
        scores = np.append(scores, acquisition.compute_scores(refined))
    return _select_with_local_penalization(problem, points, scores, follow_ups, batch_size)


def _search_candidates(acquisition: ExpectedImprovement, best_run: Array) -> tuple[Array, Array]:
    """Return the candidates, plus points near the best of them and `best_run`, and their scores."""
    problem, rng = acquisition.problem, acquisition.problem.rng
    points, scores = problem.candidates, acquisition.compute_scores(problem.candidates)
    for radius in REFINEMENT_RADII:
        centers = np.vstack([points[np.argsort(-scores)[:REFINEMENT_CENTER_COUNT]], best_run])
        centers = centers[rng.integers(len(centers), size=REFINEMENT_POINT_COUNT)]
        if len(nearby := problem.space.sample_near(centers, radius, rng)):
            points = np.vstack([points, nearby])
            scores = np.append(scores, acquisition.compute_scores(nearby))
    return points, scores


def _maximize_lbfgs(acquisition: ExpectedImprovement, box: Box, start: Array) -> Array:
    """Return a local maximum of log EI from `start`, (d,), varying only the box's intervals."""
    spans = box.warp.compute_local_spans(start)
    spans[list(box.choices)] = 0
    columns = np.flatnonzero(spans > 0)
    if len(columns) == 0:
        return start
    spans, bounds = spans[columns], box.warp.bounds[:, columns]

    def compute_point(step: Array) -> Array:
        point = start.copy()
        point[columns] = np.clip(start[columns] + step * spans, *bounds)
        return point

    def compute_loss(step: Array) -> tuple[float, Array]:
        value, gradient = acquisition.compute_value_and_gradient(compute_point(step))
        return -value, -gradient[columns] * spans

    result = minimize(
        compute_loss,
        np.zeros(len(columns)),
        method="L-BFGS-B",
        jac=True,
        bounds=Bounds(*(bounds - start[columns]) / spans),
        options={"maxfun": MAX_LBFGS_EVALUATIONS, "ftol": LBFGS_TOLERANCE},
    )
    return compute_point(result.x) if np.isfinite(result.x).all() else start


def _select_with_local_penalization(
    problem: DesignProblem, points: Array, scores: Array, preselected: Array, batch_size: int
) -> Array:
    """Return a batch: the `preselected` points, then those of `points` with the best log `scores`.

    Each point of the batch lowers the scores within about its distance to the nearest run.
    """
    batch = list(preselected)
    if not batch:
        require_candidates(batch_size, int(np.isfinite(scores).sum()))
        batch.append(points[scores.argmax()])
    if len(batch) == batch_size:
        return np.array(batch)
    embedding, weighted_embedding = problem.embedding, problem.weighted_embedding
    coordinates, weighted = embedding.transform(points), weighted_embedding.transform(points)
    run_index = NeighborIndex(weighted_embedding.transform(problem.X))
    for index in range(batch_size - 1):
        center = weighted_embedding.transform(batch[index][None])
        sq_radius = max(run_index.compute_sq_distances(center)[0], MIN_PENALTY_RADIUS**2)
        ratios = np.sum((weighted - center) ** 2, axis=1) / sq_radius
        scores = scores + 3 * np.log(-np.expm1(-ratios) + 1e-300)
        scores -= INFEASIBLE_PENALTY * (ratios < 1 / 4)
        offsets = coordinates - embedding.transform(batch[index][None])
        scores[np.sum(offsets**2, axis=1) <= MIN_RUN_DISTANCE**2] = -np.inf
        if index == len(batch) - 1:
            if not np.isfinite(scores).any():
                require_candidates(batch_size, len(batch))
            batch.append(points[scores.argmax()])
    return np.array(batch)
