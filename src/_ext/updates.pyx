"""Rows added to what earlier rows have left: a Gram matrix, its triangular root, or a ridge solution."""

cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.math cimport fabs, sqrt
from libc.stddef cimport ptrdiff_t
from libc.string cimport memcpy, memset

from common cimport (SOURCE_ROWS, count_blocks, doubles_of, import_runtime, matrix, matrix_of, new_matrix,
                     numbers_of, part, round_up, row_source, runtime, threads_for, vector_of)

from elmfast._ext.layers import Columns

cnp.import_array()
import_runtime()


cdef extern from "rank_updates.h" nogil:
    ctypedef struct elm_panels:
        void *data
        ptrdiff_t stride, rows, columns

    ctypedef struct elm_rank_updates:
        ptrdiff_t panel_width
        void add_gram(const elm_panels *, ptrdiff_t, ptrdiff_t, double *, ptrdiff_t) noexcept nogil
        void absorb(const elm_panels *, double *, ptrdiff_t, ptrdiff_t, void *) noexcept nogil
        void substitute(const void *, ptrdiff_t, ptrdiff_t, int, void *) noexcept nogil
        void deflate(const void *, const void *, ptrdiff_t, void *) noexcept nogil

    const elm_rank_updates *rank_updates_tables[3][2]


cdef enum:
    GRAM_ROWS = 384  # a Gram matrix with more columns than this leaves the cache, and takes twice as many at once
    QR_ROWS = 192
    BAND_PANELS = 4  # stay in the second-level cache
    GAP_BYTES = 1 << 14  # between lanes, against prefetchers

cdef double ROUND_WORK = 4e9  # what a thread does before Ctrl-C can stop it


# A stretch of the rows, with its own sum. One slab of it at a time is packed, and added to `out`.
cdef struct lane:
    const elm_rank_updates *kernels
    row_source *source
    matrix out
    bint by_qr
    ptrdiff_t item_size, first, stop, slab_rows, slabs_per_round
    ptrdiff_t n_panels, band, n_bands
    int first_worker
    elm_panels packed
    char *scratch


cdef bint next_slab(lane *u) noexcept nogil:
    u.first += u.packed.rows
    u.packed.rows = min(u.slab_rows, u.stop - u.first)
    return u.packed.rows > 0


cdef void pack_rows(void *context, ptrdiff_t index, int worker) noexcept nogil:
    cdef lane *u = <lane *>context
    cdef ptrdiff_t row = index * SOURCE_ROWS, width = u.kernels.panel_width
    cdef matrix panel = matrix(<char *>u.packed.data, u.packed.rows, width, width, u.item_size)
    cdef matrix rows = part(panel, row, SOURCE_ROWS, 0, width)
    u.source.fill(u.source.context, u.first + row, rows, u.packed.stride, u.first_worker + worker)


cdef void add_band(void *context, ptrdiff_t index, int _worker) noexcept nogil:
    """The longest rows of the triangle come first."""
    cdef lane *u = <lane *>context
    cdef ptrdiff_t stop = u.n_panels - index * u.band
    u.kernels.add_gram(&u.packed, max(0, stop - u.band), stop, <double *>u.out.data, u.out.stride)


cdef void advance_lane(void *context, ptrdiff_t index, int _worker) noexcept nogil:
    cdef lane *u = (<lane **>context)[index]
    cdef ptrdiff_t _slab, i
    for _slab in range(u.slabs_per_round):
        if not next_slab(u):
            return
        for i in range(count_blocks(u.packed.rows, SOURCE_ROWS)):
            pack_rows(u, i, 0)
        if u.by_qr:
            u.kernels.absorb(&u.packed, <double *>u.out.data, u.out.stride, u.out.rows, u.scratch)
        for i in range(0 if u.by_qr else u.n_bands):
            add_band(u, i, 0)


