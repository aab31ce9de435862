"""SciPy's BLAS and LAPACK, in place on Fortran-ordered views, and without the GIL.

Triangular matrices are lower triangular. SciPy's integers have 32 or 64 bits, depending on its
build. All are passed as pointers to int64, which is valid for both on a little-endian CPU.
"""

cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer
from libc.stdint cimport int64_t

import numpy as np
from scipy.linalg import cython_blas, cython_lapack

cnp.import_array()

ctypedef const char* Flag
ctypedef int64_t* Int
ctypedef double* Real
ctypedef void (*Potrf)(Flag, Int, Real, Int, Int) noexcept nogil
ctypedef void (*Trtri)(Flag, Flag, Int, Real, Int, Int) noexcept nogil
ctypedef void (*Pstrf)(Flag, Int, Real, Int, Int, Int, Real, Real, Int) noexcept nogil
ctypedef void (*Trsv)(Flag, Flag, Flag, Int, Real, Int, Real, Int) noexcept nogil
ctypedef void (*Trsm)(
    Flag, Flag, Flag, Flag, Int, Int, Real, Real, Int, Real, Int
) noexcept nogil
ctypedef void (*Syrk)(Flag, Flag, Int, Int, Real, Real, Int, Real, Real, Int) noexcept nogil
ctypedef void (*Gemv)(
    Flag, Int, Int, Real, Real, Int, Real, Int, Real, Real, Int
) noexcept nogil
ctypedef void (*Gemm)(
    Flag, Flag, Int, Int, Int, Real, Real, Int, Real, Int, Real, Real, Int
) noexcept nogil


cdef void* get_routine(module, name) except NULL:
    """Return the function pointer that a SciPy Cython module exports as `name`."""
    capsule = module.__pyx_capi__[name]
    return PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))


cdef Potrf dpotrf = <Potrf>get_routine(cython_lapack, "dpotrf")
cdef Potrf dlauum = <Potrf>get_routine(cython_lapack, "dlauum")
cdef Trtri dtrtri = <Trtri>get_routine(cython_lapack, "dtrtri")
cdef Pstrf dpstrf = <Pstrf>get_routine(cython_lapack, "dpstrf")
cdef Trsv dtrsv = <Trsv>get_routine(cython_blas, "dtrsv")
cdef Trsm dtrsm = <Trsm>get_routine(cython_blas, "dtrsm")
cdef Trsm dtrmm = <Trsm>get_routine(cython_blas, "dtrmm")
cdef Syrk dsyrk = <Syrk>get_routine(cython_blas, "dsyrk")
cdef Gemv dgemv = <Gemv>get_routine(cython_blas, "dgemv")
cdef Gemm dgemm = <Gemm>get_routine(cython_blas, "dgemm")

ctypedef struct Matrix:
    double* data
    int64_t rows, cols, stride
    bint transposed  # rows and cols are those of the memory, the array's transpose


cdef Matrix as_matrix(cnp.ndarray array, bint either_order=False) except *:
    """Describe a column-major array, or with `either_order` a row-major one. 1-D is a column."""
    cdef Matrix m = Matrix(<double*>cnp.PyArray_DATA(array), 0, 1, 0, False)
    if cnp.PyArray_TYPE(array) != cnp.NPY_DOUBLE or not 1 <= array.ndim <= 2:
        raise TypeError("Expected a vector or matrix of doubles.")
    cdef Py_ssize_t row_stride = array.strides[0], col_stride = 0
    m.rows = array.shape[0]
    if array.ndim == 2:
        m.cols, col_stride = array.shape[1], array.strides[1]
    if either_order and m.rows > 1 and row_stride != 8:
        m.rows, m.cols, m.transposed = m.cols, m.rows, True
        row_stride, col_stride = col_stride, row_stride
    m.stride = col_stride // 8 if m.cols > 1 and m.rows > 0 else max(1, m.rows)
    if m.rows * m.cols and ((m.rows > 1 and row_stride != 8) or m.stride < m.rows):
        raise ValueError("Expected a matrix whose columns are contiguous.")
    m.stride = max(m.stride, m.rows)
    return m


cdef Matrix as_square_matrix(cnp.ndarray array) except *:
    cdef Matrix m = as_matrix(array)
    check_shapes(m.rows == m.cols)
    return m


cdef inline int check_shapes(bint shapes_agree) except -1:
    if not shapes_agree:
        raise ValueError("The shapes of the matrices do not agree.")
    return 0


cdef inline Flag get_transpose_flag(bint transposed) noexcept nogil:
    return "T" if transposed else "N"


