# Part of layers.pyx: each centre's nearest centres, and the kernel within such a neighbourhood.

cdef enum:
    NEIGHBORHOOD = 32  # a whole number of float64 panels on every instruction set, and within one tile
    NEIGHBORHOODS_PER_TASK = 16


cdef void keep_largest(const double *values, ptrdiff_t count, ptrdiff_t offset, double *best,
                       ptrdiff_t *found) noexcept nogil:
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


cdef class Searching(Sweep):
    cdef ptrdiff_t *found

    cdef void work(self, ptrdiff_t first, ptrdiff_t stop, int worker) noexcept nogil:
        cdef double[TILE_ROWS * NEIGHBORHOOD] best
        cdef ptrdiff_t i
        s, found = self.strip_of(first, stop, worker), self.found + first * NEIGHBORHOOD
        for i in range(s.tile.rows * NEIGHBORHOOD):
            best[i], found[i] = -INFINITY, first + i // NEIGHBORHOOD
        s.end = stop
        while next_tile(&s):
            for i in range(s.tile.rows):
                keep_largest(row_of(s.tile, i), min(s.tile.columns, first + i - s.column), s.column,
                             best + i * NEIGHBORHOOD, found + i * NEIGHBORHOOD)


def neighborhoods(cnp.ndarray points not None):
    job, found = Searching(), np.empty((len(points), NEIGHBORHOOD), np.intp)
    job.begin(distance_layer(points), points)
    job.found = <ptrdiff_t *>job.keep(found)
    job.run(job.x.rows, TILE_ROWS, job.threads)
    return found


cdef class Whitening(Sweep):
    cdef const ptrdiff_t *members
    cdef const double *root
    cdef double alpha
    cdef ptrdiff_t n_links
    cdef matrix low_rank, whitener, whitened
    cdef matrix panels  # a row for each worker

    cdef matrix local_kernel(self, const ptrdiff_t *members, int worker) noexcept nogil:
        nodes, x = self.layer.nodes, self.room_for_inputs(NEIGHBORHOOD, worker)
        cdef ptrdiff_t width = nodes.tiles.panel_width, a, k
        panels = row_of(self.panels, worker)
        for a in range(NEIGHBORHOOD):
            copy_row(self.x, members[a], x, a)
            source = <double *>nodes.panels + members[a] // width * nodes.panel_stride + members[a] % width
            for k in range(nodes.panel_stride // width):
                panels[a // width * nodes.panel_stride + k * width + a % width] = source[k * width]
        nodes.panels, nodes.n_nodes = <char *>panels, NEIGHBORHOOD
        s = self.strip_through(&nodes, x, worker)
        next_tile(&s)
        return s.tile

    cdef void work(self, ptrdiff_t first, ptrdiff_t stop, int worker) noexcept nogil:
        cdef ptrdiff_t last = NEIGHBORHOOD - 1, rank = self.low_rank.columns, row, a, b
        cdef double[NEIGHBORHOOD] root
        cdef const void *factor_rows[NEIGHBORHOOD]
        tiles = tiles_for(self.low_rank.item_size)
        for row in range(first, stop):
            members, whitener = self.members + row * NEIGHBORHOOD, row_of(self.whitener, row)
            local = self.local_kernel(members, worker)
            for a in range(NEIGHBORHOOD):
                factor_rows[a] = address(self.low_rank, members[a])
                root[a] = self.root[members[a]] if a == last or members[a] != members[last] else 0
                whitener[a] = a == last
            tiles.subtract_gram(factor_rows, self.n_links, rank, local)
            for a in range(NEIGHBORHOOD):
                entries = row_of(local, a)
                for b in range(a + 1):
                    entries[b] *= root[a] * root[b]
                entries[a] = max(entries[a], 0) + self.alpha
            variance = entry(local, last, last)
            if blas.potrf(local):
                blas.trsv(whitener, local, False)
            else:  # the factor's rounding exceeds the ridge here
                whitener[last] = 1 / sqrt(variance)
            for a in range(NEIGHBORHOOD):
                root[a] *= whitener[a]
            tiles.combine(factor_rows, NEIGHBORHOOD, root, rank, address(self.whitened, row))


def whiten_locally(Layer kernel, cnp.ndarray centers, members, cnp.ndarray factor, ptrdiff_t n_links, root,
                   double alpha):
    job, low_rank = Whitening(), matrix_of(factor)
    job.begin(kernel, centers)
    cdef ptrdiff_t n = kernel.nodes.n_nodes, rows = len(members)
    require(kernel.nodes.tiles.item_size == 8 and job.x.rows == low_rank.rows == n >= NEIGHBORHOOD
            and np.shape(members) == (rows, NEIGHBORHOOD) and 0 <= n_links < low_rank.columns,
            "expected a float64 layer with its own centres, their neighbourhoods and their factor")
    job.members, job.root = job.positions(members, n), numbers_of(root, n)
    job.low_rank, job.alpha, job.n_links = low_rank, alpha, n_links
    whitener, whitened = new_matrix(rows, NEIGHBORHOOD), new_matrix(rows, low_rank.columns, low_rank.item_size)
    job.whitener, job.whitened = matrix_of(whitener), matrix_of(whitened)
    cdef ptrdiff_t panel_rows = kernel.nodes.panel_stride // kernel.nodes.tiles.panel_width
    job.panels = job.new_table(job.threads, NEIGHBORHOOD * panel_rows + GAP_BYTES // 8)
    job.run(rows, NEIGHBORHOODS_PER_TASK, job.threads)
    return whitener, whitened
