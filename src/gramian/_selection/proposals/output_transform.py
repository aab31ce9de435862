"""The logarithm of y, or of its distance from a bound."""

# Distances of the origin beyond an end of y's range, over the distance from there to the median.
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gramian._model.output_transforms import AffineTransform, OutputTransform, ShiftedLogTransform
from gramian._optimization.hyperparameters import select_by_profile_likelihood
from gramian._selection.config import is_auto
from gramian._selection.proposals.base import Candidate, Proposal
from gramian._selection.state import FittedModel
from gramian._utils.arrays import Array

_ORIGIN_OFFSETS = (0.03, 0.3, 3.0)
_MAX_TIED_FRACTION = 0.05  # of y at that end: a logarithm would only magnify the ties
# A logarithm makes the noise of the small values count, so a start with more noise is added.
_NOISY_START_FRACTION = 5e-3


def _generate_log_transforms(y: Array) -> Iterator[OutputTransform]:
    """Yield transforms toward either end of y. A positive y gets no origin below 0."""
    median = float(np.median(y))
    for sign in 1, -1:
        end = sign * float(np.min(sign * y))
        origins = [end - offset * (median - end) for offset in _ORIGIN_OFFSETS]
        if sign * end > 0:
            origins = [0.0, *(origin for origin in origins if sign * origin > 0)]
        if np.mean(y == end) <= max(_MAX_TIED_FRACTION, 2 / len(y)) and median != end:
            yield from (ShiftedLogTransform.fit(y, origin, sign) for origin in origins)


class LogOutput(Proposal):
    def is_applicable(self, incumbent: FittedModel) -> bool:
        config = incumbent.config
        has_known_noise = (
            not is_auto(config.noise_level) or incumbent.problem.subsample.rows.noise.any()
        )
        return (
            config.is_auto_selected("output_transform")
            and config.normalize_y
            and not has_known_noise
        )

    def generate_candidates(self, incumbent: FittedModel) -> Iterator[Candidate]:
        model, problem = incumbent.relaxed_model, incumbent.problem
        outputs = [
            AffineTransform.fit(problem.dataset.y),
            *_generate_log_transforms(problem.dataset.y),
        ]
        models = [
            replace(model, output=output) for output in outputs if str(output) != str(model.output)
        ]
        noise_variance = _NOISY_START_FRACTION * problem.target_second_moment
        if 1e-5 * noise_variance < model.likelihood.variance < noise_variance:
            models += [start.with_noise_variance(noise_variance) for start in models]
        if models:
            best = select_by_profile_likelihood(incumbent.objective, [*models, model])
            if best.output is not model.output:
                yield Candidate(str(best.output), [best])
