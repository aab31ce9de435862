"""The text of a fitted surrogate's summary."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from gramian._data.dataset import Dataset
from gramian._data.frame_encoder import FrameEncoder
from gramian._model import structures
from gramian._model.model import GPModel
from gramian._predictors.gp import GPPredictor, SelectionStep, find_used_features
from gramian._predictors.pca import PCAPredictor
from gramian._selection.task import SingleOutputTask
from gramian._solvers.exact import compute_white_noise
from gramian._utils.arrays import IndexArray
from gramian._utils.statistics import subsample_rows

_STRUCTURE_DESCRIPTIONS = {
    "joint": "Matern",
    "product": "product of a Matern for each input",
    "additive": "Matern, plus one for each input alone",
    "two_scales": "sum of two Materns",
}
_MAX_LISTED_ITEMS = 8


def compute_mean_noise_variance(model: GPModel, dataset: Dataset) -> float:
    """Return the learned noise variance in the units of y, averaged over the rows."""
    X, y = subsample_rows(dataset.X), subsample_rows(dataset.y)
    multipliers = model.likelihood.compute_multipliers(model.embedding.transform(X))
    noise = compute_white_noise(model.evaluator, model.transform_inputs(X))
    noise += model.likelihood.variance * multipliers
    return float(np.nanmean(noise / model.output.compute_jacobian(y) ** 2))


def format_list(items: Sequence[Any] | IndexArray) -> str:
    extra_count = len(items) - _MAX_LISTED_ITEMS
    suffix = f" and {extra_count:,} more" if extra_count > 0 else ""
    return ", ".join(map(str, items[:_MAX_LISTED_ITEMS])) + suffix or "none"


def _format_lines(lines: dict[str, str]) -> str:
    return "\n".join(f"{name + ':':<11}{text}" for name, text in lines.items())


def format_scores(scores: Bunch, target: int | None) -> str:
    """Describe the scores of one target or, for None, their medians."""
    rmse, r2, coverage, inlier_rmse = (
        np.median(scores[name]) if target is None else scores[name][target]
        for name in ("rmse", "r2", "coverage", "inlier_rmse")
    )
    text = f"RMSE {rmse:.3g}, R2 {r2:.4f}, 95% intervals cover {coverage:.1%}"
    if inlier_rmse < 0.999 * rmse:
        text += f"; RMSE {inlier_rmse:.3g} without the outliers"
    return _format_lines({"Held out": text + " (medians of the targets)" * (target is None)})


def _describe_history(history: list[SelectionStep]) -> dict[str, str]:
    """Describe the accepted steps with their change in held-out loss, and list the rejected."""

    def describe_step(step: SelectionStep) -> str:
        if step.status == "required":
            return f"{step.description} (required)"
        return (
            f"{step.description} (CRPS {step.crps_ratio - 1:+.1%}, RMSE {step.rmse_ratio - 1:+.1%})"
        )

    accepted = [step for step in history if step.status != "rejected"]
    rejected = dict.fromkeys(step.description for step in history)
    for step in accepted:
        rejected.pop(step.description, None)
    return {
        "Accepted": f"\n{'':<11}".join(map(describe_step, accepted)) or "none",
        "Rejected": "; ".join(rejected) or "none",
    }


def format_column_types(encoder: FrameEncoder) -> str:
    """Describe how the columns that are not numbers were read."""
    columns = zip(encoder.labels, encoder.column_types, encoder.categories, strict=True)
    descriptions = [
        f"{name} as {f'{len(levels):,} {kind} levels' if levels else f'{kind}s'}"
        for name, kind, levels in columns
        if kind != "number"
    ]
    return _format_lines({"Read": ", ".join(descriptions)})


def _describe_features(gps: list[GPPredictor], names: Sequence[Any]) -> dict[str, str]:
    used = find_used_features(gps)
    return {
        "Inputs": format_list([names[index] for index in used]),
        "Ignored": format_list([names[index] for index in np.setdiff1d(range(len(names)), used)]),
    }


def format_pca_summary(pca: PCAPredictor, row_count: int, names: Sequence[Any]) -> str:
    outliers = np.unique(np.concatenate([gp.outliers for gp in pca.components]))
    lines = {
        "Rows": f"{row_count:,}",
        **_describe_features(pca.components, names),
        "Output": f"{pca.n_targets:,} targets, as {len(pca.components)} principal components",
        "Outliers": format_list(outliers),
    }
    return _format_lines(lines)


def format_gp_summary(gp: GPPredictor, task: SingleOutputTask, names: Sequence[Any]) -> str:
    model, features = gp.model, gp.model.features

    def format_columns(columns: Any) -> str:
        return format_list([names[index] for index in model.find_source_features(columns)])

    trend = "linear" if features.has_linear_trend else "constant"
    if task.config.has_low_fidelity:
        trend += f", plus {gp.rho:.4g} times the given one"
    if features.effect_columns:
        trend += f", plus random effects of {format_columns(features.effect_columns)}"
    kernel = repr(model.kernel)
    if task.config.kernel is None:
        structure = _STRUCTURE_DESCRIPTIONS[structures.get_structure(model.kernel)]
        kernel = f"{structure}, nu = {structures.get_primary_matern(model.kernel).nu:g}"
    noise = f"std {compute_mean_noise_variance(model, task.dataset) ** 0.5:.3g}"
    if model.heteroscedastic_noise:
        noise += f", varying with {format_columns(model.noise_columns)}"
    noise += ", not Gaussian" * bool(gp.noise_distribution)
    local_scale = ", and by the errors nearby" if gp.calibrator.local_scale else ""
    lines = {
        "Rows": f"{len(task.dataset):,}, solved {'exactly' if gp.is_exact else 'approximately'}",
        **_describe_features([gp], names),
        "Warped": format_columns(np.flatnonzero(features.is_warped)),
        "Output": str(model.output),
        "Trend": trend,
        "Kernel": kernel,
        "Noise": noise,
        "Outliers": format_list(gp.outliers),
        "Variances": f"times {gp.calibrator.scale:.2g}{local_scale}",
        **(_describe_history(gp.history) if gp.history else {}),
    }
    return _format_lines(lines)
