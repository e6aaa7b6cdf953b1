"""Fuzzy c-regression's loop and its gate's derivatives, each step one fused pass over tiles of rows.

A step on few rows takes microseconds, so the small solves are here too: from Python they would cost ten times the pass.
"""

include "prelude.pxi"

from cpython.exc cimport PyErr_CheckSignals
from libc.float cimport DBL_EPSILON
from libc.math cimport exp, sqrt

cimport blas


cdef extern from "memberships.h" nogil:
    enum:
        ELM_LINE
        ELM_LINE_STEP

    ctypedef struct elm_lines:
        ptrdiff_t length, width, n_targets, n_models
        double *lines
        double *models
        double *weights
        double *spare
        const double *coefficients

    ctypedef struct elm_memberships:
        void gather(matrix, ptrdiff_t, double *) nogil
        void errors(elm_lines) nogil
        void share(elm_lines, double, int) nogil
        double loss(elm_lines, double) nogil
        void add_moments(elm_lines, ptrdiff_t, const double *, double *) nogil
        void gate(elm_lines, double *) nogil

    const elm_memberships *memberships_tables[3][2]


cdef enum:
    MOST_LANES = 64
    MIXED_ROWS = 2048
    MOST_PARTIAL_SUMS = 1 << 22  # over all lanes, unless that leaves fewer than FEW_LANES
    FEW_LANES = 4
    MOST_SUMS_PER_TASK = 1 << 24  # over its tiles: Ctrl-C is seen between tasks
    WIDE = 192  # from this many lines on, BLAS's cache blocking pays for a weighted copy of the tile

cdef double NO_WEIGHT = 1e-200


cdef void scatter(const double *lines, matrix out) noexcept nogil:
    cdef ptrdiff_t i, j
    for j in range(out.columns):
        for i in range(out.rows):
            row_of(out, i)[j] = lines[j * ELM_LINE + i]


