# PairwiseJob iterates over the tiles of all pairs of two point sets, and each subclass
# implements `process_tile`. Y=None means K(X), which has a diagonal.
#
# A task is a band of rows against a panel of columns. The panel is packed into
# the thread's scratch, where it stays in the L2 cache for all rows of the band.

cimport cython
cimport numpy as cnp

from metrics cimport DOT_COLS
from simd cimport W, ceil_div, fence_stream_stores, pack, prefetch_for_write, transpose, vd
from tile cimport BLOCK_ROWS, NO_DIAGONAL, TILE_COLS, Tile, make_empty_tile, store_tile


cdef enum:
    PANEL_DOUBLES = 32768
    L1_DOUBLES = 3072
    # Output sizes, in doubles, above which to prefetch during a tile, and also before it.
    MIN_INTERLEAVED_PREFETCH_SIZE = 1 << 16
    MIN_BULK_PREFETCH_SIZE = 1 << 19
    MAX_CACHED_ROWS = 1500  # of the largest square matrix that may fit in cache


@cython.no_gc
cdef class PairwiseJob(Job):
    cdef Program program
    cdef const double* x
    cdef const double* y
    cdef double* out
    cdef double* matrix  # the (n, m) output for the values, or NULL
    cdef Py_ssize_t n, m, d
    cdef tuple prescaled
    cdef bint inputs  # derivatives are with respect to x, not theta
    cdef bint symmetric
    cdef bint upper  # skip the tiles below the diagonal
    cdef bint mirror  # write each tile's transpose below the diagonal
    cdef bint streamed  # write the transposes with non-temporal stores of whole cache lines
    cdef bint unpacked  # Y is not packed, as X has too few rows to amortize it
    cdef bint reduces_rows  # a task covers all panels, as it sums along rows
    cdef Py_ssize_t tile_rows, tile_cols, band, panel, n_panels

    cdef int configure(
        self, Program program, cnp.ndarray X, cnp.ndarray Y, bint derivatives,
        Py_ssize_t slots_per_entry=1,
    ) except -1:
        """Validate X (n, d) and Y (m, d), and set the tile, band, panel and scratch sizes."""
        self.prescaled = None if self.inputs else try_prescale(program, X, Y)
        if self.prescaled:
            program, X, Y = self.prescaled
        self.program, self.d = program, program.n_features
        self.symmetric = Y is None
        self.n = self.m = len(X)
        self.x = self.y = get_double_pointer(X, self.n, self.d)
        if Y is not None:
            self.m = len(Y)
            self.y = get_double_pointer(Y, self.m, self.d)

        self.unpacked = (
            not (derivatives or self.symmetric or program.needs_packing)
            and self.n < BLOCK_ROWS and self.d > W * (2 * self.n - 1)
        )
        # `allocate` aligns outputs this large, as streaming needs.
        self.streamed = self.mirror and W == 8 and self.m > MAX_CACHED_ROWS and self.m % 8 == 0

        cdef Py_ssize_t vectors = max(1, ceil_div(self.m, W))
        cdef Py_ssize_t capacity = min(
            get_tile_capacity(program, derivatives), max(4, 768 // max(1, slots_per_entry))
        )
        cdef Py_ssize_t min_rows = 2 * BLOCK_ROWS if self.mirror else BLOCK_ROWS
        self.tile_cols = min(vectors, TILE_COLS, ceil_div(capacity, min_rows))
        cdef Py_ssize_t panel_doubles = PANEL_DOUBLES
        # A panel that is used only once should fit in L1.
        if self.n < min_rows and not self.unpacked:
            panel_doubles //= 8
        self.tile_cols = min(self.tile_cols, max(4, panel_doubles // W // (self.d + 1)))
        if self.prescaled and self.tile_cols * W * self.d > L1_DOUBLES:
            # A dot product is limited by L2 bandwidth, so use more rows and fewer columns.
            self.tile_cols = max(1, L1_DOUBLES // (W * self.d * DOT_COLS)) * DOT_COLS
        self.tile_rows = max(1, capacity // self.tile_cols // min_rows) * min_rows
        self.tile_rows = max(1, min(self.tile_rows, self.n))
        self.panel = self.tile_cols * W * max(
            1, panel_doubles // (self.tile_cols * W * max(8, self.d))
        )
        self.n_panels = ceil_div(self.m, self.panel)
        # Several panels are packed again for each band, so bands must be taller.
        cdef Py_ssize_t band = 32 if self.mirror else 16
        if self.n_panels > 1:
            band = max(band, min(128, self.n // 32)) if self.reduces_rows else 128
        self.band = ceil_div(band, self.tile_rows) * self.tile_rows
        self.n_tasks = ceil_div(self.n, self.band) * (
            1 if self.reduces_rows else self.n_panels
        )
        self.points_size = 0 if self.unpacked else min(vectors, self.panel // W) * self.d
        self.buffers_size = compute_buffers_size(program, self.get_entry_count(), derivatives)
        return 0

    cdef inline Py_ssize_t get_entry_count(self) noexcept nogil:
        return self.tile_rows * self.tile_cols

    cdef int run_tiles(self, double cost_per_vector) except -1:
        """Run all tasks. `cost_per_vector` is the estimated nanoseconds per tile entry."""
        cdef double vectors = <double>self.n * ceil_div(self.m, W)
        return self.run(
            self.n_tasks,
            vectors * cost_per_vector / (1 + self.upper) + 0.4 * self.m * self.d,
        )

    cdef void process_tile(
        self, const Tile* t, Py_ssize_t row, Py_ssize_t col, Scratch* scratch
    ) noexcept nogil:
        """Process the tile whose first element is K[row, col]."""

    cdef void run_task(self, Py_ssize_t task, Scratch* scratch) noexcept nogil:
        cdef Py_ssize_t panel
        if self.reduces_rows:
            for panel in range(self.n_panels):
                self.iterate_tiles(task, panel, scratch)
        else:
            self.iterate_tiles(task // self.n_panels, task % self.n_panels, scratch)
        if self.streamed:
            fence_stream_stores()

    cdef inline void prefetch(
        self, const Tile* t, const double* out, Py_ssize_t row, Py_ssize_t col, Py_ssize_t depth
    ) noexcept nogil:
        """Prefetch the tile's part of `out` (n, m, depth) that t.prefetch_address omits."""
        cdef Py_ssize_t m = self.m, width = min(t.cols * W, m - col), i, j
        if self.n * m * depth < MIN_BULK_PREFETCH_SIZE:
            return
        if out != self.matrix:
            for i in range(t.rows):
                for j in range(7, width * depth, 8):
                    prefetch_for_write(out + ((row + i) * m + col) * depth + j)
        if self.mirror and not self.streamed:
            for j in range(width):
                for i in range(7, t.rows * depth, 8):
                    prefetch_for_write(out + ((col + j) * m + row) * depth + i)

    cdef inline void store(
        self, const Tile* t, const vd* values, double* out, Py_ssize_t row, Py_ssize_t col,
        double offset,
    ) noexcept nogil:
        """Write values + offset to `out` (n, m) at (row, col), and the transpose if `mirror`."""
        cdef Py_ssize_t m = self.m, width = min(t.cols * W, m - col)
        store_tile(t, values, out + row * m + col, m, width, offset)
        if self.mirror:
            transpose(
                out + col * m + row, m, <const double*>values, t.cols * W, t.rows, width,
                self.streamed,
            )

    cdef void iterate_tiles(
        self, Py_ssize_t band, Py_ssize_t panel, Scratch* scratch
    ) noexcept nogil:
        """Call `process_tile` for each tile of the band and panel with these indices."""
        cdef Py_ssize_t first_row = band * self.band, row, col, strip_end
        cdef Py_ssize_t last_row = min(self.n, first_row + self.band)
        cdef Py_ssize_t first_col = panel * self.panel
        cdef Py_ssize_t last_col = min(self.m, first_col + self.panel)
        cdef Py_ssize_t strip = max(first_col, first_row // W * W) if self.upper else first_col
        cdef Tile t = make_empty_tile(self.d, paired=False)
        t.row_stride = self.m
        if strip >= last_col:
            return
        if scratch.panel != panel and not self.unpacked:
            scratch.panel = panel
            pack(scratch.points, self.y + first_col * self.d, last_col - first_col, self.d)
        while strip < last_col:
            # The transposes of vertically adjacent tiles share cache lines, so go by strips.
            strip_end = min(last_col, strip + self.tile_cols * W) if self.mirror else last_col
            row = first_row
            while row < last_row:
                t.x = self.x + row * self.d
                t.rows = min(self.tile_rows, last_row - row)
                col = max(strip, row // W * W) if self.upper else strip
                while col < strip_end:
                    if self.unpacked:
                        t.y, t.unpacked = <const vd*>(self.y + col * self.d), last_col - col
                    else:
                        t.y = scratch.points + (col - first_col) // W * self.d
                    t.cols = min(self.tile_cols, ceil_div(strip_end - col, W))
                    t.diagonal = row - col if self.symmetric else NO_DIAGONAL
                    if self.matrix != NULL and self.n * self.m > MIN_INTERLEAVED_PREFETCH_SIZE:
                        t.prefetch_address = self.matrix + row * self.m + col
                    self.process_tile(&t, row, col, scratch)
                    col += t.cols * W
                row += t.rows
            strip = strip_end
