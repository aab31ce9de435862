"""One length scale for all numeric columns, in units of their standard deviations."""

from collections.abc import Iterator
from dataclasses import replace

from gramian._model import structures
from gramian._selection.objective_selection import select_initial_models
from gramian._selection.proposals.base import Candidate, Proposal
from gramian._selection.reference import generate_initial_models
from gramian._selection.state import FittedModel


class SharedLengthScale(Proposal):
    is_repeatable = False

    def is_applicable(self, incumbent: FittedModel) -> bool:
        """With many rows for each length scale, sharing them gains nothing."""
        model = incumbent.model
        is_joint = (
            incumbent.config.fits_length_scales
            and structures.get_structure(model.kernel) == "joint"
        )
        return is_joint and incumbent.needs_refits and bool(model.active_scale_groups.any())

    def generate_candidates(self, incumbent: FittedModel) -> Iterator[Candidate]:
        model, problem = incumbent.model, incumbent.problem
        groups = model.get_scale_groups()
        groups[model.features.active_columns] = -1
        grid = generate_initial_models(problem, replace(model, scale_groups=groups))[-1]
        yield Candidate(
            "a shared length scale",
            select_initial_models(problem, grid),
            is_warm_started=False,
            is_always_tested=True,
        )
