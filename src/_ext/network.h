/* Back-propagation through a chain of dense layers, a tile of rows at a time, and the optimisers' steps.
 *
 * A layer's parameters are one row per node: its weights, its bias, then zeros up to `stride`. Activations are stored
 * the other way round from a table, with the tile's rows along the vector lanes. So the forward and the backward
 * product read the same copy of the weights, and a layer of 5 nodes wastes no lanes. `void *` data is in the table's precision.
 */
#ifndef ELM_NETWORK_H
#define ELM_NETWORK_H

#include <stdint.h>

#include "tiles.h"

/* The activations may overrun their buffers by this many values. */
enum { ELM_OVERRUN = ELM_SLACK / sizeof(float) };
enum { ELM_SILU = -1, ELM_MOST_CODES = 4 };

typedef struct {
    ptrdiff_t n_inputs, n_nodes, stride;
    ptrdiff_t parameters_at;         /* in the parameters, and in a gradient */
    ptrdiff_t inputs_at, deltas_at;  /* in the scratch: (stride, tile rows) and (n_nodes, tile rows) */
    /* Orthonormal columns, or NULL: (n_nodes, n_nodes), and (stride, stride) followed by its transpose. */
    const void *node_axes, *input_axes;
} elm_dense;

/* Each input is a position in its own rows of one table, and becomes `size` codes. */
typedef struct {
    int size;                /* 1, 2 or 4; 0 is no embedding */
    const ptrdiff_t *starts; /* each input's first row, and then the count of rows */
    const uint8_t *is_number;
    const void *base;
    void *table, *unscaled;        /* with one spare row */
    ptrdiff_t steps_at, scales_at; /* in the parameters, after the layers */
} elm_embedding;

/* (values - shift) * factor, in float64 */
typedef struct {
    matrix values;
    const double *shift, *factor;
} elm_columns;

/* Consecutive outputs of the last layer: linear under half the squared error, or logistic under cross-entropy. */
typedef struct {
    elm_columns targets;
    double share;
    int cross_entropy;
} elm_term;

typedef struct {
    const elm_dense *layers;
    int n_layers, activation;
    const void *parameters;
    elm_columns inputs;
    elm_embedding embedding;
    const elm_term *terms;
    int n_terms;
    const double *row_weights; /* NULL is all ones */
    ptrdiff_t spare_at, codes_at; /* in the scratch: room for the widest layer's tile, and for the embedding's */
} elm_problem;

typedef struct {
    const ptrdiff_t *rows;
    ptrdiff_t count;
    void *scratch;
    double *outputs; /* if given, the outputs are added to it, and there is no loss */
    void *gradient;  /* NULL asks for none */
    int adds;        /* to the gradient, instead of overwriting it */
    double dropout;
    uint64_t seed;
} elm_tile;

/* The gradient is `scale` times the sum of the parts, plus `decay * decays * parameters`. Each parameter moves at
 * `rate * rates`. In `update_member`, the layers' weights also shrink by `shrink` times that, apart from the gradient. */
typedef struct {
    void *parameters, *mean, *square; /* Adam's two moments; NULL for plain gradient descent */
    const void *decays, *rates;
    void *parts;
    ptrdiff_t n_parts, part_stride;
    double scale, decay, rate, shrink, beta1, beta2, epsilon;
} elm_step;

typedef struct {
    ptrdiff_t lanes;
    /* The weighted sum of the rows' losses, and its gradient. */
    double (*propagate)(const elm_problem *problem, const elm_tile *tile);
    void (*update)(const elm_step *step, ptrdiff_t start, ptrdiff_t stop);
    /* The whole update of a network with an embedding. `spare` has room for the largest layer, twice. */
    void (*update_member)(const elm_problem *problem, const elm_step *step, void *spare);
    /* Makes the embedding's table from the parameters. */
    void (*tabulate)(const elm_problem *problem);
} elm_network;

ELM_TABLES(elm_network, network);

#endif
