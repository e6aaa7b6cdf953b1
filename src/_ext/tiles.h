/* The steps that turn rows into a cache-sized tile of a layer's columns, and use the tile while it is hot.
 *
 * A layer's weights are packed in panels of `panel_width` columns: first the bias row, then one row per depth.
 * Edge rule: panels are padded with zero columns, tiles are whole vectors wide, and scratch buffers have
 * ELM_SLACK bytes to spare. So only the products (odd rows) and `store` (odd columns) ever see an edge.
 * `void *` data is in the table's precision.
 */
#ifndef ELM_TILES_H
#define ELM_TILES_H

#include <stddef.h>

#include "isa.h"

enum { ELM_SLACK = 256 };
enum { ELM_IDENTITY, ELM_SIGMOID, ELM_TANH, ELM_RELU, ELM_SINE, ELM_DECAY, ELM_LOG, ELM_ASINH };
/* What is summed over the columns of a row x and a node c: xc, (x - c)^2, |x - c|, or 1 where they differ. */
enum { ELM_PRODUCTS, ELM_SQUARES, ELM_ABSOLUTES, ELM_MISMATCHES };

#define ELM_WAVELET_FREQUENCY 1.75

/* One scale of a kernel's term. With `squarings` >= 0 it is the previous scale, squared that often. */
typedef struct {
    double gamma, weight;
    int squarings;
} elm_scale;

/* A layer sees (x - shift) * factor - origin; NULL arrays are left out. The arrays have slack.
 * With `columns` it sees only those, each times its `stretch`. `origin` and `stretch` then count among them. */
typedef struct {
    ptrdiff_t count;
    const double *shift, *factor, *origin, *stretch;
    const ptrdiff_t *columns;
} elm_inputs;

/* How rows meet nodes: bias + the sum of `depth` products, or bias * the sum of `depth` other gaps.
 * Categories lie in front: a prepared row follows its `n_codes` codes, and a panel follows two rows for each, which
 * hold the nodes' codes and what a mismatch adds. */
typedef struct {
    int gap;
    ptrdiff_t depth, n_codes;
} elm_metric;

/* out[i][j] = (tile[i][j] - shift[j]) * row_scale[i] * column_scale[j]; a NULL array is left out.
 * With a `panel_stride`, the output is cut into panels of `stride` columns, and j counts from their `first_column`. */
typedef struct {
    void *data;
    ptrdiff_t stride;
    int is_float32;
    const double *shift, *row_scale, *column_scale;
    ptrdiff_t panel_stride, first_column;
} elm_destination;

typedef struct {
    ptrdiff_t item_size, lanes, panel_width;
    /* Each row as the layer sees it and then, if there is an origin, its squared norm. The output has slack. */
    void (*prepare)(const double *x, ptrdiff_t x_stride, ptrdiff_t rows, elm_inputs inputs, void *prepared,
                    ptrdiff_t row_stride);
    /* After a prepared row's norm: the cosines, then the sines, of its phases, for each scale. */
    void (*prepare_waves)(void *prepared, ptrdiff_t n_inputs, const elm_scale *scales, int n_scales);
    void (*measure)(elm_metric metric, const void *prepared, ptrdiff_t row_stride, ptrdiff_t rows, const void *panels,
                    ptrdiff_t panel_stride, ptrdiff_t width, void *tile);
    /* ELM_DECAY is exp(min(x, 0)). `count` is rounded up into the slack. */
    void (*activate)(int function, void *values, ptrdiff_t count);
    /* These two turn negated distances z into a term's values: in place if z is the tile, else added to the tile. */
    void (*decays)(const void *z, void *tile, ptrdiff_t count, const elm_scale *scales, int n_scales);
    void (*wavelets)(const void *z, void *tile, const void *prepared, ptrdiff_t row_stride, ptrdiff_t rows,
                     ptrdiff_t n_inputs, const void *panels, ptrdiff_t panel_stride, ptrdiff_t width,
                     const elm_scale *scales, int n_scales);
    /* out[i * out_stride] += tile[i] . coefficients */
    void (*reduce)(const void *tile, ptrdiff_t rows, ptrdiff_t width, const void *coefficients, void *out,
                   ptrdiff_t out_stride);
    /* out[:width] += sum over i of factors[i * factor_stride] * tile[i] */
    void (*spread)(const void *tile, ptrdiff_t rows, ptrdiff_t width, const void *factors, ptrdiff_t factor_stride,
                   void *out);
    /* For scattered rows, whose count is a multiple of 4: out[i][j] -= rows[i][start:end] . rows[j][start:end] in the
     * lower triangle, and out = sum over i of factors[i] * rows[i]. */
    void (*subtract_gram)(const void *const *rows, ptrdiff_t count, ptrdiff_t start, ptrdiff_t end, double *out,
                          ptrdiff_t out_stride);
    void (*combine)(const void *const *rows, ptrdiff_t count, const double *factors, ptrdiff_t length, void *out);
    /* out[i] = max(out[i], tile[i][:columns]) */
    void (*largest)(const void *tile, ptrdiff_t rows, ptrdiff_t width, ptrdiff_t columns, double *out);
    void (*store)(const void *tile, ptrdiff_t rows, ptrdiff_t width, ptrdiff_t columns, const elm_destination *to);
} elm_tiles;

ELM_TABLES(elm_tiles, tiles);

#endif
