"""A smoother fit, whose noise accounts for much of the incumbent's held-out error.

Where the noise is far from Gaussian, as for rare events, the Gaussian likelihood prefers to
interpolate the few large residuals. Only held-out loss shows that this predicts worse.
"""

from collections.abc import Iterator

import numpy as np

from gramian._selection.proposals.base import Candidate, Proposal
from gramian._selection.reference import generate_initial_models
from gramian._selection.state import FittedModel

_FLOOR_FRACTION = 0.9  # of the held-out squared error
_MIN_FLOOR_RATIO = 1.25  # over the fitted noise variance
# Of the variance of y, with few rows and with many: a smaller error shows a real signal.
_MIN_ERROR_FRACTIONS = 0.01, 0.5
_INITIAL_MODEL_COUNT = 9  # of the grid, which starts with the longest length scales


def _compute_noise_floor(incumbent: FittedModel) -> float:
    errors = incumbent.held_out_prediction.residuals.errors
    return _FLOOR_FRACTION * float(np.mean(errors[incumbent.problem.validator.is_unbuffered] ** 2))


class NoiseFloor(Proposal):
    is_repeatable = False

    def is_applicable(self, incumbent: FittedModel) -> bool:
        model, problem = incumbent.model, incumbent.problem
        has_known_noise = problem.subsample.rows.noise.any()
        if not (problem.config.fits_length_scales and model.has_free_noise) or has_known_noise:
            return False
        has_many_rows = len(incumbent.objective.group_indices) > 1
        min_error = _MIN_ERROR_FRACTIONS[has_many_rows] * problem.target_second_moment
        return _compute_noise_floor(incumbent) > max(
            _MIN_FLOOR_RATIO * model.likelihood.variance, min_error
        )

    def generate_candidates(self, incumbent: FittedModel) -> Iterator[Candidate]:
        floor = _compute_noise_floor(incumbent)
        model = incumbent.model.with_noise_variance(floor)
        model.noise_kernel.noise_level_bounds = floor, max(floor, incumbent.problem.noise_bounds[1])
        grid = generate_initial_models(incumbent.problem, model)[-1][:_INITIAL_MODEL_COUNT]
        # Smoothing can gain in gaps even where there is no noise, so those are no test of noise.
        yield Candidate(
            "a noise floor",
            grid,
            is_warm_started=False,
            is_always_tested=True,
            is_tested_in_gaps=False,
        )


class RemovedNoiseFloor(Proposal):
    """Later steps may have explained the error that the floor accounted for."""

    def is_applicable(self, incumbent: FittedModel) -> bool:
        model = incumbent.model
        if not (incumbent.config.fits_length_scales and model.has_free_noise):
            return False
        floor = model.noise_kernel.noise_level_bounds[0]
        return floor > max(
            incumbent.problem.noise_bounds[0], _MIN_FLOOR_RATIO * _compute_noise_floor(incumbent)
        )

    def generate_candidates(self, incumbent: FittedModel) -> Iterator[Candidate]:
        model = incumbent.model.with_noise_variance(_compute_noise_floor(incumbent))
        model.noise_kernel.noise_level_bounds = incumbent.problem.noise_bounds
        yield Candidate("no noise floor", [model], is_tested_in_gaps=False)
