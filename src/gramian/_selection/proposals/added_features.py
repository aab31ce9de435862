"""Forward selection among the columns that are inactive or share a length scale."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gramian._model import structures
from gramian._model.model import GPModel
from gramian._model.parameters import ParameterVector
from gramian._selection.proposals.base import Candidate, Proposal
from gramian._selection.screening import compute_dependence_z_scores
from gramian._selection.state import FittedModel
from gramian._utils.arrays import Array, IndexArray
from gramian._utils.statistics import is_nonconstant

_MIN_Z_SCORE = 3.0
_MAX_SCORED_COLUMNS, _MIN_ADDED_COLUMNS = 64, 4
# Length scales of an added column, over the shortest active one, in standard deviations.
_NEGLIGIBLE_LENGTH, _INITIAL_LENGTHS = 1e5, (10, 2)


def _find_open_columns(model: GPModel) -> IndexArray:
    """Return the columns that have no length scale of their own."""
    columns, groups = np.arange(model.features.n_columns), model.get_scale_groups()
    return columns[(groups == -1) | ~np.isin(columns, model.features.active_columns)]


def _add_columns(incumbent: FittedModel, columns: IndexArray, relative_length: float) -> GPModel:
    """Return the incumbent with a length scale for the feature behind each of `columns`."""
    model, old_columns = incumbent.model, incumbent.model.features.active_columns
    sources, groups = model.embedding.source_features, model.get_scale_groups()
    columns = np.intersect1d(
        np.flatnonzero(np.isin(sources, sources[columns])), _find_open_columns(model)
    )
    groups[columns] = np.where(groups[columns] == -1, sources[columns], groups[columns])
    lengths = structures.get_primary_matern(model.kernel).length_scale
    shortest = np.min(lengths / incumbent.data_scales.column_stds)
    all_columns = np.union1d(old_columns, columns)
    features = model.features.with_active_columns(all_columns)
    scales = incumbent.problem.get_data_scales(replace(model, features=features))
    new_lengths = np.ones(model.features.n_columns)
    new_lengths[all_columns] = relative_length * shortest * scales.column_stds
    model = structures.with_active_columns(
        replace(model, scale_groups=groups), all_columns, new_lengths
    )
    return structures.with_length_scale_bounds(model, scales)


def _compute_score_statistics(incumbent: FittedModel, columns: IndexArray) -> Array:
    """Return the z-score of the likelihood's gradient toward a shorter scale for each column."""
    model = _add_columns(incumbent, columns, _NEGLIGIBLE_LENGTH)
    parameters = ParameterVector.from_model(model)
    result = incumbent.objective.evaluate(model, derivatives=parameters)
    if result.gradient is None:
        return np.zeros(len(columns))
    z_scores = -result.gradient / np.sqrt(result.information.diagonal() + 1e-300)
    indices = np.searchsorted(model.features.active_columns, columns)
    return parameters.split(z_scores)["length_scale"][model.active_scale_groups[indices]]


class AddedFeatures(Proposal):
    """The score test sees only a column's linear effect, so residuals are screened as well."""

    is_iterative = True

    def is_applicable(self, incumbent: FittedModel) -> bool:
        return incumbent.config.fits_length_scales and len(_find_open_columns(incumbent.model)) > 0

    def generate_candidates(self, incumbent: FittedModel) -> Iterator[Candidate]:
        X, residuals = incumbent.loo_prediction.rows.X, incumbent.loo_prediction.residuals
        columns = _find_open_columns(incumbent.model)
        if len(columns := columns[is_nonconstant(X[:, columns])]) == 0:
            return
        z_scores = compute_dependence_z_scores(X[:, columns], residuals.standardized)
        order = np.argsort(-z_scores)[:_MAX_SCORED_COLUMNS]
        columns = columns[order]
        z_scores = np.maximum(z_scores[order], _compute_score_statistics(incumbent, columns))
        max_count = max(_MIN_ADDED_COLUMNS, incumbent.model.active_scale_groups.max() + 1)
        count = min(max_count, np.sum(z_scores > _MIN_Z_SCORE))
        if count:
            added = columns[np.argsort(-z_scores)[:count]]
            models = [_add_columns(incumbent, added, length) for length in _INITIAL_LENGTHS]
            yield Candidate(f"{models[0].active_scale_groups.max() + 1} length scales", models)
