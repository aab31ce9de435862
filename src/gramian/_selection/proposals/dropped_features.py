"""Backward elimination of the inputs on which the posterior mean hardly depends."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gramian._data.prediction import PredictOptions
from gramian._model import structures
from gramian._selection.proposals.base import Candidate, Proposal
from gramian._selection.state import FittedModel
from gramian._solvers.exact import ExactPosterior
from gramian._utils.arrays import Array
from gramian._utils.statistics import compute_mean_std

# An input's share of the mean's variance, times n, over the squared error: a Wald statistic.
_WALD_THRESHOLDS = (8.0, 0.5)
_MAX_GROUPS = 600


def _compute_wald_statistics(incumbent: FittedModel) -> Array:
    """Return a statistic for each active column, summed over those that share its scale."""
    model, subsample = incumbent.model, incumbent.problem.subsample
    subsample = subsample.take(np.arange(min(len(subsample), _MAX_GROUPS)))
    dataset, X = subsample.transform_groups(model), model.embedding.transform(subsample.X)
    posterior = ExactPosterior.condition(model.latent_kernel, dataset)
    gradient = posterior.predict(dataset.X, PredictOptions(mean_gradient=True)).mean_gradient
    gradient = model.features.backpropagate_gradient(X, gradient)
    effects = (gradient * compute_mean_std(X)[1])[:, model.features.active_columns]
    group_variances = np.bincount(model.active_scale_groups, np.mean(effects**2, axis=0))
    squared_error = np.mean(posterior.compute_loo_residuals().errors ** 2) + 1e-300
    return (len(dataset) * group_variances / squared_error)[model.active_scale_groups]


@dataclass(frozen=True)
class DroppedFeatures(Proposal):
    """Refits cannot undo a choice of inputs, so with few rows it must be the last step."""

    for_few_rows: bool = False

    def is_applicable(self, incumbent: FittedModel) -> bool:
        is_screened = incumbent.config.fits_length_scales and incumbent.config.screen_inputs
        has_choice = bool(incumbent.model.active_scale_groups.max() > 0)
        return is_screened and has_choice and incumbent.needs_refits == self.for_few_rows

    def generate_candidates(self, incumbent: FittedModel) -> Iterator[Candidate]:
        model, statistics = incumbent.model, _compute_wald_statistics(incumbent)
        for threshold in _WALD_THRESHOLDS:
            is_kept = statistics >= min(threshold, statistics.max())
            if not is_kept.all():
                columns = model.features.active_columns
                count = len(model.find_source_features(columns[is_kept]))
                description = f"{count} active input{'s' * (count > 1)}"
                yield Candidate(
                    description, [structures.with_active_columns(model, columns[is_kept])]
                )
