"""Selects the inducing points and the layout of the local experts.

The selection depends on the kernel, X and the noise, and never on y.
"""

from dataclasses import dataclass
from enum import Enum, auto
from math import sqrt

import numpy as np

from gramian._data.dataset import Dataset
from gramian._solvers.context import SolverContext
from gramian._solvers.inducing_points import (
    ROUNDOFF_PIVOT_FRACTION,
    InducingPoints,
    compute_pivot_tolerance,
)
from gramian._solvers.kriging import compute_conditional_variances, estimate_log_variance_reduction
from gramian._solvers.variance import (
    NEGLIGIBLE_VARIANCE_FRACTION,
    compute_nested_residual_variances,
    compute_residual_variance,
)
from gramian._utils.arrays import Array, IndexArray
from gramian._utils.neighbors import Metric
from gramian.kernels._evaluators import CompiledEvaluator

MIN_NEIGHBOR_COUNT = 100
# A query is off its experts' centers, so an expert needs more rows than a query's neighborhood.
_EXPERT_ROWS_PER_NEIGHBOR = 4
# The number of experts that contain each row.
_OVERLAP_BY_NEIGHBOR_COUNT = {100: 7, 140: 8, 200: 9, 260: 10, 330: 11, 400: 12}
_MIN_OVERLAP = 3
_MAX_ENLARGED_EXPERT_FLOPS = 2e11
_FLOPS_PER_PROGRAM_COST = 3  # LAPACK operations in the time of one unit of `Program.cost`
# Experts are enlarged while the variance falls faster than n_neighbors to minus this power.
_MIN_VARIANCE_DECAY_EXPONENT = 0.1

_TREND_INDUCING_COUNT = 64
_MAX_INDUCING_COUNT = 2_000
# Above this count, some noise-free row would fail `is_low_rank_sufficient` by round-off.
_MAX_NOISE_FREE_INDUCING_COUNT = 300
_CANDIDATE_COUNTS = (1_000, 3_000)
_MAX_SEARCH_ROWS = 100_000
_PROBE_COUNT, _OFF_DATA_PROBE_COUNT = 400, 15
_MAX_STORED_FEATURES = 2**25  # float64 values
# The effective degrees of freedom of a negligible Nystrom residual, per inducing point.
_MAX_RESIDUAL_DOF_FRACTION = 0.1
# Below this ratio of residual variance to noise variance, a small overlap is sufficient.
_SMALL_RESIDUAL_RATIO = 0.05


class ResidualSize(Enum):
    """The size of the Nystrom residual variance of a set of inducing points."""

    NEGLIGIBLE = auto()  # relative to the noise variance, summed over all rows
    ROUNDOFF = auto()  # at round-off level, so a subsample determines the coefficients
    SMALL = auto()  # small local experts can fit it


@dataclass(frozen=True, eq=False, kw_only=True)
class ExpertLayout:
    """The size of the local experts, and the number of them that contain each row."""

    n_neighbors: int
    overlap: int

    @property
    def expert_size(self) -> int:
        """The mean number of rows in an expert."""
        return _EXPERT_ROWS_PER_NEIGHBOR * self.n_neighbors

    def estimate_cost(self, row_count: int) -> float:
        """Return the floating-point operations of all experts' Cholesky factorizations."""
        return self.overlap * row_count * self.expert_size**2 / 3


def _compute_flop_budget(row_count: int) -> float:
    """Return the operations allowed for conditioning: a few seconds' worth, then linear in n."""
    return max(3e11, 1e5 * row_count)


def compute_residual_to_noise_ratio(
    kernel: CompiledEvaluator, X: Array, noise: Array, residual_variance: Array
) -> Array:
    """Return the (..., n) `residual_variance` in excess of round-off, divided by `noise`."""
    roundoff = 2 * ROUNDOFF_PIVOT_FRACTION * kernel.compute_variance(X, False)
    return np.maximum(residual_variance - roundoff, 0) / noise


def is_low_rank_sufficient(ratios: Array, inducing_count: int) -> bool:
    """Return whether the (n,) residual-to-noise `ratios` make local experts unnecessary."""
    max_dof = 5 * _MAX_RESIDUAL_DOF_FRACTION * inducing_count
    return bool(ratios.max() < 1 and ratios.sum() < max_dof)


