# A weighted average of local kernel expansions (experts).
#
# An expert has a center, some rows of X, and a weight for each row. A query averages the experts
# of its j nearest centers, with weights proportional to q_(j+1) - q_i for the squared distances q.
# An expert's weight is zero where it enters or leaves the j nearest, so the result is continuous.

cimport cython
cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t

from simd cimport W, ceil_div, fill, sum_lanes, pack, prefetch, splat, vd
from tile cimport BLOCK_ROWS, GradientAccumulator, Tile, copy_row, make_empty_tile

import numpy as np


cdef enum:
    PAIRS_PER_TASK = 128
    PREFETCH_DISTANCE = 32  # in rows; an expert's rows are scattered over X


@cython.final
cdef class LocalExperts:
    """The blended mean of local GP experts.

    Parameters
    ----------
    centers : Tree
        The experts' centers.
    center_gradients : ndarray of shape (n_experts, d)
        The gradient of the squared distance between each center and a common origin, with
        respect to the center.
    X : ndarray of shape (n, d)
    indptr, indices : int64 ndarray of shape (n_experts + 1,), int32 ndarray
        CSR arrays: expert p has the rows X[indices[indptr[p]:indptr[p + 1]]].
    weights : ndarray of the shape of `indices`
        The coefficients of the kernel expansions.
    blend_count : int
        The number of experts that each query averages.
    """
    cdef Tree centers
    cdef const double* x
    cdef const double* center_gradients
    cdef const double* weights
    cdef const int32_t* indices
    cdef const int64_t* indptr
    cdef Py_ssize_t d, blend_count
    cdef tuple owned_buffers

    def __cinit__(
        self, *, Tree centers not None, cnp.ndarray center_gradients not None,
        cnp.ndarray X not None, cnp.ndarray indptr not None, cnp.ndarray indices not None,
        cnp.ndarray weights not None, Py_ssize_t blend_count,
    ):
        cdef Py_ssize_t size = len(indices)
        self.centers, self.d = centers, centers.n_features
        self.blend_count = max(1, min(blend_count, centers.n - 1))
        self.owned_buffers = center_gradients, X, indptr, indices, weights
        self.x = get_double_pointer(X, len(X), self.d)
        self.center_gradients = get_double_pointer(center_gradients, centers.n, self.d)
        self.indptr = get_index_pointer(indptr, centers.n + 1, 1, size + 1)
        self.indices = <int32_t*>get_checked_pointer(indices, cnp.NPY_INT32, size, 1)
        self.weights = get_double_pointer(weights, size, 1)
        if indptr.min() < 0 or indices.min() < 0 or indices.max() >= len(X):
            raise IndexError("indptr or indices has an index that is out of range.")

    def evaluate(self, Program program not None, cnp.ndarray Q not None, bint gradient):
        """Return the values at Q (m, d) as (m, 1), or with `gradient` appended as (m, 1 + d)."""
        cdef Py_ssize_t m = len(Q), j = self.blend_count, width = 1 + gradient * self.d, row
        if program.n_features != self.d:
            raise ValueError(f"program must have {self.d} features, got {program.n_features}.")
        nearest, distances = self.centers.search(Q, j + 1)
        cdef ExpertSumsJob job = ExpertSumsJob.__new__(ExpertSumsJob)
        job.experts, job.program, job.gradient = self, program, gradient
        job.queries = get_double_pointer(Q, m, self.d)
        job.nearest = <int64_t*>cnp.PyArray_DATA(nearest)
        sums = job.compute(np.ascontiguousarray(nearest[:, :j]).ravel().argsort())
        result = allocate(m, width, -1, zeros=True)
        cdef double* out = <double*>cnp.PyArray_DATA(result)
        cdef const double* q = get_double_pointer(distances, m, j + 1)
        cdef const double* expert_values = get_double_pointer(sums, m * j, width)
        with nogil:
            for row in range(m):
                self.blend(
                    job.nearest + row * (j + 1), q + row * (j + 1), expert_values + row * j * width,
                    width,
                    out + row * width,
                )
        return result

    cdef void blend(
        self, const int64_t* nearest, const double* q, const double* sums, Py_ssize_t width,
        double* out,
    ) noexcept nogil:
        """Add one query's weighted average to `out` (width,).

        `nearest` and q are the indices and squared distances of its blend_count + 1 nearest
        centers, and `sums` (blend_count, width) holds its experts' values and gradients.
        """
        cdef Py_ssize_t j = self.blend_count, i, k
        cdef bint tied = nearest[j] < 0 or q[j] == q[0]
        cdef double total = 0, blend_weight
        for i in range(j):
            total += q[j] - q[i]
        for i in range(j):
            blend_weight = 1.0 / j if tied else (q[j] - q[i]) / total
            for k in range(width):
                out[k] += blend_weight * sums[i * width + k]
        if tied:
            return
        for i in range(j):
            for k in range(width - 1):
                out[1 + k] += (sums[i * width] - out[0]) / total * (
                    self.center_gradients[nearest[i] * self.d + k]
                    - self.center_gradients[nearest[j] * self.d + k]
                )


