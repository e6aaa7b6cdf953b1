from libc.stddef cimport ptrdiff_t

from common cimport count_blocks, matrix, part, round_up, runtime


cdef extern from "triangles.h" nogil:
    ctypedef struct elm_triangle:
        void *lower
        ptrdiff_t stride, order
        const int *finished
        void (*await_progress)(const int *counter, int value) noexcept nogil

    ctypedef struct elm_triangles:
        ptrdiff_t panel_width
        int factor(const elm_triangle *, ptrdiff_t, void *) noexcept nogil
        void solve(const elm_triangle *, void *, ptrdiff_t, ptrdiff_t, void *) noexcept nogil
        void inverse_diagonal(const elm_triangle *, ptrdiff_t, double *, void *) noexcept nogil
        void invert(const elm_triangle *, ptrdiff_t, void *) noexcept nogil
        void square(const elm_triangle *, ptrdiff_t, void *) noexcept nogil

    const elm_triangles *triangles_tables[3][2]


cdef inline const elm_triangles *kernels_for(matrix m) noexcept nogil:
    return triangles_tables[runtime.isa][m.item_size == 4]


cdef inline elm_triangle triangle_of(matrix lower) noexcept nogil:
    return elm_triangle(lower.data, lower.stride, lower.rows, NULL, NULL)


cdef inline ptrdiff_t panel_bytes(matrix lower) noexcept nogil:
    cdef ptrdiff_t width = kernels_for(lower).panel_width
    return round_up(width * (lower.rows + width) * lower.item_size, 64)


cdef inline bint factor_in_place(matrix lower, void *panel) noexcept nogil:
    """On this thread alone. False if the matrix is not positive definite."""
    cdef const elm_triangles *kernels = kernels_for(lower)
    cdef elm_triangle triangle = triangle_of(lower)
    cdef ptrdiff_t k
    for k in range(count_blocks(lower.rows, kernels.panel_width)):
        if not kernels.factor(&triangle, k * kernels.panel_width, panel):
            return False
    return True


cdef inline void substitute_rows(matrix b, matrix lower, void *panel) noexcept nogil:
    """Each row of b becomes lower^-1 times it."""
    cdef const elm_triangles *kernels = kernels_for(lower)
    cdef elm_triangle triangle = triangle_of(lower)
    cdef ptrdiff_t i
    for i in range(count_blocks(b.rows, kernels.panel_width)):
        some = part(b, i * kernels.panel_width, kernels.panel_width, 0, b.columns)
        kernels.solve(&triangle, some.data, some.stride, some.rows, panel)
