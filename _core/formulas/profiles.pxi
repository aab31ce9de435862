# A radial function (profile) maps a metric's squared distance q to a kernel value k.
#
# Each function writes k to out.value and, when `derivatives` is set, two derivatives:
#   radial_derivative = -2 dk/dq, from which the metric computes scale and input gradients;
#   shape_derivative = dk/dlog(shape parameter).
# The functions apply the exponent `power` themselves, in log space, so that a fractional
# power of a kernel is accurate where the kernel itself would underflow.

cimport cython
from libc.float cimport DBL_MAX
from libc.math cimport M_PI, expm1, log1p, pow
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

from metrics cimport MaternPolynomial, build_matern_polynomial, evaluate_polynomial
from simd cimport W, clamp_min, clamp_max, splat, vd, vsqrt, where_less
from vmath cimport atanh_tail, vcospi, vexp, vlog, vlog1p, vround, vsinpi


cdef enum:
    # The layout of a Matern table: see gramian/kernels/_matern.py.
    TABLE_COEFFICIENT_COUNT = 12
    TABLE_OCTAVE_BITS = 2
    TABLE_FIRST_OCTAVE = -100
    # Square roots and divisions start this many entries early, to hide their latency.
    LOOKAHEAD = 4

ctypedef struct RadialParameters:
    double shape  # the shape parameter, such as nu or alpha
    double power
    const double* table
    Py_ssize_t table_size

ctypedef struct RadialOutput:
    vd* value
    vd* radial_derivative
    vd* shape_derivative

# Evaluates the n entries of a tile. Without `derivatives`, out.value may alias q.
ctypedef void (*RadialFunctionPointer)(
    RadialParameters p, const vd* q, Py_ssize_t n, RadialOutput out, bint derivatives
) noexcept nogil


@cython.final
cdef class RadialFunction:
    cdef RadialFunctionPointer function
    cdef double cost  # estimated nanoseconds per vector
    cdef bint has_bounded_derivative  # |dk/dr| is at most about 1


cdef dict radial_functions = {}


cdef register_radial_function(
    str name, RadialFunctionPointer function, double cost, bint has_bounded_derivative=False
):
    """Register `function` under the `name` that kernels pass to `Program.radial`."""
    cdef RadialFunction entry = RadialFunction()
    entry.function, entry.cost = function, cost
    entry.has_bounded_derivative = has_bounded_derivative
    radial_functions[name] = entry


cdef void gaussian(
    RadialParameters p, const vd* q, Py_ssize_t n, RadialOutput out, bint derivatives
) noexcept nogil:
    """exp(-q / 2)"""
    cdef Py_ssize_t i
    cdef vd k
    for i in range(n):
        k = vexp(q[i], -0.5 * p.power)
        out.value[i] = k
        if derivatives:
            out.radial_derivative[i] = k * p.power


register_radial_function("gaussian", gaussian, cost=3, has_bounded_derivative=True)


cdef void half_integer_matern(
    RadialParameters p, const vd* q, Py_ssize_t n, RadialOutput out, bint derivatives
) noexcept nogil:
    """(1 + s + c2 s^2 + c3 s^3 + c4 s^4) exp(-s), with s = sqrt(2 nu q)"""
    cdef double two_nu = 2 * p.shape
    cdef MaternPolynomial matern = build_matern_polynomial(<int>p.shape)
    cdef Py_ssize_t i
    cdef vd s, polynomial_tail, derivative_factor, decay
    for i in range(min(n, LOOKAHEAD)):
        out.value[i] = vsqrt(clamp_max(q[i], 1e60) * two_nu)
    for i in range(n):
        if i + LOOKAHEAD < n:
            out.value[i + LOOKAHEAD] = vsqrt(clamp_max(q[i + LOOKAHEAD], 1e60) * two_nu)
        s = out.value[i]
        polynomial_tail = s * evaluate_polynomial(&matern.value_coefficients[1], 3, s)
        if p.power == 1:
            decay = vexp(s, -1)
            out.value[i] = decay + decay * polynomial_tail
        else:
            out.value[i] = vexp(vlog1p(polynomial_tail) - s, p.power)
            decay = p.power * out.value[i] / (1.0 + polynomial_tail)
        if not derivatives:
            continue
        if matern.order == 0:
            # No derivative exists at distance zero; the convention is 0.
            derivative_factor = where_less(splat(0), s, splat(1) / s, splat(0))
        else:
            derivative_factor = evaluate_polynomial(&matern.derivative_coefficients[1], 3, s)
        out.radial_derivative[i] = (two_nu * derivative_factor) * decay


