"""Kernel: the base class, which extends scikit-learn's interface."""

from typing import Any

from numpy.typing import ArrayLike
from scipy.sparse.linalg import LinearOperator
from sklearn.gaussian_process import kernels as sk

from gramian import kernels  # the operators subclass Kernel, so they are resolved lazily
from gramian._utils.arrays import Array, as_float64, as_point_pair
from gramian.kernels._evaluators import Evaluator
from gramian.kernels._hyperparameter import Hyperparameter, resolve_dynamic_bounds
from gramian.pickling import PickledByPublicName


def _as_kernel(operand: Any) -> sk.Kernel:
    return operand if isinstance(operand, sk.Kernel) else kernels.ConstantKernel(operand)


class Kernel(PickledByPublicName, sk.Kernel):
    """Base class of all kernels.

    Subclass it as you would scikit-learn's. Your kernel then has `gradient_x` (by
    finite differences, unless you write one), `matmul` and `operator`.
    """

    def __add__(self, other: Any) -> kernels.Sum:
        return kernels.Sum(self, _as_kernel(other))

    def __radd__(self, other: Any) -> kernels.Sum:
        return kernels.Sum(_as_kernel(other), self)

    def __mul__(self, other: Any) -> kernels.Product:
        return kernels.Product(self, _as_kernel(other))

    def __rmul__(self, other: Any) -> kernels.Product:
        return kernels.Product(_as_kernel(other), self)

    def __pow__(self, exponent: float) -> kernels.Exponentiation:
        return kernels.Exponentiation(self, exponent)

    @property
    def hyperparameters(self) -> list[Hyperparameter]:
        """The descriptions of all hyperparameters, by name."""
        return [
            resolve_dynamic_bounds(item, getattr(self, item.name, None))
            for item in super().hyperparameters
        ]

    def gradient_x(self, x: ArrayLike, X_train: ArrayLike) -> Array:
        """The gradient of k(x, X_train[i]) with respect to x.

        Where it is undefined, as for Matern with nu <= 1/2 at distance zero, it is 0.

        Parameters
        ----------
        x : array-like of shape (d,), (1, d) or (m, d)
        X_train : array-like of shape (n, d)

        Returns
        -------
        ndarray of shape (n, d), or (m, n, d) unless m is 1
        """
        if X_train is None:
            raise TypeError("X_train must be an array of points, got None.")
        gradient = self._compute_input_gradient(*as_point_pair(x, X_train, ("x", "X_train")))
        return gradient[0] if len(gradient) == 1 else gradient

    def matmul(self, X: ArrayLike, Y: ArrayLike | None, V: ArrayLike) -> Array:
        """K(X, Y) @ V, without storing K.

        Parameters
        ----------
        X : array-like of shape (n, d)
        Y : array-like of shape (m, d) or None
            None means K(X), which includes noise.
        V : array-like of shape (m,) or (m, k)

        Returns
        -------
        ndarray of shape (n,) or (n, k)
        """
        evaluator, (points, other_points) = self._build_evaluator(), self._validate_points(X, Y)
        V, m = as_float64(V, "V"), len(points if other_points is None else other_points)
        if V.ndim not in (1, 2) or len(V) != m:
            raise ValueError(f"V must have shape ({m},) or ({m}, k), got {V.shape}.")
        return evaluator.compute_product(points, other_points, V)

    def operator(self, X: ArrayLike, Y: ArrayLike | None = None) -> LinearOperator:
        """K(X, Y) for SciPy's iterative solvers, with a copy of the current hyperparameters.

        Parameters
        ----------
        X : array-like of shape (n, d)
        Y : array-like of shape (m, d), optional
            By default the operator is K(X), which includes noise.

        Returns
        -------
        scipy.sparse.linalg.LinearOperator of shape (n, m)
        """
        kernel, (points, other_points) = sk.clone(self), self._validate_points(X, Y)

        def multiply(V: ArrayLike) -> Array:
            return kernel.matmul(points, other_points, V)

        def multiply_transposed(V: ArrayLike) -> Array:
            return multiply(V) if other_points is None else kernel.matmul(other_points, points, V)

        shape = len(points), len(points if other_points is None else other_points)
        return LinearOperator(
            shape, multiply, multiply_transposed, multiply, float, multiply_transposed
        )

    def _validate_points(self, X: Any, Y: Any) -> tuple[Any, Any]:
        """Return X (n, d) and Y (m, d) or None as float64, if the kernel takes vectors."""
        return as_point_pair(X, Y) if self.requires_vector_input else (X, Y)

    def _build_evaluator(self) -> Evaluator:
        """Return the fastest evaluator that respects a subclass's overrides."""
        return Evaluator(self)

    def _compute_input_gradient(self, X: Array, Y: Array) -> Array:
        """Return dk(X[i], Y[j]) / dX[i], of shape (n, m, d)."""
        return Evaluator(self).estimate_input_gradient(X, Y)
