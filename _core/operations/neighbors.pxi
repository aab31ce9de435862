# Exact nearest neighbors in a k-d tree with large leaves, which are scanned with SIMD code.
# Unlike SciPy's tree it can restrict a search to earlier rows, as Vecchia's
# ordering needs, and it stays fast in ten or twenty dimensions.
#
# The tree is implicit. A node is a range of leaves [low, high), split at
# middle = (low + high) // 2. Its bounding box is tight, so a query far from the data
# prunes most of the leaves.

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from simd cimport W, ceil_div, fill, sum_lanes, vmin, splat, vd


cdef enum:
    LEAF_POINTS = 64
    LEAF_VECTORS = LEAF_POINTS // 2  # sufficient for the narrowest vector, W = 2
    QUERIES_PER_TASK = 8

ctypedef struct Candidate:
    double key
    int64_t row

ctypedef struct SearchState:
    const double* point  # padded with zeros to whole vectors
    Candidate* heap  # a max-heap on the squared distance
    Py_ssize_t size
    int64_t before  # only rows below this index are candidates


cdef void quickselect(Candidate* items, Py_ssize_t n, Py_ssize_t k) noexcept nogil:
    """Partition n items by key, so that none of items[:k] exceeds any of items[k:]."""
    cdef Py_ssize_t low = 0, high = n - 1, i, j
    cdef size_t state = n
    cdef double pivot
    while low < high:
        state = state * <size_t>6364136223846793005 + 1
        pivot = items[low + (state >> 24) % <size_t>(high - low + 1)].key
        i, j = low, high
        while i <= j:
            while items[i].key < pivot:
                i += 1
            while items[j].key > pivot:
                j -= 1
            if i <= j:
                items[i], items[j] = items[j], items[i]
                i, j = i + 1, j - 1
        if k <= j:
            high = j
        elif k >= i:
            low = i
        else:
            return


cdef inline void replace_farthest(
    Candidate* heap, Py_ssize_t size, Candidate candidate
) noexcept nogil:
    """Replace the root of a max-heap of `size` items, and sift it down."""
    cdef Py_ssize_t parent = 0, child = 1
    while child < size:
        if child + 1 < size:
            child += heap[child + 1].key > heap[child].key
        if heap[child].key <= candidate.key:
            break
        heap[parent] = heap[child]
        parent, child = child, 2 * child + 1
    heap[parent] = candidate


