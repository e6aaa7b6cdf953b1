"""Dense linear algebra in tiles on our own pool, each tile one single-threaded call of BLAS or of our kernels.

SciPy's threaded OpenBLAS crashes on large factorisations, and its idle workers spin against ours.
Tiles depend on the shapes alone, so the results do not depend on the number of threads.
"""

cimport numpy as cnp
from libc.stddef cimport ptrdiff_t

cimport blas
from common cimport (count_blocks, import_runtime, matrix, matrix_of, new_matrix, part, publish_progress, round_up,
                     run, runtime, threads_for, vector_of)
from triangles cimport (elm_triangle, elm_triangles, factor_in_place, kernels_for, panel_bytes, substitute_rows,
                        triangle_of)

import numpy as np

cnp.import_array()
import_runtime()


cdef enum:
    # trsm runs far below gemm's speed, so recursion hands it only small blocks. This is a whole number of panels.
    LEAF = 48
    LARGEST_TILE = 768
    # Our kernels stream the whole triangle past each panel, which beats BLAS while the last cache holds it.
    CACHED_BYTES = 1 << 24
    GAP_BYTES = 1 << 12  # between the threads' panels, and room to align them
    # Up to this many vectors are faster one by one: gemm and trsm would first repack the whole matrix.
    FEW_VECTORS = 3


