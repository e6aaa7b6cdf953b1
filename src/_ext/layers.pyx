"""A layer of nodes, packed once, and the threaded passes that make its columns tile by tile."""

cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_New
from libc.float cimport DBL_EPSILON, DBL_MIN, FLT_EPSILON
from libc.math cimport INFINITY, M_PI_2, fabs, sqrt
from libc.stddef cimport ptrdiff_t
from libc.string cimport memcpy, memmove, memset

cimport blas
from common cimport (SOURCE_ROWS, copy_row, count_blocks, doubles_of, entry, import_runtime, matrix, matrix_of,
                     new_matrix, numbers_of, part, put, round_up, row_source, run, runtime, threads_for, vector_of)
from tiles cimport (ELM_ABSOLUTES, ELM_ASINH, ELM_DECAY, ELM_IDENTITY, ELM_LOG, ELM_PRODUCTS, ELM_RELU, ELM_SIGMOID,
                    ELM_SINE, ELM_SLACK, ELM_SQUARES, ELM_TANH, ELM_WAVELET_FREQUENCY, chain_scales, elm_destination,
                    elm_inputs, elm_metric, elm_scale, elm_tiles, tiles_tables)
from triangles cimport elm_triangle, factor_in_place, kernels_for, panel_bytes, substitute_rows, triangle_of

import numpy as np

cnp.import_array()
import_runtime()

cdef enum:
    TILE_ROWS = SOURCE_ROWS
    TILE_BYTES = 1024  # across: a whole number of panels on every instruction set
    FEW_TARGETS = 4  # more go through gemm
    STRIP_BYTES = 1 << 18  # whole rows of a layer that stay in the second-level cache
    # Between workers. A prefetcher runs many strides past the end of a tile, and would take lines of the next one.
    GAP_BYTES = 1 << 17
    BAND_ROWS = 192  # a whole number of tiles down, and of panels across
    MOST_BANDS = 16
    MOST_LANES = 32
    DECAYS = -1
    WAVELETS = -2

cdef dict FUNCTIONS = {"identity": ELM_IDENTITY, "sigmoid": ELM_SIGMOID, "tanh": ELM_TANH, "relu": ELM_RELU,
                       "sine": ELM_SINE, "decay": ELM_DECAY, "log": ELM_LOG, "asinh": ELM_ASINH}


# A dense layer is one term, and a kernel is the sum of several. Each has its own stretch of a prepared row and of
# a panel.
cdef struct term:
    elm_metric metric
    int function
    elm_inputs numbers, codes
    ptrdiff_t row_offset, panel_row
    elm_scale *scales
    int n_scales
    # For placing centres: the profile's own gap, the factor on every distance, and each category's weight.
    int gap
    double factor
    const double *mismatches


cdef struct layer:
    const elm_tiles *tiles
    term *terms
    ptrdiff_t n_terms, n_inputs, n_nodes, row_stride, panel_stride
    char *panels


# One pass over some rows. Each worker's scratch holds its prepared rows, a tile, a later term's distances, its partial
# sums, and the earlier layer's columns.
cdef struct sweep:
    layer *nodes
    sweep *earlier  # of the layer that makes this one's inputs from x, or NULL
    const double *shift
    const double *factor
    matrix x, out, coefficients
    elm_destination to
    bint lower_only
    # Sums down the columns: each task has its own, so that the total does not depend on the threads.
    matrix column_sums
    const double *row_weights
    ptrdiff_t task_rows, strip_rows
    char *scratch
    ptrdiff_t scratch_stride, tile_offset, spare_offset, sums_offset, codes_offset


cdef inline elm_destination into(matrix out, ptrdiff_t panel_stride=0) noexcept nogil:
    return elm_destination(out.data, out.stride, out.item_size == 4, NULL, NULL, NULL, panel_stride, 0)


cdef char *aligned(cnp.ndarray buffer) noexcept:
    return <char *>round_up(<ptrdiff_t>cnp.PyArray_DATA(buffer), 64)


