"""Tables that let the engine evaluate the Matern kernel for any nu.

A table has a row for each quarter of an octave of q = r**2, from 2**-100 up. A row holds
two polynomials on [-1, 1]: log k, and g / k with the radial derivative g = -2 dk/dq.
`_core/formulas/profiles.pxi` reads the same layout.

The values come from the kernel as a mixture of Gaussians,

    k(q) = c * integral of exp(-nu * (e**u - 1 - u) - q * e**-u / 2) du,

because its Bessel form overflows for large nu and cancels for small r. The integrand
is smooth and log-concave, so the trapezoid rule reaches full precision.
"""

from functools import lru_cache

import numpy as np
from numpy.polynomial import chebyshev, polynomial
from scipy.special import factorial, gammaln

from gramian._core import engine
from gramian._utils.arrays import Array
from gramian.kernels._parameters import FLOAT_MIN

_COEFFICIENT_COUNT, _INTERVALS_PER_OCTAVE, _FIRST_OCTAVE = 12, 4, -100
_CLOSED_FORM_NUS = {0.5, 1.5, 2.5, 3.5, 4.5}
_QUADRATURE_STEPS = 384
_LOG_CUTOFF = 42.0  # the integrand is truncated this far below its peak, in logarithm


def _compute_log_integrand(nu: float, q: Array, u: Array) -> Array:
    """Return the logarithm of the integrand at u, elementwise in q and u."""
    excess = np.expm1(u) - u
    if nu > 1e3:  # u is small, so the difference cancels
        series = u * u * polynomial.polyval(u, 1 / factorial(np.arange(2, 13)))
        excess = np.where(np.abs(u) < 0.1, series, excess)
    return -nu * excess - 0.5 * q * np.exp(-u)


def _find_integration_limit(nu: float, q: Array, peak: Array, side: int) -> Array:
    """Return the lower (side=-1) or upper (side=1) limit of u for each q, by bisection.

    Beyond it the integrands of k and of g, which is e**-u times k's, are both negligible.
    `peak` is the u at which k's integrand is largest.
    """
    cutoff = _compute_log_integrand(nu, q, peak) - _LOG_CUTOFF
    low, high = np.full_like(q, -30.0), np.full_like(q, 6.0)
    for _ in range(14):
        middle = (low + high) / 2
        width = np.exp(middle)
        is_above_cutoff = (
            _compute_log_integrand(nu, q, peak + side * width) + (side < 0) * width > cutoff
        )
        low, high = np.where(is_above_cutoff, middle, low), np.where(is_above_cutoff, high, middle)
    return peak + side * np.exp(high)


def _compute_integrals(nu: float, q: Array) -> Array:
    """Return log(k / c) and g / k, of shape (2, *q.shape)."""
    peak = np.log1p(q / nu / (1 + np.sqrt(1 + 2 * q / nu)))
    lower, upper = _find_integration_limit(nu, q, peak, -1), _find_integration_limit(nu, q, peak, 1)
    step, log_peak = (upper - lower) / _QUADRATURE_STEPS, _compute_log_integrand(nu, q, peak)
    total, weighted = np.zeros_like(q), np.zeros_like(q)
    for i in range(_QUADRATURE_STEPS + 1):
        u = lower + i * step
        integrand = np.exp(np.minimum(_compute_log_integrand(nu, q, u) - log_peak, 1))
        total += integrand
        weighted += integrand * np.exp(-u)
    return np.array([log_peak + np.log(total * step), weighted / total])


@lru_cache(maxsize=64)
def build_matern_table(nu: float) -> Array:
    """Return the table for `nu`, of shape (n_intervals, 2 * _COEFFICIENT_COUNT)."""
    if nu < 1e-12:
        raise ValueError(f"nu must be at least 1e-12, got {nu}.")
    last_octave = int(np.log2(1e10 / min(nu, 1)))  # k is below exp(-100,000) from here
    nodes = chebyshev.chebpts1(_COEFFICIENT_COUNT)
    fractions = (
        np.arange(_INTERVALS_PER_OCTAVE)[:, None] + (nodes + 1) / 2
    ) / _INTERVALS_PER_OCTAVE
    q = np.multiply.outer(2.0 ** np.arange(_FIRST_OCTAVE, last_octave), 1 + fractions)
    values = _compute_integrals(nu, q.reshape(-1, _COEFFICIENT_COUNT))
    # Above nu = 1 the closed form of c cancels, but k is 1 at the start of the table.
    values[0] -= values[0, 0].mean() if nu > 1 else gammaln(nu) + nu - nu * np.log(nu)
    rows = values.transpose(1, 0, 2).reshape(-1, _COEFFICIENT_COUNT)
    coefficients = np.linalg.solve(polynomial.polyvander(nodes, _COEFFICIENT_COUNT - 1), rows.T)
    return np.ascontiguousarray(coefficients.T, dtype=float).reshape(-1, 2 * _COEFFICIENT_COUNT)


def select_matern_function(
    program: engine.Program, nu: float
) -> tuple[str, engine.ParameterValues, Array | None]:
    """Return the name of the radial function for `nu`, its shape parameter, and its table."""
    shape = program.read(nu, False, "nu", FLOAT_MIN, np.inf)
    nu = shape.get_scalar()
    if nu in _CLOSED_FORM_NUS:
        return "half_integer_matern", shape, None
    if nu > 1e16:  # it differs from the RBF by about 1 / nu
        return "gaussian", shape, None
    return "tabulated_matern", shape, build_matern_table(nu)
