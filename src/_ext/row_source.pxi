# Part of layers.pyx: a layer's columns beside plain ones, as rows that `updates` sums without ever holding them all.

cdef enum:
    MOST_PARTS = 2


cdef struct side_by_side:
    sweep hidden  # its nodes are NULL without a layer
    matrix lower, strips  # a triangle that whitens the layer's columns, if it has rows, and each worker's room for that
    matrix parts[MOST_PARTS]
    int n_parts
    const elm_tiles *const *tables
    const double *shift  # with one, each row starts with a 1
    const double *row_scale


cdef void fill_rows(void *context, ptrdiff_t first, matrix out, ptrdiff_t panel_stride, int worker) noexcept nogil:
    cdef side_by_side *c = <side_by_side *>context
    cdef elm_destination to = into(out, panel_stride)
    cdef double one = 1
    cdef matrix plain
    cdef ptrdiff_t n_nodes = c.hidden.nodes.n_nodes if c.hidden.nodes else 0
    cdef int index
    if c.row_scale:
        to.row_scale = c.row_scale + first
    if c.shift:
        c.tables[0].store(&one, out.rows, 0, 1, &to)
        to = moved(to, 0, 1)
        to.shift = c.shift
    if c.lower.rows:
        plain = matrix(part(c.strips, worker, 1, 0, 1).data, out.rows, n_nodes, n_nodes + 16, c.lower.item_size)
        store_tiles(&c.hidden, part(c.hidden.x, first, out.rows, 0, c.hidden.x.columns), n_nodes, into(plain), worker)
        substitute_rows(plain, c.lower, <void *>round_up(<ptrdiff_t>part(plain, out.rows, 0, 0, 0).data, 64))
        c.tables[plain.item_size == 4].store(plain.data, out.rows, plain.stride, n_nodes, &to)
    elif n_nodes:
        store_tiles(&c.hidden, part(c.hidden.x, first, out.rows, 0, c.hidden.x.columns), n_nodes, to, worker)
    to = moved(to, 0, n_nodes)
    for index in range(c.n_parts):
        plain = part(c.parts[index], first, out.rows, 0, c.parts[index].columns)
        c.tables[plain.item_size == 4].store(plain.data, out.rows, plain.stride, plain.columns, &to)
        to = moved(to, 0, plain.columns)


cdef class Columns:
    cdef side_by_side state
    cdef row_source rows
    cdef readonly object source
    cdef readonly ptrdiff_t n_rows, width
    cdef readonly bint is_float32
    cdef tuple held, centering

    def __cinit__(self, *plain, Layer layer=None, cnp.ndarray inputs=None, tuple before not None=(),
                  cnp.ndarray lower=None):
        cdef side_by_side *c = &self.state
        cdef int index, n_workers = runtime.thread_limit()
        if not 0 < len(plain) <= MOST_PARTS:
            raise ValueError("expected one or two plain arrays")
        c.n_parts, c.tables, self.n_rows = len(plain), tiles_tables[runtime.isa], len(plain[0])
        for index in range(c.n_parts):
            c.parts[index] = matrix_of(plain[index])
            self.width += c.parts[index].columns
        scratch = None
        if layer is not None:
            scratch = layer.begin(&c.hidden, inputs, 0, &n_workers, before, 0, n_workers)
            self.width += layer.nodes.n_nodes
            self.is_float32 = layer.nodes.tiles.item_size == 4
        if c.parts[c.n_parts - 1].rows != self.n_rows or (layer is not None and c.hidden.x.rows != self.n_rows):
            raise ValueError("expected the same rows in every array")
        strips = None
        if lower is not None:
            c.lower = matrix_of(lower)
            if layer is None or not c.lower.rows == c.lower.columns == layer.nodes.n_nodes:
                raise ValueError("expected a row and a column of the triangle for each node")
            strips = new_matrix(n_workers, SOURCE_ROWS * (c.lower.rows + 16) + (panel_bytes(c.lower) + GAP_BYTES) // 8)
            c.strips = matrix_of(strips)
        self.held = (plain, inputs, scratch, lower, strips)
        self.rows = row_source(fill_rows, c, self.n_rows, self.width, n_workers)
        self.source = PyCapsule_New(&self.rows, "elm_row_source", NULL)

    def center(self, some_rows, cnp.ndarray row_scale):
        cdef cnp.ndarray shift = np.zeros(self.width), row = new_matrix(1, self.width)
        cdef double *mean = vector_of(shift, self.width)
        cdef double *values = vector_of(row, self.width)
        cdef double *scales = vector_of(row_scale, self.n_rows)
        cdef ptrdiff_t index, j, count = len(some_rows)
        self.state.shift = self.state.row_scale = NULL
        for index in some_rows:
            if not 0 <= index < self.n_rows:
                raise IndexError("no such row")
            fill_rows(&self.state, index, matrix_of(row), 0, 0)
            for j in range(self.width):
                mean[j] += values[j]
        for j in range(self.width):
            mean[j] /= count
        self.centering, self.state.shift, self.state.row_scale = (shift, row_scale), mean, scales
        self.rows.columns = self.width + 1
        return shift
