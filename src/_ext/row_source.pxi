# Part of layers.pyx: a layer's columns beside plain ones, as rows that `updates` sums without ever holding them all.

cdef enum:
    MOST_PARTS = 2


cdef void fill_rows(void *columns, ptrdiff_t first, matrix out, ptrdiff_t panel_stride, int worker) noexcept nogil:
    (<Columns>columns).fill(first, first + out.rows, into(out, panel_stride), worker)


cdef class Columns(Sweep):
    cdef matrix lower, strips  # a triangle that whitens the layer's columns, if it has rows, and each worker's room
    cdef matrix[MOST_PARTS] parts
    cdef int n_parts
    cdef const double *mean  # with one, each row starts with a 1
    cdef const double *row_scale
    cdef row_source rows
    cdef readonly object source
    cdef readonly ptrdiff_t n_rows, width
    cdef readonly bint is_float32

    def __cinit__(self, *plain, Layer layer=None, cnp.ndarray inputs=None, tuple before not None=(),
                  cnp.ndarray lower=None):
        require(0 < len(plain) <= MOST_PARTS, "expected one or two plain arrays")
        self.retain((plain, inputs, lower))
        self.n_parts, self.n_rows, self.threads = len(plain), len(plain[0]), runtime.thread_limit()
        for index, array in enumerate(plain):
            self.parts[index] = matrix_of(array)
            self.width += self.parts[index].columns
        if layer is not None:
            self.begin(layer, inputs, None, before)
            self.width += layer.nodes.n_nodes
            self.is_float32 = layer.nodes.tiles.item_size == 4
        require(self.parts[self.n_parts - 1].rows == self.n_rows and (layer is None or self.x.rows == self.n_rows),
                "expected the same rows in every array")
        if lower is not None:
            self.lower = matrix_of(lower)
            require(layer is not None and self.lower.rows == self.lower.columns == layer.nodes.n_nodes,
                    "expected a row and a column of the triangle for each node")
            self.strips = self.rooms(self.threads,
                                     SOURCE_ROWS * (self.lower.rows + 16) * 8 + panel_bytes(self.lower) + GAP_BYTES)
        self.rows = row_source(fill_rows, <void *>self, self.n_rows, self.width, self.threads)
        self.source = PyCapsule_New(&self.rows, "elm_row_source", NULL)

    cdef void fill(self, ptrdiff_t first, ptrdiff_t stop, elm_destination to, int worker) noexcept nogil:
        cdef double one = 1
        cdef ptrdiff_t n_nodes = self.lower.rows
        cdef matrix plain
        if self.row_scale:
            to.row_scale = self.row_scale + first
        if self.mean:
            to = store(matrix(<char *>&one, stop - first, 1, 0, 8), to)
            to.shift = self.mean
        if n_nodes:
            hidden = matrix(address(self.strips, worker), stop - first, n_nodes, n_nodes + 16, self.lower.item_size)
            store_tiles(self.strip_of(first, stop, worker), into(hidden))
            kernels_for(hidden).solve(self.lower, hidden, aligned(address(hidden, hidden.rows)))
            to = store(hidden, to)
        elif self.layer is not None:
            to = store_tiles(self.strip_of(first, stop, worker), to)
        for plain in self.parts[:self.n_parts]:
            to = store(rows_of(plain, first, stop), to)

    def center(self, some_rows, cnp.ndarray row_scale):
        cdef ptrdiff_t index, j
        shift, row = np.zeros(1 + self.width), self.new_table(1, self.width)
        mean = self.hold(shift, 1 + self.width)
        self.mean = self.row_scale = NULL
        for index in some_rows:
            if not 0 <= index < self.n_rows:
                raise IndexError("no such row")
            self.fill(index, index + 1, into(row), 0)
            for j in range(self.width):
                mean[1 + j] += row_of(row, 0)[j]
        shift /= len(some_rows) or 1
        self.mean, self.row_scale = mean, NULL if row_scale is None else self.hold(row_scale, self.n_rows)
        self.rows.columns = 1 + self.width
        return shift[1:]
