"""Adds rows to a fitted predictor, unless they contradict it."""

from dataclasses import replace

import numpy as np
from scipy.special import chdtri

from gramian._data.prediction import PredictOptions
from gramian._data.replicates import ReplicateGroups
from gramian._predictors.gp import GPPredictor
from gramian._selection.conditioning import fit_predictor
from gramian._selection.task import MAX_SELECTION_ROWS, Selection, SingleOutputTask
from gramian._solvers.exact import ExactPosterior
from gramian._utils.statistics import (
    is_nonconstant,
    subsample_indices,
)

# New rows contradict a model if their variance exceeds twice its claim, at this level.
_MAX_VARIANCE_RATIO, _CONTRADICTION_LEVEL = 2.0, 1e-3


def is_contradicted(gp: GPPredictor, task: SingleOutputTask, old_count: int) -> bool:
    """Return whether the rows after `old_count`, which `gp` has not seen, are implausible.

    That includes a value in a column that was constant, whose effect the model cannot know.
    """
    X, rows = task.dataset.X, task.dataset.take(slice(old_count, None))
    was_constant = ~is_nonconstant(X[:old_count])
    if was_constant.any() and is_nonconstant(X[:, was_constant]).any():
        return True
    rows = rows.take(subsample_indices(len(rows), MAX_SELECTION_ROWS))
    z = gp.predict_transformed(rows.X, PredictOptions(variance=True))
    variance = z.variance + gp.model.transform_targets(rows).noise
    deviates = gp.model.output.compute_deviates(z._replace(variance=variance), rows.y)
    if gp.noise_distribution:
        deviates = gp.noise_distribution.inverse_transform(deviates, z.noise_fraction)
    return not np.sum(deviates**2) < _MAX_VARIANCE_RATIO * chdtri(len(rows), _CONTRADICTION_LEVEL)


def update_single_output(gp: GPPredictor, task: SingleOutputTask, old_count: int) -> GPPredictor:
    """Condition `gp`, which has seen the first `old_count` rows of `task`, on all of them."""
    posterior, uses_exact_solver = gp.posterior, task.config.uses_exact_solver
    is_exact = uses_exact_solver(len(task.dataset))
    if is_exact and isinstance(posterior, ExactPosterior):
        added = gp.model.transform_dataset(task.dataset.take(slice(old_count, None)))
        dataset = posterior.data.concatenate(added)
        new_groups = ReplicateGroups.from_inputs(dataset.X).first_indices >= len(posterior.data)
        if new_groups.sum() == len(added):  # replicates would have to be aggregated
            return replace(gp, posterior=posterior.append_rows(dataset), n_neighbors=len(dataset))
    selection = Selection(gp.model, gp.outliers, gp.calibrator.optimism, history=gp.history)
    if uses_exact_solver(old_count) != is_exact:
        return fit_predictor(task, selection)
    return replace(
        fit_predictor(task, selection, gp.calibrator),
        mean_correction_variance=gp.mean_correction_variance,
        noise_distribution=gp.noise_distribution,
    )
