/* Back-propagation through a chain of dense layers, a tile of rows at a time, and the optimisers' steps.
 *
 * A layer's parameters are one row per node: its weights, its bias, then zeros up to `stride`. Activations are stored
 * the other way round from a table, with the tile's rows along the vector lanes. So the forward and the backward
 * product read the same copy of the weights, and a layer of 5 nodes wastes no lanes. Everything is float64.
 */
#ifndef ELM_NETWORK_H
#define ELM_NETWORK_H

#include <stddef.h>
#include <stdint.h>

#include "tiles.h"

/* The activations may overrun their buffers by this many values. */
enum { ELM_OVERRUN = ELM_SLACK / sizeof(double) };

typedef struct {
    ptrdiff_t n_inputs, n_nodes, stride;
    ptrdiff_t parameters_at;         /* in the parameters, and in a gradient */
    ptrdiff_t inputs_at, deltas_at;  /* in the scratch: (stride, tile rows) and (n_nodes, tile rows) */
} elm_dense;

/* (data[row] - shift) * factor */
typedef struct {
    const double *data, *shift, *factor;
    ptrdiff_t stride, columns;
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
    const double *parameters;
    elm_columns inputs;
    const elm_term *terms;
    int n_terms;
    const double *row_weights; /* NULL is all ones */
    ptrdiff_t spare_at;        /* in the scratch: room for the widest layer's tile */
} elm_problem;

typedef struct {
    const ptrdiff_t *rows;
    ptrdiff_t count;
    double *scratch;
    double *gradient; /* NULL asks for the loss alone */
    int adds;         /* to the gradient, instead of overwriting it */
    double dropout;
    uint64_t seed;
} elm_tile;

/* The gradient is `scale` times the sum of the parts, plus `decay * is_weight * parameters`. */
typedef struct {
    double *parameters, *mean, *square; /* Adam's two moments; NULL for plain gradient descent */
    const double *is_weight, *parts;
    ptrdiff_t n_parts, part_stride;
    double scale, decay, rate, beta1, beta2, epsilon;
} elm_step;

typedef struct {
    ptrdiff_t lanes;
    /* The weighted sum of the rows' losses, and its gradient. */
    double (*propagate)(const elm_problem *problem, const elm_tile *tile);
    void (*update)(const elm_step *step, ptrdiff_t start, ptrdiff_t stop);
} elm_network;

ELM_TABLES(elm_network, network);

#endif
