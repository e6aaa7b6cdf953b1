"""Rows added to what earlier rows have left: a Gram matrix, its triangular root, or a ridge solution."""

include "prelude.pxi"

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.math cimport fabs, sqrt

from one_row cimport add_multiple, dot, passes

from elmfast._ext.layers import Columns


cdef extern from "rank_updates.h" nogil:
    ctypedef struct elm_rank_updates:
        ptrdiff_t panel_width
        void add_gram(matrix, ptrdiff_t, ptrdiff_t, matrix) nogil
        void absorb(matrix, matrix, void *) nogil

    const elm_rank_updates *rank_updates_tables[3][2]


cdef enum:
    GRAM_ROWS = 384  # a Gram matrix with more columns than this leaves the cache, and takes twice as many at once
    QR_ROWS = 192
    BAND_PANELS = 4  # stay in the second-level cache
    GAP_BYTES = 1 << 14  # between lanes, against prefetchers

cdef double ROUND_WORK = 4e9  # what a thread does before Ctrl-C can stop it


# A stretch of the rows, with its own sum. One slab of it at a time is packed, and added to `out`.
cdef struct lane:
    ptrdiff_t first, stop
    matrix packed, out
    char *scratch


cdef enum:  # what the threads share out
    LANES, PACKING, BANDS


cdef class Adding(Job):
    cdef const elm_rank_updates *kernels
    cdef row_source *source
    cdef lane *lanes
    cdef bint by_qr
    cdef int shared
    cdef ptrdiff_t slab_rows, slabs_per_round, n_panels, band

    cdef void work(self, ptrdiff_t first, ptrdiff_t stop, int worker) noexcept nogil:
        if self.shared == LANES:
            self.advance(self.lanes + first, worker)
        elif self.shared == PACKING:
            self.pack(self.lanes, first, worker)
        else:
            self.add_band(self.lanes, first, stop)

    cdef bint next_slab(self, lane *u) noexcept nogil:
        u.first += u.packed.rows
        u.packed.rows = min(self.slab_rows, u.stop - u.first)
        return u.packed.rows > 0

    cdef void pack(self, lane *u, ptrdiff_t row, int worker) noexcept nogil:
        panel = contiguous(u.packed.data, u.packed.rows, self.kernels.panel_width, u.packed.item_size)
        self.source.fill(self.source.context, u.first + row, rows_of(panel, row, row + SOURCE_ROWS), u.packed.stride,
                         worker)

    cdef void add_band(self, lane *u, ptrdiff_t first, ptrdiff_t stop) noexcept nogil:
        """Panels count from the last, so that the longest rows of the triangle come first."""
        self.kernels.add_gram(u.packed, max(0, self.n_panels - stop), self.n_panels - first, u.out)

    cdef void advance(self, lane *u, int worker) noexcept nogil:
        cdef ptrdiff_t _slab, i
        for _slab in range(self.slabs_per_round):
            if not self.next_slab(u):
                return
            for i in range(count_blocks(u.packed.rows, SOURCE_ROWS)):
                self.pack(u, i * SOURCE_ROWS, worker)
            if self.by_qr:
                self.kernels.absorb(u.packed, u.out, u.scratch)
            for i in range(0 if self.by_qr else count_blocks(self.n_panels, self.band)):
                self.add_band(u, i * self.band, (i + 1) * self.band)


