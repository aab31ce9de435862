"""Priors on the hyperparameters of the default model, in the units of the data.

They shrink what the data does not determine, so that few rows do not overfit.
"""

from math import comb, log
from typing import Any

import numpy as np

from gramian._model import structures
from gramian._model.model import GPModel
from gramian._model.parameters import StudentPrior
from gramian._model.structures import DataScales

# Locations are relative to the second moment of y, or to a column's standard deviation. Scales
# are those of the logarithm.
_LENGTH_SCALE_PRIOR = StudentPrior(1.2, 1.0)
_AMPLITUDE_PRIOR = StudentPrior(0.5, 2.0)
_NOISE_PRIOR = StudentPrior(0.05, 3.0, plateau_end=1e-3)  # a simulator has no noise at all
_WARP_SCALE = 2.0
_MINOR_FRACTION = 0.2  # the amplitude and length scale of a second summand, over the first's
_UNIT_RANGE_VARIANCE = 1 / 12  # of a column of the trend's basis


def build_priors(model: GPModel, scales: DataScales) -> dict[str, StudentPrior]:
    """Return priors by the names of `ParameterVector`'s blocks.

    Length scales grow as the root of the number of inputs, so that the correlation between two
    rows does not depend on it (Hvarfner, Hellsten and Nardi 2024).
    """

    def scale_prior(prior: StudentPrior, unit: Any) -> StudentPrior:
        plateau_end = np.log(prior.plateau_end * unit) if prior.plateau_end > 0 else -np.inf
        return StudentPrior(np.log(prior.location * unit), prior.scale, plateau_end)

    column_count, moment = len(model.features.active_columns), scales.target_second_moment
    input_count = len(model.find_source_features(model.features.active_columns))
    joint_lengths = scales.column_stds * np.sqrt(input_count)
    is_additive = structures.get_structure(model.kernel) == "additive"
    second_lengths = scales.column_stds if is_additive else _MINOR_FRACTION * joint_lengths
    return {
        "length_scale": scale_prior(_LENGTH_SCALE_PRIOR, joint_lengths),
        "length_scale_2": scale_prior(_LENGTH_SCALE_PRIOR, second_lengths),
        "constant_value": scale_prior(_AMPLITUDE_PRIOR, moment),
        "constant_value_2": scale_prior(_AMPLITUDE_PRIOR, _MINOR_FRACTION * moment),
        "amplitude": scale_prior(_AMPLITUDE_PRIOR, moment / column_count),
        "trend_variance": scale_prior(
            _AMPLITUDE_PRIOR, moment / column_count / _UNIT_RANGE_VARIANCE
        ),
        "effect_variance": scale_prior(_AMPLITUDE_PRIOR, _MINOR_FRACTION * moment),
        "noise_variance": scale_prior(_NOISE_PRIOR, moment),
        "warp": StudentPrior(0.0, _WARP_SCALE),
    }


def compute_log_subset_prior(model: GPModel) -> float:
    """Return the log prior probability of the model's active inputs and warped columns.

    All sizes of a subset are equally probable (Scott and Berger 2010), so a subset pays for the
    number of others that it was chosen from.
    """
    features = model.features
    input_count = len(model.find_source_features(range(features.n_columns)))
    subset_count = comb(input_count, len(model.find_source_features(features.active_columns)))
    return -log(subset_count * comb(len(features.active_columns), int(features.is_warped.sum())))
