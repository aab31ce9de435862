"""Wrappers of BLAS and LAPACK, and the sequence of jitters.

Square matrices are Fortran-ordered, and only their lower triangle is referenced. The transpose
of the result of `compute_triangle` is such a matrix. Only SciPy's BLAS is used, because NumPy's
has a separate thread pool.
"""

from collections.abc import Callable, Iterator
from math import isfinite

import numpy as np
from scipy.linalg.lapack import dsyev

from gramian._core import lapack
from gramian._utils.arrays import Array, IndexArray, iter_row_slices

# Threaded OpenBLAS overruns a buffer in a symmetric update of some 20,000 rows, which its
# factorizations use too. Larger matrices are split recursively, which also lets Ctrl-C interrupt.
_MAX_LAPACK_SIZE = 8192
_RELATIVE_JITTERS = (0.0, *10.0 ** np.arange(-14, -7))


def iter_jitters(compute_variance: Callable[[], float]) -> Iterator[float]:
    """Yield increasing diagonal jitters, from 0. Only nonzero ones call `compute_variance`."""
    return (fraction and fraction * compute_variance() for fraction in _RELATIVE_JITTERS)


def _split_blocks(A: Array) -> tuple[Array, Array, Array]:
    """Return views of the upper left, lower left and lower right blocks of a square matrix."""
    half = len(A) // 2
    return A[:half, :half], A[half:, :half], A[half:, half:]


def get_diagonal_view(A: Array) -> Array:
    """Return a writable view of the diagonal."""
    return np.einsum("ii->i", A)


def cholesky(A: Array) -> bool:
    """Overwrite A with its Cholesky factor, and return whether the factorization succeeded."""
    if len(A) <= _MAX_LAPACK_SIZE:
        return lapack.potrf(A) and (A.size == 0 or isfinite(A[-1, -1]))
    A11, A21, A22 = _split_blocks(A)
    if not cholesky(A11):
        return False
    lapack.trsm(A11, A21.T)
    syrk(A22, A21, alpha=-1)
    return cholesky(A22)


def pivoted_cholesky(A: Array, tolerance: float = -1) -> tuple[IndexArray, Array]:
    """Return the (n,) pivot order and the (n, rank) factor in that order, overwriting A.

    It stops when no pivot exceeds `tolerance`. A negative value selects round-off level.
    """
    order, rank = lapack.pstrf(A, tolerance)
    return order, clear_upper(A[:, :rank])


def syrk(C: Array, A: Array, alpha: float = 1, beta: float = 1) -> Array:
    """Overwrite C with alpha * A A^T + beta * C, and return it."""
    if len(C) <= _MAX_LAPACK_SIZE:
        lapack.syrk(C, A, alpha, beta)
    else:
        (A11, A21, A22), half = _split_blocks(C), len(C) // 2
        syrk(A11, A[:half], alpha, beta)
        lapack.gemm(A21, A[half:], A[:half].T, alpha, beta)
        syrk(A22, A[half:], alpha, beta)
    return C


def _lauum(L: Array) -> None:
    """Overwrite the lower triangular L with L^T L."""
    if len(L) <= _MAX_LAPACK_SIZE:
        lapack.lauum(L)
        return
    A11, A21, A22 = _split_blocks(L)
    _lauum(A11)
    syrk(A11, A21.T)
    lapack.trmm(A22, A21, transposed=True)
    _lauum(A22)


def invert_from_cholesky(L: Array) -> Array:
    """Overwrite L with (L L^T)^-1."""
    lapack.trtri(L)
    _lauum(L)
    return L


def compute_inverse_diagonal(L: Array) -> Array:
    """Return the diagonal of (L L^T)^-1."""
    inverse = L.copy(order="F")
    lapack.trtri(inverse)
    return compute_squared_norms(clear_upper(inverse).T)


def solve_triangular(L: Array, B: Array, transposed: bool = False) -> Array:
    """Overwrite B, a vector or a matrix of either order, with L^-1 B or L^-T B."""
    lapack.trsm(L, B, transposed)
    return B


def cho_solve(L: Array, B: Array) -> Array:
    """Return (L L^T)^-1 B in a new array."""
    return solve_triangular(L, solve_triangular(L, B.copy(order="F")), transposed=True)


def matmul(A: Array, B: Array) -> Array:
    """Return A @ B, for a vector or matrix B."""
    out = np.empty((len(A), *B.shape[1:]), order="F")
    lapack.gemm(out, A, B, 1, 0)
    return out


def eigh(A: Array) -> tuple[Array, Array]:
    """Return the eigenvalues of a symmetric matrix, and its eigenvectors as columns."""
    return dsyev(A, lower=True)[:2]


def compute_squared_norms(rows: Array) -> Array:
    """Return the squared Euclidean norm of each row."""
    return np.einsum("ij,ij->i", rows, rows)


def clear_upper(A: Array) -> Array:
    """Set the strict upper triangle to 0, in place."""
    for block in iter_row_slices(A.shape[1], 1, 128):
        A[: block.start, block] = 0
        A[block, block] = np.tril(A[block, block])
    return A


def mirror_lower(A: Array) -> Array:
    """Copy the lower triangle to the upper one."""
    for block in iter_row_slices(len(A), 1, 128):
        A[: block.start, block] = A[block, : block.start].T
        A[block, block] = np.tril(A[block, block]) + np.tril(A[block, block], -1).T
    return A