def add_columns(columns, list totals not None, precision):
    """Each total gets one lane of the rows, on its own thread. Several threads may share a lone Gram matrix."""
    job, z = Adding(), <row_source *>PyCapsule_GetPointer(columns.source, "elm_row_source")
    cdef int n_lanes = len(totals), threads = 1, index
    cdef ptrdiff_t item_size = 4 if precision == "float32" else 8, _round
    require(0 < n_lanes <= z.n_workers, "expected a total for each thread at most")
    job.kernels, job.source, job.by_qr = rank_updates_tables[runtime.isa][item_size == 4], z, precision == "root"
    cdef ptrdiff_t width = job.kernels.panel_width, longest = count_blocks(z.rows, n_lanes)
    job.slab_rows = min(QR_ROWS if job.by_qr else GRAM_ROWS * (1 + (z.columns > GRAM_ROWS)), max(longest, 1))
    if longest > 4 * job.slab_rows:  # the same slabs for any number of lanes, and so the same rounding in float32
        longest = round_up(longest, job.slab_rows)
    job.slabs_per_round = 1 + <ptrdiff_t>(ROUND_WORK / (job.slab_rows * (z.columns + 16.0) ** 2))
    if n_lanes == 1 and not job.by_qr:
        threads = min(threads_for(job.slab_rows * z.columns ** 2.0 / 32), z.n_workers)
    job.n_panels = count_blocks(z.columns, width)
    job.band = max(1, min(<ptrdiff_t>BAND_PANELS, job.n_panels // (6 * threads)))
    # The spare rows keep the panels out of each other's cache sets.
    cdef ptrdiff_t stride = (round_up(job.slab_rows, 4) + 2) * width
    # One allocation, which malloc keeps for the next call: fresh pages cost more than a mid-sized sum does.
    rooms = job.rooms(n_lanes, job.n_panels * stride * item_size + job.by_qr * 24 * width * (z.columns + width)
                      + GAP_BYTES * (n_lanes > 1))
    job.lanes = <lane *>job.allocate(n_lanes * sizeof(lane))
    for index in range(n_lanes):
        out, packed = matrix_of(totals[index], True), matrix(address(rooms, index), 0, z.columns, stride, item_size)
        require(out.item_size == 8 and out.rows <= out.columns == z.columns and (job.by_qr or out.rows == z.columns),
                "the rows and the triangle do not match")
        if job.n_panels:  # the source leaves the last panel's padding alone
            memset(address(packed, job.n_panels - 1), 0, stride * item_size)
        job.lanes[index] = lane(index * longest, min((index + 1) * longest, z.rows), packed, out,
                                address(packed, job.n_panels))
    with nogil:
        while threads > 1 and job.next_slab(job.lanes):
            job.shared = PACKING
            job.run_without_gil(job.lanes.packed.rows, SOURCE_ROWS, threads)
            job.shared = BANDS
            job.run_without_gil(job.n_panels, job.band, threads)
        for _round in range(count_blocks(longest, job.slab_rows * job.slabs_per_round) if threads == 1 else 0):
            job.run_without_gil(n_lanes, 1, n_lanes)


def add_gram(cnp.ndarray Z, cnp.ndarray total):
    add_columns(Columns(Z), [total], "float32" if matrix_of(Z).item_size == 4 else "float64")
    return total


def absorb(cnp.ndarray Z, cnp.ndarray R):
    doubles_of(Z)
    add_columns(Columns(Z), [R], "root")
    return R


cdef class Innovation(Holder):
    cdef readonly double leverage, whitened_squares, residual_squares
    cdef readonly cnp.ndarray residuals
    cdef cnp.ndarray solution
    cdef matrix lower
    cdef const double *mean
    cdef double *direction
    cdef double intercept_root

    def __cinit__(self, cnp.ndarray lower, mean, double intercept_root, tuple gains not None, cnp.ndarray solution,
                  columns, targets):
        cdef ptrdiff_t p = len(lower), j, t
        self.retain(lower)
        self.lower, self.mean, self.intercept_root = doubles_of(lower, p), self.hold(mean, p), intercept_root
        b, h = doubles_of(solution, p + 1), numbers_of(columns, p)
        self.solution, self.residuals = solution, new_matrix(1, b.rows)
        y, r, u = numbers_of(targets, b.rows), <double *>self.residuals.data, self.new_table(2, p + 1)
        for t in range(b.rows):
            r[t] = y[t] - row_of(b, t)[p] - dot(row_of(b, t), h, p)
        whitened, self.direction = row_of(u, 0), row_of(u, 1)
        for j in range(p):
            whitened[j] = h[j] - self.mean[j]
        whitened[p] = intercept_root
        passes().solve(self.lower, whitened)
        copy_row(u, 0, u, 1)
        for gain in gains:
            g = numbers_of(gain, p + 1)
            add_multiple(self.direction, -dot(g, whitened, p + 1), g, p + 1)
        self.residual_squares, self.whitened_squares = dot(r, r, b.rows), dot(whitened, whitened, p + 1)
        self.leverage = max(dot(whitened, self.direction, p + 1), 0)

    def accept(self, double weight):
        cdef ptrdiff_t p = self.lower.rows, j, t
        cdef double step = weight / (1 + weight * self.leverage), root = sqrt(step)
        gain, solution = new_matrix(1, p + 1), cnp.PyArray_Copy(self.solution)
        g, x, b = <double *>gain.data, row_of(self.new_table(1, p + 1), 0), matrix_of(solution)
        for j in range(p + 1):
            g[j], x[j] = root * self.direction[j], step * self.direction[j]
        passes().solve_transposed(self.lower, x)
        x[p] = x[p] * self.intercept_root - dot(x, self.mean, p)
        for t in range(b.rows):
            add_multiple(row_of(b, t), numbers_of(self.residuals, b.rows)[t], x, p + 1)
        return gain, solution


def largest_gaps(cnp.ndarray X, center, factor):
    rows = doubles_of(X)
    cdef cnp.npy_intp n = rows.rows, i, j
    cdef double most
    out = cnp.PyArray_EMPTY(1, &n, cnp.NPY_FLOAT64, 0)
    largest, c, f = numbers_of(out, n), numbers_of(center, rows.columns), numbers_of(factor, rows.columns)
    for i in range(n):
        most = 0
        for j in range(rows.columns):
            most = max(most, fabs(row_of(rows, i)[j] - c[j]) * f[j])
        largest[i] = most
    return out


def joined(cnp.ndarray x not None, cnp.ndarray y not None, tuple numbers not None):
    cdef ptrdiff_t d = cnp.PyArray_SIZE(x), t = cnp.PyArray_SIZE(y), j
    out = new_matrix(1, d + t + len(numbers))
    row = <double *>memcpy(out.data, vector_of(x, d), d * 8)
    memcpy(row + d, vector_of(y, t), t * 8)
    for j in range(len(numbers)):
        row[d + t + j] = numbers[j]
    return out
