# Part of layers.pyx: the exact solves of a tree's leaves, each one task. See _solvers/local.py.

cdef double SILENT = 1e6  # a row whose noise is this many times the kernel's diagonal counts as one without weight


# One worker's memory. It puts each leaf's rows into its layer in turn.
cdef struct leaf_room:
    sweep sweep
    cnp.npy_intp *places  # among the leaf's members: those that have weight, and then its own rows that have none
    double *precision
    matrix centers, table  # the table has a row for each of those, and then one for each target
    matrix products, panel


cdef struct leaf_fitting:
    leaf_room *rooms
    matrix centers, targets, coefficients, held_out
    const cnp.int32_t *members
    const cnp.npy_intp *n_halo
    const cnp.npy_intp *leaves
    const double *noise
    double diagonal
    ptrdiff_t n_members, most_rows


cdef bint factor_leaf(leaf_fitting *f, leaf_room *room, const cnp.int32_t *members, ptrdiff_t n_kept,
                      ptrdiff_t n_rows, double ridge) noexcept nogil:
    cdef ptrdiff_t i, tile
    for tile in range(count_blocks(n_rows, TILE_ROWS)):
        i = tile * TILE_ROWS
        store_tiles(&room.sweep, part(room.centers, i, min(<ptrdiff_t>TILE_ROWS, n_rows - i), 0, room.centers.columns),
                    min(i + TILE_ROWS, n_kept), into(part(room.table, i, TILE_ROWS, 0, n_kept)), 0)
    for i in range(n_kept):
        put(room.table, i, i, f.diagonal + f.noise[members[room.places[i]]] + ridge)
    return factor_in_place(part(room.table, 0, n_kept, 0, n_kept), room.panel.data)


cdef void note_held_out(leaf_fitting *f, ptrdiff_t row, matrix products, ptrdiff_t place, bint from_own,
                        double factor, double variance) noexcept nogil:
    """The row's predictions are a multiple of its column of the products, added to its own targets or to 0."""
    cdef double *out = <double *>part(f.held_out, row, 1, 0, 1).data
    cdef ptrdiff_t t, n_real = f.coefficients.columns
    cdef double own, predicted
    out[n_real], out[n_real + 1] = 0, min(max(variance, 0), f.diagonal)
    for t in range(products.rows):
        own = entry(f.targets, row, t)
        predicted = factor * entry(products, t, place) + (own if from_own else 0)
        if t < n_real:
            out[t] = predicted
        else:
            out[n_real] += own * predicted / (products.rows - n_real)


cdef void hold_out_own_rows(leaf_fitting *f, leaf_room *room, const cnp.int32_t *members, ptrdiff_t first,
                            matrix lower, matrix dropped, matrix whitened) noexcept nogil:
    """With P = A⁻¹, leaving row i out predicts yᵢ - (Py)ᵢ/Pᵢᵢ. That is cheapest for the last rows."""
    cdef elm_triangle triangle = triangle_of(lower)
    cdef ptrdiff_t i, k, row, n = lower.rows, width = room.panel.columns
    cdef matrix products = part(room.products, 0, whitened.rows, 0, width)
    cdef double total
    while first < n:
        kernels_for(lower).inverse_diagonal(&triangle, first, room.precision, room.panel.data)
        blas.gemm(1, part(whitened, 0, whitened.rows, first, n), False, part(room.panel, 0, n - first, 0, width),
                  False, 0, products)
        for i in range(first, min(first + width, n)):
            row, total = members[room.places[i]], 1 / room.precision[i]
            note_held_out(f, row, products, i - first, True, -total, total - f.noise[row])
        first += width
    for i in range(dropped.rows):
        if i % width == 0:
            blas.gemm(1, whitened, False, part(dropped, i, width, 0, n), True, 0,
                      part(products, 0, whitened.rows, 0, dropped.rows - i))
        total = f.diagonal
        for k in range(n):
            total -= entry(dropped, i, k) ** 2
        note_held_out(f, members[room.places[n + i]], products, i % width, False, 1, total)


cdef void fit_leaf(void *context, ptrdiff_t index, int worker) noexcept nogil:
    cdef leaf_fitting *f = <leaf_fitting *>context
    cdef leaf_room *room = f.rooms + worker
    cdef ptrdiff_t leaf = f.leaves[index], size = f.n_members, n_kept = 0, first_own = 0, i, t
    cdef const cnp.int32_t *members = f.members + leaf * size
    cdef matrix coefficients = part(f.coefficients, leaf * size, size, 0, f.coefficients.columns)
    memset(coefficients.data, 0, size * coefficients.columns * 8)
    for i in range(size):
        room.places[n_kept] = i
        n_kept += f.noise[members[i]] < SILENT * f.diagonal
        first_own = n_kept if i < f.n_halo[leaf] else first_own
    if n_kept > f.most_rows:
        memmove(room.places, room.places + n_kept - f.most_rows, f.most_rows * sizeof(cnp.npy_intp))
        n_kept = f.most_rows
    cdef ptrdiff_t n_rows = n_kept
    for i in range(f.n_halo[leaf] if f.held_out.rows else size, size):
        memset(part(f.held_out, members[i], 1, 0, 1).data, 0, f.held_out.columns * 8)
        if not f.noise[members[i]] < SILENT * f.diagonal:
            room.places[n_rows] = i
            n_rows += 1
    if not n_kept:
        return
    for i in range(n_rows):
        copy_row(f.centers, members[room.places[i]], room.centers, i)
    place_nodes(room.sweep.nodes, part(room.centers, 0, n_kept, 0, f.centers.columns), NULL)
    # Where rounding outweighs the noise, a little more noise hides it.
    cdef double ridge = 0, rounding = f.diagonal * (FLT_EPSILON if room.table.item_size == 4 else DBL_EPSILON)
    while not factor_leaf(f, room, members, n_kept, n_rows, ridge):
        ridge = 16 * max(ridge, rounding)
        if not 0 < ridge < f.diagonal:
            return

    cdef matrix lower = part(room.table, 0, n_kept, 0, n_kept)
    cdef matrix whitened = part(room.table, n_rows, f.targets.columns, 0, n_kept)
    for i in range(n_kept):
        for t in range(whitened.rows):
            put(whitened, t, i, entry(f.targets, members[room.places[i]], t))
    substitute_rows(part(room.table, n_kept, n_rows - n_kept + whitened.rows, 0, n_kept), lower, room.panel.data)
    if f.held_out.rows:
        hold_out_own_rows(f, room, members, first_own, lower, part(room.table, n_kept, n_rows - n_kept, 0, n_kept),
                          whitened)
    if coefficients.columns > FEW_TARGETS:
        blas.trsm(part(whitened, 0, coefficients.columns, 0, n_kept), lower, False)
    for t in range(coefficients.columns):
        if coefficients.columns <= FEW_TARGETS:
            blas.trsv(part(whitened, t, 1, 0, 1).data, lower, False)
        for i in range(n_kept):
            put(coefficients, room.places[i], t, entry(whitened, t, i))