@cython.final
cdef class ExpertSumsJob(Job):
    """Evaluates (query, expert) pairs. Pairs with the same expert share its packed points."""
    cdef LocalExperts experts
    cdef Program program
    cdef bint gradient
    cdef const double* queries
    cdef const int64_t* nearest
    cdef const int64_t* pairs  # query * blend_count + rank, sorted by expert
    cdef double* out
    cdef Py_ssize_t n_pairs, width, tile_cols

    cdef cnp.ndarray compute(self, cnp.ndarray pairs):
        """Return the value and optional gradient of each pair, of shape (n_pairs, width)."""
        cdef Py_ssize_t d = self.experts.d, n_experts = self.experts.centers.n
        self.n_pairs, self.width = len(pairs), 1 + self.gradient * d
        self.pairs = <int64_t*>cnp.PyArray_DATA(pairs)
        self.tile_cols = get_tile_capacity(self.program, self.gradient) // (
            1 if self.gradient else BLOCK_ROWS
        )
        self.buffers_size = compute_buffers_size(
            self.program, get_tile_capacity(self.program, self.gradient), self.gradient
        )
        self.points_size = 2 * self.tile_cols * d
        self.work_size = self.tile_cols + d + ceil_div(PAIRS_PER_TASK * d, W)
        sums = allocate(self.n_pairs, self.width, -1, zeros=True)
        self.out = <double*>cnp.PyArray_DATA(sums)
        cdef double vectors = <double>self.n_pairs * self.experts.indptr[n_experts] / n_experts / W
        self.run(ceil_div(self.n_pairs, PAIRS_PER_TASK), vectors * self.program.cost)
        return sums

    cdef inline int64_t get_expert_index(self, Py_ssize_t i) noexcept nogil:
        return self.nearest[self.pairs[i] + self.pairs[i] // self.experts.blend_count]

    cdef void run_task(self, Py_ssize_t task, Scratch* scratch) noexcept nogil:
        cdef Py_ssize_t first = task * PAIRS_PER_TASK, last
        cdef Py_ssize_t end = min(self.n_pairs, first + PAIRS_PER_TASK)
        while first < end:
            last = first + 1
            while last < end and self.get_expert_index(last) == self.get_expert_index(first):
                last += 1
            self.evaluate_expert(
                self.get_expert_index(first), self.pairs + first, last - first, scratch
            )
            first = last

    cdef void evaluate_expert(
        self, int64_t expert, const int64_t* pairs, Py_ssize_t count, Scratch* scratch
    ) noexcept nogil:
        """Evaluate one expert at the queries of `count` pairs."""
        cdef Py_ssize_t d = self.experts.d, first = self.experts.indptr[expert], size, i
        cdef Py_ssize_t end = self.experts.indptr[expert + 1]
        cdef vd* weights = scratch.work
        cdef double* rows = <double*>(weights + self.tile_cols + d)
        cdef double* gathered = <double*>(scratch.points + self.tile_cols * d)
        cdef const double* x = self.experts.x
        cdef const double* prefetch_address
        cdef const int32_t* indices = self.experts.indices
        cdef Tile t = make_empty_tile(d, paired=False)
        t.y = scratch.points
        for i in range(count):
            copy_point(rows + i * d, self.queries + pairs[i] // self.experts.blend_count * d, d)
        while first < end:
            size = min(self.tile_cols * W, end - first)
            for i in range(size):
                prefetch_address = x + indices[min(first + i + PREFETCH_DISTANCE, end - 1)] * d
                prefetch(prefetch_address)
                prefetch(prefetch_address + d - 1)
                copy_point(gathered + i * d, x + indices[first + i] * d, d)
            pack(scratch.points, gathered, size, d)
            t.cols = ceil_div(size, W)
            copy_row(weights, t.cols, self.experts.weights + first, size)
            i = 0
            while i < count:
                t.x = rows + i * d
                t.rows = 1 if self.gradient else min(<Py_ssize_t>BLOCK_ROWS, count - i)
                self.add_tile(&t, pairs + i, scratch)
                i += t.rows
            first += size

    cdef inline void add_tile(
        self, const Tile* t, const int64_t* pairs, Scratch* scratch
    ) noexcept nogil:
        """Add a tile's weighted row sums, and optionally their gradient, to the pairs' output."""
        cdef const vd* weights = scratch.work
        cdef vd* input_gradient = scratch.work + self.tile_cols
        cdef const vd* values = forward(self.program, t, scratch.buffers, self.gradient)
        cdef Py_ssize_t i
        for i in range(t.rows):
            self.out[pairs[i] * self.width] += compute_dot_product(
                values + i * t.cols, weights, t.cols
            )
        if self.gradient:
            fill(input_gradient, t.d, 0)
            backward(
                self.program, t, scratch.buffers, weights,
                GradientAccumulator(input_gradient, stride=0, inputs=True),
            )
            for i in range(t.d):
                self.out[pairs[0] * self.width + 1 + i] += sum_lanes(input_gradient[i])


cdef inline void copy_point(double* out, const double* point, Py_ssize_t d) noexcept nogil:
    """Copy d doubles inline, as a call to memcpy would take longer than the copy."""
    cdef Py_ssize_t k = 0
    while k + W <= d:
        (<vd*>(out + k))[0] = (<const vd*>(point + k))[0]
        k += W
    for k in range(k, min(d, k + W - 1)):
        out[k] = point[k]


cdef inline double compute_dot_product(const vd* a, const vd* b, Py_ssize_t n) noexcept nogil:
    cdef vd even = splat(0), odd = a[n - 1] * b[n - 1] * <double>(n % 2)
    cdef Py_ssize_t i
    for i in range(n // 2):
        even += a[2 * i] * b[2 * i]
        odd += a[2 * i + 1] * b[2 * i + 1]
    return sum_lanes(even + odd)
