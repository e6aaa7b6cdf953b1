# Part of layers.pyx: the exact solves of a tree's leaves, each one task. See _solvers/local.py.

cdef double SILENT = 1e6  # a row whose noise is this many times the kernel's diagonal counts as one without weight


# One worker's memory. It puts each leaf's rows into its layer in turn.
cdef struct leaf_room:
    elm_layer *nodes
    const cnp.int32_t *members  # of the present leaf
    ptrdiff_t *places  # among those: the ones that have weight, and then the leaf's own rows that have none
    double *precision
    matrix centers, table  # the table has a row for each of those, and then one for each target
    matrix products, panel


cdef inline ptrdiff_t center_at(leaf_room *room, ptrdiff_t place) noexcept nogil:
    return room.members[room.places[place]]


cdef class LeafSolver(Sweep):
    cdef leaf_room *leaf_rooms
    cdef const cnp.int32_t *members
    cdef const ptrdiff_t *n_halo
    cdef double diagonal
    cdef ptrdiff_t n_leaves, n_members, most_targets
    # Of the present solve.
    cdef matrix targets, solutions, held_out
    cdef const ptrdiff_t *leaves
    cdef const double *noise
    cdef ptrdiff_t most_rows

    def __cinit__(self, nodes, members, n_halo, ptrdiff_t most_targets, ptrdiff_t most_bytes):
        listed = listed_members(members, len(nodes.centers))
        self.retain(nodes)
        self.members, self.diagonal = <cnp.int32_t *>self.keep(listed), nodes.kernel.diagonal
        (self.n_leaves, self.n_members), self.most_targets = members.shape, most_targets
        require(len(n_halo) == self.n_leaves, "expected a halo for each leaf")
        self.n_halo, some = self.positions(n_halo, self.n_members + 1), nodes.centers[listed[0]]
        # An odd stride spreads a table's columns over the cache.
        cdef ptrdiff_t n = self.n_members, d = some.shape[1], item_size = np.dtype(nodes.dtype).itemsize, worker
        cdef ptrdiff_t height = n + most_targets, stride = round_up(n, 32) + 16
        self.threads = max(1, min(runtime.thread_limit(), self.n_leaves,
                                  most_bytes // (height * (stride * item_size + 8 * d))))
        tables = self.new_table(self.threads * height, stride, item_size)
        cdef ptrdiff_t width = kernels_for(tables).panel_width
        self.leaf_rooms = <leaf_room *>self.allocate(self.threads * sizeof(leaf_room))
        for worker in range(self.threads):
            own = <Layer>radial_layer(some, nodes.kernel, None, nodes.dtype)
            self.retain(own)
            self.leaf_rooms[worker] = leaf_room(
                &own.nodes, NULL, <ptrdiff_t *>self.allocate(n * sizeof(ptrdiff_t)), self.zeros(n),
                self.new_table(n, d), part(tables, worker * height, height, 0, n),
                self.new_table(most_targets, width, item_size), self.new_table(n + width, width, item_size))
        self.begin(own, some)
        self.x = doubles_of(nodes.centers)

    def solve(self, leaves, cnp.ndarray targets, noise, coefficients, cnp.ndarray held_out=None):
        cdef ptrdiff_t n_real = coefficients.shape[2], n_places = self.n_leaves * self.n_members
        chosen = positions_below(leaves, self.n_leaves)
        self.targets, self.noise = matrix_of(targets), numbers_of(noise, self.x.rows)
        self.solutions = contiguous(numbers_of(coefficients, n_places * n_real), n_places, n_real)
        self.leaves, self.most_rows, self.held_out.rows = <ptrdiff_t *>chosen.data, self.n_members // 2, 0
        if held_out is not None:
            self.most_rows, self.held_out = self.n_members, doubles_of(held_out, n_real + 2)
        require(self.targets.rows == self.x.rows and self.held_out.rows in (0, self.x.rows)
                and n_real <= self.targets.columns <= self.most_targets, "expected the targets of every centre")
        self.run(len(chosen), 1, min(self.threads, runtime.thread_limit()))

    cdef bint factor_leaf(self, ptrdiff_t n_kept, ptrdiff_t n_rows, double ridge, int worker) noexcept nogil:
        cdef ptrdiff_t i, tile
        room = self.leaf_rooms + worker
        for tile in range(count_blocks(n_rows, TILE_ROWS)):
            i = tile * TILE_ROWS
            s = self.strip_through(room.nodes, rows_of(room.centers, i, min(i + TILE_ROWS, n_rows)), worker)
            s.end = min(i + TILE_ROWS, n_kept)
            store_tiles(s, from_row(into(room.table), i))
        for i in range(n_kept):
            put(room.table, i, i, self.diagonal + self.noise[center_at(room, i)] + ridge)
        return kernels_for(room.table).factor(rows_of(room.table, 0, n_kept), 0, NULL, room.panel.data)

    cdef void note_held_out(self, ptrdiff_t row, matrix products, ptrdiff_t place, bint from_own, double factor,
                            double variance) noexcept nogil:
        """The row's predictions are a multiple of its column of the products, added to its own targets or to 0."""
        cdef ptrdiff_t t, n_real = self.solutions.columns
        cdef double own, predicted
        out = row_of(self.held_out, row)
        out[n_real], out[n_real + 1] = 0, min(max(variance, 0), self.diagonal)
        for t in range(products.rows):
            own = entry(self.targets, row, t)
            predicted = factor * entry(products, t, place) + (own if from_own else 0)
            if t < n_real:
                out[t] = predicted
            else:
                out[n_real] += own * predicted / (products.rows - n_real)

    cdef void hold_out_own_rows(self, leaf_room *room, ptrdiff_t first, matrix lower, matrix dropped,
                                matrix whitened) noexcept nogil:
        """With P = A⁻¹, leaving row i out predicts yᵢ - (Py)ᵢ/Pᵢᵢ. That is cheapest for the last rows."""
        cdef ptrdiff_t i, k, row, n = lower.rows, width = room.panel.columns
        cdef double total
        products = rows_of(room.products, 0, whitened.rows)
        while first < n:
            kernels_for(lower).inverse_diagonal(lower, first, room.precision, room.panel.data)
            blas.gemm(1, columns_of(whitened, first, n), False, rows_of(room.panel, 0, n - first), False, 0, products)
            for i in range(first, min(first + width, n)):
                row, total = center_at(room, i), 1 / room.precision[i]
                self.note_held_out(row, products, i - first, True, -total, total - self.noise[row])
            first += width
        for i in range(dropped.rows):
            if i % width == 0:
                blas.gemm(1, whitened, False, rows_of(dropped, i, i + width), True, 0,
                          columns_of(products, 0, dropped.rows - i))
            total = self.diagonal
            for k in range(n):
                total -= entry(dropped, i, k) ** 2
            self.note_held_out(center_at(room, n + i), products, i % width, False, 1, total)

    cdef void work(self, ptrdiff_t task, ptrdiff_t _stop, int worker) noexcept nogil:
        cdef ptrdiff_t leaf = self.leaves[task], size = self.n_members, n_kept = 0, first_own = 0, i, t
        room, members = self.leaf_rooms + worker, self.members + leaf * size
        room.members, coefficients = members, rows_of(self.solutions, leaf * size, (leaf + 1) * size)
        memset(coefficients.data, 0, size * coefficients.columns * 8)
        for i in range(size):
            room.places[n_kept] = i
            n_kept += self.noise[members[i]] < SILENT * self.diagonal
            first_own = n_kept if i < self.n_halo[leaf] else first_own
        if n_kept > self.most_rows:
            memmove(room.places, room.places + n_kept - self.most_rows, self.most_rows * sizeof(ptrdiff_t))
            n_kept = self.most_rows
        cdef ptrdiff_t n_rows = n_kept
        for i in range(self.n_halo[leaf] if self.held_out.rows else size, size):
            memset(row_of(self.held_out, members[i]), 0, self.held_out.columns * 8)
            if not self.noise[members[i]] < SILENT * self.diagonal:
                room.places[n_rows] = i
                n_rows += 1
        if not n_kept:
            return
        for i in range(n_rows):
            copy_row(self.x, center_at(room, i), room.centers, i)
        place_nodes(room.nodes, rows_of(room.centers, 0, n_kept), NULL)
        # Where rounding outweighs the noise, a little more noise hides it.
        cdef double ridge = 0, rounding = self.diagonal * (FLT_EPSILON if room.table.item_size == 4 else DBL_EPSILON)
        while not self.factor_leaf(n_kept, n_rows, ridge, worker):
            ridge = 16 * max(ridge, rounding)
            if not 0 < ridge < self.diagonal:
                return

        table = part(room.table, 0, n_rows + self.targets.columns, 0, n_kept)
        lower, whitened = rows_of(table, 0, n_kept), rows_of(table, n_rows, table.rows)
        for i in range(n_kept):
            for t in range(whitened.rows):
                put(whitened, t, i, entry(self.targets, center_at(room, i), t))
        kernels_for(lower).solve(lower, rows_of(table, n_kept, table.rows), room.panel.data)
        if self.held_out.rows:
            self.hold_out_own_rows(room, first_own, lower, rows_of(table, n_kept, n_rows), whitened)
        if coefficients.columns > FEW_TARGETS:
            blas.trsm(rows_of(whitened, 0, coefficients.columns), lower, False)
        for t in range(coefficients.columns):
            if coefficients.columns <= FEW_TARGETS:
                blas.trsv(address(whitened, t), lower, False)
            for i in range(n_kept):
                put(coefficients, room.places[i], t, entry(whitened, t, i))
