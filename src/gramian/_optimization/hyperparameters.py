"""Maximum a posteriori estimation of a model's parameters, and the Laplace evidence."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import inf
from typing import NamedTuple

import numpy as np
from sklearn.base import clone

from gramian._model.model import GPModel
from gramian._model.parameters import ParameterVector
from gramian._optimization.objectives import Objective
from gramian._optimization.trust_region import Iterate, maximize_trust_region
from gramian._utils import linalg as la
from gramian._utils.arrays import Array
from gramian.kernels import Product, Sum
from gramian.kernels._operators import find_free_parameters, split_operands
from gramian.kernels._parameters import Role

_MAX_STEPS = 40
_FLAT_PRIOR_SCALE = 2.0  # stands in for a flat prior's in the Occam factor


class FitResult(NamedTuple):
    model: GPModel
    parameters: ParameterVector  # of the initial model
    log_posterior: float  # with the prior density relative to its mode
    evidence: float  # the Laplace approximation of the log marginal likelihood of the model
    effective_parameter_count: float  # of those that the data determine, and not the prior


def fit_hyperparameters(
    objective: Objective,
    parameters: ParameterVector,
    *,
    tolerance: float,
    start: Array | None = None,
    incumbent_value: float = -inf,
    on_step: Callable[[], object] = lambda: None,
) -> FitResult:
    """Maximize the objective plus the log prior, as `maximize_trust_region` describes."""

    def evaluate(theta: Array) -> Iterate:
        on_step()
        result = objective.evaluate(parameters.build_model(theta), derivatives=parameters)
        if result.gradient is None or not np.isfinite(result.information).all():
            return Iterate(theta, -inf, 0 * theta, np.zeros((len(theta),) * 2))
        log_prior, gradient, precisions = parameters.prior.evaluate(theta)
        information = result.information + np.diag(precisions)
        return Iterate(
            theta, float(result.value + log_prior), result.gradient + gradient, information
        )

    optimum = maximize_trust_region(
        evaluate,
        parameters.values if start is None else start,
        parameters.bounds,
        tolerance=tolerance,
        max_steps=_MAX_STEPS,
        incumbent_value=incumbent_value,
    )
    model = parameters.build_model(optimum.theta)
    information = optimum.information - np.diag(parameters.prior.evaluate(optimum.theta)[2])
    scales = np.where(np.isinf(parameters.prior.scale), _FLAT_PRIOR_SCALE, parameters.prior.scale)
    # The data's precision over the prior's, along each principal direction.
    ratios = la.eigh(information * scales * scales[:, None])[0].clip(0)
    # Parameters outside the vector are taken as well determined, as in Schwarz's criterion.
    other_count = model.prefitted_parameter_count
    other_count += int(model.features.is_warped.sum()) * ("warp" not in parameters.blocks)
    occam_penalty = (np.log1p(ratios).sum() + other_count * np.log(objective.row_count)) / 2
    effective_count = float(np.sum(ratios / (1 + ratios)))
    return FitResult(
        model, parameters, optimum.value, optimum.value - occam_penalty, effective_count
    )


def _has_free_variances(model: GPModel) -> bool:
    """Return whether each summand of the kernel is proportional to one free hyperparameter."""
    for summand in split_operands(model.kernel, Sum):
        variances = find_free_parameters(summand, Role.AMPLITUDE, Role.NOISE)
        operands = split_operands(summand, Product)
        if len(variances) != 1 or not any(variances[0][0] is operand for operand in operands):
            return False
    return True


def _scale_variances(model: GPModel, scale: float) -> GPModel:
    """Return the model with all free variances times `scale`. A fit restores their bounds."""
    kernel = clone(model.kernel)
    for leaf, parameter in find_free_parameters(kernel, Role.AMPLITUDE, Role.NOISE):
        setattr(leaf, parameter.name, scale * np.asarray(getattr(leaf, parameter.name)))
    return replace(
        model,
        kernel=kernel,
        trend_variance=scale * model.trend_variance,
        effect_variances=scale * model.effect_variances,
    )


def select_by_profile_likelihood(objective: Objective, models: Sequence[GPModel]) -> GPModel:
    """Return the most likely of the unfitted `models`, with its overall variance profiled out."""
    if len(models) == 1:
        return models[0]
    is_scalable = not objective.subsample.rows.noise.any() and _has_free_variances(models[0])
    values, scales, n = [], [], objective.row_count
    for model in models:
        result = objective.evaluate(model)
        scale = result.quadratic_form / n if is_scalable and result.quadratic_form > 0 else 1
        values.append(np.fmax(result.value + n * (scale - 1 - np.log(scale)) / 2, -inf))
        scales.append(scale)
    best = int(np.argmax(values))
    return models[best] if scales[best] == 1 else _scale_variances(models[best], scales[best])
