"""The log marginal likelihood of a fitted surrogate, as a function of its `kernel_`."""

from collections.abc import Iterator
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.base import clone

from gramian._core.memory import require_memory
from gramian._data.replicates import ReplicateGroups
from gramian._model import structures
from gramian._model.model import GPModel, split_noise_kernel
from gramian._model.parameters import ParameterVector
from gramian._optimization.objectives import (
    BlockLikelihood,
    Objective,
    VecchiaLikelihood,
    find_conditioning_sets,
)
from gramian._optimization.subsample import GroupedSubsample
from gramian._predictors.gp import GPPredictor
from gramian._selection.task import SingleOutputTask, filter_rows
from gramian._solvers.base import LogLikelihood
from gramian._utils.arrays import Array, IndexArray, iter_row_slices

# Finding them costs several likelihoods, and an optimizer evaluates many.
_conditioning_sets: WeakKeyDictionary[GPPredictor, list[IndexArray]] = WeakKeyDictionary()


def expand_to_all_columns(model: GPModel) -> GPModel:
    """Return the model with a copy of its kernel, in which inactive columns have no effect."""
    all_columns = np.arange(model.features.n_columns)
    if len(model.features.active_columns) == len(all_columns):
        return replace(model, kernel=clone(model.kernel))
    expanded = structures.with_active_columns(model, all_columns)
    if not model.features.has_linear_trend:
        return expanded
    is_active = np.isin(all_columns, model.features.active_columns)
    data_range = np.where(is_active, model.features.data_range, np.inf)
    return replace(expanded, features=replace(expanded.features, data_range=data_range))


def _iter_objectives(
    gp: GPPredictor, task: SingleOutputTask, subsample: GroupedSubsample
) -> Iterator[Objective]:
    """Yield objectives whose sum is the exact likelihood, or the whole Vecchia likelihood."""
    n, n_neighbors = len(subsample), task.config.fit_neighbor_count
    if task.config.uses_exact_solver(len(task.dataset)):
        yield BlockLikelihood.from_random_subset(subsample, n)
        return
    if gp not in _conditioning_sets:
        require_memory(n * n_neighbors, "The likelihood's neighbors")
        model = expand_to_all_columns(gp.model)
        Z = model.transform_inputs(subsample.X)
        tree = model.build_metric(Z).build_tree(Z)
        _conditioning_sets[gp] = [
            find_conditioning_sets(
                tree, Z, np.arange(rows.start, rows.stop), min(n_neighbors, n - 1)
            )
            for rows in iter_row_slices(n, n_neighbors, 2**23)
        ]
    for sets in _conditioning_sets[gp]:
        yield VecchiaLikelihood.from_conditioning_sets(subsample, sets)


def compute_log_marginal_likelihood(
    gp: GPPredictor, task: SingleOutputTask, theta: Array | None, eval_gradient: bool
) -> LogLikelihood:
    """Return the log likelihood of the transformed y, and its gradient by `kernel_`'s theta."""
    model = expand_to_all_columns(gp.model)
    if theta is not None:
        model = replace(model, kernel=model.kernel.clone_with_theta(theta))
    rows = filter_rows(task.dataset, gp.outliers)[0]
    rows = rows.take(np.random.default_rng(task.seed).permutation(len(rows)))
    subsample = GroupedSubsample(rows, ReplicateGroups.from_singletons(len(rows)))
    parameters = ParameterVector.from_model(model) if eval_gradient else None
    results = [
        objective.evaluate(model, derivatives=parameters)
        for objective in _iter_objectives(gp, task, subsample)
    ]
    value = (
        sum(result.value for result in results) - model.output.compute_log_jacobian(rows.y).sum()
    )
    if parameters is None or any(result.gradient is None for result in results):
        return value, np.zeros(model.kernel.n_dims)
    gradient = parameters.split(np.sum([result.gradient for result in results], axis=0))
    signal_gradient = np.concatenate([[], *(gradient[name] for name in parameters.kernel_names)])
    noise_index = sum(summand.n_dims for summand in split_noise_kernel(model.kernel)[0])
    return value, np.insert(signal_gradient, noise_index, gradient.get("noise_variance", []))
