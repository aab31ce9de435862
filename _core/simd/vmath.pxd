# Elementary functions on vectors. All propagate NaN. The polynomials are Chebyshev
# fits, and tests/core/test_vmath.py checks each function's error bound.
#
# Adding 1.5 * 2^52 rounds to an integer, which is then in the low bits. This is
# one of the things that -ffast-math would break.

from simd cimport (
    W, clamp_min, or_bits, lookup_exp2_sixteenths, shift_bits_left, shift_bits_right, splat,
    scale_by_power_of_two, vabs, vd
)


cdef inline vd vround(vd x) noexcept nogil:
    """The nearest integer, for |x| < 2^51."""
    return (x + 6755399441055744.0) - 6755399441055744.0


cdef inline vd exp2_by_table(vd x, double factor) noexcept nogil:
    """2 ** (factor * x), from a table of 2 ** (j / 16) and a polynomial. Requires AVX-512."""
    cdef vd biased = x * factor + 422212465065984.0  # 1.5 * 2^48 rounds to a sixteenth
    cdef vd n = biased - 422212465065984.0
    cdef vd r = x * factor - n
    cdef vd series = 0.6931471805599457 + r * (0.24022650695910075 + r * (0.0555041086566393 + r * (
        0.009618129106919537 + r * (0.0013333781576784268 + r * 0.00015403723980749256)
    )))
    cdef vd table_value = lookup_exp2_sixteenths(biased)
    return scale_by_power_of_two(table_value + (table_value * r) * series, n)


cdef inline vd exp2_by_polynomial(vd t) noexcept nogil:
    """2 ** t, for t >= -1023."""
    # The extra 1023 is the exponent's bias.
    cdef vd biased = t + 6755399441056767.0
    cdef vd r = t - (biased - 6755399441056767.0)
    cdef vd u = r * r
    cdef vd even = 0.6931471805599453 + u * (0.0555041086648216 + u * (0.0013333558146416936 + u * (
        1.525273382983612e-05 + u * (1.0178062445845774e-07 + u * 4.4549605981865186e-10)
    )))
    cdef vd odd = 0.24022650695910097 + u * (0.009618129107606888 + u * (
        0.0001540353044173605 + u * (1.321544258792169e-06 + u * 7.072585949269223e-09)
    ))
    cdef vd two_to_n = shift_bits_left(biased, 52)
    return two_to_n * (1.0 + r * (even + r * odd))


cdef inline vd vexp(vd x, double factor) noexcept nogil:
    """exp(u) for u = factor * x <= 709, within 2 + 2|u| ulp, and 0 below -709."""
    factor *= 1.4426950408889634
    if W == 8:
        return exp2_by_table(x, factor)
    return exp2_by_polynomial(clamp_min(x * factor, -1023.0))


cdef inline vd atanh_tail(vd s) noexcept nogil:
    """atanh(s) - s, for |s| <= 3 - sqrt(8)."""
    cdef vd u = s * s
    cdef vd u2 = u * u
    return (s * u) * (
        (
            (0.3333333333333335 + u * 0.19999999999949444)
            + u2 * (0.14285714313126918 + u * 0.11111105544689748)
        )
        + (u2 * u2) * (
            (0.09091446216268435 + u * 0.07665805861027504) + u2 * 0.07308903576708663
        )
    )


cdef inline vd log_of_sum(double offset, vd x) noexcept nogil:
    """log(offset + x) for `offset` 0 or 1, without rounding the sum first."""
    cdef vd two_52 = splat(4503599627370496.0)
    cdef vd exponent = shift_bits_right((x + offset) * 1.4142135623730951, 52)
    cdef vd n = or_bits(exponent, two_52) - 4503599627371519.0
    cdef vd two_to_n = shift_bits_left(exponent, 52)
    cdef vd s = (x - (two_to_n - offset)) / (x + (two_to_n + offset))
    return n * 0.6931471805599453 + 2.0 * (s + atanh_tail(s))


cdef inline vd vlog(vd x) noexcept nogil:
    """log(x) within 3 ulp for 1e-307 <= x <= 1e307."""
    return log_of_sum(0.0, x)


cdef inline vd vlog1p(vd x) noexcept nogil:
    """log(1 + x) within 3 ulp for 0 <= x <= 1e307."""
    return log_of_sum(1.0, x)


cdef inline vd vsinpi(vd t) noexcept nogil:
    """sin(pi t) within 4 ulp for |t| <= 1/2."""
    cdef vd u = t * t
    cdef vd u2 = u * u
    cdef vd tail = (
        (-5.167712780049969 + u * 2.5501640398773007)
        + u2 * (-0.5992645293189447 + u * 0.0821458865731029)
    ) + (u2 * u2) * (
        (-0.007370430505916944 + u * 0.0004662998161898394)
        + u2 * (-2.1903497074626018e-05 + u * 7.697826768224191e-07)
    )
    return t * (3.141592653589793 + u * tail)


cdef inline vd vcospi(vd t) noexcept nogil:
    """cos(pi t) within 1e-15 for |t| <= 1/2."""
    return vsinpi(0.5 - vabs(t))
