"""A layer of nodes, packed once, and the threaded passes that make its columns tile by tile."""

include "prelude.pxi"

from cpython.pycapsule cimport PyCapsule_New
from libc.float cimport DBL_EPSILON, DBL_MIN, FLT_EPSILON
from libc.math cimport INFINITY, M_PI_2, fabs, sqrt
from libc.string cimport memmove

cimport blas
from tiles cimport *
from triangles cimport kernels_for, panel_bytes


cdef enum:
    TILE_ROWS = SOURCE_ROWS
    TILE_BYTES = 512  # across: a whole number of panels on every instruction set
    FEW_TARGETS = 4  # more go through gemm
    STRIP_BYTES = 1 << 18  # whole rows of a layer that stay in the second-level cache
    # Between workers. A prefetcher runs many strides past the end of a tile, and would take lines of the next one.
    GAP_BYTES = 1 << 17
    BAND_ROWS = 192  # a whole number of tiles down, and of panels across
    MOST_BANDS = 16
    MOST_LANES = 32

cdef dict FUNCTIONS = {"identity": ELM_IDENTITY, "sigmoid": ELM_SIGMOID, "tanh": ELM_TANH, "relu": ELM_RELU,
                       "sine": ELM_SINE, "decay": ELM_DECAY, "log": ELM_LOG, "asinh": ELM_ASINH}


cdef inline const elm_tiles *tiles_for(ptrdiff_t item_size) noexcept nogil:
    return tiles_tables[runtime.isa][item_size == 4]


cdef inline elm_destination into(matrix out, ptrdiff_t panel_stride=0) noexcept nogil:
    return elm_destination(out, NULL, NULL, NULL, panel_stride, 0, 0)


cdef inline elm_destination from_row(elm_destination to, ptrdiff_t row) noexcept nogil:
    to.row = row
    return to


cdef elm_destination destination(cnp.ndarray out, ptrdiff_t rows, ptrdiff_t columns, shift, row_scale,
                                 column_scale) except *:
    m = matrix_of(out, True)
    if m.rows != rows or m.columns != columns:
        raise ValueError(f"expected an output of shape {(rows, columns)}")
    return elm_destination(m, vector_of(shift, columns), vector_of(row_scale, rows), vector_of(column_scale, columns),
                           0, 0, 0)


cdef inline elm_destination store(matrix values, elm_destination to) noexcept nogil:
    """Returns the place beside them."""
    tiles_for(values.item_size).store(values, &to)
    return to


include "sweeps.pxi"


