"""The dense Cholesky factor of a kernel matrix plus noise."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gramian._core.memory import require_memory
from gramian._solvers.errors import build_indefinite_error
from gramian._utils import linalg as la
from gramian._utils.arrays import Array
from gramian.kernels._evaluators import Evaluator

# Added to every entry of K, as a fraction of the noise. It changes no significant digit, and
# keeps LAPACK's products away from subnormal numbers, which are slow on many CPUs.
_SUBNORMAL_OFFSET = 1e-100
_MEMORY_ADVICE = "gramian.SurrogateRegressor is made for this many."


def require_dense_memory(n: int, copies: float = 1, advice: str = _MEMORY_ADVICE) -> None:
    """Raise MemoryError unless `copies` matrices of shape (n, n) fit in memory."""
    require_memory(copies * n * n, f"An exact GP on {n:,} rows", advice)


@dataclass(frozen=True, eq=False, kw_only=True)
class CholeskyFactor:
    """L L^T = K(X) + diag(noise + jitter). The strict upper triangle of L is undefined."""

    L: Array
    jitter: float

    @classmethod
    def iter_factorizations(
        cls, kernel: Evaluator, X: Any, noise: Array, features: Array | None = None
    ) -> Iterator[Self]:
        """Yield the factorizations that succeed, by increasing jitter. Zero noise gets no jitter.

        With (n, m) Nystrom `features`, the matrix is the residual K - features features^T.
        """
        for jitter in la.iter_jitters(lambda: kernel.compute_variance(X).mean()):
            K = kernel.compute_triangle(X, _SUBNORMAL_OFFSET * min(noise[0], 1)).T
            if features is not None:
                la.syrk(K, features, alpha=-1)
            la.get_diagonal_view(K)[:] += noise + jitter
            if la.cholesky(K):
                yield cls(L=K, jitter=jitter)
            del K
            if not noise.any():
                return

    @classmethod
    def from_kernel(
        cls, kernel: Evaluator, X: Any, noise: Array, features: Array | None = None
    ) -> Self:
        """Return the factorization with the least jitter, or raise LinAlgError."""
        for cholesky in cls.iter_factorizations(kernel, X, noise, features):
            return cholesky
        raise build_indefinite_error(kernel.kernel, X, noise.any())

    def solve(self, B: Array) -> Array:
        """Return K^-1 B in a new array."""
        return la.cho_solve(self.L, B)

    def compute_log_determinant(self) -> float:
        return 2 * np.log(self.L.diagonal()).sum()

    def whiten(self, rows: Array) -> Array:
        """Overwrite each row c with L^-1 c."""
        return la.solve_triangular(self.L, rows.T).T

    def solve_transposed(self, whitened: Array) -> Array:
        """Overwrite each row L^-1 c with K^-1 c."""
        return la.solve_triangular(self.L, whitened.T, transposed=True).T

    def compute_inverse_diagonal(self, trailing_count: int | None = None) -> Array:
        """Return the diagonal of K^-1, or only its last `trailing_count` entries."""
        start = 0 if trailing_count is None else len(self.L) - trailing_count
        require_dense_memory(len(self.L) - start)
        return la.compute_inverse_diagonal(self.L[start:, start:])

    def invert_in_place(self) -> Array:
        """Overwrite L with the lower triangle of K^-1 and return it. This invalidates `self`."""
        return la.invert_from_cholesky(self.L)

    def append_rows(self, kernel: Evaluator, X: Any, noise: Array) -> Self | None:
        """Return the factor for X, which starts with this factor's rows.

        The result is None if the factorization fails with the same jitter.
        """
        n = len(self.L)
        require_dense_memory(len(X), 2 - (n / len(X)) ** 2)
        L = np.zeros((len(X), len(X)), order="F")
        L[:n, :n], L[n:, :n] = self.L, self.whiten(kernel.compute_matrix(X[n:], X[:n]))
        trailing_block = L[n:, n:]
        trailing_block[:] = kernel.compute_matrix(X[n:], None)
        la.get_diagonal_view(trailing_block)[:] += noise[n:] + self.jitter
        if not la.cholesky(la.syrk(trailing_block, L[n:, :n], alpha=-1)):
            return None
        return type(self)(L=L, jitter=self.jitter)
