"""Single passes over raw columns."""

cimport numpy as cnp
from libc.stddef cimport ptrdiff_t
from libc.string cimport memcpy, memset

from common cimport (count_blocks, doubles_of, import_runtime, matrix, new_matrix, part, round_up, run, runtime,
                     threads_for, vector_of)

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
        void summarise(const double *, ptrdiff_t, ptrdiff_t, const double *, elm_summary) noexcept nogil

    const elm_scans *scans_tables[3][2]


cdef enum:
    BLOCK_VALUES = 1 << 15


cdef struct scan:
    const double *values
    ptrdiff_t size
    bint finite


cdef void scan_block(void *context, ptrdiff_t index, int _worker) noexcept nogil:
    cdef scan *s = <scan *>context
    cdef ptrdiff_t start = index * BLOCK_VALUES
    if not scans_tables[runtime.isa][0].all_finite(s.values + start, min(BLOCK_VALUES, s.size - start)):
        s.finite = False


def all_finite(cnp.ndarray values not None):
    cdef ptrdiff_t size = cnp.PyArray_SIZE(values)
    cdef scan s = scan(vector_of(values, size), size, True)
    run(scan_block, &s, count_blocks(size, BLOCK_VALUES), threads_for(3.0 * size))
    return s.finite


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
