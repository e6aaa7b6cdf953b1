"""A soft sensor, one row at a time. Fitting, predicting and live use all run this code, so they cannot disagree.

Each class takes the records of `elmfast._sensor`, which also explain the methods. Times are microseconds.
"""

cimport numpy as cnp
from cpython cimport datetime
from cpython.exc cimport PyErr_CheckSignals
from cpython.float cimport PyFloat_AS_DOUBLE, PyFloat_Check
from cpython.list cimport PyList_GET_ITEM
from cpython.object cimport PyObject
from libc.math cimport INFINITY, NAN, cos, exp, fabs, log, pi, sin, sqrt
from libc.stddef cimport ptrdiff_t
from libc.string cimport memcmp, memcpy, memset

from blas cimport potrf, trsv
from common cimport import_runtime, matrix, numbers_of, round_up, runtime

import numpy as np

cnp.import_array()
datetime.import_datetime()
import_runtime()


cdef extern from "one_row.h" nogil:
    ctypedef struct elm_one_row:
        void product(const void *, ptrdiff_t, ptrdiff_t, const void *, double *) noexcept nogil
        void add_outer(double *, ptrdiff_t, ptrdiff_t, double, const double *, const double *) noexcept nogil
        void exp(double *, ptrdiff_t) noexcept nogil
        void tanh(double *, ptrdiff_t) noexcept nogil

    const elm_one_row *one_row_tables[3][2]


cdef inline const elm_one_row *passes(bint in_float32=False) noexcept nogil:
    return one_row_tables[runtime.isa][in_float32]


cdef class Holder:
    """Keeps alive the arrays that its pointers lead into."""

    cdef list held

    def __cinit__(self):
        self.held = []

    cdef double *hold(self, array, ptrdiff_t length) except NULL:
        self.held.append(array)
        return numbers_of(array, length)

    cdef double *zeros(self, ptrdiff_t length) except NULL:
        return self.hold(np.zeros(length), length)

    cdef float *singles(self, array) except NULL:
        """A float32 copy that starts on a cache line."""
        cdef char *start = <char *>self.zeros(array.size // 2 + 9)
        start += -<size_t>start % 64
        cdef bytes values = array.astype(np.float32).tobytes()
        memcpy(start, <const char *>values, len(values))
        return <float *>start

    cdef cnp.intp_t *positions(self, array, ptrdiff_t limit) except NULL:
        array = np.ascontiguousarray(array, np.intp)
        if not ((0 <= array) & (array < limit)).all():
            raise ValueError(f"expected positions below {limit}")
        self.held.append(array)
        return <cnp.intp_t *>cnp.PyArray_DATA(array)


include "sensing_monitor.pxi"
include "sensing_history.pxi"
include "sensing_features.pxi"
include "sensing_drift.pxi"
include "sensing_tracker.pxi"
include "sensing_engine.pxi"