cdef matrix carve(char **free, ptrdiff_t rows, ptrdiff_t columns, ptrdiff_t stride, ptrdiff_t item_size) noexcept:
    cdef matrix taken = matrix(free[0], rows, columns, stride, item_size)
    free[0] += round_up(rows * stride * item_size, 64)
    return taken


cdef ptrdiff_t lay_out_room(leaf_room *room, char *start, matrix centers, ptrdiff_t n_targets,
                            ptrdiff_t item_size) noexcept:
    """Returns its size. An odd stride spreads the table's columns over the cache."""
    cdef char *free = start
    cdef ptrdiff_t n = centers.rows
    room.table = carve(&free, n + n_targets, n, round_up(n, 32) + 16, item_size)
    cdef ptrdiff_t width = kernels_for(room.table).panel_width
    room.panel = carve(&free, n + width, width, width, item_size)
    room.products = carve(&free, n_targets, width, width, item_size)
    room.centers = carve(&free, n, centers.columns, centers.columns, 8)
    room.places, room.precision = <cnp.npy_intp *>carve(&free, 1, n, n, 8).data, <double *>carve(&free, 1, n, n, 8).data
    return free - start


cdef class LeafSolver:
    cdef leaf_fitting fitting
    cdef list held
    cdef int n_workers
    cdef ptrdiff_t n_leaves, most_targets

    def __cinit__(self, nodes, members, n_halo, ptrdiff_t most_targets, ptrdiff_t most_bytes):
        cdef leaf_fitting *f = &self.fitting
        cdef cnp.ndarray listed = listed_members(members, len(nodes.centers))
        cdef cnp.ndarray halos = np.ascontiguousarray(n_halo, np.intp)
        f.centers, f.diagonal, self.most_targets = doubles_of(nodes.centers), nodes.kernel.diagonal, most_targets
        (self.n_leaves, f.n_members), f.n_halo = members.shape, indices_of(halos)
        if len(halos) != self.n_leaves or halos.min() < 0:
            raise ValueError("expected a halo for each leaf")
        f.members = <cnp.int32_t *>cnp.PyArray_DATA(listed)
        cdef leaf_room room
        cdef cnp.ndarray some = nodes.centers[listed[0]]
        cdef ptrdiff_t item_size = np.dtype(nodes.dtype).itemsize
        cdef ptrdiff_t size = lay_out_room(&room, NULL, doubles_of(some), most_targets, item_size)
        self.n_workers = max(1, min(runtime.thread_limit(), self.n_leaves, most_bytes // size))
        cdef cnp.ndarray memory = new_matrix(1, self.n_workers * (size + sizeof(leaf_room)) // 8 + 16)
        f.rooms, self.held = <leaf_room *>(aligned(memory) + self.n_workers * size), [nodes, listed, halos, memory]
        cdef int worker, threads
        for worker in range(self.n_workers):
            lay_out_room(f.rooms + worker, aligned(memory) + worker * size, doubles_of(some), most_targets, item_size)
            own = <Layer>radial_layer(some, nodes.kernel, None, nodes.dtype)
            self.held.append(own.begin(&f.rooms[worker].sweep, some, 0, &threads, (), 0, 1))

    def solve(self, leaves, cnp.ndarray targets, noise, coefficients, cnp.ndarray held_out=None):
        cdef leaf_fitting f = self.fitting
        cdef cnp.ndarray chosen = np.ascontiguousarray(leaves, np.intp)
        cdef ptrdiff_t n_real = coefficients.shape[2]
        f.targets, f.noise, f.leaves = matrix_of(targets), numbers_of(noise, f.centers.rows), indices_of(chosen)
        f.coefficients = matrix(<char *>numbers_of(coefficients, self.n_leaves * f.n_members * n_real),
                                self.n_leaves * f.n_members, n_real, n_real, 8)
        f.most_rows, f.held_out.rows = f.n_members // 2, 0
        if held_out is not None:
            f.most_rows, f.held_out = f.n_members, doubles_of(held_out, n_real + 2)
        if (f.targets.rows != f.centers.rows or f.held_out.rows not in (0, f.centers.rows)
                or not n_real <= f.targets.columns <= self.most_targets
                or not ((0 <= chosen) & (chosen < self.n_leaves)).all()):
            raise ValueError("expected some of the leaves, and the targets of every centre")
        run(fit_leaf, &f, len(chosen), min(self.n_workers, runtime.thread_limit()))
