"""Inline helpers for every extension module: the shared pool, and checked views of arrays."""

cimport numpy as cnp
from libc.string cimport memcpy


cdef extern from "runtime.h" nogil:
    ctypedef void (*elm_task)(void *context, ptrdiff_t index, int worker) noexcept nogil

    ctypedef struct elm_runtime:
        int (*run)(elm_task task, void *context, ptrdiff_t count, int threads) except -1 nogil
        int (*thread_limit)() noexcept nogil
        void (*await_progress)(const int *counter, int value) noexcept nogil
        int isa

    elm_runtime *runtime "elm_shared"
    int import_runtime "elm_import_runtime"() except -1
    void publish_progress "elm_publish"(int *counter, int value)


cdef extern from "matrix.h":
    ctypedef struct matrix:
        char *data
        ptrdiff_t rows, columns, stride, item_size


# Rows that are made on demand, at most SOURCE_ROWS at a time, by any of `n_workers` threads at once.
# They go to panels like `out`, which lie `panel_stride` items apart.
cdef struct row_source:
    void (*fill)(void *context, ptrdiff_t first, matrix out, ptrdiff_t panel_stride, int worker) noexcept nogil
    void *context
    ptrdiff_t rows, columns
    int n_workers


cdef enum:
    SOURCE_ROWS = 48


cdef inline int require(bint holds, str message) except -1:
    if not holds:
        raise ValueError(message)
    return 0


cdef inline matrix matrix_of(cnp.ndarray array, bint writable=False) except *:
    cdef int kind = cnp.PyArray_TYPE(array)
    if array is None or cnp.PyArray_NDIM(array) != 2 or kind not in (cnp.NPY_FLOAT64, cnp.NPY_FLOAT32):
        raise TypeError("expected a 2-D float64 or float32 array")
    require(cnp.PyArray_ISBEHAVED(array) if writable else cnp.PyArray_ISBEHAVED_RO(array),
            "expected an aligned array in native byte order, writable if it is an output")
    m = matrix(array.data, array.shape[0], array.shape[1], max(array.shape[1], 1), cnp.PyArray_ITEMSIZE(array))
    if m.rows > 1 and m.columns > 0:
        m.stride = cnp.PyArray_STRIDE(array, 0) // m.item_size
    if m.stride < m.columns or (m.columns > 1 and m.rows > 0 and cnp.PyArray_STRIDE(array, 1) != m.item_size):
        raise ValueError("expected an array with contiguous rows")
    return m


cdef inline matrix doubles_of(cnp.ndarray array, ptrdiff_t columns=-1) except *:
    m = matrix_of(array)
    if m.item_size != 8 or (columns >= 0 and m.columns != columns):
        raise ValueError(f"expected a float64 array of {columns} columns")
    return m


cdef inline double *vector_of(cnp.ndarray array, ptrdiff_t length) except? NULL:
    """The data of a contiguous float64 vector, or NULL for None."""
    if array is None:
        return NULL
    if (cnp.PyArray_TYPE(array) != cnp.NPY_FLOAT64 or not cnp.PyArray_ISCARRAY_RO(array)
            or cnp.PyArray_SIZE(array) != length):
        raise ValueError(f"expected {length} contiguous float64 values")
    return <double *>array.data


cdef inline double *numbers_of(array, ptrdiff_t length) except NULL:
    if not cnp.PyArray_Check(array):
        raise TypeError("expected an array")
    return vector_of(<cnp.ndarray>array, length)


cdef inline cnp.ndarray new_matrix(ptrdiff_t rows, ptrdiff_t columns, ptrdiff_t item_size=8):
    cdef cnp.npy_intp[2] shape = [rows, columns]
    return cnp.PyArray_EMPTY(2, shape, cnp.NPY_FLOAT64 if item_size == 8 else cnp.NPY_FLOAT32, 0)


cdef inline matrix contiguous(void *data, ptrdiff_t rows, ptrdiff_t columns, ptrdiff_t item_size=8) noexcept nogil:
    return matrix(<char *>data, rows, columns, columns, item_size)


cdef inline char *address(matrix m, ptrdiff_t row, ptrdiff_t column=0) noexcept nogil:
    return m.data + (row * m.stride + column) * m.item_size


cdef inline double *row_of(matrix m, ptrdiff_t row) noexcept nogil:
    """For a float64 matrix."""
    return <double *>m.data + row * m.stride


cdef inline matrix part(matrix m, ptrdiff_t row, ptrdiff_t rows, ptrdiff_t column, ptrdiff_t columns) noexcept nogil:
    """A block of `m`, cut short at its edges."""
    return matrix(address(m, row, column), min(rows, m.rows - row), min(columns, m.columns - column), m.stride,
                  m.item_size)


cdef inline matrix rows_of(matrix m, ptrdiff_t first, ptrdiff_t stop) noexcept nogil:
    return part(m, first, stop - first, 0, m.columns)


cdef inline matrix columns_of(matrix m, ptrdiff_t first, ptrdiff_t stop) noexcept nogil:
    return part(m, 0, m.rows, first, stop - first)


cdef inline ptrdiff_t count_blocks(ptrdiff_t length, ptrdiff_t block) noexcept nogil:
    return (length + block - 1) // block


cdef inline ptrdiff_t round_up(ptrdiff_t length, ptrdiff_t block) noexcept nogil:
    return count_blocks(length, block) * block


cdef inline char *aligned(void *pointer) noexcept nogil:
    """The start of the next cache line."""
    return <char *>round_up(<ptrdiff_t>pointer, 64)


cdef inline int threads_for(double operations) noexcept nogil:
    """Calling a thread costs about as much as 200,000 floating-point operations."""
    return <int>min(<double>runtime.thread_limit(), 1 + operations / 4e5)


cdef inline double entry(matrix m, ptrdiff_t row, ptrdiff_t column) noexcept nogil:
    cdef ptrdiff_t at = row * m.stride + column
    return (<double *>m.data)[at] if m.item_size == 8 else (<float *>m.data)[at]


cdef inline void put(matrix m, ptrdiff_t row, ptrdiff_t column, double value) noexcept nogil:
    if m.item_size == 8:
        (<double *>m.data)[row * m.stride + column] = value
    else:
        (<float *>m.data)[row * m.stride + column] = <float>value


cdef inline void copy_row(matrix source, ptrdiff_t row, matrix out, ptrdiff_t place) noexcept nogil:
    memcpy(address(out, place), address(source, row), source.columns * source.item_size)
