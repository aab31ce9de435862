"""The search space, in the model's encoding: a box, or a table of candidates."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import narwhals as nw
import numpy as np
from scipy.stats import qmc

from gramian._data.frame_encoder import FrameEncoder, as_frame
from gramian._estimators.base import BaseRegressor
from gramian._utils.arrays import Array
from gramian.design._levels import add_levels
from gramian.design._warp import MarginalWarp


def encode_table(
    model: BaseRegressor, encoder: FrameEncoder, table: Any, name: str
) -> tuple[FrameEncoder, Array]:
    """Validate `table`; return `encoder` with its new levels, and its rows encoded by that.

    `name` is the parameter that holds `table`, for error messages.
    """
    points = model.encode(table)
    if encoder.categorical_features:
        frame = as_frame(table)
        cells = np.array(table, dtype=object) if frame is None else frame
        for category in encoder.categorical_features:
            encoder = add_levels(encoder, category.column, list(cells[:, category.column]))
        codes = encoder.transform(table)
        points = np.where(np.isnan(codes), points, codes)
    for row, column in np.argwhere(np.isnan(points))[:1]:
        raise ValueError(
            f"{name} has a missing or invalid level at row {row}, "
            f"column {encoder.labels[column]!r}."
        )
    return encoder, points


@dataclass(frozen=True, eq=False)
class Box:
    """A product space: each column is an interval or a finite set of values."""

    encoder: FrameEncoder  # the model's, with the untried levels of the space appended
    warp: MarginalWarp  # holds the bounds
    choices: dict[int, Array]  # the sorted values of each column that is a finite set

    @classmethod
    def from_argument(cls, space: Any, encoder: FrameEncoder, X: Array) -> Self:
        """Parse `space`: bounds of shape (d, 2), or a mapping by column. `X` holds the runs."""
        feature_count = len(encoder.column_types)
        if isinstance(space, Mapping):
            keys = encoder.names or range(feature_count)
            if set(space) != set(keys):
                raise ValueError(f"space must have the keys {list(keys)}, got {list(space)}.")
            space = [space[key] for key in keys]
        elif encoder.is_discrete.any():
            raise ValueError("With categories, space must be a mapping or a table of candidates.")
        bounds, choices, is_discrete = np.empty((2, feature_count)), {}, encoder.is_discrete
        labels = encoder.labels
        for column, values in enumerate(space):
            items = np.ravel(np.array(values, dtype=object))
            encoder = add_levels(encoder, column, items.tolist())
            codes, label = encoder.transform_column(column, items), labels[column]
            if len(codes) == 0 or not np.isfinite(codes).all():
                raise ValueError(
                    f"space[{label!r}] needs finite numbers or valid levels, got {values!r}."
                )
            bounds[:, column] = codes.min(), codes.max()
            if is_discrete[column] or len(codes) != 2 or isinstance(values, range):
                choices[column] = np.unique(codes)
            elif codes[0] > codes[1]:
                raise ValueError(f"The low bound of {label!r} is above its high bound: {values!r}.")
        return cls(encoder, MarginalWarp.from_runs(X, bounds, is_discrete), choices)

    def generate_candidates(self, min_count: int, rng: np.random.Generator) -> Array:
        """Return the distinct rows among at least `min_count` warped Sobol points."""
        sampler = qmc.Sobol(self.warp.bounds.shape[1], rng=rng)
        unit_points = sampler.random_base2(int(min_count - 1).bit_length())
        points = self.warp.inverse_transform(unit_points)
        for column, values in self.choices.items():
            points[:, column] = values[(unit_points[:, column] * len(values)).astype(np.int64)]
        return np.unique(points, axis=0)

    def sample_near(self, centers: Array, radius: float, rng: np.random.Generator) -> Array:
        """Return a random point of the box near each row of `centers`.

        `radius` is the standard deviation of a step in each unit coordinate, and the
        probability of redrawing each column that is a finite set.
        """
        steps = radius * rng.standard_normal(centers.shape)
        points = self.warp.inverse_transform(self.warp.transform(centers) + steps)
        for column, values in self.choices.items():
            current = centers[:, column]
            is_redrawn = (rng.random(len(centers)) < radius) | ~np.isin(current, values)
            points[:, column] = np.where(is_redrawn, rng.choice(values, len(centers)), current)
        return points

    def decode(self, points: Array) -> Any:
        """Return encoded `points` in the form of the training X."""
        return self.encoder.inverse_transform(points)


@dataclass(frozen=True, eq=False)
class CandidateTable:
    """A finite space: the rows of the user's table."""

    table: Any
    points: Array  # (m, d), the encoded rows
    warp: MarginalWarp  # of their bounding box

    @classmethod
    def from_points(cls, table: Any, points: Array, encoder: FrameEncoder, X: Array) -> Self:
        """Build from `table` and its encoded `points`. `X` holds the runs."""
        bounds = np.array([points.min(axis=0), points.max(axis=0)])
        return cls(table, points, MarginalWarp.from_runs(X, bounds, encoder.is_discrete))

    def generate_candidates(self, min_count: int, rng: np.random.Generator) -> Array:
        """Return all distinct rows, whatever `min_count` is."""
        return np.unique(self.points, axis=0)

    def sample_near(self, centers: Array, radius: float, rng: np.random.Generator) -> Array:
        """Return no points: all rows are candidates already."""
        return self.points[:0]

    def decode(self, points: Array) -> Any:
        """Return, for each of the encoded `points`, the table's first row that equals it."""
        rows = []
        for point in points:
            matches = np.flatnonzero(self.points[:, 0] == point[0])
            rows.append(int(matches[(self.points[matches] == point).all(axis=1).argmax()]))
        frame = as_frame(self.table)
        return np.asarray(self.table)[rows] if frame is None else nw.to_native(frame[rows])


type Space = Box | CandidateTable


def is_box(space: Any, feature_count: int) -> bool:
    """Return whether `space` is bounds or a mapping, rather than a table of candidates."""
    if isinstance(space, Mapping):
        return True
    if as_frame(space) is not None:
        return False
    shape = (space if isinstance(space, np.ndarray) else np.array(space, dtype=object)).shape
    if shape != (feature_count, 2) and shape[1:] != (feature_count,):
        raise ValueError(
            f"space must be ({feature_count}, 2) bounds or (m, {feature_count}) candidates, "
            f"got shape {shape}."
        )
    return shape == (feature_count, 2)
