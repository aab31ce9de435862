# Gaussian conditioning of many points, each on a few neighbors, for Vecchia's approximation.
#
# A block is a point's neighbors followed by the point itself. Blocks are small, so the code is
# vectorized across blocks, one per lane.

cimport cython
cimport numpy as cnp
from libc.math cimport M_PI, log
from libc.stdint cimport int64_t

from simd cimport W, ceil_div, fill, set_lane, splat, vd, vsqrt
from tile cimport BLOCK_ROWS, GradientAccumulator, Tile, make_empty_tile

from gramian._core.memory import require_memory


cdef enum:
    GROUPS_PER_TASK = 4


cdef inline double* as_lanes(vd* x) noexcept nogil:
    return <double*>x


cdef inline vd* get_triangle_row(vd* triangle, Py_ssize_t i) noexcept nogil:
    return triangle + i * (i + 1) // 2


cdef void cholesky_lanes(vd* triangle, Py_ssize_t size) noexcept nogil:
    """Factorize a packed lower triangle in place, storing 1 / L_ii on the diagonal."""
    cdef Py_ssize_t i, j, k, r
    cdef vd* pivot
    cdef vd* rows[BLOCK_ROWS]
    cdef vd totals[BLOCK_ROWS]
    cdef vd scale
    for j in range(size):
        pivot = get_triangle_row(triangle, j)
        i = j
        while i < size:
            for r in range(BLOCK_ROWS):
                rows[r] = get_triangle_row(triangle, min(i + r, size - 1))
                totals[r] = rows[r][j]
            for k in range(j):
                for r in range(BLOCK_ROWS):
                    totals[r] -= rows[r][k] * pivot[k]
            if i == j:
                scale = splat(1) / vsqrt(totals[0])
            for r in range(BLOCK_ROWS):
                rows[r][j] = totals[r] * scale
            i += BLOCK_ROWS
        pivot[j] = scale


cdef void solve_lanes(vd* cholesky, Py_ssize_t size, vd* b) noexcept nogil:
    """b = L^-1 b"""
    cdef Py_ssize_t i, k
    cdef vd* row
    cdef vd total
    for i in range(size):
        row, total = get_triangle_row(cholesky, i), b[i]
        for k in range(i):
            total -= row[k] * b[k]
        b[i] = total * row[i]


cdef void solve_transposed_lanes(vd* cholesky, Py_ssize_t size, vd* b) noexcept nogil:
    """b = L^-T b"""
    cdef Py_ssize_t i, k
    cdef vd* row
    cdef vd solved
    for i in range(size - 1, -1, -1):
        row = get_triangle_row(cholesky, i)
        solved = b[i] = b[i] * row[i]
        for k in range(i):
            b[k] -= row[k] * solved


