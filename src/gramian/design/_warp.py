"""A monotone map of each column to [0, 1] that follows the marginal distribution of the runs."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gramian._utils.arrays import Array, Mask

LOG_DENSITY_RATIOS = np.arange(1.0, 31.0)  # between the two ends of a column
MIN_LOG_LIKELIHOOD_GAIN = 5.0  # over the uniform distribution
MAX_FITTED_VALUES = 256
KNOT_COUNT = 33


def _fit_log_uniform_quantiles(fractions: Array) -> Array | None:
    """Fit a shifted log-uniform distribution on [0, 1] to `fractions` by maximum likelihood.

    Return its KNOT_COUNT evenly spaced quantiles, or None if the uniform distribution fits about
    as well. The density is proportional to 1 / (1 + r x) or to its mirror image, for some r > 0.
    """
    rates = np.expm1(LOG_DENSITY_RATIOS)
    oriented = np.array([fractions, 1 - fractions])
    gains = len(fractions) * np.log(rates / LOG_DENSITY_RATIOS)
    gains = gains - np.log1p(oriented[:, :, None] * rates).sum(axis=1)
    if gains.max() < MIN_LOG_LIKELIHOOD_GAIN:
        return None
    is_mirrored, index = np.unravel_index(gains.argmax(), gains.shape)
    quantiles = np.expm1(np.linspace(0, LOG_DENSITY_RATIOS[index], KNOT_COUNT))
    quantiles /= quantiles[-1]
    return 1 - quantiles[::-1] if is_mirrored else quantiles


@dataclass(frozen=True, eq=False)
class MarginalWarp:
    """For each column, the CDF of a mixture of the uniform distribution and one fitted to the runs.

    Where the runs are spread over decades, so are the unit coordinates; where they are uniform,
    the map is affine. The uniform half of the mixture keeps candidates in every part of the space.
    The fit is parametric because an empirical CDF would stretch distances wherever an
    optimization's runs cluster.
    """

    bounds: Array  # (2, d)
    knots: dict[int, Array]  # for each warped column, (2, k): values and their unit coordinates

    @classmethod
    def from_runs(cls, X: Array, bounds: Array, is_discrete: Mask) -> Self:
        """Fit to the distinct values of `X` within `bounds`; map discrete columns affinely."""
        knots = {}
        for column in np.flatnonzero(~is_discrete).tolist():
            (low, high), values = bounds[:, column], np.unique(X[:, column])
            values = values[(low < values) & (values < high)]
            values = values[:: 1 + len(values) // MAX_FITTED_VALUES]
            quantiles = _fit_log_uniform_quantiles((values - low) / (high - low))
            if quantiles is not None:
                values, indices = np.unique(low + quantiles * (high - low), return_index=True)
                unit_values = (quantiles + np.linspace(0, 1, KNOT_COUNT)) / 2
                knots[column] = np.array([values, unit_values[indices]])
        return cls(bounds, knots)

    def transform(self, points: Array) -> Array:
        """Return the unit coordinates of `points`, (m, d). The end intervals extrapolate."""
        spans = np.ptp(self.bounds, axis=0)
        unit_points = (points - self.bounds[0]) / np.where(spans > 0, spans, np.inf)
        for column, (values, unit_values) in self.knots.items():
            intervals = np.searchsorted(values[1:-1], points[:, column])
            slopes = (np.diff(unit_values) / np.diff(values))[intervals]
            offsets = points[:, column] - values[intervals]
            unit_points[:, column] = unit_values[intervals] + slopes * offsets
        return unit_points

    def compute_local_spans(self, point: Array) -> Array:
        """Return the derivative of each column by its unit coordinate at `point`, of shape (d,)."""
        spans = np.ptp(self.bounds, axis=0)
        for column, (values, unit_values) in self.knots.items():
            interval = np.searchsorted(values[1:-1], point[column])
            spans[column] = np.diff(values)[interval] / np.diff(unit_values)[interval]
        return spans

    def inverse_transform(self, unit_points: Array) -> Array:
        """Return the points at `unit_points`, (m, d), clipped to the bounds."""
        points = self.bounds[0] + unit_points * np.ptp(self.bounds, axis=0)
        for column, (values, unit_values) in self.knots.items():
            points[:, column] = np.interp(unit_points[:, column], unit_values, values)
        return np.clip(points, *self.bounds, out=points)