def potrf(cnp.ndarray A not None):
    """Overwrite A with its Cholesky factor. Return whether A is positive definite."""
    cdef Matrix a = as_square_matrix(A)
    cdef int64_t info = 0
    with nogil:
        dpotrf("L", &a.rows, a.data, &a.stride, &info)
    return info == 0


def trtri(cnp.ndarray L not None):
    """L = L^-1"""
    cdef Matrix a = as_square_matrix(L)
    cdef int64_t info = 0
    with nogil:
        dtrtri("L", "N", &a.rows, a.data, &a.stride, &info)


def lauum(cnp.ndarray L not None):
    """L = L^T L"""
    cdef Matrix a = as_square_matrix(L)
    cdef int64_t info = 0
    with nogil:
        dlauum("L", &a.rows, a.data, &a.stride, &info)


def pstrf(cnp.ndarray A not None, double tolerance):
    """Overwrite A with its pivoted Cholesky factor. Return the row permutation and the rank."""
    cdef Matrix a = as_square_matrix(A)
    cdef int64_t info = 0, rank = 0
    cdef int64_t[::1] pivots = np.zeros(a.rows + 1, dtype=np.int64)
    cdef double[::1] work = np.empty(2 * a.rows + 1)
    with nogil:
        dpstrf("L", &a.rows, a.data, &a.stride, &pivots[0], &rank, &tolerance, &work[0], &info)
    order = np.asarray(pivots)
    if pivots[0] >> 32:  # it holds two pivots of 32 bits
        order = order.view(np.int32)
    order = order[:a.rows].astype(np.int64) - 1
    return (order if rank else np.arange(a.rows)), rank


def trsm(cnp.ndarray L not None, cnp.ndarray B not None, bint transposed=False):
    """B = L^-1 B, or L^-T B. B may have either order."""
    cdef Matrix a = as_square_matrix(L), b = as_matrix(B, either_order=True)
    cdef int64_t step = 1
    cdef double one = 1
    check_shapes(a.rows == B.shape[0])
    with nogil:
        if b.cols == 1 and not b.transposed:
            dtrsv(
                "L", get_transpose_flag(transposed), "N", &a.rows, a.data, &a.stride, b.data, &step
            )
        else:
            dtrsm(
                "R" if b.transposed else "L", "L", get_transpose_flag(transposed != b.transposed),
                "N",
                &b.rows, &b.cols, &one, a.data, &a.stride, b.data, &b.stride,
            )


def trmm(cnp.ndarray L not None, cnp.ndarray B not None, bint transposed=False):
    """B = L B, or L^T B. B may have either order."""
    cdef Matrix a = as_square_matrix(L), b = as_matrix(B, either_order=True)
    cdef double one = 1
    check_shapes(a.rows == B.shape[0])
    with nogil:
        dtrmm(
            "R" if b.transposed else "L", "L", get_transpose_flag(transposed != b.transposed), "N",
            &b.rows, &b.cols, &one, a.data, &a.stride, b.data, &b.stride,
        )


def syrk(cnp.ndarray C not None, cnp.ndarray A not None, double factor, double retain):
    """C = retain * C + factor * A A^T. A may have either order."""
    cdef Matrix c = as_square_matrix(C), a = as_matrix(A, either_order=True)
    cdef int64_t depth = a.rows if a.transposed else a.cols
    check_shapes(c.rows == A.shape[0])
    with nogil:
        dsyrk(
            "L", get_transpose_flag(a.transposed), &c.rows, &depth, &factor, a.data, &a.stride,
            &retain,
            c.data, &c.stride,
        )


def gemm(
    cnp.ndarray C not None, cnp.ndarray A not None, cnp.ndarray B not None, double factor,
    double retain,
):
    """C = retain * C + factor * A B. A and B may have either order."""
    cdef Matrix c = as_matrix(C)
    cdef Matrix a = as_matrix(A, either_order=True), b = as_matrix(B, either_order=True)
    cdef int64_t depth = B.shape[0], step = 1
    check_shapes(c.rows == A.shape[0] and a.rows * a.cols == c.rows * depth)
    check_shapes(b.rows * b.cols == depth * c.cols)
    with nogil:
        if c.cols == 1 and depth and not b.transposed:  # gemm would copy A first
            dgemv(
                get_transpose_flag(a.transposed), &a.rows, &a.cols, &factor, a.data, &a.stride,
                b.data,
                &step, &retain, c.data, &step,
            )
        else:
            dgemm(
                get_transpose_flag(a.transposed), get_transpose_flag(b.transposed), &c.rows,
                &c.cols, &depth, &factor,
                a.data, &a.stride, b.data, &b.stride, &retain, c.data, &c.stride,
            )
