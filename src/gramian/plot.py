"""Diagnostic plots of a fitted regressor, in the style of scikit-learn's Display classes.

It needs matplotlib, which the `plot` extra installs. Each class computes with
`from_estimator`, keeps the numbers as attributes, and draws them again with `plot`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from scipy.stats import mode, norm
from sklearn.pipeline import Pipeline

from gramian._data.frame_encoder import FrameEncoder, as_frame
from gramian._estimators.base import BaseRegressor
from gramian._utils.arrays import Array, IndexArray, as_float64

__all__ = ["CoverageDisplay", "PredictionDisplay", "RelevanceDisplay", "SliceDisplay"]

_INTERVAL_PROBABILITIES = np.array([0.025, 0.975])
_MAX_LOO_ROWS, _MAX_LOO_VALUES = 20_000, 2**24
_MAX_DRAWN_POINTS = 500
_MAX_RELEVANCE_ROWS = 500
_SLICE_POINT_COUNT = 200


def _sample_row_indices(row_count: int, max_count: int) -> IndexArray:
    """Return at most `max_count` distinct indices below `row_count`, sorted and reproducible."""
    rng = np.random.default_rng(0)
    return np.sort(rng.choice(row_count, min(row_count, max_count), replace=False))


def _escape_mathtext(text: Any) -> str:
    """Return `text` as a string that matplotlib draws literally, dollar signs included."""
    return str(text).replace("$", r"\$") if plt.rcParams["text.parse_math"] else str(text)


def _get_training_data(estimator: Any) -> tuple[Array, Array]:
    """Return the encoded training X and the y of `estimator`, which must be gramian's."""
    if not isinstance(estimator, BaseRegressor):
        raise TypeError(
            f"X is optional only for a gramian regressor, got {type(estimator).__name__}."
        )
    return estimator.get_training_data()


def _encode_rows(estimator: Any, X: Any) -> tuple[FrameEncoder, Array]:
    """Return an encoder, and X (by default the training rows) encoded by it, of shape (m, d)."""
    if X is None:
        points, _ = _get_training_data(estimator)
        return estimator.get_encoder(), points
    if isinstance(estimator, BaseRegressor):
        return estimator.get_encoder(), estimator.encode(X)
    if as_frame(X) is not None:
        encoder = FrameEncoder.from_data(X)
    else:
        names = getattr(estimator, "feature_names_in_", None)
        encoder = FrameEncoder.from_numeric_columns(estimator.n_features_in_, names)
    return encoder, encoder.transform(X)


def _select_target(results: Sequence[Array], target: int) -> list[Array]:
    """Return one target's part of each result. The first is the mean, (m,) or (m, n_targets)."""
    if not 0 <= target < results[0][0].size:
        raise ValueError(f"target={target}, but the model has {results[0][0].size} targets.")
    return [result[..., target] if results[0].ndim == 2 else result for result in results]


def _predict_target(estimator: Any, X: Any, probabilities: Array, target: int) -> list[Array]:
    """Return one target's mean and std, (m,), and quantiles, (m, len(probabilities)), at X."""
    while isinstance(estimator, Pipeline):
        estimator, X = estimator[-1], estimator[:-1].transform(X) if len(estimator) > 1 else X
    mean, std = estimator.predict(X, return_std=True)
    if hasattr(estimator, "predict_quantiles"):
        return _select_target([mean, std, estimator.predict_quantiles(X, probabilities)], target)
    mean, std = _select_target([mean, std], target)
    return [mean, std, mean[:, None] + std[:, None] * norm.ppf(probabilities)]


