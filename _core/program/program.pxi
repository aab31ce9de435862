# A Program is a kernel expression flattened to postfix order. Kernels build one for every
# call, which takes microseconds and needs no cache invalidation. A kernel first passes its
# hyperparameters to `read`, in the order of `theta`, and then uses them in any order.

cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from libc.float cimport DBL_MAX
from libc.math cimport M_PI, floor, frexp, hypot, ldexp, pow, sqrt
from libc.string cimport memcpy, memset

from metrics cimport (
    DOT, EMBEDDED, PERIODIC, SCALED, SEPARABLE, Metric, Period, build_matern_polynomial
)

import numpy as np


cdef enum:
    LEAF
    CONSTANT
    NOISE
    SUM
    PRODUCT
    POWER
    # A sum or product fused with a scalar operand, which then needs no buffer.
    PLUS_SCALAR
    TIMES_CONSTANT

ctypedef struct Node:
    int op
    Py_ssize_t start  # the first node of its subtree
    Py_ssize_t a, b  # operand indices; in a fused node, a is the scalar
    bint is_fused  # a scalar that its parent reads directly
    Py_ssize_t depth  # its index in the evaluation stack
    Py_ssize_t slot  # of its constant or shape parameter, or -1
    double value  # the constant, or the exponent
    double derivative  # of the constant, with respect to its log parameter
    Metric metric
    RadialParameters parameters
    RadialFunctionPointer function
    bint has_bounded_derivative


