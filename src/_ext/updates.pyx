"""Rows added to what earlier rows have left: a Gram matrix, its triangular root, or a ridge solution.

The same kernels factor and invert small matrices for `linalg`.
"""

cimport numpy as cnp
from libc.math cimport sqrt
from libc.stddef cimport ptrdiff_t
from libc.string cimport memcpy

from common cimport (count_blocks, doubles_of, import_runtime, matrix, matrix_of, new_matrix, part, round_up, run,
                     runtime, threads_for, vector_of)

cnp.import_array()
import_runtime()


cdef extern from "rank_updates.h" nogil:
    ctypedef struct elm_panels:
        void *data
        ptrdiff_t stride, rows, columns

    ctypedef struct elm_triangle:
        void *lower
        ptrdiff_t stride, order
        void *upper
        void *inverse
        void *reciprocals

    ctypedef struct elm_rank_updates:
        ptrdiff_t panel_width
        void pack(const void *, ptrdiff_t, ptrdiff_t, ptrdiff_t, const elm_panels *) noexcept nogil
        void add_gram(const elm_panels *, ptrdiff_t, double *, ptrdiff_t) noexcept nogil
        void absorb(const elm_panels *, double *, ptrdiff_t, ptrdiff_t, void *) noexcept nogil
        int factor(const elm_triangle *) noexcept nogil
        void invert(const elm_triangle *, double *) noexcept nogil
        void substitute(const void *, ptrdiff_t, ptrdiff_t, int, void *) noexcept nogil
        void deflate(const void *, const void *, ptrdiff_t, void *) noexcept nogil

    const elm_rank_updates *rank_updates_tables[3][2]


cdef enum:
    GRAM_ROWS = 384
    QR_ROWS = 192
    PACK_ROWS = 32


# One slab of rows at a time is packed, and added to `out`.
cdef struct update:
    const elm_rank_updates *kernels
    matrix z, slab, out
    elm_panels packed
    char *scratch