cdef char *prepare_into(sweep *s, matrix x, char *prepared) noexcept nogil:
    cdef layer *nodes = s.nodes
    cdef ptrdiff_t item_size = nodes.tiles.item_size, index, i
    cdef term t
    cdef char *start
    for index in range(nodes.n_terms):
        t = nodes.terms[index]
        start = prepared + t.row_offset * item_size
        t.numbers.shift = t.codes.shift = s.shift
        t.numbers.factor = t.codes.factor = s.factor
        nodes.tiles.prepare(<double *>x.data, x.stride, x.rows, t.numbers, start, nodes.row_stride)
        if t.codes.count:
            nodes.tiles.prepare(<double *>x.data, x.stride, x.rows, t.codes, start - t.codes.count * item_size,
                                nodes.row_stride)
        for i in range(x.rows if t.function == WAVELETS else 0):
            nodes.tiles.prepare_waves(start + i * nodes.row_stride * item_size, t.numbers.count, t.scales, t.n_scales)
    return prepared


cdef char *prepare_rows(sweep *s, matrix x, int worker) noexcept nogil:
    cdef char *prepared = s.scratch + worker * s.scratch_stride
    cdef ptrdiff_t d = s.nodes.n_inputs
    cdef matrix codes = matrix(prepared + s.codes_offset, x.rows, d, d, 8)
    if s.earlier:
        store_tiles(s.earlier, x, d, into(codes), worker)
    return prepare_into(s, codes if s.earlier else x, prepared)


