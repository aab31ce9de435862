"""What every acquisition rule needs: the model, its runs, the space and distances in it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from gramian._data.frame_encoder import FrameEncoder
from gramian._estimators.base import BaseRegressor
from gramian._utils.arrays import Array, IndexArray, Mask, iter_row_slices
from gramian._utils.statistics import compute_mean_std
from gramian.design._embedding import DistanceEmbedding, NeighborIndex
from gramian.design._feasibility import FeasibilityModel
from gramian.design._levels import UntriedLevels
from gramian.design._space import Box, CandidateTable, Space, encode_table, is_box

MIN_CANDIDATE_COUNT = 2_048
CANDIDATES_PER_POINT = 16
MIN_RUN_DISTANCE = 1e-4  # in the unit cube; a closer point duplicates the run
MAX_CHUNK_SIZE = 2**19  # values in the input or output of one call to `predict`
MIN_PROBE_COUNT, MAX_PROBE_COUNT = 8, 64  # for each column's elementary effects
PROBE_BUDGET = 2**14  # for all columns together
MIN_COLUMN_WEIGHT = 0.05


def require_candidates(batch_size: int, available_count: int) -> None:
    """Raise ValueError if fewer than `batch_size` candidates are available."""
    if available_count < batch_size:
        raise ValueError(
            f"n={batch_size}, but space has only {available_count} points that were not run."
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class DesignProblem:
    """The state of one call to `suggest`. All points are encoded by `encoder`."""

    model: BaseRegressor
    encoder: FrameEncoder  # the model's, with untried levels appended
    space: Space
    X: Array  # (n, d), the model's training rows
    y: Array  # (n, n_targets)
    failed: Array  # (k, d), runs that gave no valid y
    failed_rows: IndexArray  # the rows of X that are among `failed`
    candidates: Array  # (m, d), distinct points of the space
    rng: np.random.Generator

    @classmethod
    def from_arguments(
        cls, model: BaseRegressor, space: Any, avoid: Any, batch_size: int, rng: np.random.Generator
    ) -> Self:
        """Validate and encode the arguments of `suggest`, and generate candidates."""
        (X, y), encoder = model.get_training_data(), model.get_encoder()
        failed = X[:0]
        if avoid is not None and len(avoid) > 0:
            encoder, failed = encode_table(model, encoder, avoid, "avoid")
        if is_box(space, X.shape[1]):
            space = Box.from_argument(space, encoder, X)
            encoder = space.encoder
        else:
            encoder, points = encode_table(model, encoder, space, "space")
            space = CandidateTable.from_points(space, points, encoder, X)
        candidate_count = max(MIN_CANDIDATE_COUNT, CANDIDATES_PER_POINT * batch_size)
        return cls(
            model=model,
            encoder=encoder,
            space=space,
            X=X,
            y=y.reshape(len(y), -1),
            failed=failed,
            failed_rows=np.empty(0, dtype=np.int64),
            candidates=space.generate_candidates(candidate_count, rng),
            rng=rng,
        )

    @cached_property
    def y_scale(self) -> Array:
        """The standard deviation of each target, or 1 if it is constant."""
        return compute_mean_std(self.y)[1]

    @cached_property
    def all_runs(self) -> Array:
        """The training rows, followed by the failed runs."""
        return np.vstack([self.X, self.failed])

    @cached_property
    def _untried_levels(self) -> UntriedLevels:
        return UntriedLevels(self.encoder, self.X)

    def _decode_queries(self, points: Array) -> Any:
        """Return `points` in the form of the training X, perhaps followed by one training row.

        That row keeps the model from warning of a table in which no level is known.
        """
        if self._untried_levels.find_rows(points).any():
            points = np.vstack([points, self.X[:1]])
        return self.encoder.inverse_transform(points)

    def predict_mean(self, points: Array) -> Array:
        """Return the mean at `points`, of shape (m, n_targets)."""
        mean = self.model.predict(self._decode_queries(points))
        return mean[: len(points)].reshape(len(points), -1)

    def predict(self, points: Array) -> tuple[Array, Array]:
        """Return the latent mean and std at `points`, each of shape (m, n_targets)."""
        results = self.model.predict(self._decode_queries(points), True, include_noise=False)
        mean, std = (values[: len(points)].reshape(len(points), -1) for values in results)
        return mean, self._widen_std(points, std)

    def predict_with_gradients(self, points: Array) -> tuple[Array, Array, Array, Array]:
        """Return the only target's latent mean and std, (m,), and their gradients, (m, d)."""
        mean, std, mean_gradient, std_gradient = self.model.predict(
            self._decode_queries(points),
            return_std=True,
            return_mean_grad=True,
            return_std_grad=True,
            include_noise=False,
        )
        rows = slice(len(points))
        widened = self._widen_std(points, std[rows, None])[:, 0]
        std_gradient = np.atleast_2d(std_gradient)[rows] * (std[rows] / (widened + 1e-300))[:, None]
        return mean[rows], widened, np.atleast_2d(mean_gradient)[rows], std_gradient

    def _widen_std(self, points: Array, std: Array) -> Array:
        """Return `std`, of shape (m, n_targets), with the variance of untried levels added."""
        variances = self._untried_levels.compute_variances(points)
        return np.hypot(std, np.sqrt(variances)[:, None] * self.y_scale) if variances.any() else std

    def split_rows(self, row_count: int, points_per_row: int = 1) -> list[slice]:
        """Return slices of `row_count` rows whose points and predictions have bounded size."""
        row_size = points_per_row * max(self.X.shape[1], self.y.shape[1])
        return list(iter_row_slices(row_count, row_size, MAX_CHUNK_SIZE))

    @cached_property
    def embedding(self) -> DistanceEmbedding:
        """The embedding in which all columns have equal weight."""
        return DistanceEmbedding.from_warp(self.encoder, self.space.warp)

    @cached_property
    def weighted_embedding(self) -> DistanceEmbedding:
        """The embedding that weights each column by the root of its mean elementary effect."""
        effects = self._compute_elementary_effects() + 1e-12
        weights = np.sqrt(effects / effects.max()).clip(MIN_COLUMN_WEIGHT)
        return DistanceEmbedding.from_warp(self.encoder, self.space.warp, weights)

    def _compute_elementary_effects(self) -> Array:
        """Return, for each column, the mean standardized change in y when it alone is redrawn."""
        feature_count = self.X.shape[1]
        probe_count = np.clip(PROBE_BUDGET // feature_count, MIN_PROBE_COUNT, MAX_PROBE_COUNT)
        indices = self.rng.integers(len(self.candidates), size=(2, probe_count))
        totals = np.zeros(feature_count)
        for probes in self.split_rows(probe_count):
            original, redrawn = self.candidates[indices[:, probes]]
            original_mean = self.predict_mean(original)
            for columns in self.split_rows(feature_count, len(original)):
                is_redrawn = np.arange(feature_count)[columns, None] == np.arange(feature_count)
                points = np.where(is_redrawn[:, None], redrawn, original)
                mean = self.predict_mean(points.reshape(-1, feature_count))
                changes = mean.reshape(-1, *original_mean.shape) - original_mean
                totals[columns] += np.abs(changes / self.y_scale).mean(axis=2).sum(axis=1)
        return totals / probe_count

    @cached_property
    def run_index(self) -> NeighborIndex:
        """The neighbor index of `all_runs` in `embedding`."""
        return NeighborIndex(self.embedding.transform(self.all_runs))

    def is_new(self, points: Array) -> Mask:
        """Return a mask of the `points` that duplicate no run."""
        sq_distances = self.run_index.compute_sq_distances(self.embedding.transform(points))
        return sq_distances > MIN_RUN_DISTANCE**2

    @cached_property
    def _feasibility(self) -> FeasibilityModel:
        transform = self.embedding.transform
        succeeded = np.delete(self.X, self.failed_rows, axis=0)
        return FeasibilityModel(transform(succeeded), transform(self.failed), self.rng)

    def compute_log_feasibility(self, points: Array) -> Array:
        """Return the log weight of each point for its risk of failure: 0 if no run has failed."""
        if len(self.failed) == 0:
            return np.zeros(len(points))
        return self._feasibility.compute_log_weights(self.embedding.transform(points))
