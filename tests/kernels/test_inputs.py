"""Input containers and dtypes, and the validation of inputs and hyperparameters."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from gramian import kernels as gk
from tests.helpers import assert_close, make_composite_kernel

GRID = np.arange(36).reshape(12, 3) % 7
OPERATIONS = {
    "matrix": lambda kernel, X, Y: kernel(X, Y),
    "gradient": lambda kernel, X, Y: kernel(X, Y, eval_gradient=True)[1],
    "gradient_x": lambda kernel, X, Y: kernel.gradient_x(X, Y),
    "matmul": lambda kernel, X, Y: kernel.matmul(X, Y, np.ones(np.shape(Y)[0])),
}
parametrize_operations = pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)


@parametrize_operations
@pytest.mark.parametrize(
    "X",
    [
        GRID.tolist(),
        pd.DataFrame(GRID),
        pd.DataFrame(GRID).astype({0: "Int64", 1: "float32"}),
        *(GRID.astype(dtype) for dtype in ("u1", "i8", "f2", "f4", ">f8", "g", "O")),
        np.asfortranarray(GRID, dtype=float),
        np.repeat(GRID * 1.0, 2, axis=1)[:, ::2],
        np.frombuffer(b"x" + (GRID * 1.0).tobytes(), offset=1).reshape(12, 3),
        np.ma.masked_array(GRID),
    ],
)
def test_input_containers_and_dtypes(X, operation):
    kernel, X_float64 = make_composite_kernel() + gk.DotProduct(), GRID.astype(float)
    assert np.array_equal(operation(kernel, X, X), operation(kernel, X_float64, X_float64))


@parametrize_operations
@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        (GRID * 1j, ValueError, "Complex"),
        (GRID.astype(str), ValueError, "text"),
        (GRID.astype(str).astype(object), ValueError, "text"),
        (None, TypeError, "None"),
        (GRID[None], ValueError, "shape"),
        (GRID[:, :2], ValueError, "same number of features"),
        (sparse.csr_array(GRID), TypeError, "sparse"),
    ],
)
def test_invalid_input(X, error, message, operation):
    with pytest.raises(error, match=message):
        operation(make_composite_kernel(), X, GRID)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        *((gk.RBF(scale), "length_scale must be positive") for scale in (0, -1, np.nan)),
        (gk.RBF([1, 2]), "same number of dimensions"),
        (gk.RBF("1"), "must be real"),
        (gk.Matern(nu=0), "nu must be positive"),
        (gk.RationalQuadratic(alpha=-1), "alpha must be positive"),
        (gk.ExpSineSquared([1, 2, 3]), "Periodic"),
        (gk.Periodic(1, 0), "periodicity must be positive"),
        (gk.ConstantKernel(-1), "constant_value"),
        (gk.WhiteKernel(np.inf), "noise_level"),
        (gk.LinearEmbedding(np.ones((2, 4))), "R has shape"),
        (gk.Columns(gk.RBF(), [3]), "does not select"),
        (gk.RBF() ** np.nan, "exponent"),
        (gk.Sum(gk.RBF(), 1), "Expected a kernel"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_hyperparameters(kernel, message):
    with pytest.raises((ValueError, TypeError), match=message):
        kernel(GRID)


def test_empty_input():
    kernel, X_empty = make_composite_kernel(), np.empty((0, 3))
    assert kernel(X_empty).shape == (0, 0)
    assert kernel(GRID, X_empty, eval_gradient=True)[1].shape == (12, 0, 5)
    assert kernel.diag(X_empty).shape == (0,)
    assert kernel.gradient_x(GRID[0], X_empty).shape == (0, 3)
    assert kernel.matmul(GRID, X_empty, np.empty(0)).tolist() == [0] * 12


@pytest.mark.parametrize("eval_gradient", [False, True])
def test_output_exceeds_memory(eval_gradient):
    with pytest.raises(MemoryError, match="GB"):
        gk.RBF()(np.zeros((3_000_000, 1)), eval_gradient=eval_gradient)


def test_matmul_shape_validation():
    with pytest.raises(ValueError, match=r"V must have shape \(12,\)"):
        gk.RBF().matmul(GRID, None, np.ones(11))


def test_linear_operator_matches_matrix(rng):
    kernel, X, Y = make_composite_kernel(), rng.normal(size=(9, 3)), rng.normal(size=(40, 3))
    operator, K = kernel.operator(X, Y), kernel(X, Y)
    assert_close(kernel.operator(X) @ np.eye(9), kernel(X))
    kernel.theta += 1
    assert_close(operator @ np.eye(40), K)
    assert_close(operator.T @ np.ones(9), K.sum(axis=0))
