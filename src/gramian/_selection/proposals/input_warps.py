"""Warps of the columns along which the likelihood rises, by a score test."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gramian._model.parameters import ParameterVector
from gramian._selection.proposals.base import Candidate, Proposal
from gramian._selection.state import FittedModel
from gramian._utils.arrays import Array, IndexArray

_MAX_WARPED_COLUMNS, _MAX_SCORED_COLUMNS = 8, 64
_MIN_EXPECTED_GAIN = 2.0  # in log likelihood


def _estimate_gains(incumbent: FittedModel, columns: IndexArray) -> Array:
    """Return the gain of one Newton step on the warp parameter of each of `columns`."""
    features = incumbent.model.features
    is_warped = features.is_warped | np.isin(np.arange(features.n_columns), columns)
    model = replace(incumbent.model, features=replace(features, is_warped=is_warped))
    parameters = ParameterVector.from_model(model, include_warps=True)
    result = incumbent.objective.evaluate(model, derivatives=parameters)
    if result.gradient is None:
        return np.zeros(len(columns))
    gains = parameters.split(result.gradient**2 / (2 * result.information.diagonal() + 1e-9))[
        "warp"
    ]
    return gains[np.searchsorted(np.flatnonzero(is_warped), columns)]


class InputWarps(Proposal):
    def is_applicable(self, incumbent: FittedModel) -> bool:
        config = incumbent.config
        is_open = config.is_auto_selected("warp_inputs") or config.is_required("warp_inputs")
        return is_open and incumbent.objective.supports_long_range_terms

    def generate_candidates(self, incumbent: FittedModel) -> Iterator[Candidate]:
        model, features = incumbent.model, incumbent.model.features
        if features.is_warped.any():
            yield Candidate("refitted warps", [model], fits_warps=True)
        columns = features.active_columns
        columns = columns[~(features.is_warped[columns] | incumbent.data_scales.is_categorical)]
        if not 0 < len(columns) <= _MAX_SCORED_COLUMNS:
            return
        gains = _estimate_gains(incumbent, columns)
        order = np.argsort(-gains)[: max(0, _MAX_WARPED_COLUMNS - features.is_warped.sum())]
        if len(added := columns[order[gains[order] > _MIN_EXPECTED_GAIN]]):
            is_warped = features.is_warped | np.isin(np.arange(features.n_columns), added)
            model = replace(model, features=replace(features, is_warped=is_warped))
            count = is_warped.sum()
            yield Candidate(f"{count} warped input{'s' * int(count > 1)}", [model], fits_warps=True)
