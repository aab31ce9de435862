"""Selects the principal components by which many correlated targets are modeled."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import eigh, svd
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import chdtri, ndtri

from gramian._predictors.gp import GPPredictor
from gramian._predictors.pca import PCABasis, PCAPredictor
from gramian._utils.arrays import Array
from gramian._utils.statistics import compute_mean_std, is_nonconstant, subsample_indices

MIN_PCA_TARGETS = 30
_MAX_DECOMPOSED_ROWS, _FOLD_COUNT = 2_000, 5
_BATCH_SIZE, _MAX_COMPONENTS, _MAX_RESIDUAL_COMPONENTS = 4, 100, 128
_HARD_THRESHOLD = 2.858  # times the median singular value (Gavish and Donoho 2014)
_MAX_TRUNCATION_FRACTION = 0.1  # of the prediction error, below which no component is added
_MAX_UNEXPLAINED_FRACTION = 0.7  # of the variance of a component that counts as predictable
# Over a target's std. Without it, the easiest targets of a noise-free field take all components.
_MIN_UNEXPLAINED_STD = 0.003
_TRUNCATION_COVERAGE = 0.96  # of the 95% intervals for the truncation errors
_ROUNDOFF_FRACTION = 1e-12  # of the total variance
# The size of the pilot GP's problem, and the noise-to-signal variance ratios that it chooses from.
_MAX_PILOT_ROWS, _MAX_PILOT_TARGETS, _MAX_PILOT_EVALUATIONS = 200, 200, 25
_NOISE_RATIOS = np.logspace(-8, 3, 23)


def _compute_principal_axes(rows: Array) -> tuple[Array, Array]:
    """Return the variance along each principal direction of `rows`, and those directions."""
    _, singular_values, directions = svd(rows, full_matrices=False)
    return singular_values**2 / len(rows), directions


def _standardize_columns(values: Array) -> Array:
    mean, std = compute_mean_std(values)
    return (values - mean) / std * is_nonconstant(values)


def _count_signal_components(variances: Array) -> int:
    return int(np.sum(variances > _HARD_THRESHOLD**2 * np.median(variances)))


class _PilotGP:
    """GPs of all targets that share one RBF kernel, and therefore one eigendecomposition.

    Each target has its own maximum-likelihood signal variance and entry of `_NOISE_RATIOS`.
    `X` (rows, features) and `y` (rows, targets) are standardized, and no target is constant.
    """

    def __init__(self, log_length_scales: Array, X: Array, y: Array) -> None:
        self.X = X / np.exp(log_length_scales)
        self.gram = np.exp(-cdist(self.X, self.X, "sqeuclidean") / 2)
        eigenvalues, self.eigenvectors = eigh(self.gram, driver="evd")
        rotated_y, spectra = self.eigenvectors.T @ y, eigenvalues + _NOISE_RATIOS[:, None]
        signal_variances = (1 / spectra) @ rotated_y**2 / len(y)  # (ratios, targets)
        losses = np.log(signal_variances) + np.log(spectra).mean(axis=1, keepdims=True)
        best = losses.argmin(axis=0), np.arange(y.shape[1])
        self.loss, self.signal_variances = losses[best].mean(), signal_variances[best]
        self.inverse_spectra = 1 / spectra[best[0]].T  # (rows, targets)
        self.weights = self.eigenvectors @ (rotated_y * self.inverse_spectra)

    def compute_loss_and_gradient(self) -> tuple[float, Array]:
        """Return -2 log likelihood per entry of y, and its gradient in the log length scales."""
        adjoint = (self.eigenvectors * self.inverse_spectra.sum(axis=1)) @ self.eigenvectors.T
        adjoint -= (self.weights / self.signal_variances) @ self.weights.T
        adjoint *= self.gram / self.weights.size
        laplacian = np.diag(adjoint.sum(axis=1)) - adjoint
        return self.loss, 2 * np.sum(self.X * (laplacian @ self.X), axis=0)

    def compute_rmse_bound(self) -> Array:
        """Return an upper 95% confidence bound on each target's leave-one-out RMSE.

        The degrees of freedom are Satterthwaite's. They are near 1 where one row dominates the
        residuals, as in the tail of a moving peak, whose error at new points is much larger.
        """
        squares = (self.weights / (self.eigenvectors**2 @ self.inverse_spectra)) ** 2
        dof = squares.sum(axis=0) ** 2 / np.sum(squares**2, axis=0)
        return np.sqrt(squares.mean(axis=0) * dof / chdtri(dof, 0.95))


def _estimate_unexplained_std(X: Array, y: Array) -> Array:
    """Return the std of each column of y that X does not predict, over that column's own std."""
    fractions, is_varying = np.ones(y.shape[1]), is_nonconstant(y)
    if not is_varying.any():
        return fractions
    X, y = _standardize_columns(X), _standardize_columns(y[:, is_varying])
    sample = y[:, subsample_indices(y.shape[1], _MAX_PILOT_TARGETS)]
    initial = np.full(X.shape[1], np.log(X.shape[1]) / 2)
    optimized = minimize(
        lambda theta: _PilotGP(theta, X, sample).compute_loss_and_gradient(),
        initial,
        jac=True,
        method="L-BFGS-B",
        bounds=np.add.outer(initial, [-5, 5]),
        options={"maxfun": _MAX_PILOT_EVALUATIONS, "ftol": 1e-3},
    ).x
    # The isotropic kernel serves a target that depends on features which most targets ignore.
    bounds = [_PilotGP(theta, X, y).compute_rmse_bound() for theta in (initial, optimized)]
    fractions[is_varying] = np.maximum(np.min(bounds, axis=0), _MIN_UNEXPLAINED_STD)
    return fractions


