"""Three implementations of the kernel operations that users and solvers need.

CompiledEvaluator runs a whole expression in the engine. Evaluator calls the methods of a
Python kernel. CompositeEvaluator combines the operands of an operator that contains a Python
kernel, so that the other operands stay compiled.

An evaluator must not outlive a change to its kernel.
"""

from typing import Any

import numpy as np

from gramian._compat.sklearn import count_rows
from gramian._core import engine
from gramian._utils.arrays import Array, as_point_pair, iter_row_slices

# For a V with more columns or fewer rows than these, K @ V is faster by BLAS on blocks of K.
_MAX_ENGINE_COLUMNS, _MIN_ENGINE_ROWS = 24, 8


class Evaluator:
    """Evaluates a Python kernel, for X of shape (n, d) and Y of shape (m, d).

    In all methods, Y=None means K(X), which includes noise.
    """

    def __init__(self, kernel: Any) -> None:
        self.kernel = kernel

    def compute_matrix(self, X: Any, Y: Any) -> Array:
        """K(X, Y), in a new array."""
        return np.array(self.kernel(X, Y), dtype=float, order="C")

    def compute_triangle(self, X: Any, offset: float) -> Array:
        """K(X) + offset. Only the upper triangle is defined."""
        K = self.compute_matrix(X, None)
        K += offset
        return K

    def compute_gradient_tensor(self, X: Any, Y: Any) -> tuple[Array, Array]:
        """K(X, Y) and its gradient with respect to theta, of shape (n, m, n_dims)."""
        return self.kernel(X, Y, eval_gradient=True)

    def contract_gradient(self, X: Any, weights: Array) -> Array:
        """sum_ij W_ij dK(X)_ij / dtheta, for a symmetric W given by its upper triangle."""
        doubled = np.triu(weights) + np.triu(weights, 1)
        return np.einsum("ij,ijk->k", doubled, self.compute_gradient_tensor(X, None)[1])

    def compute_variance(self, X: Any, noise: bool = True) -> Array:
        """The diagonal of K(X), or without `noise` that of K(X, X), in a new array."""
        if noise:
            return np.array(self.kernel.diag(X), dtype=float)
        blocks = (X[rows] for rows in iter_row_slices(len(X), 1, 64))
        return np.concatenate(
            [[], *(np.diag(self.compute_matrix(block, block)) for block in blocks)]
        )

    def compute_product(self, X: Any, Y: Any, V: Array) -> Array:
        """K(X, Y) @ V."""
        out = engine.allocate(len(X), *V.shape[1:])
        for rows in iter_row_slices(len(X), len(V)):
            K = self.compute_matrix(X[rows], X if Y is None else Y)
            if Y is None:
                K[:, rows] = self.compute_matrix(X[rows], None)
            out[rows] = K @ V
        return out

    def compute_input_gradient(self, X: Array, Y: Array) -> Array:
        """dk(X[i], Y[j]) / dX[i], of shape (n, m, d)."""
        try:
            rows = [self.kernel.gradient_x(x, Y) for x in X]
        except AttributeError, NotImplementedError:
            return self.estimate_input_gradient(X, Y)
        return np.array(rows, dtype=float).reshape(len(X), *Y.shape)

    def compute_weighted_input_gradient(self, X: Array, Y: Array, weights: Array) -> Array:
        """sum_j W_ij dk(X[i], Y[j]) / dX[i], of shape (n, d). W has shape (n, m) or (m,)."""
        weights, out = np.broadcast_to(weights, (len(X), len(Y))), np.empty(X.shape)
        for rows in iter_row_slices(len(X), Y.size):
            out[rows] = np.einsum(
                "ij,ijk->ik", weights[rows], self.compute_input_gradient(X[rows], Y)
            )
        return out

    def compute_theta_products(self, X: Any, vector: Array) -> Array:
        """dK(X) / dtheta_s @ vector, in column s."""
        return np.einsum("ijk,j->ik", self.compute_gradient_tensor(X, None)[1], vector)

    def estimate_input_gradient(self, X: Array, Y: Array) -> Array:
        """`compute_input_gradient` by central differences, with steps where k is nearly linear."""
        out = engine.allocate(len(X), len(Y), X.shape[1])
        K = self.compute_matrix(X, Y)
        max_value = np.nanmax(np.abs(K), initial=0)
        for axis, unit in enumerate(np.eye(X.shape[1])):
            # Powers of two, so that x + step is exact whatever the offset of x.
            min_step = max(np.spacing(np.nanmax(np.abs(X[:, axis]), initial=0)), 2.0**-100)
            max_distance = np.nanmax(np.abs(Y[:, axis] - X[:1, axis, None]), initial=1)
            step = max(min_step, 2.0 ** (np.frexp(max_distance)[1] - 10))
            while True:
                K_plus, K_minus = (self.compute_matrix(X + h * unit, Y) for h in (step, -step))
                change = np.abs(K_plus + K_minus - 2 * K) + 2e-3 * np.abs(K_plus - K_minus)
                if step < 8 * min_step or not (change > 1e-5 * max_value).any():
                    break
                step /= 8
            K_plus2, K_minus2 = (self.compute_matrix(X + 2 * h * unit, Y) for h in (step, -step))
            out[..., axis] = (8 * (K_plus - K_minus) - (K_plus2 - K_minus2)) / (12 * step)
        return out


