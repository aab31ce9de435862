# Allocates NumPy arrays, and returns validated pointers into them. Acquiring a typed
# memoryview would take longer than computing a small kernel matrix.

cimport numpy as cnp
from libc.stdint cimport int64_t

from simd cimport ceil_div

from gramian._core.memory import require_memory

cnp.import_array()

# Sizes in doubles.
cdef enum:
    CACHE_LINE = 8
    MIN_ALIGNED_SIZE = 1 << 13  # smaller outputs gain nothing from alignment
    HUGE_PAGE = 1 << 18
    MEMORY_CHECK_THRESHOLD = 1 << 20  # above it, calling `require_memory` takes negligible time
    MMAP_THRESHOLD = 1 << 22  # the largest block that malloc keeps for reuse


cdef void* get_checked_pointer(
    cnp.ndarray array, int dtype, Py_ssize_t rows, Py_ssize_t cols
) except? NULL:
    """Return the data of a C-contiguous (rows, cols) array of `dtype`, or raise ValueError."""
    if not (
        cnp.PyArray_ISCARRAY_RO(array)
        and cnp.PyArray_EquivTypenums(cnp.PyArray_TYPE(array), dtype)
        and cnp.PyArray_SIZE(array) == rows * cols
        and array.ndim > 0 and array.shape[0] == rows
    ):
        raise ValueError(
            f"Expected a C-contiguous {cnp.PyArray_DescrFromType(dtype)} array of "
            f"{rows} x {cols}, got {array.dtype} of shape {(<object>array).shape}."
        )
    return cnp.PyArray_DATA(array)


cdef inline bint is_float64_matrix(X) noexcept:
    return (
        type(X) is cnp.ndarray and cnp.PyArray_NDIM(X) == 2
        and cnp.PyArray_TYPE(X) == cnp.NPY_DOUBLE and cnp.PyArray_ISCARRAY_RO(X)
    )


cpdef bint is_contiguous_float64(X, Y) noexcept:
    """Return whether X, and Y unless it is None, are matrices that need no conversion."""
    return is_float64_matrix(X) and (
        Y is None or (is_float64_matrix(Y) and cnp.PyArray_DIM(X, 1) == cnp.PyArray_DIM(Y, 1))
    )


cdef double* get_double_pointer(cnp.ndarray array, Py_ssize_t rows, Py_ssize_t cols) except? NULL:
    return <double*>get_checked_pointer(array, cnp.NPY_DOUBLE, rows, cols)


cdef const int64_t* get_index_pointer(
    cnp.ndarray array, Py_ssize_t rows, Py_ssize_t cols, Py_ssize_t limit
) except? NULL:
    """Return the data of an int64 (rows, cols) array of indices below `limit`, or -1 for none."""
    cdef int64_t* indices = <int64_t*>get_checked_pointer(array, cnp.NPY_INT64, rows, cols)
    cdef Py_ssize_t i
    for i in range(rows * cols):
        if not -1 <= indices[i] < limit:
            raise IndexError(f"Index {indices[i]} is out of range [-1, {limit}).")
    return indices


cdef cnp.ndarray allocate_vector(Py_ssize_t size):
    cdef cnp.npy_intp shape = size
    return cnp.PyArray_EMPTY(1, &shape, cnp.NPY_DOUBLE, False)


cpdef cnp.ndarray allocate(
    Py_ssize_t rows, Py_ssize_t cols=-1, Py_ssize_t depth=-1, bint zeros=False
):
    """Return a float64 array of one to three axes. A large uninitialized one is aligned."""
    cdef cnp.npy_intp[3] shape = [rows, cols, depth]
    cdef int ndim = 1 + (cols >= 0) + (depth >= 0)
    cdef double size = <double>rows * abs(cols) * abs(depth)
    if size > MEMORY_CHECK_THRESHOLD:
        require_memory(size, f"An array of shape {(rows, cols, depth)[:ndim]}")
    if zeros:
        return cnp.PyArray_ZEROS(ndim, shape, cnp.NPY_DOUBLE, False)
    if size < MIN_ALIGNED_SIZE:
        return cnp.PyArray_EMPTY(ndim, shape, cnp.NPY_DOUBLE, False)
    # Blocks above MMAP_THRESHOLD are newly mapped, and huge pages reduce their page faults.
    cdef Py_ssize_t alignment = HUGE_PAGE if size > MMAP_THRESHOLD else CACHE_LINE
    padded = allocate_vector((ceil_div(<Py_ssize_t>size, alignment) + 1) * alignment)
    out = cnp.PyArray_SimpleNewFromData(
        ndim, shape, cnp.NPY_DOUBLE, get_aligned_pointer(padded, alignment)
    )
    cnp.set_array_base(out, padded)
    return out


cdef inline void* get_aligned_pointer(cnp.ndarray array, size_t alignment) noexcept:
    """Return the array's first address that is a multiple of `alignment` (2^k) doubles."""
    return <void*>((<size_t>cnp.PyArray_DATA(array) + 8 * alignment - 1) & ~(8 * alignment - 1))
