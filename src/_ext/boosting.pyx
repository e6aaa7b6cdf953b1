"""Grow boosted trees, and add up their leaves."""

include "prelude.pxi"

from libc.stdint cimport uint8_t


cdef extern from "trees.h" nogil:
    enum:
        TREE_DEPTH, TREE_LEAVES, TREE_BINS, TREE_GROUP, TREE_ROWS

    ctypedef struct elm_grower:
        ptrdiff_t rows, outputs, n_candidates
        const uint8_t *bins
        const ptrdiff_t *n_bins
        const float *targets
        const float *weights
        float *scores
        float *work
        float *histograms
        float rate, ridge
        int of_classes

    ctypedef struct elm_forest:
        ptrdiff_t n_trees, inputs, outputs
        const ptrdiff_t *columns
        const double *bounds
        const double *leaves

    ctypedef struct elm_trees:
        void grow(const elm_grower *, const ptrdiff_t *, const uint8_t *, ptrdiff_t *, ptrdiff_t *, double *) nogil
        void predict(const elm_forest *, matrix, double *, double *) nogil

    const elm_trees *trees_tables[3][2]


DEPTH, BINS, GROUP = TREE_DEPTH, TREE_BINS, TREE_GROUP


cdef cnp.ndarray padded(array, dtype):
    out = np.zeros((len(array), round_up(array.shape[1], TREE_ROWS)), dtype)
    out[:, :array.shape[1]] = array
    return out


def bins_of(cnp.ndarray values, cuts):
    """A bisection without branches, which takes several values at a time."""
    table, out = np.full(TREE_BINS, np.inf), np.zeros(len(values), np.uint8)
    table[:TREE_BINS - 1][:len(cuts)] = cuts
    x, edges = numbers_of(values, len(values)), numbers_of(table, TREE_BINS)
    bins = <uint8_t *>cnp.PyArray_DATA(out)
    cdef ptrdiff_t i, first, half, n = len(values)
    for first in range(0, n, 64):
        half = TREE_BINS // 2
        while half:
            for i in range(first, min(first + 64, n)):
                bins[i] += half * (edges[bins[i] + half - 1] < x[i])
            half //= 2
    return out


def grow(bins, n_bins, targets, weights, start, candidates, chosen, float rate, float ridge, bint of_classes):
    cdef ptrdiff_t n_trees = len(candidates), outputs = len(targets), tree
    held, B, table = Holder(), padded(bins, np.uint8), padded(np.vstack([targets, weights]), np.float32)
    cdef ptrdiff_t rows = B.shape[1], width = np.size(candidates) // (n_trees * TREE_DEPTH)
    counts, work = np.array(n_bins, np.intp), np.empty((2 * outputs + 3, rows), np.float32)
    require(width > 0 and width % TREE_GROUP == 0 and table.shape[1] == rows and len(counts) == len(B)
            and (B.max(axis=1) < abs(counts)).all() and abs(counts).max() <= TREE_BINS,
            "expected rows of bins within their counts, and whole groups of candidates among them")
    work[:outputs] = start[:, None]
    asked, scores, known = held.positions(candidates, len(B)), <float *>held.keep(work), <float *>table.data
    summed = <uint8_t *>held.keep(np.ascontiguousarray(chosen, np.uint8).reshape(n_trees, outputs))
    histograms = <float *>held.allocate(TREE_GROUP * TREE_BINS * TREE_LEAVES * sizeof(float))
    grower = elm_grower(rows, outputs, width, <uint8_t *>B.data, <ptrdiff_t *>held.keep(counts), known,
                        known + outputs * rows, scores, scores + outputs * rows, histograms, rate, ridge, of_classes)
    questions, leaves = np.empty((2, n_trees, TREE_DEPTH), np.intp), np.empty((n_trees, TREE_LEAVES, outputs))
    columns, values = <ptrdiff_t *>held.keep(questions), <double *>held.keep(leaves)
    with nogil:
        for tree in range(n_trees):
            trees_tables[runtime.isa][1].grow(
                &grower, asked + tree * TREE_DEPTH * width, summed + tree * outputs, columns + tree * TREE_DEPTH,
                columns + (n_trees + tree) * TREE_DEPTH, values + tree * TREE_LEAVES * outputs)
    return questions[0], questions[1], leaves


cdef class Descending(Job):
    cdef elm_forest forest
    cdef matrix x, inputs, out

    cdef void work(self, ptrdiff_t first, ptrdiff_t stop, int worker) noexcept nogil:
        trees_tables[runtime.isa][0].predict(&self.forest, rows_of(self.x, first, stop), row_of(self.inputs, worker),
                                             row_of(self.out, first))


cdef class Forest(Holder):
    cdef elm_forest forest

    def __init__(self, columns, bounds, leaves):
        cdef ptrdiff_t n_trees = len(leaves), outputs = leaves.shape[2], inputs = np.max(columns) + 1
        asked = self.positions(np.array(columns).reshape(n_trees * TREE_DEPTH), inputs)
        self.forest = elm_forest(n_trees, inputs, outputs, asked,
                                 self.hold(np.ascontiguousarray(bounds), 2 * TREE_DEPTH * n_trees),
                                 self.hold(np.ascontiguousarray(leaves), TREE_LEAVES * outputs * n_trees))

    def __call__(self, cnp.ndarray X):
        job, x = Descending(), doubles_of(X)
        if x.columns < self.forest.inputs:
            raise ValueError(f"expected at least {self.forest.inputs} columns")
        cdef int threads = threads_for(40.0 * x.rows * self.forest.n_trees)
        out = new_matrix(x.rows, self.forest.outputs)
        job.inputs = job.new_table(threads, self.forest.inputs * TREE_ROWS)
        job.forest, job.x, job.out = self.forest, x, matrix_of(out)
        job.run(x.rows, TREE_ROWS, threads)
        return out
