"""The reference model, and the initial values from which a model's kernel is fitted."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import helmert

from gramian._core.memory import require_memory
from gramian._data.dataset import Dataset
from gramian._data.frame_encoder import CategoricalFeature
from gramian._model import structures
from gramian._model.input_transforms import CategoryEmbedding
from gramian._model.model import GPModel
from gramian._optimization.initialization import generate_initial_kernels
from gramian._selection.config import SurrogateConfig
from gramian._selection.screening import screen_features
from gramian._selection.state import SelectionProblem
from gramian._utils.arrays import Array, IndexArray
from gramian._utils.statistics import subsample_rows

# Categories get the vertices of a simplex. More than this many get random points in few
# dimensions, and a random effect.
MAX_SIMPLEX_CATEGORIES, _RANDOM_DIMENSIONS = 16, 8
_MAX_SINGLETON_FRACTION = 0.15  # of the rows
# Beyond so many inputs, those that screening ranks lowest share one length scale.
_MAX_FREE_SCALES, _SCREENED_COUNT = 64, 24
_INITIAL_EFFECT_FRACTION = 0.1
# Over a column's standard deviation times the root of the number of inputs.
_INITIAL_LENGTH_SCALES = (3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.003)
_INITIAL_NOISE_FRACTIONS = (0.05, 0.5, 0.9)


def pool_singleton_categories(codes: IndexArray, category_count: int) -> IndexArray:
    """Return each category's new code. If many have a single row, as IDs do, those share one."""
    counts = np.bincount(codes, minlength=category_count)
    is_pooled = counts < (2 if np.sum(counts == 1) > _MAX_SINGLETON_FRACTION * len(codes) else 1)
    return np.where(is_pooled, np.sum(~is_pooled), np.cumsum(~is_pooled) - 1)


def _embed_categories(feature: CategoricalFeature, codes: IndexArray, is_one_hot: bool) -> Array:
    """Return a point for each category: its rank if it has one, or else equidistant points."""
    count = feature.category_count
    if feature.is_ordered:
        is_missing = np.arange(count) == feature.missing
        ranks = np.where(is_missing, (count - 2) / 2, np.arange(count))
        return np.column_stack([ranks, is_missing])[:, : 1 + is_missing.any()]
    if is_one_hot:
        require_memory(count * count, "A column for each level")
        return np.eye(count)[:, count == 2 :]
    pooled_codes = pool_singleton_categories(codes, count)
    if (count := int(pooled_codes.max()) + 1) <= MAX_SIMPLEX_CATEGORIES:
        return (helmert(count).T if count > 1 else np.zeros((1, 1)))[pooled_codes]
    points = np.random.default_rng(feature.column).standard_normal((count, _RANDOM_DIMENSIONS))
    return (points / np.linalg.norm(points, axis=1, keepdims=True))[pooled_codes]


def build_reference_embedding(
    config: SurrogateConfig, X: Array, features: Sequence[CategoricalFeature]
) -> CategoryEmbedding:
    """Return an embedding that assumes nothing about which categories are alike."""
    is_one_hot = not config.fits_length_scales
    return CategoryEmbedding(
        n_features=X.shape[1] - config.has_low_fidelity,
        columns=[feature.column for feature in features],
        embeddings=[
            _embed_categories(feature, X[:, feature.column].astype(np.int64), is_one_hot)
            for feature in features
        ],
        code_columns=[f.column for f in features if not (f.is_ordered or is_one_hot)],
    )


def build_reference_model(
    config: SurrogateConfig, dataset: Dataset, embedding: CategoryEmbedding
) -> tuple[GPModel, float]:
    """Return the plainest model that `config` allows, and the second moment of its z.

    By default that is one Matern on all columns, with one length scale for each categorical
    column.
    """
    model, second_moment = config.build_initial_model(dataset, embedding)
    if not config.fits_length_scales:
        return model, second_moment
    groups = embedding.source_features.copy()
    if len(np.unique(groups[model.features.active_columns])) > _MAX_FREE_SCALES:
        is_numeric = ~embedding.find_categorical_outputs(np.arange(len(groups)))
        columns = np.intersect1d(np.flatnonzero(is_numeric), model.features.active_columns)
        X = embedding.transform(subsample_rows(dataset.X))[:, columns]
        ranking = np.argsort(-screen_features(X, subsample_rows(dataset.y)))
        groups[columns[ranking[_SCREENED_COUNT:]]] = -1
    effect_columns = [
        embedding.get_code_index(column)
        for column, points in zip(embedding.columns, embedding.embeddings, strict=True)
        if column in embedding.code_columns
        and len(np.unique(points, axis=0)) > MAX_SIMPLEX_CATEGORIES
    ]
    model = replace(
        model,
        features=replace(model.features, effect_columns=effect_columns),
        effect_variances=np.full(len(effect_columns), _INITIAL_EFFECT_FRACTION * second_moment),
        groups_neighbors=np.zeros(len(effect_columns), dtype=bool),
        scale_groups=groups if len(np.unique(groups)) < len(groups) else None,
    )
    return model, second_moment


def generate_initial_models(problem: SelectionProblem, model: GPModel) -> list[list[GPModel]]:
    """Return grids of `model` over length scale and noise. The best of each is worth fitting."""
    scales = problem.get_data_scales(model)
    if not problem.config.fits_length_scales:
        z = model.output.transform(
            subsample_rows(problem.subsample.rows.y[problem.subsample.groups.first_indices])
        )
        grids = [
            [replace(model, kernel=kernel) for kernel in grid]
            for grid in generate_initial_kernels(model.kernel, scales.Z, z)
        ]
        grids[0] += [model] * (problem.config.kernel is not None)
        return grids
    root_count = np.sqrt(len(model.find_source_features(model.features.active_columns)))
    nu, moment = structures.get_primary_matern(model.kernel).nu, problem.target_second_moment
    noise_kernels = [
        (fraction, model.with_noise_variance(fraction * moment).noise_kernel)
        for fraction in _INITIAL_NOISE_FRACTIONS[: None if model.has_free_noise else 1]
    ]
    return [
        [
            replace(model, kernel=scales.build_matern((1 - fraction) * moment, lengths, nu) + noise)
            for lengths in np.outer(_INITIAL_LENGTH_SCALES, root_count * units)
            for fraction, noise in noise_kernels
        ]
        for units in np.unique([scales.column_stds, scales.local_scales], axis=0)
    ]
