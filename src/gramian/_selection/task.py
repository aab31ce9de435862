"""One target's fitting task, and the operations on its rows that all stages share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gramian._data.dataset import Dataset
from gramian._data.frame_encoder import CategoricalFeature
from gramian._data.replicates import ReplicateGroups
from gramian._model import structures
from gramian._model.model import GPModel
from gramian._predictors.gp import SelectionStep
from gramian._selection.config import SurrogateConfig
from gramian._selection.outliers import MIN_ROWS, NeighborPredictor, find_outliers
from gramian._utils.arrays import Array, IndexArray, iter_row_slices
from gramian._utils.parallel import map_threads
from gramian.kernels._engine_kernel import compile_kernel, is_compilable

MAX_SELECTION_ROWS = 200_000
NO_ROWS = np.empty(0, dtype=np.int64)


class SingleOutputTask(NamedTuple):
    config: SurrogateConfig
    dataset: Dataset  # encoded X, and one target
    categorical_features: Sequence[CategoricalFeature]
    seed: int
    verbose: bool


class Selection(NamedTuple):
    model: GPModel
    outliers: IndexArray
    optimism: float = 1.0  # the error at new points over the leave-one-out error
    has_few_rows: bool = False  # for each parameter
    history: Sequence[SelectionStep] = ()


def filter_rows(dataset: Dataset, outliers: IndexArray) -> tuple[Dataset, IndexArray]:
    """Return the rows that are neither outliers nor duplicates, and their indices."""
    groups = ReplicateGroups.from_inputs(dataset.X)
    if groups.has_no_replicates and len(outliers) == 0:
        return dataset, groups.first_indices
    is_excluded = groups.find_duplicate_rows(dataset.y) & (dataset.noise == 0)
    is_excluded[outliers] = True
    return dataset.take(~is_excluded), np.flatnonzero(~is_excluded)


def can_aggregate_replicates(model: GPModel) -> bool:
    """Noise inside the latent kernel cannot be averaged over a group."""
    return is_compilable(model.latent_kernel) and not structures.has_white_noise(
        model.latent_kernel
    )


def transform_in_chunks(model: GPModel, rows: Dataset) -> Dataset:
    """Return `model.transform_dataset(rows)`, without temporaries several times the size of X."""
    is_identity = model.features.is_identity(rows.X) and not model.embedding.columns
    if len(rows) <= MAX_SELECTION_ROWS or is_identity:
        return model.transform_dataset(rows)
    Z = np.empty((len(rows), model.transform_inputs(rows.X[:1]).shape[1]))
    z, noise = np.empty(len(rows)), np.empty(len(rows))

    def transform_chunk(chunk: slice) -> None:
        part = model.transform_dataset(rows.take(chunk))
        Z[chunk], z[chunk], noise[chunk] = part.X, part.y, part.noise

    map_threads(transform_chunk, list(iter_row_slices(*Z.shape, 2**18)))
    return Dataset(X=Z, y=z, noise=noise)


def find_model_outliers(
    config: SurrogateConfig, model: GPModel, rows: Dataset, magnitudes: Array | None = None
) -> IndexArray:
    is_requested = config.reject_outliers and config.optimize
    if not (is_requested and len(rows) >= MIN_ROWS and is_compilable(model.latent_kernel)):
        return NO_ROWS
    predictor = NeighborPredictor(
        compile_kernel(model.latent_kernel), transform_in_chunks(model, rows)
    )
    return find_outliers(predictor, rows.y, magnitudes)
