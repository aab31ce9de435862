"""Fits one target: selects a model, conditions it on all rows, and calibrates it."""

from collections.abc import Callable

import numpy as np

from gramian._data.dataset import Dataset
from gramian._data.replicates import ReplicateGroups
from gramian._model.model import GPModel
from gramian._model.parameters import ParameterVector
from gramian._optimization.subsample import GroupedSubsample
from gramian._predictors.gp import GPPredictor
from gramian._selection.conditioning import fit_predictor
from gramian._selection.reference import (
    build_reference_embedding,
    build_reference_model,
    pool_singleton_categories,
)
from gramian._selection.state import FittedModel, SelectionProblem
from gramian._selection.stepwise import fit_reference_model, select_model
from gramian._selection.task import (
    MAX_SELECTION_ROWS,
    NO_ROWS,
    Selection,
    SingleOutputTask,
    can_aggregate_replicates,
    filter_rows,
    find_model_outliers,
)
from gramian._utils.arrays import Array, IndexArray, Mask
from gramian._utils.parallel import limit_blas_threads, progress_counter
from gramian._utils.statistics import (
    compute_local_scale,
    is_nonconstant,
)
from gramian.kernels._engine_kernel import compile_kernel

_REPLICATE_TOLERANCE = 1e-6  # of a column's scale: closer rows are replicates for any kernel
_MAX_OUTLIER_ROUNDS = 3


def _fit_reference(
    task: SingleOutputTask, rows: Dataset, order: IndexArray, on_step: Callable[[], object]
) -> FittedModel | GPModel:
    """Fit the reference model to `rows[order]`. Return it unfitted if there is nothing to fit."""
    config = task.config
    embedding = build_reference_embedding(config, rows.X, task.categorical_features)
    model, second_moment = build_reference_model(config, rows, embedding)
    if not config.uses_exact_solver(len(task.dataset)):
        compile_kernel(model.kernel)  # raises for a kernel that the solver cannot evaluate
    # A constant y says nothing about the kernel.
    if not (config.optimize and len(ParameterVector.from_model(model)) and is_nonconstant(rows.y)):
        return model
    subset, groups = rows.take(order), ReplicateGroups.from_singletons(len(order))
    if can_aggregate_replicates(model):
        scales = compute_local_scale(subset.X)
        tolerance = np.where(scales > 0, _REPLICATE_TOLERANCE * scales, np.inf)
        groups = ReplicateGroups.from_inputs(subset.X, tolerance)
    problem = SelectionProblem(
        config=config,
        subsample=GroupedSubsample(subset, groups),
        dataset=rows,
        embedding=embedding,
        categorical_features=task.categorical_features,
        target_second_moment=second_moment,
        noise_bounds=model.noise_kernel.noise_level_bounds,
        on_step=on_step,
    )
    with limit_blas_threads():
        return fit_reference_model(problem, model)


def _has_category_peers(task: SingleOutputTask, X: Array, indices: IndexArray) -> Mask:
    """Return whether each of the rows `indices` shares all its categories with some other rows.

    Otherwise nothing contradicts it: its residual may be the effect of its category.
    """
    has_peers = np.ones(len(indices), dtype=bool)
    for feature in task.categorical_features:
        codes = X[:, feature.column].astype(np.int64)
        codes = pool_singleton_categories(codes, feature.category_count)[codes]
        has_peers &= np.isin(codes[indices], np.delete(codes, indices))
    return has_peers


def select_single_output(task: SingleOutputTask, on_step: Callable[[], object]) -> Selection:
    """Exclude the outliers of a subsample, and select a model on the rest of it."""
    rows, indices = filter_rows(task.dataset, outliers := NO_ROWS)
    # Drawn once, since other rows would bring other outliers.
    drawn = np.random.default_rng(task.seed).choice(
        indices, min(len(rows), MAX_SELECTION_ROWS), False
    )
    for rounds_left in range(_MAX_OUTLIER_ROUNDS, -1, -1):
        reference = _fit_reference(task, rows, np.searchsorted(indices, drawn), on_step)
        if isinstance(reference, GPModel):
            return Selection(reference, outliers)
        subset = reference.problem.subsample.rows
        flagged = (
            find_model_outliers(task.config, reference.model, subset) if rounds_left else NO_ROWS
        )
        flagged = flagged[_has_category_peers(task, subset.X, flagged)]
        if len(flagged) == 0:
            break
        outliers, drawn = np.union1d(outliers, drawn[flagged]), np.delete(drawn, flagged)
        rows, indices = filter_rows(task.dataset, outliers)
    assert isinstance(reference, FittedModel)
    fitted, history = select_model(reference)
    with limit_blas_threads():
        optimism = fitted.estimate_optimism()
    model = fitted.model
    if not fitted.objective.supports_long_range_terms:
        model = task.config.add_required_trend(model, fitted.problem.target_second_moment)
    return Selection(model, outliers, optimism, fitted.needs_refits, history)


def fit_single_output(task: SingleOutputTask) -> GPPredictor:
    with progress_counter("optimizing" if task.verbose else None) as on_step:
        selection = select_single_output(task, on_step)
    return fit_predictor(task, selection)