@cython.final
cdef class Tree:
    """A k-d tree on the rows of X, with the distance |embedding @ (x - y)|.

    A 1-D `embedding` is a scale for each column.
    """
    cdef Py_ssize_t n, d, n_features, n_leaves, width
    cdef bint diagonal
    cdef const double* embedding
    cdef const double* origin
    cdef vd* points
    cdef Candidate* order
    cdef vd* boxes  # per node: the low corner and the negated high corner, each `width` vectors
    cdef list owned_buffers

    def __cinit__(self, cnp.ndarray X not None, cnp.ndarray embedding not None):
        self.n, self.n_features = (<object>X).shape
        self.d, self.diagonal = len(embedding), embedding.ndim == 1
        if self.n == 0 or self.d == 0 or (self.diagonal and self.d != self.n_features):
            raise ValueError(
                "X and embedding must be non-empty and have the same number of features, got "
                f"shapes {(<object>X).shape} and {(<object>embedding).shape}."
            )
        self.embedding = get_double_pointer(
            embedding, self.d, 1 if self.diagonal else self.n_features
        )
        self.n_leaves, self.width = ceil_div(self.n, LEAF_POINTS), ceil_div(self.d, W)
        self.owned_buffers = [
            X[0].copy(),
            allocate_vector(2 * self.n),
            allocate_vector(4 * self.n_leaves * self.width * W + 8),
            allocate_vector(self.n_leaves * LEAF_POINTS * self.d + 8),
            embedding,
        ]
        self.origin = <double*>cnp.PyArray_DATA(self.owned_buffers[0])
        self.order = <Candidate*>cnp.PyArray_DATA(self.owned_buffers[1])
        self.boxes = <vd*>get_aligned_pointer(self.owned_buffers[2], CACHE_LINE)
        self.points = <vd*>get_aligned_pointer(self.owned_buffers[3], CACHE_LINE)
        cdef Py_ssize_t row, depth = 0
        for row in range(self.n):
            self.order[row].row = row
        while 1 << depth < self.n_leaves:
            SplitJob(self, X, depth).run(1 << depth, 30.0 * self.n)
            depth += 1
        PackLeavesJob(self, X, 0).run(self.n_leaves, 5.0 * self.n * self.d)
        self.merge_boxes(0, self.n_leaves)

    cdef inline vd* get_box(self, Py_ssize_t low, Py_ssize_t high) noexcept nogil:
        """Return the bounding box of the node with leaves [low, high)."""
        cdef Py_ssize_t node = low if high - low == 1 else self.n_leaves + (low + high) // 2
        return self.boxes + 2 * self.width * node

    cdef const vd* merge_boxes(self, Py_ssize_t low, Py_ssize_t high) noexcept nogil:
        """Compute the boxes of the subtree [low, high) from its leaves', and return the root's."""
        cdef vd* box = self.get_box(low, high)
        if high - low == 1:
            return box
        cdef const vd* left = self.merge_boxes(low, (low + high) // 2)
        cdef const vd* right = self.merge_boxes((low + high) // 2, high)
        cdef Py_ssize_t i
        for i in range(2 * self.width):
            box[i] = vmin(left[i], right[i])
        return box

    cdef inline double compute_box_sq_distance(
        self, const vd* box, const SearchState* s
    ) noexcept nogil:
        cdef const vd* point = <const vd*>s.point
        cdef vd offset, total = splat(0)
        cdef Py_ssize_t i
        for i in range(self.width):
            offset = vmin(point[i] - box[i], -box[self.width + i] - point[i])
            offset = vmin(offset, splat(0))
            total += offset * offset
        return sum_lanes(total)

    cdef inline double compute_coordinate(self, const double* x, Py_ssize_t axis) noexcept nogil:
        """Return coordinate `axis` of embedding @ (x - origin)."""
        cdef double total = 0
        cdef Py_ssize_t k
        if self.diagonal:
            total = (x[axis] - self.origin[axis]) * self.embedding[axis]
        else:
            for k in range(self.n_features):
                total += (x[k] - self.origin[k]) * self.embedding[axis * self.n_features + k]
        # Clamp so that distances are finite, and every point has neighbors.
        return -1e100 if total < -1e100 else total if total < 1e100 else 1e100

    cdef void scan_leaf(self, Py_ssize_t leaf, SearchState* s) noexcept nogil:
        """Insert the points of `leaf` that are closer than the heap's farthest into the heap."""
        cdef const vd* points = self.points + leaf * (LEAF_POINTS // W) * self.d
        cdef vd distances[LEAF_VECTORS]
        cdef vd delta
        cdef Py_ssize_t axis, i, first = leaf * LEAF_POINTS
        cdef double max_distance = s.heap[0].key
        cdef int closer_count = 0
        fill(distances, LEAF_POINTS // W, 0)
        for axis in range(self.d):
            for i in range(LEAF_POINTS // W):
                delta = points[axis * (LEAF_POINTS // W) + i] - s.point[axis]
                distances[i] += delta * delta
        for i in range(LEAF_POINTS):
            closer_count += (<double*>distances)[i] < max_distance
        if not closer_count:
            return
        # Branch-free compaction, as the branch would be mispredicted half the time.
        cdef int closer_indices[LEAF_POINTS]
        closer_count = 0
        for i in range(min(<Py_ssize_t>LEAF_POINTS, self.n - first)):
            closer_indices[closer_count] = i
            closer_count += (<double*>distances)[i] < max_distance
        cdef Candidate candidate
        for i in range(closer_count):
            candidate = Candidate(
                (<double*>distances)[closer_indices[i]], self.order[first + closer_indices[i]].row
            )
            if candidate.row < s.before and candidate.key < s.heap[0].key:
                replace_farthest(s.heap, s.size, candidate)

    cdef void search_subtree(
        self, Py_ssize_t low, Py_ssize_t high, double distance, SearchState* s
    ) noexcept nogil:
        """Search the leaves [low, high), whose box is at the squared `distance` from the query."""
        if distance >= s.heap[0].key:
            return
        if high - low == 1:
            self.scan_leaf(low, s)
            return
        cdef Py_ssize_t middle = (low + high) // 2
        cdef double left = self.compute_box_sq_distance(self.get_box(low, middle), s)
        cdef double right = self.compute_box_sq_distance(self.get_box(middle, high), s)
        if left <= right:
            self.search_subtree(low, middle, left, s)
        self.search_subtree(middle, high, right, s)
        if left > right:
            self.search_subtree(low, middle, left, s)

    cpdef tuple search(self, cnp.ndarray X, Py_ssize_t k, cnp.ndarray before=None):
        """Return the indices and squared distances of each row's k nearest neighbors.

        Both have shape (len(X), k), nearest first. Missing neighbors have index -1. With
        `before`, the neighbors of row i are among the tree's first before[i] rows.
        """
        cdef QueryJob job = QueryJob.__new__(QueryJob)
        job.tree, job.n, job.k = self, len(X), k
        job.x = get_double_pointer(X, job.n, self.n_features)
        if before is not None:
            job.before = get_index_pointer(before, job.n, 1, self.n + 1)
        cdef cnp.npy_intp[2] shape = [job.n, k]
        distances, out = allocate(job.n, k), cnp.PyArray_EMPTY(2, shape, cnp.NPY_INT64, False)
        job.out = <int64_t*>cnp.PyArray_DATA(out)
        job.distances = <double*>cnp.PyArray_DATA(distances)
        job.work_size = self.width + ceil_div(2 * k, W)
        cdef double visited = min(<double>self.n, (k + 64.0) * 1.6 ** min(self.d, 40))
        job.run(
            ceil_div(job.n, QUERIES_PER_TASK) if k else 0,
            job.n * (100.0 * k + 0.1 * visited * self.d),
        )
        return out, distances


cdef class TreeBuildJob(Job):
    cdef Tree tree
    cdef const double* x
    cdef Py_ssize_t depth

    def __cinit__(self, Tree tree, cnp.ndarray X, Py_ssize_t depth):
        self.tree, self.depth = tree, depth
        self.x = get_double_pointer(X, tree.n, tree.n_features)

    cdef inline double compute_coordinate(self, Py_ssize_t i, Py_ssize_t axis) noexcept nogil:
        return self.tree.compute_coordinate(
            self.x + self.tree.order[i].row * self.tree.n_features, axis
        )


@cython.final
cdef class SplitJob(TreeBuildJob):
    """Splits each node at one depth at the median of its widest axis."""

    cdef Py_ssize_t find_widest_axis(self, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
        """Return the axis of largest dispersion in order[first:first + count], from 64 samples."""
        cdef Py_ssize_t axis, i, best_axis = 0, step = count // 64
        cdef double dispersion, difference, max_dispersion = 0
        for axis in range(self.tree.d):
            dispersion = 0
            for i in range(32):
                difference = (
                    self.compute_coordinate(first + i * step, axis)
                    - self.compute_coordinate(first + (i + 32) * step, axis)
                )
                dispersion += abs(difference)
            if dispersion > max_dispersion:
                best_axis, max_dispersion = axis, dispersion
        return best_axis

    cdef void run_task(self, Py_ssize_t task, Scratch* scratch) noexcept nogil:
        cdef Py_ssize_t low = 0, high = self.tree.n_leaves, bit, i
        for bit in range(self.depth - 1, -1, -1):
            if task >> bit & 1:
                low = (low + high) // 2
            else:
                high = (low + high) // 2
        if high - low < 2:
            return
        cdef Py_ssize_t middle = (low + high) // 2, first = low * LEAF_POINTS
        cdef Py_ssize_t count = min(self.tree.n, high * LEAF_POINTS) - first
        cdef Py_ssize_t axis = self.find_widest_axis(first, count)
        cdef Candidate* order = self.tree.order
        for i in range(first, first + count):
            order[i].key = self.compute_coordinate(i, axis)
        quickselect(order + first, count, middle * LEAF_POINTS - first)


@cython.final
cdef class PackLeavesJob(TreeBuildJob):
    """Stores each leaf as [axis][point], padded with points at infinity, and finds its box."""

    cdef void run_task(self, Py_ssize_t leaf, Scratch* scratch) noexcept nogil:
        cdef double* out = <double*>self.tree.points + leaf * LEAF_POINTS * self.tree.d
        cdef double* box = <double*>self.tree.get_box(leaf, leaf + 1)
        cdef Py_ssize_t axis, i, first = leaf * LEAF_POINTS
        cdef double x, low, high
        fill(<vd*>box, 2 * self.tree.width, 0)
        fill(<vd*>out, self.tree.d * (LEAF_POINTS // W), INFINITY)
        for axis in range(self.tree.d):
            low, high = INFINITY, -INFINITY
            for i in range(min(<Py_ssize_t>LEAF_POINTS, self.tree.n - first)):
                out[axis * LEAF_POINTS + i] = x = self.compute_coordinate(first + i, axis)
                low, high = min(low, x), max(high, x)
            box[axis], box[self.tree.width * W + axis] = low, -high


@cython.final
cdef class QueryJob(Job):
    cdef Tree tree
    cdef const double* x
    cdef const int64_t* before
    cdef int64_t* out
    cdef double* distances
    cdef Py_ssize_t n, k

    cdef void run_task(self, Py_ssize_t task, Scratch* scratch) noexcept nogil:
        cdef Py_ssize_t d = self.tree.d, first = task * QUERIES_PER_TASK, row, i
        cdef double* point = <double*>scratch.work
        cdef Candidate* heap = <Candidate*>(scratch.work + self.tree.width)
        cdef SearchState s = SearchState(point=point, heap=heap, size=0, before=0)
        fill(scratch.work, self.tree.width, 0)
        for row in range(first, min(self.n, first + QUERIES_PER_TASK)):
            for i in range(d):
                point[i] = self.tree.compute_coordinate(self.x + row * self.tree.n_features, i)
            s.before = self.tree.n if self.before == NULL else self.before[row]
            s.size = min(self.k, s.before)
            for i in range(self.k):
                s.heap[i] = Candidate(INFINITY, -1)
                self.out[row * self.k + i], self.distances[row * self.k + i] = -1, INFINITY
            if s.size > 0:
                self.tree.search_subtree(0, self.tree.n_leaves, 0, &s)
            for i in range(s.size - 1, -1, -1):
                self.out[row * self.k + i] = s.heap[0].row
                self.distances[row * self.k + i] = s.heap[0].key
                replace_farthest(s.heap, i, s.heap[i])
