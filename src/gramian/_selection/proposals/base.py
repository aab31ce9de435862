"""The interface of a step in model selection."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import ClassVar, NamedTuple

from gramian._model.model import GPModel
from gramian._selection.state import FittedModel


class Candidate(NamedTuple):
    description: str  # for `summary()`; it identifies the candidate within its proposal
    initial_models: Sequence[GPModel]  # the most likely one is fitted
    fits_warps: bool = False  # whether that fit moves the warp parameters, which is costly
    is_warm_started: bool = True  # whether the initial models keep the incumbent's parameters
    # Whether it guards against a misspecified likelihood, and so is tested whatever its evidence.
    is_always_tested: bool = False
    is_tested_in_gaps: bool = True  # whether the test includes the buffered held-out rows
    extrapolates: bool = False  # whether its gain lies beyond the data, where no row is held out


class Proposal(ABC):
    """Generates candidates from the incumbent. It never fits and never accepts them."""

    # Whether to generate candidates from the best candidate in turn, as in a line search.
    is_iterative: ClassVar[bool] = False
    # Whether to try it again after other steps have lowered the held-out loss.
    is_repeatable: ClassVar[bool] = True

    @abstractmethod
    def is_applicable(self, incumbent: FittedModel) -> bool:
        """Return whether the user's parameters and the incumbent leave this step open."""

    def is_required(self, incumbent: FittedModel) -> bool:
        """Return whether the user asked for this step and the incumbent lacks it.

        The candidate with the highest evidence is then accepted without a test.
        """
        return False

    @abstractmethod
    def generate_candidates(self, incumbent: FittedModel) -> Iterator[Candidate]: ...