cdef cnp.ndarray begin(update *u, cnp.ndarray Z, cnp.ndarray out, ptrdiff_t slab_rows):
    """The caller holds the returned buffer until the update ends."""
    u.z, u.out = matrix_of(Z), matrix_of(out, True)
    if u.out.item_size != 8 or u.out.columns != u.z.columns or u.out.rows > u.out.columns:
        raise ValueError("the rows and the triangle do not match")
    u.kernels = rank_updates_tables[runtime.isa][u.z.item_size == 4]
    cdef ptrdiff_t width = u.kernels.panel_width
    # The spare rows keep the panels out of each other's cache sets.
    u.packed.stride, u.packed.columns = (round_up(min(slab_rows, u.z.rows), 4) + 2) * width, u.z.columns
    cdef ptrdiff_t size = count_blocks(u.z.columns, width) * u.packed.stride * u.z.item_size
    cdef cnp.ndarray buffer = new_matrix(1, size // 8 + 3 * width * (u.out.rows + width) + 9)
    u.packed.data = <void *>round_up(<ptrdiff_t>cnp.PyArray_DATA(buffer), 64)
    u.scratch = <char *>u.packed.data + size
    return buffer


cdef void select_slab(update *u, ptrdiff_t index, ptrdiff_t slab_rows) noexcept nogil:
    u.slab = part(u.z, index * slab_rows, slab_rows, 0, u.z.columns)
    u.packed.rows = u.slab.rows


cdef void pack_rows(void *context, ptrdiff_t index, int _worker) noexcept nogil:
    cdef update *u = <update *>context
    cdef ptrdiff_t first = index * PACK_ROWS
    u.kernels.pack(u.slab.data, u.slab.stride, first, min(PACK_ROWS, u.slab.rows - first), &u.packed)


cdef void add_panel(void *context, ptrdiff_t index, int _worker) noexcept nogil:
    cdef update *u = <update *>context
    cdef ptrdiff_t longest = count_blocks(u.z.columns, u.kernels.panel_width) - 1
    u.kernels.add_gram(&u.packed, longest - index, <double *>u.out.data, u.out.stride)


def add_gram(cnp.ndarray Z, cnp.ndarray total):
    cdef update u
    _buffer = begin(&u, Z, total, GRAM_ROWS)
    if u.out.rows != u.out.columns:
        raise ValueError("expected a square matrix")
    cdef int threads = threads_for(min(u.z.rows, GRAM_ROWS) * u.z.columns ** 2.0 / 32)
    cdef ptrdiff_t index
    with nogil:
        for index in range(count_blocks(u.z.rows, GRAM_ROWS)):
            select_slab(&u, index, GRAM_ROWS)
            runtime.run(pack_rows, &u, count_blocks(u.slab.rows, PACK_ROWS), threads)
            runtime.run(add_panel, &u, count_blocks(u.z.columns, u.kernels.panel_width), threads)
    return total


cdef void absorb_slab(void *context, ptrdiff_t index, int _worker) noexcept nogil:
    cdef update *u = <update *>context
    select_slab(u, index, QR_ROWS)
    u.kernels.pack(u.slab.data, u.slab.stride, 0, u.slab.rows, &u.packed)
    u.kernels.absorb(&u.packed, <double *>u.out.data, u.out.stride, u.out.rows, u.scratch)


def absorb(cnp.ndarray Z, cnp.ndarray R):
    cdef update u
    doubles_of(Z)
    _buffer = begin(&u, Z, R, QR_ROWS)
    run(absorb_slab, &u, count_blocks(u.z.rows, QR_ROWS), 1)
    return R


cdef struct triangular:
    const elm_rank_updates *kernels
    elm_triangle triangle
    double *diagonal
    bint positive


cdef cnp.ndarray begin_triangle(triangular *t, cnp.ndarray L, bint writable, bint whole_inverse):
    """The caller holds the returned buffer until the work ends."""
    cdef matrix m = matrix_of(L, writable)
    if m.rows != m.columns:
        raise ValueError("expected a square matrix")
    t.kernels = rank_updates_tables[runtime.isa][m.item_size == 4]
    cdef ptrdiff_t width = t.kernels.panel_width, n = round_up(m.rows, width)
    cdef ptrdiff_t half = round_up(n * (n + width) // 2 * m.item_size, 64)
    cdef ptrdiff_t both = half + (half if whole_inverse else n * width * m.item_size)
    cdef cnp.ndarray buffer = new_matrix(1, both // 8 + n + 9)
    cdef char *start = <char *>round_up(<ptrdiff_t>cnp.PyArray_DATA(buffer), 64)
    t.triangle = elm_triangle(m.data, m.stride, m.rows, start, start + half, start + both)
    return buffer


cdef void factor_task(void *context, ptrdiff_t _index, int _worker) noexcept nogil:
    cdef triangular *t = <triangular *>context
    t.positive = t.kernels.factor(&t.triangle)


cdef void invert_task(void *context, ptrdiff_t _index, int _worker) noexcept nogil:
    cdef triangular *t = <triangular *>context
    t.kernels.invert(&t.triangle, t.diagonal)


def factor_small(cnp.ndarray A):
    cdef triangular t
    _buffer = begin_triangle(&t, A, True, False)
    run(factor_task, &t, 1, 1)
    return t.positive


def invert_small(cnp.ndarray L, cnp.ndarray diagonal=None):
    cdef triangular t
    _buffer = begin_triangle(&t, L, diagonal is None, diagonal is None)
    t.diagonal = vector_of(diagonal, t.triangle.order)
    run(invert_task, &t, 1, 1)
    return L if diagonal is None else diagonal


cdef double *numbers_of(array, ptrdiff_t length) except NULL:
    if not cnp.PyArray_Check(array):
        raise TypeError("expected an array")
    return vector_of(<cnp.ndarray>array, length)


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
