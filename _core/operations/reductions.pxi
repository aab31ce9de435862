# The pairwise jobs that sum over pairs, and so never store the matrix.

cimport cython
cimport numpy as cnp
from libc.string cimport memcpy

from simd cimport W, ceil_div, fill, sum_lanes, sum_lanes_batch, pack, vd
from tile cimport GradientAccumulator, Tile, copy_row

import numpy as np


@cython.final
cdef class ContractionJob(PairwiseJob):
    cdef const double* weights

    cdef void run_task(self, Py_ssize_t task, Scratch* scratch) noexcept nogil:
        cdef Py_ssize_t slot, p = self.program.n_slots
        fill(scratch.work, p, 0)
        PairwiseJob.run_task(self, task, scratch)
        for slot in range(p):
            self.out[task * p + slot] = 2 * sum_lanes(scratch.work[slot])

    cdef void process_tile(
        self, const Tile* t, Py_ssize_t row, Py_ssize_t col, Scratch* scratch
    ) noexcept nogil:
        cdef vd* weights = scratch.work + self.program.n_slots
        cdef Py_ssize_t width = min(t.cols * W, self.m - col), i, j, diagonal
        cdef GradientAccumulator accumulator = GradientAccumulator(
            scratch.work, stride=0, inputs=False
        )
        cdef double* row_weights
        for i in range(t.rows):
            copy_row(weights + i * t.cols, t.cols, self.weights + (row + i) * self.m + col, width)
            row_weights = <double*>(weights + i * t.cols)
            diagonal = t.diagonal + i
            for j in range(min(diagonal, width)):
                row_weights[j] = 0
            if 0 <= diagonal < width:
                row_weights[diagonal] *= 0.5
        forward(self.program, t, scratch.buffers, derivatives=True)
        backward(self.program, t, scratch.buffers, weights, accumulator)


def contract_gradient(Program program not None, cnp.ndarray X not None, cnp.ndarray weights):
    """Return sum_ij W_ij dK(X)_ij/dtheta, for a symmetric W given by its upper triangle."""
    cdef ContractionJob job = ContractionJob.__new__(ContractionJob)
    job.upper = True
    job.configure(program, X, None, derivatives=True)
    job.weights = get_double_pointer(weights, job.n, job.n)
    job.work_size = program.n_slots + job.get_entry_count()
    cdef Py_ssize_t task, slot, p = program.n_slots
    partial_sums = allocate_vector(max(1, job.n_tasks) * p)
    job.out = <double*>cnp.PyArray_DATA(partial_sums)
    job.run_tiles(2 * program.cost)
    total = np.zeros(p)
    cdef double* sums = get_double_pointer(total, p, 1)
    for task in range(job.n_tasks):
        for slot in range(p):
            sums[slot] += job.out[task * p + slot]
    return total


@cython.final
cdef class RowGradientsJob(PairwiseJob):
    cdef const double* weights
    cdef Py_ssize_t n_slots, row_stride

    cdef void run_task(self, Py_ssize_t task, Scratch* scratch) noexcept nogil:
        cdef Py_ssize_t i, count = min(self.band, self.n - task * self.band) * self.n_slots
        cdef vd* sums = scratch.work + self.tile_cols
        fill(sums, count, 0)
        PairwiseJob.run_task(self, task, scratch)
        for i in range(count):
            self.out[task * self.band * self.n_slots + i] = sum_lanes(sums[i])

    cdef void process_tile(
        self, const Tile* t, Py_ssize_t row, Py_ssize_t col, Scratch* scratch
    ) noexcept nogil:
        cdef vd* sums = scratch.work + self.tile_cols + row % self.band * self.n_slots
        cdef GradientAccumulator accumulator = GradientAccumulator(
            sums, stride=0, inputs=self.inputs
        )
        cdef Py_ssize_t width = min(t.cols * W, self.m - col)
        copy_row(scratch.work, t.cols, self.weights + row * self.row_stride + col, width)
        forward(self.program, t, scratch.buffers, derivatives=True)
        backward(self.program, t, scratch.buffers, scratch.work, accumulator)


