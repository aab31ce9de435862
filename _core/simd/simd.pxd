# `vd` is declared to Cython as a double, so ordinary arithmetic compiles to vector code.

cdef extern from "simd.h" nogil:
    ctypedef double vd
    enum:
        W

    vd splat(double x) noexcept
    vd shift_bits_left(vd x, int n) noexcept
    vd shift_bits_right(vd x, int n) noexcept
    vd or_bits(vd a, vd b) noexcept
    vd vabs(vd x) noexcept
    vd where_less(vd a, vd b, vd if_true, vd if_false) noexcept
    vd join_halves(const double* low, const double* high) noexcept
    void scatter_pairs(double* out, Py_ssize_t stride, vd x) noexcept
    vd zip_lanes(vd a, vd b, int odd) noexcept
    vd join_pairs(vd a, vd b, int odd) noexcept
    void prefetch(const double* address) noexcept
    void prefetch_for_write(const double* address) noexcept
    void stream_store(double* out, vd x) noexcept
    void fence_stream_stores() noexcept
    vd lookup_exp2_sixteenths(vd j) noexcept
    vd scale_by_power_of_two(vd x, vd n) noexcept
    vd clamp_min(vd x, double low) noexcept
    vd clamp_max(vd x, double high) noexcept
    vd vmin(vd a, vd x) noexcept
    vd vsqrt(vd x) noexcept


cdef inline Py_ssize_t ceil_div(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    return (a + b - 1) // b


cdef inline double sum_lanes(vd x) noexcept nogil:
    cdef double total = 0
    cdef int lane
    for lane in range(W):
        total += (<double*>&x)[lane]
    return total


cdef inline bint any_less(vd x, double bound) noexcept nogil:
    return sum_lanes(where_less(x, splat(bound), splat(1), splat(0))) > 0


cdef inline vd sum_lanes_batch(vd* v) noexcept nogil:
    """Return the vector whose lane i is the sum of the lanes of v[i], for i < W. Overwrites v."""
    cdef int i, stage
    for i in range(W // 2):
        v[i] = zip_lanes(v[2 * i], v[2 * i + 1], 0) + zip_lanes(v[2 * i], v[2 * i + 1], 1)
    for stage in range(W // 4):
        for i in range(W // 4 - stage):
            v[i] = join_pairs(v[2 * i], v[2 * i + 1], 0) + join_pairs(v[2 * i], v[2 * i + 1], 1)
    return v[0]


cdef inline void fill(vd* out, Py_ssize_t n, double value) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = splat(value)


cdef inline void set_lane(
    vd* out, Py_ssize_t lane, const double* point, Py_ssize_t d
) noexcept nogil:
    """Write a point's d coordinates into one lane of d vectors."""
    cdef Py_ssize_t k
    for k in range(d):
        (<double*>out)[k * W + lane] = point[k]


cdef inline void transpose_block(
    double* out, Py_ssize_t out_stride, const double* source, Py_ssize_t stride,
    bint streamed,
) noexcept nogil:
    """Transpose W rows by W / 2 columns of `source`. `streamed` selects non-temporal stores."""
    cdef vd v[4]
    cdef const double* row
    cdef int i
    for i in range(W // 2):
        row = source + (i + i // 2 * 2) * stride
        v[i] = join_halves(row, row + (1 if W == 2 else 2) * stride)
    if W >= 4:
        v[0], v[1] = zip_lanes(v[0], v[1], 0), zip_lanes(v[0], v[1], 1)
    if W == 8:
        v[2], v[3] = zip_lanes(v[2], v[3], 0), zip_lanes(v[2], v[3], 1)
        v[0], v[2] = join_pairs(v[0], v[2], 0), join_pairs(v[0], v[2], 1)
        v[1], v[3] = join_pairs(v[1], v[3], 0), join_pairs(v[1], v[3], 1)
    for i in range(W // 2):
        if streamed:
            stream_store(out + i * out_stride, v[i])
        else:
            (<vd*>(out + i * out_stride))[0] = v[i]


cdef inline void transpose(
    double* out, Py_ssize_t out_stride, const double* source, Py_ssize_t stride,
    Py_ssize_t rows, Py_ssize_t cols, bint streamed,
) noexcept nogil:
    """out[j, i] = source[i, j], for a source of rows by cols."""
    cdef Py_ssize_t i, j, row, col, half = W // 2
    cdef vd upper, lower
    cdef int odd
    if rows >= W and cols >= half:
        # If the size is not a multiple of the block's, the last block overlaps the previous one.
        for j in range(ceil_div(cols, half)):
            for i in range(ceil_div(rows, W)):
                row, col = min(i * W, rows - W), min(j * half, cols - half)
                transpose_block(
                    out + col * out_stride + row, out_stride, source + row * stride + col,
                    stride, streamed,
                )
    elif rows >= 2 and cols >= W:
        for j in range(ceil_div(cols, W)):
            for i in range(ceil_div(rows, 2)):
                row, col = min(i * 2, rows - 2), min(j * W, cols - W)
                upper = (<const vd*>(source + row * stride + col))[0]
                lower = (<const vd*>(source + (row + 1) * stride + col))[0]
                for odd in range(2):
                    scatter_pairs(
                        out + (col + odd) * out_stride + row, 2 * out_stride,
                        zip_lanes(upper, lower, odd),
                    )
    elif rows == W:
        for j in range(cols):
            for i in range(W):
                out[j * out_stride + i] = source[i * stride + j]
    else:
        for i in range(rows):
            for j in range(cols):
                out[j * out_stride + i] = source[i * stride + j]


cdef inline void pack(
    vd* out, const double* points, Py_ssize_t n, Py_ssize_t d
) noexcept nogil:
    """Pack (n, d) points as [vector][axis]. Unused lanes repeat the last point."""
    cdef Py_ssize_t v, axis
    for v in range(n // W):
        # A full block is faster, and the next iteration overwrites its excess output.
        if 1 < d < W // 2 and (v + 2) * W <= n:
            transpose_block(<double*>(out + v * d), W, points + v * W * d, d, False)
        else:
            transpose(<double*>(out + v * d), W, points + v * W * d, d, W, d, False)
    if n % W:
        v = n // W
        for axis in range(d):
            out[v * d + axis] = splat(points[(n - 1) * d + axis])
        transpose(<double*>(out + v * d), W, points + v * W * d, d, n % W - 1, d, False)