cdef class Storing(Sweep):
    cdef bint lower_only

    cdef void work(self, ptrdiff_t task, ptrdiff_t _stop, int worker) noexcept nogil:
        """Successive tasks lie far apart, or two threads would first touch, and both clear, the same huge page."""
        cdef ptrdiff_t row = (task % MOST_BANDS * (self.length // MOST_BANDS) + task // MOST_BANDS) * TILE_ROWS
        if row < self.x.rows:
            s = self.strip_of(row, row + TILE_ROWS, worker)
            if self.lower_only:
                s.end = min(s.end, row + s.tile.rows)
            store_tiles(s, from_row(self.to, row))


cdef class Applying(Sweep):
    cdef void work(self, ptrdiff_t first, ptrdiff_t stop, int worker) noexcept nogil:
        store(outputs_of(self.strip_of(first, stop, worker)), from_row(self.to, first))


cdef class FindingLargest(Sweep):
    cdef double *out

    cdef void work(self, ptrdiff_t first, ptrdiff_t stop, int worker) noexcept nogil:
        s = self.strip_of(first, stop, worker)
        while next_tile(&s):
            s.nodes.tiles.largest(s.tile, self.out + first)


cdef class SummingDown(Sweep):
    """Sums down the columns. Each band of rows has its own, so that the total does not depend on the threads."""

    cdef matrix sums
    cdef ptrdiff_t band_rows, n_bands

    cdef cnp.ndarray make_sums(self, ptrdiff_t band_rows):
        """(bands, targets, nodes)"""
        self.band_rows, self.n_bands = band_rows, count_blocks(self.x.rows, band_rows)
        sums = np.zeros((self.n_bands, self.coefficients.rows, self.coefficients.columns), self.layer.dtype)
        self.sums = matrix_of(sums.reshape(-1, self.coefficients.columns))
        return sums[:, :, :self.layer.nodes.n_nodes]

    cdef matrix sums_of(self, ptrdiff_t band) noexcept nogil:
        return rows_of(self.sums, band * self.coefficients.rows, (band + 1) * self.coefficients.rows)


cdef class ApplyingSymmetric(SummingDown):
    cdef void work(self, ptrdiff_t task, ptrdiff_t _stop, int worker) noexcept nogil:
        """Block (i, j) of the lower triangle gives band i of partial sum j, and band j of partial sum i."""
        cdef ptrdiff_t size = self.band_rows, i = task // self.n_bands, j = task % self.n_bands, row = i * size, t, k
        while j <= i and row < min((i + 1) * size, self.x.rows):
            s = self.strip_of(row, row + TILE_ROWS, worker)
            s.column, s.end = j * size, min((j + 1) * size, s.end)
            while next_tile(&s):
                add_across(&s)
                if j < i:
                    add_down(&s, columns_of(s.coefficients, row, row + s.tile.rows), False, self.sums_of(i))
            sums = self.sums_of(j)
            for t in range(sums.rows):
                for k in range(s.sums.rows):
                    put(sums, t, row + k, entry(s.sums, k, t))
            row += TILE_ROWS


cdef class BackProjecting(SummingDown):
    cdef matrix errors
    cdef const double *weights

    cdef void work(self, ptrdiff_t first, ptrdiff_t stop, int worker) noexcept nogil:
        cdef ptrdiff_t row = first, i, t
        while row < stop:
            s = self.strip_of(row, min(row + self.kept_rows, stop), worker)
            outputs, errors = outputs_of(s), rows_of(self.errors, row, row + s.tile.rows)
            for i in range(errors.rows):
                error, weight = row_of(errors, i), self.weights[row + i] if self.weights else 1.0
                for t in range(errors.columns):
                    error[t] = (error[t] + entry(outputs, i, t)) * weight
                    put(outputs, i, t, error[t])
            while next_place(&s):
                add_down(&s, outputs, True, self.sums_of(first // self.band_rows))
            row += errors.rows


cdef class Layer(Holder):
    cdef elm_layer nodes
    cdef readonly object dtype

    def __init__(self):
        raise TypeError("use dense_layer or radial_layer")

    @property
    def n_nodes(self):
        return self.nodes.n_nodes

    def columns(self, cnp.ndarray X, cnp.ndarray out=None, *, shift=None, row_scale=None, column_scale=None,
                bint lower_only=False, tuple before not None=()):
        job = Storing()
        job.begin(self, X, None, before)
        if out is None:
            out = new_matrix(job.x.rows, self.nodes.n_nodes)
        job.to = destination(out, job.x.rows, self.nodes.n_nodes, shift, row_scale, column_scale)
        job.lower_only = lower_only
        job.run(round_up(count_blocks(job.x.rows, TILE_ROWS), MOST_BANDS), 1, job.threads)
        return out

    def pack_coefficients(self, coefficients):
        packed = np.zeros((coefficients.shape[1], round_up(self.nodes.n_nodes, 64)), self.dtype)
        packed[:, :self.nodes.n_nodes] = coefficients.T
        return packed

    def apply(self, cnp.ndarray X, cnp.ndarray packed not None, cnp.ndarray negated_bias=None,
              tuple before not None=()):
        job = Applying()
        job.begin(self, X, packed, before)
        out = new_matrix(job.x.rows, job.coefficients.rows)
        job.to = destination(out, job.x.rows, job.coefficients.rows, negated_bias, None, None)
        job.run(job.x.rows, TILE_ROWS, job.threads)
        return out

    def apply_symmetric(self, cnp.ndarray centers, cnp.ndarray vectors not None):
        job, packed = ApplyingSymmetric(), self.pack_coefficients(vectors.T)
        job.begin(self, centers, packed)
        require(job.x.rows == self.nodes.n_nodes, "expected the layer's own centres")
        sums = job.make_sums(round_up(count_blocks(job.x.rows, MOST_BANDS), BAND_ROWS))
        job.run(job.n_bands * job.n_bands, 1, job.threads)
        return sums.sum(axis=0, dtype=np.float64)

    def back_project(self, cnp.ndarray X, cnp.ndarray packed, cnp.ndarray errors, cnp.ndarray weights=None):
        job, coefficients = BackProjecting(), matrix_of(packed)
        cdef ptrdiff_t n_targets = coefficients.rows, fitting = STRIP_BYTES // packed.strides[0]
        job.kept_rows = TILE_ROWS if n_targets > FEW_TARGETS else min(round_up(fitting + 1, 12), TILE_ROWS)
        job.begin(self, X, packed)
        job.errors, job.weights = matrix_of(errors, True), vector_of(weights, job.x.rows)
        require(doubles_of(errors, n_targets).rows == job.x.rows, "expected errors for each row and target")
        sums = job.make_sums(round_up(count_blocks(job.x.rows + 1, MOST_LANES), TILE_ROWS))
        job.run(job.x.rows, job.band_rows, job.threads)
        return sums.sum(axis=0, dtype=np.float64)

    def largest(self, cnp.ndarray X):
        job = FindingLargest()
        job.begin(self, X)
        out = np.full(job.x.rows, -INFINITY)
        job.out = numbers_of(out, job.x.rows)
        job.run(job.x.rows, TILE_ROWS, job.threads)
        return out


include "packing.pxi"
include "elementwise.pxi"
include "leaves.pxi"
include "leaf_fits.pxi"
include "neighbors.pxi"
include "row_source.pxi"