def _select_candidates(X: Array, metric: Metric, indices: IndexArray, count: int) -> IndexArray:
    """Return `count` of the shuffled `indices`: the first ones, and those farthest from them.

    The distant third gives sparse regions inducing points too.
    """
    if len(indices) <= count:
        return indices
    typical = indices[: 2 * count // 3]
    sq_distances = metric.build_tree(X[typical]).search(X[indices], 1)[1][:, 0]
    return np.union1d(typical, indices[np.argsort(-sq_distances)[: count - len(typical)]])


def _is_low_rank_better_off_data(
    context: SolverContext,
    sample: Dataset,
    inducing_points: InducingPoints,
    residual_variance_on_data: float,
) -> bool:
    """Return whether the inducing points give a much smaller variance than experts off the data.

    That happens if the rows lie on low-dimensional manifolds, of which an expert contains only
    the nearest few. The probes are rows of `sample` with each column shuffled separately.
    """
    kernel, X, noise = context.kernel, sample.X, sample.noise
    probes = context.rng.permuted(X[:_PROBE_COUNT], axis=0)[:_OFF_DATA_PROBE_COUNT]
    features = inducing_points.compute_features(kernel, probes)
    variance = np.median(compute_residual_variance(kernel.compute_variance(probes), features))
    if not variance > 2 * max(residual_variance_on_data, np.median(noise)):
        return False
    expert_size = min(len(X), _EXPERT_ROWS_PER_NEIGHBOR * MIN_NEIGHBOR_COUNT)
    neighbors = context.metric.build_tree(X).search(probes, expert_size)[0]
    expert_variances = [
        compute_conditional_variances(kernel, X, noise, indices, probe)[-1]
        for indices, probe in zip(neighbors, probes[:, None], strict=True)
    ]
    return np.median(expert_variances) > 2 * variance


def select_inducing_points(context: SolverContext) -> tuple[InducingPoints, ResidualSize] | None:
    """Return inducing points within the budget and the size of their residual.

    They come from a pivoted Cholesky factorization of growing candidate sets, and are scored
    on held-out probe rows. The result is None if the residual stays large.
    """
    kernel, dataset, n = context.kernel, context.dataset, len(context.dataset)
    indices = context.rng.choice(n, min(n, _MAX_SEARCH_ROWS), replace=False)
    probe_indices, indices = np.split(indices, [min(_PROBE_COUNT, n // 5 + 1)])
    probes = dataset.take(probe_indices)
    prior_variance = kernel.compute_variance(probes.X)
    is_noise_free = probes.noise.mean() < 10 * NEGLIGIBLE_VARIANCE_FRACTION * prior_variance.mean()
    max_count = min(int(sqrt(3 * _compute_flop_budget(n) / n)), _MAX_INDUCING_COUNT)
    selection = None
    for candidate_count in _CANDIDATE_COUNTS:
        candidates = _select_candidates(dataset.X, context.metric, indices, candidate_count)
        points = InducingPoints.from_pivoted_cholesky(
            kernel, dataset.X, candidates, compute_pivot_tolerance(dataset.noise)
        ).truncate(_MAX_INDUCING_COUNT)
        # Entry i of `counts`, `variances` and `ratios` is for the first i + 1 inducing points.
        counts = np.arange(1, len(points) + 1)
        features = points.compute_features(kernel, probes.X)
        variances = compute_nested_residual_variances(prior_variance, features)
        ratios = compute_residual_to_noise_ratio(kernel, probes.X, probes.noise, variances)
        ratios = ratios.mean(axis=1) + 1e-300
        prior_fraction = variances[-1].mean() / (prior_variance.mean() + 1e-300)
        is_roundoff = prior_fraction < NEGLIGIBLE_VARIANCE_FRACTION

        is_negligible = (n * ratios <= _MAX_RESIDUAL_DOF_FRACTION * counts) & (counts <= max_count)
        is_roundoff_limited = (
            is_roundoff and is_noise_free and len(points) > _MAX_NOISE_FREE_INDUCING_COUNT
        )
        if is_negligible.any() and not is_roundoff_limited:
            # The extra points serve regions between the probes.
            count = counts[is_negligible][0] + _TREND_INDUCING_COUNT
            return points.truncate(count), ResidualSize.NEGLIGIBLE
        is_last = candidate_count == _CANDIDATE_COUNTS[-1]
        if is_roundoff and (is_last or len(points) < candidate_count / 2):
            return points, ResidualSize.ROUNDOFF

        fits_in_memory = n * counts <= 2 * _MAX_STORED_FEATURES
        if (is_small := (ratios < _SMALL_RESIDUAL_RATIO) & fits_in_memory).any():
            count = max(_TREND_INDUCING_COUNT, counts[is_small][0])
            selection = points.truncate(count).drop_small_pivots(), ResidualSize.SMALL
        elif fits_in_memory[-1] and _is_low_rank_better_off_data(
            context, dataset.take(indices), points, np.median(variances[-1])
        ):
            selection = points.drop_small_pivots(), ResidualSize.SMALL
            continue

        # Extrapolate the residual to `max_count` as a power of the number of inducing points.
        decay_per_doubling = ratios[-1] / ratios[len(ratios) // 2]
        can_become_small = len(points) < max_count and (
            ratios[-1] * decay_per_doubling ** np.log2(max_count / len(points))
            <= _SMALL_RESIDUAL_RATIO
        )
        can_reach_roundoff = prior_fraction * decay_per_doubling <= NEGLIGIBLE_VARIANCE_FRACTION
        if not (can_become_small or can_reach_roundoff):
            break
    return selection


def select_trend_inducing_points(context: SolverContext) -> InducingPoints:
    """Return a few random inducing points, which carry the trend across gaps between experts."""
    X, noise = context.dataset.X, context.dataset.noise
    count = np.clip(_MAX_STORED_FEATURES // len(X), 1, min(len(X), _TREND_INDUCING_COUNT))
    candidates = context.rng.choice(len(X), count, replace=False)
    return InducingPoints.from_pivoted_cholesky(
        context.kernel, X, candidates, compute_pivot_tolerance(noise)
    ).drop_small_pivots()


def select_expert_layout(
    context: SolverContext, inducing_count: int, n_neighbors: int | None
) -> ExpertLayout:
    """Return the largest experts within the budget that still reduce the variance.

    If `n_neighbors` is given, only the overlap is selected.
    """
    if inducing_count > _TREND_INDUCING_COUNT:
        return ExpertLayout(n_neighbors=n_neighbors or MIN_NEIGHBOR_COUNT, overlap=_MIN_OVERLAP)
    kernel, X, noise = context.kernel, context.dataset.X, context.dataset.noise
    flops_per_entry = inducing_count + _FLOPS_PER_PROGRAM_COST * kernel.get_program(X).cost

    def estimate_layer_cost(neighbor_count: int) -> float:
        """Return the operations to build and factorize the experts' matrices at overlap 1."""
        layer = ExpertLayout(n_neighbors=neighbor_count, overlap=1)
        return layer.estimate_cost(len(X)) + len(X) * layer.expert_size * flops_per_entry

    if n_neighbors is None:
        counts = [
            count
            for count, overlap in _OVERLAP_BY_NEIGHBOR_COUNT.items()
            if overlap * estimate_layer_cost(count) <= _MAX_ENLARGED_EXPERT_FLOPS
        ]
        n_neighbors = MIN_NEIGHBOR_COUNT
        if len(counts) > 1:
            tree = context.metric.build_tree(X)
            reductions = estimate_log_variance_reduction(
                kernel, X, noise, tree, [2 * count for count in counts], context.map_function
            )
            is_improvement = reductions > _MIN_VARIANCE_DECAY_EXPONENT * np.diff(np.log(counts))
            n_neighbors = counts[np.logical_and.accumulate(is_improvement).sum()]
    closest_count = min(_OVERLAP_BY_NEIGHBOR_COUNT, key=lambda count: abs(count - n_neighbors))
    overlap = np.clip(
        _compute_flop_budget(len(X)) / estimate_layer_cost(n_neighbors),
        _MIN_OVERLAP,
        _OVERLAP_BY_NEIGHBOR_COUNT[closest_count],
    )
    return ExpertLayout(n_neighbors=n_neighbors, overlap=int(overlap))
