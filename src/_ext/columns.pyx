"""Single passes over raw columns."""

include "prelude.pxi"

from libc.float cimport DBL_MAX


cdef extern from "scans.h" nogil:
    enum:
        ELM_SCAN_PADDING

    ctypedef struct elm_scans:
        int all_finite(const double *, ptrdiff_t) nogil
        int all_within(const double *, const double *, const double *, ptrdiff_t) nogil
        void summarise(matrix, const double *, const double *, matrix) nogil

    const elm_scans *scans_tables[3][2]


cdef enum:
    BLOCK_VALUES = 1 << 15
    JOINED_ROWS = 256  # one cache line of each stays in the first cache


cdef class Scanning(Job):
    cdef const double *values
    cdef ptrdiff_t period
    cdef const double *lows  # NULL asks for finite values
    cdef const double *highs
    cdef bint failed

    cdef void work(self, ptrdiff_t first, ptrdiff_t stop, int _worker) noexcept nogil:
        scans = scans_tables[runtime.isa][0]
        while first < stop:
            if not (scans.all_within(self.values + first, self.lows, self.highs, min(self.period, stop - first))
                    if self.lows else scans.all_finite(self.values + first, stop - first)):
                self.failed = True
            first += self.period


cdef bint passes(cnp.ndarray values, ptrdiff_t period, const double *lows, const double *highs) except -1:
    cdef ptrdiff_t size = cnp.PyArray_SIZE(values)
    job = Scanning()
    job.values, job.period, job.lows, job.highs = vector_of(values, size), period, lows, highs
    job.run(size, round_up(BLOCK_VALUES, period), threads_for(3.0 * size))
    return not job.failed


def all_finite(cnp.ndarray values not None):
    return passes(values, BLOCK_VALUES, NULL, NULL)


def clip(cnp.ndarray X, cnp.ndarray lows, highs):
    x = doubles_of(X)
    cdef ptrdiff_t period = doubles_of(lows, x.columns).rows * x.columns, i, j
    low, high = numbers_of(lows, period), numbers_of(highs, period)
    if not period or (cnp.PyArray_IS_C_CONTIGUOUS(X) and passes(X, period, low, high)):
        return X
    clipped = new_matrix(x.rows, x.columns)
    out = matrix_of(clipped)
    for i in range(x.rows):
        for j in range(x.columns):
            row_of(out, i)[j] = min(max(row_of(x, i)[j], low[j]), high[j])
    return clipped


