"""Fuzzy c-regression's loop and its gate's derivatives, each step one fused pass over tiles of rows.

A step on few rows takes microseconds, so the small solves are here too: from Python they would cost ten times the pass.
"""

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.float cimport DBL_EPSILON
from libc.math cimport exp, sqrt
from libc.stddef cimport ptrdiff_t
from libc.string cimport memcpy, memset

cimport blas
from common cimport (count_blocks, doubles_of, import_runtime, matrix, new_matrix, part, round_up, run, runtime,
                     threads_for, vector_of)

import numpy as np

cnp.import_array()
import_runtime()


cdef extern from "memberships.h" nogil:
    enum:
        ELM_LINE
        ELM_LINE_STEP

    ctypedef struct elm_memberships:
        void gather(const double *, ptrdiff_t, ptrdiff_t, ptrdiff_t, ptrdiff_t, double *) noexcept nogil
        void errors(const double *, ptrdiff_t, const double *, ptrdiff_t, ptrdiff_t, ptrdiff_t, double *) noexcept nogil
        void share(double *, ptrdiff_t, double, int, ptrdiff_t, double *) noexcept nogil
        double loss(const double *, double, ptrdiff_t, double *) noexcept nogil
        void add_moments(const double *, ptrdiff_t, const double *, const double *, ptrdiff_t, double *) noexcept nogil
        double gate(double *, ptrdiff_t, const double *, ptrdiff_t, const double *, ptrdiff_t, double *,
                    double *) noexcept nogil
        void curvature(const double *, const double *, ptrdiff_t, ptrdiff_t, ptrdiff_t, double *) noexcept nogil

    const elm_memberships *memberships_tables[3][2]


cdef enum:
    MOST_LANES = 64
    MIXED_ROWS = 2048
    MOST_PARTIAL_SUMS = 1 << 22  # over all lanes, unless that leaves fewer than FEW_LANES
    FEW_LANES = 4
    MOST_SUMS_PER_TASK = 1 << 24  # over its tiles: Ctrl-C is seen between tasks
    WIDE = 192  # from this many lines on, BLAS's cache blocking pays for a weighted copy of the tile

cdef double NO_WEIGHT = 1e-200


# One worker's lines: ones, the columns and the targets; then one per model, the weights and a spare; then,
# for a wide tile, room for its weighted copy.
cdef struct tile:
    ptrdiff_t start, rows, length
    double *lines
    double *models
    double *weights
    double *spare


ctypedef void (*tile_task)(sweep *s, tile *t, double *sums) noexcept nogil

# Each lane of tiles has its own sums. Lanes depend on the shapes alone, so results do not depend on the threads.
cdef struct sweep:
    const elm_memberships *steps
    tile_task task
    matrix z, y, per_model
    const double *weights
    double *coefficients
    double *costs
    double fuzziness, bandwidth
    ptrdiff_t n_models, width, size  # width counts the ones and the columns, size the targets too
    ptrdiff_t n_lanes, n_sums, scratch_stride
    ptrdiff_t first_tile, n_tiles  # of the present run
    bint gathered  # the rows are one tile, and still lie in the scratch
    double *scratch
    double *sums


cdef inline void gather(sweep *s, tile *t, matrix x, double *lines) noexcept nogil:
    s.steps.gather(<double *>x.data + t.start * x.stride, x.stride, t.rows, x.columns, t.length, lines)


cdef void scatter(tile *t, const double *lines, matrix out) noexcept nogil:
    cdef ptrdiff_t i, j
    for j in range(out.columns):
        for i in range(t.rows):
            (<double *>out.data)[(t.start + i) * out.stride + j] = lines[j * ELM_LINE + i]


