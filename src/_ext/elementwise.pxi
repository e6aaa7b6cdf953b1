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


cdef struct squashing:
    const elm_tiles *tiles
    matrix x, squashed, slopes, moments
    const cnp.npy_intp *chosen
    const double *locations
    const double *knees


cdef void squash_column(void *context, ptrdiff_t k, int _worker) noexcept nogil:
    cdef squashing *s = <squashing *>context
    cdef const double *x = <double *>part(s.x, s.chosen[k], 1, 0, 1).data
    cdef double *out = <double *>part(s.squashed, k, 1, 0, 1).data
    cdef double *slope = <double *>part(s.slopes, k, 1, 0, 1).data
    cdef ptrdiff_t i, n = s.x.columns
    cdef double center = 0, squares = 0, shared = 0, location = s.locations[k], factor = 1 / s.knees[k]
    for i in range(n):
        out[i] = (x[i] - location) * factor
        slope[i] = -out[i] / sqrt(1 + out[i] * out[i])
    s.tiles.activate(ELM_ASINH, out, n)
    for i in range(n):
        center += out[i]
    center /= n
    for i in range(n):
        squares += (out[i] - center) ** 2
        shared += (out[i] - center) * slope[i]
    factor = sqrt(n / squares)
    for i in range(n):
        slope[i] = (slope[i] - (out[i] - center) * (shared / squares)) * factor
        out[i] = (out[i] - center) * factor
    put(s.moments, 0, k, center)
    put(s.moments, 1, k, 1 / factor)


def squash(cnp.ndarray columns, chosen, locations, knees):
    cdef squashing s
    cdef cnp.ndarray places = np.arange(len(columns))[chosen]
    cdef ptrdiff_t count = len(places), n = columns.shape[1]
    out, moments = np.zeros((2, count, n + ELM_SLACK // 8))[:, :, :n], new_matrix(2, count)
    s.tiles, s.x, s.chosen = tiles_tables[runtime.isa][0], doubles_of(columns), indices_of(places)
    s.squashed, s.slopes, s.moments = matrix_of(out[0]), matrix_of(out[1]), matrix_of(moments)
    s.locations, s.knees = numbers_of(locations, count), numbers_of(knees, count)
    run(squash_column, &s, count, threads_for(100.0 * count * n))
    return out[0], out[1], moments


cdef struct joining:
    const elm_tiles *tiles
    matrix left, right, out
    const cnp.npy_bool *squashed


cdef void join_rows(void *context, ptrdiff_t index, int _worker) noexcept nogil:
    cdef joining *j = <joining *>context
    cdef matrix out = part(j.out, index * BAND_ROWS, BAND_ROWS, 0, j.out.columns)
    cdef double[BAND_ROWS] values
    cdef ptrdiff_t i, k, d = j.left.columns
    for i in range(out.rows):
        copy_row(j.left, index * BAND_ROWS + i, out, i)
        copy_row(j.right, index * BAND_ROWS + i, part(out, 0, out.rows, d, out.columns), i)
    for k in range(out.columns if j.squashed else 0):
        if j.squashed[k]:
            for i in range(round_up(out.rows, ELM_SLACK // 8)):
                values[i] = entry(out, min(i, out.rows - 1), k)
            j.tiles.activate(ELM_ASINH, values, out.rows)
            for i in range(out.rows):
                put(out, i, k, values[i])


def join_columns(cnp.ndarray left, cnp.ndarray right, cnp.ndarray squashed=None):
    cdef joining j = joining(tiles_tables[runtime.isa][0], doubles_of(left), doubles_of(right), doubles_of(left), NULL)
    out = new_matrix(j.left.rows, j.left.columns + j.right.columns)
    j.out = matrix_of(out)
    if squashed is not None:
        squashed = np.ascontiguousarray(squashed, bool).reshape(j.out.columns)
        j.squashed = <cnp.npy_bool *>cnp.PyArray_DATA(squashed)
    if j.right.rows != j.left.rows:
        raise ValueError("expected the same rows on both sides")
    run(join_rows, &j, count_blocks(j.out.rows, BAND_ROWS), threads_for(20.0 * j.out.rows * j.out.columns))
    return out
