# Input warping of single columns: u = log(1 + (e^a - 1) t) / a, which maps [0, 1] to itself.
#
# The warp parameter a is the log of the ratio of du/dt at 0 and at 1. A negative one gives the
# reflected warp. Near and beyond its singularity, the logarithm is extrapolated linearly.

cimport cython
cimport numpy as cnp
from libc.math cimport exp, expm1, fabs, log1p
from libc.stdint cimport int64_t

from simd cimport ceil_div


cpdef enum WarpResult:
    WARPED
    INPUT_DERIVATIVE
    PARAMETER_DERIVATIVE

cdef double MIN_WARP_PARAMETER = 1e-6  # smaller magnitudes are clamped to it
cdef double LINEAR_THRESHOLD = 0.25  # the logarithm is linear for arguments below it
cdef Py_ssize_t WARP_ROWS_PER_TASK = 1024


@cython.final
cdef class WarpJob(Job):
    cdef const double* x
    cdef const double* warp_parameters
    cdef const int64_t* columns
    cdef double* out
    cdef Py_ssize_t n, d, k
    cdef WarpResult output_kind

    cdef void run_task(self, Py_ssize_t task, Scratch* scratch) noexcept nogil:
        cdef Py_ssize_t first = task * WARP_ROWS_PER_TASK, j
        for j in range(self.k):
            self.warp_column(j, first, min(self.n, first + WARP_ROWS_PER_TASK))

    cdef void warp_column(self, Py_ssize_t j, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
        """Write column j of the output for the rows [first, last)."""
        cdef double low = self.warp_parameters[3 * j], span = self.warp_parameters[3 * j + 1]
        cdef bint mirrored = self.warp_parameters[3 * j + 2] < 0
        cdef double a = max(fabs(self.warp_parameters[3 * j + 2]), MIN_WARP_PARAMETER)
        cdef double rate = expm1(a)
        cdef double x, t, clamped, u, derivative
        cdef double* out
        cdef Py_ssize_t i
        for i in range(first, last):
            x, out = self.x[i * self.d + self.columns[j]], self.out + i * self.k + j
            if span == 0:
                derivative = self.output_kind == WarpResult.INPUT_DERIVATIVE
                out[0] = x if self.output_kind == WarpResult.WARPED else derivative
                continue
            t = 1 - (x - low) / span if mirrored else (x - low) / span
            clamped = max(rate * t, LINEAR_THRESHOLD - 1)
            derivative = 1 / (a * (1 + clamped))
            if self.output_kind == WarpResult.INPUT_DERIVATIVE:
                out[0] = rate * derivative
                continue
            u = (log1p(clamped) + (rate * t - clamped) / LINEAR_THRESHOLD) / a
            if self.output_kind == WarpResult.PARAMETER_DERIVATIVE:
                out[0] = span * (exp(a) * t * derivative - u / a)
            else:
                out[0] = span * (1 - u if mirrored else u)


def warp_columns(
    cnp.ndarray X not None, cnp.ndarray columns not None, cnp.ndarray shapes not None,
    WarpResult output_kind,
):
    """Return span * u((x - low) / span) for X[:, columns], or the derivative `output_kind`.

    `shapes` has a row (low, span, a) for each column. A span of 0 leaves the column unchanged.
    """
    cdef WarpJob job = WarpJob.__new__(WarpJob)
    job.n, job.d = (<object>X).shape
    job.k, job.output_kind = len(columns), output_kind
    job.x = get_double_pointer(X, job.n, job.d)
    job.warp_parameters = get_double_pointer(shapes, job.k, 3)
    job.columns = get_index_pointer(columns, job.k, 1, job.d)
    out = allocate(job.n, job.k)
    job.out = <double*>cnp.PyArray_DATA(out)
    job.run(ceil_div(job.n, WARP_ROWS_PER_TASK), 10.0 * job.n * job.k)
    return out