cdef class Sweep(Job):
    """Each lane of tiles has its own sums. Lanes depend on the shapes alone, so results do not depend on the threads.

    A worker's lines are ones, the columns and the targets; then one per model, the weights and a spare; then, for a
    wide tile, room for its weighted copy.
    """

    cdef const elm_memberships *steps
    cdef matrix z, y, per_model, scratch, sums
    cdef const double *weights
    cdef double *coefficients
    cdef ptrdiff_t n_models, width, size  # width counts the ones and the columns, size the targets too
    cdef ptrdiff_t first_tile, n_tiles  # of the present run
    cdef bint gathered  # the rows are one tile, and still lie in the scratch

    def __cinit__(self, cnp.ndarray Z, cnp.ndarray Y, cnp.ndarray weights, ptrdiff_t n_models):
        self.retain((Z, Y, weights))
        self.steps, self.z, self.y = memberships_tables[runtime.isa][0], doubles_of(Z), doubles_of(Y)
        require(self.y.rows == self.z.rows and n_models > 0,
                "expected the same rows throughout, and at least one model")
        self.weights, self.n_models, self.width = vector_of(weights, self.z.rows), n_models, 1 + self.z.columns
        self.size = self.width + self.y.columns

    cdef int make_room(self, ptrdiff_t n_sums) except -1:
        cdef ptrdiff_t lanes = min(max(MOST_PARTIAL_SUMS // (n_sums + 1), <ptrdiff_t>FEW_LANES), <ptrdiff_t>MOST_LANES)
        lanes = max(1, min(lanes, count_blocks(self.z.rows, 2 * ELM_LINE)))
        cdef int threads = min(lanes, threads_for(self.z.rows * (n_sums + self.n_models * (2.0 * self.size + 40))))
        cdef ptrdiff_t stride = (self.size * (1 + (self.size >= WIDE)) + self.n_models + 2) * ELM_LINE
        self.scratch = contiguous(self.zeros(threads * stride), threads, stride)
        self.sums = self.new_table(lanes, round_up(n_sums, 8))
        return 0

    cdef double *add_up(self) except NULL:
        """Returns the total, which takes the place of the first lane's sums."""
        cdef ptrdiff_t lane, k, n_tiles = count_blocks(self.z.rows, ELM_LINE)
        cdef ptrdiff_t per_run = self.sums.rows * (1 + MOST_SUMS_PER_TASK // (self.sums.columns + self.size))
        for k in range(max(1, count_blocks(n_tiles, per_run))):
            self.first_tile, self.n_tiles = k * per_run, min(per_run, n_tiles - k * per_run)
            self.run(self.sums.rows, 1, self.scratch.rows)
        total = row_of(self.sums, 0)
        for lane in range(1, self.sums.rows):
            for k in range(self.sums.columns):
                total[k] += row_of(self.sums, lane)[k]
        return total

    cdef void work(self, ptrdiff_t lane, ptrdiff_t next_lane, int worker) noexcept nogil:
        cdef ptrdiff_t index, first, rows, i
        sums, lines = row_of(self.sums, lane), row_of(self.scratch, worker)
        weights = lines + (self.size + self.n_models) * ELM_LINE
        t = elm_lines(0, self.width, self.y.columns, self.n_models, lines, lines + self.size * ELM_LINE, weights,
                      weights + ELM_LINE, self.coefficients)
        if self.first_tile == 0:
            memset(sums, 0, 8 * self.sums.columns)
        for i in range(ELM_LINE):
            lines[i] = 1
        for index in range(self.n_tiles * lane // self.length, self.n_tiles * next_lane // self.length):
            first = (self.first_tile + index) * ELM_LINE
            rows = min(<ptrdiff_t>ELM_LINE, self.z.rows - first)
            t.length = round_up(rows, ELM_LINE_STEP)
            if not self.gathered:
                self.gather(self.z, first, t, lines + ELM_LINE)
                self.gather(self.y, first, t, lines + self.width * ELM_LINE)
            memcpy(weights, self.weights + first if self.weights else <const double *>lines, 8 * rows)
            memset(weights + rows, 0, 8 * (t.length - rows))
            self.on_tile(t, first, rows, sums)

    cdef void gather(self, matrix x, ptrdiff_t first, elm_lines t, double *lines) noexcept nogil:
        self.steps.gather(rows_of(x, first, first + ELM_LINE), t.length, lines)

    cdef void add_moments(self, elm_lines t, ptrdiff_t rows, double *sums) noexcept nogil:
        """Each model's, with its line as the shares."""
        cdef ptrdiff_t i, j, k, size = self.size
        weighted = matrix(<char *>(t.spare + ELM_LINE), size, rows, ELM_LINE, 8)
        for i in range(t.n_models):
            shares, moments = t.models + i * ELM_LINE, sums + i * size * size
            if size < WIDE:
                self.steps.add_moments(t, size, shares, moments)
                continue
            for k in range(rows):
                t.spare[k] = sqrt(t.weights[k] * shares[k])
            for j in range(size):
                for k in range(rows):
                    row_of(weighted, j)[k] = t.spare[k] * t.lines[j * ELM_LINE + k]
            blas.syrk(1, weighted, False, 1, contiguous(moments, size, size))

    cdef void on_tile(self, elm_lines t, ptrdiff_t first, ptrdiff_t rows, double *sums) noexcept nogil:
        """By itself, a sweep measures the moments under given shares."""
        self.gather(self.per_model, first, t, t.models)
        self.add_moments(t, rows, sums)


cdef cnp.ndarray copied(const double *values, tuple shape):
    cdef cnp.ndarray out = np.empty(shape)
    memcpy(out.data, values, cnp.PyArray_NBYTES(out))
    return out


def weighted_moments(Z, Y, weights, cnp.ndarray shares):
    per_model = doubles_of(shares)
    job = Sweep(Z, Y, weights, per_model.columns)
    require(per_model.rows == job.z.rows, "expected one row of shares per row")
    job.per_model = per_model
    job.make_room(job.n_models * job.size * job.size)
    return copied(job.add_up(), (job.n_models, job.size, job.size))


cdef bint factor_scatter(matrix moments, double ridge, matrix lower) noexcept nogil:
    """False if a pivot is at rounding level, where Cholesky can succeed with a meaningless answer."""
    cdef ptrdiff_t i, j
    for i in range(lower.rows):
        row, out = row_of(moments, i + 1), row_of(lower, i)
        mean = row[0] / entry(moments, 0, 0)
        for j in range(i + 1):
            out[j] = row[j + 1] - mean * entry(moments, j + 1, 0)
        out[i] += ridge
    if not blas.potrf(lower):
        return False
    for i in range(lower.rows):
        if not entry(lower, i, i) ** 2 > 100 * moments.rows * DBL_EPSILON * entry(moments, i + 1, i + 1):
            return False
    return True


cdef double solve_model(matrix moments, double alpha, matrix lower, double *out) noexcept nogil:
    """Write one model's (targets, width) coefficients, and return their squared norm without the intercepts."""
    cdef ptrdiff_t width = 1 + lower.rows, j, t
    cdef double weight = entry(moments, 0, 0), largest = 0, extra = 0, norm = 0, mean
    memset(out, 0, 8 * (moments.rows - width) * width)
    if not weight > NO_WEIGHT:
        return 0
    for j in range(1, width):
        largest = max(largest, entry(moments, j, j))
    # A model with too few rows is singular. The least ridge that mends it gives the minimum-norm solution.
    while extra < largest and not factor_scatter(moments, alpha + extra, lower):
        extra = max(100 * extra, 1e-12 * largest, NO_WEIGHT)
    for t in range(width, moments.rows):
        out[0] = mean = entry(moments, t, 0) / weight
        if extra < largest:
            for j in range(1, width):
                out[j] = entry(moments, t, j) - mean * entry(moments, j, 0)
            blas.trsv(out + 1, lower, True)
            blas.trsv(out + 1, lower, False)
            for j in range(1, width):
                out[0] -= out[j] * (entry(moments, j, 0) / weight)
                norm += out[j] * out[j]
        out += width
    return norm


cdef class Stepping(Sweep):
    cdef double fuzziness, bandwidth

    cdef void on_tile(self, elm_lines t, ptrdiff_t _first, ptrdiff_t rows, double *sums) noexcept nogil:
        """The sums are the loss, then the moments."""
        self.steps.errors(t)
        self.steps.share(t, self.fuzziness, True)
        sums[0] += self.steps.loss(t, self.bandwidth)
        self.add_moments(t, rows, sums + 1)


cdef class Solving(Job):
    cdef Sweep step
    cdef double alpha
    cdef matrix factors  # one square per worker
    cdef double *norms

    cdef void work(self, ptrdiff_t i, ptrdiff_t _stop, int worker) noexcept nogil:
        cdef ptrdiff_t size = self.step.size, width = self.step.width
        self.norms[i] = solve_model(contiguous(row_of(self.step.sums, 0) + 1 + i * size * size, size, size), self.alpha,
                                    contiguous(row_of(self.factors, worker), width - 1, width - 1),
                                    self.step.coefficients + i * (size - width) * width)


def alternate(Z, Y, weights, moments, double fuzziness, double alpha, double bandwidth, ptrdiff_t max_iter, double tol):
    step, solves = Stepping(Z, Y, weights, len(moments)), Solving()
    cdef ptrdiff_t n_models = step.n_models, n_moments = n_models * step.size * step.size, p = step.z.columns, i
    step.make_room(1 + n_moments)
    sums, coefficients = row_of(step.sums, 0), np.zeros((n_models, step.y.columns, step.width))
    memcpy(sums + 1, numbers_of(moments, n_moments), 8 * n_moments)
    step.coefficients, step.fuzziness, step.bandwidth = <double *>step.keep(coefficients), fuzziness, bandwidth
    solves.step, solves.alpha, solves.norms = step, alpha, solves.zeros(n_models)
    solves.factors = solves.new_table(min(n_models, threads_for(n_models * p ** 3.0 / 3)), p * p)
    cdef double norm, objective = 0, previous
    objectives = []
    for _ in range(max_iter):
        solves.run(n_models, 1, solves.factors.rows)
        norm = 0
        for i in range(n_models):
            norm += solves.norms[i]
        previous, objective = objective, step.add_up()[0] + alpha * norm
        step.gathered = step.z.rows <= ELM_LINE
        PyErr_CheckSignals()
        objectives.append(objective)
        if tol > 0 and len(objectives) > 1 and previous - objective <= tol * objective:
            break
    return coefficients, copied(sums + 1, (n_models, step.size, step.size)), objectives


cdef class FindingErrors(Sweep):
    cdef void on_tile(self, elm_lines t, ptrdiff_t first, ptrdiff_t rows, double *_sums) noexcept nogil:
        self.steps.errors(t)
        scatter(t.models, rows_of(self.per_model, first, first + rows))


def squared_errors(Z, Y, coefficients):
    job = FindingErrors(Z, Y, None, len(coefficients))
    errors = new_matrix(job.z.rows, job.n_models)
    job.coefficients = numbers_of(coefficients, job.n_models * job.y.columns * job.width)
    job.per_model = matrix_of(errors)
    job.make_room(0)
    job.add_up()
    return errors


cdef class Sharing(Sweep):
    cdef double fuzziness
    cdef double *costs

    cdef void on_tile(self, elm_lines t, ptrdiff_t first, ptrdiff_t rows, double *_sums) noexcept nogil:
        """The errors come in as the columns."""
        t.models = t.lines + ELM_LINE
        self.steps.share(t, self.fuzziness, False)
        scatter(t.models, rows_of(self.z, first, first + rows))
        memcpy(self.costs + first, t.spare, 8 * rows)


def share_out(cnp.ndarray errors, double fuzziness):
    job = Sharing(errors, new_matrix(len(errors), 0), None, matrix_of(errors, True).columns)
    costs = np.empty(job.z.rows)
    job.costs, job.fuzziness = numbers_of(costs, job.z.rows), fuzziness
    job.make_room(0)
    job.add_up()
    return errors, costs


cdef class Gating(Sweep):
    cdef void on_tile(self, elm_lines t, ptrdiff_t _first, ptrdiff_t _rows, double *sums) noexcept nogil:
        self.steps.gate(t, sums)


def gate_derivatives(Z, cnp.ndarray likelihoods, weights, coefficients):
    job = Gating(Z, likelihoods, weights, doubles_of(likelihoods).columns)
    cdef ptrdiff_t width = job.width, order = job.n_models * width, i, j, a, b
    job.coefficients = numbers_of(coefficients, order)
    job.make_room(1 + order + order * (order - width) // 2)
    sums, hessian = job.add_up(), np.zeros((order, order))
    out, pair = matrix_of(hessian), sums + 1 + order
    for i in range(0, order, width):
        for j in range(0, i, width):
            for a in range(width):
                for b in range(a + 1):
                    row_of(out, i + a)[i + b] += pair[b]
                    row_of(out, j + a)[j + b] += pair[b]
                    row_of(out, i + a)[j + b] = row_of(out, i + b)[j + a] = -pair[b]
                pair += width
    return sums[0], copied(sums + 1, (order,)), hessian


cdef class Mixing(Job):
    cdef matrix scores, outputs, out

    cdef void work(self, ptrdiff_t first, ptrdiff_t stop, int _worker) noexcept nogil:
        cdef ptrdiff_t n_models = self.scores.columns, n_outputs = self.out.columns, row, i, t
        cdef double most, share, total
        for row in range(first, stop):
            scores, outputs, out = row_of(self.scores, row), row_of(self.outputs, row), row_of(self.out, row)
            most, total = scores[0], 0
            for i in range(n_models):
                most = max(most, scores[i])
            for i in range(n_models):
                share = exp(scores[i] - most)
                total += share
                for t in range(n_outputs):
                    out[t] += share * outputs[i * n_outputs + t]
            for t in range(n_outputs):
                out[t] /= total


def mix(cnp.ndarray scores, cnp.ndarray outputs):
    m = Mixing()
    m.scores, m.outputs = doubles_of(scores), doubles_of(outputs)
    require(m.scores.rows == m.outputs.rows and m.scores.columns > 0 and m.outputs.columns % m.scores.columns == 0,
            "expected as many outputs for each score")
    out = np.zeros((m.scores.rows, m.outputs.columns // m.scores.columns))
    m.out = doubles_of(out)
    m.run(m.out.rows, MIXED_ROWS, threads_for(100.0 * m.out.rows * m.outputs.columns))
    return out