register_radial_function(
    "half_integer_matern", half_integer_matern, cost=7, has_bounded_derivative=True
)


cdef inline double evaluate_table_polynomial(const double* coefficients, double t) noexcept nogil:
    """Return one polynomial of a Matern table at t in [-1, 1]."""
    cdef double even = 0, odd = 0, t2 = t * t
    cdef int j
    for j in range(TABLE_COEFFICIENT_COUNT - 2, -1, -2):
        even = even * t2 + coefficients[j]
        odd = odd * t2 + coefficients[j + 1]
    return even + odd * t


cdef inline double lookup_table(RadialParameters p, double q, bint is_derivative) noexcept nogil:
    """Return log k, or radial_derivative / k. The leading bits of q select the polynomial."""
    cdef int fraction_bits = 52 - TABLE_OCTAVE_BITS
    cdef uint64_t bits
    memcpy(&bits, &q, 8)
    cdef int64_t interval = <int64_t>(bits >> fraction_bits) - (
        (1023 + TABLE_FIRST_OCTAVE) << TABLE_OCTAVE_BITS
    )
    cdef int64_t fraction = bits & ((<uint64_t>1 << fraction_bits) - 1)
    cdef const double* coefficients = p.table + is_derivative * TABLE_COEFFICIENT_COUNT
    if 0 <= interval < p.table_size:
        return evaluate_table_polynomial(
            coefficients + interval * 2 * TABLE_COEFFICIENT_COUNT,
            fraction * (2.0 / (<int64_t>1 << fraction_bits)) - 1,
        )
    if q == 0 or q != q:
        return q
    if interval > 0:
        return 0 if is_derivative else -1e300
    return extrapolate_below_table(p, q * pow(2, -TABLE_FIRST_OCTAVE), is_derivative)


cdef inline double extrapolate_below_table(
    RadialParameters p, double ratio, bint is_derivative
) noexcept nogil:
    """As `lookup_table`, for q = ratio * (the table's smallest q) with ratio < 1.

    There 1 - k is proportional to a power of q, which is significant only for small nu.
    """
    cdef double exponent = min(p.shape, 1.0)
    cdef double first_complement = -expm1(evaluate_table_polynomial(p.table, -1))
    cdef double complement = first_complement * pow(ratio, exponent)
    if not is_derivative:
        return log1p(-complement)
    return (
        evaluate_table_polynomial(p.table + TABLE_COEFFICIENT_COUNT, -1)
        * pow(ratio, exponent - 1) * (1 - first_complement) / (1 - complement)
    )


cdef void tabulated_matern(
    RadialParameters p, const vd* q, Py_ssize_t n, RadialOutput out, bint derivatives
) noexcept nogil:
    """Matern for any nu, from piecewise polynomials."""
    cdef Py_ssize_t i
    if derivatives:
        for i in range(n * W):
            (<double*>out.radial_derivative)[i] = lookup_table(p, (<double*>q)[i], True)
    for i in range(n * W):
        (<double*>out.value)[i] = lookup_table(p, (<double*>q)[i], False)
    for i in range(n):
        out.value[i] = vexp(out.value[i], p.power)
        if derivatives:
            out.radial_derivative[i] = out.radial_derivative[i] * (out.value[i] * p.power)


register_radial_function("tabulated_matern", tabulated_matern, cost=7 + 2 * W)


