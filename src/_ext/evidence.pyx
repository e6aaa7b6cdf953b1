"""The marginal likelihoods of patches of rows, with their derivatives: one task for each patch, without the GIL."""

cimport numpy as cnp
from libc.stddef cimport ptrdiff_t

cimport blas
from common cimport (doubles_of, import_runtime, matrix, new_matrix, numbers_of, part, round_up, run, runtime,
                     vector_of)
from tiles cimport ELM_ABSOLUTES, ELM_MISMATCHES, ELM_PRODUCTS, ELM_SQUARES, chain_scales, elm_scale

import numpy as np

cnp.import_array()
import_runtime()


cdef extern from "likelihood.h" nogil:
    enum:
        ELM_BENDS

    ctypedef struct elm_column:
        int gap
        double weight
        const double *values

    ctypedef struct elm_term:
        const elm_column *columns
        const elm_scale *scales
        int n_columns, n_scales, tied

    ctypedef struct elm_process:
        const elm_term *terms
        int n_terms, n_targets, fit_intercept
        ptrdiff_t n_parameters, n_rows
        const double *targets
        const double *noise
        double *duals
        double *precision

    ctypedef struct elm_patch:
        const ptrdiff_t *rows
        ptrdiff_t count
        double *traces
        double *whitened

    ctypedef struct elm_likelihood:
        ptrdiff_t scratch_bytes(const elm_process *, ptrdiff_t) noexcept nogil
        int evaluate(const elm_process *, elm_patch, void *) noexcept nogil

    const elm_likelihood *likelihood_tables[3][2]


PRODUCTS, SQUARES, ABSOLUTES, MISMATCHES, BENDS = ELM_PRODUCTS, ELM_SQUARES, ELM_ABSOLUTES, ELM_MISMATCHES, ELM_BENDS


cdef struct summing:
    const elm_likelihood *table
    elm_process process
    const ptrdiff_t *rows
    const ptrdiff_t *ends
    matrix scratch, whitened  # a row for each worker
    matrix traces, grams  # rows for each patch, so that the sums do not depend on the threads
    bint failed


cdef void evaluate_patch(void *context, ptrdiff_t index, int worker) noexcept nogil:
    cdef summing *s = <summing *>context
    cdef ptrdiff_t start = s.ends[index - 1] if index else 0, count = s.ends[index] - start, size = s.traces.columns, t
    cdef ptrdiff_t n_targets = s.process.n_targets
    cdef matrix whitened = matrix(part(s.whitened, worker, 1, 0, 1).data, n_targets * size, count, count, 8)
    cdef elm_patch patch = elm_patch(s.rows + start, count, <double *>part(s.traces, index, 1, 0, 1).data,
                                     <double *>whitened.data)
    cdef void *scratch = <void *>round_up(<ptrdiff_t>part(s.scratch, worker, 1, 0, 1).data, 64)
    if s.failed or not s.table.evaluate(&s.process, patch, scratch):
        s.failed = True
        return
    for t in range(n_targets):
        blas.syrk(1, part(whitened, t * size, size, 0, count), False, 0,
                  part(s.grams, (index * n_targets + t) * size, size, 0, size))


cdef void *allocate(list held, ptrdiff_t size) except NULL:
    held.append(np.empty(size // 8 + 1))
    return cnp.PyArray_DATA(held[len(held) - 1])


cdef ptrdiff_t describe(elm_term *term, list held, ptrdiff_t n_rows, list columns, gammas, weights,
                        bint tied) except -1:
    """Returns the number of the term's parameters."""
    cdef elm_column *described = <elm_column *>allocate(held, len(columns) * sizeof(elm_column))
    cdef elm_scale *scales = <elm_scale *>allocate(held, len(gammas) * sizeof(elm_scale))
    cdef ptrdiff_t k, n_parameters = tied + len(gammas)
    cdef int gap
    for k, (gap, weight, values) in enumerate(columns):
        if not ELM_PRODUCTS <= gap < ELM_BENDS + (k > 0):
            raise ValueError("expected a known gap, and a column before each bend")
        described[k] = elm_column(gap, weight, numbers_of(values, n_rows))
        n_parameters += not tied or gap == ELM_BENDS
    term[0] = elm_term(described, scales, len(columns), chain_scales(scales, gammas, weights), tied)
    return n_parameters


cdef class Patches:
    cdef cnp.ndarray rows, ends, scratch
    cdef ptrdiff_t largest, highest

    def __cinit__(self, patches):
        sizes = [len(rows) for rows in patches]
        self.rows, self.ends = np.concatenate(patches, dtype=np.intp), np.cumsum(sizes, dtype=np.intp)
        if min(sizes) < 1 or self.rows.min() < 0:
            raise ValueError("expected the positions of some rows in each patch")
        self.largest, self.highest, self.scratch = max(sizes), self.rows.max(), new_matrix(0, 0)

    def evaluate(self, list terms not None, cnp.ndarray targets not None, cnp.ndarray noise not None,
                 bint fit_intercept, bint leave_one_out, bint differentiate, dtype):
        cdef summing s
        cdef list held = []
        cdef ptrdiff_t n_rows = len(noise), n_targets = len(targets), n_patches = len(self.ends), size = 1, index
        cdef elm_term *described = <elm_term *>allocate(held, len(terms) * sizeof(elm_term))
        for index, (columns, gammas, weights, tied) in enumerate(terms):
            size += differentiate * describe(described + index, held, n_rows, columns, gammas, weights, tied)
        if self.highest >= n_rows:
            raise IndexError("no such row")
        duals, precision = np.zeros((n_targets, n_rows)), np.zeros(n_rows) if leave_one_out else None
        s.process = elm_process(described, len(terms), n_targets, fit_intercept, size - 1, n_rows,
                                vector_of(targets, n_targets * n_rows), vector_of(noise, n_rows),
                                vector_of(duals, n_targets * n_rows), vector_of(precision, n_rows))
        s.table = likelihood_tables[runtime.isa][<bint>(np.dtype(dtype) == np.float32)]
        cdef int threads = min(runtime.thread_limit(), n_patches)
        cdef ptrdiff_t needed = s.table.scratch_bytes(&s.process, self.largest) // 8 + 8
        # The scratch is kept, because the first touch of fresh memory costs as much as a patch.
        if self.scratch.shape[0] < threads or self.scratch.shape[1] < needed:
            self.scratch = new_matrix(threads, needed)
        whitened, traces = new_matrix(threads, n_targets * size * self.largest), new_matrix(n_patches, size)
        grams = np.zeros((n_patches, n_targets, size, size))
        s.scratch, s.whitened, s.traces = doubles_of(self.scratch), doubles_of(whitened), doubles_of(traces)
        s.grams, s.failed = doubles_of(grams.reshape(-1, size)), False
        s.rows, s.ends = <ptrdiff_t *>cnp.PyArray_DATA(self.rows), <ptrdiff_t *>cnp.PyArray_DATA(self.ends)
        run(evaluate_patch, &s, n_patches, threads)
        if s.failed:
            return None
        lower = grams.sum(axis=0)
        return traces.sum(axis=0), lower + np.tril(lower, -1).transpose(0, 2, 1), duals, precision
