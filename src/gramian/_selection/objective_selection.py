"""Chooses the approximation of the marginal likelihood that suits the data.

Candidates are compared on a small objective, and the selected model is refitted to a larger one.
"""

import numpy as np

from gramian._model.model import GPModel
from gramian._optimization.hyperparameters import select_by_profile_likelihood
from gramian._optimization.objectives import BlockLikelihood, Objective, VecchiaLikelihood
from gramian._selection.config import DEFAULT_FIT_NEIGHBORS, is_auto
from gramian._selection.state import FittedModel, SelectionProblem
from gramian._solvers.kriging import estimate_log_variance_reduction
from gramian._utils.statistics import compute_mean_std
from gramian.kernels._engine_kernel import compile_kernel, is_compilable

# Sizes in replicate groups, or in conditionals of the Vecchia likelihood.
_INITIAL_BLOCK_SIZE, _INITIAL_CONDITIONALS, _INITIAL_NEIGHBORS = 160, 600, 8
SEARCH_BLOCK_SIZE, _SEARCH_CONDITIONALS = 450, 3_000
_FINAL_BLOCK_SIZE, _FINAL_BLOCK_COUNT, _MAX_BLOCK_SIZE = 800, 4, 1_500
_SINGLE_BLOCK_FACTOR = 1.4  # up to this many times a block's size, one exact block is as cheap
# Noise variances over that of y. With much noise more rows matter, and with none larger blocks.
_NOISY_FRACTION, _NOISE_FREE_FRACTION = 0.01, 1e-6
_ROUNDOFF_LOG_DENSITY = 10.5  # per row, of a standardized y


def _get_noise_fraction(problem: SelectionProblem, model: GPModel) -> float:
    return model.likelihood.variance / problem.target_second_moment


def is_at_roundoff_limit(fitted: FittedModel) -> bool:
    """Return whether the fit is so precise that its objective shows only round-off."""
    log_density = fitted.result.log_posterior / fitted.objective.row_count
    return bool(
        log_density + np.log(compute_mean_std(fitted.problem.dataset.y)[1]) > _ROUNDOFF_LOG_DENSITY
    )


def build_block_objective(
    problem: SelectionProblem, model: GPModel, block_count: int, block_size: int
) -> Objective:
    subsample, max_size = problem.subsample, int(_SINGLE_BLOCK_FACTOR * block_size)
    if len(subsample) <= max_size or not is_compilable(model.latent_kernel):
        return BlockLikelihood.from_random_subset(subsample, max_size)
    return BlockLikelihood.from_multiscale_neighborhoods(subsample, model, block_count, block_size)


def build_vecchia_objective(
    problem: SelectionProblem, model: GPModel, conditional_count: int = _SEARCH_CONDITIONALS
) -> Objective:
    count, n_neighbors = (
        min(conditional_count, problem.config.n_terms),
        problem.config.fit_neighbor_count,
    )
    return VecchiaLikelihood.from_ordering(problem.subsample, model, count, n_neighbors)


def select_initial_models(problem: SelectionProblem, grid: list[GPModel]) -> list[GPModel]:
    """Return the best of `grid` on a few random groups, and the best by near neighbors.

    A few random groups may show nothing but noise where the length scale is short.
    """
    subsample = problem.subsample
    objective: Objective = BlockLikelihood.from_random_subset(subsample, _INITIAL_BLOCK_SIZE)
    best = [select_by_profile_likelihood(objective, grid)]
    if len(subsample) > 2 * _INITIAL_BLOCK_SIZE and is_compilable(best[0].latent_kernel):
        objective = VecchiaLikelihood.from_ordering(
            subsample, best[0], _INITIAL_CONDITIONALS, _INITIAL_NEIGHBORS
        )
        best.append(select_by_profile_likelihood(objective, grid))
    return best


def allows_vecchia_objective(problem: SelectionProblem, model: GPModel) -> bool:
    """Return whether there are too many groups for one block, and no setting needs blocks."""
    is_large = len(problem.subsample) > _SINGLE_BLOCK_FACTOR * _FINAL_BLOCK_SIZE
    has_required_warps = problem.config.is_required("warp_inputs")
    return is_large and is_compilable(model.latent_kernel) and not has_required_warps


def estimate_screening_loss(problem: SelectionProblem, model: GPModel) -> float:
    """Return by how much the log variance falls from a conditioning set's size to a block's.

    It is small if near neighbors screen off the other rows, as the Vecchia likelihood assumes.
    """
    if not is_auto(problem.config.n_fit_neighbors):
        return 0
    dataset, counts = (
        problem.subsample.transform_groups(model),
        [DEFAULT_FIT_NEIGHBORS, SEARCH_BLOCK_SIZE],
    )
    kernel, tree = (
        compile_kernel(model.latent_kernel),
        model.build_metric(dataset.X).build_tree(dataset.X),
    )
    return estimate_log_variance_reduction(kernel, dataset.X, dataset.noise, tree, counts).item()


def build_search_blocks(problem: SelectionProblem, model: GPModel) -> Objective:
    is_noisy = _get_noise_fraction(problem, model) > _NOISY_FRACTION
    block_count = 4 if is_noisy and len(problem.subsample) > 4 * SEARCH_BLOCK_SIZE else 2
    return build_block_objective(problem, model, block_count, SEARCH_BLOCK_SIZE)


def build_final_objective(fitted: FittedModel) -> Objective:
    problem, model, n = fitted.problem, fitted.model, len(fitted.problem.subsample)
    if not fitted.objective.supports_long_range_terms:
        return build_vecchia_objective(problem, model, problem.config.n_terms)
    if n <= 2 * _FINAL_BLOCK_SIZE:  # one block costs little more, and leaves nothing to the seed
        return BlockLikelihood.from_random_subset(problem.subsample, n)
    noise_fraction = _get_noise_fraction(problem, model)
    if noise_fraction > _NOISY_FRACTION and n > _FINAL_BLOCK_COUNT * _FINAL_BLOCK_SIZE:
        block_count = min(n, problem.config.n_terms) // SEARCH_BLOCK_SIZE + 2
        return build_block_objective(problem, model, block_count, SEARCH_BLOCK_SIZE)
    if noise_fraction < _NOISE_FREE_FRACTION and not is_at_roundoff_limit(fitted):
        return build_block_objective(problem, model, 2, _MAX_BLOCK_SIZE)
    return build_block_objective(problem, model, _FINAL_BLOCK_COUNT, _FINAL_BLOCK_SIZE)
