# A metric maps two points to q, the argument of a radial function (see profiles.pxi):
#
#   SCALED    sum_k (w_k delta_k)^2
#   EMBEDDED  |R delta|^2
#   PERIODIC  sum_k (w_k sin(pi delta_k / p_k))^2
#   SEPARABLE -2 sum_k log matern(w_k |delta_k|), for a half-integer smoothness
#   DOT       sum_k x_k y_k
#
# delta = x - y is computed first, so an offset of the inputs loses no accuracy. Points that
# `prescale.pxi` has centered and scaled, within its radius bound, use cheaper forms of SCALED:
#
#   UNSCALED  w^2 sum_k delta_k^2
#   GRAM      h(x) + h(y) - x . y, with h = |x|^2 / 2 as a last coordinate, and w^2 = 1/2
#
# The reverse pass takes g = -2 d(result)/dq and adds -g/2 dq/dp to a GradientAccumulator,
# where p is a hyperparameter or a coordinate of x.

from libc.math cimport M_PI

from simd cimport (
    W, any_less, clamp_max, fill, sum_lanes_batch, prefetch_for_write, vmin, splat, vabs, vd,
    where_less,
)
from tile cimport BLOCK_ROWS, GradientAccumulator, Tile, accumulate_gradient, get_row_coordinate
from vmath cimport vcospi, vlog, vround, vsinpi


cdef enum:
    SCALED
    EMBEDDED
    PERIODIC
    SEPARABLE
    DOT
    UNSCALED
    GRAM
    LINEAR  # a row of R delta

cdef enum:
    DOT_COLS = 3 + W // 8  # vectors in a block of dot products
    AXES_PER_LOG = 16  # a product of this many polynomials overflows only where k is 0

# The slots of a hyperparameter: its indices in the gradient.
ctypedef struct Slots:
    Py_ssize_t first  # -1 if it is fixed
    Py_ssize_t step  # 0 if all axes share one value

ctypedef struct Period:
    double inverse
    # The period as a sum of three 18-bit parts, for exact range reduction up to 2^35 periods.
    double parts[3]

# Matern with nu = order + 1/2 is exp(-s) times a polynomial in s = sqrt(2 nu) r.
ctypedef struct MaternPolynomial:
    int order
    double value_coefficients[5]  # of the polynomial p
    double derivative_coefficients[5]  # of p - p'

ctypedef struct Metric:
    int kind
    Py_ssize_t n_axes
    const Py_ssize_t* axes
    const double* weights  # w, or R
    Py_ssize_t n_outputs  # rows of R
    const Period* periods
    MaternPolynomial matern
    double cancellation_threshold  # a GRAM distance below it is recomputed from differences
    Slots weight_slots
    Slots period_slots


cdef inline bint has_slots(const Metric* m) noexcept nogil:
    return m.weight_slots.first >= 0 or m.period_slots.first >= 0


cdef inline MaternPolynomial build_matern_polynomial(int order) noexcept nogil:
    """Return the coefficients for nu = order + 1/2, with 0 <= order <= 4."""
    cdef MaternPolynomial matern
    cdef double* p = matern.value_coefficients
    cdef int i
    matern.order, p[0] = order, 1
    for i in range(4):
        p[i + 1] = p[i] * 2 * max(0, order - i) / max(1, 2 * order - i) / (i + 1)
        matern.derivative_coefficients[i] = p[i] - (i + 1) * p[i + 1]
    matern.derivative_coefficients[4] = p[4]
    return matern


cdef inline vd evaluate_polynomial(const double* coefficients, int degree, vd s) noexcept nogil:
    """Return sum_i coefficients[i] * s ** i for i <= degree, by Horner's method."""
    cdef vd total = splat(coefficients[degree])
    cdef int i
    for i in range(degree - 1, -1, -1):
        total = total * s + coefficients[i]
    return total


cdef inline vd compute_phase(vd delta, const Period* period) noexcept nogil:
    """Return delta / period minus the nearest integer."""
    cdef vd cycles = vround(delta * period.inverse)
    cdef int i
    for i in range(3):
        delta = delta - cycles * period.parts[i]
    return delta * period.inverse


