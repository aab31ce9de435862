"""The one acceptance test: a paired comparison of held-out losses."""

from math import inf
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from gramian._utils.arrays import Array


class ZScores(NamedTuple):
    """Decreases of the held-out losses, in standard errors."""

    crps: float
    squared_error: float


# What a candidate must exceed. One with the higher evidence may not be clearly worse.
WITH_EVIDENCE = ZScores(-1, -1)
MORE_COMPLEX = ZScores(0, -1)
EXTRAPOLATING = ZScores(-2, -2)  # its gain lies beyond the data, where no row is held out
# One without must be clearly better, or with few rows, which it regularizes, as good.
WITHOUT_EVIDENCE = ZScores(1, -0.2)
REGULARIZING = ZScores(-1, -0.2)


class HeldOutLoss(NamedTuple):
    """Losses in units of y's standard deviation, with an element for each replicate group."""

    crps: Array
    squared_error: Array

    def take(self, groups: slice) -> HeldOutLoss:
        return HeldOutLoss(self.crps[groups], self.squared_error[groups])


def compute_normal_crps(errors: Array, stds: Array) -> Array:
    """Return the continuous ranked probability score of Gaussian predictions."""
    z = errors / stds
    density = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
    return stds * (z * (2 * ndtr(z) - 1) + 2 * density - np.pi**-0.5)


def compute_paired_z_score(old_losses: Array, new_losses: Array) -> float:
    """Return the mean decrease of the loss over its standard error, or -inf if it is not finite.

    The standard error includes the optimism of one parameter, which is known no better.
    """
    gains, n = old_losses - new_losses, len(old_losses)
    if not np.isfinite(new_losses).all():
        return -inf
    resolution = 2 * np.abs(old_losses).mean() / n
    return gains.mean() / (np.hypot(gains.std() / np.sqrt(n), resolution) + 1e-300)


def accept_candidate(incumbent: HeldOutLoss, candidate: HeldOutLoss, minimum: ZScores) -> bool:
    """Return whether the paired z-scores of both losses exceed `minimum`.

    A squared error that falls by a standard error suffices: the variance is calibrated later.
    """
    z = ZScores(*map(compute_paired_z_score, incumbent, candidate, strict=True))
    return bool(
        z.squared_error > 1 or (z.crps > minimum.crps and z.squared_error > minimum.squared_error)
    )
