# Part of layers.pyx: a tile's activations, its shifted and scaled store, and broken lines, applied to whole arrays.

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


cdef struct interpolating:
    matrix x, knots, heights, out
    const cnp.npy_intp *columns


cdef void interpolate_rows(void *context, ptrdiff_t index, int _worker) noexcept nogil:
    """The rows of a tile take each step of the bisection together, so that none waits for its last one."""
    cdef interpolating *p = <interpolating *>context
    cdef matrix x = part(p.x, index * TILE_ROWS, TILE_ROWS, 0, p.x.columns)
    cdef double *out = <double *>part(p.out, index * TILE_ROWS, 1, 0, 1).data
    cdef double[TILE_ROWS] values
    cdef ptrdiff_t[TILE_ROWS] below
    cdef ptrdiff_t k, i, j, left, half, last = p.knots.columns - 1
    cdef const double *knots
    cdef const double *heights
    for k in range(p.out.columns):
        knots, heights = <double *>part(p.knots, k, 1, 0, 1).data, <double *>part(p.heights, k, 1, 0, 1).data
        for i in range(x.rows):
            values[i], below[i] = min(max((<double *>x.data)[i * x.stride + p.columns[k]], knots[0]), knots[last]), 0
        left = last
        while left > 1:
            half = left // 2
            left -= half
            for i in range(x.rows):
                below[i] += half * (knots[below[i] + half] < values[i])
        for i in range(x.rows):
            j = below[i]
            out[i * p.out.stride + k] = heights[j] + (heights[j + 1] - heights[j]) * (
                (values[i] - knots[j]) / max(knots[j + 1] - knots[j], DBL_MIN))


def interpolate(cnp.ndarray X, columns, cnp.ndarray knots, cnp.ndarray heights):
    cdef interpolating p
    cdef cnp.ndarray chosen = np.ascontiguousarray(columns, np.intp)
    cdef ptrdiff_t k, count = cnp.PyArray_SIZE(chosen)
    p.x, p.knots, p.columns = doubles_of(X), doubles_of(knots), <cnp.npy_intp *>cnp.PyArray_DATA(chosen)
    p.heights = doubles_of(heights, p.knots.columns)
    if not p.knots.rows == p.heights.rows == count or p.knots.columns < 2:
        raise ValueError("expected two or more knots and heights for each column")
    for k in range(count):
        if not 0 <= p.columns[k] < p.x.columns:
            raise IndexError("no such column")
    out = new_matrix(p.x.rows, count)
    p.out = matrix_of(out)
    run(interpolate_rows, &p, count_blocks(p.x.rows, TILE_ROWS), threads_for(100.0 * p.x.rows * count))
    return out