cdef void sweep_lane(void *context, ptrdiff_t lane, int worker) noexcept nogil:
    cdef sweep *s = <sweep *>context
    cdef ptrdiff_t index, i
    cdef double *sums = s.sums + lane * s.n_sums
    cdef tile t
    t.lines = s.scratch + worker * s.scratch_stride
    t.models = t.lines + s.size * ELM_LINE
    t.weights = t.models + s.n_models * ELM_LINE
    t.spare = t.weights + ELM_LINE
    if s.first_tile == 0:
        memset(sums, 0, 8 * s.n_sums)
    for i in range(ELM_LINE):
        t.lines[i] = 1
    for index in range(s.n_tiles * lane // s.n_lanes, s.n_tiles * (lane + 1) // s.n_lanes):
        t.start = (s.first_tile + index) * ELM_LINE
        t.rows = min(<ptrdiff_t>ELM_LINE, s.z.rows - t.start)
        t.length = round_up(t.rows, ELM_LINE_STEP)
        if not s.gathered:
            gather(s, &t, s.z, t.lines + ELM_LINE)
            gather(s, &t, s.y, t.lines + s.width * ELM_LINE)
        memcpy(t.weights, s.weights + t.start if s.weights else <const double *>t.lines, 8 * t.rows)
        memset(t.weights + t.rows, 0, 8 * (t.length - t.rows))
        s.task(s, &t, sums)


cdef class Sweep:
    """A sweep and its buffers."""

    cdef sweep s
    cdef int threads
    cdef cnp.ndarray scratch, sums

    cdef begin(self, tile_task task, cnp.ndarray Z, cnp.ndarray Y, cnp.ndarray weights, ptrdiff_t n_models,
               ptrdiff_t n_sums):
        cdef sweep *s = &self.s
        s.steps, s.task, s.z, s.y = memberships_tables[runtime.isa][0], task, doubles_of(Z), doubles_of(Y)
        if s.y.rows != s.z.rows or n_models < 1:
            raise ValueError("expected the same rows throughout, and at least one model")
        s.weights = vector_of(weights, s.z.rows)
        s.n_models, s.width, s.size = n_models, 1 + s.z.columns, 1 + s.z.columns + s.y.columns
        s.n_sums = round_up(n_sums, 8)
        s.n_lanes = min(max(MOST_PARTIAL_SUMS // (n_sums + 1), <ptrdiff_t>FEW_LANES), <ptrdiff_t>MOST_LANES)
        s.n_lanes = max(1, min(s.n_lanes, count_blocks(s.z.rows, 2 * ELM_LINE)))
        self.threads = min(s.n_lanes, threads_for(s.z.rows * (n_sums + n_models * (2.0 * s.size + 40))))
        s.scratch_stride = (s.size * (1 + (s.size >= WIDE)) + n_models + 2) * ELM_LINE
        self.scratch = np.zeros(self.threads * s.scratch_stride + 8)
        s.scratch = <double *>round_up(<ptrdiff_t>cnp.PyArray_DATA(self.scratch), 64)
        self.sums = new_matrix(s.n_lanes, s.n_sums)
        s.sums = <double *>cnp.PyArray_DATA(self.sums)

    cdef int go(self) except -1:
        """Leaves the total in the first lane's sums."""
        cdef sweep *s = &self.s
        cdef ptrdiff_t lane, k, n_tiles = count_blocks(s.z.rows, ELM_LINE)
        cdef ptrdiff_t per_run = s.n_lanes * (1 + MOST_SUMS_PER_TASK // (s.n_sums + s.size))
        for k in range(max(1, count_blocks(n_tiles, per_run))):
            s.first_tile, s.n_tiles = k * per_run, min(per_run, n_tiles - k * per_run)
            run(sweep_lane, s, s.n_lanes, self.threads)
        for lane in range(1, s.n_lanes):
            for k in range(s.n_sums):
                s.sums[k] += s.sums[lane * s.n_sums + k]
        return 0

    cdef cnp.ndarray total(self, ptrdiff_t start, tuple shape):
        cdef cnp.ndarray out = np.empty(shape)
        memcpy(cnp.PyArray_DATA(out), self.s.sums + start, 8 * cnp.PyArray_SIZE(out))
        return out


cdef void add_wide_moments(tile *t, ptrdiff_t size, const double *shares, double *sums) noexcept nogil:
    cdef double *weighted = t.spare + ELM_LINE
    cdef ptrdiff_t j, k
    for k in range(t.rows):
        t.spare[k] = sqrt(t.weights[k] * shares[k])
    for j in range(size):
        for k in range(t.rows):
            weighted[j * ELM_LINE + k] = t.spare[k] * t.lines[j * ELM_LINE + k]
    cdef matrix lines = matrix(<char *>weighted, size, t.rows, ELM_LINE, 8)
    blas.syrk(1, lines, False, 1, matrix(<char *>sums, size, size, size, 8))


cdef void add_all_moments(sweep *s, tile *t, double *sums) noexcept nogil:
    cdef ptrdiff_t i
    for i in range(s.n_models):
        if s.size >= WIDE:
            add_wide_moments(t, s.size, t.models + i * ELM_LINE, sums)
        else:
            s.steps.add_moments(t.lines, s.size, t.weights, t.models + i * ELM_LINE, t.length, sums)
        sums += s.size * s.size


cdef void measure_tile(sweep *s, tile *t, double *sums) noexcept nogil:
    gather(s, t, s.per_model, t.models)
    add_all_moments(s, t, sums)


cdef void step_tile(sweep *s, tile *t, double *sums) noexcept nogil:
    """The sums are the loss, then the moments."""
    s.steps.errors(t.lines, s.width, s.coefficients, s.n_models, s.y.columns, t.length, t.models)
    s.steps.share(t.models, s.n_models, s.fuzziness, True, t.length, t.spare)
    sums[0] += s.steps.loss(t.spare, s.bandwidth, t.length, t.weights)
    add_all_moments(s, t, sums + 1)


cdef void errors_tile(sweep *s, tile *t, double *_sums) noexcept nogil:
    s.steps.errors(t.lines, s.width, s.coefficients, s.n_models, s.y.columns, t.length, t.models)
    scatter(t, t.models, s.per_model)


cdef void share_tile(sweep *s, tile *t, double *_sums) noexcept nogil:
    """The errors come in as the columns."""
    s.steps.share(t.lines + ELM_LINE, s.n_models, s.fuzziness, False, t.length, t.spare)
    scatter(t, t.lines + ELM_LINE, s.per_model)
    memcpy(s.costs + t.start, t.spare, 8 * t.rows)


cdef void gate_tile(sweep *s, tile *t, double *sums) noexcept nogil:
    """The likelihoods come in as the targets. The sums are the loss, the gradient, then each pair's curvature."""
    cdef ptrdiff_t i, j
    sums[0] += s.steps.gate(t.lines, s.width, s.coefficients, s.n_models, t.weights, t.length, t.models, sums + 1)
    sums += 1 + s.n_models * s.width
    for i in range(s.n_models):
        for j in range(i):
            s.steps.curvature(t.models, t.lines + s.width * ELM_LINE, i, j, t.length, t.spare)
            s.steps.add_moments(t.lines, s.width, t.weights, t.spare, t.length, sums)
            sums += s.width * s.width


cdef bint factor_scatter(const double *moments, ptrdiff_t size, double ridge, matrix lower) noexcept nogil:
    """False if a pivot is at rounding level, where Cholesky can succeed with a meaningless answer."""
    cdef ptrdiff_t p = lower.rows, i, j
    cdef double *out = <double *>lower.data
    cdef const double *row
    cdef double mean
    for i in range(p):
        row = moments + (i + 1) * size
        mean = row[0] / moments[0]
        for j in range(i + 1):
            out[i * p + j] = row[j + 1] - mean * moments[(j + 1) * size]
        out[i * p + i] += ridge
    if not blas.potrf(lower):
        return False
    for i in range(p):
        if not out[i * p + i] * out[i * p + i] > 100 * size * DBL_EPSILON * moments[(i + 1) * (size + 1)]:
            return False
    return True


cdef double solve_model(const double *moments, ptrdiff_t size, double alpha, matrix lower, double *out) noexcept nogil:
    """Write one model's (targets, width) coefficients, and return their squared norm without the intercepts."""
    cdef ptrdiff_t p = lower.rows, j, t
    cdef double largest = 0, extra = 0, norm = 0, mean
    cdef const double *row
    memset(out, 0, 8 * (size - p - 1) * (p + 1))
    if not moments[0] > NO_WEIGHT:
        return 0
    for j in range(1, p + 1):
        largest = max(largest, moments[j * (size + 1)])
    # A model with too few rows is singular. The least ridge that mends it gives the minimum-norm solution.
    while extra < largest and not factor_scatter(moments, size, alpha + extra, lower):
        extra = max(100 * extra, 1e-12 * largest, NO_WEIGHT)
    for t in range(p + 1, size):
        row = moments + t * size
        out[0] = mean = row[0] / moments[0]
        if extra < largest:
            for j in range(1, p + 1):
                out[j] = row[j] - mean * moments[j * size]
            blas.trsv(out + 1, lower, True)
            blas.trsv(out + 1, lower, False)
            for j in range(1, p + 1):
                out[0] -= out[j] * (moments[j * size] / moments[0])
                norm += out[j] * out[j]
        out += p + 1
    return norm


cdef struct solving:
    sweep *s
    double alpha
    matrix factors  # one square per worker
    double *norms


cdef void solve_one(void *context, ptrdiff_t i, int worker) noexcept nogil:
    cdef solving *v = <solving *>context
    cdef sweep *s = v.s
    cdef matrix lower = part(v.factors, worker * s.z.columns, s.z.columns, 0, s.z.columns)
    v.norms[i] = solve_model(s.sums + 1 + i * s.size * s.size, s.size, v.alpha, lower,
                             s.coefficients + i * s.y.columns * s.width)


def weighted_moments(cnp.ndarray Z not None, cnp.ndarray Y not None, cnp.ndarray weights, cnp.ndarray shares not None):
    cdef Sweep one = Sweep()
    one.s.per_model = doubles_of(shares)
    cdef ptrdiff_t n_models = one.s.per_model.columns, size = 1 + doubles_of(Z).columns + doubles_of(Y).columns
    one.begin(measure_tile, Z, Y, weights, n_models, n_models * size * size)
    if one.s.per_model.rows != one.s.z.rows:
        raise ValueError("expected one row of shares per row")
    one.go()
    return one.total(0, (n_models, size, size))


def alternate(cnp.ndarray Z not None, cnp.ndarray Y not None, cnp.ndarray weights, cnp.ndarray moments not None,
              double fuzziness, double alpha, double bandwidth, ptrdiff_t max_iter, double tol):
    cdef Sweep one = Sweep()
    cdef sweep *s = &one.s
    cdef ptrdiff_t n_models = len(moments), size = 1 + doubles_of(Z).columns + doubles_of(Y).columns, i
    one.begin(step_tile, Z, Y, weights, n_models, 1 + n_models * size * size)
    memcpy(s.sums + 1, vector_of(moments, n_models * size * size), 8 * n_models * size * size)
    cdef cnp.ndarray coefficients = np.zeros((n_models, s.y.columns, s.width))
    cdef int threads = min(n_models, threads_for(n_models * s.z.columns ** 3.0 / 3))
    factors, norms = new_matrix(threads * s.z.columns, s.z.columns), np.empty(n_models)
    cdef solving solves = solving(s, alpha, doubles_of(factors), vector_of(norms, n_models))
    s.coefficients, s.fuzziness, s.bandwidth = <double *>cnp.PyArray_DATA(coefficients), fuzziness, bandwidth
    cdef double norm, objective = 0, previous
    cdef list objectives = []
    for _ in range(max_iter):
        run(solve_one, &solves, n_models, threads)
        norm = 0
        for i in range(n_models):
            norm += solves.norms[i]
        one.go()
        s.gathered = s.z.rows <= ELM_LINE
        PyErr_CheckSignals()
        previous, objective = objective, s.sums[0] + alpha * norm
        objectives.append(objective)
        if tol > 0 and len(objectives) > 1 and previous - objective <= tol * objective:
            break
    return coefficients, one.total(1, (n_models, size, size)), objectives


def squared_errors(cnp.ndarray Z not None, cnp.ndarray Y not None, cnp.ndarray coefficients not None):
    cdef Sweep one = Sweep()
    one.begin(errors_tile, Z, Y, None, len(coefficients), 0)
    one.s.coefficients = vector_of(coefficients, one.s.n_models * one.s.y.columns * one.s.width)
    errors = new_matrix(one.s.z.rows, one.s.n_models)
    one.s.per_model = doubles_of(errors)
    one.go()
    return errors


def share_out(cnp.ndarray errors not None, double fuzziness):
    cdef Sweep one = Sweep()
    one.s.per_model = doubles_of(errors)
    if not cnp.PyArray_ISWRITEABLE(errors):
        raise ValueError("expected a writable array")
    one.begin(share_tile, errors, new_matrix(len(errors), 0), None, one.s.per_model.columns, 0)
    costs = np.empty(len(errors))
    one.s.costs, one.s.fuzziness = vector_of(costs, len(errors)), fuzziness
    one.go()
    return errors, costs


def gate_derivatives(cnp.ndarray Z not None, cnp.ndarray likelihoods not None, cnp.ndarray weights,
                     cnp.ndarray coefficients not None):
    cdef Sweep one = Sweep()
    cdef ptrdiff_t n_models = doubles_of(likelihoods).columns, width = 1 + doubles_of(Z).columns, i, j, a, b
    cdef ptrdiff_t order = n_models * width
    one.begin(gate_tile, Z, likelihoods, weights, n_models, 1 + order + n_models * (n_models - 1) // 2 * width * width)
    one.s.coefficients = vector_of(coefficients, order)
    one.go()
    cdef cnp.ndarray hessian = np.zeros((order, order))
    cdef double *out = <double *>cnp.PyArray_DATA(hessian)
    cdef const double *pair = one.s.sums + 1 + order
    for i in range(0, order, width):
        for j in range(0, i, width):
            for a in range(width):
                for b in range(a + 1):
                    out[(i + a) * order + i + b] += pair[a * width + b]
                    out[(j + a) * order + j + b] += pair[a * width + b]
                    out[(i + a) * order + j + b] = out[(i + b) * order + j + a] = -pair[a * width + b]
            pair += width * width
    return one.s.sums[0], one.total(1, (order,)), hessian


cdef struct mixing:
    matrix scores, outputs, out


cdef void mix_rows(void *context, ptrdiff_t index, int _worker) noexcept nogil:
    cdef mixing *m = <mixing *>context
    cdef ptrdiff_t n_models = m.scores.columns, n_outputs = m.out.columns, row, i, t
    cdef double most, share, total
    cdef double *scores
    cdef double *outputs
    cdef double *out
    for row in range(index * MIXED_ROWS, min((index + 1) * MIXED_ROWS, m.out.rows)):
        scores = <double *>m.scores.data + row * m.scores.stride
        outputs = <double *>m.outputs.data + row * m.outputs.stride
        out = <double *>m.out.data + row * m.out.stride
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


def mix(cnp.ndarray scores not None, cnp.ndarray outputs not None):
    cdef mixing m
    m.scores, m.outputs = doubles_of(scores), doubles_of(outputs)
    if m.scores.rows != m.outputs.rows or m.scores.columns == 0 or m.outputs.columns % m.scores.columns:
        raise ValueError("expected as many outputs for each score")
    out = np.zeros((m.scores.rows, m.outputs.columns // m.scores.columns))
    m.out = doubles_of(out)
    run(mix_rows, &m, count_blocks(m.out.rows, MIXED_ROWS), threads_for(100.0 * m.out.rows * m.outputs.columns))
    return out
