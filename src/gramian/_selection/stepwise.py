"""Stepwise model selection: evidence ranks the candidates, and held-out loss accepts them."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from math import inf
from typing import NamedTuple

import numpy as np

from gramian._model.model import GPModel
from gramian._optimization.hyperparameters import select_by_profile_likelihood
from gramian._optimization.lbfgs import validate_bounds
from gramian._optimization.objectives import Objective
from gramian._predictors.gp import SelectionStep
from gramian._selection import criterion, proposals
from gramian._selection.config import is_auto
from gramian._selection.objective_selection import (
    SEARCH_BLOCK_SIZE,
    allows_vecchia_objective,
    build_block_objective,
    build_final_objective,
    build_search_blocks,
    build_vecchia_objective,
    estimate_screening_loss,
    is_at_roundoff_limit,
    select_initial_models,
)
from gramian._selection.proposals.base import Candidate, Proposal
from gramian._selection.reference import generate_initial_models
from gramian._selection.state import (
    FINAL_TOLERANCE,
    SEARCH_TOLERANCE,
    FittedModel,
    SelectionProblem,
)
from gramian._utils.parallel import limit_blas_threads

# The Vecchia likelihood is kept while `estimate_screening_loss` is below these. No smoothness
# can undo the first.
_MAX_INITIAL_SCREENING_LOSS, _MAX_SCREENING_LOSS = 1.5, 0.15
# A proposal is tried again once the held-out CRPS has fallen to this fraction.
_RETRY_CRPS_RATIO = 0.95
_MAX_PASSES = 3
# The least gain in log evidence is 1 for each added parameter, within this range.
_MIN_EVIDENCE_GAIN, _STRONG_EVIDENCE_GAIN = 0.1, 3.0


def _remove_trend(model: GPModel) -> GPModel:
    """Each Vecchia conditional would estimate a trend anew, and so hide long length scales."""
    features = replace(model.features, has_linear_trend=False)
    return replace(model, features=features, intercept_variance=0.0, trend_variance=0.0)


def _fit_best_start(
    problem: SelectionProblem, objective: Objective, models: Sequence[GPModel]
) -> FittedModel:
    """Fit the most likely of `models`, with the trend that `objective` can identify."""
    if objective.supports_long_range_terms:
        add_trend = problem.config.add_required_trend
        models = [add_trend(model, problem.target_second_moment) for model in models]
    else:
        models = list(map(_remove_trend, models))
    return problem.fit(objective, select_by_profile_likelihood(objective, models))


def fit_reference_model(problem: SelectionProblem, model: GPModel) -> FittedModel:
    """Fit `model` from a grid of initial values, on the objective that suits the data."""
    validate_bounds(model.kernel)
    starts = [
        select_initial_models(problem, grid) for grid in generate_initial_models(problem, model)
    ]
    blocks = build_block_objective(problem, starts[0][0], 2, SEARCH_BLOCK_SIZE)
    fits = [_fit_best_start(problem, blocks, models) for models in starts]
    best = np.argmax([fitted.result.evidence for fitted in fits])
    fitted = fits[best]
    if not allows_vecchia_objective(problem, model):
        return fitted
    vecchia = build_vecchia_objective(problem, fitted.model)
    local = _fit_best_start(problem, vecchia, [fitted.model, *starts[best]])
    if estimate_screening_loss(problem, local.model) < _MAX_INITIAL_SCREENING_LOSS:
        return local
    return _fit_best_start(
        problem, build_search_blocks(problem, local.model), [local.model, fitted.model]
    )


class _FittedCandidate(NamedTuple):
    candidate: Candidate
    fitted: FittedModel


@dataclass
class StepwiseSelector:
    incumbent: FittedModel
    history: list[SelectionStep] = field(default_factory=list)
    tolerance: float = SEARCH_TOLERANCE
    # For each proposal that was applied, the CRPS ratio of the steps that were accepted since.
    _crps_ratios: dict[Proposal, float] = field(default_factory=dict)

    def _rank_candidates(self, proposal: Proposal, is_required: bool) -> list[_FittedCandidate]:
        """Fit the proposal's candidates, and return them by decreasing evidence.

        An iterative proposal goes on from its best candidate while the evidence rises.
        """
        problem, objective = self.incumbent.problem, self.incumbent.objective
        fits: dict[str, _FittedCandidate] = {}
        best, origin = self.incumbent, None
        while best is not origin and (origin is None or proposal.is_iterative):
            origin = best
            for candidate in proposal.generate_candidates(origin):
                if candidate.description in fits:
                    continue
                # The Occam penalty of a candidate is at least about half the best model's.
                bound = (best.result.log_posterior + best.result.evidence) / 2
                may_stop_early = candidate.is_warm_started and not (
                    is_required or candidate.is_always_tested
                )
                fitted = problem.fit(
                    objective,
                    select_by_profile_likelihood(objective, candidate.initial_models),
                    fits_warps=candidate.fits_warps,
                    tolerance=self.tolerance,
                    incumbent_value=bound if may_stop_early else -inf,
                    parent=origin if candidate.is_warm_started else None,
                )
                fits[candidate.description] = _FittedCandidate(candidate, fitted)
                if fitted.result.evidence > best.result.evidence:
                    best = fitted
                    if proposal.is_iterative:
                        break
        return sorted(fits.values(), key=lambda item: -item.fitted.result.evidence)

    def _test_candidate(self, candidate: Candidate, fitted: FittedModel) -> SelectionStep:
        incumbent = self.incumbent
        added_count = fitted.parameter_count - incumbent.parameter_count
        is_more_complex = added_count > 0
        gain = fitted.result.evidence - incumbent.result.evidence
        has_evidence = gain > np.clip(added_count, _MIN_EVIDENCE_GAIN, _STRONG_EVIDENCE_GAIN)
        if has_evidence:
            minimum = criterion.MORE_COMPLEX if is_more_complex else criterion.WITH_EVIDENCE
            minimum = criterion.EXTRAPOLATING if candidate.extrapolates else minimum
        elif candidate.is_always_tested:
            regularizes = incumbent.needs_refits and not is_more_complex
            minimum = criterion.REGULARIZING if regularizes else criterion.WITHOUT_EVIDENCE
        else:
            return SelectionStep(description=candidate.description, status="rejected")
        count = None if candidate.is_tested_in_gaps else fitted.problem.validator.unbuffered_count
        before, after = (state.held_out_loss.take(slice(count)) for state in (incumbent, fitted))
        is_accepted = criterion.accept_candidate(before, after, minimum)
        crps_ratio, mse_ratio = np.sum(after, axis=1) / (np.sum(before, axis=1) + 1e-300)
        return SelectionStep(
            description=candidate.description,
            status="accepted" if is_accepted else "rejected",
            crps_ratio=float(crps_ratio),
            rmse_ratio=float(np.sqrt(mse_ratio)),
        )

    def apply_proposal(self, proposal: Proposal) -> None:
        """Replace the incumbent by each of the ranked candidates that passes the test."""
        is_required = proposal.is_required(self.incumbent)
        ranking = self._rank_candidates(proposal, is_required)
        for rank, (candidate, fitted) in enumerate(ranking):
            if is_required and rank == 0:
                step = SelectionStep(description=candidate.description, status="required")
            else:
                step = self._test_candidate(candidate, fitted)
            self.history.append(step)
            if step.status != "rejected":
                self.incumbent, ratio = fitted, 0 if is_required else step.crps_ratio
                self._crps_ratios = {key: ratio * value for key, value in self._crps_ratios.items()}
        self._crps_ratios[proposal] = 1.0

    def apply_proposals(self, sequence: Sequence[Proposal]) -> None:
        """Apply `sequence` in order, and again the steps that later gains may have changed."""
        for proposal in _MAX_PASSES * [*sequence]:
            incumbent, ratio = self.incumbent, self._crps_ratios.get(proposal)
            is_due = ratio is None or (proposal.is_repeatable and ratio < _RETRY_CRPS_RATIO)
            is_open = (
                is_due and proposal.is_applicable(incumbent) and not is_at_roundoff_limit(incumbent)
            )
            if is_open or proposal.is_required(incumbent):
                self.apply_proposal(proposal)

    def revise_objective(self) -> None:
        """Rebuild the search objective, which depends on the incumbent's metric and smoothness."""
        incumbent, problem, model = self.incumbent, self.incumbent.problem, self.incumbent.model
        if len(incumbent.objective.group_indices) == 1:
            return
        is_local = not incumbent.objective.supports_long_range_terms
        if is_local and is_auto(problem.config.n_fit_neighbors):
            is_local = not is_at_roundoff_limit(incumbent)
            is_local = is_local and estimate_screening_loss(problem, model) < _MAX_SCREENING_LOSS
        objective = (build_vecchia_objective if is_local else build_search_blocks)(problem, model)
        self.incumbent = _fit_best_start(problem, objective, [model])
        if type(objective) is not type(incumbent.objective):
            self._crps_ratios.clear()

    def refit_final_model(self) -> None:
        """Refit the incumbent to a larger objective, which may show what the smaller did not."""
        incumbent, objective = self.incumbent, build_final_objective(self.incumbent)
        if (
            objective.row_count <= incumbent.objective.row_count
            and len(objective.group_indices) == 1
        ):
            return
        self.tolerance, self._crps_ratios = FINAL_TOLERANCE, {}
        # One large block is the only task, so BLAS gets the threads.
        with nullcontext() if len(objective.group_indices) == 1 else limit_blas_threads():
            self.incumbent = incumbent.problem.fit(
                objective, incumbent.model, tolerance=self.tolerance
            )
            if (
                objective.supports_long_range_terms
                and objective.row_count > 2 * incumbent.objective.row_count
            ):
                self.apply_proposals(proposals.FINAL_PROPOSALS)


def select_model(reference: FittedModel) -> tuple[FittedModel, list[SelectionStep]]:
    """Return the selected model, and the steps that were tried."""
    selector = StepwiseSelector(reference)
    # Small solves would wake BLAS's threads, which then spin beside the engine's.
    with limit_blas_threads():
        selector.apply_proposals(proposals.INITIAL_PROPOSALS)
        selector.revise_objective()
        selector.apply_proposals(proposals.PROPOSALS)
    selector.refit_final_model()
    with limit_blas_threads():
        selector.apply_proposals(proposals.FEW_ROWS_PROPOSALS)
    return selector.incumbent, selector.history
