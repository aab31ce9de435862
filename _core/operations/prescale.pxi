# Centers and scales the points once, for a program with a single distance.
#
# Each axis of a distance costs three operations: subtract, scale, and square into the sum.
# Prescaled points need two, and their dot product one. But the rounding error then grows with the
# points' radius R, in length scales, so R selects a form that keeps the error below 1e-12.

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Malloc
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, M_SQRT1_2, M_SQRT2, sqrt
from libc.string cimport memcpy

from metrics cimport GRAM, SCALED, UNSCALED, Metric
from simd cimport W, ceil_div


cdef enum:
    MIN_PRESCALED_POINTS = 200  # in both X and Y; fewer do not amortize the extra pass
    MIN_PRESCALED_AXES = 6 + 6 * (W // 8)  # with fewer, the radial function dominates the time
    PRESCALED_ROWS_PER_TASK = 256
    CENTER_SAMPLE_SIZE = 32

cdef double ERROR_TOLERANCE = 2e-13
cdef double MAX_RADIUS = 50  # keeps the relative error of k = 1e-300 within ERROR_TOLERANCE


cdef Py_ssize_t find_single_distance_leaf(Program program) noexcept:
    """Return the index of the only leaf, if the program does not amplify its error; else -1."""
    cdef Py_ssize_t i, leaf = -1
    cdef const Node* node
    for i in range(program.size):
        node = &program.nodes[i]
        if node.op == POWER or (node.op == LEAF and leaf >= 0):
            return -1
        if node.op == LEAF:
            if not (node.metric.kind == SCALED and node.has_bounded_derivative):
                return -1
            leaf = i
    return leaf if leaf >= 0 and program.nodes[leaf].parameters.power == 1 else -1


@cython.final
cdef class PrescaleJob(Job):
    """Writes z = sqrt(2) w (x - center), followed by |z|^2 / 2, for each row."""
    cdef const Metric* metric
    cdef const double* center
    cdef const double* x
    cdef double* out
    cdef Py_ssize_t n, d

    cdef void run_task(self, Py_ssize_t task, Scratch* scratch) noexcept nogil:
        cdef Py_ssize_t row, a, k = self.metric.n_axes
        cdef const Py_ssize_t* axes = self.metric.axes
        cdef const double* w = self.metric.weights
        cdef double z, total
        cdef Py_ssize_t first = task * PRESCALED_ROWS_PER_TASK
        for row in range(first, min(self.n, first + PRESCALED_ROWS_PER_TASK)):
            total = 0
            for a in range(k):
                z = (self.x[row * self.d + axes[a]] - self.center[axes[a]]) * (M_SQRT2 * w[a])
                self.out[row * (k + 1) + a] = z
                total += z * z
            self.out[row * (k + 1) + k] = total / 2


cdef cnp.ndarray prescale_points(const Metric* metric, cnp.ndarray X, cnp.ndarray center):
    """Return X (n, d) prescaled about `center` (d,), of shape (n, metric.n_axes + 1)."""
    cdef PrescaleJob job = PrescaleJob.__new__(PrescaleJob)
    job.metric, job.n, job.d = metric, len(X), len(center)
    job.x, job.center = get_double_pointer(X, job.n, job.d), get_double_pointer(center, job.d, 1)
    out = allocate(job.n, metric.n_axes + 1)
    job.out = <double*>cnp.PyArray_DATA(out)
    job.run(ceil_div(job.n, PRESCALED_ROWS_PER_TASK), <double>job.n * job.d)
    return out


cdef cnp.ndarray estimate_center(cnp.ndarray X, Py_ssize_t d):
    """Return the mean of CENTER_SAMPLE_SIZE evenly spaced rows of X, of shape (d,)."""
    cdef Py_ssize_t i, axis, step = len(X) // CENTER_SAMPLE_SIZE
    cdef const double* x = get_double_pointer(X, len(X), d)
    center = allocate(d, -1, -1, zeros=True)
    cdef double* out = get_double_pointer(center, d, 1)
    for i in range(CENTER_SAMPLE_SIZE):
        for axis in range(d):
            out[axis] += x[i * step * d + axis] / <double>CENTER_SAMPLE_SIZE
    return center


cdef double compute_max_sq_radius(cnp.ndarray points, double maximum) noexcept:
    """Return the larger of `maximum` and the prescaled points' R^2. NaN counts as infinity."""
    cdef Py_ssize_t row, width = points.shape[1]
    cdef double sq_radius
    for row in range(points.shape[0]):
        sq_radius = (<double*>cnp.PyArray_DATA(points))[(row + 1) * width - 1]
        maximum = max(maximum, sq_radius) if sq_radius == sq_radius else INFINITY
    return maximum


cdef Program build_prescaled_program(Program program, Py_ssize_t leaf, double sq_radius):
    """Return a copy of `program` for prescaled points whose largest R^2 is `sq_radius`."""
    cdef Py_ssize_t a, k = program.nodes[leaf].metric.n_axes
    cdef Program copy = Program(k + 1)
    copy.nodes = <Node*>PyMem_Malloc(program.size * sizeof(Node))
    if copy.nodes == NULL:
        raise MemoryError()
    memcpy(copy.nodes, program.nodes, program.size * sizeof(Node))
    copy.size, copy.depth, copy.max_depth = program.size, program.depth, program.max_depth
    copy.n_slots, copy.cost, copy.needs_packing = program.n_slots, program.cost - 0.1 * k, True
    cdef double* weights = copy.allocate(k)
    for a in range(k):
        weights[a] = M_SQRT1_2
    cdef Metric* metric = &copy.nodes[leaf].metric
    cdef double error = (2 + sqrt(k) / 2) * DBL_EPSILON * sq_radius  # of the dot product's q
    metric.kind = GRAM if error < ERROR_TOLERANCE else UNSCALED
    metric.axes, metric.weights = copy.columns, weights
    # The error of r is that of q divided by 2r.
    metric.cancellation_threshold = max((error / 2 / ERROR_TOLERANCE) ** 2, 1e3 * error)
    return copy


cdef tuple try_prescale(Program program, cnp.ndarray X, cnp.ndarray Y):
    """Return a prescaled (program, X, Y) with the same values and theta derivatives.

    Return None if prescaling would be slower or inaccurate.
    """
    cdef Py_ssize_t leaf = find_single_distance_leaf(program), m = len(X if Y is None else Y)
    if leaf < 0 or min(len(X), m) < MIN_PRESCALED_POINTS:
        return None
    cdef const Metric* metric = &program.nodes[leaf].metric
    if metric.n_axes < MIN_PRESCALED_AXES:
        return None
    center = estimate_center(X if Y is None else Y, program.n_features)
    rows = prescale_points(metric, X, center)
    columns = None if Y is None else prescale_points(metric, Y, center)
    cdef double sq_radius = compute_max_sq_radius(
        rows, 0 if Y is None else compute_max_sq_radius(columns, 0)
    )
    if sq_radius > MAX_RADIUS ** 2:
        return None
    return build_prescaled_program(program, leaf, sq_radius), rows, columns
