# Part of layers.pyx: each centre's nearest centres, and the kernel within such a neighbourhood.

cdef enum:
    NEIGHBORHOOD = 32  # a whole number of float64 panels on every instruction set, and within one tile
    NEIGHBORHOODS_PER_TASK = 16


cdef struct searching:
    sweep sweep
    cnp.npy_intp *found


cdef void keep_largest(const double *values, ptrdiff_t count, ptrdiff_t offset, double *best,
                       cnp.npy_intp *found) noexcept nogil:
    """`best` ascends, and has one place fewer than a neighbourhood."""
    cdef ptrdiff_t j, at
    cdef double worst = best[0]
    for j in range(count):
        if values[j] > worst:
            at = 0
            while at < NEIGHBORHOOD - 2 and best[at + 1] < values[j]:
                best[at], found[at] = best[at + 1], found[at + 1]
                at += 1
            best[at], found[at], worst = values[j], offset + j, best[0] if at else values[j]


cdef void search_rows(void *context, ptrdiff_t index, int worker) noexcept nogil:
    cdef searching *search = <searching *>context
    cdef sweep *s = &search.sweep
    cdef ptrdiff_t row = index * TILE_ROWS, column = 0, i
    cdef matrix x = part(s.x, row, TILE_ROWS, 0, s.x.columns), tile
    cdef char *prepared = prepare_rows(s, x, worker)
    cdef double *best = <double *>(prepared + s.sums_offset)
    for i in range(x.rows * NEIGHBORHOOD):
        best[i], search.found[row * NEIGHBORHOOD + i] = -INFINITY, row + i // NEIGHBORHOOD
    while column < row + x.rows:
        tile = make_tile(s, prepared, x.rows, column, row + x.rows)
        for i in range(x.rows):
            keep_largest(<double *>tile.data + i * tile.stride, min(tile.columns, row + i - column), column,
                         best + i * NEIGHBORHOOD, search.found + (row + i) * NEIGHBORHOOD)
        column += tile.columns


def neighborhoods(cnp.ndarray points not None):
    cdef Layer distances = distance_layer(points)
    cdef searching search
    cdef int threads
    _scratch = distances.begin(&search.sweep, points, NEIGHBORHOOD, &threads)
    cdef cnp.ndarray found = np.empty((len(points), NEIGHBORHOOD), np.intp)
    search.found = <cnp.npy_intp *>cnp.PyArray_DATA(found)
    run(search_rows, &search, count_blocks(len(points), TILE_ROWS), threads)
    return found


cdef struct whitening:
    sweep sweep
    const cnp.npy_intp *members
    const double *root
    double alpha
    ptrdiff_t n_links
    const elm_tiles *factor_tiles
    matrix factor, whitener, whitened
    matrix panels  # a row for each worker


cdef matrix local_kernel(whitening *w, const cnp.npy_intp *members, int worker) noexcept nogil:
    cdef sweep s = w.sweep
    cdef layer nodes = s.nodes[0]
    cdef ptrdiff_t width = nodes.tiles.panel_width, a, k
    cdef double *panels = <double *>part(w.panels, worker, 1, 0, 1).data
    cdef const double *source
    cdef char *prepared = s.scratch + worker * s.scratch_stride
    for a in range(NEIGHBORHOOD):
        prepare_into(&s, part(s.x, members[a], 1, 0, s.x.columns), prepared + a * nodes.row_stride * 8)
        source = <double *>nodes.panels + members[a] // width * nodes.panel_stride + members[a] % width
        for k in range(nodes.panel_stride // width):
            panels[a // width * nodes.panel_stride + k * width + a % width] = source[k * width]
    nodes.panels, s.nodes = <char *>panels, &nodes
    return make_tile(&s, prepared, NEIGHBORHOOD, 0, NEIGHBORHOOD)


cdef void whiten_row(whitening *w, ptrdiff_t row, int worker) noexcept nogil:
    cdef const cnp.npy_intp *members = w.members + row * NEIGHBORHOOD
    cdef ptrdiff_t last = NEIGHBORHOOD - 1, rank = w.factor.columns, a, b
    cdef matrix local = local_kernel(w, members, worker)
    cdef double *entries = <double *>local.data
    cdef double *whitener = <double *>w.whitener.data + row * NEIGHBORHOOD
    cdef double[NEIGHBORHOOD] root
    cdef const void *factor_rows[NEIGHBORHOOD]
    for a in range(NEIGHBORHOOD):
        factor_rows[a] = part(w.factor, members[a], 1, 0, 1).data
        root[a] = w.root[members[a]] if a == last or members[a] != members[last] else 0
        whitener[a] = a == last
    w.factor_tiles.subtract_gram(factor_rows, NEIGHBORHOOD, w.n_links, rank, entries, local.stride)
    for a in range(NEIGHBORHOOD):
        for b in range(a + 1):
            entries[a * local.stride + b] *= root[a] * root[b]
        entries[a * local.stride + a] = max(entries[a * local.stride + a], 0) + w.alpha
    cdef double variance = entries[last * local.stride + last]
    if blas.potrf(local):
        blas.trsv(whitener, local, False)
    else:  # the factor's rounding exceeds the ridge here
        whitener[last] = 1 / sqrt(variance)
    for a in range(NEIGHBORHOOD):
        root[a] *= whitener[a]
    w.factor_tiles.combine(factor_rows, NEIGHBORHOOD, root, rank, part(w.whitened, row, 1, 0, 1).data)


cdef void whiten_rows(void *context, ptrdiff_t index, int worker) noexcept nogil:
    cdef whitening *w = <whitening *>context
    cdef ptrdiff_t row
    for row in range(index * NEIGHBORHOODS_PER_TASK, min((index + 1) * NEIGHBORHOODS_PER_TASK, w.whitener.rows)):
        whiten_row(w, row, worker)


def whiten_locally(Layer kernel not None, cnp.ndarray centers, members, cnp.ndarray factor, ptrdiff_t n_links,
                   cnp.ndarray root not None, double alpha):
    cdef whitening w
    cdef int threads
    _scratch = kernel.begin(&w.sweep, centers, 0, &threads)
    cdef cnp.ndarray indices = np.ascontiguousarray(members, np.intp)
    cdef ptrdiff_t n = kernel.nodes.n_nodes, rows = len(indices)
    w.factor = matrix_of(factor)
    if (kernel.nodes.tiles.item_size != 8 or not w.sweep.x.rows == w.factor.rows == n >= NEIGHBORHOOD
            or np.shape(indices) != (rows, NEIGHBORHOOD) or indices.min() < 0 or indices.max() >= n
            or not 0 <= n_links < w.factor.columns):
        raise ValueError("expected a float64 layer with its own centres, their neighbourhoods and their factor")
    w.members, w.root = <cnp.npy_intp *>cnp.PyArray_DATA(indices), vector_of(root, n)
    w.alpha, w.n_links = alpha, n_links
    whitener, whitened = new_matrix(rows, NEIGHBORHOOD), new_matrix(rows, w.factor.columns, w.factor.item_size)
    cdef ptrdiff_t panel_rows = kernel.nodes.panel_stride // kernel.nodes.tiles.panel_width
    panels = new_matrix(threads, NEIGHBORHOOD * panel_rows + GAP_BYTES // 8)
    w.whitener, w.whitened, w.panels = matrix_of(whitener), matrix_of(whitened), matrix_of(panels)
    w.factor_tiles = tiles_tables[runtime.isa][<bint>(w.factor.item_size == 4)]
    run(whiten_rows, &w, count_blocks(rows, NEIGHBORHOODS_PER_TASK), threads)
    return whitener, whitened
