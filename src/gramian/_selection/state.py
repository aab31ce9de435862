"""What model selection knows of the data, and of a fitted model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import Any

import numpy as np

from gramian._data.dataset import Dataset
from gramian._data.frame_encoder import CategoricalFeature
from gramian._model.input_transforms import CategoryEmbedding
from gramian._model.model import GPModel
from gramian._model.parameters import ParameterVector
from gramian._model.priors import build_priors, compute_log_subset_prior
from gramian._model.structures import DataScales
from gramian._optimization.hyperparameters import FitResult, fit_hyperparameters
from gramian._optimization.objectives import Objective
from gramian._optimization.subsample import GroupedSubsample
from gramian._selection.config import SurrogateConfig
from gramian._selection.criterion import HeldOutLoss
from gramian._selection.cross_validation import (
    CrossValidator,
    HeldOutPrediction,
    compute_akaike_optimism,
)
from gramian._utils.arrays import Array

# With fewer groups for each parameter, leave-one-out errors are too optimistic to correct by a
# formula, and the parameters are refitted without each fold.
_MIN_GROUPS_PER_PARAMETER, _MAX_REFITTED_GROUPS = 15, 400
SEARCH_TOLERANCE, FINAL_TOLERANCE = 1.5e-3, 5e-4  # gains in log likelihood, per row
_COARSE_TOLERANCE = 5e-3
# A learned embedding is chosen by a search that no refit repeats, so in a comparison each of its
# coordinates counts as this many further parameters.
_EMBEDDING_PENALTY = 3
_NULL_GAIN = 0.3  # in log likelihood: less than a useless parameter gains


@dataclass(frozen=True, eq=False, kw_only=True)
class SelectionProblem:
    config: SurrogateConfig
    subsample: GroupedSubsample
    dataset: Dataset  # all rows, since an output transform must be defined for all
    embedding: CategoryEmbedding  # of the reference model
    categorical_features: Sequence[CategoricalFeature]
    target_second_moment: float  # of z
    noise_bounds: Any  # of the reference model
    on_step: Callable[[], object]

    @cached_property
    def validator(self) -> CrossValidator:
        return CrossValidator(self.subsample)

    @cached_property
    def _scales_cache(self) -> dict[Any, DataScales]:
        return {}

    def get_data_scales(self, model: GPModel) -> DataScales:
        features = model.features
        key = model.embedding, features.active_columns.tobytes(), features.warp_parameters.tobytes()
        if key not in self._scales_cache:
            scales = DataScales.from_model(model, self.subsample.X, self.target_second_moment)
            self._scales_cache[key] = scales
        return self._scales_cache[key]

    def build_parameters(self, model: GPModel, fits_warps: bool = False) -> ParameterVector:
        """Return the model's free parameters. Those of a user's kernel have flat priors."""
        parameters = ParameterVector.from_model(model, include_warps=fits_warps)
        if self.config.kernel is not None:
            return parameters
        return parameters.with_priors(build_priors(model, self.get_data_scales(model)))

    def fit(
        self,
        objective: Objective,
        model: GPModel,
        *,
        fits_warps: bool = False,
        tolerance: float = SEARCH_TOLERANCE,
        incumbent_value: float = -inf,
        parent: FittedModel | None = None,
    ) -> FittedModel:
        """Fit the parameters of `model`. `tolerance` is per row."""
        n = objective.row_count
        result = fit_hyperparameters(
            objective,
            self.build_parameters(model, fits_warps and objective.supports_long_range_terms),
            tolerance=max(tolerance * n, min(_NULL_GAIN, _COARSE_TOLERANCE * n)),
            incumbent_value=incumbent_value,
            on_step=self.on_step,
        )
        evidence = result.evidence + compute_log_subset_prior(model)
        return FittedModel(self, objective, result._replace(evidence=evidence), parent)


@dataclass(frozen=True, eq=False)
class FittedModel:
    """A model with fitted parameters. Its held-out predictions are computed on demand."""

    problem: SelectionProblem
    objective: Objective
    result: FitResult
    parent: FittedModel | None  # the model from whose parameters the fit started

    @property
    def model(self) -> GPModel:
        return self.result.model

    @property
    def config(self) -> SurrogateConfig:
        return self.problem.config

    @property
    def data_scales(self) -> DataScales:
        return self.problem.get_data_scales(self.model)

    @property
    def _unoptimized_parameter_count(self) -> int:
        """Of those that a refit does not move."""
        warp_count = int(self.model.features.is_warped.sum())
        has_fixed_warps = "warp" not in self.result.parameters.blocks
        return self.model.prefitted_parameter_count + warp_count * has_fixed_warps

    @property
    def parameter_count(self) -> int:
        return len(self.result.parameters) + self._unoptimized_parameter_count

    @property
    def needs_refits(self) -> bool:
        problem = self.problem
        parameter_count = len(self.result.parameters)
        if self.config.fits_length_scales:
            parameter_count = problem.embedding.n_features + 2
        return (
            3
            <= len(problem.subsample)
            < min(_MIN_GROUPS_PER_PARAMETER * parameter_count, _MAX_REFITTED_GROUPS)
        )

    @cached_property
    def loo_prediction(self) -> HeldOutPrediction:
        return self.problem.validator.predict(self.model)

    @cached_property
    def _fold_models(self) -> list[GPModel]:
        """The model fitted without each fold, from a start that has not seen that fold either."""
        parameters, models = self.result.parameters, []
        for fold, objective in enumerate(self.problem.validator.fold_objectives):
            start = parameters.values
            if self.parent:
                start = start + _compute_parameter_shift(parameters, self.parent, fold)
            tolerance = _COARSE_TOLERANCE * objective.row_count
            models.append(
                fit_hyperparameters(objective, parameters, start=start, tolerance=tolerance).model
            )
        return models

    @cached_property
    def _fold_shifts(self) -> list[dict[str, Array]]:
        """For each fold, by how much the slots of each block differ from the full fit's."""

        def get_slots(model: GPModel) -> dict[str, Array]:
            blocks = ParameterVector.from_model(model).blocks
            return {name: block.slots for name, block in blocks.items()}

        slots = get_slots(self.model)
        return [
            {name: values - slots[name] for name, values in get_slots(model).items()}
            for model in self._fold_models
        ]

    @cached_property
    def _refit_prediction(self) -> HeldOutPrediction:
        return self.problem.validator.predict_by_folds(self._fold_models)

    @property
    def held_out_prediction(self) -> HeldOutPrediction:
        return self._refit_prediction if self.needs_refits else self.loo_prediction

    def _compute_akaike_optimism(self, extra_count: float = 0) -> float:
        """Account for the parameters of the mean that `held_out_prediction` has not refitted."""
        noise = self.model.heteroscedastic_noise
        count = (
            extra_count
            + self._unoptimized_parameter_count
            - (noise.parameter_count if noise else 0)
        )
        count += 0 if self.needs_refits else self.result.effective_parameter_count
        return compute_akaike_optimism(count, len(self.problem.subsample.rows))

    @cached_property
    def held_out_loss(self) -> HeldOutLoss:
        optimism = self._compute_akaike_optimism(
            _EMBEDDING_PENALTY * self.model.embedding.parameter_count
        )
        return self.problem.validator.compute_loss(self.model, self.held_out_prediction, optimism)

    @property
    def relaxed_model(self) -> GPModel:
        """The model from which to start a candidate that may explain what is now noise.

        With few rows a noise floor only reflects overfitting, so it is removed. With many it
        corrects a misspecified likelihood, and stays.
        """
        model = self.model.with_noise_variance(self.model.likelihood.variance)
        if self.needs_refits and model.has_free_noise:
            model.noise_kernel.noise_level_bounds = self.problem.noise_bounds
        return model

    def estimate_optimism(self) -> float:
        """Return the error at new points over the leave-one-out error."""
        optimism = self._compute_akaike_optimism()
        if not self.needs_refits:
            return optimism
        refit_error, loo_error = (
            np.abs(prediction.residuals.errors).sum() + 1e-300
            for prediction in (self._refit_prediction, self.loo_prediction)
        )
        return optimism * max(1, refit_error / loo_error)


def _compute_parameter_shift(parameters: ParameterVector, parent: FittedModel, fold: int) -> Array:
    """Return what to add to `parameters`, which start from `parent`, to start from its refit."""
    shifts, parts = parent._fold_shifts[fold], []
    for name, block in parameters.blocks.items():
        shift = shifts.get(name, np.zeros(len(block.slots)))
        if (
            name in shifts
            and name.startswith(("length_scale", "amplitude"))
            and parent.config.fits_length_scales
        ):
            all_columns = np.zeros(parent.model.features.n_columns)
            all_columns[parent.model.features.active_columns] = shift
            shift = all_columns[parameters.model.features.active_columns]
        parts.append(block.sum_derivatives(shift) / block.sum_derivatives(np.ones(len(shift))))
    return np.concatenate(parts)