cdef void rational(
    RadialParameters p, const vd* q, Py_ssize_t n, RadialOutput out, bint derivatives
) noexcept nogil:
    """(1 + z) ** -alpha, with z = q / (2 alpha)"""
    cdef double alpha = min(p.shape, 1e100)  # equal to the RBF by then; prevents overflow
    cdef double exponent = alpha * p.power, scale = 0.5 / alpha
    cdef Py_ssize_t i
    cdef vd z, s, log_base, inverse, k
    for i in range(n):
        log_base = vlog1p(clamp_max(q[i] * scale, 1e300))
        out.value[i] = where_less(splat(DBL_MAX), q[i], splat(1e300), log_base)
        if derivatives:
            z = clamp_max(q[i] * scale, 1e300)
            inverse = splat(1) / (1.0 + z)
            s = z / (2.0 + z)
            out.radial_derivative[i] = inverse
            # z / (1 + z) - log(1 + z), in a form that does not cancel for small z.
            out.shape_derivative[i] = where_less(
                z, splat(0.4), -(s * z) * inverse - 2.0 * atanh_tail(s), z * inverse - out.value[i]
            )
    for i in range(n):
        k = vexp(out.value[i], -exponent)
        out.value[i] = k
        if derivatives:
            out.radial_derivative[i] *= k * p.power
            out.shape_derivative[i] *= k * exponent


register_radial_function("rational", rational, cost=7, has_bounded_derivative=True)


cdef void powered_exponential(
    RadialParameters p, const vd* q, Py_ssize_t n, RadialOutput out, bint derivatives
) noexcept nogil:
    """exp(-r ** shape)"""
    cdef Py_ssize_t i
    cdef vd clamped_q, log_r_power, r_power
    for i in range(n):
        clamped_q = clamp_min(clamp_max(q[i], 1e300), 1e-300)
        log_r_power = vlog(clamped_q) * (p.shape / 2)
        r_power = where_less(q[i], splat(1e-300), splat(0), vexp(log_r_power, 1))
        out.value[i] = vexp(r_power, -p.power)
        if derivatives:
            r_power *= out.value[i] * p.power
            out.radial_derivative[i] = r_power * p.shape / clamped_q
            out.shape_derivative[i] = -r_power * log_r_power


register_radial_function("powered_exponential", powered_exponential, cost=10)


cdef void sine(
    RadialParameters p, const vd* q, Py_ssize_t n, RadialOutput out, bint derivatives
) noexcept nogil:
    """exp(-2 sin(pi sqrt(q)) ** 2 / l ** 2)"""
    cdef double rate = min(2 * p.power / (p.shape * p.shape), 1e300)
    cdef Py_ssize_t i
    cdef vd cycles, phase, sin, k
    for i in range(n):
        cycles = vsqrt(q[i])
        phase = clamp_max(cycles - vround(cycles), 0.5)
        out.value[i] = vsinpi(phase)
        if derivatives:
            out.radial_derivative[i] = where_less(
                splat(0), cycles, vcospi(phase) / cycles, splat(0)
            )
    for i in range(n):
        sin = out.value[i]
        k = vexp(sin * sin, -rate)
        out.value[i] = k
        if derivatives:
            out.radial_derivative[i] = (k * sin) * out.radial_derivative[i] * (2 * M_PI * rate)
            out.shape_derivative[i] = (k * sin) * sin * (2 * rate)


register_radial_function("sine", sine, cost=7)


cdef void identity(
    RadialParameters p, const vd* q, Py_ssize_t n, RadialOutput out, bint derivatives
) noexcept nogil:
    """q"""
    cdef Py_ssize_t i
    if out.value == q:
        return
    for i in range(n):
        out.value[i] = q[i]
        if derivatives:
            out.radial_derivative[i] = splat(-2.0)


register_radial_function("identity", identity, cost=0)


cdef void root(
    RadialParameters p, const vd* q, Py_ssize_t n, RadialOutput out, bint derivatives
) noexcept nogil:
    """sqrt(q), the distance"""
    cdef Py_ssize_t i
    for i in range(n):
        out.value[i] = vsqrt(q[i])
        if derivatives:
            out.radial_derivative[i] = splat(-1) / out.value[i]


register_radial_function("root", root, cost=7)
