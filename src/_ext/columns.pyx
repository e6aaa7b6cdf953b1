"""Single passes over raw columns."""

cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from common cimport count_blocks, doubles_of, import_runtime, matrix, part, run, threads_for, vector_of

import numpy as np

cnp.import_array()
import_runtime()

cdef enum:
    BLOCK_VALUES = 1 << 15


cdef struct scan:
    const double *values
    ptrdiff_t size
    bint finite


cdef void scan_block(void *context, ptrdiff_t index, int _worker) noexcept nogil:
    cdef scan *s = <scan *>context
    cdef const double *values = s.values
    cdef uint64_t word, carries = 0, exponent = <uint64_t>0x7ff << 52, lowest = <uint64_t>1 << 52
    cdef ptrdiff_t i
    # Only an exponent of all ones carries into the top bit. Integer logic vectorises where isfinite does not.
    for i in range(index * BLOCK_VALUES, min((index + 1) * BLOCK_VALUES, s.size)):
        memcpy(&word, values + i, 8)
        carries |= (word & exponent) + lowest
    if carries >> 63:
        s.finite = False


def all_finite(cnp.ndarray values not None):
    cdef ptrdiff_t size = cnp.PyArray_SIZE(values)
    cdef scan s = scan(vector_of(values, size), size, True)
    run(scan_block, &s, count_blocks(size, BLOCK_VALUES), threads_for(3.0 * size))
    return s.finite


cdef struct summary:
    matrix x
    const double *weights
    const double *shift
    double *out
    ptrdiff_t block


cdef void summarise_block(void *context, ptrdiff_t index, int _worker) noexcept nogil:
    cdef summary *s = <summary *>context
    cdef matrix x = part(s.x, index * s.block, s.block, 0, s.x.columns)
    cdef ptrdiff_t d = x.columns, i, k, band
    cdef double *out = s.out + index * 4 * d
    cdef double weight, value, offset, total, squares, low, high
    # Bands of rows stay in cache while each column's sums stay in registers.
    for band in range(0, x.rows, 32):
        for k in range(d):
            total, squares, low, high = out[k], out[d + k], out[2 * d + k], out[3 * d + k]
            for i in range(band, min(band + 32, x.rows)):
                weight = s.weights[index * s.block + i] if s.weights else 1
                if weight > 0:
                    value = (<double *>x.data)[i * x.stride + k]
                    offset = value - s.shift[k]
                    total += weight * offset
                    squares += weight * offset * offset
                    low, high = min(low, value), max(high, value)
            out[k], out[d + k], out[2 * d + k], out[3 * d + k] = total, squares, low, high


def summarise(cnp.ndarray X, cnp.ndarray weights, cnp.ndarray shift not None):
    cdef summary s
    s.x = doubles_of(X)
    s.weights, s.shift = vector_of(weights, s.x.rows), vector_of(shift, s.x.columns)
    s.block = 256 + BLOCK_VALUES // (s.x.columns + 1)
    blocks = np.empty((max(1, count_blocks(s.x.rows, s.block)), 4, s.x.columns))
    blocks[:, :2], blocks[:, 2], blocks[:, 3] = 0, INFINITY, -INFINITY
    s.out = vector_of(blocks, blocks.size)
    run(summarise_block, &s, len(blocks), threads_for(20.0 * s.x.rows * s.x.columns))
    if len(blocks) == 1:
        return tuple(blocks[0])
    return blocks[:, 0].sum(0), blocks[:, 1].sum(0), blocks[:, 2].min(0), blocks[:, 3].max(0)