def add_columns(columns, list totals not None, precision):
    """Each total gets one lane of the rows, on its own thread. Several threads may share a lone Gram matrix."""
    cdef row_source *z = <row_source *>PyCapsule_GetPointer(columns.source, "elm_row_source")
    cdef bint by_qr = precision == "root", is_float32 = precision == "float32"
    cdef int n_lanes = len(totals), threads = 1, index, _round
    cdef lane plan
    plan.kernels, plan.item_size = rank_updates_tables[runtime.isa][is_float32], 4 if is_float32 else 8
    plan.source, plan.by_qr = z, by_qr
    cdef ptrdiff_t width = plan.kernels.panel_width, longest = count_blocks(z.rows, max(n_lanes, 1))
    plan.slab_rows = min(QR_ROWS if by_qr else GRAM_ROWS * (1 + (z.columns > GRAM_ROWS)), max(longest, 1))
    if longest > 4 * plan.slab_rows:  # the same slabs for any number of lanes, and so the same rounding in float32
        longest = round_up(longest, plan.slab_rows)
    plan.slabs_per_round = 1 + <ptrdiff_t>(ROUND_WORK / (plan.slab_rows * (z.columns + 16.0) ** 2))
    if n_lanes == 1 and not by_qr:
        threads = min(threads_for(plan.slab_rows * z.columns ** 2.0 / 32), z.n_workers)
    if not 0 < n_lanes <= z.n_workers:
        raise ValueError("expected a total for each thread at most")
    plan.n_panels = count_blocks(z.columns, width)
    plan.band = max(1, min(<ptrdiff_t>BAND_PANELS, plan.n_panels // (6 * threads)))
    plan.n_bands = count_blocks(plan.n_panels, plan.band)
    # The spare rows keep the panels out of each other's cache sets.
    plan.packed = elm_panels(NULL, (round_up(plan.slab_rows, 4) + 2) * width, 0, z.columns)
    cdef ptrdiff_t head = round_up(sizeof(lane), 64), panel_bytes = plan.packed.stride * plan.item_size
    cdef ptrdiff_t size = head + plan.n_panels * panel_bytes + by_qr * 24 * width * (z.columns + width)
    size = round_up(size, 64) + GAP_BYTES * (n_lanes > 1)
    # One allocation, which malloc keeps for the next call: fresh pages cost more than a mid-sized sum does.
    cdef cnp.ndarray buffer = new_matrix(1, n_lanes * (size // 8 + 1) + 8)
    cdef lane **lanes = <lane **>cnp.PyArray_DATA(buffer)
    cdef char *start = <char *>round_up(<ptrdiff_t>(lanes + n_lanes), 64)
    for index in range(n_lanes):
        plan.out = matrix_of(totals[index], True)
        if (plan.out.item_size != 8 or plan.out.columns != z.columns or plan.out.rows > z.columns
                or not (by_qr or plan.out.rows == z.columns)):
            raise ValueError("the rows and the triangle do not match")
        plan.first, plan.stop = min(index * longest, z.rows), min((index + 1) * longest, z.rows)
        plan.first_worker, plan.packed.data = index, start + head
        plan.scratch = start + head + plan.n_panels * panel_bytes
        if plan.n_panels:  # the source leaves the last panel's padding alone
            memset(plan.scratch - panel_bytes, 0, panel_bytes)
        lanes[index] = <lane *>start
        lanes[index][0] = plan
        start += size
    with nogil:
        while threads > 1 and next_slab(&plan):
            runtime.run(pack_rows, &plan, count_blocks(plan.packed.rows, SOURCE_ROWS), threads)
            runtime.run(add_band, &plan, plan.n_bands, threads)
        for _round in range(count_blocks(longest, plan.slab_rows * plan.slabs_per_round) if threads == 1 else 0):
            runtime.run(advance_lane, lanes, n_lanes, n_lanes)


def add_gram(cnp.ndarray Z, cnp.ndarray total):
    add_columns(Columns(Z), [total], "float32" if matrix_of(Z).item_size == 4 else "float64")
    return total


def absorb(cnp.ndarray Z, cnp.ndarray R):
    doubles_of(Z)
    add_columns(Columns(Z), [R], "root")
    return R


cdef class Innovation:
    cdef readonly double leverage, whitened_squares, residual_squares
    cdef readonly cnp.ndarray residuals
    cdef cnp.ndarray lower, mean, solution, direction
    cdef double intercept_root

    def __init__(self, cnp.ndarray lower not None, cnp.ndarray mean not None, double intercept_root,
                 tuple gains not None, cnp.ndarray solution not None, cnp.ndarray columns not None,
                 cnp.ndarray targets not None):
        cdef const elm_rank_updates *kernels = rank_updates_tables[runtime.isa][0]
        cdef matrix factor = doubles_of(lower), b = doubles_of(solution, factor.rows + 1)
        cdef ptrdiff_t p = factor.rows, j, t
        if factor.columns != p:
            raise ValueError("expected a square matrix")
        self.lower, self.mean, self.solution, self.intercept_root = lower, mean, solution, intercept_root
        self.direction, self.residuals = new_matrix(1, p + 1), new_matrix(1, b.rows)
        cdef cnp.ndarray whitened = new_matrix(1, p + 1)
        cdef double *h = vector_of(columns, p)
        cdef double *center = vector_of(mean, p)
        cdef double *y = vector_of(targets, b.rows)
        cdef double *u = vector_of(whitened, p + 1)
        cdef double *k = vector_of(self.direction, p + 1)
        cdef double *r = vector_of(self.residuals, b.rows)
        cdef double *row
        for t in range(b.rows):
            row = <double *>b.data + t * b.stride
            r[t] = y[t] - row[p] - dot(row, h, p)
        self.residual_squares = dot(r, r, b.rows)
        for j in range(p):
            u[j] = h[j] - center[j]
        u[p] = intercept_root
        kernels.substitute(factor.data, factor.stride, p, False, u)
        memcpy(k, u, (p + 1) * 8)
        for gain in gains:
            kernels.deflate(numbers_of(gain, p + 1), u, p + 1, k)
        self.whitened_squares, self.leverage = dot(u, u, p + 1), max(dot(u, k, p + 1), 0)

    def accept(self, double weight):
        cdef matrix factor = doubles_of(self.lower), b = doubles_of(self.solution, factor.rows + 1)
        cdef ptrdiff_t p = factor.rows, j, t
        cdef cnp.ndarray gain = new_matrix(1, p + 1), moved = new_matrix(1, p + 1), solution = new_matrix(b.rows, p + 1)
        cdef double step = weight / (1 + weight * self.leverage), root = sqrt(step), change
        cdef double *k = vector_of(self.direction, p + 1)
        cdef double *g = vector_of(gain, p + 1)
        cdef double *x = vector_of(moved, p + 1)
        cdef double *old
        cdef double *new
        for j in range(p + 1):
            g[j], x[j] = root * k[j], step * k[j]
        rank_updates_tables[runtime.isa][0].substitute(factor.data, factor.stride, p, True, x)
        x[p] = x[p] * self.intercept_root - dot(x, vector_of(self.mean, p), p)
        for t in range(b.rows):
            old, new = <double *>b.data + t * b.stride, <double *>cnp.PyArray_DATA(solution) + t * (p + 1)
            change = vector_of(self.residuals, b.rows)[t]
            for j in range(p + 1):
                new[j] = old[j] + change * x[j]
        return gain, solution


cdef double dot(const double *a, const double *b, ptrdiff_t length) noexcept nogil:
    cdef double total = 0
    cdef ptrdiff_t j
    for j in range(length):
        total += a[j] * b[j]
    return total


def largest_gaps(cnp.ndarray X not None, cnp.ndarray center not None, cnp.ndarray factor not None):
    cdef matrix rows = doubles_of(X)
    cdef cnp.npy_intp n = rows.rows
    cdef cnp.ndarray out = cnp.PyArray_ZEROS(1, &n, cnp.NPY_FLOAT64, 0)
    cdef double *largest = <double *>cnp.PyArray_DATA(out)
    cdef double *c = vector_of(center, rows.columns)
    cdef double *f = vector_of(factor, rows.columns)
    cdef double *x
    cdef double most
    cdef ptrdiff_t i, j
    for i in range(n):
        x, most = <double *>rows.data + i * rows.stride, 0
        for j in range(rows.columns):
            most = max(most, fabs(x[j] - c[j]) * f[j])
        largest[i] = most
    return out


def joined(cnp.ndarray x not None, cnp.ndarray y not None, tuple numbers not None):
    cdef ptrdiff_t d = cnp.PyArray_SIZE(x), t = cnp.PyArray_SIZE(y), j
    cdef cnp.ndarray out = new_matrix(1, d + t + len(numbers))
    cdef double *row = <double *>cnp.PyArray_DATA(out)
    memcpy(row, vector_of(x, d), d * 8)
    memcpy(row + d, vector_of(y, t), t * 8)
    for j in range(len(numbers)):
        row[d + t + j] = numbers[j]
    return out