@dataclass(frozen=True, eq=False)
class PCADecomposition:
    """The principal components of a sample of the rows, each target over its unexplained std.

    As in factor analysis, that scale makes the noise isotropic and is independent of units. The
    target's own std would weight a target that is only noise as highly as a predictable one.
    """

    basis: PCABasis
    variances: Array
    rows: Array

    @classmethod
    def fit(cls, X: Array, y: Array, seed: int, component_count: int | None = None) -> Self:
        """`component_count` is the number of components that are kept, if that is fixed."""
        rng = np.random.default_rng(seed)
        indices = rng.choice(len(y), min(len(y), _MAX_DECOMPOSED_ROWS), replace=False)
        X, y = X[indices], y[indices]
        (mean, std), rows = compute_mean_std(y), _standardize_columns(y)
        fractions = _estimate_unexplained_std(X[:_MAX_PILOT_ROWS], y[:_MAX_PILOT_ROWS])
        if component_count:
            # The truncated signal is unexplained too. Without its mean variance, a few nearly
            # noise-free targets would determine all the components.
            kept = _compute_principal_axes(rows / fractions)[1][:component_count]
            residuals = rows - (rows / fractions) @ kept.T @ kept * fractions
            excess = np.maximum(np.mean(residuals**2, axis=0) - fractions**2, 0)
            fractions = np.sqrt(fractions**2 + excess.mean())
        scale, rows = std * fractions, rows / fractions
        variances, directions = _compute_principal_axes(rows)
        basis = PCABasis(mean=mean, scale=scale * is_nonconstant(y), directions=directions)
        return cls(basis, variances, rows)

    @property
    def is_correlated(self) -> bool:
        """Whether a quarter as many components as targets explain half, and some exceed noise.

        The targets are standardized for this, as one predictable target can dominate `variances`.
        """
        variances = _compute_principal_axes(_standardize_columns(self.rows))[0]
        explained = variances[: self.rows.shape[1] // 4].sum()
        has_signal = len(self.rows) < MIN_PCA_TARGETS or _count_signal_components(variances) > 0
        return bool(explained > variances.sum() / 2) and has_signal

    def compute_held_out_residuals(self, component_count: int) -> Array:
        """Return the truncation error of each row under a basis that was fitted without it."""
        folds, residuals = np.arange(len(self.rows)) % _FOLD_COUNT, self.rows.copy()
        scores = self.rows @ self.basis.directions.T  # fewer columns than a wide table has
        for fold in np.unique(folds) if len(folds) > 1 else []:
            directions = _compute_principal_axes(scores[folds != fold])[1][:component_count]
            directions = directions @ self.basis.directions
            residuals[folds == fold] -= self.rows[folds == fold] @ directions.T @ directions
        return residuals


def _select_components(
    variances: Array, fit_components: Callable[[range], list[GPPredictor]]
) -> list[GPPredictor]:
    """Return the GPs of the components up to the last predictable one, and at least one GP.

    Batches are fitted until the truncation error is negligible, or the second half of a batch is
    unpredictable.
    """
    rank = int(np.sum(variances > _ROUNDOFF_FRACTION * variances.sum()))
    candidates = range(np.clip(rank, 1, _MAX_COMPONENTS))
    components: list[GPPredictor] = []
    for start in candidates[::_BATCH_SIZE]:
        components += fit_components(candidates[start : start + _BATCH_SIZE])
        errors = np.array([gp.expected_squared_error for gp in components])
        is_predictable = errors < _MAX_UNEXPLAINED_FRACTION * variances[: len(errors)]
        if (
            variances[len(errors) :].sum() <= _MAX_TRUNCATION_FRACTION * errors.sum()
            or not is_predictable[-_BATCH_SIZE // 2 :].any()
        ):
            break
    return components[: np.flatnonzero(is_predictable).max(initial=0) + 1]


def fit_pca_predictor(
    decomposition: PCADecomposition,
    component_count: int | None,
    fit_components: Callable[[range], list[GPPredictor]],
) -> PCAPredictor:
    """`fit_components` fits the GPs of a range of components. A count of None is selected."""
    basis, variances = decomposition.basis, decomposition.variances
    if component_count:
        components = fit_components(range(min(component_count, len(variances))))
    else:
        components = _select_components(variances, fit_components)
    residuals = decomposition.compute_held_out_residuals(len(components))
    # Their size varies between points, and the intervals must cover them overall.
    squares = residuals**2 / (np.mean(residuals**2, axis=0) + 1e-300)
    residuals *= max(1, np.quantile(squares, _TRUNCATION_COVERAGE) ** 0.5 / ndtri(0.975))
    variances, directions = _compute_principal_axes(residuals)
    loadings, remainder = np.split(
        np.sqrt(variances[:, None]) * directions * basis.scale, [_MAX_RESIDUAL_COMPONENTS]
    )
    # The mean and the directions are regressions on noisy rows. Their sampling error is in the
    # held-out residuals, and is a latent error, so that share of the noise is moved to the signal.
    signal, noise = np.split(loadings, [_count_signal_components(variances)])
    share = (len(components) + 1) / (len(residuals) + len(components) + 1)
    return PCAPredictor(
        basis=replace(basis, directions=basis.directions[: len(components)].copy()),
        components=components,
        residual_loadings=np.vstack([signal, share**0.5 * noise, (1 - share) ** 0.5 * noise]),
        signal_residual_count=len(loadings),
        residual_variance=np.sum(remainder**2, axis=0),
    )
