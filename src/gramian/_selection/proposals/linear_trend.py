"""A linear trend in the active columns, with a Gaussian prior on its slopes."""

from collections.abc import Iterator

from gramian._model import structures
from gramian._selection.proposals.base import Candidate, Proposal
from gramian._selection.state import FittedModel

# With fewer rows than this beyond the slopes, an exact fit may be chance, and some noise remains.
_MIN_SPARE_ROWS, _MIN_NOISE_FRACTION = 5, 1e-6


class LinearTrend(Proposal):
    def is_applicable(self, incumbent: FittedModel) -> bool:
        return (
            incumbent.config.is_auto_selected("trend")
            and incumbent.objective.supports_long_range_terms
            and not incumbent.model.features.has_linear_trend
        )

    def generate_candidates(self, incumbent: FittedModel) -> Iterator[Candidate]:
        """The trend starts beside the incumbent's kernel, as nearly all of the signal, or of y."""
        model = incumbent.relaxed_model.with_linear_trend(incumbent.problem.target_second_moment)
        starts = [model, structures.with_scaled_signal(model, 1e-4)]
        if model.has_free_noise:
            problem, exact = (
                incumbent.problem,
                starts[1].with_noise_variance(1e-4 * model.likelihood.variance),
            )
            low, high = problem.noise_bounds
            if len(problem.subsample) < len(model.features.active_columns) + _MIN_SPARE_ROWS:
                low = max(low, _MIN_NOISE_FRACTION * problem.target_second_moment)
            exact.noise_kernel.noise_level_bounds = low, high
            starts.append(exact)
        yield Candidate("linear trend", starts, extrapolates=True)
