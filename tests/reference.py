"""Kernels from their definitions, in mpmath. Nothing here runs the engine."""

import mpmath as mp
import numpy as np

DIGITS = 50
STEP = mp.mpf(2) ** -60


def _compute_matern(nu, r):
    if nu == np.inf:
        return mp.exp(-r * r / 2)
    s = mp.sqrt(2 * mp.mpf(nu)) * r
    return mp.mpf(2) ** (1 - mp.mpf(nu)) / mp.gamma(nu) * s**nu * mp.besselk(nu, s) if r else 1


def _read_parameter(kernel, name, steps):
    """Return the hyperparameter `name`, shifted in theta by the next `steps` if it is free."""
    values = [mp.mpf(float(value)) for value in np.ravel(getattr(kernel, name))]
    if np.array_equal(getattr(kernel, f"{name}_bounds"), "fixed"):
        return np.array(values)
    return np.array([v + next(steps) if name == "R" else v * mp.exp(next(steps)) for v in values])


def _compute_norm(vector):
    return mp.sqrt(sum(vector * vector))


def _evaluate_pair(kernel, x, y, is_diagonal, steps):
    """Return k(x, y). `steps` iterates over the shifts of theta."""

    def read_parameter(name):
        return _read_parameter(kernel, name, steps)

    def evaluate_operand(name, x=x, y=y):
        return _evaluate_pair(getattr(kernel, name), x, y, is_diagonal, steps)

    match type(kernel).__name__:
        case "Sum":
            return evaluate_operand("k1") + evaluate_operand("k2")
        case "Product":
            return evaluate_operand("k1") * evaluate_operand("k2")
        case "Exponentiation":
            return evaluate_operand("kernel") ** mp.mpf(kernel.exponent)
        case "Columns":
            return evaluate_operand("kernel", x[kernel.columns], y[kernel.columns])
        case "ConstantKernel":
            return read_parameter("constant_value")[0]
        case "WhiteKernel":
            return read_parameter("noise_level")[0] * is_diagonal
        case "DotProduct":
            return read_parameter("sigma_0")[0] ** 2 + sum(x * y)
        case "RBF" | "Matern":
            return _compute_matern(
                getattr(kernel, "nu", np.inf),
                _compute_norm((x - y) / read_parameter("length_scale")),
            )
        case "RationalQuadratic":
            alpha = read_parameter("alpha")[0]
            return (
                1 + _compute_norm((x - y) / read_parameter("length_scale")) ** 2 / (2 * alpha)
            ) ** -alpha
        case "PoweredExponential":
            power = read_parameter("power")[0]
            return mp.exp(-(_compute_norm((x - y) / read_parameter("length_scale")) ** power))
        case "ProductMatern":
            return mp.fprod(
                _compute_matern(kernel.nu, abs(r)) for r in (x - y) / read_parameter("length_scale")
            )
        case "AdditiveMatern":
            summands = np.array(
                [
                    _compute_matern(kernel.nu, abs(r))
                    for r in (x - y) / read_parameter("length_scale")
                ]
            )
            return sum(summands * read_parameter("amplitude"))
        case "ExpSineSquared":
            scale = read_parameter("length_scale")[0]
            return mp.exp(
                -2
                * (mp.sinpi(_compute_norm(x - y) / read_parameter("periodicity")[0]) / scale) ** 2
            )
        case "Periodic":
            scale = read_parameter("length_scale")
            sines = np.array(
                [mp.sinpi(cycles) for cycles in (x - y) / read_parameter("periodicity")]
            )
            return mp.exp(-2 * _compute_norm(sines / scale) ** 2)
        case "LinearEmbedding":
            return mp.exp(
                -(_compute_norm(read_parameter("R").reshape(-1, len(x)) @ (x - y)) ** 2) / 2
            )


def _evaluate_matrix(kernel, X, Y, theta_step, x_step):
    """Return K(X + x_step, Y) at theta + theta_step, as an (n, m) array of mpf."""
    to_mpf = np.vectorize(lambda value: mp.mpf(float(value)), otypes=[object])
    rows, columns = to_mpf(X) + x_step, to_mpf(X if Y is None else Y)
    out = np.empty((len(rows), len(columns)), dtype=object)
    for i, j in np.ndindex(out.shape):
        is_diagonal = Y is None and i == j
        out[i, j] = _evaluate_pair(kernel, rows[i], columns[j], is_diagonal, iter(theta_step))
    return out


def _compute_central_differences(function, count):
    """Return the derivatives of `function` at 0 in `count` variables, as (n, m, count)."""
    steps = np.eye(count, dtype=object) * STEP
    return np.dstack([(function(h) - function(-h)) / (2 * STEP) for h in steps]).astype(float)


@mp.workdps(DIGITS)
def compute_matrix(kernel, X, Y=None):
    return _evaluate_matrix(kernel, X, Y, [0] * kernel.n_dims, 0).astype(float)


@mp.workdps(DIGITS)
def compute_gradient(kernel, X, Y=None):
    return _compute_central_differences(
        lambda h: _evaluate_matrix(kernel, X, Y, h, 0), kernel.n_dims
    )


@mp.workdps(DIGITS)
def compute_input_gradient(kernel, X, Y):
    return _compute_central_differences(
        lambda h: _evaluate_matrix(kernel, X, Y, [0] * kernel.n_dims, h), np.shape(X)[1]
    )
