"""The rows that hyperparameters are fitted to, grouped by replicated input."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from gramian._data.dataset import Dataset
from gramian._data.replicates import ReplicateGroups
from gramian._model.model import GPModel
from gramian._utils.arrays import Array, IndexArray

_MIN_REPLICATE_VARIANCE = 1e-15  # of a standardized y


class WithinGroupLikelihood(NamedTuple):
    """The likelihood of replicates about their group means."""

    value: float = 0.0
    quadratic_form: float = 0.0
    gradient: float = 0.0  # by the log noise variance, as is the next
    information: float = 0.0


class ReplicateStatistics(NamedTuple):
    """Sufficient statistics of the transformed targets, with an element for each group."""

    means: Array
    within_group_ss: Array  # the sum of squares about the mean
    counts: Array
    known_noise: Array  # the mean over the group's rows
    noise_multipliers: Array
    log_jacobians: Array  # the sum over the group's rows

    def compute_mean_noise(self, noise_variance: float) -> Array:
        """Return the noise variance of each group's mean."""
        return (self.known_noise + noise_variance * self.noise_multipliers) / self.counts

    def compute_within_group_likelihood(
        self, noise_variance: float, weights: Array
    ) -> WithinGroupLikelihood:
        """Return the sum over the groups, each counted `weights` times."""
        if not (is_replicated := self.counts > 1).any():
            return WithinGroupLikelihood()
        weights, dof = weights[is_replicated], self.counts[is_replicated] - 1
        learned_noise = noise_variance * self.noise_multipliers[is_replicated]
        variances = self.known_noise[is_replicated] + learned_noise + _MIN_REPLICATE_VARIANCE
        quadratic_forms = self.within_group_ss[is_replicated] / variances
        deviances = dof * np.log(2 * np.pi * variances) + quadratic_forms + np.log(dof + 1)
        fractions = learned_noise / variances
        return WithinGroupLikelihood(
            value=-0.5 * np.sum(weights * deviances),
            quadratic_form=np.sum(weights * quadratic_forms),
            gradient=0.5 * np.sum(weights * (quadratic_forms - dof) * fractions),
            information=0.5 * np.sum(weights * dof * fractions**2),
        )


@dataclass(frozen=True, eq=False)
class GroupedSubsample:
    """Untransformed rows in random order, so that the first groups are a random sample too."""

    rows: Dataset
    groups: ReplicateGroups

    def __len__(self) -> int:
        return len(self.groups)

    @cached_property
    def X(self) -> Array:
        """The input of each group."""
        groups = self.groups
        return self.rows.X if groups.has_no_replicates else self.rows.X[groups.first_indices]

    def take(self, indices: IndexArray) -> Self:
        """Return the groups at `indices`, which must be increasing."""
        groups = self.groups
        if groups.has_no_replicates:
            return type(self)(
                self.rows.take(indices), ReplicateGroups.from_singletons(len(indices))
            )
        new_indices = np.full(len(self), -1)
        new_indices[indices] = np.arange(len(indices))
        rows = np.flatnonzero(new_indices[groups.group_indices] >= 0)
        first_indices = np.searchsorted(rows, groups.first_indices[indices])
        new_groups = ReplicateGroups(first_indices, new_indices[groups.group_indices[rows]])
        return type(self)(self.rows.take(rows), new_groups)

    def compute_statistics(self, model: GPModel) -> ReplicateStatistics:
        rows, sum_by_group = model.transform_targets(self.rows), self.groups.sum_by_group
        counts = sum_by_group().astype(float)
        means = sum_by_group(rows.y) / counts
        multipliers = model.likelihood.compute_row_multipliers(rows.X[self.groups.first_indices])
        return ReplicateStatistics(
            means=means,
            within_group_ss=sum_by_group((rows.y - means[self.groups.group_indices]) ** 2),
            counts=counts,
            known_noise=sum_by_group(rows.noise) / counts,
            noise_multipliers=np.broadcast_to(multipliers, len(self)),
            log_jacobians=sum_by_group(model.output.compute_log_jacobian(self.rows.y)),
        )

    def transform_groups(self, model: GPModel) -> Dataset:
        """Return a row for each group, as a solver sees it."""
        Z, statistics = model.transform_inputs(self.X), self.compute_statistics(model)
        noise = statistics.compute_mean_noise(model.likelihood.variance) + model.compute_nugget(Z)
        return Dataset(X=Z, y=statistics.means, noise=noise)