cdef class Summarising(Job):
    cdef matrix x, found  # four rows for each block
    cdef const double *weights
    cdef const double *shift

    cdef void work(self, ptrdiff_t first, ptrdiff_t stop, int _worker) noexcept nogil:
        scans_tables[runtime.isa][0].summarise(
            rows_of(self.x, first, stop), self.weights + first if self.weights else NULL, self.shift,
            rows_of(self.found, 4 * (first // self.block), self.found.rows))


def summarise(cnp.ndarray X, cnp.ndarray weights):
    job, x = Summarising(), doubles_of(X)
    require(x.rows > 0, "expected at least one row")
    cdef ptrdiff_t width = round_up(x.columns, ELM_SCAN_PADDING), block = 256 + BLOCK_VALUES // (x.columns + 1), i, k
    scratch = job.new_table(1 + 4 * count_blocks(x.rows, block), width)
    job.x, job.weights, job.found = x, vector_of(weights, x.rows), rows_of(scratch, 1, scratch.rows)
    cdef double weight = x.rows if weights is None else weights.sum(), total, squares, least, most, offset
    # Sums about a row that counts keep their digits, however far the column is from zero.
    heaviest = row_of(x, 0 if weights is None else weights.argmax())
    job.shift = <double *>memcpy(memset(scratch.data, 0, width * 8), heaviest, x.columns * 8)
    job.run(x.rows, block, threads_for(8.0 * x.rows * width))
    joined = new_matrix(4, x.columns)
    out, found = matrix_of(joined), job.found
    for k in range(x.columns):
        total, squares, least, most = 0, 0, entry(found, 2, k), entry(found, 3, k)
        for i in range(0, found.rows, 4):
            total, squares = total + entry(found, i, k), squares + entry(found, i + 1, k)
            least, most = min(least, entry(found, i + 2, k)), max(most, entry(found, i + 3, k))
        offset = total / (weight or 1)
        squares -= total * offset
        put(out, 0, k, heaviest[k] + offset)
        put(out, 1, k, 0 if squares < 0 else squares)
        put(out, 2, k, least)
        put(out, 3, k, most)
    return weight, joined[0], joined[1], joined[2], joined[3]


cdef class Joining(Job):
    cdef double **columns
    cdef matrix out

    cdef void work(self, ptrdiff_t first, ptrdiff_t stop, int _worker) noexcept nogil:
        cdef ptrdiff_t i, k
        out = self.out
        for k in range(out.columns):
            column = self.columns[k]
            for i in range(first, stop):
                row_of(out, i)[k] = column[i]


def side_by_side(list columns not None):
    cdef ptrdiff_t n_rows = len(columns[0]) if columns else 0, k
    job, rows = Joining(), new_matrix(n_rows, len(columns))
    job.columns, job.out = <double **>job.allocate(len(columns) * sizeof(double *)), matrix_of(rows)
    for k in range(len(columns)):
        job.columns[k] = numbers_of(columns[k], n_rows)
    job.run(n_rows, JOINED_ROWS, threads_for(20.0 * n_rows * len(columns)))
    return rows


# What becomes of one column. `flag` and `tail` are columns of the result, and `width` is that of its points.
cdef struct recipe:
    double fill, low, high
    ptrdiff_t flag, n_levels, width, tail
    const double *points


cdef class Recoding(Job):
    cdef matrix x, out
    cdef const recipe *recipes
    cdef bint unusual, unreadable

    cdef void work(self, ptrdiff_t first, ptrdiff_t stop, int _worker) noexcept nogil:
        cdef ptrdiff_t i, j, k, n_columns = self.x.columns
        cdef bint is_gap, is_known, usual = True, readable = True
        for i in range(first, stop):
            x, out, recipes = row_of(self.x, i), row_of(self.out, i), self.recipes
            for k in range(n_columns):
                value, how = x[k], recipes + k
                is_gap = not (how.low <= value <= how.high)
                if is_gap:
                    usual &= how.flag >= 0 and value != value
                    readable &= how.flag >= 0 if value != value else -DBL_MAX <= value <= DBL_MAX
                    value = how.fill
                if how.flag >= 0:
                    out[how.flag] = is_gap
                out[k] = value
                if how.n_levels:
                    is_known = 0 <= value < how.n_levels
                    usual &= is_known
                    if how.width:
                        point = how.points + how.width * (<ptrdiff_t>value if is_known else how.n_levels)
                        out[k] = point[0]
                        for j in range(1, how.width):
                            out[how.tail + j - 1] = point[j]
        if not usual:
            self.unusual = True
        if not readable:
            self.unreadable = True


cdef class Recoder(Holder):
    cdef recipe *recipes
    cdef ptrdiff_t n_columns, width

    def __cinit__(self, fills, low, high, flagged, levels, dict tables):
        cdef ptrdiff_t d = len(fills), k
        limits = np.array([fills, np.maximum(low, -DBL_MAX), np.minimum(high, DBL_MAX)], float).T.tolist()
        self.n_columns, self.width, self.recipes = d, d, <recipe *>self.allocate(d * sizeof(recipe))
        for k, (fill, lowest, highest) in enumerate(limits):
            self.recipes[k] = recipe(fill, lowest, highest, -1, levels[k], 0, 0, NULL)
        for k in positions_below(flagged, d):
            self.recipes[k].flag = self.width
            self.width += 1
        for k in positions_below(list(tables), d):
            table, how = np.ascontiguousarray(tables[k], np.float64), self.recipes + k
            require(table.ndim == 2 and table.size > 0 and len(table) == how.n_levels + 1 > 1,
                    "expected a point for each level, and one for an unknown level")
            how.width, how.tail, how.points = table.shape[1], self.width, <double *>self.keep(table)
            self.width += how.width - 1

    def __call__(self, cnp.ndarray X):
        job, x = Recoding(), doubles_of(X, self.n_columns)
        rows = new_matrix(x.rows, self.width)
        job.x, job.out, job.recipes = x, matrix_of(rows), self.recipes
        job.run(x.rows, 1 + BLOCK_VALUES // self.width, threads_for(20.0 * x.rows * self.width))
        return rows, not job.unusual, not job.unreadable