cdef class BatchedCholeskyJob(Job):
    """Factorizes W blocks at a time.

    `scratch.work` holds a packed triangle, two columns, a tile of weights and the gradient sums.
    """
    cdef Program program
    cdef const double* x
    cdef const double* noise
    cdef const double* query_points  # the last point of each block, or NULL if it is in `members`
    cdef const int64_t* members
    cdef Py_ssize_t d, n_blocks, n_members, size, tile_cols

    cdef int configure(
        self, Program program, cnp.ndarray X, cnp.ndarray noise, cnp.ndarray members,
        bint derivatives,
    ) except -1:
        """Validate X (n, d), noise (n,) and members (n_blocks, n_members), and set the sizes."""
        self.program, self.d = program, program.n_features
        self.x = get_double_pointer(X, len(X), self.d)
        self.noise = get_double_pointer(noise, len(X), 1)
        self.n_blocks, self.n_members = (<object>members).shape
        self.members = get_index_pointer(members, self.n_blocks, self.n_members, len(X))
        self.size = self.n_members + (self.query_points != NULL)
        if self.size == 0 or len(X) == 0:
            raise ValueError("X must have at least one row, and each block at least one point.")
        self.tile_cols = get_tile_capacity(program, derivatives) // BLOCK_ROWS
        self.buffers_size = compute_buffers_size(program, BLOCK_ROWS * self.tile_cols, derivatives)
        self.points_size = self.size * self.d
        self.work_size = (
            self.size * (self.size + 5) // 2 + BLOCK_ROWS * self.tile_cols + program.n_slots
        )
        require_memory(
            <double>self.work_size * W * get_max_threads(),
            f"Conditioning on {self.size:,} neighbors",
        )
        return 0

    cdef int solve_all(self, double passes) except -1:
        """Run all tasks. `passes` estimates the kernel evaluations per covariance element."""
        cdef double cost_per_block = self.size * self.size * (
            passes * self.program.cost + 0.05 * self.size
        )
        return self.run(
            ceil_div(self.n_blocks, GROUPS_PER_TASK * W), self.n_blocks * cost_per_block / W
        )

    cdef void run_task(self, Py_ssize_t task, Scratch* scratch) noexcept nogil:
        cdef Py_ssize_t group, first
        for group in range(GROUPS_PER_TASK):
            first = (task * GROUPS_PER_TASK + group) * W
            if first < self.n_blocks:
                self.build_covariances(first, scratch)
                cholesky_lanes(scratch.work, self.size)
                self.process_factors(first, min(<Py_ssize_t>W, self.n_blocks - first), scratch)

    cdef void process_factors(
        self, Py_ssize_t first, Py_ssize_t count, Scratch* scratch
    ) noexcept nogil:
        """Compute the outputs of `count` blocks from `first`, given their Cholesky factors."""

    cdef inline int64_t get_member_index(self, Py_ssize_t block, Py_ssize_t i) noexcept nogil:
        return self.members[min(block, self.n_blocks - 1) * self.n_members + i]

    cdef void build_covariances(self, Py_ssize_t first, Scratch* scratch) noexcept nogil:
        """Write the covariances of W blocks from `first`. A member of -1 gets an identity row."""
        cdef Py_ssize_t i, k, lane, d = self.d
        cdef const double* point
        cdef int64_t row
        for lane in range(W):
            for i in range(self.size):
                if i < self.n_members:
                    point = self.x + max(0, self.get_member_index(first + lane, i)) * d
                else:
                    point = self.query_points + min(first + lane, self.n_blocks - 1) * d
                set_lane(scratch.points + i * d, lane, point, d)
        self.iterate_tiles(scratch, NULL, NULL, NULL)
        for lane in range(W):
            for i in range(self.n_members):
                row = self.get_member_index(first + lane, i)
                if row >= 0:
                    as_lanes(get_triangle_row(scratch.work, i) + i)[lane] += self.noise[row]
                    continue
                for k in range(self.size):
                    as_lanes(get_triangle_row(scratch.work, max(i, k)) + min(i, k))[lane] = i == k

    cdef void iterate_tiles(
        self, Scratch* scratch, const vd* u, const vd* v, vd* sums
    ) noexcept nogil:
        """Fill the triangle with K or, if u is given, contract dK with u v^T + v u^T in `sums`."""
        cdef vd* weights = get_triangle_row(scratch.work, self.size) + 2 * self.size
        cdef GradientAccumulator accumulator = GradientAccumulator(sums, stride=0, inputs=False)
        cdef Py_ssize_t row = 0, col, i, j
        cdef const vd* values
        cdef Tile t = make_empty_tile(self.d, paired=True)
        while row < self.size:
            t.x = <double*>(scratch.points + row * self.d)
            t.rows = min(<Py_ssize_t>BLOCK_ROWS, self.size - row)
            col = 0
            while col < row + t.rows:
                t.y = scratch.points + col * self.d
                t.cols = min(self.tile_cols, row + t.rows - col)
                t.diagonal = row - col
                values = forward(self.program, &t, scratch.buffers, derivatives=u != NULL)
                if u == NULL:
                    for i in range(t.rows):
                        for j in range(min(t.cols, t.diagonal + i + 1)):
                            get_triangle_row(scratch.work, row + i)[col + j] = (
                                values[i * t.cols + j]
                            )
                else:
                    compute_rank_two_weights(&t, u + row, v + row, u + col, v + col, weights)
                    backward(self.program, &t, scratch.buffers, weights, accumulator)
                col += t.cols
            row += t.rows


cdef inline void compute_rank_two_weights(
    const Tile* t, const vd* u_rows, const vd* v_rows, const vd* u_cols,
    const vd* v_cols, vd* out,
) noexcept nogil:
    """Write u v^T + v u^T below the diagonal, half of it on the diagonal, and 0 above."""
    cdef Py_ssize_t i, j
    for i in range(t.rows):
        for j in range(t.cols):
            out[i * t.cols + j] = u_rows[i] * v_cols[j] + v_rows[i] * u_cols[j]
        for j in range(max(0, t.diagonal + i), t.cols):
            out[i * t.cols + j] *= 0.5 * (j == t.diagonal + i)


@cython.final
cdef class KrigingWeightsJob(BatchedCholeskyJob):
    cdef const double* taper_weights
    cdef double* whitened
    cdef double* weights

    cdef void process_factors(
        self, Py_ssize_t first, Py_ssize_t count, Scratch* scratch
    ) noexcept nogil:
        cdef Py_ssize_t k = self.n_members, lane, i
        cdef vd* z = get_triangle_row(scratch.work, k)
        for lane in range(count):
            for i in range(k):
                self.whitened[(first + lane) * k + i] = as_lanes(z + i)[lane]
                if self.taper_weights != NULL:
                    as_lanes(z + i)[lane] *= self.taper_weights[(first + lane) * k + i]
        solve_transposed_lanes(scratch.work, k, z)
        for lane in range(count):
            for i in range(k):
                self.weights[(first + lane) * k + i] = as_lanes(z + i)[lane]


