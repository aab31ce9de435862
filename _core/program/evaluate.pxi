# Runs a Program on one tile: `forward` for the values, then `backward` for any
# derivative, in reverse mode. Every operation of the library is a loop over these.
#
# Both use `buffers`, an array of tile-sized buffers. For values alone it is a stack. With
# `derivatives` each node has four buffers, which `backward` overwrites.

from libc.float cimport DBL_MIN
from libc.math cimport INFINITY, NAN, fabs, floor, pow

from metrics cimport DOT, backpropagate_distances, has_slots, compute_distances
from simd cimport clamp_max, fill, splat, vd, where_less
from tile cimport (
    TILE_ENTRIES, GradientAccumulator, Tile, accumulate_gradient, intersects_diagonal,
    update_diagonal,
)
from vmath cimport vexp, vlog


cdef enum:
    VALUE
    RADIAL_DERIVATIVE
    SHAPE_DERIVATIVE
    DISTANCE
    BUFFERS_PER_NODE


cdef Py_ssize_t get_tile_capacity(Program program, bint derivatives) noexcept:
    """Return the number of entries per tile: fewer for long expressions, to stay in cache."""
    if not derivatives and program.max_depth <= 2:
        return 2 * TILE_ENTRIES
    return max(4, min(TILE_ENTRIES, 8192 // (program.size if derivatives else 1)))


cdef Py_ssize_t compute_buffers_size(
    Program program, Py_ssize_t entries, bint derivatives
) except -1:
    """Return the size of `buffers`, in vectors, for tiles of this many entries."""
    if program.depth != 1:
        raise ValueError(f"The program must hold one expression, got {program.depth}.")
    cdef Py_ssize_t count = program.max_depth + 1
    return (BUFFERS_PER_NODE * program.size if derivatives else count) * (entries + 1)


cdef inline vd* get_buffer(
    const Node* nodes, Py_ssize_t i, int kind, const Tile* t, vd* buffers, bint derivatives
) noexcept nogil:
    """Return the buffer of node i for a `kind` such as VALUE or DISTANCE."""
    # The extra entry keeps the buffers from mapping to the same cache sets.
    cdef Py_ssize_t length = t.rows * t.cols + 1
    if derivatives:
        return buffers + (BUFFERS_PER_NODE * i + kind) * length
    return buffers + (nodes[i].depth + (kind == RADIAL_DERIVATIVE)) * length


cdef inline void multiply(vd* out, const vd* a, const vd* b, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t e
    for e in range(n):
        out[e] = a[e] * b[e]


cdef inline void scale(vd* out, const vd* a, double factor, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t e
    for e in range(n):
        out[e] = a[e] * factor


cdef void compute_power(
    double exponent, const vd* base, vd* out, Py_ssize_t n, double at_zero
) noexcept nogil:
    """Write base ** exponent to `out`. For a fractional exponent, base 0 gives `at_zero`."""
    cdef bint is_integer = exponent == floor(exponent) and fabs(exponent) < 1e18
    cdef vd x, result
    cdef Py_ssize_t e, bits
    if exponent == 2:
        multiply(out, base, base, n)
        return
    for e in range(n):
        x = base[e]
        if is_integer:
            result = splat(1)
            bits = <Py_ssize_t>fabs(exponent)
            if exponent < 0:
                x = splat(1) / x
            while bits:
                if bits & 1:
                    result *= x
                x *= x
                bits >>= 1
            out[e] = result
        else:
            result = exponent * vlog(clamp_max(x, 1e307))
            result = where_less(splat(709), result, splat(INFINITY), vexp(result, 1))
            result = where_less(x, splat(DBL_MIN), splat(at_zero), result)
            out[e] = where_less(x, splat(0), splat(NAN), result)


cdef void forward_leaf(
    const Node* nodes, Py_ssize_t i, const Tile* t, vd* buffers, bint derivatives
) noexcept nogil:
    """Evaluate the metric and the radial function of leaf i into its buffers."""
    cdef const Node* node = &nodes[i]
    cdef vd* q = get_buffer(nodes, i, DISTANCE, t, buffers, derivatives)
    cdef RadialOutput out = RadialOutput(
        value=get_buffer(nodes, i, VALUE, t, buffers, derivatives),
        radial_derivative=get_buffer(nodes, i, RADIAL_DERIVATIVE, t, buffers, derivatives),
        shape_derivative=get_buffer(nodes, i, SHAPE_DERIVATIVE, t, buffers, derivatives),
    )
    compute_distances(&node.metric, t, q, out.radial_derivative)
    if node.metric.kind != DOT:
        update_diagonal(t, q, 0, False)
    node.function(node.parameters, q, t.rows * t.cols, out, derivatives)


cdef void fill_scalar(const Node* node, const Tile* t, vd* out, double x) noexcept nogil:
    """Write x to all of `out` for a CONSTANT node, or to its diagonal for a NOISE node."""
    fill(out, t.rows * t.cols, x if node.op == CONSTANT else 0)
    if node.op == NOISE:
        update_diagonal(t, out, x, False)


cdef const vd* forward(
    Program program, const Tile* t, vd* buffers, bint derivatives
) noexcept nogil:
    """Return the kernel's values on the tile, (t.rows, t.cols), in one of `buffers`."""
    cdef const Node* nodes = program.nodes
    cdef const Node* node
    cdef Py_ssize_t i, e, n = t.rows * t.cols
    cdef vd* out = NULL
    cdef vd* a
    cdef vd* b
    cdef double scalar
    for i in range(program.size):
        node = &nodes[i]
        out = get_buffer(nodes, i, VALUE, t, buffers, derivatives)
        a = get_buffer(nodes, node.a, VALUE, t, buffers, derivatives)
        b = get_buffer(nodes, node.b, VALUE, t, buffers, derivatives)
        scalar = nodes[node.a].value
        if node.op == LEAF:
            forward_leaf(nodes, i, t, buffers, derivatives)
        elif node.op == SUM:
            for e in range(n):
                out[e] = a[e] + b[e]
        elif node.op == PRODUCT:
            multiply(out, a, b, n)
        elif node.op == POWER:
            compute_power(node.value, a, out, n, pow(0, node.value))
        elif node.op == TIMES_CONSTANT:
            scale(out, b, scalar, n)
        elif node.op == PLUS_SCALAR and nodes[node.a].op == CONSTANT:
            for e in range(n):
                out[e] = b[e] + scalar
        elif node.op == PLUS_SCALAR:
            if out != b:
                scale(out, b, 1, n)
            update_diagonal(t, out, scalar, True)
        elif not node.is_fused:
            fill_scalar(node, t, out, node.value)
    return out


cdef void backward_subtree(
    const Node* nodes, Py_ssize_t i, const Tile* t, vd* buffers, const vd* weights,
    GradientAccumulator accumulator,
) noexcept nogil:
    """Accumulate the derivatives of the subtree at node i, whose adjoint is `weights`."""
    cdef const Node* node = &nodes[i]
    cdef const Node* scalar = &nodes[node.a]
    cdef Py_ssize_t e, n = t.rows * t.cols
    cdef vd* adjoint = get_buffer(nodes, i, RADIAL_DERIVATIVE, t, buffers, True)
    cdef vd* shape_derivative = get_buffer(nodes, i, SHAPE_DERIVATIVE, t, buffers, True)
    cdef vd* a = get_buffer(nodes, node.a, VALUE, t, buffers, True)
    cdef vd* b = get_buffer(nodes, node.b, VALUE, t, buffers, True)
    if node.slot >= 0 and not accumulator.inputs and (node.op != NOISE or intersects_diagonal(t)):
        if node.op != LEAF:
            fill_scalar(node, t, shape_derivative, node.derivative)
        accumulate_gradient(accumulator, node.slot, weights, shape_derivative, 1, n)
    if node.op == LEAF:
        if not (accumulator.inputs or has_slots(&node.metric)):
            return
        multiply(adjoint, adjoint, weights, n)
        backpropagate_distances(
            &node.metric, t, get_buffer(nodes, i, DISTANCE, t, buffers, True), adjoint, accumulator
        )
    elif node.op == SUM or node.op == PLUS_SCALAR:
        backward_subtree(nodes, node.a, t, buffers, weights, accumulator)
        backward_subtree(nodes, node.b, t, buffers, weights, accumulator)
    elif node.op == PRODUCT:
        multiply(adjoint, weights, b, n)
        backward_subtree(nodes, node.a, t, buffers, adjoint, accumulator)
        multiply(adjoint, weights, a, n)
        backward_subtree(nodes, node.b, t, buffers, adjoint, accumulator)
    elif node.op == TIMES_CONSTANT:
        if scalar.slot >= 0 and not accumulator.inputs:
            accumulate_gradient(accumulator, scalar.slot, weights, b, scalar.derivative, n)
        scale(adjoint, weights, scalar.value, n)
        backward_subtree(nodes, node.b, t, buffers, adjoint, accumulator)
    elif node.op == POWER and node.value != 0:
        # Where the base has underflowed, so has its derivative.
        compute_power(node.value - 1, a, adjoint, n, 0)
        for e in range(n):
            adjoint[e] *= weights[e] * node.value
        backward_subtree(nodes, node.a, t, buffers, adjoint, accumulator)


cdef inline void backward(
    Program program, const Tile* t, vd* buffers, const vd* weights, GradientAccumulator accumulator
) noexcept nogil:
    """Accumulate weights * the kernel's derivatives. Call `forward` with `derivatives` first."""
    backward_subtree(program.nodes, program.size - 1, t, buffers, weights, accumulator)