cdef inline vd add_axis_term(
    int metric_kind, vd total, vd x, vd y, const Metric* m, const double* w, Py_ssize_t a
) noexcept nogil:
    """Return `total` plus the metric's term for axis `a`, given the coordinates x and y."""
    cdef vd delta = x - y
    if metric_kind == DOT:
        return total + x * y
    if metric_kind == GRAM:
        return total - x * y
    if metric_kind == LINEAR:
        return total + delta * w[a]
    if metric_kind == PERIODIC:
        delta = vsinpi(compute_phase(delta, &m.periods[a]))
    if metric_kind != UNSCALED:
        delta = delta * w[a]
    return total + delta * delta


cdef inline void sum_block(
    int metric_kind, bint paired, int rows, int cols, const Metric* m, const double* w,
    const Tile* t, Py_ssize_t row, Py_ssize_t col, vd* out,
) noexcept nogil:
    """Sum over the axes for a block of `rows` by `cols` entries at (row, col), into `out`.

    The first four arguments are compile-time constants, so the sums stay in registers.
    """
    cdef vd total[BLOCK_ROWS][4]
    cdef vd x
    cdef const vd* y = t.y + col * t.d
    cdef Py_ssize_t a, axis, stride = t.cols
    cdef int i, j
    cdef double factor = w[0] * w[0] if metric_kind == UNSCALED else 1
    for i in range(rows):
        for j in range(cols):
            total[i][j] = splat(0)
            if metric_kind == GRAM:
                total[i][j] = get_row_coordinate(t, paired, row + i, t.d - 1) + y[(j + 1) * t.d - 1]
    if t.prefetch_address != NULL:  # per block, as prefetching a whole tile at once would stall
        for i in range(rows):
            for j in range(cols):
                prefetch_for_write(
                    t.prefetch_address + (row + i) * t.row_stride + (col + j + 1) * W - 1
                )
    for a in range(m.n_axes):
        axis = a if metric_kind == GRAM else m.axes[a]
        for i in range(rows):
            x = get_row_coordinate(t, paired, row + i, axis)
            for j in range(cols):
                total[i][j] = add_axis_term(
                    metric_kind, total[i][j], x, (y + axis)[j * t.d], m, w, a
                )
    for i in range(rows):
        for j in range(cols):
            out[(row + i) * stride + col + j] = total[i][j] * factor


cdef inline void sum_rows(
    int metric_kind, bint paired, int rows, const Metric* m, const double* w,
    const Tile* t, Py_ssize_t row, vd* out,
) noexcept nogil:
    """Sum over the axes for `rows` rows from `row`, in blocks as wide as the registers allow."""
    cdef int block_cols = (
        4 if W == 8 or rows == 1 else DOT_COLS if metric_kind in (DOT, GRAM) else 2
    )
    if metric_kind == PERIODIC:
        block_cols = 1
    cdef Py_ssize_t col = 0
    while col + block_cols <= t.cols:
        sum_block(metric_kind, paired, rows, block_cols, m, w, t, row, col, out)
        col += block_cols
    if block_cols > 2 and col + 2 <= t.cols:
        sum_block(metric_kind, paired, rows, 2, m, w, t, row, col, out)
        col += 2
    if col < t.cols:
        sum_block(metric_kind, paired, rows, 1, m, w, t, row, col, out)


cdef inline void sum_tile(
    int metric_kind, bint paired, const Metric* m, const double* w, const Tile* t, vd* out
) noexcept nogil:
    """Sum over the axes for every entry of the tile, into `out` (t.rows, t.cols)."""
    cdef Py_ssize_t row = 0
    while row + BLOCK_ROWS <= t.rows:
        sum_rows(metric_kind, paired, BLOCK_ROWS, m, w, t, row, out)
        row += BLOCK_ROWS
    while row < t.rows:
        sum_rows(metric_kind, paired, 1, m, w, t, row, out)
        row += 1