cdef matrix tile_at(sweep *s, char *prepared, ptrdiff_t rows, ptrdiff_t column, ptrdiff_t end) noexcept nogil:
    """Tiles share one place, unless the sweep keeps whole strips."""
    cdef const elm_tiles *tiles = s.nodes.tiles
    cdef ptrdiff_t columns = min(TILE_BYTES // tiles.item_size, end - column)
    return matrix(prepared + s.tile_offset + s.strip_rows * column * tiles.item_size, rows, columns,
                  round_up(columns, tiles.lanes), tiles.item_size)


cdef matrix make_tile(sweep *s, char *prepared, ptrdiff_t rows, ptrdiff_t column, ptrdiff_t end) noexcept nogil:
    cdef layer *nodes = s.nodes
    cdef const elm_tiles *tiles = nodes.tiles
    cdef matrix made = tile_at(s, prepared, rows, column, end)
    cdef ptrdiff_t width = made.stride, index
    cdef char *panels = nodes.panels + column // tiles.panel_width * nodes.panel_stride * tiles.item_size
    cdef char *x
    cdef char *c
    cdef char *z
    cdef term *t
    for index in range(nodes.n_terms):
        t = nodes.terms + index
        x, c = prepared + t.row_offset * tiles.item_size, panels + t.panel_row * tiles.panel_width * tiles.item_size
        z = prepared + s.spare_offset if index else made.data
        tiles.measure(t.metric, x, nodes.row_stride, rows, c, nodes.panel_stride, width, z)
        if t.function == DECAYS:
            tiles.decays(z, made.data, rows * width, t.scales, t.n_scales)
        elif t.function == WAVELETS:
            tiles.wavelets(z, made.data, x, nodes.row_stride, rows, t.numbers.count, c, nodes.panel_stride, width,
                           t.scales, t.n_scales)
        else:
            tiles.activate(t.function, z, rows * width)
    return made


cdef elm_destination moved(elm_destination to, ptrdiff_t row, ptrdiff_t column) noexcept nogil:
    to.data = <char *>to.data + (row * to.stride + (0 if to.panel_stride else column)) * (4 if to.is_float32 else 8)
    to.first_column += column
    if to.shift:
        to.shift += column
    if to.row_scale:
        to.row_scale += row
    if to.column_scale:
        to.column_scale += column
    return to


cdef elm_destination destination(cnp.ndarray out, ptrdiff_t rows, ptrdiff_t columns, shift, row_scale,
                                 column_scale) except *:
    cdef matrix m = matrix_of(out, True)
    if m.rows != rows or m.columns != columns:
        raise ValueError(f"expected an output of shape {(rows, columns)}")
    return elm_destination(m.data, m.stride, m.item_size == 4, vector_of(shift, columns), vector_of(row_scale, rows),
                           vector_of(column_scale, columns), 0, 0)


cdef void store_tiles(sweep *s, matrix x, ptrdiff_t end, elm_destination out, int worker) noexcept nogil:
    """The first `end` columns of one tile's rows."""
    cdef char *prepared = prepare_rows(s, x, worker)
    cdef ptrdiff_t column = 0
    cdef matrix tile
    cdef elm_destination to
    while column < end:
        tile = make_tile(s, prepared, x.rows, column, end)
        to = moved(out, 0, column)
        s.nodes.tiles.store(tile.data, tile.rows, tile.stride, tile.columns, &to)
        column += tile.columns


cdef void store_rows(void *context, ptrdiff_t index, int worker) noexcept nogil:
    """Successive tasks lie far apart, or two threads would first touch, and both clear, the same huge page."""
    cdef sweep *s = <sweep *>context
    cdef ptrdiff_t row = index % MOST_BANDS * s.task_rows + index // MOST_BANDS * TILE_ROWS
    if row >= s.x.rows:
        return
    cdef matrix x = part(s.x, row, TILE_ROWS, 0, s.x.columns)
    cdef ptrdiff_t end = min(row + x.rows, s.nodes.n_nodes) if s.lower_only else s.nodes.n_nodes
    store_tiles(s, x, end, moved(s.to, row, 0), worker)


cdef void add_across(sweep *s, matrix tile, ptrdiff_t column, matrix sums) noexcept nogil:
    """sums (rows, targets) += tile . coefficients"""
    cdef ptrdiff_t n_targets = sums.columns, t
    if n_targets > FEW_TARGETS and tile.rows > FEW_TARGETS:
        blas.gemm(1, tile, False, part(s.coefficients, 0, n_targets, column, tile.columns), True, 1, sums)
        return
    for t in range(n_targets):
        s.nodes.tiles.reduce(tile.data, tile.rows, tile.stride, part(s.coefficients, t, 1, column, 1).data,
                             sums.data + t * sums.item_size, sums.stride)


cdef void add_down(sweep *s, matrix tile, matrix factors, bint by_rows, matrix sums) noexcept nogil:
    """sums (targets, columns) += factors . tile, where factors is (targets, rows), or its transpose if `by_rows`."""
    cdef ptrdiff_t t, across = 1 if by_rows else factors.stride, down = factors.stride if by_rows else 1
    if sums.rows > FEW_TARGETS:
        blas.gemm(1, factors, by_rows, tile, False, 1, sums)
        return
    for t in range(sums.rows):
        s.nodes.tiles.spread(tile.data, tile.rows, tile.stride, factors.data + t * across * factors.item_size, down,
                             part(sums, t, 1, 0, 1).data)


cdef matrix cleared_sums(sweep *s, char *prepared, ptrdiff_t rows) noexcept nogil:
    cdef ptrdiff_t n_targets = s.coefficients.rows, item_size = s.coefficients.item_size
    memset(prepared + s.sums_offset, 0, rows * n_targets * item_size)
    return matrix(prepared + s.sums_offset, rows, n_targets, n_targets, item_size)


cdef matrix outputs_of(sweep *s, char *prepared, ptrdiff_t rows) noexcept nogil:
    cdef matrix sums = cleared_sums(s, prepared, rows), tile
    cdef ptrdiff_t column = 0
    while column < s.nodes.n_nodes:
        tile = make_tile(s, prepared, rows, column, s.nodes.n_nodes)
        add_across(s, tile, column, sums)
        column += tile.columns
    return sums


cdef void apply_rows(void *context, ptrdiff_t index, int worker) noexcept nogil:
    cdef sweep *s = <sweep *>context
    cdef matrix x = part(s.x, index * TILE_ROWS, TILE_ROWS, 0, s.x.columns)
    cdef matrix sums = outputs_of(s, prepare_rows(s, x, worker), x.rows)
    cdef elm_destination to = moved(s.to, index * TILE_ROWS, 0)
    s.nodes.tiles.store(sums.data, x.rows, sums.stride, sums.columns, &to)


cdef void apply_symmetric_block(void *context, ptrdiff_t index, int worker) noexcept nogil:
    """Block (i, j) of the lower triangle gives band i of partial sum j, and band j of partial sum i."""
    cdef sweep *s = <sweep *>context
    cdef ptrdiff_t size = s.task_rows, n_bands = count_blocks(s.x.rows, size), n_targets = s.coefficients.rows
    cdef ptrdiff_t i = index // n_bands, j = index % n_bands, row = i * size, column, end
    cdef matrix x, sums, tile
    cdef char *prepared
    while j <= i and row < min((i + 1) * size, s.x.rows):
        x = part(s.x, row, TILE_ROWS, 0, s.x.columns)
        prepared = prepare_rows(s, x, worker)
        sums = cleared_sums(s, prepared, x.rows)
        column, end = j * size, min((j + 1) * size, s.x.rows)
        while column < end:
            tile = make_tile(s, prepared, x.rows, column, end)
            add_across(s, tile, column, sums)
            if j < i:
                add_down(s, tile, part(s.coefficients, 0, n_targets, row, x.rows), False,
                         part(s.column_sums, i * n_targets, n_targets, column, tile.columns))
            column += tile.columns
        copy_transposed(sums, part(s.column_sums, j * n_targets, n_targets, row, x.rows))
        row += TILE_ROWS


cdef void copy_transposed(matrix source, matrix out) noexcept nogil:
    cdef ptrdiff_t i, j
    for j in range(source.columns):
        for i in range(source.rows):
            put(out, j, i, entry(source, i, j))


cdef void back_project_rows(void *context, ptrdiff_t index, int worker) noexcept nogil:
    cdef sweep *s = <sweep *>context
    cdef ptrdiff_t row = index * s.task_rows, end = min(row + s.task_rows, s.x.rows), column, i, t
    cdef matrix x, sums, errors, tile
    cdef char *prepared
    cdef double *error
    while row < end:
        x = part(s.x, row, min(s.strip_rows, end - row), 0, s.x.columns)
        prepared = prepare_rows(s, x, worker)
        sums, errors = outputs_of(s, prepared, x.rows), part(s.out, row, x.rows, 0, s.out.columns)
        for i in range(x.rows):
            error = <double *>errors.data + i * errors.stride
            for t in range(sums.columns):
                error[t] += (<double *>sums.data)[i * sums.stride + t]
                if s.row_weights:
                    error[t] *= s.row_weights[row + i]
        column = 0
        while column < s.nodes.n_nodes:
            tile = tile_at(s, prepared, x.rows, column, s.nodes.n_nodes)
            add_down(s, tile, errors, True,
                     part(s.column_sums, index * sums.columns, sums.columns, column, tile.columns))
            column += tile.columns
        row += x.rows


cdef void largest_in_rows(void *context, ptrdiff_t index, int worker) noexcept nogil:
    cdef sweep *s = <sweep *>context
    cdef ptrdiff_t row = index * TILE_ROWS, column = 0
    cdef matrix x = part(s.x, row, TILE_ROWS, 0, s.x.columns), tile
    cdef char *prepared = prepare_rows(s, x, worker)
    while column < s.nodes.n_nodes:
        tile = make_tile(s, prepared, x.rows, column, s.nodes.n_nodes)
        s.nodes.tiles.largest(tile.data, tile.rows, tile.stride, tile.columns, <double *>s.to.data + row)
        column += tile.columns


cdef class Layer:
    cdef layer nodes
    cdef list held  # the arrays that `nodes` points into

    def __init__(self):
        raise TypeError("use dense_layer or radial_layer")

    @property
    def n_nodes(self):
        return self.nodes.n_nodes

    @property
    def dtype(self):
        return np.dtype(np.float32 if self.nodes.tiles.item_size == 4 else np.float64)

    cdef char *allocate(self, ptrdiff_t size) except NULL:
        """Zeros that last as long as the layer."""
        self.held.append(np.zeros(size + 64, np.uint8))
        return aligned(self.held[len(self.held) - 1])

    cdef void *copy_of(self, cnp.ndarray vector) except NULL:
        """With slack."""
        cdef ptrdiff_t size = cnp.PyArray_NBYTES(vector)
        return memcpy(self.allocate(size + ELM_SLACK), cnp.PyArray_DATA(vector), size)

    cdef void make_panels(self, ptrdiff_t n_nodes, ptrdiff_t panel_rows) except *:
        cdef layer *nodes = &self.nodes
        nodes.n_nodes, nodes.panel_stride = n_nodes, panel_rows * nodes.tiles.panel_width
        nodes.panels = self.allocate(round_up(n_nodes, nodes.tiles.panel_width) * panel_rows * nodes.tiles.item_size)

    cdef tuple begin(self, sweep *s, cnp.ndarray X, ptrdiff_t n_targets, int *threads, tuple before=(),
                     ptrdiff_t strip_rows=0, int n_workers=0):
        """Fill in the sweep's input and scratch. The caller holds the result until the sweep ends."""
        cdef layer *nodes = &self.nodes
        if nodes.tiles == NULL:
            raise TypeError("use dense_layer or radial_layer")
        cdef ptrdiff_t d = nodes.n_inputs, item_size = nodes.tiles.item_size, left = len(before)
        scale = before[left - 1] if left and hasattr(before[left - 1], "shift") else None
        left -= scale is not None
        cdef Layer earlier = before[left - 1].layer if left else None
        if left and (earlier is None or earlier.nodes.n_nodes != d):
            raise ValueError("the layers do not match")
        s.nodes, s.earlier, s.x = nodes, NULL, doubles_of(X, -1 if left else d)
        cdef ptrdiff_t rows = min(s.x.rows, TILE_ROWS)
        cdef double work = 2.0 * (nodes.n_nodes + 8) * (nodes.row_stride + n_targets + 16)
        work += 2.0 * d * (s.x.columns + 16) if left else 0
        threads[0] = n_workers or min(threads_for(s.x.rows * work), max(1, count_blocks(s.x.rows, TILE_ROWS)))
        s.tile_offset = round_up(rows * nodes.row_stride * item_size, 64)
        s.strip_rows = strip_rows
        s.spare_offset = s.tile_offset + ELM_SLACK + max(rows * TILE_BYTES,
                                                         strip_rows * round_up(nodes.n_nodes, 64) * item_size)
        s.sums_offset = s.spare_offset + (rows * TILE_BYTES + ELM_SLACK if nodes.n_terms > 1 else 0)
        s.codes_offset = s.sums_offset + round_up(rows * n_targets * item_size, 64)
        s.scratch_stride = s.codes_offset + round_up(rows * d * 8 if left else 0, 64) + GAP_BYTES
        # In front of the workers' scratch lie the scale, with slack, and the earlier layer's sweep.
        cdef ptrdiff_t scale_size = 0 if scale is None else round_up(2 * d + ELM_SLACK // 8, 8)
        cdef ptrdiff_t head = scale_size + round_up(sizeof(sweep), 64) // 8
        cdef cnp.ndarray scratch = new_matrix(1, head + (threads[0] * s.scratch_stride - GAP_BYTES) // 8 + 8)
        cdef double *front = <double *>memset(aligned(scratch), 0, 8 * scale_size)
        s.shift, s.factor, s.scratch = NULL, NULL, <char *>(front + head)
        if scale is not None:
            s.shift = <double *>memcpy(front, numbers_of(scale.shift, d), 8 * d)
            s.factor = <double *>memcpy(front + d, numbers_of(scale.factor, d), 8 * d)
        if not left:
            return self, scratch
        s.earlier = <sweep *>(front + scale_size)
        return self, scratch, earlier.begin(s.earlier, X, 0, threads, before[:left - 1], 0, threads[0])

    def columns(self, cnp.ndarray X, cnp.ndarray out=None, *, shift=None, row_scale=None, column_scale=None,
                bint lower_only=False, tuple before not None=()):
        cdef sweep s
        cdef int threads
        _scratch = self.begin(&s, X, 0, &threads, before)
        if out is None:
            out = new_matrix(s.x.rows, self.nodes.n_nodes)
        s.to = destination(out, s.x.rows, self.nodes.n_nodes, shift, row_scale, column_scale)
        s.lower_only = lower_only
        s.task_rows = round_up(count_blocks(s.x.rows, MOST_BANDS), TILE_ROWS)
        run(store_rows, &s, MOST_BANDS * s.task_rows // TILE_ROWS, threads)
        return out

    def pack_coefficients(self, coefficients):
        packed = np.zeros((coefficients.shape[1], round_up(self.nodes.n_nodes, 64)), self.dtype)
        packed[:, :self.nodes.n_nodes] = coefficients.T
        return packed

    cdef matrix coefficients_of(self, cnp.ndarray packed) except *:
        cdef matrix m = matrix_of(packed)
        if (self.nodes.tiles == NULL or m.columns != round_up(self.nodes.n_nodes, 64)
                or m.item_size != self.nodes.tiles.item_size):
            raise ValueError("the coefficients were not packed for this layer")
        return m

    def apply(self, cnp.ndarray X, cnp.ndarray packed, cnp.ndarray negated_bias=None, tuple before not None=()):
        cdef sweep s
        cdef int threads
        s.coefficients = self.coefficients_of(packed)
        cdef ptrdiff_t n_targets = s.coefficients.rows
        _scratch = self.begin(&s, X, n_targets, &threads, before)
        out = new_matrix(s.x.rows, n_targets)
        s.to = destination(out, s.x.rows, n_targets, negated_bias, None, None)
        run(apply_rows, &s, count_blocks(s.x.rows, TILE_ROWS), threads)
        return out

    def apply_symmetric(self, cnp.ndarray centers, cnp.ndarray vectors not None):
        cdef sweep s
        cdef int threads
        packed = self.pack_coefficients(vectors.T)
        s.coefficients = self.coefficients_of(packed)
        _scratch = self.begin(&s, centers, s.coefficients.rows, &threads)
        if s.x.rows != self.nodes.n_nodes:
            raise ValueError("expected the layer's own centres")
        s.task_rows = round_up(count_blocks(s.x.rows, MOST_BANDS), BAND_ROWS)
        cdef ptrdiff_t n_bands = count_blocks(s.x.rows, s.task_rows)
        sums = np.zeros((n_bands, s.coefficients.rows, s.coefficients.columns), self.dtype)
        s.column_sums = matrix_of(sums.reshape(-1, s.coefficients.columns), True)
        run(apply_symmetric_block, &s, n_bands * n_bands, threads)
        return sums[:, :, :s.x.rows].sum(axis=0, dtype=np.float64)

    def back_project(self, cnp.ndarray X, cnp.ndarray packed, cnp.ndarray errors, cnp.ndarray weights=None):
        cdef sweep s
        cdef int threads
        s.coefficients, s.out = self.coefficients_of(packed), matrix_of(errors, True)
        cdef ptrdiff_t n_targets = s.coefficients.rows, fitting = STRIP_BYTES // (8 * s.coefficients.columns)
        _scratch = self.begin(&s, X, n_targets, &threads, (),
                              TILE_ROWS if n_targets > FEW_TARGETS else min(round_up(fitting + 1, 12), TILE_ROWS))
        if not s.coefficients.item_size == s.out.item_size == 8 or (s.out.rows, s.out.columns) != (s.x.rows, n_targets):
            raise ValueError("expected a float64 layer, and float64 errors for each row and target")
        s.row_weights = vector_of(weights, s.x.rows)
        s.task_rows = round_up(count_blocks(s.x.rows + 1, MOST_LANES), TILE_ROWS)
        cdef ptrdiff_t n_lanes = count_blocks(s.x.rows, s.task_rows)
        sums = np.zeros((n_lanes, n_targets, s.coefficients.columns))
        s.column_sums = matrix_of(sums.reshape(-1, s.coefficients.columns), True)
        run(back_project_rows, &s, n_lanes, threads)
        return sums[:, :, :self.nodes.n_nodes].sum(axis=0)

    def largest(self, cnp.ndarray X):
        cdef sweep s
        cdef int threads
        _scratch = self.begin(&s, X, 0, &threads)
        out = np.full(s.x.rows, -INFINITY)
        s.to.data = vector_of(out, s.x.rows)
        run(largest_in_rows, &s, count_blocks(s.x.rows, TILE_ROWS), threads)
        return out


include "packing.pxi"
include "elementwise.pxi"
include "leaves.pxi"
include "leaf_fits.pxi"
include "neighbors.pxi"
include "row_source.pxi"
