from common cimport matrix, runtime


cdef extern from "one_row.h" nogil:
    ctypedef struct elm_one_row:
        double dot(const double *, const double *, ptrdiff_t) nogil
        void product(const void *, ptrdiff_t, ptrdiff_t, const void *, double *) nogil
        void add_outer(double *, ptrdiff_t, ptrdiff_t, double, const double *, const double *) nogil
        void solve(matrix, void *) nogil
        void solve_transposed(matrix, void *) nogil
        void activate(int, void *, ptrdiff_t) nogil

    const elm_one_row *one_row_tables[3][2]


cdef inline const elm_one_row *passes(bint in_float32=False) noexcept nogil:
    return one_row_tables[runtime.isa][in_float32]


cdef inline double dot(const double *a, const double *b, ptrdiff_t length) noexcept nogil:
    return passes().dot(a, b, length)


cdef inline void add_multiple(double *y, double factor, const double *x, ptrdiff_t length) noexcept nogil:
    """y += factor·x"""
    passes().add_outer(y, 1, length, 1, &factor, x)