cdef ptrdiff_t tile_size(ptrdiff_t length, ptrdiff_t wanted_tiles) noexcept nogil:
    cdef ptrdiff_t size = min(max(length // wanted_tiles, 2 * LEAF), LARGEST_TILE)
    return round_up(count_blocks(length, max(1, count_blocks(length, size))), 24) or 1


cdef matrix square_of(cnp.ndarray array, bint writable=False) except *:
    cdef matrix m = matrix_of(array, writable)
    if m.rows != m.columns:
        raise ValueError("expected a square matrix")
    return m


cdef struct halves:
    matrix first, corner, second


cdef halves halve(matrix lower) noexcept nogil:
    cdef ptrdiff_t n = lower.rows, h = round_up(n // 2, 8)
    return halves(part(lower, 0, h, 0, h), part(lower, h, n, 0, h), part(lower, h, n, h, n))


cdef bint stays_in_cache(matrix lower) noexcept nogil:
    return lower.rows * lower.rows * lower.item_size // 2 <= CACHED_BYTES


cdef cnp.ndarray new_panels(matrix lower, int threads):
    """A row of scratch space for each thread's panel."""
    return new_matrix(threads, (panel_bytes(lower) + GAP_BYTES) // 8)


cdef void *panel_of(matrix panels, int worker) noexcept nogil:
    return <void *>round_up(<ptrdiff_t>part(panels, worker, 1, 0, 1).data, 64)


cdef void divide(matrix b, matrix lower, bint transposed, void *panel) noexcept nogil:
    """b = b op(lower)^-1"""
    cdef ptrdiff_t i
    if b.rows <= FEW_VECTORS:
        for i in range(b.rows):
            blas.trsv(part(b, i, 1, 0, b.columns).data, lower, transposed)
        return
    if transposed and stays_in_cache(lower):
        substitute_rows(b, lower, panel)
        return
    if lower.rows <= LEAF:
        blas.trsm(b, lower, transposed)
        return
    cdef halves h = halve(lower)
    cdef matrix left = part(b, 0, b.rows, 0, h.first.rows), right = part(b, 0, b.rows, h.first.rows, b.columns)
    if transposed:
        divide(left, h.first, True, panel)
        blas.gemm(-1, left, False, h.corner, True, 1, right)
        divide(right, h.second, True, panel)
    else:
        divide(right, h.second, False, panel)
        blas.gemm(-1, right, False, h.corner, False, 1, left)
        divide(left, h.first, False, panel)


cdef struct factoring:
    matrix a, panels
    ptrdiff_t tile, n_tiles
    int *finished  # per tile row, how many of its tiles are final; or, by panels, how many rows are
    bint failed


cdef void factor_panel(void *context, ptrdiff_t index, int worker) noexcept nogil:
    """A panel needs the one before it only for its last step."""
    cdef factoring *f = <factoring *>context
    cdef const elm_triangles *kernels = kernels_for(f.a)
    cdef elm_triangle triangle = elm_triangle(f.a.data, f.a.stride, f.a.rows, f.finished, runtime.await_progress)
    cdef ptrdiff_t first = index * kernels.panel_width
    if f.failed or not kernels.factor(&triangle, first, panel_of(f.panels, worker)):
        f.failed = True
        runtime.await_progress(f.finished, first)
    publish_progress(f.finished, first + kernels.panel_width)


cdef void factor_tile(void *context, ptrdiff_t index, int worker) noexcept nogil:
    """Tiles are numbered down each column in turn, so a tile waits only for tiles that have already started."""
    cdef factoring *f = <factoring *>context
    cdef ptrdiff_t i = index % f.n_tiles, j = index // f.n_tiles, size = f.tile
    if i < j:
        return
    cdef matrix tile = part(f.a, i * size, size, j * size, size), before = part(f.a, i * size, size, 0, j * size)
    runtime.await_progress(&f.finished[i], j)
    runtime.await_progress(&f.finished[j], j)
    if i == j and not f.failed:
        blas.syrk(-1, before, False, 1, tile)
        if not factor_in_place(tile, panel_of(f.panels, worker)):
            f.failed = True
    elif not f.failed:
        blas.gemm(-1, before, False, part(f.a, j * size, size, 0, j * size), True, 1, tile)
        runtime.await_progress(&f.finished[j], j + 1)
        divide(tile, part(f.a, j * size, size, j * size, size), True, panel_of(f.panels, worker))
    publish_progress(&f.finished[i], j + 1)


def cholesky(cnp.ndarray A):
    cdef factoring f
    f.a, f.failed = square_of(A, True), False
    cdef int threads = threads_for(f.a.rows ** 3.0 / 160)  # they pass every finished row between their caches
    cdef bint by_panels = stays_in_cache(f.a)
    f.tile = f.a.rows if by_panels else tile_size(f.a.rows, 7)
    f.n_tiles = 1 if by_panels else count_blocks(f.a.rows, f.tile)
    cdef cnp.ndarray finished = np.zeros(f.n_tiles, np.intc)
    panels = new_panels(part(f.a, 0, f.tile, 0, f.tile), threads)
    f.finished, f.panels = <int *>cnp.PyArray_DATA(finished), matrix_of(panels)
    if by_panels:
        run(factor_panel, &f, count_blocks(f.a.rows, kernels_for(f.a).panel_width), threads)
    else:
        run(factor_tile, &f, f.n_tiles * f.n_tiles, threads)
    return not f.failed


cdef struct dividing:
    matrix b, lower, panels
    bint transposed
    ptrdiff_t tile


cdef void divide_rows(void *context, ptrdiff_t index, int worker) noexcept nogil:
    cdef dividing *d = <dividing *>context
    divide(part(d.b, index * d.tile, d.tile, 0, d.b.columns), d.lower, d.transposed, panel_of(d.panels, worker))


def solve_rows(cnp.ndarray L, cnp.ndarray B, bint transposed=False):
    cdef dividing d
    d.b, d.lower, d.transposed, d.tile = matrix_of(B, True), square_of(L), not transposed, 1
    if d.b.columns != d.lower.rows or d.b.item_size != d.lower.item_size:
        raise ValueError("L and B do not match")
    cdef int threads = threads_for(max(d.b.rows, 8) * d.lower.rows ** 2.0)
    if d.b.rows > FEW_VECTORS and d.transposed and stays_in_cache(d.lower):
        d.tile = LEAF
    elif d.b.rows > FEW_VECTORS:
        d.tile = min(tile_size(d.b.rows, 4), max(LEAF, <ptrdiff_t>(1e10 / d.lower.rows ** 2.0)))
    panels = new_panels(d.lower, threads if d.tile > 1 else 0)
    d.panels = matrix_of(panels)
    run(divide_rows, &d, count_blocks(d.b.rows, d.tile), threads)
    return B


cdef struct inverting:
    matrix lower, panels, scratch
    ptrdiff_t tile
    double *diagonal


cdef void invert_band(void *context, ptrdiff_t index, int worker) noexcept nogil:
    """Row i of the band becomes column i of the inverse factor, from the diagonal down."""
    cdef inverting *v = <inverting *>context
    cdef ptrdiff_t n = v.lower.rows, start = index * v.tile, i, k
    cdef matrix band = part(v.scratch, worker * v.tile, min(v.tile, n - start), 0, n - start)
    cdef double *row
    cdef double total
    for i in range(band.rows):
        row = <double *>band.data + i * band.stride
        for k in range(band.columns):
            row[k] = 0
        row[i] = 1
    divide(band, part(v.lower, start, n, start, n), True, panel_of(v.panels, worker))
    for i in range(band.rows):
        row = <double *>band.data + i * band.stride
        total = 0
        for k in range(i, band.columns):
            total += row[k] * row[k]
        v.diagonal[start + i] = total


cdef void invert_panel(void *context, ptrdiff_t index, int worker) noexcept nogil:
    cdef inverting *v = <inverting *>context
    cdef elm_triangle triangle = triangle_of(v.lower)
    if v.diagonal:
        kernels_for(v.lower).inverse_diagonal(&triangle, index * v.tile, v.diagonal, panel_of(v.panels, worker))
    else:
        kernels_for(v.lower).invert(&triangle, index * v.tile, panel_of(v.panels, 0))


cdef void square_panel(void *context, ptrdiff_t index, int _worker) noexcept nogil:
    cdef inverting *v = <inverting *>context
    cdef elm_triangle triangle = triangle_of(v.lower)
    kernels_for(v.lower).square(&triangle, index * v.tile, panel_of(v.panels, 0))


def inverse_diagonal(cnp.ndarray L):
    cdef inverting v
    v.lower = square_of(L)
    cdef ptrdiff_t n = v.lower.rows
    cdef int threads = threads_for(n ** 3.0 / 12)
    cdef bint by_panels = stays_in_cache(v.lower) or v.lower.item_size == 4
    v.tile = kernels_for(v.lower).panel_width if by_panels else 4 * LEAF
    panels, scratch = new_panels(v.lower, threads), new_matrix(0 if by_panels else threads * v.tile, n)
    diagonal = np.empty(n)
    v.panels, v.scratch, v.diagonal = matrix_of(panels), matrix_of(scratch), vector_of(diagonal, n)
    run(invert_panel if by_panels else invert_band, &v, count_blocks(n, v.tile), threads)
    return diagonal


def invert_from_cholesky(cnp.ndarray L):
    cdef inverting v
    v.lower, v.diagonal = square_of(L, True), NULL
    v.tile = kernels_for(v.lower).panel_width
    cdef ptrdiff_t n = round_up(v.lower.rows, v.tile)
    inverse = new_matrix(1, n * (n + v.tile) // 2 * v.lower.item_size // 8 + 9)
    v.panels = matrix_of(inverse)
    run(invert_panel, &v, n // v.tile, threads_for(n ** 3.0 / 12))
    run(square_panel, &v, n // v.tile, threads_for(n ** 3.0 / 12))
    return L


def mirror(cnp.ndarray A):
    cdef matrix a = square_of(A, True)
    if a.item_size != 8:
        raise TypeError("expected a float64 matrix")
    cdef double *data = <double *>a.data
    cdef ptrdiff_t band, i, j
    with nogil:
        for band in range(0, a.rows, 8):
            for j in range(min(band + 8, a.rows)):
                for i in range(max(band, j + 1), min(band + 8, a.rows)):
                    data[j * a.stride + i] = data[i * a.stride + j]
    return A


cdef struct multiplying:
    matrix a, b, c
    bint a_transposed, b_transposed, lower_only
    double alpha, beta
    ptrdiff_t tile_rows, tile_columns


cdef matrix rows_of(matrix m, bint transposed, ptrdiff_t start, ptrdiff_t count) noexcept nogil:
    return part(m, 0, m.rows, start, count) if transposed else part(m, start, count, 0, m.columns)


cdef void multiply_tile(void *context, ptrdiff_t index, int _worker) noexcept nogil:
    cdef multiplying *m = <multiplying *>context
    cdef ptrdiff_t across = count_blocks(m.c.columns, m.tile_columns)
    # The last tiles come first: in a triangle that leaves a cheap one for the end.
    cdef ptrdiff_t last = count_blocks(m.c.rows, m.tile_rows) * across - 1
    cdef ptrdiff_t i = (last - index) // across * m.tile_rows, j = (last - index) % across * m.tile_columns
    cdef matrix a = rows_of(m.a, m.a_transposed, i, m.tile_rows)
    cdef matrix b = rows_of(m.b, not m.b_transposed, j, m.tile_columns)
    cdef matrix c = part(m.c, i, m.tile_rows, j, m.tile_columns)
    if m.lower_only and i <= j:
        if i == j:
            blas.syrk(m.alpha, a, m.a_transposed, m.beta, c)
    elif c.rows == 1 and not m.a_transposed and a.columns > 0:
        blas.gemv(m.alpha, b, not m.b_transposed, a.data, m.beta, c.data)
    elif c.stride == 1 and (m.b_transposed or b.stride == 1) and a.rows * a.columns > 0:
        blas.gemv(m.alpha, a, m.a_transposed, b.data, m.beta, c.data)
    else:
        blas.gemm(m.alpha, a, m.a_transposed, b, m.b_transposed, m.beta, c)


cdef cnp.ndarray stored_by_rows(cnp.ndarray array, bint *transposed):
    transposed[0] = (cnp.PyArray_NDIM(array) == 2 and cnp.PyArray_DIM(array, 1) > 1
                     and cnp.PyArray_STRIDE(array, 1) != cnp.PyArray_ITEMSIZE(array))
    return array.T if transposed[0] else array


cdef cnp.ndarray multiply(cnp.ndarray A, cnp.ndarray B, cnp.ndarray out, double alpha, bint lower_only):
    cdef multiplying m
    m.a = matrix_of(stored_by_rows(A, &m.a_transposed))
    m.b = matrix_of(stored_by_rows(B, &m.b_transposed))
    if lower_only:
        m.b, m.b_transposed = m.a, not m.a_transposed
    cdef ptrdiff_t rows = cnp.PyArray_DIM(A, 0), depth = cnp.PyArray_DIM(A, 1), columns = cnp.PyArray_DIM(B, 1)
    m.alpha, m.beta, m.lower_only = alpha, out is not None, lower_only
    if out is None:
        out = np.zeros((rows, columns), A.dtype) if lower_only else new_matrix(rows, columns, m.a.item_size)
    m.c = matrix_of(out, True)
    if (cnp.PyArray_DIM(B, 0) != depth or m.c.rows != rows or m.c.columns != columns
            or not m.a.item_size == m.b.item_size == m.c.item_size):
        raise ValueError("the operands' shapes or dtypes do not match")
    cdef double operations = 2.0 * depth * max(rows, 8) * max(columns, 8)
    m.tile_rows, m.tile_columns = max(rows, 1), max(columns, 1)
    if lower_only:
        if rows > LARGEST_TILE or operations > 3.2e6:
            m.tile_rows = m.tile_columns = tile_size(rows, 4)
    elif operations > 4e6:
        m.tile_rows = tile_size(rows, 4 if rows >= columns else 1)
        m.tile_columns = tile_size(columns, 1 if rows >= columns else 4)
    run(multiply_tile, &m, count_blocks(rows, m.tile_rows) * count_blocks(columns, m.tile_columns),
        threads_for(operations))
    return out


def matmul(cnp.ndarray A not None, cnp.ndarray B not None, cnp.ndarray add_to=None, double alpha=1):
    return multiply(A, B, add_to, alpha, False)


def syrk(cnp.ndarray A not None, cnp.ndarray add_to=None, double alpha=1):
    return multiply(A, A.T, add_to, alpha, True)
