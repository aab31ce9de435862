"""Euclidean distances on the kernel engine."""

import numpy as np
from numpy.typing import ArrayLike

from gramian._core import engine
from gramian._utils.arrays import Array, as_point_pair
from gramian.kernels._parameters import FLOAT_MIN


def pairwise_distances(
    X: ArrayLike,
    Y: ArrayLike | None = None,
    *,
    length_scale: ArrayLike = 1.0,
    squared: bool = False,
) -> Array:
    """Euclidean distances between rows, accurate whatever their offset.

    Parameters
    ----------
    X : array-like of shape (n, d)
    Y : array-like of shape (m, d), optional
        X by default.
    length_scale : float or array-like of shape (d,), default=1.0
        Differences are divided by it.
    squared : bool, default=False
        Return squared distances.

    Returns
    -------
    ndarray of shape (n, m)
    """
    X, Y = as_point_pair(X, Y)
    program = engine.Program(np.shape(X)[1])
    scale = program.read(length_scale, False, "length_scale", FLOAT_MIN, np.inf)
    program.radial("identity" if squared else "root", scale)
    return engine.compute_matrix(program, X, Y)
