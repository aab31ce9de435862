"""Learned coordinates for categories, so that similar ones share their data."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gramian._optimization.category_embedding import MAX_EMBEDDED_CATEGORIES, fit_category_embedding
from gramian._selection.objective_selection import select_initial_models
from gramian._selection.proposals.base import Candidate, Proposal
from gramian._selection.reference import (
    build_reference_model,
    generate_initial_models,
    pool_singleton_categories,
)
from gramian._selection.state import FittedModel

_MIN_ROWS_PER_CATEGORY = 4
_MAX_COLUMNS = 12  # the search is quadratic in their number


class LearnedCategoryEmbedding(Proposal):
    is_repeatable = False

    def is_applicable(self, incumbent: FittedModel) -> bool:
        """It starts again from the reference model, so it comes first."""
        return incumbent.config.fits_length_scales

    def generate_candidates(self, incumbent: FittedModel) -> Iterator[Candidate]:
        problem, reference = incumbent.problem, incumbent.model
        rows, embedding = problem.subsample.rows, reference.embedding
        pooled_codes = {
            feature.column: pool_singleton_categories(
                rows.X[:, feature.column].astype(np.int64), feature.category_count
            )
            for feature in problem.categorical_features
            if not feature.is_ordered
        }
        pooled_codes = {
            column: codes
            for column, codes in pooled_codes.items()
            if 2
            < codes.max() + 1
            <= min(MAX_EMBEDDED_CATEGORIES, len(rows) / _MIN_ROWS_PER_CATEGORY)
        }
        if not 0 < len(pooled_codes) <= _MAX_COLUMNS:
            return
        embedding = fit_category_embedding(rows, embedding, pooled_codes)
        model = build_reference_model(problem.config, problem.dataset, embedding)[0]
        groups = model.get_scale_groups()
        is_learned = np.isin(embedding.source_features, list(pooled_codes))
        groups[is_learned] = np.flatnonzero(is_learned)
        model = replace(model, scale_groups=groups, intercept_variance=reference.intercept_variance)
        model = replace(
            model,
            features=replace(model.features, has_linear_trend=reference.features.has_linear_trend),
        )
        grid = generate_initial_models(problem, model)[-1]
        yield Candidate(
            "learned category embedding",
            select_initial_models(problem, grid),
            is_warm_started=False,
        )
