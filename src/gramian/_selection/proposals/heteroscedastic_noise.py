"""A noise variance that depends on numeric columns and on categories.

Its logarithm is regressed on the squared held-out residuals: a gamma GLM with forward selection.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import orth

from gramian._model.likelihoods import HeteroscedasticNoise, scale_to_unit_interval
from gramian._model.model import GPModel
from gramian._selection.config import is_auto
from gramian._selection.proposals.base import Candidate, Proposal
from gramian._selection.state import FittedModel
from gramian._utils import linalg as la
from gramian._utils.arrays import Array
from gramian._utils.statistics import is_nonconstant

_MAX_COLUMNS, _MAX_CATEGORIES = 5, 64
_MAX_SQUARED_RESIDUAL = 16.0  # standardized, so that no single row shapes the noise
_RIDGE_PENALTY, _SCORING_STEPS = 0.1, 12
_MAX_ROWS = 20_000
_MAX_SKEWNESS, _MAX_SKEWNESS_Z_SCORE = 0.4, 3.0


class _NoiseRegression(NamedTuple):
    """Squared errors have the mean latent_variance + noise_variance * exp(basis @ coefficients)."""

    squared_errors: Array
    latent_variance: Array
    noise_variance: float
    max_ratio: float = _MAX_SQUARED_RESIDUAL

    def compute_ratios(self, log_multipliers: Array) -> tuple[Array, Array]:
        """Return the clipped squared standardized residuals, and their variances."""
        variances = self.latent_variance + self.noise_variance * np.exp(log_multipliers)
        return np.minimum(self.squared_errors / variances, self.max_ratio), variances

    def fit(self, basis: Array) -> tuple[Array, float]:
        """Return the coefficients, by Fisher scoring, and their log likelihood."""
        coefficients, penalty = np.zeros(basis.shape[1]), _RIDGE_PENALTY * np.eye(basis.shape[1])
        for _ in range(_SCORING_STEPS):
            ratios, variances = self.compute_ratios(basis @ coefficients)
            jacobian = basis * (1 - self.latent_variance / variances)[:, None]
            gradient = (ratios - 1) @ jacobian - _RIDGE_PENALTY * coefficients
            step = np.linalg.solve(la.matmul(jacobian.T, jacobian) + penalty, gradient)
            coefficients += step / max(1, np.abs(basis @ step).max() / 2)
        return coefficients, -0.5 * np.sum(np.log(variances) + ratios)


def _select_terms(
    regression: _NoiseRegression, terms: dict[int, Array], is_required: bool
) -> tuple[dict[int, Array], float]:
    """Add `terms`, each a basis, by a score test while the BIC improves.

    Returns the coefficients of the selected terms, and the intercept.
    """
    basis = np.ones((len(regression.squared_errors), 1))
    selected: list[int] = []
    coefficients, log_likelihood = regression.fit(basis)
    orthonormal = {key: orth(term - term.mean(axis=0)) for key, term in terms.items()}
    while len(selected) < min(_MAX_COLUMNS, len(terms)):
        ratios = regression.compute_ratios(basis @ coefficients)[0]
        scores = {key: np.sum((ratios @ Q) ** 2) - 2 * Q.shape[1] for key, Q in orthonormal.items()}
        key = max(scores, key=scores.__getitem__)
        new_basis = np.hstack([basis, terms[key]])
        new_coefficients, new_log_likelihood = regression.fit(new_basis)
        penalty = orthonormal.pop(key).shape[1] * np.log(len(basis)) / 2 + np.log(len(terms))
        if new_log_likelihood < log_likelihood + penalty and (selected or not is_required):
            break
        basis, coefficients, log_likelihood = new_basis, new_coefficients, new_log_likelihood
        selected.append(key)
    parts = np.split(coefficients, np.cumsum([1, *(terms[key].shape[1] for key in selected)]))
    return dict(zip(selected, parts[1:-1], strict=True)), coefficients[0]


def _is_skewed(residuals: Array, predictions: Array) -> bool:
    """Return whether standardized `residuals` are skewed among the lower or the higher predictions.

    Estimated weights bias a weighted mean unless the noise is symmetric (Carroll and Ruppert 1988).
    """
    for half in np.array_split(residuals[np.argsort(predictions)], 2):
        cubes = ((half - half.mean()) / (half.std() + 1e-300)) ** 3
        if abs(cubes.mean()) > max(_MAX_SKEWNESS, _MAX_SKEWNESS_Z_SCORE * np.sqrt(6 / len(half))):
            return True
    return False


def _fit_noise(incumbent: FittedModel, is_required: bool) -> GPModel | None:
    """Return the incumbent with the regressed noise, or None if no column explains it."""
    model, prediction, rows = incumbent.model, incumbent.loo_prediction, slice(_MAX_ROWS)
    X, embedding = prediction.rows.X[rows], model.embedding
    # Half of the latent variance is left to the noise, which could otherwise vanish beside it.
    fixed_variance = (prediction.latent_variance / 2 + prediction.rows.noise)[rows] + 1e-300
    regression = _NoiseRegression(
        prediction.residuals.errors[rows] ** 2, fixed_variance, model.likelihood.variance
    )
    columns = np.arange(model.features.n_columns)
    low, high = np.quantile(X[:, columns], [0.005, 0.995], axis=0)
    centers, half_ranges = (low + high) / 2, (high - low) / 2
    is_numeric = is_nonconstant(np.array([low, high])) & ~embedding.find_categorical_outputs(
        columns
    )
    terms = {
        column: scale_to_unit_interval(X[:, [column]], centers[column], half_ranges[column])
        ** np.arange(1, 4)
        for column in columns[is_numeric].tolist()
    }
    for column, points in zip(embedding.columns, embedding.embeddings, strict=True):
        if column in embedding.code_columns and 1 < len(points) <= _MAX_CATEGORIES:
            code_index = embedding.get_code_index(column)
            terms[code_index] = np.eye(len(points))[X[:, code_index].astype(np.int64)]
    selected, offset = _select_terms(regression, terms, is_required)
    if not selected:
        return None
    effects = np.sum([terms[key] @ selected[key] for key in selected], axis=0)
    ratios = regression.compute_ratios(offset + effects)[0]
    residuals = np.copysign(np.sqrt(ratios), prediction.residuals.errors[rows])
    if is_skewed := _is_skewed(residuals, prediction.mean[rows]):
        # Rare large residuals are then the noise itself, and clipping would hide their variance.
        selected_terms = {key: terms[key] for key in selected}
        selected, offset = _select_terms(
            regression._replace(max_ratio=np.inf), selected_terms, True
        )
    numeric = np.array([key for key in selected if key < len(columns)], dtype=np.int64)
    codes = [key for key in selected if key >= len(columns)]
    noise = HeteroscedasticNoise(
        columns=numeric,
        centers=centers[numeric],
        half_ranges=half_ranges[numeric],
        coefficients=np.array([selected[key] for key in numeric.tolist()]).reshape(-1, 3).T,
        offset=offset,
        code_columns=codes,
        category_effects=[selected[key] for key in codes],
        parameter_count=sum(map(len, selected.values())) - len(codes),
    )
    mean = noise.compute_multipliers(X).mean()
    if not is_skewed:
        model = model.with_noise_variance(mean * model.likelihood.variance)
    noise = replace(noise, offset=offset - np.log(mean), weights_rows=not is_skewed)
    return replace(model, heteroscedastic_noise=noise)


class VaryingNoise(Proposal):
    is_iterative = True  # the residuals improve with the noise

    def is_applicable(self, incumbent: FittedModel) -> bool:
        config = incumbent.config
        is_open = is_auto(config.varying_noise) or config.is_required("varying_noise")
        return is_open and incumbent.model.has_free_noise

    def is_required(self, incumbent: FittedModel) -> bool:
        is_constant = incumbent.model.heteroscedastic_noise is None
        return incumbent.config.is_required("varying_noise") and is_constant

    def generate_candidates(self, incumbent: FittedModel) -> Iterator[Candidate]:
        is_revision = incumbent.model.heteroscedastic_noise is not None
        if model := _fit_noise(incumbent, incumbent.config.is_required("varying_noise")):
            description = "revised varying noise" if is_revision else "varying noise"
            is_unweighted = bool(
                model.heteroscedastic_noise and not model.heteroscedastic_noise.weights_rows
            )
            yield Candidate(description, [model], is_always_tested=is_unweighted)
