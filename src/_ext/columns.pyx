"""Single passes over raw columns."""

import numpy as np

cimport numpy as cnp
from libc.float cimport DBL_MAX
from libc.stddef cimport ptrdiff_t
from libc.string cimport memcpy, memset

from common cimport (count_blocks, doubles_of, import_runtime, matrix, matrix_of, new_matrix, numbers_of, part,
                     round_up, run, runtime, threads_for, vector_of)

cnp.import_array()
import_runtime()


cdef extern from "scans.h" nogil:
    enum:
        ELM_SCAN_PADDING

    ctypedef struct elm_summary:
        ptrdiff_t columns, width
        const double *shift
        double *out

    ctypedef struct elm_scans:
        int all_finite(const double *, ptrdiff_t) noexcept nogil
        int all_within(const double *, const double *, const double *, ptrdiff_t) noexcept nogil
        void summarise(const double *, ptrdiff_t, ptrdiff_t, const double *, elm_summary) noexcept nogil

    const elm_scans *scans_tables[3][2]


cdef enum:
    BLOCK_VALUES = 1 << 15
    JOINED_ROWS = 256  # one cache line of each stays in the first cache


cdef struct scan:
    const double *values
    ptrdiff_t size, period
    const double *lows  # NULL asks for finite values
    const double *highs
    bint passes


cdef void scan_block(void *context, ptrdiff_t index, int _worker) noexcept nogil:
    cdef scan *s = <scan *>context
    cdef const elm_scans *scans = scans_tables[runtime.isa][0]
    cdef ptrdiff_t block = round_up(BLOCK_VALUES, s.period), start = index * block, stop = min(start + block, s.size)
    while start < stop:
        if not (scans.all_within(s.values + start, s.lows, s.highs, min(s.period, stop - start)) if s.lows
                else scans.all_finite(s.values + start, stop - start)):
            s.passes = False
        start += s.period


cdef bint passes(cnp.ndarray values, ptrdiff_t period, const double *lows, const double *highs) except -1:
    cdef ptrdiff_t size = cnp.PyArray_SIZE(values)
    cdef scan s = scan(vector_of(values, size), size, period, lows, highs, True)
    run(scan_block, &s, count_blocks(size, round_up(BLOCK_VALUES, period)), threads_for(3.0 * size))
    return s.passes


def all_finite(cnp.ndarray values not None):
    return passes(values, BLOCK_VALUES, NULL, NULL)


def clip(cnp.ndarray X not None, cnp.ndarray lows not None, cnp.ndarray highs not None):
    cdef matrix x = doubles_of(X), limits = doubles_of(lows, x.columns)
    cdef ptrdiff_t period = limits.rows * limits.columns, i, j
    cdef const double *low = vector_of(lows, period)
    cdef const double *high = vector_of(highs, period)
    if not period or (cnp.PyArray_IS_C_CONTIGUOUS(X) and passes(X, period, low, high)):
        return X
    cdef cnp.ndarray clipped = new_matrix(x.rows, x.columns)
    cdef double *out = <double *>cnp.PyArray_DATA(clipped)
    for i in range(x.rows):
        for j in range(x.columns):
            out[i * x.columns + j] = min(max((<double *>x.data)[i * x.stride + j], low[j]), high[j])
    return clipped


cdef struct summary:
    matrix x
    const double *weights
    elm_summary to
    ptrdiff_t block


cdef void summarise_block(void *context, ptrdiff_t index, int _worker) noexcept nogil:
    cdef summary *s = <summary *>context
    cdef matrix x = part(s.x, index * s.block, s.block, 0, s.x.columns)
    cdef elm_summary to = s.to
    to.out += index * 4 * to.width
    scans_tables[runtime.isa][0].summarise(<double *>x.data, x.rows, x.stride,
                                           s.weights + index * s.block if s.weights else NULL, to)


def summarise(cnp.ndarray X, cnp.ndarray weights):
    cdef summary s
    s.x = doubles_of(X)
    s.weights = vector_of(weights, s.x.rows)
    if s.x.rows == 0:
        raise ValueError("expected at least one row")
    s.block = 256 + BLOCK_VALUES // (s.x.columns + 1)
    cdef ptrdiff_t d = s.x.columns, width = round_up(d, ELM_SCAN_PADDING), index, k, heaviest = 0
    cdef ptrdiff_t n_blocks = count_blocks(s.x.rows, s.block)
    cdef cnp.ndarray scratch = new_matrix(4 * n_blocks + 1, width), joined = new_matrix(4, d)
    cdef double *padded_shift = <double *>memset(cnp.PyArray_DATA(scratch), 0, width * 8)
    cdef double weight = s.x.rows if weights is None else weights.sum(), offset
    # Sums about a row that counts keep their digits, however far the column is from zero.
    if weights is not None:
        heaviest = weights.argmax()
    memcpy(padded_shift, part(s.x, heaviest, 1, 0, d).data, d * 8)
    s.to = elm_summary(d, width, padded_shift, padded_shift + width)
    run(summarise_block, &s, n_blocks, threads_for(8.0 * s.x.rows * width))
    cdef double *out = <double *>cnp.PyArray_DATA(joined)
    cdef double *block
    for k in range(4):
        memcpy(out + k * d, s.to.out + k * width, d * 8)
    for index in range(1, n_blocks):
        block = s.to.out + index * 4 * width
        for k in range(d):
            out[k] += block[k]
            out[d + k] += block[width + k]
            out[2 * d + k] = min(out[2 * d + k], block[2 * width + k])
            out[3 * d + k] = max(out[3 * d + k], block[3 * width + k])
    for k in range(d):
        offset = out[k] / (weight or 1)
        out[d + k] -= out[k] * offset
        if out[d + k] < 0:
            out[d + k] = 0
        out[k] = padded_shift[k] + offset
    return weight, joined[0], joined[1], joined[2], joined[3]


