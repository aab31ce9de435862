"""Warps that center the medians of skewed columns, such as those that span decades."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gramian._model.input_transforms import MAX_WARP_PARAMETER
from gramian._selection.objective_selection import select_initial_models
from gramian._selection.proposals.base import Candidate, Proposal
from gramian._selection.reference import generate_initial_models
from gramian._selection.state import FittedModel
from gramian._utils.arrays import Array
from gramian._utils.statistics import subsample_rows

_MAX_MEDIAN_POSITION = 0.15  # from the nearer end of a column's range, as a fraction of it


def _compute_centering_warps(incumbent: FittedModel) -> Array:
    """Return the warp parameter of each column: 0 unless it is active, numeric and skewed."""
    model, features = incumbent.model, incumbent.model.features
    X = model.embedding.transform(subsample_rows(incumbent.problem.subsample.X))
    columns = features.active_columns[~incumbent.data_scales.is_categorical]
    positions = (
        np.median(X[:, columns], axis=0) - features.data_min[columns]
    ) / features.data_range[columns]
    distances = np.minimum(positions, 1 - positions)
    is_skewed = (distances > 0) & (distances < _MAX_MEDIAN_POSITION)
    parameters = np.zeros(features.n_columns)
    parameters[columns[is_skewed]] = 2 * np.log(1 / positions[is_skewed] - 1)
    return parameters.clip(-MAX_WARP_PARAMETER, MAX_WARP_PARAMETER)


class SkewedInputs(Proposal):
    is_repeatable = False

    def is_applicable(self, incumbent: FittedModel) -> bool:
        config = incumbent.config
        is_open = config.is_auto_selected("warp_inputs") or config.is_required("warp_inputs")
        return is_open and not incumbent.model.features.warp_parameters.any()

    def generate_candidates(self, incumbent: FittedModel) -> Iterator[Candidate]:
        if not (parameters := _compute_centering_warps(incumbent)).any():
            return
        problem, features = incumbent.problem, incumbent.model.features
        is_warped = features.is_warped | (parameters != 0)
        features = replace(features, warp_parameters=parameters, is_warped=is_warped)
        grid = generate_initial_models(problem, replace(incumbent.model, features=features))[-1]
        yield Candidate(
            "warps of skewed inputs",
            select_initial_models(problem, grid),
            fits_warps=True,
            is_warm_started=False,
        )
