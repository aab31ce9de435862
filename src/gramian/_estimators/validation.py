"""Leave-one-out predictions and scores of a fitted surrogate."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtri
from sklearn.utils import Bunch

from gramian._data.prediction import TargetPrediction, concatenate_predictions
from gramian._estimators.multi_output import (
    MultiOutputTask,
    Predictors,
    get_gp_predictors,
    get_pca_predictor,
)
from gramian._predictors.base import compute_normal_quantiles
from gramian._utils.arrays import Array, IndexArray
from gramian._utils.statistics import compute_mean_std

_MAX_SCORED_VALUES, _MIN_SCORED_ROWS = 200_000, 2_000
_SCORE_NAMES = "rmse", "r2", "coverage", "inlier_rmse"


@dataclass(frozen=True)
class Validator:
    task: MultiOutputTask
    predictors: Predictors
    # Maps training rows to the std that the low-fidelity model adds to each target, if any.
    compute_low_fidelity_std: Callable[[IndexArray], Array] | None

    def predict_loo(
        self,
        rows: IndexArray,
        deviates: Array,
        include_noise: bool = True,
        include_known_noise: bool = False,
    ) -> tuple[TargetPrediction, Array]:
        """Return the moments at training `rows`, and quantiles as `Predictor` defines them."""
        low_fidelity_std = self.compute_low_fidelity_std and self.compute_low_fidelity_std(rows)
        moments, quantiles = [], []
        for index, (gp, task) in enumerate(self.task.iter_outputs(self.predictors)):
            z = gp.predict_loo(task.dataset, rows, include_noise)
            if include_known_noise:
                z.variance[:] += np.nan_to_num(
                    gp.model.transform_targets(task.dataset.take(rows)).noise
                )
            if low_fidelity_std is not None:
                z.variance[:] += (low_fidelity_std[:, index] / gp.model.output.scale) ** 2
            moments.append(gp.compute_moments(z))
            quantiles.append(gp.compute_quantiles(z, deviates))
        if pca := get_pca_predictor(self.predictors):
            prediction = pca.combine_components(moments, include_noise)
            return prediction, compute_normal_quantiles(prediction, deviates)
        return concatenate_predictions(moments, -1), np.concatenate(quantiles, -1)

    def compute_scores(self) -> Bunch:
        """Return arrays with a score for each target. Errors are scaled by the fit's optimism.

        Excluded outliers count in all scores but `inlier_rmse`.
        """
        y, gps = self.task.dataset.y, get_gp_predictors(self.predictors)
        if len(y) == 1:
            return Bunch(**dict.fromkeys(_SCORE_NAMES, np.full(y.shape[1], np.nan)))
        count = min(len(y), max(_MIN_SCORED_ROWS, _MAX_SCORED_VALUES // y.shape[1]))
        rows = np.random.default_rng(0).choice(len(y), count, replace=False)
        # A few outliers can hold most of the error, so all are scored, with sampling weights.
        outliers = np.unique(np.concatenate([gp.outliers for gp in gps]))
        rows = np.append(np.setdiff1d(rows, outliers), outliers)
        weights = np.ones(len(rows))
        weights[: len(rows) - len(outliers)] = (len(y) - len(outliers)) / (
            len(rows) - len(outliers)
        )
        prediction, interval = self.predict_loo(
            rows, ndtri([0.025, 0.975]), include_known_noise=True
        )
        optimism: Any = np.array([gp.calibrator.optimism for gp in gps])
        is_inlier: Any = np.transpose([~np.isin(rows, gp.outliers) for gp in gps])
        if get_pca_predictor(self.predictors):
            errors = np.array([gp.expected_squared_error for gp in gps]) + 1e-300
            optimism, is_inlier = (
                np.average(optimism, weights=errors),
                is_inlier.all(axis=1, keepdims=True),
            )
        y, scale = y[rows], compute_mean_std(y[rows])[1]
        errors = np.where(is_inlier, optimism, 1) * (y - prediction.mean)
        new_y = prediction.mean + errors
        is_covered = (interval[:, 0] <= new_y) & (new_y <= interval[:, 1])
        compute_mean, squares = partial(np.average, axis=0, weights=weights), (errors / scale) ** 2
        variance = compute_mean((y / scale - compute_mean(y / scale)) ** 2)
        return Bunch(
            rmse=scale * np.sqrt(compute_mean(squares)),
            r2=1 - compute_mean(squares) / (variance + 1e-30),
            coverage=compute_mean(is_covered),
            inlier_rmse=scale
            * np.sqrt(compute_mean(squares * is_inlier) / compute_mean(is_inlier)),
        )
