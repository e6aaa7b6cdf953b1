# What each extension module begins with: NumPy, the shared runtime, and the classes that own memory and use the pool.

cimport cython
cimport numpy as cnp
from libc.string cimport memcpy, memset

from common cimport *

import numpy as np

cnp.import_array()
import_runtime()


cdef cnp.ndarray positions_below(array, ptrdiff_t limit):
    """As contiguous indices, each of which is safe to follow."""
    cdef cnp.ndarray positions = np.ascontiguousarray(array, np.intp)
    cdef ptrdiff_t position
    for position in (<ptrdiff_t *>positions.data)[:cnp.PyArray_SIZE(positions)]:
        if not 0 <= position < limit:
            raise ValueError(f"expected an index from 0 to {limit - 1}; got {position}")
    return positions


@cython.no_gc
cdef class Holder:
    """Keeps alive the arrays that its pointers lead into. The memory that it makes starts on a cache line.

    One is made even for a single row, so it is light: it has no list, and nothing that it holds may refer back to it.
    """

    cdef tuple held

    cdef int retain(self, thing) except -1:
        self.held = thing, self.held
        return 0

    cdef void *keep(self, cnp.ndarray array) except NULL:
        self.retain(array)
        return array.data

    cdef double *hold(self, array, ptrdiff_t length) except NULL:
        self.retain(array)
        return numbers_of(array, length)

    cdef ptrdiff_t *positions(self, array, ptrdiff_t limit) except NULL:
        return <ptrdiff_t *>self.keep(positions_below(array, limit))

    cdef char *allocate(self, ptrdiff_t n_bytes) except NULL:
        return aligned(self.keep(new_matrix(1, n_bytes // 8 + 9)))

    cdef char *cleared(self, ptrdiff_t n_bytes) except NULL:
        return aligned(self.keep(np.zeros(n_bytes + 64, np.uint8)))

    cdef double *zeros(self, ptrdiff_t length) except NULL:
        return <double *>self.cleared(8 * length)

    cdef matrix new_table(self, ptrdiff_t rows, ptrdiff_t columns, ptrdiff_t item_size=8) except *:
        return contiguous(self.allocate(rows * columns * item_size), rows, columns, item_size)

    cdef matrix rooms(self, ptrdiff_t count, ptrdiff_t n_bytes) except *:
        """Scratch space with a row for each worker, on cache lines of its own."""
        return self.new_table(count, round_up(n_bytes, 64), 1)


cdef class Job(Holder):
    """A loop that the pool's threads share, a block at a time. A subclass has the loop's variables and its body."""

    cdef ptrdiff_t length, block

    cdef void work(self, ptrdiff_t first, ptrdiff_t stop, int worker) noexcept nogil:
        """Blocks start in order. No two that run at once have the same `worker`, which is below the thread count."""

    cdef int run(self, ptrdiff_t length, ptrdiff_t block, int threads) except -1:
        with nogil:
            return self.run_without_gil(length, block, threads)

    cdef int run_without_gil(self, ptrdiff_t length, ptrdiff_t block, int threads) except -1 nogil:
        self.length, self.block = length, block
        return runtime.run(work_on_block, <void *>self, count_blocks(length, block), threads)


cdef void work_on_block(void *job, ptrdiff_t index, int worker) noexcept nogil:
    cdef ptrdiff_t block = (<Job>job).block
    (<Job>job).work(index * block, min((index + 1) * block, (<Job>job).length), worker)
