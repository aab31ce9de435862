"""proFit's two kernel functions, with its signatures and conventions.

Pass one to ``GPSurrogate().train(X, y, kernel=...)``. Unlike the kernel classes,
they add the noise at ``i == j`` for any X and Y, and differentiate with respect to
the parameters themselves, not their logarithms.
"""

from math import isfinite

import numpy as np
from numpy.typing import ArrayLike

from gramian._core import engine
from gramian._utils.arrays import Array, as_float64, as_point_pair
from gramian.kernels._parameters import FLOAT_MAX, FLOAT_MIN

__all__ = ["RBF", "LinearEmbedding"]


def RBF(
    X: ArrayLike,
    Y: ArrayLike | None,
    length_scale: ArrayLike = 1,
    sigma_f: ArrayLike = 1,
    sigma_n: ArrayLike = 0,
    eval_gradient: bool = False,
) -> Array | tuple[Array, Array]:
    """``sigma_f**2 * exp(-|(x - y) / length_scale|**2 / 2) + sigma_n**2 * eye(n, m)``.

    Parameters
    ----------
    X : array-like of shape (n, d)
    Y : array-like of shape (m, d) or None
        None means X.
    length_scale : float or array-like of shape (d,), default=1
    sigma_f : float, default=1
    sigma_n : float or array-like of shape (n,), default=0
    eval_gradient : bool, default=False

    Returns
    -------
    K : ndarray of shape (n, m)
    dK : ndarray of shape (n, m, n_length_scales + 2)
        With `eval_gradient`: with respect to the length scales, `sigma_f` and `sigma_n`.
    """
    X, Y = as_point_pair(X, Y)
    program = engine.Program(X.shape[1])
    program.radial("gaussian", program.read(length_scale, True, "length_scale", FLOAT_MIN, np.inf))
    gradient_scales = (
        1 / as_float64(length_scale, "length_scale").ravel() if eval_gradient else None
    )
    return _evaluate_with_noise(program, X, Y, sigma_f, sigma_n, gradient_scales)


def LinearEmbedding(
    X: ArrayLike,
    Y: ArrayLike | None,
    R: ArrayLike | None = None,
    sigma_f: ArrayLike = 1e-6,
    sigma_n: ArrayLike = 0,
    eval_gradient: bool = False,
    *,
    length_scale: ArrayLike | None = None,
) -> Array | tuple[Array, Array]:
    """``sigma_f**2 * exp(-|R (x - y)|**2 / 2) + sigma_n**2 * eye(n, m)``.

    Parameters
    ----------
    X : array-like of shape (n, D)
    Y : array-like of shape (m, D) or None
        None means X.
    R : array-like of shape (d, D) or (d * D,)
        A 1-D R is in row-major order.
    sigma_f : float, default=1e-6
    sigma_n : float or array-like of shape (n,), default=0
    eval_gradient : bool, default=False
    length_scale : array-like, optional
        An alias of `R`, which proFit uses in prediction.

    Returns
    -------
    K : ndarray of shape (n, m)
    dK : ndarray of shape (n, m, d * D + 2)
        With `eval_gradient`: with respect to R's entries, `sigma_f` and `sigma_n`.
    """
    embeddings = [matrix for matrix in (R, length_scale) if matrix is not None]
    if len(embeddings) != 1:
        raise TypeError("Exactly one of R and length_scale must be given.")
    X, Y = as_point_pair(X, Y)
    program = engine.Program(X.shape[1])
    program.embedded(program.read(embeddings[0], True, "R", -FLOAT_MAX, FLOAT_MAX))
    gradient_scales = np.ones(program.n_slots) if eval_gradient else None
    return _evaluate_with_noise(program, X, Y, sigma_f, sigma_n, gradient_scales)


def _evaluate_with_noise(
    program: engine.Program,
    X: Array,
    Y: Array | None,
    sigma_f: ArrayLike,
    sigma_n: ArrayLike,
    gradient_scales: Array | None,
) -> Array | tuple[Array, Array]:
    """Return sigma_f**2 * program(X, Y) plus the noise, and optionally its gradient.

    `gradient_scales`, of shape (program.n_slots,), converts the program's derivatives to those
    with respect to the untransformed parameters. If it is None, no gradient is computed.
    """
    n, m = len(X), len(X if Y is None else Y)
    noise = as_float64(sigma_n, "sigma_n").ravel()
    if len(noise) not in (1, n, min(n, m)) or not isfinite(noise.dot(noise)):
        raise ValueError(
            f"sigma_n must be one number or one per row, with a finite square; got {sigma_n!r}."
        )
    noise = noise[: min(n, m)]
    diagonal = slice(0, min(n, m) * (m + 1), m + 1)
    program.constant(program.read(sigma_f, True, "sigma_f", -FLOAT_MAX, FLOAT_MAX), order=2)
    program.multiply()
    if gradient_scales is None:
        K = engine.compute_matrix(program, X, Y)
        K.ravel()[diagonal] += noise**2
        return K
    program.noise(program.read(0.0, True, "sigma_n", 0, 0))  # reserves the last slot
    program.add()
    amplitude = as_float64(sigma_f, "sigma_f").item()
    gradient_scales = np.array(
        [*gradient_scales.tolist(), 1 / amplitude if amplitude**2 else 0, 0.0]
    )
    K, dK = engine.compute_gradient_tensor(program, X, Y, gradient_scales)
    K.ravel()[diagonal] += noise**2
    dK.reshape(n * m, program.n_slots)[diagonal, -1] = 2 * noise
    return K, dK
