"""Divides a surrogate's targets, or their principal components, into single-output fits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from joblib import effective_n_jobs

from gramian._data.dataset import Dataset
from gramian._data.frame_encoder import CategoricalFeature
from gramian._io import storage
from gramian._predictors.gp import GPPredictor
from gramian._predictors.pca import PCABasis, PCAPredictor
from gramian._selection.components import MIN_PCA_TARGETS, PCADecomposition, fit_pca_predictor
from gramian._selection.config import MAX_EXACT_ROWS, SurrogateConfig, is_auto
from gramian._selection.single_output import fit_single_output
from gramian._selection.task import SingleOutputTask
from gramian._selection.update import is_contradicted, update_single_output
from gramian._utils.arrays import Array
from gramian._utils.parallel import map_joblib, map_threads

# A GPPredictor for each target, or one PCAPredictor.
type Predictors = list[Any]

_MAX_RECONSTRUCTION_ERROR = 5  # of a new row, over the expected truncation error


def get_pca_predictor(predictors: Predictors) -> PCAPredictor | None:
    return predictors[0] if isinstance(predictors[0], PCAPredictor) else None


def get_gp_predictors(predictors: Predictors) -> list[GPPredictor]:
    return pca.components if (pca := get_pca_predictor(predictors)) else predictors


def _fit_encoded(task: SingleOutputTask) -> Any:
    """Return the predictor in its stored form, as a worker cannot send the engine's objects."""
    return storage.encode_state(fit_single_output(task))


@dataclass(frozen=True, kw_only=True)
class MultiOutputTask:
    """All that a surrogate's fit depends on."""

    config: SurrogateConfig
    dataset: Dataset  # encoded X, and a column of y for each target
    categorical_features: Sequence[CategoricalFeature]
    low_fidelity_y: Array | None  # of the shape of y
    seed: int
    verbose: bool

    def get_output_task(self, index: int, basis: PCABasis | None) -> SingleOutputTask:
        """Return the task of the target `index`, or of that component of `basis`."""
        dataset, config = self.dataset, self.config
        if basis:
            noise = dataset.noise * basis.compute_noise_gain(index)
            dataset = replace(dataset, y=basis.project(dataset.y, index), noise=noise)
            config = replace(config, output_transform=None)  # as the components must add up
        else:
            dataset = replace(dataset, y=np.ascontiguousarray(dataset.y[:, index]))
        if self.low_fidelity_y is not None:
            dataset = replace(
                dataset, X=np.column_stack([dataset.X, self.low_fidelity_y[:, index]])
            )
        return SingleOutputTask(config, dataset, self.categorical_features, self.seed, self.verbose)

    def iter_outputs(
        self, predictors: Predictors
    ) -> Iterator[tuple[GPPredictor, SingleOutputTask]]:
        """Yield each GP of `predictors` with its task."""
        pca = get_pca_predictor(predictors)
        for index, gp in enumerate(get_gp_predictors(predictors)):
            yield gp, self.get_output_task(index, pca.basis if pca else None)


def _decompose_targets(task: MultiOutputTask) -> PCADecomposition | None:
    """Return None unless the targets are to be modeled by their principal components."""
    config, y = task.config, task.dataset.y
    needs_original_targets = (
        not is_auto(config.noise_level)
        or not config.normalize_y
        or config.output_transform == "log"
        or config.has_low_fidelity
    )
    if is_auto(config.n_components):
        if y.shape[1] < MIN_PCA_TARGETS or needs_original_targets or not config.optimize:
            return None
        decomposition = PCADecomposition.fit(task.dataset.X, y, task.seed)
        return decomposition if decomposition.is_correlated else None
    if config.n_components is None:
        return None
    if needs_original_targets:
        raise ValueError(
            "n_components mixes the targets, so it rules out noise_level, normalize_y=False, "
            "output_transform='log' and a model as the trend."
        )
    if config.n_components > min(y.shape):
        raise ValueError(f"n_components={config.n_components}, but y has shape {y.shape}.")
    return PCADecomposition.fit(task.dataset.X, y, task.seed, config.n_components)


def fit_outputs(task: MultiOutputTask, n_jobs: int | None) -> Predictors:
    """Select, condition and calibrate the predictors of all targets."""
    decomposition = _decompose_targets(task)

    def fit_range(indices: range) -> list[GPPredictor]:
        range_task, description = task, None
        if len(indices) > 1 and task.verbose:
            range_task = replace(task, verbose=False)
            description = "components" if decomposition else "targets"
        basis = decomposition.basis if decomposition else None
        tasks = [range_task.get_output_task(index, basis) for index in indices]
        if effective_n_jobs(n_jobs) == 1 and len(task.dataset) <= MAX_EXACT_ROWS:
            return map_threads(fit_single_output, tasks, description)  # each uses few threads
        return storage.decode_state(map_joblib(_fit_encoded, tasks, n_jobs, description))

    if decomposition is None:
        return fit_range(range(task.dataset.y.shape[1]))
    count = None if is_auto(task.config.n_components) else task.config.n_components
    return [fit_pca_predictor(decomposition, count, fit_range)]


def is_outside_domain(task: MultiOutputTask, predictors: Predictors, old_count: int) -> bool:
    """Return whether an output transform is undefined for a row after `old_count`."""
    return any(
        np.isnan(gp.model.output.transform(output_task.dataset.y[old_count:])).any()
        for gp, output_task in task.iter_outputs(predictors)
    )


def are_contradicted(task: MultiOutputTask, predictors: Predictors, old_count: int) -> bool:
    """Return whether the rows after `old_count` are implausible under any of `predictors`."""
    pca, y = get_pca_predictor(predictors), task.dataset.y[old_count:]
    if pca and pca.compute_reconstruction_error(y) > _MAX_RECONSTRUCTION_ERROR:
        return True
    return any(is_contradicted(*output, old_count) for output in task.iter_outputs(predictors))


def update_outputs(task: MultiOutputTask, predictors: Predictors, old_count: int) -> Predictors:
    """Condition `predictors`, which have seen `old_count` rows, on all rows of `task`."""
    gps = [update_single_output(*output, old_count) for output in task.iter_outputs(predictors)]
    return [replace(pca, components=gps)] if (pca := get_pca_predictor(predictors)) else gps
