# Part of layers.pyx: a tile's activations and its shifted, scaled store, applied to whole arrays.

cdef struct mapping:
    const elm_tiles *tiles
    int function
    matrix x
    elm_destination to
    ptrdiff_t block


cdef void evaluate_values(void *context, ptrdiff_t index, int _worker) noexcept nogil:
    cdef mapping *m = <mapping *>context
    cdef matrix values = part(m.x, 0, 1, index * m.block, m.block)
    cdef ptrdiff_t size = values.columns * 8, whole = size - size % ELM_SLACK
    cdef char[ELM_SLACK] tail
    m.tiles.activate(m.function, values.data, whole // 8)
    memset(tail, 0, ELM_SLACK)
    memcpy(tail, values.data + whole, size - whole)
    m.tiles.activate(m.function, tail, (size - whole) // 8)
    memcpy(values.data + whole, tail, size - whole)


def evaluate(function, cnp.ndarray values not None):
    cdef mapping m
    cdef ptrdiff_t size = cnp.PyArray_SIZE(values)
    if not cnp.PyArray_ISWRITEABLE(values):
        raise ValueError("expected a writable array")
    m.tiles, m.function, m.block = tiles_tables[runtime.isa][0], FUNCTIONS[function], 1 << 14
    m.x = matrix(<char *>vector_of(values, size), 1, size, size, 8)
    run(evaluate_values, &m, count_blocks(size, m.block), threads_for(30.0 * size))
    return values


cdef void rescale_rows(void *context, ptrdiff_t index, int _worker) noexcept nogil:
    cdef mapping *m = <mapping *>context
    cdef matrix x = part(m.x, index * m.block, m.block, 0, m.x.columns)
    cdef elm_destination to = moved(m.to, index * m.block, 0)
    m.tiles.store(x.data, x.rows, x.stride, x.columns, &to)


def rescale(cnp.ndarray X, shift=None, column_scale=None, row_scale=None, cnp.ndarray out=None):
    cdef mapping m
    m.x = matrix_of(X)
    if out is None:
        out = new_matrix(m.x.rows, m.x.columns)
    m.tiles = tiles_tables[runtime.isa][m.x.item_size == 4]
    m.to = destination(out, m.x.rows, m.x.columns, shift, row_scale, column_scale)
    m.block = 1 + (1 << 14) // (m.x.columns + 1)
    run(rescale_rows, &m, count_blocks(m.x.rows, m.block), threads_for(10.0 * m.x.rows * m.x.columns))
    return out
