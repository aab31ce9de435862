"""Neighbors from a row's own category, so that an approximate solver sees its random effect."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gramian._selection.proposals.base import Candidate, Proposal
from gramian._selection.state import FittedModel


class GroupNeighbors(Proposal):
    is_repeatable = False

    def is_applicable(self, incumbent: FittedModel) -> bool:
        is_approximate = len(incumbent.objective.group_indices) > 1
        model = incumbent.model
        return (
            is_approximate and len(model.groups_neighbors) > 0 and not model.groups_neighbors.any()
        )

    def generate_candidates(self, incumbent: FittedModel) -> Iterator[Candidate]:
        """The likelihood does not depend on the metric, so the held-out loss alone decides."""
        model = incumbent.model
        mask = np.arange(len(model.effect_variances)) == model.effect_variances.argmax()
        yield Candidate(
            "neighbors by category",
            [replace(model, groups_neighbors=mask)],
            is_always_tested=True,
            is_tested_in_gaps=False,
        )
