from common cimport matrix, runtime


cdef extern from "triangles.h" nogil:
    ctypedef struct elm_progress:
        const int *finished
        void (*wait)(const int *counter, int value) nogil

    ctypedef struct elm_triangles:
        ptrdiff_t panel_width
        int factor(matrix, ptrdiff_t, const elm_progress *, void *) nogil
        void solve(matrix, matrix, void *) nogil
        void inverse_diagonal(matrix, ptrdiff_t, double *, void *) nogil
        void invert(matrix, matrix, void *) nogil

    const elm_triangles *triangles_tables[3][2]


cdef inline const elm_triangles *kernels_for(matrix m) noexcept nogil:
    return triangles_tables[runtime.isa][m.item_size == 4]


cdef inline ptrdiff_t panel_bytes(matrix lower) noexcept nogil:
    cdef ptrdiff_t width = kernels_for(lower).panel_width
    return width * (lower.rows + width) * lower.item_size
