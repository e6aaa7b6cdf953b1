"""Grow boosted trees, and add up their leaves."""

import numpy as np

cimport numpy as cnp
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport uint8_t

from common cimport (count_blocks, doubles_of, import_runtime, matrix, new_matrix, round_up, run, runtime, threads_for,
                     vector_of)

cnp.import_array()
import_runtime()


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
        void grow(const elm_grower *, const ptrdiff_t *, const uint8_t *, ptrdiff_t *, ptrdiff_t *,
                  double *) noexcept nogil
        void predict(const elm_forest *, const double *, ptrdiff_t, ptrdiff_t, double *, double *) noexcept nogil

    const elm_trees *trees_tables[3][2]


DEPTH, BINS, GROUP = TREE_DEPTH, TREE_BINS, TREE_GROUP


cdef cnp.ndarray padded(array, dtype):
    out = np.zeros((len(array), round_up(array.shape[1], TREE_ROWS)), dtype)
    out[:, :array.shape[1]] = array
    return out


def bins_of(cnp.ndarray values, cuts):
    """A bisection without branches, which takes several values at a time."""
    cdef cnp.ndarray table = np.full(TREE_BINS, np.inf), out = np.zeros(len(values), np.uint8)
    table[:TREE_BINS - 1][:len(cuts)] = cuts
    cdef const double *x = vector_of(values, len(values))
    cdef const double *edges = <double *>table.data
    cdef uint8_t *bins = <uint8_t *>out.data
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
    cdef cnp.ndarray B = padded(bins, np.uint8), table = padded(np.vstack([targets, weights]), np.float32)
    cdef cnp.ndarray counts = np.array(n_bins, np.intp), asked = np.ascontiguousarray(candidates, np.intp)
    cdef cnp.ndarray summed = np.ascontiguousarray(chosen, np.uint8).reshape(n_trees, outputs)
    cdef ptrdiff_t rows = B.shape[1], width = asked.size // (n_trees * TREE_DEPTH)
    if (not width or width % TREE_GROUP or table.shape[1] != rows or not 0 <= asked.min() <= asked.max() < len(counts)
            or len(counts) != len(B) or (B.max(axis=1) >= abs(counts)).any() or abs(counts).max() > TREE_BINS):
        raise ValueError("expected rows of bins within their counts, and whole groups of candidates among them")
    cdef cnp.ndarray work = np.empty((2 * outputs + 3, rows), np.float32)
    cdef cnp.ndarray histograms = np.empty((TREE_GROUP, TREE_BINS, TREE_LEAVES), np.float32)
    cdef cnp.ndarray questions = np.empty((2, n_trees, TREE_DEPTH), np.intp)
    cdef cnp.ndarray leaves = np.empty((n_trees, TREE_LEAVES, outputs))
    work[:outputs] = start[:, None]
    cdef elm_grower g = elm_grower(rows, outputs, width, <uint8_t *>B.data, <ptrdiff_t *>counts.data,
                                   <float *>table.data, <float *>table.data + outputs * rows, <float *>work.data,
                                   <float *>work.data + outputs * rows, <float *>histograms.data, rate, ridge,
                                   of_classes)
    cdef ptrdiff_t *columns = <ptrdiff_t *>questions.data
    with nogil:
        for tree in range(n_trees):
            trees_tables[runtime.isa][1].grow(
                &g, <ptrdiff_t *>asked.data + tree * TREE_DEPTH * width, <uint8_t *>summed.data + tree * outputs,
                columns + tree * TREE_DEPTH, columns + (n_trees + tree) * TREE_DEPTH,
                <double *>leaves.data + tree * TREE_LEAVES * outputs)
    return questions[0], questions[1], leaves


cdef struct descent:
    elm_forest forest
    matrix x
    double *work
    double *out


cdef void descend_block(void *context, ptrdiff_t index, int worker) noexcept nogil:
    cdef descent *d = <descent *>context
    cdef ptrdiff_t first = index * TREE_ROWS
    trees_tables[runtime.isa][0].predict(
        &d.forest, <double *>d.x.data + first * d.x.stride, min(<ptrdiff_t>TREE_ROWS, d.x.rows - first), d.x.stride,
        d.work + worker * TREE_ROWS * d.forest.inputs, d.out + first * d.forest.outputs)


cdef class Forest:
    cdef cnp.ndarray columns, bounds, leaves
    cdef elm_forest forest

    def __init__(self, columns, bounds, leaves):
        cdef ptrdiff_t n_trees = len(leaves), outputs = leaves.shape[2]
        self.columns = np.array(columns, np.intp, order="C").reshape(n_trees * TREE_DEPTH)
        self.bounds, self.leaves = np.ascontiguousarray(bounds), np.ascontiguousarray(leaves)
        if self.columns.min() < 0:
            raise ValueError("expected columns from 0 on")
        self.forest = elm_forest(n_trees, self.columns.max() + 1, outputs, <ptrdiff_t *>self.columns.data,
                                 vector_of(self.bounds, 2 * TREE_DEPTH * n_trees),
                                 vector_of(self.leaves, TREE_LEAVES * outputs * n_trees))

    def __call__(self, cnp.ndarray X):
        cdef matrix x = doubles_of(X)
        if x.columns < self.forest.inputs:
            raise ValueError(f"expected at least {self.forest.inputs} columns")
        cdef int threads = threads_for(40.0 * x.rows * self.forest.n_trees)
        cdef cnp.ndarray out = new_matrix(x.rows, self.forest.outputs)
        cdef cnp.ndarray work = new_matrix(threads * self.forest.inputs, TREE_ROWS)
        cdef descent d = descent(self.forest, x, <double *>work.data, <double *>out.data)
        run(descend_block, &d, count_blocks(x.rows, TREE_ROWS), threads)
        return out