def compute_row_gradients(
    Program program not None, cnp.ndarray X not None, cnp.ndarray Y,
    cnp.ndarray weights not None, bint inputs,
):
    """Return sum_j W_ij dK(X, Y)_ij with respect to x_i if `inputs` is set, else to theta.

    `weights` has shape (n, m), or (m,) if all rows are equal. The result has n rows.
    """
    cdef RowGradientsJob job = RowGradientsJob.__new__(RowGradientsJob)
    job.reduces_rows, job.inputs = True, inputs
    job.configure(program, X, Y, derivatives=True)
    # An accumulator sums over a whole tile, so each tile is a single row.
    job.tile_rows, job.tile_cols = 1, job.get_entry_count()
    job.n_slots = program.n_features if inputs else program.n_slots
    if weights.ndim == 1:
        job.weights = get_double_pointer(weights, job.m, 1)
    else:
        job.weights, job.row_stride = get_double_pointer(weights, job.n, job.m), job.m
    out = allocate(job.n, job.n_slots)
    job.out = <double*>cnp.PyArray_DATA(out)
    job.work_size = job.tile_cols + job.band * job.n_slots
    job.run_tiles(2 * program.cost)
    return out


cdef inline int add_products(
    int count, const vd* row, Py_ssize_t cols, const vd* V, Py_ssize_t stride, vd* sums
) noexcept nogil:
    """Add one row times `count` columns of V to `sums`, and return `count`.

    A constant `count` keeps the sums in registers.
    """
    cdef vd totals[8]
    cdef Py_ssize_t j, c
    fill(totals, count, 0)
    for j in range(cols):
        for c in range(count):
            totals[c] += row[j] * V[j * stride + c]
    for c in range(count):
        sums[c] += totals[c]
    return count


@cython.final
cdef class ProductJob(PairwiseJob):
    cdef const vd* columns
    cdef Py_ssize_t n_columns

    cdef void run_task(self, Py_ssize_t task, Scratch* scratch) noexcept nogil:
        cdef Py_ssize_t i, count = min(self.band, self.n - task * self.band) * self.n_columns
        cdef vd* sums = scratch.work
        fill(sums, count + W, 0)
        PairwiseJob.run_task(self, task, scratch)
        for i in range(ceil_div(count, W)):
            sums[i] = sum_lanes_batch(sums + i * W)
        memcpy(self.out + task * self.band * self.n_columns, sums, count * sizeof(double))

    cdef void process_tile(
        self, const Tile* t, Py_ssize_t row, Py_ssize_t col, Scratch* scratch
    ) noexcept nogil:
        cdef const vd* values = forward(self.program, t, scratch.buffers, derivatives=False)
        cdef Py_ssize_t i, c, k = self.n_columns, cols = t.cols
        cdef const vd* V = self.columns + col // W * k
        cdef vd* sums = scratch.work + row % self.band * k
        for i in range(t.rows):
            c = 0
            while c < k:
                if c + 8 <= k:
                    c += add_products(8, values + i * cols, cols, V + c, k, sums + i * k + c)
                else:
                    c += add_products(1, values + i * cols, cols, V + c, k, sums + i * k + c)


def compute_product(
    Program program not None, cnp.ndarray X not None, cnp.ndarray Y,
    cnp.ndarray V not None,
):
    """Return K(X, Y) @ V, for a V of shape (m,) or (m, k) with small k."""
    cdef ProductJob job = ProductJob.__new__(ProductJob)
    job.reduces_rows = True
    job.configure(program, X, Y, derivatives=False)
    job.n_columns = V.shape[1] if V.ndim == 2 else 1
    cdef const double* source = get_double_pointer(V, job.m, job.n_columns)
    cdef Py_ssize_t j, k = job.n_columns
    packed = allocate_vector(ceil_div(job.m, W) * W * k + 7)
    cdef vd* columns = <vd*>get_aligned_pointer(packed, CACHE_LINE)
    pack(columns, source, job.m, k)
    for j in range(k * W):
        if 0 < job.m % W <= j % W:
            (<double*>(columns + job.m // W * k))[j] = 0
    out = allocate(job.n, k if V.ndim == 2 else -1)
    job.columns, job.out = columns, get_double_pointer(out, job.n, job.n_columns)
    job.work_size = job.band * k + W
    job.run_tiles(program.cost + 0.2 * k)
    return out
