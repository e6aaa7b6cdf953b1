"""Dense linear algebra in tiles on our own pool, each tile one single-threaded call of BLAS or of our kernels.

SciPy's threaded OpenBLAS crashes on large factorisations, and its idle workers spin against ours.
Tiles depend on the shapes alone, so the results do not depend on the number of threads.
"""

include "prelude.pxi"

cimport blas
from triangles cimport elm_progress, kernels_for, panel_bytes


cdef enum:
    # trsm runs far below gemm's speed, so recursion hands it only small blocks. This is a whole number of panels.
    LEAF = 48
    LARGEST_TILE = 768
    # Our kernels stream the whole triangle past each panel, which beats BLAS while the last cache holds it.
    CACHED_BYTES = 1 << 24
    GAP_BYTES = 1 << 12  # between the threads' panels
    # Up to this many vectors are faster one by one: gemm and trsm would first repack the whole matrix.
    FEW_VECTORS = 3


cdef ptrdiff_t tile_size(ptrdiff_t length, ptrdiff_t wanted_tiles) noexcept nogil:
    cdef ptrdiff_t size = min(max(length // wanted_tiles, 2 * LEAF), LARGEST_TILE)
    return round_up(count_blocks(length, max(1, count_blocks(length, size))), 24) or 1


cdef matrix square_of(cnp.ndarray array, bint writable=False) except *:
    m = matrix_of(array, writable)
    require(m.rows == m.columns, "expected a square matrix")
    return m


cdef bint stays_in_cache(matrix lower) noexcept nogil:
    return lower.rows * lower.rows * lower.item_size // 2 <= CACHED_BYTES


cdef void divide(matrix b, matrix lower, bint transposed, void *panel) noexcept nogil:
    """b = b op(lower)^-1"""
    cdef ptrdiff_t i, n = lower.rows, half = round_up(n // 2, 8)
    if b.rows <= FEW_VECTORS:
        for i in range(b.rows):
            blas.trsv(address(b, i), lower, transposed)
    elif transposed and stays_in_cache(lower):
        kernels_for(lower).solve(lower, b, panel)
    elif n <= LEAF:
        blas.trsm(b, lower, transposed)
    else:
        left, right = columns_of(b, 0, half), columns_of(b, half, n)
        upper_left, lower_right = part(lower, 0, half, 0, half), part(lower, half, n, half, n)
        early, late = left if transposed else right, right if transposed else left
        divide(early, upper_left if transposed else lower_right, transposed, panel)
        blas.gemm(-1, early, False, part(lower, half, n, 0, half), transposed, 1, late)
        divide(late, lower_right if transposed else upper_left, transposed, panel)


cdef class WithTriangle(Job):
    """A job that substitutes with a triangle, for which each thread needs a panel."""

    cdef matrix lower, panels

    cdef int run_with_panels(self, matrix widest, ptrdiff_t length, ptrdiff_t block, int threads) except -1:
        self.panels = self.rooms(threads, panel_bytes(widest) + GAP_BYTES)
        return self.run(length, block, threads)


cdef class Factoring(WithTriangle):
    cdef ptrdiff_t tile, n_tiles  # a matrix that stays in cache has no tiles, and is factored by panels
    cdef int *finished  # per tile row, how many of its tiles are final; or, by panels, how many rows are
    cdef bint failed

    cdef void work(self, ptrdiff_t first, ptrdiff_t stop, int worker) noexcept nogil:
        if self.n_tiles:
            self.factor_tile(first % self.n_tiles, first // self.n_tiles, address(self.panels, worker))
            return
        # A panel needs the one before it only for its last step.
        progress, rows = elm_progress(self.finished, runtime.await_progress), rows_of(self.lower, 0, stop)
        if self.failed or not kernels_for(rows).factor(rows, first, &progress, address(self.panels, worker)):
            self.failed = True
            runtime.await_progress(self.finished, first)
        publish_progress(self.finished, stop)

    cdef void factor_tile(self, ptrdiff_t i, ptrdiff_t j, void *panel) noexcept nogil:
        """Tiles start down each column in turn, so a tile waits only for tiles that have already started."""
        cdef ptrdiff_t size = self.tile
        if i < j:
            return
        tile, before = part(self.lower, i * size, size, j * size, size), part(self.lower, i * size, size, 0, j * size)
        runtime.await_progress(&self.finished[i], j)
        runtime.await_progress(&self.finished[j], j)
        if i == j and not self.failed:
            blas.syrk(-1, before, False, 1, tile)
            if not kernels_for(tile).factor(tile, 0, NULL, panel):
                self.failed = True
        elif not self.failed:
            blas.gemm(-1, before, False, part(self.lower, j * size, size, 0, j * size), True, 1, tile)
            runtime.await_progress(&self.finished[j], j + 1)
            divide(tile, part(self.lower, j * size, size, j * size, size), True, panel)
        publish_progress(&self.finished[i], j + 1)


def cholesky(cnp.ndarray A):
    job, a = Factoring(), square_of(A, True)
    cdef int threads = threads_for(a.rows ** 3.0 / 160)  # they pass every finished row between their caches
    job.lower, job.finished = a, <int *>job.cleared(a.rows * sizeof(int))
    if stays_in_cache(a):
        job.run_with_panels(a, a.rows, kernels_for(a).panel_width, threads)
    else:
        job.tile = tile_size(a.rows, 7)
        job.n_tiles = count_blocks(a.rows, job.tile)
        job.run_with_panels(rows_of(a, 0, job.tile), job.n_tiles * job.n_tiles, 1, threads)
    return not job.failed


cdef class Dividing(WithTriangle):
    cdef matrix b
    cdef bint transposed

    cdef void work(self, ptrdiff_t first, ptrdiff_t stop, int worker) noexcept nogil:
        divide(rows_of(self.b, first, stop), self.lower, self.transposed, address(self.panels, worker))


def solve_rows(cnp.ndarray L, cnp.ndarray B, bint transposed=False):
    job, b, lower = Dividing(), matrix_of(B, True), square_of(L)
    require(b.columns == lower.rows and b.item_size == lower.item_size, "L and B do not match")
    job.b, job.lower, job.transposed = b, lower, not transposed
    cdef int threads = threads_for(max(b.rows, 8) * lower.rows ** 2.0)
    cdef ptrdiff_t tile = LEAF
    if b.rows <= FEW_VECTORS:
        job.run(b.rows, 1, threads)
        return B
    if transposed or not stays_in_cache(lower):
        tile = min(tile_size(b.rows, 4), max(LEAF, <ptrdiff_t>(1e10 / lower.rows ** 2.0)))
    job.run_with_panels(lower, b.rows, tile, threads)
    return B


cdef class InvertingDiagonal(WithTriangle):
    cdef matrix bands  # for a triangle that leaves the cache
    cdef double *diagonal

    cdef void work(self, ptrdiff_t first, ptrdiff_t stop, int worker) noexcept nogil:
        cdef ptrdiff_t n = self.lower.rows, i
        cdef double total, value
        if not self.bands.rows:
            kernels_for(self.lower).inverse_diagonal(self.lower, first, self.diagonal, address(self.panels, worker))
            return
        # Row i of the band becomes column i of the inverse factor, from the diagonal down.
        band = part(self.bands, worker * self.block, stop - first, 0, n - first)
        for i in range(band.rows):
            memset(row_of(band, i), 0, 8 * band.columns)
            put(band, i, i, 1)
        divide(band, part(self.lower, first, n, first, n), True, address(self.panels, worker))
        for i in range(band.rows):
            total = 0
            for value in row_of(band, i)[i:band.columns]:
                total += value * value
            self.diagonal[first + i] = total


def inverse_diagonal(cnp.ndarray L):
    job, lower = InvertingDiagonal(), square_of(L)
    cdef ptrdiff_t n = lower.rows, block = kernels_for(lower).panel_width
    cdef int threads = threads_for(n ** 3.0 / 12)
    if lower.item_size == 8 and not stays_in_cache(lower):
        block = 4 * LEAF
        job.bands = job.new_table(threads * block, n)
    diagonal = np.empty(n)
    job.lower, job.diagonal = lower, numbers_of(diagonal, n)
    job.run_with_panels(lower, n, block, threads)
    return diagonal


def invert_from_cholesky(cnp.ndarray L):
    memory, lower = Holder(), square_of(L, True)
    cdef ptrdiff_t width = kernels_for(lower).panel_width, n = round_up(lower.rows, width)
    kernels_for(lower).invert(lower, lower, memory.allocate(n * (n + width) // 2 * lower.item_size))
    return L


def mirror(cnp.ndarray A):
    a = square_of(A, True)
    if a.item_size != 8:
        raise TypeError("expected a float64 matrix")
    cdef ptrdiff_t band, i, j
    with nogil:
        for band in range(0, a.rows, 8):
            for j in range(min(band + 8, a.rows)):
                for i in range(max(band, j + 1), min(band + 8, a.rows)):
                    row_of(a, j)[i] = row_of(a, i)[j]
    return A


cdef class Multiplying(Job):
    cdef matrix a, b, c
    cdef bint a_transposed, b_transposed, lower_only
    cdef double alpha, beta
    cdef ptrdiff_t tile_rows, tile_columns

    cdef void work(self, ptrdiff_t _first, ptrdiff_t stop, int _worker) noexcept nogil:
        # The last tiles come first: in a triangle that leaves a cheap one for the end.
        cdef ptrdiff_t index = self.length - stop, across = count_blocks(self.c.columns, self.tile_columns)
        cdef ptrdiff_t i = index // across * self.tile_rows, j = index % across * self.tile_columns
        c = part(self.c, i, self.tile_rows, j, self.tile_columns)
        a = columns_of(self.a, i, i + c.rows) if self.a_transposed else rows_of(self.a, i, i + c.rows)
        b = rows_of(self.b, j, j + c.columns) if self.b_transposed else columns_of(self.b, j, j + c.columns)
        if self.lower_only and i <= j:
            if i == j:
                blas.syrk(self.alpha, a, self.a_transposed, self.beta, c)
        elif c.rows == 1 and not self.a_transposed and a.columns > 0:
            blas.gemv(self.alpha, b, not self.b_transposed, a.data, self.beta, c.data)
        elif c.stride == 1 and (self.b_transposed or b.stride == 1) and a.rows * a.columns > 0:
            blas.gemv(self.alpha, a, self.a_transposed, b.data, self.beta, c.data)
        else:
            blas.gemm(self.alpha, a, self.a_transposed, b, self.b_transposed, self.beta, c)


cdef cnp.ndarray stored_by_rows(cnp.ndarray array, bint *transposed):
    transposed[0] = (cnp.PyArray_NDIM(array) == 2 and cnp.PyArray_DIM(array, 1) > 1
                     and cnp.PyArray_STRIDE(array, 1) != cnp.PyArray_ITEMSIZE(array))
    return array.T if transposed[0] else array


cdef cnp.ndarray multiply(cnp.ndarray A, cnp.ndarray B, cnp.ndarray out, double alpha, bint lower_only):
    m = Multiplying()
    m.a = matrix_of(stored_by_rows(A, &m.a_transposed))
    m.b = matrix_of(stored_by_rows(B, &m.b_transposed))
    if lower_only:
        m.b, m.b_transposed = m.a, not m.a_transposed
    cdef ptrdiff_t rows = cnp.PyArray_DIM(A, 0), depth = cnp.PyArray_DIM(A, 1), columns = cnp.PyArray_DIM(B, 1)
    m.alpha, m.beta, m.lower_only = alpha, out is not None, lower_only
    if out is None:
        out = np.zeros((rows, columns), A.dtype) if lower_only else new_matrix(rows, columns, m.a.item_size)
    m.c = matrix_of(out, True)
    require(B.shape[0] == depth and m.c.rows == rows and m.c.columns == columns
            and m.a.item_size == m.b.item_size == m.c.item_size, "the operands' shapes or dtypes do not match")
    cdef double operations = 2.0 * depth * max(rows, 8) * max(columns, 8)
    m.tile_rows, m.tile_columns = max(rows, 1), max(columns, 1)
    if lower_only:
        if rows > LARGEST_TILE or operations > 3.2e6:
            m.tile_rows = m.tile_columns = tile_size(rows, 4)
    elif operations > 4e6:
        m.tile_rows = tile_size(rows, 4 if rows >= columns else 1)
        m.tile_columns = tile_size(columns, 1 if rows >= columns else 4)
    m.run(count_blocks(rows, m.tile_rows) * count_blocks(columns, m.tile_columns), 1, threads_for(operations))
    return out


def matmul(cnp.ndarray A not None, cnp.ndarray B not None, cnp.ndarray add_to=None, double alpha=1):
    return multiply(A, B, add_to, alpha, False)


def syrk(cnp.ndarray A not None, cnp.ndarray add_to=None, double alpha=1):
    return multiply(A, A.T, add_to, alpha, True)