class CompiledEvaluator(Evaluator):
    """Evaluates an expression of compilable kernels in the engine."""

    _program: engine.Program | None = None

    def get_program(self, X: Array) -> engine.Program:
        """Return the kernel's program for the features of X, compiling it on the first call."""
        if self._program is None:
            program = engine.Program(X.shape[1])
            self.kernel._emit(program)
            self._program = program
        return self._program

    def _validate_points(self, X: Any, Y: Any) -> tuple[Array, Any]:
        """Return X (n, d) and Y (m, d) or None as C-contiguous float64 arrays."""
        if engine.is_contiguous_float64(X, Y):
            return X, Y
        if self.kernel.requires_vector_input:
            return as_point_pair(X, Y)
        # Constant and white kernels use only the row count, so the rows may be any objects.
        return np.empty((count_rows(X), 0)), Y if Y is None else np.empty((count_rows(Y), 0))

    def compute_matrix(self, X: Any, Y: Any) -> Array:
        X, Y = self._validate_points(X, Y)
        return engine.compute_matrix(self.get_program(X), X, Y)

    def compute_triangle(self, X: Any, offset: float) -> Array:
        X = self._validate_points(X, None)[0]
        return engine.compute_triangle(self.get_program(X), X, offset)

    def compute_gradient_tensor(self, X: Any, Y: Any) -> tuple[Array, Array]:
        X, Y = self._validate_points(X, Y)
        return engine.compute_gradient_tensor(self.get_program(X), X, Y)

    def contract_gradient(self, X: Any, weights: Array) -> Array:
        X = self._validate_points(X, None)[0]
        return engine.contract_gradient(self.get_program(X), X, weights)

    def compute_variance(self, X: Any, noise: bool = True) -> Array:
        X = self._validate_points(X, None)[0]
        return engine.compute_diagonal(self.get_program(X), X, noise)

    def compute_product(self, X: Any, Y: Any, V: Array) -> Array:
        X, Y = self._validate_points(X, Y)
        prefers_blas = V.size > _MAX_ENGINE_COLUMNS * len(V) or len(V) < _MIN_ENGINE_ROWS
        if prefers_blas and len(X) * V.size > 3000:  # amortizes the overhead of BLAS
            return super().compute_product(X, Y, V)
        return engine.compute_product(self.get_program(X), X, Y, V)

    def compute_input_gradient(self, X: Array, Y: Array) -> Array:
        return engine.compute_input_gradient(self.get_program(X), X, Y)

    def compute_weighted_input_gradient(self, X: Array, Y: Array, weights: Array) -> Array:
        return engine.compute_row_gradients(self.get_program(X), X, Y, weights, inputs=True)

    def compute_theta_products(self, X: Any, vector: Array) -> Array:
        return engine.compute_row_gradients(self.get_program(X), X, None, vector, inputs=False)


class CompositeEvaluator(Evaluator):
    """Evaluates an `operator` kernel on the arrays that the evaluators of its operands return."""

    def __init__(self, operator: Any, operands: list[Evaluator]) -> None:
        self.kernel, self.operands = operator, operands

    def _select_columns(self, X: Any, Y: Any) -> tuple[Any, Any]:
        """Return the columns of X and Y that the operands take."""
        return self.kernel._select_columns(X), Y if Y is None else self.kernel._select_columns(Y)

    def _compute_partials(self, X: Any, Y: Any) -> list[Any]:
        """Return the operator's derivative with respect to each operand: (n, m) or a scalar."""
        return self.kernel._compute_partials(
            lambda: [operand.compute_matrix(X, Y) for operand in self.operands]
        )

    def compute_matrix(self, X: Any, Y: Any) -> Array:
        X, Y = self._select_columns(X, Y)
        return self.kernel._combine(*(operand.compute_matrix(X, Y) for operand in self.operands))

    def compute_gradient_tensor(self, X: Any, Y: Any) -> tuple[Array, Array]:
        X, Y = self._select_columns(X, Y)
        values, gradients = zip(
            *(operand.compute_gradient_tensor(X, Y) for operand in self.operands), strict=True
        )
        chained = map(
            _apply_chain_rule, self.kernel._compute_partials(lambda: values), gradients, strict=True
        )
        return self.kernel._combine(*values), np.concatenate(list(chained), axis=2)

    def contract_gradient(self, X: Any, weights: Array) -> Array:
        X, weights = self.kernel._select_columns(X), np.triu(weights)
        pairs = zip(self.operands, self._compute_partials(X, None), strict=True)
        return np.concatenate(
            [part.contract_gradient(X, weights * partial) for part, partial in pairs]
        )

    def compute_variance(self, X: Any, noise: bool = True) -> Array:
        X = self.kernel._select_columns(X)
        return self.kernel._combine(
            *(operand.compute_variance(X, noise) for operand in self.operands)
        )

    def compute_input_gradient(self, X: Array, Y: Array) -> Array:
        selected = self._select_columns(X, Y)
        gradients = [operand.compute_input_gradient(*selected) for operand in self.operands]
        total = np.sum(
            list(map(_apply_chain_rule, self._compute_partials(*selected), gradients, strict=True)),
            axis=0,
        )
        if selected[0] is X:
            return total
        return total @ self.kernel._select_columns(np.eye(X.shape[1])).T


def _apply_chain_rule(partial: Any, gradient: Array) -> Array:
    """Return `partial`, of shape (n, m) or scalar, times `gradient`, of shape (n, m, p)."""
    return np.expand_dims(partial, -1) * gradient