def compute_kriging_weights(
    Program program not None, cnp.ndarray X not None, cnp.ndarray noise not None,
    cnp.ndarray members not None, cnp.ndarray points not None, cnp.ndarray taper_weights=None,
):
    """Regress each point on its row of `members`, which gives Vecchia's sparse factor.

    With L L^T = K(members) + noise and c = K(members, point), return z = L^-1 c and the weights
    L^-T (taper_weights * z), where `taper_weights` is optional. All have the shape of `members`.
    The results are NaN for a block that is not positive definite.
    """
    cdef KrigingWeightsJob job = KrigingWeightsJob.__new__(KrigingWeightsJob)
    job.query_points = get_double_pointer(points, len(members), program.n_features)
    job.configure(program, X, noise, members, derivatives=False)
    if taper_weights is not None:
        job.taper_weights = get_double_pointer(taper_weights, job.n_blocks, job.n_members)
    whitened, weights = allocate(job.n_blocks, job.n_members), allocate(job.n_blocks, job.n_members)
    job.whitened = <double*>cnp.PyArray_DATA(whitened)
    job.weights = <double*>cnp.PyArray_DATA(weights)
    job.solve_all(passes=0.5)
    return whitened, weights


@cython.final
cdef class VecchiaLikelihoodJob(BatchedCholeskyJob):
    """Computes each block's conditional log density, and its gradient.

    Let L L^T be the block's covariance, z = (L^-1 y)_last, u = L^-T e_last, and b = K^-1 y over
    the other members. The log density is -log L_last - z^2 / 2 plus a constant. Its gradient
    contracts dK with u v^T + v u^T, where v = (z^2 - 1) u / 4 + z b / 2.
    """
    cdef const double* y
    cdef const double* noise_derivatives  # NULL for no gradient
    cdef double* out
    cdef Py_ssize_t width

    cdef void process_factors(
        self, Py_ssize_t first, Py_ssize_t count, Scratch* scratch
    ) noexcept nogil:
        cdef Py_ssize_t p = self.program.n_slots, last = self.size - 1, i, lane
        cdef vd* b = get_triangle_row(scratch.work, self.size)
        cdef vd* u = b + self.size
        cdef vd* sums = u + self.size + BLOCK_ROWS * self.tile_cols
        cdef double* out = self.out + first * self.width
        cdef int64_t row
        for lane in range(W):
            for i in range(self.size):
                row = self.get_member_index(first + lane, i)
                as_lanes(b + i)[lane] = self.y[row] if row >= 0 else 0
        solve_lanes(scratch.work, self.size, b)
        cdef vd z = b[last], precision = get_triangle_row(scratch.work, last)[last]
        for lane in range(count):
            out[lane * self.width] = as_lanes(&z)[lane]
            out[lane * self.width + 1] = log(as_lanes(&precision)[lane]) - 0.5 * log(2 * M_PI)
        if self.noise_derivatives == NULL:
            return
        fill(u, last, 0)
        fill(sums, p, 0)
        u[last], b[last] = splat(1), splat(0)
        solve_transposed_lanes(scratch.work, self.size, u)
        solve_transposed_lanes(scratch.work, self.size, b)
        for i in range(self.size):
            b[i] = 0.25 * (z * z - 1.0) * u[i] + 0.5 * z * b[i]
        self.iterate_tiles(scratch, u, b, sums)
        for lane in range(count):
            for i in range(p):
                out[2 + i] = 2 * as_lanes(sums + i)[lane]
            out[2 + p] = 0
            for i in range(self.size):
                row = max(0, self.get_member_index(first + lane, i))
                out[2 + p] += (
                    2 * as_lanes(u + i)[lane] * as_lanes(b + i)[lane] * self.noise_derivatives[row]
                )
            out += self.width


def compute_vecchia_conditionals(
    Program program not None, cnp.ndarray X not None, cnp.ndarray y not None,
    cnp.ndarray noise not None, cnp.ndarray members not None, cnp.ndarray noise_derivatives=None,
):
    """Return z and c for each row of `members`: log p(last member | the others) = c - z^2 / 2.

    `noise_derivatives` (n,) is the derivative of `noise` with respect to one extra parameter. If it
    is given, each row continues with the gradient with respect to theta and to that parameter.
    A row is NaN if its block is not positive definite.
    """
    cdef VecchiaLikelihoodJob job = VecchiaLikelihoodJob.__new__(VecchiaLikelihoodJob)
    cdef bint gradient = noise_derivatives is not None
    job.configure(program, X, noise, members, derivatives=gradient)
    job.y, job.width = get_double_pointer(y, len(X), 1), 2 + gradient * (program.n_slots + 1)
    if gradient:
        job.noise_derivatives = get_double_pointer(noise_derivatives, len(X), 1)
    out = allocate(job.n_blocks, job.width)
    job.out = <double*>cnp.PyArray_DATA(out)
    job.solve_all(passes=0.5 + gradient)
    return out