def _predict_held_out(
    estimator: Any, X: Any, y: Any, probabilities: Array, target: int
) -> list[Array]:
    """Return one target's observed values, followed by the results of `_predict_target`.

    Without X and y, they are leave-one-out predictions of a sample of the training rows.
    """
    if (X is None) != (y is None):
        raise ValueError("Give both X and y, or neither.")
    if X is None:
        _, y = _get_training_data(estimator)
        max_count = min(_MAX_LOO_ROWS, _MAX_LOO_VALUES // y[0].size // len(probabilities) + 50)
        rows = _sample_row_indices(len(y), max_count)
        y = y[rows]
        predictions = _select_target(estimator.loo_predict_quantiles(probabilities, rows), target)
    else:
        predictions = _predict_target(estimator, X, probabilities, target)
    y_true = as_float64(y, "y")
    if not np.isfinite(y_true).all():
        raise ValueError("y contains NaN or infinity.")
    if len(y_true) != len(predictions[0]):
        raise ValueError(f"X has {len(predictions[0])} rows, but y has {len(y_true)}.")
    return [y_true.reshape(len(y_true), -1)[:, target], *predictions]


def _compute_bounds(mean: Array, std: Array, interval: Array | None) -> Array:
    """Return the lower and upper bounds of `interval`, by default a normal 95% one, on axis 0."""
    if interval is None:
        interval = mean[..., None] + std[..., None] * norm.ppf(_INTERVAL_PROBABILITIES)
    return np.moveaxis(interval, -1, 0)


class _Display:
    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on `ax`, or in a new figure, and set `ax_` and `figure_`."""
        self.ax_ = plt.subplots(layout="constrained")[1] if ax is None else ax
        self.figure_ = self.ax_.figure
        self._draw(self.ax_)
        return self

    def _draw(self, ax: Axes) -> None:
        """Draw the stored values on `ax`."""
        raise NotImplementedError


@dataclass(eq=False)
class PredictionDisplay(_Display):
    """Predicted against held-out values, with 95% intervals. At most 500 are drawn.

    Parameters
    ----------
    y, mean, std : ndarray of shape (n,)
    interval : ndarray of shape (n, 2), optional
        By default a normal one.
    """

    y: Array
    mean: Array
    std: Array
    interval: Array | None = None

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any = None,
        y: Any = None,
        *,
        target: int = 0,
        ax: Axes | None = None,
    ) -> Self:
        """Predict the held-out rows X, and plot them against column `target` of y.

        Without X and y, each training row is predicted from the others.
        """
        return cls(*_predict_held_out(estimator, X, y, _INTERVAL_PROBABILITIES, target)).plot(ax)

    def _draw(self, ax: Axes) -> None:
        rows = _sample_row_indices(len(self.y), _MAX_DRAWN_POINTS)
        error_bars = np.abs(_compute_bounds(self.mean, self.std, self.interval) - self.mean)[
            :, rows
        ]
        ax.errorbar(
            self.y[rows], self.mean[rows], error_bars, fmt=".", ecolor="0.8", elinewidth=0.8
        )
        ax.axline((self.y[0], self.y[0]), slope=1, color="k", linestyle="--", linewidth=1)
        rmse = np.sqrt(np.mean((self.mean - self.y) ** 2))
        ax.set(xlabel="held-out value", ylabel="prediction, 95% interval", title=f"RMSE {rmse:.3g}")


@dataclass(eq=False)
class CoverageDisplay(_Display):
    """Observed against nominal coverage of central intervals. The diagonal is calibrated.

    Parameters
    ----------
    nominal, observed : ndarray of shape (n_intervals,)
    """

    nominal: Array
    observed: Array

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any = None,
        y: Any = None,
        *,
        target: int = 0,
        ax: Axes | None = None,
    ) -> Self:
        """Predict the held-out rows X, and plot the coverage of column `target` of y.

        Without X and y, each training row is predicted from the others.
        """
        nominal = np.arange(1, 100) / 100
        probabilities = np.append(0.5 - nominal / 2, 0.5 + nominal / 2)
        y_true, _, _, quantiles = _predict_held_out(estimator, X, y, probabilities, target)
        low, high = np.split(quantiles.T, 2)
        return cls(nominal, np.mean((low <= y_true) & (y_true <= high), axis=1)).plot(ax)

    def _draw(self, ax: Axes) -> None:
        ax.plot([0, 1], [0, 1], "k--", linewidth=1)
        ax.plot(self.nominal, self.observed)
        title = f"95% intervals cover {np.interp(0.95, self.nominal, self.observed):.1%}"
        ax.set(xlabel="nominal coverage", ylabel="observed coverage", title=title)


@dataclass(eq=False)
class RelevanceDisplay(_Display):
    """Sensitivity to each input: the RMS partial derivative times its standard deviation.

    For a category, it is the standard deviation that its levels cause.

    Parameters
    ----------
    relevance : ndarray of shape (d,)
        In y's units.
    feature_names : list of str
    """

    relevance: Array
    feature_names: list[str]

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any = None, *, target: int = 0, ax: Axes | None = None
    ) -> Self:
        """Average over at most 500 rows of X, by default the training rows, for one target."""
        if isinstance(estimator, Pipeline):
            raise TypeError(
                "estimator is a Pipeline, whose gradients are not in X's units: "
                "pass its last step and that step's input."
            )
        encoder, points = _encode_rows(estimator, X)
        rows = points[_sample_row_indices(len(points), _MAX_RELEVANCE_ROWS)]
        mean, gradients = _select_target(
            estimator.predict(encoder.inverse_transform(rows), return_mean_grad=True), target
        )
        relevance = np.sqrt(np.mean(np.atleast_2d(gradients) ** 2, axis=0)) * np.nanstd(
            points, axis=0
        )
        for column, *_ in encoder.categorical_features:
            permuted = rows.copy()
            np.random.default_rng(0).shuffle(permuted[:, column])
            (permuted_mean,) = _select_target(
                [estimator.predict(encoder.inverse_transform(permuted))], target
            )
            relevance[column] = np.sqrt(np.mean((permuted_mean - mean) ** 2) / 2)
        return cls(relevance, list(map(str, encoder.labels))).plot(ax)

    def _draw(self, ax: Axes) -> None:
        order = np.argsort(self.relevance)
        labels = [_escape_mathtext(self.feature_names[i]) for i in order]
        ax.barh(np.arange(len(order)), self.relevance[order], tick_label=labels)
        ax.set(xlabel="change in y per standard deviation of the input")


@dataclass(eq=False)
class SliceDisplay:
    """The prediction and its 95% band along single inputs, with the others held fixed.

    Parameters
    ----------
    grid, mean, std : ndarray of shape (n_slices, n_points)
    feature_names : list of str
    interval : ndarray of shape (n_slices, n_points, 2), optional
        By default a normal one.
    table : optional
        The encoder of levels and dates, and each slice's column index. Set by `from_estimator`.
    """

    grid: Array
    mean: Array
    std: Array
    feature_names: list[str]
    interval: Array | None = None
    table: tuple[FrameEncoder, list[int]] | None = None

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any = None,
        features: Sequence[int | str] | None = None,
        *,
        at: Any = None,
        target: int = 0,
        ax: Any = None,
    ) -> Self:
        """Slice through the point `at`, by default the median of X, over the range of X.

        X is by default the training rows. A category is held at its most frequent level.
        `features` are column indices or column names, by default all. `ax` has one Axes for each.
        """
        encoder, points = _encode_rows(estimator, X)
        names = list(map(str, encoder.labels))
        requested = names if features is None else features
        if unknown := set(requested) - {*names, *range(len(names))}:
            raise ValueError(f"features has {unknown}, which are not among {names}.")
        columns = [names.index(item) if isinstance(item, str) else item for item in requested]
        grid = np.linspace(
            np.nanmin(points, axis=0), np.nanmax(points, axis=0), _SLICE_POINT_COUNT
        ).T
        grid[encoder.is_discrete] = np.rint(grid[encoder.is_discrete])
        rows = np.tile(_encode_center(encoder, points, at), (len(columns), _SLICE_POINT_COUNT, 1))
        rows[np.arange(len(columns)), :, columns] = grid = grid[columns]
        predictions = _predict_target(
            estimator,
            encoder.inverse_transform(np.vstack(list(rows))),
            _INTERVAL_PROBABILITIES,
            target,
        )
        mean, std, interval = (part.reshape(*grid.shape, *part.shape[1:]) for part in predictions)
        labels = [names[column] for column in columns]
        return cls(grid, mean, std, labels, interval, (encoder, columns)).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on one Axes for each slice, or in a new figure, and set `axes_` and `figure_`."""
        slice_count = len(self.grid)
        if ax is None:
            shape = -(-slice_count // 4), min(slice_count, 4)
            size = 0.5 + 2.8 * shape[1], 2.6 * shape[0]
            ax = np.ravel(plt.subplots(*shape, figsize=size, sharey=True, layout="constrained")[1])
            for unused_axes in ax[slice_count:]:
                unused_axes.remove()
        self.axes_ = np.ravel(ax)[:slice_count]
        if len(self.axes_) < slice_count:
            raise ValueError(f"ax must hold {slice_count} Axes, one for each slice.")
        self.figure_ = self.axes_[0].figure
        for i, axes in enumerate(self.axes_):
            self._draw(axes, i)
        self.axes_[0].set_ylabel("prediction, 95% band")
        return self

    def _draw(self, ax: Axes, i: int) -> None:
        """Draw slice `i` on `ax`: a band for numbers and dates, and error bars for levels."""
        bounds, mean = _compute_bounds(self.mean, self.std, self.interval)[:, i], self.mean[i]
        x = (
            self.table[0].inverse_transform_column(self.table[1][i], self.grid[i])
            if self.table
            else self.grid[i]
        )
        if isinstance(x, np.ndarray) and x.dtype.kind in "fM":
            ax.fill_between(x, *bounds, alpha=0.25)
            ax.plot(x, mean)
        else:
            indices = np.unique(self.grid[i], return_index=True)[1]
            ticks = np.arange(len(indices))
            ax.errorbar(ticks, mean[indices], np.abs(bounds - mean)[:, indices], fmt="o")
            ax.set_xticks(ticks, [_escape_mathtext(x[index]) for index in indices])
            ax.tick_params("x", labelrotation=45)
        ax.set_xlabel(_escape_mathtext(self.feature_names[i]))


def _encode_center(encoder: FrameEncoder, points: Array, at: Any) -> Array:
    """Return `at` encoded, of shape (d,); by default the medians or modes of `points`."""
    if at is None:
        center = np.nanmedian(points, axis=0)
        center[encoder.is_discrete] = mode(points[:, encoder.is_discrete], nan_policy="omit").mode
        return center
    if encoder.names and hasattr(at, "keys") and as_frame(at) is None:
        at = [at[name] for name in encoder.names]
    elif encoder.names and as_frame(at) is not None:
        return encoder.transform(at[encoder.names])[0]
    return encoder.transform(np.atleast_2d(np.array(at, dtype=object)))[0]
