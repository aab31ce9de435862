"""The solver for many rows: inducing points, with local experts on their residual if needed."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from gramian._data.dataset import Dataset
from gramian._data.prediction import Residuals
from gramian._solvers.approximate_posterior import ApproximatePosterior
from gramian._solvers.base import SolverResult
from gramian._solvers.conjugate_gradient import fit_exact_mean
from gramian._solvers.context import SolverContext
from gramian._solvers.corrections import apply_leverage_correction, fit_variance_map
from gramian._solvers.exact import ExactPosterior, ExactSolver
from gramian._solvers.inducing import InducingPosterior
from gramian._solvers.inducing_points import InducingPoints
from gramian._solvers.kriging import compute_neighbor_residuals
from gramian._solvers.local_experts import KernelExpansion, LocalExpertMean
from gramian._solvers.low_rank import fit_low_rank, fit_low_rank_on_subsample
from gramian._solvers.partition import OverlappingPartition
from gramian._solvers.solver_selection import (
    MIN_NEIGHBOR_COUNT,
    ExpertLayout,
    ResidualSize,
    select_expert_layout,
    select_inducing_points,
    select_trend_inducing_points,
)
from gramian._utils.neighbors import Metric, exclude_self
from gramian._utils.parallel import MapFunction, map_threads
from gramian.kernels._engine_kernel import compile_kernel

_MAX_EXPERT_LEVERAGE = 0.5
_INDUCING_LOO_NEIGHBOR_COUNT = 60


@dataclass(frozen=True)
class ApproximateSolver:
    """Conditions a compilable kernel on one target, at a cost linear in the row count.

    It fits FITC alone if the Nystrom residual is negligible, and otherwise PITC with local
    experts on the residual. Rows that fit in one expert get an `ExactPosterior`.
    """

    n_neighbors: int | None = None  # sets the size of the experts; None selects it
    smooth: bool = False  # whether to solve for the exact mean by conjugate gradients
    seed: int = 0
    verbose: bool = False

    def estimate_cost(self, kernel: Kernel, dataset: Dataset) -> float:
        """Return the operations of the smallest experts without overlap.

        That is a lower bound for a fit with experts, whose layout is selected during the fit.
        """
        layout = ExpertLayout(n_neighbors=self.n_neighbors or MIN_NEIGHBOR_COUNT, overlap=1)
        return layout.estimate_cost(len(dataset))

    def fit_posterior(
        self, kernel: Kernel, dataset: Dataset, *, map_function: MapFunction = map_threads
    ) -> SolverResult:
        """Condition `kernel` on `dataset`. `map_function` runs the independent tasks."""
        evaluator, exact_solver = compile_kernel(kernel), ExactSolver()
        exact_cost = exact_solver.estimate_cost(kernel, dataset)
        if exact_cost <= self.estimate_cost(kernel, dataset):
            return exact_solver.fit_posterior(kernel, dataset, map_function=map_function)
        context = SolverContext(
            kernel=evaluator,
            dataset=dataset,
            metric=Metric.from_kernel(evaluator, dataset.X),
            rng=np.random.default_rng(self.seed),
            map_function=map_function,
            smooth=self.smooth,
            verbose=self.verbose,
        )

        low_rank_fit = inducing_points = None
        match select_inducing_points(context):
            case (selected, ResidualSize.NEGLIGIBLE):
                low_rank_fit = fit_low_rank(context, selected)
            case (selected, ResidualSize.ROUNDOFF):
                low_rank_fit = fit_low_rank_on_subsample(context, selected)
            case (selected, ResidualSize.SMALL):
                inducing_points = selected
        if low_rank_fit is not None:
            return SolverResult(*low_rank_fit, self.n_neighbors or len(dataset))

        if inducing_points is None:
            inducing_points = select_trend_inducing_points(context)
        layout = select_expert_layout(context, len(inducing_points), self.n_neighbors)
        if exact_cost <= layout.estimate_cost(len(dataset)):
            posterior, residuals = _fit_dense_mean(context, inducing_points)
        else:
            posterior, residuals = _fit_local_experts(context, inducing_points, layout)
        posterior = fit_variance_map(context, posterior, residuals)
        return SolverResult(posterior, residuals, layout.n_neighbors)


def _fit_dense_mean(
    context: SolverContext, inducing_points: InducingPoints
) -> tuple[ApproximatePosterior, Residuals]:
    """Return a posterior whose mean comes from one dense solve, and its exact LOO residuals."""
    kernel, dataset = context.kernel, context.dataset
    exact = ExactPosterior.condition(kernel.kernel, dataset)
    fitc, _ = InducingPosterior.fit_fitc(kernel, inducing_points, dataset, context.map_function)
    mean = KernelExpansion(points=dataset.X, weights=exact.weights)
    posterior = ApproximatePosterior.from_context(context, fitc, mean, is_low_rank=False)
    return replace(posterior, uses_dense_solve=True), exact.compute_loo_residuals()


def _fit_local_experts(
    context: SolverContext, inducing_points: InducingPoints, layout: ExpertLayout
) -> tuple[ApproximatePosterior, Residuals]:
    """Return PITC with local experts on its residual, and the LOO residuals of all rows."""
    kernel, dataset = context.kernel, context.dataset
    partition = OverlappingPartition.from_kmeans(
        dataset.X, context.metric, layout.expert_size, layout.overlap, context.rng
    )
    features = inducing_points.compute_features_in_batches(kernel, dataset.X, context.map_function)
    pitc = InducingPosterior.fit_pitc(
        kernel, inducing_points, dataset, features, partition.get_cells(), context.map_function
    )
    expert_mean, residuals = LocalExpertMean.fit(context, partition, pitc, features)
    del features
    mean = fit_exact_mean(context, inducing_points, partition) if context.smooth else expert_mean
    del partition, expert_mean
    posterior = ApproximatePosterior.from_context(context, pitc, mean, is_low_rank=False)
    residuals = apply_leverage_correction(context, pitc, residuals, _MAX_EXPERT_LEVERAGE)

    # Fixed coefficients determine the function at an inducing point, so the experts cannot
    # leave its row out. Those rows are predicted from their nearest neighbors instead.
    indices = inducing_points.indices
    count = min(len(dataset), _INDUCING_LOO_NEIGHBOR_COUNT + 1)
    neighbors = exclude_self(posterior.tree.search(inducing_points.points, count)[0], indices)
    residuals.errors[indices], residuals.variances[indices] = compute_neighbor_residuals(
        kernel, dataset, neighbors, indices
    )
    return posterior, residuals