cdef struct joining:
    const double **columns
    matrix out


cdef void join_block(void *context, ptrdiff_t index, int _worker) noexcept nogil:
    cdef joining *s = <joining *>context
    cdef ptrdiff_t i, k, first = index * JOINED_ROWS, last = min(first + JOINED_ROWS, s.out.rows)
    cdef double *out = <double *>s.out.data
    cdef const double *column
    for k in range(s.out.columns):
        column = s.columns[k]
        for i in range(first, last):
            out[i * s.out.stride + k] = column[i]


def side_by_side(list columns not None):
    cdef ptrdiff_t n_rows = len(columns[0]) if columns else 0, k
    cdef cnp.ndarray rows = new_matrix(n_rows, len(columns)), pointers = np.empty(len(columns), np.intp)
    cdef joining s = joining(<const double **>pointers.data, matrix_of(rows))
    for k in range(len(columns)):
        s.columns[k] = numbers_of(columns[k], n_rows)
    run(join_block, &s, count_blocks(n_rows, JOINED_ROWS), threads_for(20.0 * n_rows * len(columns)))
    return rows


# What becomes of one column. `flag` and `tail` are columns of the result, and `first` is a place in the points.
cdef struct recipe:
    ptrdiff_t flag, n_levels, first, width, tail


cdef struct recoding:
    matrix x, out
    const double *fills
    const double *low
    const double *high
    const double *points
    const recipe *recipes
    ptrdiff_t block
    bint usual, readable


cdef void recode_block(void *context, ptrdiff_t index, int _worker) noexcept nogil:
    cdef recoding *r = <recoding *>context
    cdef const recipe *how
    cdef const double *x
    cdef const double *point
    cdef double *out
    cdef double value
    cdef ptrdiff_t i, j, k
    cdef bint is_gap, is_known, usual = True, readable = True
    for i in range(index * r.block, min((index + 1) * r.block, r.x.rows)):
        x, out = <double *>r.x.data + i * r.x.stride, <double *>r.out.data + i * r.out.stride
        for k in range(r.x.columns):
            value, how = x[k], r.recipes + k
            is_gap = not (r.low[k] <= value <= r.high[k])
            if is_gap:
                usual &= how.flag >= 0 and value != value
                readable &= how.flag >= 0 if value != value else -DBL_MAX <= value <= DBL_MAX
                value = r.fills[k]
            if how.flag >= 0:
                out[how.flag] = is_gap
            out[k] = value
            if how.n_levels:
                is_known = 0 <= value < how.n_levels
                usual &= is_known
                if how.width:
                    point = r.points + how.first + how.width * (<ptrdiff_t>value if is_known else how.n_levels)
                    out[k] = point[0]
                    for j in range(1, how.width):
                        out[how.tail + j - 1] = point[j]
    if not usual:
        r.usual = False
    if not readable:
        r.readable = False


cdef class Recoder:
    cdef cnp.ndarray limits, recipes, points
    cdef ptrdiff_t width

    def __init__(self, fills, low, high, flagged, levels, dict tables):
        self.limits = np.array([fills, np.maximum(low, -DBL_MAX), np.minimum(high, DBL_MAX)], np.float64)
        self.recipes = np.zeros((len(fills), 5), np.intp)
        self.recipes[:, 0], self.recipes[:, 1] = -1, levels
        self.recipes[flagged, 0] = len(fills) + np.arange(len(flagged))
        self.width, first = len(fills) + len(flagged), 0
        for column, table in tables.items():
            if table.ndim != 2 or not table.size or len(table) != levels[column] + 1 or levels[column] < 1:
                raise ValueError("expected a point for each level, and one for an unknown level")
            self.recipes[column, 2:] = first, table.shape[1], self.width
            self.width, first = self.width + table.shape[1] - 1, first + table.size
        self.points = np.concatenate([np.empty(0), *(table.ravel() for table in tables.values())], dtype=np.float64)

    def __call__(self, cnp.ndarray X):
        cdef recoding r
        cdef ptrdiff_t d = len(self.recipes)
        r.x = doubles_of(X, d)
        cdef cnp.ndarray rows = new_matrix(r.x.rows, self.width)
        r.out, r.fills, r.points = matrix_of(rows), vector_of(self.limits, 3 * d), <double *>self.points.data
        r.low, r.high, r.recipes = r.fills + d, r.fills + 2 * d, <recipe *>self.recipes.data
        r.block, r.usual, r.readable = 1 + BLOCK_VALUES // self.width, True, True
        run(recode_block, &r, count_blocks(r.x.rows, r.block), threads_for(20.0 * r.x.rows * self.width))
        return rows, r.usual, r.readable
