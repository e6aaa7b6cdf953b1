"""The marginal likelihoods of patches of rows, with their derivatives: one task for each patch, without the GIL."""

include "prelude.pxi"

cimport blas
from tiles cimport ELM_ABSOLUTES, ELM_MISMATCHES, ELM_PRODUCTS, ELM_SQUARES, chain_scales, elm_scale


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
        ptrdiff_t scratch_bytes(const elm_process *, ptrdiff_t) nogil
        int evaluate(const elm_process *, elm_patch, void *) nogil

    const elm_likelihood *likelihood_tables[3][2]


PRODUCTS, SQUARES, ABSOLUTES, MISMATCHES, BENDS = ELM_PRODUCTS, ELM_SQUARES, ELM_ABSOLUTES, ELM_MISMATCHES, ELM_BENDS


cdef class Patches(Job):
    cdef const ptrdiff_t *rows
    cdef const ptrdiff_t *starts
    cdef ptrdiff_t n_patches, largest, highest
    cdef cnp.ndarray memory  # it is kept, because the first touch of fresh memory costs as much as a patch
    # Of the present evaluation.
    cdef const elm_likelihood *likelihood
    cdef elm_process process
    cdef matrix scratch, whitened  # a row for each worker
    cdef matrix traces, grams  # rows for each patch, so that the sums do not depend on the threads
    cdef bint failed

    def __cinit__(self, patches):
        sizes, rows = [len(patch) for patch in patches], np.concatenate(patches, dtype=np.intp)
        require(min(sizes) > 0, "expected the positions of some rows in each patch")
        self.n_patches, self.largest, self.highest, self.memory = len(sizes), max(sizes), rows.max(), new_matrix(0, 0)
        self.rows = self.positions(rows, self.highest + 1)
        self.starts = self.positions(np.cumsum([0, *sizes]), len(rows) + 1)

    cdef void work(self, ptrdiff_t index, ptrdiff_t next_index, int worker) noexcept nogil:
        cdef ptrdiff_t start = self.starts[index], count = self.starts[next_index] - start, size = self.traces.columns
        cdef ptrdiff_t n_targets = self.process.n_targets, t
        patch = elm_patch(self.rows + start, count, row_of(self.traces, index), row_of(self.whitened, worker))
        if self.failed or not self.likelihood.evaluate(&self.process, patch, aligned(row_of(self.scratch, worker))):
            self.failed = True
            return
        for t in range(n_targets):
            blas.syrk(1, contiguous(patch.whitened + t * size * count, size, count), False, 0,
                      contiguous(row_of(self.grams, index) + t * size * size, size, size))

    def evaluate(self, list terms not None, cnp.ndarray targets not None, cnp.ndarray noise not None,
                 bint fit_intercept, bint leave_one_out, bint differentiate, dtype):
        cdef ptrdiff_t n_rows = len(noise), n_targets = len(targets), size = 1, index
        held = Holder()
        described = <elm_term *>held.allocate(len(terms) * sizeof(elm_term))
        for index, (columns, gammas, weights, tied) in enumerate(terms):
            size += differentiate * describe(described + index, held, n_rows, columns, gammas, weights, tied)
        if self.highest >= n_rows:
            raise IndexError("no such row")
        duals, precision = np.zeros((n_targets, n_rows)), np.zeros(n_rows) if leave_one_out else None
        self.process = elm_process(described, len(terms), n_targets, fit_intercept, size - 1, n_rows,
                                   vector_of(targets, n_targets * n_rows), vector_of(noise, n_rows),
                                   vector_of(duals, n_targets * n_rows), vector_of(precision, n_rows))
        self.likelihood = likelihood_tables[runtime.isa][<bint>(np.dtype(dtype) == np.float32)]
        cdef int threads = min(runtime.thread_limit(), self.n_patches)
        cdef ptrdiff_t needed = self.likelihood.scratch_bytes(&self.process, self.largest) // 8 + 8
        if self.memory.shape[0] < threads or self.memory.shape[1] < needed:
            self.memory = new_matrix(threads, needed)
        traces, grams = new_matrix(self.n_patches, size), np.zeros((self.n_patches, n_targets * size * size))
        self.scratch, self.whitened = matrix_of(self.memory), held.new_table(threads, n_targets * size * self.largest)
        self.traces, self.grams, self.failed = matrix_of(traces), matrix_of(grams), False
        self.run(self.n_patches, 1, threads)
        if self.failed:
            return None
        lower = grams.sum(axis=0).reshape(n_targets, size, size)
        return traces.sum(axis=0), lower + np.tril(lower, -1).transpose(0, 2, 1), duals, precision


cdef ptrdiff_t describe(elm_term *term, Holder held, ptrdiff_t n_rows, list columns, gammas, weights,
                        bint tied) except -1:
    """Returns the number of the term's parameters."""
    described = <elm_column *>held.allocate(len(columns) * sizeof(elm_column))
    scales = <elm_scale *>held.allocate(len(gammas) * sizeof(elm_scale))
    cdef ptrdiff_t k, n_parameters = tied + len(gammas)
    cdef int gap
    for k, (gap, weight, values) in enumerate(columns):
        require(ELM_PRODUCTS <= gap < ELM_BENDS + (k > 0), "expected a known gap, and a column before each bend")
        described[k] = elm_column(gap, weight, numbers_of(values, n_rows))
        n_parameters += not tied or gap == ELM_BENDS
    term[0] = elm_term(described, scales, len(columns), chain_scales(scales, gammas, weights), tied)
    return n_parameters
