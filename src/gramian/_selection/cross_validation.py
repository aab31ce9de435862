"""Held-out predictions of a subsample's rows, by which models are compared."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gramian._core import engine
from gramian._data.dataset import Dataset
from gramian._data.prediction import Prediction, PredictOptions, Residuals, concatenate_predictions
from gramian._model.model import GPModel
from gramian._optimization.objectives import BlockLikelihood, Objective
from gramian._optimization.subsample import GroupedSubsample
from gramian._selection.criterion import HeldOutLoss, compute_normal_crps
from gramian._solvers.exact import ExactPosterior
from gramian._solvers.kriging import compute_neighbor_residuals
from gramian._utils.arrays import Array, IndexArray, Mask
from gramian._utils.neighbors import Metric, Neighbors, exclude_self
from gramian._utils.statistics import compute_mean_std
from gramian.kernels._engine_kernel import compile_kernel, is_compilable

_MAX_GLOBAL_GROUPS, _MAX_SCORED_GROUPS = 1_000, 3_000

_LOCAL_NEIGHBORS = 40
_BUFFERED_FRACTION, _MAX_BUFFER_SIZE = 0.15, 400
_FOLD_COUNT = 5


def find_buffered_neighbors(
    tree: engine.Tree, Z: Array, neighbor_count: int, row_count: int
) -> Neighbors:
    """Return the nearest neighbors of training points Z beyond buffers of nearer ones.

    The buffers grow geometrically along Z, up to a twentieth of the tree's `row_count` points.
    """
    sizes = np.geomspace(2, min(_MAX_BUFFER_SIZE, row_count // 20), len(Z)).astype(np.int64)
    ranks = sizes[:, None] + np.arange(neighbor_count)
    indices, sq_distances = tree.search(Z, int(ranks.max()) + 1)
    return np.take_along_axis(indices, ranks, 1), np.take_along_axis(sq_distances, ranks, 1)


def _find_local_neighbors(metric: Metric, Z: Array, count: int) -> IndexArray:
    """Return conditioning sets for the first `count` points of Z. The last few are buffered."""
    tree, split = metric.build_tree(Z), count - int(_BUFFERED_FRACTION * count)
    nearest = exclude_self(tree.search(Z[:split], _LOCAL_NEIGHBORS + 1)[0], np.arange(split))
    return np.vstack(
        [nearest, find_buffered_neighbors(tree, Z[split:count], _LOCAL_NEIGHBORS, len(Z))[0]]
    )


class HeldOutPrediction(NamedTuple):
    """Predictions of z for the rows of the scored groups, each made without its group."""

    rows: Dataset  # as `GPModel.transform_targets` returns them
    mean: Array
    latent_variance: Array
    noise: Array  # known and learned

    @property
    def residuals(self) -> Residuals:
        return Residuals(self.rows.y - self.mean, self.latent_variance + self.noise + 1e-300)


@dataclass(frozen=True, eq=False)
class CrossValidator:
    """Scores the first groups of `subsample`, which are a random sample of it.

    Up to 1,000 groups, a prediction is the exact leave-one-out one. Beyond that it mirrors the
    approximate solver: it is the more certain of a global prediction, from 1,000 random groups,
    and a local one, from the nearest of all groups. Some of those are buffered, so that
    accuracy in gaps counts too.
    """

    subsample: GroupedSubsample

    @cached_property
    def scored(self) -> GroupedSubsample:
        return self.subsample.take(np.arange(min(len(self.subsample), _MAX_SCORED_GROUPS)))

    @cached_property
    def unbuffered_count(self) -> int:
        """How many scored groups, the first ones, are predicted from their nearest neighbors."""
        count = len(self.scored)
        return count - int(_BUFFERED_FRACTION * count) * (count > _MAX_GLOBAL_GROUPS)

    @cached_property
    def is_unbuffered(self) -> Mask:
        """For each scored row, whether it is in one of those groups."""
        return self.scored.groups.group_indices < self.unbuffered_count

    def _predict_groups(self, model: GPModel) -> tuple[Array, Array]:
        """Return the held-out latent mean and variance of each scored group."""
        dataset, count = self.subsample.transform_groups(model), len(self.scored)
        posterior = ExactPosterior.condition(
            model.latent_kernel, dataset.take(slice(_MAX_GLOBAL_GROUPS))
        )
        parts = [posterior.predict_loo()]
        if count > _MAX_GLOBAL_GROUPS:
            options = PredictOptions(variance=True)
            parts.append(posterior.predict(dataset.X[_MAX_GLOBAL_GROUPS:count], options))
        prediction = concatenate_predictions(parts, 0)
        mean, variance = prediction.mean, prediction.variance
        if count > _MAX_GLOBAL_GROUPS and is_compilable(model.latent_kernel):
            kernel, indices = compile_kernel(model.latent_kernel), np.arange(count)
            neighbors = _find_local_neighbors(model.build_metric(dataset.X), dataset.X, count)
            local = compute_neighbor_residuals(kernel, dataset, neighbors, indices)
            local_variance = (local.variances - dataset.noise[:count]).clip(0)
            mean = np.where(local_variance < variance, dataset.y[:count] - local.errors, mean)
            variance = np.minimum(local_variance, variance)
        return mean, variance + model.compute_nugget(dataset.X[:count])

    def predict(self, model: GPModel) -> HeldOutPrediction:
        """Return the held-out predictions with the parameters of `model`."""
        mean, variance = self._predict_groups(model)
        rows, indices = model.transform_targets(self.scored.rows), self.scored.groups.group_indices
        noise = model.likelihood.compute_noise(rows)
        return HeldOutPrediction(rows, mean[indices], variance[indices], noise)

    @cached_property
    def _folds(self) -> IndexArray:
        return np.arange(len(self.subsample)) % _FOLD_COUNT

    @cached_property
    def fold_objectives(self) -> list[Objective]:
        """For each fold, the exact likelihood of the other folds."""
        return [
            BlockLikelihood.from_blocks(self.subsample, np.flatnonzero(self._folds != fold)[None])
            for fold in np.unique(self._folds)
        ]

    def predict_by_folds(self, fold_models: Sequence[GPModel]) -> HeldOutPrediction:
        """Predict the rows of each fold with the model that was fitted without that fold."""
        parts = [self.predict(model) for model in fold_models]
        row_folds = self._folds[self.scored.groups.group_indices]
        fields = np.array([part[1:] for part in parts])[row_folds, :, np.arange(len(row_folds))]
        return HeldOutPrediction(parts[0].rows, *fields.T)

    def compute_loss(
        self, model: GPModel, prediction: HeldOutPrediction, optimism: float
    ) -> HeldOutLoss:
        """Score `prediction` as a user would get it: in y's units, and after calibration.

        Errors are multiplied by `optimism`.
        """
        y, output, residuals = self.scored.rows.y, model.output, prediction.residuals
        # Scaled by the mean absolute residual, which a single large one does not dominate.
        variance = residuals.variances * np.abs(residuals.standardized).mean() ** 2 * np.pi / 2
        noise = prediction.noise - prediction.rows.noise
        correction = output.fit_mean_correction(y, prediction.mean, noise) + noise
        z = Prediction(prediction.mean + output.mean_correction_factor * correction, variance)
        moments, y_std = output.inverse_transform_prediction(z), compute_mean_std(y)[1]
        errors = optimism * (y - moments.mean) / y_std
        crps = compute_normal_crps(errors, optimism * moments.std / y_std + 1e-100)
        sum_by_group = self.scored.groups.sum_by_group
        if noise_model := model.heteroscedastic_noise:  # which hardly moves the mean
            crps *= compute_akaike_optimism(noise_model.parameter_count, len(y)) ** 0.5
        return HeldOutLoss(sum_by_group(crps), sum_by_group(errors**2))


def compute_akaike_optimism(parameter_count: float, row_count: int) -> float:
    """Return the root of Akaike's final prediction error over the expected error of a fit."""
    fraction = min(parameter_count / row_count, 0.5)
    return np.sqrt((1 + fraction) / (1 - fraction))
