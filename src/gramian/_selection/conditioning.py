"""Conditions a selected model on all rows, and calibrates it."""

from dataclasses import replace
from math import inf

import numpy as np
from scipy.special import ndtri, stdtrit

from gramian._data.dataset import Dataset
from gramian._data.replicates import ReplicateGroups, compute_merge_tolerance
from gramian._model.model import GPModel
from gramian._predictors.calibration import VarianceCalibrator
from gramian._predictors.gp import GPPredictor
from gramian._selection.calibration import (
    LOOStatistics,
    fit_calibrator,
    fit_global_scale,
    fit_noise_distribution,
)
from gramian._selection.config import is_auto
from gramian._selection.task import (
    MAX_SELECTION_ROWS,
    NO_ROWS,
    Selection,
    SingleOutputTask,
    can_aggregate_replicates,
    filter_rows,
    find_model_outliers,
    transform_in_chunks,
)
from gramian._solvers.approximate import ApproximateSolver
from gramian._solvers.base import Solver, SolverResult
from gramian._solvers.cholesky import require_dense_memory
from gramian._solvers.exact import ExactSolver
from gramian._utils.arrays import Array, IndexArray
from gramian._utils.statistics import (
    subsample_indices,
    subsample_rows,
)
from gramian.kernels._engine_kernel import compile_kernel, is_compilable

_MIN_DOF = 3
_MAX_SCALE_EXCESS, _MAX_INFLATION = 2.0, 100.0  # of the variance; more would amplify round-off
_MIN_NOISE_FRACTION = 1e-8  # of the variance of y: less is jitter
_EXTREME_RESIDUAL = 12  # times the mean magnitude: rows outside the subsample may be outliers
_MAX_DISTRIBUTION_ROWS = 20_000


def _add_duplicates(dataset: Dataset, outliers: IndexArray) -> IndexArray:
    """Return `outliers` and the rows that duplicate them."""
    if len(outliers) == 0:
        return outliers
    groups = ReplicateGroups.from_inputs(dataset.X)
    is_in_outlier_group = np.isin(groups.first_indices, outliers)[groups.group_indices]
    duplicates = np.flatnonzero(groups.find_duplicate_rows(dataset.y) & is_in_outlier_group)
    return np.union1d(outliers, duplicates)


def _condition_model(
    task: SingleOutputTask, model: GPModel, rows: Dataset
) -> tuple[SolverResult, LOOStatistics]:
    """Condition `model` on `rows`, with replicates aggregated."""
    config, dataset = task.config, transform_in_chunks(model, rows)
    is_exact = config.uses_exact_solver(len(task.dataset))
    groups = ReplicateGroups.from_singletons(len(rows))
    if can_aggregate_replicates(model):
        tolerance = None
        if not (is_exact or config.smooth):
            min_noise = np.quantile(dataset.noise[:100_000], 0.01)
            tolerance = compute_merge_tolerance(model.evaluator, dataset.X, min_noise)
        groups = ReplicateGroups.from_inputs(dataset.X, tolerance)
    means = groups.aggregate(dataset)
    solver: Solver = ExactSolver()
    if is_exact:
        require_dense_memory(len(means), 2)
    else:
        n_neighbors = None if is_auto(config.n_neighbors) else config.n_neighbors
        solver = ApproximateSolver(
            n_neighbors=n_neighbors, smooth=config.smooth, seed=task.seed, verbose=task.verbose
        )
    result = solver.fit_posterior(model.latent_kernel, means)
    errors, variances = result.residuals
    if (noise_model := model.heteroscedastic_noise) and not noise_model.weights_rows:
        # Residuals are judged by the noise that predictions will have.
        excess = model.likelihood.variance * (
            noise_model.compute_multipliers(model.embedding.transform(rows.X)) - 1
        )
        dataset, variances = (
            replace(dataset, noise=(dataset.noise + excess).clip(1e-300)),
            variances - means.noise,
        )
        means = replace(means, noise=groups.aggregate(dataset).noise)
        variances = variances.clip(0) + means.noise
    residuals = errors / np.sqrt(variances)
    noise, latent_variance = (
        np.median(subsample_rows(values)) for values in (dataset.noise, variances - means.noise)
    )
    is_noisy = bool(noise > max(latent_variance, _MIN_NOISE_FRACTION * dataset.y.var()))
    if groups.has_no_replicates:
        return result, LOOStatistics(
            np.square(residuals, out=residuals), residuals, variances, is_noisy, means
        )
    # A row's residual about its group's mean, plus its part of the residual of that mean.
    indices = groups.group_indices
    weights = np.sqrt(means.noise[indices] / dataset.noise)
    residuals = (dataset.y - means.y[indices]) / np.sqrt(dataset.noise) + weights * residuals[
        indices
    ]
    group_squares = groups.sum_by_group(residuals**2) / groups.sum_by_group()
    return result, LOOStatistics(residuals**2, group_squares, variances, is_noisy, means)


