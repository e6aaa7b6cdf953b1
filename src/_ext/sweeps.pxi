# Part of layers.pyx: what all passes over a layer share. They take the rows a strip at a time, and a strip by tiles.

# At most TILE_ROWS prepared rows. Their tile is at the layer's `column`, and moves on until the `end`.
cdef struct strip:
    const elm_layer *nodes
    char *prepared
    char *spare
    matrix tile, coefficients
    matrix sums  # (rows, targets), at first zeros
    ptrdiff_t column, end, kept_rows


cdef bint next_place(strip *s) noexcept nogil:
    """Tiles share one place, unless the strip is kept whole. False at the end."""
    s.column += s.tile.columns
    s.tile.data += s.kept_rows * s.tile.columns * s.tile.item_size
    s.tile.columns = min(TILE_BYTES // s.tile.item_size, s.end - s.column)
    s.tile.stride = round_up(s.tile.columns, s.nodes.tiles.lanes)
    return s.column < s.end


cdef bint next_tile(strip *s) noexcept nogil:
    if not next_place(s):
        return False
    s.nodes.tiles.make(s.nodes[0], s.prepared, s.column, s.tile, s.spare)
    return True


cdef elm_destination store_tiles(strip s, elm_destination to) noexcept nogil:
    """Returns the place beside them."""
    while next_tile(&s):
        s.nodes.tiles.store(s.tile, &to)
    return to


cdef void add_across(strip *s) noexcept nogil:
    """sums += tile . coefficients"""
    cdef ptrdiff_t t
    coefficients = columns_of(s.coefficients, s.column, s.column + s.tile.columns)
    if s.sums.columns > FEW_TARGETS and s.tile.rows > FEW_TARGETS:
        blas.gemm(1, s.tile, False, coefficients, True, 1, s.sums)
        return
    for t in range(s.sums.columns):
        s.nodes.tiles.reduce(s.tile, address(coefficients, t), address(s.sums, 0, t), s.sums.stride)


cdef void add_down(strip *s, matrix factors, bint by_rows, matrix sums) noexcept nogil:
    """sums (targets, nodes) += factors . tile, where factors is (targets, rows), or its transpose if `by_rows`."""
    cdef ptrdiff_t t
    sums = columns_of(sums, s.column, s.column + s.tile.columns)
    if sums.rows > FEW_TARGETS:
        blas.gemm(1, factors, by_rows, s.tile, False, 1, sums)
        return
    for t in range(sums.rows):
        s.nodes.tiles.spread(s.tile, address(factors, 0, t) if by_rows else address(factors, t),
                             factors.stride if by_rows else 1, address(sums, t))


cdef matrix outputs_of(strip s) noexcept nogil:
    while next_tile(&s):
        add_across(&s)
    return s.sums


@cython.no_gc
cdef class Sweep(Job):
    """One pass of the rows `x` through a layer.

    Each worker's scratch holds its prepared rows, a tile, a term's distances, its partial sums, and inputs that
    were gathered or that an earlier layer made.
    """

    cdef Layer layer
    cdef Sweep earlier  # of the layer that makes this one's inputs from x, or None
    cdef const double *shift
    cdef const double *factor
    cdef matrix x, coefficients, scratch
    cdef elm_destination to
    cdef int threads  # `begin` chooses them, unless they are set before
    cdef ptrdiff_t kept_rows  # if set before `begin`, the tiles of a strip of so many rows are all kept
    cdef ptrdiff_t tile_offset, spare_offset, sums_offset, inputs_offset

    cdef int begin(self, Layer layer, cnp.ndarray X, cnp.ndarray packed=None, tuple before=()) except -1:
        if layer is None or layer.dtype is None:
            raise TypeError("use dense_layer or radial_layer")
        nodes = &layer.nodes
        cdef ptrdiff_t d = nodes.n_inputs, item_size = nodes.tiles.item_size, left = len(before)
        scale = before[left - 1] if left and hasattr(before[left - 1], "shift") else None
        left -= scale is not None
        self.layer, self.x = layer, doubles_of(X, -1 if left else d)
        if packed is not None:
            self.coefficients = matrix_of(packed)
            require(self.coefficients.columns == round_up(nodes.n_nodes, 64)
                    and self.coefficients.item_size == item_size, "the coefficients were not packed for this layer")
        cdef ptrdiff_t rows = min(self.x.rows, TILE_ROWS), n_targets = self.coefficients.rows
        cdef double work = 2.0 * (nodes.n_nodes + 8) * (nodes.row_stride + n_targets + 16)
        work += 2.0 * d * (self.x.columns + 16) if left else 0
        if not self.threads:
            self.threads = min(threads_for(self.x.rows * work), max(1, count_blocks(self.x.rows, TILE_ROWS)))
        if left:
            self.earlier = Sweep()
            self.earlier.threads = self.threads
            self.earlier.begin(before[left - 1].layer, X, None, before[:left - 1])
            require(self.earlier.layer.nodes.n_nodes == d, "the layers do not match")
        self.tile_offset = round_up(rows * nodes.row_stride * item_size, 64)
        self.spare_offset = self.tile_offset + ELM_SLACK + max(rows * TILE_BYTES,
                                                               self.kept_rows * round_up(nodes.n_nodes, 64) * item_size)
        self.sums_offset = self.spare_offset + rows * TILE_BYTES + ELM_SLACK
        self.inputs_offset = self.sums_offset + round_up(rows * n_targets * item_size, 64)
        # In front of the workers' scratch lies the scale, with slack. One allocation keeps a single row fast.
        cdef ptrdiff_t stride = self.inputs_offset + round_up(rows * d * 8, 64) + GAP_BYTES
        cdef ptrdiff_t head = 0 if scale is None else round_up(16 * d + ELM_SLACK, 64)
        front = <char *>memset(self.allocate(head + self.threads * stride - GAP_BYTES), 0, head)
        self.scratch = contiguous(front + head, self.threads, stride, 1)
        if scale is not None:
            self.shift = <double *>memcpy(front, numbers_of(scale.shift, d), 8 * d)
            self.factor = <double *>memcpy(front + 8 * d, numbers_of(scale.factor, d), 8 * d)
        return 0

    cdef matrix room_for_inputs(self, ptrdiff_t rows, int worker) noexcept nogil:
        return contiguous(address(self.scratch, worker, self.inputs_offset), rows, self.layer.nodes.n_inputs)

    cdef strip strip_of(self, ptrdiff_t first, ptrdiff_t stop, int worker) noexcept nogil:
        x = rows_of(self.x, first, stop)
        if self.earlier is not None:
            x = self.room_for_inputs(x.rows, worker)
            store_tiles(self.earlier.strip_of(first, stop, worker), into(x))
        return self.strip_through(&self.layer.nodes, x, worker)

    cdef strip strip_through(self, const elm_layer *nodes, matrix x, int worker) noexcept nogil:
        """For any rows, and any nodes that are laid out like the layer's."""
        cdef ptrdiff_t item_size = nodes.tiles.item_size
        prepared = address(self.scratch, worker)
        sums = contiguous(prepared + self.sums_offset, x.rows, self.coefficients.rows, item_size)
        memset(sums.data, 0, sums.rows * sums.columns * item_size)
        nodes.tiles.prepare(nodes[0], x, self.shift, self.factor, prepared)
        no_tile = contiguous(prepared + self.tile_offset, x.rows, 0, item_size)
        return strip(nodes, prepared, prepared + self.spare_offset, no_tile, self.coefficients, sums, 0, nodes.n_nodes,
                     self.kept_rows)