cdef Period split_period(double length) noexcept:
    """Return the period `length` split for exact range reduction."""
    cdef Period period
    cdef int i, exponent = 0
    cdef double fraction
    period.inverse = 1 / length
    for i in range(3):
        fraction = frexp(length, &exponent)
        period.parts[i] = ldexp(floor(ldexp(fraction, 18)), exponent - 18)
        length -= period.parts[i]
    return period


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Program:
    cdef Node* nodes
    cdef Py_ssize_t size, capacity, depth, max_depth
    cdef readonly Py_ssize_t n_features, n_slots, n_axes
    cdef Py_ssize_t* columns  # the input columns that subsequent leaves read
    cdef readonly double cost  # estimated nanoseconds per vector of entries
    cdef bint stationary
    cdef bint needs_packing  # it selects columns, or has a metric that `sum_unpacked` lacks
    cdef list owned_buffers  # the memory that the nodes point into

    def __cinit__(self, Py_ssize_t n_features):
        self.n_features = self.n_axes = n_features
        self.stationary = True
        self.owned_buffers = []
        cdef Py_ssize_t axis
        cdef Py_ssize_t* columns = <Py_ssize_t*>self.allocate(n_features)
        for axis in range(n_features):
            columns[axis] = axis
        self.columns = columns

    def __dealloc__(self):
        PyMem_Free(self.nodes)

    @property
    def axes(self):
        """The input columns that subsequent leaves read."""
        cdef cnp.npy_intp size = self.n_axes
        return cnp.PyArray_SimpleNewFromData(1, &size, cnp.NPY_INTP, self.columns).copy()

    def read_columns(self, axes):
        """Set the input columns that subsequent leaves read."""
        axes = np.array(axes, dtype=np.int64)
        cdef const void* source = get_index_pointer(axes, len(axes), 1, self.n_features)
        self.needs_packing = True
        self.columns, self.n_axes = <Py_ssize_t*>self.allocate(len(axes)), len(axes)
        memcpy(self.columns, source, self.n_axes * sizeof(Py_ssize_t))

    def read(self, value, bint free, str name, double low, double high):
        """Validate a hyperparameter and, if `free`, assign it the next slots of the gradient."""
        cdef ParameterValues parameter = validate_parameter(value, name, low, high)
        if free:
            parameter.slots.first = self.n_slots
            self.n_slots += parameter.size
        return parameter

    cpdef constant(self, ParameterValues value, int order=1):
        """Push value ** order."""
        self.push_scalar(CONSTANT, value, order)

    def noise(self, ParameterValues level not None):
        """Push the noise variance `level` on the diagonal of K(X), and 0 elsewhere."""
        self.push_scalar(NOISE, level, 1)

    cpdef radial(
        self, str formula, ParameterValues scale, ParameterValues shape=None, cnp.ndarray table=None
    ):
        """Push the radial function `formula` of the distance between inputs / scale."""
        cdef Node* node = self.push_leaf(SCALED, formula)
        node.metric.weights = self.compute_inverse_scales(scale, 1)
        node.metric.weight_slots = scale.slots
        if shape is not None:
            node.parameters.shape, node.slot = shape.get_scalar(), shape.slots.first
        if table is not None:
            node.parameters.table_size = len(table)
            node.parameters.table = get_double_pointer(
                table, len(table), 2 * TABLE_COEFFICIENT_COUNT
            )
            self.owned_buffers.append(table)

    def additive(
        self, ParameterValues amplitude not None, str formula, ParameterValues scale not None,
        ParameterValues shape=None, cnp.ndarray table=None,
    ):
        """Push the sum over the axes of an amplitude times `radial` of that axis alone."""
        cdef Py_ssize_t a, n_axes = self.n_axes
        cdef Py_ssize_t* columns = self.columns
        if n_axes == 0:
            raise ValueError("X has no features.")
        amplitude.check_per_axis(n_axes)
        scale.check_per_axis(n_axes)
        self.needs_packing = True
        for a in range(n_axes):
            self.columns, self.n_axes = columns + a, 1
            self.radial(formula, scale.select_axis(a), shape, table)
            self.constant(amplitude.select_axis(a))
            self.multiply()
            if a:
                self.add()
        self.columns, self.n_axes = columns, n_axes

    def separable(self, ParameterValues scale not None, int order):
        """Push the product over the axes of Materns with nu = order + 1/2, up to 9/2."""
        cdef Metric* metric = &self.push_leaf(SEPARABLE, "gaussian").metric
        metric.matern = build_matern_polynomial(order)
        metric.weights = self.compute_inverse_scales(scale, sqrt(2 * order + 1))
        metric.weight_slots = scale.slots
        self.cost += 4 + 0.6 * metric.n_axes

    def periodic(self, ParameterValues scale not None, ParameterValues period not None):
        """Push exp(-2 sum_k sin(pi delta_k / period_k) ** 2 / scale_k ** 2)."""
        cdef Metric* metric = &self.push_leaf(PERIODIC, "gaussian").metric
        metric.weights, metric.weight_slots = self.compute_inverse_scales(scale, 2), scale.slots
        period.check_per_axis(metric.n_axes)
        cdef Period* periods = <Period*>self.allocate(4 * metric.n_axes)
        cdef Py_ssize_t a
        for a in range(metric.n_axes):
            periods[a] = split_period(period.values[a * period.slots.step])
        metric.periods, metric.period_slots = periods, period.slots
        self.cost += 2.0 * metric.n_axes

    def embedded(self, ParameterValues R not None):
        """Push exp(-|R delta| ** 2 / 2). A flat R is read row by row."""
        cdef Metric* metric = &self.push_leaf(EMBEDDED, "gaussian").metric
        cdef Py_ssize_t d = metric.n_axes
        shape = np.shape(R.array)
        if R.size == 0 or R.size % d or shape[1:] not in ((), (d,)):
            raise ValueError(
                f"R has shape {shape}, but needs one column for each of the {d} features."
            )
        metric.weights = <double*>memcpy(self.allocate(R.size), R.values, R.size * sizeof(double))
        metric.n_outputs, metric.weight_slots = R.size // d, R.slots
        self.cost += 0.2 * R.size

    def dot(self):
        """Push x . y."""
        self.push_leaf(DOT, "identity")
        self.stationary = False

    def add(self):
        self.push_binary(SUM, PLUS_SCALAR)

    def multiply(self):
        self.push_binary(PRODUCT, TIMES_CONSTANT)

    def power(self, value):
        """Raise the last expression to a power."""
        cdef double exponent = validate_parameter(value, "exponent", -DBL_MAX, DBL_MAX).get_scalar()
        cdef Node* node = self.push(POWER, 1)
        cdef Py_ssize_t i, start = node.start
        node.value = exponent
        self.cost += 6
        if exponent <= 0 or exponent == floor(exponent):
            return
        # Distribute a fractional power over a product, whose value could underflow.
        for i in range(start, self.size):
            if self.nodes[i].op in (SUM, PLUS_SCALAR) or self.nodes[i].metric.kind == DOT:
                return
        self.size -= 1
        for i in range(start, self.size):
            node = &self.nodes[i]
            if node.op == LEAF:
                node.parameters.power *= exponent
            elif node.op in (CONSTANT, NOISE) and node.value > 0:
                node.derivative *= exponent * pow(node.value, exponent - 1)
                node.value = pow(node.value, exponent)

    def compute_metric(self):
        """Return (s, A) such that |s * delta|^2 + |A delta|^2 combines the leaves' metrics.

        s has shape (n_features,), and A has a row for each output of a linear embedding. Each
        leaf is weighted by its amplitude, so that the sum approximates the variogram.
        """
        cdef Metric* m
        cdef Py_ssize_t i, a, output
        cdef double weight, root_amplitude
        scales, blocks = np.zeros(self.n_features), [np.zeros((0, self.n_features))]
        cdef double[::1] scale_view = scales
        for i in range(self.size):
            m = &self.nodes[i].metric
            if self.nodes[i].op != LEAF or m.kind == DOT:
                continue
            root_amplitude = sqrt(self.compute_amplitude(i))
            if m.kind == EMBEDDED:
                block = np.zeros((m.n_outputs, self.n_features))
                for a in range(m.n_axes):
                    for output in range(m.n_outputs):
                        block[output, m.axes[a]] += m.weights[output * m.n_axes + a]
                blocks.append(block * root_amplitude)
                continue
            for a in range(m.n_axes):
                weight = m.weights[a] * root_amplitude
                if m.kind == PERIODIC:
                    weight *= M_PI * m.periods[a].inverse
                elif m.kind == SEPARABLE:
                    weight /= sqrt(2 * m.matern.order + 1)
                scale_view[m.axes[a]] = hypot(scale_view[m.axes[a]], weight)
        return scales, np.concatenate(blocks)

    cdef double compute_amplitude(self, Py_ssize_t leaf) noexcept:
        """Return the product of the constants that multiply the node at index `leaf`."""
        cdef double amplitude = 1
        cdef Py_ssize_t i
        for i in range(leaf + 1, self.size):
            if self.nodes[i].op == TIMES_CONSTANT and self.nodes[i].start <= leaf:
                amplitude *= self.nodes[self.nodes[i].a].value
        return amplitude

    cdef Node* push(self, int op, int n_operands) except NULL:
        """Append and return a node whose operands are the top `n_operands` of the stack."""
        cdef void* resized
        if self.depth < n_operands:
            raise ValueError(f"The operator needs {n_operands} operands, got {self.depth}.")
        if self.size == self.capacity:
            resized = PyMem_Realloc(self.nodes, (3 * self.size + 2) * sizeof(Node))
            if resized == NULL:
                raise MemoryError()
            self.nodes, self.capacity = <Node*>resized, 3 * self.size + 2
        cdef Node* node = &self.nodes[self.size]
        memset(node, 0, sizeof(Node))
        node.op, node.slot, node.start = op, -1, self.size
        for _ in range(n_operands):
            node.a, node.b = node.start - 1, node.a
            node.start = self.nodes[node.a].start
        node.depth = self.depth - n_operands
        self.depth = node.depth + 1
        self.max_depth = max(self.max_depth, self.depth)
        self.size += 1
        self.cost += 0.4
        return node

    cdef int push_binary(self, int op, int fused_op) except -1:
        """Append the binary `op`, or `fused_op` if an operand is a scalar that it can fuse."""
        cdef Node* node = self.push(op, 2)
        cdef Node* scalar
        for _ in range(2):
            scalar = &self.nodes[node.a]
            if scalar.op == CONSTANT or (scalar.op == NOISE and op == SUM):
                node.op, scalar.is_fused = fused_op, True
                break
            node.a, node.b = node.b, node.a
        return 0

    cdef int push_scalar(self, int op, ParameterValues value, int order) except -1:
        """Append a CONSTANT or NOISE node with value ** order."""
        cdef Node* node = self.push(op, 0)
        node.value, node.slot = pow(value.get_scalar(), order), value.slots.first
        node.derivative = order * node.value
        return 0

    cdef Node* push_leaf(self, int metric, str name) except NULL:
        """Append and return a leaf with this kind of metric and the radial function `name`."""
        if self.n_axes == 0:
            raise ValueError("X has no features.")
        cdef RadialFunction entry = radial_functions[name]
        cdef Node* node = self.push(LEAF, 0)
        self.needs_packing |= metric != SCALED and metric != DOT
        node.metric.kind = metric
        node.metric.n_axes = self.n_axes
        node.metric.axes = self.columns
        node.metric.weight_slots.first = node.metric.period_slots.first = -1
        node.function, node.parameters.power = entry.function, 1
        node.has_bounded_derivative = entry.has_bounded_derivative
        self.cost += 0.3 * node.metric.n_axes + entry.cost
        return node

    cdef double* allocate(self, Py_ssize_t size) except NULL:
        """Return uninitialized memory for `size` doubles, owned by the program."""
        memory = PyBytes_FromStringAndSize(NULL, max(1, size) * sizeof(double))
        self.owned_buffers.append(memory)
        return <double*>PyBytes_AS_STRING(memory)

    cdef double* compute_inverse_scales(self, ParameterValues scale, double numerator) except NULL:
        """Return numerator / scale, of shape (n_axes,)."""
        scale.check_per_axis(self.n_axes)
        cdef double* out = self.allocate(self.n_axes)
        cdef Py_ssize_t a
        for a in range(scale.size):
            out[a] = numerator / scale.values[a]
        for a in range(scale.size, self.n_axes):
            out[a] = out[0]
        return out
