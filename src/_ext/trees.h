/* Boosted symmetric trees, in which all nodes of a level ask the same question. They grow in the float32 tables, and
 * predict in the float64 ones.
 */
#ifndef ELM_TREES_H
#define ELM_TREES_H

#include <stdint.h>

#include "isa.h"
#include "matrix.h"

enum {
    TREE_DEPTH = 5,
    TREE_LEAVES = 1 << TREE_DEPTH,
    TREE_BINS = 256,
    TREE_GROUP = 4, /* columns whose histograms are filled in one pass */
    TREE_ROWS = 64  /* rows are padded to a multiple of this, with a weight of 0 */
};

typedef struct {
    ptrdiff_t rows, outputs, n_candidates; /* the last is a multiple of TREE_GROUP */
    const uint8_t *bins;                   /* (columns, rows) */
    const ptrdiff_t *n_bins;               /* negative for a category, whose questions pick out one bin */
    const float *targets, *weights;        /* (outputs, rows), and (rows) */
    float *scores;                         /* (outputs, rows): the sum of the trees so far */
    float *work;                           /* (outputs + 3, rows) */
    float *histograms;                     /* (TREE_GROUP, TREE_BINS, TREE_LEAVES), also to work in */
    float rate, ridge;
    int of_classes; /* the targets are then 0 or 1, and the scores are logits */
} elm_grower;

typedef struct {
    ptrdiff_t n_trees, inputs, outputs;
    const ptrdiff_t *columns; /* (trees, depth) */
    const double *bounds;     /* (trees, depth, 2): the answer is yes if low < x <= high */
    const double *leaves;     /* (trees, leaves, outputs): the first answer is the highest bit of a leaf's number */
} elm_forest;

typedef struct {
    /* One more tree. Each level asks about one of its `candidates`, to predict the sum of the `chosen` outputs. */
    void (*grow)(const elm_grower *g, const ptrdiff_t *candidates, const uint8_t *chosen, ptrdiff_t *columns,
                 ptrdiff_t *cuts, double *leaves);
    /* For at most TREE_ROWS rows. `work` holds so many of each input. */
    void (*predict)(const elm_forest *f, matrix x, double *work, double *out);
} elm_trees;

ELM_TABLES(elm_trees, trees);

#endif
