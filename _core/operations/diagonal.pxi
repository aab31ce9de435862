# The diagonal of a kernel matrix, bitwise equal to that of the full matrix.

cimport cython
cimport numpy as cnp

from simd cimport W, ceil_div, fill, pack
from tile cimport BLOCK_ROWS, Tile, make_empty_tile


@cython.final
@cython.no_gc
cdef class DiagonalJob(Job):
    """Each task evaluates a paired tile of a few vectors of points, and stores its diagonal."""
    cdef Program program
    cdef const double* x
    cdef double* out
    cdef Py_ssize_t n
    cdef bint noise

    cdef void run_task(self, Py_ssize_t task, Scratch* scratch) noexcept nogil:
        cdef Py_ssize_t i, d = self.program.n_features, first = task * BLOCK_ROWS * W
        cdef Py_ssize_t count = min(BLOCK_ROWS * W, self.n - first), side = ceil_div(count, W)
        cdef Tile t = make_empty_tile(d, paired=True)
        t.x, t.y, t.rows, t.cols = <double*>scratch.points, scratch.points, side, side
        if self.noise:
            t.diagonal = 0
        if self.program.stationary:
            fill(scratch.points, d, 0)
        else:
            pack(scratch.points, self.x + first * d, count, d)
        cdef const double* values = <const double*>forward(self.program, &t, scratch.buffers, False)
        for i in range(count):
            self.out[first + i] = values[i // W * side * W + i]


def compute_diagonal(Program program not None, cnp.ndarray X not None, bint noise=True):
    """Return the diagonal of K(X), or without `noise` that of K(X, X), of shape (n,)."""
    cdef DiagonalJob job = DiagonalJob.__new__(DiagonalJob)
    cdef Py_ssize_t i, n = len(X), d = program.n_features
    result = allocate_vector(n)
    job.program, job.noise = program, noise
    job.x, job.out = get_double_pointer(X, n, d), get_double_pointer(result, n, 1)
    job.n = min(n, 1) if program.stationary else n
    cdef Py_ssize_t side = min(<Py_ssize_t>BLOCK_ROWS, ceil_div(job.n, W))
    job.points_size = side * d
    job.buffers_size = compute_buffers_size(program, side * side, False)
    job.run(ceil_div(job.n, BLOCK_ROWS * W), 0.5 * job.n * program.cost)
    for i in range(job.n, n):
        job.out[i] = job.out[0]
    return result
