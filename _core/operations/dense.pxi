# The pairwise jobs that store an entry for each pair: the kernel matrix and its derivatives.

cimport cython
cimport numpy as cnp

from simd cimport W, fill, transpose, vd
from tile cimport GradientAccumulator, Tile

from gramian._core.memory import require_memory


cdef bint should_use_symmetry(Program program, double n) noexcept:
    """Return whether copying half of the (n, n) matrix K(X) is faster than computing it.

    Copying costs more in newly mapped memory, as it touches each page twice.
    """
    return program.cost > (1.3 * W if n * n > MMAP_THRESHOLD else 3)


@cython.final
cdef class MatrixJob(PairwiseJob):
    cdef double offset

    cdef void process_tile(
        self, const Tile* t, Py_ssize_t row, Py_ssize_t col, Scratch* scratch
    ) noexcept nogil:
        if self.matrix != NULL:
            self.prefetch(t, self.matrix, row, col, 1)
        cdef const vd* values = forward(self.program, t, scratch.buffers, derivatives=False)
        if self.matrix != NULL:
            self.store(t, values, self.matrix, row, col, self.offset)
        else:  # X and Y were exchanged
            transpose(
                self.out + col * self.n + row, self.n, <const double*>values, t.cols * W,
                t.rows, min(t.cols * W, self.m - col), False,
            )

    cdef cnp.ndarray compute(self, Program program, X, Y):
        """Return K(X, Y), of shape (n, m)."""
        out = allocate(len(X), len(X if Y is None else Y))
        self.out = self.matrix = <double*>cnp.PyArray_DATA(out)
        # With a short Y most lanes would be unused, so swap the arguments.
        if Y is not None and len(Y) < min(<Py_ssize_t>W, len(X) // 2):
            X, Y = Y, X
            if len(X) > 1:  # a row and a column are the same in memory
                self.matrix = NULL
        self.configure(program, X, Y, derivatives=False)
        self.run_tiles(program.cost + 0.1 * W)
        return out


def compute_matrix(Program program not None, cnp.ndarray X not None, cnp.ndarray Y):
    """Return K(X, Y), of shape (n, m). Y=None means K(X)."""
    cdef MatrixJob job = MatrixJob.__new__(MatrixJob)
    job.upper = job.mirror = Y is None and should_use_symmetry(program, len(X))
    return job.compute(program, X, Y)


def compute_triangle(Program program not None, cnp.ndarray X not None, double offset):
    """Return an (n, n) array with the upper triangle of K(X) + offset. The rest is undefined."""
    cdef MatrixJob job = MatrixJob.__new__(MatrixJob)
    job.upper, job.offset = True, offset
    return job.compute(program, X, None)


cdef inline void write_slots(
    double* out, Py_ssize_t stride, const vd* slots, Py_ssize_t n_slots, Py_ssize_t width
) noexcept nogil:
    """Write one tile row of `width` columns: the slots of column j go to out + j * stride."""
    cdef Py_ssize_t _
    for _ in range(width // W):  # a constant count of lanes unrolls the loops
        transpose(out, stride, <const double*>slots, W, n_slots, W, False)
        out += W * stride
        slots += n_slots
    transpose(out, stride, <const double*>slots, W, n_slots, width % W, False)


@cython.final
cdef class GradientTensorJob(PairwiseJob):
    cdef const double* factors
    cdef Py_ssize_t n_slots

    cdef void process_tile(
        self, const Tile* t, Py_ssize_t row, Py_ssize_t col, Scratch* scratch
    ) noexcept nogil:
        cdef Py_ssize_t p = self.n_slots, m = self.m, n = t.rows * t.cols
        cdef Py_ssize_t width = min(t.cols * W, m - col), i, slot
        cdef const vd* slots
        cdef vd* ones = scratch.work
        cdef GradientAccumulator accumulator = GradientAccumulator(
            ones + self.get_entry_count(), stride=p, inputs=self.inputs
        )
        if self.matrix != NULL:
            self.prefetch(t, self.matrix, row, col, 1)
        self.prefetch(t, self.out, row, col, p)
        cdef const vd* values = forward(self.program, t, scratch.buffers, derivatives=True)
        if self.matrix != NULL:
            self.store(t, values, self.matrix, row, col, 0)
        fill(accumulator.out, n * p, 0)
        backward(self.program, t, scratch.buffers, ones, accumulator)
        if self.factors != NULL:
            for i in range(n):
                for slot in range(p):
                    accumulator.out[i * p + slot] *= self.factors[slot]
        if p == 1:
            self.store(t, accumulator.out, self.out, row, col, 0)
            return
        for i in range(t.rows):
            slots = accumulator.out + i * t.cols * p
            write_slots(self.out + ((row + i) * m + col) * p, p, slots, p, width)
            if self.mirror:
                write_slots(self.out + (col * m + row + i) * p, m * p, slots, p, width)

    cdef void run_task(self, Py_ssize_t task, Scratch* scratch) noexcept nogil:
        fill(scratch.work, self.get_entry_count(), 1)
        PairwiseJob.run_task(self, task, scratch)

    cdef cnp.ndarray compute(self, Program program, X, Y):
        """Return the derivatives of K(X, Y), of shape (n, m, n_slots)."""
        self.n_slots = program.n_features if self.inputs else program.n_slots
        # Copying an entry's derivatives is cheaper than computing them, if they are few.
        self.upper = self.mirror = (
            Y is None and self.n_slots <= 3 and should_use_symmetry(program, len(X))
        )
        self.configure(program, X, Y, derivatives=True, slots_per_entry=self.n_slots)
        out = allocate(self.n, self.m, self.n_slots)
        self.out = <double*>cnp.PyArray_DATA(out)
        self.work_size = self.get_entry_count() * (self.n_slots + 1)
        self.run_tiles(2 * program.cost + 0.5 * W * self.n_slots)
        return out


def compute_gradient_tensor(
    Program program not None, cnp.ndarray X not None, cnp.ndarray Y, cnp.ndarray factors=None
):
    """Return K(X, Y), and dK_ij/dtheta_s at [i, j, s], times factors[s] if given."""
    cdef Py_ssize_t n = len(X), m = n if Y is None else len(Y), p = program.n_slots
    if <double>n * m * p > MEMORY_CHECK_THRESHOLD:
        require_memory(<double>n * m * (p + 1), "The kernel matrix with its gradient")
    cdef GradientTensorJob job = GradientTensorJob.__new__(GradientTensorJob)
    values = allocate(n, m)
    job.matrix = <double*>cnp.PyArray_DATA(values)
    if factors is not None:
        job.factors = get_double_pointer(factors, p, 1)
    return values, job.compute(program, X, Y)


def compute_input_gradient(
    Program program not None, cnp.ndarray X not None, cnp.ndarray Y not None
):
    """Return dk(x_i, y_j)/dx_i at [i, j], of shape (n, m, d)."""
    cdef GradientTensorJob job = GradientTensorJob.__new__(GradientTensorJob)
    job.inputs = True
    return job.compute(program, X, Y)
