"""A line search over the smoothness nu of the default kernel."""

from collections.abc import Iterator
from math import inf

from gramian._model import structures
from gramian._selection.config import is_auto
from gramian._selection.proposals.base import Candidate, Proposal
from gramian._selection.state import FittedModel

NU_GRID = (0.5, 1.5, 2.5, 3.5, 4.5, inf)
# A smooth function gives a rougher kernel longer length scales, and most of all beside the RBF.
_LENGTH_SCALE_RATIOS, _RBF_LENGTH_SCALE_RATIOS = (1, 0.5), (1, 0.5, 0.25, 0.12)


class Smoothness(Proposal):
    is_iterative = True

    def is_applicable(self, incumbent: FittedModel) -> bool:
        return incumbent.config.kernel is None and is_auto(incumbent.config.nu)

    def generate_candidates(self, incumbent: FittedModel) -> Iterator[Candidate]:
        """Yield the next smoother and the next rougher kernel, but not the one it came from."""
        nu, previous_nu = (
            structures.get_primary_matern(fitted.model.kernel).nu
            for fitted in (incumbent, incumbent.parent or incumbent)
        )
        smoother, rougher = [v for v in NU_GRID if v > nu][:1], [v for v in NU_GRID if v < nu][-1:]
        # An approximate likelihood overrates smoothness, as it sees no dense rows or no gaps.
        is_approximate = len(incumbent.objective.group_indices) > 1
        for new_nu in smoother * (previous_nu <= nu) + rougher * (previous_nu >= nu):
            ratios = _RBF_LENGTH_SCALE_RATIOS if inf in (nu, new_nu) else _LENGTH_SCALE_RATIOS
            exponent = 1 if new_nu > nu else -1
            models = [
                structures.with_nu(incumbent.model, new_nu, ratio**exponent) for ratio in ratios
            ]
            yield Candidate(
                f"nu = {new_nu:g}", models, is_always_tested=is_approximate and new_nu < nu
            )