def _fit_calibrator(
    task: SingleOutputTask, selection: Selection, statistics: LOOStatistics
) -> VarianceCalibrator:
    config, model, optimism = task.config, selection.model, selection.optimism
    if not is_auto(config.calibration):
        return VarianceCalibrator(scale=float(config.calibration), optimism=optimism)
    if is_compilable(model.latent_kernel) and not selection.has_few_rows:
        kernel, rng = compile_kernel(model.latent_kernel), np.random.default_rng(0)
        calibrator = fit_calibrator(kernel, statistics, model.likelihood.variance, rng)
    else:
        scale = fit_global_scale(statistics)
        calibrator = VarianceCalibrator(scale=max(float(selection.has_few_rows), scale))
    # The scale is itself an estimate, so the intervals are Student's.
    dof = max(len(statistics.row_squares) / 2, _MIN_DOF) if config.optimize else inf
    # Optimism is relative to the residuals, which may be far smaller than the scale claims.
    residual_ratio = min(1, _MAX_SCALE_EXCESS * statistics.row_squares.mean() / calibrator.scale)
    inflation = float(np.clip(residual_ratio * optimism**2, 1, _MAX_INFLATION))
    inflation *= (stdtrit(dof, 0.975) / ndtri(0.975)) ** 2
    return replace(
        calibrator,
        scale=calibrator.scale * inflation,
        extrapolation_scale=calibrator.extrapolation_scale * inflation,
        optimism=optimism,
    )


def _calibrate_distribution(
    gp: GPPredictor, task: SingleOutputTask, indices: IndexArray, is_noisy: bool
) -> GPPredictor:
    """Return `gp` with an unbiased mean, and the empirical shape of noise that is not Gaussian.

    Both are fitted to the leave-one-out predictions of the training rows `indices`.
    """
    indices, output = (
        indices[subsample_indices(len(indices), _MAX_DISTRIBUTION_ROWS)],
        gp.model.output,
    )
    rows = task.dataset.take(indices)
    if output.mean_correction_factor:
        z = gp.predict_loo(task.dataset, indices, True)
        gp = replace(gp, mean_correction_variance=output.fit_mean_correction(rows.y, z.mean, 0.0))
    if (
        not (is_noisy and is_auto(task.config.calibration) and task.config.optimize)
        or rows.noise.any()
    ):
        return gp
    z = gp.predict_loo(task.dataset, indices, True)
    noise_fraction = float(np.median(z.noise_fraction))
    deviates = output.compute_deviates(z, rows.y)
    return replace(gp, noise_distribution=fit_noise_distribution(deviates, noise_fraction))


def _find_remaining_outliers(
    task: SingleOutputTask, model: GPModel, rows: Dataset, magnitudes: Array
) -> IndexArray:
    """Search the rows with extreme residuals, in a sample of which they are at most 1%."""
    is_searched = magnitudes > _EXTREME_RESIDUAL * magnitudes.mean()
    if len(rows) <= MAX_SELECTION_ROWS or not is_searched.any():
        return NO_ROWS
    sample_size = max(MAX_SELECTION_ROWS, 100 * int(is_searched.sum()))
    is_searched[subsample_indices(len(rows), sample_size)] = True
    flagged = find_model_outliers(
        task.config, model, rows.take(is_searched), magnitudes[is_searched]
    )
    return np.flatnonzero(is_searched)[flagged]


def fit_predictor(
    task: SingleOutputTask, selection: Selection, calibrator: VarianceCalibrator | None = None
) -> GPPredictor:
    """Condition the selected model on all rows. Without `calibrator`, also calibrate it."""
    model, outliers = selection.model, selection.outliers
    for is_final in calibrator is not None, True:
        rows, indices = filter_rows(task.dataset, outliers)
        result, statistics = _condition_model(task, model, rows)
        magnitudes = np.sqrt(statistics.row_squares)
        if is_final or len(flagged := _find_remaining_outliers(task, model, rows, magnitudes)) == 0:
            break
        outliers = np.union1d(outliers, indices[flagged])
    (errors, variances), dataset = result.residuals, result.posterior.data
    residuals = np.array([errors, (variances - dataset.noise).clip(0)], np.float32)
    gp = GPPredictor(
        model=model,
        posterior=result.posterior,
        calibrator=calibrator or _fit_calibrator(task, selection, statistics),
        n_neighbors=result.n_neighbors,
        outliers=_add_duplicates(task.dataset, outliers),
        stored_residuals=residuals,
        history=list(selection.history),
    )
    if calibrator is None:
        gp = _calibrate_distribution(gp, task, indices, statistics.is_noisy)
    return replace(gp, stored_residuals=None) if gp.is_exact else gp
