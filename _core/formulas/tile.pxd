# A tile is the unit of work: a few rows against a few vectors of columns, small
# enough that every intermediate of a kernel expression stays in the L1 cache.
# Its entries are vectors, at index row * cols + col.

from simd cimport W, splat, vd


cdef enum:
    TILE_ENTRIES = 64
    TILE_COLS = 32
    BLOCK_ROWS = 4
    NO_DIAGONAL = -(1 << 30)

ctypedef struct Tile:
    const double* x  # [row][axis]
    const vd* y  # [col][axis]
    Py_ssize_t d
    Py_ssize_t rows
    Py_ssize_t cols
    # In a paired tile x also holds vectors, and each lane is an independent problem.
    bint paired
    # In K(X), the column of the diagonal element in row 0.
    Py_ssize_t diagonal
    # If nonzero, y holds this many points in their input layout: [point][axis].
    Py_ssize_t unpacked
    # If not NULL, the tile's address in the output matrix, prefetched during evaluation.
    const double* prefetch_address
    Py_ssize_t row_stride

# The destination of derivatives: entry e, slot s is added to out[e * stride + s].
# Stride 0 sums over the entries, which gives a contraction instead of a tensor.
ctypedef struct GradientAccumulator:
    vd* out
    Py_ssize_t stride
    bint inputs  # slots are axes of x, not hyperparameters


cdef inline Tile make_empty_tile(Py_ssize_t d, bint paired) noexcept nogil:
    """Return a tile for d features, with no points and no diagonal."""
    return Tile(
        x=NULL, y=NULL, d=d, rows=0, cols=0, paired=paired, diagonal=NO_DIAGONAL, unpacked=0,
        prefetch_address=NULL, row_stride=0,
    )


cdef inline void copy_row(
    vd* out, Py_ssize_t cols, const double* source, Py_ssize_t width
) noexcept nogil:
    """Copy `width` doubles to a tile row of `cols` vectors, and zero the unused lanes."""
    cdef Py_ssize_t j
    out[cols - 1] = splat(0)
    for j in range(width):
        (<double*>out)[j] = source[j]


cdef inline vd get_row_coordinate(
    const Tile* t, bint paired, Py_ssize_t row, Py_ssize_t axis
) noexcept nogil:
    """Return x[row, axis] as a vector, broadcast unless the tile is paired."""
    if paired:
        return (<const vd*>t.x)[row * t.d + axis]
    return splat(t.x[row * t.d + axis])


cdef inline void update_diagonal(const Tile* t, vd* entries, double value, bint add) noexcept nogil:
    """Set the tile's elements on the diagonal of K(X) to `value`, or with `add` increment them."""
    cdef Py_ssize_t index
    cdef Py_ssize_t width = t.cols if t.paired else t.cols * W
    cdef Py_ssize_t row
    for row in range(max(0, -t.diagonal), min(t.rows, width - t.diagonal)):
        index = row * width + row + t.diagonal
        if t.paired:
            entries[index] = entries[index] + value if add else splat(value)
        else:
            (<double*>entries)[index] = (<double*>entries)[index] + value if add else value


cdef inline bint intersects_diagonal(const Tile* t) noexcept nogil:
    return -t.rows < t.diagonal < (t.cols if t.paired else t.cols * W)


cdef inline void accumulate_gradient(
    GradientAccumulator accumulator, Py_ssize_t slot, const vd* a, const vd* b, double factor,
    Py_ssize_t n,
) noexcept nogil:
    """Add factor * a * b, for n entries, to one slot of the accumulator."""
    cdef Py_ssize_t e
    cdef vd total = splat(0)
    if accumulator.stride:
        for e in range(n):
            accumulator.out[e * accumulator.stride + slot] += (a[e] * factor) * b[e]
    else:
        for e in range(n):
            total += a[e] * b[e]
        accumulator.out[slot] += total * factor


cdef inline void store_tile(
    const Tile* t, const vd* values, double* out, Py_ssize_t row_stride,
    Py_ssize_t width, double offset,
) noexcept nogil:
    """Write at most `width` columns of values + offset to the matrix at `out`."""
    cdef Py_ssize_t full_vectors = min(t.cols, width // W)
    cdef Py_ssize_t _, col
    for _ in range(t.rows):
        for col in range(full_vectors):
            (<vd*>out)[col] = values[col] + offset
        for col in range(full_vectors * W, min(width, t.cols * W)):
            out[col] = (<const double*>values)[col] + offset
        out += row_stride
        values += t.cols