cdef inline void sum_axes(
    int metric_kind, const Metric* m, const double* w, const Tile* t, vd* out
) noexcept nogil:
    """Dispatch `sum_tile` on t.paired, with the axis weights w (m.n_axes,)."""
    # Copy the structs to locals: vector stores may alias anything else, which forces reloads.
    cdef Metric metric = m[0]
    cdef Tile tile = t[0]
    if tile.paired:
        sum_tile(metric_kind, True, &metric, w, &tile, out)
    else:
        sum_tile(metric_kind, False, &metric, w, &tile, out)


cdef inline vd add_axis_vector(
    bint dot, vd total, const double* x, const double* y, const double* w, Py_ssize_t a
) noexcept nogil:
    """Return `total` plus the DOT or SCALED terms of the W axes from `a`, one per lane."""
    cdef vd xs = (<const vd*>(x + a))[0], ys = (<const vd*>(y + a))[0]
    cdef vd delta = xs * ys if dot else (xs - ys) * (<const vd*>(w + a))[0]
    return total + delta if dot else total + delta * delta


cdef inline void sum_unpacked(bint dot, const double* w, Tile t, vd* out) noexcept nogil:
    """Write DOT or SCALED over all d >= W axes to `out`, vectorized across the axes."""
    cdef double[8] lane_indices = [0, 1, 2, 3, 4, 5, 6, 7]
    cdef const double* y[8]
    cdef const double* x
    cdef vd totals[8]
    cdef Py_ssize_t row, col, a, remainder = t.d % W
    cdef int i
    for col in range(t.cols):
        for i in range(W):
            y[i] = <const double*>t.y + min(col * W + i, t.unpacked - 1) * t.d
        for row in range(t.rows):
            x = t.x + row * t.d
            for i in range(W):
                totals[i] = add_axis_vector(dot, splat(0), x, y[i], w, 0)
                totals[i] = where_less(
                    (<vd*>lane_indices)[0], splat(remainder), totals[i], splat(0)
                )
            for a in range(t.d // W):
                for i in range(W):
                    totals[i] = add_axis_vector(dot, totals[i], x, y[i], w, remainder + a * W)
            out[row * t.cols + col] = sum_lanes_batch(totals)


cdef inline void compute_separable_tile(
    int order, Metric m, Tile t, vd* q, vd* products
) noexcept nogil:
    """Write the SEPARABLE metric to q. `products` is a temporary buffer of the same size."""
    cdef Py_ssize_t first = 0, last, a, row, col, e, n = t.rows * t.cols
    cdef vd s, total, product
    fill(q, n, 0)
    while first < m.n_axes:
        last = min(m.n_axes, first + AXES_PER_LOG)
        for row in range(t.rows):
            for col in range(t.cols):
                total, product = splat(0), splat(1)
                for a in range(first, last):
                    s = get_row_coordinate(&t, t.paired, row, m.axes[a])
                    s = vabs(s - t.y[col * t.d + m.axes[a]]) * m.weights[a]
                    total += s
                    if order:
                        product *= evaluate_polynomial(m.matern.value_coefficients, order, s)
                e = row * t.cols + col
                q[e] += 2.0 * total
                products[e] = product
        if order:
            for e in range(n):
                q[e] -= 2.0 * vlog(clamp_max(products[e], 1e300))
        first = last


cdef inline void compute_separable_distances(
    const Metric* m, const Tile* t, vd* q, vd* temporary
) noexcept nogil:
    """Dispatch on the Matern order, as a constant order unrolls the polynomial."""
    if m.matern.order == 0:
        compute_separable_tile(0, m[0], t[0], q, temporary)
    elif m.matern.order == 1:
        compute_separable_tile(1, m[0], t[0], q, temporary)
    elif m.matern.order == 2:
        compute_separable_tile(2, m[0], t[0], q, temporary)
    elif m.matern.order == 3:
        compute_separable_tile(3, m[0], t[0], q, temporary)
    else:
        compute_separable_tile(4, m[0], t[0], q, temporary)


cdef inline void compute_gram_distances(const Metric* m, const Tile* t, vd* q) noexcept nogil:
    """Write the GRAM metric to q. Close pairs, where it cancels, are computed from differences."""
    cdef Py_ssize_t e, a, n = t.rows * t.cols
    cdef vd total, delta, minimum = splat(m.cancellation_threshold)
    sum_axes(GRAM, m, m.weights, t, q)
    for e in range((n + 1) // 2):
        minimum = vmin(minimum, vmin(q[e], q[n - 1 - e]))
    if not any_less(minimum, m.cancellation_threshold):
        return
    for e in range(n):
        if any_less(q[e], m.cancellation_threshold):
            total = splat(0)
            for a in range(m.n_axes):
                delta = t.x[e // t.cols * t.d + a] - t.y[e % t.cols * t.d + a]
                total += delta * delta
            q[e] = where_less(q[e], splat(m.cancellation_threshold), 0.5 * total, q[e])


cdef inline void compute_distances(
    const Metric* m, const Tile* t, vd* q, vd* temporary
) noexcept nogil:
    """Write the metric to q (t.rows, t.cols). `temporary` is a buffer of the same size."""
    cdef Py_ssize_t output, e, n = t.rows * t.cols
    if t.unpacked and m.kind == DOT:
        sum_unpacked(True, m.weights, t[0], q)
    elif t.unpacked:
        sum_unpacked(False, m.weights, t[0], q)
    elif m.kind == GRAM:
        compute_gram_distances(m, t, q)
    elif m.kind == DOT:
        sum_axes(DOT, m, m.weights, t, q)
    elif m.kind == PERIODIC:
        sum_axes(PERIODIC, m, m.weights, t, q)
    elif m.kind == SEPARABLE:
        compute_separable_distances(m, t, q, temporary)
    elif m.kind == EMBEDDED:
        fill(q, n, 0)
        for output in range(m.n_outputs):
            sum_axes(LINEAR, m, m.weights + output * m.n_axes, t, temporary)
            for e in range(n):
                q[e] += temporary[e] * temporary[e]
    elif m.kind == UNSCALED or (m.weight_slots.step == 0 and 1e-100 < m.weights[0] < 1e100):
        sum_axes(UNSCALED, m, m.weights, t, q)
    else:
        sum_axes(SCALED, m, m.weights, t, q)


cdef inline void backpropagate_axis(
    int metric_kind, bint inputs, vd g, vd x, vd y, const Metric* m, const double* w,
    Py_ssize_t a, vd* out,
) noexcept nogil:
    """Add the derivatives of the term for axis `a`, weighted by g, to the slots in `out`.

    They are with respect to x if `inputs` is set, else to the hyperparameters: log scales,
    log periods or entries of R.
    """
    cdef vd delta = x - y
    cdef vd phase, sin, delta_gradient, s
    if metric_kind == DOT:
        out[m.axes[a]] -= 0.5 * g * y
    elif metric_kind == LINEAR and inputs:
        out[m.axes[a]] -= g * w[a]
    elif metric_kind == LINEAR:
        out[m.weight_slots.first + a] -= g * delta
    elif metric_kind == SCALED:
        delta = delta * w[a]
        if inputs:
            out[m.axes[a]] -= (g * delta) * w[a]
        else:
            out[m.weight_slots.first + a] += (g * delta) * delta
    elif metric_kind == SEPARABLE:
        s = clamp_max(vabs(delta) * w[a], 1e30)
        if m.matern.order <= 2:
            g = g * evaluate_polynomial(m.matern.derivative_coefficients, 2, s)
            g = g / evaluate_polynomial(m.matern.value_coefficients, 2, s)
        else:
            g = g * evaluate_polynomial(m.matern.derivative_coefficients, 4, s)
            g = g / evaluate_polynomial(m.matern.value_coefficients, 4, s)
        if inputs:
            g = where_less(s, splat(1e-300), splat(0), g * w[a])
            out[m.axes[a]] += where_less(delta, splat(0), g, -g)
        else:
            out[m.weight_slots.first + a * m.weight_slots.step] += g * s
    else:
        phase = compute_phase(delta, &m.periods[a])
        sin = vsinpi(phase) * w[a]
        delta_gradient = (g * sin) * vcospi(phase) * (M_PI * w[a] * m.periods[a].inverse)
        if inputs:
            out[m.axes[a]] -= delta_gradient
            return
        if m.weight_slots.first >= 0:
            out[m.weight_slots.first + a * m.weight_slots.step] += (g * sin) * sin
        if m.period_slots.first >= 0:
            out[m.period_slots.first + a * m.period_slots.step] += delta_gradient * delta


cdef inline void backpropagate_tile(
    int metric_kind, bint inputs, Metric m, const double* w, Tile t, const vd* g,
    GradientAccumulator accumulator,
) noexcept nogil:
    """Apply `backpropagate_axis` to every entry and axis, with weights g (t.rows, t.cols)."""
    cdef Py_ssize_t row, col, a
    cdef vd weight
    for row in range(t.rows):
        for col in range(t.cols):
            weight = g[row * t.cols + col]
            for a in range(m.n_axes):
                backpropagate_axis(
                    metric_kind, inputs, weight,
                    get_row_coordinate(&t, t.paired, row, m.axes[a]),
                    t.y[col * t.d + m.axes[a]], &m, w, a, accumulator.out,
                )
            accumulator.out += accumulator.stride


cdef inline void contract_scaled(
    Metric m, Tile t, const vd* g, GradientAccumulator accumulator
) noexcept nogil:
    """Backpropagate SCALED into an accumulator of stride 0, with the sums in registers."""
    cdef Py_ssize_t a, axis, row, col
    cdef vd x, delta, weight
    cdef vd sums[2]
    cdef double w
    for a in range(m.n_axes):
        axis, w = m.axes[a], m.weights[a]
        fill(sums, 2, 0)
        for row in range(t.rows):
            x = get_row_coordinate(&t, t.paired, row, axis)
            for col in range(t.cols):
                delta = (x - t.y[col * t.d + axis]) * w
                weight = g[row * t.cols + col]
                if not accumulator.inputs:
                    weight = weight * delta
                sums[0], sums[1] = sums[1], sums[0] + weight * delta
        if accumulator.inputs:
            accumulator.out[axis] -= (sums[0] + sums[1]) * w
        else:
            accumulator.out[m.weight_slots.first + a] += sums[0] + sums[1]


cdef inline void backpropagate_axes(
    int metric_kind, const Metric* m, const double* w, const Tile* t, const vd* g,
    GradientAccumulator accumulator,
) noexcept nogil:
    """Dispatch `backpropagate_tile` on accumulator.inputs."""
    if accumulator.inputs:
        backpropagate_tile(metric_kind, True, m[0], w, t[0], g, accumulator)
    else:
        backpropagate_tile(metric_kind, False, m[0], w, t[0], g, accumulator)


cdef inline void backpropagate_distances(
    const Metric* m, const Tile* t, vd* q, const vd* g, GradientAccumulator accumulator
) noexcept nogil:
    """Run the reverse pass of `compute_distances` with weights g (t.rows, t.cols). Overwrites q."""
    cdef Py_ssize_t output, e, n = t.rows * t.cols
    cdef const double* embedding_row
    if m.kind == DOT:
        backpropagate_axes(DOT, m, m.weights, t, g, accumulator)
    elif m.kind == PERIODIC:
        backpropagate_axes(PERIODIC, m, m.weights, t, g, accumulator)
    elif m.kind == SEPARABLE:
        backpropagate_axes(SEPARABLE, m, m.weights, t, g, accumulator)
    elif m.kind == EMBEDDED:
        for output in range(m.n_outputs):
            embedding_row = m.weights + output * m.n_axes
            sum_axes(LINEAR, m, embedding_row, t, q)
            for e in range(n):
                q[e] *= g[e]
            backpropagate_axes(LINEAR, m, embedding_row, t, q, accumulator)
            if not accumulator.inputs:
                accumulator.out += m.n_axes
    elif m.weight_slots.step == 0 and not accumulator.inputs:
        for e in range(n):
            q[e] = clamp_max(q[e], 1e300)  # or an overflowed q times 0 would be NaN
        accumulate_gradient(accumulator, m.weight_slots.first, g, q, 1, n)
    elif accumulator.stride == 0:
        contract_scaled(m[0], t[0], g, accumulator)
    else:
        backpropagate_axes(SCALED, m, m.weights, t, g, accumulator)
