# Part of layers.pyx: a tile's activations, its shifted and scaled store, and broken lines, applied to whole arrays.

cdef class Evaluating(Job):
    cdef int function
    cdef double *values

    cdef void work(self, ptrdiff_t first, ptrdiff_t stop, int _worker) noexcept nogil:
        tiles_for(8).activate(self.function, self.values + first, stop - first)


def evaluate(function, cnp.ndarray values not None):
    cdef ptrdiff_t size = cnp.PyArray_SIZE(values)
    require(cnp.PyArray_ISWRITEABLE(values), "expected a writable array")
    job = Evaluating()
    job.function, job.values = FUNCTIONS[function], vector_of(values, size)
    job.run(size, 1 << 14, threads_for(30.0 * size))
    return values


cdef class Rescaling(Job):
    cdef matrix x
    cdef elm_destination to

    cdef void work(self, ptrdiff_t first, ptrdiff_t stop, int _worker) noexcept nogil:
        store(rows_of(self.x, first, stop), from_row(self.to, first))


def rescale(cnp.ndarray X, shift=None, column_scale=None, row_scale=None, cnp.ndarray out=None):
    job, x = Rescaling(), matrix_of(X)
    if out is None:
        out = new_matrix(x.rows, x.columns)
    job.x, job.to = x, destination(out, x.rows, x.columns, shift, row_scale, column_scale)
    job.run(x.rows, 1 + (1 << 14) // (x.columns + 1), threads_for(10.0 * x.rows * x.columns))
    return out


cdef class Interpolating(Job):
    cdef matrix x, knots, heights, out
    cdef const ptrdiff_t *columns

    cdef void work(self, ptrdiff_t first, ptrdiff_t stop, int _worker) noexcept nogil:
        """The rows of a tile take each step of the bisection together, so that none waits for its last one."""
        cdef double[TILE_ROWS] values
        cdef ptrdiff_t[TILE_ROWS] below
        cdef ptrdiff_t k, i, j, left, half, last = self.knots.columns - 1
        x, out = rows_of(self.x, first, stop), rows_of(self.out, first, stop)
        for k in range(out.columns):
            knots, heights = row_of(self.knots, k), row_of(self.heights, k)
            for i in range(x.rows):
                values[i], below[i] = min(max(row_of(x, i)[self.columns[k]], knots[0]), knots[last]), 0
            left = last
            while left > 1:
                half = left // 2
                left -= half
                for i in range(x.rows):
                    below[i] += half * (knots[below[i] + half] < values[i])
            for i in range(x.rows):
                j = below[i]
                row_of(out, i)[k] = heights[j] + (heights[j + 1] - heights[j]) * (
                    (values[i] - knots[j]) / max(knots[j + 1] - knots[j], DBL_MIN))


def interpolate(cnp.ndarray X, columns, cnp.ndarray knots, cnp.ndarray heights):
    job = Interpolating()
    job.x, job.knots = doubles_of(X), doubles_of(knots)
    job.heights, chosen = doubles_of(heights, job.knots.columns), positions_below(columns, job.x.columns)
    cdef ptrdiff_t count = cnp.PyArray_SIZE(chosen)
    require(job.knots.rows == job.heights.rows == count and job.knots.columns > 1,
            "expected two or more knots and heights for each column")
    out = new_matrix(job.x.rows, count)
    job.out, job.columns = matrix_of(out), <ptrdiff_t *>chosen.data
    job.run(job.x.rows, TILE_ROWS, threads_for(100.0 * job.x.rows * count))
    return out


cdef class Squashing(Job):
    cdef matrix x, squashed, slopes, moments
    cdef const ptrdiff_t *chosen
    cdef const double *locations
    cdef const double *knees

    cdef void work(self, ptrdiff_t k, ptrdiff_t _stop, int _worker) noexcept nogil:
        cdef ptrdiff_t i, n = self.x.columns
        cdef double center = 0, squares = 0, shared = 0, location = self.locations[k], factor = 1 / self.knees[k]
        x, out, slope = row_of(self.x, self.chosen[k]), row_of(self.squashed, k), row_of(self.slopes, k)
        for i in range(n):
            out[i] = (x[i] - location) * factor
            slope[i] = -out[i] / sqrt(1 + out[i] * out[i])
        tiles_for(8).activate(ELM_ASINH, out, n)
        for i in range(n):
            center += out[i]
        center /= n
        for i in range(n):
            out[i] -= center
            squares += out[i] * out[i]
            shared += out[i] * slope[i]
        factor = sqrt(n / squares)
        for i in range(n):
            slope[i] = (slope[i] - out[i] * (shared / squares)) * factor
            out[i] *= factor
        put(self.moments, 0, k, center)
        put(self.moments, 1, k, 1 / factor)


def squash(cnp.ndarray columns, chosen, locations, knees):
    job, x, places = Squashing(), doubles_of(columns), np.arange(len(columns))[chosen]
    cdef ptrdiff_t count = len(places)
    squashed, slopes, moments = new_matrix(count, x.columns), new_matrix(count, x.columns), new_matrix(2, count)
    job.x, job.squashed, job.slopes, job.moments = x, matrix_of(squashed), matrix_of(slopes), matrix_of(moments)
    job.chosen = job.positions(places, x.rows)
    job.locations, job.knees = numbers_of(locations, count), numbers_of(knees, count)
    job.run(count, 1, threads_for(100.0 * count * x.columns))
    return squashed, slopes, moments


cdef class Joining(Job):
    cdef matrix left, right, out
    cdef const cnp.npy_bool *squashed

    cdef void work(self, ptrdiff_t first, ptrdiff_t stop, int _worker) noexcept nogil:
        cdef double[BAND_ROWS] values
        cdef ptrdiff_t i, k
        out = rows_of(self.out, first, stop)
        for i in range(out.rows):
            copy_row(self.left, first + i, out, i)
            copy_row(self.right, first + i, columns_of(out, self.left.columns, out.columns), i)
        for k in range(out.columns if self.squashed else 0):
            if self.squashed[k]:
                for i in range(out.rows):
                    values[i] = row_of(out, i)[k]
                tiles_for(8).activate(ELM_ASINH, values, out.rows)
                for i in range(out.rows):
                    row_of(out, i)[k] = values[i]


def join_columns(cnp.ndarray left, cnp.ndarray right, cnp.ndarray squashed=None):
    job = Joining()
    job.left, job.right = doubles_of(left), doubles_of(right)
    require(job.right.rows == job.left.rows, "expected the same rows on both sides")
    out = new_matrix(job.left.rows, job.left.columns + job.right.columns)
    job.out = matrix_of(out)
    if squashed is not None:
        job.squashed = <cnp.npy_bool *>job.keep(np.ascontiguousarray(squashed, bool).reshape(job.out.columns))
    job.run(job.out.rows, BAND_ROWS, threads_for(20.0 * job.out.rows * job.out.columns))
    return out
